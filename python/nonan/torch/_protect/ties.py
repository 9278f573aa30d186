"""An infinite slope that meets a tie with a constant bound gives 0, at the first order.

Rule 3 comes first. `sqrt(clamp(x @ x, min=0))` is a norm, so it keeps its NaN as one does: beside a
jump, a choice of signs or a patch.
"""

from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import host, nodes, roots
from nonan.torch._protect.host import Mask
from nonan.torch._protect.nodes import Cotangents
from nonan.torch._protect.products import Policy, ZeroWins


class Ties:
    def __init__(self) -> None:
        #: Whether the ties of each node are left to PyTorch.
        self._passes: dict[Node, Mask] = {}

    def stop(
        self, node: Node, cotangents: Cotangents, policy: Policy
    ) -> tuple[Cotangents, Tensor | None]:
        """The cotangents to run the node on, and where a slope was stopped."""
        is_bound = nodes.kind_of(node).name in nodes.BOUNDS and node is internals.inner(node)
        if not is_bound or (cotangent := cotangents[0]) is None:
            return cotangents, None
        if sum(it is not None for it, _ in node.next_functions) != 1:
            return cotangents, None
        is_steep = roots.ties(node) & ~cotangent.isfinite() & (policy.zero == 0)
        is_steep = is_steep & (self._passes.get(node, False) ^ True)
        with ZeroWins(Policy(), [cotangent]):  # A `where` would hide that slope from `hvp`.
            return (cotangent * ~is_steep,), is_steep

    def let_pass(self, root: Node, flag: Mask) -> None:
        """If so, no tie before the root stops its slope."""
        if flag is not False:
            self._passes[root] = host.any_flag([self._passes.get(root, False), flag])

    def move(self, node: Node) -> None:
        """For a node that has run."""
        passes = self._passes.pop(node, False)
        for it, _ in node.next_functions:
            self.let_pass(it, passes)
