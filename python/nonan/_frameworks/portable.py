"""nonan's functions and statistics in the plain ops that every framework has."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nonan._fuse.totals import greatest_of
from nonan._grad.formula import Formula, kept, traced
from nonan._grad.linear import cast, reshaped, working
from nonan._grad.lowering import in_steps
from nonan._grad.statistics import count_less
from nonan._ir.dtypes import DType
from nonan._ir.graph import Node
from nonan._ir.ops import Foreign, Whole
from nonan._reductions import STATISTICS
from nonan._reductions.divisors import are_not_counts, indicators, is_used_up, must_be_counted


def _product(x: Any, y: Any) -> Any:
    return np.where(y == 0, 0, x * y)


def _quotient(x: Any, y: Any, fill: Any = 0) -> Any:
    return np.where(y == 0, fill, x / y)


def _times_log(x: Any, y: Any) -> Any:
    return np.where(x == 0, 0, x * np.log(y))


def _log_of_ratio(x: Any, y: Any) -> Any:
    """A ratio near the end of the range is scaled first, which is quicker than two logarithms."""
    range_, most = np.finfo(x.dtype).maxexp, float(np.finfo(x.dtype).max)
    least, scale = 2.0 ** (-range_ * 25 // 32), 2.0 ** (range_ * 19 // 32)
    y = abs(y)  # For -0; here, so that XLA shares the work of a value and its slope.
    is_large, is_small = np.minimum(x, most) * least > y, np.minimum(y, most) * least > x

    def choice(if_large: float, if_small: float, otherwise: float) -> Any:
        inner = np.where(is_small, if_small, x.dtype.type(otherwise))
        return np.where(is_large, if_large, inner)

    ratio = x * choice(1 / scale, scale, 1) / (y * choice(scale, 1 / scale, 1))
    return np.log(ratio) + choice(2 * math.log(scale), -2 * math.log(scale), 0)


def _outside(x: Any, y: Any) -> Any:
    return ((x < 0) | (y <= 0)) & (x == x) & (y == y)


def _rel_entr(x: Any, y: Any) -> Any:
    return np.where(x == 0, 0, np.where(_outside(x, y), math.inf, x * _log_of_ratio(x, y)))


def _kl_div(x: Any, y: Any) -> Any:
    is_infinite = _outside(x, y) | (((x == math.inf) | (y == math.inf)) & (abs(x - y) > 0))
    value = np.maximum(x * _log_of_ratio(x, y) + (y - x), 0)
    return np.where((x == 0) & (y >= 0), y, np.where(is_infinite, math.inf, value))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "mul_no_nan": _product,
    "div_no_nan": _quotient,
    "div_or": _quotient,
    "reciprocal_no_nan": partial(_quotient, 1),
    "xdivy": lambda x, y: np.where(x == 0, 0, x / y),
    "xlogy": _times_log,
    "xlog1py": lambda x, y: np.where(x == 0, 0, x * np.log1p(y)),
    "complex_div": np.divide,
    "complex_div_smith": np.divide,
    "complex_abs": abs,
    "entr": lambda x: np.where(x < 0, -math.inf, 0 - _times_log(x, x)),
    "rel_entr": _rel_entr,
    "kl_div": _kl_div,
    "log_of_ratio": lambda x, y: np.where((x <= 0) | (y < 0), 0, _log_of_ratio(x, y)),
    "chain_product": lambda x, y: np.where((x == 0) | (y == 0), 0, x * y),
    "chain_quotient": lambda x, y: np.where((x == 0) | np.isinf(y), 0, x / y),
}


class _Statistic:
    """Each method gives the statistic of its name, with the axes kept."""

    def __init__(self, options: dict[str, Any], given: DType, x: Any, w: Any = None) -> None:
        """`given` is the dtype that the weights had."""
        self._options, self._axes, self._given = options, tuple(options["axes"]), given
        self._has_reliability = bool(options.get("reliability"))
        self._fill = complex(options["fill"]) if "j" in options["fill"] else float(options["fill"])
        if options["skipna"]:
            w = x == x if w is None else np.where((x == x) & (w == w), w, False)
        if w is not None:
            x, w = x.broadcast_against(w), w.broadcast_against(x)
        self._x, self._w = x, w

    def _sum(self, terms: Any) -> Any:
        return terms.sum(self._axes, keepdims=True)

    def _weighted(self, x: Any) -> Any:
        if self._w is None:
            return x
        return np.where(self._w, x, 0) if self._w.dtype.kind == "b" else _product(x, self._w)

    def _weight(self) -> Any:
        x, w = self._x, self._w
        if w is None:
            return x.trace.zeros(x.real.dtype, ()) + math.prod(x.shape[it] for it in self._axes)
        return self._sum(w).astype(x.real.dtype) if w.dtype.kind == "b" else self._sum(w)

    def _scaled(self, x: Any) -> tuple[Any, Any]:
        """Sizes that can be squared, and what they were divided by."""
        top = greatest_of(abs(x), self._axes)
        scale = np.where((top > 0) & (top < math.inf), top, 1)
        return abs(x) / scale, scale

    def weighted_sum(self) -> Any:
        if self._options["ddof"]:
            return self._divisor(self._x)
        return self._sum(self._weighted(self._x))

    def _count(self, w: Any) -> Any:
        return self._sum(w != 0).astype(w.dtype)

    def _divisor(self, w: Any) -> Any:
        """That of a variance with floating weights."""
        if not self._has_reliability:
            return self._sum_less_ddof(w)
        ddof, total = self._options["ddof"], self._sum(w)
        # The other weights are added apart from one that dominates, which would swamp them.
        large = np.where(w / total > 0.5, w, 0)
        others = self._sum(w - large) + (self._sum(large) - w)
        divisor = self._sum(w / total * (others * ddof + total * (1 - ddof)))
        is_left = ~((divisor * np.sign(total) <= 0) | (total == 0) | (self._count(w) <= ddof))
        return np.where(is_left, divisor, 0)

    def _sum_less_ddof(self, w: Any) -> Any:
        """The two may be close, so the parts on a grid of the size of `ddof` are added exactly."""
        ddof, info = self._options["ddof"], np.finfo(w.dtype)
        exponent = math.frexp(ddof)[1] + 1 - info.nmant
        # A finer grid would leave subnormal parts, which XLA flushes to zero.
        exponent = max(exponent, info.minexp + info.nmant + 1)
        grid = 2.0 ** min(exponent, info.maxexp - 2 * info.nmant - 1)
        bound, rest = grid * 4.0**info.nmant, math.remainder(ddof, grid)
        coarse = np.rint(np.clip(w, -bound, bound) / grid) * grid
        return (self._sum(coarse) - (ddof - rest)) + (self._sum(w - coarse) - rest)

    def weighted_mean(self) -> Any:
        return _quotient(self.weighted_sum(), self._weight(), self._fill)

    def _deviations(self) -> Any:
        x = self._x
        for _ in range(2):  # The second takes out the rounding of the mean.
            x = x - self._sum(self._weighted(x)) / self._weight()
        return x if self._w is None else np.where(self._w == 0, 0, x)

    def _spread(self, sizes: Any, finish: Callable[[Any], Any]) -> Any:
        ddof, w = self._options["ddof"], self._w
        may_cancel = ddof and w is not None and w.dtype.kind != "b"
        divisor = self._divisor(w) if may_cancel else count_less(ddof, self._weight())
        variance = self._sum(self._weighted(sizes * sizes)) / divisor
        reliability = may_cancel and self._has_reliability
        value = np.where(is_used_up(divisor, ddof, reliability), self._fill, finish(variance))
        if not (may_cancel and must_be_counted(self._given, ddof, reliability)):
            return value
        counts = (self._sum(it).astype(w.dtype) for it in indicators(self._given, w))
        return np.where(are_not_counts(self._given, ddof, divisor, *counts), math.nan, value)

    def weighted_var(self) -> Any:
        return self._spread(abs(self._deviations()), lambda it: it)

    def weighted_std(self) -> Any:
        sizes, scale = self._scaled(self._deviations())
        return self._spread(sizes, lambda it: np.sqrt(it) * scale)

    def cross_entropy(self) -> Any:
        return 0 - self._sum(
            _times_log(
                self._x, self._w.astype(self._x.dtype) if self._w.dtype.kind == "b" else self._w
            )
        )

    def normalize(self) -> Any:
        x, order = self._x, self._options["ord"]
        if order == 2:
            sizes, scale = self._scaled(x)
            return _quotient(x / scale, np.sqrt(self._sum(sizes * sizes)), self._fill)
        if order == math.inf:
            return _quotient(x, greatest_of(abs(x), self._axes), self._fill)
        return _quotient(x, self._sum(x if order is None else abs(x)), self._fill)

    def _below_top(self, logits: Any) -> tuple[Any, Any]:
        """Logits of `inf` are level with the top, and those of `-inf` never are."""
        top = greatest_of(logits, self._axes)
        below = np.where(logits == top, 0, logits - top)
        return np.where(logits == -math.inf, logits, below), top

    def _logs(self) -> tuple[Any, Any]:
        """The logarithms of the terms less the greatest, and that."""
        x, w = self._x, self._w
        if w is None:
            return self._below_top(x)
        if w.dtype.kind == "b":
            return self._below_top(np.where(w, x, -math.inf))
        logs, top = self._below_top(np.where(w == 0, -math.inf, x))
        logs, level = self._below_top(np.where(w == 0, -math.inf, logs + np.log(w)))
        return logs, top + level

    def logsumexp(self) -> Any:
        logs, top = self._logs()
        return top + np.log(self._sum(np.exp(logs)))

    def softmax(self) -> Any:
        terms = np.exp(self._logs()[0])
        return _product(1 / self._sum(terms), terms)

    def log_softmax(self) -> Any:
        logs, _ = self._logs()
        return np.where(logs == -math.inf, logs, logs - np.log(self._sum(np.exp(logs))))


def _in_plain_ops(node: Node, operands: list[Any]) -> Any:
    op, dtype = node.op, working(node.dtype)
    if isinstance(op, Whole) and op.name in STATISTICS:
        part = np.finfo(dtype).dtype

        def worked(x: Any) -> Any:
            return x.astype(np.result_type(part, 1j) if x.dtype.kind == "c" else part, copy=False)

        x, *others = operands
        weights = (it if it.dtype.kind == "b" else worked(it) for it in others)
        statistic = _Statistic(op.options, operands[-1].dtype, worked(x), *weights)
        value = getattr(statistic, op.name)()
        return reshaped(cast(value, node.dtype), node.shape)
    if not isinstance(op, Foreign) and op.name in _FUNCTIONS:
        value = _FUNCTIONS[op.name](*(cast(it, working(it.dtype)) for it in operands))
        return cast(value, node.dtype)
    return in_steps(node, operands)


@kept
def portable(formula: Formula) -> Formula:
    return traced(lambda *inputs: formula.record(inputs, _in_plain_ops), formula.inputs)
