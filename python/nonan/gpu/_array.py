"""The GPU array, and `run`, which runs a program on such arrays."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nonan._array.operands import as_array
from nonan._array.operators import NO_KEYWORDS, ArrayOperators, Keywords
from nonan._ir import shapes
from nonan._ir.dtypes import DType, as_ufuncs_take
from nonan._ir.ops import IMAG, INPUT, Op, foreign
from nonan._ir.program import Output, Program, ProgramBuilder
from nonan._ir.promotion import Loop, resolve_call, resolves_by_value
from nonan._ir.shapes import Shape
from nonan._ir.views import Move
from nonan.gpu import _device, _gathers, _printing, _shortcuts, _storage
from nonan.gpu._adapters import GpuError
from nonan.gpu._execute import copy, download, execute
from nonan.gpu._host import to_host
from nonan.gpu._layout import Layout
from nonan.gpu._segments import Grain
from nonan.gpu._shader.steps import type_name
from nonan.gpu._startup import checked_device
from nonan.gpu._storage import HostArray, View

_PYTHON_SCALARS = (bool, int, float, complex)


class Array(ArrayOperators):
    """An array in the GPU's memory. `nonan.gpu.asarray` makes one, and `numpy` brings it back.

    Operations on it are queued, and return without waiting for the device.
    """

    __module__ = "nonan.gpu"
    __slots__ = ("__weakref__", "_dtype", "_is_read_only", "_is_scalar", "_view")
    _DESCRIPTION = "GPU arrays"
    _OTHERWISE = "do that on the host, after .numpy()"

    _dtype: DType
    _view: View
    _is_read_only: bool

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("make a GPU array with nonan.gpu.asarray")

    @classmethod
    def _of(cls, view: View, dtype: DType) -> Self:
        array = object.__new__(cls)
        array._view, array._dtype, array._is_scalar = view, dtype, False
        array._is_read_only = False
        return array

    @classmethod
    def _empty(cls, shape: Shape, dtype: DType) -> Self:
        return cls._of(_storage.allocate(Layout.dense(shape, dtype.itemsize)), dtype)

    @classmethod
    def _computed(cls, view: View, dtype: DType) -> Self:
        """The result of an op, which in NumPy is a scalar if it has no axes."""
        array = cls._of(view, dtype)
        array._is_scalar = not view.layout.shape
        return array

    def _viewed(self, layout: Layout, dtype: DType | None = None) -> Self:
        array = self._of(View(self._view.buffer, layout), self._dtype if dtype is None else dtype)
        array._is_read_only = self._is_read_only
        return array

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        """The length of each axis."""
        return self._view.layout.shape

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        """The type of the elements."""
        return self._dtype

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take."""
        return self.size * self._dtype.itemsize

    @property
    def real(self) -> Self:
        """A view of the real parts."""
        return self._part(0) if self._dtype.kind == "c" else self

    @real.setter
    def real(self, value: "Array | ArrayLike") -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        """A view of the imaginary parts; zeros, for a real array."""
        return self._part(1) if self._dtype.kind == "c" else self._apply(IMAG, (self,))

    @imag.setter
    def imag(self, value: "Array | ArrayLike") -> None:
        if self._dtype.kind != "c":
            raise TypeError(f"an array of {self._dtype} has no imaginary parts to set")
        self.imag[...] = value

    def _part(self, which: int) -> Self:
        part = self._viewed(self._view.layout.part(which), np.finfo(self._dtype).dtype)
        return self._like_self(part)

    def _move(self, move: Move) -> Self:
        # NumPy has no views of a scalar.
        layout = None if self._is_scalar else self._view.layout.moved(move)
        return self._viewed(layout) if layout else self._copy()._move(move)

    def _may_be_dense(self) -> bool:
        return self._view.layout.is_dense()

    def _as_array(self, operand: Any) -> "Array":
        return asarray(operand)

    def _on_host(self, value: Any) -> HostArray:
        return np.asarray(as_array(value))

    def _gather(self, x: Any, along: tuple[int, ...], indices: Sequence[Any], shape: Shape) -> Any:
        return _gathers.gather(x, along, indices)._reshaped(shape)

    def _concatenate(self, parts: Sequence[Any], axis: int, shape: Shape) -> Any:
        joined, end = self._empty(shape, parts[0].dtype), 0
        for part in parts:
            start, end = end, end + part.shape[axis]
            joined[(slice(None),) * axis + (slice(start, end),)] = part
        return joined

    def _broadcast(self, shape: Shape) -> Self:
        layout = self._view.layout
        array = self._viewed(layout._replace(shape=shape, strides=layout.strides_over(shape)))
        array._is_read_only = True
        return array

    def _check_writable(self) -> None:
        if self._is_read_only:
            raise ValueError("a view from np.broadcast_to is read-only; write to a .copy() of it")

    def __setitem__(self, key: Any, value: "Array | ArrayLike") -> None:
        self._check_writable()
        target = self._viewed(self._view.layout)._move(self._selection(key))
        source = value if isinstance(value, Array) else asarray(value, self._dtype)
        spare_axes = source.shape[: max(source.ndim - target.ndim, 0)]
        if set(spare_axes) == {1}:
            source = source.reshape(source.shape[len(spare_axes) :])
        # `x[key] += y` has done its work in place before it assigns.
        if source._view != target._view:
            _check_fits(source.shape, target)
            program = _cast_program(source.dtype, self._dtype)
            execute(program, target.shape, [source._view], out=target._view)

    def numpy(self) -> HostArray:
        """A copy on the host, in C order. This waits for the device."""
        return download(self._view, self._dtype)

    def item(self) -> Any:
        """The only element, as a Python scalar. This waits for the device."""
        if self.size != 1:
            raise ValueError(f"only an array of one element is a scalar; this has {self.size}")
        return self.numpy().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_") or not hasattr(np.ndarray, name):
                raise AttributeError(f"GPU arrays have no attribute {name!r}")
            raise self._lacks(name)

    def __repr__(self) -> str:
        return self._shown(_printing.as_repr)

    def __str__(self) -> str:
        return self._shown(_printing.as_str)

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self) if self.shape else self._shown(lambda *_: format(self.item()))
        if self.shape:
            raise TypeError(f"the format {spec!r} is for a scalar, not for the shape {self.shape}")
        return format(self.item(), spec)

    def _shown(self, show: Callable[[View, DType], str]) -> str:
        """Debuggers and logs print arrays most of all after a failure, so this raises none."""
        try:
            return show(self._view, self._dtype)
        except (GpuError, MemoryError) as error:
            return f"<nonan.gpu.Array shape={self.shape} dtype={self._dtype}, unreadable: {error}>"

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("a GPU array is not copied to the host implicitly; call its .numpy()")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a GPU array cannot be pickled; pickle its .numpy() instead")

    def _copy(self) -> Self:
        return self._of(copy(self._view), self._dtype)

    def _cast(self, dtype: DType) -> Self:
        type_name(dtype)
        (view,) = execute(_cast_program(self._dtype, dtype), self.shape, [self._view])
        return self._of(view, dtype)

    def _reduce(self, op: Op, axes: tuple[int, ...], dtype: DType, keepdims: bool) -> Self:
        (view,) = execute(_cast_program(self._dtype, dtype, op, axes), self.shape, [self._view])
        layout = Layout.dense(shapes.reduced(self.shape, axes, keepdims), dtype.itemsize)
        return self._of(View(view.buffer, layout), dtype)

    def _operand(self, operand: Any) -> Any:
        return operand if type(operand) in (Array, *_PYTHON_SCALARS) else to_host(operand)

    def _apply_foreign(self, ufunc: Any, operands: Sequence[Any], keywords: Keywords) -> Any:
        if any(map(_handles_ufuncs_itself, (*operands, keywords.out))):
            return NotImplemented
        scalars = (False,) * len(operands)
        results = range(ufunc.nout if isinstance(ufunc, np.ufunc) else 0)
        ops = [foreign(ufunc, which, scalars) for which in results]
        if not ops or not ops[0].counterpart:
            raise self._unsupported(ufunc.__name__)
        arrays = tuple(self._apply(op, operands, keywords) for op in ops)
        return arrays if len(ops) > 1 else arrays[0]

    def _apply(self, op: Op, operands: Sequence[Any], keywords: Keywords = NO_KEYWORDS) -> Any:
        out, dtype, casting = keywords
        if type(out) is Array:
            out._check_writable()
        signature = _signature(op, operands, keywords)
        if shortcut := _shortcuts.known.get(signature):
            view = shortcut.run(operands, None if out is None else out._view)
            return self._computed(view, shortcut.dtype) if out is None else out
        if any(map(_handles_ufuncs_itself, (*operands, out))):
            return NotImplemented
        loop, operands = resolve_call(op, list(map(self._operand, operands)), dtype, casting)
        arrays: list[Array] = []
        scalars: list[object] = []
        sources: list[DType | None] = []
        for operand, held_as in zip(operands, loop.operands, strict=True):
            if isinstance(operand, Array) or (isinstance(operand, np.ndarray) and operand.ndim):
                arrays.append(asarray(operand))
                sources.append(arrays[-1]._dtype)
            else:
                scalars.append(as_ufuncs_take(operand, held_as) if op.ufunc else operand)
                sources.append(None)
        shape, result = shapes.broadcast_all([(), *(it.shape for it in arrays)]), loop.result
        if out is not None:
            _check_out(op, out, shape, result, casting)
            shape, result = out.shape, out.dtype
        program = _one_op_program(op, loop, tuple(sources), result)
        views = [array._view for array in arrays]
        (view,) = execute(program, shape, views, scalars, None if out is None else out._view)
        if signature:
            given = [it._view if isinstance(it, Array) else None for it in operands]
            _shortcuts.remember(signature, op, program, given, view, result, sources)
        return self._computed(view, result) if out is None else out


