"""dask's arrays. A formula is cut at its reductions and views, and the rest runs chunk by chunk."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import dask.array
import numpy as np
from dask.delayed import delayed

from nonan._array.functions import xp
from nonan._array.operands import Opaque, as_array
from nonan._compile.lower import lowered_node
from nonan._interop.dask import blocks, groups, windows
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import (
    ADD_AT,
    ARANGE,
    BROADCAST,
    BY_GROUPS,
    CHECK_LABELS,
    CONCATENATE,
    GATHER,
    IN_WINDOWS,
    MATMUL,
    TABLE,
    VIEW,
    Composite,
    Kind,
    Target,
)
from nonan._ir.shapes import Shape, broadcast_all
from nonan._ir.simplify import cut, needed
from nonan._ir.views import Move, Selection, slice_of
from nonan._ir.windows import Extent
from nonan._stats import products
from nonan._stats.labels import checked
from nonan._stats.matrices import Matrix
from nonan._stats.request import Request
from nonan._stats.scaling import on_parts
from nonan._stats.statistic import STATISTICS, Reduction, State, Statistic
from nonan._stats.totals import Total, fold, near_one, one, ratio, sum_by_kernel
from nonan._trace.call import end, filled, run_body
from nonan._trace.interpreter import interpret, rewritten
from nonan._trace.pytrees import map_nested
from nonan._trace.trace import Trace
from nonan._trace.traced import Traced

da: Any = dask.array


def _lazy(values: Any) -> Any:
    if not isinstance(values, da.Array):
        return da.asarray(np.array(as_array(values)))
    as_array(_sample(values))
    # dask takes each chunk of an axis of length 1 for the whole, even an empty one.
    split = [axis for axis, it in enumerate(values.chunks) if sum(it) == 1 < len(it)]
    return values.rechunk(dict.fromkeys(split, 1)) if split else values


def _sample(array: Any) -> Any:
    if isinstance(array._meta, np.ma.MaskedArray):
        raise TypeError(
            "nonan does not take a dask array of MaskedArray blocks; pass "
            "dask.array.ma.filled(it, 0), with ~dask.array.ma.getmaskarray(it) as its weights"
        )
    return array._meta


def reduce(request: Request, operands: Sequence[Any]) -> Any:
    plain = request.plain([_sample(it) if isinstance(it, da.Array) else it for it in operands])
    pairs = zip(operands, plain, strict=True)
    arrays = [_lazy(it if isinstance(it, da.Array) else values) for it, values in pairs]
    if not any(map(math.isnan, (n for it in arrays for n in it.shape))):
        request.check_operands(arrays)
    if request.split or not request.spec.statistic.has_states:
        return request.run_split(arrays, call)
    # Lengths may be unknown, and the node needs only their number.
    node = request.node([SimpleNamespace(dtype=it.dtype, shape=(1,) * it.ndim) for it in arrays])
    return _statistic(node, _all, [*arrays, *map(_lazy, request.extra)])


def matmul(a: Any, b: Any, skipna: bool) -> Any:
    operands = [a, b]
    if not any(map(products.is_sparse, operands)):
        return call(partial(products.matmul, skipna=skipna), list(map(_lazy, operands)), {})
    # The sparse matrix goes whole to each chunk, which so needs all of the inner axis.
    place = int(products.is_sparse(b))
    sparse, x = operands[place], _lazy(operands[1 - place])
    products.check_shapes(a.shape, b.shape)
    axis = x.ndim - 1 if place else max(x.ndim - 2, 0)
    x, dtype = x.rechunk({axis: -1}), np.result_type(sparse.dtype, x.dtype)
    chunks = (*x.chunks[:axis], (sparse.shape[place],), *x.chunks[axis + 1 :])
    product = partial(_with_sparse, place, skipna)
    return x.map_blocks(
        product, delayed(sparse), chunks=chunks, meta=np.empty((0,) * x.ndim, dtype)
    )


def _with_sparse(place: int, skipna: bool, x: Any, sparse: Any) -> Any:
    return products.matmul(*((x, sparse) if place else (sparse, x)), skipna=skipna)


def of_columns(matrix: Matrix, x: Any, w: Any) -> Any:
    """By the states of the pairs, which merge, so that each chunk is read once."""
    x, w = _lazy(x), w if w is None else _lazy(w)
    matrix.check(x.shape, w if w is None else w.shape)
    w = w if w is None else w[(*[None] * (x.ndim - 1 - w.ndim), ..., None, None)]
    return matrix.of_pairs(x[..., None], x[..., None, :], w, -3)


def _all(*operands: Traced) -> Sequence[Traced]:
    return operands


def _opened(operand: Any) -> Any:
    if not isinstance(operand, da.Array):
        return operand
    if any(map(math.isnan, operand.shape)):
        raise ValueError("a fused formula needs a known shape; call it.compute_chunk_sizes()")
    return Opaque(operand, operand)


def call(body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    given, keywords = map_nested((args, kwargs), _opened)
    return run_body(body, given, keywords, _lazily)


def _lazily(trace: Trace, returned: Any) -> Any:
    """What the body returned, with dask's arrays in place of its traced values."""
    end(trace, returned)
    graph, leaves = (
        trace.graph(),
        [it.values if type(it) is Opaque else it for it in trace.values()],
    )
    while any(map(_is_for_kernels, graph.nodes)):
        graph = rewritten(graph, _lowered)
    nodes = graph.nodes
    arrays: dict[int, Any] = {}

    def in_memory(position: int) -> Any:
        """The codes or the times, if they are an argument that is not lazy."""
        while (view := nodes[position]).op is VIEW and _only_adds_axes(*view.params["moves"]):
            position = nodes[position].args[0]
        leaf = leaves[nodes[position].params["index"]] if nodes[position].is_input else None
        return leaf if isinstance(leaf, np.ndarray) else None

    def whole(position: int) -> Any:
        if position in arrays:
            return arrays[position]
        function, operands = _piece(nodes, [position], arrays)
        return blocks.apply(partial(_first, function), *operands)

    for position, node in enumerate(nodes):
        if node.op.kind is Kind.LEAF:
            arrays[position] = _lazy(
                leaves[node.params["index"]] if node.is_input else node.value()
            )
        elif node.op is VIEW:
            arrays[position] = node.params["moves"][0].apply(whole(*node.args))
        elif node.op is BROADCAST and len(node.args) == 1:
            arrays[position] = _broadcast(whole(*node.args), node.shape)
        elif node.op is CONCATENATE:
            arrays[position] = da.concatenate(list(map(whole, node.args)), node.params["axis"])
        elif node.op is ADD_AT:
            total, part = map(whole, node.args)
            arrays[position] = _add_at(total, part, node.params["selection"].picks)
        elif node.op is ARANGE:
            arrays[position] = da.arange(*node.shape, dtype=node.dtype)
        elif node.op is BY_GROUPS:
            operands = list(map(whole, node.args))
            arrays[position] = groups.by_groups(node, operands, in_memory(node.args[-2]))
        elif node.op is IN_WINDOWS:
            times = in_memory(node.args[-2]) if Extent.of(node).has_times else None
            arrays[position] = windows.in_windows(node, list(map(whole, node.args)), times)
        elif node.op is GATHER and "of_groups" in node.params:
            arrays[position] = groups.at_elements(node, *map(whole, node.args))
        elif node.op is MATMUL:
            arrays[position] = blocks.matmul(node, *map(whole, node.args))
        elif node.op.kind is Kind.CALL and node.op is not CHECK_LABELS:
            raise TypeError(
                "a fused formula on dask arrays cannot move elements between chunks, as an array "
                "of indices, take, and a pad that repeats elements do; do that step with dask, or "
                "pass it.compute()"
            )
        elif isinstance(node.op, Statistic):
            arrays[position] = _statistic(node, *_piece(nodes, node.args, arrays))
        elif node.op.reduction:
            terms = nodes[node.args[0]]
            arrays[position] = _reduction(node, terms, *_piece(nodes, node.args, arrays))
    return filled(returned, [copy.copy(whole(result)) for result in graph.results])


