"""Weighted sums and means, and the cross-entropy.

In steps, real numbers of up to 32 bits are multiplied and added in float64, where nothing is lost
or leaves the range. Those of 64 bits are scaled, and their totals kept in two words.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nonan._array.functions import ufuncs, xp
from nonan._autodiff.linear import TRANSPOSES, product, unless
from nonan._autodiff.point import Point, Rule, finite_where, from_above
from nonan._ir.graph import Node
from nonan._ir.ops import Target
from nonan._ir.shapes import Axis
from nonan._ir.windows import Extent
from nonan._stats import groups, windows
from nonan._stats.norms import normalize
from nonan._stats.options import Window
from nonan._stats.public import public
from nonan._stats.request import LAST, reduce
from nonan._stats.scaling import (
    needs_no_scaling,
    on_parts,
    parts_of,
    split,
    split_parts,
    split_unless,
)
from nonan._stats.statistic import Reduction, Statistic, is_split
from nonan._stats.totals import Total, ratio, sum_by_kernel, total_of, with_one_exponent
from nonan._stats.weights import (
    is_mask,
    of_weight,
    over_total,
    portable_mean,
    portable_sum,
    portable_terms,
    portable_weights,
    remaining,
    unless_skipped,
    weights_at,
)
from nonan._trace.traced import Traced, step


def _products(
    r: Reduction, x: Traced, w: Traced, *, has_low: bool = False, of_mask: bool = False
) -> Total:
    """For what `remaining` gave."""
    if r.target is Target.CPU:
        return sum_by_kernel(r._replace(skipna=False), x, w)
    if w.dtype.kind == "c":
        fits = needs_no_scaling(ufuncs.mul_no_nan(x, w), x, w)
        (x, of_x), (w, of_w) = split_unless(fits, x), split_unless(fits, w)
    else:
        (x, of_x), (w, of_w) = split_parts(x), split(w)
    errors = None
    if has_low and not of_mask:
        errors = on_parts(lambda part: step("product_error", part, w), x)
    exponent = on_parts(xp.add, of_x, of_w)
    return total_of(r, ufuncs.mul_no_nan(x, w), exponent, errors, has_low=has_low)


def mean_totals(r: Reduction, x: Traced, w: Traced, *, of_mask: bool) -> tuple[Total, Total]:
    """`Σ w` and `Σ w·x`, for what `remaining` gave."""
    weights = w.broadcast_against(x)
    if w.dtype.kind == "c":
        return total_of(r, weights), _products(r, x, w)
    if r.target is Target.CPU or not r.is_narrow:
        return total_of(r, weights, has_low=True), _products(r, x, w, has_low=True, of_mask=of_mask)
    products = on_parts(lambda part: step("wide_product", part, w), x)
    # Taking `ddof` away may leave only the last digits of the weights.
    may_cancel = bool(r.ddof) and not of_mask
    weight = total_of(r, weights.astype(float), is_scaled=False, has_low=may_cancel)
    return weight, total_of(r, products, is_scaled=False)


def _by_parts(result: str, r: Reduction, node: Node, x: Traced, w: Traced | None) -> Traced:
    """The real and the imaginary parts have states of their own, for real weights."""
    if r.dtype.kind != "c":
        return r.of_state(result, node, x, w)
    x, w = remaining(r, x, w)
    r, like = r._replace(skipna=False), node._replace(dtype=w.dtype)
    pairs = zip((r.fill.real, r.fill.imag), parts_of(x), strict=True)
    parts = (r._replace(fill=fill).of_state(result, like, part, w) for fill, part in pairs)
    return ufuncs.complex_from_parts(*parts)


def _transposed_sum(node: Node, g: Traced, *operands: Traced) -> Traced:
    """Of the totals that the derivatives of groups and windows are made of."""
    is_plain = _SUM.count_variables(node) == 1 and not node.params["skipna"]
    if is_plain and "by" in node.params:
        return groups.transposed_total(node, g, *operands)
    if is_plain and "window" in node.params and not Extent.of(node).min_count:
        return windows.transposed_total(node, g)
    raise TypeError(f"nonan cannot transpose {node.op}; take its gradient instead")


TRANSPOSES["weighted_sum"] = (_transposed_sum, _transposed_sum)


class _WeightedSum(Statistic):
    takes_skipna = has_portable_windows = True

    def on_cpu(self, r: Reduction, node: Node, x: Traced, w: Traced | None) -> Traced | None:
        if w is None or w.dtype.kind != "c":
            return _by_parts("sum", r, node, x, w)
        if not is_split(node):
            return None
        x, w = remaining(r, x, w)
        turned, r = ufuncs.complex_from_parts(-x.imag, x.real), r._replace(skipna=False)
        if "window" in node.params and Extent.of(node).min_count:
            raise TypeError(
                "weighted_sum takes no complex weights with a min_count; pass w * x as x"
            )
        return _by_parts("sum", r, node, x, w.real) + _by_parts("sum", r, node, turned, w.imag)

    def portable_groups(self, r: Reduction, node: Node, x: Traced, w: Traced | None) -> Traced:
        assert r.groups
        return r.groups.scattered(portable_terms(x, w))

    def portable_windows(self, r: Reduction, node: Node, x: Traced, w: Traced | None) -> Traced:
        return on_parts(partial(windows.by_framework, "sum", node), portable_terms(x, w))

    def states(self, r: Reduction, x: Traced, w: Traced | None) -> list[Total]:
        return [_products(r, *remaining(r, x, w))]

    def finish(self, r: Reduction, states: Sequence[Total]) -> Traced:
        return r.rounded(states[0].value())

    def portable(self, r: Reduction, x: Traced, w: Traced | None) -> Traced:
        return portable_sum(r, x, w)

    def rules(self) -> list[Rule]:
        def unless_short(tangent: Traced, p: Point) -> Traced:
            is_windowed = "window" in p.node.params
            return windows.unless_short(tangent, p, weights_at(p)) if is_windowed else tangent

        return [
            lambda t, p: unless_short(p.reduction(product(t, weights_at(p))), p),
            lambda t, p: unless_short(of_weight(t, p.x, p), p),
        ]


class _WeightedMean(Statistic):
    takes_skipna = is_average = has_portable_windows = True

    def _refuse_complex(self, w: Traced | None) -> None:
        if w is not None and w.dtype.kind == "c":
            raise TypeError(
                "weighted_mean takes no complex weights with by= or window=; divide the "
                "weighted_sum of x by that of w"
            )

    def on_cpu(self, r: Reduction, node: Node, x: Traced, w: Traced | None) -> Traced | None:
        if w is not None and w.dtype.kind == "c" and not is_split(node):
            return None
        self._refuse_complex(w)
        return _by_parts("mean", r, node, x, w)

    def portable_windows(self, r: Reduction, node: Node, x: Traced, w: Traced | None) -> Traced:
        self._refuse_complex(w)
        real = np.finfo(x.dtype).dtype
        sizes = x.trace.number(1, real) if w is None else abs(w.astype(real))
        logs, total = xp.log(sizes), partial(windows.by_framework, "sum", node)
        values = x if w is None else xp.where(w == 0, 0, x)
        mean = on_parts(lambda it: windows.by_framework("mean", node, it, logs), values)
        is_empty = windows.by_framework("logsumexp", node, logs) == -math.inf
        if w is None or is_mask(w):
            return r.or_fill(is_empty, mean)
        # Weights of both signs may cancel, in a part of a window or in the whole.
        is_signed, weight = total(xp.where(w < 0, real.type(1), 0)) != 0, total(w)
        signed = on_parts(lambda it: total(it) / weight, portable_terms(x, w))
        return r.or_fill(is_empty | (is_signed & (weight == 0)), xp.where(is_signed, signed, mean))

    def states(self, r: Reduction, x: Traced, w: Traced | None) -> Sequence[Total]:
        return mean_totals(r, *remaining(r, x, w), of_mask=is_mask(w))

    def finish(self, r: Reduction, states: Sequence[Total]) -> Traced:
        weights, products = states
        is_complex = weights.high.dtype.kind == "c"
        pair = with_one_exponent(products, weights) if is_complex else [products, weights]
        return r.rounded(r.or_fill(weights.high == 0, ratio(*pair)))

    def portable(self, r: Reduction, x: Traced, w: Traced | None) -> Traced:
        w, weight = portable_weights(r, x, w)
        return r.or_fill(weight == 0, portable_mean(r, x, w, weight))

    def rules(self) -> list[Rule]:
        def in_values(t: Traced, p: Point) -> Traced:
            if "window" in p.node.params:
                return windows.over_weights(product(t, weights_at(p)), p, weights_at(p))
            return p.reduction(product(t, shares_at(p)))

        def in_weights(t: Traced, p: Point) -> Traced:
            if "window" in p.node.params:
                return windows.mean_in_weights(unless_skipped(t, p), p, weights_at(p))
            return per_weight(t, deviations_at(p), p)

        return [in_values, in_weights]


def per_weight(t: Traced, slopes: Traced, p: Point) -> Traced:
    """The tangent of a statistic whose derivative in each weight is this over their sum."""
    total = p.worked(p.total(weights_at(p)))
    return of_weight(over_total(unless(total == 0, t), total, weights_at(p), p), slopes, p)


def shares_at(p: Point) -> Traced:
    """Each weight over their sum, which may be out of range; zeros where that is zero."""
    w = weights_at(p)
    if w.dtype.kind == "b":
        return xp.where(w, ufuncs.reciprocal_no_nan(p.worked(p.total(w))), 0)
    return p.within(normalize, w)


def deviations_at(p: Point, x: Traced | None = None) -> Traced:
    """From the true mean: those from the rounded one, less their own mean."""
    x = p.x if x is None else x
    x, w = p.whole(x.astype(p.dtype) if x.dtype.kind == "b" else x), weights_at(p)
    x = x - p.summary(weighted_mean, x, w)
    drift = p.summary(weighted_mean, x, w)
    # One that has overflowed must not spoil the rest.
    return x - unless(abs(drift) == math.inf, drift)


class _CrossEntropy(Statistic):
    operand_names = ("p", "q")

    def on_cpu(self, r: Reduction, node: Node, p: Traced, q: Traced) -> Traced | None:
        if r.dtype.kind == "c":
            return None
        return r.by_kernel("sum_of_products", "negated_sum", xp.log(r.worked(q)), p, node)

    def states(self, r: Reduction, p: Traced, q: Traced) -> list[Total]:
        p, q = r.worked(p), r.worked(q)
        if p.dtype.kind == "c":
            p, exponent = split_unless(needs_no_scaling(ufuncs.xlogy(p, q), p, xp.log(q)), p)
        elif r.target is Target.CPU:
            return [sum_by_kernel(r, xp.log(q), p)]
        else:
            p, exponent = split(p)
        return [total_of(r, ufuncs.xlogy(p, q), exponent)]

    def finish(self, r: Reduction, states: Sequence[Total]) -> Traced:
        return r.rounded(states[0]._replace(high=-states[0].high).value())

    def portable(self, r: Reduction, p: Traced, q: Traced) -> Traced:
        logs = xp.log(q.astype(p.dtype) if q.dtype.kind == "b" else q)
        return 0 - r.sum(xp.where(p == 0, 0, p * logs))

    def rules(self) -> list[Rule]:
        return [
            lambda t, p: (
                -p.reduction(product(t, finite_where(p.x == 0, xp.log(p.y.astype(p.dtype)))))
            ),
            lambda t, p: -p.reduction(product(t, ufuncs.xdivy(p.x, from_above(p.y)))),
        ]


_SUM, _MEAN = _WeightedSum("weighted_sum"), _WeightedMean("weighted_mean")
_CROSS_ENTROPY = _CrossEntropy("cross_entropy")


@public
def weighted_sum(
    x: ArrayLike,
    w: ArrayLike | None = None,
    *,
    axis: Axis = None,
    keepdims: bool = False,
    skipna: bool = False,
    dim: Any = None,
    by: Any = None,
    groups: int | None = None,
    window: int | str | Window | None = None,
) -> Any:
    """Return ``sum(w * x)``, where a zero weight removes even a NaN or an infinity.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives; within 4 ULP where terms do not cancel.

    See Also
    --------
    weighted_mean

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.weighted_sum([1, np.nan, 3], [2, 0, 1])
    np.float64(5.0)
    """
    return reduce(_SUM, (x, w), axis, keepdims, dim, None, (skipna,), by, groups, window)


@public
def weighted_mean(
    x: ArrayLike,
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
    """Return ``sum(w * x) / sum(w)``, or `fill` where the weights add up to zero.

    Parameters
    ----------
    fill : scalar, optional
        The result where the weights add up to zero. By default it is 0, but NaN or the
        container's missing value with `skipna`, or for pandas, xarray or masked operands.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives. Where terms do not cancel it is within 1 ULP, or 4
        if it is complex.

    See Also
    --------
    weighted_sum, weighted_var

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.weighted_mean([[np.inf, 1], [2, 4]], [[0, 1], [0, 0]], axis=-1)
    array([1., 0.])
    >>> nonan.weighted_mean([np.nan, 2, 5], [1, 2, 1], skipna=True)
    np.float64(3.0)
    """
    return reduce(_MEAN, (x, w), axis, keepdims, dim, fill, (skipna,), by, groups, window)


@public
def cross_entropy(
    p: ArrayLike, q: ArrayLike, *, axis: Axis = LAST, keepdims: bool = False, dim: Any = None
) -> Any:
    """Return ``-sum(xlogy(p, q))``, in nats: a class with ``p == 0`` adds nothing.

    Parameters
    ----------
    p, q : array_like
        True and predicted probabilities, broadcast against each other, and not normalised.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives; within 4 ULP where terms do not cancel.

    See Also
    --------
    xlogy, rel_entr, log_softmax

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.cross_entropy([[1, 0], [0, 1]], [[1, 0], [0.5, 0.5]])
    array([0.        , 0.69314718])
    """
    return reduce(_CROSS_ENTROPY, (p, q), axis, keepdims, dim)
