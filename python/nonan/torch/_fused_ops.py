"""The softmax family in few of PyTorch's eager ops, each of which is a pass through memory.

A forward pass gives its value and what it saves, and a backward pass takes those. Both keep our
rules for rows that are empty or have infinities, and a zero wins over a NaN that is masked out.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nonan._autodiff.pullbacks import PULLBACK, SAVED, Saves
from nonan._ir.dtypes import is_inexact
from nonan._ir.graph import Node
from nonan.torch import _internals as internals
from nonan.torch._tensors import PLAIN_TENSORS


def _masked(x: Tensor, mask: Tensor | None, fill: float) -> Tensor:
    return x if mask is None else torch.where(mask, x, fill)


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _sum(x: Tensor, dim: int) -> Tensor:
    return x.sum(dim, keepdim=True, dtype=torch.promote_types(x.dtype, torch.float32))


def _times(g: Tensor, factor: Tensor) -> Tensor:
    return torch.where((g == 0) | (factor == 0), 0, g * factor)


def _lowered(logits: Tensor, top: Tensor) -> Tensor:
    """Never NaN. A row that is empty or has a NaN is told by its `top`."""
    return (logits - top).nan_to_num_(0, neginf=-math.inf)


def _by_kind_of_row(top: Tensor, usual: Tensor, if_empty: float) -> Tensor:
    return torch.where(top == -math.inf, if_empty, torch.where(top == top, usual, math.nan))


def _softmax(dim: int, x: Tensor, mask: Tensor | None = None) -> Sequence[Tensor]:
    logits = _masked(x, mask, -math.inf)
    top = logits.amax(dim, keepdim=True)
    # In a row with `inf`, only those become 0. Any other row stays as it is, even NaN.
    is_steep = top == math.inf
    lowered = logits - torch.where(is_steep, top, 0)
    shares = lowered.fmin(torch.full_like(top, math.nan).masked_fill_(is_steep, 0)).softmax(dim)
    is_live = top != -math.inf
    # The shares from before the mask are saved, as the value would have to be copied.
    return [_masked(shares, is_live if mask is None else mask & is_live, 0), shares, _wide(top)]


def _of_softmax(dim: int, g: Tensor, saved: Sequence[Tensor], mask: Tensor | None = None) -> Tensor:
    shares, top = saved
    is_kept = shares != 0 if mask is None else shares.logical_and(mask)
    g = _masked(g, is_kept, 0)
    slopes = internals.softmax_backward(g, shares.to(g.dtype).expand_as(g), dim, g.dtype)
    return _masked(slopes, is_kept & (g.any(dim, keepdim=True) & (top != -math.inf)), 0)


def _state(dim: int, x: Tensor, mask: Tensor | None) -> Sequence[Tensor]:
    """The top, the logits less that, the logarithm of the total, the terms, and 1 / total."""
    logits = _masked(x, mask, -math.inf)
    top, place = logits.max(dim, keepdim=True)
    lowered = _lowered(logits, top)
    terms = lowered.exp().scatter_(dim, place, 0)
    rest = _sum(terms, dim)
    terms.scatter_(dim, place, 1)
    log = _by_kind_of_row(top, rest.log1p(), math.inf)
    return top, lowered, log, terms, _by_kind_of_row(top, 1 / (1 + rest), 0)


def _logsumexp(dim: int, x: Tensor, mask: Tensor | None = None) -> Sequence[Tensor]:
    top, _, log, *saved = _state(dim, x, mask)
    return [torch.where(top == -math.inf, top, top + log), *saved]


def _of_logsumexp(
    dim: int, g: Tensor, saved: Sequence[Tensor], mask: Tensor | None = None
) -> Tensor:
    terms, share = saved
    return _masked(_scaled(terms, _times(g, share)), mask, 0)


def _scaled(terms: Tensor, factor: Tensor) -> Tensor:
    """In the dtype of the terms. A factor in float16 could be out of range."""
    if terms.dtype is not torch.float16:
        return terms * factor.to(terms.dtype)
    shape = torch.broadcast_shapes(terms.shape, factor.shape)
    return torch.mul(terms, factor, out=terms.new_empty(shape))


def _log_softmax(dim: int, x: Tensor, mask: Tensor | None = None) -> Sequence[Tensor]:
    _, lowered, log, *saved = _state(dim, x, mask)
    return [_masked(lowered.sub_(log), mask, -math.inf), *saved]


def _of_log_softmax(
    dim: int, g: Tensor, saved: Sequence[Tensor], mask: Tensor | None = None
) -> Tensor:
    (terms, share), g = saved, _masked(g, mask, 0)
    slopes = g.addcmul(terms, _times(_sum(g, dim), share).to(g.dtype), value=-1)
    return _masked(slopes, share != 0 if mask is None else mask & (share != 0), 0)


class _Labels(NamedTuple):
    places: Tensor
    is_ignored: Tensor
    is_wrong: Tensor

    @classmethod
    def of(cls, labels: Tensor, like: Tensor, dim: int, ignore_index: int | None) -> "_Labels":
        labels, count = labels.long().expand(like.narrow(dim, 0, 1).shape), like.shape[dim]
        ignored = torch.zeros_like(labels, dtype=torch.bool)
        ignored = ignored if ignore_index is None else labels == ignore_index
        return cls(labels.clamp(0, count - 1), ignored, (labels < 0) | (labels >= count))


def _token_loss(
    dim: int, ignore_index: int | None, x: Tensor, given: Tensor, mask: Tensor | None = None
) -> Sequence[Tensor]:
    """The other classes are added up apart from the label's, which keeps a small loss."""
    logits = _masked(x, mask, -math.inf)
    logits = logits.expand(torch.broadcast_shapes(logits.shape, given.shape))
    labels, top = _Labels.of(given, logits, dim, ignore_index), logits.amax(dim, keepdim=True)
    others = _lowered(logits, top).exp_().scatter_(dim, labels.places, 0)
    logit = _wide(logits.gather(dim, labels.places))
    own, rest = _lowered(logit, top), _sum(others, dim)
    total = own.exp() + rest
    loss = _by_kind_of_row(top, torch.where(own == 0, rest.log1p(), total.log() - own), math.inf)
    loss, share = loss.masked_fill(logit == -math.inf, math.inf), _by_kind_of_row(top, 1 / total, 0)
    # There is no slope between logits that have overflowed, or if the label's class is removed.
    is_lost = (top == math.inf) & (total > 1)
    if mask is not None:
        is_lost = is_lost | ~mask.expand(logits.shape).gather(dim, labels.places)
    share = share.masked_fill(is_lost & (top != -math.inf), math.nan)
    loss, share = (
        it.masked_fill(labels.is_wrong, math.nan).masked_fill(labels.is_ignored, 0)
        for it in (loss, share)
    )
    return loss, others, share, rest


