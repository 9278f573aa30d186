"""From NumPy scalars to exact values, and back by rounding."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

Scalar: TypeAlias = Any

# A finite non-zero value is a Fraction. Signed zeros, infinities and NaN are floats.
Exact: TypeAlias = Fraction | float
ExactComplex: TypeAlias = tuple[Exact, Exact]

# Significant bits and the largest exponent, by the name of the scalar type.
_FORMATS = {
    "float16": (11, 15),
    "bfloat16": (8, 127),
    "float32": (24, 127),
    "float64": (53, 1023),
    "complex64": (24, 127),
    "complex128": (53, 1023),
}


def result_dtype(like: np.ufunc, x: Scalar, y: Scalar) -> np.dtype[Any]:
    """The dtype that `like` gives for these operands."""
    dtypes = [type(v) if type(v) in (int, float, complex) else np.asarray(v).dtype for v in (x, y)]
    dtype: np.dtype[Any] = like.resolve_dtypes((*dtypes, None))[-1]
    # Where `longdouble` is as wide as float64, NumPy may give float64 for it.
    for used in dtype, *(it for it in dtypes if isinstance(it, np.dtype)):
        if used.kind not in "biu" and used.type.__name__ not in _FORMATS:
            raise TypeError(f"nonan does not compute with {used}")
    return dtype


def complex_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.complex128 if precision(dtype) > 24 else np.complex64)


def precision(dtype: np.dtype[Any]) -> int:
    return _FORMATS[dtype.type.__name__][0]


def cast(value: Scalar, dtype: np.dtype[Any]) -> Any:
    """`value` in `dtype`, as the Python number that equals it."""
    with np.errstate(all="ignore"):
        return np.asarray(value, dtype).item()


def ulp(value: Fraction, dtype: np.dtype[Any]) -> Fraction:
    """The spacing of `dtype` at `value`."""
    bits, max_exponent = _FORMATS[dtype.type.__name__]
    exponent = 1 - max_exponent
    if value:
        estimate = abs(value.numerator).bit_length() - value.denominator.bit_length()
        exponent = max(exponent, estimate - (abs(value) < Fraction(2) ** estimate))
    return Fraction(2) ** (exponent + 1 - bits)


def round_part(
    value: Exact, dtype: np.dtype[Any], to_integer: Callable[[Fraction], int] = round
) -> float:
    """Round to the precision and range of `dtype`; by default to nearest, ties to even."""
    if isinstance(value, float):
        return value
    spacing = ulp(value, dtype)
    magnitude = to_integer(abs(value) / spacing) * spacing
    too_large = magnitude >= 2 ** (_FORMATS[dtype.type.__name__][1] + 1)
    return (math.inf if too_large else float(magnitude)) * (-1 if value < 0 else 1)


def rounded(value: Exact | ExactComplex, dtype: np.dtype[Any]) -> Any:
    if isinstance(value, tuple):
        return dtype.type(complex(round_part(value[0], dtype), round_part(value[1], dtype)))
    return dtype.type(round_part(value, dtype))
