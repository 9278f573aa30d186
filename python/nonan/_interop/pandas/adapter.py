"""pandas' Series and DataFrame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nonan._interop.labels import check_absent, places_in
from nonan._interop.missing import any_of, where_nothing_is_left, without
from nonan._interop.pandas.deferred import call as call
from nonan._interop.pandas.storage import Storage, Values, labelled, values_of
from nonan._interop.pandas.ufuncs import apply_ufunc as apply_ufunc
from nonan._ir.shapes import sorted_axes
from nonan._nonan import repeat_call
from nonan._stats.request import Request, Spec

AXIS_MAY_BE_A_NAME = True

_AXES = {"index": 0, "rows": 0, "columns": 1}
_LABELLED = (pd.Series, pd.DataFrame)


def repeat(spec: Spec, axis: Any, operands: Sequence[Any], extra: Sequence[Any]) -> Any:
    """The fast path, for series on one index. None if it does not apply."""
    first, last = operands[0], operands[-1]
    if type(last) not in (pd.Series, np.ndarray) or last.shape != first.shape:
        return None
    if first is not last and type(last) is pd.Series and not first.index.equals(last.index):
        return None
    if not (isinstance(first.dtype, np.dtype) and isinstance(last.dtype, np.dtype)):
        return _repeat_on_nullable(Request(spec, axis, False, None, tuple(extra)), operands)
    arrays = [it if type(it) is np.ndarray else it.values for it in operands]
    result = repeat_call(
        (spec.with_default_fill(is_nan=True), axis, spec.statistic.keeps_shape, *arrays, *extra)
    )
    if result is None or not spec.statistic.keeps_shape:
        return result
    return _with_attrs(first, pd.Series(result, first.index, name=first.name, copy=False))


def _repeat_on_nullable(request: Request, operands: Sequence[Any]) -> Any:
    """It leaves a NaN to `reduce`, which tells that from a missing result."""
    spec = request.spec.with_default_fill(is_nan=True)
    if (
        spec.statistic.keeps_shape
        or not spec.statistic.is_weighted
        or request.axis not in (None, 0)
    ):
        return None
    given = [Values(it) if type(it) is np.ndarray else values_of(it, spec.name) for it in operands]
    arrays = without(request, [it.array for it in given], (it.missing for it in given))
    result = repeat_call((spec, request.axis, False, *arrays, *request.extra))
    return result if result == result else None


def _with_attrs(leader: Any, result: Any) -> Any:
    result.attrs = leader.attrs
    return result


def reduce(request: Request, operands: Sequence[Any]) -> Any:
    """The result has the labels of the first operand with the most axes."""
    request, name = request.of_missing_data(), request.spec.name
    leader = max((it for it in operands if isinstance(it, _LABELLED)), key=lambda it: it.ndim)
    axis: Any = request.axis
    if isinstance(axis, str) and axis not in _AXES:
        raise ValueError(f"{name} knows no axis named {axis!r}; pandas has 'index' and 'columns'")
    axes = sorted_axes(_AXES[axis] if isinstance(axis, str) else axis, leader.ndim)
    if request.keepdims and not request.spec.statistic.keeps_shape:
        raise TypeError(f"{name} has no label for an axis that keepdims keeps; pass .to_numpy()")
    request = request._replace(axis=axes)

    given = [_aligned(request.spec, it, leader, operands[0], axes) for it in operands]
    arrays = request.plain([it.array for it in given])
    if any(it.ndim > leader.ndim for it in arrays):
        raise ValueError(f"{name} has no labels for the axes that an array adds; pass .to_numpy()")
    arrays = without(request, arrays, (it.missing for it in given))
    result, storage = request.run(arrays), max(it.storage for it in given)
    if request.spec.statistic.keeps_shape:
        kept, missing = leader.axes, any_of(it.missing for it in given)
    else:
        kept = [labels for axis, labels in enumerate(leader.axes) if axis not in axes]
        is_nullable = storage is not Storage.NUMPY
        missing = where_nothing_is_left(request, arrays, result) if is_nullable else None
    if not kept:
        return pd.NA if missing else result
    return _with_attrs(leader, labelled(Values(result, missing, storage), kept, _name(leader)))


def _name(operand: Any) -> Any:
    return operand.name if operand.ndim == 1 else None


def _aligned(spec: Spec, operand: Any, leader: Any, first: Any, axes: Sequence[int]) -> Values:
    """On the leader's labels. A series beside a frame lies along the reduced axis."""
    if not isinstance(operand, _LABELLED):
        return Values(operand)
    values = values_of(operand, spec.name)
    if operand is leader:
        return values
    if operand.ndim < leader.ndim and len(axes) != 1:
        raise ValueError(f"{spec.name} lays a Series along the reduced axis; pass axis=0 or axis=1")
    lies_along = axes if operand.ndim < leader.ndim else range(leader.ndim)
    for axis, (own, at) in enumerate(zip(operand.axes, lies_along, strict=True)):
        wanted = leader.axes[at]
        if (places := places_in(own, wanted, spec.name)) is None:
            continue

        def reindexing(w: str, x: str, at: int = at) -> str:
            side = ("index", "columns")[at]
            if operand is first:
                return f"{w}.reindex({side}={x}.index, fill_value=0)"
            return f"{w}.reindex({f'{side}=' * (operand.ndim == 2)}{x}.{side}, fill_value=0)"

        if operand is first:
            is_used = np.isin(np.arange(len(own)), places)
            check_absent(spec, own, wanted, np.where(is_used, 0, -1), reindexing)
        else:
            check_absent(spec, wanted, own, places, reindexing)
        values = values.take(places, axis)
    if operand.ndim == leader.ndim:
        return values
    array, missing = (it if it is None else np.expand_dims(it, 1 - axes[0]) for it in values[:2])
    return Values(array, missing, values.storage)
