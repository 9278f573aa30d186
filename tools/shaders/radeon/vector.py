"""The instructions that work on a value in each lane."""

import ctypes
import ctypes.util
import operator
import re
from collections.abc import Callable
from functools import cache, reduce

import numpy as np

from tools.shaders.radeon.listing import Instruction
from tools.shaders.radeon.scalar import COMPARISONS
from tools.shaders.radeon.wave import WORD, Lanes, Wave

_LIBM = ctypes.CDLL(ctypes.util.find_library("m"))


def _fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    function = _LIBM.fma if a.dtype == np.float64 else _LIBM.fmaf
    function.restype = np.ctypeslib.as_ctypes_type(a.dtype)
    function.argtypes = [function.restype] * 3
    return np.array(list(map(function, a.tolist(), b.tolist(), c.tolist())), a.dtype)


def _leading_zeros(a: Lanes) -> Lanes:
    return np.where(a == 0, -1, 32 - np.frexp(a)[1])


#: Integers come as int64, or as uint64 if they have 64 bits and no sign.
_OPERATIONS: dict[str, Callable[..., Lanes]] = {
    "mov": lambda a: a,
    "cvt": lambda a: a,
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "xnor": lambda a, b: ~(a ^ b),
    "or3": lambda a, b, c: a | b | c,
    "xor3": lambda a, b, c: a ^ b ^ c,
    "and_or": lambda a, b, c: a & b | c,
    "bfi": lambda mask, a, b: mask & a | ~mask & b,
    "bfe": lambda a, shift, width: (a >> shift % 32) % (1 << width % 32),
    "bfm": lambda width, shift: ((1 << width % 32) - 1) << shift % 32,
    "bfrev": lambda a: np.sum([(a >> bit & 1) << (31 - bit) for bit in range(32)], axis=0),
    "ffbh": _leading_zeros,
    "alignbit": lambda high, low, shift: (high << 32 | low) >> shift % 32,
    "alignbyte": lambda high, low, shift: (high << 32 | low) >> shift % 4 * 8,
    "lshl_or": lambda a, shift, b: a << shift % 32 | b,
    "lshl_add": lambda a, shift, b: (a << shift % 32) + b,
    "add_lshl": lambda a, b, shift: (a + b) << shift % 32,
    "add": operator.add,
    "add3": lambda a, b, c: a + b + c,
    "xad": lambda a, b, c: (a ^ b) + c,
    "sub": operator.sub,
    "subrev": lambda a, b: b - a,
    "mul": operator.mul,
    "mul_lo": operator.mul,
    "mul_hi": lambda a, b: a * b >> 32,
    "mad": lambda a, b, c: a * b + c,
    "min": np.fmin,
    "max": np.fmax,
    "min3": lambda *three: reduce(np.fmin, three),
    "max3": lambda *three: reduce(np.fmax, three),
    "med3": lambda a, b, c: np.fmax(np.fmin(a, b), np.fmin(np.fmax(a, b), c)),
    **dict.fromkeys(("fma", "fmac", "fmamk", "fmaak"), _fma),
    "rcp": np.reciprocal,
    "rcp_iflag": np.reciprocal,
    "rsq": lambda a: 1 / np.sqrt(a),
    "sqrt": np.sqrt,
    "log": np.log2,
    "exp": np.exp2,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rndne": np.rint,
    "ldexp": np.ldexp,
    "frexp_mant": lambda a: np.frexp(a)[0],
    "frexp_exp": lambda a: np.frexp(a)[1],
}
_SHIFTS = {"lshlrev": operator.lshift, "lshrrev": operator.rshift, "ashrrev": operator.rshift}

#: The operands whose type is not the instruction's, by their place among the sources.
_OTHER_TYPES = {("ldexp", 1): "i32", ("mad", 2): "u32"}

#: The shift and width of the part of a register that an operand may select.
_PARTS = {f"BYTE_{at}": (8 * at, 8) for at in range(4)} | {"WORD_0": (0, 16), "WORD_1": (16, 16)}


@cache
def _split(name: str) -> tuple[str, str, str]:
    """The operation, the type of its result and the type of its sources."""
    parts = re.fullmatch(r"v_(\w+?)(?:_nc)?(?:_([biuf]\d+))?_([biuf]\d+)", name)
    if not parts or re.search(r"_[biu]16|bfe_i|ffbh_i", name):
        raise NotImplementedError(name)
    return parts[1], parts[2] or parts[3], parts[3]


