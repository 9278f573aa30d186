"""The ufuncs on pandas' objects: aligned as in its arithmetic, and missing where an operand is."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nonan._interop.missing import any_of, of_ufunc, refuse_to_write
from nonan._interop.pandas import deferred
from nonan._interop.pandas.storage import (
    LABELLED,
    Storage,
    Values,
    dtypes_of,
    frame_of,
    labelled,
    stored,
    values_of,
)

_ARRAYS = (*LABELLED, pd.Index, pd.api.extensions.ExtensionArray)


def apply_ufunc(ufunc: np.ufunc, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    name, operands = ufunc.__name__, args[: ufunc.nin]
    function = partial(ufunc, **options)
    writes = len(args) > ufunc.nin or "out" in options or "where" in options
    if deferred.is_among(args):
        return deferred.apply(function, args, may_defer=not writes)
    own = [it for it in operands if isinstance(it, _ARRAYS)]
    framed = [it for it in own if isinstance(it, LABELLED)]
    if not own:
        return NotImplemented
    labels, places = _joined(name, framed)
    is_aligned = all(it is None for axes in places.values() for it in axes)
    if is_aligned and any(_handles_ufuncs(dtype) for it in own for dtype in dtypes_of(it)):
        return NotImplemented
    if writes:
        if is_aligned and any_of(_missing_at_all(name, it) for it in operands) is None:
            return NotImplemented
        raise refuse_to_write(name)

    if len(labels) == 2 and not all(map(_is_one_array, own)):
        result = frame_of(_by_columns(name, function, operands, labels, places), labels)
    else:
        values = _applied(
            name, function, [_opened(name, it, places.get(id(it), ())) for it in operands]
        )
        if not framed:
            return _unlabelled(values, own)
        result = labelled(values, labels)
    return _like(result, framed)


def _handles_ufuncs(dtype: Any) -> bool:
    """Sparse columns and other libraries' have more than values, and ways of their own."""
    package = type(dtype).__module__.partition(".")[0]
    return isinstance(dtype, pd.SparseDtype) or package not in ("numpy", "pandas", "ml_dtypes")


def _is_one_array(operand: Any) -> bool:
    dtypes = dtypes_of(operand)
    return len(dtypes) <= 1 and all(isinstance(it, np.dtype) for it in dtypes)


def _missing_at_all(name: str, operand: Any) -> Any:
    missing = _opened(name, operand, ()).missing
    return None if missing is None or not missing.any() else np.True_


def _joined(name: str, operands: Sequence[Any]) -> tuple[list[Any], dict[int, list[Any]]]:
    """The labels of each axis, and by its identity each operand's places for them.

    A series lies along the columns of a frame.
    """
    frames = [it for it in operands if it.ndim == 2]
    for series in (it for it in operands if it.ndim == 1) if frames else ():
        rows, columns = frames[0].axes
        if not series.index.isin(columns).all() and series.index.isin(rows).all():
            raise ValueError(
                f"{name} lays a Series along the columns of a frame, as pandas does, and this one "
                f"has the labels of its rows; write {name}(frame.T, series).T"
            )
    distinct = list({id(it): it for it in operands}.values())
    labels, places = [], {id(it): list[Any]() for it in distinct}
    for axis in range(-max((it.ndim for it in operands), default=0), 0):
        first, *others = having = [it for it in distinct if it.ndim >= -axis]
        joined, found = first.axes[axis], [None]
        for other in others:
            left = right = None
            if not joined.equals(own := other.axes[axis]):
                joined, left, right = joined.join(own, how="outer", return_indexers=True)
            found = [*(_then(it, left) for it in found), right]
        labels.append(joined)
        for operand, its_places in zip(having, found, strict=True):
            places[id(operand)].append(its_places)
    return labels, places


def _then(first: Any, second: Any) -> Any:
    """The places that come of taking these two in turn."""
    if first is None or second is None:
        return second if first is None else first
    return np.append(first, -1)[second]


def _opened(name: str, operand: Any, places: Sequence[Any]) -> Values:
    if operand is pd.NA:
        return Values(False, np.array(True), Storage.NULLABLE)
    if isinstance(operand, np.ma.MaskedArray):
        return Values(operand.data, np.ma.getmaskarray(operand))
    if not isinstance(operand, _ARRAYS):
        return Values(operand)
    values = values_of(operand, name)
    for axis, its_places in enumerate(places):
        values = values.take(its_places, axis)
    return values


def _applied(name: str, function: Callable[..., Any], operands: Sequence[Values]) -> Values:
    arrays, masks, storages = zip(*operands, strict=True)
    result = function(*arrays)
    return Values(result, of_ufunc(name, arrays, masks, result.dtype), max(storages))


def _by_columns(
    name: str,
    function: Callable[..., Any],
    operands: Sequence[Any],
    labels: Sequence[Any],
    places: Mapping[int, Sequence[Any]],
) -> list[Any]:
    """So that each keeps its own dtype."""
    shape = tuple(map(len, labels))

    def columns_of(operand: Any) -> list[Values]:
        own = places.get(id(operand), ())
        if isinstance(operand, pd.DataFrame):
            found = [_opened(name, it, own[:1]) for _, it in operand.items()]
            found.append(Values(np.zeros(shape[0], bool), np.ones(shape[0], bool)))
            return found[:-1] if own[1] is None else [found[it] for it in own[1]]
        array, missing, storage = values = _opened(name, operand, own)
        if not np.ndim(array):
            return [values] * shape[1]
        masks = np.broadcast_to(False if missing is None else missing, shape).T
        pairs = zip(np.broadcast_to(array, shape).T, masks, strict=True)
        return [Values(*it, storage) for it in pairs]

    return [
        stored(*_applied(name, function, it)) for it in zip(*map(columns_of, operands), strict=True)
    ]


def _unlabelled(values: Values, operands: Sequence[Any]) -> Any:
    if values.array.ndim != 1:
        if values.missing is not None and values.missing.any():
            raise ValueError(f"a result of shape {values.array.shape} cannot have missing values")
        return values.array
    indexes = [it for it in operands if isinstance(it, pd.Index)]
    if indexes:
        return pd.Index(stored(*values), name=_common_name(indexes), copy=False)
    return stored(*values)


def _common_name(operands: Sequence[Any]) -> Any:
    names = {it.name for it in operands}
    return names.pop() if len(names) == 1 else None


def _like(result: Any, operands: Sequence[Any]) -> Any:
    """With their class, `attrs` and flags, by the methods that pandas documents for subclasses."""
    peers = [it for it in operands if it.ndim == result.ndim]
    if type(result) is not type(peers[0]):
        result = peers[0]._constructor(result)
    for operand in peers:
        result = result.__finalize__(operand)
    if result.ndim == 1:
        result.name = _common_name(peers)
    return result
