"""An infinite slope that meets a tie with a constant bound gives 0, at the first order.

Rule 3 comes first. `sqrt(clamp(x @ x, min=0))` is a norm, so it keeps its NaN as one does: beside a
jump, a choice of signs or a patch.
"""

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import host, nodes, roots
from nonan.torch._protect.host import Mask
from nonan.torch._protect.nodes import Cotangents
from nonan.torch._protect.products import Policy


class Ties:
    def __init__(self) -> None:
        #: Whether the ties of each node are left to PyTorch, and whether they must keep a NaN.
        self._passes: dict[Node, Mask] = {}
        self._keeps: dict[Node, Mask] = {}

    def stop(
        self, node: Node, cotangents: Cotangents, policy: Policy
    ) -> tuple[Cotangents, Tensor | None]:
        """The cotangents to run the node on, and where a slope was stopped."""
        if policy.is_higher_order or (is_steep := _steep_ties(node, cotangents)) is None:
            return cotangents, None
        is_steep = is_steep & (policy.zero == 0) & (self._passes.get(node, False) ^ True)
        return (torch.where(is_steep, 0, cotangents[0]),), is_steep

    def let_pass(self, root: Node, flag: Mask, must_pass: Mask = False) -> None:
        """If so, no tie before the root stops it. With `must_pass`, nor does PyTorch's own mask."""
        _add(self._passes, root, flag)
        with internals.without_transforms():
            _add(self._keeps, root, must_pass is not False and flag & must_pass)

    def move(self, node: Node, gradients: Cotangents, cotangents: Cotangents) -> Cotangents:
        """For a node that has run. Returns its gradients."""
        keeps = self._keeps.get(node, False)
        for flags in self._passes, self._keeps:
            flag = flags.pop(node, False)
            for it, _ in node.next_functions:
                _add(flags, it, flag)
        if keeps is False or (is_steep := _steep_ties(node, cotangents)) is None:
            return gradients
        nans = torch.zeros_like(cotangents[0]).masked_fill(is_steep & keeps, torch.nan)
        pairs = zip(gradients, nodes.like(gradients, [nans] * len(gradients)), strict=True)
        return tuple(it if it is None else it + added for it, added in pairs)


def _add(flags: dict[Node, Mask], node: Node, flag: Mask) -> None:
    if flag is not False:
        flags[node] = host.any_flag([flags.get(node, False), flag])


def _steep_ties(node: Node, cotangents: Cotangents) -> Tensor | None:
    """None unless the node has constant bounds."""
    is_bound = nodes.kind_of(node).name in nodes.BOUNDS and node is internals.inner(node)
    if not is_bound or (cotangent := cotangents[0]) is None:
        return None
    if sum(it is not None for it, _ in node.next_functions) != 1:
        return None
    found: Tensor = roots.ties(node) & ~cotangent.isfinite()
    return found