def asarray(a: Array | ArrayLike, /, dtype: DTypeLike | None = None) -> Array:
    """`a` on the GPU: a copy of host data, or `a` itself if it is there already in `dtype`."""
    if isinstance(a, Array):
        return a if dtype is None else a.astype(dtype, copy=False)
    host = to_host(a, dtype)
    checked_device()
    return Array._of(_storage.upload(host), host.dtype)


def run(
    program: Program,
    shape: tuple[int, ...],
    inputs: Sequence[Array | HostArray],
    scalars: Sequence[object] = (),
    grain: Grain = Grain.FUSED,
) -> list[Array]:
    """Queue `program` over the index space `shape`, and return its outputs as new arrays.

    `inputs` has an array for each input step, of that step's dtype and broadcastable to `shape`;
    host arrays are uploaded. `scalars` has a value for each scalar step, and is cast to its dtype.
    Reduced axes are kept at length 1, and equal outputs share memory. The program may be of any
    size; an op or dtype that the GPU lacks raises a TypeError that names it.
    """
    checked_device()
    arrays = list(map(asarray, inputs))
    for array, at in zip(arrays, program.positions(INPUT), strict=True):
        wanted = program.steps[at].dtype
        if array.dtype != wanted or not _broadcasts(array.shape, shape):
            given = f"an array of {array.dtype} and shape {array.shape}"
            raise ValueError(f"{given} does not suit an input of {wanted} over the shape {shape}")
    views = execute(program, shape, [array._view for array in arrays], scalars, grain=grain)
    dtypes = (program.steps[output.step].dtype for output in program.outputs)
    return list(map(Array._of, views, dtypes))


