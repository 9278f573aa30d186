"""A graph, with the lengths at which it is to run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nonan._autodiff.batching import batched
from nonan._ir.graph import Graph
from nonan._ir.resize import outline_of


class Formula(NamedTuple):
    """Its derivatives have the same stand-ins, so each is derived once for all lengths."""

    graph: Graph
    #: Numbers in the graph, and what each stands for: an integer, or a symbol of the framework's.
    stand_ins: tuple[int, ...] = ()
    lengths: tuple[Any, ...] = ()

    def __repr__(self) -> str:
        return repr(self.graph)

    def with_graph(self, graph: Graph) -> "Formula":
        return self if graph is self.graph else Formula(graph, self.stand_ins, self.lengths)

    def by_stand_in(self) -> dict[int, Any]:
        return dict(zip(self.stand_ins, self.lengths, strict=True)) if self.lengths else {}

    def batched(self, are_batched: Sequence[bool], size: Any) -> "Formula":
        unused = max(2, 3, *outline_of(self.graph).numbers(), *self.stand_ins) + 1
        graph = batched(self.graph, tuple(are_batched), unused)
        return Formula(graph, (*self.stand_ins, unused), (*self.lengths, size))
