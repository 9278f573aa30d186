"""The registers of a wave, and the operands that name them."""

import re
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Lanes = NDArray[Any]

LANES = 64
WORD = 0xFFFFFFFF

_SPECIAL = {
    "vcc": "s[106:107]",
    "vcc_lo": "s106",
    "vcc_hi": "s107",
    "null": "s[124:125]",
    "exec": "s[126:127]",
    "exec_lo": "s126",
    "exec_hi": "s127",
    "src_scc": "s128",
}
_LANE_BITS = np.uint64(1) << np.arange(LANES, dtype=np.uint64)


@cache
def registers(operand: str) -> tuple[str, range]:
    """The file, `s` or `v`, and the places in it. A constant has an empty name."""
    found = re.fullmatch(r"([sv])\[?(\d+)(?::(\d+)\])?", _SPECIAL.get(operand, operand))
    return (
        (found[1], range(int(found[2]), int(found[3] or found[2]) + 1)) if found else ("", range(0))
    )


@cache
def _constant(operand: str, bits: int) -> int:
    if "." in operand:
        return int(np.array(float(operand), f"f{bits // 8}").view(f"u{bits // 8}"))
    return int(operand, 0) % (1 << bits)


@cache
def _flags(mask: int) -> NDArray[np.bool_]:
    return np.asarray(_LANE_BITS & np.uint64(mask), bool)


class Wave:
    def __init__(self, memory: NDArray[np.uint32], shared: NDArray[np.uint32]) -> None:
        #: The device's words, and the workgroup's.
        self.memory, self.shared = memory, shared
        self.scalars = [0] * 129
        self.vectors = np.zeros((256, LANES), np.uint32)
        self.set_scalar("exec", -1)

    def scalar(self, operand: str, bits: int = 32) -> int:
        """`bits` is the width of a constant."""
        file, places = registers(operand)
        if not file:
            return _constant(operand, bits)
        return sum(self.scalars[place] << 32 * at for at, place in enumerate(places))

    def set_scalar(self, operand: str, value: int) -> None:
        if operand != "null":
            for at, place in enumerate(registers(operand)[1]):
                self.scalars[place] = (value >> 32 * at) & WORD

    def flags(self, operand: str) -> NDArray[np.bool_]:
        return _flags(self.scalar(operand, 64))

    def set_flags(self, operand: str, flags: Lanes) -> None:
        """Lanes that are off give zeros."""
        self.set_scalar(operand, int(_LANE_BITS[flags & self.flags("exec")].sum()))

    def lanes(self, operand: str, bits: int = 32) -> Lanes:
        """The bits of each lane, as uint64."""
        file, places = registers(operand)
        if file != "v":
            return np.full(LANES, self.scalar(operand, bits), np.uint64)
        words: Lanes = self.vectors[places.start : places.stop].astype(np.uint64)
        return np.asarray(words[0] if len(places) == 1 else words[0] | words[1] << 32)

    def set_lanes(self, operand: str, values: Lanes) -> None:
        """Lanes that are off keep what they hold."""
        for at, place in enumerate(registers(operand)[1]):
            np.copyto(self.vectors[place], values >> 32 * at, "unsafe", self.flags("exec"))
