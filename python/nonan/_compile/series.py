"""The CPU's kernels for groups and windows: `src/cpu/series`, on arrays of any layout."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nonan._ir.dtypes import DType
from nonan._ir.graph import Node
from nonan._ir.shapes import Shape, broadcast_all, padded
from nonan._ir.windows import Extent
from nonan._nonan import CODE_DTYPES, SeriesKernel, empty_result

Array = NDArray[Any]

RENUMBERING = "to number the groups from 0, pass by=np.unique(codes, return_inverse=True)[1]"


def kernel_of(node: Node, fill: Any) -> SeriesKernel:
    params = node.params
    options = params["skipna"], params["ddof"], params["reliability"], float(fill)
    decays = "window" in params and Extent.of(node).halflife is not None
    return SeriesKernel(params["result"], options, node.dtype == np.float32, decays)


class _Layout(NamedTuple):
    """Puts some axes last, as one, and the others in their order in memory."""

    shape: Shape
    axes: tuple[int, ...]
    #: All but the later ones of `axes`, outermost first.
    order: list[int]

    @classmethod
    def of(cls, shape: Shape, arrays: Sequence[Array], axes: tuple[int, ...]) -> "_Layout":
        leader = np.broadcast_to(max(arrays, key=np.size), shape)
        pairs = zip(leader.strides, shape, strict=True)
        strides = [abs(stride) if stride and n > 1 else math.inf for stride, n in pairs]
        strides[axes[0]] = min(strides[it] for it in axes)
        kept = (it for it in range(len(shape)) if it not in axes[1:])
        return cls(shape, axes, sorted(kept, key=lambda it: -strides[it]))

    def series(self, array: Array) -> Array:
        others = [it for it in self.order if it != self.axes[0]]
        moved = array.transpose(*others, *self.axes)
        return moved.reshape((*moved.shape[: len(others)], math.prod(moved.shape[len(others) :])))

    def operands(self, node: Node, arrays: Sequence[Array]) -> tuple[Any, Any, Any]:
        whole = (self.series(np.broadcast_to(it, self.shape)) for it in arrays)
        named = dict(zip(node.params["operands"], whole, strict=True))
        return named["x"], named.get("y"), named.get("w")

    def empty(self, length: int, dtype: DType) -> Array:
        """With this length along the first of the axes, and 1 along the others."""
        order = [*self.order, *self.axes[1:]]
        lengths = {**dict.fromkeys(self.axes, 1), self.axes[0]: length}
        shape = [lengths.get(it, self.shape[it]) for it in order]
        return empty_result(math.prod(shape), dtype).reshape(shape).transpose(np.argsort(order))


def _split(node: Node, given: Sequence[Any]) -> tuple[list[Array], list[Array]]:
    count, arrays = len(node.params["operands"]), list(map(np.asarray, given))
    return arrays[:count], arrays[count:]


def _signed(codes: Array) -> Array:
    if codes.dtype.name in CODE_DTYPES and codes.dtype.isnative:
        return codes
    return (np.minimum(codes, 2**63 - 1) if codes.dtype.itemsize == 8 else codes).astype(np.int64)


def by_groups(node: Node, count: int, *given: Any, as_words: bool = False) -> Array:
    """Of the operands, the codes and the `fill`. The words of states lie along one more axis."""
    arrays, (codes, fill) = _split(node, given)
    shape, axes = broadcast_all(it.shape for it in (*arrays, codes)), node.params["axes"]
    kernel, layout = kernel_of(node, fill), _Layout.of(shape, arrays, axes)
    try:
        if as_words:
            lengths = {**dict.fromkeys(axes, 1), axes[0]: count}
            result = np.empty([kernel.words, *map(lengths.get, range(len(shape)), shape)])
        else:
            result = layout.empty(count, node.dtype)[None]
    except MemoryError:
        raise MemoryError(f"there is no room for {count} groups; {RENUMBERING}") from None
    operands, outputs = layout.operands(node, arrays), list(map(layout.series, result))
    codes = _signed(codes).reshape(padded(codes.shape, len(shape)))
    own = [n if at in axes else codes.shape[at] for at, n in enumerate(shape)]
    codes = layout.series(np.broadcast_to(codes, own))
    # Under `vmap`, each member of the batch may have codes of its own.
    for index in np.ndindex(codes.shape[:-1]):
        key = tuple(
            slice(None) if n == 1 else at for at, n in zip(index, codes.shape, strict=False)
        )
        x, y, w = (it if it is None else it[key] for it in operands)
        kernel.by_groups((x, y, w), codes[index], [it[key] for it in outputs])
    return np.moveaxis(result, 0, -1) if as_words else result[0]


def merged(node: Node, parts: Array, fill: Any, *, as_words: bool) -> Array:
    """From the words of each part, on the last two axes, those of the whole or its result."""
    kernel, shape = kernel_of(node, fill), parts.shape[:-2]
    count = kernel.words if as_words else 1
    result = np.empty((count, math.prod(shape), 1), float if as_words else node.dtype)
    if result.size:
        kernel.merge_parts(parts.reshape(result.shape[1], -1), list(result))
    return result[..., 0].T.reshape((*shape, count) if as_words else shape)


def in_windows(
    node: Node, *given: Any, carry: Array | None = None, earlier: int | None = None
) -> Array:
    """Of the operands, the times if it has them, and the `fill`.

    `carry` has the words of all that came before, up to the time `earlier`, and takes the last.
    """
    arrays, (*times, fill) = _split(node, given)
    shape, extent = broadcast_all(it.shape for it in arrays), Extent.of(node)
    layout = _Layout.of(shape, arrays, node.params["axes"])
    if carry is not None:  # Its series must have the same order in every chunk.
        layout = layout._replace(order=sorted(layout.order))
    result = layout.empty(shape[layout.axes[0]], node.dtype)
    if not result.size:
        return result
    views = [*layout.operands(node, arrays), layout.series(result)]
    x, y, w, output = (
        it[..., ::-1] if it is not None and extent.is_reversed else it for it in views
    )
    ticks = np.ascontiguousarray(times[0].ravel()) if times else None
    clock = None
    if extent.decays_in_time and ticks is not None:
        clock = np.concatenate([ticks[:1] if earlier is None else [earlier], ticks])
    reach = extent.before, extent.after, ticks if extent.reaches_in_time else None
    kernel = kernel_of(node, fill)
    kernel.in_windows((x, y, w), reach, (extent.halflife, clock), extent.min_count, output, carry)
    return result
