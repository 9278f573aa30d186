"""NumPy's masked arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nonan._containers.missing import Mask, any_of, where_nothing_is_left, without
from nonan._fuse.capture import Capture, capture
from nonan._fuse.nests import map_nested
from nonan._ir.operands import Opaque, Refused, as_array
from nonan._ir.ops import VIEW
from nonan._reductions.request import Request


def _opened(operand: Any) -> Any:
    if not isinstance(operand, np.ma.MaskedArray):
        return operand
    if getattr(operand, "unit", None) is not None:
        raise Refused(type(operand))
    data = operand.data
    if isinstance(data, np.ma.MaskedArray):  # astropy's columns give themselves without a name.
        data = np.asarray(data)
    return Opaque(operand, as_array(data), np.ma.getmaskarray(operand))


def _masked(values: Any, missing: Mask) -> Any:
    mask = np.broadcast_to(False if missing is None else missing, values.shape)
    masked = np.ma.MaskedArray(values, mask.copy())
    return masked if values.shape else masked[()]


def reduce(request: Request, operands: Sequence[Any]) -> Any:
    request = request.of_missing_data()
    try:
        opened = list(map(_opened, operands))
    except Refused as refusal:
        raise Refused(refusal.kind, request.recipe.name) from None
    masks = [it.missing for it in opened if isinstance(it, Opaque)]
    values = without(request, [it.values if isinstance(it, Opaque) else it for it in opened], masks)
    result = request.run(values, keep=True)
    if request.recipe.keeps_shape:
        return _masked(result, any_of(masks))
    return _masked(result, where_nothing_is_left(request, values, result))


def call(body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    captured = capture(body, *map_nested((args, kwargs), _opened))
    all_sources = _sources_of_results(captured)
    return captured.with_results(
        [
            _masked(result, any_of(it.missing for it in sources)) if sources else result
            for result, sources in zip(captured.compute(), all_sources, strict=True)
        ]
    )


def _sources_of_results(captured: Capture) -> list[set[Opaque]]:
    """The masked arrays that each result comes of. Raises TypeError unless that is element-wise."""
    sources: list[set[Opaque]] = []
    for position, node in enumerate(captured.graph.nodes):
        own = captured.opaque(position)
        found = {own} if own else {it for arg in node.args for it in sources[arg]}
        if found and (node.op.reduction or node.op is VIEW):
            raise TypeError(
                "a fused formula on a MaskedArray must be element-wise, and this one "
                f"{'takes a view' if node.op is VIEW else 'reduces'}; pass it.filled(0) and "
                "~np.ma.getmaskarray(it), or use nonan's reductions by themselves"
            )
        sources.append(found)
    return [sources[result] for result in captured.graph.results]
