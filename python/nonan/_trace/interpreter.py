"""The one interpreter of graphs, and its inverse, which makes a graph of a function."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

from nonan._ir.graph import Graph, Node, as_inputs, literal
from nonan._ir.simplify import simplify
from nonan._trace.context import call_with
from nonan._trace.trace import Trace, differentiated_trace
from nonan._trace.traced import Traced

Value = TypeVar("Value")

#: Records other steps in place of a node, or gives None to keep it.
Replacement: TypeAlias = Callable[[Node, list[Traced]], Traced | None]


def interpret(
    graph: Graph, inputs: Sequence[Value], evaluate: Callable[[Node, list[Value]], Value]
) -> list[Value]:
    """The results, where `evaluate` gives each node's value. Each is let go after its last use."""
    last_reads = {arg: at for at, node in enumerate(graph.nodes) for arg in node.args}
    last_reads |= dict.fromkeys(graph.results, len(graph.nodes))
    values: dict[int, Value] = {}
    for position, node in enumerate(graph.nodes):
        if node.is_input:
            values[position] = inputs[node.params["index"]]
        else:
            values[position] = evaluate(node, [values[arg] for arg in node.args])
        for arg in node.args:
            if last_reads[arg] == position:
                values.pop(arg, None)
    return [values[result] for result in graph.results]


def record(
    graph: Graph, inputs: Sequence[Traced], replace: Replacement | None = None
) -> list[Traced]:
    """Records the graph on traced values, of the shapes and dtypes of its inputs."""
    trace = inputs[0].trace
    trace.pin(list(graph.pinned))

    def evaluate(node: Node, operands: list[Traced]) -> Traced:
        replaced = replace(node, operands) if replace else None
        return trace.node_like(node, operands) if replaced is None else replaced

    return interpret(graph, inputs, evaluate)


def record_all(graph: Graph, inputs: Sequence[Traced]) -> list[Traced]:
    """As `record`, but gives the value of every node."""
    return record(dataclasses.replace(graph, results=tuple(range(len(graph.nodes)))), inputs)


def make_graph(function: Callable[..., Iterable[Traced]], inputs: Iterable[Node]) -> Graph:
    """What a function records, of values like these. The numbers that it uses become literals."""
    trace, given = Trace(), as_inputs(inputs)
    try:
        values = [trace.opaque_input(None, it.dtype, it.shape) for it in given]
        results = call_with(
            differentiated_trace, trace, lambda: [*map(trace.node_of, function(*values))]
        )
        graph, leaves = trace.graph(), trace.values()
    finally:
        trace.close()
    later = graph.nodes[len(given) :]
    nodes = (literal(leaves[it.params["index"]]) if it.is_input else it for it in later)
    return simplify(Graph(given, (*given, *nodes), tuple(results), graph.pinned))[0]


def rewritten(graph: Graph, replace: Replacement) -> Graph:
    return make_graph(lambda *inputs: record(graph, inputs, replace), graph.inputs)
