"""Values and weights from the whole range, against exact arithmetic, on every back end."""

import gmpy2
import ml_dtypes
import nonan
import numpy as np
import pytest
from gpu.support import THOROUGH
from ops_table import BFLOAT16
from stats import exact
from stats.exact import clustered, spread, ulps, with_zeros

SHAPE = (3000 if THOROUGH else 150, 5)

#: Both 16-bit dtypes are worked as float32, and only this one has its range.
each_dtype = pytest.mark.parametrize("dtype", [BFLOAT16, np.dtype("f4"), np.dtype("f8")], ids=str)


@pytest.fixture
def rng():
    return np.random.default_rng(None if THOROUGH else 0)


def assert_within(bound, host, name, *arrays, **options):
    got = host(getattr(nonan, name), *arrays, axis=-1, **options)
    assert got.dtype == arrays[0].dtype
    for result, *rows in zip(got, *arrays, strict=True):
        expected = getattr(exact, name)(*rows, **options)
        for pair in zip(result, expected, strict=True) if result.shape else [(result, expected)]:
            if pair[1] != pair[1]:
                assert np.isnan(float(pair[0])), (name, rows, options)
            else:
                assert ulps(*pair) < bound, (name, rows, options)


@each_dtype
def test_sums_and_means(host, rng, dtype):
    x = np.concatenate([spread(rng, dtype, SHAPE), -clustered(rng, dtype, SHAPE)])
    w = with_zeros(rng, spread(rng, dtype, x.shape))
    x[w == 0] = np.nan
    assert_within(4, host, "weighted_sum", x, w)
    assert_within(1, host, "weighted_mean", x, w)
    assert_within(1, host, "weighted_mean", x, w != 0)


@each_dtype
def test_variances(host, rng, dtype):
    x = np.concatenate([spread(rng, dtype, SHAPE, signed=True), clustered(rng, dtype, SHAPE)])
    w = with_zeros(rng, spread(rng, dtype, x.shape))
    x[w == 0] = np.inf
    assert_within(4, host, "weighted_var", x, w)
    assert_within(4, host, "weighted_std", x, w, ddof=1, reliability=True)
    assert_within(4, host, "weighted_std", x, w, ddof=1)


@each_dtype
def test_cross_entropy(host, rng, dtype):
    q = np.minimum(spread(rng, dtype, SHAPE), 1).astype(dtype)
    assert_within(4, host, "cross_entropy", with_zeros(rng, spread(rng, dtype, SHAPE)), q)


@each_dtype
@pytest.mark.parametrize("ord", [None, 1, 2, np.inf])
def test_normalize(host, rng, dtype, ord):
    x = with_zeros(rng, spread(rng, dtype, SHAPE, signed=ord is not None))
    assert_within(4, host, "normalize", x, ord=ord)


@each_dtype
@pytest.mark.parametrize("is_mask", [False, True])
def test_exponentials(host, rng, dtype, is_mask):
    info, rows = ml_dtypes.finfo(dtype), (SHAPE[0], 1)
    x = rng.normal(size=SHAPE) * rng.choice([0.01, 1, 30, info.maxexp], rows)
    x = (x + rng.choice([0, 0, 100, -1e4], rows)).astype(dtype)
    x[::5] = spread(rng, dtype, x[::5].shape, signed=True)
    w = with_zeros(rng, spread(rng, dtype, SHAPE))
    w, x[w == 0] = w != 0 if is_mask else w, np.nan
    functions = nonan.logsumexp, nonan.softmax, nonan.log_softmax
    results = [host(function, x, w, axis=-1) for function in functions]

    def assert_log(got, value, top):
        bound = 4 * float(info.eps) * (1 + abs(top) + min(abs(value), float(info.max)))
        assert exact.error(got, value) <= bound

    for row, weights, total, shares, logs in zip(x, w, *results, strict=True):
        top, terms = exact.log_terms(row, weights)
        log_total = exact.log_total(terms)
        assert_log(total, top + log_total, top)
        for logit, term, share, log in zip(row, terms, shares, logs, strict=True):
            if term == -np.inf:
                assert (share, log) == (0, -np.inf)
                continue
            assert ulps(share, gmpy2.exp(term - log_total)) <= 8 + abs(float(logit) - top)
            assert_log(log, term - log_total, top)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_values(host, rng, dtype):
    part = np.finfo(dtype).dtype
    re, im, w = (spread(rng, part, SHAPE) for _ in range(3))
    z = nonan.complex_from_parts(re, im)
    functions = nonan.weighted_mean, nonan.weighted_var, nonan.weighted_std
    results = [host(function, z, w, axis=-1) for function in functions]
    results += [host(nonan.normalize, z, ord=ord) for ord in (2, np.inf)]
    assert [it.dtype for it in results] == [dtype, part, part, dtype, dtype]

    def assert_in_norm(got, wanted):
        errors = [exact.error(*it) for it in zip((got.real, got.imag), wanted, strict=True)]
        assert max(errors) <= 4 * exact.ulp(max(wanted), part)

    for *parts, weights, mean, var, std, unit, peak in zip(re, im, w, *results, strict=True):
        assert_in_norm(mean, [exact.weighted_mean(it, weights) for it in parts])
        variance = sum(exact.weighted_var(it, weights) for it in parts)
        assert max(ulps(var, variance), ulps(std, gmpy2.sqrt(variance))) <= 4
        pairs = list(zip(*map(exact.rationals, parts), strict=True))
        for got, norm in (unit, sum), (peak, max):
            size = gmpy2.sqrt(norm(a * a + b * b for a, b in pairs))
            for each, pair in zip(got, pairs, strict=True):
                assert_in_norm(each, [it / size for it in pair])


@pytest.mark.sweep(3)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_long_rows_on_several_threads(dtype):
    nonan.set_num_threads(3)
    x, w = np.random.default_rng(0).uniform(0.5, 1, (2, 2, 70_001)).astype(dtype)
    w[1] *= np.finfo(dtype).max

    def on_cpu(function, *arrays, **options):
        return function(*arrays, **options)

    assert_within(1, on_cpu, "weighted_mean", x, w)
    assert_within(4, on_cpu, "weighted_var", x, w)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("length", [1, 2, 17, 300_001])
def test_the_terms_beside_the_greatest_keep_their_digits(dtype, length):
    """Ties lie at the ends and in the middle, so in several lanes and segments."""
    x = np.full((4, length), -80, dtype)
    for row, places in zip(x, ([0], [-1], [0, length // 2, -1], slice(None)), strict=True):
        row[places] = 0
    ties = (x == 0).sum(1)
    small = float(np.exp(x.dtype.type(-80)))
    expected = np.log1p((ties - 1) + (length - ties) * small)
    for given, axis in (x, 1), (x.T.copy(), 0):
        found = nonan.logsumexp(given, axis=axis)
        np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps)
