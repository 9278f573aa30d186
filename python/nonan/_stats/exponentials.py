"""`logsumexp`, `softmax` and `log_softmax`.

Each term is `w · exp(x − top) · 2^−level`. `top` is the greatest `x` that is not removed, and
`level` brings the greatest term near 1 whatever the weights. A mask needs none.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nonan._array.functions import ufuncs, xp
from nonan._autodiff.linear import product, quotient, unless
from nonan._autodiff.point import Point, Rule, finite_where
from nonan._compile.executables import run_fused
from nonan._ir.shapes import Axis
from nonan._stats.request import public, reduce
from nonan._stats.scaling import ldexp
from nonan._stats.statistic import Reduction, Statistic
from nonan._stats.totals import greatest_of
from nonan._stats.weights import is_mask
from nonan._trace.traced import Traced, step

_LN2 = math.log(2)

#: Weights as `significand · 2^exponent`; None for a mask.
Weights = tuple[Traced, Traced] | None


class _Exponentials(NamedTuple):
    top: Traced
    total: Traced
    level: Traced | None = None

    @classmethod
    def of(cls, logits: Traced, weights: Weights, axes: tuple[int, ...]) -> "_Exponentials":
        top, level = greatest_of(logits, axes), None
        if weights is not None:
            level = greatest_of(xp.rint(_below(logits, top) / _LN2) + weights[1], axes)
        terms = cls(top, top, level).terms(logits, weights)
        return cls(top, terms.sum(axes, keepdims=True), level)

    def terms(self, logits: Traced, weights: Weights) -> Traced:
        if weights is None:
            return step("exp_below", logits, self.top, 0)
        significand, exponent = weights
        return ufuncs.mul_no_nan(
            significand, step("exp_below", logits, self.top, exponent - self.level)
        )

    def words(self) -> list[Traced]:
        return [it for it in self if it is not None]

    @classmethod
    def of_words(cls, words: Sequence[Traced]) -> "_Exponentials":
        return cls(*words)

    @classmethod
    def merge(cls, parts: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each part is one term, whose logit is its top and whose weight is its total."""

        def merged(top: Traced, total: Traced, level: Traced | None = None) -> list[Traced]:
            axes = (top.ndim - 1,)
            if level is not None:
                return cls.of(top, (total, level), axes).words()
            greatest = greatest_of(top, axes)
            return [
                greatest,
                (total * step("exp_below", top, greatest, 0)).sum(axes, keepdims=True),
            ]

        return np.concatenate(run_fused(merged, list(np.moveaxis(parts, -1, 0)), {}), axis=-1)


def _logits(r: Reduction, x: Traced, w: Traced | None) -> Traced:
    """`-inf` for what is removed, and NaN for what has no valid weight."""
    x = r.worked(x)
    if w is None:
        return x
    if w.dtype.kind == "b":
        return xp.where(w, x, -math.inf)
    w = r.worked(w)
    return xp.where(w == 0, -math.inf, xp.where(w > 0, x, math.nan))


def _below(x: Traced, top: Traced) -> Traced:
    return xp.where(x == top, 0, x - top)


def _split_weights(r: Reduction, w: Traced | None) -> Weights:
    if w is None or is_mask(w):
        return None
    w = r.worked(w)
    exponent = xp.where(w == math.inf, np.finfo(w.dtype).maxexp, step("exponent", w))
    return ldexp(w, -exponent), exponent


class _Family(Statistic):
    real_operands = slice(None)

    def states(self, r: Reduction, x: Traced, w: Traced | None) -> list[_Exponentials]:
        return [_Exponentials.of(_logits(r, x, w), _split_weights(r, w), r.axes)]


def _portable_logs(r: Reduction, x: Traced, w: Traced | None) -> tuple[Traced, Traced]:
    """The logarithms of the terms less the greatest, and that."""

    def below_top(logits: Traced) -> tuple[Traced, Traced]:
        """Logits of `inf` are level with the top, and those of `-inf` never are."""
        top = greatest_of(logits, r.axes)
        return xp.where(logits == -math.inf, logits, _below(logits, top)), top

    if w is None or is_mask(w):
        return below_top(_logits(r, x, w))
    logs, top = below_top(xp.where(w == 0, -math.inf, x))
    logs, level = below_top(xp.where(w == 0, -math.inf, logs + xp.log(w)))
    return logs, top + level


class _Logsumexp(_Family):
    def finish(self, r: Reduction, states: Sequence[_Exponentials]) -> Traced:
        top, total, level = states[0]
        return r.rounded(top + (xp.log(total) if level is None else xp.log(total) + level * _LN2))

    def portable(self, r: Reduction, x: Traced, w: Traced | None) -> Traced:
        logs, top = _portable_logs(r, x, w)
        return top + xp.log(r.sum(xp.exp(logs)))

    def rules(self) -> list[Rule]:
        return [
            lambda t, p: p.reduction(product(t, _shares(p))),
            lambda t, p: p.reduction(product(t, _per_weight(p))),
        ]


def _worked(r: Reduction, state: _Exponentials) -> _Exponentials:
    """One that has been merged is in float64."""
    return _Exponentials(*map(r.worked, state.words()))


