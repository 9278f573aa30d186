"""The rules of the statistics, which are part of the table in `rules`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nonan import _reductions
from nonan._fuse.totals import greatest_of
from nonan._grad.linear import product, quotient, unless
from nonan._grad.point import Point, direction, finite_where, from_above, shares_of_extreme
from nonan._nonan import div_no_nan, mul_no_nan, xdivy
from nonan._reductions.divisors import are_not_counts, indicators, is_used_up, must_be_counted

#: No array has so many terms that their sum overflows once they are divided by this.
_HEADROOM = 2.0**64


def _option(p: Point, name: str) -> Any:
    op: Any = p.node.op
    return op.options.get(name)


def _value(p: Point) -> Any:
    """With its axes."""
    return p.z if p.z.shape == p.shape else p.with_axes(p.z)


def _is_kept(p: Point) -> Any:
    """What `skipna` leaves."""
    return p.x == p.x if p.y is None else (p.x == p.x) & (p.y == p.y)


def _weights(p: Point) -> Any:
    """In the shape of the terms, and 0 for what is skipped."""
    w = p.y if p.y is not None else ~p.x.trace.zeros(np.dtype(bool), ())
    if _option(p, "skipna"):
        w = w & _is_kept(p) if w.dtype.kind == "b" else np.where(_is_kept(p), w, 0)
    return p.whole(w)


def count_less(ddof: float, count: Any) -> Any:
    """In two steps, as `ddof` may have more digits than the count's dtype."""
    fraction = math.remainder(ddof, 1)
    difference = count - (ddof - fraction) if ddof else count
    # Any negative divisor will do, and the floor keeps XLA from adding up the two constants.
    return np.maximum(difference, -1) - fraction if fraction else difference


def _total_weight(p: Point) -> Any:
    """Less what `ddof` takes."""
    w, ddof = _weights(p), _option(p, "ddof")
    if _may_cancel(p):
        return _reductions.divisor_of_variance(w, p.axes, ddof, _has_reliability(p))
    return count_less(ddof, p.worked(p.total(w)))


def _may_cancel(p: Point) -> bool:
    return bool(_option(p, "ddof")) and p.y is not None and p.y.dtype.kind != "b"


def _has_reliability(p: Point) -> bool:
    return _may_cancel(p) and bool(_option(p, "reliability"))


def _is_used_up(total: Any, p: Point) -> Any:
    return is_used_up(total, _option(p, "ddof"), _has_reliability(p))


def _in_range(t: Any, p: Point) -> tuple[Any, Any]:
    """`t` and a total that `_may_cancel`, scaled alike where that overflows or may underflow.

    The total is NaN where the weights are not counts, as the value is.
    """
    w, ddof, total = _weights(p), _option(p, "ddof"), _total_weight(p)
    reliability = _has_reliability(p)

    def scaled_total(scale: float) -> Any:
        scaled_ddof = ddof if reliability else ddof * scale
        return _reductions.divisor_of_variance(w * scale, p.axes, scaled_ddof, reliability)

    if must_be_counted(given := p.given_dtypes[1], ddof, reliability):
        counts = (p.total(it).astype(w.dtype) for it in indicators(given, w))
        total = np.where(are_not_counts(given, ddof, total, *counts), math.nan, total)
    is_huge = abs(total) == math.inf
    lowered = scaled_total(1 / _HEADROOM)
    t, total = np.where(is_huge, t / _HEADROOM, t), np.where(is_huge, lowered, total)
    if ddof * _HEADROOM < 1 and not reliability:
        raised = scaled_total(_HEADROOM)
        is_tiny = (abs(raised) < 1) & (total == total)
        t, total = np.where(is_tiny, t * _HEADROOM, t), np.where(is_tiny, raised, total)
    return t, total


def _slopes_of_divisor(w: Any, p: Point) -> Any:
    """Of `Σ w − ddof·Σ w² / Σ w`, in terms that do not cancel where one weight dominates."""
    shares, ddof = _reductions.normalize(w, axis=p.axes), _option(p, "ddof")
    squares, rest = shares * shares, 1 - shares
    large = np.where(shares > 0.5, squares, 0)
    others = p.total(squares - large) + (p.total(large) - squares)
    return (rest * rest + others) * ddof + (1 - ddof)


def _sum_of_value(t: Any, p: Point) -> Any:
    is_divisor = _option(p, "reliability")
    return p.reduction(product(t, _slopes_of_divisor(p.x, p) if is_divisor else _weights(p)))


def _over_total(t: Any, total: Any, terms: Any, p: Point) -> Any:
    """The `quotient` by the total of these terms, which may have overflowed."""
    overflows = abs(total) == math.inf
    divisor = np.where(overflows, p.total(terms / _HEADROOM), total)
    return quotient(np.where(overflows, t / _HEADROOM, t), divisor)


def _shares(p: Point) -> Any:
    """Each weight over `_total_weight`, which may be out of range; zeros where that is zero."""
    w = _weights(p)
    if w.dtype.kind == "b":
        return div_no_nan(w, _total_weight(p))
    return _reductions.normalize(w, axis=p.axes)


def _of_weight(t: Any, derivative: Any, p: Point) -> Any:
    t = unless(~_is_kept(p), t) if _option(p, "skipna") else t
    return p.reduction(product(t, finite_where(p.y == 0, derivative)))


