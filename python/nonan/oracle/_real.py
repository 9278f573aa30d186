"""IEEE arithmetic on real numbers, without the rounding."""

import math
from fractions import Fraction

from nonan.oracle._scalars import Exact


def is_ordinary(value: Exact) -> bool:
    """Finite and not zero."""
    return value != 0 and (isinstance(value, Fraction) or math.isfinite(value))


def _sign_or_special(value: Exact) -> float:
    """All that matters of a number beside a zero, an infinity or a NaN."""
    if is_ordinary(value):
        return 1.0 if value > 0 else -1.0
    return float(value)


def multiply(x: Exact, y: Exact) -> Exact:
    if is_ordinary(x) and is_ordinary(y):
        return Fraction(x) * Fraction(y)
    return _sign_or_special(x) * _sign_or_special(y)


def divide(x: Exact, y: Exact) -> Exact:
    if is_ordinary(x) and is_ordinary(y):
        return Fraction(x) / Fraction(y)
    if y == 0:
        return _sign_or_special(x) * math.copysign(math.inf, y)
    return _sign_or_special(x) / _sign_or_special(y)


def add(x: Exact, y: Exact) -> Exact:
    if is_ordinary(x) and is_ordinary(y):
        return (Fraction(x) + Fraction(y)) or 0.0
    if is_ordinary(x):
        return y or x
    if is_ordinary(y):
        return x or y
    return x + y


def dot(p: Exact, q: Exact, r: Exact, s: Exact) -> Exact:
    """``p·q + r·s``."""
    return add(multiply(p, q), multiply(r, s))
