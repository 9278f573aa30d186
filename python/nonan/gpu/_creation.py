"""New arrays, made on the device."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nonan._array.operators import Lengths
from nonan._ir.dtypes import native
from nonan._ir.shapes import Shape, stand_in
from nonan.gpu._array import Array
from nonan.gpu._execute import fill
from nonan.gpu._host import to_host
from nonan.gpu._shader.steps import type_name
from nonan.gpu._startup import checked_device


def empty(shape: Lengths, dtype: DTypeLike | None = None) -> Array:
    """A new array with unspecified contents, of float64 by default."""
    lengths, held_as = _as_shape(shape), native(np.dtype(dtype))
    type_name(held_as)
    checked_device()
    return Array._empty(lengths, held_as)


def zeros(shape: Lengths, dtype: DTypeLike | None = None) -> Array:
    """A new array of zeros, of float64 by default."""
    return full(shape, 0, np.dtype(dtype))


def ones(shape: Lengths, dtype: DTypeLike | None = None) -> Array:
    """A new array of ones, of float64 by default."""
    return full(shape, 1, np.dtype(dtype))


def full(shape: Lengths, fill_value: Array | ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """A new array of `fill_value`, which is broadcast to `shape`, and by default sets the dtype."""
    value = fill_value if isinstance(fill_value, Array) else to_host(fill_value, dtype)
    array = empty(shape, value.dtype if dtype is None else dtype)
    if isinstance(value, Array) or value.ndim:
        array[...] = value
    else:
        fill(array._view, value)
    return array


def _as_shape(shape: Any) -> Shape:
    is_several = isinstance(shape, Sequence) or getattr(shape, "ndim", 0) > 0
    lengths = tuple(shape) if is_several else (shape,)
    if isinstance(shape, str | bytes) or not all(map(_is_length, lengths)):
        raise TypeError(f"a shape is an integer or a sequence of integers, not {shape!r}")
    lengths = tuple(map(operator.index, lengths))
    if any(length < 0 for length in lengths):
        raise ValueError(f"negative dimensions are not allowed: {lengths}")
    # Checks NumPy's limits on the number and lengths of axes, which views and downloads rely on.
    stand_in(lengths)
    return lengths


def _is_length(value: object) -> bool:
    return isinstance(value, SupportsIndex) and not isinstance(value, bool | np.bool)
