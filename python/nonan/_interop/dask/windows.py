"""Windows over the chunks of dask arrays.

One with a size overlaps its neighbours. One with no size hands its state to the next chunk.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array
import numpy as np
from dask.base import tokenize
from numpy.typing import NDArray

from nonan._compile import series
from nonan._interop.dask.blocks import alike, from_tasks, key_of
from nonan._ir.graph import Node
from nonan._ir.windows import Extent

da: Any = dask.array


def in_windows(node: Node, arrays: Sequence[Any], times: NDArray[np.int64] | None) -> Any:
    (*operands, fill), (axis,), extent = arrays, node.params["axes"], Extent.of(node)
    (operands, chunks), length = alike(operands), node.shape[axis]
    if not node.size:
        return da.zeros(node.shape, dtype=node.dtype)
    if extent.before is not None and not extent.reaches_in_time:
        # Or each chunk would be read by as many tasks as a window has chunks.
        least = min(extent.before + (extent.after or 0), length) // 4
        chunks[axis] = _at_least(chunks[axis], least)
        operands = [
            it.rechunk({axis: chunks[axis]}) if it.shape[axis] > 1 else it for it in operands
        ]
    ends = [0, *itertools.accumulate(chunks[axis])]
    name = f"window-{tokenize(dict(node.params), node.dtype, *operands, fill)}"
    tasks: dict[Any, Any] = {}

    def blocks(index: tuple[int, ...], places: range) -> list[list[Any]]:
        indices = [(*index[:axis], at, *index[axis + 1 :]) for at in places]
        return [
            [key_of(it, at) for at in indices[: None if it.shape[axis] > 1 else 1]]
            for it in operands
        ]

    for index in np.ndindex(*map(len, chunks)):
        place = index[axis]
        if extent.before is None:
            before = (f"{name}-state", *index[:axis], place - 1, *index[axis + 1 :])
            earlier = None if times is None or not place else int(times[ends[place] - 1])
            work = partial(_carried, node, earlier)
            both = (f"{name}-both", *index)
            own = blocks(index, range(place, place + 1))
            tasks[both] = (work, own, (fill.name,), before if place else None)
            tasks[name, *index] = (operator.itemgetter(0), both)
            tasks[f"{name}-state", *index] = (operator.itemgetter(1), both)
            continue
        start, stop = _needed(extent, times, ends[place], ends[place + 1], length)
        first, last = (int(np.searchsorted(ends, it, "right")) - 1 for it in (start, stop - 1))
        read = slice(start - ends[first], stop - ends[first])
        kept = slice(ends[place] - start, ends[place + 1] - start)
        work = partial(_overlapped, node, read, kept)
        tasks[name, *index] = (work, blocks(index, range(first, last + 1)), (fill.name,))
    return from_tasks(name, tasks, [*operands, fill], chunks, node.dtype)


def _at_least(chunks: Sequence[int], least: int) -> tuple[int, ...]:
    joined = [0]
    for length in chunks:
        joined[-1:] = [joined[-1], length] if joined[-1] >= max(least, 1) else [joined[-1] + length]
    return tuple(joined)


def _needed(extent: Extent, times: Any, start: int, stop: int, length: int) -> tuple[int, int]:
    """The elements in the windows of those from `start` to `stop`."""
    before, after = extent.before or 0, extent.after
    if not extent.reaches_in_time:
        return max(start - before, 0), min(stop + (after or 0), length)
    first = np.searchsorted(times, max(int(times[start]) - before, int(times[0])))
    if after is not None:
        latest = min(int(times[stop - 1]) + after, int(times[-1]))
        stop = int(np.searchsorted(times, latest, "right"))
    return int(first), stop


def _overlapped(node: Node, read: slice, kept: slice, blocks: list[list[Any]], fill: Any) -> Any:
    (axis,) = node.params["axes"]
    before = (slice(None),) * axis
    joined = (it[0] if len(it) == 1 else np.concatenate(it, axis) for it in blocks)
    arrays = [it[(*before, read)] if it.shape[axis] > 1 else it for it in joined]
    return series.in_windows(node, *arrays, fill)[(*before, kept)]


def _carried(
    node: Node, earlier: int | None, blocks: list[list[Any]], fill: Any, state: Any
) -> Any:
    arrays, (axis,) = [it[0] for it in blocks], node.params["axes"]
    shape = np.broadcast_shapes(*(it.shape for it in arrays))
    size = math.prod(shape) // shape[axis] * series.kernel_of(node, 0).words
    state = np.zeros(size) if state is None else state.copy()
    return series.in_windows(node, *arrays, fill, carry=state, earlier=earlier), state
