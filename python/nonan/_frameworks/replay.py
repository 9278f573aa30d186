"""Runs a formula with a framework's own ops."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from nonan._autodiff.pullbacks import Saves
from nonan._frameworks.broadcasts import with_late_broadcasts
from nonan._frameworks.formula import Formula
from nonan._frameworks.portable import portable
from nonan._frameworks.products import matmul
from nonan._frameworks.windows import in_windows
from nonan._ir.dtypes import DType
from nonan._ir.gathers import key_of
from nonan._ir.graph import Node
from nonan._ir.ops import (
    ADD_AT,
    ARANGE,
    BROADCAST,
    BY_GROUPS,
    CAST,
    CONCATENATE,
    GATHER,
    IN_WINDOWS,
    MATMUL,
    SCATTER_ADD,
    SIZE,
    VIEW,
    Foreign,
)
from nonan._ir.resize import renumbering
from nonan._ir.shapes import Shape
from nonan._ir.views import Reshape, Selection
from nonan._trace.interpreter import interpret


class Pick(NamedTuple):
    """A slice, whose bounds may be symbols. The step is positive."""

    start: Any
    stop: Any
    step: int
    is_reversed: bool


class Replayer(ABC):
    """The shapes that its methods are given may have symbols in them."""

    #: What messages call the framework.
    name: str
    #: Its functions, by the names that NumPy and the table of ops give them.
    xp: SimpleNamespace

    def __init__(self, formula: Formula, saves: Saves | None = None) -> None:
        """`saves` tells the statistics that are left to the framework's own fused ops."""
        self._graph = with_late_broadcasts(portable(formula.graph, saves))
        self._lengths = renumbering(formula.by_stand_in())

    @abstractmethod
    def literal(self, value: NDArray[Any]) -> Any: ...

    @abstractmethod
    def size(self, count: Any, dtype: DType) -> Any: ...

    @abstractmethod
    def cast(self, x: Any, dtype: DType) -> Any: ...

    @abstractmethod
    def select(self, x: Any, picks: Sequence[Pick | None], order: Sequence[int]) -> Any:
        """These indices along each axis, or all, and then the axes in this order."""

    @abstractmethod
    def add_at(self, total: Any, picks: Sequence[Pick | None], part: Any) -> Any:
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
    def scatter_add(self, shape: Shape, key: tuple[Any, ...], values: Any, is_wide: bool) -> Any:
        """The transpose of `gather`; if wide, in as wide a dtype as the device has."""

    def sum_by_groups(self, shape: Shape, key: tuple[Any, ...], values: Any) -> Any:
        """As `scatter_add`, where a place may get most of the values."""
        return self.scatter_add(shape, key, values, True)

    @abstractmethod
    def scatter_max(self, shape: Shape, key: tuple[Any, ...], values: Any) -> Any:
        """As `scatter_add`, but the greatest value in each place, or `-inf`."""

    @abstractmethod
    def unless_nan(self, a: Any, b: Any, otherwise: Callable[[], Any]) -> Any:
        """`a @ b` if it is seen to have no NaN, or else the other."""

    @abstractmethod
    def fixed(self, length: Any) -> int:
        """A length as a number, though it may be a symbol."""

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        return interpret(self._graph, inputs, self._evaluate)

    def _evaluate(self, node: Node, operands: list[Any]) -> Any:
        if node.op is SIZE:
            return self.size(math.prod(self._lengths(node.params["lengths"])), node.dtype)
        if not operands:
            return self.literal(node.value())
        return self.cast(self._step(node, operands), node.dtype)

    def _step(self, node: Node, operands: list[Any]) -> Any:
        op, x, shape = node.op, operands[0], self._lengths(node.shape)
        if op is ADD_AT:
            return self.add_at(x, self._picks(node.params["selection"]), operands[1])
        if op is GATHER:
            return self.gather(x, self._key(tuple(x.shape), node.params["along"], operands[1:]))
        if op is SCATTER_ADD:
            along = node.params["along"]
            if "of_groups" in node.params:
                return self.sum_by_groups(shape, self._key(shape, along, operands[1:]), x)
            # Along the other axes each place is met once.
            shared = (n for at, n in enumerate(x.shape) if at in along or node.shape[at] == 1)
            has_repeats = any(type(n) is not int or n > 1 for n in shared)
            return self.scatter_add(shape, self._key(shape, along, operands[1:]), x, has_repeats)
        if op is BY_GROUPS:
            return self._greatest(shape, node.params["axes"][:1], x, operands[1])
        if op is IN_WINDOWS:
            return in_windows(self, node, operands)
        if op is MATMUL:
            return matmul(self, node, *operands)
        if op is CONCATENATE:
            return self.xp.concatenate(operands, node.params["axis"])
        if op is ARANGE:
            return self.arange(*shape)
        if op is CAST:
            return x
        if op is BROADCAST:
            return self.xp.broadcast_to(x, shape)
        if op is VIEW:
            (move,) = node.params["moves"]
            return x.reshape(shape) if isinstance(move, Reshape) else self._selected(x, move)
        if op.reduction:
            axes, reduce = node.params["axes"], getattr(self.xp, op.name)
            return reduce(x, axes, keepdims=len(shape) == x.ndim) if axes else x
        name = op.name
        if isinstance(op, Foreign):
            is_numpys = not op.is_external and op.ufunc.nout == 1
            name = op.counterpart.name if op.counterpart else name if is_numpys else ""
        if (function := getattr(self.xp, name, None)) is None:
            raise TypeError(
                f"{self.name} has no op that nonan can run in place of {op}; apply it before the "
                "formula, or write it with other ops"
            )
        return function(*operands)

    def _greatest(self, shape: Shape, along: Sequence[int], values: Any, codes: Any) -> Any:
        codes = codes[(None,) * (values.ndim - codes.ndim)]
        key = self._key(shape, along, [self.xp.where(codes < 0, 0, codes)])
        return self.scatter_max(shape, key, self.xp.where(codes < 0, -math.inf, values))

    def _key(self, shape: Shape, along: Sequence[int], given: Sequence[Any]) -> tuple[Any, ...]:
        indices = [self.index(it, shape[axis]) for axis, it in zip(along, given, strict=True)]
        return key_of(shape, along, indices, self.arange)

    def _selected(self, x: Any, move: Selection) -> Any:
        kept = [axis for axis in move.axes if axis is not None]
        dropped = [axis for axis in range(len(move.source)) if axis not in kept]
        x = self.select(x, self._picks(move), kept + dropped)
        if not dropped and len(kept) == len(move.axes):
            return x
        # In the framework's own terms, as it cannot always tell that ours are the same.
        lengths = iter(x.shape)
        return x.reshape([1 if axis is None else next(lengths) for axis in move.axes])

    def _picks(self, selection: Selection) -> list[Pick | None]:
        def picked(pick: range) -> Pick:
            start, count = self._lengths((pick.start, len(pick)))
            last = start + (count - 1) * pick.step
            low, high = (start, last) if pick.step > 0 else (last, start)
            return Pick(low, high + 1, abs(pick.step), pick.step < 0)

        pairs = zip(selection.picks, selection.source, strict=True)
        return [None if it == range(length) else picked(it) for it, length in pairs]