def execute(wave: Wave, instruction: Instruction) -> None:
    base, result_type, source_type = _split(instruction.name)
    operands = instruction.operands

    def read(names: list[str]) -> list[Lanes]:
        types = (_OTHER_TYPES.get((base, at), source_type) for at in range(len(names)))
        parts = (instruction.modifiers.get(f"src{at}_sel") for at in range(len(names)))
        return [_source(wave, *described) for described in zip(names, types, parts, strict=True)]

    if base.startswith("cmp"):
        target = "exec" if base.startswith("cmpx") else operands[0]
        wave.set_flags(target, _compare(base.partition("_")[2], *read(operands[-2:])))
        return
    if base == "readfirstlane":
        wave.set_scalar(operands[0], int(wave.lanes(operands[1])[wave.flags("exec").argmax()]))
        return
    if base == "swap":
        for operand, values in zip(operands, reversed(read(operands)), strict=True):
            wave.set_lanes(operand, values)
        return
    if base == "cndmask":
        result = np.where(wave.flags(operands[3]), *reversed(read(operands[1:3])))
    elif "_co" in base:
        operation, _, carries_in = base.partition("_co")
        carry = wave.flags(operands[4]) * (1 if operation == "add" else -1) if carries_in else 0
        result = _OPERATIONS[operation](*read(operands[2:4])) + carry
        wave.set_flags(operands[1], result >> 32 != 0)
    elif base == "mad" and result_type == "u64":
        a, b = (factor.astype(np.uint64) for factor in read(operands[2:4]))
        addend = wave.lanes(operands[4], 64)
        result = a * b + addend
        wave.set_flags(operands[1], result < addend)
    elif base in _SHIFTS:
        shift, value = read(operands[1:])
        result = _SHIFTS[base](value, shift % int(source_type[1:]))
    elif base in _OPERATIONS:
        result = _OPERATIONS[base](*read(operands[1:] + operands[:1] * (base == "fmac")))
    else:
        raise NotImplementedError(instruction.name)
    _write(wave, instruction, result, result_type)


def _compare(relation: str, a: Lanes, b: Lanes) -> Lanes:
    if relation in COMPARISONS:
        return np.asarray(COMPARISONS[relation](a, b))
    if relation in ("u", "o"):
        return np.asarray((np.isnan(a) | np.isnan(b)) == (relation == "u"))
    return ~_compare(relation[1:], a, b)  # `nlt` is "not less than"


def _source(wave: Wave, operand: str, type_name: str, part: str | None) -> Lanes:
    kind, bits = type_name[0], int(type_name[1:])
    negated = re.fullmatch(r"-([sv|].*)|neg\((.*)\)", operand)
    operand = negated[1] or negated[2] if negated else operand
    extended = operand.startswith("sext(")
    name = operand[5:-1] if extended else operand.strip("|")
    raw = wave.lanes(name, 32 if bits == 24 else bits)
    if type_name == "f64" and name.startswith("0x"):
        raw <<= 32
    if part in _PARTS:
        shift, width = _PARTS[part]
        raw = (raw >> shift) % (1 << width)
        raw = _sign_extended(raw, width).view(np.uint64) & WORD if extended else raw
    if operand.startswith("|"):
        raw &= (1 << (bits - 1)) - 1
    if negated:
        raw ^= 1 << (bits - 1)
    if kind == "f":
        return raw.astype(f"u{bits // 8}").view(f"f{bits // 8}")
    if kind == "i":
        return _sign_extended(raw, bits)
    return raw if bits == 64 else raw.view(np.int64) & ((1 << bits) - 1)


def _sign_extended(raw: Lanes, bits: int) -> Lanes:
    return raw.view(np.int64) << (64 - bits) >> (64 - bits)


def _write(wave: Wave, instruction: Instruction, result: Lanes, type_name: str) -> None:
    kind, size = type_name[0], int(type_name[1:]) // 8
    modifiers, target = instruction.modifiers, instruction.operands[0]
    if kind == "f":
        result = result.astype(f"f{size}") * int(modifiers.get("mul", 1))
        result /= int(modifiers.get("div", 1))
        result = (np.fmin(np.fmax(result, 0), 1) if "clamp" in modifiers else result).view(
            f"u{size}"
        )
    elif result.dtype.kind == "f" or "clamp" in modifiers:
        limits = np.iinfo(f"{kind}{size}")
        result = np.nan_to_num(result.astype(float)).clip(limits.min, limits.max).astype(np.int64)
    if modifiers.get("dst_sel") in _PARTS:
        shift, width = _PARTS[modifiers["dst_sel"]]
        result = result.astype(np.uint64) % (1 << width) << shift
        if modifiers["dst_unused"] == "UNUSED_PRESERVE":
            result |= wave.lanes(target) & (WORD ^ ((1 << width) - 1) << shift)
    wave.set_lanes(target, result.astype(np.uint64))
