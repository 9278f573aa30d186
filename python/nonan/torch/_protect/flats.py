"""Rule 3 before a root: which zero slopes may win over the infinite one that comes back from it.

One that is zero all around, as a weight's or a saturated softmax's is, always may. One that is zero
at just that point must vanish fast enough: a square does for a square root, and so makes a norm,
but it does not for a fourth root or a pole. So the steepness of each root goes back with its slope.
"""

import math
import re
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node, saved
from nonan.torch._protect import host, nodes, roots
from nonan.torch._protect.nodes import Cotangents, kind_of
from nonan.torch._protect.products import Policy, ZeroWins, is_dense, tensors_in

#: An order of vanishing. A tensor has no axes, and spares the host a wait.
Order: TypeAlias = Tensor | float

#: Allows for the rounding of an exponent such as `1 / 3`.
SLACK = 1 + 1e-6
#: The plain names of the ops whose slope is zero only where they are constant, as computed.
SATURATING = re.compile(
    "exp(2|m1)?|erfc?|(log|hard)?(sigmoid|tanh|softmax)|safesoftmax|softplus|log(sum|add)exp2?"
    "|log(2|10|1p)?|r?sqrt|reciprocal|atan|[cs]?elu|gelu|silu|mish|hardswish|leakyrelu|(hard|soft)shrink"
    "|clamp.*|[af]?m(ax|in)(imum)?|nansum|nantonum|nllloss.*|.*dropout|.*pool[123]d|upsample.*"
)
#: Each is a modulus or a sum of squares where its slope is zero.
MODULI = {
    **dict.fromkeys(("abs", "hypot", "linalgvectornorm", "norm", "dist", "std", "stdmean"), 1),
    **dict.fromkeys(("cdist", "pdist", "euclideandist"), 1),
    **dict.fromkeys(("var", "varmean", "mseloss", "smoothl1loss", "huberloss"), 2),
}
#: The products that `at_double_zeros` sees to.
PAIRS = {"Mul", "Mm", "Bmm", "Mv", "Dot"}


def has_weight(node: Node) -> bool:
    """Whether it is a product with a constant."""
    kind = kind_of(node)
    if kind.name not in nodes.PRODUCTS or sum(varies := nodes.varying_factors(node)) > 1:
        return False
    if kind.name == "Div" and not varies[0]:
        return False
    if not internals.is_in_forward_mode():
        return True
    factors = tensors_in(saved(internals.inner(node), it) for it in kind.saves)
    return not any(internals.tangents(it) for it in factors if not it.requires_grad)


def flatness(node: Node, cotangents: Cotangents, policy: Policy) -> float:
    """The greatest steepness over which its zero slopes win."""
    name = kind_of(node).name
    is_saturating = SATURATING.fullmatch(roots.plain(name))
    if name == "Div" or is_saturating or _is_pair(node, cotangents, policy):
        return math.inf
    if name in nodes.PRODUCTS:
        return 2 * SLACK
    if isinstance(exponent := roots.exponent_of(node), int | float):
        # At its own order an even power makes a norm, but an odd one has a slope.
        slack = SLACK if roots.is_even(exponent) else 1 / SLACK
        return exponent * slack if exponent > 1 else math.inf
    return MODULI.get(roots.plain(name), 0) * SLACK


def limited(policy: Policy, steepness: Order, flatness: float) -> Policy:
    with internals.without_transforms():
        return policy.without_factors(flatness < math.inf and steepness > flatness)


def is_steep(steepness: Order, cotangents: Cotangents) -> Tensor:
    """Whether an infinite slope may be among them."""
    is_not_finite = _is_not_finite(cotangents)
    with internals.without_transforms():
        return is_not_finite & (steepness > 0)


def _is_pair(node: Node, cotangents: Cotangents, policy: Policy) -> bool:
    """Off the CPU a matrix product is run twice only just before a pole."""
    name, given = kind_of(node).name, cotangents[0]
    if name not in PAIRS or node is not internals.inner(node) or given is None:
        return False
    is_cheap = (
        name == "Mul" or policy.is_thorough or host.is_free_to_read(internals.levels(given)[-1])
    )
    return is_cheap and is_dense(given) and nodes.varying_factors(node) == [True, True]


