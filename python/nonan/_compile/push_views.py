"""Moves views towards the leaves, where they cost nothing: `(x * y)[1:]` is `x[1:] * y[1:]`.

A view stops at a reduction, and at a value that cannot or should not be computed in its new shape.
That value is then stored, and viewed in memory.
"""

from collections.abc import Sequence

from nonan._compile.order import order_of_view
from nonan._ir import views
from nonan._ir.graph import Graph, Node, Params
from nonan._ir.ops import VIEW, Kind
from nonan._ir.views import View

#: A value is computed anew for each way in which it is viewed, so these keep the work linear.
_MAX_VIEWS = 8
_MAX_MOVES = 4

#: For each view of a node, the views of its operands from which that is computed.
_Needs = dict[View, list[View]]


def push_views(graph: Graph) -> tuple[Graph, list[int]]:
    """Also returns, for each new node, the old one that it comes from."""
    nodes = graph.nodes
    wanted: list[dict[View, None]] = [{} for _ in nodes]
    needs: list[_Needs] = [{} for _ in nodes]
    # What a call reads is in memory anyway.
    stored = {arg for node in nodes if node.op.kind is Kind.CALL for arg in node.args}
    for result in graph.results:
        wanted[result][()] = None
    for position in reversed(range(len(nodes))):
        node = nodes[position]
        stops = position in stored and node.op is not VIEW
        needs[position] = (not stops and _passed_on(node, list(wanted[position]), nodes)) or {
            (): [node.params["moves"]] if node.op is VIEW else [()] * len(node.args)
        }
        for of_operands in needs[position].values():
            for arg, view in zip(node.args, of_operands, strict=True):
                wanted[arg][view] = None

    pushed: list[Node] = []
    origins: list[int] = []
    placed: list[dict[View, int]] = [{} for _ in nodes]

    def add(node: Node, view: View, origin: int) -> int:
        if view:
            node = node._replace(shape=view[-1].shape, order=order_of_view(node.order, view))
        pushed.append(node)
        origins.append(origin)
        return len(pushed) - 1

    for position, node in enumerate(nodes):
        own = placed[position]
        for view, of_operands in needs[position].items():
            args = tuple(placed[arg][it] for arg, it in zip(node.args, of_operands, strict=True))
            own[view] = (
                args[0] if node.op is VIEW else add(node._replace(args=args), view, position)
            )
        for view in wanted[position]:
            if view not in own:
                in_memory = node._replace(op=VIEW, args=(own[()],), params=Params(moves=view))
                own[view] = add(in_memory, view, position)
    results = tuple(placed[result][()] for result in graph.results)
    return Graph(graph.inputs, tuple(pushed), results), origins


def _passed_on(node: Node, wanted: Sequence[View], nodes: Sequence[Node]) -> _Needs | None:
    """None if the views stop at this node."""
    # A foreign op may cost any amount, and the stages may repeat it too.
    most = 1 if node.op.kind is Kind.FOREIGN else _MAX_VIEWS
    if not node.args or node.op.has_axes or node.op.kind is Kind.CALL or len(wanted) > most:
        return None
    needs: _Needs = {}
    for view in wanted:
        if node.op is VIEW:
            found: list[View | None] = [views.joined(views.joined((), node.params["moves"]), view)]
        else:
            found = [views.of_operand(view, nodes[arg].shape) for arg in node.args]
        needs[view] = [it for it in found if it is not None and len(it) <= _MAX_MOVES]
        if len(needs[view]) < len(found):
            return None
    return needs
