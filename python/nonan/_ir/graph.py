"""A formula as a list of nodes, each after its operands."""

import enum
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nonan import _nonan
from nonan._ir.dtypes import DType
from nonan._ir.ops import INPUT, LITERAL, SCALAR, SIZE, Op
from nonan._ir.shapes import Order, Shape

#: Measured for a node, with its tuples and its share of what is made of it for a back end.
BYTES_OF_A_NODE = 512


class Zeros(enum.IntEnum):
    """Where a constant is zero."""

    EVERYWHERE = _nonan.ZERO_EVERYWHERE
    NOWHERE = _nonan.ZERO_NOWHERE
    IN_PLACES = enum.auto()


class Params(Mapping[str, Any]):
    """The named parameters of a node. They cannot change, so that a node can be hashed."""

    __slots__ = ("_hash", "_items")

    def __init__(self, **items: Any) -> None:
        self._items, self._hash = items, hash(frozenset(items.items()))

    def __getitem__(self, name: str) -> Any:
        return self._items[name]

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Params) and self._items == other._items

    def __reduce__(self) -> tuple[Any, ...]:
        """For dask's workers, where strings have other hashes."""
        return partial(Params, **self._items), ()

    def __repr__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._items.items())

    def replace(self, **changes: Any) -> "Params":
        return Params(**{**self._items, **changes})


NO_PARAMS = Params()


class Node(NamedTuple):
    """`op` on the earlier nodes at `args`, which have exactly the dtypes that it works in.

    ==================  ==========================================================================
    op                  its parameters
    ==================  ==========================================================================
    input, scalar       `index`, its place among the graph's inputs
    literal             `value`, its bytes
    size                `lengths`, whose product it is; they change with the graph's lengths
    view                `moves`
    add_at              `selection`, the part of its first operand to which the second is added
    gather              `along`, the axes of its first operand that the others index
    scatter_add         `along`, the axes of its result that they index
    concatenate         `axis`
    matmul              `zero_wins`; and `is_chain`, for a product of the chain rule
    a reduction         `axes`; for a statistic or a state, its options too, `by` or `window`
    a guarded function  `zeros`, if its guarded operand is a constant
    ==================  ==========================================================================

    A broadcast is its first operand in a shape at least as large. A second only lends its order.
    """

    op: Op
    dtype: DType
    shape: Shape
    args: tuple[int, ...] = ()
    params: Params = NO_PARAMS
    #: A trace gives this only for inputs; `rewrite` fills in the rest.
    order: Order = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_input(self) -> bool:
        return self.op is INPUT or self.op is SCALAR

    def value(self) -> NDArray[Any]:
        """Of a literal or a size."""
        if self.op is SIZE:
            return np.asarray(math.prod(self.params["lengths"]), self.dtype)
        return np.frombuffer(self.params["value"], self.dtype).reshape(self.shape)


def literal(value: NDArray[Any]) -> Node:
    return Node(LITERAL, value.dtype, value.shape, (), Params(value=value.tobytes()))


def as_inputs(nodes: Iterable[Node]) -> tuple[Node, ...]:
    return tuple(
        Node(SCALAR if op is SCALAR else INPUT, dtype, shape, (), Params(index=index), order)
        for index, (op, dtype, shape, _, _, order) in enumerate(nodes)
    )


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Graph:
    """It holds no data but its literals. Graphs are compared by identity."""

    #: One for each value that it is run on, whether a node still reads that or not.
    inputs: tuple[Node, ...]
    nodes: tuple[Node, ...]
    results: tuple[int, ...]
    #: The lengths that it depends on other than through its shapes, so that they may not change.
    pinned: frozenset[int] = frozenset()

    def __repr__(self) -> str:
        return f"<nonan formula of {len(self.nodes)} nodes>"

    @property
    def outputs(self) -> list[Node]:
        return [self.nodes[result] for result in self.results]

    @property
    def nbytes(self) -> int:
        values = (len(it.params["value"]) for it in self.nodes if it.op is LITERAL)
        return BYTES_OF_A_NODE * (len(self.inputs) + len(self.nodes)) + sum(values)
