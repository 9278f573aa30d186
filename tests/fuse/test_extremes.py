"""`max`, `min`, `any` and `all` in formulas."""

import itertools

import ml_dtypes
import nonan
import numpy as np
import pytest
from fuse.support import assert_is_its_body
from fuse.test_sums import SHAPES, choices_of_axes
from nonan.testing import assert_same_bits
from ops_table import COMPLEX, INTEGER, REAL


def extremes(x, axis=None):
    return np.max(x, axis), x.min(axis, keepdims=True), (x > 2.5).any(axis), np.all(x > -2.5, axis)


@pytest.mark.parametrize("shape", [it for it in SHAPES if 0 not in it], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_every_term_reaches_its_own_result(shape, dtype):
    nonan.set_num_threads(3)
    x = np.asarray(np.random.default_rng(0).normal(size=shape) * (99 if "int" in dtype else 1))
    for axes, view in itertools.product(choices_of_axes(len(shape)), [x, x.T]):
        assert_is_its_body(extremes, view.astype(dtype), axes)


def special_cases(dtype):
    """Terms, their maximum and their minimum."""
    if dtype.kind == "b":
        return [([False], False, False), ([True, False], True, False), ([True], True, True)]
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return [([low], low, low), ([high], high, high), ([1, high, low, high - 1], high, low)]
    inf, nan, tiny = np.inf, np.nan, float(ml_dtypes.finfo(dtype).smallest_subnormal)
    return [
        *(([it], it, it) for it in (-inf, inf, -0.0, 0.0, nan)),
        *((terms, 0.0, -0.0) for terms in ([0.0, -0.0], [-0.0, 0.0])),
        *((terms, nan, nan) for terms in ([nan, inf], [-inf, nan], [1, -nan, 2])),
        ([0, tiny, -tiny], tiny, -tiny),
        ([-1, -3, -2], -1, -3),
    ]


@pytest.mark.parametrize("dtype", [np.dtype(bool), *INTEGER, *REAL], ids=str)
@pytest.mark.parametrize("repeats", [1, 50, 40_000])
def test_special_values(dtype, repeats, simd_level):
    for terms, greatest, least in special_cases(dtype):
        x = np.repeat(np.array(terms, dtype), repeats)
        got = nonan.fuse(lambda x: (x.max(), x.min()))(x)
        assert_same_bits(np.array(got), np.array([greatest, least], dtype))


@pytest.mark.parametrize("dtype", [*REAL, *COMPLEX, "uint64"], ids=str)
def test_whatever_is_not_zero_is_true(dtype):
    odd = 2**32 if dtype == "uint64" else 1j if np.dtype(dtype).kind == "c" else np.nan
    x = np.array([[0, 0], [0, odd], [odd, 1]], dtype)
    got = nonan.fuse(lambda x: (x.any(1), x.all(1)))(x)
    assert np.array(got).tolist() == [[False, True, True], [False, False, True]]


def test_any_nonzero_byte_of_a_mask_is_true():
    mask = np.uint8([[2, 128], [0, 255]]).view(bool)
    got = nonan.fuse(lambda x: (x.any(1), x.all(1), x.max(1), x.min(1)))(mask)
    assert np.array(got).view("u1").tolist() == [[1, 1], [1, 0], [1, 1], [1, 0]]


def test_no_terms():
    x = np.empty((0, 3))
    assert_is_its_body(lambda x: (x.any(), x.all(), x.any(0), x.all(0), x.max(1), x.min(1)), x)
    for function, axis in itertools.product([np.max, np.min], [None, 0]):
        with pytest.raises(ValueError, match="zero-size array"):
            nonan.fuse(function)(x, axis)


def test_complex_numbers_have_no_order():
    with pytest.raises(TypeError, match=r"max is not defined for complex numbers; take abs\(z\)"):
        nonan.fuse(np.max)(np.array([1j]))


def test_a_softmax_and_a_sum_that_overflows_beside_a_maximum():
    def softmax(x):
        e = np.exp(x - x.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)

    x = np.random.default_rng(0).normal(1000, size=(700, 300))
    np.testing.assert_allclose(nonan.fuse(softmax)(x), softmax(x), rtol=1e-14)
    big = np.finfo(float).max
    assert nonan.fuse(lambda x: (x.sum(), x.min()))(np.array([big, big, -big])) == (big, -big)
