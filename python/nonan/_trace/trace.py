"""The record of what a formula's body does with its traced values.

`src/python/trace` holds it, and has shortcuts for the commonest ops. They record what `apply`
would.
"""

import enum
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nonan._array.operands import Opaque, as_array
from nonan._ir.dtypes import WEAK, DType, as_ufuncs_take, require_supported, scalar_as
from nonan._ir.graph import NO_PARAMS, Graph, Node, Params, Zeros
from nonan._ir.ops import ADD_AT, BROADCAST, INPUT, SCALAR, SIZE, VIEW, Op
from nonan._ir.promotion import Loop, resolve_call
from nonan._ir.shapes import Shape, broadcast
from nonan._ir.views import move_of
from nonan._nonan import TraceBase
from nonan._trace.constant import Constant, is_constant, zeros_after
from nonan._trace.traced import Traced
from nonan._trace.watch import Watch, overwritten_error

_SCALARS = (bool, np.generic)

#: The parameters that the recorder keeps as numbers, in which lengths play no part.
_NUMBERED = ("axes", "zeros", "moves", "selection")


class Purpose(enum.IntEnum):
    """What is to be made of a trace, and so kept for it."""

    VALUE = 0
    GRADIENT = enum.auto()
    VALUE_AND_GRADIENT = enum.auto()
    GRAPH = enum.auto()


class _Bound(NamedTuple):
    """An op with its other parameters. The recorder knows it by its identity."""

    op: Op
    params: Params


_bound = lru_cache(maxsize=4096)(_Bound)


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
    #: If its lengths stand in for a compiler's symbols, what translates between the two.
    probe: Any = None
    #: `Traced.constant` of a value that is none. The recorder's shortcuts take only None.
    no_constant: Any = None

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

    def number(self, value: Any, dtype: DType) -> Traced:
        # A view has an identity of its own, and so is shared with no other scalar.
        held = scalar_as(value, dtype)
        return self.value_at(self.scalar(0, held[...], dtype, held))

    def size_of(self, shape: Shape, axes: Sequence[int], dtype: DType) -> Traced:
        """The number of elements along these axes, which follows the lengths of a plan."""
        lengths = tuple(shape[axis] for axis in axes)
        return self.node_like(Node(SIZE, dtype, (), (), Params(lengths=lengths)), [])

    def greatest(self, integers: Traced) -> int | None:
        """Of some that are not empty, if they are an argument whose values can be seen."""
        node = self.graph().nodes[self.node_of(integers)]
        return self._greatest(self.values()[node.params["index"]]) if node.is_input else None

    def _greatest(self, leaf: Any) -> int | None:
        return None if type(leaf) is Opaque else int(leaf.max())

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

    def common_dtype(self, arrays: Sequence[Traced]) -> DType | None:
        """Of arrays that are joined. None for NumPy's choice."""
        return None

    def note_view(self, view: Traced, source: Traced) -> None:
        """For a framework in which a view inherits more than the dtype."""

    def note_power(self, value: Any) -> Any:
        """Returns what `**` gave, which `np.ma` treats otherwise than the ufuncs."""
        return value

    def statistic(self, record: Callable[[Sequence[Any]], Any], operands: Sequence[Any]) -> Any:
        """`record` follows NumPy's rules of promotion."""
        return record(operands)

    def node_like(self, node: Node, operands: Sequence[Traced]) -> Traced:
        """Records a node's op, dtype, shape and parameters on these operands."""
        op, dtype, shape, _, params, _ = node
        if op is VIEW:
            return operands[0]._move(*params["moves"])
        numbers = params.get("axes", [params["zeros"]] if "zeros" in params else ())
        numbers = params["selection"].numbers() if op is ADD_AT else numbers
        others = {name: value for name, value in params.items() if name not in _NUMBERED}
        named = _bound(op, Params(**others)) if others else op
        lineage = hash((named, *(it.lineage for it in operands)))
        return self.record(named, dtype, shape, list(map(self.node_of, operands)), numbers, lineage)

    def end(self, results: Sequence[Traced], purpose: Purpose = Purpose.VALUE) -> None:
        """Seals the record, unless something is wrong with it."""
        if self.watch:
            self.watch.check()
        if (obstacle := self.seal(results, purpose)) is not None:
            if isinstance(obstacle, np.ndarray):
                raise overwritten_error(obstacle)
            require_supported(obstacle)

    def graph(self) -> Graph:
        """Every node so far, with no results until the record has been ended."""
        recorded, results, pinned = self.contents()
        nodes = tuple(nodes_of(recorded))
        inputs = tuple(node for node in nodes if node.is_input)
        return Graph(inputs, nodes, tuple(results), frozenset(pinned))


def nodes_of(recorded: Sequence[tuple[Any, DType, Shape, Any, Any]]) -> Iterator[Node]:
    """From what `contents` gives."""
    indices = itertools.count()
    for named, dtype, shape, args, numbers in recorded:
        op, params = named if isinstance(named, _Bound) else (named, NO_PARAMS)
        order = None
        if op is INPUT or op is SCALAR:
            params, order = Params(index=next(indices)), numbers or None
        elif op is VIEW:
            params = Params(moves=(move_of(numbers, recorded[args[0]][2], shape),))
        elif op is ADD_AT:
            params = Params(selection=move_of(numbers, shape, recorded[args[1]][2]))
        elif op.has_axes:
            params = params.replace(axes=numbers)
        elif numbers:
            params = Params(zeros=Zeros(*numbers))
        yield Node(op, dtype, shape, args, params, order)


#: The trace that is to be differentiated. Formulas that are called meanwhile become part of it.
differentiated_trace: ContextVar[Trace | None] = ContextVar("differentiated_trace", default=None)
