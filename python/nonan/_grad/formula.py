"""A graph that stands by itself, so that it can be transformed, and run again."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from nonan._fuse.trace import Trace, whole_trace
from nonan._ir.context import call_with
from nonan._ir.dtypes import DType
from nonan._ir.graph import Node, nodes_of
from nonan._ir.ops import INPUT, SCALAR, VIEW
from nonan._ir.shapes import Shape

P = ParamSpec("P")
R = TypeVar("R")

#: Records other steps in place of a node, or gives None to keep it.
Lowering: TypeAlias = Callable[[Node, list[Any]], Any]

#: A formula takes memory in proportion to its graph, so fewer of the large ones are kept.
_SMALL_GRAPH = 500


class Form(NamedTuple):
    """All that a formula knows of an array."""

    dtype: DType
    shape: Shape


class Formula:
    """Its nodes start with its inputs, and then its literals. Every later one is needed."""

    def __init__(
        self, nodes: Sequence[Node], results: Sequence[int], literals: Sequence[NDArray[Any]] = ()
    ) -> None:
        self.nodes, self.results, self.literals = nodes, results, literals
        count = sum(not node.args for node in nodes) - len(literals)
        self.inputs = [Form(node.dtype, node.shape) for node in nodes[:count]]
        self.outputs = [Form(nodes[it].dtype, nodes[it].shape) for it in results]
        self.kept: dict[object, Any] = {}

    def __repr__(self) -> str:
        return f"<nonan formula of {len(self.nodes)} nodes>"

    def values(self, inputs: Sequence[Any], lower: Lowering | None = None) -> list[Any]:
        """Records it on these traced values, and gives the value of each node."""
        trace = inputs[0].trace
        values = [*inputs, *(literal(trace, it) for it in self.literals)]
        for node in self.nodes[len(values) :]:
            operands = [values[arg] for arg in node.args]
            lowered = lower(node, operands) if lower else None
            values.append(trace.node_like(node, operands) if lowered is None else lowered)
        return values

    def record(self, inputs: Sequence[Any], lower: Lowering | None = None) -> list[Any]:
        values = self.values(inputs, lower)
        return [values[it] for it in self.results]


def literal(trace: Trace, value: NDArray[Any]) -> Any:
    if value.ndim:
        return trace.host_input(value)
    # A view has an identity of its own, and so is shared with no other scalar.
    return trace.value_at(trace.scalar(0, value[...], value.dtype, value))


def kept(derive: Callable[Concatenate[Formula, P], R]) -> Callable[Concatenate[Formula, P], R]:
    """Keeps what a function makes of a formula, for as long as the formula lives."""

    @wraps(derive)
    def known(formula: Formula, /, *args: P.args, **kwargs: P.kwargs) -> R:
        key = derive, args
        result: R | None = formula.kept.get(key)
        if result is None:
            result = formula.kept[key] = derive(formula, *args, **kwargs)
        return result

    return known


def cached_by_size(make: Callable[..., R]) -> Callable[..., R]:
    """For a function of a trace's recorded nodes, and then of other hashable arguments."""
    small, large = lru_cache(maxsize=256)(make), lru_cache(maxsize=4)(make)
    return lambda nodes, *rest: (small if len(nodes) <= _SMALL_GRAPH else large)(nodes, *rest)


def traced(function: Callable[..., Iterable[Any]], inputs: Sequence[Form]) -> Formula:
    """The formula that a function of traced values records."""
    trace = Trace()
    try:
        values = [trace.opaque_input(None, *form) for form in inputs]
        results = call_with(whole_trace, trace, lambda: [*map(trace.node_of, function(*values))])
        nodes, leaves = nodes_of(trace.contents()[0]), trace.values()
    finally:
        trace.close()
    literals = {at: leaves[it.detail] for at, it in enumerate(nodes) if not it.args}
    return cut(nodes, results, range(len(inputs)), literals)


def needed(nodes: Sequence[Node], results: Iterable[int], ends: Callable[[int], bool]) -> list[int]:
    """The nodes that the results come of, in order, as far back as those at which it `ends`."""
    found = set(results)
    for position in reversed(range(max(found, default=-1) + 1)):
        if position in found and not ends(position):
            found.update(nodes[position].args)
    return sorted(found)


def cut(
    nodes: Sequence[Node],
    results: Sequence[int],
    inputs: Sequence[int],
    literals: Mapping[int, NDArray[Any]],
) -> Formula:
    """The nodes between these inputs and results. Those that are alike become one."""
    places = {position: place for place, position in enumerate(inputs)}
    taken = [Node(INPUT, nodes[it].dtype, nodes[it].shape) for it in inputs]
    inner = [it for it in needed(nodes, results, places.__contains__) if it not in places]
    known: dict[object, int] = {}
    values: list[NDArray[Any]] = []
    for position in sorted(inner, key=lambda it: bool(nodes[it].args)):
        op, dtype, shape, args, detail, _ = nodes[position]
        detail = detail if op is VIEW or op.reduction else None
        node = Node(op if args else SCALAR, dtype, shape, tuple(places[it] for it in args), detail)
        key = node if args else (node, literals[position].tobytes())
        places[position] = known.setdefault(key, len(taken))
        if places[position] == len(taken):
            taken.append(node)
            values += [] if args else [np.asarray(literals[position])]
    return Formula(taken, [places[it] for it in results], values)
