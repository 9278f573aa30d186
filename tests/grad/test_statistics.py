"""The derivatives of the statistics."""

from collections import Counter
from fractions import Fraction
from functools import partial

import ml_dtypes
import nonan
import numpy as np
import pytest
from grad.support import (
    CPU_HOSTS,
    HOSTS,
    assert_matches_differences,
    check_two_orders,
    gradients_of,
    on_numpy,
    slope_along,
    to_scalar,
    uniform,
)
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

MOMENTS = [nonan.weighted_sum, nonan.weighted_mean, nonan.weighted_var, nonan.weighted_std]
EXPONENTIALS = [nonan.logsumexp, nonan.softmax, nonan.log_softmax]
WEIGHTED = pytest.mark.parametrize("function", MOMENTS + EXPONENTIALS)
ORDERS = pytest.mark.parametrize("order", [None, 1, 2, inf])


def finite_part(function, **options):
    """A scalar of all but the `-inf` that stands for what is removed."""

    def values(*operands):
        value = function(*operands, **options)
        return np.where(value == -inf, 0, value)

    return to_scalar(values)


@pytest.mark.parametrize("function", [*MOMENTS, *EXPONENTIALS, nonan.cross_entropy])
@pytest.mark.parametrize(
    ("axis", "shapes"),
    [
        (-1, [(2, 3), (2, 3)]),
        (None, [(2, 3), (3,)]),
        ((0, 2), [(3, 4), (2, 3, 1)]),
        (0, [(1, 3), (1, 1)]),
    ],
)
@pytest.mark.sweep(8)
def test_at_ordinary_points(function, axis, shapes):
    rng = np.random.default_rng(0)
    check_two_orders(partial(function, axis=axis), *(uniform(rng, it) for it in shapes))


@pytest.mark.sweep(4)
@WEIGHTED
def test_without_weights_and_with_integers(function):
    x = uniform(np.random.default_rng(0), (2, 3))
    check_two_orders(partial(function, axis=1), x)
    check_two_orders(partial(function, axis=1), x, np.array([1, 2, 3]))
    check_two_orders(partial(function, axis=1), np.array([1, 2, 4]), x)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("function", [*MOMENTS, nonan.cross_entropy])
def test_complex_values(function):
    rng = np.random.default_rng(0)
    options = {"ddof": 0.5} if function in MOMENTS[2:] else {}
    weights = uniform(rng, (2, 3), float if options else complex)
    check_two_orders(partial(function, keepdims=True, **options), uniform(rng, 3, complex), weights)


@pytest.mark.sweep(4)
@ORDERS
@pytest.mark.parametrize("dtype", [float, complex])
def test_normalize(order, dtype):
    x = uniform(np.random.default_rng(0), (2, 3), dtype) * [1, -1, 2]
    check_two_orders(partial(nonan.normalize, ord=order), x)


@ORDERS
def test_a_zero_vector_gets_nothing_and_a_huge_one_its_share(order, host):
    x = np.array([[0, 0], [3, 4], [3e30, 4e30], [3e-30, 4e-30]], "float32")

    def body(x):
        return np.where(x.any(1), nonan.normalize(x, ord=order, fill=nan)[:, 0], 1).sum()

    (gradient,) = gradients_of(host, body, x)
    assert_allclose(gradient, gradient[1] * np.array([[0], [1], [1e-30], [1e30]]), 1e-5)
    assert gradient[1].all()


@WEIGHTED
@pytest.mark.parametrize("kind", [bool, "float32"])
def test_what_is_removed_changes_no_gradient(function, kind, host):
    mask = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 1, 0, 1]])
    x = uniform(np.random.default_rng(0), mask.shape, "float32")
    holes = np.where(mask, x, np.resize(np.float32([nan, inf, -inf]), mask.shape))
    statistic = finite_part(function, axis=1)

    def body(x, w):
        return statistic(x * x, w)

    expected, found = (gradients_of(host, body, it, mask.astype(kind)) for it in (x, holes))
    assert_array_equal(found[0], expected[0])
    assert_array_equal(found[0] != 0, mask)
    assert np.isfinite(found).all()