def _only_adds_axes(move: Move) -> bool:
    if not isinstance(move, Selection):
        return False
    kept = [it for it in move.axes if it is not None]
    return move.takes_all() and kept == [*range(len(move.source))]


def _is_for_kernels(node: Node) -> bool:
    """The other statistics stay whole, and merge their own states."""
    if isinstance(node.op, Statistic):
        return node.op.needs_series(node)
    return isinstance(node.op, Composite)


def _lowered(node: Node, operands: list[Traced]) -> Traced | None:
    target = Target.CPU if isinstance(node.op, Statistic) else Target.FRAMEWORK
    return lowered_node(target, node, operands) if _is_for_kernels(node) else None


def _broadcast(array: Any, shape: Shape) -> Any:
    """With query planning on, dask has no `broadcast_to`."""
    chunks = [(1,)] * (len(shape) - array.ndim) + list(array.chunks)
    chunks = [it if sum(it) == n else (n,) for it, n in zip(chunks, shape, strict=True)]
    like = da.zeros(shape, dtype=bool, chunks=tuple(chunks))
    return blocks.apply(Traced.broadcast_against, array, like)


def _add_at(total: Any, part: Any, picks: Sequence[range]) -> Any:
    key, result = tuple(map(slice_of, picks)), total.copy()
    result[key] = blocks.apply(np.add, total[key], part)
    return result


def _piece(
    nodes: Sequence[Node], last: Sequence[int], arrays: Mapping[int, Any]
) -> tuple[blocks.Function, list[Any]]:
    """The element-wise steps that lead to some nodes, as a function, and its arrays."""
    sources = [it for it in needed(nodes, last, arrays) if it in arrays]
    return partial(_on_chunks, cut(nodes, sources, last)), [arrays[it] for it in sources]


def _on_chunks(graph: Graph, *chunks: Traced) -> list[Traced]:
    def evaluate(node: Node, operands: list[Traced]) -> Traced:
        shape = broadcast_all(it.shape for it in operands)
        return chunks[0].trace.node_like(node._replace(shape=shape), operands)

    return interpret(graph, chunks, evaluate)


