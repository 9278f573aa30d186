"""A formula as a list of nodes, each after its operands. Holding no data, it can key a cache."""

import enum
import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from nonan._ir.dtypes import DType
from nonan._ir.ops import VIEW, Kind, Op
from nonan._ir.shapes import Order, Shape
from nonan._ir.views import move_of


class Zeros(enum.IntEnum):
    """Where a constant is zero. The recorder knows these numbers."""

    EVERYWHERE = 1
    NOWHERE = 2
    IN_PLACES = 3


class Node(NamedTuple):
    """`op` on the earlier nodes at `args`, which have exactly the dtypes that it works in.

    A broadcast is its first operand in a shape at least as large. A second only lends its order.
    """

    op: Op
    dtype: DType
    shape: Shape
    args: tuple[int, ...] = ()
    #: For a leaf, its place among the call's values; for a reduction, its axes; for a view, its
    #: moves; for a guarded function, the `Zeros` of its guarded operand if that is a constant.
    detail: Any = None
    #: A trace gives this only for inputs; `rewrite` fills in the rest.
    order: Order = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Graph(NamedTuple):
    nodes: tuple[Node, ...]
    results: tuple[int, ...]

    @property
    def leaves(self) -> int:
        return sum(node.op.kind is Kind.LEAF for node in self.nodes)


def nodes_of(recorded: Iterable[tuple[Op, DType, Shape, Any, Any]]) -> tuple[Node, ...]:
    """From the recorder's form of them, in which each detail is some numbers."""
    nodes: list[Node] = []
    places = itertools.count()
    for op, dtype, shape, args, numbers in recorded:
        if op.kind is Kind.LEAF:
            nodes.append(Node(op, dtype, shape, args, next(places), numbers or None))
        elif op is VIEW:
            move = move_of(numbers, nodes[args[0]].shape, shape)
            nodes.append(Node(op, dtype, shape, args, (move,)))
        elif op.reduction:
            nodes.append(Node(op, dtype, shape, args, numbers))
        else:
            nodes.append(Node(op, dtype, shape, args, Zeros(*numbers) if numbers else None))
    return tuple(nodes)
