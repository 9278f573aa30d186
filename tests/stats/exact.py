"""The statistics in exact arithmetic, or to 300 bits, and operands from the whole range."""

import gmpy2
import ml_dtypes
import numpy as np
from gmpy2 import mpfr, mpq


def spread(rng, dtype, shape, *, signed=False):
    """Each row has a size of its own anywhere in the range, and a spread of its own about that."""
    info, rows = ml_dtypes.finfo(dtype), (shape[0], 1)
    low, high = info.minexp - info.nmant, info.maxexp - 1
    ends = rng.choice([low, info.minexp, 0, 0, high], rows)
    centres = np.where(rng.random(rows) < 0.5, ends, rng.integers(low, high, rows))
    widths = rng.choice([0, 1, 8, high], rows)
    exponents = np.clip(centres + np.rint(widths * rng.uniform(-1, 1, shape)), low, high)
    values = np.ldexp(rng.uniform(1, 1.98, shape), exponents.astype(int))
    return (values * (rng.choice([-1, 1], shape) if signed else 1)).astype(dtype)


def clustered(rng, dtype, shape):
    """Each row is within a few ULP of one value."""
    bits = spread(rng, dtype, (shape[0], 1)).view(f"u{np.dtype(dtype).itemsize}")
    steps = rng.integers(0, rng.choice([1, 2, 2, 3], (shape[0], 1)), shape)
    return (bits + steps.astype(bits.dtype)).view(dtype)


def with_zeros(rng, weights):
    return np.where(rng.random(weights.shape) < 0.2, 0, weights).astype(weights.dtype)


def rationals(row):
    return [mpq(it) for it in np.asarray(row, float).tolist()]


def _kept(x, w):
    pairs = zip(np.asarray(x, float).tolist(), np.asarray(w, float).tolist(), strict=True)
    return [(mpq(value), mpq(weight)) for value, weight in pairs if weight]


def weighted_sum(x, w):
    return sum(value * weight for value, weight in _kept(x, w))


def weighted_mean(x, w):
    return weighted_sum(x, w) / (sum(rationals(w)) or 1)


def divisor(w, ddof, reliability=False):
    weights = rationals(w)
    total = sum(weights)
    if reliability:
        return total - mpq(ddof) * sum(it * it for it in weights) / total if total else 0
    return total - mpq(ddof)


def weighted_var(x, w, ddof=0, reliability=False):
    """NaN for weights that are plainly not counts."""
    mean, below = weighted_mean(x, w), divisor(w, ddof, reliability)
    rounding = 1 / 16 if ddof == 1 < np.count_nonzero(w) else 0
    if ddof and not reliability and below <= rounding:
        return mpfr("nan") if np.count_nonzero(w) > ddof else 0
    return sum(it * (value - mean) ** 2 for value, it in _kept(x, w)) / below if below else 0


def weighted_std(x, w, **options):
    return gmpy2.sqrt(weighted_var(x, w, **options))


def cross_entropy(p, q):
    return -sum(weight * gmpy2.log(value) for value, weight in _kept(q, p))


def normalize(x, ord=None):
    x = rationals(x)
    norms = {None: sum, 1: lambda it: sum(map(abs, it)), np.inf: lambda it: max(map(abs, it))}
    norm = norms[ord](x) if ord != 2 else gmpy2.sqrt(sum(it * it for it in x))
    return [it / norm if norm else 0 for it in x]


def log_terms(x, w):
    """Less the greatest `x` that is not removed, which comes first."""
    top = max((value for value, _ in _kept(x, w)), default=0)
    pairs = zip(np.asarray(x, float).tolist(), rationals(w), strict=True)
    return top, [mpq(value) - top + gmpy2.log(it) if it else mpfr("-inf") for value, it in pairs]


def log_total(logs):
    top = max(logs)
    return top + gmpy2.log(sum(gmpy2.exp(it - top) for it in logs)) if top > -np.inf else top


def ulp(value, dtype):
    info = ml_dtypes.finfo(dtype)
    exponent = gmpy2.frexp(mpfr(value))[0] - 1 if value else info.minexp
    return gmpy2.exp2(max(exponent, info.minexp) - info.nmant)


def error(got, value):
    """Infinity stands for the neighbour above the largest number, and for all beyond."""
    beyond = gmpy2.exp2(ml_dtypes.finfo(got.dtype).maxexp)
    assert not np.isnan(float(got))
    first, second = (max(-beyond, min(beyond, mpfr(it))) for it in (float(got), value))
    return abs(first - second)


def ulps(got, value):
    largest = float(ml_dtypes.finfo(got.dtype).max)
    return error(got, value) / ulp(min(abs(value), largest), got.dtype)