def _first(function: blocks.Function, *chunks: Traced) -> Traced:
    value: Traced = function(*chunks)[0]
    return value


def _in_shape(node: Node, kept: Any) -> Any:
    """With query planning on, dask's arrays have no `squeeze`."""
    if kept.ndim == len(node.shape):
        return kept
    return kept[tuple(0 if it in node.params["axes"] else slice(None) for it in range(kept.ndim))]


def _statistic(node: Node, operands_of: blocks.Function, arrays: Sequence[Any]) -> Any:
    assert isinstance(node.op, Statistic)
    if node.op.takes_labels:
        return _of_labels(node, operands_of, arrays)
    states_of = partial(_states, node, operands_of)
    restore, words = blocks.reduce_states(states_of, arrays, node.params["axes"])
    if not node.op.keeps_shape:
        # Only a `fill` is read again. The others stand in for their dtypes, and hold no chunk.
        arrays = [da.ones((), dtype=it.dtype) if it.ndim else it for it in arrays]
    finish = partial(_finish, node, operands_of, restore, len(words))
    return _in_shape(node, blocks.apply(finish, *words, *arrays))


def _of_labels(node: Node, operands_of: blocks.Function, arrays: Sequence[Any]) -> Any:
    """A chunk must know which classes it has, so their numbers are one more array."""
    ndim, (axis,) = max(it.ndim for it in arrays), node.params["axes"]
    splits = [it.chunks[axis - ndim] for it in arrays if it.ndim >= ndim - axis]
    if any(math.isnan(sum(it)) for it in splits):
        raise ValueError("class labels need a known number of classes; call compute_chunk_sizes()")
    chunks = max(splits, key=sum)
    key = (slice(None), *[None] * (ndim - axis - 1))
    classes = da.arange(sum(chunks), chunks=(chunks,))[key]
    with_masks = partial(_with_masks, operands_of, sum(chunks), node.params["ignore_index"])
    return _statistic(node._replace(op=STATISTICS[node.op.shown]), with_masks, [*arrays, classes])  # type: ignore[attr-defined]


def _with_masks(
    operands_of: blocks.Function, count: int, ignore_index: int | None, *chunks: Traced
) -> list[Traced]:
    x, labels, *weights = operands_of(*chunks[:-1])
    size = x.trace.number(count, np.dtype(np.int64))
    return [x, checked(labels, size, ignore_index) == chunks[-1], *weights]


def _states(node: Node, operands_of: blocks.Function, *chunks: Traced) -> Sequence[State]:
    assert isinstance(node.op, Statistic)
    r, operands = node.op.unpacked(node, operands_of(*chunks), Target.CPU)
    return node.op.states(r, *operands)


def _finish(
    node: Node, operands_of: blocks.Function, restore: blocks.Function, count: int, *given: Traced
) -> Traced:
    assert isinstance(node.op, Statistic)
    r, operands = node.op.unpacked(node, operands_of(*given[count:]), Target.CPU)
    return node.op.finish(r, restore(*given[:count]), *operands * node.op.keeps_shape)


def _reduction(node: Node, terms: Node, operands_of: blocks.Function, arrays: list[Any]) -> Any:
    axes, function = node.params["axes"], partial(_first, operands_of)
    assert node.op.reduction
    if node.op.reduction.fold != "sum" or node.dtype.kind in "iu":
        return _in_shape(node, blocks.reduce_exactly(node.op, function, arrays, axes))
    restore, words = blocks.reduce_states(partial(_sum_of_chunk, axes, function), arrays, axes)
    count = math.prod(terms.shape[axis] for axis in axes)
    return _in_shape(node, blocks.apply(partial(_finish_sum, node, count, restore), *words))


def _sum_of_chunk(axes: blocks.Axes, function: blocks.Function, *chunks: Traced) -> list[Total]:
    """A state has the range for any sum, and a fold of float64 the digits that its bound needs."""
    terms = function(*chunks)
    r = Reduction(Target.CPU, terms.dtype, terms.dtype, axes, False, 0.0, 0.0, False, None)
    total = sum_by_kernel(r, terms, one(terms))
    if r.is_narrow:
        return [total]
    high, low = (fold(TABLE[it], terms, axes) for it in ("sum", "residual"))
    pairs = zip((high, low, high.trace.zeros(high.dtype, ())), total, strict=True)
    return [Total(*(on_parts(_first_if_finite, high, *pair) for pair in pairs))]


def _first_if_finite(high: Traced, first: Traced, second: Traced) -> Traced:
    return xp.where(xp.isfinite(high), first, second)


def _finish_sum(node: Node, count: int, restore: blocks.Function, *words: Traced) -> Traced:
    total: Total = restore(*words)[0]
    if node.op is not TABLE["mean"]:
        return total.value().astype(node.dtype)
    divisor = Total(*(words[0].trace.number(it, np.dtype(float)) for it in (count, 0, 0)))
    return ratio(total, near_one(divisor)).astype(node.dtype)
