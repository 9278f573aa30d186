"""A formula as a graph that is run later, or piece by piece: what the containers' adapters use."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from nonan._array.operands import Opaque
from nonan._ir.graph import Graph
from nonan._trace.call import end, filled, run_body
from nonan._trace.trace import Trace


class Capture(NamedTuple):
    graph: Graph
    #: The value of each leaf: a NumPy or GPU array, or an `Opaque`.
    leaves: list[Any]
    returned: Any

    def opaque(self, position: int) -> Opaque | None:
        """The argument that this node is, if it is an opaque one."""
        node = self.graph.nodes[position]
        leaf = self.leaves[node.params["index"]] if node.is_input else None
        return leaf if isinstance(leaf, Opaque) else None

    def values(self) -> list[Any]:
        return [it.values if isinstance(it, Opaque) else it for it in self.leaves]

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

    captured: Capture = run_body(body, args, kwargs, conclude, new_trace)
    return captured
