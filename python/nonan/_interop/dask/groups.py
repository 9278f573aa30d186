"""Groups over the chunks of dask arrays.

Each chunk gives the states of the groups that it has, and those merge in a tree. If a range of
groups lies in few chunks, it has a tree and a chunk of the result to itself.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array
import numpy as np
from dask.base import tokenize
from numpy.typing import NDArray

from nonan._compile import series
from nonan._interop.dask.blocks import alike, from_tasks, key_of
from nonan._ir.gathers import check_groups
from nonan._ir.graph import Node

da: Any = dask.array

_FAN_IN = 4


class _States(NamedTuple):
    #: Sorted.
    groups: NDArray[np.intp]
    #: With the groups first, and the words last.
    words: NDArray[np.float64]

    def within(self, wanted: range) -> "_States":
        part = slice(*np.searchsorted(self.groups, [wanted.start, wanted.stop]))
        return _States(self.groups[part], self.words[part])


def by_groups(node: Node, arrays: Sequence[Any], codes: NDArray[Any] | None) -> Any:
    """`codes` are the values of the last array but one, if they are in memory."""
    (*operands, fill), axes = arrays, node.params["axes"]
    (operands, chunks), count = alike(operands), node.shape[axes[0]]
    if codes is not None:
        check_groups(codes, count)
    if not math.prod(node.shape):
        return da.zeros(node.shape, dtype=node.dtype)
    name = f"groups-{tokenize(dict(node.params), node.dtype, count, *operands, fill)}"
    tasks: dict[Any, Any] = {}
    for index in np.ndindex(*map(len, chunks)):
        keys = [key_of(it, index) for it in operands]
        tasks[f"{name}-chunk", *index] = (partial(_of_chunk, node, count), keys)
    ranges = _ranges(count, codes, [chunks[it] for it in axes])
    kept = [1 if axis in axes else len(it) for axis, it in enumerate(chunks)]
    for outer, (place, (groups, blocks)) in itertools.product(np.ndindex(*kept), enumerate(ranges)):
        index = (*outer[: axes[0]], place, *outer[axes[0] + 1 :])
        moved = (dict(zip(axes, it, strict=True)) for it in blocks)
        keys = [(f"{name}-chunk", *map(it.get, range(len(outer)), outer)) for it in moved]
        level = 0
        while len(keys) > _FAN_IN:
            parts = [keys[at : at + _FAN_IN] for at in range(0, len(keys), _FAN_IN)]
            keys = [(f"{name}-merge", level, at, *index) for at in range(len(parts))]
            for key, part in zip(keys, parts, strict=True):
                tasks[key] = (partial(_merged, node, groups), part)
            level += 1
        tasks[name, *index] = (partial(_finished, node, groups), keys, (fill.name,))
    lengths = {**dict.fromkeys(axes, (1,)), axes[0]: tuple(len(it) for it, _ in ranges)}
    return from_tasks(
        name, tasks, [*operands, fill], [*map(lengths.get, range(len(chunks)), chunks)], node.dtype
    )


def _ranges(
    count: int, codes: NDArray[Any] | None, chunks: Sequence[Sequence[int]]
) -> list[tuple[range, list[tuple[int, ...]]]]:
    """Of groups, each with the chunks along the reduced axes that have any of them."""
    blocks = list(np.ndindex(*map(len, chunks)))
    step, whole = max(math.prod(map(max, chunks)) // 2, 1), [(range(count), blocks)]
    if codes is None or step >= count:
        return whole
    codes, ends = codes.reshape(tuple(map(sum, chunks))), [np.cumsum([0, *it]) for it in chunks]
    members: list[list[tuple[int, ...]]] = [[] for _ in range(0, count, step)]
    room = 4 * len(blocks) + len(members)
    for block in blocks:
        own = codes[tuple(slice(*it[at : at + 2]) for it, at in zip(ends, block, strict=True))]
        for place in np.unique(own[own >= 0].astype(np.int64) // step):
            members[place].append(block)
            if (room := room - 1) < 0:
                return whole
    return [(range(count)[at * step :][:step], it or blocks[:1]) for at, it in enumerate(members)]


def _of_chunk(node: Node, count: int, chunks: Sequence[Any]) -> _States:
    *operands, codes = map(np.asarray, chunks)
    groups = np.arange(count if 8 * count <= codes.size or codes.size == count == 1 else 0)
    if not groups.size:
        check_groups(codes, count)
        groups = np.unique(codes[codes >= 0]).astype(np.intp)
        codes = np.where(codes >= 0, np.searchsorted(groups, codes), -1)
    words = series.by_groups(node, len(groups), *operands, codes, 0.0, as_words=True)
    return _States(groups, np.moveaxis(words, node.params["axes"][0], 0))


def _stacked(groups: NDArray[np.intp], parts: Sequence[_States]) -> NDArray[np.float64]:
    """Words of zeros are the state of no elements."""
    *others, words = parts[0].words.shape[1:]
    stacked = np.zeros((len(groups), *others, len(parts), words))
    for place, part in enumerate(parts):
        stacked[np.searchsorted(groups, part.groups), ..., place, :] = part.words
    return stacked


def _merged(node: Node, wanted: range, parts: Sequence[_States]) -> _States:
    parts = [it.within(wanted) for it in parts]
    groups = np.unique(np.concatenate([it.groups for it in parts]))
    return _States(groups, series.merged(node, _stacked(groups, parts), 0.0, as_words=True))


def _finished(node: Node, wanted: range, parts: Sequence[_States], fill: Any) -> NDArray[Any]:
    stacked = _stacked(np.arange(wanted.start, wanted.stop), [it.within(wanted) for it in parts])
    results = series.merged(node, stacked, fill, as_words=False)
    return np.moveaxis(results, 0, node.params["axes"][0])


def at_elements(node: Node, results: Any, index: Any) -> Any:
    """The result of each element's group."""
    (axis,), ndim = node.params["along"], results.ndim
    own = tuple(ndim if at == axis else at for at in range(ndim))
    take, meta = partial(np.take_along_axis, axis=axis), np.empty((0,) * ndim, node.dtype)
    indices = tuple(range(ndim))
    return da.blockwise(take, indices, results, own, index, indices, concatenate=True, meta=meta)
