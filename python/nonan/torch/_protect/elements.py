"""How a node arranges the elements of its operands, so that a mask can follow them."""

import functools
import re
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect.nodes import kind_of
from nonan.torch._protect.products import is_dense

RESHAPES = "Unsqueeze", "Squeeze", "View", "UnsafeView", "ReshapeAlias"
KEEP_ZEROS = *RESHAPES, "Expand", "Neg", "Alias", "Clone", "ToCopy"
#: Ops that move or add the elements of one operand, with the names of their other arguments.
MOVES = {
    **dict.fromkeys(("Select", "IndexSelect", "Gather"), ("dim", "index")),
    **dict.fromkeys(("Sum", "Mean"), ("dim", "keepdim")),
    **dict.fromkeys(("Triu", "Tril"), ("diagonal",)),
    "Slice": ("dim", "start", "end", "step"),
    "Transpose": ("dim0", "dim1"),
    "Permute": ("dims",),
    "Index": ("indices",),
    "T": (),
}
#: A zero of these stays where those of all its terms do, as that of a sum does.
LIKE_SUMS = "LinalgVectorNorm", "Norm"
#: Each element of their results is one of the operand's.
PICKS = {*RESHAPES, "Expand", *MOVES} - {"Sum", "Mean", "Triu", "Tril"}
#: The bytes of a storage to an element of its mask, so that views of any dtype can share it.
UNIT = 2


def view_of(mask: Tensor, tensor: Tensor) -> Tensor:
    """Its part of the mask of its storage, with a last axis for the parts of one element."""
    size = tensor.itemsize // UNIT
    strides = [it * size for it in tensor.stride()]
    return mask.as_strided((*tensor.shape, size), (*strides, 1), tensor.storage_offset() * size)


def stored(node: Node, name: str) -> Tensor | None:
    """None unless it is at hand."""
    it: Tensor | None = internals.at_hand(node, name) if name in kind_of(node).saves else None
    if it is None or not is_dense(it):
        return None
    if it.ndim:
        return it
    # A saved scalar would reach a dispatch mode as a number, which only a second operand may be.
    return torch.ones((), dtype=it.dtype, device=it.device) * it


def moved(node: Node, x: Tensor) -> Tensor | None:
    """What one of those ops makes of another operand, or None if its arguments are not at hand."""
    kind, shape = kind_of(node), internals.input_shape(node, 0)
    if kind.name in LIKE_SUMS:
        return x.sum(_argument(internals.saved(node, "dim"), x.device)).reshape(shape)
    if kind.name not in MOVES:
        return x.expand(shape) if kind.name == "Expand" else x.reshape(shape)
    args = [
        _argument((internals.at_hand if it in kind.saves else internals.saved)(node, it), x.device)
        for it in MOVES[kind.name]
    ]
    return None if any(it is None for it in args) else _op(kind.name)(x, *args)


def _argument(it: Any, device: torch.device) -> Any:
    if isinstance(it, tuple):
        return [_argument(part, device) for part in it]
    # A node shows a negative number as an unsigned one.
    is_negative = isinstance(it, int) and it >= 2**63
    return it.to(device) if isinstance(it, Tensor) else it - 2**64 if is_negative else it


def _op(name: str) -> Any:
    return getattr(torch.ops.aten, re.sub("(?<=.)(?=[A-Z])", "_", name).lower(), None)


@functools.cache
def is_pointwise(name: str) -> bool:
    """`max` and `min` have such an overload, but their nodes are those of the reductions."""
    op = None if name in ("Max", "Min") else _op(name)
    overloads = [] if op is None else op.overloads()
    return any(torch.Tag.pointwise in getattr(op, it).tags for it in overloads)
