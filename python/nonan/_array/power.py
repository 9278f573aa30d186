"""`**`, for which NumPy does not always call `np.power`."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nonan._array.functions import xp
from nonan._ir.dtypes import DType
from nonan._ir.ops import foreign

if TYPE_CHECKING:
    from nonan._array.operators import ArrayOperators


class _Probe(np.ndarray[Any, DType]):
    """Says which ufunc an operator calls, and on what dtype.

    `**` calls `square`, `sqrt` and others for some exponents, which depend on NumPy's version.
    """

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return ufunc, inputs[0].dtype


def _is_scalar(operand: Any) -> bool:
    return np.isscalar(operand) or getattr(operand, "_is_scalar", False)


def _of_scalars(array: "ArrayOperators", base: Any, exponent: Any) -> Any:
    """NumPy's scalars use C's `pow`, which is no square root at -0 and -inf."""
    return array._apply(foreign(np.power, 0, (False, False)), (base, exponent))


def raised_to(base: "ArrayOperators", exponent: Any, **options: Any) -> Any:
    ufunc: Any = np.power
    dtype = base.dtype
    if np.isscalar(exponent) or (type(exponent) is np.ndarray and not exponent.shape):
        ufunc, dtype = _Probe(0, dtype) ** exponent
        if ufunc.__name__ == "_ones_like":  # NumPy 2.2's private ufunc, which no back end has.
            ufunc, exponent = np.power, exponent if base._is_scalar else 0
    if base._is_scalar and _is_scalar(exponent):
        if ufunc is np.power or base.dtype.kind != "f":
            return _of_scalars(base, base, exponent)
        if ufunc is np.sqrt:
            return xp.where(base == -np.inf, np.inf, xp.sqrt(base)) + 0
    operands = (base, exponent) if ufunc.nin == 2 else (base.astype(dtype, copy=False),)
    return ufunc(*operands, **options)


def as_exponent_of(exponent: "ArrayOperators", base: Any) -> Any:
    if exponent._is_scalar and _is_scalar(base):
        return _of_scalars(exponent, base, exponent)
    return np.power(base, cast(Any, exponent))
