"""The groups of a statistic with `by=`: its rows, in place of those along its axes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonan._array.functions import xp
from nonan._autodiff.linear import STOP_GRADIENT, emit, reshaped, spread
from nonan._autodiff.point import Point
from nonan._ir.gathers import gathered_shape
from nonan._ir.graph import Node, Params
from nonan._ir.ops import BY_GROUPS, GATHER, OPS, SCATTER_ADD
from nonan._ir.shapes import Shape, broadcast_all, padded
from nonan._trace.traced import Traced

#: The options of a node that has been given none.
PLAIN = Params(skipna=False, fill="0.0", ddof=0.0, reliability=False, ord=None)


class Groups(NamedTuple):
    """A result has the groups along the first of the axes, and the length 1 along the others."""

    #: They broadcast against the operands.
    codes: Traced
    #: Its one length is the number of groups, which may so change as other lengths do.
    slots: Traced
    axes: tuple[int, ...]

    @property
    def is_member(self) -> Traced:
        return self.codes >= 0

    def shape_of(self, *shapes: Shape) -> Shape:
        lengths = {**dict.fromkeys(self.axes, 1), self.axes[0]: self.slots.shape[0]}
        whole = broadcast_all([*shapes, self.codes.shape])
        return tuple(lengths.get(axis, n) for axis, n in enumerate(whole))

    def _index(self, ndim: int) -> Traced:
        index = xp.where(self.is_member, self.codes, False)
        return reshaped(index, padded(index.shape, ndim))

    def at_elements(self, results: Traced) -> Traced:
        """An element that is in no group gets the first one's."""
        index, along = self._index(results.ndim), self.axes[:1]
        shape = gathered_shape(results.shape, along, [index])
        if not (results.size and index.size):
            return results.trace.zeros(results.dtype, shape)
        return emit(GATHER, results.dtype, shape, [results, index], along=along, of_groups=True)

    def total(self, terms: Traced) -> Traced:
        shape, operands = self.shape_of(terms.shape), [terms, self.codes, self.slots]
        params = PLAIN.replace(axes=self.axes, by=True)
        return emit(OPS["weighted_sum"], terms.dtype, shape, operands, **params)

    def scattered(self, terms: Traced) -> Traced:
        """The total, in the ops that every framework has."""
        terms, shape = xp.where(self.is_member, terms, 0), self.shape_of(terms.shape)
        if not (terms.size and math.prod(shape)):
            return terms.trace.zeros(terms.dtype, shape)
        operands = [terms, self._index(terms.ndim)]
        return emit(SCATTER_ADD, terms.dtype, shape, operands, along=self.axes[:1], of_groups=True)

    def greatest(self, values: Traced) -> Traced:
        """Of nothing, it is `-inf`. It passes no gradient."""
        fill = values.trace.number(0, np.dtype(float))
        operands = [STOP_GRADIENT(values), self.codes, fill]
        params = PLAIN.replace(axes=self.axes, result="max", operands="x")
        return emit(BY_GROUPS, values.dtype, self.shape_of(values.shape), operands, **params)

    def or_nan(self, value: Traced) -> Traced:
        """Where a code beyond the groups cannot raise, it must not pass for a negative one."""
        count = self.codes.trace.size_of(self.slots.shape, (0,), np.dtype(np.int64))
        codes = self.codes.astype(np.int64, copy=False)
        return xp.where((codes >= count).any(self.axes, keepdims=True), math.nan, value)


#: What a statistic is taken over: some axes, or the groups along them.
Rows: TypeAlias = Groups | tuple[int, ...]


def sum_of(terms: Traced, rows: Rows) -> Traced:
    """In a shape that broadcasts against the terms."""
    if isinstance(rows, Groups):
        return rows.at_elements(rows.total(terms))
    return terms.sum(rows, keepdims=True)


def groups_of(node: Node, operands: list[Traced], count: int) -> Groups:
    """For a node with so many variables."""
    codes, slots = operands[count : count + 2]
    ndim = max(len(node.shape), codes.ndim)
    return Groups(reshaped(codes, padded(codes.shape, ndim)), slots, node.params["axes"])


def transposed_total(node: Node, g: Traced, terms: Traced, *others: Traced) -> Traced:
    groups = groups_of(node, [terms, *others], 1)
    return xp.where(groups.is_member, groups.at_elements(spread(g, node.shape)), 0)


class GroupedPoint(Point):
    """Its totals are those of each element's own group."""

    @property
    def _groups(self) -> Groups:
        return groups_of(self.node, self.given, len(self.operands))

    def total(self, terms: Traced) -> Traced:
        return self.with_axes(self.reduction(terms))

    def greatest(self, values: Traced) -> Traced:
        return self.with_axes(self.without_axes(values))

    def reduction(self, terms: Traced) -> Traced:
        dtype = np.finfo(self.dtype).dtype if terms.dtype.kind == "b" else terms.dtype
        return self._groups.total(self.whole(terms).astype(dtype, copy=False))

    def with_axes(self, result: Traced) -> Traced:
        return self._groups.at_elements(result)

    def without_axes(self, total: Traced) -> Traced:
        return self._groups.greatest(self.whole(total))

    def within(self, statistic: Callable[..., Any], *operands: Any, **options: Any) -> Traced:
        value: Traced = statistic(*operands, axis=self.axes, by=self._groups, **options)
        return value

    @property
    def shape(self) -> Shape:
        return broadcast_all([super().shape, self._groups.codes.shape])

    def whole(self, terms: Traced) -> Traced:
        return spread(super().whole(terms), broadcast_all([terms.shape, self.shape]))
