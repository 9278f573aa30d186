"""The values that the templates in `wgsl/` are filled with.

`$w` is a width in bits, `$h` half of it and `$W` twice it; `$t` is a dtype's name and `$T` the
WGSL type that holds its bits.
"""

import math
from collections.abc import Iterator
from fractions import Fraction

from nonan._ir.ops import TABLE, Accuracy, Kind

Values = dict[str, object]

#: The bits of the significand, with the hidden one, and of the exponent.
FLOATS = {"float16": (11, 5), "bfloat16": (8, 8), "float32": (24, 8), "float64": (53, 11)}

#: The dtype of the parts.
COMPLEXES = {"complex64": "float32", "complex128": "float64"}

#: The number of bits.
INTEGERS = {"bool": 1} | {f"{u}int{bits}": bits for u in ("", "u") for bits in (8, 16, 32, 64)}

#: One total of `total.wgsl` has room for 2^COUNT_BITS terms.
COUNT_BITS = 5

# By width: the steps of a long division, and the binary places that they give.
_QUOTIENTS = {32: (2, 30), 64: (3, 54), 128: (5, 90)}
# By width: the places below its leading bit to which `near_ratio` can be trusted.
_SURE_PLACES = {64: 51, 128: 69}
_ROOT_STEPS = {32: 1, 64: 3}
# The bits of a digit in `fmod`.
_DIGIT_BITS = 18


def instances() -> Iterator[tuple[list[str], Values]]:
    """The names of some templates, and a set of values that they are filled with."""
    yield ["word", "estimates", "kinds", "truths", "near_one", "series", "near_ratio"], {}
    yield ["counterparts/constants", "counterparts/division", "counterparts/wide"], {}
    yield ["statistics/double"], {}
    for width in (64, 128):
        yield ["multiword", "total"], _widths(width) | {"count_bits": COUNT_BITS}
    for width, (steps, places) in _QUOTIENTS.items():
        values = _widths(width) | {"quotient_steps": steps, "quotient_places": places}
        yield ["number", "counterparts/polynomial"], values
    for width, steps in _ROOT_STEPS.items():
        values = _constants(width) | {"root_steps": steps}
        yield ["product", "logarithm", "argument", "statistics/divergence"], values
        yield ["counterparts/reduction", "counterparts/exponential"], values
        yield ["counterparts/circular", "counterparts/gamma"], values
    for name in FLOATS:
        values = float_values(name)
        yield from _of_any_real(values)
        yield ["float", "float_sum", "inexact", "counterparts/float_exact"], values
        yield ["statistics/entropy"], values
        if name.endswith("16"):
            yield ["counterparts/floor_divide_16"], values
        else:
            yield ["counterparts/floor_divide", "statistics/steps"], values
        yield from ((["counterparts/rounded"], values | it) for it in _inexact_functions(values))
    for values in map(_integer_values, INTEGERS):
        yield from _of_any_real(values)
        yield ["integer", "integer_sum", "counterparts/integer_exact"], values
    for values in map(_complex_values, COMPLEXES):
        yield from _of_any_type(values)
        yield ["inexact", "smith"], values
        yield ["complex_number", "complex", "complex_quick", "complex_logarithm"], values
        yield ["counterparts/complex_powers"], values


def _of_any_type(values: Values) -> Iterator[tuple[list[str], Values]]:
    yield ["any_type", "counterparts/logical"], values
    for op in [TABLE["mul_no_nan"]] if values["t"] in INTEGERS else TABLE.values():
        if op.guard and op.arity == 2:
            guard = {"guarded": "xy"[op.guard.operand], "unguarded": op.guard.unguarded}
            yield ["guarded"], values | guard | {"function": op}


def _of_any_real(values: Values) -> Iterator[tuple[list[str], Values]]:
    yield from _of_any_type(values)
    yield ["real"], values
    for fold, opposite in ("max", "lowest"), ("min", "highest"):
        own = {"fold": fold, "opposite": opposite, "identity": values[opposite]}
        yield ["extreme"], values | own


