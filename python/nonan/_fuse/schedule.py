"""What the back ends share: a list of a call's values, which their sweeps read and fill in turn."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nonan._fuse.stages import Stage
from nonan._ir.graph import Graph
from nonan._ir.ops import VIEW, Kind
from nonan._ir.views import View


class Turn(NamedTuple):
    """What goes with a sweep, by places in the list."""

    #: To be made before it: the place of each, that of its source, and its moves.
    views: list[tuple[int, int, View]]
    #: To be dropped after it.
    spent: list[int]


class Schedule:
    def __init__(self, graph: Graph, stages: Sequence[Stage], leaves: int) -> None:
        self._nodes = graph.nodes
        numbered = list(enumerate(graph.nodes))
        made = [node for stage in stages for node in stage.writes]
        made += [position for position, node in numbered if node.op is VIEW]
        #: Where in the list each leaf is, and after them each node that is written or is a view.
        self._place_of = {at: node.detail for at, node in numbered if node.op.kind is Kind.LEAF}
        self._place_of |= {node: place for place, node in enumerate(made, leaves)}
        self._results = [self._place_of[result] for result in graph.results]
        self._made = len(made)

    def _arrange(self, reads_of_sweeps: Iterable[Iterable[int]]) -> list[Turn]:
        """Each view is made before the first sweep that reads its node, and each value dropped
        after the last."""
        turns: list[Turn] = []
        last_read: dict[int, int] = {}
        for turn, reads in enumerate(reads_of_sweeps):
            new_views, pending = [], list(reads)
            while pending:
                position = pending.pop()
                node, place = self._nodes[position], self._place_of[position]
                if node.op is VIEW and place not in last_read:
                    new_views.append((place, self._place_of[node.args[0]], node.detail))
                    pending.append(node.args[0])
                last_read[place] = turn
            turns.append(Turn(sorted(new_views), []))
        for place in last_read.keys() - self._results:
            turns[last_read[place]].spent.append(place)
        return turns
