"""The values that the templates in `wgsl/counterparts/` are filled with, as in `parameters`."""

from collections.abc import Iterator

from nonan._ir.ops import TABLE, Accuracy, Kind
from nonan.gpu._shader.parameters import (
    COMPLEXES,
    FLOATS,
    INTEGERS,
    Values,
    complex_values,
    float_values,
    integer_values,
    literal,
    widths,
)

#: The bits of a digit in `fmod`.
_DIGIT_BITS = 18


def instances() -> Iterator[tuple[str, Values]]:
    return ((f"counterparts/{template}", values) for template, values in _instances())


def _instances() -> Iterator[tuple[str, Values]]:
    for template in ("constants", "division", "wide"):
        yield template, {}
    for width in (32, 64, 128):
        yield "polynomial", widths(width)
    for width in (32, 64):
        for template in ("reduction", "exponential", "circular", "gamma"):
            yield template, widths(width)
    for name in FLOATS:
        values = _float(name)
        yield "logical", values
        yield "float_exact", values
        yield "floor_divide_16" if name.endswith("16") else "floor_divide", values
        yield from (("rounded", values | function) for function in _inexact_functions(values))
    for name, bits in INTEGERS.items():
        yield "logical", integer_values(name)
        yield "integer_exact", integer_values(name) | {"bits": bits}
    for name in COMPLEXES:
        yield "logical", complex_values(name)
        yield "complex_powers", complex_values(name)


def _float(name: str) -> Values:
    precision, exponent_bits = FLOATS[name]
    bias = (1 << (exponent_bits - 1)) - 1
    return float_values(name) | {
        "half": literal((bias - 1) << (precision - 1), max(precision + exponent_bits, 32)),
        "most_digits": (2 * bias + precision) // _DIGIT_BITS + 1,
        # ml_dtypes keeps the sign of a zero, and NumPy drops it.
        "sign_of_zero": "x" if name == "bfloat16" else "(x ^ x)",
    }


def _inexact_functions(values: Values) -> Iterator[Values]:
    for op in TABLE.values():
        if op.kind is Kind.COUNTERPART and op.accuracy is not Accuracy.EXACT:
            names = "xy"[: op.arity]
            yield {
                "function": op.name,
                "parameters": ", ".join(f"{name}: {values['T']}" for name in names),
                "arguments": ", ".join(f"unpack_{values['t']}({name})" for name in names),
            }
