"""What a forward pass keeps for a backward pass that is run apart from it.

That is each softmax, and for the rest of its family two numbers of each row, which would all take
more passes. The rest costs less to compute again than to store.
"""

from nonan._autodiff.linear import RESIDUAL
from nonan._autodiff.point import Point
from nonan._autodiff.pullbacks import Saves, saved_by
from nonan._autodiff.transforms import Places, vjp
from nonan._ir.cache import memoized
from nonan._ir.graph import Graph
from nonan._ir.ops import Composite
from nonan._ir.simplify import cut
from nonan._trace.interpreter import make_graph, record, record_all
from nonan._trace.traced import Traced


@memoized
def with_residuals(graph: Graph, saves: Saves | None = None) -> Graph:
    """They follow its own results."""

    def both(*inputs: Traced) -> list[Traced]:
        values = record_all(graph, inputs)
        results = [values[it] for it in graph.results]
        for node, value in zip(graph.nodes, values, strict=True):
            if isinstance(node.op, Composite):
                p = Point.at(node, [values[it] for it in node.args], value)
                count = saves(node, [graph.nodes[it] for it in node.args]) if saves else None
                results += node.op.residuals(p) if count is None else saved_by(p, count)
        return results

    whole = make_graph(both, graph.inputs)
    return whole if len(whole.results) > len(graph.results) else graph


@memoized
def residuals_of(graph: Graph) -> Places:
    """Among its results."""
    places = {position: place for place, position in enumerate(graph.results)}
    return tuple(place for at, place in places.items() if graph.nodes[at].op is RESIDUAL)


@memoized
def vjp_from_residuals(
    graph: Graph, varied: Places, results: Places, saves: Saves | None = None
) -> Graph:
    """As `vjp`, with the residuals between the inputs and the cotangents."""
    backward, count = vjp(graph, varied, results, saves), len(graph.inputs)
    if not (residuals := residuals_of(graph)):
        return backward

    def both(*given: Traced) -> list[Traced]:
        values = record(graph, given[:count])
        return [*record(backward, given), *(values[it] for it in residuals)]

    # Here the backward pass's own copy of each has become one node with it.
    joined = make_graph(both, backward.inputs)
    # Inputs that are no longer read keep their places.
    places = {node: at for at, node in enumerate(joined.nodes) if node.is_input}
    given = [places.get(it, len(joined.nodes) + at) for at, it in enumerate(joined.inputs)]
    inputs = [*given[:count], *joined.results[len(varied) :], *given[count:]]
    return cut(joined.nodes + joined.inputs, inputs, joined.results[: len(varied)])
