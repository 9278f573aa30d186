"""The values that a formula's body sees, and the record of what it does with them."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np

from nonan._expr.operators import ArrayOperators
from nonan._expr.ops import (
    ADAPTING_SCALARS,
    FUNCTIONS,
    PLAIN_UFUNCS,
    DType,
    Op,
    ResultOf,
    name_of,
    resolve,
    resolve_call,
    type_of,
    ufunc_of,
)
from nonan._expr.program import CAST, INPUT, SCALAR, Reduction
from nonan._fuse.constant import Constant, is_constant, zeros_after
from nonan._fuse.graph import BROADCAST, GUARDS, Node, Shape, Zeros
from nonan._fuse.operands import as_array
from nonan._fuse.order import order_of_array

MAX_NODES = 100_000

#: What `ndarray.__pow__` calls for these Python scalars. The bits differ from `np.power`'s.
_POWERS: dict[tuple[type, object], np.ufunc] = {
    (int, 2): np.square,
    (int, -1): np.reciprocal,
    (float, 0.5): np.sqrt,
}

_broadcast_shapes = lru_cache(maxsize=256)(np.broadcast_shapes)

_NAMED_UFUNCS: dict[object, str] = {ufunc_of(name): name for name in FUNCTIONS | PLAIN_UFUNCS}
#: Makes a `Node` from all its fields, three times as fast as its constructor.
_node: Callable[[tuple[Any, ...]], Node] = partial(tuple.__new__, Node)


def _operators(op: str) -> tuple[Any, Any]:
    def forward(self: "Traced", other: Any) -> "Traced":
        return self.trace.apply(op, (self, other))

    def reflected(self: "Traced", other: Any) -> "Traced":
        return self.trace.apply(op, (other, self))

    return forward, reflected


class Traced(ArrayOperators):
    """An array inside a fused function: a shape and a dtype, but no values yet."""

    __slots__ = ("constant", "dtype", "fingerprint", "node", "shape", "trace", "writable")
    _DESCRIPTION = "traced values, inside a fused function"

    # Containers then leave their operators to us, and are refused by name.
    __array_priority__ = 1000.0
    __pandas_priority__ = 10_000

    def __init__(self, trace: "Trace", node: Node, fingerprint: int) -> None:
        self.trace = trace
        self.node = trace.record(node)
        self.dtype, self.shape = node[1], node[2]
        #: Equal for values that were computed alike. Nothing goes wrong if it is for others too.
        self.fingerprint = fingerprint
        #: The constant that this is, and the casts that it has been through.
        self.constant: tuple[Constant, tuple[DType, ...]] | None = None
        #: False if the memory that NumPy would write to is seen through something else too.
        self.writable = True

    # Shortcuts past NumPy's dispatch and `op_of`, which would double the time that a trace takes.
    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        op = _NAMED_UFUNCS.get(ufunc)
        if op is None or options or method != "__call__":
            return super().__array_ufunc__(ufunc, method, *inputs, **options)
        return self.trace.apply(op, inputs)

    def _apply(self, op: Op, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        if type(op) is not str:
            return self._apply_foreign(op, operands, options)
        if options:
            return self._apply_with_options(op, operands, options)
        if op == "real" and self.dtype.kind != "c":
            return self
        result = self.trace.apply(op, operands)
        if op in ("real", "imag"):
            self.writable = result.writable = False
        return result

    def _apply_foreign(self, op: Op, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        if not isinstance(op, np.ufunc):
            raise self._unsupported(f"{name_of(op)}, which is not a numpy.ufunc,")
        if op.nout == 1:
            return self._apply_with_options(op, operands, options)
        if options:
            raise self._unsupported(f"{op.__name__} with keywords")
        return tuple(self.trace.apply(ResultOf(op, which), operands) for which in range(op.nout))

    def _apply_with_options(
        self, op: Op, operands: Sequence[Any], options: Mapping[str, Any]
    ) -> "Traced":
        for keyword in options.keys() - {"out", "dtype", "casting"}:
            raise self._unsupported(f"the keyword {keyword!r} of {name_of(op)}")
        casting = options.get("casting", "same_kind")
        result = self.trace.apply(op, operands, options.get("dtype"), casting)
        (out,) = options.get("out", (None,))
        if out is None:
            return result
        if not isinstance(out, Traced) or not out.writable or out.trace is not self.trace:
            raise TypeError(
                "a fused function cannot write to an argument, to an array from outside, or to "
                "memory that .real or .imag shares; write `x = x + y`, not `x += y`"
            )
        # Where NumPy has a scalar, `+=` makes a new one.
        return out._become(result, casting) if out.shape else result

    def _become(self, value: "Traced", casting: Any) -> "Traced":
        if _broadcast_shapes(value.shape, self.shape) != self.shape:
            raise ValueError(f"cannot write a result of shape {value.shape} into {self.shape}")
        if not np.can_cast(value.dtype, self.dtype, casting):
            raise TypeError(f"cannot cast {value.dtype} to {self.dtype} by the rule {casting!r}")
        value = value.astype(self.dtype, copy=False).broadcast_against(self)
        self.node, self.fingerprint, self.constant = value.node, value.fingerprint, None
        return self

    def _derive(self, op: str, dtype: DType, shape: Shape, detail: Any = None) -> "Traced":
        node = _node((op, dtype, shape, (self.node,), detail, None))
        return Traced(self.trace, node, hash((op, self.fingerprint)))

    def _cast(self, dtype: DType) -> "Traced":
        source = self
        # Bytes are swapped in steps of their own.
        if not (self.dtype.isnative and dtype.isnative):
            for step in self.dtype.newbyteorder("="), dtype.newbyteorder("="):
                source = source._derive(CAST, step, self.shape)
        result = source._derive(CAST, dtype, self.shape)
        # NumPy's casts from floats to integers depend on the machine where they overflow.
        if self.constant and dtype.kind not in "iu":
            result.constant = self.constant[0], (*self.constant[1], dtype)
        return result

    def _reduce(
        self, reduction: Reduction, axes: tuple[int, ...], dtype: DType, keepdims: bool
    ) -> "Traced":
        dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
        terms = self if dtype == self.dtype else self._cast(dtype)
        return terms._derive(reduction, dtype, _reduced_shape(self.shape, axes, keepdims), axes)

    def broadcast_against(self, other: "Traced") -> "Traced":
        """These values in the shape and the order that an op on both would have."""
        shape = _broadcast_shapes(self.shape, other.shape)
        node = Node(BROADCAST, self.dtype, shape, (self.node, other.node))
        return Traced(self.trace, node, self.fingerprint)

    def _power(self, exponent: Any, **options: Any) -> Any:
        shortcut = _POWERS.get((type(exponent), exponent)) if np.isscalar(exponent) else None
        if shortcut is np.square or (shortcut and self.dtype.kind in "fc"):
            return shortcut(self, **options)
        return np.power(self, exponent, **options)

    def __pow__(self, exponent: Any, /) -> Any:
        return self._power(exponent)

    def __ipow__(self, exponent: Any, /) -> Any:
        return self._power(exponent, out=self)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a fused function cannot branch on a traced value, which is not computed yet; "
            "use np.where(condition, a, b), and & | ~ for `and`, `or` and `not`"
        )

    def _has_no_values(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "a traced value has no numbers until the fused function returns; use ufuncs, np.where, "
            "astype, sum and mean on it, and do the rest outside"
        )

    __array__ = __float__ = __int__ = __complex__ = __index__ = item = _has_no_values
    __getitem__ = __setitem__ = __iter__ = _has_no_values

    def __repr__(self) -> str:
        return f"<traced value shape={self.shape} dtype={self.dtype}>"


_WEAK = frozenset({int, float, complex})
_REAL_ONLY = frozenset({"minimum", "maximum"})
_GUARDED_OPERANDS = {op: guard.operand for op, guard in GUARDS.items()}


class Trace:
    """The nodes of one call, and the value of each leaf."""

    __slots__ = ("_closed_over", "_limit", "_scalars", "nodes", "on_gpu", "values")

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.values: list[Any] = []
        self.on_gpu = False
        self._limit = MAX_NODES
        # Both are keyed by identity, and hold the object so that no other takes its place.
        self._closed_over: dict[int, tuple[object, Traced]] = {}
        self._scalars: dict[tuple[int, int, DType], tuple[int, Any, object]] = {}

    def record(self, node: Node) -> int:
        position = len(self.nodes)
        if position >= self._limit:
            if self._limit:
                raise ValueError(f"a fused function may have at most {MAX_NODES:,} nodes")
            raise foreign_value_error()
        self.nodes.append(node)
        return position

    def close(self) -> None:
        """Refuse further nodes, and let go of the arrays, which a stray value would keep alive."""
        self._limit, self.values = 0, []
        self._closed_over.clear()

    def input(self, array: Any) -> Traced:
        """A leaf for what `as_array` returned."""
        order = None
        if not isinstance(array, np.ndarray):
            self.on_gpu = True
        elif array.ndim > 1 and not array.flags.c_contiguous:
            order = order_of_array(array)
        place = len(self.values)
        self.values.append(array)
        value = Traced(self, _node((INPUT, array.dtype, array.shape, (), place, order)), place)
        value.writable = False
        if type(array) is Constant and is_constant(array):
            value.constant = array, ()
        return value

    def apply(
        self, op: Op, operands: Sequence[Any], dtype: Any = None, casting: Any = "same_kind"
    ) -> Traced:
        types: list[Any] = []
        marks: list[object] = [op]
        for operand in operands:
            kind = type(operand)
            if kind is Traced:
                types.append(operand.dtype)
                marks.append(operand.fingerprint)
            elif kind in _WEAK or isinstance(operand, bool | np.generic):
                types.append(kind if kind in _WEAK else type_of(operand))
                marks.append(id(operand))
            else:
                return self.apply(op, list(map(self._operand, operands)), dtype, casting)
        if dtype is None and casting == "same_kind" and op not in ADAPTING_SCALARS:
            held_types, result = resolve(op, tuple(types))
        else:
            (held_types, result), operands = resolve_call(op, operands, dtype, casting)
        if op in _REAL_ONLY and result.kind == "c":
            raise TypeError(f"{op} is not defined for complex numbers")

        fingerprint = hash(tuple(marks))
        guarded = _GUARDED_OPERANDS.get(op)
        args: list[int] = []
        shape: Shape = ()
        zeros = None
        for position, operand in enumerate(operands):
            held_as = held_types[position]
            if type(operand) is not Traced:
                arg, value = self._scalar(operand, held_as, fingerprint)
                if position == guarded:
                    zeros = Zeros.NOWHERE if value else Zeros.EVERYWHERE
                args.append(arg)
                continue
            if operand.trace is not self:
                raise foreign_value_error()
            if operand.dtype is not held_as and operand.dtype != held_as:
                operand = operand._cast(held_as)
            if operand.constant and position == guarded:
                zeros = zeros_after(*operand.constant)
            if operand.shape != shape:
                shape = _broadcast_shapes(shape, operand.shape) if shape else operand.shape
            args.append(operand.node)
        return Traced(self, _node((op, result, shape, tuple(args), zeros, None)), fingerprint)

    def _operand(self, operand: Any) -> Any:
        if type(operand) in _WEAK or isinstance(operand, Traced | bool | np.generic):
            return operand
        if not isinstance(operand, np.ndarray | ArrayOperators):
            return self.input(as_array(operand))
        if id(operand) not in self._closed_over:
            self._closed_over[id(operand)] = operand, self.input(as_array(operand))
        return self._closed_over[id(operand)][1]

    def _scalar(self, scalar: Any, dtype: DType, user: int) -> tuple[int, Any]:
        """A leaf and its value, shared only between repeats of one op on the same object.

        Sharing by value would give a new graph whenever two scalars happened to be equal.
        """
        key = user, id(scalar), dtype
        known = self._scalars.get(key)
        if known is None:
            value = np.asarray(scalar, dtype)
            position = self.record(_node((SCALAR, dtype, (), (), len(self.values), None)))
            self.values.append(value)
            known = self._scalars[key] = position, value, scalar
        return known[:2]


def foreign_value_error() -> TypeError:
    return TypeError(
        "a traced value was used outside the call of the fused function that made it; "
        "return it, or pass it to an inner fused function as an argument"
    )


@lru_cache(maxsize=256)
def _reduced_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    if keepdims:
        return tuple(1 if axis in axes else n for axis, n in enumerate(shape))
    return tuple(n for axis, n in enumerate(shape) if axis not in axes)