@WEIGHTED
def test_nor_any_second_derivative(function):
    x, w = np.array([[0.5, 2, 1, 3], [1, 2, 3, 4]]), np.array([[1.0, 0, 2, 1], [0, 0, 0, 0]])
    body = slope_along(finite_part(function, axis=1), (0,))
    expected, found = (gradients_of(on_numpy, body, it, w) for it in (x, np.where(w, x, nan)))
    assert_array_equal(found[0], expected[0])
    assert np.isfinite(found).all()


@pytest.mark.parametrize("function", MOMENTS + EXPONENTIALS[:2])
def test_a_zero_weight_can_still_learn(function, host):
    body, x, w = to_scalar(function), np.array([0.5, 2, 1]), np.array([1.0, 0, 2])
    slope = (body(x, w + 1e-7 * (w == 0)) - body(x, w)) / 1e-7
    assert gradients_of(host, body, x, w)[1][1] == pytest.approx(slope, 1e-5)


@pytest.mark.parametrize("function", MOMENTS)
@pytest.mark.parametrize("host", CPU_HOSTS.values(), ids=CPU_HOSTS)
def test_skipna_is_as_if_the_elements_were_not_there(function, host):
    x, w, kept = np.array([0.5, nan, 1, 3, 7]), np.array([1, 2, nan, 3, 0.5]), [0, 3, 4]
    for operands, places in ((x, w), kept), ((x,), [0, 2, 3, 4]):
        found = gradients_of(host, partial(function, skipna=True), *operands)
        expected = np.zeros((len(operands), 5))
        expected[:, places] = gradients_of(on_numpy, function, *(it[places] for it in operands))
        assert_allclose(found, expected, 1e-12)


@pytest.mark.parametrize(
    ("function", "w"),
    [
        *((it, w) for it in MOMENTS[1:] for w in ([0.0, 0], [1.0, -1])),
        *((partial(it, ddof=2), [1.0, 0.5]) for it in MOMENTS[2:]),
    ],
)
def test_nothing_under_a_fill_gets_a_gradient(function, w, host):
    assert_array_equal(gradients_of(host, partial(function, fill=3), [1.0, 2], w), 0)


def test_equal_values_have_a_deviation_with_gradient_zero(host):
    assert_array_equal(gradients_of(host, nonan.weighted_std, [2.0, 2, 5], [1.0, 3, 0]), 0)


@pytest.mark.parametrize("function", EXPONENTIALS)
def test_logits_of_minus_infinity_are_as_a_mask(function, host):
    x = np.array([[1, -inf, 2], [-inf, -inf, -inf]], "float32")
    body = finite_part(function, axis=1)
    expected = gradients_of(on_numpy, body, np.nan_to_num(x), x > -inf)
    assert_allclose(gradients_of(host, body, x), expected, 1e-5)


@pytest.mark.parametrize("host", ["numpy", "gpu", "torch"], indirect=True)
def test_at_the_ends_of_the_range(host):
    x = np.array([1, 5], "float32")
    for size in 1e-44, 1e38:
        w = np.array([1, 3], "float32") * np.float32(size)
        assert_allclose(gradients_of(host, nonan.weighted_mean, x, w)[0], [0.25, 0.75], 1e-6)
    assert_array_equal(gradients_of(host, nonan.weighted_std, x * 1e37)[0], [-0.5, 0.5])
    # The mean is 2^24 + 1, which float32 cannot hold.
    assert_array_equal(
        gradients_of(host, nonan.weighted_var, np.float32([0, 2]) + 2**24)[0], [-1, 1]
    )
    assert_array_equal(
        gradients_of(host, nonan.logsumexp, np.float32([inf, 3, inf]))[0], [0.5, 0, 0.5]
    )


