"""Moves broadcasts past element-wise ops, which a framework would run on every repeat."""

from nonan._autodiff.linear import spread
from nonan._ir.cache import memoized
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import BROADCAST, CAST, WHERE, Foreign, Kind
from nonan._ir.shapes import broadcast_all
from nonan._trace.interpreter import interpret, make_graph
from nonan._trace.traced import Traced

_ELEMENT_WISE = (Kind.PLAIN, Kind.COMPARISON, Kind.COUNTERPART, Kind.STEP, Kind.FUNCTION)


def _is_element_wise(node: Node) -> bool:
    return node.op.kind in _ELEMENT_WISE or node.op in (CAST, WHERE) or type(node.op) is Foreign


@memoized
def with_late_broadcasts(graph: Graph) -> Graph:
    def late(*inputs: Traced) -> list[Traced]:
        trace = inputs[0].trace

        # Each value is what varies of a node, and the node, whose shape it broadcasts to.
        def evaluate(node: Node, operands: list[tuple[Traced, Node]]) -> tuple[Traced, Node]:
            values = [it for it, _ in operands]
            if node.op is BROADCAST:
                return values[0], node
            if _is_element_wise(node):
                shape = broadcast_all(it.shape for it in values)
                return trace.node_like(node._replace(shape=shape), values), node
            return trace.node_like(node, [spread(it, own.shape) for it, own in operands]), node

        results = interpret(graph, list(zip(inputs, graph.inputs, strict=True)), evaluate)
        return [spread(it, node.shape) for it, node in results]

    return make_graph(late, graph.inputs)
