"""The statistics in polars' own ops, which it can so run lazily, by groups and over partitions.

A removed element becomes null, which polars' sums skip. An expression is a tree, so each formula
here uses a costly value as few times as it can.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import polars as pl

from nonan._nonan import ROUNDING_OF_WEIGHTS
from nonan._stats.request import Request

STATISTICS = {f"weighted_{it}" for it in ("sum", "mean", "var", "std", "cov", "corr")}


class _Column:
    """Of the elements that remain."""

    def __init__(self, x: pl.Expr, shares: pl.Expr) -> None:
        self.x, self._shares = x, shares
        rough, low, high = (x * shares).sum(), x.min(), x.max()
        #: It is exact for equal values, which so have no deviation.
        self.centre = pl.when((low == high) & (x * 0).sum().is_not_nan()).then(low).otherwise(rough)
        half = high / 2 - low / 2
        self.scale = pl.when(half > 0).then(half).otherwise(1.0)

    def deviations(self) -> pl.Expr:
        """Over twice the scale, and so in range."""
        return (self.x / 2 - self.centre / 2) / self.scale

    def spread(self, other: "_Column") -> pl.Expr:
        own, theirs, shares = self.deviations(), other.deviations(), self._shares
        return (shares * own * theirs).sum() - (shares * own).sum() * (shares * theirs).sum()


def _mean(x: pl.Expr, w: pl.Expr) -> pl.Expr:
    """No sum is inside another, so polars can slide them along its own windows."""

    def scaled(by: float) -> pl.Expr:
        return (x * by * (w * by)).sum() / (w * by).sum() / by

    plain, lowered, raised = (x * w).sum() / w.sum(), scaled(2.0**-600), scaled(2.0**550)
    is_tiny = ((x * w).sum().abs() < 2.0**-900) & raised.is_finite()
    is_huge = ~(plain.is_finite() & w.sum().is_finite()) & lowered.is_finite()
    mean = pl.when(is_huge).then(lowered).when(is_tiny).then(raised).otherwise(plain)
    return pl.when((x.min() == x.max()) & mean.is_finite()).then(x.min()).otherwise(mean)


def _fill(request: Request) -> Any:
    if request.spec.has_default_fill:
        return None
    fill = request.extra[0].item() if request.extra else float(request.spec.params["fill"])
    if isinstance(fill, complex):
        raise TypeError(f"the fill of {request.spec.name} must be real, as its result is")
    return fill


def in_own_ops(request: Request, operands: Sequence[pl.Expr]) -> pl.Expr:
    metas = [it.meta for it in operands]
    are_plain = all(it.is_column() or it.is_literal() for it in metas)
    is_flat = request.spec.name in ("weighted_sum", "weighted_mean")
    if (
        are_plain
        or any(it.has_multiple_outputs() for it in metas)
        or (is_flat and not _are_long(metas))
    ):
        return _statistic(request, operands)
    # As the fields of a struct, the operands are written out and computed only once.
    fields = {str(at): it for at, it in enumerate(operands)}
    value = _statistic(request, list(map(pl.field, fields))).alias("value")
    together = pl.struct([it.alias(name) for name, it in fields.items()])
    value = together.struct.with_fields(value).struct.field("value").first()
    empty = 0.0 if request.spec.name == "weighted_sum" else _fill(request)
    return _first_name(operands[0], value if empty is None else value.fill_null(empty))


def _are_long(metas: Sequence[Any]) -> bool:
    return sum(len(it.root_names()) for it in metas) > 16


def _statistic(request: Request, operands: Sequence[pl.Expr]) -> pl.Expr:
    kind, params = request.spec.name.removeprefix("weighted_"), request.spec.params
    given = [it.cast(pl.Float64) for it in operands]
    count = len(request.spec.statistic.operand_names) - 1
    tests = [it.is_not_nan() if params["skipna"] else it.is_not_null() for it in given]
    is_kept = reduce(pl.Expr.and_, [*tests, *(it != 0 for it in given[count:])])
    *values, w = (pl.when(is_kept).then(it) for it in [*given, pl.lit(1.0)][: count + 1])
    if kind == "sum":
        return (values[0] * w).sum()
    if kind == "mean":
        mean = pl.when(w.sum() == 0).then(_fill(request)).otherwise(_mean(values[0], w))
        return _first_name(values[0], mean)
    has_weights = len(given) > count
    scaled = w / w.abs().max() if has_weights else w
    shares, is_empty = scaled / scaled.sum(), scaled.sum() == 0
    x, y = _Column(values[0], shares), _Column(values[-1], shares)
    if kind == "corr":
        squared = x.spread(x) * y.spread(y)
        is_flat = is_empty | (
            ((x.x.min() == x.x.max()) | (y.x.min() == y.x.max()))
            & (x.x * 0 + y.x * 0).sum().is_not_nan()
        )
        value = (x.spread(y) / squared.sqrt()).clip(-1, 1)
        return _first_name(values[0], pl.when(is_flat).then(_fill(request)).otherwise(value))
    # What is left of the weights, as a share of them.
    ddof, is_wrong, left = params["ddof"], pl.lit(False), pl.lit(1.0)
    if ddof and params["reliability"]:
        left = 1 - ddof * (shares * shares).sum()
        is_empty = is_empty | (w.count() <= ddof) | (left <= 0 if ddof > 1 else left == 0)
    elif ddof:
        left, spare = (w.sum() - ddof) / w.sum(), (w.count() - ddof) / 2
        is_empty = is_empty | (w.sum() <= ddof)
        rounding = ROUNDING_OF_WEIGHTS if ddof == 1 else (w.count().sqrt() + 1) * ddof * 2**-52
        is_wrong = (spare > 0) & (w.sum() - ddof <= pl.min_horizontal(spare, rounding))
    value = x.spread(y) / left
    value = value.sqrt() * 2 * x.scale if kind == "std" else value * 4 * x.scale * y.scale
    value = pl.when(is_wrong).then(math.nan).when(is_empty).then(_fill(request)).otherwise(value)
    return _first_name(values[0], value)


def _first_name(x: pl.Expr, value: pl.Expr) -> pl.Expr:
    """polars names a result after its leftmost operand."""
    return pl.when(False).then(x.first().cast(pl.Float64)).otherwise(value)