@pytest.mark.parametrize(
    ("function", "x", "w"),
    [
        *((it, [1e9, 5e9], [2e38, 3e38]) for it in MOMENTS[1:]),
        (partial(nonan.weighted_var, ddof=1), [1e9, 5e9], [2e38, 3e38]),
        (nonan.weighted_mean, [2**24, 2**24 + 2], [1, 1]),
        (nonan.logsumexp, [1e7, 1e7 + 1, 1e7], [1, 1, 0]),
        (nonan.logsumexp, [0, -30], [1, 1e-35]),
        *(
            (lambda x, w, it=it: nonan.normalize(x, ord=it)[0] * w, [2e38, 3e38], 1e20)
            for it in (None, 1, 2, inf)
        ),
    ],
)
@pytest.mark.parametrize("host", ["numpy", "gpu", "torch"], indirect=True)
def test_no_total_leaves_the_range_or_loses_the_digits(function, x, w, host):
    x, w = np.float32(x), np.float32(w)
    expected = gradients_of(on_numpy, function, x.astype(float), w.astype(float))
    for found, wanted in zip(gradients_of(host, function, x, w), expected, strict=True):
        assert_allclose(found, wanted, 1e-5, 1e-43)


@pytest.mark.parametrize("w", [[0.6, 0.6, 0.800002], [0.2] * 9 + [0.200002]])
def test_weights_that_only_just_exceed_ddof(w, host):
    function, x, w = (
        partial(nonan.weighted_var, ddof=2),
        np.arange(len(w), dtype="f4"),
        np.float32(w),
    )
    value, expected = on_numpy(function, [x.astype(float), w.astype(float)], (0, 1))
    assert np.isfinite(value)
    found_value, found = host(function, [x, w], (0, 1))
    assert found_value == pytest.approx(value, 1e-5)
    assert_allclose(found, expected, 1e-4)


@pytest.mark.parametrize("w", [[0.3, 0.3, 0.4, 0], [0.1] * 10, [0.25, 0.25, 0], [0.35, 0.33, 0.33]])
@pytest.mark.parametrize("function", MOMENTS[2:])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_weights_that_are_not_counts_give_no_finite_value_or_slope(function, w, dtype, host):
    x, w = np.arange(len(w), dtype=dtype), np.float32(w).astype(dtype)
    value, (of_x, of_w) = host(partial(function, ddof=1, fill=3), [x, w], (0, 1))
    assert np.isnan(value) and np.isnan(of_w[w != 0]).all()
    assert_array_equal(of_x, np.where(w, nan, 0))


@pytest.mark.sweep(4)
@pytest.mark.parametrize("function", MOMENTS[2:])
@pytest.mark.parametrize("ddof", [0.5, 1])
def test_reliability(function, ddof):
    rng = np.random.default_rng(0)
    function = partial(function, axis=1, ddof=ddof, reliability=True)
    check_two_orders(function, uniform(rng, (2, 3)), uniform(rng, (2, 3)) * [0.01, 0.02, 0.2])


def test_reliability_where_one_weight_dominates_or_stands_alone(host):
    function = partial(nonan.weighted_var, ddof=1, reliability=True, skipna=True)
    x = np.float32([1, 4, nan])
    value, (of_x, _) = host(function, [x, np.float32([1, 1e-12, 1])], (0, 1))
    assert_allclose([value, *of_x], [4.5, -3, 3, 0], 1e-5)
    value, gradients = host(function, [x, np.float32([0.3, 0, 1])], (0, 1))
    assert np.isnan(value)
    assert_array_equal(gradients, 0)


@pytest.mark.parametrize("function", MOMENTS[1:])
def test_no_data_is_nan_with_no_gradient(function, host):
    value, gradients = host(partial(function, skipna=True), [np.full(2, nan), np.ones(2)], (0, 1))
    assert np.isnan(value)
    assert_array_equal(gradients, 0)


def exact_slopes_of_variance(x, w, ddof):
    """For the first value and the first weight."""
    counts = Counter(zip(x.tolist(), w.tolist(), strict=True))
    terms = [(Fraction(x), Fraction(w) * count) for (x, w), count in counts.items()]
    total = sum(w for _, w in terms)
    mean, divisor = sum(x * w for x, w in terms) / total, total - Fraction(ddof)
    assert divisor > 0
    variance = sum(w * (x - mean) ** 2 for x, w in terms) / divisor
    deviation = Fraction(x[0].item()) - mean
    slopes = 2 * Fraction(w[0].item()) * deviation, deviation**2 - variance
    return [float(it / divisor) for it in slopes]


