"""The array interface that GPU arrays and traced values share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from nonan._expr.ops import DType, Op, op_of, reduction_dtype
from nonan._expr.program import Reduction

Axis = int | tuple[int, ...] | None

_METHODS = {np.sum: "sum", np.mean: "mean", np.astype: "astype"}
_ATTRIBUTES = {np.real: "real", np.imag: "imag", np.shape: "shape", np.ndim: "ndim"}


def sorted_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    """The axes that a reduction's `axis` names, none of them negative."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return (normalize_axis_index(axis, ndim),)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


class ArrayOperators(NDArrayOperatorsMixin):
    """Turns operators, methods and NumPy's functions into `_apply`, `_cast` and `_reduce`."""

    __slots__ = ()

    #: What error messages call these objects, in the plural.
    _DESCRIPTION: ClassVar[str]

    shape: tuple[int, ...]
    dtype: DType

    @abstractmethod
    def _apply(self, op: Op, operands: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """An element-wise op on `operands`, one of which may be `self`.

        `options` are a ufunc's keyword arguments; `x += y` arrives with `out=(x,)`. Returning
        `NotImplemented` leaves the call to another operand.
        """

    @abstractmethod
    def _cast(self, dtype: DType) -> Self:
        """A copy in `dtype`."""

    @abstractmethod
    def _reduce(
        self, reduction: Reduction, axes: tuple[int, ...], dtype: DType, keepdims: bool
    ) -> Self:
        """The values cast to `dtype`, then reduced over `axes`: sorted, and not negative."""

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

    @property
    def real(self) -> Any:
        """The real parts."""
        return self._apply("real", (self,), {})

    @property
    def imag(self) -> Any:
        """The imaginary parts."""
        return self._apply("imag", (self,), {})

    def conj(self) -> Any:
        """The complex conjugates."""
        return self._apply("conjugate", (self,), {})

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Self:
        """The values converted to `dtype`; with `copy=False`, this array if it has that dtype."""
        target = np.dtype(dtype)
        return self._cast(target) if copy or target != self.dtype else self

    def sum(
        self, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Self:
        """The sum over `axis`, accumulated wide and rounded once."""
        return self._reduce_over("sum", axis, dtype, keepdims)

    def mean(
        self, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Self:
        """The mean over `axis`, accumulated wide and rounded once."""
        return self._reduce_over("mean", axis, dtype, keepdims)

    def _reduce_over(
        self, reduction: Reduction, axis: Axis, dtype: DTypeLike | None, keepdims: bool
    ) -> Self:
        result = reduction_dtype(reduction, self.dtype, None if dtype is None else np.dtype(dtype))
        return self._reduce(reduction, sorted_axes(axis, len(self.shape)), result, bool(keepdims))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            raise self._unsupported(f"{ufunc.__name__}.{method}")
        if ufunc.signature is not None:
            raise self._unsupported(ufunc.__name__)
        return self._apply(op_of(ufunc), inputs, options)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Collection[type],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        if function is np.where and len(args) == 3:
            return self._apply("where", args, kwargs)
        if args and args[0] is self:
            if function in _METHODS:
                return getattr(self, _METHODS[function])(*args[1:], **kwargs)
            if function in _ATTRIBUTES:
                return getattr(self, _ATTRIBUTES[function])
        raise self._unsupported(f"{function.__module__}.{function.__name__}")

    @classmethod
    def _unsupported(cls, what: str) -> TypeError:
        return TypeError(f"{what} is not supported on {cls._DESCRIPTION}")
