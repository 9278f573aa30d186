"""Weighted sums, means and variances, and the cross-entropy.

Real numbers of up to 32 bits are multiplied and added in float64, where nothing is lost or leaves
the range. Those of 64 bits are shifted, and their totals kept in two words.
"""

from functools import partial
from typing import Any

import numpy as np

from nonan._fuse.scaling import ldexp, parts_of, root, shift_of, split, step
from nonan._fuse.totals import Care, Sweeps, Terms, Total, less_a_part, plus, quotient
from nonan._nonan import mul_no_nan, xlogy
from nonan._reductions.recipes import Setting


def _true(beside: Any) -> Any:
    return ~beside.trace.zeros(np.dtype(bool), ())


def _operands(setting: Setting, x: Any, w: Any) -> tuple[Any, Any]:
    """In the working dtype, and with the weight 0 for what is skipped."""
    x = setting.worked(x)
    if w is None:
        return x, setting.worked(x == x if setting.skipna else _true(x))
    is_mask, w = w.dtype.kind in "biu", setting.worked(w)
    if setting.skipna:
        w = np.where(x == x, w if is_mask else np.where(w == w, w, 0), 0)
    return x, w


def _products(care: Care, x: Any, w: Any, *, are_exact: bool = True) -> Terms:
    (x, x_shift), (w, w_shift) = split(x), split(w)
    errors = None if are_exact else step("product_error", x, w)
    return Terms(care, mul_no_nan(x, w), x_shift + w_shift, errors)


def _value(setting: Setting, total: Total) -> Any:
    return setting.rounded(ldexp(total.high, total.shift))


def weighted_sum(setting: Setting, sweeps: Sweeps, x: Any, w: Any) -> Any:
    def terms(x: Any, w: Any) -> list[Terms]:
        return [_products(Care.SHIFTED, *_operands(setting, x, w))]

    return sweeps.apply(partial(_value, setting), *sweeps.totals(terms, x, w, last=True))


def cross_entropy(setting: Setting, sweeps: Sweeps, p: Any, q: Any) -> Any:
    def terms(p: Any, q: Any) -> list[Terms]:
        (p, shift), q = split(setting.worked(p)), setting.worked(q)
        return [Terms(Care.SHIFTED, xlogy(p, q), shift, sizes=np.minimum(abs(q - 1), 1))]

    def finish(total: Total) -> Any:
        return _value(setting, total._replace(high=-total.high))

    return sweeps.apply(finish, *sweeps.totals(terms, p, q, last=True))


def _mean_terms(setting: Setting, parts: list[Any], w: Any, *, is_mask: bool) -> list[Terms]:
    """The weights, and the weighted values of each part."""
    weights = w.broadcast_against(parts[0])
    if w.dtype.kind == "c":
        return [Terms(Care.SHIFTED, weights), *(_products(Care.SHIFTED, x, w) for x in parts)]
    if setting.is_narrow:
        products = (step("wide_product", x, w) for x in parts)
        return [Terms(Care.ROUGH, it) for it in (weights.astype(float), *products)]
    products = (_products(Care.TWO_WORDS, x, w, are_exact=is_mask) for x in parts)
    return [Terms(Care.TWO_WORDS, weights), *products]


def _is_mask(w: Any) -> bool:
    return w is None or w.dtype.kind == "b"


def _ratio(top: Total, bottom: Total) -> Any:
    value = top.high / bottom.high if top.low is None else quotient(top, bottom)
    return value if top.shift is None else ldexp(value, top.shift - bottom.shift)


def weighted_mean(setting: Setting, sweeps: Sweeps, x: Any, w: Any) -> Any:
    def terms(x: Any, w: Any) -> list[Terms]:
        values, weights = _operands(setting, x, w)
        return _mean_terms(setting, [values], weights, is_mask=_is_mask(w))

    def finish(weights: Total, products: Total) -> Any:
        return setting.rounded(np.where(weights.high == 0, setting.fill, _ratio(products, weights)))

    return sweeps.apply(finish, *sweeps.totals(terms, x, w, last=True))


