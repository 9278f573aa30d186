"""Rule 3 beside a patch: `where(norm > 0, x / norm, 0) * norm` is `x`, whose slope is not 0.

A patch is a choice that replaces a quotient at its pole, or replaces the divisor. It says nothing
of the values around that point, so a norm at zero keeps its NaN if it multiplies one. A comparison
leaves no trace in the graph, so any mask may have come from the norm.

The pass meets the product first, then the choice and any pole, and last the norm. Behind a
checkpoint each can be read only as it runs, and until then a norm that is close by is taken
to be at its zero.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node, saved
from nonan.torch._protect import factors, host, nodes, roots, shifts
from nonan.torch._protect.choices import can_move, source_of
from nonan.torch._protect.divisors import Divisors
from nonan.torch._protect.elements import stored
from nonan.torch._protect.host import Mask
from nonan.torch._protect.marks import Marks, any_to
from nonan.torch._protect.nodes import FACTORS, Cotangents, is_seen, kind_of
from nonan.torch._protect.products import Policy, is_dense, tensors_in
from nonan.torch._protect.quotients import (
    BESIDE,
    CHOICES,
    FAR,
    MODULI,
    NEAR,
    ROOTS,
    by_source,
    divisor_of,
    is_norm,
    is_quotient,
    nearby,
    pairs_of,
)
from nonan.torch._protect.shifts import Shift

Edge: TypeAlias = tuple[Node, int]

_PICKS = "Index", "IndexSelect", "MaskedSelect"
_POINTWISE_PRODUCTS = "Mul", "Div", "Addcmul", "Addcdiv", "Lerp"


class Patches:
    """The patches, and the products of their results with a norm."""

    def __init__(
        self, shown: Sequence[Node], guarded: list[Node], shifted: Collection[Shift] = ()
    ) -> None:
        known = set(filter(is_norm, shown))
        choices = (it for it in shown if kind_of(it).name in CHOICES and is_seen(it))
        behind = {it: nearby(it) for it in choices} if known else {}
        self.poles = {it for near in behind.values() for it in near if divisor_of(it)}
        patches = {it for it, near in behind.items() if not self.poles.isdisjoint(near)}
        lengths = known | {it.next_functions[0][0] for it in known if kind_of(it).name in ROOTS}
        of_norms = {it for it, near in behind.items() if not lengths.isdisjoint(near)}
        divisors = filter(None, map(divisor_of, guarded)) if of_norms else ()
        replaced = of_norms.intersection(it for each in divisors for it in nearby(each, BESIDE))
        replaced |= _under_roots(behind, guarded)
        picked = (it for pole in self.poles for it in nearby(divisor_of(pole), BESIDE))
        #: Whether a divisor is kept from its zeros, so that no pole shows the patch.
        self.has_divisor = bool(replaced) or any(kind_of(it).name in _PICKS for it in picked)
        users = factors.Users(guarded) if patches or replaced or shifted else None
        #: For each norm, its shifts if they may hide a slope, each with whether it may do so alone.
        self.shifts = _steep(shifted, users) if users else {}
        #: What follows from a choice. A shift may yet turn out to be no patch.
        self.chosen = users.after(patches | replaced) if users else set()
        of_shifts = shifts.patches_of([it for each in self.shifts.values() for it in each], guarded)
        behind |= {it: nearby(it) for it in of_shifts}
        replaced |= of_shifts
        near = {it for choice in patches | replaced for it in behind[choice]}
        self.poles |= {it for it in near if _is_times_pole(it, self.poles)}
        #: For each product, the positions of its factors that may vanish with a norm.
        self.products: dict[Node, list[int]] = defaultdict(list)
        #: The nodes between those factors and their norms.
        self.vanishing: set[Node] = set()
        #: The products of two functions of one norm. Those are even, and have no slope themselves.
        self.even: set[Node] = set()
        patched = self.chosen | users.after(of_shifts) if users else set()
        for node in filter(is_seen, patched):
            for at, factor, other in pairs_of(node):
                if other in patched and not known.isdisjoint(before := nearby(factor)):
                    self.products[node].append(at)
                    self.vanishing.update(before)
                    if _is_of_one_norm(node, known):
                        self.even.add(node)
        #: The shifted divisors of unit vectors. Those are zero with the vector, not by its norm.
        self.shifted = {it.between[0] for it in shifted}
        self.shifted -= {it.between[0] for it in shifted if not shifts.is_of_unit_vector(it)}
        self.norms = known & (near | self.vanishing) if self.products else set()

    def has_twin(self, norm: Node) -> bool:
        """Whether a factor may follow another norm of the same vectors, in place of this one."""
        near = set(nearby(norm, BESIDE))
        others = (it for source in near for it in self._by_source[source] if it is not norm)
        return any(it not in nearby(norm, FAR) and norm not in nearby(it, FAR) for it in others)

    @functools.cached_property
    def _by_source(self) -> dict[Node, list[Node]]:
        return by_source(self.norms & self.vanishing)


class Meetings:
    """Whether a norm at zero meets a patch in one of those products, as a pass runs."""

    def __init__(self, patches: Patches, used: Marks, jumps: factors.Jumps) -> None:
        """The `used` marks reach the products, and a zero that varies does not stop them."""
        self._patches, self._used = patches, used
        self._zeros = Marks(patches.vanishing, (), [], (), jumps, is_for_higher=True)
        #: Whether a norm at zero has been a factor, and the norms that have yet to run.
        self._has_factor: Mask = False
        self._waiting = patches.norms & patches.vanishing
        self._divisors = Divisors([it for each in patches.shifts.values() for it in each])

    def move(self, node: Node, cotangents: Cotangents, policy: Policy) -> Mask:
        """Reads a node that has run. Returns where it is a norm or a pole whose NaN must stay."""
        self._waiting.discard(node)
        self._divisors.keep(node)
        is_given = bool(cotangents) and cotangents[0] is not None
        if not is_given or not all(map(is_dense, tensors_in(cotangents))):
            return False
        name = kind_of(node).name
        if node in self._used.from_root:
            marks = self._used.take(node, cotangents)
            self._used.move(node, marks, cotangents, policy)
            if node in self._patches.products and marks[0] is not None:
                # Unless the next step is flat, a patch in an even product would make it jump.
                is_flat = node not in self._patches.even or cotangents[0] == 0
                self._note_product(node, marks[0] & is_flat)
        kept: Mask = False
        if node in self._patches.poles:
            divisor = saved(node, FACTORS[name][-1]) if name in ("Div", "Addcdiv") else None
            zeros = roots.singular(node) if divisor is None else divisor == 0
            if (has_factor := self._may_have_factor(zeros.device, node)) is not False:
                kept = zeros & can_move(node, zeros.device) & has_factor & (policy.zero == 0)
        vanishing = self._zeros.take_added(node, cotangents)
        if vanishing[0] is not None and (causes := _causes(node, vanishing[0], saved)):
            for edge, it in causes:
                self._add_zeros(edge, it)
        else:
            self._zeros.move(node, vanishing, cotangents, policy)
        return self._of_norm(node, vanishing[0], policy) if node in self._patches.norms else kept

    def _note_product(self, node: Node, marks: Tensor) -> None:
        name = kind_of(node).name
        for at in self._patches.products[node]:
            if (factor := saved(node, FACTORS[name][at])) is not None and is_dense(factor):
                zeros = (factor == 0) & can_move(node.next_functions[at][0], factor.device)
                zeros = zeros & (marks if name in _POINTWISE_PRODUCTS else marks.any())
                self._add_zeros(node.next_functions[at], any_to(zeros, list(factor.shape)))

    def _add_zeros(self, edge: Edge, marks: Tensor, depth: int = BESIDE) -> None:
        """It looks ahead, as a pole may run before the products within its factor."""
        is_followed = depth and edge[0] in self._patches.vanishing
        if not (causes := _causes(edge[0], marks, stored) if is_followed else []):
            self._zeros.add(edge, marks)
        for it in causes:
            self._add_zeros(*it, depth - 1)

    def _may_have_factor(self, device: torch.device, pole: Node = None) -> Mask:
        """Whether a norm at zero was a factor, or a zero factor may be on its way to one."""
        # The zero of a patch is its own, as in the product of two unit vectors.
        waiting = self._zeros.waiting(but=self._patches.chosen)
        beside = {*(it for it, _ in waiting), *(nearby(pole, BESIDE) if pole else ())}

        @functools.cache
        def may_be_zero(norm: Node) -> Mask:
            if not internals.stored(norm, kind_of(norm).saves)[1]:
                return host.any_of(can_move(norm, device) & roots.singular(norm))
            if norm not in beside and not any(_is_of_one_norm(it, {norm}) for it, _ in waiting):
                return False
            moving = can_move(norm, device)
            return host.any_of(moving) if isinstance(moving, Tensor) else moving

        found = self._has_factor
        for node, marks in waiting:
            ahead = filter(self._waiting.__contains__, nearby(node, but=self._patches.shifted))
            if (is_zero := host.any_flag(map(may_be_zero, ahead))) is not False:
                is_marked = host.any_of(marks)
                with internals.without_transforms():
                    found = found | is_marked & is_zero
        return found

    def _of_norm(self, node: Node, vanishing: Tensor | None, policy: Policy) -> Mask:
        zeros = roots.singular(node)
        moving = zeros & can_move(node, zeros.device) & (policy.zero == 0)
        is_factor = vanishing is not None and host.any_of(vanishing & moving)
        self._has_factor = host.any_flag([self._has_factor, is_factor])
        # PyTorch's own gradient through a modulus is finite, and so it stays.
        if kind_of(node).name in MODULI:
            return False
        is_shifted = self._is_shifted(node)
        kept = vanishing is not None and is_shifted is not False and vanishing & is_shifted
        has_patch = self._patches.has_divisor or (self._patches.has_twin(node) and is_shifted)
        if has_patch is not False:
            has_factor = self._may_have_factor(zeros.device)
            with internals.without_transforms():
                is_met = has_factor & has_patch
            kept = kept | is_met
        return kept is not False and moving & kept

    def _is_shifted(self, norm: Node) -> Mask:
        """Whether its shifts may be patches that hide a slope."""
        own = self._patches.shifts.get(norm, {})
        flags = [self._divisors.may_be_patch(it) for it in own]
        with internals.without_transforms():
            return host.either([*itertools.compress(flags, own.values()), sum(flags) > 1])


def _causes(node: Node, marks: Tensor, read: Callable[..., Any]) -> list[tuple[Edge, Tensor]]:
    """The marks for the operands of a product or quotient: `x * exp(r)` is not zero by its norm."""
    name, edges = kind_of(node).name, node.next_functions
    if name not in ("Mul", "Div") or not is_seen(node) or len(edges) < 2:
        return []
    x, y = (read(node, it) for it in FACTORS[name])
    if x is None or y is None or not (is_dense(x) and is_dense(y)):
        return []
    causes = (x == 0) | (y != 0), (x != 0) | (y == 0) & (name == "Mul")
    each = zip(edges, causes, (x, y), strict=True)
    return [(edge, any_to(marks & cause, list(it.shape))) for edge, cause, it in each]


def _steep(found: Collection[Shift], users: factors.Users) -> dict[Node, dict[Shift, bool]]:
    by_norm = defaultdict(list)
    for it in found:
        by_norm[it.norm].append(it)
    return {
        norm: {it: shifts.may_hide_slope([it], users) for it in own}
        for norm, own in by_norm.items()
        if shifts.may_hide_slope(own, users)
    }


def _under_roots(choices: Collection[Node], guarded: list[Node]) -> set[Node]:
    """Those that replace the squares of a divisor, as in `x / where(s > 0, s, 1).sqrt()`."""
    found = set()
    for node in filter(is_quotient, guarded) if choices else ():
        root = node if kind_of(node).name in ("Rsqrt", "Pow") else node.next_functions[-1][0]
        if kind_of(root := source_of(root)).name in (*ROOTS, "Rsqrt"):
            found.add(source_of(root.next_functions[0][0]))
    return found.intersection(choices)


def _is_times_pole(node: Node, poles: set[Node]) -> bool:
    """Whether it is a quotient in two steps, as `x * r.rsqrt()` is."""
    if kind_of(node).name != "Mul" or not is_seen(node):
        return False
    return any(source_of(factor) in poles for _, factor, _ in pairs_of(node))


def _is_of_one_norm(node: Node, norms: set[Node]) -> bool:
    count = itertools.count()
    between = nodes.behind([node], lambda it: it not in norms and next(count) < NEAR)
    ends = {it for each in between for it, _ in each.next_functions} - {None, *between}
    return len(ends) == 1 and ends <= norms and all(it.next_functions for it in between)


def with_nans(node: Node, gradients: Cotangents, cotangent: Tensor, kept: Tensor) -> Cotangents:
    """Those of a norm or a pole, with the NaN that some of its zeros must keep."""
    probe = torch.zeros_like(cotangent).masked_fill(kept, torch.nan)
    found = nodes.like(gradients, nodes.run(node, [probe]))
    reached = [it if it is None else it.isnan() & kept.any() for it in found]
    pairs = zip(gradients, reached, strict=True)
    return tuple(it if it is None else torch.where(mask, torch.nan, it) for it, mask in pairs)
