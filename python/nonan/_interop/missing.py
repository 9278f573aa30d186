"""What the adapters of containers with missing elements share. A mask may be None, for none."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nonan._ir.dtypes import DType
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
    missing = any_of(masks)
    if missing is None or not missing.any():
        return operands
    if not request.spec.statistic.is_weighted:
        # A zero adds nothing to a norm, and guards the logarithm of a cross-entropy.
        first, *others = operands
        return [np.where(missing, np.zeros((), first.dtype), first), *others]
    x, *weights = operands
    if weights:
        w = np.where(missing, np.zeros((), weights[0].dtype), weights[0])
    else:
        w = np.asarray(~missing)
    return [x, w.reshape((1,) * (x.ndim - w.ndim) + w.shape)]


def where_nothing_is_left(request: Request, operands: Sequence[Any], result: Any) -> Mask:
    """Tells the default `fill` from a NaN that the data gave, which is a value."""
    if not request.spec.has_default_fill or not (is_nan := np.isnan(result)).any():
        return None
    with_zero = request._replace(spec=request.spec.with_default_fill(is_nan=False))
    return np.asarray(is_nan & ~np.isnan(with_zero.run(operands)))


def refuse_to_write(name: str) -> TypeError:
    return TypeError(
        f"{name} cannot keep a missing value beside out= or where=; leave them out and assign "
        "the result, or fill in what is missing first"
    )
