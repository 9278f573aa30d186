"""Result dtypes, against NumPy's own functions."""

import itertools

import nonan
import numpy as np
import pytest
from nonan.testing import assert_same_bits
from ops_table import BFLOAT16, FLOATING, INTEGER, OPS
from processes import run_python

OPERANDS = [np.ones(2, dtype) for dtype in (*FLOATING, *INTEGER, bool, np.longlong)]
OPERANDS += [True, 1, 1.0, 1 + 0j, np.float32(1), np.array(1.0)]
PAIRS = list(itertools.product(OPERANDS, repeat=2))


def as_complex(dtype):
    return np.dtype("c16" if dtype in ("f8", "c16") else "c8")


@pytest.mark.parametrize("name", ["div_no_nan", "xdivy", "xlogy", "xlog1py"])
def test_quotients_and_logs_follow_divide(name):
    for x, y in PAIRS:
        assert getattr(nonan, name)(x, y).dtype == np.divide(x, y).dtype, (x, y)


def test_products_follow_multiply():
    for x, y in PAIRS:
        assert_same_bits(nonan.mul_no_nan(x, y), np.multiply(x, y))


@pytest.mark.parametrize("name", ["complex_div", "complex_div_smith"])
def test_complex_division_is_always_complex(name):
    for x, y in PAIRS:
        assert getattr(nonan, name)(x, y).dtype == as_complex(np.divide(x, y).dtype), (x, y)


def test_parts_are_real_and_give_the_dtype_of_complex_div():
    for x, y in PAIRS:
        if np.iscomplexobj(x) or np.iscomplexobj(y):
            with pytest.raises(TypeError, match="complex_from_parts"):
                nonan.complex_from_parts(x, y)
        else:
            assert_same_bits(nonan.complex_from_parts(x, y), nonan.complex_div(x, y) * (1 + 1j))


def test_div_or_promotes_the_quotient_with_the_fill():
    for (x, y), fill in itertools.product(PAIRS, OPERANDS):
        assert nonan.div_or(x, y, fill).dtype == (np.divide(x, y) + fill).dtype, (x, y, fill)


def test_div_or_divides_in_the_promoted_dtype():
    assert_same_bits(nonan.div_or(np.float16(1), np.float16(3), np.float64(0)), np.float64(1 / 3))


def test_one_operand_follows_its_reciprocal():
    for x in OPERANDS:
        dtype = np.divide(1, x).dtype
        assert nonan.reciprocal_no_nan(x).dtype == dtype, x
        assert nonan.complex_abs(x).dtype == np.finfo(as_complex(dtype)).dtype, x


@pytest.mark.parametrize("name", ["div_no_nan", "xdivy"])
def test_int64_operands_are_rounded_to_float64_first(name, simd_level):
    rng, limits = np.random.default_rng(8), np.iinfo(np.int64)
    x, y = rng.integers(limits.min, limits.max, (2, 200_001)) >> rng.integers(0, 64, (2, 200_001))
    x[:4] = y[4:8] = limits.min, limits.max, 2**53 + 1, -(2**54) - 2
    function = getattr(nonan, name)
    expected = function(x.astype(float), y.astype(float))
    assert_same_bits(function(x, y), expected)
    assert_same_bits(function(x[::-3], y[::-3]), expected[::-3])
    assert_same_bits(function(x, y, out=x.view(float)), expected)


def test_python_integers_need_not_fit_the_other_operand():
    assert_same_bits(nonan.div_no_nan(np.uint8([250]), -1000), [-0.25])
    assert_same_bits(nonan.div_no_nan(np.float32([2.0**70]), 2**70), np.float32([1]))
    with pytest.raises(OverflowError, match="out of bounds for uint8"):
        nonan.mul_no_nan(np.uint8([1]), 1000)


@pytest.mark.parametrize("dtype", FLOATING, ids=str)
def test_dtype_chooses_the_loop(dtype):
    x, y = np.int8([1, 1]), np.int8([4, 0])
    assert_same_bits(nonan.div_no_nan(x, y, dtype=dtype), np.array([0.25, 0], dtype))
    assert_same_bits(nonan.xdivy(y, x, signature=(dtype,) * 3), np.array([4, 0], dtype))


def test_dtype_of_complex_abs_names_the_result():
    assert_same_bits(nonan.complex_abs([3 + 4j], dtype=np.float32), np.float32([5]))


@pytest.mark.parametrize(("name", "dtype"), [("div_no_nan", int), ("complex_div", float)])
def test_a_dtype_that_the_function_cannot_give_is_refused(name, dtype):
    with pytest.raises(TypeError, match=name):
        getattr(nonan, name)([1], [2], dtype=dtype)


def test_casting_is_checked():
    x = np.ones(2)
    with pytest.raises(TypeError, match="Cannot cast"):
        nonan.div_no_nan(x, x, dtype=np.float32, casting="safe")
    out = np.zeros(2, int)
    assert_same_bits(nonan.div_no_nan([7, 1], [2, 0], out=out, casting="unsafe"), [3, 0])


@pytest.mark.parametrize("op", OPS.values(), ids=str)
@pytest.mark.parametrize("dtype", ["g", "G", "O", "U1", "S1", "T", "M8[s]", "m8[s]", "V8"])
def test_other_dtypes_are_refused(op, dtype):
    bad, out = np.zeros(2, dtype), np.full(2, 7, complex)
    for position in range(op.arity):
        operands = [bad if i == position else np.ones(2) for i in range(op.arity)]
        with pytest.raises(TypeError, match=op.name):
            op.ufunc(*operands, out=out)
    assert (out == 7).all()


def test_bfloat16_works_when_imported_later():
    output = run_python(f"""
        import sys, numpy as np, nonan
        assert "ml_dtypes" not in sys.modules
        import ml_dtypes
        x = np.array([8, 2, 2], ml_dtypes.{BFLOAT16})
        print(nonan.div_no_nan.reduce(x), nonan.xdivy(x, x, signature=(x.dtype,) * 3).dtype)
    """)
    assert output == "2 bfloat16"
