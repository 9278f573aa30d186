"""An array over its sum, or over a norm."""

import math
from collections.abc import Sequence
from functools import reduce as fold
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nonan._array.functions import ufuncs, xp
from nonan._autodiff.linear import cast, product, unless
from nonan._autodiff.point import Point, Rule, direction, shares_of_extreme
from nonan._ir.graph import Node
from nonan._ir.ops import Target
from nonan._ir.shapes import Axis, reduced
from nonan._stats.request import public, reduce
from nonan._stats.scaling import (
    exponent_like,
    exponent_of,
    ldexp,
    on_parts,
    parts_of,
    root,
    split,
)
from nonan._stats.statistic import Reduction, Statistic
from nonan._stats.totals import (
    Summation,
    Terms,
    Total,
    added,
    greatest_of,
    one,
    sum_by_kernel,
    total_of,
)
from nonan._stats.weights import over_total
from nonan._trace.traced import Traced


class _Greatest(NamedTuple):
    """`size · 2^exponent`, since a modulus may overflow where no part does."""

    size: Traced
    exponent: Traced

    def words(self) -> Sequence[Traced]:
        return self

    @classmethod
    def of_words(cls, words: Sequence[Traced]) -> "_Greatest":
        return cls(*words)

    @classmethod
    def merge(cls, parts: NDArray[np.float64]) -> NDArray[np.float64]:
        sizes, exponents = np.moveaxis(parts, -1, 0)
        top = exponents.max(-1, keepdims=True)
        with np.errstate(all="ignore"):
            lowered = np.ldexp(sizes, np.nan_to_num(exponents - top).clip(-(2**16)).astype(np.intc))
        return np.concatenate([lowered.max(-1, keepdims=True), top], axis=-1)


class _Normalize(Statistic):
    operand_names = ("x",)
    keeps_shape = True

    def on_cpu(self, r: Reduction, node: Node, x: Traced) -> Traced | None:
        if r.dtype.kind == "c":
            return None
        x = r.worked(x)
        if r.ord == math.inf:
            norm = greatest_of(abs(x), r.axes)
        else:
            like = Node(node.op, x.dtype, reduced(x.shape, r.axes, True))
            terms, what = (abs(x) if r.ord == 1 else x), "root" if r.ord == 2 else "sum"
            norm, scale = (
                r._replace(fill=0.0).by_kernel(
                    "sum_of_products", it, terms, x if r.ord == 2 else one(x), like
                )
                for it in (f"scaled_{what}", f"scale_of_{what}")
            )
            x = x * scale
        fill = cast(r.fill, x.dtype) if isinstance(r.fill, Traced) else r.fill
        return r.rounded(ufuncs.div_or(x, norm, fill))

    def states(self, r: Reduction, x: Traced) -> list[Total | _Greatest]:
        x = r.worked(x)
        if r.ord is None:
            return [total_of(r, Terms(Summation.SCALED, x))]
        if r.ord == math.inf and x.dtype.kind != "c":
            return [_Greatest(*split(greatest_of(abs(x), r.axes)))]
        if r.ord == math.inf:
            exponent = greatest_of(exponent_of(x), r.axes)
            return [_Greatest(greatest_of(abs(ldexp(x, -exponent)), r.axes), exponent)]
        if r.target is Target.CPU and r.ord == 2:
            return [sum_by_kernel(r, part, part) for part in parts_of(x)]
        if r.target is Target.CPU and x.dtype.kind != "c":
            return [sum_by_kernel(r, abs(x), one(x))]
        if r.target is Target.CPU:
            # So that no modulus overflows or is subnormal.
            scale = xp.where(abs(x.real) + abs(x.imag) > 1, x.real.dtype.type(0.5), 2.0**60)
            return [sum_by_kernel(r, abs(on_parts(xp.multiply, x, scale)), 1 / scale)]
        x, exponent = split(x)
        if r.ord == 1:
            return [total_of(r, Terms(Summation.SCALED, abs(x), exponent))]
        first, *others = (part * part for part in parts_of(x))
        return [total_of(r, Terms(Summation.SCALED, sum(others, first), exponent + exponent))]

    def finish(self, r: Reduction, states: Sequence[Total | _Greatest], x: Traced) -> Traced:
        total = fold(
            added,
            [it if isinstance(it, Total) else Total(it.size, None, it.exponent) for it in states],
        )
        norm, exponent = root(total.high, total.exponent) if r.ord == 2 else total[::2]
        # The norm may be out of range where a quotient by it is not.
        x, size = r.worked(x), fold(xp.maximum, map(abs, parts_of(ldexp(norm, exponent))))
        info, zero = np.finfo(x.dtype), exponent_like(x, 0)
        more = xp.where(
            size < float(info.tiny), 64, xp.where(size >= float(1 / info.tiny), -64, zero)
        )
        norm = ldexp(norm, on_parts(xp.add, exponent, more))
        x = on_parts(xp.multiply, x, ldexp(zero + 1, more))
        if norm.dtype.kind == "c":
            value = ufuncs.div_no_nan(x, norm.astype(x.dtype, copy=False))
        else:
            value = on_parts(ufuncs.div_no_nan, x, norm.astype(info.dtype, copy=False))
        has_fill = isinstance(r.fill, Traced) or r.fill
        return r.rounded(r.or_fill(norm == 0, value) if has_fill else value)

    def portable(self, r: Reduction, x: Traced) -> Traced:
        if r.ord == 2:
            sizes, scale = portable_sizes(r, x)
            x, norm = x / scale, xp.sqrt(r.sum(sizes * sizes))
        elif r.ord == math.inf:
            norm = greatest_of(abs(x), r.axes)
        else:
            norm = r.sum(x if r.ord is None else abs(x))
        return r.or_fill(norm == 0, x / norm)

    def rules(self) -> list[Rule]:
        return [_tangent]


