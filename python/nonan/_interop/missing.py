"""What the adapters of containers with missing elements share. A mask may be None, for none."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nonan._ir.dtypes import DType
from nonan._ir.windows import Extent
from nonan._stats.matrices import Matrix
from nonan._stats.request import Request

Mask: TypeAlias = NDArray[np.bool] | None


def any_of(masks: Iterable[Mask]) -> Mask:
    found = None
    for mask in masks:
        found = mask if found is None else found if mask is None else found | mask
    return found


def of_ufunc(name: str, arrays: Sequence[Any], masks: Sequence[Mask], dtype: DType) -> Mask:
    """Where any operand is missing. But a scalar gap as the fill of `div_or` asks for gaps."""
    if name == "div_or" and masks[2] is not None and not masks[2].ndim:
        with np.errstate(all="ignore"):
            masks = [*masks[:2], masks[2] & (np.asarray(arrays[1]).astype(dtype) == 0)]
    return any_of(masks)


def without(request: Request, operands: list[Any], masks: Iterable[Mask]) -> list[Any]:
    """What `request.plain` gave, such that the statistic leaves out what any mask covers."""
    request.check_operands(operands)
    statistic, masks = request.spec.statistic, list(masks)
    if statistic.takes_labels and (is_unknown := masks.pop(1)) is not None:
        # Any label that is in range will do, since the row's result is missing.
        operands[1] = np.where(is_unknown, np.zeros((), operands[1].dtype), operands[1])
    missing = any_of(masks)
    if missing is None or not missing.any():
        return operands
    if not statistic.is_weighted:
        # A zero adds nothing to a norm, and guards the logarithm of a cross-entropy.
        first, *others = operands
        return [np.where(missing, np.zeros((), first.dtype), first), *others]
    count = len(statistic.operand_names) - 1
    values, weights = operands[:count], operands[count:]
    if weights:
        w = np.where(missing, np.zeros((), weights[0].dtype), weights[0])
    else:
        w = np.asarray(~missing)
    if "target" in statistic.operand_names and not statistic.takes_labels:
        values[1] = np.where(missing, np.zeros((), values[1].dtype), values[1])
    return [*values, w.reshape((1,) * (max(it.ndim for it in values) - w.ndim) + w.shape)]


def missing_results(
    request: Request, operands: Sequence[Any], masks: Sequence[Mask], result: Any
) -> Mask:
    """For what `without` was given, and what it gave."""
    statistic = request.spec.statistic
    if statistic.keeps_shape:
        return any_of(masks)
    if statistic.takes_labels and masks[1] is not None:
        return np.broadcast_to(masks[1].squeeze(request.axis), result.shape)
    return _where_nothing_is_left(request, operands, result)


def _where_nothing_is_left(request: Request, operands: Sequence[Any], result: Any) -> Mask:
    """Tells the default `fill`, and a window that is too short, from a NaN that the data gave."""
    spec, split = request.spec, request.split
    window: Any = split and split.window
    may_be_short = bool(split and window and window.min_count)
    if not (spec.has_default_fill or may_be_short) or not (is_nan := np.isnan(result)).any():
        return None
    if split and may_be_short:
        is_extent = isinstance(window, Extent)
        window = window._replace(min_count=0) if is_extent else replace(window, min_count=0)
        split = split._replace(window=window)
    with_zero = request._replace(spec=spec.with_default_fill(is_nan=False), split=split)
    return np.asarray(is_nan & ~np.isnan(with_zero.run(operands)))


def of_columns(matrix: Matrix, x: Any, missing: Mask, w: Any) -> tuple[Any, Mask]:
    """A matrix from which each pair's missing rows are removed; and where it is missing itself."""
    matrix, is_value = matrix._replace(missing=missing), matrix.fill is not None
    result = matrix.of_missing_data().dispatch(x, w)
    if is_value or not (is_nan := np.isnan(result)).any():
        return result, None
    return result, is_nan & ~np.isnan(matrix._replace(fill=0).dispatch(x, w))


def refuse_to_write(name: str) -> TypeError:
    return TypeError(
        f"{name} cannot keep a missing value beside out= or where=, nor align labels; leave them "
        "out and assign the result, or align the operands and fill in what is missing first"
    )
