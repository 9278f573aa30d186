"""Correctly rounded complex products and quotients in Python's integers, a whole array at a time.

It shares nothing with the kernels or the oracle: the rounding is that of Python's `int / int`.
"""

import math

import numpy as np

from benches.inputs import Array


def _as_integers(z: Array) -> tuple[Array, Array, Array]:
    """Integer parts, and the exponent of the power of two that they are multiplied by."""
    digits = np.finfo(z.dtype).nmant + 1
    fractions, exponents = np.frexp(np.stack([z.real, z.imag]))
    exponents = np.where(fractions == 0, exponents[::-1], exponents)
    common = exponents.min(axis=0)
    re, im = np.ldexp(fractions, digits).astype(np.int64).astype(object) << (exponents - common)
    return re, im, common - digits


def _ratio(top: int, bottom: int) -> float:
    try:
        return top / bottom
    except OverflowError:
        return math.inf if top > 0 else -math.inf


def _round(top: Array, bottom: Array, dtype: np.dtype) -> Array:
    wide = np.fromiter(map(_ratio, top, bottom), float, len(top))
    if dtype != wide.dtype:
        # Where float64 lands on or beside a tie of float32, step towards the true value.
        below, above = np.nextafter(wide, -np.inf), np.nextafter(wide, np.inf)
        for i in np.flatnonzero(below.astype(dtype) != above.astype(dtype)).tolist():
            numerator, denominator = wide[i].as_integer_ratio()
            excess = top[i] * denominator - numerator * bottom[i]
            if excess and wide.view(np.uint64)[i] % 2 == 0:
                wide[i] = above[i] if excess > 0 else below[i]
    return wide.astype(dtype)


def correctly_rounded(function: str, x: Array, y: Array) -> Array:
    """For finite operands that are not zero. The sign of a zero part is left open."""
    (a, b, x_exponent), (c, d, y_exponent) = _as_integers(x), _as_integers(y)
    if function == "mul_no_nan":
        tops, bottom, exponent = (a * c - b * d, a * d + b * c), 1, x_exponent + y_exponent
    else:
        tops, bottom = (a * c + b * d, b * c - a * d), c * c + d * d
        exponent = x_exponent - y_exponent
    up, down = (np.maximum(shift, 0).astype(object) for shift in (exponent, -exponent))
    result, bottom = np.empty_like(x), bottom << down
    result.real, result.imag = (_round(top << up, bottom, x.real.dtype) for top in tops)
    return result
