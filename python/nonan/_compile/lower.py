"""Replaces what the kernels and the shaders lack with what they have."""

from functools import partial

from nonan._array.functions import xp
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import CHAIN_PRODUCT, CHAIN_QUOTIENT, Composite, Target
from nonan._nonan import mul_no_nan, xdivy
from nonan._trace.interpreter import rewritten
from nonan._trace.traced import Traced


def is_lacking(node: Node) -> bool:
    is_chain = node.op is CHAIN_PRODUCT or node.op is CHAIN_QUOTIENT
    return isinstance(node.op, Composite) or (is_chain and node.dtype.kind == "c")


def lowered_node(target: Target, node: Node, operands: list[Traced]) -> Traced | None:
    if not is_lacking(node):
        return None
    if isinstance(node.op, Composite):
        return node.op.lower(node, operands, target)
    x, y = operands
    if node.op is CHAIN_PRODUCT:
        return xp.where(x == 0, 0, mul_no_nan(x, y))
    return xp.where(xp.isinf(y), 0, xdivy(x, y))


def lower(graph: Graph, target: Target) -> Graph:
    """The same graph, if nothing is lacking. A composite may be lowered to others."""
    while any(map(is_lacking, graph.nodes)):
        graph = rewritten(graph, partial(lowered_node, target))
    return graph
