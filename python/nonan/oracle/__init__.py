"""What each function must return, stated in exact rational arithmetic.

Every function takes NumPy scalars (or Python ones, which are weak) and returns one. The faithful
functions give the correctly rounded value, from which a kernel may differ within its bound.
Nothing here is shared with the kernels, and nothing here is fast.

>>> import numpy as np
>>> from nonan import oracle
>>> oracle.div_no_nan(np.float32(1), np.float32(-0.0))
np.float32(0.0)
"""

from typing import Any

import numpy as np

from nonan.oracle import _complex, _faithful, _real, _smith
from nonan.oracle._scalars import Scalar as _Scalar
from nonan.oracle._scalars import cast as _cast
from nonan.oracle._scalars import complex_dtype as _complex_dtype
from nonan.oracle._scalars import result_dtype as _result_dtype
from nonan.oracle._scalars import rounded as _rounded

__all__ = [
    "complex_abs",
    "complex_div",
    "complex_div_smith",
    "complex_from_parts",
    "div_no_nan",
    "div_or",
    "divide_no_nan",
    "entr",
    "kl_div",
    "mul_no_nan",
    "multiply_no_nan",
    "reciprocal_no_nan",
    "rel_entr",
    "xdivy",
    "xlog1py",
    "xlogy",
]


def mul_no_nan(x: _Scalar, y: _Scalar, /) -> Any:
    """``+0`` where `y` is zero, else ``x * y``."""
    dtype = _result_dtype(np.multiply, x, y)
    x, y = _cast(x, dtype), _cast(y, dtype)
    if y == 0:
        return dtype.type(0)
    if dtype.kind == "b":
        return dtype.type(x)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return dtype.type((x * y - limits.min) % 2**limits.bits + limits.min)
    return _rounded((_complex if dtype.kind == "c" else _real).multiply(x, y), dtype)


def div_no_nan(x: _Scalar, y: _Scalar, /) -> Any:
    """``+0`` where `y` is zero, else ``x / y``."""
    dtype = _result_dtype(np.divide, x, y)
    return dtype.type(0) if _cast(y, dtype) == 0 else _divide(x, y, dtype)


def div_or(x: _Scalar, y: _Scalar, fill: _Scalar, /) -> Any:
    """`fill` where `y` is zero, else ``x / y``."""
    dtype = _result_dtype(np.divide, _result_dtype(np.divide, x, y).type(0), fill)
    return dtype.type(_cast(fill, dtype)) if _cast(y, dtype) == 0 else _divide(x, y, dtype)


def reciprocal_no_nan(x: _Scalar, /) -> Any:
    """``+0`` where `x` is zero, else ``1 / x``."""
    return div_no_nan(1, x)


def xdivy(x: _Scalar, y: _Scalar, /) -> Any:
    """``+0`` where `x` is zero, else ``x / y``."""
    dtype = _result_dtype(np.divide, x, y)
    return dtype.type(0) if _cast(x, dtype) == 0 else _divide(x, y, dtype)


def complex_div(x: _Scalar, y: _Scalar, /) -> Any:
    """``x / y``, each part rounded once."""
    return _divide(x, y, _complex_dtype(_result_dtype(np.divide, x, y)))


def complex_div_smith(x: _Scalar, y: _Scalar, /) -> Any:
    """``x / y`` by Smith's method, every step rounded."""
    dtype = _complex_dtype(_result_dtype(np.divide, x, y))
    return dtype.type(_smith.divide(_cast(x, dtype), _cast(y, dtype), dtype))


def complex_from_parts(re: _Scalar, im: _Scalar, /) -> Any:
    """The complex number with these two real parts."""
    common = _result_dtype(np.divide, re, im)
    if common.kind == "c":
        raise TypeError("the parts of a complex number must be real")
    dtype = _complex_dtype(common)
    return dtype.type(complex(*(_cast(part, np.finfo(dtype).dtype) for part in (re, im))))


def xlogy(x: _Scalar, y: _Scalar, /) -> Any:
    """``+0`` where `x` is zero, else ``x * log(y)``."""
    dtype = _result_dtype(np.divide, x, y)
    return _rounded(_faithful.times_log(_cast(x, dtype), _cast(y, dtype), 0, dtype), dtype)


def xlog1py(x: _Scalar, y: _Scalar, /) -> Any:
    """``+0`` where `x` is zero, else ``x * log(1 + y)``."""
    dtype = _result_dtype(np.divide, x, y)
    return _rounded(_faithful.times_log(_cast(x, dtype), _cast(y, dtype), 1, dtype), dtype)


def complex_abs(z: _Scalar, /) -> Any:
    """The modulus; ``+inf`` if a part is infinite."""
    dtype = _complex_dtype(_result_dtype(np.divide, 1, z))
    return _rounded(_faithful.complex_abs(_cast(z, dtype)), np.finfo(dtype).dtype)


def entr(x: _Scalar, /) -> Any:
    """``+0`` where `x` is zero, ``-inf`` where it is negative, else ``-x * log(x)``."""
    dtype = _real_dtype(1, x)
    return _rounded(_faithful.entr(_cast(x, dtype)), dtype)


def rel_entr(x: _Scalar, y: _Scalar, /) -> Any:
    """``+0`` where `x` is zero, ``inf`` where ``x < 0`` or ``y <= 0``, else ``x * log(x / y)``."""
    dtype = _real_dtype(x, y)
    return _rounded(_faithful.rel_entr(_cast(x, dtype), _cast(y, dtype)), dtype)


def kl_div(x: _Scalar, y: _Scalar, /) -> Any:
    """``x * log(x / y) - x + y``, with its limits at zero and infinity; ``inf`` below zero."""
    dtype = _real_dtype(x, y)
    return _rounded(_faithful.kl_div(_cast(x, dtype), _cast(y, dtype)), dtype)


divide_no_nan = div_no_nan
multiply_no_nan = mul_no_nan


def _real_dtype(x: _Scalar, y: _Scalar) -> np.dtype[Any]:
    dtype = _result_dtype(np.divide, x, y)
    if dtype.kind == "c":
        raise TypeError("the entropies are not defined for complex numbers")
    return dtype


def _divide(x: _Scalar, y: _Scalar, dtype: np.dtype[Any]) -> Any:
    arithmetic = _complex if dtype.kind == "c" else _real
    return _rounded(arithmetic.divide(_cast(x, dtype), _cast(y, dtype)), dtype)
