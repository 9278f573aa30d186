"""The ufuncs on polars' series and expressions: null where an operand is."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from nonan._interop.missing import Mask, of_ufunc, refuse_to_write


def apply_ufunc(ufunc: np.ufunc, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if len(args) > ufunc.nin or "out" in options or "where" in options:
        raise refuse_to_write(ufunc.__name__)
    for name in (it for it in args if isinstance(it, str)):
        raise TypeError(f"{ufunc.__name__} takes no name for a column; pass pl.col({name!r})")
    if not any(isinstance(it, pl.Expr) for it in args):
        return _on_series(ufunc, options, args)
    is_column = [isinstance(it, pl.Expr) or np.ndim(it) > 0 for it in args]
    columns = [_as_expression(it) for it, chosen in zip(args, is_column, strict=True) if chosen]
    scalars = [... if chosen else it for it, chosen in zip(args, is_column, strict=True)]
    call = partial(_on_batch, ufunc, options, scalars)
    # polars pairs up the inputs of several columns here, as it does for its own operators. It finds
    # the dtype by a trial call, whose error it hides, so a step of known dtype raises that instead.
    check = pl.map_batches(columns, partial(_checked, call), pl.Boolean, is_elementwise=True)
    return pl.map_batches([*columns, check], partial(_if_valid, call), is_elementwise=True)


def _try_types(call: Callable[..., pl.Series], batch: Sequence[pl.Series]) -> None:
    call([it.clear() for it in batch])


def _checked(call: Callable[..., pl.Series], batch: Sequence[pl.Series]) -> pl.Series:
    """Any Boolean column of the result's length will do."""
    _try_types(call, batch)
    return max(batch, key=lambda it: len(it) != 1).is_null()


def _if_valid(call: Callable[..., pl.Series], batch: Sequence[pl.Series]) -> pl.Series:
    try:
        _try_types(call, batch[:-1])
    except (TypeError, OverflowError):
        return batch[0]
    return call(batch[:-1])


def _as_expression(column: Any) -> pl.Expr:
    if isinstance(column, pl.Expr):
        return column
    if isinstance(column, np.ma.MaskedArray):
        column = series_of("", column.data, np.ma.getmaskarray(column))
    return pl.lit(pl.Series(column))


def _on_batch(
    ufunc: np.ufunc, options: Mapping[str, Any], scalars: Sequence[Any], batch: Sequence[pl.Series]
) -> pl.Series:
    columns = iter(batch)
    return _on_series(ufunc, options, [next(columns) if it is ... else it for it in scalars])


def _on_series(ufunc: np.ufunc, options: Mapping[str, Any], operands: Sequence[Any]) -> pl.Series:
    name = ufunc.__name__
    arrays, masks = zip(*(opened(name, it) for it in operands), strict=True)
    result = ufunc(*arrays, **options)
    if result.dtype.kind not in "biuf" or result.ndim != 1:
        raise TypeError(
            f"polars has no column for what {name} gives here, {result.dtype} of shape "
            f"{result.shape}; pass it.to_numpy()"
        )
    first = next(it for it in operands if isinstance(it, pl.Series))
    return series_of(first.name, result, of_ufunc(name, arrays, masks, result.dtype))


def opened(name: str, operand: Any) -> tuple[Any, Mask]:
    if isinstance(operand, np.ma.MaskedArray):
        return operand.data, np.ma.getmaskarray(operand)
    if operand is None or (isinstance(operand, pl.Series) and operand.dtype == pl.Null):
        return np.zeros(() if operand is None else len(operand), bool), np.array(True)
    if not isinstance(operand, pl.Series):
        return operand, None
    series, dtype = operand, operand.dtype
    is_number = dtype.is_float() or (dtype.is_integer() and not str(dtype).endswith("128"))
    if not is_number and dtype != pl.Boolean:
        raise TypeError(
            f"{name} cannot compute with a column of dtype {dtype}; pass it.cast(pl.Float64)"
        )
    if not series.has_nulls():
        return series.to_numpy(), None
    return series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy()


def series_of(name: str, values: Any, missing: Mask) -> pl.Series:
    series = pl.Series(name, values)
    if missing is None:
        return series
    return series.set(pl.Series(np.broadcast_to(missing, values.shape)), None)
