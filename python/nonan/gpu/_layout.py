"""Where an array's elements lie in its buffer, and the views that need no copy."""

import math
import operator
from typing import Any, NamedTuple, Self

import numpy as np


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

    def transposed(self) -> Self:
        return self._replace(shape=self.shape[::-1], strides=self.strides[::-1])

    def part(self, which: int) -> Self:
        """The real (0) or imaginary (1) parts of complex elements."""
        strides = tuple(2 * stride for stride in self.strides)
        offset = 2 * self.offset + which
        return type(self)(self.shape, strides, offset, self.itemsize // 2, 2 * self.end)

    def reshaped(self, shape: tuple[int, ...]) -> Self | None:
        """The same elements in `shape`, or None if no strides give that."""
        if 0 in shape:
            return self._replace(shape=shape, strides=dense_strides(shape))
        old = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]
        strides = []
        unused, stride = 1, 1  # of the evenly spaced run of old axes being shared out
        for length in reversed(shape):
            while unused % length:
                old_length, old_stride = old.pop()
                if unused == 1:
                    stride = old_stride
                elif old_stride != unused * stride:
                    return None
                unused *= old_length
            strides.append(stride)
            unused, stride = unused // length, stride * length
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

    def indexed(self, key: tuple[Any, ...]) -> Self:
        """The view that a basic index selects."""
        key = tuple(map(_basic_index, key))
        shape = stand_in(self.shape)[key].shape
        skipped = len(self.shape) - sum(item is not None and item is not ... for item in key)
        axes = zip(self.shape, self.strides, strict=True)
        strides, offset = [], self.offset
        for item in key:
            if item is None:
                strides.append(0)
            elif item is ...:
                strides += [next(axes)[1] for _ in range(skipped)]
            else:
                length, stride = next(axes)
                chosen = range(length)[item]
                if isinstance(chosen, range):
                    strides.append(stride * chosen.step)
                    chosen = chosen[0] if chosen else 0
                offset += stride * chosen
        strides += [stride for _, stride in axes]
        return self._replace(shape=shape, strides=tuple(strides), offset=offset)


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_dense(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    axes = zip(shape, strides, dense_strides(shape), strict=True)
    return all(length == 1 or stride == dense for length, stride, dense in axes)


def stand_in(shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    """A host array that takes no memory, on which NumPy can check an index or a new shape."""
    return np.broadcast_to(np.False_, shape)


def _basic_index(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    raise TypeError(
        f"indexing with {type(item).__name__} is not supported on GPU arrays, which take "
        "integers, slices, ... and None; to choose by a mask, use np.where"
    )
