"""Moves broadcasts past element-wise ops, which a framework would run on every repeat."""

from nonan._autodiff.linear import spread
from nonan._ir.cache import memoized
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import BROADCAST, ELEMENT_WISE
from nonan._ir.shapes import broadcast_all
from nonan._trace.interpreter import interpret, make_graph
from nonan._trace.traced import Traced


@memoized
def with_late_broadcasts(graph: Graph) -> Graph:
    def late(*inputs: Traced) -> list[Traced]:
        # Each value is what varies of a node, and broadcasts to that node's shape.
        def whole(value: Traced, position: int) -> Traced:
            return spread(value, graph.nodes[position].shape)

        def evaluate(node: Node, values: list[Traced]) -> Traced:
            if node.op is BROADCAST:
                return values[0]
            if node.op.kind in ELEMENT_WISE:
                shape = broadcast_all(it.shape for it in values)
                return values[0].trace.node_like(node._replace(shape=shape), values)
            return inputs[0].trace.node_like(node, list(map(whole, values, node.args)))

        return list(map(whole, interpret(graph, inputs, evaluate), graph.results))

    return make_graph(late, graph.inputs)
