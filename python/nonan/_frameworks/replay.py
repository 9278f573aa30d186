"""Runs a formula with a framework's own ops."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from nonan._frameworks.portable import portable
from nonan._grad.formula import Formula
from nonan._ir.dtypes import DType
from nonan._ir.graph import Node
from nonan._ir.ops import BROADCAST, CAST, VIEW, Foreign
from nonan._ir.shapes import Shape
from nonan._ir.views import Reshape, Selection


class Replayer(ABC):
    #: What messages call the framework.
    name: str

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

    def run(self, formula: Formula, inputs: Sequence[Any]) -> list[Any]:
        plain = portable(formula)
        values = [*inputs, *map(self.literal, plain.literals)]
        last_reads = {arg: at for at, node in enumerate(plain.nodes) for arg in node.args}
        last_reads |= dict.fromkeys(plain.results, len(plain.nodes))
        for position, node in enumerate(plain.nodes[len(values) :], len(values)):
            values.append(self.cast(self._step(node, [values[it] for it in node.args]), node.dtype))
            for arg in node.args:
                if last_reads[arg] == position:
                    values[arg] = None
        return [values[it] for it in plain.results]

    def _step(self, node: Node, operands: list[Any]) -> Any:
        op, x = node.op, operands[0]
        if op is CAST:
            return x
        if op is BROADCAST:
            return self.broadcast(x, node.shape)
        if op is VIEW:
            return self._moved(x, *node.detail).reshape(node.shape)
        if op.reduction:
            return (self.reduce(op.name, x, node.detail) if node.detail else x).reshape(node.shape)
        name = op.name
        if isinstance(op, Foreign):
            is_numpys = not op.is_stranger and op.ufunc.nout == 1
            name = op.counterpart.name if op.counterpart else name if is_numpys else ""
        if not (name and (function := self.function(name))):
            raise TypeError(
                f"{self.name} has no op that nonan can run in place of {op}; apply it before the "
                "formula, or write it with other ops"
            )
        return function(*operands)

    def _moved(self, x: Any, move: Selection | Reshape) -> Any:
        """But for the axes of length 1."""
        if isinstance(move, Reshape):
            return x
        kept = [axis for axis in move.axes if axis is not None]
        dropped = [axis for axis in range(len(move.source)) if axis not in kept]
        return self.select(x, move.picks, kept + dropped)
