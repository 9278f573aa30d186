"""The GPU's gather and its transpose."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from nonan._ir.gathers import check_bounds, check_indices, gathered_shape, positions_of, span_of
from nonan._ir.shapes import Shape, dense_strides
from nonan.gpu._take import take

if TYPE_CHECKING:
    from nonan.gpu._array import Array


def gather(x: "Array", along: Sequence[int], indices: Sequence[Any]) -> "Array":
    """Indices on the host have been checked. Those on the device are, with one wait."""
    shape = gathered_shape(x.shape, along, indices)
    if 0 in shape:
        return x._empty(shape, x.dtype)
    pairs = zip(indices, (x.shape[axis] for axis in along), strict=True)
    unchecked = [(index, length) for index, length in pairs if type(index) is type(x)]
    faults = [((index < -length) | (index >= length)).any() for index, length in unchecked]
    if faults and reduce(lambda first, second: first | second, faults).item():
        for index, length in unchecked:
            check_bounds(index.numpy(), length)
    layout = x._view.layout
    # With every index on the device, no array as large as the result is made on the host.
    positions = positions_of(x.shape, layout.strides, along, list(map(x._as_array, indices)))
    if layout.offset:
        positions += layout.offset
    return x._of(take(x._view, positions._view), x.dtype)


def scatter_add(
    shape: Shape, values: "Array", along: Sequence[int], indices: Sequence["Array"]
) -> "Array":
    """Waits for the indices and sorts them on the host. With no atomics, its bits never vary.

    The rows that go to one place are gathered and summed, all the places with as many rows at once.
    `n` rows have fewer than `sqrt(2 * n)` different counts.
    """
    on_host = [it.numpy() for it in indices]
    check_indices(shape, along, on_host)
    rank = span_of(along, indices).stop
    outer, inner = shape[:rank], shape[rank:]
    on_host = [it.reshape(it.shape[:rank]) for it in on_host]
    targets = positions_of(outer, dense_strides(outer), along, on_host)
    rows = values._broadcast(targets.shape + inner).reshape(targets.size, math.prod(inner))
    order = np.argsort(targets, axis=None, kind="stable")
    places, starts, counts = np.unique(
        targets.ravel()[order], return_index=True, return_counts=True
    )
    sums = values._empty((len(places) + 1, rows.shape[1]), values.dtype)
    sums[0] = 0  # for the places that get nothing
    row_of_place, done = np.zeros(math.prod(outer), np.int64), 1
    for count in np.unique(counts):
        (chosen,) = np.nonzero(counts == count)
        end = done + len(chosen)
        sums[done:end] = rows[order[starts[chosen, None] + np.arange(count)]].sum(1)
        row_of_place[places[chosen]], done = np.arange(done, end), end
    return sums[row_of_place].reshape(shape)
