"""NumPy's masked arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nonan._containers.missing import any_of, reduce_without, sources_of_results
from nonan._fuse.capture import capture
from nonan._fuse.nests import map_nested
from nonan._fuse.operands import Opaque, as_array
from nonan._reductions.request import Request

_ADVICE = "pass it.filled(0) and ~np.ma.getmaskarray(it), or use nonan's reductions by themselves"


def _opened(operand: Any) -> Any:
    if not isinstance(operand, np.ma.MaskedArray):
        return operand
    return Opaque(operand, as_array(operand.data), np.ma.getmaskarray(operand))


def _masked(values: Any, masks: Sequence[Any]) -> Any:
    masked = np.ma.MaskedArray(values, np.broadcast_to(any_of(masks), values.shape).copy())
    return masked if values.shape else masked[()]


def reduce(request: Request, operands: Sequence[Any]) -> Any:
    opened = list(map(_opened, operands))
    masks = [it.missing for it in opened if isinstance(it, Opaque)]
    values = [it.values if isinstance(it, Opaque) else it for it in opened]
    result = reduce_without(request, values, masks)
    return _masked(result, masks) if request.recipe.keeps_shape else result


def call(body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    captured = capture(body, *map_nested((args, kwargs), _opened))
    all_sources = sources_of_results(captured, _ADVICE)
    return captured.with_results(
        [
            _masked(result, [it.missing for it in sources]) if sources else result
            for result, sources in zip(captured.compute(), all_sources, strict=True)
        ]
    )
