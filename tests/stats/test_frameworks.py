"""The statistics in PyTorch's and JAX's own ops, with their rounding and our identities."""

from unittest import mock

import gmpy2
import nonan
import numpy as np
import pytest
from grad.support import enable_x64, from_tensor, to_tensor
from numpy.testing import assert_allclose, assert_array_equal
from stats import exact
from stats.exact import clustered, spread, ulps, with_zeros
from stats.test_cases import EXACT
from stats.test_losses import check_special_rows, exact_logs, gap_of, logits_and_mask
from stats.test_variances import check_signed_weights

SHAPE = (150, 5)
each_dtype = pytest.mark.parametrize("dtype", ["f4", "f8"])


def in_torch(function, *arrays, **options):
    pytest.importorskip("torch")
    with mock.patch.object(nonan.torch._autograd, "USES_KERNELS", False):
        return from_tensor(nonan.torch.fuse(function)(*map(to_tensor, arrays), **options))


def as_compiled(function, *arrays, **options):
    """In the plain ops that the compiler is given, and not the fused ones."""
    pytest.importorskip("torch")
    with mock.patch.object(nonan.torch._fused_ops, "_saves", None):
        return in_torch(function, *arrays, **options)


def in_jax(function, *arrays, **options):
    jax = pytest.importorskip("jax")
    with enable_x64(True):
        fused = nonan.jax.fuse(lambda *it: function(*it, **options))
        return np.asarray(jax.jit(fused)(*map(np.asarray, arrays)))


