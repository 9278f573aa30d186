"""Cuts a rewritten graph into stages: passes over one index space, between the reductions.

An element-wise value is computed again by each stage that needs it, since that is cheaper than a
trip through memory, and takes none.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from nonan._expr.program import INPUT, Output, Program, ProgramBuilder, Reduction, Step
from nonan._fuse.graph import BROADCAST, LEAVES, REDUCTIONS, Graph, Node, Order, Shape

#: A value of more steps than this that more stages than this need is stored, which keeps the work
#: linear in the size of the graph.
_MAX_REPEATS = 8
#: On the CPU each sum has working memory of its own.
_MAX_SUMS = 8
#: From this many elements on, a stage costs more to run than to start.
LARGE = 1 << 15


class Stage(NamedTuple):
    program: Program
    shape: Shape
    order: Order
    #: What every output is reduced over; None if they are stored.
    axes: tuple[int, ...] | None
    #: The node that each step is, and that each output is.
    step_nodes: tuple[int, ...]
    writes: tuple[int, ...]

    @property
    def reads(self) -> list[int]:
        """The node of each step that has no operands: a leaf, or what an earlier stage wrote."""
        pairs = zip(self.program.steps, self.step_nodes, strict=True)
        return [node for step, node in pairs if not step.args]


class _Key(NamedTuple):
    """What outputs that share a stage have in common. Stages run in the order of `when`."""

    when: tuple[int, int]
    shape: Shape
    order: Order
    axes: tuple[int, ...] | None = None
    #: A large intermediate is kept from results, which must exist as a whole.
    is_large_result: bool = False
    batch: int = 0


def cut_into_stages(graph: Graph, *, on_gpu: bool) -> list[Stage]:
    """The stages, each after those that it reads."""
    nodes, results = graph.nodes, set(graph.results)
    levels, costs = _levels_and_costs(nodes)
    stored = set() if on_gpu else _broadcast_values(nodes)
    writes: dict[_Key, list[int]] = defaultdict(list)
    needed_by: dict[int, set[_Key]] = defaultdict(set)
    sums: Counter[_Key] = Counter()
    for position in reversed(range(len(nodes))):
        node, users = nodes[position], needed_by.pop(position, set())
        if node.op in REDUCTIONS:
            terms = nodes[node.args[0]]
            key = _Key((levels[node.args[0]], len(nodes)), terms.shape, terms.order, node.detail)
            if not on_gpu:
                key = key._replace(is_large_result=position in results and node.size > LARGE)
                sums[key] += 1
                key = key._replace(batch=(sums[key] - 1) // _MAX_SUMS)
            stored.add(position)
        elif position in stored or min(len(users), costs[position]) > _MAX_REPEATS:
            key = _Key((levels[position], position), node.shape, node.order)
            stored.add(position)
        elif position in results:
            key = _Key((len(nodes), 0), node.shape, node.order)
        else:
            key = None
        if key:
            writes[key].append(position)
            users = {key} if position in stored else users | {key}
        for arg in node.args:
            if costs[arg] > _MAX_REPEATS:
                needed_by[arg] |= users
    keys = sorted(writes, key=lambda key: key.when)
    return [_build(nodes, key, writes[key][::-1], stored) for key in keys]


def _levels_and_costs(nodes: Sequence[Node]) -> tuple[list[int], list[int]]:
    """For each node, the most reductions on a path to it, and its steps since the last of them."""
    levels: list[int] = []
    costs: list[int] = []
    for node in nodes:
        reduces = node.op in REDUCTIONS
        levels.append(max((levels[arg] for arg in node.args), default=0) + reduces)
        steps = 0 if reduces or not node.args else 1 + sum(costs[arg] for arg in node.args)
        costs.append(min(steps, _MAX_REPEATS + 1))
    return levels, costs


def _broadcast_values(nodes: Sequence[Node]) -> set[int]:
    """Computed values that a large op repeats, and that are better computed once."""
    return {
        arg
        for node in nodes
        if node.size >= LARGE
        for arg in node.args
        if nodes[arg].args and nodes[arg].op != BROADCAST and 4 * nodes[arg].size <= node.size
    }


def _build(nodes: Sequence[Node], key: _Key, writes: list[int], stored: set[int]) -> Stage:
    builder = ProgramBuilder()
    steps: dict[int, int] = {}
    step_nodes: list[int] = []
    roots = writes if key.axes is None else [nodes[write].args[0] for write in writes]
    own = set(writes)
    # Depth first, so that few values are live at once.
    pending = roots[::-1]
    while pending:
        position = pending.pop()
        if position in steps:
            continue
        node = nodes[position]
        is_read = position in stored and position not in own
        args = () if is_read else node.args
        if missing := [arg for arg in args if arg not in steps]:
            pending += [position, *missing[::-1]]
        elif node.op == BROADCAST and not is_read:
            steps[position] = steps[args[0]]
        else:
            op: Any = INPUT if is_read else node.op
            steps[position] = builder.add(Step(op, node.dtype, tuple(steps[arg] for arg in args)))
            step_nodes.append(position)
    outputs = [
        Output(steps[root])
        if key.axes is None
        else Output(steps[root], cast(Reduction, nodes[write].op), key.axes)
        for root, write in zip(roots, writes, strict=True)
    ]
    program = builder.finish(outputs)
    return Stage(program, key.shape, key.order, key.axes, tuple(step_nodes), tuple(writes))


def places(graph: Graph, stages: Sequence[Stage], leaves: int) -> dict[int, int]:
    """Where in a call's list of values each leaf is, and each written node after them."""
    written = (node for stage in stages for node in stage.writes)
    given = {at: node.detail for at, node in enumerate(graph.nodes) if node.op in LEAVES}
    return given | {node: place for place, node in enumerate(written, leaves)}


def last_read_by(reads: Sequence[Sequence[int]], keep: Sequence[int]) -> list[list[int]]:
    """For each pass, the places that can be emptied after it."""
    last = {place: index for index, places in enumerate(reads) for place in places}
    spent: list[list[int]] = [[] for _ in reads]
    for place in last.keys() - keep:
        spent[last[place]].append(place)
    return spent
