"""The record of what a formula's body does with its traced values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nonan._fuse.constant import Constant, is_constant, zeros_after
from nonan._fuse.operands import as_array
from nonan._fuse.order import order_of_array
from nonan._fuse.traced import Traced
from nonan._fuse.watch import Watch
from nonan._ir.dtypes import WEAK, DType, as_ufuncs_take, scalar_as
from nonan._ir.graph import Node, Zeros
from nonan._ir.ops import BROADCAST, INPUT, SCALAR, WHERE, Kind, Op
from nonan._ir.promotion import KNOWN_LOOPS, resolve_call, type_of
from nonan._ir.shapes import Shape, broadcast

MAX_NODES = 100_000

#: Makes a `Node` from all its fields, three times as fast as its constructor.
_new = tuple.__new__

_SCALARS = (bool, np.generic)
_COMPARISON = Kind.COMPARISON
_NO_DTYPE = id(None)


class Trace:
    """The nodes of one call, and the value of each leaf."""

    __slots__ = ("_closed_over", "_limit", "_scalars", "nodes", "on_gpu", "values", "watch")

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.values: list[Any] = []
        self.on_gpu = False
        self.watch = Watch()
        self._limit = MAX_NODES
        # Both are keyed by identity, and hold the object so that no other takes its place.
        self._closed_over: dict[int, tuple[object, object, Traced]] = {}
        self._scalars: dict[tuple[int, int, DType], tuple[int, Any, object]] = {}

    def _append(self, fields: tuple[Any, ...]) -> int:
        position = len(self.nodes)
        if position >= self._limit:
            if self._limit:
                raise ValueError(f"a fused function may have at most {MAX_NODES:,} nodes")
            raise foreign_value_error()
        self.nodes.append(_new(Node, fields))
        return position

    def record(
        self, op: Op, dtype: DType, shape: Shape, args: tuple[int, ...], detail: Any, lineage: int
    ) -> Traced:
        position = self._append((op, dtype, shape, args, detail, None))
        return Traced(self, position, dtype, shape, lineage)

    def node_of(self, value: Traced) -> int:
        if value.trace is not self:
            raise foreign_value_error()
        if value.node < 0:
            raise TypeError(
                "a fused function cannot use a view of a value that has since been written to in "
                "place; take the view afterwards, or write `x = x + y`, not `x += y`"
            )
        return value.node

    def close(self) -> None:
        """Refuse further nodes, and let go of the arrays, which a stray value would keep alive."""
        self._limit, self.values = 0, []
        self._closed_over.clear()
        del self.watch

    def input(self, array: Any) -> Traced:
        """A leaf for what `as_array` returned."""
        order = None
        if not isinstance(array, np.ndarray):
            self.on_gpu = True
        elif array.ndim > 1 and not array.flags.c_contiguous:
            order = order_of_array(array)
        place, dtype, shape = len(self.values), array.dtype, array.shape
        position = self._append((INPUT, dtype, shape, (), place, order))
        self.values.append(array)
        value = Traced(self, position, dtype, shape, place)
        value.writable = False
        if not shape:
            value._is_scalar = getattr(array, "_is_scalar", False)
        if type(array) is Constant and is_constant(array):
            value.constant = array, ()
        return value

    def closed_over(self, operand: Any) -> Traced:
        """A leaf for something from outside, with the values that it has now."""
        if not self._limit:
            raise foreign_value_error()
        array = as_array(operand)
        state = self.watch.look_at(array)
        if known := self._closed_over.get(id(operand)):
            if known[1] == state:
                return known[2]
            self.watch.check(changed=self.values[self.nodes[known[2].node].detail])
        value = self.input(self.watch.keep(array, state))
        self._closed_over[id(operand)] = operand, state, value
        return value

    def operand(self, operand: Any) -> Any:
        """A scalar or a traced value."""
        if type(operand) in WEAK or isinstance(operand, (Traced, *_SCALARS)):
            return operand
        return self.closed_over(operand)

    def zeros(self, dtype: DType, shape: Shape) -> Traced:
        zero, *_ = self._scalar(False, dtype, 0, BROADCAST)
        return self.record(BROADCAST, dtype, shape, (zero,), None, 0)

    def apply_to_two(self, op: Op, x: Any, y: Any) -> Traced:
        """As `apply`, in a third of the time for like values that need no cast, as most are."""
        if type(x) is Traced and type(y) is Traced and (dtype := x._dtype) is y._dtype:
            known = KNOWN_LOOPS.get((op, "same_kind", _NO_DTYPE, id(dtype), id(dtype)))
            if (
                known
                and known[0][0][0] is dtype is known[0][0][1]
                and x._shape == y._shape
                and x.trace is self is y.trace
                and x.node | y.node >= 0
                and not (x.constant or y.constant)
            ):
                result = known[0][1]
                position = self._append((op, result, x._shape, (x.node, y.node), None, None))
                return Traced(self, position, result, x._shape, hash((op, x.lineage, y.lineage)))
        return self.apply(op, (x, y))

    def apply(
        self, op: Op, operands: Sequence[Any], dtype: Any = None, casting: Any = "same_kind"
    ) -> Traced:
        marks: list[object] = [op]
        key: list[object] = [op, casting, id(dtype)]
        for operand in operands:
            kind = type(operand)
            if kind is Traced:
                marks.append(operand.lineage)
                key.append(id(operand._dtype))
            elif kind in WEAK or isinstance(operand, _SCALARS):
                marks.append(id(operand))
                key.append(id(kind if kind in WEAK else type_of(operand)))
            else:
                return self.apply(op, list(map(self.operand, operands)), dtype, casting)
        known = KNOWN_LOOPS.get(tuple(key))
        if known and dtype is None and op is not WHERE and op.kind is not _COMPARISON:
            held_types, result = known[0]
        else:
            (held_types, result), operands = resolve_call(op, operands, dtype, casting)

        lineage = hash(tuple(marks))
        guarded = op.guard and op.guard[0]
        args: tuple[int, ...] = ()
        shape: Shape = ()
        zeros = None
        for operand in operands:
            held_as = held_types[len(args)]
            if type(operand) is not Traced:
                arg, value, _ = self._scalar(operand, held_as, lineage, op)
                if len(args) == guarded:
                    zeros = Zeros.NOWHERE if value else Zeros.EVERYWHERE
                args += (arg,)
                continue
            if operand.trace is not self or operand.node < 0:
                self.node_of(operand)  # raises
            if operand._dtype is not held_as and operand._dtype != held_as:
                operand = operand._cast(held_as)
            if operand.constant and len(args) == guarded:
                zeros = zeros_after(*operand.constant)
            if operand._shape != shape:
                shape = broadcast(shape, operand._shape) if shape else operand._shape
            args += (operand.node,)
        position = self._append((op, result, shape, args, zeros, None))
        return Traced(self, position, result, shape, lineage)

    def _scalar(self, scalar: Any, dtype: DType, user: int, op: Op) -> tuple[int, Any, object]:
        """A leaf, its value and the scalar, shared only by repeats of one op on one object.

        Sharing by value would give a new graph whenever two scalars happened to be equal.
        """
        key = user, id(scalar), dtype
        known = self._scalars.get(key)
        if known is None:
            value = scalar_as(as_ufuncs_take(scalar, dtype) if op.ufunc else scalar, dtype)
            position = self._append((SCALAR, dtype, (), (), len(self.values), None))
            self.values.append(value)
            known = self._scalars[key] = position, value, scalar
        return known


def foreign_value_error() -> TypeError:
    return TypeError(
        "a traced value was used outside the call of the fused function that made it; "
        "return it, or pass it to an inner fused function as an argument"
    )
