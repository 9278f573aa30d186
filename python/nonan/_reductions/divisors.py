"""What a variance divides by: `Σ w − ddof` for counts, and else `Σ w − ddof·Σ w² / Σ w`."""

from typing import Any

import numpy as np

from nonan._fuse.scaling import ldexp, split, step
from nonan._fuse.totals import Care, Terms, Total, plus, quotient
from nonan._ir.dtypes import DType
from nonan._nonan import mul_no_nan
from nonan._reductions.recipes import Setting

#: The low word of a total may have lost its digits if it is less than this share of the high one.
_LOST = 2.0**-56
_NARROW_EPSILON = 2.0**-23


def less_ddof(setting: Setting, weights: Total) -> Total:
    lost = weights.high.trace.zeros(weights.high.dtype, ()) - setting.ddof
    return plus(weights, lost if weights.shift is None else ldexp(lost, -weights.shift))


def is_used_up(divisor: Any, ddof: float, reliability: bool) -> Any:
    """Without `ddof` the weights may add up to less than zero, as those of a mean may."""
    return divisor <= 0 if ddof and not reliability else divisor == 0


def must_be_counted(weights: DType, ddof: float, reliability: bool) -> bool:
    """Whether weights of this dtype may turn out not to be the counts that they are taken for."""
    return bool(ddof) and not reliability and weights.kind not in "bu"


def rounding_of_sum(weights: DType, ddof: float, count: Any) -> Any:
    """How far from `ddof` weights may be that were scaled to add up to it, perhaps in float32."""
    epsilon = 2.0**-7 if weights.name == "bfloat16" else 0
    if weights.kind == "f":
        epsilon = max(float(np.finfo(weights).eps), _NARROW_EPSILON)
    return (np.sqrt(count) + 1) * (ddof * epsilon)


def indicators(given: DType, w: Any) -> list[Any]:
    """Which weights remain; and if they were given in float64, which float32 could not hold."""
    return [w != 0, *([w.astype(np.float32) != w] if given == np.float64 else [])]


def are_not_counts(given: DType, ddof: float, divisor: Any, count: Any, wide: Any = None) -> Any:
    """Whether more than `ddof` elements remain, and yet their weights add up to no more.

    It takes the sums of the `indicators`. True counts leave a divisor of at least `count − ddof`,
    however few digits their dtype has.
    """
    rounding = rounding_of_sum(given, ddof, count)
    if wide is not None:
        rounding = np.where(wide > 0, rounding * (2.0**-52 / _NARROW_EPSILON), rounding)
    return (count > ddof) & (divisor <= np.minimum(rounding, (count - ddof) / 2))


def reliability_terms(setting: Setting, w: Any, weights: Total) -> Terms:
    """`w·(Σ w − ddof·w)`. Where one weight dominates, `(Σ w)² − Σ w²` would cancel."""
    if setting.is_narrow:
        w = own = w.astype(float)
    else:
        w, shift = split(w)
        own = ldexp(w, shift - weights.shift)
    low = weights.low - step("product_error", own, setting.ddof)
    rest = weights.high - own * setting.ddof + low
    if setting.ddof == 1:
        rest = np.where((own == weights.high) & _has_lost_the_rest(weights), 0, rest)
    if setting.is_narrow:
        return Terms(Care.ROUGH, mul_no_nan(rest, w))
    errors = step("product_error", rest, w)
    return Terms(Care.TWO_WORDS, mul_no_nan(rest, w), shift + weights.shift, errors)


def _has_lost_the_rest(weights: Total) -> Any:
    return abs(weights.low) <= abs(weights.high) * _LOST


def reliability_divisor(setting: Setting, weights: Total, terms: Total) -> Total:
    """From the total of `reliability_terms`. It is 0 where `ddof` uses up the weights."""
    if setting.is_narrow:
        shift = None
        divisor = share = terms.high / weights.high
    else:
        divisor, shift = quotient(terms, weights), terms.shift - weights.shift
        share = ldexp(divisor, shift - weights.shift)
    if setting.ddof == 1:
        # The term of a weight that dominates so far was left out. It equals all the others.
        dominates = abs(share) < abs(weights.high) * (2 * _LOST)
        divisor = np.where(dominates & _has_lost_the_rest(weights), divisor + divisor, divisor)
    zero = divisor.trace.zeros(divisor.dtype, ())
    return Total(np.where(terms.high <= 0, 0, divisor), zero, shift)
