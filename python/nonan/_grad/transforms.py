"""Formulas made from formulas: tangents, transposes and gradients."""

from collections.abc import Sequence
from typing import Any

from nonan._grad.formula import Formula, kept, traced
from nonan._grad.linear import TRANSPOSES, cast, spread, summed_to, unknown, working
from nonan._grad.point import Point
from nonan._grad.rules import name_of, rules_of
from nonan._ir.dtypes import is_inexact
from nonan._ir.graph import Node
from nonan._ir.ops import BROADCAST

#: Places among a formula's inputs, or among its results.
Places = tuple[int, ...]


@kept
def tangents(formula: Formula, varied: Places, results: Places) -> Formula:
    """From the inputs and then the tangents of the `varied` ones, those of these results."""

    def push(*given: Any) -> list[Any]:
        count = len(formula.inputs)
        values = formula.values(given[:count])
        known = {at: cast(t, working(t.dtype)) for at, t in zip(varied, given[count:], strict=True)}
        for position, node in enumerate(formula.nodes):
            if is_inexact(node.dtype) and any(arg in known for arg in node.args):
                point = Point(node, [values[arg] for arg in node.args], values[position])
                if (tangent := _tangent(point, [known.get(it) for it in node.args])) is not None:
                    known[position] = tangent
        wanted = (formula.results[it] for it in results)
        return [_or_zeros(known.get(it), values[it]) for it in wanted]

    return traced(push, [*formula.inputs, *(formula.inputs[it] for it in varied)])


def _tangent(point: Point, of_operands: Sequence[Any]) -> Any:
    node, rules, total = point.node, rules_of(point.node.op), None
    for place, t in enumerate(of_operands):
        if t is None:
            continue
        if rules is None:
            return unknown(t, name_of(node.op), point.dtype, node.shape)
        if (rule := rules[place]) and (term := rule(point.worked(t), point)) is not None:
            total = term if total is None else total + term
    return total if total is None else spread(cast(total, point.dtype), node.shape)


def _or_zeros(value: Any, like: Any) -> Any:
    return like.trace.zeros(like.dtype, like.shape) if value is None else cast(value, like.dtype)


@kept
def transposed(formula: Formula, linear: Places, results: Places) -> Formula:
    """From the other inputs and then these results' cotangents, those of the `linear` ones."""
    others = [at for at in range(len(formula.inputs)) if at not in linear]

    def pull(*given: Any) -> list[Any]:
        trace, known = given[0].trace, dict(zip(others, given, strict=False))
        inputs = [
            known[at] if at in known else trace.zeros(*it) for at, it in enumerate(formula.inputs)
        ]
        values, is_linear = formula.values(inputs), set(linear)
        for position, node in enumerate(formula.nodes):
            if not is_linear.isdisjoint(_sources(node)):
                is_linear.add(position)
        cotangents: dict[int, Any] = {}

        def add(position: int, g: Any) -> None:
            _, dtype, shape, *_ = formula.nodes[position]
            g = cast(summed_to(g, shape), working(dtype))
            cotangents[position] = cotangents[position] + g if position in cotangents else g

        for result, g in zip(results, given[len(others) :], strict=True):
            add(formula.results[result], g)
        for position, node in reversed(list(enumerate(formula.nodes))):
            for place, arg in enumerate(_sources(node) if position in cotangents else ()):
                if arg in is_linear:
                    operands = (values[it] for it in node.args)
                    add(arg, _transpose(node, place)(node, cotangents[position], *operands))
        return [_or_zeros(cotangents.get(it), values[it]) for it in linear]

    forms = [*(formula.inputs[it] for it in others), *(formula.outputs[it] for it in results)]
    return traced(pull, forms)


def _sources(node: Node) -> tuple[int, ...]:
    return node.args[:1] if node.op is BROADCAST else node.args


def _transpose(node: Node, place: int) -> Any:
    rules = TRANSPOSES.get(node.op.name)
    if rules is None or rules[place] is None:
        raise TypeError(f"nonan cannot transpose {node.op}; take its gradient instead")
    return rules[place]


@kept
def gradient(formula: Formula, varied: Places, results: Places) -> Formula:
    """From the inputs and then the cotangents of these results, those of the `varied` inputs."""
    linear = tuple(range(len(formula.inputs), len(formula.inputs) + len(varied)))
    return transposed(tangents(formula, varied, results), linear, tuple(range(len(results))))
