"""`logsumexp`, `softmax` and `log_softmax`.

Each term is `w · exp(x − top) · 2^−level`. `top` is the greatest `x` that is not removed, and
`level` brings the greatest term near 1 whatever the weights. A mask needs none.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from nonan._fuse.scaling import ldexp, step
from nonan._fuse.totals import Care, Sweeps, Terms, Total
from nonan._nonan import mul_no_nan, xdivy
from nonan._reductions.recipes import Setting

_LN2 = math.log(2)


def _logits(setting: Setting, x: Any, w: Any) -> Any:
    """`-inf` for what is removed, and NaN for what has no valid weight."""
    x = setting.worked(x)
    if w is None:
        return x
    if w.dtype.kind == "b":
        return np.where(w, x, -math.inf)
    w = setting.worked(w)
    return np.where(w == 0, -math.inf, np.where(w > 0, x, math.nan))


def _below(x: Any, top: Any) -> Any:
    return np.where(x == top, 0, x - top)


def _split_weights(setting: Setting, w: Any) -> tuple[Any, Any]:
    w = setting.worked(w)
    exponent = np.where(w == math.inf, np.finfo(w.dtype).maxexp, step("exponent", w))
    return ldexp(w, -exponent), exponent


def _term_exponents(setting: Setting, x: Any, w: Any, top: Any) -> Any:
    return np.rint(_below(_logits(setting, x, w), top) / _LN2) + _split_weights(setting, w)[1]


def _terms(setting: Setting, x: Any, w: Any, top: Any, level: Any) -> Any:
    x = _logits(setting, x, w)
    if level is None:
        return step("exp_below", x, top, 0)
    w, exponent = _split_weights(setting, w)
    return mul_no_nan(w, step("exp_below", x, top, exponent - level))


def _sum(
    setting: Setting, sweeps: Sweeps, x: Any, w: Any, *, last: bool = False
) -> tuple[Any, Any, Total]:
    """The top, the level, and the total of the terms."""
    top, level = sweeps.greatest(partial(_logits, setting), x, w), None
    if w is not None and w.dtype.kind != "b":
        level = sweeps.greatest(partial(_term_exponents, setting), x, w, top)

    def terms(*values: Any) -> list[Terms]:
        return [Terms(Care.BOUNDED, _terms(setting, *values))]

    return top, level, sweeps.totals(terms, x, w, top, level, last=last)[0]


def logsumexp(setting: Setting, sweeps: Sweeps, x: Any, w: Any) -> Any:
    def finish(top: Any, level: Any, total: Total) -> Any:
        logarithm = np.log(total.high)
        return setting.rounded(top + (logarithm if level is None else logarithm + level * _LN2))

    top, level, total = _sum(setting, sweeps, x, w, last=True)
    return sweeps.apply(finish, sweeps.as_last(top), sweeps.as_last(level), total)


def softmax(setting: Setting, sweeps: Sweeps, x: Any, w: Any) -> Any:
    def finish(x: Any, w: Any, top: Any, level: Any, total: Total) -> Any:
        shares = xdivy(_terms(setting, x, w, top, level), total.high)
        return shares.astype(setting.dtype, copy=False)

    return sweeps.apply(finish, x, w, *_sum(setting, sweeps, x, w))


def log_softmax(setting: Setting, sweeps: Sweeps, x: Any, w: Any) -> Any:
    def finish(x: Any, w: Any, top: Any, level: Any, total: Total) -> Any:
        logits = _logits(setting, x, w)
        logs = _below(logits, top)
        if level is not None:
            significand, exponent = _split_weights(setting, w)
            logs = logs + (exponent - level) * _LN2 + np.log(significand)
            # Those cancel where a weight makes up for a low logit.
            terms = _terms(setting, x, w, top, level)
            logs = np.where(terms >= np.finfo(terms.dtype).smallest_normal, np.log(terms), logs)
        return setting.rounded(np.where(logits == -math.inf, -math.inf, logs - np.log(total.high)))

    return sweeps.apply(finish, x, w, *_sum(setting, sweeps, x, w))
