"""dask's arrays. A formula is cut at its reductions and views, and the rest runs block by block."""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dask.array
import numpy as np

from nonan._containers.dask_sweeps import DaskSweeps
from nonan._fuse.capture import Capture, capture
from nonan._fuse.nests import map_nested
from nonan._fuse.scaling import ldexp, on_parts
from nonan._fuse.totals import Care, Terms, Total, quotient
from nonan._fuse.traced import Traced
from nonan._ir.dtypes import DType
from nonan._ir.graph import Node
from nonan._ir.operands import Opaque, as_array
from nonan._ir.ops import BROADCAST, EXPONENT, SHIFT, TABLE, VIEW, Kind, Op
from nonan._ir.shapes import Shape, broadcast, sorted_axes
from nonan._reductions.request import Request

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
    axes = sorted_axes(request.axis, max(it.ndim for it in arrays))
    return request.recipe.formula(DaskSweeps(axes, request.keepdims), arrays)


def _opened(operand: Any) -> Any:
    if not isinstance(operand, da.Array):
        return operand
    if any(map(math.isnan, operand.shape)):
        raise ValueError("a fused formula needs a known shape; call it.compute_chunk_sizes()")
    return Opaque(operand, operand)


def call(body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    captured = capture(body, *map_nested((args, kwargs), _opened))
    return captured.with_results(_compute(captured))


def _compute(captured: Capture) -> list[Any]:
    """The results, still lazy."""
    nodes, leaves = captured.graph.nodes, captured.values()
    arrays: dict[int, Any] = {}

    def whole(position: int) -> Any:
        if position not in arrays:
            function, operands = _piece(nodes, position, arrays)
            return DaskSweeps((), True).apply(function, *operands)
        return arrays[position]

    for position, node in enumerate(nodes):
        if node.op.kind is Kind.LEAF:
            arrays[position] = _lazy(leaves[node.detail])
        elif node.op is VIEW:
            steps = (step for move in node.detail for step in move.in_numpy())
            arrays[position] = functools.reduce(lambda it, step: step(it), steps, whole(*node.args))
        elif node.op is BROADCAST and len(node.args) == 1:
            arrays[position] = _broadcast(whole(*node.args), node.shape)
        elif node.op.reduction:
            terms = nodes[node.args[0]]
            arrays[position] = _reduction(node, terms, *_piece(nodes, node.args[0], arrays))
    return [copy.copy(whole(result)) for result in captured.graph.results]


def _broadcast(array: Any, shape: Shape) -> Any:
    """With query planning on, dask has no `broadcast_to`."""
    chunks = [(1,)] * (len(shape) - array.ndim) + list(array.chunks)
    chunks = [it if sum(it) == n else (n,) for it, n in zip(chunks, shape, strict=True)]
    like = da.zeros(shape, dtype=bool, chunks=tuple(chunks))
    return DaskSweeps((), True).apply(Traced.broadcast_against, array, like)


def _piece(
    nodes: Sequence[Node], last: int, arrays: Mapping[int, Any]
) -> tuple[Callable[..., Any], list[Any]]:
    """The element-wise steps that lead to a node, as a function, and the arrays that it takes."""
    needed, pending = set(), [last]
    while pending:
        if (position := pending.pop()) not in needed:
            needed.add(position)
            pending += () if position in arrays else nodes[position].args
    sources = sorted(needed & arrays.keys())
    steps = {position: nodes[position] for position in sorted(needed - arrays.keys())}
    return partial(_replay_on_blocks, sources, steps, last), [arrays[it] for it in sources]


def _replay_on_blocks(
    sources: Sequence[int], steps: Mapping[int, Node], last: int, *blocks: Any
) -> Any:
    trace, values = blocks[0].trace, dict(zip(sources, blocks, strict=True))
    for position, node in steps.items():
        operands = [values[arg] for arg in node.args]
        shape = functools.reduce(broadcast, (it.shape for it in operands))
        # Other blocks and pieces rely on this shift, so it may not be taken for 0.
        op = EXPONENT if node.op is SHIFT else node.op
        args = list(map(trace.node_of, operands))
        values[position] = trace.record(op, node.dtype, shape, args, (), 0)
    return values[last]


def _reduction(node: Node, terms: Node, function: Callable[..., Any], operands: list[Any]) -> Any:
    sweeps = DaskSweeps(node.detail, len(node.shape) == len(terms.shape))
    assert node.op.reduction
    if node.op.reduction.fold != "sum" or node.dtype.kind in "iu":
        return sweeps.as_last(sweeps.folded(node.op, function, *operands))
    (total,) = sweeps.totals(partial(_terms, function), *operands, last=True)
    count = math.prod(terms.shape[axis] for axis in node.detail)
    return sweeps.apply(partial(_finish, node.op, count, node.dtype), total)


def _terms(function: Callable[..., Any], *blocks: Any) -> list[Terms]:
    return [Terms(Care.TIGHT, function(*blocks))]


def _finish(op: Op, count: int, dtype: DType, total: Total) -> Any:
    def mean(high: Any, low: Any) -> Any:
        return quotient(Total(high, low), Total(float(count), 0.0))

    value = total.low if op in (TABLE["residual"], TABLE["loose_residual"]) else total.high
    if op is TABLE["mean"]:
        value = on_parts(mean, total.high, total.low)
    return ldexp(value, total.shift).astype(dtype)
