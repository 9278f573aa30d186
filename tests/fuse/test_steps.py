"""Each element-wise step gives the bits of that op run alone."""

import itertools
import warnings

import nonan
import numpy as np
import pytest
from fuse.formulas import PLAIN
from fuse.support import hard_values, unfused, whole_numbers
from nonan.testing import assert_same_bits
from nonan.testing._strategy import LAYOUTS
from ops_table import FLOATING, INTEGER, OPS_AND_DTYPES

ALL_DTYPES = (np.dtype(bool), *INTEGER, *FLOATING)


@pytest.mark.parametrize(("op", "dtype"), OPS_AND_DTYPES, ids=str)
def test_our_functions(op, dtype):
    arrays = hard_values(dtype, 2501, op.arity)
    assert_same_bits(nonan.fuse(op.ufunc)(*arrays), op.ufunc(*arrays))


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_plain_ops(dtype, simd_level):
    x, y = hard_values(dtype, 2501)
    for ufunc in PLAIN:
        operands = (x, y)[: ufunc.nin]
        if dtype.kind == "c" and ufunc in (np.minimum, np.maximum):
            with pytest.raises(TypeError, match="not defined for complex"):
                nonan.fuse(ufunc)(*operands)
            continue
        try:
            expected = unfused(ufunc, *operands)
        except TypeError:
            with pytest.raises(TypeError, match=ufunc.__name__):
                nonan.fuse(ufunc)(*operands)
        else:
            assert_same_bits(nonan.fuse(ufunc)(*operands), expected)
    one, mask = y[:1], hard_values(bool, 2501)[0]
    for operands in itertools.product([mask, mask[:1], ~mask[:1]], [x, x[:1]], [y, one]):
        assert_same_bits(nonan.fuse(np.where)(*operands), np.where(*operands))
    for part in np.real, np.imag:
        assert_same_bits(nonan.fuse(part)(x), part(x))


@pytest.mark.parametrize("source", ALL_DTYPES, ids=str)
def test_casts(source, simd_level):
    (values,) = hard_values(source, 3001, 1)
    for target in ALL_DTYPES:
        x = values
        with warnings.catch_warnings(action="ignore"):
            if source in FLOATING and target in INTEGER:
                # Out of range, what NumPy gives depends on the machine.
                limits, real = np.iinfo(target), x.real.astype(float)
                x = x[(real > limits.min - 1.0) & (real < limits.max + 1.0)]
            expected = x.astype(target)
        assert_same_bits(nonan.fuse(np.astype)(x, target), expected)


def test_a_cast_to_float16_rounds_once():
    tie = 1 + 2.0**-11
    x = np.array([tie, tie + 2.0**-40, tie - 2.0**-40, 65520 - 1e-9, 2.0**-25 * (1 + 2.0**-40)])
    assert_same_bits(nonan.fuse(np.astype)(x, "float16"), x.astype("float16"))


def test_a_result_may_be_byte_swapped():
    x = whole_numbers(9, ">i2")
    got = nonan.fuse(np.astype)(x, ">c8")
    assert (got.dtype.str, got.tobytes()) == (">c8", x.astype(">c8").tobytes())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
def test_layouts_and_broadcasts_across_tiles_and_blocks(layout, dtype):
    formula = lambda x, y: x - y  # noqa: E731
    for shape in (9001, 3), (700, 50), (3, 33_000), (41, 7, 130), (300, 40, 2, 2):
        x = LAYOUTS[layout](whole_numbers(shape, dtype))
        for kept in itertools.product([False, True], repeat=len(shape)):
            y = whole_numbers(
                [n if keep else 1 for n, keep in zip(shape, kept, strict=True)], dtype
            )
            assert_same_bits(nonan.fuse(formula)(x, y), formula(x, y))


def test_results_follow_the_order_of_the_inputs():
    x = whole_numbers((4, 5, 6)).transpose(2, 0, 1)
    formula = lambda x: (x + 1, x.sum(1), x.sum(0, keepdims=True) * 2)  # noqa: E731
    for got, expected in zip(nonan.fuse(formula)(x), formula(x), strict=True):
        assert_same_bits(got, expected)
        assert got.squeeze().strides == expected.squeeze().strides


def test_nothing_warns_about_a_value():
    formula = nonan.fuse(lambda x: (1 / x, np.log(x - 1), np.exp(x * 1e3), np.sqrt(-x).mean()))
    with np.errstate(all="raise"):
        quotient, *_ = formula(np.array([0.0, 1, np.inf]))
        assert_same_bits(quotient + 0, [np.inf, 1, 0])


def test_integers_compare_exactly():
    x, y = np.array([-1, 2**62]), np.array([2**64 - 1, 2**62], "uint64")
    formula = lambda x, y: (x < y, x == y, x < 2**70, y > -1)  # noqa: E731
    assert_same_bits(nonan.fuse(formula)(x, y), formula(x, y))


@pytest.mark.parametrize("integer", [-3, 70_000, 2**70])
def test_where_treats_an_integer_that_does_not_fit_as_numpy_does(integer):
    def outcome(function):
        try:
            return repr(function(np.array([True, False]), np.uint16([1, 2]), integer))
        except OverflowError:
            return "refused"

    assert outcome(nonan.fuse(np.where)) == outcome(np.where)