def _of_token_loss(
    dim: int, ignore_index: int | None, g: Tensor, saved: Sequence[Tensor], *given: Tensor
) -> Tensor:
    (others, share, rest), (labels, *masks) = saved, given
    factor = _times(g, share)
    slopes = _scaled(others, factor)
    places = _Labels.of(labels, slopes, dim, ignore_index).places
    slopes.scatter_(dim, places, (-factor * rest).to(slopes.dtype))
    return _masked(slopes, masks[0], 0) if masks else slopes


class _Passes(NamedTuple):
    forward: Callable[..., Sequence[Tensor]]
    backward: Callable[..., Tensor]
    #: As `Saves` gives it.
    rows: int
    #: How many operands come before the mask.
    variables: int = 1


_PASSES = {
    "softmax": _Passes(_softmax, _of_softmax, 1),
    "logsumexp": _Passes(_logsumexp, _of_logsumexp, 1),
    "log_softmax": _Passes(_log_softmax, _of_log_softmax, 1),
    "softmax_cross_entropy_of_labels": _Passes(_token_loss, _of_token_loss, 2, variables=2),
}


def _saves(node: Node, operands: Sequence[Node]) -> int | None:
    """The fused ops take floating logits along one axis, with a mask or no weights."""
    passes, params = _PASSES.get(node.op.name), node.params
    if passes is None or len(params["axes"]) != 1 or "by" in params or "window" in params:
        return None
    is_plain = is_inexact(node.dtype) and operands[0].dtype == node.dtype
    has_mask = all(it.dtype.kind == "b" for it in operands[passes.variables :])
    return passes.rows if is_plain and has_mask and all(it.size for it in operands) else None


def saves_for(tensors: Sequence[Tensor]) -> Saves | None:
    """The compiler fuses plain ops by itself, and a wrapper of tensors may know only those."""
    is_eager = PLAIN_TENSORS.issuperset(map(type, tensors)) and not internals.is_compiling()
    return _saves if is_eager and not any(map(internals.is_legacy_batched, tensors)) else None


class FusedOps:
    """For one replay. A value and what it saves are nodes of their own, but one forward pass."""

    def __init__(self) -> None:
        self._forward: dict[tuple[Any, ...], tuple[Sequence[Tensor], Sequence[Tensor]]] = {}

    def run(self, node: Node, operands: Sequence[Tensor]) -> Tensor:
        params, ndim = node.params, max(it.ndim for it in operands)
        name, (axis,) = params.get("of", node.op.name), params["axes"]
        options = [axis - ndim, *([params["ignore_index"]] if "ignore_index" in params else [])]
        if node.op is PULLBACK:
            g, count = operands[0], 1 + params["count"]
            return _PASSES[name].backward(*options, g, operands[count:], *operands[2:count])
        key = (name, *options, *map(id, operands))
        if key not in self._forward:
            self._forward[key] = _PASSES[name].forward(*options, *operands), operands
        if node.op is SAVED:
            return self._forward[key][0][1 + params["which"]]
        value = self._forward[key][0][0]
        return value if value.ndim == len(node.shape) else value.squeeze(axis)
