"""Finds the quotients, norms and products in a graph that the rule for `patches` is about."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from nonan.torch._internals import Node
from nonan.torch._protect import nodes, roots
from nonan.torch._protect.nodes import FACTORS, is_seen, kind_of

CHOICES = "Where", "IndexPut", "NanToNum", "MaskedFill", "MaskedScatter"
ROOTS = "Sqrt", "Pow"
#: PyTorch has a slope of its own for these at zero.
MODULI = {*nodes.NORMS, "Cdist", "EuclideanDist", "Abs", "Std"}
#: The ops that `Patches` must be shown.
OPS = {*CHOICES, *MODULI, *ROOTS, "Hypot", "Acos", "Acosh", "Asin"}
#: How many nodes are searched behind a choice or a factor, and behind a divisor for its choice.
NEAR, BESIDE = 32, 4
#: How many are searched for a path from one norm to another, or from a quotient to its factors.
FAR = 128


def pairs_of(node: Node) -> Iterator[tuple[int, Node, Node]]:
    """Each factor of a product, with its position and the other one. A divisor is no factor."""
    name = kind_of(node).name
    each = zip(FACTORS.get(name, ()), node.next_functions, strict=False)
    varying = [(at, it) for at, (factor, (it, _)) in enumerate(each) if factor and it]
    for (at, factor), (_, other) in itertools.permutations(varying, 2):
        if name not in ("Div", "Addcdiv") or at < len(node.next_functions) - 1:
            yield at, factor, other


def is_quotient(node: Node) -> bool:
    if (name := kind_of(node).name) == "Pow":
        exponent = roots.exponent_of(node)
        return isinstance(exponent, int | float) and exponent < 0 and is_seen(node)
    return name in ("Div", "Addcdiv", "Reciprocal", "Rsqrt") and is_seen(node)


def divisor_of(node: Node) -> Node:
    """The operand that it divides by, if that varies."""
    return node.next_functions[-1][0] if is_quotient(node) and roots.is_root(node) else None


def is_norm(node: Node) -> bool:
    if (name := kind_of(node).name) == "Pow":
        exponent = roots.exponent_of(node)
        return isinstance(exponent, float) and 0 < exponent < 1 and is_seen(node)
    return name not in CHOICES and is_seen(node)


def nearby(start: Node, most: int = NEAR, but: Collection[Node] = ()) -> list[Node]:
    count = itertools.count()
    return nodes.behind([start], lambda it: it not in but and next(count) < most)


def by_source(norms: Iterable[Node]) -> dict[Node, list[Node]]:
    """For any node, those of the norms that closely follow it."""
    found = defaultdict(list)
    for norm in norms:
        for it in nearby(norm, BESIDE):
            found[it].append(norm)
    return found
