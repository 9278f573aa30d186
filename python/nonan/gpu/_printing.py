"""Arrays as text, which NumPy makes from only the elements that it shows."""

import math
from typing import Any

import numpy as np

from nonan._ir.dtypes import DType
from nonan.gpu._execute import download
from nonan.gpu._storage import HostArray, View


class Array(np.ndarray[Any, Any]):
    """NumPy's `repr` starts with the name of the class."""


def as_str(view: View, dtype: DType) -> str:
    if not _is_summarized(view):
        return str(download(view, dtype))
    return np.array2string(_edges(view, dtype), threshold=0)


def as_repr(view: View, dtype: DType) -> str:
    if not _is_summarized(view):
        return repr(download(view, dtype).view(Array))
    edges = _edges(view, dtype)
    with np.printoptions(threshold=0):
        text = repr(edges.view(Array))
    values, has_shape, rest = text.rpartition(f"shape={edges.shape}")
    if not has_shape:
        return text
    values, rest = values.rstrip(), f"shape={view.layout.shape}{rest}"
    last_line = values.rpartition("\n")[2]
    fits = len(f"{last_line} {rest}") <= np.get_printoptions()["linewidth"]
    return values + (" " if fits else "\n" + " " * len("Array(")) + rest


def _is_summarized(view: View) -> bool:
    shape = view.layout.shape
    return bool(shape) and math.prod(shape) > np.get_printoptions()["threshold"]


def _edges(view: View, dtype: DType) -> HostArray:
    """Both ends of each long axis, with one element between them for NumPy to leave out."""
    items = max(np.get_printoptions()["edgeitems"], 1)
    layout = view.layout
    axes: list[tuple[int, int]] = []
    for length, stride in zip(layout.shape, layout.strides, strict=True):
        is_long = length > 2 * items
        axes += [(2, (length - items) * stride), (items, stride)] if is_long else [(length, stride)]
    shape, strides = zip(*axes, strict=True)
    ends = download(View(view.buffer, layout._replace(shape=shape, strides=strides)), dtype)
    edges = ends.reshape([min(length, 2 * items) for length in layout.shape])
    for axis, length in enumerate(layout.shape):
        if length > 2 * items:
            edges = edges.take([*range(items), 0, *range(items, 2 * items)], axis)
    return edges
