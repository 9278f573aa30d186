"""What a forward pass keeps for a backward pass that is run apart from it.

That is each softmax, which would take three more passes. The rest costs less to compute again than
to store.
"""

from typing import Any

from nonan._grad.formula import Formula, cut, kept, traced
from nonan._grad.linear import working
from nonan._grad.transforms import Places, gradient
from nonan._ir.graph import Node
from nonan._ir.ops import Whole


def _is_residual(node: Node) -> bool:
    """A derivative has no use for a 16-bit value."""
    is_softmax = isinstance(node.op, Whole) and node.op.name == "softmax"
    return is_softmax and node.dtype == working(node.dtype)


@kept
def with_residuals(formula: Formula) -> Formula:
    """They follow its own results."""
    found = (at for at, node in enumerate(formula.nodes) if _is_residual(node))
    more = [at for at in found if at not in formula.results]
    return Formula(formula.nodes, [*formula.results, *more], formula.literals) if more else formula


@kept
def residuals_of(formula: Formula) -> Places:
    """Among its results."""
    places = {position: place for place, position in enumerate(formula.results)}
    return tuple(place for at, place in places.items() if _is_residual(formula.nodes[at]))


@kept
def gradient_from_residuals(formula: Formula, varied: Places, results: Places) -> Formula:
    """As `gradient`, with the residuals between the inputs and the cotangents."""
    backward, count = gradient(formula, varied, results), len(formula.inputs)
    if not (residuals := residuals_of(formula)):
        return backward

    def both(*given: Any) -> list[Any]:
        values = formula.record(given[:count])
        return [*backward.record(given), *(values[it] for it in residuals)]

    # Here the backward pass's own copy of each has become one node with it.
    joined, end = traced(both, backward.inputs), len(backward.inputs)
    inputs = [*range(count), *joined.results[len(varied) :], *range(count, end)]
    literals = dict(enumerate(joined.literals, end))
    return cut(joined.nodes, joined.results[: len(varied)], inputs, literals)
