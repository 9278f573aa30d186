"""What a pass, or forward mode, leaves in the graph for those that differentiate its results."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import host, nodes
from nonan.torch._protect.host import Mask

# Keys of a node's metadata.
_DERIVATIVE, _FUNCTION = "nonan.derivative", "nonan.function"


@dataclass
class Derivative:
    #: Whether it met a root at its zero that was not discarded.
    has_used_root: Tensor | bool = False
    #: Forward mode made it, so a root's infinite slope may be a factor in its graph.
    is_tangent: bool = False
    order: int = 1
    #: Whether it holds only at this very point, as when a tie has stopped an infinite slope.
    stops: list[Tensor] = field(default_factory=list)

    def stop(self, flag: Mask | None) -> None:
        if isinstance(flag, Tensor):
            self.stops.append(host.any_of(flag))

    def leave_in(self, node: Node) -> None:
        node.metadata.setdefault(_DERIVATIVE, self)


def note_function(tensors: Iterable[Tensor]) -> None:
    """A derivative is about to be made from these, and its graph will share nodes with theirs."""

    def is_new(node: Node) -> bool:
        return node is not None and not (_FUNCTION in node.metadata or _DERIVATIVE in node.metadata)

    starts = (level.grad_fn for it in tensors for level in internals.levels(it))
    for node in nodes.behind(filter(is_new, starts), is_new):
        node.metadata[_FUNCTION] = True


class Lower:
    """The derivatives within a graph."""

    def __init__(self, graph: list[Node]) -> None:
        found = {node: it for node in graph if (it := node.metadata.get(_DERIVATIVE))}
        self.each: list[Derivative] = list({id(it): it for it in found.values()}.values())
        #: The nodes that they depend on. A pass differentiates the others for the first time.
        self.nodes = set(nodes.behind(found))
        self._graph = graph

    def __bool__(self) -> bool:
        return bool(self.each)

    def written(self) -> list[Node]:
        """The nodes of the user's own ops, without those of PyTorch's formulas for derivatives."""
        if not self:
            return self._graph
        return [it for it in self._graph if it not in self.nodes or _FUNCTION in it.metadata]
