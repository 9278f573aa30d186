"""The values of pandas' objects and which are missing, whatever stores them."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nonan._interop.missing import Mask, any_of
from nonan._ir.dtypes import DType, is_supported
from nonan._ir.shapes import with_length

LABELLED = (pd.Series, pd.DataFrame)


class Storage(enum.IntEnum):
    """A result has the last that any operand has."""

    NUMPY = 0
    NULLABLE = 1
    ARROW = 2


class Values(NamedTuple):
    #: An array with zeros where it is missing, or a scalar.
    array: Any
    missing: Mask = None
    storage: Storage = Storage.NUMPY

    def take(self, places: Any, axis: int) -> "Values":
        """The place -1 is missing, and None stands for all in order."""
        if places is None:
            return self
        array, missing = self.array, self.missing
        if not array.shape[axis]:
            array, missing = np.zeros(with_length(array.shape, axis, 1), array.dtype), None
        array = array.take(places, axis)
        missing = None if missing is None else missing.take(places, axis)
        if (is_absent := places < 0).any():
            is_absent = np.expand_dims(is_absent, 1 - axis) if array.ndim == 2 else is_absent
            missing = any_of([missing, np.broadcast_to(is_absent, array.shape)])
        return Values(array, missing, self.storage)


def dtypes_of(operand: Any) -> set[Any]:
    return set(operand.dtypes) if operand.ndim == 2 else {operand.dtype}


def _numpy_dtype(dtype: Any, taker: str) -> DType:
    found = getattr(dtype, "numpy_dtype", dtype)
    if not isinstance(found, np.dtype) or not is_supported(found):
        raise TypeError(
            f"{taker} cannot compute with a column of dtype {dtype}; "
            "use select_dtypes('number') or astype('Float64') first"
        )
    return found


def values_of(operand: Any, taker: str) -> Values:
    """Of a frame, a series, an index or an extension array. A frame's are in one dtype."""
    if operand.ndim == 1:
        return _column(operand, taker)
    dtypes = dtypes_of(operand)
    common = np.result_type(*[_numpy_dtype(it, taker) for it in dtypes] or [np.dtype(float)])
    if all(isinstance(it, np.dtype) for it in dtypes):
        return Values(operand.to_numpy(common))
    columns = [_column(it, taker) for _, it in operand.items()]
    none = np.zeros(len(operand), bool)
    masks = np.stack([none if it.missing is None else it.missing for it in columns])
    array = np.stack([it.array for it in columns], dtype=common)
    return Values(array.T, masks.T, max(it.storage for it in columns))


def _column(column: Any, taker: str) -> Values:
    dtype = _numpy_dtype(column.dtype, taker)
    if isinstance(column, pd.arrays.NumpyExtensionArray) or dtype is column.dtype:
        return Values(np.asarray(column))
    column = getattr(column, "array", column)  # Its methods take a fraction of a series' time.
    array = column.to_numpy(dtype, na_value=dtype.type(0).item())
    storage = Storage.ARROW if isinstance(column.dtype, pd.ArrowDtype) else Storage.NULLABLE
    return Values(array, np.asarray(column.isna()), storage)


def stored(array: Any, missing: Mask, storage: Storage) -> Any:
    """A column for pandas, or with NumPy's storage an array of any shape."""
    is_missing = missing is not None and missing.any()
    if storage is Storage.NUMPY or array.dtype.kind not in "biuf":
        return np.where(missing, np.nan, array) if is_missing else array  # type: ignore[arg-type]
    array = array.astype(np.float32) if array.dtype == np.float16 else array
    # `pd.array` takes a NaN for missing where pandas' own arithmetic would.
    column = pd.array(array, f"{array.dtype}[pyarrow]" if storage is Storage.ARROW else None, False)
    if is_missing:
        column[np.broadcast_to(missing, array.shape).copy()] = pd.NA  # type: ignore[arg-type]
    return column


def labelled(values: Values, labels: Sequence[Any], name: Any = None) -> Any:
    array, missing, storage = values
    if array.shape != tuple(map(len, labels)):
        raise ValueError(f"a result of shape {array.shape} does not fit the operands' labels")
    if array.ndim == 1:
        return pd.Series(stored(*values), labels[0], name=name, copy=False)
    if storage is Storage.NUMPY:
        return pd.DataFrame(stored(*values), *labels, copy=False)
    masks = np.broadcast_to(False if missing is None else missing, array.shape)
    columns = (stored(it.copy(), mask, storage) for it, mask in zip(array.T, masks.T, strict=True))
    return frame_of(list(columns), labels)


def frame_of(columns: Sequence[Any], labels: Sequence[Any]) -> Any:
    frame = pd.DataFrame(dict(enumerate(columns)), labels[0], copy=False)
    frame.columns = labels[1]
    return frame
