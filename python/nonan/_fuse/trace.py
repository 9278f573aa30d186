"""The record of what a formula's body does with its traced values."""

from collections.abc import Callable, Sequence
from functools import partial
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
from nonan._ir.promotion import resolve, resolve_call, type_of
from nonan._ir.shapes import Shape, broadcast

MAX_NODES = 100_000

#: Makes a `Node` from all its fields, three times as fast as its constructor.
_node: Callable[[tuple[Any, ...]], Node] = partial(tuple.__new__, Node)

_SCALARS = (bool, np.generic)
_COMPARISON = Kind.COMPARISON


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
        self.nodes.append(_node(fields))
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
        node = self.nodes[value.node]
        if node[2] != value.shape or (node[1] is not value.dtype and node[1] != value.dtype):
            raise TypeError(
                "a fused function cannot set a value's shape or dtype; use reshape or astype"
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
        zero, _ = self._scalar(False, dtype, 0, BROADCAST)
        return self.record(BROADCAST, dtype, shape, (zero,), None, 0)

    def apply(
        self, op: Op, operands: Sequence[Any], dtype: Any = None, casting: Any = "same_kind"
    ) -> Traced:
        types: list[Any] = []
        marks: list[object] = [op]
        for operand in operands:
            kind = type(operand)
            if kind is Traced:
                types.append(operand.dtype)
                marks.append(operand.lineage)
            elif kind in WEAK or isinstance(operand, _SCALARS):
                types.append(kind if kind in WEAK else type_of(operand))
                marks.append(id(operand))
            else:
                return self.apply(op, list(map(self.operand, operands)), dtype, casting)
        if (
            dtype is None
            and casting == "same_kind"
            and op is not WHERE
            and op.kind is not _COMPARISON
        ):
            held_types, result = resolve(op, types)
        else:
            (held_types, result), operands = resolve_call(op, operands, dtype, casting)

        lineage = hash(tuple(marks))
        guarded = op.guard and op.guard.operand
        args: list[int] = []
        shape: Shape = ()
        zeros = None
        for position, operand in enumerate(operands):
            held_as = held_types[position]
            if type(operand) is not Traced:
                arg, value = self._scalar(operand, held_as, lineage, op)
                if position == guarded:
                    zeros = Zeros.NOWHERE if value else Zeros.EVERYWHERE
                args.append(arg)
                continue
            if operand.dtype is not held_as and operand.dtype != held_as:
                operand = operand._cast(held_as)
            if operand.constant and position == guarded:
                zeros = zeros_after(*operand.constant)
            if operand.shape != shape:
                shape = broadcast(shape, operand.shape) if shape else operand.shape
            args.append(self.node_of(operand))
        position = self._append((op, result, shape, tuple(args), zeros, None))
        return Traced(self, position, result, shape, lineage)

    def _scalar(self, scalar: Any, dtype: DType, user: int, op: Op) -> tuple[int, Any]:
        """A leaf and its value, shared only between repeats of one op on the same object.

        Sharing by value would give a new graph whenever two scalars happened to be equal.
        """
        key = user, id(scalar), dtype
        known = self._scalars.get(key)
        if known is None:
            value = scalar_as(as_ufuncs_take(scalar, dtype) if op.ufunc else scalar, dtype)
            position = self._append((SCALAR, dtype, (), (), len(self.values), None))
            self.values.append(value)
            known = self._scalars[key] = position, value, scalar
        return known[:2]


def foreign_value_error() -> TypeError:
    return TypeError(
        "a traced value was used outside the call of the fused function that made it; "
        "return it, or pass it to an inner fused function as an argument"
    )
