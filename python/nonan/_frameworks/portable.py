"""nonan's functions in the plain ops that every framework has."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nonan._array.functions import xp
from nonan._autodiff.linear import cast, reshaped, working
from nonan._autodiff.pullbacks import PULLBACK, SAVED, Saves
from nonan._compile.lower import is_lacking, lowered_node
from nonan._ir.cache import memoized
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import Foreign, Target
from nonan._stats import weighted_mean
from nonan._trace.interpreter import rewritten
from nonan._trace.traced import Traced

#: Where `(x − y) / (x + y)` is less than this, a series takes the place of `log(x / y)`. By the
#: size of a number, it needs so many terms after the first.
_NEAR, _TERMS = 0.125, {4: 3, 8: 8}


def _product(x: Traced, y: Traced) -> Traced:
    return xp.where(y == 0, 0, x * y)


def _quotient(x: Traced | float, y: Traced, fill: Traced | float = 0) -> Traced:
    return xp.where(y == 0, fill, x / y)


def _times_log(x: Traced, y: Traced) -> Traced:
    return xp.where(x == 0, 0, x * xp.log(y))


def _log_of_ratio(x: Traced, y: Traced) -> Traced:
    """Of the greater over the less. A ratio near the end of the range is scaled first, by one of
    two steps, and stays above 2. The rounding of one near 1 would be most of its logarithm, so that
    is added back, which takes XLA less time than its `log1p` does."""
    step, number = 2.0 ** (np.finfo(x.dtype).maxexp * 25 // 32), x.dtype.type
    y = abs(y)  # For -0; here, so that XLA shares the work of a value and its slope.
    high, low = xp.where(x < y, y, x), xp.where(x < y, x, y)
    lowered = xp.minimum(high, float(np.finfo(x.dtype).max)) * (0.25 / step)
    is_far, is_farther = lowered > low, lowered > low * step

    def choice(if_farther: float, if_far: float, otherwise: float) -> Traced:
        return xp.where(is_farther, if_farther, xp.where(is_far, if_far, number(otherwise)))

    high, low = high * choice(1 / step, step**-0.5, 1), low * choice(step, step**0.5, 1)
    excess = (high - low) / low
    ratio = abs(1 + excess)  # Or XLA would cancel this 1 with the next.
    scales = choice(2 * math.log(step), math.log(step), 0)
    log = xp.log(ratio) + xp.where(excess < 1, excess - (ratio - 1), scales)
    # XLA stores a quotient, but repeats the cheaper steps after it for each use.
    return log / xp.where(x < y, -1, number(1))


def _near(x: Traced, y: Traced) -> tuple[Traced, Traced]:
    """The first term of the series of `log(x / y) / 2`, and the rest."""
    size = abs(x - y) / xp.maximum(x, y)
    # With no step between two quotients, XLA would multiply their divisors, which may overflow.
    v = xp.where(x < y, -size, size) / (2 - size)
    square = v * v
    first, *others = range(2 * _TERMS[x.dtype.itemsize] + 1, 1, -2)
    total = square * (1 / first)
    for n in others:
        total = (total + 1 / n) * square
    return v, total * v


def _outside(x: Traced, y: Traced) -> Traced:
    return ((x < 0) | (y <= 0)) & (x == x) & (y == y)


def _rel_entr(x: Traced, y: Traced) -> Traced:
    return xp.where(x == 0, 0, xp.where(_outside(x, y), math.inf, x * _log_of_ratio(x, y)))


def _kl_div(x: Traced, y: Traced) -> Traced:
    is_infinite = _outside(x, y) | (((x == math.inf) | (y == math.inf)) & (abs(x - y) > 0))
    v, rest = _near(x, abs(y))
    value = xp.where(
        abs(v) < _NEAR, (x - y) * v + x * (2 * rest), x * _log_of_ratio(x, y) + (y - x)
    )
    return xp.where((x == 0) & (y >= 0), y, xp.where(is_infinite, math.inf, value))


def _exp_below(x: Traced, top: Traced, _: Traced) -> Traced:
    """It compares no element, as Inductor would store that mask for the backward pass.

    Below a top of `inf`, two steps take even the greatest number far down, and leave `inf`.
    """
    greatest = top.dtype.type(np.finfo(top.dtype).max)
    first = xp.where(top == -math.inf, 0, xp.minimum(top, greatest))
    second = xp.where(top == math.inf, greatest, 0)
    # The inner minimum keeps a product before it from being fused with the difference, which
    # would leave the greatest term short of 1.
    return xp.exp(xp.minimum((xp.minimum(x, top) - first) - second, 0))


_FUNCTIONS: dict[str, Callable[..., Traced]] = {
    "mul_no_nan": _product,
    "div_no_nan": _quotient,
    "div_or": _quotient,
    "reciprocal_no_nan": partial(_quotient, 1),
    "xdivy": lambda x, y: xp.where(x == 0, 0, x / y),
    "xlogy": _times_log,
    "xlog1py": lambda x, y: xp.where(x == 0, 0, x * xp.log1p(y)),
    "complex_div": np.divide,
    "complex_div_smith": np.divide,
    "complex_abs": abs,
    "entr": lambda x: xp.where(x < 0, -math.inf, 0 - _times_log(x, x)),
    "rel_entr": _rel_entr,
    "kl_div": _kl_div,
    "log_of_ratio": lambda x, y: xp.where((x <= 0) | (y < 0), 0, _log_of_ratio(x, y)),
    "exp_below": _exp_below,
    "check_labels": lambda labels, _: labels,
    "chain_product": lambda x, y: xp.where((x == 0) | (y == 0), 0, x * y),
    "chain_quotient": lambda x, y: xp.where((x == 0) | xp.isinf(y), 0, x / y),
}


def _mean(node: Node, x: Traced) -> Traced:
    mean = weighted_mean(x, axis=node.params["axes"], keepdims=True, fill=math.nan)
    return reshaped(mean, node.shape)


def _is_plain(node: Node) -> bool:
    is_ours = not isinstance(node.op, Foreign) and node.op.name in (*_FUNCTIONS, "mean")
    return not (is_ours or is_lacking(node))


def _in_plain_ops(node: Node, operands: list[Traced]) -> Traced | None:
    if _is_plain(node):
        return None
    if node.op.name == "mean":
        return _mean(node, *operands)
    if node.op.name in _FUNCTIONS:
        value = _FUNCTIONS[node.op.name](*(cast(it, working(it.dtype)) for it in operands))
        return cast(value, node.dtype)
    return lowered_node(Target.FRAMEWORK, node, operands)


@memoized
def portable(graph: Graph, saves: Saves | None) -> Graph:
    """Of plain ops, and the nodes that the framework has fused ops for."""

    def is_kept(node: Node, operands: Sequence[Any]) -> bool:
        return node.op in (SAVED, PULLBACK) or bool(saves and saves(node, operands) is not None)

    def lower(node: Node, operands: list[Traced]) -> Traced | None:
        return None if is_kept(node, operands) else _in_plain_ops(node, operands)

    # A statistic may be lowered to others, and to nonan's functions.
    while True:
        nodes = (graph := rewritten(graph, lower)).nodes
        if all(_is_plain(it) or is_kept(it, [nodes[at] for at in it.args]) for it in nodes):
            return graph