def _inexact_functions(values: Values) -> Iterator[Values]:
    for op in TABLE.values():
        if op.kind is Kind.COUNTERPART and op.accuracy is not Accuracy.EXACT:
            names = "xy"[: op.arity]
            yield {
                "function": op.name,
                "parameters": ", ".join(f"{name}: {values['T']}" for name in names),
                "arguments": ", ".join(f"unpack_{values['t']}({name})" for name in names),
            }


def _widths(width: int) -> Values:
    return {"w": width, "h": width // 2, "W": width * 2}


def literal(value: int, width: int) -> str:
    words = [f"{(value >> shift) & 0xFFFFFFFF:#x}u" for shift in range(0, width, 32)]
    return words[0] if width == 32 else f"U{width}({', '.join(words)})"


def _real(name: str, bits: int, signed: bool) -> Values:
    width = max(bits, 32)
    return _widths(width) | {
        "t": name,
        "T": f"U{width}",
        "sign": literal(signed << (bits - 1), width),
        "mask": literal((1 << bits) - 1, width),
    }


def _one(name: str) -> int:
    precision, exponent_bits = FLOATS[name]
    return ((1 << (exponent_bits - 1)) - 1) << (precision - 1)


def float_values(name: str) -> Values:
    precision, exponent_bits = FLOATS[name]
    width = max(precision + exponent_bits, 32)
    top_field = (1 << exponent_bits) - 1
    bias, fraction_bits = top_field // 2, precision - 1
    return _real(name, precision + exponent_bits, signed=True) | {
        "precision": precision,
        "bias": bias,
        "top_field": top_field,
        "field_shift": fraction_bits % 32,
        "one": literal(_one(name), width),
        "half": literal((bias - 1) << fraction_bits, width),
        "infinity": literal(top_field << fraction_bits, width),
        "nan": literal((2 * top_field + 1) << (fraction_bits - 1), width),
        "lowest": f"INFINITY_{name} | SIGN_{name}",
        "highest": f"INFINITY_{name}",
        "count_in_total_width": "count" if width == 32 else "U128(count, 0u, 0u)",
        "to_number64": "widened_32" if width == 32 else "",
        "from_number64": "narrowed_64" if width == 32 else "",
        "most_digits": (2 * bias + precision) // _DIGIT_BITS + 1,
        # ml_dtypes keeps the sign of a zero, and NumPy drops it.
        "sign_of_zero": "x" if name == "bfloat16" else "(x ^ x)",
    }


def _complex_values(name: str) -> Values:
    bits = 2 * sum(FLOATS[COMPLEXES[name]])
    return float_values(COMPLEXES[name]) | {
        "t": name,
        "T": f"U{bits}",
        "part": COMPLEXES[name],
        "one": literal(_one(COMPLEXES[name]), bits),
        "wide_quotient_places": _QUOTIENTS[bits][1],
        "sure_places": _SURE_PLACES[bits],
    }


def _integer_values(name: str) -> Values:
    bits = INTEGERS[name]
    return _real(name, bits, signed=name.startswith("int")) | {
        "bits": bits,
        "lowest": f"SIGN_{name}",
        "highest": f"MASK_{name} ^ SIGN_{name}",
        "addition": "x | y" if name == "bool" else f"add_{max(bits, 32)}(x, y) & MASK_{name}",
        "to_u64": "" if bits == 64 else "from_word_64",
        "from_u64": "" if bits == 64 else "lower_64",
    }


def _constants(width: int) -> Values:
    def fixed(value: str) -> str:
        return literal(round(Fraction(value) * 2**width), width)

    return _widths(width) | {
        "log_two": fixed("0.693147180559945309417232121458"),
        "quarter_pi": fixed("0.785398163397448309615660845820"),
        "root_two": literal(int(math.sqrt(2) * 2**31), 32),
        "tan_eighth_pi": literal(int((math.sqrt(2) - 1) * 2**32), 32),
    }
