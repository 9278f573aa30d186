"""The array interface that GPU arrays and traced values share."""

import functools
import inspect
import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, SupportsIndex, TypeVar, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from nonan._array import indexing, joining, power
from nonan._array.refusals import refusal
from nonan._ir import views
from nonan._ir.dtypes import WEAK, DType
from nonan._ir.ops import BY_UFUNC, TABLE, WHERE, Op
from nonan._ir.promotion import reduction_dtype, sample_of, type_of
from nonan._ir.shapes import Axis, Shape, sorted_axes, stand_in
from nonan._loading import load

Method = TypeVar("Method", bound=Callable[..., Any])
Lengths = SupportsIndex | Sequence[SupportsIndex]


class Keywords(NamedTuple):
    """Those of a ufunc's that are supported. `x += y` arrives with `out=x`."""

    out: Any = None
    dtype: Any = None
    casting: Any = "same_kind"


NO_KEYWORDS: Keywords = Keywords()


def _as_numpys(*later: str, **idle: object) -> Callable[[Method], Method]:
    """Refuses, with advice, the arguments that NumPy's method has and this one lacks.

    `later` names NumPy's positional ones after ours. The `idle` ones are taken at these values, at
    which they ask for nothing.
    """
    idle = {"out": None, "where": True, **idle}

    def decorate(method: Method) -> Method:
        parameters = inspect.signature(method).parameters
        count = sum(it.kind is not it.KEYWORD_ONLY for it in parameters.values()) - 1

        @functools.wraps(method)
        def checked(self: "ArrayOperators", /, *args: Any, **keywords: Any) -> Any:
            if later and len(args) > count:
                keywords.update(zip(later, args[count:], strict=False))
                args = args[:count] + args[count + len(later) :]
            for name in keywords.keys() - parameters if keywords else ():
                value, usual = keywords.pop(name), idle.get(name, NotImplemented)
                if not (value is usual or (isinstance(value, str) and value == usual)):
                    what = f"the keyword {name!r} of {method.__name__}"
                    raise self._unsupported(what, f"{name}= of {method.__name__}")
            return method(self, *args, **keywords)

        return cast(Method, checked)

    return decorate


def _in_place(name: str) -> Any:
    write = getattr(NDArrayOperatorsMixin, f"__i{name}__")

    def operator(self: "ArrayOperators", other: Any, /) -> Any:
        # Python then turns to the plain operator.
        return NotImplemented if self._is_scalar else write(self, other)

    return operator


