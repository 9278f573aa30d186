"""True values from MPFR and MPC, which share nothing with the kernels or the oracle."""

import math
from collections.abc import Sequence
from typing import Any

import gmpy2
import numpy as np

from benches.inputs import Array

# Enough for two float64 terms with room to spare.
WORKING_BITS = 130
# Enough for any sum of two products of float64 to be exact.
EXACT_BITS = 4400


def _complex_log(y: Any, offset: int) -> Any:
    with gmpy2.context(precision=EXACT_BITS):
        re = y.real + offset
        norm = re * re + y.imag * y.imag
        excess = norm - 1
    log = gmpy2.log1p(+excess) if norm > 0.5 else gmpy2.log(+norm)
    return gmpy2.mpc(log / 2, gmpy2.atan2(y.imag, +re))


def _divergence(x: Any, y: Any) -> Any:
    # The terms may cancel to the square of an epsilon.
    with gmpy2.context(precision=2 * WORKING_BITS):
        return x * gmpy2.log(x / y) - x + y


def true_values(function: str, arrays: Sequence[Array]) -> list[Any]:
    """Unguarded values, for finite operands."""
    is_complex = arrays[0].dtype.kind == "c"
    formula = {
        "mul_no_nan": lambda x, y: x * y,
        "complex_div": lambda x, y: x / y,
        "xlogy": lambda x, y: x * (_complex_log(y, 0) if is_complex else gmpy2.log(y)),
        "xlog1py": lambda x, y: x * (_complex_log(y, 1) if is_complex else gmpy2.log1p(y)),
        "complex_abs": abs,
        "entr": lambda x: -x * gmpy2.log(x),
        "rel_entr": lambda x, y: x * gmpy2.log(x / y),
        "kl_div": _divergence,
    }[function]
    number = gmpy2.mpc if is_complex else gmpy2.mpfr
    with gmpy2.context(precision=WORKING_BITS):
        return list(map(formula, *(map(number, array.tolist()) for array in arrays)))


def two_terms(values: Sequence[Any]) -> tuple[Array, Array]:
    """Real values as the nearest float64, and what is left over in units of its last place."""
    high = np.array(list(map(float, values)))
    with gmpy2.context(precision=WORKING_BITS):
        terms = zip(values, high.tolist(), strict=True)
        low = np.array([float((value - nearest) / math.ulp(nearest)) for value, nearest in terms])
    return high, np.where(np.isfinite(low), low, 0)


def norm_errors(got: Array, values: Sequence[Any]) -> Array:
    """Errors in norm, in epsilons, after allowing one smallest subnormal."""
    info = np.finfo(got.dtype)
    epsilon, slack = float(info.eps), float(info.smallest_subnormal)
    with gmpy2.context(precision=WORKING_BITS):
        excess = [max(abs(v - z) - slack, 0) for v, z in zip(values, got.tolist(), strict=True)]
        return np.array(
            [e and float(e / abs(v)) / epsilon for e, v in zip(excess, values, strict=True)]
        )
