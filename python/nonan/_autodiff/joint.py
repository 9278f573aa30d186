"""The rules of the ops that take any number of operands, each for all of its operands at once.

But for a matrix product, these ops only move and add elements, so each is its own derivative.
"""

from collections.abc import Callable, Sequence

from nonan._autodiff import products
from nonan._autodiff.linear import Part, moved, working
from nonan._ir.gathers import gathered_shape
from nonan._ir.graph import Node
from nonan._ir.ops import CONCATENATE, GATHER, MATMUL, SCATTER_ADD, Op
from nonan._ir.views import Selection, transposing
from nonan._trace.traced import Traced

Tangents = Sequence[Traced | None]


def _with_same_indices(node: Node, operands: Sequence[Traced], tangents: Tangents) -> Traced:
    t = tangents[0]
    assert t is not None
    return t.trace.node_like(node._replace(dtype=t.dtype), [t, *operands[1:]])


def _joined(node: Node, operands: Sequence[Traced], tangents: Tangents) -> Traced:
    trace, dtype = operands[0].trace, working(node.dtype)
    pairs = zip(operands, tangents, strict=True)
    parts = [trace.zeros(dtype, x.shape) if t is None else t for x, t in pairs]
    return trace.node_like(node._replace(dtype=dtype), parts)


def _scattered(node: Node, g: Traced, operands: Sequence[Traced]) -> list[Part]:
    """As a part, which is added in place: many gathers from one array then hold few like it."""
    x, *indices = operands
    total = g.trace.node_like(Node(SCATTER_ADD, g.dtype, x.shape, (), node.params), [g, *indices])
    return [Part(total, transposing(x.shape, range(x.ndim)))]


def _gathered(node: Node, g: Traced, operands: Sequence[Traced]) -> list[Traced]:
    indices = operands[1:]
    shape = gathered_shape(g.shape, node.params["along"], indices)
    return [g.trace.node_like(Node(GATHER, g.dtype, shape, (), node.params), [g, *indices])]


def _split(node: Node, g: Traced, operands: Sequence[Traced]) -> list[Traced]:
    axis, picks = node.params["axis"], list(map(range, g.shape))
    # Where a part starts depends on the lengths of those before it.
    g.trace.pin([it.shape[axis] for it in operands[:-1]])
    parts, start = [], 0
    for operand in operands:
        picks[axis] = range(start, start := start + operand.shape[axis])
        parts.append(moved(g, Selection(g.shape, tuple(picks), tuple(range(g.ndim)))))
    return parts


#: A node's tangent, from its operands and their tangents.
JOINT_RULES: dict[Op, Callable[[Node, Sequence[Traced], Tangents], Traced]] = {
    GATHER: _with_same_indices,
    SCATTER_ADD: _with_same_indices,
    CONCATENATE: _joined,
    MATMUL: products.tangent,
}

#: The cotangents of a node's operands but for the indices, from its own and its operands.
JOINT_TRANSPOSES: dict[Op, Callable[[Node, Traced, Sequence[Traced]], Sequence[Traced | Part]]] = {
    GATHER: _scattered,
    SCATTER_ADD: _gathered,
    CONCATENATE: _split,
}
