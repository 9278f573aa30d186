"""Covariances and correlations: of two operands on every back end, and of all pairs of columns."""

import gmpy2
import nonan
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from stats import rows
from stats.exact import clustered, spread, with_zeros
from stats.test_frameworks import in_jax, in_torch

each_dtype = pytest.mark.parametrize("dtype", ["f4", "f8"])


@each_dtype
@pytest.mark.parametrize("name", ["weighted_cov", "weighted_corr"])
@pytest.mark.parametrize("options", [{}, {"ddof": 1, "reliability": True}])
def test_each_row_is_within_its_bound(host, dtype, name, options):
    rng, shape = np.random.default_rng(0), (60, 6)
    options = options if name == "weighted_cov" else {}
    x, y = (np.concatenate([spread(rng, dtype, shape), clustered(rng, dtype, shape)]) for _ in "xy")
    w = with_zeros(
        rng, (spread(rng, dtype, (120, 1)) / 2 * rng.uniform(0.1, 2, x.shape)).astype(dtype)
    )
    got = host(getattr(nonan, name), x, y, w, axis=-1, **options)
    assert got.dtype == dtype
    for at, (*values, weights) in enumerate(zip(x, y, w, strict=True)):
        wanted = rows.expected(name, *values, [gmpy2.mpq(float(it)) for it in weights], **options)
        rows.assert_within(4, got[at], wanted, (values, weights))


def check_special_cases(host):
    constants = np.full(7, 0.1), np.full(7, 0.7)
    assert np.isnan(host(nonan.weighted_corr, *constants, skipna=True))
    assert host(nonan.weighted_corr, *constants) == host(nonan.weighted_cov, *constants) == 0
    x = np.array([1, 2, 4.5]) * 1e160
    assert host(nonan.weighted_corr, x, x) == 1 == -host(nonan.weighted_corr, x, -x)
    x, y, w = np.array([[1, 2, nan, 5, 7], [2, 6, 0, inf, nan], [1, 1, 1, 0, 1]])
    assert host(nonan.weighted_cov, x, y, w, skipna=True, ddof=1) == 2
    assert np.isnan(host(nonan.weighted_cov, x, y, w))
    assert np.isnan(host(nonan.weighted_corr, 0 * y[:2], np.array([1, inf])))
    assert host(nonan.weighted_cov, x, y, 0 * w, fill=3) == 3


def test_special_cases(host):
    check_special_cases(host)


@pytest.mark.parametrize("framework", [in_torch, in_jax])
def test_and_in_the_ops_of_a_framework(framework):
    check_special_cases(framework)


def test_complex_values_agree_with_numpy(host):
    rng = np.random.default_rng(0)
    (x, y), w = rng.normal(size=(2, 30, 2)) @ [1, 1j], rng.uniform(1, 2, 30)
    got = host(nonan.weighted_cov, x, y, w, ddof=1, reliability=True)
    assert_allclose(got, np.cov(x, y, aweights=w)[0, 1], 1e-14)
    assert_allclose(host(nonan.weighted_corr, x, y.real), np.corrcoef(x, y.real)[0, 1], 1e-14)
    assert host(nonan.weighted_cov, x, y, 0 * w, fill=1 + 2j) == 1 + 2j


def test_no_axes_and_no_elements(host):
    assert host(nonan.weighted_cov, np.ones(3), np.ones(3), axis=()).tolist() == [0, 0, 0]
    assert host(nonan.weighted_corr, np.ones((2, 0)), np.ones((2, 0)), axis=1, fill=5).tolist() == [
        5,
        5,
    ]


def test_an_axis_in_place_of_the_weights_is_refused():
    with pytest.raises(TypeError, match="third argument of weighted_cov is the weights"):
        nonan.weighted_cov(np.ones((2, 2)), np.ones((2, 2)), 1)
    with pytest.raises(ValueError, match="in two ways"):
        nonan.weighted_corr(np.ones((2, 2)), np.ones((2, 2)), np.ones(2), axis=0)


