"""Integer class labels, as masks of their classes."""

import numpy as np

from nonan._array.functions import xp
from nonan._autodiff.linear import emit
from nonan._ir.ops import ARANGE, CHECK_LABELS
from nonan._ir.shapes import Shape
from nonan._trace.traced import Traced


def is_ignored(labels: Traced, ignore_index: int | None) -> Traced:
    if ignore_index is None:
        return labels.trace.zeros(np.dtype(bool), labels.shape)
    return labels.astype(np.int64, copy=False) == ignore_index


def count_of(labels: Traced, shape: Shape, axis: int) -> Traced:
    return labels.trace.size_of(shape, (axis,), np.dtype(np.int64))


def checked(labels: Traced, count: Traced, ignore_index: int | None) -> Traced:
    """With -1 for those that are ignored. Where values can be seen, one out of range raises."""
    operands = [labels, count]
    labels = emit(CHECK_LABELS, labels.dtype, labels.shape, operands, ignore_index=ignore_index)
    return xp.where(is_ignored(labels, ignore_index), -1, labels.astype(np.int64, copy=False))


def is_out_of_range(labels: Traced, count: Traced, ignore_index: int | None) -> Traced:
    wide = labels.astype(np.int64, copy=False)
    return ((wide < 0) | (wide >= count)) & ~is_ignored(labels, ignore_index)


def one_hot(labels: Traced, shape: Shape, axis: int, ignore_index: int | None) -> Traced:
    """For logits of this shape. The labels have the length 1 along its axis of classes."""
    count = count_of(labels, shape, axis)
    dtype = np.dtype(np.int32 if shape[axis] < 2**31 else np.int64)
    classes = emit(ARANGE, dtype, (shape[axis],), [count])
    classes = classes[(slice(None), *[None] * (len(shape) - axis - 1))]
    return checked(labels, count, ignore_index).astype(dtype) == classes
