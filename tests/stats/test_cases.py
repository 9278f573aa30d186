"""Special values and options, and the inputs on which other libraries go wrong."""

import re

import nonan
import numpy as np
import pytest
import scipy.special
from nonan import (
    log_softmax,
    logsumexp,
    normalize,
    softmax,
    weighted_mean,
    weighted_std,
    weighted_sum,
    weighted_var,
)
from nonan.testing import assert_same_bits

inf, nan, f4 = np.inf, np.nan, np.float32
LN2, HALVES = np.log(2), np.full(90_000, 0.5, "f2")
WEIGHTED = [weighted_sum, weighted_mean, weighted_var, weighted_std]
EXPONENTIALS = [logsumexp, softmax, log_softmax]

#: A function, its operands and keywords, and the result.
EXACT = [
    (weighted_mean, ([0.25, 0.5], [1e308, 1e308]), {}, 0.375),
    (weighted_mean, ([0.1] * 3, [1] * 3), {}, 0.1),
    (weighted_mean, ([nan, 2, 5], [1, 2, 1]), {"skipna": True}, 3.0),
    (weighted_mean, ([1, 2, 5], [nan, 2, 1]), {"skipna": True}, 3.0),
    (weighted_mean, ([nan, nan],), {"skipna": True}, nan),
    (weighted_mean, ([nan, nan],), {"skipna": True, "fill": 0}, 0.0),
    (weighted_mean, ([nan, 1], [0, 0]), {}, 0.0),
    (weighted_sum, ([nan, nan],), {"skipna": True}, 0.0),
    (weighted_mean, ([nan, 1],), {}, nan),
    (weighted_mean, ([inf, 1], [1, 3]), {}, inf),
    (weighted_mean, ([1, 2], [inf, 1]), {}, nan),
    (weighted_mean, (HALVES, HALVES > 0), {}, HALVES[0]),
    (weighted_mean, (np.ones((2, 3, 4)), np.ones((2, 3, 1), bool)), {}, 1.0),
    (weighted_mean, ([complex(1, nan), 2j],), {"skipna": True}, 2j),
    (weighted_mean, ([1j], [0]), {"fill": 2 + 1j}, 2 + 1j),
    (weighted_mean, (np.empty((2, 0)),), {"axis": 1, "fill": 7}, [7.0, 7]),
    (weighted_mean, (np.uint8([200, 100]),), {}, 150.0),
    (weighted_sum, ([nan, inf, 2], [1, 0, 3]), {"skipna": True}, 6.0),
    (weighted_sum, ([1e308, 1e308], [8, -7]), {}, 1e308),
    (weighted_sum, (np.full(64, 2.0**-540), np.full(64, 2.0**-540)), {}, 2.0**-1074),
    (weighted_sum, ([0, 1], [1e300, 2]), {}, 2.0),
    (weighted_var, ([1, 1, 1], [1e300, 1e300, 2]), {}, 0.0),
    (weighted_sum, (3.0,), {"axis": -1}, 3.0),
    (weighted_var, ([0.1] * 3, [0.3, 1e-9, 7]), {}, 0.0),
    (weighted_var, ([1, 3, nan],), {"skipna": True, "ddof": 1}, 2.0),
    (weighted_var, ([1, 3],), {"ddof": 2, "fill": nan}, nan),
    (weighted_var, ([1, 3], [1e-320, 1e-320]), {"ddof": 1, "fill": -1}, nan),
    (weighted_var, ([1, 3], [1e-320, 1e-320]), {"ddof": 1, "reliability": True}, 2.0),
    (weighted_var, ([1, 3], [0.5, 0]), {"ddof": 1, "fill": -1}, -1.0),
    (weighted_var, ([1, 3], [0.5, 0]), {"ddof": 1, "reliability": True, "fill": -1}, -1.0),
    (weighted_var, ([1, 3], [0, 0]), {"ddof": 1, "reliability": True}, 0.0),
    (weighted_var, ([1, nan],), {"ddof": 1, "skipna": True}, nan),
    (weighted_var, ([1, 3], [-1, -1]), {}, 1.0),
    (weighted_std, (np.arange(10.0), np.full(10, 0.1)), {"ddof": 1}, nan),
    (
        weighted_std,
        (np.arange(10.0), np.full(10, 0.1)),
        {"ddof": 1, "reliability": True},
        3.0276503540974917,
    ),
    (weighted_var, ([1, 3], [1, nan]), {"fill": -1}, nan),
    (weighted_var, ([1, inf],), {}, nan),
    (weighted_var, ([1e300 + 1j, 1e300 + 3j],), {}, 1.0),
    (weighted_std, ([1e308, -1e308],), {}, 1e308),
    (weighted_std, (np.empty(0, "f4"),), {}, f4(0)),
    (normalize, (f4([3e38, 3e38]),), {}, f4([0.5, 0.5])),
    (normalize, ([[1, -1], [0, 0]],), {"fill": nan}, [[nan, nan], [nan, nan]]),
    (normalize, ([[1, -3], [0, 0]],), {"ord": 1, "fill": 0.5}, [[0.25, -0.75], [0.5, 0.5]]),
    (normalize, (np.int8([-128, 64]),), {"ord": inf}, [-1, 0.5]),
    (normalize, (np.empty((2, 0)),), {"ord": inf}, np.empty((2, 0))),
    (softmax, (f4([88.5, 88.5]),), {}, f4([0.5, 0.5])),
    (softmax, ([[1, nan], [-inf, -inf]], [[0, 0], [1, 1]]), {}, np.zeros((2, 2))),
    (softmax, ([inf, 5, inf, inf], [1, 1, 3, 0]), {}, [0.25, 0, 0.75, 0]),
    (softmax, ([1, 2, 3], [1, -1, 0]), {}, [nan, nan, 0]),
    (softmax, ([1, nan, 3], [True, True, False]), {}, [nan, nan, 0]),
    (softmax, ([1e308, -1e308],), {}, [1.0, 0]),
    (softmax, (2.0,), {}, 1.0),
    (log_softmax, ([[1, nan], [-inf, -inf]], [[0, 0], [1, 1]]), {}, np.full((2, 2), -inf)),
    (log_softmax, ([inf, 1e308, nan], [True, True, False]), {}, [0, -inf, -inf]),
    (log_softmax, ([1, nan, 3], [1, 1, 0]), {}, [nan, nan, -inf]),
    (logsumexp, ([[1, nan], [-inf, -inf]], [[0, 0], [1, 1]]), {"axis": 1}, [-inf, -inf]),
    (logsumexp, ([inf, 1, -inf],), {}, inf),
    (logsumexp, ([1, 2], [1, inf]), {}, inf),
    (logsumexp, ([1, 2], [1, -1]), {}, nan),
    (logsumexp, (np.empty((2, 0)), np.empty(0)), {"axis": 1}, [-inf, -inf]),
]


