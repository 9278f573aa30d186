"""pandas' Series and DataFrame."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nonan._containers.missing import (
    any_of,
    reduce_without,
    sources_of_results,
    warn_of_absent_labels,
)
from nonan._fuse.capture import capture
from nonan._fuse.nests import items_of, map_nested
from nonan._fuse.operands import Opaque
from nonan._ir.shapes import sorted_axes
from nonan._reductions.request import Request

AXIS_MAY_BE_A_NAME = True

_ADVICE = "pass it.to_numpy(), or use nonan's reductions by themselves"
_AXES = {"index": 0, "rows": 0, "columns": 1}
_NULLABLE = {
    "b": pd.arrays.BooleanArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
}


def _is_labelled(operand: Any) -> bool:
    return isinstance(operand, pd.Series | pd.DataFrame)


def _dtypes(operand: Any) -> list[Any]:
    return list(operand.dtypes) if operand.ndim == 2 else [operand.dtype]


def _is_nullable(operand: Any) -> bool:
    return not all(isinstance(it, np.dtype) for it in _dtypes(operand))


def _values_and_mask(operand: Any, taker: str) -> tuple[Any, Any]:
    dtypes = [getattr(it, "numpy_dtype", it) for it in _dtypes(operand)]
    for given, dtype in zip(_dtypes(operand), dtypes, strict=True):
        if not isinstance(dtype, np.dtype) or dtype.kind not in "biufc":
            raise TypeError(
                f"{taker} cannot compute with a column of dtype {given}; "
                "use select_dtypes('number') or astype('Float64') first"
            )
    common = np.result_type(*set(dtypes) or [float])
    if not _is_nullable(operand):
        return operand.to_numpy(common), np.broadcast_to(False, operand.shape)
    if operand.ndim == 1:
        return operand.to_numpy(common, na_value=common.type(0).item()), operand.isna().to_numpy()
    columns = zip(*(_values_and_mask(column, taker) for _, column in operand.items()), strict=True)
    values, mask = (np.stack(it).T for it in columns)
    return values, mask


def _have_other_levels(first: Any, second: Any) -> bool:
    """Equal labels count as the same whatever their names, as in pandas."""
    is_nested = max(first.nlevels, second.nlevels) > 1
    return bool(is_nested and first.names != second.names and not first.equals(second))


def _in_levels_of(own: Any, wanted: Any, taker: str) -> Any:
    """The wanted labels, as an operand with the index `own` would write them."""
    if not _have_other_levels(own, wanted):
        return wanted
    if None not in own.names and set(own.names) <= set(wanted.names):
        levels = [wanted.get_level_values(name) for name in own.names]
        return pd.MultiIndex.from_arrays(levels) if own.nlevels > 1 else levels[0]
    if own.nlevels != wanted.nlevels or (set(own.names) & set(wanted.names)) - {None}:
        raise ValueError(
            f"{taker} cannot align the levels {list(own.names)} with {list(wanted.names)}; "
            "give the operands the same index, as their .align does"
        )
    return wanted


def _aligned(operand: Any, labels: Sequence[Any], request: Request | None = None) -> Opaque:
    """With these labels for its axes. Where it lacks one, the element is missing."""
    taker = request.recipe.name if request else "a fused formula"
    values, missing = _values_and_mask(operand, taker)
    for axis, (own, whole) in enumerate(zip(operand.axes, labels, strict=True)):
        wanted = _in_levels_of(own, whole, taker)
        if own.equals(wanted):
            continue
        if not own.is_unique:
            raise ValueError(f"{taker} cannot align labels that repeat; give all the same index")
        # An absent label has the place -1, which the padding then takes.
        places, padding = own.get_indexer(wanted), [(0, it == axis) for it in range(values.ndim)]
        if request:
            warn_of_absent_labels(request, int(np.sum(places >= 0)), len(places))
        values = np.pad(values, np.array(padding, int)).take(places, axis)
        missing = np.pad(missing, np.array(padding, int), constant_values=True).take(places, axis)
    return Opaque(operand, values, missing)


def _labelled(values: Any, labels: Sequence[Any], name: Any, sources: Sequence[Opaque] = ()) -> Any:
    """It lacks the elements that one of the `sources` does."""
    if values.shape != tuple(map(len, labels)):
        raise ValueError(f"a result of shape {values.shape} does not fit the operands' labels")
    missing = np.broadcast_to(any_of([it.missing for it in sources]), values.shape)
    is_nullable = any(_is_nullable(it.container) for it in sources)
    kind = values.dtype.kind
    if (is_nullable or (kind != "f" and missing.any())) and kind in _NULLABLE:
        values = values.astype(np.float32) if values.dtype == np.float16 else values
        if values.ndim == 1:
            return pd.Series(_NULLABLE[kind](values, missing.copy()), labels[0], name=name)
        columns = (_NULLABLE[kind](*it, copy=True) for it in zip(values.T, missing.T, strict=True))
        return pd.DataFrame(dict(enumerate(columns)), labels[0]).set_axis(labels[1], axis=1)
    values = np.where(missing, np.nan, values) if missing.any() else values
    if values.ndim == 1:
        return pd.Series(values, labels[0], name=name, copy=False)
    return pd.DataFrame(values, *labels, copy=False)


def reduce(request: Request, operands: Sequence[Any]) -> Any:
    """The result has the labels of the first operand with the most axes."""
    name = request.recipe.name
    leader = max(filter(_is_labelled, operands), key=lambda it: it.ndim)
    axis: Any = request.axis
    if isinstance(axis, str) and axis not in _AXES:
        raise ValueError(f"{name} knows no axis named {axis!r}; pandas has 'index' and 'columns'")
    axes = sorted_axes(_AXES[axis] if isinstance(axis, str) else axis, leader.ndim)

    def opened(operand: Any) -> Opaque:
        if operand.ndim == leader.ndim:
            return _aligned(operand, leader.axes, request)
        if len(axes) != 1:
            raise ValueError(f"{name} lays a Series along the reduced axis; pass axis=0 or axis=1")
        line = _aligned(operand, [leader.axes[axes[0]]], request)
        return Opaque(
            operand, *(np.expand_dims(it, 1 - axes[0]) for it in (line.values, line.missing))
        )

    given = [opened(it) if _is_labelled(it) else it for it in operands]
    sources = [it for it in given if isinstance(it, Opaque)]
    values = request.plain([it.values if isinstance(it, Opaque) else it for it in given])
    if any(it.ndim > leader.ndim for it in values):
        raise ValueError(f"{name} has no labels for the axes that an array adds; pass .to_numpy()")
    if request.keepdims and not request.recipe.keeps_shape:
        raise TypeError(f"{name} has no label for an axis that keepdims keeps; pass .to_numpy()")
    request = request._replace(axis=axes)
    result = reduce_without(request, values, [it.missing for it in sources])
    if request.recipe.keeps_shape:
        return _labelled(result, leader.axes, _name(leader), sources)
    kept = [labels for axis, labels in enumerate(leader.axes) if axis not in axes]
    return _labelled(result, kept, _name(leader)) if kept else result


def _name(*operands: Any) -> Any:
    names = {it.name if it.ndim == 1 else None for it in operands}
    return names.pop() if len(names) == 1 else None


def _joined(first: Any, second: Any) -> Any:
    if _have_other_levels(first, second):
        return first.join(second, how="outer")
    return first if first.equals(second) else first.union(second)


def call(body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Labels are joined as in pandas' arithmetic, where a Series lies along a frame's columns."""
    operands = list(filter(_is_labelled, items_of((args, kwargs))))

    def joined(axis: int) -> Any:
        indexes = (it.axes[axis] for it in operands if it.ndim >= -axis)
        return functools.reduce(_joined, indexes)

    labels = [joined(axis) for axis in range(-max(it.ndim for it in operands), 0)]

    def opened(it: Any) -> Any:
        return _aligned(it, labels[-it.ndim :]) if _is_labelled(it) else it

    def labelled(result: Any, sources: Sequence[Opaque]) -> Any:
        if not sources:
            return result
        containers = [it.container for it in sources]
        own_labels = labels[-max(it.ndim for it in containers) :]
        return _labelled(result, own_labels, _name(*containers), sources)

    captured = capture(body, *map_nested((args, kwargs), opened))
    all_sources = sources_of_results(captured, _ADVICE)
    return captured.with_results(list(map(labelled, captured.compute(), all_sources)))
