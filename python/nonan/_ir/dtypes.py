"""The dtypes that nonan computes with, and scalars in them."""

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]

#: Python's scalars that take the dtype of the other operand.
WEAK = frozenset({int, float, complex})

_BUILT_IN = frozenset("?bBhHiIlLqQefdFD")


def is_supported(dtype: DType) -> bool:
    """`longdouble` is not, even where it equals float64."""
    return dtype.char in _BUILT_IN or dtype.type.__name__ == "bfloat16"


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fc" or dtype.type.__name__ == "bfloat16"


def require_supported(dtype: DType) -> None:
    if not is_supported(dtype):
        raise TypeError(
            f"nonan cannot compute with the dtype {dtype.name}; convert it to booleans, integers, "
            "or floating or complex numbers of up to 64 bits a part first"
        )


@lru_cache(maxsize=64)
def name_of(dtype: DType) -> str:
    """NumPy takes microseconds over it."""
    return dtype.name


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def as_ufuncs_take(scalar: Any, dtype: DType) -> Any:
    """A ufunc may round a Python float twice on its way to bfloat16, unlike `np.asarray`."""
    if type(scalar) is not float or dtype.kind != "V":
        return scalar
    with np.errstate(all="ignore"):
        return np.multiply(np.ones((), dtype), scalar, dtype=dtype)


def scalar_as(value: Any, dtype: DType) -> NDArray[Any]:
    """A 0-d array, with no warning about the value."""
    # Entering `errstate` takes longer than all the rest.
    if type(value) in (float, int) and (1e-4 < abs(value) < 6e4 or not value):
        return np.asarray(value, dtype)
    with np.errstate(all="ignore"):
        return np.asarray(value, dtype)