def _mean_of_weight(t: Any, p: Point) -> Any:
    total = _total_weight(p)
    return _of_weight(_over_total(unless(total == 0, t), total, _weights(p), p), _deviations(p), p)


def _deviations(p: Point) -> Any:
    """From the true mean: those from the rounded one, less their own mean."""
    x, w = p.whole(p.x.astype(p.dtype) if p.x.dtype.kind == "b" else p.x), _weights(p)
    x = x - _reductions.weighted_mean(x, w, axis=p.axes, keepdims=True)
    drift = _reductions.weighted_mean(x, w, axis=p.axes, keepdims=True)
    # One that has overflowed must not spoil the rest.
    return x - unless(abs(drift) == math.inf, drift)


def _spread_of_value(t: Any, p: Point, *, is_root: bool) -> Any:
    deviations = _deviations(p).conj()
    slopes = div_no_nan(deviations, _value(p)) if is_root else deviations + deviations
    if _may_cancel(p):
        w, total = _in_range(_weights(p), p)
        shares = unless((w == 0) & (total != total), div_no_nan(w, total))
    else:
        shares, total = _shares(p), _total_weight(p)
    return p.reduction(product(t, unless(_is_used_up(total, p), product(shares, slopes))).real)


def _spread_of_weight(t: Any, p: Point, *, is_root: bool) -> Any:
    sizes, value = abs(_deviations(p)), _value(p)
    lost = value * _slopes_of_divisor(_weights(p), p) if _has_reliability(p) else value
    slopes = (sizes * div_no_nan(sizes, value) - lost) / 2 if is_root else sizes * sizes - lost
    if _may_cancel(p):
        t, total = _in_range(t, p)
        return _of_weight(quotient(unless(_is_used_up(total, p), t), total), slopes, p)
    total = _total_weight(p)
    return _of_weight(
        _over_total(unless(_is_used_up(total, p), t), total, _weights(p), p), slopes, p
    )


def _of_normalized(t: Any, p: Point) -> Any:
    order, unit = _option(p, "ord"), _value(p)
    if order is None:
        terms, changes = p.x, t
    else:
        slopes = unit.conj() if order == 2 else direction(p.x)
        if order == math.inf:
            sizes = abs(p.x)
            slopes = product(shares_of_extreme(p, sizes, greatest_of(sizes, p.axes)), slopes)
        # The norm is the sum of these, in which no square leaves the range.
        terms, changes = mul_no_nan(slopes, p.x).real, product(t, slopes).real
    norm = p.total(terms)
    return _over_total(unless(norm == 0, t - product(p.total(changes), unit)), norm, terms, p)


def _softmax(p: Point) -> Any:
    if p.node.op.name == "softmax":
        return _value(p)
    return _reductions.softmax(*map(p.whole, p.operands), axis=p.axes)


def _per_weight(p: Point) -> Any:
    """The softmax over the weight, which has a limit where either vanishes."""
    logs, w = map(p.whole, p.operands)
    for _ in range(2):  # The second takes out the rounding of the first.
        logs = logs - _reductions.logsumexp(logs, w, axis=p.axes, keepdims=True)
    vanishes = (w == 0) | (_softmax(p) < np.finfo(p.dtype).tiny)
    return finite_where(vanishes, np.where(vanishes, np.exp(logs), xdivy(_softmax(p), w)))


def _of_softmax(terms: Any, p: Point) -> Any:
    return terms - product(p.total(terms), _softmax(p))


def _of_log_softmax(own: Any, terms: Any, p: Point) -> Any:
    """What is removed stays at `-inf`, as does all of a row that has nothing else."""
    is_fixed = p.total(_softmax(p)) == 0
    return unless(is_fixed if p.y is None else is_fixed | (p.y == 0), own - p.total(terms))


RULES: dict[str, Sequence[Callable[[Any, Point], Any]]] = {
    "weighted_sum": (_sum_of_value, lambda t, p: _of_weight(t, p.x, p)),
    "weighted_mean": (lambda t, p: p.reduction(product(t, _shares(p))), _mean_of_weight),
    **{
        name: [partial(it, is_root=is_root) for it in (_spread_of_value, _spread_of_weight)]
        for name, is_root in (("weighted_var", False), ("weighted_std", True))
    },
    "cross_entropy": (
        lambda t, p: -p.reduction(product(t, finite_where(p.x == 0, np.log(p.y.astype(p.dtype))))),
        lambda t, p: -p.reduction(product(t, xdivy(p.x, from_above(p.y)))),
    ),
    "normalize": (_of_normalized,),
    "logsumexp": (
        lambda t, p: p.reduction(product(t, _softmax(p))),
        lambda t, p: p.reduction(product(t, _per_weight(p))),
    ),
    "softmax": (
        lambda t, p: _of_softmax(product(t, _softmax(p)), p),
        lambda t, p: _of_softmax(product(t, _per_weight(p)), p),
    ),
    "log_softmax": (
        lambda t, p: _of_log_softmax(t, product(t, _softmax(p)), p),
        lambda t, p: _of_log_softmax(quotient(t, p.y), product(t, _per_weight(p)), p),
    ),
}
