"""The rules of complex division and multiplication, without the rounding."""

import math
from cmath import isfinite, isinf

from nonan.oracle import _real
from nonan.oracle._real import dot
from nonan.oracle._scalars import Exact, ExactComplex


def _without_nan(z: complex) -> complex:
    return complex(*(0.0 if math.isnan(part) else part for part in (z.real, z.imag)))


def box(z: complex) -> complex:
    """Infinite parts become ±1 and the others ±0, keeping their sign bits."""
    return complex(*(math.copysign(math.isinf(part), part) for part in (z.real, z.imag)))


def product_sums(a: Exact, b: Exact, c: Exact, d: Exact) -> ExactComplex:
    return dot(a, c, -b, d), dot(a, d, b, c)


def _quotient_sums(x: complex, y: complex) -> ExactComplex:
    return dot(x.real, y.real, x.imag, y.imag), dot(x.imag, y.real, -x.real, y.imag)


def _times(factor: float, parts: ExactComplex) -> ExactComplex:
    return _real.multiply(factor, parts[0]), _real.multiply(factor, parts[1])


def divide(x: complex, y: complex) -> ExactComplex:
    if y.imag == 0:
        return _real.divide(x.real, y.real), _real.divide(x.imag, y.real)
    if isfinite(x) and isfinite(y):
        re, im = _quotient_sums(x, y)
        norm = dot(y.real, y.real, y.imag, y.imag)
        return _real.divide(re, norm), _real.divide(im, norm)
    if isinf(x) and isfinite(y):
        return _times(math.inf, _quotient_sums(box(_without_nan(x)), y))
    if isfinite(x) and isinf(y):
        return _times(0.0, _quotient_sums(x, box(_without_nan(y))))
    return math.nan, math.nan


def multiply(x: complex, y: complex) -> ExactComplex:
    if y.imag == 0:
        re, im = _times(y.real, (x.real, x.imag))
        return re, x.imag if x.imag == 0 and not math.isfinite(y.real) else im
    if isfinite(x) and isfinite(y):
        return product_sums(x.real, x.imag, y.real, y.imag)
    if x.imag == 0:
        return _times(x.real, (y.real, y.imag))
    if isinf(x) or isinf(y):
        x, y = (box(_without_nan(z)) if isinf(z) else _without_nan(z) for z in (x, y))
        return _times(math.inf, product_sums(x.real, x.imag, y.real, y.imag))
    return math.nan, math.nan
