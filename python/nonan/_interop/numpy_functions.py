"""The functions of NumPy's that xarray calls on its data, in the steps that a formula has."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nonan._stats import weighted_mean


def _nansum(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.where(x == x, x, x.dtype.type(0)).sum(axis, dtype, keepdims=keepdims)


def _mean(x: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    if axis is not None and not x.ndim:  # NumPy refuses what it allows a sum.
        raise TypeError
    return x.mean(axis, *args, **kwargs)


def _nanmean(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    terms = x if dtype is None else x.astype(dtype)
    if terms.dtype.kind != x.dtype.kind:
        raise TypeError
    return weighted_mean(terms, axis=axis, keepdims=keepdims, skipna=True)


def _nan_extreme(name: str, x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if x.dtype.kind != "f":
        return getattr(x, name)(axis, keepdims=keepdims)
    is_kept, loser = x == x, -math.inf if name == "max" else math.inf
    extreme = getattr(np.where(is_kept, x, loser), name)(axis, keepdims=keepdims)
    return np.where(is_kept.any(axis, keepdims=keepdims), extreme, math.nan)


def _full_like(x: Any, fill_value: Any, dtype: Any = None) -> Any:
    value = np.full((), fill_value, x.dtype if dtype is None else dtype)[()]
    traced: Any = np.where(x.trace.zeros(np.dtype(bool), ()), value, value)
    return traced.broadcast_against(x)


FUNCTIONS: dict[object, Callable[..., Any]] = {
    np.mean: _mean,
    np.nansum: _nansum,
    np.nanmean: _nanmean,
    np.nanmax: partial(_nan_extreme, "max"),
    np.nanmin: partial(_nan_extreme, "min"),
    np.full_like: _full_like,
    np.zeros_like: lambda x, dtype=None: _full_like(x, 0, dtype),
    np.ones_like: lambda x, dtype=None: _full_like(x, 1, dtype),
}
#: Those whose result shares its operand's memory.
VIEWS: set[object] = {np.broadcast_to, np.expand_dims, np.moveaxis, np.swapaxes, np.transpose}
VIEWS |= {np.ravel, np.reshape, np.squeeze, np.real, np.imag}
