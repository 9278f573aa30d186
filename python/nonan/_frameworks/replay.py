"""Runs a formula with a framework's own ops."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from nonan._frameworks.portable import portable
from nonan._ir.dtypes import DType
from nonan._ir.gathers import key_of
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import (
    ADD_AT,
    ARANGE,
    BROADCAST,
    CAST,
    CONCATENATE,
    GATHER,
    SCATTER_ADD,
    VIEW,
    Foreign,
)
from nonan._ir.shapes import Shape
from nonan._ir.views import Reshape, Selection
from nonan._trace.interpreter import interpret


class Replayer(ABC):
    #: What messages call the framework.
    name: str

    @staticmethod
    def fused_op(node: Node) -> Callable[..., Any] | None:
        """What gives the node's value from the node and its operands, by the framework's own."""
        return None

    @abstractmethod
    def function(self, name: str) -> Callable[..., Any] | None:
        """What does the same as the element-wise op of this name."""

    @abstractmethod
    def literal(self, value: NDArray[Any]) -> Any: ...

    @abstractmethod
    def cast(self, x: Any, dtype: DType) -> Any: ...

    @abstractmethod
    def broadcast(self, x: Any, shape: Shape) -> Any: ...

    @abstractmethod
    def select(self, x: Any, picks: Sequence[range], order: Sequence[int]) -> Any:
        """These indices along each axis, and then the axes in this order."""

    @abstractmethod
    def reduce(self, name: str, x: Any, axes: tuple[int, ...]) -> Any:
        """Over at least one axis."""

    @abstractmethod
    def add_at(self, total: Any, picks: Sequence[range], part: Any) -> Any:
        """The picks rise."""

    @abstractmethod
    def arange(self, length: int) -> Any: ...

    @abstractmethod
    def index(self, x: Any, length: int) -> Any:
        """Integers of any dtype as indices of an axis. Those out of range must stay so."""

    @abstractmethod
    def gather(self, x: Any, key: tuple[Any, ...]) -> Any:
        """`x[key]`, where whole slices come first, and then arrays."""

    @abstractmethod
    def scatter_add(self, shape: Shape, key: tuple[Any, ...], values: Any) -> Any:
        """The transpose of `gather`, in as wide a dtype as the device has."""

    @abstractmethod
    def concatenate(self, parts: Sequence[Any], axis: int) -> Any: ...

    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        return interpret(portable(graph, self.fused_op), inputs, self._evaluate)

    def _evaluate(self, node: Node, operands: list[Any]) -> Any:
        return (
            self.cast(self._step(node, operands), node.dtype)
            if operands
            else self.literal(node.value())
        )

    def _step(self, node: Node, operands: list[Any]) -> Any:
        op, x = node.op, operands[0]
        if fused := self.fused_op(node):
            return fused(node, *operands)
        if op is ADD_AT:
            return self.add_at(x, node.params["selection"].picks, operands[1])
        if op is GATHER:
            return self.gather(x, self._key(tuple(x.shape), node.params["along"], operands[1:]))
        if op is SCATTER_ADD:
            key = self._key(node.shape, node.params["along"], operands[1:])
            return self.scatter_add(node.shape, key, x)
        if op is CONCATENATE:
            return self.concatenate(operands, node.params["axis"])
        if op is ARANGE:
            return self.arange(*node.shape)
        if op is CAST:
            return x
        if op is BROADCAST:
            return self.broadcast(x, node.shape)
        if op is VIEW:
            return self._moved(x, *node.params["moves"]).reshape(node.shape)
        if op.reduction:
            axes = node.params["axes"]
            return (self.reduce(op.name, x, axes) if axes else x).reshape(node.shape)
        name = op.name
        if isinstance(op, Foreign):
            is_numpys = not op.is_external and op.ufunc.nout == 1
            name = op.counterpart.name if op.counterpart else name if is_numpys else ""
        if not (name and (function := self.function(name))):
            raise TypeError(
                f"{self.name} has no op that nonan can run in place of {op}; apply it before the "
                "formula, or write it with other ops"
            )
        return function(*operands)

    def _key(self, shape: Shape, along: Sequence[int], given: Sequence[Any]) -> tuple[Any, ...]:
        indices = [self.index(it, shape[axis]) for axis, it in zip(along, given, strict=True)]
        return key_of(shape, along, indices, self.arange)

    def _moved(self, x: Any, move: Selection | Reshape) -> Any:
        """But for the axes of length 1."""
        if isinstance(move, Reshape):
            return x
        kept = [axis for axis in move.axes if axis is not None]
        dropped = [axis for axis in range(len(move.source)) if axis not in kept]
        return self.select(x, move.picks, kept + dropped)
