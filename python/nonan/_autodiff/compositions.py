"""Rewrites the compositions whose derivatives are finite, though those of their steps are not.

They are the square of a root or a norm, the logarithm of a softmax, and `log(1 + exp(x))`. Only
derivatives are taken of the new graph. The values, and each choice of a branch, stay the body's.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nonan._array.functions import ufuncs, xp
from nonan._autodiff.dependence import MODULI
from nonan._autodiff.linear import cast, reshaped, unless, working
from nonan._autodiff.rules import name_of, rules_of
from nonan._ir.cache import memoized
from nonan._ir.dtypes import is_inexact
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import LITERAL, OPS, SCALAR, Composite
from nonan._trace.interpreter import make_graph, record_all
from nonan._trace.traced import Traced

#: These only move or convert their first operand, so a function of it can go before them.
_MOVES = {"view", "gather", "broadcast", "cast"}
_ROOTS = {"sqrt", "power", "hypot", "norm", "weighted_std", *MODULI}
_LOGARITHMS = {"log": 1, "log2": math.log(2), "log10": math.log(10)}
#: The most products that are searched for a root, which keeps the time linear.
_DEPTH = 4


@memoized
def with_true_slopes(graph: Graph) -> Graph:
    names = {name_of(it.op) for it in graph.nodes}
    if names.isdisjoint({*_ROOTS, "softmax", "exp", "expit"}):
        return graph

    def rewrite(*inputs: Traced) -> list[Traced]:
        rewriter = _Rewriter(graph.nodes, record_all(graph, inputs))
        return [rewriter.values[it] for it in graph.results]

    return make_graph(rewrite, graph.inputs)


def _wide(x: Traced) -> Traced:
    return x.astype(working(x.dtype) if is_inexact(x.dtype) else x.dtype, copy=False)


def _squared_size(x: Traced) -> Traced:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _log_of_sum(x: Traced, y: Traced | float) -> Traced:
    """Of the two exponentials. Each branch is smooth up to the tie, as a `maximum` is not."""
    leads = x > y
    gap = unless((x == y) & (abs(x) == math.inf), x - y)
    return xp.where(leads, x, y) + xp.log1p(xp.exp(xp.where(leads, -gap, gap)))


class _Rewriter:
    def __init__(self, nodes: Sequence[Node], body: list[Traced]) -> None:
        self._nodes, self._names, self._body = nodes, [name_of(it.op) for it in nodes], body
        self.values: list[Traced] = []
        for node, name, own in zip(nodes, self._names, body, strict=True):
            rules = rules_of(node.op)
            is_constant = not (node.args and is_inexact(node.dtype)) or (rules and not any(rules))
            if is_constant:
                self.values.append(own)
            elif (value := self._of_square(node, name, own)) is not None or (
                node.dtype.kind != "c" and (value := self._of_logarithm(node, name)) is not None
            ):
                self.values.append(cast(value, node.dtype).broadcast_against(own))
            else:
                self.values.append(self._again(node))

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
        if name in MODULI or name == "hypot":
            return sum(map(_squared_size, others), _squared_size(x))
        if name == "norm":
            return reshaped(_squared_size(x).sum(node.params["axes"], keepdims=True), node.shape)
        if name == "weighted_std":
            assert isinstance(node.op, Composite)
            fills = others[node.op.count_variables(node) - 1 :]
            operands = [x, *others[: len(others) - len(fills)], *(it * it for it in fills)]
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
