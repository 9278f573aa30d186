"""What every back end must agree on about a gather.

`gather(x, *indices)` has operands of one rank, and an index array for each of the axes `along`.
Every other axis is broadcast, as in `np.take_along_axis`. `scatter_add(values, *indices)` is its
transpose, and has the shape of `x`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonan._ir.shapes import Shape, broadcast_all


def gathered_shape(source: Shape, along: Sequence[int], indices: Sequence[Any]) -> Shape:
    others = tuple(1 if axis in along else n for axis, n in enumerate(source))
    return broadcast_all([others, *(tuple(it.shape) for it in indices)])


def span_of(along: Sequence[int], indices: Sequence[Any]) -> slice:
    """The axes outside it are taken whole, and every index array has the length 1 there."""
    axes = [*along, *(axis for it in indices for axis, n in enumerate(it.shape) if n != 1)]
    return slice(min(axes), max(axes) + 1)


def key_of(
    source: Shape, along: Sequence[int], indices: Sequence[Any], arange: Callable[[int], Any]
) -> tuple[Any, ...]:
    """The key that does the gather in NumPy, PyTorch or JAX."""
    span, given = span_of(along, indices), dict(zip(along, indices, strict=True))
    arrays = (
        given[axis].reshape(given[axis].shape[span])
        if axis in given
        else arange(source[axis]).reshape((source[axis],) + (1,) * (span.stop - axis - 1))
        for axis in range(span.start, span.stop)
    )
    return (*[slice(None)] * span.start, *arrays)


def positions_of(
    source: Shape, strides: Sequence[int], along: Sequence[int], indices: Sequence[Any]
) -> Any:
    """Where each gathered element lies, as int64. The indices are in range, on the host or GPU."""
    terms = []
    for axis, index in zip(along, indices, strict=True):
        index = index.astype(np.int64, copy=False)
        terms.append(np.where(index < 0, index + source[axis], index) * strides[axis])
    for axis, length in enumerate(source):
        if axis not in along and length != 1:
            steps = np.arange(length, dtype=np.int64) * strides[axis]
            terms.append(steps.reshape((length,) + (1,) * (len(source) - axis - 1)))
    return sum(terms[1:], terms[0])


def check_bounds(index: NDArray[Any], length: int) -> None:
    for extreme in (int(index.min()), int(index.max())) if index.size else ():
        if not -length <= extreme < length:
            # NumPy also names the axis, but views have renumbered it by now.
            raise IndexError(f"index {extreme} is out of bounds for an axis with size {length}")


def check_indices(shape: Shape, along: Sequence[int], indices: Sequence[NDArray[Any]]) -> None:
    for axis, index in zip(along, indices, strict=True):
        check_bounds(index, shape[axis])


def check_labels(labels: NDArray[Any], count: int, ignore_index: int | None) -> None:
    wrong = labels[(labels < 0) | (labels >= count)]
    if (wrong := wrong[wrong != ignore_index]).size:
        raise IndexError(
            f"the class label {wrong[0]} is out of range for {count} classes; if it marks rows "
            f"to leave out, pass ignore_index={wrong[0]}"
        )


def check_groups(codes: NDArray[Any], count: int) -> None:
    if codes.size and (greatest := int(codes.max())) >= count:
        raise ValueError(
            f"by= has the code {greatest}, but groups={count}; a code must be less than that, or "
            "negative to leave its element out"
        )
