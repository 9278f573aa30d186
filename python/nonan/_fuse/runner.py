"""What the back ends share: a list of a call's values, which their sweeps read and fill in turn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from nonan._fuse.stages import Stage
from nonan._ir.dtypes import DType
from nonan._ir.graph import Graph
from nonan._ir.ops import VIEW, Kind
from nonan._ir.views import Move, View


class Sweep(NamedTuple):
    #: Runs a stage, given the list of values. On the CPU it returns its evaluations.
    run: Callable[[list[Any]], int | None]
    #: The nodes that it takes from that list.
    reads: Iterable[int]


class Runner(ABC):
    def __init__(self, graph: Graph, stages: Sequence[Stage], leaves: int) -> None:
        self._nodes = graph.nodes
        numbered = list(enumerate(graph.nodes))
        made = [node for stage in stages for node in stage.writes]
        made += [position for position, node in numbered if node.op is VIEW]
        #: Where in the list each leaf is, and after them each node that is written or is a view.
        self._place_of = {at: node.detail for at, node in numbered if node.op.kind is Kind.LEAF}
        self._place_of |= {node: place for place, node in enumerate(made, leaves)}
        self._results = [self._place_of[result] for result in graph.results]
        self._blanks = [None] * len(made)
        #: The elements that the steps of all its calls on the CPU have gone through.
        self.evaluations = 0

    def _arrange(self, sweeps: Iterable[Sweep]) -> None:
        """Each view is made before the first sweep that reads it, and each value dropped after the
        last."""
        self._turns: list[tuple[list[tuple[int, int, View]], Any, list[int]]] = []
        last_read: dict[int, int] = {}
        for turn, (run, reads) in enumerate(sweeps):
            new_views, pending = [], list(reads)
            while pending:
                position = pending.pop()
                node, place = self._nodes[position], self._place_of[position]
                if node.op is VIEW and place not in last_read:
                    new_views.append((place, self._place_of[node.args[0]], node.detail))
                    pending.append(node.args[0])
                last_read[place] = turn
            self._turns.append((sorted(new_views), run, []))
        for place in last_read.keys() - self._results:
            self._turns[last_read[place]][2].append(place)

    def __call__(self, values: list[Any]) -> list[Any]:
        """The results, given the leaves' values in a list that it may use up."""
        values += self._blanks
        for new_views, run, spent in self._turns:
            for place, source, view in new_views:
                values[place] = values[source]
                for move in view:
                    values[place] = self._move(values[place], move)
            self.evaluations += run(values) or 0
            for place in spent:
                values[place] = None
        return [values[place] for place in self._results]

    @abstractmethod
    def _move(self, array: Any, move: Move) -> Any: ...

    @abstractmethod
    def as_result(self, array: Any, dtype: DType) -> Any:
        """`dtype` equals the array's, but may be another object; one element may be a scalar."""
