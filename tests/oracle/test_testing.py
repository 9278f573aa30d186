"""`nonan.testing` finds what it says it finds."""

import nonan
import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from nonan.testing import assert_same_bits, operands
from ops_table import FLOATING


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        ([0.0], [-0.0], "1 of 1 elements differ"),
        (1.0, np.nextafter(1.0, 2), "1.0, not 1.0000000000000002"),
        ([np.nan], [np.inf], "differ"),
        ([complex(np.nan, 1)], [complex(np.nan, 2)], "differ"),
        ([1, 2], [1, 3], r"at \(1,\)"),
        (np.float32([1]), [1.0], "dtype is float32"),
        ([1.0, 1.0], [1.0], "shape is"),
    ],
)
def test_differences_are_reported(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("dtype", FLOATING, ids=str)
def test_all_nans_are_alike(dtype):
    every_bit_set = np.full(dtype.itemsize, 255, np.uint8).view(dtype)
    plain = np.array([complex(np.nan, np.nan) if dtype.kind == "c" else np.nan], dtype)
    assert_same_bits(every_bit_set, plain)


def test_byte_order_is_ignored():
    assert_same_bits(np.array([1.5, -0.0], ">f4"), np.array([1.5, -0.0], "<f4"))


@given(operands(np.complex64, count=3))
def test_operands_broadcast(arrays):
    assert [array.dtype.type for array in arrays] == [np.complex64] * 3
    assert np.broadcast(*arrays).size <= 80


WANTED = {
    "empty": lambda x, y: x.size == 0,
    "0-d": lambda x, y: x.ndim == 0 < y.ndim,
    "unaligned": lambda x, y: not x.flags.aligned,
    "swapped": lambda x, y: not x.dtype.isnative,
    "reversed": lambda x, y: x.size > 1 and x.strides[-1] < 0,
    "NaN": lambda x, y: np.isnan(x).any(),
    "subnormal": lambda x, y: ((abs(y) > 0) & (abs(y) < 1e-38)).any(),
}


@pytest.mark.parametrize("kind", WANTED)
def test_operands_include(kind):
    search = settings(max_examples=1000, phases=[Phase.generate])
    with np.errstate(all="ignore"):
        found = find(operands(np.float32), lambda arrays: WANTED[kind](*arrays), settings=search)
        assert WANTED[kind](*found)


def test_operands_expose_a_quotient_that_is_rounded_twice():
    def differs(arrays):
        x, y = (array.astype(np.complex128) for array in arrays)
        twice, once = nonan.complex_div(x, y).astype(np.complex64), nonan.complex_div(*arrays)
        return np.any((twice != once) & np.isfinite(once))

    search = settings(max_examples=3000, phases=[Phase.generate])
    with np.errstate(all="ignore"):
        assert differs(find(operands(np.complex64), differs, settings=search))


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="object"):
        operands(object)
    with pytest.raises(ValueError, match="count"):
        operands(np.float32, count=0)
