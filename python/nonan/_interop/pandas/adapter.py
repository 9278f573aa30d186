"""pandas' Series and DataFrame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nonan._interop.labels import check_absent, check_same_classes, places_in
from nonan._interop.missing import missing_results, without
from nonan._interop.pandas.deferred import call as call
from nonan._interop.pandas.keys import grouping
from nonan._interop.pandas.products import matmul as matmul
from nonan._interop.pandas.products import of_columns as of_columns
from nonan._interop.pandas.storage import LABELLED, Storage, Values, labelled, values_of
from nonan._interop.pandas.ufuncs import apply_ufunc as apply_ufunc
from nonan._interop.times import on_index
from nonan._ir.shapes import sorted_axes
from nonan._nonan import repeat_call
from nonan._stats.options import Split
from nonan._stats.request import Request, Spec

AXIS_MAY_BE_A_NAME = True

_AXES = {"index": 0, "rows": 0, "columns": 1}


def repeat(spec: Spec, axis: Any, operands: Sequence[Any], extra: Sequence[Any]) -> Any:
    """The fast path, for series on one index. None if it does not apply."""
    first, last = operands[0], operands[-1]
    if type(last) not in (pd.Series, np.ndarray) or last.shape != first.shape:
        return None
    if spec.statistic.pairs_classes or len(spec.statistic.operand_names) > 2:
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
    leader = max((it for it in operands if isinstance(it, LABELLED)), key=lambda it: it.ndim)
    axis: Any = request.axis
    if isinstance(axis, str) and axis not in _AXES:
        raise ValueError(f"{name} knows no axis named {axis!r}; pandas has 'index' and 'columns'")
    # Groups and windows lie along the index, as they do in pandas.
    axis = 0 if request.split and request.has_default_axis else axis
    axes = sorted_axes(_AXES[axis] if isinstance(axis, str) else axis, leader.ndim)
    if request.keepdims and not request.spec.statistic.keeps_shape:
        raise TypeError(f"{name} has no label for an axis that keepdims keeps; pass .to_numpy()")
    request = request._replace(axis=axes)

    statistic, split, labels = request.spec.statistic, request.split, list(leader.axes)
    if split and split.by is not None:
        if axes != (0,) or split.groups is not None:
            raise TypeError(
                f"by= of {name} groups the rows of pandas' objects, and finds the groups itself; "
                "leave out axis= and groups=, and for columns pass frame.T"
            )
        codes, groups, columns = grouping(leader, split.by, name)
        operands = [_without_columns(it, columns) for it in operands]
        leader = max((it for it in operands if isinstance(it, LABELLED)), key=lambda it: it.ndim)
        labels = [leader.index if statistic.keeps_shape else groups, *leader.axes[1:]]
        request = request._replace(split=Split(codes, len(groups)))
    elif split and len(axes) == 1:
        request = request._replace(split=on_index(split, labels[axes[0]], name))
    along = [axes] * len(operands)
    if statistic.takes_labels:
        _refuse_numbered_classes(leader.axes[axes[0]])
        along[1] = tuple(it for it in range(leader.ndim) if it not in axes)
    given = [_aligned(request.spec, operands, at, leader, it) for at, it in enumerate(along)]
    if statistic.pairs_classes and not statistic.takes_labels:
        _check_classes(name, operands[:2], leader, axes)
    arrays, masks = request.plain([it.array for it in given]), [it.missing for it in given]
    if any(it.ndim > leader.ndim for it in arrays):
        raise ValueError(f"{name} has no labels for the axes that an array adds; pass .to_numpy()")
    arrays = without(request, arrays, masks)
    result, storage = request.run(arrays), max(it.storage for it in given)
    kept = [it for at, it in enumerate(labels) if split or statistic.keeps_shape or at not in axes]
    if split and statistic.keeps_shape:  # A row with no key has no result, as in `transform`.
        masks.append((codes < 0)[(slice(None), *[None] * (leader.ndim - 1))])
    has_gaps = statistic.keeps_shape or storage is not Storage.NUMPY
    missing = missing_results(request, arrays, masks, result) if has_gaps else None
    if not kept:
        return pd.NA if missing else result
    own_name = leader.name if leader.ndim == 1 else None
    return _with_attrs(leader, labelled(Values(result, missing, storage), kept, own_name))


def _without_columns(operand: Any, columns: Sequence[Any]) -> Any:
    is_frame = isinstance(operand, pd.DataFrame) and columns
    return operand.drop(columns=columns, errors="ignore") if is_frame else operand


def _refuse_numbered_classes(classes: Any) -> None:
    if classes.dtype.kind in "iu" and not classes.equals(pd.RangeIndex(len(classes))):
        raise ValueError(
            "softmax_cross_entropy cannot tell whether a class label is a position or one of the "
            f"integers {classes[:3].tolist()}...; for positions pass logits.to_numpy(), and for "
            "those integers pass "
            "pd.get_dummies(target).reindex(columns=logits.columns, fill_value=False)"
        )


def _check_classes(name: str, operands: Sequence[Any], leader: Any, axes: Sequence[int]) -> None:
    for it in (it for it in operands if isinstance(it, LABELLED)):
        for axis in axes:
            check_same_classes(name, it.axes[axis if it.ndim > 1 else 0], leader.axes[axis])


def _aligned(
    spec: Spec, operands: Sequence[Any], place: int, leader: Any, axes: Sequence[int]
) -> Values:
    """On the leader's labels. A series beside a frame lies along the reduced axis."""
    operand = operands[place]
    if not isinstance(operand, LABELLED):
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
            if place == 0:
                return f"{w}.reindex({side}={x}.index, fill_value=0)"
            return f"{w}.reindex({f'{side}=' * (operand.ndim == 2)}{x}.{side}, fill_value=0)"

        leading = next(at for at, it in enumerate(operands) if it is leader)
        if place == 0:
            is_used = np.isin(np.arange(len(own)), places)
            check_absent(spec, (0, leading), own, wanted, np.where(is_used, 0, -1), reindexing)
        else:
            check_absent(spec, (leading, place), wanted, own, places, reindexing)
        values = values.take(places, axis)
    if operand.ndim == leader.ndim:
        return values
    array, missing = (it if it is None else np.expand_dims(it, 1 - axes[0]) for it in values[:2])
    return Values(array, missing, values.storage)