@pytest.mark.parametrize(("function", "operands", "options", "expected"), EXACT)
def test_exact_results(host, function, operands, options, expected):
    assert_same_bits(host(function, *operands, **options), expected)


@pytest.mark.parametrize(
    ("function", "operands", "options", "expected"),
    [
        (weighted_mean, (f4([0.3, 0.4]), np.full(2, 1e-45, "f4")), {}, f4(0.35)),
        (softmax, (f4([100, 99, nan]), [True, True, False]), {}, f4([0.7310586, 0.26894143, 0])),
        (normalize, (f4([3e20, 4e20]),), {"ord": 2}, f4([0.6, 0.8])),
        (nonan.rel_entr, (0.5, 1e-310), {}, 356.55411582379713),
        (nonan.rel_entr, (4, 2.2250738585072014e-308), {}, 2839.130851573536),
        (lambda p, x: nonan.rel_entr(p, softmax(x)).sum(), f4([[0.5] * 2, [0, -95]]), {}, 46.80685),
    ],
)
def test_near_results(host, function, operands, options, expected):
    got = host(function, *operands, **options)
    np.testing.assert_array_max_ulp(got, np.asarray(expected, got.dtype), 1)


@pytest.mark.parametrize("name", ["entr", "rel_entr", "kl_div"])
def test_the_entropies_are_scipys_but_for_the_guard_and_the_limits(name):
    values = [0, -0.0, 0.25, 1, 3, -1, inf, -inf, nan]
    x, y = np.meshgrid(values, values)
    operands = (x, y)[: getattr(nonan, name).nin]
    expected = getattr(scipy.special, name)(*operands)
    if name == "rel_entr":
        expected[x == 0] = 0
    if name == "kl_div":
        expected[((x == inf) & (y < inf)) | ((y == inf) & (x < inf))] = inf
    np.testing.assert_allclose(getattr(nonan, name)(*operands), expected, 1e-15)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
