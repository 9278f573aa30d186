"""Older versions of PyTorch give one kind of node to every op that is applied in place to a view.

So we run such a node once, and sort it by what it does. One that reads floating values may be any
op: a root wherever its slope is not finite, and a flat step wherever that is zero.
"""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node, Op
from nonan.torch._protect import host, nodes
from nonan.torch._protect.products import has_rule, tensors_in


class _Spy(internals.DispatchMode):  # type: ignore[misc]
    def __init__(self, ones: Tensor, holders: list[Any]) -> None:
        super().__init__()
        self._holders = holders
        self._made = {id(it): it for it in internals.levels(ones)}
        #: The floating tensors that the node has saved.
        self.read: list[Tensor] = []
        self.multiplies = False
        self.is_pointwise = True

    def __torch_dispatch__(
        self, op: Op, _: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if self._holders and internals.name_of(op) != "detach":  # Which is a part of unpacking.
            raise RuntimeError("a saved tensor has been put away")
        operands = filter(host.is_inexact, tensors_in([*args, *(kwargs or {}).values()]))
        self.read += (it for it in operands if id(it) not in self._made)
        self.multiplies |= has_rule(op)
        self.is_pointwise &= internals.keeps_places(op)
        with internals.with_lazy_tensors():
            results = op(*args, **kwargs or {})
        self._made.update((id(it), it) for it in tensors_in([results]))
        return results


def sort(
    node: Node, like: Tensor, *, may_unpack: bool = False
) -> tuple[list[Tensor], list[Any], Tensor | None]:
    """Gives it a kind. Returns what it has `stored`, and whether a slope may not be finite.

    It runs on ones with the device of `like`, and its batches under `vmap`.
    """

    def note(name: str, *, multiplies: bool = True, is_opaque: bool = False) -> None:
        node.metadata[nodes.KIND] = nodes.Kind(name, is_opaque, multiplies, False, ())

    shape, dtype = internals.input_shape(node, 0), internals.input_dtype(node, 0)
    with contextlib.nullcontext(list[Any]()) if may_unpack else internals.peeking() as holders:
        try:
            is_hidden = internals.is_legacy_batched(like)  # A mode cannot follow its batch.
            make = partial(torch.ones, device=like.device) if is_hidden else like.new_ones
            ones = make(shape, dtype=dtype)
            with _Spy(ones, holders) as spy:
                slopes = tensors_in(nodes.run(node, [ones]))
        except internals.CustomBackwardError:
            note("CopySlices", multiplies=False, is_opaque=True)
            return [], [], None
        except RuntimeError:
            note(nodes.UNKNOWN)
            return [], holders, torch.tensor(True)
    if not spy.read:
        note("CopySlices", multiplies=spy.multiplies)
        return [], [], None
    note(nodes.UNKNOWN_POINTWISE if spy.is_pointwise else nodes.UNKNOWN)
    return spy.read, [], ~torch.as_tensor(sum(map(host.total, slopes))).isfinite()
