"""Losses from logits: `softmax_cross_entropy` and `softmax_kl_div`.

Neither takes the logarithm of a probability, which could have underflowed. Over dask's chunks each
merges by the chain rule: the loss within each chunk, and the loss between the chunks' shares.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nonan._array.functions import ufuncs, xp
from nonan._autodiff.linear import RESIDUAL, product, reshaped, unless, whole
from nonan._autodiff.point import Point, Rule, finite_where
from nonan._ir.graph import Node
from nonan._ir.ops import Target
from nonan._ir.shapes import Axis
from nonan._stats import labels as class_labels
from nonan._stats import readings
from nonan._stats.exponentials import (
    LN2,
    Exponentials,
    SoftmaxAt,
    SoftmaxFamily,
    WithExcess,
    below,
    log_softmax,
    logits_of,
    logsumexp,
    portable_logs,
    softmax,
    split_weights,
    state_for_logs,
)
from nonan._stats.options import is_integer
from nonan._stats.public import public
from nonan._stats.request import LAST, reduce
from nonan._stats.statistic import FusedState, Reduction, given_weights
from nonan._stats.sums import weighted_sum
from nonan._stats.totals import greatest_of
from nonan._stats.weights import is_mask
from nonan._trace.call import trace_among
from nonan._trace.traced import Traced

#: By the size of a number, the terms of `_exp_beyond_line` that its digits need.
_TERMS = {4: 6, 8: 12}
_NEAR = 0.5


def _size_of(r: Reduction, x: Traced, w: Traced | None) -> tuple[Traced, Traced]:
    """`logsumexp` in two terms: the greatest logit, and the rest."""
    state = state_for_logs(r, x, w)
    return state.top, state.log_total()


def _between(tops: Traced, rests: Traced) -> tuple[Traced, Traced, Traced]:
    """The size of the parts together, and the logit of each."""
    top = greatest_of(tops, (tops.ndim - 1,))
    logits = below(tops, top) + rests
    return top, logsumexp(logits, axis=-1, keepdims=True), logits


@dataclass
class _CrossEntropyState(FusedState):
    top: Traced
    rest: Traced
    mass: Traced
    loss: Traced

    def merged(self) -> "_CrossEntropyState":
        top, rest, logits = _between(self.top, self.rest)
        losses = self.loss - ufuncs.mul_no_nan(log_softmax(logits), self.mass)
        mass, loss = self.mass.sum(-1, keepdims=True), losses.sum(-1, keepdims=True)
        return _CrossEntropyState(top, rest, mass, loss)


class _Loss(SoftmaxFamily):
    pairs_classes = True

    def finish(self, r: Reduction, states: Sequence[Any]) -> Traced:
        return r.rounded(states[0].loss)


class _CrossEntropy(_Loss):
    operand_names = ("logits", "target", "w")

    def states(self, r: Reduction, x: Traced, target: Traced, w: Traced | None) -> list[Any]:
        x, target = whole(r.worked(x), target), whole(target, x, w)
        loss = self.portable(r, x, target, w)
        return [_CrossEntropyState(*_size_of(r, x, w), r.sum(r.worked(target)), loss)]

    def portable(self, r: Reduction, x: Traced, target: Traced, w: Traced | None) -> Traced:
        logs = log_softmax(x, w if is_mask(w) else r.worked(w), axis=r.axes)  # type: ignore[arg-type]
        target = target if is_mask(target) else r.worked(target)
        loss: Traced = 0 - weighted_sum(logs, target, axis=r.axes, keepdims=True)
        return loss

    def discards(self, place: int, p: Point) -> Traced | None:
        if place:
            return None
        is_idle, is_removed = p.total(p.y != 0) == 0, super().discards(place, p)
        return is_idle if is_removed is None else is_idle | is_removed

    def rules(self) -> list[Rule | None]:
        def in_target(t: Traced, p: Point) -> Traced:
            return -p.reduction(product(t, finite_where(p.y == 0, SoftmaxAt(p).logs())))

        return [self._in_logits, in_target, self._in_weights]

    def _target_at(self, p: Point) -> tuple[Traced, Traced]:
        """With its sum, which is NaN in a row that has no slope.

        A target on a class that is removed makes the loss infinite, whatever the logits are.
        """
        w, target = given_weights(p), p.whole(p.y).astype(p.dtype)
        if w is None:
            return target, p.total(target)
        return unless(w == 0, target), p.total(xp.where((w == 0) & (target != 0), math.nan, target))

    def _parts_at(self, p: Point) -> tuple[SoftmaxAt, Traced, Traced]:
        """Between logits that have overflowed the loss has no limit, so no gradient is right."""
        at, (target, mass) = SoftmaxAt(p), self._target_at(p)
        if at.residuals:
            top, total = at.residuals
            is_tied = (top == math.inf) & (total > 1)
        else:
            is_tied = p.total(((p.x == math.inf) & (p.operands[2] != 0)).astype(p.dtype)) > 1
        return at, target, xp.where(is_tied & (mass != 0), math.nan, mass)

    def _in_logits(self, t: Traced, p: Point) -> Traced:
        at, target, mass = self._parts_at(p)
        return _unless_row(at.is_empty, product(t, product(mass, at.shares()) - target), p)

    def _in_weights(self, t: Traced, p: Point) -> Traced:
        at, target, mass = self._parts_at(p)
        slopes = product(mass, at.per_weight()) - ufuncs.xdivy(target, p.operands[2])
        return _unless_row(at.is_empty, product(t, slopes), p)


class _CrossEntropyOfOneHot(_CrossEntropy):
    """Integers that are no probabilities are likely labels with an axis too many, and give NaN."""

    def finish(self, r: Reduction, states: Sequence[Any]) -> Traced:
        return xp.where(states[0].mass > 1, math.nan, super().finish(r, states))

    def portable(self, r: Reduction, x: Traced, target: Traced, w: Traced | None) -> Traced:
        is_wrong = r.sum(_count_of_ones(r.worked(target))) > 1
        return xp.where(is_wrong, math.nan, super().portable(r, x, target, w))

    def _target_at(self, p: Point) -> tuple[Traced, Traced]:
        target, mass = super()._target_at(p)
        return target, xp.where(p.total(_count_of_ones(p.y)) > 1, math.nan, mass)


def _count_of_ones(target: Traced) -> Traced:
    """More than 1 for what is neither 0 nor 1."""
    return xp.where(target < 0, 2, target)


def _unless_row(is_fixed: Traced, terms: Traced, p: Point) -> Traced:
    return p.without_axes(unless(is_fixed, p.total(terms)))


class _CrossEntropyOfLabels(_CrossEntropy):
    """dask splits the axis of the classes, so it gives the base class masks for the labels."""

    takes_labels = True

    def lower(self, node: Node, operands: list[Traced], target: Target) -> Traced:
        r, given = self.unpacked(node, operands, target)
        return reshaped(r.rounded(self._loss(r, *given)), node.shape)

    def _loss(self, r: Reduction, x: Any, labels: Any, w: Traced | None) -> Traced:
        x, (axis,) = whole(r.worked(x), labels, w), r.axes
        chosen = class_labels.one_hot(labels, x.shape, axis, r.ignore_index)
        if is_mask(w):
            # The label's logit is found in the same sweep as the greatest.
            logits = logits_of(r, x, w)
            own = greatest_of(xp.where(chosen, logits, -math.inf), r.axes)
            loss = 0 - WithExcess.of(r, logits).log_share(own)
            loss = unless(class_labels.is_ignored(labels, r.ignore_index), loss)
        else:
            loss = self.portable(r, x, chosen, w)
        count = class_labels.count_of(labels, x.shape, axis)
        return xp.where(class_labels.is_out_of_range(labels, count, r.ignore_index), math.nan, loss)

    def discards(self, place: int, p: Point) -> Traced | None:
        is_idle = class_labels.is_ignored(p.given[1], p.node.params["ignore_index"])
        is_removed = _Loss.discards(self, place, p)
        return is_idle if is_removed is None else is_idle | is_removed

    def rules(self) -> list[Rule | None]:
        return [self._in_logits, None, self._in_weights]

    def _target_at(self, p: Point) -> tuple[Traced, Traced]:
        labels, (axis,), w = p.given[1], p.axes, given_weights(p)
        ignore_index = p.node.params["ignore_index"]
        target = class_labels.one_hot(labels, p.shape, axis, ignore_index)
        mass = (~class_labels.is_ignored(labels, ignore_index)).astype(p.dtype)
        if w is not None:
            target = target & (w != 0)
            mass = xp.where(p.total(target.astype(p.dtype)) == mass, mass, math.nan)
        count = class_labels.count_of(labels, p.shape, axis)
        is_wrong = class_labels.is_out_of_range(labels, count, ignore_index)
        return xp.where(target, p.dtype.type(1), 0), xp.where(is_wrong, math.nan, mass)


@dataclass
class _DivergenceState(FusedState):
    top: Traced
    rest: Traced
    other_top: Traced
    other_rest: Traced
    loss: Traced

    def merged(self) -> "_DivergenceState":
        top, rest, x = _between(self.top, self.rest)
        other_top, other_rest, y = _between(self.other_top, self.other_rest)
        is_lost = (self.loss == math.inf) & (x > -math.inf)
        within = xp.where(is_lost, self.loss, ufuncs.mul_no_nan(self.loss, softmax(x)))
        loss = within.sum(-1) + softmax_kl_div(x, y)
        return _DivergenceState(top, rest, other_top, other_rest, loss[..., None])


@cache
def _coefficients(count: int) -> list[float]:
    """Of `(exp(x) − 1 − x) / x²`, the last first. Chebyshev economization saves a term in seven."""
    taylor, series = [1 / math.factorial(n + 2) for n in range(2 * count)], np.polynomial
    tail = series.Polynomial([0] * count + taylor[count:]).convert(
        [-_NEAR, _NEAR], series.Chebyshev
    )
    folded = tail.truncate(count).convert(kind=series.Polynomial).coef
    return [taylor[n] + float(folded[n]) for n in reversed(range(count))]


def _exp_beyond_line(x: Traced, scaled: Traced) -> Traced:
    """`(exp(x) − 1 − x) · scaled / x`, for `abs(x) < _NEAR`."""
    first, *others = _coefficients(_TERMS[x.dtype.itemsize])
    total = x * first
    for coefficient in others:
        total = (total + coefficient) * x
    return total * scaled


def _log_ratios(x: Traced, y: Traced, top: Traced, other_top: Traced) -> Traced:
    """The difference of two logits is exact where they are near, so there the tops come after."""
    gap = other_top - top
    is_near = abs(gap) <= 1
    x, y = below(x, unless(is_near, top)), below(y, unless(is_near, other_top))
    return (y - x) - xp.where(is_near, gap, 0)


def _divergence(r: Reduction, own: Traced, other: Traced, d: Traced) -> Traced:
    """With `d` for the logarithm of the ratio of two terms, it is `log E[exp(d)] − E[d]`.

    Where the two are near, both of those are mostly `E[d]`, so that is left out of the first.
    """
    total, other_total = r.sum(own), r.sum(other)
    first = xp.where(d == -math.inf, d, ufuncs.mul_no_nan(d, own))
    second = xp.where(abs(d) < _NEAR, _exp_beyond_line(d, first), other - own - first)
    mean, beyond = r.sum(first) / total, r.sum(second) / total
    log = xp.log1p(mean + beyond)
    loss = xp.where(
        abs(log) < _NEAR, beyond - _exp_beyond_line(log, log), xp.log(other_total / total) - mean
    )
    is_lost = (other_total == 0) & (total == total)
    return unless(total == 0, xp.where(is_lost, math.inf, xp.maximum(loss, 0)))


class _Divergence(_Loss):
    operand_names = ("p_logits", "q_logits", "w")

    def states(self, r: Reduction, x: Traced, y: Traced, w: Traced | None) -> list[Any]:
        x, y = whole(r.worked(x), y), whole(r.worked(y), x)
        loss = self._in_one_sweep(r, logits_of(r, x, w), logits_of(r, y, w), w)
        return [_DivergenceState(*_size_of(r, x, w), *_size_of(r, y, w), loss)]

    def _in_one_sweep(self, r: Reduction, x: Traced, y: Traced, w: Traced | None) -> Traced:
        weights = split_weights(r, w)
        p, q = (Exponentials.of(it, weights, r.axes) for it in (x, y))
        d = _log_ratios(x, y, p.top, q.top)
        if p.level is not None:
            d = d - (q.level - p.level) * LN2
        return _divergence(r, p.terms(x, weights), q.terms(y, weights), d)

    def portable(self, r: Reduction, x: Traced, y: Traced, w: Traced | None) -> Traced:
        (own, top), (other, other_top) = (portable_logs(r, it, w) for it in (x, y))
        # The logits of a class that is removed may be anything.
        d = xp.where(abs(gap := other_top - top) <= 1, (y - x) - gap, other - own)
        d = xp.where(own == -math.inf, math.inf, d)
        return _divergence(r, xp.exp(own), xp.exp(other), d)

    def _sides(self, p: Point) -> tuple[SoftmaxAt, SoftmaxAt, Traced]:
        return SoftmaxAt(p), SoftmaxAt(p, 1), RESIDUAL(p.with_axes(p.z))

    def residuals(self, p: Point) -> list[Traced]:
        own, other, loss = self._sides(p)
        return [*own.residuals, *other.residuals, loss]

    def rules(self) -> list[Rule | None]:
        def in_p(t: Traced, p: Point) -> Traced:
            own, other, loss = self._sides(p)
            return p.reduction(product(t, product(own.shares(), own.logs() - other.logs() - loss)))

        def in_q(t: Traced, p: Point) -> Traced:
            own, other, _ = self._sides(p)
            is_fixed = own.is_empty | other.is_empty
            return _unless_row(is_fixed, product(t, other.shares() - own.shares()), p)

        def in_weights(t: Traced, p: Point) -> Traced:
            own, other, loss = self._sides(p)
            excess = own.logs_per_weight() - other.logs_per_weight() - loss - 1
            slopes = product(own.per_weight(), excess) + other.per_weight()
            slopes = finite_where(p.operands[2] == 0, slopes)
            return _unless_row(own.is_empty, product(t, slopes), p)

        return [in_p, in_q, in_weights]


_CROSS_ENTROPY = _CrossEntropy("softmax_cross_entropy")
_OF_LABELS = _CrossEntropyOfLabels("softmax_cross_entropy_of_labels", shown=_CROSS_ENTROPY.name)
_OF_ONE_HOT = _CrossEntropyOfOneHot("softmax_cross_entropy_of_one_hot", shown=_CROSS_ENTROPY.name)
_DIVERGENCE = _Divergence("softmax_kl_div")


@public
def softmax_cross_entropy(
    logits: ArrayLike,
    target: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = LAST,
    ignore_index: int | None = None,
    dim: Any = None,
) -> Any:
    """Return ``-sum(target * log_softmax(logits, w))``, one loss for each row.

    Parameters
    ----------
    logits : array_like
        Real logits.
    target : array_like
        Probabilities in the shape of the logits, or integer class labels without `axis`. A label
        out of range raises an `IndexError`, or gives NaN where its value cannot be seen. Integers
        in the shape of the logits must be one-hot or all zero; any other row gives NaN.
    w : array_like, optional
        A mask or weights of the classes within the softmax, broadcast against `logits`. To weight
        the losses, pass them to `weighted_mean`. A target on a class that it removes gives an
        infinite loss, whose gradient is NaN.
    axis : int, optional
        The axis of the classes; the last by default.
    ignore_index : int, optional
        A row with this label gives 0 and gets no gradient, whatever its logits are.
    dim : str, optional
        For a `DataArray` or a `Dataset`, the dimension in place of `axis`.

    Returns
    -------
    ndarray or scalar
        In nats, and as accurate as `log_softmax`.

    See Also
    --------
    softmax_kl_div, log_softmax, cross_entropy

    Examples
    --------
    >>> import numpy as np, nonan
    >>> logits = [[0, 0], [0, -1000], [np.nan, 1]]
    >>> nonan.softmax_cross_entropy(logits, [0, 1, -100], ignore_index=-100).round(3)
    array([6.93e-01, 1.00e+03, 0.00e+00])
    """
    if ignore_index is not None:
        if not is_integer(ignore_index):
            raise TypeError(f"ignore_index must be an integer or None, not {ignore_index!r}")
        ignore_index = operator.index(ignore_index)
    if w is not None and (trace := trace_among([logits, target, w])) and trace.is_pytorchs:
        readings.refuse_class_weights(logits, trace.operand(w))
    labels = readings.as_class_labels(logits, target, axis, dim)
    if labels is not None:
        options = (False, 0, False, None, ignore_index)
        return reduce(_OF_LABELS, (logits, labels, w), axis, False, dim, None, options)
    if ignore_index is not None:
        raise TypeError(
            "ignore_index is for integer class labels, and this target is probabilities; a row "
            "of zeros in it gives 0"
        )
    statistic = _OF_ONE_HOT if readings.is_of_integers(target) else _CROSS_ENTROPY
    return reduce(statistic, (logits, target, w), axis, False, dim)


@public
def softmax_kl_div(
    p_logits: ArrayLike,
    q_logits: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = LAST,
    dim: Any = None,
) -> Any:
    """Return ``sum(p * log(p / q))`` for the softmaxes `p` and `q`, one value for each row.

    Parameters
    ----------
    p_logits, q_logits : array_like
        Real logits, broadcast against each other. In distillation the teacher's come first.
    w : array_like, optional
        A mask or weights within both softmaxes. A zero removes its class, whatever its logits.
    axis : int, tuple of int or None, optional
        The axes of the classes; the last by default.

    Returns
    -------
    ndarray or scalar
        In nats. It is never negative, and keeps its digits where the two are near. It is infinite
        only if a class has the logit ``-inf`` in `q_logits` alone, and 0 if no class is left.

    See Also
    --------
    softmax_cross_entropy, kl_div

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.softmax_kl_div(np.float16([0, 1, -np.inf]), np.float16([20, 0, -np.inf]))
    np.float16(14.04)
    """
    return reduce(_DIVERGENCE, (p_logits, q_logits, w), axis, False, dim)
