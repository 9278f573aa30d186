"""Sums of traced values that neither overflow nor underflow, and arithmetic on them."""

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nonan._fuse.scaling import ldexp, shift_of, step
from nonan._ir.ops import TABLE, Op


class Care(enum.Enum):
    """What a sum needs."""

    #: float64 terms that come of narrower numbers, with range and digits to spare.
    ROUGH = enum.auto()
    #: Terms of which the greatest is near 1.
    BOUNDED = enum.auto()
    SHIFTED = enum.auto()
    #: Shifted, and with what its rounding lost. The terms have 64 bits a part.
    TWO_WORDS = enum.auto()


class Terms(NamedTuple):
    """`(values + errors) · 2^shift`."""

    care: Care
    values: Any
    shift: Any = None
    errors: Any = None
    #: What has about the size of the values, and is less work.
    sizes: Any = None


class Total(NamedTuple):
    """`(high + low) · 2^shift`, without what its care does not call for."""

    high: Any
    low: Any = None
    shift: Any = None


class Sweeps:
    """The reductions of a statistic over its axes, as a formula. dask has its own.

    Each method calls a function on `values`, which are arrays, totals or None. Results keep the
    reduced axes, but for the `last` ones, which have the shape that the caller asked for.
    """

    def __init__(self, axes: tuple[int, ...], keepdims: bool) -> None:
        self.axes, self.keepdims = axes, keepdims

    def apply(self, function: Callable[..., Any], *values: Any) -> Any:
        return function(*values)

    def totals(
        self, function: Callable[..., Sequence[Terms]], *values: Any, last: bool = False
    ) -> list[Any]:
        keepdims = self.keepdims or not last
        return [total_of(terms, self.axes, keepdims) for terms in function(*values)]

    def greatest(self, function: Callable[..., Any], *values: Any) -> Any:
        return greatest_of(function(*values), self.axes)

    def as_last(self, value: Any) -> Any:
        """An earlier result, in the shape of the last ones."""
        if isinstance(value, tuple):
            return type(value)(*map(self.as_last, value[:3]), *value[3:])
        return value if value is None or self.keepdims else value.squeeze(self.axes)


def fold(op: Op, values: Any, axes: tuple[int, ...], keepdims: bool = True) -> Any:
    return values._reduce(op, axes, values.dtype, keepdims)


def greatest_of(values: Any, axes: tuple[int, ...]) -> Any:
    """Of nothing, it is `-inf`."""
    if values.size:
        return fold(TABLE["max"], values, axes)
    return fold(TABLE["sum"], values, axes) - math.inf


def total_of(terms: Terms, axes: tuple[int, ...], keepdims: bool) -> Total:
    def summed(name: str, values: Any) -> Any:
        return fold(TABLE[name], values, axes, keepdims)

    care, values, shift, errors, sizes = terms
    if care in (Care.ROUGH, Care.BOUNDED):
        return Total(summed("rough_sum" if care is Care.ROUGH else "sum", values))
    exponents = shift_of(values if sizes is None else sizes)
    exponents = exponents if shift is None else exponents + shift
    top = fold(TABLE["max" if values.size else "sum"], exponents, axes)
    lowering = -top if shift is None else shift - top
    values = ldexp(values, lowering)
    low = summed("residual", values) if care is Care.TWO_WORDS else None
    if errors is not None:
        low = low + summed("rough_sum", ldexp(errors, lowering))
    return Total(summed("sum", values), low, top if keepdims else top.squeeze(axes))


def plus(total: Total, term: Any) -> Total:
    """In two words, with the low one small however they cancel. The term has the total's shift."""
    high, error = _two_sum(total.high, term)
    renormalized, low = _two_sum(high, error + total.low)
    # An infinity leaves NaN in the errors.
    return Total(np.where(low == low, renormalized, high), low, total.shift)


def less_a_part(total: Total, part: Any) -> Total:
    """The difference, in fewer steps than `plus` takes, since the part is at most about half."""
    high = total.high - part
    return Total(high, total.high - high - part + total.low, total.shift)


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    rounded = a + b
    share = rounded - a
    return rounded, (a - (rounded - share)) + (b - share)


def quotient(top: Total, bottom: Total) -> Any:
    """Of two real totals in two words, without their shifts: within half a ULP and a little."""
    first = top.high / bottom.high
    remainder = top.high - first * bottom.high - step("product_error", first, bottom.high)
    correction = (remainder + top.low - first * bottom.low) / bottom.high
    return np.where(correction == correction, first + correction, first)