@pytest.mark.parametrize("keepdims", [False, True])
def test_axes_apply_to_the_broadcast_shape(axis, keepdims):
    rng = np.random.default_rng(0)
    x, w = rng.uniform(1, 2, (5, 1, 3)), rng.uniform(1, 2, (4, 1))
    whole_x, whole_w = np.broadcast_arrays(x, w)
    options = {"axis": axis, "keepdims": keepdims}
    mean = (x * w).sum(axis, keepdims=True) / whole_w.sum(axis, keepdims=True)
    variance = (w * (x - mean) ** 2).sum(**options) / whole_w.sum(**options)
    shares = w * np.exp(x) / (w * np.exp(x)).sum(axis, keepdims=True)
    for got, expected in [
        (weighted_var(x, w, **options), variance),
        (weighted_std(x, **options), x.std(**options)),
        (weighted_mean(x, **options), x.mean(**options)),
        (logsumexp(x, w, **options), np.log((w * np.exp(whole_x)).sum(**options))),
        (softmax(x, w, axis=axis), shares),
        (log_softmax(x, w, axis=axis), np.log(shares)),
    ]:
        np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-15, strict=True)


@pytest.mark.parametrize("function", [*WEIGHTED, *EXPONENTIALS])
@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f4"])
def test_the_dtype_is_that_of_divide(function, dtype):
    x = np.ones(2, dtype)
    assert function(x).dtype == np.divide(x, x).dtype
    for w in x, 2, 2.0, True, f4(1), np.ones(2, "i2"):
        assert function(x, w).dtype == np.divide(x, w).dtype


@pytest.mark.parametrize("function", [*WEIGHTED, *EXPONENTIALS])
def test_weights_that_np_average_reads_otherwise_are_refused_on_every_call(host, function):
    x, w = np.array([[1.0, 2], [3, 4]]), np.array([3.0, 1])
    for _ in range(2):
        with pytest.raises(ValueError, match=r"pass w\[:, None\] to lay .* or w\[None, :\] to"):
            host(function, x, w, axis=0)
    assert_same_bits(host(function, x, w, axis=1), host(function, x, w[None, :], axis=1))


@pytest.mark.parametrize("function", [*WEIGHTED, *EXPONENTIALS])
@pytest.mark.parametrize("axis", [0, -1, np.int64(1), (0, 1)], ids=repr)
def test_an_axis_in_the_place_of_the_weights_is_refused(function, axis):
    x = [[1.0, 2], [3, 4]]
    function(np.array(x), np.array(axis), axis=-1)  # A like call is kept, and must not be replayed.
    for call in function, nonan.fuse(function):
        with pytest.raises(TypeError, match="is the weights; write axis=") as raised:
            call(np.array(x), axis, axis=-1)
    as_axis, as_weights = re.search(
        "write (.*) for an axis, or (.*) for", str(raised.value)
    ).groups()
    assert_same_bits(eval(f"function(x, {as_axis})"), function(x, axis=axis))
    assert_same_bits(function(x, eval(as_weights)), function(x, np.array(axis, float)))


