"""Sums, means, cross-entropy and normalisation: their special values, axes and dtypes."""

from fractions import Fraction

import nonan
import numpy as np
import pytest
from fuse.support import ulp_of
from nonan import cross_entropy, normalize, weighted_mean, weighted_sum
from nonan.testing import assert_same_bits
from ops_table import FLOATING, OPS, REAL, unrounded

inf, nan = np.inf, np.nan
HALF_ONES = np.ones(70_000, "float16")

#: A function, its operands, and the result.
CASES = [
    (weighted_mean, ([inf, 1], [0, 1]), 1.0),
    (weighted_mean, ([1, 2], [0, 0]), 0.0),
    (weighted_mean, (np.ones((4, 3)), np.ones(3)), 1.0),
    (weighted_mean, (np.uint8([200, 100]), np.uint8([2, 3])), 140.0),
    (weighted_mean, (HALF_ONES, HALF_ONES), np.float16(1)),
    (weighted_mean, ([0, 0], [-1, -1]), 0.0),
    (weighted_mean, (np.float32([nan, 3]), [False, True]), np.float32(3)),
    (weighted_mean, ([1 + 2j, nan], [2, 0]), 1 + 2j),
    (weighted_mean, (np.empty(0), 1), 0.0),
    (weighted_mean, (np.float32([1, 2]), 3), np.float32(1.5)),
    (weighted_mean, (5, 2), 5.0),
    (weighted_sum, ([nan, -inf, 3], [0, -0.0, 2]), 6.0),
    (weighted_sum, ([2**62], [4]), 2.0**64),
    (weighted_sum, (np.float16([300, -300]), np.float16([300, 299])), np.float16(300)),
    (weighted_sum, (np.float16([-1e-7]), np.float16([1e-7])), np.float16(0)),
    (weighted_sum, (np.float16([inf]), 1e-8), np.float16(0)),
    (weighted_sum, ([0], [inf]), nan),
    (cross_entropy, ([0, 1], [nan, 1]), 0.0),
    (cross_entropy, ([[1, 0], [0, 1]], [0, 1]), [inf, 0]),
    (normalize, ([[1, 3], [0, 0], [1, -1]],), [[0.25, 0.75], [0, 0], [0, 0]]),
    (normalize, ([0, -2],), [0.0, 1]),
    (normalize, (np.float16([60000, 60000]),), np.float16([0.5, 0.5])),
]


@pytest.mark.parametrize(("function", "operands", "expected"), CASES)
def test_hard_cases(function, operands, expected):
    assert_same_bits(function(*operands), expected)


def test_a_zero_weight_removes_a_nan_at_every_position(simd_level):
    x = np.where(np.eye(150), nan, 2).astype("float32")
    for axis in 0, 1:
        assert_same_bits(weighted_mean(x, x == 2, axis=axis), np.full(150, 2, "float32"))


@pytest.mark.parametrize("dtype", REAL, ids=str)
@pytest.mark.parametrize("count", [3, 300])
def test_the_error_is_at_most_four_ulp(dtype, count):
    x, w = np.random.default_rng(0).uniform(0.01, 1, (2, 4, count)).astype(dtype)
    exact = np.vectorize(lambda it: Fraction(float(it)), otypes=[object])
    log_term = np.vectorize(lambda *it: unrounded(OPS["xlogy"], np.array(it, dtype)), [object])
    total = (exact(x) * exact(w)).sum(-1)
    for got, expected in [
        (weighted_sum(x, w, axis=-1), total),
        (weighted_mean(x, w, axis=-1), total / exact(w).sum(-1)),
        (cross_entropy(x, w), -log_term(x, w).sum(-1)),
        (normalize(x), exact(x) / exact(x).sum(-1, keepdims=True)),
    ]:
        assert (got.dtype, got.shape) == (dtype, expected.shape)
        for value, wanted in zip(exact(got).flat, expected.flat, strict=True):
            assert abs(value - wanted) <= 4 * ulp_of(wanted, dtype)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
@pytest.mark.parametrize("keepdims", [False, True])
def test_axes_apply_to_the_broadcast_shape(axis, keepdims):
    rng = np.random.default_rng(0)
    x, w = rng.uniform(1, 2, (5, 1, 3)), rng.uniform(1, 2, (4, 1))
    options = {"axis": axis, "keepdims": keepdims}
    total, weights = (x * w).sum(**options), np.broadcast_to(w, (5, 4, 3)).sum(**options)
    for got, expected in [
        (weighted_sum(x, w, **options), total),
        (weighted_mean(x, w, **options), total / weights),
        (cross_entropy(x, w, **options), -(x * np.log(w)).sum(**options)),
        (normalize(x, axis=axis), x / x.sum(axis, keepdims=True)),
    ]:
        np.testing.assert_allclose(got, expected, rtol=1e-14, strict=True)


@pytest.mark.parametrize("dtype", [*FLOATING, bool, "int8", "uint64"], ids=str)
def test_the_dtype_is_that_of_divide(dtype):
    x = np.ones(2, dtype)
    assert normalize(x).dtype == np.divide(x, x).dtype
    for other in x, 2, 2.0, 1j, True, np.float32(1), np.ones(2, "int16"):
        for function in weighted_sum, weighted_mean, cross_entropy:
            assert function(x, other).dtype == np.divide(x, other).dtype


def test_a_repeated_call_is_not_traced_and_reads_its_own_arrays(monkeypatch):
    x = np.arange(6.0).reshape(2, 3)
    variants = [(x, 0), (x, -1), (x.T.copy().T, 0), (x.astype("f4"), 0), (x[:, ::-1], (0, 1))]
    for _ in range(2):
        for array, axis in variants:
            assert_same_bits(
                weighted_sum(array, array > 1, axis=axis), (array * (array > 1)).sum(axis)
            )
        x += 1
        monkeypatch.setattr(nonan._stats.request, "run_body", None)
    monkeypatch.undo()
    with pytest.raises(TypeError, match="float"):
        weighted_sum(x, x > 1, axis=0.0)


def test_a_constant_weight_drops_the_guard():
    assert "select" not in nonan.fuse(weighted_sum).explain([1, 2], nonan.constant([3, 4]))


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="positional"):
        weighted_mean([1], [1], 0)
    with pytest.raises(ValueError, match="broadcast"):
        weighted_mean([1, 2], [1, 2, 3])
    with pytest.raises(np.exceptions.AxisError):
        normalize([1, 2], axis=1)
    for dtype in str, object, np.longdouble:
        with pytest.raises(TypeError, match="weighted_sum cannot compute with the dtype"):
            weighted_sum(np.ones(2, dtype), 1)
