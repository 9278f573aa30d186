"""The windows of a statistic with `window=`, and the derivatives of those that have one.

An element has another share in each window that holds it, so a derivative is no product with one
slope. It is made of two ops that are linear, and whose transposes are themselves run backwards: the
sum over each window, and that sum with an exponential for each pair of an element and a window.
"""

import math

import numpy as np

from nonan._array.functions import xp
from nonan._autodiff.linear import (
    STOP_GRADIENT,
    TRANSPOSES,
    cast,
    emit,
    product,
    quotient,
    spread,
    unknown,
    unless,
)
from nonan._autodiff.point import Point, Rule
from nonan._ir.graph import Node, Params
from nonan._ir.ops import IN_WINDOWS, OPS, Composite, Target
from nonan._ir.shapes import broadcast_all
from nonan._ir.windows import Extent
from nonan._stats.groups import PLAIN
from nonan._stats.scaling import on_parts
from nonan._trace.traced import Traced


def _in_windows(name: str, like: Node, extent: Extent, x: Traced, *w: Traced) -> Traced:
    """The statistic of this name along the node's axis, with no other option."""
    params = PLAIN.replace(axes=like.params["axes"], window=extent._replace(min_count=0))
    return emit(OPS[name], x.dtype, like.shape, [spread(x, like.shape), *w], **params)


def transposed_total(node: Node, g: Traced, *_: Traced) -> Traced:
    return _in_windows("weighted_sum", node, Extent.of(node).transposed(), g)


def is_short(node: Node, is_kept: Traced) -> Traced | None:
    """Where fewer elements remain than `min_count`, if it has one."""
    if not (extent := Extent.of(node)).min_count:
        return None
    counts = is_kept.astype(np.float32 if extent.min_count < 2**24 else np.float64)
    return (
        _in_windows("weighted_sum", node, extent._replace(halflife=None), counts) < extent.min_count
    )


def unless_windowed(rule: Rule) -> Rule:
    """For a statistic whose windows have no derivative."""

    def tangent(t: Traced, p: Point) -> Traced | None:
        if "window" in p.node.params:
            return unknown(t, f"{p.node.op} with window=", p.dtype, p.node.shape)
        return rule(t, p)

    return tangent


class WindowedPoint(Point):
    def reduction(self, terms: Traced) -> Traced:
        return _in_windows("weighted_sum", self.node, Extent.of(self.node), terms)

    def without_axes(self, total: Traced) -> Traced:
        return total

    def total(self, terms: Traced) -> Traced:
        return self.reduction(terms.astype(self.dtype) if terms.dtype.kind == "b" else terms)


class _Exponentials(Composite):
    """`Σ t·exp(a − b)`, where `t` and `a` are those of an element, and `b` that of the window."""

    has_axes = True

    def point(self, node: Node, operands: list[Traced], value: Traced) -> Point:
        return WindowedPoint(node, operands, value)

    def lower(self, node: Node, operands: list[Traced], target: Target) -> Traced:
        wide = np.dtype(float) if target is Target.CPU else np.finfo(node.dtype).dtype
        a, b = (it.astype(wide, copy=False) for it in operands[1:])

        def of_one_sign(t: Traced) -> Traced:
            logs = _in_windows("logsumexp", node, Extent.of(node), a, unless(t < 0, t))
            return unless(logs == -math.inf, xp.exp(logs - b))

        def of_part(t: Traced) -> Traced:
            return of_one_sign(t.astype(wide)) - of_one_sign(-t.astype(wide))

        return cast(on_parts(of_part, operands[0]), node.dtype)

    def rules(self) -> list[Rule]:
        return [
            lambda t, p: _exponentials(p.node, t, *p.operands[1:]),
            lambda t, p: _exponentials(p.node, product(t, p.x), *p.operands[1:]),
            lambda t, p: -product(t, p.z),
        ]


_EXPONENTIALS = _Exponentials("exponentials_in_windows")


def _exponentials(like: Node, t: Traced, a: Traced, b: Traced, *, flips: bool = False) -> Traced:
    extent = Extent.of(like)._replace(min_count=0)
    params = Params(axes=like.params["axes"], window=extent.transposed() if flips else extent)
    return emit(_EXPONENTIALS, t.dtype, like.shape, [spread(t, like.shape), a, b], **params)


TRANSPOSES[_EXPONENTIALS.name] = (
    lambda node, g, t, a, b: _exponentials(node, g, -b, -a, flips=True),
    None,
    None,
)


def unless_short(t: Traced, p: Point, w: Traced) -> Traced:
    short = is_short(p.node, w != 0)
    return t if short is None else unless(short, t)


def over_weights(terms: Traced, p: Point, w: Traced) -> Traced:
    """The sum of each window over that of its weights, or 0 where the mean is not theirs."""
    if w.dtype.kind == "b" and Extent.of(p.node).halflife is None:
        sums, total = p.reduction(terms), p.total(w).real
    else:
        # The weights of a window may be out of range together, or have decayed to nothing.
        w = w.astype(np.finfo(p.dtype).dtype, copy=False)
        zero = w.trace.zeros(w.dtype, ())
        level = _in_windows("logsumexp", p.node, Extent.of(p.node), zero, abs(w))
        level = STOP_GRADIENT(xp.where(level == -math.inf, math.inf, level))
        sums, total = (_exponentials(p.node, it, zero, level) for it in (terms, w))
    return unless_short(quotient(unless(total == 0, sums), total), p, w)


def mean_in_weights(t: Traced, p: Point, w: Traced) -> Traced:
    t = unless((w == 0) & ~xp.isfinite(p.x), t)
    return over_weights(product(t, p.x), p, w) - product(over_weights(t, p, w), p.z)


def of_logsumexp(t: Traced, p: Point, w: Traced) -> Traced:
    """`Σ t·exp(x − logsumexp)`. A window whose value is fixed has none, and an infinite one NaN."""
    x, short = p.x.astype(p.dtype, copy=False), is_short(p.node, w != 0)
    x = xp.where((w == 0) & ~(x < math.inf), -math.inf, x)
    is_fixed = p.z == -math.inf if short is None else (p.z == -math.inf) | short
    level = xp.where(is_fixed, math.inf, xp.where(p.z == math.inf, math.nan, p.z))
    return _exponentials(p.node, t, x, level)


def by_framework(result: str, node: Node, *operands: Traced) -> Traced:
    """A node that the replayer runs, on operands from which nothing is left to remove."""
    axes, extent = node.params["axes"], Extent.of(node)._replace(min_count=0)
    shape = broadcast_all([node.shape, *(it.shape for it in operands)])
    whole = [spread(it, shape) for it in operands]
    return emit(IN_WINDOWS, whole[0].dtype, shape, whole, axes=axes, window=extent, result=result)
