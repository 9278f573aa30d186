"""The values that a formula's body sees."""

import itertools
import math
import sys
from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from nonan._array import power
from nonan._array.operands import as_array
from nonan._array.operators import NO_KEYWORDS, ArrayOperators, Keywords
from nonan._ir import shapes, views
from nonan._ir.dtypes import DType, native, require_supported
from nonan._ir.gathers import gathered_shape
from nonan._ir.graph import Node, Params
from nonan._ir.ops import (
    BROADCAST,
    BY_UFUNC,
    CAST,
    CONCATENATE,
    GATHER,
    IMAG,
    REAL,
    SWAP_BYTES,
    TABLE,
    VIEW,
    Op,
    foreign,
)
from nonan._ir.promotion import reduction_dtype, resolve, sample_of, type_of
from nonan._ir.shapes import Shape
from nonan._nonan import prepare_recorder
from nonan._trace import pytorch_readings, reads
from nonan._trace.classes import apparent_class
from nonan._trace.pytorch_readings import WITH_INDICES

if TYPE_CHECKING:
    from nonan._trace.constant import Constant
    from nonan._trace.trace import Trace

Class = TypeVar("Class", bound=type)
#: Of NumPy's functions that take or give lengths, in their order.
_PARAMETERS = ("a", "array", "axis", "shape")


def _operators(ufunc: np.ufunc) -> tuple[Any, Any]:
    op = BY_UFUNC[ufunc]

    def forward(self: "Traced", other: Any) -> "Traced":
        return self.trace.apply(op, (self, other))

    def reflected(self: "Traced", other: Any) -> "Traced":
        return self.trace.apply(op, (other, self))

    return forward, reflected


def _loop_for(function: Any, operands: Sequence[Any]) -> tuple[Op, list[DType], int | None] | None:
    """What the recorder may do with any operands of these types; None if it must always ask.

    That is the op, the dtypes of its operands and then of its result, and the operand it guards.
    """
    op = function if isinstance(function, Op) else BY_UFUNC.get(function)
    if op is None:
        if not isinstance(function, np.ufunc) or function.nout > 1 or function.signature:
            return None
        op = foreign(function, 0, tuple(not getattr(it, "shape", ()) for it in operands))
    if len(operands) != op.arity:
        return None
    try:
        if op.reduction:
            return op, [reduction_dtype(op, operands[0].dtype)] * 2, None
        loop = resolve(op, list(map(type_of, operands)))
    except (TypeError, ValueError):
        return None
    return op, [*loop.operands, loop.result], op.guard.operand if op.guard else None


def _is_called_by_nonan() -> bool:
    """Of the function that asks."""
    return bool(sys._getframe(2).f_globals.get("__name__", "").startswith("nonan."))


def _with_recorder(methods: Class) -> Class:
    return prepare_recorder(methods, list(TABLE.values()), _loop_for)