def weighted_var(setting: Setting, sweeps: Sweeps, x: Any, w: Any, *, is_root: bool = False) -> Any:
    """The squares are taken about the mean as rounded, and then corrected for that rounding.

    No value is nearer to the true mean than the rounded one is, so the correction is at most half.
    """
    part = np.empty(0, setting.working).real.dtype

    def operands(x: Any, w: Any) -> tuple[list[Any], Any]:
        values, weights = _operands(setting, x, w)
        return parts_of(values), weights.real

    def first_terms(x: Any, w: Any) -> list[Terms]:
        return _mean_terms(setting, *operands(x, w), is_mask=_is_mask(w))

    def centre(weights: Total, products: Total) -> Any:
        return _ratio(products, weights).astype(part, copy=False)

    def second_terms(x: Any, w: Any, *centres: Any) -> list[Terms]:
        parts, w = operands(x, w)
        pairs = zip(parts, centres, strict=True)
        return [it for pair in pairs for it in _deviations(setting, *pair, w)]

    def finish(weights: Total, *deviations: Total) -> Any:
        spread = _spread_of_narrow if setting.is_narrow else _spread
        divisor, value = spread(setting.ddof, is_root, weights, deviations)
        return setting.rounded(np.where(divisor <= 0, setting.fill, value))

    weights, *products = sweeps.totals(first_terms, x, w)
    centres = (sweeps.apply(centre, weights, it) for it in products)
    deviations = sweeps.totals(second_terms, x, w, *centres, last=True)
    return sweeps.apply(finish, sweeps.as_last(weights), *deviations)


def _deviations(setting: Setting, x: Any, centre: Any, w: Any) -> list[Terms]:
    """The weighted deviations, and their weighted squares."""
    if setting.is_narrow:
        deviation = x.astype(float) - centre
        weighted = mul_no_nan(deviation, w.astype(float))
        return [Terms(Care.ROUGH, weighted), Terms(Care.ROUGH, mul_no_nan(deviation, weighted))]
    shift, (w, w_shift) = np.maximum(shift_of(x), shift_of(centre)), split(w)
    x, centre = ldexp(x, -shift), ldexp(centre, -shift)
    return [
        Terms(Care.TWO_WORDS, mul_no_nan(x - centre, w), shift + w_shift),
        Terms(Care.TWO_WORDS, step("weighted_square", x, centre, w), shift + shift + w_shift),
    ]


def _spread_of_narrow(
    ddof: float, is_root: bool, weights: Total, deviations: tuple[Total, ...]
) -> tuple[Any, Any]:
    """The divisor, and the variance or its root."""
    pairs = zip(deviations[::2], deviations[1::2], strict=True)
    first, *others = (it.high - drift.high * drift.high / weights.high for drift, it in pairs)
    divisor = weights.high - ddof
    variance = sum(others, first) / divisor
    return divisor, np.sqrt(variance) if is_root else variance


def _spread(
    ddof: float, is_root: bool, weights: Total, deviations: tuple[Total, ...]
) -> tuple[Any, Any]:
    divisor = weights
    if ddof:
        lost = weights.high.trace.zeros(weights.high.dtype, ()) - ddof
        divisor = plus(weights, ldexp(lost, -weights.shift))

    def of_part(drift: Total, squares: Total) -> tuple[Any, Any]:
        shift = drift.shift + drift.shift - weights.shift - squares.shift
        corrected = less_a_part(squares, ldexp(drift.high * quotient(drift, weights), shift))
        return quotient(corrected, divisor), squares.shift - weights.shift

    (variance, shift), *others = map(of_part, deviations[::2], deviations[1::2])
    for other, other_shift in others:
        top = np.maximum(shift + shift_of(variance), other_shift + shift_of(other))
        variance, shift = ldexp(variance, shift - top) + ldexp(other, other_shift - top), top
    return divisor.high, ldexp(*(root(variance, shift) if is_root else (variance, shift)))
