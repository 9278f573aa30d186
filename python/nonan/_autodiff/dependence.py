"""Which elements depend on which, whatever the slopes between them happen to be.

A taint passes through a step that is merely flat. It stops only where an element is *discarded*: by
a `where`, an index, a guard, a zero weight, an extreme, or a product with a zero that stays zero.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from typing import TypeAlias

from nonan._array.functions import xp
from nonan._autodiff.linear import joined, spread, unless
from nonan._autodiff.point import Point
from nonan._autodiff.products import chain_product
from nonan._autodiff.rules import name_of, rules_of
from nonan._autodiff.taints import TAINT
from nonan._ir.dtypes import is_inexact
from nonan._ir.graph import Node
from nonan._ir.ops import CONCATENATE, MATMUL, Composite
from nonan._trace.traced import Traced

#: By the position of a node. One that is absent is 0.
Taints: TypeAlias = Mapping[int, Traced]

MODULI = {"absolute", "fabs", "complex_abs"}
PRODUCTS = {"multiply", "mul_no_nan", "chain_product"}
DIVIDING = {"divide", "div_no_nan", "div_or", "xdivy"}
_QUOTIENTS = {"divide", "chain_quotient", "complex_div", "complex_div_smith"}
#: By the name of a guarded function, the operand that its guard compares with zero.
_GUARDS = {
    **dict.fromkeys(("div_no_nan", "div_or"), 1),
    **dict.fromkeys(("reciprocal_no_nan", "xdivy", "xlogy", "xlog1py"), 0),
    **dict.fromkeys(("entr", "rel_entr", "kl_div", "log_of_ratio"), 0),
}
#: The rules of these hold for a taint too.
_REARRANGING = {"view", "add_at", "gather", "scatter_add", "sum", "mean"}
ADDING = {"add", "sum", "mean", "view", "broadcast", "cast", "concatenate"}
#: These can overflow, without being exponentials; and the others hand such an infinity on.
_GROWING = {"multiply", "mul_no_nan", "square", "power", "sum", "weighted_sum", "weighted_var"}
_GROWING |= {"reciprocal", "reciprocal_no_nan", *DIVIDING}
_GROWING |= {"matmul", "weighted_cov", "by_groups", "in_windows", "scatter_add"}
_UNBOUNDED = {"subtract", "negative", "where", "gather", "real", "maximum", "minimum", "max"}
_UNBOUNDED |= {"sqrt", "weighted_mean", *ADDING, *MODULI}


class Dependence:
    """Within a graph, on some of its inputs. `values` are those of its nodes."""

    def __init__(
        self, nodes: Sequence[Node], values: Sequence[Traced], inputs: Collection[int]
    ) -> None:
        self.nodes, self.values, self.names = nodes, values, [name_of(it.op) for it in nodes]
        #: In order, each node that varies, with the places of the operands by which it does.
        self.varied: dict[int, list[int]] = {}
        for at, node in enumerate(nodes):
            places = [i for i, it in enumerate(node.args) if it in self.varied and _passes(node, i)]
            if at in inputs or (places and is_inexact(node.dtype)):
                self.varied[at] = places
        self._points: dict[int, Point] = {}
        #: The slope of these is zero wherever they are.
        self.sums_of_squares: set[int] = set()
        self._overflowing: set[int] = set()
        for at in (at for at, places in self.varied.items() if places):
            name, args = self.names[at], nodes[at].args
            if self.is_square(at) or (name in ADDING and self.sums_of_squares.issuperset(args)):
                self.sums_of_squares.add(at)
            if name in _GROWING or (name in _UNBOUNDED and self.follows_overflow(at)):
                self._overflowing.add(at)

    def is_square(self, at: int) -> bool:
        name, args = self.names[at], self.nodes[at].args
        return name == "square" or (name in PRODUCTS and args[0] == args[1])

    def follows_overflow(self, at: int) -> bool:
        """Whether an operand may have overflowed in a product or a sum."""
        return at in self.varied and not self._overflowing.isdisjoint(self.sources(at))

    def for_rules(self, at: int) -> Point:
        """Its point, with no tie where a bound is known to win, or to lose, all around."""
        p = self.point(at)
        is_quotient = self.names[at] in DIVIDING and bool(self.varied.get(p.node.args[1]))
        p.may_have_overflowed = is_quotient or self.follows_overflow(at)
        if at not in self.varied or not self.is_bounded(at) or p.dtype.kind == "c":
            return p
        (place,), operands, is_maximum = self.varied[at], list(p.given), self.names[at] == "maximum"
        source, bound = p.node.args[place], operands[1 - place]
        if is_maximum and source in self.sums_of_squares:
            operands[1 - place] = xp.where(bound == 0, -1, bound)
        elif self.is_bounded(source) and self.names[source] != self.names[at]:
            # A clip between equal bounds is constant.
            other = self.point(source).given[1 - self.varied[source][0]]
            operands[1 - place] = xp.where(bound == other, (-1, 1)[is_maximum] * math.inf, bound)
        else:
            return p
        return Point(p.node, operands, self.values[at])

    def point(self, at: int) -> Point:
        if at not in self._points:
            operands = [self.values[it] for it in self.nodes[at].args]
            self._points[at] = Point.at(self.nodes[at], operands, self.values[at])
        return self._points[at]

    def sources(self, at: int) -> list[int]:
        return [self.nodes[at].args[it] for it in self.varied[at]]

    def after(self, test: Callable[[int], bool]) -> set[int]:
        """The nodes that come of one that passes the test."""
        found: set[int] = set()
        for at in self.varied:
            if any(it in found or test(it) for it in self.sources(at)):
                found.add(at)
        return found

    def before(self, test: Callable[[int, int], bool]) -> list[int]:
        """In order, the nodes that lead to a node and an operand's place that pass the test."""
        found: set[int] = set()
        for at, places in reversed(self.varied.items()):
            found.update(self.nodes[at].args[it] for it in places if at in found or test(at, it))
        return sorted(found)

    def is_bounded(self, at: int) -> bool:
        """Whether it is the extreme of something that varies and something that does not."""
        return self.names[at] in ("maximum", "minimum") and len(self.varied[at]) == 1

    def reaching(
        self, wanted: Sequence[int], seed: Callable[[int], Traced], doubts: Taints | None = None
    ) -> Taints:
        """Of these nodes, from each input's seed. A tie with a constant bound holds its element."""
        taints: dict[int, Traced] = {}
        inward = partial(self.pushed, doubts=doubts or taints, stops_at_bounds=True)
        for at in wanted:
            if (taint := inward(at, taints) if self.varied[at] else seed(at)) is not None:
                taints[at] = taint
        return taints

    def motion(self, wanted: Sequence[int]) -> Taints:
        """The same if every input moves."""
        nan = partial(self.values[0].trace.number, math.nan, TAINT)
        return self.reaching(wanted, lambda at: spread(nan(), self.nodes[at].shape))

    def pushed(
        self, at: int, taints: Taints, doubts: Taints, *, stops_at_bounds: bool = False
    ) -> Traced | None:
        """A node's taint. A zero factor that `doubts` taint need not stay zero."""
        node, places = self.nodes[at], self.varied[at]
        own = [taints.get(it) if place in places else None for place, it in enumerate(node.args)]
        if all(it is None for it in own):
            return None
        p, plain, terms = self.point(at), node._replace(dtype=TAINT), []
        if node.op is MATMUL:
            return self._through_matrix_product(at, own, doubts)
        if node.op is CONCATENATE:
            return joined(plain, p.given, own)
        for place, taint in ((place, it) for place, it in enumerate(own) if it is not None):
            if self.names[at] in _REARRANGING:
                terms.append(_rule(node, place)(taint, Point(plain, p.given, taint)))
                continue
            if (is_discarded := self._discarded(at, place, doubts)) is not None:
                taint = unless(is_discarded, taint)
            if stops_at_bounds and self.is_bounded(at):
                taint = unless(p.x == p.y, taint)
            terms.append(_over_axes(taint, p) if node.op.has_axes else taint)
        return spread(reduce(xp.add, terms), node.shape)

    def _through_matrix_product(
        self, at: int, own: Sequence[Traced | None], doubts: Taints
    ) -> Traced:
        def is_live(factor: int) -> Traced:
            found, doubt = self.values[factor] != 0, doubts.get(factor)
            return (found if doubt is None else found | (doubt != 0)).astype(TAINT)

        (first, second), args = own, self.nodes[at].args
        terms = [] if first is None else [chain_product(first, is_live(args[1]))]
        terms += [] if second is None else [chain_product(is_live(args[0]), second)]
        return reduce(xp.add, terms)

    def _discarded(self, at: int, place: int, doubts: Taints) -> Traced | None:
        name, p = self.names[at], self.point(at)

        def stays(other: int, test: Callable[[Traced], Traced]) -> Traced:
            found, doubt = test(p.operands[other]), doubts.get(p.node.args[other])
            return found if doubt is None else found & (doubt == 0)

        if isinstance(p.node.op, Composite):
            return p.node.op.discards(place, p)
        if name == "where":
            return ~p.x if place == 1 else p.x
        if name in ("maximum", "minimum"):
            own, other = p.operands[place], p.operands[1 - place]
            return own < other if name == "maximum" else own > other
        if name in ("max", "min"):
            return (p.x != p.with_axes(p.z)) & (p.x == p.x)
        if name == "sign":
            return p.x != 0
        if name in PRODUCTS:
            return stays(1 - place, is_zero)
        if name in _QUOTIENTS:
            return stays(0, is_zero) if place else stays(1, _is_infinite)
        if name in ("add", "subtract"):
            return stays(1 - place, _is_infinite)
        if name == "power":
            return stays(0, lambda it: (it == 0) | (it == 1)) if place else stays(1, is_zero)
        if name not in _GUARDS:
            return None
        fires = p.operands[_GUARDS[name]] == 0
        slope = _rule(p.node, place)(p.x.trace.number(1, p.dtype), p)
        return ~fires if place == 2 else fires & (slope == 0)


def is_zero(x: Traced) -> Traced:
    return x == 0


def _is_infinite(x: Traced) -> Traced:
    return abs(x) == math.inf


def _rule(node: Node, place: int) -> Callable[[Traced, Point], Traced]:
    return (rules_of(node.op) or ())[place]  # type: ignore[return-value]


def _passes(node: Node, place: int) -> bool:
    """Whether a derivative can go from this operand to the node."""
    rules = rules_of(node.op)
    return rules is None or (place < len(rules) and rules[place] is not None)


def _over_axes(taint: Traced, p: Point) -> Traced:
    op = p.node.op
    if not (isinstance(op, Composite) and op.keeps_shape):
        return p.reduction(taint)
    # What is removed has a fixed result too.
    is_fixed = op.discards(0, p)
    return p.total(taint) if is_fixed is None else unless(is_fixed, p.total(taint))
