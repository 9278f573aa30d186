"""The rules of the statistics, which are part of the table in `rules`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nonan import _reductions
from nonan._grad.linear import product, quotient, unless
from nonan._grad.point import Point, direction, finite_where, shares_of_extreme
from nonan._nonan import div_no_nan, mul_no_nan, xdivy


def _option(p: Point, name: str) -> Any:
    op: Any = p.node.op
    return op.options[name]


def _value(p: Point) -> Any:
    """With its axes, and with more digits than a 16-bit result has."""
    value = p.z
    if p.node.dtype != p.dtype:
        value = value.trace.node_like(p.node._replace(dtype=p.dtype), p.operands)
    return value if value.shape == p.shape else p.with_axes(value)


def _is_kept(p: Point) -> Any:
    """What `skipna` leaves."""
    return p.x == p.x if p.y is None else (p.x == p.x) & (p.y == p.y)


def _weights(p: Point) -> Any:
    """In the shape of the terms, and 0 for what is skipped."""
    w = p.y if p.y is not None else ~p.x.trace.zeros(np.dtype(bool), ())
    if _option(p, "skipna"):
        w = w & _is_kept(p) if w.dtype.kind == "b" else np.where(_is_kept(p), w, 0)
    return p.whole(w)


def _total_weight(p: Point) -> Any:
    """Less `ddof`."""
    w = _weights(p)
    total = p.worked(p.total(w))
    return total - _option(p, "ddof") if _option(p, "ddof") else total


def _shares(p: Point) -> Any:
    """Each weight over the total, which may be out of range; zeros where that is zero."""
    w = _weights(p)
    if w.dtype.kind == "b" or _option(p, "ddof"):
        return div_no_nan(w, _total_weight(p))
    return _reductions.normalize(w, axis=p.axes)


def _of_weight(t: Any, derivative: Any, p: Point) -> Any:
    t = unless(~_is_kept(p), t) if _option(p, "skipna") else t
    return p.reduction(product(t, finite_where(p.y == 0, derivative)))


def _mean_of_weight(t: Any, p: Point) -> Any:
    total = _total_weight(p)
    return _of_weight(quotient(unless(total == 0, t), total), p.x - _value(p), p)


def _deviations(p: Point) -> Any:
    """From the true mean: those from the rounded one, less their own mean."""
    x, w = p.whole(p.x.astype(p.dtype) if p.x.dtype.kind == "b" else p.x), _weights(p)
    for _ in range(2):
        x = x - _reductions.weighted_mean(x, w, axis=p.axes, keepdims=True)
    return x


def _spread_of_value(t: Any, p: Point, *, is_root: bool) -> Any:
    deviations = _deviations(p).conj()
    slopes = div_no_nan(deviations, _value(p)) if is_root else deviations + deviations
    slopes = unless(_total_weight(p) <= 0, product(_shares(p), slopes))
    return p.reduction(product(t, slopes).real)


def _spread_of_weight(t: Any, p: Point, *, is_root: bool) -> Any:
    sizes, value, total = abs(_deviations(p)), _value(p), _total_weight(p)
    slopes = (sizes * div_no_nan(sizes, value) - value) / 2 if is_root else sizes * sizes - value
    return _of_weight(quotient(unless(total <= 0, t), total), slopes, p)


def _of_normalized(t: Any, p: Point) -> Any:
    order, unit = _option(p, "ord"), _value(p)
    if order is None:
        norm, change = p.total(p.x), p.total(t)
    else:
        if order == 1:
            norm, slopes = p.total(abs(p.x)), direction(p.x)
        elif order == 2:
            # This sum has no square to leave the range.
            norm, slopes = p.total(mul_no_nan(unit.conj(), p.x).real), unit.conj()
        else:
            norm = abs(p.x).max(p.axes, keepdims=True)
            slopes = product(shares_of_extreme(p, abs(p.x), norm), direction(p.x))
        change = p.total(product(t, slopes).real)
    return quotient(unless(norm == 0, t - product(change, unit)), norm)


def _of_logits(name: str, p: Point, **options: Any) -> Any:
    return getattr(_reductions, name)(*map(p.whole, p.operands), axis=p.axes, **options)


def _softmax(p: Point) -> Any:
    return _value(p) if p.node.op.name == "softmax" else _of_logits("softmax", p)


def _per_weight(p: Point) -> Any:
    """The softmax over the weight, which has a limit where that is zero."""
    limit = np.exp(p.x - _of_logits("logsumexp", p, keepdims=True))
    return finite_where(p.y == 0, np.where(p.y == 0, limit, xdivy(_softmax(p), p.y)))


def _of_softmax(terms: Any, p: Point) -> Any:
    return terms - product(p.total(terms), _softmax(p))


def _of_log_softmax(own: Any, terms: Any, p: Point) -> Any:
    """What is removed stays at `-inf`, as does all of a row that has nothing else."""
    is_fixed = p.total(_softmax(p)) == 0
    return unless(is_fixed if p.y is None else is_fixed | (p.y == 0), own - p.total(terms))


RULES: dict[str, Sequence[Callable[[Any, Point], Any]]] = {
    "weighted_sum": (
        lambda t, p: p.reduction(product(t, _weights(p))),
        lambda t, p: _of_weight(t, p.x, p),
    ),
    "weighted_mean": (lambda t, p: p.reduction(product(t, _shares(p))), _mean_of_weight),
    **{
        name: [partial(it, is_root=is_root) for it in (_spread_of_value, _spread_of_weight)]
        for name, is_root in (("weighted_var", False), ("weighted_std", True))
    },
    "cross_entropy": (
        lambda t, p: -p.reduction(product(t, finite_where(p.x == 0, np.log(p.y.astype(p.dtype))))),
        lambda t, p: -p.reduction(product(t, xdivy(p.x, p.y))),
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
