"""Weighted variances and deviations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nonan._array.functions import ufuncs, xp
from nonan._autodiff.linear import product, quotient, unless
from nonan._autodiff.point import Point, Rule
from nonan._ir.graph import Node
from nonan._ir.shapes import Axis
from nonan._stats import totals
from nonan._stats.moments import Moments, are_not_counts, is_spent_by, is_used_up
from nonan._stats.norms import normalize
from nonan._stats.options import Window
from nonan._stats.public import public, public_like
from nonan._stats.request import reduce
from nonan._stats.scaling import exponent_of, ldexp, parts_of, root, scale_for
from nonan._stats.statistic import Reduction, Statistic, given_weights, is_split
from nonan._stats.sums import deviations_at, shares_at
from nonan._stats.totals import greatest_of
from nonan._stats.weights import (
    HEADROOM,
    is_mask,
    of_weight,
    over_total,
    portable_mean,
    portable_sum,
    portable_weights,
    remaining,
    weights_at,
)
from nonan._stats.windows import unless_windowed
from nonan._trace.traced import Traced


class _Variance(Statistic):
    real_operands = slice(1, None)
    is_real = takes_skipna = is_average = True

    def __init__(self, name: str, *, is_root: bool) -> None:
        super().__init__(name)
        self._is_root = is_root

    def on_cpu(self, r: Reduction, node: Node, x: Traced, w: Traced | None) -> Traced | None:
        result = "deviation" if self._is_root else "variance"
        if r.dtype.kind != "c":
            return r.of_state(result, node, x, w)
        if not is_split(node):
            return None
        (x, w), r = remaining(r, x, w), r._replace(skipna=False)
        real = r.of_state(result, node, x.real, w)
        imag = r._replace(fill=0.0).of_state(result, node, x.imag, w)
        if not self._is_root:
            return real + imag
        size = ufuncs.complex_abs(ufuncs.complex_from_parts(real, imag))
        return xp.where((imag == 0) | (real + imag != real + imag), real + imag, size)

    def states(self, r: Reduction, x: Traced, w: Traced | None) -> list[Moments]:
        x, weights = remaining(r, x, w)
        return [Moments.of(r, part, weights, of_mask=is_mask(w)) for part in parts_of(x)]

    def finish(self, r: Reduction, states: Sequence[Moments]) -> Traced:
        divisor, (first, *others) = states[0].divisor(r), (it.spread() for it in states)
        if first.exponent is None:
            value = sum((it.high for it in others), first.high) / divisor.high
            value = xp.sqrt(value) if self._is_root else value
        else:
            value, exponent = totals.quotient(first, divisor), first.exponent
            for it in others:
                other = totals.quotient(it, divisor)
                top = xp.maximum(exponent + exponent_of(value), it.exponent + exponent_of(other))
                value = ldexp(value, exponent - top) + ldexp(other, it.exponent - top)
                exponent = top
            exponent = exponent - divisor.exponent
            value = ldexp(*(root(value, exponent) if self._is_root else (value, exponent)))
        value = r.or_fill(is_used_up(divisor.high, r.ddof, r.reliability), value)
        if r.ddof and not r.reliability:
            is_wrong = are_not_counts(divisor.value(), states[0].count, r.ddof, r.working)
            value = xp.where(is_wrong, math.nan, value)
        return r.rounded(value)

    def portable(self, r: Reduction, x: Traced, w: Traced | None) -> Traced:
        scaled = portable_weights(r, x, w)
        deviations, back = portable_deviations(r, x, w, scaled)
        sizes = abs(deviations)

        def restored(value: Traced) -> Traced:
            return xp.sqrt(value) * back if self._is_root else value * back * back

        return over_divisor(r, sizes * sizes, w, scaled, restored)

    def rules(self) -> list[Rule]:
        return [unless_windowed(self._in_values), unless_windowed(self._in_weights)]

    def _in_values(self, t: Traced, p: Point) -> Traced:
        deviations = deviations_at(p).conj()
        slopes = (
            ufuncs.div_no_nan(deviations, p.with_axes(p.z))
            if self._is_root
            else deviations + deviations
        )
        return p.reduction(tangent_in_values(t, p, slopes).real)

    def _in_weights(self, t: Traced, p: Point) -> Traced:
        sizes = abs(deviations_at(p))

        def slopes(lost: Traced) -> Traced:
            if self._is_root:
                return (sizes * ufuncs.div_no_nan(sizes, p.with_axes(p.z)) - lost) / 2
            return sizes * sizes - lost

        return tangent_in_weights(t, p, slopes)


#: What `portable_weights` gave.
_Scaled = tuple[Traced | None, Traced]


def portable_deviations(
    r: Reduction, x: Traced, w: Traced | None, scaled: _Scaled
) -> tuple[Traced, Traced]:
    """From the mean, in plain ops: scaled so that their squares are in range; and the way back."""
    mean = portable_mean(r, x, *scaled)
    # A deviation from a large mean could overflow.
    half = xp.where(abs(mean) > 1, 0.5, scaled[1].dtype.type(1))
    x = x * half - mean * half
    x = x if w is None else xp.where(w == 0, 0, x)
    scale = scale_for(greatest_of(abs(x), r.rows))
    x = x * scale
    # That takes out the rounding of the mean.
    drift = _over(r, x, *scaled)
    return x - xp.where(xp.isfinite(drift), drift, 0), 1 / (scale * half)


def over_divisor(
    r: Reduction,
    terms: Traced,
    w: Traced | None,
    scaled: _Scaled,
    restored: Callable[[Traced], Traced],
) -> Traced:
    """In plain ops, `Σ w·terms / divisor` once it is restored; or the result with nothing left."""
    floats = w if r.ddof and not is_mask(w) else None
    if floats is None or r.reliability:
        w = scaled[0]
    if floats is None:
        divisor = _count_less(r.ddof, scaled[1])
    else:
        assert w is not None
        divisor = _DIVISOR.portable(r, w)
    value = restored(_over(r, terms, w, divisor))
    value = r.or_fill(is_used_up(divisor, r.ddof, r.reliability), value)
    if floats is None or r.reliability:
        return value
    count = r.sum(floats != 0).astype(divisor.dtype)
    return xp.where(are_not_counts(divisor, count, r.ddof, r.working), math.nan, value)


def tangent_in_values(t: Traced, p: Point, slopes: Traced) -> Traced:
    """The terms of that of `Σ w·f / divisor`, where `f` has these slopes."""
    if _may_cancel(p):
        w, total = _in_range(weights_at(p), p)
        shares = unless((w == 0) & (total != total), ufuncs.div_no_nan(w, total))
    else:
        total = _divisor_at(p)
        shares = ufuncs.div_no_nan(weights_at(p), total) if p.node.params["ddof"] else shares_at(p)
    return product(t, unless(_is_used_up(total, p), product(shares, slopes)))


def tangent_in_weights(t: Traced, p: Point, slopes: Callable[[Traced], Traced]) -> Traced:
    """`slopes` takes the value times the divisor's slope, and gives ours times the divisor."""
    value = p.with_axes(p.z)
    lost = value * _slopes_of_divisor(weights_at(p), p) if _has_reliability(p) else value
    if _may_cancel(p):
        t, total = _in_range(t, p)
        return of_weight(quotient(unless(_is_used_up(total, p), t), total), slopes(lost), p)
    total = _divisor_at(p)
    t = over_total(unless(_is_used_up(total, p), t), total, weights_at(p), p)
    return of_weight(t, slopes(lost), p)