@pytest.mark.parametrize(
    ("w", "ddof"),
    [
        (np.float32([1e-7] * 3), 2.999998e-7),
        (np.float32([0.1] * 3), 0.2999998),
        (np.float32([10, -6, -1.999998]), 2),
        (np.float32([1e10] * 3), 3e10 - 1),
        (np.array([True, False, True]), 1.9999999),
    ],
)
def test_weights_that_only_just_exceed_any_ddof(w, ddof, host):
    x, numbers = np.float32([0, 1, 3]), (0,) if w.dtype == bool else (0, 1)
    _, found = host(partial(nonan.weighted_var, ddof=ddof), [x, w], numbers)
    expected = exact_slopes_of_variance(x, w, ddof)
    assert_allclose([it[0] for it in found], expected[: len(numbers)], 1e-5)


@pytest.mark.parametrize(("count", "dtype"), [(5_000_000, "f4"), (1_000_003, "f8")])
@pytest.mark.parametrize("host", ["numpy", "gpu", "torch"], indirect=True)
@pytest.mark.slow
def test_millions_of_weights_that_only_just_exceed_ddof(count, dtype, host):
    """By twice the rounding within which they would not be taken for counts."""
    total = 2 + 4 * count**0.5 * float(np.finfo(dtype).eps)
    x, w = (np.arange(count) % 5).astype(dtype), np.full(count, total / count, dtype)
    _, found = host(partial(nonan.weighted_var, ddof=2), [x, w], (0, 1))
    assert_allclose([it[0] for it in found], exact_slopes_of_variance(x, w, 2), 1e-6)


@pytest.mark.parametrize(
    ("w", "ddof"),
    [
        (np.float64(1e308), 1e308),
        (np.float32(2e38), 1e38),
        (np.float32(2e38), 4e38),
        (np.float32(2**-125), 3 * 2**-125 * (1 - 1e-6)),
    ],
)
@pytest.mark.parametrize("host", ["numpy", "gpu", "torch"], indirect=True)
def test_a_divisor_beyond_the_range(w, ddof, host):
    x, w = np.array([0, 1e3, 3e3], w.dtype), np.full(3, w)
    _, found = host(partial(nonan.weighted_var, ddof=ddof), [x, w], (0, 1))
    expected = np.array(exact_slopes_of_variance(x, w, ddof)).astype(w.dtype)
    assert_allclose([it[0] for it in found], expected, 1e-5)


@pytest.mark.parametrize(("w", "ddof"), [(1.7e-38, 2e-38), (1e-36, 1e-36), (1e-33, 2.5e-33)])
def test_tiny_weights_and_a_tiny_ddof(w, ddof, host):
    x, w = np.float32([0, 1e3, 3e3]), np.full(3, w, "f4")
    _, (found,) = host(partial(nonan.weighted_var, ddof=ddof), [x, w], (0,))
    assert found[0] == pytest.approx(exact_slopes_of_variance(x, w, ddof)[0], 1e-5)


@pytest.mark.parametrize("ddof", [2e38, 1e39, 1e308])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_huge_ddof_leaves_the_fill(ddof, dtype, host):
    x = np.array([1, 2, 4], dtype)
    value, found = host(partial(nonan.weighted_var, ddof=ddof, fill=3), [x, x], (0, 1))
    assert value == 3
    assert_array_equal(found, 0)


def test_second_derivatives_pass_through_the_divisor():
    rng = np.random.default_rng(0)
    function = partial(nonan.weighted_var, axis=1, ddof=0.3)
    check_two_orders(function, uniform(rng, (2, 3), float), uniform(rng, 3, float))


def test_a_deviation_that_overflows_spoils_no_other():
    x, w = np.float32([3e38, -3e38, 2e38]), np.float32([100, 1, 100])
    slopes = nonan.grad(nonan.weighted_mean, 1)
    assert_allclose(slopes(x, w)[::2], slopes(x.astype(float), w.astype(float))[::2], 1e-5)


