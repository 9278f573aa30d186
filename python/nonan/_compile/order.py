"""The order of axes in memory, which a formula follows as NumPy's ``order="K"`` does.

It decides how a stage is walked, and so the last bit of a sum. It is therefore taken from the graph
as traced, where no rewrite can have dropped an input.
"""

from collections.abc import Iterable, Sequence

from nonan._ir.graph import Node
from nonan._ir.ops import VIEW, Kind
from nonan._ir.shapes import Order
from nonan._ir.views import Selection, View


def order_of_view(order: Order, view: View) -> Order:
    for move in view:
        if not isinstance(move, Selection):
            order = None
            continue
        outer_first = order or range(len(move.source))
        long_axes = [(at, it) for at, it in enumerate(move.axes) if it is not None]
        ranks = {at: outer_first.index(it) for at, it in long_axes if len(move.picks[it]) > 1}
        # The ranked axes change places among themselves.
        moved = dict(zip(ranks, sorted(ranks, key=ranks.__getitem__), strict=True))
        order = _unless_c(moved.get(axis, axis) for axis in range(len(move.axes)))
    return order


def order_of_node(node: Node, operands: Sequence[Node]) -> Order:
    """That of the operand with the most long axes, and of equals one that is not C's.

    Sizes play no part, since a plan serves many.
    """
    if node.op is VIEW:
        return order_of_view(operands[0].order, node.params["moves"])
    if node.op.kind is Kind.CALL:
        return None
    if not any(operand.order for operand in operands):
        return node.order
    leader = max(operands, key=lambda it: (len(it.shape) - it.shape.count(1), it.order is not None))
    if leader.order is None:
        return None
    rank = max(len(node.shape), *(len(it.shape) for it in operands))
    added = rank - len(leader.shape)
    order = (*range(added), *(axis + added for axis in leader.order))
    if rank == len(node.shape):
        return order
    kept = [axis for axis in range(rank) if axis not in node.params["axes"]]
    return _unless_c(kept.index(axis) for axis in order if axis in kept)


def _unless_c(axes: Iterable[int]) -> Order:
    order = tuple(axes)
    return None if order == tuple(range(len(order))) else order
