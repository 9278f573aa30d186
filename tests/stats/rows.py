"""A statistic of one group's or one window's own elements, in exact arithmetic."""

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq
from stats.exact import error, ulp

NAMES = [f"weighted_{it}" for it in ("sum", "mean", "var", "std", "cov", "corr")] + ["logsumexp"]
NAN = mpfr("nan")


def operands_of(name, x, y, w):
    return (x, y, w) if name in ("weighted_cov", "weighted_corr") else (x, w)


def hard_series(rng, dtype, shape):
    """Positive values, with spikes, infinities, gaps, constant stretches and large means."""
    info, length = np.finfo(dtype), shape[-1]
    x = rng.uniform(1, 2, shape) + rng.choice([0, 0, 1e4, 1 / info.eps], (*shape[:-1], 1))
    x = np.where(np.arange(length) // 7 % 5 == 3, x[..., :1], x)
    x *= rng.choice([1, 1, 1, info.tiny * 16, info.max**0.6], (*shape[:-1], 1))
    specials = [np.nan, np.nan, np.inf, info.max / 2, info.max**0.4, info.smallest_subnormal, 0]
    rate = rng.choice([0, 0.01, 0.1], (*shape[:-1], 1))
    return np.where(rng.random(shape) < rate, rng.choice(specials, shape), x).astype(dtype)


def hard_weights(rng, dtype, shape):
    info = np.finfo(dtype)
    w = rng.uniform(1, 3, shape) * rng.choice([1, 1, 1e9, info.max**0.9], (*shape[:-1], 1))
    w = np.where(rng.random(shape) < 0.03, w * rng.choice([1e-9, 1e-25], shape), w)
    return np.where(rng.random(shape) < 0.2, 0, w).astype(dtype)


def _moments(kept, ddof, reliability):
    total = sum(it[2] for it in kept)
    means = [sum(it[at] * it[2] for it in kept) / total for at in (0, 1)]
    is_flat = [len({it[at] for it in kept}) == 1 for at in (0, 1)]
    terms = [[0 if is_flat[at] else it[at] - means[at] for at in (0, 1)] for it in kept]

    def sum_of(a, b, of=lambda it: it):
        return sum(of(d[a] * d[b] * it[2]) for d, it in zip(terms, kept, strict=True))

    lost = ddof * sum(it[2] ** 2 for it in kept) / total if reliability else ddof
    divisor = total - lost if len(kept) > ddof or not reliability else 0
    return sum_of(0, 0), sum_of(1, 1), sum_of(0, 1), sum_of(0, 1, abs), divisor


def expected(name, x, y, w, *, skipna=False, fill=0, ddof=0, reliability=False, min_count=0):
    """The value, and the size that its error is measured by. The weights may be exact numbers."""
    y = y if name in ("weighted_cov", "weighted_corr") else x
    rows = zip(np.asarray(x, float).tolist(), np.asarray(y, float).tolist(), w, strict=True)
    kept = [it for it in rows if it[2] != 0 and not (skipna and any(at != at for at in it))]
    if len(kept) < min_count:
        return NAN, 0
    if name == "logsumexp":
        top = max((it[0] for it in kept), default=-np.inf)
        if any(it[0] != it[0] for it in kept) or not np.isfinite(top):
            return mpfr(top if all(it[0] == it[0] for it in kept) else "nan"), 0
        value = top + gmpy2.log(sum(weight * gmpy2.exp(mpfr(it) - top) for it, _, weight in kept))
        return value, 1 + abs(top) + abs(value)
    if not kept:
        return mpfr(0 if name == "weighted_sum" else fill), 0
    specials = [it for row in kept for it in row[:2] if not np.isfinite(it)]
    if specials and name in ("weighted_sum", "weighted_mean"):
        return mpfr(sum(specials)), 0
    kept = [tuple(mpq(it if gmpy2.is_finite(mpfr(it)) else 0) for it in row) for row in kept]
    if name in ("weighted_sum", "weighted_mean"):
        divisor = 1 if name == "weighted_sum" else sum(it[2] for it in kept)
        terms = [it[0] * it[2] / divisor for it in kept]
        return sum(terms), sum(map(abs, terms))
    of_x, of_y, both, sizes, divisor = _moments(kept, ddof, reliability)
    if name == "weighted_corr":
        size = gmpy2.sqrt(of_x * of_y)
        return (NAN, 0) if specials else (both / size, sizes / size) if size else (mpfr(fill), 0)
    if ddof and not reliability and len(kept) > ddof and divisor <= 1 / 16:
        return NAN, 0
    if divisor <= 0:
        return mpfr(fill), 0
    value, size = (
        gmpy2.sqrt(it / divisor) if name == "weighted_std" else it / divisor for it in (both, sizes)
    )
    return (NAN, 0) if specials else (value, size)


def assert_within(ulps, got, wanted, where):
    value, size = wanted
    if not size:
        assert got == value or (np.isnan(got) and gmpy2.is_nan(mpfr(value))), (where, got, value)
        return
    assert not np.isnan(got), (where, got, float(value))
    bound = ulps * ulp(min(size, float(np.finfo(got.dtype).max)), got.dtype)
    assert error(got, value) <= bound, (where, got, float(value))


def options_for(name, rng, decays=False):
    options = {} if name == "logsumexp" else {"skipna": bool(rng.integers(2))}
    if name not in ("logsumexp", "weighted_sum"):
        options["fill"] = -7
    if name in ("weighted_var", "weighted_std", "weighted_cov") and rng.integers(3):
        options |= {"ddof": 1, "reliability": bool(rng.integers(2) or decays)}
    return options
