"""A formula as a graph that is run later, or piece by piece: what the containers' adapters use."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from nonan._fuse.call import end, filled, run_fused
from nonan._fuse.trace import Trace
from nonan._ir.graph import Graph
from nonan._ir.operands import Opaque
from nonan._ir.ops import Kind


class Capture(NamedTuple):
    graph: Graph
    #: The value of each leaf: a NumPy or GPU array, or an `Opaque`.
    leaves: list[Any]
    returned: Any

    def opaque(self, position: int) -> Opaque | None:
        """The argument that this node is, if it is an opaque one."""
        node = self.graph.nodes[position]
        leaf = self.leaves[node.detail] if node.op.kind is Kind.LEAF else None
        return leaf if isinstance(leaf, Opaque) else None

    def values(self) -> list[Any]:
        return [it.values if isinstance(it, Opaque) else it for it in self.leaves]

    def compute(self) -> list[Any]:
        return list(run_fused(partial(replay, self.graph), self.values(), {}))

    def with_results(self, results: Sequence[Any]) -> Any:
        """What the body returned, with these in place of its traced values."""
        return filled(self.returned, results)


def capture(
    body: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    new_trace: Callable[[], Trace] = Trace,
) -> Capture:
    def conclude(trace: Trace, returned: Any) -> Capture:
        end(trace, returned)
        return Capture(trace.graph(), trace.values(), returned)

    captured: Capture = run_fused(body, args, kwargs, conclude, new_trace)
    return captured


def replay(graph: Graph, *leaves: Any) -> list[Any]:
    """Records the graph again, on traced values of the shapes that it had."""
    trace, values = leaves[0].trace, list[Any]()
    for node in graph.nodes:
        operands = [values[arg] for arg in node.args]
        values.append(trace.node_like(node, operands) if operands else leaves[node.detail])
    return [values[result] for result in graph.results]
