"""A formula as a list of nodes, each after its operands. Holding no data, it can key a cache."""

import enum
import math
from typing import Any, NamedTuple, TypeAlias

from nonan._expr.ops import DType, Op
from nonan._expr.program import INPUT, SCALAR

Shape: TypeAlias = tuple[int, ...]

#: The axes from the outermost in memory to the innermost; None for C order.
Order: TypeAlias = tuple[int, ...] | None

#: Its first operand in a shape at least as large. A second one only lends its order.
BROADCAST = "broadcast"

LEAVES = frozenset({INPUT, SCALAR})
REDUCTIONS = frozenset({"sum", "mean", "residual"})


class Zeros(enum.Enum):
    """Where a constant is zero."""

    EVERYWHERE = enum.auto()
    NOWHERE = enum.auto()
    IN_PLACES = enum.auto()


class Guard(NamedTuple):
    """Which operand a function compares with zero, and the op that it does otherwise."""

    operand: int
    unguarded: str


GUARDS: dict[Op, Guard] = {
    "mul_no_nan": Guard(1, "multiply"),
    "div_no_nan": Guard(1, "divide"),
    "div_or": Guard(1, "divide"),
    "reciprocal_no_nan": Guard(0, "divide"),
    "xdivy": Guard(0, "divide"),
    "xlogy": Guard(0, "times_log"),
    "xlog1py": Guard(0, "times_log1p"),
}


class Node(NamedTuple):
    """`op` on the earlier nodes at `args`, which have exactly the dtypes that it works in."""

    op: Op
    dtype: DType
    shape: Shape
    args: tuple[int, ...] = ()
    #: For a leaf, its place among the call's values; for a reduction, its axes; for a guarded
    #: function, the `Zeros` of its guarded operand if that is a constant.
    detail: Any = None
    #: A trace gives this only for inputs; `rewrite` fills in the rest.
    order: Order = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Graph(NamedTuple):
    nodes: tuple[Node, ...]
    results: tuple[int, ...]
