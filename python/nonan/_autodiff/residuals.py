"""What a forward pass keeps for a backward pass that is run apart from it.

That is each softmax, which would take three more passes. The rest costs less to compute again than
to store.
"""

import dataclasses

from nonan._autodiff.linear import working
from nonan._autodiff.transforms import Places, vjp
from nonan._ir.cache import memoized
from nonan._ir.graph import Graph, Node
from nonan._ir.simplify import cut
from nonan._trace.interpreter import make_graph, record
from nonan._trace.traced import Traced


def _is_residual(node: Node) -> bool:
    """A derivative has no use for a 16-bit value."""
    return node.op.name == "softmax" and node.dtype == working(node.dtype)


@memoized
def with_residuals(graph: Graph) -> Graph:
    """They follow its own results."""
    found = (at for at, node in enumerate(graph.nodes) if _is_residual(node))
    more = [at for at in found if at not in graph.results]
    return dataclasses.replace(graph, results=(*graph.results, *more)) if more else graph


@memoized
def residuals_of(graph: Graph) -> Places:
    """Among its results."""
    places = {position: place for place, position in enumerate(graph.results)}
    return tuple(place for at, place in places.items() if _is_residual(graph.nodes[at]))


@memoized
def vjp_from_residuals(graph: Graph, varied: Places, results: Places) -> Graph:
    """As `vjp`, with the residuals between the inputs and the cotangents."""
    backward, count = vjp(graph, varied, results), len(graph.inputs)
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
