"""Cuts a rewritten graph into stages: sweeps over one index space, and calls.

An element-wise value is computed again by each stage that needs it, since that is cheaper than a
trip through memory, and takes none.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nonan._compile.order import order_of_node
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import BROADCAST, INPUT, SCALAR, VIEW, Foreign, Kind, Op
from nonan._ir.program import Output, Program, ProgramBuilder, Step
from nonan._ir.shapes import Order, Shape, broadcast_all
from nonan._nonan import LARGE, SHORTEST_SYMBOL

#: A value of more steps than this that more stages than this need is stored, which keeps the work
#: linear in the size of the graph.
_MAX_REPEATS = 8
#: A result of more steps than this is read by a reduction, as it is in memory anyway.
_CHEAP = 2
#: On the CPU each reduction has working memory of its own.
_MAX_SUMS = 8


class Stage(NamedTuple):
    program: Program
    shape: Shape
    order: Order
    #: What every output is reduced over; None if they are stored.
    axes: tuple[int, ...] | None
    #: The node that each step is, and that each output is.
    step_nodes: tuple[int, ...]
    writes: tuple[int, ...]
    #: The step that has each node's value.
    steps: dict[int, int]

    def is_cheap(self) -> bool:
        """Whether computing it for each element of a reader would still be linear."""
        steps = (step.op for step in self.program.steps if step.args)
        return self.axes is None and sum(map(_cost, steps)) <= _MAX_REPEATS

    @property
    def reads(self) -> list[int]:
        """The node of each step that has no operands: a leaf, a view, or an earlier output."""
        pairs = zip(self.program.steps, self.step_nodes, strict=True)
        return [node for step, node in pairs if not step.args]


class Call(NamedTuple):
    """A stage that runs one node's own kernel on whole arrays."""

    reads: tuple[int, ...]
    writes: tuple[int]


class _Key(NamedTuple):
    """What outputs that share a stage have in common. Stages run in the order of `when`."""

    when: tuple[int, ...]
    shape: Shape
    order: Order
    axes: tuple[int, ...] | None = None
    #: A large intermediate is kept from results, which must exist as a whole.
    is_large_result: bool = False
    batch: int = 0


