"""Weighted sums and means, and the cross-entropy.

Real numbers of up to 32 bits are multiplied and added in float64, where nothing is lost or leaves
the range. Those of 64 bits are shifted, and their totals kept in two words.
"""

from functools import partial
from typing import Any

import numpy as np

from nonan._fuse.scaling import (
    ldexp,
    needs_no_shift,
    on_parts,
    split,
    split_parts,
    split_unless,
    step,
)
from nonan._fuse.totals import Care, Sweeps, Terms, Total, quotient, with_one_shift
from nonan._nonan import mul_no_nan, xlogy
from nonan._reductions.divisors import less_ddof, reliability_divisor, reliability_terms
from nonan._reductions.recipes import Setting


def _true(beside: Any) -> Any:
    return ~beside.trace.zeros(np.dtype(bool), ())


def operands(setting: Setting, x: Any, w: Any) -> tuple[Any, Any]:
    """In the working dtype, and with the weight 0 for what is skipped."""
    may_be_nan = kind_of(w) not in "biu"
    x, w = setting.worked(x), setting.worked(_true(x) if w is None else w)
    if setting.skipna:
        w = _skip_nan(x, _skip_nan(w, w) if may_be_nan else w)
    return x, w


def _skip_nan(x: Any, w: Any) -> Any:
    return np.where(x == x, w, 0) if x.dtype.kind == "c" else step("skip_nan", x, w)


def kind_of(w: Any) -> str:
    return "b" if w is None else str(w.dtype.kind)


def _products(care: Care, x: Any, w: Any, kind: str) -> Terms:
    """`kind` is that of the weights as they were given."""
    if kind == "c":
        fits = needs_no_shift(mul_no_nan(x, w), x, w)
        (x, x_shift), (w, w_shift) = split_unless(fits, x), split_unless(fits, w)
    else:
        (x, x_shift), (w, w_shift) = split_parts(x), split(w)
    errors = step("product_error", x, w) if care.low and kind != "b" else None
    return Terms(care, mul_no_nan(x, w), on_parts(np.add, x_shift, w_shift), errors)


def _value(setting: Setting, total: Total) -> Any:
    return setting.rounded(total.value())


def weighted_sum(setting: Setting, sweeps: Sweeps, x: Any, w: Any) -> Any:
    if setting.ddof:
        return _divisor(setting, sweeps, x)

    def terms(x: Any, w: Any) -> list[Terms]:
        return [_products(Care.SHIFTED, *operands(setting, x, w), kind_of(w))]

    return sweeps.apply(partial(_value, setting), *sweeps.totals(terms, x, w, last=True))


def _divisor(setting: Setting, sweeps: Sweeps, w: Any) -> Any:
    """That of a variance, in the same steps."""
    (total,) = sweeps.totals(lambda w: [_real_weights(setting, w, kind_of(w))], w, last=True)
    if not setting.reliability:
        return _value(setting, less_ddof(setting, total))
    (terms,) = sweeps.totals(lambda w: [reliability_terms(setting, w, total)], w, last=True)
    return _value(setting, reliability_divisor(setting, total, terms))


def _real_weights(setting: Setting, w: Any, kind: str) -> Terms:
    # Taking `ddof` away may leave only the last digits of the weights.
    may_cancel = setting.ddof and kind != "b"
    if setting.is_narrow:
        return Terms(Care.TWO_WORDS_UNSHIFTED if may_cancel else Care.ROUGH, w.astype(float))
    return Terms(Care.TIGHT if may_cancel else Care.TWO_WORDS, w)


def cross_entropy(setting: Setting, sweeps: Sweeps, p: Any, q: Any) -> Any:
    def terms(p: Any, q: Any) -> list[Terms]:
        p, q = setting.worked(p), setting.worked(q)
        if p.dtype.kind == "c":
            p, shift = split_unless(needs_no_shift(xlogy(p, q), p, np.log(q)), p)
        else:
            p, shift = split(p)
        return [Terms(Care.SHIFTED, xlogy(p, q), shift)]

    def finish(total: Total) -> Any:
        return _value(setting, total._replace(high=-total.high))

    return sweeps.apply(finish, *sweeps.totals(terms, p, q, last=True))


def mean_terms(setting: Setting, parts: list[Any], w: Any, kind: str) -> list[Terms]:
    """The weights, and the weighted values of each part."""
    weights = w.broadcast_against(parts[0])
    if w.dtype.kind == "c":
        return [Terms(Care.SHIFTED, weights), _products(Care.SHIFTED, parts[0], w, kind)]
    if setting.is_narrow:
        products = (Terms(Care.ROUGH, step("wide_product", x, w)) for x in parts)
    else:
        products = (_products(Care.TWO_WORDS, x, w, kind) for x in parts)
    return [_real_weights(setting, weights, kind), *products]


def ratio(top: Total, bottom: Total) -> Any:
    value = top.high / bottom.high if top.low is None else quotient(top, bottom)
    if top.shift is None:
        return value
    return ldexp(value, on_parts(np.subtract, top.shift, bottom.shift.real))


def weighted_mean(setting: Setting, sweeps: Sweeps, x: Any, w: Any) -> Any:
    kind = kind_of(w)

    def terms(x: Any, w: Any) -> list[Terms]:
        values, weights = operands(setting, x, w)
        return mean_terms(setting, [values], weights, kind)

    def finish(weights: Total, products: Total) -> Any:
        mean = ratio(*with_one_shift(products, weights) if kind == "c" else (products, weights))
        return setting.rounded(np.where(weights.high == 0, setting.fill, mean))

    return sweeps.apply(finish, *sweeps.totals(terms, x, w, last=True))
