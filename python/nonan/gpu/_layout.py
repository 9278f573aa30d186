"""Where an array's elements lie in its buffer, and the views that need no copy."""

import math
from typing import NamedTuple, Self

from nonan._ir.shapes import dense_strides, reshaped_strides
from nonan._ir.views import Move, Selection


class Layout(NamedTuple):
    """Strides, `offset` and `end` count elements of `itemsize` bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    itemsize: int
    #: Where the buffer's data stops. What follows is padding, free to be overwritten.
    end: int

    @classmethod
    def dense(cls, shape: tuple[int, ...], itemsize: int) -> Self:
        """The layout of a new array, in C order."""
        return cls(shape, dense_strides(shape), 0, itemsize, math.prod(shape))

    def is_dense(self) -> bool:
        return is_dense(self.shape, self.strides)

    def strides_over(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The strides when broadcast to `shape`."""
        own = (0 if n == 1 else step for n, step in zip(self.shape, self.strides, strict=True))
        return (0,) * (len(shape) - len(self.shape)) + tuple(own)

    def run_from(self, start: int, shape: tuple[int, ...]) -> Self:
        """Consecutive elements of a dense layout, in `shape`."""
        return self._replace(shape=shape, strides=dense_strides(shape), offset=self.offset + start)

    def part(self, which: int) -> Self:
        """The real (0) or imaginary (1) parts of complex elements."""
        strides = tuple(2 * stride for stride in self.strides)
        offset = 2 * self.offset + which
        return type(self)(self.shape, strides, offset, self.itemsize // 2, 2 * self.end)

    def moved(self, move: Move) -> Self | None:
        """None for a reshape that no strides give."""
        if not isinstance(move, Selection):
            found = reshaped_strides(self.shape, self.strides, move.shape)
            return None if found is None else self._replace(shape=move.shape, strides=found)
        pairs = list(zip(self.strides, move.picks, strict=True))
        steps = [stride * (pick.step if len(pick) > 1 else 1) for stride, pick in pairs]
        return self._replace(
            shape=move.shape,
            strides=tuple(0 if axis is None else steps[axis] for axis in move.axes),
            offset=self.offset + sum(stride * pick[0] for stride, pick in pairs if pick),
        )


def is_dense(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    axes = zip(shape, strides, dense_strides(shape), strict=True)
    return all(length == 1 or stride == dense for length, stride, dense in axes)
