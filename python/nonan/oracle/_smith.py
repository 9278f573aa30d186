"""MLIR's lowering of ``complex.div``, with every operation rounded."""

import math
from cmath import isfinite, isinf
from typing import Any

import numpy as np

from nonan.oracle import _real
from nonan.oracle._complex import box
from nonan.oracle._scalars import round_part


def divide(x: complex, y: complex, dtype: np.dtype[Any]) -> complex:
    def add(p: float, q: float) -> float:
        return round_part(_real.add(p, q), dtype)

    def mul(p: float, q: float) -> float:
        return round_part(_real.multiply(p, q), dtype)

    def div(p: float, q: float) -> float:
        return round_part(_real.divide(p, q), dtype)

    def recovered(factor: float, x: complex, y: complex) -> complex:
        re = add(mul(x.real, y.real), mul(x.imag, y.imag))
        im = add(mul(x.imag, y.real), -mul(x.real, y.imag))
        return complex(mul(factor, re), mul(factor, im))

    a, b, c, d = x.real, x.imag, y.real, y.imag
    if abs(c) < abs(d):
        r = div(c, d)
        t = add(d, mul(r, c))
        z = complex(div(add(mul(a, r), b), t), div(add(mul(b, r), -a), t))
    else:
        r = div(d, c)
        t = add(c, mul(r, d))
        z = complex(div(add(a, mul(b, r)), t), div(add(b, -mul(a, r)), t))

    if math.isnan(z.real) and math.isnan(z.imag):
        if y == 0 and not (math.isnan(a) and math.isnan(b)):
            s = math.copysign(math.inf, c)
            return complex(mul(s, a), mul(s, b))
        if isinf(x) and isfinite(y):
            return recovered(math.inf, box(x), y)
        if isfinite(x) and isinf(y):
            return recovered(0.0, x, box(y))
    return z
