"""What the weighted statistics share: which elements remain, and the rules for their weights."""

import math
from functools import reduce

import numpy as np

from nonan._array.functions import xp
from nonan._autodiff.linear import in_precision, product, quotient, unless
from nonan._autodiff.point import Point, finite_where
from nonan._stats.scaling import on_parts
from nonan._stats.statistic import Reduction, given_weights
from nonan._stats.totals import greatest_of, one
from nonan._trace.traced import Traced, step

#: No array has so many terms that their sum overflows once they are divided by this.
HEADROOM = 2.0**64


def is_mask(w: Traced | None) -> bool:
    return w is None or w.dtype.kind == "b"


def remaining(r: Reduction, x: Traced, w: Traced | None) -> tuple[Traced, Traced]:
    """In the working precision, still real or complex, with the weight 0 for what is skipped."""
    may_be_nan = w is not None and w.dtype.kind not in "biu"
    x, w = r.worked(x), in_precision(r.working, one(x) if w is None else w)
    if r.skipna:
        w = _skip_nan(x, _skip_nan(w, w) if may_be_nan else w)
    return x, w


def _skip_nan(x: Traced, w: Traced) -> Traced:
    return xp.where(x == x, w, 0) if x.dtype.kind == "c" else step("skip_nan", x, w)


def portable_terms(x: Traced, w: Traced | None) -> Traced:
    if w is None:
        return x
    return xp.where(w, x, 0) if w.dtype.kind == "b" else xp.where(w == 0, 0, x * w)


def portable_sum(r: Reduction, x: Traced, w: Traced | None) -> Traced:
    return r.sum(portable_terms(x, w))


def portable_weights(r: Reduction, x: Traced, w: Traced | None) -> tuple[Traced | None, Traced]:
    """In proportion to `w`, such that their sum and its reciprocal are in range; and that sum."""
    if w is None and r.groups:
        return w, r.sum(r.groups.is_member)
    if w is None:
        return w, x.trace.size_of(x.shape, r.axes, x.real.dtype)
    if is_mask(w):
        return w, r.sum(w).astype(x.real.dtype)
    top, ends = greatest_of(abs(w), r.rows), np.finfo(w.dtype).maxexp
    raised = xp.where(top < 2.0 ** -(ends // 4), 2.0 ** (ends // 2), top.dtype.type(1))
    w = on_parts(xp.multiply, w, xp.where(top > 2.0 ** (ends // 2), 2.0 ** -(ends // 2), raised))
    return w, r.sum(w)


def portable_mean(r: Reduction, x: Traced, w: Traced | None, weight: Traced) -> Traced:
    """For what `portable_weights` gave. Equal values have that mean, and no sum overflows.

    A rough mean comes of terms that are divided first. The mean of the deviations corrects it.
    """
    share, most = 1 / weight, float(np.finfo(weight.dtype).max)
    kept = w if w is None or is_mask(w) else w != 0
    # In halves, or roundings could carry the greatest numbers out of range.
    half = portable_sum(r, x * (share / 2 if is_mask(w) else w * (share / 2)), kept)
    rough = on_parts(lambda it: xp.where(xp.isinf(it), it, xp.clip(it * 2, -most, most)), half)
    # Small deviations would underflow if they were divided first, and large ones overflow if not.
    is_large = abs(rough) > 1
    early = xp.where(is_large, share, 1)
    terms = (x - rough) * (early if is_mask(w) else w * early)
    mean = rough + portable_sum(r, terms, kept) / xp.where(is_large, 1, weight)
    return xp.where(xp.isfinite(mean), mean, rough)


def _is_kept(p: Point) -> Traced:
    """What `skipna` leaves."""
    return reduce(xp.bitwise_and, (it == it for it in p.operands))


def weights_at(p: Point) -> Traced:
    """In the shape of the terms, and 0 for what is skipped."""
    w = one(p.x) if (given := given_weights(p)) is None else given
    if p.node.params["skipna"]:
        w = w & _is_kept(p) if w.dtype.kind == "b" else xp.where(_is_kept(p), w, 0)
    return p.whole(w)


def unless_skipped(t: Traced, p: Point) -> Traced:
    return unless(~_is_kept(p), t) if p.node.params["skipna"] else t


def over_total(t: Traced, total: Traced, terms: Traced, p: Point) -> Traced:
    """The `quotient` by the total of these terms, which may have overflowed."""
    overflows = abs(total) == math.inf
    divisor = xp.where(overflows, p.total(terms / HEADROOM), total)
    return quotient(xp.where(overflows, t / HEADROOM, t), divisor)


def of_weight(t: Traced, derivative: Traced, p: Point) -> Traced:
    """The tangent of a statistic with this derivative in each weight."""
    derivative = finite_where(p.operands[-1] == 0, derivative)
    return p.reduction(product(unless_skipped(t, p), derivative))
