"""Every function, dtype and size, beside the peers and the yardsticks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from benches import peers
from benches.inputs import DTYPES, operands
from benches.timing import markdown_table, progress, race

SIZES = (2**4, 2**14, 2**20, 2**24)


@dataclass(frozen=True)
class Cell:
    function: str
    dtype: str
    size: int
    seconds: dict[str, float]

    @property
    def fastest_peer(self) -> str:
        return min((name for name in peers.PEERS if name in self.seconds), key=self.seconds.get)

    def speedup(self, over: str | None = None) -> float:
        """How many times faster nonan is; by default, than the fastest peer."""
        return self.seconds[over or self.fastest_peer] / self.seconds["nonan"]

    @property
    def nanoseconds(self) -> float:
        return self.seconds["nonan"] / self.size * 1e9

    @property
    def label(self) -> str:
        return f"{self.function} {self.dtype} {size_label(self.size)}"


def size_label(size: int) -> str:
    return str(size) if size < 1024 else f"2^{math.log2(size):g}"


def _check_agreement(name: str, contender: peers.Prepared, expected: np.ndarray) -> None:
    """A peer that computed something else would make the ratio meaningless."""
    got, wanted = (array[:4096].astype(complex) for array in (contender.result(), expected))
    finite = np.isfinite(wanted)
    # The terms of a peer's `kl_div` cancel.
    noise = float(ml_dtypes.finfo(expected.dtype).eps)
    if np.isclose(got[finite], wanted[finite], rtol=0.05, atol=noise).mean() < 0.99:
        raise AssertionError(f"{name} does not compute the function that is being timed")


def measure_cell(function: str, dtype: str, size: int) -> Cell:
    arrays = operands(function, dtype, size)
    contenders = {"nonan": peers.ours(function, arrays)}
    contenders |= peers.prepare(peers.PEERS | peers.YARDSTICKS, function, arrays)
    if size <= 2**14:
        for name in contenders.keys() - {"unguarded"}:
            _check_agreement(name, contenders[name], contenders["nonan"].result())
    calls = {name: contender.call for name, contender in contenders.items()}
    return Cell(function, dtype, size, race(calls, rounds=21 if size < 2**24 else 9))


def measure(functions: Sequence[str], dtypes: Sequence[str], sizes: Sequence[int]) -> list[Cell]:
    wanted = [(f, d, n) for f in functions for d in DTYPES[f] if d in dtypes for n in sizes]
    cells = []
    for done, arguments in enumerate(wanted, 1):
        cell = measure_cell(*arguments)
        cells.append(cell)
        others = (f"{name} {cell.speedup(name):.2f}" for name in list(cell.seconds)[1:])
        progress(done, len(wanted), f"{cell.label}: {cell.nanoseconds:.3f} ns; {', '.join(others)}")
    return cells


def table(cells: list[Cell]) -> str:
    """For each size, nanoseconds an element, then the speed-up over the fastest peer."""
    sizes = list(dict.fromkeys(cell.size for cell in cells))
    rows: dict[tuple[str, str], list[str]] = {}
    for cell in cells:
        speedup = f"{cell.speedup():.2f}×"
        shown = f"**{speedup}**" if cell.speedup() < 1 else speedup
        row = rows.setdefault((cell.function, cell.dtype), [cell.function, cell.dtype])
        row.append(f"{cell.nanoseconds:.2f} ns, {shown} {cell.fastest_peer}")
    return markdown_table(["function", "dtype", *map(size_label, sizes)], list(rows.values()))
