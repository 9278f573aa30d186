"""The order of axes in memory, which a formula follows as NumPy's ``order="K"`` does.

It decides how a stage is walked, and so the last bit of a sum. It is therefore taken from the graph
as traced, where no rewrite can have dropped an input.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from nonan._fuse.graph import REDUCTIONS, Node, Order


def order_of_array(array: NDArray[Any]) -> Order:
    """Axes that do not move through memory stay where they are."""
    moving = [axis for axis, n in enumerate(array.shape) if n > 1 and array.strides[axis]]
    by_stride = sorted(moving, key=lambda axis: -abs(array.strides[axis]))
    moved = dict(zip(moving, by_stride, strict=True))
    return _unless_c(moved.get(axis, axis) for axis in range(array.ndim))


def order_of_node(node: Node, operands: Sequence[Node]) -> Order:
    """The order of the largest operand, and of equals one that is not C's."""
    if not any(operand.order for operand in operands):
        return node.order
    leader = max(operands, key=lambda operand: (operand.size, operand.order is not None))
    if leader.order is None:
        return None
    added = len(node.shape) - len(leader.shape)
    if node.op in REDUCTIONS and added:
        kept = [axis for axis in range(len(leader.shape)) if axis not in node.detail]
        return _unless_c(kept.index(axis) for axis in leader.order if axis in kept)
    return (*range(added), *(axis + added for axis in leader.order))


def _unless_c(axes: Iterable[int]) -> Order:
    order = tuple(axes)
    return None if order == tuple(range(len(order))) else order
