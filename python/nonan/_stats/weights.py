"""What the weighted statistics share: which elements remain, and the rules for their weights."""

import math

import numpy as np

from nonan._array.functions import xp
from nonan._autodiff.linear import product, quotient, unless
from nonan._autodiff.point import Point, finite_where
from nonan._stats.statistic import Reduction
from nonan._stats.totals import one
from nonan._trace.traced import Traced, step

#: No array has so many terms that their sum overflows once they are divided by this.
HEADROOM = 2.0**64


def is_mask(w: Traced | None) -> bool:
    return w is None or w.dtype.kind == "b"


def remaining(r: Reduction, x: Traced, w: Traced | None) -> tuple[Traced, Traced]:
    """In the working precision, still real or complex, with the weight 0 for what is skipped."""
    may_be_nan = w is not None and w.dtype.kind not in "biu"
    w = one(x) if w is None else w
    x, w = (
        r.worked(x),
        w.astype(r.working if w.dtype.kind == "c" else np.finfo(r.working).dtype, copy=False),
    )
    if r.skipna:
        w = _skip_nan(x, _skip_nan(w, w) if may_be_nan else w)
    return x, w


def _skip_nan(x: Traced, w: Traced) -> Traced:
    return xp.where(x == x, w, 0) if x.dtype.kind == "c" else step("skip_nan", x, w)


def portable_sum(r: Reduction, x: Traced, w: Traced | None) -> Traced:
    if w is None:
        return r.sum(x)
    return r.sum(xp.where(w, x, 0) if w.dtype.kind == "b" else xp.where(w == 0, 0, x * w))


def portable_weight(r: Reduction, x: Traced, w: Traced | None) -> Traced:
    if w is None:
        return x.trace.size_of(x.shape, r.axes, x.real.dtype)
    return r.sum(w).astype(x.real.dtype) if w.dtype.kind == "b" else r.sum(w)


def _is_kept(p: Point) -> Traced:
    """What `skipna` leaves."""
    return (p.x == p.x) & (p.y == p.y) if p.has_y else p.x == p.x


def weights_at(p: Point) -> Traced:
    """In the shape of the terms, and 0 for what is skipped."""
    w = p.y if p.has_y else one(p.x)
    if p.node.params["skipna"]:
        w = w & _is_kept(p) if w.dtype.kind == "b" else xp.where(_is_kept(p), w, 0)
    return p.whole(w)


def over_total(t: Traced, total: Traced, terms: Traced, p: Point) -> Traced:
    """The `quotient` by the total of these terms, which may have overflowed."""
    overflows = abs(total) == math.inf
    divisor = xp.where(overflows, p.total(terms / HEADROOM), total)
    return quotient(xp.where(overflows, t / HEADROOM, t), divisor)


def of_weight(t: Traced, derivative: Traced, p: Point) -> Traced:
    """The tangent of a statistic with this derivative in each weight."""
    t = unless(~_is_kept(p), t) if p.node.params["skipna"] else t
    return p.reduction(product(t, finite_where(p.y == 0, derivative)))