@pytest.mark.parametrize("axis", [0, 1, (0, 1), (2, 0), (2, 1)])
def test_the_advice_for_weights_that_only_np_average_takes_gives_its_result(axis):
    rng = np.random.default_rng(0)
    x = rng.random((2, 3, 4))
    w = rng.random([x.shape[it] for it in np.atleast_1d(axis)])
    with pytest.raises(ValueError, match=r"weighted_mean: .*np.average does, pass") as raised:
        weighted_mean(x, w, axis=axis)
    advised = eval(str(raised.value).rpartition("pass ")[2])
    np.testing.assert_allclose(weighted_mean(x, advised, axis=axis), np.average(x, axis, w))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: normalize([1], ord=3), ValueError, "ord of normalize"),
        (lambda: normalize([1], ord="fro"), ValueError, "ord of normalize"),
        (lambda: normalize([1], ord=[2]), ValueError, "ord of normalize"),
        (lambda: weighted_var([1], ddof=-1), ValueError, "ddof of weighted_var"),
        (lambda: weighted_var([1], ddof=nan), ValueError, "ddof of weighted_var"),
        (lambda: weighted_mean([1], fill=[0]), TypeError, "fill of weighted_mean"),
        (lambda: normalize([1], fill=None), TypeError, "fill of normalize"),
        (
            lambda: weighted_mean([1], "time"),
            TypeError,
            "is the weights, .*; to name an axis, write axis='time'",
        ),
        (lambda: weighted_mean([1], fill=1j), TypeError, "fill of weighted_mean must be real"),
        (lambda: weighted_std([1j], fill=1j), TypeError, "fill of weighted_std must be real"),
        (lambda: softmax([1j]), TypeError, "softmax is not defined for complex"),
        (
            lambda: logsumexp([1], 0),
            TypeError,
            "of logsumexp is the weights; write axis=0",
        ),
        (lambda: logsumexp([1], 1j), TypeError, "logsumexp is not defined for complex"),
        (lambda: weighted_std([1], [1j]), TypeError, "weighted_std .* complex weights"),
        (lambda: softmax([1], dim="t"), TypeError, "dim= of softmax needs an xarray"),
        (lambda: softmax(["a"]), TypeError, "softmax cannot compute with the dtype"),
        (lambda: nonan.kl_div(1j, 1), TypeError, "kl_div"),
    ],
)
def test_bad_input_is_named(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_a_column_beside_a_vector_is_not_left_unweighted(host):
    x, w = np.array([1.0, 2, 3]), np.array([1.0, 0, 0])
    for operands in (x[:, None], w), (x, w[:, None]):
        for axis in None, 0, -1, (0, 1):
            with pytest.raises(ValueError, match=r"\[:, None\] to pair|in two ways"):
                host(weighted_mean, *operands, axis=axis)
    assert host(weighted_mean, x[:, None], w[:, None]) == 1
    assert host(weighted_mean, x[:, None], w[None]) == 2


def test_a_matrix_gives_a_column_and_a_vector_their_axes():
    x, w = np.array([[1.0, 3], [2, 6]]), np.array([1.0, 3])
    assert nonan.weighted_cov(x, x.mean(1, keepdims=True), w, axis=1).tolist() == [0, 0]


@pytest.mark.parametrize("name", ["softmax", "logsumexp", "cross_entropy", "weighted_corr"])
def test_nor_does_it_meet_one_in_another_statistic(name):
    p = np.array([0.2, 0.3, 0.5])
    with pytest.raises(ValueError, match=r"\[:, None\] to pair"):
        getattr(nonan, name)(p[:, None], p, axis=-1)


def test_the_advice_for_a_vector_beside_a_matrix_names_that_operand():
    x, y = np.array([[1.0, 3], [2, 2], [4, 0]]), np.array([1.0, 2, 4])
    with pytest.raises(ValueError, match=r"lay the values y along .* pass y\[:, None\]"):
        nonan.weighted_corr(x, y, axis=0)
    np.testing.assert_allclose(nonan.weighted_corr(x, y[:, None], axis=0), [1, -1])
