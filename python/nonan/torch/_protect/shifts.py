"""Finds the divisors that add a constant to a norm, which may be a patch as in `r + (r == 0)`.

The graph of that is the one of `r + 1`, so only the values of the `divisors` can tell them apart.
Even a patch hides no slope if a factor vanishes faster than the divisor does.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import elements, nodes, orders
from nonan.torch._protect.choices import source_of
from nonan.torch._protect.elements import KEEP_ZEROS, PICKS
from nonan.torch._protect.factors import Users
from nonan.torch._protect.nodes import FACTORS, is_seen, kind_of
from nonan.torch._protect.orders import SUMS, Orders
from nonan.torch._protect.quotients import (
    BESIDE,
    FAR,
    MODULI,
    NEAR,
    OPS,
    by_source,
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
    #: The ops that add a constant.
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
    after = by_source(lengths)

    def norm_of(node: Node) -> Node:
        """For any other length, a norm of the same vectors."""
        if node in norms or kind_of(node).name not in _LENGTHS:
            return norms.get(node)
        near = nearby(node, BESIDE)
        related = {*near, *after[node]}
        return next((it for each in near for it in after[each] if it not in related), None)

    def shifts_in(quotient: Node, user: Node, at: int) -> Iterator[Shift]:
        first, count = user.next_functions[at][0], itertools.count()
        inner = nodes.behind(
            [first], lambda it: it not in norms and _is_passed(it) and next(count) < 3 * BESIDE
        )
        ends = (it for each in inner for it in _varying(each) if it not in inner)
        known = {it: norm for it in ends if (norm := norm_of(it))}

        @functools.cache
        def may_vanish(node: Node) -> bool:
            if node not in inner:
                return node in known
            terms = _varying(node) if kind_of(node).name in SUMS else ()
            is_offset = not all(may_vanish(it) or _may_be_masked(it) for it in terms)
            return not is_offset and any(map(may_vanish, _varying(node)))

        if known and may_vanish(first):
            sums = filter(may_shift, inner)
            shifts = tuple(it for it in sums if sum(map(may_vanish, _varying(it))) == 1)
            for norm, length in {norm: it for it, norm in known.items() if shifts}.items():
                yield Shift(quotient, norm, shifts, user, at, (*inner, length))

    quotients = filter(is_quotient, guarded) if norms else ()
    return [it for node in quotients for edge in _sums_in(node) for it in shifts_in(node, *edge)]


def _sums_in(quotient: Node) -> Iterator[tuple[Node, int]]:
    """The factors of its divisor that are sums, each as an op and the position of an operand."""
    edges = [(quotient, len(quotient.next_functions) - 1)]
    for user, at in itertools.islice(edges, NEAR):
        if not _is_passed(node := user.next_functions[at][0]):
            continue
        if may_shift(source_of(node)):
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


def may_shift(node: Node, read: Callable[[Node, str], Any] = internals.at_hand) -> bool:
    """A bound or a blend with a mask does what a sum with it does."""
    if (name := kind_of(node).name) not in ("Maximum", "Fmax", "ClampMin", "Clamp", "Lerp"):
        return name in SUMS or name == "Addcmul"
    return _may_be_masked(node, read)


def _may_be_masked(node: Node, read: Callable[[Node, str], Any] = internals.at_hand) -> bool:
    """Whether it has saved a constant with as many elements as its result."""
    kind, edges = kind_of(node), node.next_functions
    names = FACTORS.get(kind.name) or ("self", "other" if "other" in kind.saves else "min")
    constants = (name for name, (it, _) in zip(names, edges, strict=False) if it is None)
    found = (read(node, it) for it in constants if it in kind.saves)
    return any(it is None or list(it.shape) == internals.input_shape(node, 0) for it in found)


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
    """Whether it divides the norm's own vector, or a multiple of that."""
    dividend = source_of(shift.quotient.next_functions[0][0])
    factors = _varying(dividend) if kind_of(dividend).name == "Mul" else []
    vectors = set(nearby(shift.norm, BESIDE))
    return kind_of(shift.quotient).name == "Div" and not vectors.isdisjoint([dividend, *factors])


def may_hide_slope(shifts: Collection[Shift], users: Users) -> bool:
    """If these of one norm are patches. `r * r * x / (r + (r == 0))` is flat all the same."""
    known = orders.of_norm(next(iter(shifts)).norm)
    lengths = (it.between[-1] for it in shifts)
    known = {it: 2 if kind_of(it).name == "Sum" else 1 for it in lengths} | known
    count = itertools.count()
    region = users.after(known, lambda _: next(count) < FAR)
    found = Orders(known, region, {node for it in shifts for node in it.sums})
    if any(found.of(it.quotient.next_functions[-1][0]) <= 0 for it in shifts):
        return True  # Its order is not known, as that of `1 - cos(r)` is not.
    starts = [it.quotient for it in shifts if found.of(it.quotient) < 1]
    steep = users.after(starts, lambda it: it in region and found.of(it) < 1)
    return any(not users.of(it) or not region.issuperset(users.of(it)) for it in steep)
