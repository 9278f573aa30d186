"""The record of what a formula's body does with its traced values.

`src/python/recorder` holds it, and has shortcuts for the commonest ops. They record what `apply`
would.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from nonan._fuse.constant import Constant, is_constant, zeros_after
from nonan._fuse.traced import Traced
from nonan._fuse.watch import Watch, overwritten_error
from nonan._ir.dtypes import WEAK, DType, as_ufuncs_take, require_supported, scalar_as
from nonan._ir.graph import Graph, Node, Zeros, nodes_of
from nonan._ir.operands import Opaque, as_array
from nonan._ir.ops import BROADCAST, VIEW, Op
from nonan._ir.promotion import Loop, resolve_call
from nonan._ir.shapes import Shape, broadcast
from nonan._nonan import TraceBase

_SCALARS = (bool, np.generic)


class Trace(TraceBase[Traced, Watch]):
    """The nodes of one call, and the value of each leaf."""

    __slots__ = ()

    #: What `argument` and `closed_over` take, and what makes that of an operand of any kind.
    plain_array: type = np.ndarray
    as_array = staticmethod(as_array)
    #: Whether a reader of the body may take its methods for those of tensors.
    is_pytorchs = False
    #: Whether some of its values stand for masked arrays.
    hides_masks = False

    def input(self, array: Any) -> Traced:
        """A leaf for what `as_array` returned."""
        if not isinstance(array, np.ndarray):
            value = self.opaque_input(array, array.dtype, array.shape)
            value._is_scalar = array._is_scalar
            return value
        value = self.host_input(array)
        if type(array) is Constant and is_constant(array):
            value.constant = array, ()
        return value

    def argument(self, array: Any) -> Traced:
        """As `input`. `watch_arguments` sees only to those on the host."""
        if type(array) is Opaque:  # Like a GPU array, it has a shape but no memory here.
            return self.opaque_input(array, array.values.dtype, array.values.shape)
        if not isinstance(array, np.ndarray):
            self._watch().borrow(array)
        return self.input(array)

    def other_argument(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        """What the body gets for one that is neither an array nor one of Python's containers."""
        return value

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
        return self._record_call(op, *resolve_call(op, operands, dtype, casting))

    def _record_call(self, op: Op, loop: Loop, operands: Sequence[Any]) -> Traced:
        lineage = hash((op, *(it.lineage if type(it) is Traced else id(it) for it in operands)))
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

    def reduction_dtype(self, op: Op, terms: DType) -> DType | None:
        """None for NumPy's choice."""
        return None

    def statistic(self, record: Callable[[Sequence[Any]], Any], operands: Sequence[Any]) -> Any:
        """`record` follows NumPy's rules of promotion."""
        return record(operands)

    def node_like(self, node: Node, operands: Sequence[Traced]) -> Traced:
        """Records a node of another graph, on operands of the shapes and dtypes that it had."""
        op, dtype, shape, _, detail, _ = node
        if op is VIEW:
            return operands[0]._move(*detail)
        args = list(map(self.node_of, operands))
        return self.record(op, dtype, shape, args, detail if op.reduction else (), 0)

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
        return Graph(nodes_of(recorded), tuple(results))


#: The trace that is to be differentiated, in which each statistic is recorded as one op.
whole_trace: ContextVar[Trace | None] = ContextVar("whole_trace", default=None)