class ArrayOperators(NDArrayOperatorsMixin):
    """Turns operators, methods and NumPy's functions into the abstract methods."""

    if not TYPE_CHECKING:
        # Subclasses have the slots, for `_is_scalar` too.
        __slots__ = ()

    #: What error messages call these objects, in the plural, and their advice of last resort.
    _DESCRIPTION: ClassVar[str]
    _OTHERWISE: ClassVar[str]
    _IS_TRACED: ClassVar[bool] = False

    shape: Shape
    dtype: DType
    #: Whether NumPy would have a scalar here, which `+=` replaces, rather than a 0-d array.
    _is_scalar: bool

    @abstractmethod
    def _apply(self, op: Op, operands: Sequence[Any], keywords: Keywords = NO_KEYWORDS) -> Any:
        """An element-wise op. Returning `NotImplemented` leaves the call to another operand."""

    @abstractmethod
    def _apply_foreign(self, ufunc: Any, operands: Sequence[Any], keywords: Keywords) -> Any:
        """As `_apply`, for a ufunc that is not in the table, or something that acts as one."""

    @abstractmethod
    def _cast(self, dtype: DType) -> Self:
        """A copy in `dtype`."""

    @abstractmethod
    def _copy(self) -> Self:
        """The same values, which no write to these changes."""

    @abstractmethod
    def _move(self, move: views.Move) -> Self:
        """A view, where NumPy would give one."""

    @abstractmethod
    def _reduce(self, op: Op, axes: tuple[int, ...], dtype: DType, keepdims: bool) -> Self:
        """The values cast to `dtype`, then reduced over `axes`: sorted, and not negative."""

    @abstractmethod
    def _as_array(self, operand: Any) -> Any:
        """As `_operand`, but a scalar too becomes an array."""

    @abstractmethod
    def _on_host(self, value: Any) -> NDArray[Any]:
        """Numbers or a list as a NumPy array. Raises rather than drop a mask or a unit."""

    @abstractmethod
    def _gather(self, x: Any, along: tuple[int, ...], indices: Sequence[Any], shape: Shape) -> Self:
        """New memory in `shape`, which differs from the gather's own only by axes of length 1."""

    @abstractmethod
    def _concatenate(self, parts: Sequence[Any], axis: int, shape: Shape) -> Self:
        """Parts of one dtype, in new memory of this shape."""

    @abstractmethod
    def _broadcast(self, shape: Shape) -> Self:
        """A read-only view."""

    def _common_dtype(self, arrays: Sequence[Any]) -> DType:
        return np.result_type(*dict.fromkeys(it.dtype for it in arrays))

    __iadd__, __isub__, __imul__ = map(_in_place, ["add", "sub", "mul"])
    __itruediv__, __ifloordiv__, __imod__ = map(_in_place, ["truediv", "floordiv", "mod"])
    __ilshift__, __irshift__ = map(_in_place, ["lshift", "rshift"])
    __iand__, __ior__, __ixor__ = map(_in_place, ["and", "or", "xor"])

    if TYPE_CHECKING:
        # The mixin's own say that they return anything.
        def __add__(self, other: Any, /) -> Self: ...
        def __neg__(self) -> Self: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __and__ = __or__ = __lt__ = __le__ = __gt__ = __ge__ = __add__
        __eq__ = __add__
        __ne__ = __add__
        __abs__ = __invert__ = __neg__

    def __pow__(self, exponent: Any, /) -> Any:
        if getattr(exponent, "__array_ufunc__", NotImplemented) is None:
            return NotImplemented
        return power.raised_to(self, exponent)

    def __rpow__(self, base: Any, /) -> Any:
        return power.as_exponent_of(self, base)

    def __ipow__(self, exponent: Any, /) -> Any:
        return self**exponent if self._is_scalar else power.raised_to(self, exponent, out=self)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def conj(self) -> Self:
        """The complex conjugates."""
        return self._apply(TABLE["conjugate"], (self,)) if self.dtype.kind != "b" else self.copy()

    def conjugate(self) -> Any:
        """The same as `conj`."""
        return self.conj()

    @_as_numpys("order", order="K")
    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Self:
        """The values converted to `dtype`; with `copy=False`, this array if it has that dtype."""
        target = np.dtype(dtype)
        return self._like_self(self._cast(target)) if copy or target != self.dtype else self

    @_as_numpys("order", order="K")
    def copy(self) -> Self:
        """The same values in new memory."""
        return self._like_self(self._copy())

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def _like_self(self, result: Self) -> Self:
        result._is_scalar = self._is_scalar and not result.shape
        return result

    @_as_numpys("out")
    def clip(self, min: Any = None, max: Any = None) -> Any:
        """``minimum(maximum(x, min), max)``, without a bound that is None."""
        return self._clip(self, min, max)

    def _clip(self, x: Any, low: Any, high: Any) -> Any:
        x = np.asarray(x)[()] if type(x) in WEAK else x
        x, low, high = (it if it is None else self._operand(it) for it in (x, low, high))
        dtype = np.result_type(type_of(x))
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            low = None if type(low) is int and low <= limits.min else low
            high = None if type(high) is int and high >= limits.max else high
        keywords = NO_KEYWORDS
        keeps_dtype = dtype.kind == "f" and {type(low), type(high)} <= {int, float}
        if low is not None and high is not None and not (keeps_dtype or self._has_own_promotion()):
            # The three are promoted together.
            samples = (sample_of(type_of(it)) for it in (low, high))
            keywords = Keywords(dtype=np.clip(np.empty(0, dtype), *samples).dtype)
        if low is not None:
            x = self._apply(TABLE["maximum"], (x, low), keywords)
        if high is not None:
            x = self._apply(TABLE["minimum"], (x, high), keywords)
        return x.copy() if low is None and high is None else x

    def _has_own_promotion(self) -> bool:
        """Whether its dtypes follow other rules than NumPy's."""
        return False

    @abstractmethod
    def _operand(self, operand: Any) -> Any:
        """A scalar, or something with a dtype, for whatever an op is given."""

    def _selection(self, key: Any) -> views.Selection:
        """The part that an assignment writes."""
        items = key if isinstance(key, tuple) else (key,)
        for item in items:
            if not views.is_basic_index(item):
                is_mask = getattr(item, "dtype", None) == bool  # noqa: E721
                what = "a mask as an index" if is_mask else f"a {type(item).__name__} as an index"
                advice = f"use integers, slices, ... and None, or else {self._OTHERWISE}"
                name = "item assignment" if is_mask else what
                raise TypeError(refusal(f"assigning with {what}", name, self._DESCRIPTION, advice))
        return views.indexing(self.shape, items)

    def __getitem__(self, key: Any) -> Self:
        items = key if isinstance(key, tuple) else (key,)
        if not all(map(views.is_basic_index, items)):
            return cast(Self, indexing.indexed(self, items))
        selected = self._move(views.indexing(self.shape, items))
        if selected.shape or any(it is ... for it in items):
            return selected
        # NumPy gives a scalar, in which later writes to this array do not show.
        element = selected._copy()
        element._is_scalar = True
        return element

    @_as_numpys("out", "mode")
    def take(self, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Self:
        """The elements at these indices along `axis`; by default, of the flattened array."""
        return cast(Self, indexing.take(self, indices, axis, mode))

    @_as_numpys(order="C", copy=None)
    def reshape(self, shape: Lengths, /, *more: int) -> Self:
        """The same elements in C order in another shape: a view if possible, else a copy."""
        wanted: Any = (shape, *more) if more else shape
        return self._reshaped(stand_in(self.shape).reshape(wanted).shape)

    def _reshaped(self, shape: Shape) -> Self:
        return self._like_self(self._move(views.reshaping(self.shape, shape)))

    @_as_numpys("order", order="C")
    def ravel(self) -> Self:
        """``reshape(-1)``."""
        return (self if self._may_be_dense() else self._copy())._reshaped((self.size,))

    def _may_be_dense(self) -> bool:
        """NumPy's `ravel` copies an array with gaps, even where strides would do."""
        return True

    @_as_numpys("order", order="C")
    def flatten(self) -> Self:
        """``ravel()``, always in new memory."""
        return self.ravel()._copy()

    def squeeze(self, axis: Axis = None) -> Self:
        """A view without these axes of length 1; by default, without any."""
        return self._reshaped(stand_in(self.shape).squeeze(axis).shape)

    def transpose(self, *axes: Lengths | None) -> Self:
        """A view with the axes in this order; by default, reversed."""
        order: Any = axes[0] if len(axes) == 1 else axes or None
        order = range(self.ndim)[::-1] if order is None else normalize_axis_tuple(order, self.ndim)
        if len(order) != self.ndim:
            raise ValueError(f"the axes {order} do not match an array of shape {self.shape}")
        return self._like_self(self._move(views.transposing(self.shape, order)))

    @property
    def T(self) -> Self:
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Self:
        """A view with the last two axes swapped."""
        return self.swapaxes(-1, -2)

    def swapaxes(self, axis1: int, axis2: int, /) -> Self:
        """A view with these two axes swapped."""
        order = list(range(self.ndim))
        first, second = (normalize_axis_index(it, self.ndim) for it in (axis1, axis2))
        order[first], order[second] = second, first
        return self.transpose(order)

    @_as_numpys("out", "keepdims")
    def sum(
        self, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Self:
        """The sum over `axis`, accumulated wide and rounded once."""
        return self._reduce_over(TABLE["sum"], axis, keepdims, dtype)

    @_as_numpys("out", "keepdims")
    def mean(
        self, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Self:
        """The mean over `axis`, accumulated wide and rounded once."""
        return self._reduce_over(TABLE["mean"], axis, keepdims, dtype)

    @_as_numpys("out", "keepdims")
    def max(self, axis: Axis = None, *, keepdims: bool = False) -> Self:
        """The greatest value over `axis`. NaN propagates, and ``+0`` is greater than ``-0``."""
        return self._reduce_over(TABLE["max"], axis, keepdims)

    @_as_numpys("out", "keepdims")
    def min(self, axis: Axis = None, *, keepdims: bool = False) -> Self:
        """The least value over `axis`. NaN propagates, and ``-0`` is less than ``+0``."""
        return self._reduce_over(TABLE["min"], axis, keepdims)

    @_as_numpys("out", "keepdims")
    def any(self, axis: Axis = None, *, keepdims: bool = False) -> Self:
        """Whether some value over `axis` is not zero."""
        return self._reduce_over(TABLE["any"], axis, keepdims)

    @_as_numpys("out", "keepdims")
    def all(self, axis: Axis = None, *, keepdims: bool = False) -> Self:
        """Whether no value over `axis` is zero."""
        return self._reduce_over(TABLE["all"], axis, keepdims)

    def _reduce_over(
        self, op: Op, axis: Axis, keepdims: bool, dtype: DTypeLike | None = None
    ) -> Self:
        result = reduction_dtype(op, self.dtype, None if dtype is None else np.dtype(dtype))
        axes = sorted_axes(axis, len(self.shape))
        assert op.reduction
        if not op.reduction.takes_empty and 0 in (self.shape[it] for it in axes):
            raise ValueError(f"zero-size array to reduction operation {op.name}, with no identity")
        reduced = self._reduce(op, axes, result, bool(keepdims))
        reduced._is_scalar = not reduced.shape
        return reduced

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            raise self._unsupported(f"{ufunc.__name__}.{method}")
        if ufunc is np.matmul:
            for name in options:
                raise self._unsupported(f"the keyword {name!r} of matmul")
            return _functions()[ufunc](self, *inputs)
        if getattr(ufunc, "signature", None) is not None:
            raise self._unsupported(ufunc.__name__)
        keywords = self._keywords(ufunc, options) if options else NO_KEYWORDS
        if op := BY_UFUNC.get(ufunc):
            return self._apply(op, inputs, keywords)
        return self._apply_foreign(ufunc, inputs, keywords)

    def _keywords(self, ufunc: np.ufunc, options: Mapping[str, Any]) -> Keywords:
        for name in options:
            if name not in Keywords._fields or ufunc.nout > 1:
                raise self._unsupported(
                    f"the keyword {name!r} of {ufunc.__name__}", f"{name}= of a ufunc"
                )
        out = options.get("out")
        return Keywords(**{**options, "out": out[0] if isinstance(out, tuple) else out})

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Collection[type],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        if function is np.where and len(args) == 3:
            chosen = self._apply(WHERE, args)
            if chosen is not NotImplemented:
                chosen._is_scalar = False
            return chosen
        if function in _OF_ANY_OPERAND:
            return _OF_ANY_OPERAND[function](self, *args, **kwargs)
        if not args and "a" in kwargs:
            args, kwargs = [kwargs["a"]], {name: kwargs[name] for name in kwargs.keys() - {"a"}}
        if function in _functions() and args and args[0] is self:
            return FUNCTIONS[function](*args, **kwargs)
        raise self._unsupported(f"{function.__module__}.{function.__name__}", function.__name__)

    @classmethod
    def _lacks(cls, name: str) -> AttributeError:
        """For an attribute that NumPy's arrays have."""
        return AttributeError(*cls._unsupported(f".{name}", name).args)

    @classmethod
    def _unsupported(cls, what: str, name: str = "") -> TypeError:
        return TypeError(refusal(what, name or what, cls._DESCRIPTION, cls._OTHERWISE))


def _clip(
    self: ArrayOperators,
    /,
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    **keywords: Any,
) -> Any:
    low, high = keywords.pop("min", a_min), keywords.pop("max", a_max)
    for name, value in {"out": out, **keywords}.items():
        if value is not None:
            raise self._unsupported(f"the keyword {name!r} of clip", f"{name}= of clip")
    return self._clip(a, low, high)


def _method(name: str) -> Callable[..., Any]:
    return lambda x, /, *args, **keywords: getattr(x, name)(*args, **keywords)


def _copy(x: ArrayOperators, /, *args: Any, **keywords: Any) -> ArrayOperators:
    array = x.copy(*args, **keywords)
    array._is_scalar = False
    return array


def _angle(z: Any, /, deg: bool = False) -> Any:
    radians = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    if deg:
        radians *= 180 / math.pi
    return radians


def _moveaxis(x: ArrayOperators, /, source: Lengths, destination: Lengths) -> ArrayOperators:
    # NumPy moves the axes of a stand-in whose strides are their numbers.
    numbered = np.ndarray((1,) * x.ndim, bool, b"\0", strides=range(x.ndim))
    return x.transpose(np.moveaxis(numbered, source, destination).strides)


#: These get the array that NumPy dispatched on, wherever it is among the arguments, and then those.
_OF_ANY_OPERAND: dict[object, Callable[..., Any]] = {
    np.clip: _clip,
    np.take_along_axis: indexing.take_along_axis,
    np.concatenate: joining.concatenate,
    np.stack: joining.stack,
    np.pad: joining.pad,
    np.broadcast_to: joining.broadcast_to,
}

#: Those that dispatch on their first argument. The statistics add theirs.
FUNCTIONS: dict[object, Callable[..., Any]] = {
    **{getattr(np, name): attrgetter(name) for name in ("real", "imag", "shape", "ndim")},
    **{getattr(np, name): _method(name) for name in ("astype", "ravel", "squeeze", "take")},
    np.copy: _copy,
    **{getattr(np, name): _method(name) for name in ("sum", "mean", "max", "min", "any", "all")},
    np.amax: _method("max"),
    np.amin: _method("min"),
    np.size: lambda x, axis=None: np.size(stand_in(x.shape), axis),
    np.reshape: lambda x, shape, order="C", **rest: x.reshape(shape, order=order, **rest),
    np.expand_dims: lambda x, axis: x.reshape(np.expand_dims(stand_in(x.shape), axis).shape),
    np.transpose: lambda x, axes=None: x.transpose(axes),
    np.swapaxes: lambda x, axis1, axis2: x.swapaxes(axis1, axis2),
    np.moveaxis: _moveaxis,
    np.angle: _angle,
}


@cache
def _functions() -> Mapping[object, Callable[..., Any]]:
    """With the products and norms that the statistics add when they are loaded."""
    load("_stats")
    return FUNCTIONS
