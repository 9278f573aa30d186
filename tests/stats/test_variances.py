"""A variance keeps its digits whatever its mean, and its divisor is that of its kind of weights."""

import nonan
import numpy as np
import pytest
from fuse.support import Run, shrink_thresholds
from nonan.testing import assert_same_bits
from stats import exact

each_dtype = pytest.mark.parametrize("dtype", ["f4", "f8"])


def std(x, w):
    return nonan.weighted_std(x, w, axis=-1, ddof=1, fill=-1)


def ordinary(dtype, shape):
    rng = np.random.default_rng(0)
    return rng.normal(300, 10, shape).astype(dtype), rng.uniform(1, 2, shape).astype(dtype)


@each_dtype
def test_ordinary_rows_and_empty_ones_take_one_pass(dtype):
    x, w = ordinary(dtype, (6, 1001))
    x[0], w[1], x[2, 5] = 0, 0, np.nan
    assert_same_bits(Run(std, x, w).results[:3], np.array([0, -1, np.nan], dtype))
    assert nonan.fuse(std).explain(x, w).count("over [6, 1001]") == 1


@each_dtype
@pytest.mark.parametrize("kind", ["bool", "int8", "uint8", "float32"])
def test_a_row_of_one_gives_the_fill(dtype, kind):
    x, w = ordinary(dtype, (6, 1001))
    w[3] = np.arange(1001) == 7
    assert Run(std, x, w.astype(kind)).results[3] == -1


@each_dtype
@pytest.mark.parametrize("w", [[1, -1, 0], [2, -1, 0], [-1, -1, -1]])
@pytest.mark.parametrize("kind", ["int8", "float32"])
def test_nor_are_weights_counts_that_cancel(host, dtype, kind, w):
    assert np.isnan(host(std, np.array([0, 0, 5], dtype), np.array(w, kind)))


@each_dtype
@pytest.mark.parametrize("row", [0, 17, 29])
def test_a_row_of_equal_values_moves_no_other(dtype, row, monkeypatch):
    shrink_thresholds(monkeypatch)
    nonan.set_num_threads(3)
    x, w = ordinary(dtype, (30, 90))
    expected = Run(std, x, w).results
    x[row], expected[row] = 0.1, 0
    assert_same_bits(Run(std, x, w).results, expected)


@each_dtype
@pytest.mark.parametrize("length", [5, 70_001])
@pytest.mark.parametrize("is_mask", [False, True])
def test_the_bound_holds_however_close_the_values_are(dtype, length, is_mask):
    """Few distinct values, whose roundings add up rather than cancel."""
    nonan.set_num_threads(3)
    which = np.arange(length) % 3 == 0
    counts = np.array([np.sum(which), np.sum(~which)])
    weights = np.array([1, 1] if is_mask else [0.1, 0.7], dtype)
    for power in range(np.finfo(dtype).nmant):
        values = np.array([1 / 3, (1 + 2.0**-power) / 3], dtype)
        x, w = np.where(which, *values), np.where(which, *weights)
        got = nonan.weighted_var(x, w > 0 if is_mask else w)
        a, b = (int(n) * it for n, it in zip(counts, exact.rationals(weights), strict=True))
        gap = np.subtract(*exact.rationals(values))
        assert exact.ulps(got, a * b * gap**2 / (a + b) ** 2) < 4, power


@pytest.mark.parametrize("mean", [0, 1e6])
@pytest.mark.parametrize(("dtype", "rest"), [("f4", 4e-7), ("f8", 1e-9), ("f8", 1e-15)])
def test_weights_that_only_just_exceed_ddof(host, dtype, mean, rest):
    x, w = np.array([mean, mean + 1, mean + 3], dtype), np.array([0.125, 0.375, rest], dtype)
    got = host(nonan.weighted_var, x, w, ddof=0.5)
    assert exact.ulps(got[()], exact.weighted_var(x, w, 0.5)) < 4


@pytest.mark.parametrize("ddof", [2, 2.00000000000059])
@pytest.mark.slow
def test_and_that_lose_digits_all_in_one_direction(host, ddof):
    x, w = np.zeros(2**16), np.full(2**16, 2e-17)
    x[0], w[:16] = 1, 1 / 8
    got = host(nonan.weighted_var, x, w, ddof=ddof)
    assert exact.ulps(got[()], exact.weighted_var(x, w, ddof)) < 4


