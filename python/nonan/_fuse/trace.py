"""The record of what a formula's body does with its traced values.

`src/python/recorder` holds it, and has shortcuts for the commonest ops. They record what `apply`
would.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonan._fuse.constant import Constant, is_constant, zeros_after
from nonan._fuse.operands import Opaque, as_array
from nonan._fuse.traced import Traced
from nonan._fuse.watch import Watch, overwritten_error
from nonan._ir.dtypes import WEAK, DType, as_ufuncs_take, require_supported, scalar_as
from nonan._ir.graph import Graph, Node, Zeros
from nonan._ir.ops import BROADCAST, VIEW, Kind, Op
from nonan._ir.promotion import resolve_call
from nonan._ir.shapes import Shape, broadcast
from nonan._ir.views import move_of
from nonan._nonan import TraceBase

_SCALARS = (bool, np.generic)


class Trace(TraceBase[Traced, Watch]):
    """The nodes of one call, and the value of each leaf."""

    __slots__ = ()

    def input(self, array: Any) -> Traced:
        """A leaf for what `as_array` returned."""
        if not isinstance(array, np.ndarray):
            value = self.gpu_input(array, array.dtype, array.shape)
            value._is_scalar = array._is_scalar
            return value
        value = self.host_input(array)
        if type(array) is Constant and is_constant(array):
            value.constant = array, ()
        return value

    def argument(self, array: Any) -> Traced:
        """As `input`. `watch_arguments` sees only to those on the host."""
        if type(array) is Opaque:  # Like a GPU array, it has a shape but no memory here.
            return self.gpu_input(array, array.values.dtype, array.values.shape)
        if not isinstance(array, np.ndarray):
            self._watch().borrow(array)
        return self.input(array)

    def _watch(self) -> Watch:
        if self.watch is None:
            self.watch = Watch()
        return self.watch

    def closed_over(self, operand: Any) -> Traced:
        """A leaf for something from outside, with the values that it has now."""
        return self._watch().leaf_for(operand, as_array(operand), self.input)

    def operand(self, operand: Any) -> Any:
        """A scalar or a traced value."""
        if type(operand) in WEAK or isinstance(operand, (Traced, *_SCALARS)):
            return operand
        return self.closed_over(operand)

    def zeros(self, dtype: DType, shape: Shape) -> Traced:
        zero = self.scalar(0, False, dtype, scalar_as(False, dtype))
        return self.record(BROADCAST, dtype, shape, (zero,), (), 0)

    def apply(
        self, op: Op, operands: Sequence[Any], dtype: Any = None, casting: Any = "same_kind"
    ) -> Traced:
        operands = list(map(self.operand, operands))
        if op.id is not None and dtype is None and casting == "same_kind":
            result = self.shortcut(op.id, operands)
            if result is not None and result.trace is self:
                return result
        lineage = hash((op, *(it.lineage if type(it) is Traced else id(it) for it in operands)))
        loop, operands = resolve_call(op, operands, dtype, casting)
        guarded = op.guard and op.guard.operand
        args: list[int] = []
        shape: Shape = ()
        zeros: tuple[Zeros, ...] = ()
        for operand, held_as in zip(operands, loop.operands, strict=True):
            if type(operand) is not Traced:
                taken = as_ufuncs_take(operand, held_as) if op.ufunc else operand
                value = scalar_as(taken, held_as)
                if len(args) == guarded:
                    zeros = (Zeros.NOWHERE if value else Zeros.EVERYWHERE,)
                args.append(self.scalar(lineage, operand, held_as, value))
                continue
            node = self.node_of(operand)
            if operand.dtype != held_as:
                operand = operand._cast(held_as)
                node = self.node_of(operand)
            if operand.constant and len(args) == guarded:
                zeros = (zeros_after(*operand.constant),)
            shape = broadcast(shape, operand.shape)
            args.append(node)
        return self.record(op, loop.result, shape, args, zeros, lineage)

    def end(self, results: Sequence[Traced]) -> None:
        """Seals the record, unless something is wrong with it."""
        if self.watch:
            self.watch.check()
        if (obstacle := self.seal(results)) is not None:
            if isinstance(obstacle, np.ndarray):
                raise overwritten_error(obstacle)
            require_supported(obstacle)

    def graph(self) -> Graph:
        """Of a record that has been ended."""
        recorded, results = self.contents()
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
        return Graph(tuple(nodes), tuple(results))
