"""The instructions that work on one value for the whole wave."""

import operator
import re
from collections.abc import Callable

from tools.shaders.radeon.listing import Instruction
from tools.shaders.radeon.wave import WORD, Wave

#: These set the condition code if the result is not zero.
_BITWISE: dict[str, Callable[..., int]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "abs": abs,
    "bfe": lambda a, field: (a >> (field & 63)) % (1 << (field >> 16 & 127)),
}
_SHIFTS = {"lshl": operator.lshift, "lshr": operator.rshift, "ashr": operator.rshift}

#: These leave the condition code alone.
_QUIET: dict[str, Callable[..., int]] = {
    "mov": lambda a: a,
    "mul": operator.mul,
    "mul_hi": lambda a, b: a * b >> 32,
    "bfm": lambda width, shift: ((1 << (width & 31)) - 1) << (shift & 31),
    "flbit": lambda a: 32 - a.bit_length() if a else -1,
    "pack_ll": lambda a, b: a & 0xFFFF | b << 16,
}

_SUMS = {"add": operator.add, "sub": operator.sub, "addc": operator.add, "subb": operator.sub}

COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
COMPARISONS["lg"] = lambda a, b: (a < b) | (a > b)


def _signed(value: int, bits: int) -> int:
    return value - ((value >> (bits - 1) & 1) << bits)


def execute(wave: Wave, instruction: Instruction) -> None:
    name, operands = instruction.name, instruction.operands
    parts = re.fullmatch(r"s_(\w+?)(?:_[biu]\d+)?_([biu])(\d+)", name)
    if not parts:
        raise NotImplementedError(name)
    base, signed, bits = parts[1], parts[2] == "i", max(int(parts[3]), 32)
    values = [wave.scalar(operand, bits) for operand in operands]
    if signed:
        values = [_signed(value, bits) for value in values]
    if base.partition("_")[0] in ("movk", "cmpk", "addk", "mulk"):
        values[-1] = _signed(values[-1] & 0xFFFF, 16) if signed else values[-1]
        base = base.replace("k", "", 1)
        values = values[:1] * (base in ("add", "mul")) + values
    if base.startswith("cmp_"):
        wave.set_scalar("src_scc", COMPARISONS[base[4:]](*values))
    elif base.startswith("bitcmp"):
        wave.set_scalar("src_scc", values[0] >> values[1] % bits & 1 == int(base[-1]))
    elif base.endswith("_saveexec"):
        before = wave.scalar("exec")
        wave.set_scalar("exec", _BITWISE[base.removesuffix("_saveexec")](values[1], before))
        wave.set_scalar("src_scc", wave.scalar("exec") != 0)
        wave.set_scalar(operands[0], before)
    elif base == "getpc":
        wave.set_scalar(operands[0], instruction.next_address)
    else:
        wave.set_scalar(operands[0], _result(wave, base, signed, bits, values[1:]))


def _result(wave: Wave, base: str, signed: bool, bits: int, sources: list[int]) -> int:
    """Also sets the condition code."""
    code = wave.scalar("src_scc")
    if base in _QUIET:
        return _QUIET[base](*sources)
    if base == "cselect":
        return sources[0 if code else 1]
    if base == "brev":
        return int(f"{sources[0]:0{bits}b}"[::-1], 2)
    if base in _SUMS:
        result: int = _SUMS[base](sources[0], sources[1] + code * (base in ("addc", "subb")))
        code = result != (_signed(result & WORD, 32) if signed else result & WORD)
    elif base in ("min", "max"):
        result = min(sources) if base == "min" else max(sources)
        code = result != sources[1]
    elif base in _SHIFTS:
        result = _SHIFTS[base](sources[0], sources[1] % bits)
        code = result % (1 << bits) != 0
    elif base in _BITWISE and not (base == "bfe" and signed):
        result = _BITWISE[base](*sources)
        code = result % (1 << bits) != 0
    else:
        raise NotImplementedError(f"s_{base}")
    wave.set_scalar("src_scc", code)
    return result