@pytest.mark.parametrize(
    "w", [[0.333334, 0.333333, 0.333334], [0.3, 0.3, 0.400001], [0.17] * 6, [0.0556] * 18]
)
def test_nor_are_weights_counts_that_were_normalised_and_then_rounded(host, w):
    x = np.arange(len(w), dtype=float)
    assert np.isnan(host(nonan.weighted_std, x, w, ddof=1, fill=7))
    got = host(nonan.weighted_var, x, w, ddof=1, reliability=True)
    np.testing.assert_allclose(got, np.cov(x, aweights=w), 1e-14)
    got = host(nonan.weighted_var, x, np.multiply(w, 1.07), ddof=1)
    assert exact.ulps(got[()], exact.weighted_var(x, np.multiply(w, 1.07), 1)) < 4


def check_signed_weights(host):
    x = np.array([1.0, 2, 4])
    w = np.array([[3, -1, 0.5], [1, 1, -1.5], [5, 5, -1], [-1, -2, -3], [1, -1, 0], [0, -2, 0]])
    got = host(nonan.weighted_var, x + 0 * w, w, axis=-1, ddof=1, reliability=True, fill=7)
    np.testing.assert_allclose(got, [-2.125, 4.625, -4 / 3, 53 / 22, 7, 7], 1e-14)
    assert (
        host(nonan.weighted_var, x, np.array([10.0, 1, 1]), ddof=2, reliability=True, fill=7) == 7
    )


def test_weights_of_both_signs_are_not_taken_for_used_up(host):
    check_signed_weights(host)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("length", [2, 10, 1001])
def test_weights_that_add_up_to_one_are_not_counts(host, dtype, length):
    """Their rounding would leave a divisor near 0, and a huge result that looks like any other."""
    rng = np.random.default_rng(0)
    x, w = (
        rng.normal(size=(40, length)).astype(dtype),
        rng.uniform(1, 9, (40, length)).astype(dtype),
    )
    w[0] = 1
    w = w / w.sum(axis=-1, keepdims=True)
    assert np.isnan(host(nonan.weighted_std, x, w, axis=-1, ddof=1, fill=7)).all()
    if dtype == "f4":
        assert np.isnan(host(nonan.weighted_std, x, w.astype(float), axis=-1, ddof=1)).all()
    got = host(nonan.weighted_var, x, w, axis=-1, ddof=1, reliability=True)
    expected = [
        np.cov(*pair[:1], aweights=pair[1].astype(float)) for pair in zip(x, w, strict=True)
    ]
    np.testing.assert_allclose(got, expected, 4 * np.finfo(dtype).eps + 1e-14)


@each_dtype
def test_reliability_is_blind_to_the_scale_of_the_weights(host, dtype):
    x, w = ordinary(dtype, (3, 50))
    options = {"axis": -1, "ddof": 1, "reliability": True}
    expected = host(nonan.weighted_var, x, w, **options)
    for power in np.finfo(dtype).maxexp - 2, np.finfo(dtype).minexp:
        got = host(nonan.weighted_var, x, np.ldexp(w, power), **options)
        np.testing.assert_array_max_ulp(got, expected, 1)


@pytest.mark.parametrize("ddof", [0.5, 1])
@each_dtype
def test_reliability_where_one_weight_dominates(host, dtype, ddof):
    rests = np.ldexp(1 / 3, [*range(20, -125, -3), np.finfo(dtype).minexp])[:, None]
    x = np.array([1, 4, 9], dtype)
    w = np.where([True, False, True], rests * [3, 0, 1], 1e10 / 7).astype(dtype)
    got = host(nonan.weighted_var, x, w, axis=-1, ddof=ddof, reliability=True)
    for result, row in zip(got, w, strict=True):
        assert exact.ulps(result, exact.weighted_var(x, row, ddof, True)) < 4, row


@pytest.mark.parametrize(
    ("dtype", "x", "w"),
    [
        ("f8", [1e9 - 1, 1e9 + 1, 1e9, 1e9], [0.1, 0.1, -0.2, 1e-12]),
        ("f8", [3e15, 3e15 + 2, 3e15 + 1, 3e15 + 1], [0.1, 0.1, -0.2, 2e-15]),
        ("f8", [7.3] * 3, [0.1, 0.2, -0.29999999999999]),
        ("f4", [3000000, 3000002, 3000001, 3000001], [0.3, 0.3, -0.6, 1e-9]),
    ],
)
def test_weights_that_cancel(host, dtype, x, w):
    x, w = np.array(x, dtype), np.array(w, dtype)
    assert exact.ulps(host(nonan.weighted_var, x, w)[()], exact.weighted_var(x, w)) < 4


@each_dtype
def test_many_short_rows_keep_their_bits(dtype):
    x, w = ordinary(dtype, (20_000, 3))
    got = Run(std, x, w).results
    assert_same_bits(got[:500], std(x[:500], w[:500]))
