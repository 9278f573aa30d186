"""The norms of vectors, and an array over its sum or its norm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce as fold
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nonan._array.functions import ufuncs, xp
from nonan._array.operators import FUNCTIONS
from nonan._autodiff.linear import cast, product, unless
from nonan._autodiff.point import Point, Rule, direction, shares_of_extreme, squared_modulus
from nonan._ir.graph import Node
from nonan._ir.ops import Target
from nonan._ir.shapes import Axis, reduced, sorted_axes
from nonan._stats.public import public
from nonan._stats.request import LAST, reduce
from nonan._stats.scaling import (
    exponent_like,
    exponent_of,
    greatest_part,
    ldexp,
    on_parts,
    parts_of,
    root,
    scale_for,
    split,
)
from nonan._stats.statistic import FusedState, Reduction, Statistic
from nonan._stats.totals import Total, added, greatest_of, one, sum_by_kernel, total_of
from nonan._stats.weights import over_total
from nonan._trace.traced import Traced


@dataclass
class _Greatest(FusedState):
    """`size · 2^exponent`, since a modulus may overflow where no part does."""

    size: Traced
    exponent: Traced

    def merged(self) -> "_Greatest":
        axes = (self.size.ndim - 1,)
        top = greatest_of(self.exponent, axes)
        lowering = unless(self.exponent == top, self.exponent - top)
        return _Greatest(greatest_of(ldexp(self.size, lowering), axes), top)


def _scaled_on_cpu(r: Reduction, node: Node, x: Traced) -> tuple[Traced, Traced | None]:
    """The norm of real numbers times a power of two that keeps it in range, and that power."""
    if r.ord == math.inf:
        return greatest_of(abs(x), r.axes), None
    like = Node(node.op, x.dtype, reduced(x.shape, r.axes, True))
    terms, what = (abs(x) if r.ord == 1 else x), "root" if r.ord == 2 else "sum"
    norm, scale = (
        r._replace(fill=0.0).by_kernel(
            "sum_of_products", it, terms, x if r.ord == 2 else None, like
        )
        for it in (f"scaled_{what}", f"scale_of_{what}")
    )
    return norm, scale


def _with_exponent(r: Reduction, states: Sequence[Total | _Greatest]) -> tuple[Traced, Traced]:
    totals = [it if isinstance(it, Total) else Total(it.size, None, it.exponent) for it in states]
    total = fold(added, totals)
    return root(total.high, total.exponent) if r.ord == 2 else total[::2]


def portable_norm(r: Reduction, x: Traced) -> tuple[Traced, Traced]:
    """Times a scale that keeps it in range, and that scale."""
    scale = scale_for(greatest_of(greatest_part(x), r.rows))
    x = on_parts(xp.multiply, x, scale)
    if r.ord == math.inf:
        return xp.maximum(greatest_of(abs(x), r.rows), 0), scale
    if r.ord == 2:
        return xp.sqrt(r.sum(squared_modulus(x))), scale
    return r.sum(x if r.ord is None else abs(x)), scale


class _OfNorm(Statistic):
    operand_names = ("x",)

    def states(self, r: Reduction, x: Traced) -> list[Total | _Greatest]:
        x = r.worked(x)
        if r.ord is None:
            return [total_of(r, x)]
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
            return [total_of(r, abs(x), exponent)]
        return [total_of(r, squared_modulus(x), exponent + exponent)]


class _Norm(_OfNorm):
    is_real = True

    def on_cpu(self, r: Reduction, node: Node, x: Traced) -> Traced | None:
        if r.dtype.kind == "c":
            return None
        norm, scale = _scaled_on_cpu(r, node, r.worked(x))
        return r.rounded(norm if scale is None else norm / scale)

    def finish(self, r: Reduction, states: Sequence[Total | _Greatest]) -> Traced:
        return r.rounded(xp.maximum(ldexp(*_with_exponent(r, states)), 0))

    def portable(self, r: Reduction, x: Traced) -> Traced:
        norm, scale = portable_norm(r, x)
        return norm * (1 / scale)

    def rules(self) -> list[Rule]:
        def tangent(t: Traced, p: Point) -> Traced:
            is_euclidean = p.node.params["ord"] == 2
            slopes = normalize(p.x, axis=p.axes, ord=2).conj() if is_euclidean else _slopes(p)
            return p.reduction(product(t, slopes).real)

        return [tangent]


class _Normalize(_OfNorm):
    keeps_shape = True

    def on_cpu(self, r: Reduction, node: Node, x: Traced) -> Traced | None:
        x = r.worked(x)
        if r.groups:
            return r.rounded(self.portable(r, x))
        if r.dtype.kind == "c":
            return None
        norm, scale = _scaled_on_cpu(r, node, x)
        fill = cast(r.fill, x.dtype) if isinstance(r.fill, Traced) else r.fill
        return r.rounded(ufuncs.div_or(x if scale is None else x * scale, norm, fill))

    def finish(self, r: Reduction, states: Sequence[Total | _Greatest], x: Traced) -> Traced:
        norm, exponent = _with_exponent(r, states)
        # The norm may be out of range where a quotient by it is not.
        x, size = r.worked(x), greatest_part(ldexp(norm, exponent))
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
        norm, scale = portable_norm(r, x)
        # Lowering comes last, so that no small element is lost on the way.
        value = on_parts(xp.multiply, x, xp.maximum(scale, 1)) / norm
        return r.or_fill(norm == 0, on_parts(xp.multiply, value, xp.minimum(scale, 1)))

    def discards(self, place: int, p: Point) -> Traced:
        return p.total(p.x if p.node.params["ord"] is None else p.x != 0) == 0

    def rules(self) -> list[Rule]:
        return [_tangent]


def _slopes(p: Point) -> Traced:
    """Of the norm of order 1 or infinity."""
    if p.node.params["ord"] == 1:
        return direction(p.x)
    sizes = abs(p.x)
    return product(shares_of_extreme(p, sizes, p.greatest(sizes)), direction(p.x))


def _tangent(t: Traced, p: Point) -> Traced:
    order, unit = p.node.params["ord"], p.z
    if order is None:
        terms, changes = p.x, t
    else:
        slopes = unit.conj() if order == 2 else _slopes(p)
        # The norm is the sum of these, in which no square leaves the range.
        terms, changes = ufuncs.mul_no_nan(slopes, p.x).real, product(t, slopes).real
    norm = p.total(terms)
    return over_total(unless(norm == 0, t - product(p.total(changes), unit)), norm, terms, p)


_NORM, _NORMALIZE = _Norm("norm"), _Normalize("normalize")


@public
def norm(
    x: ArrayLike, *, axis: Axis = LAST, ord: float = 2, keepdims: bool = False, dim: Any = None
) -> Any:
    """Return the norm of each vector, with no square that overflows or underflows.

    Its derivative at zero is 0. In a formula, ``np.linalg.norm`` of vectors is this function.

    Parameters
    ----------
    x : array_like
        Real or complex numbers.
    axis : int, tuple of int or None, optional
        The axes of one vector; the last by default.
    ord : 1, 2 or np.inf, optional
        The sum of the moduli, the root of the sum of their squares, or the greatest.

    Returns
    -------
    ndarray or scalar
        Real, in the precision that ``np.divide`` gives, and within 4 ULP.

    See Also
    --------
    normalize

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.norm([[3e-200, 4e-200], [3e200, 4e200]])
    array([5.e-200, 5.e+200])
    """
    if ord is None:
        raise ValueError("the ord of norm must be 1, 2 or np.inf, not None")
    return reduce(_NORM, (x,), axis, keepdims, dim, None, (False, 0, False, ord))


def _numpys_norm(x: Any, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Any:
    count = len(sorted_axes(axis, x.ndim))
    is_euclidean = ord is None or (count == 2 and ord in ("fro", "f"))
    if not (is_euclidean or (count == 1 and ord in (1, 2, math.inf))):
        raise x._unsupported(f"np.linalg.norm with ord={ord!r} over {count} axes", "norm")
    return norm(x, axis=axis, ord=2 if is_euclidean else ord, keepdims=keepdims)


def _numpys_vector_norm(x: Any, /, *, axis: Axis = None, ord: Any = 2, **options: Any) -> Any:
    if ord not in (1, 2, math.inf):
        raise x._unsupported(f"np.linalg.vector_norm with ord={ord!r}", "norm")
    return norm(x, axis=axis, ord=ord, **options)


FUNCTIONS.update({np.linalg.norm: _numpys_norm, np.linalg.vector_norm: _numpys_vector_norm})


@public
def normalize(
    x: ArrayLike,
    *,
    axis: Axis = LAST,
    ord: float | None = None,
    fill: complex = 0,
    dim: Any = None,
    by: Any = None,
    groups: int | None = None,
) -> Any:
    """Return `x` over its sum or its norm, or `fill` where that is zero.

    Parameters
    ----------
    x : array_like
    ord : None, 1, 2 or np.inf, optional
        The norm to divide by, in place of the sum.
    fill : scalar, optional
        The result where the divisor is zero.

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
    return reduce(_NORMALIZE, (x,), axis, True, dim, fill, (False, 0, False, ord), by, groups)
