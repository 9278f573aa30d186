"""The state of a variance, and what a variance divides by."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nonan._array.functions import ufuncs, xp
from nonan._ir.dtypes import DType
from nonan._ir.ops import TABLE, Target
from nonan._nonan import ROUNDING_OF_WEIGHTS
from nonan._stats.scaling import exponent_of, ldexp, split
from nonan._stats.statistic import Reduction
from nonan._stats.sums import mean_totals
from nonan._stats.totals import Total, less_a_part, merged, plus, quotient, ratio, total_of
from nonan._trace.traced import Traced, step

_STATE = TABLE["moments"]
#: The low word of a total may have lost its digits if it is less than this share of the high one.
_LOST = 2.0**-56


class Moments(NamedTuple):
    """Of real values, about their mean as it is rounded. `src/ops/moments.rs` has the fields."""

    centre: Traced
    count: Traced  # type: ignore[assignment]
    rank: Any
    weight: Total
    drift: Total
    squares: Total
    pairs: Any

    @classmethod
    def of(cls, r: Reduction, x: Traced, w: Traced, *, of_mask: bool) -> "Moments":
        """The GPU takes two passes: one for the mean, and one for the sums about it."""
        if r.target is Target.CPU:
            r = r._replace(skipna=False)
            return cls.of_words([r.by_kernel(_STATE.name, it, x, w) for it in _STATE.words])
        weight, products = mean_totals(r, x, w, of_mask=of_mask)
        centre = ratio(products, weight).astype(x.dtype, copy=False)
        drift, squares = _of_deviations(r, x, centre, w)
        w = w.broadcast_against(x)
        pairs = _pairs(r, w, weight) if r.reliability else None
        count = weight if of_mask else total_of(r, (w != 0).astype(float), is_scaled=False)
        return cls(centre, count.value(), None, weight, drift, squares, pairs)

    def words(self) -> list[Traced]:
        return [attrgetter(name)(self) for name in _STATE.words]

    @classmethod
    def of_words(cls, words: Sequence[Traced]) -> "Moments":
        named = dict(zip(_STATE.words, words, strict=True))

        def field(name: str) -> Any:
            if name in named:
                return named[name]
            return Total(*(named[f"{name}.{part}"] for part in Total._fields))

        return cls(*map(field, cls._fields))

    @classmethod
    def merge(cls, parts: NDArray[np.float64]) -> NDArray[np.float64]:
        return merged("variance", parts)

    def spread(self) -> Total:
        """`Σ w·(x − mean)²`. No value is nearer to the true mean than the rounded one is, so the
        correction for that rounding is at most half."""
        weight, drift, squares = self.weight, self.drift, self.squares
        if squares.exponent is None:
            return Total(squares.high - drift.high * drift.high / weight.high)
        exponent = drift.exponent + drift.exponent - weight.exponent - squares.exponent
        return less_a_part(squares, ldexp(drift.high * quotient(drift, weight), exponent))

    def divisor(self, r: Reduction) -> Total:
        """`Σ w − ddof`; or with `reliability`, `Σ w − ddof·Σ w² / Σ w` but 0 if that is used up."""
        weight, pairs = self.weight, self.pairs
        if r.reliability:
            is_plain = pairs.exponent is None
            divisor = pairs.high / weight.high if is_plain else quotient(pairs, weight)
            is_spent = is_spent_by(r.ddof, pairs.high) | (weight.high == 0)
            is_used_up = is_spent | ((self.count <= r.ddof) & xp.isfinite(weight.high))
            zero = divisor.trace.zeros(divisor.dtype, ())
            exponent = None if is_plain else pairs.exponent - weight.exponent
            return Total(xp.where(is_used_up, 0, divisor), zero, exponent)
        if not r.ddof or weight.low is None:
            return weight._replace(high=weight.high - r.ddof) if r.ddof else weight
        lost = weight.high.trace.number(-r.ddof, weight.high.dtype)
        return plus(weight, lost if weight.exponent is None else ldexp(lost, -weight.exponent))


def is_used_up(divisor: Traced, ddof: float, reliability: bool) -> Traced:
    """Without `ddof` the weights may add up to less than zero, as those of a mean may."""
    return divisor <= 0 if ddof and not reliability else divisor == 0


def is_spent_by(ddof: float, pairs: Traced) -> Traced:
    """Of `(Σ w)² − ddof·Σ w²`. Up to a `ddof` of 1 only weights of both signs leave it negative."""
    return pairs <= 0 if ddof > 1 else pairs == 0


def are_not_counts(divisor: Traced, count: Traced, ddof: float, dtype: DType) -> Traced:
    """Whether more than `ddof` elements remain, and yet their weights add up to about that or less.

    True counts leave a divisor of at least `count − ddof`.
    """
    epsilon = float(np.finfo(dtype).eps)
    rounding = ROUNDING_OF_WEIGHTS if ddof == 1 else (xp.sqrt(count) + 1) * (ddof * epsilon)
    return (count > ddof) & (divisor <= xp.minimum((count - ddof) / 2, rounding))


def _of_deviations(r: Reduction, x: Traced, centre: Traced, w: Traced) -> list[Total]:
    """The totals of the weighted deviations, and of their weighted squares."""
    if r.is_narrow:
        deviation = x.astype(float) - centre
        weighted = ufuncs.mul_no_nan(deviation, w.astype(float))
        squares = ufuncs.mul_no_nan(deviation, weighted)
        return [total_of(r, it, is_scaled=False) for it in (weighted, squares)]
    exponent, (w, of_w) = xp.maximum(exponent_of(x), exponent_of(centre)), split(w)
    x, centre = ldexp(x, -exponent), ldexp(centre, -exponent)
    weighted, squares = ufuncs.mul_no_nan(x - centre, w), step("weighted_square", x, centre, w)
    return [
        total_of(r, weighted, exponent + of_w, has_low=True),
        total_of(r, squares, exponent + exponent + of_w, has_low=True),
    ]


def _pairs(r: Reduction, w: Traced, weight: Total) -> Total:
    """`Σ w·(Σ w − ddof·w)`. Where one weight dominates, `(Σ w)² − Σ w²` would cancel."""
    if r.is_narrow:
        w = own = w.astype(float)
    else:
        w, exponent = split(w)
        own = ldexp(w, exponent - weight.exponent)
    rest = weight.high - own * r.ddof + (weight.low - step("product_error", own, r.ddof))
    has_lost_the_rest = abs(weight.low) <= abs(weight.high) * _LOST
    if r.ddof == 1:
        rest = xp.where((own == weight.high) & has_lost_the_rest, 0, rest)
    if r.is_narrow:
        pairs = total_of(r, ufuncs.mul_no_nan(rest, w), is_scaled=False)
        share = pairs.high / weight.high
    else:
        errors = step("product_error", rest, w)
        products = ufuncs.mul_no_nan(rest, w)
        pairs = total_of(r, products, exponent + weight.exponent, errors, has_low=True)
        share = ldexp(pairs.high / weight.high, pairs.exponent - weight.exponent - weight.exponent)
    if r.ddof != 1:
        return pairs
    # The term of a weight that dominates so far was left out. It equals all the others.
    dominates = (abs(share) < abs(weight.high) * (2 * _LOST)) & has_lost_the_rest
    low = None if pairs.low is None else xp.where(dominates, pairs.low * 2, pairs.low)
    return Total(xp.where(dominates, pairs.high * 2, pairs.high), low, pairs.exponent)
