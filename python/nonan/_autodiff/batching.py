"""A graph over a batch of its inputs, for `vmap`."""

from nonan._autodiff.linear import reshaped, spread
from nonan._ir.cache import memoized
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import ADD_AT, CONCATENATE, GATHER, SCATTER_ADD, VIEW, Foreign, foreign
from nonan._ir.shapes import padded
from nonan._ir.views import Selection
from nonan._trace.interpreter import interpret, make_graph
from nonan._trace.traced import Traced


@memoized
def batched(graph: Graph, are_batched: tuple[bool, ...], size: int) -> Graph:
    """Those inputs, and every result, have the batch as a first axis."""

    def over_batch(*inputs: Traced) -> list[Traced]:
        def evaluate(node: Node, operands: list[Traced]) -> Traced:
            ranks = (len(graph.nodes[at].shape) for at in node.args)
            values = [(it, it.ndim > rank) for it, rank in zip(operands, ranks, strict=True)]
            if any(has for _, has in values):
                return _over_batch(node, values, size)
            return inputs[0].trace.node_like(node, operands)

        pairs = zip(interpret(graph, inputs, evaluate), graph.outputs, strict=True)
        return [spread(it, (size, *node.shape)) for it, node in pairs]

    pairs = zip(graph.inputs, are_batched, strict=True)
    return make_graph(
        over_batch, (it._replace(shape=(size,) * has + it.shape) for it, has in pairs)
    )


def _over_batch(node: Node, values: list[tuple[Traced, bool]], size: int) -> Traced:
    """Each value is an operand, and whether it has the batch."""
    op, params, x, shape = node.op, node.params, values[0][0], (size, *node.shape)
    if not size:
        return x.trace.zeros(node.dtype, shape)
    if op is VIEW:
        (move,) = params["moves"]
        return x._move(_with_batch(move, size)) if isinstance(move, Selection) else x.reshape(shape)
    rank = max(len(node.shape), *(it.ndim - has for it, has in values))
    operands = [
        reshaped(it, (size, *padded(it.shape[1:], rank))) if has else it for it, has in values
    ]
    if op is ADD_AT:
        operands = [spread(it, (size, *it.shape[it.ndim - rank :])) for it in operands]
        params = params.replace(selection=_with_batch(params["selection"], size))
    elif op is CONCATENATE:
        operands = [spread(it, (size, *it.shape[it.ndim - rank :])) for it in operands]
        params = params.replace(axis=params["axis"] + 1)
    elif op is GATHER or op is SCATTER_ADD:
        operands = [reshaped(it, padded(it.shape, rank + 1)) for it in operands]
        params = params.replace(along=tuple(axis + 1 for axis in params["along"]))
    elif op.has_axes:
        params = params.replace(axes=tuple(axis + 1 for axis in params["axes"]))
    elif isinstance(op, Foreign):
        op = foreign(op.ufunc, op.which, tuple(not it.shape for it in operands))
    return x.trace.node_like(Node(op, node.dtype, shape, (), params), operands)


def _with_batch(move: Selection, size: int) -> Selection:
    axes = (None if axis is None else axis + 1 for axis in move.axes)
    return Selection((size, *move.source), (range(size), *move.picks), (0, *axes))
