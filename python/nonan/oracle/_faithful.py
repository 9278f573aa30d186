"""The irrational functions, to about 60 digits, before the last rounding."""

import cmath
import math
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from typing import Any

import numpy as np

from nonan.oracle import _complex, _real
from nonan.oracle._scalars import Exact, ExactComplex, round_part

_CONTEXT = Context(prec=80)
_NEGLIGIBLE = Fraction(1, 2**64)


def entr(x: float) -> Exact:
    if x <= 0:
        return -math.inf if x else 0.0
    return _real.multiply(-x, _log(x))


def rel_entr(x: float, y: float) -> Exact:
    if x == 0:
        return 0.0
    if math.isnan(x) or math.isnan(y):
        return math.nan
    if x < 0 or y <= 0:
        return math.inf
    return _real.multiply(x, _log(_real.divide(x, y)))


def kl_div(x: float, y: float) -> Exact:
    if x == 0 and y >= 0:
        return y
    if math.isnan(x) or math.isnan(y) or x == y == math.inf:
        return math.nan
    if x < 0 or y <= 0 or math.inf in (x, y):
        return math.inf
    # The terms cancel by at most 33 of the logarithm's 80 digits.
    return (Fraction(rel_entr(x, y)) - Fraction(x) + Fraction(y)) or 0.0


def complex_abs(z: complex) -> Exact:
    if not cmath.isfinite(z):
        return math.inf if cmath.isinf(z) else math.nan
    scale = 2**1300
    square = int((Fraction(z.real) ** 2 + Fraction(z.imag) ** 2) * scale**2)
    root = math.isqrt(square)
    # Half a unit more stands for any remainder, and rounds as it would.
    return Fraction(2 * root + (root * root != square), 2 * scale) or 0.0


def times_log(x: Any, y: Any, offset: int, dtype: np.dtype[Any]) -> Exact | ExactComplex:
    """``x * log(y + offset)``."""
    if x == 0:
        return 0.0
    shifted = _real.add(y.real, Fraction(offset)) if offset else y.real
    if dtype.kind != "c":
        return _real.multiply(x, y if offset and y == 0 else _log(shifted))
    re, im = _complex_log(shifted, y.imag)
    # The product is log(y) * x, in that order.
    if cmath.isfinite(x) and all(part == 0 or _real.is_ordinary(part) for part in (re, im)):
        if x.imag == 0:
            return _real.multiply(re, x.real), _real.multiply(im, x.real)
        return _complex.product_sums(re, im, x.real, x.imag)
    return _complex.multiply(complex(round_part(re, dtype), round_part(im, dtype)), x)


def _decimal(value: Fraction) -> Decimal:
    return _CONTEXT.divide(Decimal(value.numerator), Decimal(value.denominator))


def _log(value: Exact) -> Exact:
    if value == 0:
        return -math.inf
    if not value > 0:
        return math.nan
    if not _real.is_ordinary(value):
        return math.inf
    excess = Fraction(value) - 1
    if abs(excess) < _NEGLIGIBLE:
        return (excess - excess**2 / 2 + excess**3 / 3) or 0.0
    return Fraction(_CONTEXT.ln(_decimal(Fraction(value))))


def _atan(tangent: Fraction) -> Fraction:
    if tangent < _NEGLIGIBLE:
        return tangent - tangent**3 / 3
    with localcontext(_CONTEXT):
        t, halvings = _decimal(tangent), 0
        while t > Decimal("0.01"):
            t, halvings = t / (1 + (1 + t * t).sqrt()), halvings + 1
        series = sum((-1) ** k * t ** (2 * k + 1) / (2 * k + 1) for k in range(18))
        return Fraction(series) * (1 << halvings)


_PI = 4 * _atan(Fraction(1))


def _complex_log(a: Exact, b: float) -> ExactComplex:
    """C's ``clog(a + bi)``."""
    infinite = math.inf in (abs(a), abs(b))
    re = math.inf if infinite else _real.multiply(_log(_real.dot(a, a, b, b)), 0.5)
    if a != a or b != b:
        return re, math.nan
    run, rise = (Fraction(abs(p) == math.inf) if infinite else abs(Fraction(p)) for p in (a, b))
    angle = (_atan(rise / run) if run else _PI / 2) if rise else Fraction(0)
    if a < 0 or (a == 0 and math.copysign(1, a) < 0):
        angle = _PI - angle
    return re, _real.multiply(angle or 0.0, math.copysign(1, b))
