"""Records a statistic with `by=` or `window=`. Its codes or its times follow its variables."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonan._array.functions import xp
from nonan._array.operands import Refused, as_array
from nonan._autodiff.linear import moved, spread
from nonan._ir.graph import Node
from nonan._ir.shapes import Shape, broadcast_all
from nonan._ir.views import transposing
from nonan._stats.groups import Groups
from nonan._stats.options import Split, check_codes, count_of_groups
from nonan._stats.statistic import Statistic
from nonan._trace.trace import Trace
from nonan._trace.traced import Traced


def as_codes(name: str, by: Any) -> Any:
    try:
        codes = as_array(by, f"by= of {name}, beside values without labels,")
    except Refused as refusal:
        raise Refused(refusal.kind, refusal.taker, takes_containers=False) from None
    # An empty list has no dtype of its own.
    return codes if codes.size or codes is by else codes.astype(np.intp)


def _along(array: Any, axes: tuple[int, ...], ndim: int) -> Any:
    return array[tuple(slice(None) if it in axes else None for it in range(ndim))]


def _groups(name: str, split: Split, trace: Trace, shape: Shape, axes: tuple[int, ...]) -> Groups:
    by, groups = split.by, split.groups
    if isinstance(by, str):
        raise TypeError(f"by= of {name} takes a name only beside pandas or xarray objects")
    if isinstance(by, np.ndarray | Sequence):
        by = as_codes(name, by)
        check_codes(name, by, shape, axes)
    codes = by if type(by) is Traced else trace.closed_over(by)
    check_codes(name, codes, shape, axes)
    greatest = None
    if trace.probe and trace.probe.is_symbolic(groups):
        groups = trace.probe.stand_in(groups)
    elif not codes.size:
        greatest = -1
    elif groups is None or (isinstance(groups, int) and not groups):  # Then no kernel sees them.
        greatest = int(by.max()) if isinstance(by, np.ndarray) else trace.greatest(codes)
    sizes = math.prod(shape), math.prod(shape[it] for it in axes)
    count = count_of_groups(name, groups, greatest and max(greatest, -1), *sizes)
    return Groups(_along(codes, axes, len(shape)), trace.zeros(np.dtype(bool), (count,)), axes)


def record_groups(
    node: Node, split: Split, operands: Sequence[Traced], fill: Sequence[Traced], keepdims: bool
) -> Traced:
    """`node` is that of the same call without `by`."""
    statistic, trace, axes = node.op, operands[0].trace, node.params["axes"]
    assert isinstance(statistic, Statistic)
    shape = broadcast_all(it.shape for it in operands)
    is_ready = isinstance(split.by, Groups)
    groups = split.by if is_ready else _groups(statistic.shown, split, trace, shape, axes)
    node, rest = node._replace(params=node.params.replace(by=True)), [*groups[:2], *fill]
    if not statistic.keeps_shape:
        whole = trace.node_like(node._replace(shape=groups.shape_of(shape)), [*operands, *rest])
        kept = [it for it in range(whole.ndim) if it not in axes[1:]]
        return whole if keepdims or is_ready else moved(whole, transposing(whole.shape, kept))
    # What is in no group is removed, as by a zero weight.
    x, *weights = (xp.where(groups.is_member, it, False) for it in operands)
    weights = weights or [groups.is_member] * statistic.is_weighted
    node = node._replace(shape=broadcast_all([shape, groups.codes.shape]))
    value = trace.node_like(node, [spread(x, node.shape), *weights, *rest])
    return value if statistic.is_weighted else xp.where(groups.is_member, value, False)


def record_windows(
    node: Node, split: Split, operands: Sequence[Traced], fill: Sequence[Traced]
) -> Traced:
    statistic, trace, axes = node.op, operands[0].trace, node.params["axes"]
    assert isinstance(statistic, Statistic)
    shape = broadcast_all(it.shape for it in operands)
    if len(axes) != 1:
        raise ValueError(
            f"window= of {statistic.shown} runs along one axis, and these operands have the shape "
            f"{shape}; pass one as axis=, or as dim= for xarray"
        )
    if trace.has_own_promotion and not statistic.has_portable_windows:
        raise TypeError(
            f"{statistic.shown} takes no window= in PyTorch or JAX, where only weighted_sum, "
            "weighted_mean and logsumexp do; compute it beforehand, on NumPy arrays"
        )
    extent = split.extent(statistic.shown)
    times = [_along(trace.operand(split.times), axes, len(shape))] if extent.has_times else []
    node = node._replace(shape=shape, params=node.params.replace(window=extent))
    return trace.node_like(node, [*operands, *times, *fill])