@ORDERS
def test_normalize_of_nothing(order, host):
    (gradient,) = gradients_of(host, lambda x: nonan.normalize(x, ord=order).sum(), np.ones((2, 0)))
    assert gradient.shape == (2, 0)


def test_the_advice_for_logits_far_apart(host):
    p, x = np.float32([0.5, 0.5, 0]), np.float32([0, -95, -inf])
    found = gradients_of(host, lambda x, p: -nonan.weighted_sum(nonan.log_softmax(x), p), x, p)
    assert_allclose(found[0], [0.5, -0.5, 0])


@pytest.mark.sweep(7)
@WEIGHTED
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bits_are_worked_in_32(function, dtype):
    rng = np.random.default_rng(0)
    x, w = uniform(rng, (2, 50), dtype, 20, 24), uniform(rng, (2, 50), dtype)

    def body(x, w):
        return function(x, w, axis=1)[..., 0].sum()

    expected = gradients_of(on_numpy, body, x.astype(float), w.astype(float))
    for name in CPU_HOSTS:
        found = np.array(gradients_of(HOSTS[name], body, x, w), float)
        assert_allclose(found, expected, float(ml_dtypes.finfo(dtype).eps), 1e-5, err_msg=name)


@WEIGHTED
@pytest.mark.parametrize("shape", [(3, 70_001), (70_001, 3)])
def test_over_tiles_and_threads(function, shape):
    rng = np.random.default_rng(0)
    body, arrays = to_scalar(partial(function, axis=1)), [uniform(rng, shape), uniform(rng, shape)]
    gradients = gradients_of(on_numpy, body, *arrays)
    assert_matches_differences(body, arrays, (0, 1), gradients, 1e-4)
    nonan.set_num_threads(1)
    assert_array_equal(gradients_of(on_numpy, body, *arrays), gradients)


LOSSES = [nonan.softmax_cross_entropy, nonan.softmax_kl_div]


@pytest.mark.sweep(4)
@pytest.mark.parametrize("function", LOSSES)
@pytest.mark.parametrize("axis", [0, -1])
def test_losses_at_ordinary_points(function, axis):
    x, y, w = uniform(np.random.default_rng(0), (3, 2, 3))
    for weights in [], [w], [w > -1]:
        check_two_orders(partial(function, axis=axis), x, y, *weights)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(("axis", "labels"), [(0, [1, -100, 0]), (-1, [2, 0])])
def test_labels_at_ordinary_points(axis, labels):
    x, w = uniform(np.random.default_rng(0), (2, 2, 3))
    function = partial(nonan.softmax_cross_entropy, axis=axis, ignore_index=-100)
    for weights in [], [w], [np.array([[True, False, True], [True, True, True]])]:
        check_two_orders(function, x, np.array(labels), *weights)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("order", [1, 2, inf])
@pytest.mark.parametrize("dtype", [float, complex])
def test_norm(order, dtype):
    x = uniform(np.random.default_rng(0), (2, 3), dtype) * [1, -1, 2]
    check_two_orders(partial(nonan.norm, ord=order), x)


def test_the_slope_of_a_norm_at_the_ends_of_the_range(host):
    x = np.float32([[3e-25, 4e-25], [3e37, -4e37], [0, 0]])
    (found,) = gradients_of(host, lambda x: np.linalg.norm(x, axis=1).sum(), x)
    assert_allclose(found, [[0.6, 0.8], [0.6, -0.8], [0, 0]], 1e-6)


#: Each row is a case: ordinary, far apart, with `-inf`, with `inf`, empty, with a masked NaN, idle.
SPECIAL_LOGITS = np.float32(
    [[0, 1, 2], [0, -105, 3], [0, -inf, 1], [inf, 0, inf], [-inf] * 3, [1, 0, nan], [nan, inf, 0]]
)
SPECIAL_MASK = np.ones((7, 3), bool)
SPECIAL_MASK[5, 2] = False
SPECIAL_LABELS = np.array([0, 1, 2, 0, 1, 1, -100])


