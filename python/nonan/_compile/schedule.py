"""What the back ends share: a list of a call's values, which their stages read and fill in turn."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nonan._compile.calls import Kernel, kernel_of
from nonan._compile.stages import Call, Stage
from nonan._ir.graph import BYTES_OF_A_NODE, Graph
from nonan._ir.ops import LITERAL, SIZE, VIEW
from nonan._ir.views import View

#: What a plan takes even with one node.
_BYTES_OF_A_STAGE = 4 * BYTES_OF_A_NODE


class Turn(NamedTuple):
    """What goes with a stage, by places in the list."""

    #: To be made before it: the place of each, that of its source, and its moves.
    views: list[tuple[int, int, View]]
    #: To be dropped after it.
    spent: list[int]


class Schedule:
    """The list has the inputs, then the literals, then the sizes and what the plan makes."""

    def __init__(self, graph: Graph, stages: Sequence[Stage | Call]) -> None:
        self._nodes = nodes = graph.nodes
        literals, self._sizes, views = (
            [at for at, node in enumerate(nodes) if node.op is op] for op in (LITERAL, SIZE, VIEW)
        )
        made = [*self._sizes, *(node for stage in stages for node in stage.writes), *views]
        self._place_of = {
            at: node.params["index"] for at, node in enumerate(nodes) if node.is_input
        }
        self._place_of |= {at: place for place, at in enumerate(literals + made, len(graph.inputs))}
        self._literals = [nodes[at].value() for at in literals]
        self._results = [self._place_of[result] for result in graph.results]
        self._made = len(made)
        self._reads = Counter([*graph.results, *(arg for node in nodes for arg in node.args)])
        self.nbytes = graph.nbytes + _BYTES_OF_A_STAGE * len(stages)

    def _kernel(self, call: Call) -> Kernel:
        first = self._nodes[call.reads[0]]
        is_made = bool(first.args) and first.op is not VIEW
        return kernel_of(self._nodes[call.writes[0]], is_made and self._reads[call.reads[0]] == 1)

    def _arrange(self, reads_of_stages: Iterable[Iterable[int]]) -> list[Turn]:
        """Each view is made before the first stage that reads its node, and each value dropped
        after the last."""
        turns: list[Turn] = []
        last_read: dict[int, int] = {}
        for turn, reads in enumerate(reads_of_stages):
            new_views, pending = [], list(reads)
            while pending:
                position = pending.pop()
                node, place = self._nodes[position], self._place_of[position]
                if node.op is VIEW and place not in last_read:
                    new_views.append((place, self._place_of[node.args[0]], node.params["moves"]))
                    pending.append(node.args[0])
                last_read[place] = turn
            turns.append(Turn(sorted(new_views), []))
        for place in last_read.keys() - self._results:
            turns[last_read[place]].spent.append(place)
        return turns
