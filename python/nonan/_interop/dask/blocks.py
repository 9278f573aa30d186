"""Formulas and reductions over the chunks of dask arrays, each chunk by a fused call.

A reduction takes the states of each chunk, merges them in a tree, and finishes them. So each chunk
is read once, and only a few are held. The states travel as their words, along one more axis.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from nonan._array.operands import as_array
from nonan._compile.calls import kernel_of
from nonan._compile.executables import run_fused
from nonan._ir.dtypes import DType
from nonan._ir.graph import Node
from nonan._ir.ops import Op
from nonan._ir.shapes import reduced
from nonan._stats.statistic import State
from nonan._stats.totals import fold
from nonan._trace.traced import Traced

da: Any = dask.array
Axes: TypeAlias = tuple[int, ...]
Function: TypeAlias = Callable[..., Any]
#: The class of each state, and where its words are.
Layout: TypeAlias = list[tuple[type[State], range]]


def apply(function: Function, *arrays: Any) -> Any:
    """An element-wise formula."""
    return _blockwise(partial(_run, function), arrays, _try(function, arrays).dtype)


def reduce_states(
    states_of: Function, arrays: Sequence[Any], axes: Axes
) -> tuple[Function, list[Any]]:
    """The words of the merged states, and a function that makes those states of them."""
    layout: Layout = []

    def note_layout(*operands: Traced) -> None:
        for state in states_of(*operands):
            start = layout[-1][1].stop if layout else 0
            layout.append((type(state), range(start, start + len(state.words()))))

    _try(note_layout, arrays)
    count, ndim = layout[-1][1].stop, max(array.ndim for array in arrays)
    options = {"new_axes": {ndim: count}, "adjust_chunks": dict.fromkeys(axes, 1)}
    parts = _blockwise(partial(_words_of_chunk, states_of), arrays, np.dtype(float), **options)
    words = _merged(parts, partial(_merge_states, layout), axes)
    return partial(_states_of_words, layout), [words[..., it] for it in range(count)]


def _words_of_chunk(states_of: Function, *chunks: Any) -> NDArray[np.float64]:
    words = _run(lambda *it: [word for state in states_of(*it) for word in state.words()], *chunks)
    return np.stack(np.broadcast_arrays(*words), axis=-1, dtype=float)


def _merge_states(layout: Layout, words: NDArray[np.float64], axis: Axes, keepdims: bool) -> Any:
    shape = reduced(words.shape, axis, True)
    if not shape[-1]:  # dask asks what becomes of an array with no elements.
        return np.empty(shape)
    parts = np.moveaxis(words, axis, range(-len(axis) - 1, -1))
    rows, count = math.prod(shape[:-1]), math.prod(words.shape[it] for it in axis)
    parts = parts.reshape(rows, count, shape[-1])
    return np.concatenate([kind.merge(parts[..., at]) for kind, at in layout], -1).reshape(shape)


def _states_of_words(layout: Layout, *words: Traced) -> list[State]:
    return [kind.of_words(words[at.start : at.stop]) for kind, at in layout]


def matmul(node: Node, a: Any, b: Any) -> Any:
    """The products of the chunks, added up along the inner axis."""
    ndim = len(node.shape)
    batch, (row, column, inner) = tuple(range(ndim - 2)), range(ndim - 2, ndim + 1)
    pairs = a, (*batch[ndim - a.ndim :], row, inner), b, (*batch[ndim - b.ndim :], inner, column)
    product, meta = partial(_product, node), np.empty((0,) * (ndim + 1), node.dtype)
    terms = da.blockwise(
        product, (*batch, row, column, inner), *pairs, adjust_chunks={inner: 1}, meta=meta
    )
    return _merged(terms, partial(_sum, node.dtype), (ndim,))[..., 0]


def _product(node: Node, a: NDArray[Any], b: NDArray[Any]) -> Any:
    return kernel_of(node, False)(node.shape, a, b)[..., None]


def _sum(result: DType, terms: NDArray[Any], axis: Axes, keepdims: bool) -> Any:
    with np.errstate(all="ignore"):
        return terms.sum(axis, result, keepdims=True)


def reduce_exactly(op: Op, function: Function, arrays: Sequence[Any], axes: Axes) -> Any:
    """For an op that rounds nothing, and so may be taken of its own results."""
    of_chunk = partial(_run, partial(_fold_exactly, op, axes, function))
    dtype = _try(function, arrays).dtype
    parts = _blockwise(of_chunk, arrays, dtype, adjust_chunks=dict.fromkeys(axes, 1))
    return _merged(parts, partial(_merge_by, op), axes)


def _fold_exactly(op: Op, axes: Axes, function: Function, *operands: Traced) -> Traced:
    values: Traced = function(*operands)
    if values.size or (op.reduction and op.reduction.takes_empty):
        return fold(op, values, axes)
    # An empty chunk gives the value that every other chunk's beats.
    dtype = values.dtype
    if dtype.kind in "iu":
        ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    else:
        ends = np.array([False, True] if dtype.kind == "b" else [-np.inf, np.inf], dtype)
    zeros = values.trace.zeros(dtype, reduced(values.shape, axes, True))
    return zeros + values.trace.number(ends[int(op.name == "min")], dtype)


def _merge_by(op: Op, parts: NDArray[Any], axis: Axes, keepdims: bool) -> Any:
    return _run(partial(_fold_exactly, op, axis, lambda it: it), parts)


def alike(arrays: Sequence[Any]) -> tuple[list[Any], list[tuple[int, ...]]]:
    """With one rank, and the same chunks along each axis that is not broadcast; and those."""
    if hasattr(arrays[0], "expr"):  # Such arrays cannot be made of tasks.
        raise NotImplementedError(
            "groups, windows and covariances of dask arrays need dask's option "
            "array.query-planning to be off"
        )
    ndim = max(it.ndim for it in arrays)
    arrays = [it[(None,) * (ndim - it.ndim)] if it.ndim < ndim else it for it in arrays]
    leader = max(arrays, key=lambda it: (it.npartitions > 1, it.size))
    by_axis = zip(leader.chunks, *(it.chunks for it in arrays), strict=True)
    chunks = [max(choices, key=lambda it: sum(it) != 1) for choices in by_axis]
    chunks = [tuple(n for n in it if n) or (0,) for it in chunks]
    own = (
        tuple((1,) if n == 1 else c for n, c in zip(it.shape, chunks, strict=True)) for it in arrays
    )
    return [it.rechunk(wanted) for it, wanted in zip(arrays, own, strict=True)], chunks


def key_of(array: Any, index: Sequence[int]) -> tuple[Any, ...]:
    """Of the chunk that is broadcast to this place."""
    return (array.name, *(at * (n > 1) for at, n in zip(index, array.numblocks, strict=True)))


def from_tasks(
    name: str, tasks: dict[Any, Any], sources: Sequence[Any], chunks: Sequence[Any], dtype: DType
) -> Any:
    graph = HighLevelGraph.from_collections(name, tasks, sources)
    return da.Array(graph, name, tuple(chunks), meta=np.empty((0,) * len(chunks), dtype))


def _run(function: Function, *chunks: Any) -> Any:
    return run_fused(function, list(map(as_array, chunks)), {})


def _try(function: Function, arrays: Sequence[Any]) -> Any:
    """What it gives for chunks of one element."""
    return _run(function, *(np.zeros((1,) * it.ndim, it.dtype) for it in arrays))


def _blockwise(function: Function, arrays: Sequence[Any], dtype: DType, **options: Any) -> Any:
    """Broadcasts as an element-wise op does, which works where chunk sizes are unknown too."""
    ndim = max(array.ndim for array in arrays)
    indices = (*range(ndim), *options.get("new_axes", ()))
    pairs = [it for array in arrays for it in (array, indices[ndim - array.ndim : ndim])]
    meta = np.empty((0,) * len(indices), dtype)
    return da.blockwise(function, indices, *pairs, dtype=dtype, meta=meta, **options)


def _merged(parts: Any, merge: Function, axes: Axes) -> Any:
    return da.reduction(parts, merge, merge, axes, True, parts.dtype, meta=parts._meta)
