"""The order to which a result vanishes with a norm: 2 for `r * sin(r)`, and -1 for `x / r`."""

from collections.abc import Collection, Mapping

from nonan.torch._internals import Node
from nonan.torch._protect import roots
from nonan.torch._protect.elements import KEEP_ZEROS, MOVES
from nonan.torch._protect.nodes import FACTORS, is_seen, kind_of
from nonan.torch._protect.quotients import ROOTS

SUMS = {"Add", "Sub", "Rsub"}
#: Near zero these are their operand, to the first order.
LIKE_IDENTITY = {"Sin", "Sinh", "Tan", "Tanh", "Asin", "Asinh", "Atan", "Atanh", "Expm1", "Log1P"}
_POWERS = {"Sqrt": 0.5, "Rsqrt": -0.5, "Reciprocal": -1}


def exponent_of(node: Node) -> float | None:
    """That of any op that is a constant power."""
    found = _POWERS.get(kind_of(node).name) or roots.exponent_of(node)
    return found if isinstance(found, int | float) else None


def of_norm(norm: Node) -> dict[Node, float]:
    """The orders of a norm itself, and of the squares whose root it is."""
    if kind_of(norm).name not in ROOTS:
        return {norm: 1}
    return {norm: 1, norm.next_functions[0][0]: 1 / (exponent_of(norm) or 1)}


class Orders:
    """Those of the nodes in a region. What has no rule here is not taken to vanish."""

    def __init__(
        self, known: Mapping[Node, float], region: Collection[Node], patches: Collection[Node]
    ) -> None:
        """The `patches` are sums whose constant is 0 all around the point, if not at it."""
        self._found, self._region, self._patches = dict(known), region, patches

    def of(self, node: Node) -> float:
        if node not in self._found:
            self._found[node] = self._new(node) if node in self._region else 0
        return self._found[node]

    def _new(self, node: Node) -> float:
        name = kind_of(node).name if is_seen(node) else ""
        each = [self.of(it) for it, _ in node.next_functions]
        if not name or not each:
            return sum(min(it, 0) for it in each)
        if node in self._patches:
            return sum(each)
        if (exponent := exponent_of(node)) is not None:
            return exponent * each[0]
        if name in ("Div", "Addcdiv") and len(each) > 1:
            each[-1] = -each[-1]
        if name in FACTORS and name != "Lerp":
            is_biased = not FACTORS[name][0]
            return min([sum(each[is_biased:]), *each[:is_biased]])
        if name in SUMS and len(each) > 1:
            return min(each)
        if name in (*KEEP_ZEROS, *MOVES, *LIKE_IDENTITY):
            return each[0]
        return sum(min(it, 0) for it in each) if kind_of(node).multiplies else min(*each, 0)
