"""What the adapters of containers with missing elements share."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonan._fuse.capture import Capture
from nonan._fuse.operands import Opaque
from nonan._ir.ops import VIEW
from nonan._reductions.request import Request, warn


def any_of(masks: Sequence[Any]) -> Any:
    return functools.reduce(np.logical_or, masks, np.False_)


def warn_of_absent_labels(request: Request, shared: int, wanted: int) -> None:
    """Where leaving out what the second operand has no label for is most likely a mistake."""
    name = request.recipe.name
    if wanted and not shared:
        warn(f"the operands of {name} share no label along an axis, so every element is removed")
    elif shared < wanted and not request.recipe.is_weighted:
        warn(
            f"{name} leaves out the labels of p that q lacks; to count q as 0 there, pass "
            "q.reindex_like(p).fillna(0)"
        )


def reduce_without(request: Request, operands: Sequence[Any], masks: Sequence[Any]) -> Any:
    """The reduction of plain operands, from which each mask removes elements."""
    operands = request.plain(operands)
    request.check_shapes([it.shape for it in operands])
    missing = any_of(masks)
    if not missing.any():
        return request.run(operands)
    if not request.recipe.is_weighted:
        # A zero adds nothing to a norm, and guards the logarithm of a cross-entropy.
        first, *others = operands
        return request.run([np.where(missing, np.zeros((), first.dtype), first), *others])
    x, *weights = operands
    if not weights:
        return request.run([x, np.asarray(~missing)])
    return request.run([x, np.where(missing, np.zeros((), weights[0].dtype), weights[0])])


def sources_of_results(captured: Capture, advice: str) -> list[list[Opaque]]:
    """The containers that each result comes of. Raises TypeError unless that is element-wise."""
    sources: list[dict[Opaque, None]] = []
    for position, node in enumerate(captured.graph.nodes):
        own = captured.opaque(position)
        found = {own: None} if own else {it: None for arg in node.args for it in sources[arg]}
        if found and (node.op.reduction or node.op is VIEW):
            raise TypeError(
                f"a fused formula on a {type(next(iter(found)).container).__name__} must be "
                f"element-wise, and this one {'takes a view' if node.op is VIEW else 'reduces'}; "
                f"{advice}"
            )
        sources.append(found)
    return [list(sources[result]) for result in captured.graph.results]
