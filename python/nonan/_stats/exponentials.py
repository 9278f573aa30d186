"""`logsumexp`, `softmax` and `log_softmax`.

Each term is `w · exp(x − top) · 2^−level`. `top` is the greatest `x` that is not removed, and
`level` brings the greatest term near 1 whatever the weights. A mask needs none.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nonan._array.functions import ufuncs, xp
from nonan._autodiff.linear import RESIDUAL, STOP_GRADIENT, product, quotient, unless
from nonan._autodiff.point import Point, Rule, finite_where
from nonan._ir.graph import Node
from nonan._ir.ops import TABLE, Target
from nonan._ir.shapes import Axis
from nonan._stats import windows
from nonan._stats.groups import Groups, Rows, sum_of
from nonan._stats.options import Window
from nonan._stats.public import public, public_like
from nonan._stats.request import LAST, reduce
from nonan._stats.scaling import ldexp
from nonan._stats.statistic import FusedState, Reduction, State, Statistic, given_weights, is_split
from nonan._stats.totals import fold, greatest_of
from nonan._stats.weights import is_mask, weights_at
from nonan._trace.traced import Traced, step

LN2 = math.log(2)

#: Weights as `significand · 2^exponent`; None for a mask.
Weights = tuple[Traced, Traced] | None


@dataclass
class Exponentials(FusedState):
    top: Traced
    total: Traced
    level: Any = None

    @classmethod
    def of(cls, logits: Traced, weights: Weights, rows: Rows) -> "Exponentials":
        top, level = greatest_of(logits, rows), None
        if weights is not None:
            level = greatest_of(xp.rint(below(logits, top) / LN2) + weights[1], rows)
        terms = cls(top, top, level).terms(logits, weights)
        return cls(top, sum_of(terms, rows), level)

    def terms(self, logits: Traced, weights: Weights) -> Traced:
        if weights is None:
            return step("exp_below", logits, self.top, 0)
        significand, exponent = weights
        return ufuncs.mul_no_nan(
            significand, step("exp_below", logits, self.top, exponent - self.level)
        )

    def log_total(self) -> Traced:
        log = xp.log(self.total)
        return log if self.level is None else xp.where(self.total == 0, log, log + self.level * LN2)

    def merged(self) -> "Exponentials":
        """Each part is one term, whose logit is its top and whose weight is its total."""
        axes = (self.top.ndim - 1,)
        if self.level is not None:
            return Exponentials.of(self.top, (self.total, self.level), axes)
        greatest = greatest_of(self.top, axes)
        totals = self.total * step("exp_below", self.top, greatest, 0)
        return Exponentials(greatest, totals.sum(axes, keepdims=True))


@dataclass
class WithExcess(FusedState):
    """For a mask. Where one term dominates, the total rounds to 1, so this keeps it less 1."""

    top: Traced
    excess: Traced

    @classmethod
    def of(cls, r: Reduction, logits: Traced) -> "WithExcess":
        top = greatest_of(logits, r.rows)
        return cls(top, _excess(step("exp_below", logits, top, 0), r.rows, r.target))

    def log_total(self) -> Traced:
        return xp.log1p(self.excess)

    def log_share(self, logits: Traced) -> Traced:
        return xp.where(logits == -math.inf, logits, below(logits, self.top) - self.log_total())

    def merged(self) -> "WithExcess":
        axes = (self.top.ndim - 1,)
        scales = step("exp_below", self.top, greatest := greatest_of(self.top, axes), 0)
        rest = (scales * self.excess).sum(axes, keepdims=True)
        return WithExcess(greatest, _excess(scales, axes, Target.CPU) + rest)


def _excess(terms: Traced, rows: Rows, target: Target) -> Traced:
    """Their sum less 1. The greatest is 1, unless all are 0."""
    axes = () if isinstance(rows, Groups) else rows
    if target is Target.CPU and math.prod(terms.shape[it] for it in axes) > 1:
        return fold(TABLE["excess"], terms, axes)
    rounded = sum_of(terms, rows) - 1
    return xp.where(abs(rounded) < 0.5, sum_of(unless(terms == 1, terms), rows), rounded)


def _masked(x: Traced, mask: Traced | None) -> Traced:
    return x if mask is None else xp.where(mask, x, -math.inf)


def logits_of(r: Reduction, x: Traced, w: Traced | None) -> Traced:
    """`-inf` for what is removed, and NaN for what has no valid weight."""
    if w is None or is_mask(w):
        return _masked(r.worked(x), w)
    w = r.worked(w)
    return xp.where(w == 0, -math.inf, xp.where(w > 0, r.worked(x), math.nan))


def below(x: Traced, top: Traced) -> Traced:
    return xp.where(x == top, 0, x - top)


def split_weights(r: Reduction, w: Traced | None) -> Weights:
    if w is None or is_mask(w):
        return None
    w = r.worked(w)
    exponent = xp.where(w == math.inf, np.finfo(w.dtype).maxexp, step("exponent", w))
    return ldexp(w, -exponent), exponent


def state_for_logs(r: Reduction, x: Traced, w: Traced | None) -> Exponentials | WithExcess:
    logits, weights = logits_of(r, x, w), split_weights(r, w)
    if weights is None:
        return WithExcess.of(r, logits)
    return Exponentials.of(logits, weights, r.rows)


class SoftmaxAt:
    """A softmax for the rules of a derivative. For a mask, it takes two residuals of each row."""

    def __init__(self, p: Point, place: int = 0) -> None:
        x, w = p.operands[place], given_weights(p)
        self._p, self._x, self._w = p, p.whole(x.astype(p.dtype, copy=False)), w
        self.residuals: list[Traced] = []
        if is_mask(w):
            self._logits = _masked(self._x, w)
            self._top = RESIDUAL(STOP_GRADIENT(p.greatest(self._logits)))
            self._terms = step("exp_below", self._logits, self._top, 0)
            self._total = RESIDUAL(p.total(self._terms))
            self.residuals = [self._top, self._total]

    @property
    def is_empty(self) -> Traced:
        return (self._total if self.residuals else self._p.total(self.shares())) == 0

    def shares(self) -> Traced:
        if self.residuals:
            return ufuncs.xdivy(self._terms, self._total)
        is_own = self._p.node.op is _SOFTMAX
        return self._p.z if is_own else self._p.within(softmax, self._x, self._w)

    def logs(self) -> Traced:
        if not self.residuals:
            return self._p.within(log_softmax, self._x, self._w)
        # Unlike `below`, it leaves the greatest logit its slope.
        lowered = unless(self._logits == math.inf, self._logits - self._top)
        return xp.where(self._logits == -math.inf, -math.inf, lowered - xp.log(self._total))

    def logs_per_weight(self) -> Traced:
        logs = self._x
        for _ in range(2):  # The second takes out the rounding of the first.
            logs = logs - self._p.summary(logsumexp, logs, self._w)
        return logs

    def per_weight(self) -> Traced:
        """The softmax over the weight, which has a limit where either vanishes."""
        w, shares = self._w, self.shares()
        vanishes = (shares < np.finfo(shares.dtype).tiny) | (w == 0)
        limit = xp.exp(self.logs_per_weight())
        return finite_where(vanishes, xp.where(vanishes, limit, ufuncs.xdivy(shares, w)))


class SoftmaxFamily(Statistic):
    real_operands = slice(None)

    def states(self, r: Reduction, /, *operands: Any) -> Sequence[State]:
        return [state_for_logs(r, *operands)]

    def residuals(self, p: Point) -> list[Traced]:
        return [] if "window" in p.node.params else SoftmaxAt(p).residuals


def portable_logs(r: Reduction, x: Traced, w: Traced | None) -> tuple[Traced, Traced]:
    """The logarithms of the terms less the greatest, and that."""

    def below_top(logits: Traced) -> tuple[Traced, Traced]:
        """Logits of `inf` are level with the top, and those of `-inf` never are."""
        top = greatest_of(logits, r.rows)
        return xp.where(logits == -math.inf, logits, below(logits, top)), top

    if w is None or is_mask(w):
        return below_top(logits_of(r, x, w))
    logs, top = below_top(xp.where(w == 0, -math.inf, x))
    logs, level = below_top(xp.where(w == 0, -math.inf, logs + xp.log(w)))
    return logs, top + level


class _Logsumexp(SoftmaxFamily):
    has_portable_windows = True

    def on_cpu(self, r: Reduction, node: Node, x: Traced, w: Traced | None) -> Traced | None:
        return r.of_state("logsumexp", node, x, w) if is_split(node) else None

    def portable_groups(self, r: Reduction, node: Node, /, *operands: Any) -> Traced:
        return super().portable_groups(r._replace(fill=-math.inf), node, *operands)

    def portable_windows(self, r: Reduction, node: Node, x: Traced, w: Traced | None) -> Traced:
        logs = logits_of(r, x, w) if w is None or is_mask(w) else logits_of(r, x, w) + xp.log(w)
        return windows.by_framework("logsumexp", node, logs)

    def finish(self, r: Reduction, states: Sequence[Exponentials | WithExcess]) -> Traced:
        return r.rounded(states[0].top + states[0].log_total())

    def portable(self, r: Reduction, x: Traced, w: Traced | None) -> Traced:
        if is_mask(w):
            return self.finish(r, [state_for_logs(r, x, w)])
        logs, top = portable_logs(r, x, w)
        return top + xp.log(r.sum(xp.exp(logs)))

    def rules(self) -> list[Rule]:
        def in_logits(t: Traced, p: Point) -> Traced:
            if "window" in p.node.params:
                return windows.of_logsumexp(product(t, weights_at(p)), p, weights_at(p))
            return p.reduction(product(t, SoftmaxAt(p).shares()))

        def in_weights(t: Traced, p: Point) -> Traced:
            if "window" in p.node.params:
                return windows.of_logsumexp(t, p, weights_at(p))
            return p.reduction(product(t, SoftmaxAt(p).per_weight()))

        return [in_logits, in_weights]


def _worked(r: Reduction, state: Any) -> Any:
    """One that has been merged is in float64."""
    return state.of_words(list(map(r.worked, state.words())))


class _Softmax(SoftmaxFamily):
    keeps_shape = True

    def states(self, r: Reduction, x: Traced, w: Traced | None) -> list[Exponentials]:
        return [Exponentials.of(logits_of(r, x, w), split_weights(r, w), r.rows)]

    def finish(
        self, r: Reduction, states: Sequence[Exponentials], x: Traced, w: Traced | None
    ) -> Traced:
        state = _worked(r, states[0])
        shares = ufuncs.xdivy(state.terms(logits_of(r, x, w), split_weights(r, w)), state.total)
        return shares.astype(r.dtype, copy=False)

    def portable(self, r: Reduction, x: Traced, w: Traced | None) -> Traced:
        terms = xp.exp(portable_logs(r, x, w)[0])
        return xp.where(terms == 0, 0, 1 / r.sum(terms) * terms)

    def residuals(self, p: Point) -> list[Traced]:
        """Its own value, unless that has been rounded to 16 bits."""
        return [RESIDUAL(p.z)] if p.node.dtype == p.dtype else SoftmaxAt(p).residuals

    def rules(self) -> list[Rule]:
        def shares(p: Point) -> Traced:
            return RESIDUAL(p.z) if p.node.dtype == p.dtype else SoftmaxAt(p).shares()

        def tangent(terms: Traced, p: Point) -> Traced:
            return terms - product(p.total(terms), shares(p))

        return [
            lambda t, p: tangent(product(t, shares(p)), p),
            lambda t, p: tangent(product(t, SoftmaxAt(p).per_weight()), p),
        ]


class _LogSoftmax(SoftmaxFamily):
    keeps_shape = True

    def finish(self, r: Reduction, states: Sequence[Any], x: Traced, w: Traced | None) -> Traced:
        state, logits, weights = _worked(r, states[0]), logits_of(r, x, w), split_weights(r, w)
        if weights is None:
            return r.rounded(state.log_share(logits))
        significand, exponent = weights
        logs = below(logits, state.top) + (exponent - state.level) * LN2 + xp.log(significand)
        # Those cancel where a weight makes up for a low logit.
        terms = state.terms(logits, weights)
        logs = xp.where(terms >= np.finfo(terms.dtype).smallest_normal, xp.log(terms), logs)
        return r.rounded(xp.where(logits == -math.inf, -math.inf, logs - xp.log(state.total)))

    def portable(self, r: Reduction, x: Traced, w: Traced | None) -> Traced:
        if is_mask(w):
            return self.finish(r, [state_for_logs(r, x, w)], x, w)
        logs, _ = portable_logs(r, x, w)
        return xp.where(logs == -math.inf, logs, logs - xp.log(r.sum(xp.exp(logs))))

    def rules(self) -> list[Rule]:
        def tangent(own: Traced, terms: Traced, p: Point) -> Traced:
            """What is removed stays at `-inf`, as does all of a row that has nothing else."""
            is_fixed, w = SoftmaxAt(p).is_empty, given_weights(p)
            return unless(is_fixed if w is None else is_fixed | (w == 0), own - p.total(terms))

        return [
            lambda t, p: tangent(t, product(t, SoftmaxAt(p).shares()), p),
            lambda t, p: tangent(quotient(t, p.y), product(t, SoftmaxAt(p).per_weight()), p),
        ]


_LOGSUMEXP, _SOFTMAX = _Logsumexp("logsumexp"), _Softmax("softmax")
_LOG_SOFTMAX = _LogSoftmax("log_softmax")


@public
def logsumexp(
    x: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = None,
    keepdims: bool = False,
    dim: Any = None,
    by: Any = None,
    groups: int | None = None,
    window: int | str | Window | None = None,
) -> Any:
    """Return ``log(sum(w * exp(x)))``, which is ``-inf`` if every element is removed.

    Parameters
    ----------
    x : array_like
        Real logits.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives, and
        within ``4 * eps * (1 + abs(max(x)) + abs(result))``. A negative weight gives NaN.

    See Also
    --------
    softmax, log_softmax

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.logsumexp([1000, 1000, np.nan], [0.5, 0.5, 0])
    np.float64(1000.0)
    """
    return reduce(_LOGSUMEXP, (x, w), axis, keepdims, dim, by=by, groups=groups, window=window)


@public_like(logsumexp)
def softmax(
    x: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = LAST,
    dim: Any = None,
    by: Any = None,
    groups: int | None = None,
) -> Any:
    """Return ``w * exp(x) / sum(w * exp(x))``, which is 0 for each element that is removed.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives, and within ``8 + abs(x - max(x))`` ULP. Logits
        of ``inf`` share all the probability, in proportion to their weights. A row with every
        element removed is all 0. A negative weight gives NaN.

    See Also
    --------
    log_softmax, logsumexp

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.softmax([[1, 1, np.nan], [1, 2, 3]], [[1, 1, 0], [0, 0, 0]])
    array([[0.5, 0.5, 0. ],
           [0. , 0. , 0. ]])
    """
    return reduce(_SOFTMAX, (x, w), axis, True, dim, by=by, groups=groups)


@public_like(logsumexp)
def log_softmax(
    x: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = LAST,
    dim: Any = None,
    by: Any = None,
    groups: int | None = None,
) -> Any:
    """Return the logarithm of `softmax`, which is ``-inf`` for what is removed.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives, and
        within ``4 * eps * (1 + abs(max(x)) + abs(result))``. With a mask or no weights it is
        also within ``8 + gap`` ULP, where `gap` is that between the two greatest logits.

    See Also
    --------
    softmax, logsumexp

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.log_softmax([0, -1000, np.nan], [True, True, False])
    array([    0., -1000.,   -inf])
    """
    return reduce(_LOG_SOFTMAX, (x, w), axis, True, dim, by=by, groups=groups)
