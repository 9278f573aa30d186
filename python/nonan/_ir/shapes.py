"""Arithmetic on shapes and strides."""

import math
from collections.abc import Iterable
from functools import lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

Shape: TypeAlias = tuple[int, ...]
Axis: TypeAlias = int | tuple[int, ...] | None

#: The axes from the outermost in memory to the innermost; None for C order.
Order: TypeAlias = tuple[int, ...] | None


class Mismatch(ValueError):
    """Of lengths that should be equal, which a compiler's symbols may yet turn out to be."""

    def __init__(self, message: str, pairs: Iterable[tuple[int, int]] = ()) -> None:
        super().__init__(message)
        self.pairs = [(m, n) for m, n in pairs if m != n and 1 not in (m, n)]


@lru_cache(maxsize=256)
def broadcast(first: Shape, second: Shape) -> Shape:
    """`np.broadcast_shapes` stops at 32 dimensions, where arrays have up to 64."""
    ndim = max(len(first), len(second))
    pairs = list(zip(padded(first, ndim), padded(second, ndim), strict=True))
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise Mismatch(
            f"operands could not be broadcast together with shapes {first} {second}", pairs
        )
    return tuple(n if m == 1 else m for m, n in pairs)


def broadcast_all(shapes: Iterable[Shape]) -> Shape:
    return reduce(broadcast, shapes)


def padded(shape: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(shape)) + shape


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def sorted_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    """The axes that a reduction's `axis` names, none of them negative."""
    if axis is None:
        return tuple(range(ndim))
    if isinstance(axis, int | np.integer):
        # NumPy lets a single axis of a 0-d array be 0 or -1.
        return () if axis in (0, -1) and not ndim else (normalize_axis_index(int(axis), ndim),)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


@lru_cache(maxsize=256)
def reduced(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    if keepdims:
        return tuple(1 if axis in axes else n for axis, n in enumerate(shape))
    return tuple(n for axis, n in enumerate(shape) if axis not in axes)


def dense_strides(shape: Shape) -> tuple[int, ...]:
    """In elements, for C order."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def reshaped_strides(old: Shape, strides: tuple[int, ...], new: Shape) -> tuple[int, ...] | None:
    """The strides that show the same elements in the new shape, if there are any."""
    if 0 in new:
        return dense_strides(new)
    axes = [axis for axis in zip(old, strides, strict=True) if axis[0] != 1]
    found = []
    unused, stride = 1, 1  # of the evenly spaced run of old axes being shared out
    for length in reversed(new):
        while unused % length:
            old_length, old_stride = axes.pop()
            if unused == 1:
                stride = old_stride
            elif old_stride != unused * stride:
                return None
            unused *= old_length
        found.append(stride)
        unused, stride = unused // length, stride * length
    return tuple(reversed(found))


def stand_in(shape: Shape) -> np.ndarray[Any, Any]:
    """An array that takes no memory, on which NumPy can check an index or a new shape."""
    return np.ndarray(shape, bool, b"\0", strides=(0,) * len(shape))