class _Divisor(Statistic):
    """That of a variance with floating weights, for its derivative."""

    operand_names = ("weights",)

    def on_cpu(self, r: Reduction, node: Node, w: Traced) -> Traced:
        return r.of_state("divisor", node, w.trace.zeros(w.dtype, ()), w)

    def states(self, r: Reduction, w: Traced) -> list[Moments]:
        return [Moments.of(r, w.trace.zeros(r.working, ()), r.worked(w), of_mask=False)]

    def finish(self, r: Reduction, states: Sequence[Moments]) -> Traced:
        return r.rounded(states[0].divisor(r).value())

    def portable(self, r: Reduction, w: Traced) -> Traced:
        ddof, total, info = r.ddof, r.sum(w), np.finfo(w.dtype)
        if r.reliability:
            # The other weights are added apart from one that dominates, which would swamp them.
            large = xp.where(w / total > 0.5, w, 0)
            others = r.sum(w - large) + (r.sum(large) - w)
            divisor = r.sum(w / total * (others * ddof + total * (1 - ddof)))
            is_too_few = r.sum(w != 0).astype(w.dtype) <= ddof
            is_spent = is_spent_by(ddof, divisor * xp.sign(total))
            return xp.where(is_spent | (total == 0) | is_too_few, 0, divisor)
        # The sum may be close to `ddof`, so the parts on a grid of that size are added exactly. A
        # finer grid would leave subnormal parts, which XLA flushes to zero.
        exponent = max(math.frexp(ddof)[1] + 1 - info.nmant, info.minexp + info.nmant + 1)
        grid = 2.0 ** min(exponent, info.maxexp - 2 * info.nmant - 1)
        bound, rest = grid * 4.0**info.nmant, math.remainder(ddof, grid)
        coarse = xp.rint(xp.clip(w, -bound, bound) / grid) * grid
        return (r.sum(coarse) - (ddof - rest)) + (r.sum(w - coarse) - rest)

    def rules(self) -> list[Rule]:
        def tangent(t: Traced, p: Point) -> Traced:
            return p.reduction(
                product(t, _slopes_of_divisor(p.x, p)) if p.node.params["reliability"] else t
            )

        return [tangent]


def _over(r: Reduction, x: Traced, w: Traced | None, divisor: Traced) -> Traced:
    """`Σ w·x / divisor`. Weights are divided first, which keeps their products in range."""
    if w is None or is_mask(w):
        return portable_sum(r, x, w) / divisor
    return portable_sum(r, x, w / divisor)