@pytest.mark.parametrize(
    "function",
    [
        *EXPONENTIALS,
        lambda x, w, axis: nonan.softmax_cross_entropy(x, SPECIAL_LABELS, w, ignore_index=-100),
        lambda x, w, axis: nonan.softmax_cross_entropy(x, np.eye(3, dtype="f4")[[0] * 7], w),
        lambda x, w, axis: nonan.softmax_kl_div(np.float32([1, 0, 2]), x, w),
        lambda x, w, axis: nonan.softmax_kl_div(x, np.float32([1, 0, 2]), w),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_every_host_has_the_same_slopes_in_special_rows(function, dtype, host):
    def body(x, mask):
        value = function(x, mask, axis=-1)[:-1]
        return to_scalar(lambda it: np.where(np.isinf(it), 0, it))(value)

    x = SPECIAL_LOGITS.astype(dtype)
    if "softmax_cross_entropy" in function.__code__.co_names:
        x[3, 0] = 0  # A tie of infinities has no slope there.
    (expected,) = gradients_of(on_numpy, body, x, SPECIAL_MASK)
    assert np.isfinite(expected).all() and not expected[[4, 6]].any()
    (found,) = gradients_of(host, body, x, SPECIAL_MASK)
    assert_allclose(found, expected, 0, 4 * np.finfo(dtype).eps)


def test_a_loss_has_its_slope_however_far_apart_the_logits_are(host):
    def body(x, labels):
        return nonan.softmax_cross_entropy(x, labels, ignore_index=-100).sum()

    x = np.float32([[0, -105], [0, -1e30], [nan, inf], [20, 0]])
    (found,) = gradients_of(host, body, x, [1, 1, -100, 0])
    assert_allclose(found, [[1, -1], [1, -1], [0, 0], [0, 0]], 1e-5, 1e-8)
    (found,) = gradients_of(
        host, nonan.softmax_kl_div, *np.float32([[0, 1, -inf], [110, 0, -inf]]), argnums=(1,)
    )
    assert_allclose(found, [0.7310586, -0.7310586, 0], 1e-6)


@pytest.mark.parametrize("kind", ["labels", "probabilities", "integers"])
@pytest.mark.parametrize("weights", [bool, np.float32])
def test_a_removed_target_and_tied_infinities_have_no_slope(kind, weights, host):
    x = np.float32([[0, 1, 2], [inf, inf, 0], [0, 1, 2], [inf, 0, inf], [0, 0, 2], [0, 1, 2]])
    w = np.array([[1, 1, 0]] * 5 + [[0, 0, 0]], weights)
    labels, counts = np.array([2, 0, 2, 1, 0, 1]), np.float32([1, 1, 0, 1, 1, 1])
    target = np.eye(3, dtype="f4" if kind == "probabilities" else "i4")[labels]

    def body(x, target, w):
        return nonan.weighted_sum(nonan.softmax_cross_entropy(x, target, w), counts)

    (found,) = gradients_of(host, body, x, labels if kind == "labels" else target, w, argnums=(0,))
    expected = [[nan, nan, 0], [nan, nan, 0], [0, 0, 0], [1, -1, 0], [-0.5, 0.5, 0], [0, 0, 0]]
    assert_array_equal(found, expected)


def test_integers_that_are_not_one_hot_have_no_slope(host):
    x, target = np.zeros((2, 2), "f4"), np.array([[0, 1], [1, 1]])
    (found,) = gradients_of(host, lambda *it: nonan.softmax_cross_entropy(*it).sum(), x, target)
    assert_array_equal(found, [[0.5, -0.5], [nan, nan]])


def test_a_nan_that_matters_stays_in_a_loss(host):
    x = np.float32([[0, nan, 1], [0, 1, 2]])
    (found,) = gradients_of(host, lambda *it: nonan.softmax_cross_entropy(*it).sum(), x, [0, 1])
    assert_array_equal(np.isnan(found), [[True] * 3, [False] * 3])