def _signature(op: Op, operands: Sequence[Any], keywords: Keywords) -> Hashable:
    """All that the dispatches of a call depend on. None, unless the call is of a common kind."""
    out, dtype, casting = keywords
    if dtype is not None or casting is not NO_KEYWORDS.casting:
        return None
    signature: list[object] = [op, _device.current().limits]
    written = None
    if out is not None:
        if type(out) is not Array:
            return None
        written = out._view.buffer
        signature += id(out._dtype), out._view.layout
    for operand in operands:
        if type(operand) is Array:
            # Equal dtypes may give different results, as `long` and `longlong` do.
            buffer, layout = operand._view
            signature += id(operand._dtype), layout, buffer is written
        elif _is_scalar(operand) and not resolves_by_value(op, operand):
            signature.append(type(operand))
        else:
            return None
    return tuple(signature)


def _is_scalar(operand: object) -> bool:
    return type(operand) in _PYTHON_SCALARS or isinstance(operand, np.generic)


def _handles_ufuncs_itself(operand: object) -> bool:
    """Whether `operand` is a traced value, or a container that would lose its labels here."""
    handler = getattr(type(operand), "__array_ufunc__", np.ndarray.__array_ufunc__)
    return handler is not np.ndarray.__array_ufunc__ and not isinstance(operand, Array)


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(length in (1, wanted) for length, wanted in pairs)


def _check_fits(shape: tuple[int, ...], target: Array) -> None:
    if not _broadcasts(shape, target.shape):
        raise ValueError(f"could not broadcast shape {shape} to the output's, {target.shape}")


def _check_out(op: Op, out: object, shape: tuple[int, ...], result: DType, casting: Any) -> None:
    if not isinstance(out, Array):
        raise TypeError(
            f"the output of {op} on GPU arrays must be a GPU array, not {type(out).__name__}; "
            "call .numpy() on the result to bring it to the host"
        )
    _check_fits(shape, out)
    if not np.can_cast(result, out.dtype, casting):
        raise TypeError(
            f"cannot cast the output of {op} from {result} to {out.dtype} by the rule {casting!r}"
        )


@lru_cache(maxsize=1024)
def _one_op_program(op: Op, loop: Loop, sources: tuple[DType | None, ...], out: DType) -> Program:
    """`sources` has the dtype of each array operand, and None for each scalar."""
    builder = ProgramBuilder()
    args = [
        builder.scalar(wanted) if source is None else builder.input(source)
        for source, wanted in zip(sources, loop.operands, strict=True)
    ]
    return builder.finish([Output(builder.cast(builder.apply(op, loop, args), out))])


@lru_cache(maxsize=1024)
def _cast_program(
    source: DType, target: DType, reduction: Op | None = None, axes: tuple[int, ...] = ()
) -> Program:
    builder = ProgramBuilder()
    return builder.finish([Output(builder.cast(builder.input(source), target), reduction, axes)])
