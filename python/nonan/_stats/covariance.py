"""Weighted covariances and correlations of two operands."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from numpy.typing import ArrayLike

from nonan._array.functions import ufuncs, xp
from nonan._autodiff.linear import product, unless
from nonan._autodiff.point import Point, Rule
from nonan._ir.graph import Node
from nonan._ir.shapes import Axis
from nonan._stats.options import Window
from nonan._stats.public import public, public_like
from nonan._stats.request import reduce
from nonan._stats.scaling import on_parts, parts_of, times_both
from nonan._stats.statistic import Reduction, Statistic
from nonan._stats.sums import deviations_at, per_weight, shares_at
from nonan._stats.variance import (
    over_divisor,
    portable_deviations,
    tangent_in_values,
    tangent_in_weights,
    weighted_std,
)
from nonan._stats.weights import portable_weights, remaining, weights_at
from nonan._stats.windows import unless_windowed
from nonan._trace.traced import Traced


class _OfPairs(Statistic):
    """The CPU has their state only in the kernels for groups, of which a row is one."""

    operand_names = ("x", "y", "w")
    real_operands = slice(2, None)
    takes_skipna = is_average = True
    has_states = False

    def states(self, r: Reduction, /, *operands: Any) -> NoReturn:
        raise NotImplementedError

    finish = states


def _both_remaining(r: Reduction, x: Traced, y: Traced, w: Traced | None) -> Traced:
    return remaining(r, y, remaining(r, x, w)[1])[1].broadcast_against(x).broadcast_against(y)


def _complex(terms: Sequence[Traced]) -> Traced:
    """`x·conj(y)`, from the products of their parts."""
    real_real, real_imag, imag_real, imag_imag = terms
    return ufuncs.complex_from_parts(real_real + imag_imag, imag_real - real_imag)


class _Covariance(_OfPairs):
    def on_cpu(self, r: Reduction, node: Node, x: Traced, y: Traced, w: Traced | None) -> Traced:
        if r.dtype.kind != "c":
            return r.of_state("covariance", node, x, w, y)
        w, r = _both_remaining(r, x, y, w), r._replace(skipna=False)
        fills = [r.fill.real, 0.0, r.fill.imag, 0.0]
        pairs = [(a, b) for a in parts_of(r.worked(x)) for b in parts_of(r.worked(y))]
        each = zip((r._replace(fill=it) for it in fills), pairs, strict=True)
        return _complex([own.of_state("covariance", node, a, w, b) for own, (a, b) in each])

    def portable(self, r: Reduction, x: Traced, y: Traced, w: Traced | None) -> Traced:
        scaled = portable_weights(r, x, w)
        (x, of_x), (y, of_y) = (portable_deviations(r, it, w, scaled) for it in (x, r.worked(y)))
        return over_divisor(r, x * y.conj(), w, scaled, partial(times_both, of_x, of_y))

    def rules(self) -> list[Rule]:
        def in_weights(t: Traced, p: Point) -> Traced:
            terms = deviations_at(p) * deviations_at(p, p.y).conj()
            return tangent_in_weights(t, p, lambda lost: terms - lost)

        rules: list[Rule] = [
            lambda t, p: p.reduction(tangent_in_values(t, p, deviations_at(p, p.y).conj())),
            lambda t, p: p.reduction(tangent_in_values(t.conj(), p, deviations_at(p))),
            in_weights,
        ]
        return list(map(unless_windowed, rules))


class _Correlation(_OfPairs):
    def on_cpu(self, r: Reduction, node: Node, x: Traced, y: Traced, w: Traced | None) -> Traced:
        if r.dtype.kind != "c":
            return r.of_state("correlation", node, x, w, y)
        w, plain = _both_remaining(r, x, y, w), r._replace(skipna=False, fill=0.0)
        parts = [parts_of(r.worked(it)) for it in (x, y)]
        deviations = [[plain.of_state("deviation", node, it, w) for it in own] for own in parts]
        sizes = [ufuncs.complex_abs(ufuncs.complex_from_parts(*it)) for it in deviations]
        shares = [
            [(part, ufuncs.xdivy(it, size)) for part, it in zip(own, each, strict=True)]
            for own, each, size in zip(parts, deviations, sizes, strict=True)
        ]
        value = _complex(
            [
                plain.of_state("correlation", node, a, w, b) * of_a * of_b
                for a, of_a in shares[0]
                for b, of_b in shares[1]
            ]
        )
        return r.or_fill(((sizes[0] == 0) | (sizes[1] == 0)) & (value == value), within_one(value))

    def portable(self, r: Reduction, x: Traced, y: Traced, w: Traced | None) -> Traced:
        scaled, plain = portable_weights(r, x, w), r._replace(fill=0.0)
        x, y = (portable_deviations(r, it, w, scaled)[0] for it in (x, r.worked(y)))
        both, of_x, of_y = (
            over_divisor(plain, it, w, scaled, lambda it: it)
            for it in (x * y.conj(), (x * x.conj()).real, (y * y.conj()).real)
        )
        size = xp.where(of_x == of_y, abs(of_x), xp.sqrt(of_x) * xp.sqrt(of_y))
        value = within_one(on_parts(xp.divide, both, size))
        return r.or_fill(((of_x == 0) | (of_y == 0)) & (both == both), value)

    def rules(self) -> list[Rule]:
        def in_values(t: Traced, p: Point, place: int) -> Traced:
            (own, size), (other, _), z = *_standard(p)[:: 1 - 2 * place], p.with_axes(p.z)
            is_fixed = _is_fixed(p)
            shares = unless(is_fixed, ufuncs.div_no_nan(shares_at(p), size))
            t = product(t, shares)
            change = product(t.conj(), other) if place else product(t, other.conj())
            return p.reduction(change - product(product(t, own.conj()).real, z))

        def in_weights(t: Traced, p: Point) -> Traced:
            (x, _), (y, _) = _standard(p)
            squares = (x * x.conj()).real + (y * y.conj()).real
            slopes = x * y.conj() - p.with_axes(p.z) * squares / 2
            return per_weight(unless(_is_fixed(p), t), slopes, p)

        rules: list[Rule] = [partial(in_values, place=0), partial(in_values, place=1), in_weights]
        return list(map(unless_windowed, rules))


def within_one(value: Traced) -> Traced:
    """A correlation, whose roundings may have carried it just too far."""
    if value.dtype.kind != "c":
        return xp.clip(value, -1, 1)
    return on_parts(xp.divide, value, xp.where(abs(value) > 1, abs(value), 1))


def _standard(p: Point) -> list[tuple[Traced, Traced]]:
    """For each operand, its deviations over their root mean square, and that."""
    values = [p.whole(it.astype(p.dtype, copy=False)) for it in (p.x, p.y)]
    sizes = [p.summary(weighted_std, it, weights_at(p)) for it in values]
    pairs = zip(values, sizes, strict=True)
    return [(ufuncs.div_no_nan(deviations_at(p, it), size), size) for it, size in pairs]


def _is_fixed(p: Point) -> Traced:
    (_, of_x), (_, of_y) = _standard(p)
    return (of_x == 0) | (of_y == 0)


_COVARIANCE, _CORRELATION = _Covariance("weighted_cov"), _Correlation("weighted_corr")


@public
def weighted_cov(
    x: ArrayLike,
    y: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = None,
    keepdims: bool = False,
    skipna: bool = False,
    fill: complex | None = None,
    ddof: float = 0,
    reliability: bool = False,
    dim: Any = None,
    by: Any = None,
    groups: int | None = None,
    window: int | str | Window | None = None,
) -> Any:
    """Return ``sum(w * (x - mean(x)) * conj(y - mean(y))) / (sum(w) - ddof)``.

    Parameters
    ----------
    x, y : array_like
        The values, broadcast against each other.
    w : array_like, optional
        A mask or weights, broadcast against them. A zero removes its pair, whatever that is.
    skipna : bool, optional
        Also remove each pair in which a value or the weight is NaN.
    fill, ddof, reliability : optional
        As in `weighted_var`.

    Returns
    -------
    ndarray or scalar
        Within 4 ULP where terms do not cancel, however large the means are.

    See Also
    --------
    weighted_corr, weighted_var, covariance_matrix

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.weighted_cov([1e15, 1e15 + 2, 7], [1, 5, np.nan], skipna=True)
    np.float64(2.0)
    """
    options = skipna, ddof, reliability
    return reduce(_COVARIANCE, (x, y, w), axis, keepdims, dim, fill, options, by, groups, window)


@public_like(weighted_cov)
def weighted_corr(
    x: ArrayLike,
    y: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = None,
    keepdims: bool = False,
    skipna: bool = False,
    fill: complex | None = None,
    dim: Any = None,
    by: Any = None,
    groups: int | None = None,
    window: int | str | Window | None = None,
) -> Any:
    """Return `weighted_cov` over both deviations, or `fill` where an operand is constant.

    Parameters
    ----------
    fill : scalar, optional
        The result where nothing is left, or an operand is constant. By default it is 0, but NaN or
        the container's missing value with `skipna`, or for pandas, xarray or masked operands.

    Returns
    -------
    ndarray or scalar
        Never outside [-1, 1], and within 4 ULP where terms do not cancel.

    See Also
    --------
    weighted_cov, correlation_matrix

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.weighted_corr([1e160, 2e160, 4e160], [-1, -2, -4])
    np.float64(-1.0)
    >>> nonan.weighted_corr([0.1] * 7, [0.7] * 7, skipna=True)
    np.float64(nan)
    """
    return reduce(_CORRELATION, (x, y, w), axis, keepdims, dim, fill, (skipna,), by, groups, window)
