"""Older versions of PyTorch give one kind of node to every op that is applied in place to a view.

So we run such a node once, and sort it by what it does. One that reads floating values may be any
op: a root wherever its slope is not finite, and a flat step wherever that is zero.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node, Op
from nonan.torch._protect import host, nodes
from nonan.torch._protect.products import has_rule, tensors_in


class _Spy(internals.DispatchMode):  # type: ignore[misc]
    def __init__(self, holders: list[Any]) -> None:
        super().__init__()
        self._holders = holders
        self._made: dict[int, Tensor] = {}
        #: The floating tensors that the node has saved.
        self.read: list[Tensor] = []
        self.multiplies = False
        self.is_pointwise = True

    def __torch_dispatch__(
        self, op: Op, _: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if self._holders:
            raise RuntimeError("a saved tensor has been put away")
        operands = filter(host.is_inexact, tensors_in([*args, *(kwargs or {}).values()]))
        self.read += (it for it in operands if id(it) not in self._made)
        self.multiplies |= has_rule(op)
        self.is_pointwise &= internals.keeps_places(op)
        with internals.with_lazy_conjugates():
            results = op(*args, **kwargs or {})
        self._made.update((id(it), it) for it in tensors_in([results]))
        return results


def sort(node: Node, device: Any) -> tuple[list[Tensor], list[Any], Tensor | None]:
    """Gives it a kind. Returns what it has `stored`, and whether a slope may not be finite."""
    shape, dtype = internals.input_shape(node, 0), internals.input_dtype(node, 0)
    with internals.peeking() as holders:
        try:
            with _Spy(holders) as spy:
                slopes = tensors_in(
                    nodes.run(node, [torch.ones(shape, dtype=dtype, device=device)])
                )
        except internals.CustomBackwardError:
            node.metadata[nodes.KIND] = nodes.Kind("CopySlices", True, False, False, ())
            return [], [], None
        except RuntimeError:  # As under `vmap`, which cannot write a batch into our ones.
            node.metadata[nodes.KIND] = nodes.Kind(nodes.UNKNOWN, False, True, False, ())
            return [], holders, torch.tensor(True)
    if not spy.read:
        node.metadata[nodes.KIND] = nodes.Kind("CopySlices", False, spy.multiplies, False, ())
        return [], [], None
    name = nodes.UNKNOWN_POINTWISE if spy.is_pointwise else nodes.UNKNOWN
    node.metadata[nodes.KIND] = nodes.Kind(name, False, True, False, ())
    return spy.read, [], ~torch.as_tensor(sum(map(host.total, slopes))).isfinite()
