"""Schedules the dispatches of one shader over its arrays. Nothing here needs a device.

The index space is simplified, then cut into equal tiles, small enough that the span of every array
within a tile fits in one binding, and that no tile runs for long.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from nonan._ir.program import Program
from nonan._ir.shapes import Shape, dense_strides, with_length
from nonan.gpu._cost import element_cost
from nonan.gpu._device import Limits
from nonan.gpu._layout import Layout, is_dense
from nonan.gpu._shader.parameters import COUNT_BITS
from nonan.gpu._shader.writer import VECTOR_BYTES, WORKGROUP_SIZE, Geometry, Shader, total_size

#: The most terms that one thread adds. It bounds a shader's loops, which llvmpipe cuts short.
TERMS_PER_THREAD = 1 << COUNT_BITS

#: Unless a sum is so small as to stay in cache, a workgroup takes this many rows that are
#: neighbours in memory, and so has smaller teams.
_CACHED_ELEMENTS = 1 << 16
_COALESCED_ROWS = 8

_WORD_BYTES = 4


class Launch(NamedTuple):
    """A program to run over `shape`, all its reductions being over the same axes."""

    program: Program
    shape: Shape
    #: The layouts and bindings of the outputs, then of the inputs.
    layouts: tuple[Layout, ...]
    bindings: tuple[int, ...]
    #: If the inputs are partial sums, the number of terms that each whole sum has.
    original_terms: int | None = None
    #: Whether the reduced outputs are to be left as partial sums, one for each element.
    is_partial: bool = False


class Dispatch(NamedTuple):
    shader: Shader
    geometry: bytes
    #: The offset and size in bytes of each binding.
    windows: list[tuple[int, int]]
    workgroups: int
    cost: int


class Schedule(NamedTuple):
    dispatches: list[Dispatch]
    #: By output, the partial sums that are written in its place: a row for each of its elements.
    totals: dict[int, Layout]
    #: The number of terms in each whole sum.
    terms: int


class _Axis(NamedTuple):
    length: int
    #: One for each array.
    strides: tuple[int, ...]


@lru_cache(maxsize=1024)
def schedule(launch: Launch, limits: Limits) -> Schedule:
    return _Tiling(launch, limits).schedule()


def _merged(axes: Sequence[_Axis], arrays: int) -> list[_Axis]:
    """As few axes as visit the same elements in the same order, but at least one."""
    merged: list[_Axis] = []
    for length, strides in axes:
        if merged and merged[-1].strides == tuple(length * stride for stride in strides):
            merged[-1] = _Axis(merged[-1].length * length, strides)
        elif length != 1:
            merged.append(_Axis(length, strides))
    return merged or [_Axis(1, (0,) * arrays)]


def _ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _dot(indices: Sequence[int], strides: Sequence[int]) -> int:
    return sum(index * stride for index, stride in zip(indices, strides, strict=True))


class _Tiling:
    def __init__(self, launch: Launch, limits: Limits) -> None:
        self.launch, self.limits = launch, limits
        outputs, arrays = launch.program.outputs, len(launch.layouts)
        self.sums = [array for array, output in enumerate(outputs) if output.reduction]
        over = outputs[self.sums[0]].axes if self.sums else ()
        by_array = (layout.strides_over(launch.shape) for layout in launch.layouts)
        axes = list(map(_Axis, launch.shape, zip(*by_array, strict=True)))
        kept = [axis for at, axis in enumerate(axes) if at not in over]
        summed = [axes[at] for at in over]

        # Follow memory: the first output's over the kept axes, the largest input's over the rest.
        inputs = range(len(outputs), arrays)
        largest = max(inputs, key=lambda array: math.prod(launch.layouts[array].shape), default=0)
        kept.sort(key=lambda axis: -abs(axis.strides[0]))
        summed.sort(key=lambda axis: -abs(axis.strides[largest]))
        if any(not axis.length for axis in summed):
            summed = [axis for axis in summed if not axis.length]
        kept = _merged(kept, arrays)
        summed = _merged(summed, arrays) if self.sums else []
        self.kept_rank = len(kept)
        self.shape = tuple(axis.length for axis in kept + summed)
        self.strides = list(zip(*(axis.strides for axis in kept + summed), strict=True))
        innermost = [abs(axis.strides[largest]) or math.inf for axis in (kept[-1], *summed[-1:])]
        self.parts_adjacent = innermost[-1] <= innermost[0]
        self.rows = math.prod(self.shape[: self.kept_rank])
        own_terms = math.prod(self.shape[self.kept_rank :])
        self.terms = own_terms if launch.original_terms is None else launch.original_terms
        self.element_cost = element_cost(launch.program, len(self.shape))
        self.use_tile(tuple(max(length, 1) for length in self.shape))

    def largest_team(self) -> int:
        elements = math.prod(self.shape)
        if elements > self.limits.elements_in_teams and self.launch.original_terms is None:
            return 1
        if self.parts_adjacent or elements <= _CACHED_ELEMENTS:
            return WORKGROUP_SIZE
        return WORKGROUP_SIZE // min(_next_power_of_two(self.rows), _COALESCED_ROWS)

    def use_tile(self, tile: Shape) -> None:
        """Sets the tile's shape, and the arrangement of partial sums that follows from it."""
        self.tile = tile
        self.counts = [max(_ceil_div(*pair), 1) for pair in zip(self.shape, tile, strict=True)]
        threads = _ceil_div(math.prod(tile[self.kept_rank :]), TERMS_PER_THREAD)
        self.team = min(_next_power_of_two(threads), self.largest_team())
        self.parts = _ceil_div(threads, self.team)
        columns = self.parts * math.prod(self.counts[self.kept_rank :])
        row_stride, self.part_stride = (columns, 1) if self.parts_adjacent else (1, self.rows)
        self.totals: dict[int, Layout] = {}
        for array in self.sums if columns > 1 else ():
            size = total_size(self.launch.program, array)
            strides = (row_stride, self.part_stride)
            self.totals[array] = Layout((self.rows, columns), strides, 0, size, self.rows * columns)

    def layout(self, array: int) -> Layout:
        return self.totals.get(array, self.launch.layouts[array])

    def strides_of(self, array: int) -> Shape:
        scale = self.totals[array].strides[0] if array in self.totals else 1
        return tuple(scale * stride for stride in self.strides[array])

    def reach_of_parts(self, array: int) -> int:
        return (self.parts - 1) * self.part_stride if array in self.totals else 0

    def axis_to_cut(self) -> int | None:
        """The axis most to blame, if the tile is too large."""
        long_axes = [axis for axis, length in enumerate(self.tile) if length > 1]
        room = self.limits.binding_bytes - self.limits.alignment - VECTOR_BYTES
        for array in range(len(self.strides)):
            strides = self.strides_of(array)
            reach = {axis: (self.tile[axis] - 1) * abs(strides[axis]) for axis in long_axes}
            if self.reach_of_parts(array):
                outermost_summed = next(axis for axis in long_axes if axis >= self.kept_rank)
                reach[outermost_summed] = self.reach_of_parts(array)
            if (sum(reach.values()) + 1) * self.layout(array).itemsize > room:
                return max(reach, key=reach.__getitem__)
        most = min(self.limits.elements, max(self.limits.cost // self.element_cost, 1))
        return long_axes[0] if math.prod(self.tile) > most else None

    def schedule(self) -> Schedule:
        if not self.rows:
            return Schedule([], {}, self.terms)
        while (axis := self.axis_to_cut()) is not None:
            half = _ceil_div(self.tile[axis], 2)
            if half > VECTOR_BYTES:  # keep every tile aligned for packed access
                half += -half % VECTOR_BYTES
            self.use_tile(with_length(self.tile, axis, half))
        return Schedule(list(self.dispatches()), self.totals, self.terms)

    def dispatches(self) -> Iterator[Dispatch]:
        kept = self.kept_rank
        for place in itertools.product(*map(range, self.counts)):
            corner = [index * length for index, length in zip(place, self.tile, strict=True)]
            sides = zip(self.tile, self.shape, corner, strict=True)
            shape = tuple(min(length, whole - start) for length, whole, start in sides)
            first_part = self.parts * _dot(place[kept:], dense_strides(tuple(self.counts[kept:])))
            offsets = [
                self.layout(array).offset
                + _dot(corner, self.strides_of(array))
                + (first_part * self.part_stride if array in self.totals else 0)
                for array in range(len(self.strides))
            ]
            yield self.dispatch(shape, offsets)

    def dispatch(self, shape: Shape, offsets: list[int]) -> Dispatch:
        launch, kept = self.launch, self.kept_rank
        sizes = tuple(self.layout(array).itemsize for array in range(len(offsets)))
        lanes = 1 if self.sums else self.lanes(shape, offsets, sizes)
        packed: list[bool] = []
        windows: dict[int, tuple[int, int]] = {}
        places = []
        for array, (offset, binding) in enumerate(zip(offsets, launch.bindings, strict=True)):
            in_place = array >= len(launch.program.outputs) > binding
            packed.append(packed[binding] if in_place else self.packs(array, shape, offset, lanes))
            windows[binding] = self.window(array, shape, offset)
            start = offset - windows[binding][0] // sizes[array]
            places.append((start // lanes if packed[-1] else start, *self.strides_of(array)))
        shader = Shader(
            launch.program,
            sizes,
            launch.bindings,
            tuple(packed),
            lanes,
            kept,
            len(shape) - kept,
            reads_totals=launch.original_terms is not None,
            writes_totals=bool(self.totals) or launch.is_partial,
            has_teams=self.team > 1,
            features=self.limits.features,
        )
        rows, terms = math.prod(shape[:kept]), math.prod(shape[kept:])
        spread = (self.parts, self.team, self.parts_adjacent, self.part_stride)
        geometry = Geometry(self.terms, rows, terms, *spread, shape, tuple(places))
        workgroups = _ceil_div(rows * self.parts * self.team, lanes * WORKGROUP_SIZE)
        cost = rows * max(terms, 1) * self.element_cost
        return Dispatch(shader, geometry.to_bytes(), list(windows.values()), workgroups, cost)

    def lanes(self, shape: Shape, offsets: list[int], sizes: Shape) -> int:
        """A vector of the widest array, or more if a thread then has whole words of an output."""
        lanes = VECTOR_BYTES // max(sizes)
        for array in range(len(self.launch.program.outputs)):
            in_a_word = _WORD_BYTES // sizes[array]
            if in_a_word > lanes and self.packs(array, shape, offsets[array], in_a_word):
                lanes = in_a_word
        return lanes

    def packs(self, array: int, shape: Shape, offset: int, lanes: int) -> bool:
        is_too_wide = lanes * self.layout(array).itemsize > VECTOR_BYTES
        if self.sums or is_too_wide or offset % lanes or not is_dense(shape, self.strides[array]):
            return False
        # The last thread writes all its lanes, so any spare ones must fall on padding.
        end = offset + math.prod(shape)
        is_input = array >= len(self.launch.program.outputs)
        return is_input or end % lanes == 0 or end == self.layout(array).end

    def window(self, array: int, shape: Shape, offset: int) -> tuple[int, int]:
        layout = self.layout(array)
        if 0 in layout.shape:
            return 0, VECTOR_BYTES
        sides = zip(shape, self.strides_of(array), strict=True)
        moves = [max(length - 1, 0) * stride for length, stride in sides]
        first = offset + sum(move for move in moves if move < 0)
        last = offset + sum(move for move in moves if move > 0) + self.reach_of_parts(array)
        start, end = first * layout.itemsize, (last + 1) * layout.itemsize
        start -= start % self.limits.alignment
        return start, end + -end % VECTOR_BYTES - start