def table(dtype, gaps):
    """With large means, columns at the ends of the range, a constant, and one mostly missing."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    x = rng.normal(size=(200, 8)) @ rng.normal(size=(8, 8))
    x = (x + 1e4 * np.eye(8)[1]) * [1, 1, info.max**0.45, info.tiny**0.45, 0, 1, 1, 1]
    x[:, 4] = 0.1
    if gaps:
        x[rng.random(x.shape) < 0.1], x[3:, 7] = nan, nan
    return x.astype(dtype), with_zeros(rng, rng.uniform(1, 9, 200).astype(dtype))


def check_matrices(host, dtype, gaps, options):
    x, w = table(dtype, gaps)
    pairs, common = (x[:, :, None], x[:, None], w[:, None, None]), {"skipna": gaps, "fill": -7}
    expected = nonan.weighted_cov(*pairs, axis=0, **common, **options)
    sizes = np.sqrt(abs(np.diag(expected))).astype(float)
    got = host(nonan.covariance_matrix, x, w, **common, **options)
    assert got.dtype == dtype and (got == got.T).all()
    assert (abs(got - expected) <= 100 * np.finfo(dtype).eps * np.outer(sizes, sizes)).all()
    got = host(nonan.correlation_matrix, x, w, **common)
    assert_allclose(
        got, nonan.weighted_corr(*pairs, axis=0, **common), 0, 100 * np.finfo(dtype).eps
    )
    assert set(np.diag(got)) == {1, -7} and (abs(got[got != -7]) <= 1).all()


@each_dtype
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("options", [{}, {"ddof": 1}, {"ddof": 1, "reliability": True}])
def test_an_entry_of_a_matrix_is_the_statistic_of_its_pair(host, dtype, gaps, options):
    if dtype == "f8" or not options:
        check_matrices(host, dtype, gaps, options)
    else:
        check_matrices(lambda function, *it, **rest: function(*it, **rest), dtype, gaps, options)


@pytest.mark.parametrize("framework", [in_torch, in_jax])
def test_so_it_is_in_the_ops_of_a_framework(framework):
    check_matrices(framework, "f8", True, {"ddof": 1})


def test_a_pair_whose_rows_are_far_from_its_columns_means_is_still_right():
    x = np.array([[1e300, nan, 5], [1, 2, 0.1], [2, 4.5, 0.1], [4, 7, 0.1], [inf, nan, nan]])
    got = nonan.correlation_matrix(x, skipna=True)
    assert got[0, 1] == got[1, 0] == nonan.weighted_corr(x[1:4, 0], x[1:4, 1])
    assert np.isnan([got[0, 0], got[1, 2]]).all() and got[0, 2] == pytest.approx(1)
    assert nonan.covariance_matrix(x, skipna=True)[0, 1] == nonan.weighted_cov(x[1:4, 0], x[1:4, 1])


def test_a_nan_spoils_only_its_column_and_a_zero_weight_removes_it():
    x = np.array([[1, 2, 3], [nan, 4, 1], [2, 9, 0]])
    assert_array_equal(np.isnan(nonan.covariance_matrix(x)), [[1, 1, 1], [1, 0, 0], [1, 0, 0]])
    assert_allclose(nonan.covariance_matrix(x, [1, 0, 1], ddof=1), np.cov(x[::2].T))


def test_complex_columns_batches_and_nothing():
    x = np.random.default_rng(0).normal(size=(2, 9, 3, 2)) @ [1, 1j]
    assert_allclose(nonan.covariance_matrix(x, ddof=1)[1], np.cov(x[1].T), 1e-13)
    assert_allclose(nonan.correlation_matrix(x)[0], np.corrcoef(x[0].T), 1e-13)
    assert_array_equal(nonan.covariance_matrix(np.ones((0, 2)), fill=4), [[4, 4], [4, 4]])
    assert_array_equal(nonan.covariance_matrix([[1, 2]], ddof=1, fill=4), [[4, 4], [4, 4]])
    assert np.isnan(nonan.covariance_matrix([[1], [2]], [0.5, 0.5], ddof=1, fill=4)).all()


@pytest.mark.parametrize(
    ("operands", "match"),
    [([np.ones(3)], "observations in rows"), ([np.ones((3, 2)), np.ones(2)], "each of the 3 rows")],
)
def test_a_matrix_of_the_wrong_shapes_is_refused(operands, match):
    with pytest.raises(ValueError, match=match):
        nonan.covariance_matrix(*operands)


@pytest.mark.parametrize("spike", [1e9, 1e30])
@pytest.mark.parametrize("framework", [in_torch, in_jax])
def test_where_such_a_pair_cannot_be_taken_again_it_is_nan(framework, spike):
    x = np.random.default_rng(0).normal(size=(50, 3)).astype("f4")
    x[0] = spike, nan, 1
    for function in nonan.covariance_matrix, nonan.correlation_matrix:
        got, expected = framework(function, x, skipna=True, fill=0), function(x, skipna=True)
        expected[0, 1] = expected[1, 0] = nan
        assert_allclose(got, expected, 1e-4)
