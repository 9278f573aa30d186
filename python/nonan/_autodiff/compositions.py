"""Rewrites the compositions whose derivatives are finite, though those of their steps are not.

They are the square of a root or a norm, the root of a sum of squares, the logarithm of a softmax,
`log(1 + exp(x))`, and a float16 quotient whose divisor overflows. Only derivatives are taken of the
new graph. The values, and each choice of a branch, stay the body's.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from nonan._array.functions import ufuncs, xp
from nonan._autodiff.dependence import DIVIDING, MODULI
from nonan._autodiff.linear import (
    STOP_GRADIENT,
    Auxiliary,
    cast,
    emit,
    product,
    reshaped,
    spread,
    unless,
    working,
)
from nonan._autodiff.point import Point, squared_modulus
from nonan._autodiff.rules import name_of, rules_of
from nonan._ir.cache import memoized
from nonan._ir.dtypes import is_inexact
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import LITERAL, OPS, SCALAR
from nonan._trace.interpreter import make_graph, record_all
from nonan._trace.traced import Traced

#: These only move or convert their first operand, so a function of it can go before them.
_MOVES = {"view", "gather", "broadcast", "cast"}
_ROOTS = {"sqrt", "power", "hypot", "euclidean", "norm", "weighted_std", *MODULI}
_SUMS = {"add", "sum", "mean"}
#: The place of the operand whose overflow may make the result zero.
_DIVISORS = dict.fromkeys(DIVIDING, 1) | {"reciprocal": 0, "reciprocal_no_nan": 0, "power": 0}
_LOGARITHMS = {"log": 1, "log2": math.log(2), "log10": math.log(10)}
#: The most products that are searched for a root, which keeps the time linear.
_DEPTH = 4
#: The most squares that are added one by one in a norm.
_TERMS = 8


@memoized
def with_true_slopes(graph: Graph) -> Graph:
    names = {name_of(it.op) for it in graph.nodes}
    widens = any(it.dtype == np.float16 for it in graph.nodes) and not names.isdisjoint(_DIVISORS)
    if not widens and names.isdisjoint({*_ROOTS, "softmax", "exp", "expit"}):
        return graph

    def rewrite(*inputs: Traced) -> list[Traced]:
        rewriter = _Rewriter(graph.nodes, record_all(graph, inputs), widens)
        return [rewriter.values[it] for it in graph.results]

    return make_graph(rewrite, graph.inputs)


def _wide(x: Traced) -> Traced:
    return x.astype(working(x.dtype) if is_inexact(x.dtype) else x.dtype, copy=False)


def _log_of_sum(x: Traced, y: Traced | float) -> Traced:
    """Of the two exponentials. Each branch is smooth up to the tie, as a `maximum` is not."""
    leads = x > y
    gap = unless((x == y) & (abs(x) == math.inf), x - y)
    return xp.where(leads, x, y) + xp.log1p(xp.exp(xp.where(leads, -gap, gap)))


def _over_greatest(terms: Sequence[Traced]) -> tuple[list[Traced], Traced, Traced]:
    """The terms over the greatest, so that their squares are in range; their norm; and that."""
    greatest = reduce(xp.maximum, map(abs, terms))
    greatest = STOP_GRADIENT(xp.minimum(greatest, float(np.finfo(greatest.dtype).max)))
    shares = [ufuncs.xdivy(it, greatest) for it in terms]
    return shares, xp.sqrt(reduce(xp.add, (it * it for it in shares))), greatest


def _euclidean(_: Node, *terms: Traced) -> Traced:
    """`hypot` of several real numbers, in ops that every back end has."""
    _shares, norm, greatest = _over_greatest(terms)
    return norm * greatest


def _of_term(place: int, t: Traced, p: Point) -> Traced:
    shares, norm, _ = _over_greatest(p.operands)
    return product(t, ufuncs.xdivy(shares[place], norm))


_EUCLIDEAN = Auxiliary("euclidean", _euclidean, [partial(_of_term, it) for it in range(_TERMS)])


class _Rewriter:
    def __init__(self, nodes: Sequence[Node], body: list[Traced], widens: bool) -> None:
        self._nodes, self._names, self._body = nodes, [name_of(it.op) for it in nodes], body
        self.values: list[Traced] = []
        #: Each node that comes of float16 arithmetic, with all of that done in float32.
        self._widened: dict[int, Traced] = {}
        for at, (node, name, own) in enumerate(zip(nodes, self._names, body, strict=True)):
            rules = rules_of(node.op)
            is_computed = bool(node.args) and is_inexact(node.dtype)
            if not is_computed or (rules and not any(rules)):
                self.values.append(own)
            elif (value := self._rewritten(node, name, own)) is not None:
                self.values.append(spread(cast(value, node.dtype), node.shape))
            else:
                self.values.append(self._again(node))
            is_of_halves = node.dtype == np.float16 or any(it in self._widened for it in node.args)
            if widens and is_computed and is_of_halves:
                self._widen(at)

    def _widen(self, at: int) -> None:
        """A quotient takes its float32 value where an overflow has made it zero."""
        node, name, body = self._nodes[at], self._names[at], self._body
        operands = [self._widened.get(it, _wide(self.values[it])) for it in node.args]
        if name == "cast":
            self._widened[at] = cast(operands[0], working(node.dtype))
            return
        wide = operands[0].trace.node_like(node._replace(dtype=working(node.dtype)), operands)
        self._widened[at] = wide
        if name in _DIVISORS and (divisor := node.args[_DIVISORS[name]]) in self._widened:
            is_lost = (abs(body[divisor]) == math.inf) & (body[at] == 0)
            self.values[at] = xp.where(is_lost, cast(wide, node.dtype), self.values[at])

    def _rewritten(self, node: Node, name: str, own: Traced) -> Traced | None:
        if (value := self._of_square(node, name, own)) is not None or node.dtype.kind == "c":
            return value
        if name != "sqrt":
            return self._of_logarithm(node, name)
        root = self._root(node.args[0], _TERMS)
        return root if root is None or self._names[node.args[0]] in _SUMS else abs(root)

    def _root(self, at: int, depth: int) -> Traced | None:
        """Of a sum of squares, with no square that leaves the range. It may be negative."""
        return self._through_moves(at, partial(self._root_of_node, depth=depth)) if depth else None

    def _root_of_node(self, at: int, depth: int) -> Traced | None:
        node, name = self._nodes[at], self._names[at]
        if node.dtype.kind == "c":
            return None
        if name == "square" or (name == "multiply" and node.args[0] == node.args[1]):
            # The square of a root has a slope where the root has none.
            is_of_root = self._names[node.args[0]] not in MODULI and (
                self._product(node.args[0], node.args[0]) is not None
            )
            return None if is_of_root else self._operands(at)[0]
        if name == "add":
            terms = list(node.args)
            while len(terms) < _TERMS and (sums := [i for i in terms if self._names[i] == "add"]):
                terms.remove(sums[0])
                terms += self._nodes[sums[0]].args
            roots = [root for it in terms if (root := self._root(it, depth // 2)) is not None]
            is_whole = len(roots) == len(terms)
            return emit(_EUCLIDEAN, working(node.dtype), node.shape, roots) if is_whole else None
        axes = node.params["axes"] if name in _SUMS else ()
        if not axes or (x := self._root(node.args[0], depth - 1)) is None:
            return None
        norm: Traced = np.linalg.vector_norm(x, axis=axes, keepdims=len(node.shape) == x.ndim)
        return norm / xp.sqrt(x.trace.size_of(x.shape, axes, x.dtype)) if name == "mean" else norm

    def _again(self, node: Node, first: Traced | None = None) -> Traced:
        operands = [self.values[it] for it in node.args]
        if first is not None and name_of(node.op) == "cast":
            return cast(first, working(node.dtype))
        if first is not None:
            node, operands[0] = node._replace(dtype=first.dtype), first
        return operands[0].trace.node_like(node, operands)

    def _operands(self, at: int) -> list[Traced]:
        return [_wide(self.values[it]) for it in self._nodes[at].args]

    def _through_moves(self, at: int, function: Callable[[int], Traced | None]) -> Traced | None:
        moves: list[Node] = []
        while self._names[at] in _MOVES and len(moves) < _DEPTH:
            moves.append(self._nodes[at])
            at = moves[-1].args[0]
        value = function(at) if is_inexact(self._nodes[at].dtype) else None
        for move in reversed(moves) if value is not None else ():
            value = self._again(move, value)
        return value

    def _of_square(self, node: Node, name: str, own: Traced) -> Traced | None:
        if name == "power":
            square, (_, exponent) = self._product(*node.args[:1] * 2), node.args
            if square is None:
                return None
            return xp.where(self._body[exponent] == 2, square, self._again(node))
        is_product = name in ("square", "multiply", "mul_no_nan")
        value = self._product(node.args[0], node.args[-1]) if is_product else None
        if value is not None and name == "mul_no_nan":
            value = unless((self._body[node.args[1]] == 0) & (value != value), value)
        return value

    def _product(self, first: int, second: int) -> Traced | None:
        """With the square of a root that is a factor of both in place of those two factors."""
        own, others = self._factors(first, _DEPTH), self._factors(second, _DEPTH)
        for at in (it for it in own if it in others):
            if (square := self._through_moves(at, self._square)) is not None:
                return others[at](own[at](square))
        return None

    def _factors(self, at: int, depth: int) -> dict[int, Callable[[Traced], Traced]]:
        """For each factor of a node, what gives the node with another value in its place."""
        found: dict[int, Callable[[Traced], Traced]] = {at: lambda it: it}
        name, args = self._names[at], self._nodes[at].args
        places = {"multiply": 2, "divide": 1, "negative": 1}.get(name, 0) if depth else 0
        for place in range(places):
            for factor, inner in self._factors(args[place], depth - 1).items():

                def rebuilt(
                    x: Traced, place: int = place, inner: Callable[[Traced], Traced] = inner
                ) -> Traced:
                    operands = self._operands(at)
                    operands[place] = inner(x)
                    value: Traced = getattr(np, name)(*operands)
                    return value

                found.setdefault(factor, rebuilt)
        return found

    def _square(self, at: int) -> Traced | None:
        node, name = self._nodes[at], self._names[at]
        if name not in _ROOTS or (name == "norm" and node.params["ord"] != 2):
            return None
        x, *others = self._operands(at)
        if name in MODULI or name in ("hypot", "euclidean"):
            return sum(map(squared_modulus, others), squared_modulus(x))
        if name == "norm":
            return reshaped(squared_modulus(x).sum(node.params["axes"], keepdims=True), node.shape)
        if name == "weighted_std":
            operands = [x, *others]
            if node.params["fill"] == "operand":
                operands[-1] = operands[-1] * operands[-1]
            variance = node._replace(op=OPS["weighted_var"], dtype=working(node.dtype))
            return x.trace.node_like(variance, operands)
        # Outside its domain a root is NaN, and so are its derivatives.
        validity = xp.where(self._body[at] != self._body[at], math.nan, x.dtype.type(1))
        return (x if name == "sqrt" else xp.power(x, 2 * others[0])) * validity

    def _of_logarithm(self, node: Node, name: str) -> Traced | None:
        if name in _LOGARITHMS:
            log = self._log(node.args[0])
            return log if log is None or name == "log" else log / _LOGARITHMS[name]
        if name == "log1p" and self._names[node.args[0]] == "exp":
            return _log_of_sum(self._operands(node.args[0])[0], 0)
        if name not in ("xlogy", "cross_entropy", "entr", "rel_entr", "kl_div"):
            return None
        (p, *rest), logs = (
            (_wide(self.values[it]) for it in node.args),
            list(map(self._log, node.args)),
        )
        p = p.astype(working(node.dtype), copy=False)
        if name in ("rel_entr", "kl_div") and any(it is not None for it in logs):
            log_p, log_q = (
                xp.log(x) if it is None else it for x, it in zip((p, *rest), logs, strict=True)
            )
            # A zero that is no softmax's underflow gets no slope, by the rule for guards.
            p = p if logs[0] is not None else unless(p == 0, p)
            value = ufuncs.mul_no_nan(log_p - log_q, p)
            value = value - p + rest[0] if name == "kl_div" else value
            return xp.where((p < 0) | (rest[0] < 0), math.inf, value)
        if logs[-1] is None:
            return None
        terms = ufuncs.mul_no_nan(logs[-1], p)
        if name == "cross_entropy":
            return reshaped(-terms.sum(node.params["axes"], keepdims=True), node.shape)
        return -terms if name == "entr" else terms

    def _log(self, at: int) -> Traced | None:
        return self._through_moves(at, self._log_of_node)

    def _log_of_node(self, at: int) -> Traced | None:
        node, name = self._nodes[at], self._names[at]
        if node.dtype.kind == "c":
            return None
        if name == "softmax":
            logs = node._replace(op=OPS["log_softmax"], dtype=working(node.dtype))
            return self.values[at].trace.node_like(logs, self._operands(at))
        if name == "exp":
            return self._operands(at)[0]
        if name == "expit":
            return -_log_of_sum(-self._operands(at)[0], 0)
        powers = [self._operands(it)[0] for it in node.args if self._names[it] == "exp"]
        if name != "add" or not powers:
            return None
        if len(powers) == 2:
            return _log_of_sum(*powers)
        (other,) = (it for it in node.args if self._names[it] != "exp")
        if self._nodes[other].op not in (SCALAR, LITERAL):
            return None
        number = _wide(self.values[other])
        whole = _log_of_sum(powers[0], xp.log(number))
        return xp.where(number > 0, whole, xp.log(_wide(self.values[at])))
