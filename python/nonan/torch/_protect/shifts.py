"""Tells a divisor that is patched by a shift, as `r + (r == 0)` is, from a plain `r + 1`.

Their graphs are alike, so a shift counts as a patch unless the saved values show that it moves
every element alike. Even so it hides no slope if a factor vanishes faster than the divisor does.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node, saved
from nonan.torch._protect import elements, host, nodes, orders
from nonan.torch._protect.choices import source_of
from nonan.torch._protect.elements import KEEP_ZEROS, PICKS
from nonan.torch._protect.factors import Users
from nonan.torch._protect.host import Mask
from nonan.torch._protect.nodes import FACTORS, is_seen, kind_of
from nonan.torch._protect.orders import LIKE_IDENTITY, SUMS, Orders, exponent_of
from nonan.torch._protect.quotients import (
    BESIDE,
    MODULI,
    NEAR,
    OPS,
    is_norm,
    is_quotient,
    nearby,
    pairs_of,
)

_LENGTHS = {*MODULI, "Sum"}


class Shift(NamedTuple):
    """A constant that is added, within a divisor, to what vanishes with a norm."""

    quotient: Node
    norm: Node
    #: The sums that add a constant.
    sums: tuple[Node, ...]
    #: The op that takes the shifted value, and so may have saved it, and which operand that is.
    user: Node
    at: int
    #: From that value back to the norm, or to a length that the divisor has worked out itself.
    between: tuple[Node, ...]


def find(at_zero: Collection[Node], guarded: list[Node]) -> list[Shift]:
    """Those of the norms that may be zero."""
    lengths = [it for it in at_zero if kind_of(it).name in OPS and is_norm(it)]
    norms = {it: norm for norm in lengths for it in orders.of_norm(norm)}

    @functools.cache
    def by_source() -> dict[Node, list[Node]]:
        found = defaultdict(list)
        for norm in lengths:
            for it in nearby(norm, BESIDE):
                found[it].append(norm)
        return found

    def norm_of(node: Node) -> Node:
        """For any other length, a norm of the same vectors."""
        if node in norms or kind_of(node).name not in _LENGTHS:
            return norms.get(node)
        near = nearby(node, BESIDE)
        related = {*near, *by_source()[node]}
        return next((it for each in near for it in by_source()[each] if it not in related), None)

    def shifts_in(quotient: Node, user: Node, at: int) -> Iterator[Shift]:
        first, count = user.next_functions[at][0], itertools.count()
        inner = nodes.behind(
            [first], lambda it: it not in norms and _is_passed(it) and next(count) < 3 * BESIDE
        )
        constants = tuple(filter(_is_shift, inner))
        ends = (it for each in inner for it in _varying(each) if it not in inner)
        known = {it: norm for it in ends if constants and (norm := norm_of(it))}

        @functools.cache
        def may_vanish(node: Node) -> bool:
            combine = all if kind_of(node).name in SUMS else any
            return combine(map(may_vanish, _varying(node))) if node in inner else node in known

        if known and may_vanish(first):
            for norm, length in {norm: it for it, norm in known.items()}.items():
                yield Shift(quotient, norm, constants, user, at, (*inner, length))

    quotients = filter(is_quotient, guarded) if norms else ()
    return [it for node in quotients for edge in _sums_in(node) for it in shifts_in(node, *edge)]


def _sums_in(quotient: Node) -> Iterator[tuple[Node, int]]:
    """The factors of its divisor that are sums, each as an op and the position of an operand."""
    edges = [(quotient, len(quotient.next_functions) - 1)]
    for user, at in itertools.islice(edges, NEAR):
        if not _is_passed(node := user.next_functions[at][0]):
            continue
        if kind_of(source_of(node)).name in SUMS:
            yield user, at
        else:
            count = 1 if kind_of(node).name == "Div" else len(node.next_functions)
            edges += ((node, it) for it in range(count))


def _is_passed(node: Node) -> bool:
    kind = kind_of(node)
    if node is None or kind.is_opaque or not is_seen(node):
        return False
    return kind.name in (*SUMS, *KEEP_ZEROS, *PICKS) or elements.is_pointwise(kind.name)


def _varying(node: Node) -> list[Node]:
    return [it for it, _ in node.next_functions if it is not None]


def _is_shift(node: Node) -> bool:
    return kind_of(node).name in SUMS and len(_varying(node)) == 1


def patches_of(shifts: Collection[Shift], guarded: list[Node]) -> set[Node]:
    """Each quotient itself, or beside a product its divisor. `r / (1 + r)` alone is safe."""
    if not shifts:  # As on clean data, where the graph need not be searched.
        return set()
    products = {it for it in guarded if kind_of(it).name == "Mul" and _has_two_factors(it)}
    multiplied = {it for product in products for it in nearby(product, BESIDE)}
    return {
        it.next_functions[-1][0] if it in multiplied or products & {*nearby(it, BESIDE)} else it
        for it, *_ in shifts
    }


def _has_two_factors(node: Node) -> bool:
    return any(factor is not other for _, factor, other in pairs_of(node))


def is_of_unit_vector(shift: Shift) -> bool:
    dividend = source_of(shift.quotient.next_functions[0][0])
    return kind_of(shift.quotient).name == "Div" and dividend in nearby(shift.norm, 2 * BESIDE)


def may_hide_slope(shifts: Collection[Shift], users: Users) -> bool:
    """If these of one norm are patches. `r * r * x / (r + (r == 0))` is flat all the same."""
    known = orders.of_norm(next(iter(shifts)).norm)
    lengths = (it.between[-1] for it in shifts)
    known = {it: 2 if kind_of(it).name == "Sum" else 1 for it in lengths} | known
    count = itertools.count()
    region = users.after(known, lambda _: next(count) < 4 * NEAR)
    found = Orders(known, region, {node for it in shifts for node in it.sums})
    if any(found.of(it.quotient.next_functions[-1][0]) <= 0 for it in shifts):
        return True  # Its order is not known, as that of `1 - cos(r)` is not.
    starts = [it.quotient for it in shifts if found.of(it.quotient) < 1]
    steep = users.after(starts, lambda it: it in region and found.of(it) < 1)
    return any(not users.of(it) or not region.issuperset(users.of(it)) for it in steep)


class Values:
    """What the nodes of some shifts have saved, kept until their norms run."""

    def __init__(self, shifts: Collection[Shift]) -> None:
        self._wanted = {node for it in shifts for node in (it.user, *it.between)}
        self._wanted.update(node for it in shifts for node in _varying(it.between[-1]))
        self._kept: dict[Node, dict[str, Any]] = {}

    def keep(self, node: Node) -> None:
        """Before the engine frees them."""
        if node in self._wanted and is_seen(node):
            self._kept[node] = {it: saved(node, it) for it in kind_of(node).saves}

    def may_be_patch(self, shift: Shift) -> Mask:
        """Unless the constant is the same in all elements, and rounding would not hide a patch."""
        shifted, bare = self._given(shift.user, shift.at), self._bare(shift.between[0], shift)
        if shifted is None or bare is None or shifted.numel() != bare.numel():
            return True
        eps = max(torch.finfo(it.dtype).eps for it in (shifted, bare))
        rounding = (2 if eps > 1e-4 else 8) * eps  # An op in half precision rounds only once.
        shifted, bare = shifted.flatten(), bare.flatten()
        sizes = shifted.abs().nan_to_num(torch.inf)
        least = -host.largest(-sizes)

        def at_least(values: Tensor) -> Tensor:
            return host.largest(torch.where(sizes == least, values, -torch.inf))

        error = rounding * (sizes + bare.abs() + at_least(bare.abs()))
        shows = host.any_of((bare != at_least(bare)) & (least > 2 * error))
        constants = shifted - bare, shifted + bare
        differs = [host.any_of(abs(it - at_least(it)) > error) for it in constants]
        with internals.without_transforms():
            return ~shows | differs[0] & differs[1]

    def _read(self, node: Node, name: str) -> Any:
        if name not in kind_of(node).saves:
            return saved(node, name)
        return self._kept[node][name] if node in self._kept else internals.at_hand(node, name)

    def _given(self, user: Node, at: int) -> Any:
        """That operand, or None if it was not saved."""
        kind = kind_of(user)
        if kind.name in FACTORS:
            return self._read(user, FACTORS[kind.name][at])
        if "self" in kind.saves or (exponent := exponent_of(user)) is None:
            return self._read(user, "self")
        return None if (it := self._read(user, "result")) is None else it ** (1 / exponent)

    def _bare(self, node: Node, shift: Shift) -> Any:
        """Its value without the shifts, up to its sign, or None if too little was saved."""
        if not is_seen(node) or not (edges := [it for it, _ in node.next_functions]):
            return None
        name = kind_of(node).name
        if node is not shift.norm and node in orders.of_norm(shift.norm):
            return self._given(shift.norm, 0)
        if "result" in kind_of(node).saves:
            return self._read(node, "result")
        if name in ("Mul", "Div"):
            x, y = (self._read(node, it) for it in FACTORS[name])
            x = self._bare(edges[0], shift) if x is None and edges[0] else x
            y = self._bare(edges[-1], shift) if y is None and edges[-1] else y
            return None if x is None or y is None else x * y if name == "Mul" else x / y
        if name in (*LIKE_IDENTITY, "Abs", "Cos", "Cosh", "Log") or exponent_of(node):
            exponent = [exponent_of(node)] * (name == "Pow")
            x = self._read(node, "self")
            return None if x is None else getattr(torch, name.lower())(x, *exponent)
        if name in SUMS and node in shift.between:
            terms = [self._bare(it, shift) for it in _varying(node)]
            return None if any(it is None for it in terms) else sum(terms)
        if name in (*KEEP_ZEROS, *PICKS, "Sum") and (x := self._bare(edges[0], shift)) is not None:
            return elements.moved(node, x)
        return None
