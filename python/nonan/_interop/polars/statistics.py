"""The statistics of polars' series, from which nulls are removed."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import polars as pl

from nonan._array.operands import Refused
from nonan._interop.missing import missing_results, without
from nonan._interop.polars.expressions import STATISTICS, in_own_ops
from nonan._interop.polars.ufuncs import opened, series_of
from nonan._stats.matrices import Matrix
from nonan._stats.request import Request
from nonan._trace.pytrees import items_of

_KINDS = (pl.Series, pl.Expr)


def _refuse(operands: Sequence[Any], taker: str) -> NoReturn:
    raise Refused(next(type(it) for it in operands if isinstance(it, _KINDS)), taker)


def call(body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> NoReturn:
    _refuse(items_of((args, kwargs)), "a fused formula")


def matmul(a: Any, b: Any, skipna: bool) -> NoReturn:
    _refuse([a, b], "matmul")


def of_columns(matrix: Matrix, x: Any, w: Any) -> NoReturn:
    _refuse([x, w], matrix.name)


def reduce(request: Request, operands: Sequence[Any]) -> Any:
    request, name = request.of_missing_data(), request.spec.name
    if name not in STATISTICS:
        _refuse(operands, name)
    if request.keepdims or request.axis not in (None, 0, -1):
        raise TypeError(f"{name} takes no axis= or keepdims= for a column of polars")
    by = request.split and request.split.by
    if not any(isinstance(it, pl.Expr) for it in (*operands, by)):
        return _of_series(request, operands)
    if by is not None:
        raise TypeError(
            f"{name} of an expression takes no by=; put it in frame.group_by(key).agg(...), or "
            "call .over(key) on it"
        )
    for column in (it for it in operands if isinstance(it, str)):
        raise TypeError(f"{name} takes no name for a column; pass pl.col({column!r})")
    columns = [it if isinstance(it, pl.Expr) else pl.lit(it) for it in operands]
    if not request.split:
        return in_own_ops(request, columns)
    request.split.extent(name)
    columns = [it.cast(pl.Float64) for it in columns]
    return pl.map_batches(columns, partial(_of_series, request), pl.Float64)


def _of_series(request: Request, operands: Sequence[Any]) -> Any:
    name, split = request.spec.name, request.split
    if split and isinstance(split.by, pl.Series):
        if not split.by.dtype.is_integer():
            raise TypeError(
                f"by= of {name} takes integer codes, not {split.by.dtype}; for other keys give it "
                "expressions, in frame.group_by(key).agg(...)"
            )
        codes = split.by.cast(pl.Int64).fill_null(-1).to_numpy()
        request = request._replace(split=split._replace(by=codes))
    given, masks = zip(*(opened(name, it) for it in operands), strict=True)
    arrays = request.plain(given)
    if any(it.ndim > 1 for it in arrays):
        raise ValueError(f"{name} takes no array of several axes beside a column; pass .to_numpy()")
    arrays = without(request, arrays, masks)
    result = request.run(arrays)
    missing = missing_results(request, arrays, masks, result)
    if not np.ndim(result):
        return None if missing else result.item()
    return series_of(next(it.name for it in operands if isinstance(it, pl.Series)), result, missing)