@_with_recorder
class Traced(ArrayOperators):
    """An array inside a fused function: a shape and a dtype, but no values yet.

    The recorder makes them, in a subclass that holds their state and has shortcuts for methods.
    """

    _DESCRIPTION = "traced values, inside a fused function"
    _OTHERWISE = "do that outside: on an argument before the call, or on a result after it"
    _IS_TRACED = True

    # Containers then leave their operators to us, and are refused by name.
    __array_priority__ = 1000.0
    __pandas_priority__ = 10_000

    if TYPE_CHECKING:
        trace: "Trace"
        _dtype: DType
        _shape: Shape
        #: Its place in the trace.
        node: int
        #: Equal for values that were computed alike. Nothing goes wrong if it is for others too.
        lineage: int
        #: The constant that this is, and the casts that it has been through.
        constant: "tuple[Constant, tuple[DType, ...]] | None"
        writable: bool

    def _refuse_to_set(self, value: object) -> NoReturn:
        raise TypeError("a fused function cannot set a shape or a dtype; use reshape or astype")

    def _shape_for_caller(self) -> Shape:
        """nonan computes with stand-ins for symbolic lengths, which the body must not see."""
        if (probe := self.trace.probe) is None or _is_called_by_nonan():
            return self._shape
        return probe.symbolic(self._shape)  # type: ignore[no-any-return]

    @property
    def size(self) -> int:
        if (probe := self.trace.probe) is None:
            return math.prod(self._shape)
        size = math.prod(probe.symbolic(self._shape))
        return probe.stand_in(size) if _is_called_by_nonan() else size

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return apparent_class(self, sys._getframe(1))

    def __len__(self) -> int:
        length, probe = super().__len__(), self.trace.probe
        return length if probe is None else int(probe.symbolic((length,))[0])

    def reshape(self, shape: Any, /, *more: Any, **keywords: Any) -> "Traced":
        if probe := self.trace.probe:
            shape, more = probe.reshaped(self._shape, (shape, *more) if more else shape), ()
        return super().reshape(shape, *more, **keywords)

    if not TYPE_CHECKING:
        __slots__ = ()
        shape = property(_shape_for_caller, _refuse_to_set)
        dtype = property(attrgetter("_dtype"), _refuse_to_set)

        # These go past NumPy's dispatch, in which a container on the left would answer first.
        __add__, __radd__ = _operators(np.add)
        __sub__, __rsub__ = _operators(np.subtract)
        __mul__, __rmul__ = _operators(np.multiply)
        __truediv__, __rtruediv__ = _operators(np.divide)

    def _operand(self, operand: Any) -> Any:
        return self.trace.operand(operand)

    def _apply(self, op: Op, operands: Sequence[Any], keywords: Keywords = NO_KEYWORDS) -> Any:
        out, dtype, casting = keywords
        result = self.trace.apply(op, operands, dtype, casting)
        if out is None:
            return result
        if not isinstance(out, Traced) or not out.writable or out.trace is not self.trace:
            raise TypeError(
                "a fused function cannot write to an argument, to an array from outside, or to a "
                "view; write `x = x + y`, not `x += y`"
            )
        return out._become(result, casting)

    def _apply_foreign(self, ufunc: Any, operands: Sequence[Any], keywords: Keywords) -> Any:
        operands = list(map(self._operand, operands))
        if not isinstance(ufunc, np.ufunc):
            wrapper, ufunc = ufunc, getattr(ufunc, "ufunc", None)
            if not isinstance(ufunc, np.ufunc):
                raise self._unsupported(f"{wrapper.__name__}, which is not a numpy.ufunc,")
            # numba's wrapper compiles a loop when it first meets the dtypes.
            wrapper(*(sample_of(type_of(it)) for it in operands))
        scalars = tuple(not getattr(it, "shape", ()) for it in operands)
        ops = (foreign(ufunc, which, scalars) for which in range(ufunc.nout))
        results = tuple(self._apply(op, operands, keywords) for op in ops)
        return results if ufunc.nout > 1 else results[0]

    def _become(self, value: "Traced", casting: Any) -> "Traced":
        if shapes.broadcast(value.shape, self.shape) != self.shape:
            raise ValueError(f"cannot write a result of shape {value.shape} into {self.shape}")
        if not np.can_cast(value.dtype, self.dtype, casting):
            raise TypeError(f"cannot cast {value.dtype} to {self.dtype} by the rule {casting!r}")
        value = value.astype(self.dtype, copy=False).broadcast_against(self)
        self.node, self.lineage, self.constant = value.node, value.lineage, self.trace.no_constant
        return self

    def _derive(self, op: Op, dtype: DType, shape: Shape, detail: Sequence[int] = ()) -> "Traced":
        lineage = hash((op, self.lineage))
        return self.trace.record(op, dtype, shape, (self.trace.node_of(self),), detail, lineage)

    def _copy(self) -> "Traced":
        copy = self.trace.twin(self, self.lineage)
        copy.constant = self.constant
        return copy

    def _cast(self, dtype: DType) -> "Traced":
        require_supported(self.dtype)
        require_supported(dtype)
        result = self
        if not self.dtype.isnative:
            result = result._derive(SWAP_BYTES, native(self.dtype), self.shape)
        result = result._derive(CAST, native(dtype), self.shape)
        if not dtype.isnative:
            result = result._derive(SWAP_BYTES, dtype, self.shape)
        # NumPy's casts from floats to integers depend on the machine where they overflow.
        if self.constant and dtype.kind not in "iu":
            result.constant = self.constant[0], (*self.constant[1], dtype)
        return result

    def _move(self, move: views.Move) -> "Traced":
        if 0 in move.shape:
            return self._as_view(self.trace.zeros(self.dtype, move.shape))
        view = self._derive(VIEW, self.dtype, move.shape, move.numbers())
        # A selection's starts and steps are among its numbers, and its counts are its shape.
        if isinstance(move, views.Reshape):
            self.trace.pin([*move.source, *move.shape])
        reads.watch_view(self, view, move)
        return self._as_view(view)

    def _may_be_dense(self) -> bool:
        reads.note_ravel(self)
        return True

    def _as_array(self, operand: Any) -> "Traced":
        return operand if type(operand) is Traced else self.trace.closed_over(operand)

    def _on_host(self, value: Any) -> Any:
        return as_array(value)

    def _gather(
        self, x: Any, along: tuple[int, ...], indices: Sequence[Any], shape: Shape
    ) -> "Traced":
        if 0 in shape:
            return self.trace.zeros(x.dtype, shape)
        own = gathered_shape(x.shape, along, indices)
        node = Node(GATHER, x.dtype, own, (), Params(along=along))
        indices = list(map(self._as_array, indices))
        gathered = self.trace.node_like(node, [reads.watch_gather(x, along, indices), *indices])
        return gathered if own == shape else gathered._reshaped(shape)._copy()

    def _concatenate(self, parts: Sequence[Any], axis: int, shape: Shape) -> "Traced":
        if 0 in shape:
            return self.trace.zeros(parts[0].dtype, shape)
        if probe := self.trace.probe:
            probe.stand_ins(itertools.accumulate(probe.symbolic([it.shape[axis] for it in parts])))
        node = Node(CONCATENATE, parts[0].dtype, shape, (), Params(axis=axis))
        return self.trace.node_like(node, [it for it in parts if it.size])

    def _broadcast(self, shape: Shape) -> "Traced":
        return self._as_view(self._derive(BROADCAST, self.dtype, shape))

    def _common_dtype(self, arrays: Sequence[Any]) -> DType:
        own = self.trace.common_dtype(arrays)
        return super()._common_dtype(arrays) if own is None else own

    def _as_view(self, view: "Traced") -> "Traced":
        self.trace.make_view(view, self)
        self.trace.note_view(view, self)
        return view

    @property
    def real(self) -> "Traced":
        if self.dtype.kind != "c":
            return self
        return self._like_self(self._as_view(self._apply(REAL, (self,))))

    @real.setter
    def real(self, value: object) -> None:
        raise self._unsupported("setting .real", "setting a part")

    @property
    def imag(self) -> "Traced":
        if self.dtype.kind == "c":
            return self._like_self(self._as_view(self._apply(IMAG, (self,))))
        zeros = self.trace.zeros(self.dtype, ()).broadcast_against(self)
        zeros.writable = False
        return self._like_self(zeros)

    @imag.setter
    def imag(self, value: object) -> None:
        raise self._unsupported("setting .imag", "setting a part")

    def conj(self) -> "Traced":
        # Unlike the ufunc, NumPy's method returns a real array itself.
        return self if self.dtype.kind in "biuf" else super().conj()

    def _has_own_promotion(self) -> bool:
        return self.trace.has_own_promotion

    def _reduce_over(self, op: Op, axis: shapes.Axis, keepdims: bool, dtype: Any = None) -> Any:
        dtype = self.trace.reduction_dtype(op, self.dtype) if dtype is None else dtype
        reduced = super()._reduce_over(op, axis, keepdims, dtype)
        is_extreme = op.name in ("max", "min")
        if self.trace.is_pytorchs and is_extreme and isinstance(axis, int) and not keepdims:
            reduced.constant = WITH_INDICES
        return reduced

    @property
    def _mask(self) -> NoReturn:
        """`np.ma` would take its absence to mean that nothing is masked."""
        if self.trace.hides_masks:
            raise TypeError(
                "the mask of an array cannot be used inside a fused function; pass it.filled(0) "
                "and np.ma.getmaskarray(it) as two arguments"
            )
        raise AttributeError("a traced value is not a masked array")

    mask = filled = _mask

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if (probe := self.trace.probe) and function in (np.shape, np.size, np.broadcast_to):
            rest = [*args, *(kwargs[it] for it in _PARAMETERS if it in kwargs)][1:]
            lengths = probe.symbolic(self._shape)
            if function is np.shape:
                return lengths
            if function is np.size:
                return math.prod(
                    lengths[it] for it in shapes.sorted_axes([*rest, None][0], self.ndim)
                )
            args, kwargs = (self, probe.stand_ins(rest[0])), {}
            shapes.broadcast(self._shape, args[1])
        result = super().__array_function__(function, types, args, kwargs)
        if type(result) is Traced and result.constant is WITH_INDICES:
            result.constant = self.trace.no_constant
        return result

    def __getitem__(self, key: Any) -> "Traced":
        if self.constant is WITH_INDICES:
            pytorch_readings.check_index(key)
        if self.trace.is_pytorchs:
            pytorch_readings.check_bytes(key)
            pytorch_readings.check_arrays(self.ndim, key)
        if probe := self.trace.probe:
            items = key if isinstance(key, tuple) else (key,)
            if all(views.is_basic_index(it) or probe.is_symbolic(it) for it in items):
                key = probe.key(self._shape, items)
        return super().__getitem__(key)

    def transpose(self, *axes: Any) -> "Traced":
        if self.trace.is_pytorchs:
            pytorch_readings.check_transpose(self.ndim, axes)
        return super().transpose(*axes)

    def _reduce(self, op: Op, axes: tuple[int, ...], dtype: DType, keepdims: bool) -> "Traced":
        terms = self if dtype == self.dtype else self._cast(dtype)
        return terms._derive(op, dtype, shapes.reduced(self.shape, axes, keepdims), axes)

    def broadcast_against(self, other: "Traced") -> "Traced":
        """These values in the shape and the order that an op on both would have."""
        shape = shapes.broadcast(self.shape, other.shape)
        args = self.trace.node_of(self), self.trace.node_of(other)
        return self.trace.record(BROADCAST, self.dtype, shape, args, (), self.lineage)

    def __pow__(self, exponent: Any, /) -> Any:
        if type(exponent) is int and exponent == 2 and self._shape and self._dtype.kind == "f":
            return self.trace.note_power(np.square(self))
        return self.trace.note_power(power.raised_to(self, exponent))

    def __rpow__(self, base: Any, /) -> Any:
        return self.trace.note_power(super().__rpow__(base))

    def __ipow__(self, exponent: Any, /) -> Any:
        return self.trace.note_power(super().__ipow__(exponent))

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a fused function cannot branch on a traced value, which is not computed yet; "
            "use np.where(condition, a, b), and & | ~ for `and`, `or` and `not`"
        )

    def _has_no_values(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "a traced value has no numbers until the fused function returns; use ufuncs, np.where, "
            "astype and the reductions on it, and do the rest outside. Pass a shape or axes as a "
            "tuple, since a list of numbers is traced. To index an array with a traced value, pass "
            "that array as an argument"
        )

    __array__ = __float__ = __int__ = __complex__ = __index__ = item = tolist = _has_no_values

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise self._unsupported("item assignment")

    def __format__(self, spec: str) -> str:
        return self._has_no_values() if spec else repr(self)

    def __round__(self, digits: object = None) -> NoReturn:
        raise self._unsupported("round")

    def __repr__(self) -> str:
        return f"<traced value shape={self.shape} dtype={self.dtype}>"


def step(name: str, first: Traced, *others: Traced | float) -> Traced:
    """An op of the table that has no ufunc, in the dtype of its first operand."""
    return first.trace.apply(TABLE[name], (first, *others))


def _refusing(name: str) -> property:
    def refuse(self: Traced) -> NoReturn:
        raise self._lacks(name)

    return property(refuse)


# A `__getattr__` would slow every other attribute, and so a whole trace by half.
for _name in dir(np.ndarray):
    if not _name.startswith("_") and not hasattr(Traced, _name):
        setattr(Traced, _name, _refusing(_name))