def at_double_zeros(
    node: Node, gradients: Cotangents, cotangents: Cotangents, policy: Policy, steepness: Order
) -> Cotangents:
    """Two factors that are both zero make a square. Where just one is, its own gradient tells."""
    if not _is_pair(node, cotangents, policy):
        return gradients
    with internals.without_transforms():
        if host.known_finite(internals.levels(it)[-1] for it in tensors_in(cotangents)):
            return gradients
    factors = [saved(node, it) for it in nodes.FACTORS[kind_of(node).name]]
    if not all(map(is_dense, factors)):
        return gradients
    with ZeroWins(limited(policy, steepness, 2 * SLACK), cotangents):
        strict = nodes.like(gradients, nodes.run(node, cotangents))
    return tuple(
        it if it is None or other is None else torch.where(factor == 0, other, it)
        for it, other, factor in zip(gradients, strict, factors, strict=True)
    )


def in_exponent(
    node: Node, gradients: Cotangents, cotangents: Cotangents, policy: Policy
) -> tuple[Cotangents, Tensor | None]:
    """A power of 0 or 1 is the same for all exponents, so that zero slope wins over any other.

    It also returns where it has won.
    """
    if (old := gradients[-1]) is None or not nodes.is_seen(node):
        return gradients, None
    if host.is_plain(old) and host.known_finite([old]):
        return gradients, None
    with ZeroWins(Policy(policy.zero, is_higher_order=True), cotangents):
        new: Any = nodes.like(gradients, nodes.run(node, cotangents))[-1]
    has_won = old.isnan() & ~new.isnan()
    return (*gradients[:-1], torch.where(has_won, new, old)), has_won


class Slopes:
    """For each node, the greatest steepness among the infinite slopes in its cotangents."""

    def __init__(
        self, starts: Iterable[tuple[Node, int]], graph: list[Node], guarded: Collection[Node]
    ) -> None:
        unseen = (it for it in graph if it not in guarded or kind_of(it).is_opaque)
        edges = (edge for node in unseen for edge in node.next_functions)
        #: A root that is not seen may lie after these.
        self._entries = {node for node, _ in (*starts, *edges)}
        self._found: dict[Node, Order] = {}

    def at(self, node: Node, cotangents: Cotangents) -> Order:
        if node in self._entries:
            self._entries.remove(node)
            self._add(node, _where(_is_not_finite(cotangents), math.inf, 0))
        return self._found.get(node, 0)

    def _add(self, node: Node, steepness: Order) -> None:
        old = self._found.get(node)
        self._found[node] = steepness if old is None else _greater(old, steepness)

    def spoil(self, node: Node, flag: Tensor) -> None:
        """If so, no flat step before the node wins."""
        for it in filter(None, (it for it, _ in node.next_functions)):
            self._add(it, _where(flag, math.inf, 0))

    def move(
        self, node: Node, cotangents: Cotangents, used: Tensor | None, meets_jump: Tensor | bool
    ) -> None:
        """A root is at its zero, and is not discarded, in the elements that are `used`."""
        found, exponent = self.at(node, cotangents), roots.exponent_of(node)
        self._found.pop(node, None)
        is_power = isinstance(exponent, int | float) and exponent > 1
        if is_power and isinstance(found, Tensor) and node is internals.inner(node):
            # As in `abs(x) ** 3`, the zero of a power leaves less for its operand to do.
            if (given := cotangents[0]) is not None and is_dense(given):
                is_elsewhere = host.any_of(~given.isfinite() & (saved(node, "self") != 0))
                found = _product(found, _where(is_elsewhere, 1, 1 / exponent))
        elif used is not None:
            found = _where(_is_not_finite(cotangents), found, 0)
            own: Order = host.largest(torch.where(used, roots.steepness(node), 0.0))
            if meets_jump is not False:  # Then a step that would just make a norm is not enough.
                own = _product(own, _where(torch.as_tensor(meets_jump), SLACK**4, 1))
            found = _greater(found, _where(host.any_of(used), _product(own, _greater(found, 1)), 0))
        if isinstance(found, Tensor) or found:
            for it in filter(None, (it for it, _ in node.next_functions)):
                self._add(it, found)


def _is_not_finite(cotangents: Cotangents) -> Tensor:
    given = (internals.levels(it)[-1] for it in tensors_in(cotangents))
    with internals.without_transforms():
        flags = (host.any_of(~internals.stored_values(it).isfinite()) for it in given)
        return torch.as_tensor(host.either(flags))


def _where(flag: Tensor, chosen: Order, other: Order) -> Tensor:
    with internals.without_transforms():
        return torch.where(flag, chosen, other).float()


def _greater(first: Order, second: Order) -> Order:
    with internals.without_transforms():
        flag = first > second
    return _where(flag, first, second) if isinstance(flag, Tensor) else max(first, second)


def _product(first: Order, second: Order) -> Order:
    with internals.without_transforms():
        return first * second
