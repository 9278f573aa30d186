"""Sums that neither overflow nor underflow, as states, and arithmetic on them."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nonan._array.functions import ufuncs, xp
from nonan._autodiff.point import greatest_along
from nonan._ir.ops import TABLE, Op, Target
from nonan._nonan import SeriesKernel
from nonan._stats.groups import Groups, Rows
from nonan._stats.scaling import (
    exponent_like,
    exponent_of,
    ldexp,
    on_parts,
    parts_of,
    split,
    split_parts,
)
from nonan._stats.statistic import Reduction
from nonan._trace.traced import Traced, step

#: By the size of a part, the exponent of the greatest scaled term: it leaves room for the sum.
_CEILINGS = {4: 64, 8: 896}
#: An infinite total merges as the greatest. Beside any other exponent than `END` in
#: `src/math/extended.rs`, one of two infinities would be scaled by zero.
_BEYOND_ALL = 2.0**48


class Total(NamedTuple):
    """`(high + low) · 2^exponent`. The last two are None where its sum needs none."""

    high: Traced
    low: Any = None
    exponent: Any = None

    def value(self) -> Traced:
        """Rounded, and perhaps out of range."""
        return self.high if self.exponent is None else ldexp(self.high, self.exponent)

    def words(self) -> list[Traced]:
        """The CPU's three for each part."""
        zero = self.high.trace.zeros(self.high.dtype, self.high.shape)
        filled = (zero if it is None else it.astype(zero.dtype) for it in self)
        words = []
        for part in zip(*map(parts_of, filled), strict=True):
            high, low, exponent = near_one(Total(*(it.astype(float) for it in part)))
            is_finite = xp.isfinite(high)
            words += [high, xp.where(is_finite, low, 0), xp.where(is_finite, exponent, _BEYOND_ALL)]
        return words

    @classmethod
    def of_words(cls, words: Sequence[Traced]) -> "Total":
        if len(words) == len(cls._fields):
            return cls(*words)
        return cls(*map(ufuncs.complex_from_parts, words[:3], words[3:]))

    @classmethod
    def merge(cls, parts: NDArray[np.float64]) -> NDArray[np.float64]:
        each = np.split(parts, parts.shape[-1] // len(cls._fields), axis=-1)
        return np.concatenate([merged("sum", it) for it in each], axis=-1)


def merged(result: str, parts: NDArray[np.float64]) -> NDArray[np.float64]:
    """As `State.merge`, for the CPU's state that has this result."""
    kernel = SeriesKernel(result, (False, 0.0, False, 0.0), is_narrow=False, decays=False)
    rows, count, own = parts.shape
    # The states of groups start with counts of their own, which no merge depends on.
    padded = np.pad(parts, [(0, 0), (0, 0), (kernel.words - own, 0)])
    words = np.empty((kernel.words, rows, 1))
    kernel.merge_parts(padded.reshape(rows, count * kernel.words), list(words))
    return words[-own:, :, 0].T


def one(beside: Traced) -> Traced:
    """The weight that no weights stand for."""
    return beside.trace.number(True, np.dtype(bool))


def sum_by_kernel(r: Reduction, x: Traced, w: Traced) -> Total:
    """`Σ w·x` on the CPU, from a state for each pair of real parts."""
    r, names = r._replace(ddof=0.0, reliability=False), TABLE["sum_of_products"].words

    def of_parts(x: Traced, w: Traced) -> Total:
        return Total(*(r.by_kernel("sum_of_products", name, x, w) for name in names))

    if w.dtype.kind != "c":
        return Total.of_words([word for part in parts_of(x) for word in of_parts(part, w)])
    real = added(of_parts(x.real, w.real), of_parts(-x.imag, w.imag))
    return Total.of_words([*real, *added(of_parts(x.real, w.imag), of_parts(x.imag, w.real))])


def added(first: Total, second: Total) -> Total:
    """Of two real totals that have all three words."""
    top = xp.maximum(first.exponent, second.exponent)
    (high, low), (other, its_low) = (
        [ldexp(word, it.exponent - top) for word in it[:2]] for it in (first, second)
    )
    return near_one(plus(Total(high, low + its_low, top), other))


def fold(op: Op, values: Traced, axes: tuple[int, ...]) -> Traced:
    return values._reduce(op, axes, values.dtype, True)


def greatest_of(values: Traced, rows: Rows) -> Traced:
    """Of nothing, it is `-inf`."""
    if isinstance(rows, Groups):
        return rows.at_elements(rows.greatest(values))
    return greatest_along(values, rows)


def total_of(
    r: Reduction,
    values: Traced,
    exponent: Traced | None = None,
    errors: Traced | None = None,
    *,
    is_scaled: bool = True,
    has_low: bool = False,
) -> Total:
    """`Σ (values + errors) · 2^exponent`, in steps and folds.

    That is for the GPU, and for the terms that no state of the CPU's takes. float64 terms that come
    of narrower numbers have range to spare, and need not be scaled. The low word is what the
    rounding lost, for terms of 64 bits a part.
    """
    if r.target is Target.CPU and exponent is None and errors is None:
        return sum_by_kernel(r._replace(skipna=False, dtype=values.dtype), values, one(values))
    top = None
    if is_scaled:
        exponent = exponent_like(values, 0) if exponent is None else exponent
        top = on_parts(partial(_exponent_of_total, r.axes), values, exponent)
        lowering = on_parts(xp.subtract, exponent, top)
        values = ldexp(values, lowering)
        errors = None if errors is None else ldexp(errors, lowering)
    low: Any = fold(TABLE["residual"], values, r.axes) if has_low else None
    if errors is not None:
        low = low + errors.sum(r.axes, keepdims=True)
    return near_one(Total(values.sum(r.axes, keepdims=True), low, top))


def _exponent_of_total(axes: tuple[int, ...], values: Traced, exponent: Traced) -> Traced:
    """Raising the terms loses nothing. Lowering them may, so only an overflow calls for it."""
    top = fold(TABLE["max" if values.size else "sum"], exponent_of(values) + exponent, axes)
    excess = top - _CEILINGS[values.dtype.itemsize]
    fits = xp.isfinite(ldexp(values, exponent).sum(axes, keepdims=True))
    return xp.where(fits & (excess > 0), 0, excess)


def near_one(total: Total) -> Total:
    """The same total, such that arithmetic on its words stays in range."""
    if total.exponent is None:
        return total
    high, more = split_parts(total.high)
    low = None if total.low is None else split(total.low, more)[0]
    return Total(high, low, on_parts(xp.add, total.exponent, more))


def with_one_exponent(*numbers: Total) -> list[Total]:
    """For an op that mixes the parts. It is 0 where all can do without, and so lose nothing."""

    def is_held(number: Total) -> Traced:
        restored, _ = split(number.value(), number.exponent)
        return (restored == number.high) | xp.isnan(number.high)

    fits = reduce(xp.bitwise_and, map(is_held, numbers))

    def joined(number: Total) -> Total:
        exponent = xp.where(fits, 0, reduce(xp.maximum, parts_of(number.exponent)))
        high = ldexp(number.high, on_parts(xp.subtract, number.exponent, exponent))
        return Total(high, None, exponent)

    return list(map(joined, numbers))


def plus(total: Total, term: Traced) -> Total:
    """In two words, with the low one small however they cancel. The term has the total's scale."""
    high, error = _two_sum(total.high, term)
    renormalized, low = _two_sum(high, error + total.low)
    # An infinity leaves NaN in the errors.
    return Total(xp.where(low == low, renormalized, high), low, total.exponent)


def less_a_part(total: Total, part: Traced) -> Total:
    """The difference, in fewer steps than `plus` takes, since the part is at most about half."""
    high = total.high - part
    return Total(high, total.high - high - part + total.low, total.exponent)


def _two_sum(a: Traced, b: Traced) -> tuple[Traced, Traced]:
    rounded = a + b
    share = rounded - a
    return rounded, (a - (rounded - share)) + (b - share)


def quotient(top: Total, bottom: Total) -> Traced:
    """Of two real totals in two words, without their exponents: within half a ULP and a little."""
    first = top.high / bottom.high
    remainder = top.high - first * bottom.high - step("product_error", first, bottom.high)
    correction = (remainder + top.low - first * bottom.low) / bottom.high
    return xp.where(correction == correction, first + correction, first)


def ratio(top: Total, bottom: Total) -> Traced:
    """For a real `bottom`, unless both have one word and one exponent."""

    def of_part(high: Traced, low: Traced) -> Traced:
        return quotient(Total(high, low), bottom)

    value = top.high / bottom.high if top.low is None else on_parts(of_part, top.high, top.low)
    if top.exponent is None:
        return value
    return ldexp(value, on_parts(xp.subtract, top.exponent, bottom.exponent.real))