def _count_less(ddof: float, count: Traced) -> Traced:
    """In two steps, as `ddof` may have more digits than the count's dtype."""
    fraction = math.remainder(ddof, 1)
    difference = count - (ddof - fraction) if ddof else count
    # Any negative divisor will do, and the floor keeps XLA from adding up the two constants.
    return xp.maximum(difference, -1) - fraction if fraction else difference


def _may_cancel(p: Point) -> bool:
    return bool(p.node.params["ddof"]) and not is_mask(given_weights(p))


def _has_reliability(p: Point) -> bool:
    return _may_cancel(p) and p.node.params["reliability"]


def _is_used_up(total: Traced, p: Point) -> Traced:
    return is_used_up(total, p.node.params["ddof"], _has_reliability(p))


def _divisor_at(p: Point, scale: float = 1) -> Traced:
    w, ddof, reliability = weights_at(p), p.node.params["ddof"], _has_reliability(p)
    if not _may_cancel(p):
        return _count_less(ddof, p.worked(p.total(w)))
    options = False, ddof if reliability else ddof * scale, reliability
    return p.summary(_divisor, w if scale == 1 else w * scale, options=options)


def _divisor(w: Traced, axis: Axis, keepdims: bool, **others: Any) -> Any:
    return reduce(_DIVISOR, (w,), axis, keepdims, **others)


def _in_range(t: Traced, p: Point) -> tuple[Traced, Traced]:
    """`t` and a divisor that `_may_cancel`, scaled alike where that overflows or may underflow.

    The divisor is NaN where the weights are not counts, as the value is.
    """
    w, ddof, total = weights_at(p), p.node.params["ddof"], _divisor_at(p)
    if not _has_reliability(p):
        count = p.total(w != 0).astype(w.dtype)
        total = xp.where(are_not_counts(total, count, ddof, w.dtype), math.nan, total)
    is_huge = abs(total) == math.inf
    t = xp.where(is_huge, t / HEADROOM, t)
    total = xp.where(is_huge, _divisor_at(p, 1 / HEADROOM), total)
    if ddof * HEADROOM < 1 and not _has_reliability(p):
        raised = _divisor_at(p, HEADROOM)
        is_tiny = (abs(raised) < 1) & (total == total)
        t, total = xp.where(is_tiny, t * HEADROOM, t), xp.where(is_tiny, raised, total)
    return t, total


def _slopes_of_divisor(w: Traced, p: Point) -> Traced:
    """Of `Σ w − ddof·Σ w² / Σ w`, in terms that do not cancel where one weight dominates."""
    shares = p.within(normalize, w)
    squares, rest, ddof = shares * shares, 1 - shares, float(p.node.params["ddof"])
    large = xp.where(shares > 0.5, squares, 0)
    others = p.total(squares - large) + (p.total(large) - squares)
    return (rest * rest + others) * ddof + (1 - ddof)


_VARIANCE = _Variance("weighted_var", is_root=False)
_DEVIATION = _Variance("weighted_std", is_root=True)
_DIVISOR = _Divisor("variance_divisor", shown="weighted_var")


@public
def weighted_var(
    x: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = None,
    keepdims: bool = False,
    skipna: bool = False,
    fill: float | None = None,
    ddof: float = 0,
    reliability: bool = False,
    dim: Any = None,
    by: Any = None,
    groups: int | None = None,
    window: int | str | Window | None = None,
) -> Any:
    """Return ``sum(w * abs(x - mean)**2) / (sum(w) - ddof)``.

    Parameters
    ----------
    fill : scalar, optional
        The result where the weights add up to zero, or `ddof` uses them up. By default it is 0,
        but NaN or the container's missing value with `skipna`, or for pandas, xarray or masked
        operands.

    Returns
    -------
    ndarray or scalar
        Real, and within 4 ULP however large the mean is. Equal values give 0.

    See Also
    --------
    weighted_std, weighted_mean

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.weighted_var([1e15 + 1, 1e15 + 5, np.nan], [3, 1, 0])
    np.float64(3.0)
    >>> nonan.weighted_var([1, 2, 3], [0.25, 0.5, 0.25], ddof=1, reliability=True)
    np.float64(0.8)
    """
    options = skipna, ddof, reliability
    return reduce(_VARIANCE, (x, w), axis, keepdims, dim, fill, options, by, groups, window)


@public_like(weighted_var)
def weighted_std(
    x: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = None,
    keepdims: bool = False,
    skipna: bool = False,
    fill: float | None = None,
    ddof: float = 0,
    reliability: bool = False,
    dim: Any = None,
    by: Any = None,
    groups: int | None = None,
    window: int | str | Window | None = None,
) -> Any:
    """Return the root of `weighted_var`, even where that is out of range.

    Returns
    -------
    ndarray or scalar
        Real, and within 4 ULP however large the mean is. Equal values give 0.

    See Also
    --------
    weighted_var

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.weighted_std([1e300, -1e300])
    np.float64(1e+300)
    """
    options = skipna, ddof, reliability
    return reduce(_DEVIATION, (x, w), axis, keepdims, dim, fill, options, by, groups, window)
