# What type checkers know of the ufuncs. Each class's overloads go from the most informative to
# the least: the last takes whatever may override the call, such as a pandas Series.
# mypy: disable-error-code="overload-overlap"

from typing import (
    Any,
    Literal,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
    type_check_only,
)

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from nonan.gpu import Array as GpuArray

@type_check_only
class _Overrides(Protocol):
    def __array_ufunc__(self, *args: Any, **kwargs: Any) -> Any: ...

@type_check_only
class _Options(TypedDict, total=False):
    where: ArrayLike
    dtype: DTypeLike | None
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"]
    order: Literal["K", "A", "C", "F"]
    subok: bool
    signature: str | tuple[DTypeLike | None, ...]

_Scalar: TypeAlias = complex | np.number[Any] | np.bool
_Host: TypeAlias = _Scalar | NDArray[Any] | list[Any] | tuple[Any, ...]
_Operand: TypeAlias = ArrayLike | _Overrides
_AnyOut: TypeAlias = _Overrides | tuple[_Overrides] | None

_Inexact = TypeVar("_Inexact", bound=np.inexact[Any])
_AnyComplex: TypeAlias = np.complexfloating[Any, Any]
_Complex = TypeVar("_Complex", bound=_AnyComplex)
_Out = TypeVar("_Out", bound=NDArray[Any] | GpuArray)

@type_check_only
class Unary(np.ufunc):  # type: ignore[misc]
    @overload
    def __call__(self, x: _Operand, /, out: _Out, **options: Unpack[_Options]) -> _Out: ...
    @overload
    def __call__(self, x: NDArray[_Inexact], /) -> NDArray[_Inexact]: ...
    @overload
    def __call__(self, x: _Scalar, /, **options: Unpack[_Options]) -> np.inexact[Any]: ...
    @overload
    def __call__(self, x: _Host, /, **options: Unpack[_Options]) -> NDArray[Any]: ...
    @overload
    def __call__(self, x: GpuArray, /, **options: Unpack[_Options]) -> GpuArray: ...
    @overload
    def __call__(self, x: _Operand, /, out: _AnyOut = None, **options: Unpack[_Options]) -> Any: ...

@type_check_only
class Modulus(np.ufunc):  # type: ignore[misc]
    @overload
    def __call__(self, z: _Operand, /, out: _Out, **options: Unpack[_Options]) -> _Out: ...
    @overload
    def __call__(self, z: NDArray[np.complex64], /) -> NDArray[np.float32]: ...
    @overload
    def __call__(self, z: NDArray[np.complex128], /) -> NDArray[np.float64]: ...
    @overload
    def __call__(self, z: _Scalar, /, **options: Unpack[_Options]) -> np.floating[Any]: ...
    @overload
    def __call__(self, z: _Host, /, **options: Unpack[_Options]) -> NDArray[np.floating[Any]]: ...
    @overload
    def __call__(self, z: GpuArray, /, **options: Unpack[_Options]) -> GpuArray: ...
    @overload
    def __call__(self, z: _Operand, /, out: _AnyOut = None, **options: Unpack[_Options]) -> Any: ...

@type_check_only
class Binary(np.ufunc):  # type: ignore[misc]
    @overload
    def __call__(
        self, x: _Operand, y: _Operand, /, out: _Out, **options: Unpack[_Options]
    ) -> _Out: ...
    @overload
    def __call__(
        self, x: NDArray[_Inexact], y: NDArray[_Inexact] | NDArray[np.bool] | int, /
    ) -> NDArray[_Inexact]: ...
    @overload
    def __call__(
        self, x: _Scalar, y: _Scalar, /, **options: Unpack[_Options]
    ) -> np.number[Any]: ...
    @overload
    def __call__(self, x: _Host, y: _Host, /, **options: Unpack[_Options]) -> NDArray[Any]: ...
    @overload
    def __call__(
        self, x: GpuArray | _Host, y: GpuArray | _Host, /, **options: Unpack[_Options]
    ) -> GpuArray: ...
    @overload
    def __call__(
        self, x: _Operand, y: _Operand, /, out: _AnyOut = None, **options: Unpack[_Options]
    ) -> Any: ...

@type_check_only
class BinaryToComplex(np.ufunc):  # type: ignore[misc]
    @overload
    def __call__(
        self, x: _Operand, y: _Operand, /, out: _Out, **options: Unpack[_Options]
    ) -> _Out: ...
    @overload
    def __call__(
        self, x: NDArray[_Complex], y: NDArray[_Complex] | int, /
    ) -> NDArray[_Complex]: ...
    @overload
    def __call__(self, x: _Scalar, y: _Scalar, /, **options: Unpack[_Options]) -> _AnyComplex: ...
    @overload
    def __call__(
        self, x: _Host, y: _Host, /, **options: Unpack[_Options]
    ) -> NDArray[_AnyComplex]: ...
    @overload
    def __call__(
        self, x: GpuArray | _Host, y: GpuArray | _Host, /, **options: Unpack[_Options]
    ) -> GpuArray: ...
    @overload
    def __call__(
        self, x: _Operand, y: _Operand, /, out: _AnyOut = None, **options: Unpack[_Options]
    ) -> Any: ...

@type_check_only
class Ternary(np.ufunc):  # type: ignore[misc]
    @overload
    def __call__(
        self, x: _Operand, y: _Operand, fill: _Operand, /, out: _Out, **options: Unpack[_Options]
    ) -> _Out: ...
    @overload
    def __call__(
        self, x: NDArray[_Inexact], y: NDArray[_Inexact], fill: NDArray[_Inexact] | int, /
    ) -> NDArray[_Inexact]: ...
    @overload
    def __call__(
        self, x: _Scalar, y: _Scalar, fill: _Scalar, /, **options: Unpack[_Options]
    ) -> np.inexact[Any]: ...
    @overload
    def __call__(
        self, x: _Host, y: _Host, fill: _Host, /, **options: Unpack[_Options]
    ) -> NDArray[Any]: ...
    @overload
    def __call__(
        self,
        x: GpuArray | _Host,
        y: GpuArray | _Host,
        fill: GpuArray | _Host,
        /,
        **options: Unpack[_Options],
    ) -> GpuArray: ...
    @overload
    def __call__(
        self,
        x: _Operand,
        y: _Operand,
        fill: _Operand,
        /,
        out: _AnyOut = None,
        **options: Unpack[_Options],
    ) -> Any: ...
