"""Weighted variances and deviations.

Two passes are right for any data: one for the mean, and one for the squares about it. The CPU first
attempts one pass, for `Σ w·x² − (Σ w·x)² / Σ w` in far more digits than the result has. That stands
for each row in which not too many of them cancel, and no weight is negative.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nonan._fuse.scaling import attempt, ldexp, parts_of, root, shift_of, split, step
from nonan._fuse.stages import LARGE
from nonan._fuse.totals import Care, Sweeps, Terms, Total, less_a_part, quotient
from nonan._ir.dtypes import DType
from nonan._ir.shapes import broadcast
from nonan._nonan import mul_no_nan
from nonan._reductions.divisors import (
    are_not_counts,
    indicators,
    is_used_up,
    less_ddof,
    must_be_counted,
    reliability_divisor,
    reliability_terms,
    rounding_of_sum,
)
from nonan._reductions.moments import kind_of, mean_terms, operands, ratio
from nonan._reductions.recipes import Setting

#: Above this, no underflow in one pass has mattered.
_FLOOR = 2.0**-700
#: Of many rows shorter than this, some are so likely to need two passes that no plan does without.
_SHORT_ROW = 8
#: Bounds are the same for all arrays up to this size, since they share a trace.
_SMALL = 2**24
_FLOAT = np.finfo(float)


class _OnePass(NamedTuple):
    squares: Any
    #: `Σ w·(x − mean)²`, and the least that it may be for its errors to be within the bound.
    spread: Any
    least: Any
    divisor: Any
    variance: Any
    #: Where only counting the weights would tell whether they are counts; or None.
    is_doubtful: Any


def weighted_var(setting: Setting, sweeps: Sweeps, x: Any, w: Any, *, is_root: bool = False) -> Any:
    if kind_of(w) == "b" or not setting.ddof:  # The two divisors are then the same.
        setting = setting._replace(reliability=False)
    is_counted = w is not None and must_be_counted(w.dtype, setting.ddof, setting.reliability)
    counted = w.dtype if is_counted else None
    certain = _in_two_passes(setting, sweeps, x, w, is_root, counted)
    if setting.dtype.kind == "c" or setting.reliability or not sweeps.can_attempt(x):
        return certain
    shape = x.shape if w is None else broadcast(x.shape, w.shape)
    terms, size = partial(_raw_terms, setting), math.prod(shape)
    are_short = size > LARGE and math.prod(shape[axis] for axis in sweeps.axes) < _SHORT_ROW
    if are_short and setting.is_narrow:  # Either way has so many spare digits that few bits differ.
        return certain

    # In the shape of the first of the two passes, so that the sums are shared.
    totals = list(map(sweeps.as_last, sweeps.totals(terms, x, w)))
    settled = _settled(setting, _one_pass(setting, size, counted, *totals), is_root, certain)
    if are_short:
        return settled
    totals = sweeps.totals(terms, x, w, last=True)
    return attempt(_hoped(setting, _one_pass(setting, size, counted, *totals), is_root), settled)


def _one_pass(
    setting: Setting,
    size: int,
    counted: DType | None,
    weights: Total,
    products: Total,
    squares: Total,
) -> _OnePass:
    """`counted` is the dtype that the weights were given in, if they may not be counts."""
    spread = _spread_of_raw(weights, products, squares)
    divisor = _unshifted_divisor(setting, weights)
    share = _least_share(setting, size)
    least = abs(squares.high) * share
    if not setting.is_narrow:
        least = least + _FLOOR
        if setting.ddof:  # It too may leave too few digits.
            least = np.where(divisor < weights.high * share, math.inf, least)
    is_doubtful = None
    if counted is not None:
        # Integers are counts unless one is negative, which leaves -inf in the squares.
        flagged = squares.high if setting.is_narrow else squares.low
        if counted.kind == "i":
            is_doubtful = ~(flagged > -math.inf)
        else:
            is_doubtful = weights.high + abs(flagged) != 0
        rounding = float(rounding_of_sum(counted, setting.ddof, max(size, _SMALL)))
        is_doubtful = is_doubtful & (divisor <= rounding)
    return _OnePass(squares.high, spread, least, divisor, spread / divisor, is_doubtful)


def _or_fill(setting: Setting, value: Any, divisor: Any) -> Any:
    return np.where(is_used_up(divisor, setting.ddof, setting.reliability), setting.fill, value)


def _settled(setting: Setting, one: _OnePass, is_root: bool, certain: Any) -> Any:
    holds = (one.spread >= one.least) & (one.divisor > 0)
    if one.is_doubtful is not None:
        holds = holds & ~one.is_doubtful
    if not setting.is_narrow:
        holds = holds & (one.variance >= _FLOAT.smallest_normal) & (one.variance <= _FLOAT.max)
    value = np.sqrt(one.variance) if is_root else one.variance
    return np.where(holds, setting.rounded(value), certain)


def _hoped(setting: Setting, one: _OnePass, is_root: bool) -> Any:
    """It overflows unless one pass holds for every row, or gives 0, NaN or `fill` as two would."""
    least = one.least if setting.is_narrow else np.where(one.squares == 0, one.squares, one.least)
    value = np.sqrt(one.variance) if is_root else one.variance
    value = np.where(one.spread < least, _FLOAT.max, value)
    value = _or_fill(setting, value, one.divisor)
    if one.is_doubtful is not None:
        value = np.where(one.is_doubtful, _FLOAT.max, value)
    return setting.rounded((value + value) * 0.5)


def _raw_terms(setting: Setting, x: Any, w: Any) -> list[Terms]:
    """`w`, `w·x` and `w·x²`, with no shifts."""
    kind, (x, w) = kind_of(w), operands(setting, x, w)
    if setting.is_narrow:
        squares = Terms(Care.ROUGH, step("wide_square", x, w))
        return [*mean_terms(setting, [x], w, kind), squares]
    care, products = Care.TWO_WORDS_UNSHIFTED, mul_no_nan(x, w)
    return [
        Terms(care, w.broadcast_against(x)),
        Terms(care, products, errors=None if kind == "b" else step("product_error", x, w)),
        Terms(care, mul_no_nan(x, products), errors=step("square_error", x, w)),
    ]


def _least_share(setting: Setting, size: int) -> float:
    """How much of `Σ w·x²` must be left, for the errors of the three sums to be within the bound.

    No term passes through more than `run` additions, by the lanes and segments of `grid.rs`.
    """
    run = 2.0**12 + max(size, _SMALL) / 2**13
    if setting.is_narrow:
        return 3 * run * 2.0**-53 / 2.0**-23
    return 3 * (run * 2.0**-53) ** 2 / 2.0**-55


def _spread_of_raw(weights: Total, products: Total, squares: Total) -> Any:
    """`Σ w·(x − mean)²`, rounded once."""
    mean = products.high / weights.high
    part = mean * products.high
    if squares.low is None:
        return squares.high - part
    drift = products.high - mean * weights.high - step("product_error", mean, weights.high)
    drift = drift + products.low - mean * weights.low
    high, low, _ = less_a_part(squares, part)
    return high + (low - step("product_error", mean, products.high) - mean * (products.low + drift))


def _unshifted_divisor(setting: Setting, weights: Total) -> Any:
    if not setting.ddof:
        return weights.high
    return weights.high - setting.ddof + (0 if weights.low is None else weights.low)


def _in_two_passes(
    setting: Setting, sweeps: Sweeps, x: Any, w: Any, is_root: bool, counted: DType | None
) -> Any:
    """The squares are taken about the mean as rounded, and then corrected for that rounding.

    No value is nearer to the true mean than the rounded one is, so the correction is at most half.
    """
    part = np.finfo(setting.working).dtype
    of_parts = 4 if setting.dtype.kind == "c" else 2

    def real_operands(x: Any, w: Any) -> tuple[list[Any], Any]:
        values, weights = operands(setting, x, w)
        return parts_of(values), weights.real

    def first_terms(x: Any, w: Any) -> list[Terms]:
        parts, weights = real_operands(x, w)
        return mean_terms(setting, parts, weights, kind_of(w))

    def centre(weights: Total, products: Total) -> Any:
        return ratio(products, weights).astype(part, copy=False)

    def second_terms(x: Any, w: Any, weights: Total | None, *centres: Any) -> list[Terms]:
        parts, w = real_operands(x, w)
        pairs = zip(parts, centres, strict=True)
        terms = [it for pair in pairs for it in _deviations(setting, *pair, w)]
        if weights is not None:
            terms.append(reliability_terms(setting, w.broadcast_against(parts[0]), weights))
        elif counted is not None:
            marks = indicators(counted, w.broadcast_against(parts[0]))
            terms += (Terms(Care.ROUGH, it.astype(float)) for it in marks)
        return terms

    def finish(weights: Total, *totals: Total) -> Any:
        deviations, for_divisor = totals[:of_parts], totals[of_parts:]
        if setting.reliability:
            divisor = reliability_divisor(setting, weights, *for_divisor)
        elif setting.is_narrow:
            divisor = Total(_unshifted_divisor(setting, weights))
        else:
            divisor = less_ddof(setting, weights) if setting.ddof else weights
        spread = _spread_of_narrow if setting.is_narrow else _spread
        value = _or_fill(setting, spread(is_root, weights, divisor, deviations), divisor.high)
        if counted is not None:
            counts = (it.high for it in for_divisor)
            is_invalid = are_not_counts(counted, setting.ddof, divisor.value(), *counts)
            value = np.where(is_invalid, math.nan, value)
        return setting.rounded(value)

    weights, *products = sweeps.totals(first_terms, x, w)
    centres = (sweeps.apply(centre, weights, it) for it in products)
    needed = weights if setting.reliability else None
    totals = sweeps.totals(second_terms, x, w, needed, *centres, last=True)
    return sweeps.apply(finish, sweeps.as_last(weights), *totals)


def _deviations(setting: Setting, x: Any, centre: Any, w: Any) -> list[Terms]:
    """The weighted deviations, and their weighted squares."""
    if setting.is_narrow:
        deviation = x.astype(float) - centre
        weighted = mul_no_nan(deviation, w.astype(float))
        return [Terms(Care.ROUGH, weighted), Terms(Care.ROUGH, mul_no_nan(deviation, weighted))]
    shift, (w, w_shift) = np.maximum(shift_of(x), shift_of(centre)), split(w)
    x, centre = ldexp(x, -shift), ldexp(centre, -shift)
    return [
        Terms(Care.TWO_WORDS, mul_no_nan(x - centre, w), shift + w_shift),
        Terms(Care.TWO_WORDS, step("weighted_square", x, centre, w), shift + shift + w_shift),
    ]


def _spread_of_narrow(
    is_root: bool, weights: Total, divisor: Total, deviations: tuple[Total, ...]
) -> Any:
    """The variance, or its root."""
    pairs = zip(deviations[::2], deviations[1::2], strict=True)
    first, *others = (it.high - drift.high * drift.high / weights.high for drift, it in pairs)
    variance = sum(others, first) / divisor.high
    return np.sqrt(variance) if is_root else variance


def _spread(is_root: bool, weights: Total, divisor: Total, deviations: tuple[Total, ...]) -> Any:
    def of_part(drift: Total, squares: Total) -> tuple[Any, Any]:
        shift = drift.shift + drift.shift - weights.shift - squares.shift
        corrected = less_a_part(squares, ldexp(drift.high * quotient(drift, weights), shift))
        return quotient(corrected, divisor), squares.shift - divisor.shift

    (variance, shift), *others = map(of_part, deviations[::2], deviations[1::2])
    for other, other_shift in others:
        top = np.maximum(shift + shift_of(variance), other_shift + shift_of(other))
        variance, shift = ldexp(variance, shift - top) + ldexp(other, other_shift - top), top
    return ldexp(*(root(variance, shift) if is_root else (variance, shift)))
