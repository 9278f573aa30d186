"""Cuts a reduction over broadcast arrays into slabs, which run in turn in the same scratch memory.

Partial sums, and values that pass between segments, take memory in proportion to the index space,
which may be far larger than any array. Nothing here needs a device.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nonan._ir.shapes import Shape
from nonan.gpu._layout import Layout

#: The elements that a slab may always have, at 64 MiB or less for each array of scratch: where all
#: of them are stored, and where there is only a partial sum for every few.
STORED_ELEMENTS = 1 << 22
SUMMED_ELEMENTS = 1 << 26


class Slab(NamedTuple):
    corner: Shape
    shape: Shape

    def of(self, layout: Layout) -> Layout:
        """The part of an array that is broadcast to this slab."""
        added = len(self.shape) - len(layout.shape)
        sides = zip(layout.shape, self.shape[added:], strict=True)
        moves = zip(self.corner, layout.strides_over(self.shape), strict=True)
        return layout._replace(
            shape=tuple(min(pair) for pair in sides),
            offset=layout.offset + sum(index * stride for index, stride in moves),
        )


class Slabs:
    """They come in C order of the results, and each has whole sums or else a piece of one."""

    def __init__(self, shape: Shape, summed: Sequence[int], most_elements: int) -> None:
        self._shape = shape
        self._order = [*(axis for axis in range(len(shape)) if axis not in summed), *summed]
        self._sides = list(shape)
        for axis in reversed(self._order):
            self._sides[axis] = min(shape[axis], most_elements)
            most_elements //= self._sides[axis]
        #: How many slabs share each sum.
        self.pieces = math.prod(len(self._starts(axis)) for axis in summed)

    def _starts(self, axis: int) -> range:
        return range(0, self._shape[axis], self._sides[axis])

    def __iter__(self) -> Iterator[Slab]:
        for starts in itertools.product(*map(self._starts, self._order)):
            corner = tuple(start for _, start in sorted(zip(self._order, starts, strict=True)))
            sides = zip(self._sides, self._shape, corner, strict=True)
            yield Slab(corner, tuple(min(side, whole - start) for side, whole, start in sides))
