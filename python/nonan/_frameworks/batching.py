"""A formula over a batch of its inputs, for `vmap`."""

from typing import Any

from nonan._grad.formula import Form, Formula, kept, literal, traced
from nonan._grad.linear import reshaped, scattered, selection_of, spread
from nonan._ir.graph import Node
from nonan._ir.ops import VIEW, Foreign, Whole, foreign, whole
from nonan._ir.shapes import Shape, padded
from nonan._ir.views import Selection


@kept
def batched(formula: Formula, are_batched: tuple[bool, ...], size: int) -> Formula:
    """Those inputs, and every result, have the batch as a first axis."""

    def over_batch(*inputs: Any) -> list[Any]:
        trace = inputs[0].trace
        values = [*inputs, *(literal(trace, it) for it in formula.literals)]
        for node in formula.nodes[len(values) :]:
            operands = [values[arg] for arg in node.args]
            shapes = [formula.nodes[arg].shape for arg in node.args]
            if [it.shape for it in operands] == shapes:
                values.append(trace.node_like(node, operands))
            else:
                values.append(_over_batch(node, operands, shapes, size))
        pairs = zip(formula.results, formula.outputs, strict=True)
        return [spread(values[it], (size, *form.shape)) for it, form in pairs]

    pairs = zip(formula.inputs, are_batched, strict=True)
    return traced(over_batch, [Form(it.dtype, (size,) * has + it.shape) for it, has in pairs])


def _over_batch(node: Node, operands: list[Any], shapes: list[Shape], size: int) -> Any:
    op, x, shape = node.op, operands[0], (size, *node.shape)
    if not size:
        return x.trace.zeros(node.dtype, shape)
    if op is VIEW:
        (move,) = node.detail
        return x._move(_with_batch(move, size)) if isinstance(move, Selection) else x.reshape(shape)
    if isinstance(op, Whole) and op.name == "scatter":
        return scattered(x, _with_batch(selection_of(node, shapes[0]), size))
    rank = max(len(node.shape), *map(len, shapes))
    operands = [
        it if it.shape == own else reshaped(it, (size, *padded(own, rank)))
        for it, own in zip(operands, shapes, strict=True)
    ]
    if op.reduction:
        node = node._replace(detail=tuple(axis + 1 for axis in node.detail))
    elif isinstance(op, Whole) and "axes" in op.options:
        op = whole(op.name, **{**op.options, "axes": [axis + 1 for axis in op.options["axes"]]})
    elif isinstance(op, Foreign):
        op = foreign(op.ufunc, op.which, tuple(not it.shape for it in operands))
    return x.trace.node_like(node._replace(op=op, shape=shape), operands)


def _with_batch(move: Selection, size: int) -> Selection:
    axes = (None if axis is None else axis + 1 for axis in move.axes)
    return Selection((size, *move.source), (range(size), *move.picks), (0, *axes))