@pytest.fixture(params=[in_torch, as_compiled, in_jax])
def host(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def normal(x):
    """XLA flushes subnormal numbers to zero, differences too."""
    info = np.finfo(x.dtype)
    return np.where(abs(x) < info.tiny / info.eps, 1, x).astype(x.dtype)


def assert_within(bound, host, name, *arrays, **options):
    found, tiny = host(getattr(nonan, name), *arrays, axis=-1, **options), arrays[0].dtype.type(0)
    assert found.dtype == tiny.dtype
    for results, *rows in zip(found, *arrays, strict=True):
        expected = getattr(exact, name)(*rows, **options)
        for got, wanted in zip(np.ravel(results), np.ravel(expected), strict=True):
            floor = 8 * float(np.finfo(tiny).tiny)
            assert ulps(got, wanted) < bound or exact.error(got, wanted) < floor, (name, rows)


def weights(rng, dtype, shape):
    """Each row has a size anywhere in the range."""
    sizes = np.minimum(normal(spread(rng, dtype, (shape[0], 1))), np.finfo(dtype).max / 2)
    return with_zeros(rng, (sizes * rng.uniform(0.01, 2, shape)).astype(dtype))


@each_dtype
def test_means(host, rng, dtype):
    x = normal(np.concatenate([spread(rng, dtype, SHAPE), -clustered(rng, dtype, SHAPE)]))
    w = weights(rng, dtype, x.shape)
    x[w == 0] = np.nan
    assert_within(4, host, "weighted_mean", x, w)
    assert_within(4, host, "weighted_mean", x, w != 0)


@each_dtype
def test_variances(host, rng, dtype):
    x = normal(np.concatenate([spread(rng, dtype, SHAPE), clustered(rng, dtype, SHAPE)]))
    w = weights(rng, dtype, x.shape)
    x[w == 0] = np.inf
    assert_within(16, host, "weighted_var", x, w)
    assert_within(16, host, "weighted_std", x, w != 0, ddof=1)
    assert_within(16, host, "weighted_std", x, w, ddof=1, reliability=True)


@each_dtype
@pytest.mark.parametrize("ord", [None, 1, 2, np.inf])
def test_normalize(host, rng, dtype, ord):
    x = with_zeros(rng, normal(spread(rng, dtype, SHAPE, signed=ord is not None)))
    assert_within(4, host, "normalize", x, ord=ord)


@each_dtype
def test_norm(host, rng, dtype):
    x = with_zeros(rng, normal(spread(rng, dtype, SHAPE, signed=True)))
    for found, row in zip(host(nonan.norm, x), x, strict=True):
        assert ulps(found, gmpy2.sqrt(sum(it * it for it in exact.rationals(row)))) < 4


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("length", [7, 41, 3001])
def test_equal_values_have_that_mean_and_whiten_to_zero(host, rng, dtype, length):
    def identities(x, w):
        mean = nonan.weighted_mean(x, w, axis=-1, keepdims=True)
        deviation = nonan.weighted_std(x, w, axis=-1, keepdims=True, ddof=1, reliability=True)
        others = x.mean(-1, keepdims=True), nonan.weighted_var(x, axis=-1, keepdims=True)
        return np.concatenate([mean, deviation, *others, nonan.div_no_nan(x - mean, deviation)], -1)

    values = np.array([0.1, 1, -1 / 3, 1e-4, np.finfo(dtype).max], dtype)[:, None]
    x, w = np.repeat(values, length, 1), rng.uniform(0.1, 2, (5, length)).astype(dtype)
    expected = np.concatenate([values, 0 * values, values, 0 * values, 0 * x], -1)
    for given in w, w > 0.3:
        assert_array_equal(host(identities, x, given), expected)


@each_dtype
@pytest.mark.parametrize("name", ["kl_div", "rel_entr"])
def test_a_divergence_keeps_its_digits_near_equality(host, rng, dtype, name):
    p = rng.uniform(1e-3, 1, 500).astype(dtype)
    q = (p * (1 + rng.normal(size=500) * 10 ** rng.uniform(-6, -0.7, 500))).astype(dtype)
    function = getattr(nonan, name)
    assert_allclose(host(function, p, q), function(p, q), 64 * np.finfo(dtype).eps)


@pytest.mark.parametrize("count", [2**24 - 1, 2**24 + 1])
def test_jax_counts_a_long_mask_exactly(count):
    assert in_jax(lambda mask: mask.sum(), np.ones(count, bool)) == count


def test_a_narrow_count_wraps_around(host):
    assert host(lambda mask: mask.sum(dtype="i2"), np.ones(40_000, bool)) == 40_000 - 2**16


@each_dtype
def test_a_divergence_of_numbers_whose_sum_overflows(host, dtype):
    p, q = (np.array([[0.88, 0.3, 0.9, 1], [0.3, 0.88, 0.8, 0.03]]) * np.finfo(dtype).max).astype(
        dtype
    )
    with np.errstate(over="ignore"):
        assert_allclose(host(nonan.kl_div, p, q), nonan.kl_div(p, q), 64 * np.finfo(dtype).eps)


@each_dtype
def test_a_relative_entropy_at_ratios_of_every_size(host, rng, dtype):
    info = np.finfo(dtype)
    exponents = rng.uniform(info.minexp + 2 * info.nmant, info.maxexp - 12, (2, 6000))
    # Near 1, and at the powers of two where the formula changes its way.
    steps = np.repeat([0, 1, *(info.maxexp * 25 // 32 + np.arange(-1, 4))], 500)
    p, q = (2**exponents).astype(dtype)
    q[: len(steps)] = rng.uniform(1, 2, len(steps))
    p[: len(steps)] = q[: len(steps)] * 2.0**steps * (1 + rng.normal(size=len(steps)) ** 7 / 1e6)
    for x, y in (p, q), (q, p):
        assert_allclose(host(nonan.rel_entr, x, y), nonan.rel_entr(x, y), 4 * info.eps)


@each_dtype
def test_the_softmax_family_keeps_the_small_rest(host, dtype):
    rng, x, mask = logits_and_mask(dtype)
    labels = np.where(rng.random(len(x)) < 0.5, 0, np.where(mask, x, -np.inf).argmax(1))
    x[~mask], tiny = np.nan, 8 * float(np.finfo(dtype).tiny)
    results = [host(it, x, mask) for it in (nonan.softmax, nonan.log_softmax)]
    results += [host(nonan.softmax_cross_entropy, x, labels, mask)]
    for row, kept, label, shares, logs, loss in zip(x, mask, labels, *results, strict=True):
        expected, bound = exact_logs(row, kept), 8 + gap_of(row, kept)
        checks = [(loss, -expected[label], bound)]
        for at in np.flatnonzero(kept):
            checks += [(logs[at], expected[at], bound)]
            checks += [(shares[at], gmpy2.exp(expected[at]), 8 - expected[at])]
        for got, wanted, most in checks:
            assert ulps(got, wanted) < most or exact.error(got, wanted) < tiny
        assert not shares[~kept].any() and np.isneginf(logs[~kept]).all()
    assert_allclose(host(nonan.logsumexp, np.array([0, -45], dtype)), np.exp(-45), 1e-6)


def test_special_rows_of_the_losses(host):
    check_special_rows(host)


def test_weights_of_both_signs(host):
    check_signed_weights(host)


def is_portable(function, operands, _, expected):
    """Here a plain sum has the framework's range, and XLA takes a subnormal weight for 0."""
    is_extreme_sum = function is nonan.weighted_sum and expected in (1e308, 2.0**-1074)
    return not (is_extreme_sum or np.array_equal(operands[-1], [1e-320] * 2))


PORTABLE = [it for it in EXACT if is_portable(*it)]


@pytest.mark.parametrize(("function", "operands", "options", "expected"), PORTABLE)
def test_special_values(host, function, operands, options, expected):
    operands = [np.asarray(it) for it in operands]
    operands = [it if it.dtype.kind in "bfc" else it.astype(float) for it in operands]
    assert_allclose(host(function, *operands, **options), expected, 1e-6)


@pytest.mark.parametrize("apart", [1e-6, 1e-4, 1e-2, 3])
def test_so_does_the_divergence_of_two_softmaxes(host, rng, apart):
    x = 4 * rng.standard_normal((8, 1000), "f4")
    y, w = (
        x + apart * rng.standard_normal(x.shape, "f4"),
        with_zeros(rng, rng.random(x.shape, "f4")),
    )
    for given in (x, y), (x, y, w != 0), (x, y, w):
        expected = nonan.softmax_kl_div(*(it.astype(float) for it in given))
        assert_allclose(host(nonan.softmax_kl_div, *given), expected, 1e-5)