def cut_into_stages(graph: Graph, *, on_gpu: bool) -> list[Stage | Call]:
    """The stages, each after those that it reads."""
    nodes, results = graph.nodes, set(graph.results)
    levels, costs = _levels_and_costs(nodes)
    in_memory = (it for it in nodes if it.op is VIEW or it.op.kind is Kind.CALL)
    stored = {arg for node in in_memory for arg in node.args}
    stored = {it for it in stored if nodes[it].args and nodes[it].op is not VIEW}
    #: For each node, the size of the largest stage that would compute it.
    extents = [0] * len(nodes)
    #: And whether the stage of a reduction would.
    is_reduced = [False] * len(nodes)
    writes: dict[_Key, list[int]] = defaultdict(list)
    needed_by: dict[int, set[_Key]] = defaultdict(set)
    sums: dict[_Key, dict[object, int]] = defaultdict(dict)
    readers: dict[int, list[int]] = defaultdict(list)
    for position in reversed(range(len(nodes))):
        node, users = nodes[position], needed_by.pop(position, set())
        for arg in node.args:
            readers[arg].append(position)
        if node.op is VIEW:
            stored.add(position)
            continue
        if node.op.kind is Kind.CALL:
            writes[_Key((levels[position], position, 1), node.shape, None)].append(position)
            stored.add(position)
            continue
        cost, extent = costs[position], extents[position]
        if node.op.has_axes:
            operands = [nodes[arg] for arg in node.args]
            terms = node._replace(shape=broadcast_all(it.shape for it in operands))
            order = order_of_node(terms._replace(order=None), operands)
            key = _Key((levels[position] - 1, len(nodes)), terms.shape, order, node.params["axes"])
            if not on_gpu:
                key = key._replace(is_large_result=position in results and node.size > LARGE)
                number = sums[key].setdefault(state_of(node) or position, len(sums[key]))
                key = key._replace(batch=number // _MAX_SUMS)
            stored.add(position)
        elif (
            position in stored
            or min(len(users), cost) > _MAX_REPEATS
            or _is_repeated(node, cost, extent, on_gpu)
            or (position in results and cost > _CHEAP and is_reduced[position])
        ):
            # What only one call reads is made just before it, so that few such are held at once.
            reader, *others = readers[position] or [position]
            due = position if others or nodes[reader].op.kind is not Kind.CALL else reader
            key = _Key((levels[due], due, 0, position), node.shape, node.order)
            stored.add(position)
        elif position in results:
            key = _Key((len(nodes), 0), node.shape, node.order)
        else:
            key = None
        if key:
            writes[key].append(position)
            users = {key} if position in stored else users | {key}
            extent = max(math.prod(key.shape), 0 if position in stored else extent)
        for arg in node.args:
            extents[arg] = max(extents[arg], extent)
            if costs[arg] > _MAX_REPEATS:
                needed_by[arg] |= users
            is_reduced[arg] |= node.op.has_axes or (is_reduced[position] and position not in stored)
    keys = sorted(writes, key=lambda key: key.when)
    return [_build(nodes, key, writes[key][::-1], stored) for key in keys]


def state_of(node: Node) -> object:
    """Equal for the nodes that are results of one state; None for other nodes."""
    is_state = node.op.kind is Kind.STATE
    return (node.op, node.args, node.params.replace(result=None)) if is_state else None


def _cost(op: Op) -> int:
    """A loop of unknown origin may take any time, and counts as many steps."""
    return _MAX_REPEATS + 1 if isinstance(op, Foreign) and op.is_external else 1


def _levels_and_costs(nodes: Sequence[Node]) -> tuple[list[int], list[int]]:
    """For each node, the most reductions on a path to it, and its steps since the last of them."""
    levels: list[int] = []
    costs: list[int] = []
    for node in nodes:
        reduces = node.op.has_axes
        levels.append(max((levels[arg] for arg in node.args), default=0) + reduces)
        steps = _cost(node.op) + sum(costs[arg] for arg in node.args)
        if reduces or node.op is VIEW or node.op.kind is Kind.CALL or not node.args:
            steps = 0
        costs.append(min(steps, _MAX_REPEATS + 1))
    return levels, costs


def _is_repeated(node: Node, cost: int, extent: int, on_gpu: bool) -> bool:
    """Whether a stage of `extent` elements would repeat a value that is better computed once."""
    is_worth_a_stage = cost > _MAX_REPEATS or (cost > 0 and extent >= LARGE and not on_gpu)
    is_small = 0 < SHORTEST_SYMBOL * node.size <= extent
    return is_worth_a_stage and is_small and node.op is not BROADCAST


def _build(nodes: Sequence[Node], key: _Key, writes: list[int], stored: set[int]) -> Stage | Call:
    if nodes[writes[0]].op.kind is Kind.CALL:
        return Call(nodes[writes[0]].args, (writes[0],))
    # The results of a state are written together.
    together: dict[object, list[int]] = defaultdict(list)
    for write in writes:
        together[state_of(nodes[write]) or write].append(write)
    writes = [write for group in together.values() for write in group]
    builder = ProgramBuilder()
    steps: dict[int, int] = {}
    step_nodes: list[int] = []
    roots = writes if key.axes is None else [arg for it in writes for arg in nodes[it].args]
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
        elif node.op is BROADCAST and not is_read:
            steps[position] = steps[args[0]]
        else:
            op = INPUT if is_read else node.op
            op = op if op.id is not None or args else INPUT if node.shape else SCALAR
            steps[position] = builder.add(Step(op, node.dtype, tuple(steps[arg] for arg in args)))
            step_nodes.append(position)

    def output(write: int) -> Output:
        if key.axes is None:
            return Output(steps[write])
        return Output(steps[nodes[write].args[0]], nodes[write].op, key.axes)

    program = builder.finish(map(output, writes))
    return Stage(program, key.shape, key.order, key.axes, tuple(step_nodes), tuple(writes), steps)