class _Softmax(_Family):
    keeps_shape = True

    def finish(
        self, r: Reduction, states: Sequence[_Exponentials], x: Traced, w: Traced | None
    ) -> Traced:
        state = _worked(r, states[0])
        shares = ufuncs.xdivy(state.terms(_logits(r, x, w), _split_weights(r, w)), state.total)
        return shares.astype(r.dtype, copy=False)

    def portable(self, r: Reduction, x: Traced, w: Traced | None) -> Traced:
        terms = xp.exp(_portable_logs(r, x, w)[0])
        return xp.where(terms == 0, 0, 1 / r.sum(terms) * terms)

    def rules(self) -> list[Rule]:
        def tangent(terms: Traced, p: Point) -> Traced:
            return terms - product(p.total(terms), _shares(p))

        return [
            lambda t, p: tangent(product(t, _shares(p)), p),
            lambda t, p: tangent(product(t, _per_weight(p)), p),
        ]


class _LogSoftmax(_Family):
    keeps_shape = True

    def finish(
        self, r: Reduction, states: Sequence[_Exponentials], x: Traced, w: Traced | None
    ) -> Traced:
        state, logits, weights = _worked(r, states[0]), _logits(r, x, w), _split_weights(r, w)
        logs = _below(logits, state.top)
        if weights is not None:
            significand, exponent = weights
            logs = logs + (exponent - state.level) * _LN2 + xp.log(significand)
            # Those cancel where a weight makes up for a low logit.
            terms = state.terms(logits, weights)
            logs = xp.where(terms >= np.finfo(terms.dtype).smallest_normal, xp.log(terms), logs)
        return r.rounded(xp.where(logits == -math.inf, -math.inf, logs - xp.log(state.total)))

    def portable(self, r: Reduction, x: Traced, w: Traced | None) -> Traced:
        logs, _ = _portable_logs(r, x, w)
        return xp.where(logs == -math.inf, logs, logs - xp.log(r.sum(xp.exp(logs))))

    def rules(self) -> list[Rule]:
        def tangent(own: Traced, terms: Traced, p: Point) -> Traced:
            """What is removed stays at `-inf`, as does all of a row that has nothing else."""
            is_fixed = p.total(_shares(p)) == 0
            return unless(is_fixed | (p.y == 0) if p.has_y else is_fixed, own - p.total(terms))

        return [
            lambda t, p: tangent(t, product(t, _shares(p)), p),
            lambda t, p: tangent(quotient(t, p.y), product(t, _per_weight(p)), p),
        ]


def _shares(p: Point) -> Traced:
    return p.z if p.node.op is _SOFTMAX else softmax(*map(p.whole, p.operands), axis=p.axes)


def _per_weight(p: Point) -> Traced:
    """The softmax over the weight, which has a limit where either vanishes."""
    logs, w = map(p.whole, p.operands)
    for _ in range(2):  # The second takes out the rounding of the first.
        logs = logs - logsumexp(logs, w, axis=p.axes, keepdims=True)
    vanishes = (w == 0) | (_shares(p) < np.finfo(p.dtype).tiny)
    return finite_where(vanishes, xp.where(vanishes, xp.exp(logs), ufuncs.xdivy(_shares(p), w)))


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
) -> Any:
    """Return ``log(sum(w * exp(x)))``, which is ``-inf`` where all are removed.

    Parameters
    ----------
    x : array_like
        Real logits.
    w : array_like, optional
        A mask or weights, broadcast against `x`. A zero removes its element, whatever that is.
    axis : int, tuple of int or None, optional
        The axes to reduce over; all by default.
    keepdims : bool, optional
        Keep those axes, at length 1.
    dim : str or sequence of str, optional
        For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.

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
    return reduce(_LOGSUMEXP, (x, w), axis, keepdims, dim)


@public
def softmax(x: ArrayLike, w: ArrayLike | None = None, *, axis: Axis = -1, dim: Any = None) -> Any:
    """Return ``w * exp(x) / sum(w * exp(x))``, which is 0 for what is removed, even if all is.

    Parameters
    ----------
    x : array_like
        Real logits.
    w : array_like, optional
        A mask or weights, broadcast against `x`. A zero removes its element, whatever that is.
    axis : int, tuple of int or None, optional
        The axes to reduce over; the last by default.
    dim : str or sequence of str, optional
        For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives, and within ``8 + abs(x - max(x))`` ULP. Logits
        of ``inf`` share the whole by their weights. A negative weight gives NaN.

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
    return reduce(_SOFTMAX, (x, w), axis, True, dim)


@public
def log_softmax(
    x: ArrayLike, w: ArrayLike | None = None, *, axis: Axis = -1, dim: Any = None
) -> Any:
    """Return the logarithm of `softmax`, which is ``-inf`` for what is removed.

    Parameters
    ----------
    x : array_like
        Real logits.
    w : array_like, optional
        A mask or weights, broadcast against `x`. A zero removes its element, whatever that is.
    axis : int, tuple of int or None, optional
        The axes to reduce over; the last by default.
    dim : str or sequence of str, optional
        For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives, and
        within ``4 * eps * (1 + abs(max(x)) + abs(result))``.

    See Also
    --------
    softmax, logsumexp

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.log_softmax([0, -1000, np.nan], [True, True, False])
    array([    0., -1000.,   -inf])
    """
    return reduce(_LOG_SOFTMAX, (x, w), axis, True, dim)
