"""`zeros`, `ones`, `full` and `empty`."""

import nonan.gpu
import numpy as np
import pytest
from gpu.support import ALL_DTYPES
from nonan.gpu import _storage, asarray, empty, full, ones, zeros
from nonan.testing import assert_same_bits

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("dtype", [*ALL_DTYPES, None], ids=str)
def test_they_give_numpys_arrays_without_an_upload(dtype, monkeypatch):
    monkeypatch.delattr(_storage, "upload")
    for shape in (), 0, 19, [2, 3], np.int8(2), np.array([3, 0, 2]):
        assert_same_bits(zeros(shape, dtype).numpy(), np.zeros(shape, dtype))
        assert_same_bits(ones(shape, dtype).numpy(), np.ones(shape, dtype))
        assert_same_bits(full(shape, 2.5, dtype).numpy(), np.full(shape, 2.5, dtype))
        made, expected = empty(shape, dtype), np.empty(shape, dtype)
        assert (made.shape, made.dtype) == (expected.shape, expected.dtype)


@pytest.mark.parametrize("value", [True, 7, -0.0, np.nan, 1j, np.float16(3), [1, 2, 3], [[1], [2]]])
def test_the_fill_value_sets_the_dtype_and_is_broadcast(value):
    for given in value, asarray(value):
        assert full((2, 3), given).numpy().tobytes() == np.full((2, 3), value).tobytes()
        assert_same_bits(full((2, 3), given, "complex64").numpy(), np.full((2, 3), value, "F"))


def test_the_byte_order_is_native():
    assert_same_bits(ones(2, ">i4").numpy(), np.ones(2, "int32"))


def test_no_axes_give_an_array_rather_than_a_scalar():
    x = alias = zeros(())
    x += 1
    assert alias.item() == 1


@pytest.mark.parametrize("name", ["empty", "zeros", "ones"])
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((-1,), ValueError, "negative"),
        (((2, 2.0),), TypeError, "sequence of integers"),
        ((None,), TypeError, "sequence of integers"),
        ((True,), TypeError, "sequence of integers"),
        (("",), TypeError, "sequence of integers"),
        (((1,) * 65,), ValueError, "dimension"),
        ((1 << 70,), ValueError, "dimension"),
        (((1 << 30, 1 << 30),), MemoryError, "cannot allocate"),
        ((2, object), TypeError, "dtype object is not supported"),
        ((2, "U3"), TypeError, "not supported"),
    ],
)
def test_bad_shapes_and_dtypes(name, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(nonan.gpu, name)(*arguments)


def test_bad_fill_values():
    with pytest.raises(ValueError, match="broadcast"):
        full(2, [1, 2, 3])
    with pytest.raises(OverflowError, match="300"):
        full(2, 300, "uint8")
    with pytest.raises(TypeError, match="not supported"):
        full(2, None)
    with pytest.raises(TypeError, match="mask"):
        full(2, np.ma.masked)
