"""NumPy's masked arrays."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from nonan._containers.missing import Mask, any_of, where_nothing_is_left, without
from nonan._fuse.capture import Capture, capture
from nonan._fuse.nests import map_nested
from nonan._fuse.trace import Trace
from nonan._ir.operands import Opaque, Refused, as_array
from nonan._ir.ops import SCALAR, VIEW
from nonan._reductions.request import Request

_WRAPPING = {"add", "subtract", "multiply", "power"}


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
    arrays = request.plain([it.values if isinstance(it, Opaque) else it for it in opened])
    values = without(request, arrays, masks)
    result = request.run(values, keep=True)
    if request.recipe.keeps_shape:
        return _masked(result, any_of(masks))
    return _masked(result, where_nothing_is_left(request, values, result))


class _MaskedTrace(Trace):
    __slots__ = ()
    hides_masks = True


def call(body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    args, kwargs = map_nested((args, kwargs), _opened)
    captured = capture(body, args, kwargs, _MaskedTrace)
    all_sources = _sources_of_results(captured)
    return captured.with_results(
        [
            _like(result, sources) if sources else result
            for result, sources in zip(captured.compute(), all_sources, strict=True)
        ]
    )


def _like(result: Any, sources: Collection[Opaque]) -> Any:
    masked = _masked(result, any_of(it.missing for it in sources))
    first = next(iter(sources)).container
    if result.shape and first.shape and first.dtype == result.dtype:
        masked.fill_value = first.fill_value
    return masked


def _sources_of_results(captured: Capture) -> list[dict[Opaque, None]]:
    """The masked arrays that each result comes of. Raises TypeError unless that is element-wise."""
    sources: list[dict[Opaque, None]] = []
    nodes = captured.graph.nodes
    for position, node in enumerate(nodes):
        own = captured.opaque(position)
        found = dict.fromkeys([own] if own else (it for arg in node.args for it in sources[arg]))
        if found and (node.op.reduction or node.op is VIEW):
            raise TypeError(
                "a fused formula on a MaskedArray must be element-wise, and this one "
                f"{'takes a view' if node.op is VIEW else 'reduces'}; call it with it.filled(0) "
                "and ~np.ma.getmaskarray(it), or use nonan's reductions by themselves"
            )
        may_wrap = node.op.name in _WRAPPING and node.dtype.kind in "iu" and node.dtype.itemsize < 8
        if found and may_wrap and any(nodes[arg].op is SCALAR for arg in node.args):
            raise TypeError(
                f"np.ma widens {node.dtype} beside a number, where a fused formula would wrap "
                f"around in its {node.op.name}; write x.astype(int) or x.astype(float) first"
            )
        sources.append(found)
    return [sources[result] for result in captured.graph.results]