def portable_sizes(r: Reduction, x: Traced) -> tuple[Traced, Traced]:
    """Sizes that can be squared, and what they were divided by."""
    top = greatest_of(abs(x), r.axes)
    scale = xp.where((top > 0) & (top < math.inf), top, 1)
    return abs(x) / scale, scale


def _tangent(t: Traced, p: Point) -> Traced:
    order, unit = p.node.params["ord"], p.z
    if order is None:
        terms, changes = p.x, t
    else:
        slopes = unit.conj() if order == 2 else direction(p.x)
        if order == math.inf:
            sizes = abs(p.x)
            slopes = product(shares_of_extreme(p, sizes, greatest_of(sizes, p.axes)), slopes)
        # The norm is the sum of these, in which no square leaves the range.
        terms, changes = ufuncs.mul_no_nan(slopes, p.x).real, product(t, slopes).real
    norm = p.total(terms)
    return over_total(unless(norm == 0, t - product(p.total(changes), unit)), norm, terms, p)


_NORMALIZE = _Normalize("normalize")


@public
def normalize(
    x: ArrayLike, *, axis: Axis = -1, ord: float | None = None, fill: complex = 0, dim: Any = None
) -> Any:
    """Return `x` over its sum or its norm, or `fill` where that is zero.

    Parameters
    ----------
    x : array_like
    axis : int, tuple of int or None, optional
        The axes to reduce over; the last by default.
    ord : None, 1, 2 or np.inf, optional
        The norm to divide by, in place of the sum.
    fill : scalar, optional
        The result where the divisor is zero.
    dim : str or sequence of str, optional
        For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.

    Returns
    -------
    ndarray or scalar
        In the dtype that ``np.divide`` gives; within 4 ULP where terms do not cancel.

    See Also
    --------
    softmax

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.normalize([[1, 3], [0, 0]])
    array([[0.25, 0.75],
           [0.  , 0.  ]])
    >>> nonan.normalize([3e200, 4e200], ord=2)
    array([0.6, 0.8])
    """
    if fill is None:
        raise TypeError("the fill of normalize must be a number, not None")
    return reduce(_NORMALIZE, (x,), axis, True, dim, fill, (False, 0, False, ord))
