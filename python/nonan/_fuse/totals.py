"""Sums of traced values that neither overflow nor underflow, and arithmetic on them."""

import enum
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from nonan._fuse.scaling import (
    ldexp,
    no_shift,
    on_parts,
    parts_of,
    shift_of,
    shift_of_number,
    split,
    split_parts,
    step,
)
from nonan._ir.ops import TABLE, Op

#: By the size of a part, the greatest term once it is shifted: as high as leaves room for the sum.
_CEILINGS = {4: 2.0**64, 8: 2.0**896}


class Care(enum.Enum):
    """What a sum needs: the fold for its high word and for its low one, and whether a shift."""

    #: float64 terms that come of narrower numbers, with range and digits to spare.
    ROUGH = "rough_sum", None, False
    #: Terms of which the greatest is near 1.
    BOUNDED = "sum", None, False
    SHIFTED = "sum", None, True
    #: With what its rounding lost. From here on the terms have 64 bits a part.
    TWO_WORDS = "loose_sum", "loose_residual", True
    TWO_WORDS_UNSHIFTED = "loose_sum", "loose_residual", False
    #: Within the bound of a plain sum, which a loose one is not.
    TIGHT = "sum", "residual", True

    def __init__(self, high: str, low: str | None, is_shifted: bool) -> None:
        self.high, self.low, self.is_shifted = high, low, is_shifted


class Terms(NamedTuple):
    """`(values + errors) · 2^shift`. A complex shift is one for each part."""

    care: Care
    values: Any
    shift: Any = None
    errors: Any = None


class Total(NamedTuple):
    """`(high + low) · 2^shift`, without what its care does not call for. Each part has a shift."""

    high: Any
    low: Any = None
    shift: Any = None

    def value(self) -> Any:
        """Rounded, and perhaps out of range."""
        return self.high if self.shift is None else ldexp(self.high, self.shift)


class Sweeps:
    """The reductions of a statistic over its axes, as a formula. dask has its own.

    Each method calls a function on `values`, which are arrays, totals or None. Results keep the
    reduced axes, but for the `last` ones, which have the shape that the caller asked for.
    """

    def __init__(self, axes: tuple[int, ...], keepdims: bool) -> None:
        self.axes, self.keepdims = axes, keepdims

    def can_attempt(self, x: Any) -> bool:
        """Whether a formula on this operand may be given up for another, as on the CPU."""
        return not x.trace.on_gpu

    def apply(self, function: Callable[..., Any], *values: Any) -> Any:
        return function(*values)

    def totals(
        self, function: Callable[..., Sequence[Terms]], *values: Any, last: bool = False
    ) -> list[Any]:
        keepdims = self.keepdims or not last
        return [near_one(total_of(terms, self.axes, keepdims)) for terms in function(*values)]

    def greatest(self, function: Callable[..., Any], *values: Any) -> Any:
        return greatest_of(function(*values), self.axes)

    def as_last(self, value: Any) -> Any:
        """An earlier result, in the shape of the last ones."""
        if isinstance(value, tuple):
            return type(value)(*map(self.as_last, value[:3]), *value[3:])
        return value if value is None or self.keepdims else self.squeezed(value)

    def squeezed(self, value: Any) -> Any:
        return value.squeeze(self.axes)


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

    care, values, shift, errors = terms
    top = None
    if care.is_shifted:
        zero = no_shift(values)
        shift = zero if shift is None else shift
        top = on_parts(partial(_shift_of_total, care, axes), values, shift, zero)
        lowering = on_parts(np.subtract, shift, top)
        values = ldexp(values, lowering)
        errors = None if errors is None else ldexp(errors, lowering)
        top = top if keepdims else top.squeeze(axes)
    low = summed(care.low, values) if care.low else None
    if errors is not None:
        low = low + summed("rough_sum", errors)
    return Total(summed(care.high, values), low, top)


def _shift_of_total(care: Care, axes: tuple[int, ...], values: Any, shift: Any, zero: Any) -> Any:
    """Raising the terms loses nothing. Lowering them may, so only an overflow calls for it."""
    top = fold(TABLE["max" if values.size else "sum"], shift_of(values) + shift, axes)
    excess = top - shift_of_number(_CEILINGS[values.dtype.itemsize], values)
    fits = np.isfinite(fold(TABLE[care.high], ldexp(values, shift), axes))
    return np.where(fits & (excess > zero), zero, excess)


def near_one(total: Total) -> Total:
    """The same total, such that arithmetic on its words stays in range."""
    if total.shift is None:
        return total
    high, more = split_parts(total.high)
    low = None if total.low is None else split(total.low, more)[0]
    return Total(high, low, on_parts(np.add, total.shift, more))


def with_one_shift(*numbers: Total) -> list[Total]:
    """For an op that mixes the parts. It is 0 where all can do without, and so lose nothing."""

    def is_held(number: Total) -> Any:
        restored, _ = split(ldexp(number.high, number.shift), number.shift)
        return (restored == number.high) | np.isnan(number.high)

    fits = reduce(np.bitwise_and, map(is_held, numbers))

    def joined(number: Total) -> Total:
        greater = reduce(np.maximum, parts_of(number.shift))
        shift = np.where(fits, no_shift(greater), greater)
        return Total(ldexp(number.high, on_parts(np.subtract, number.shift, shift)), None, shift)

    return list(map(joined, numbers))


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
