"""polars, which picks the result's dtype itself from the order of `ufunc.types`."""

import itertools

import nonan
import numpy as np
import pytest
from ecosystem.support import columns
from nonan.testing import assert_same_bits
from ops_table import INTEGER, OPS

pl = pytest.importorskip("polars")

COMPLEX_RESULT = {"complex_div": 0.5, "complex_div_smith": 0.5, "complex_from_parts": 1 + 2j}
real_ops = pytest.mark.parametrize(
    "op", [op for op in OPS.values() if op.name not in COMPLEX_RESULT], ids=str
)


@real_ops
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64", "float32", "float64"])
def test_series_and_lazy_expressions_give_numpys_result(op, dtype):
    arrays = columns(op, dtype)
    frame = pl.DataFrame(dict(zip("xyz", arrays, strict=False)))
    lazy = frame.lazy().select(op.ufunc(*map(pl.col, frame.columns)))
    for result in op.ufunc(*frame), lazy.collect().to_series():
        assert result.name == "x"
        assert_same_bits(result.to_numpy(), op.ufunc(*arrays))


@real_ops
def test_a_null_stays_null(op):
    arrays = columns(op)
    for position in range(op.arity):
        series = [pl.Series(array) for array in arrays]
        series[position][0] = None
        result = op.ufunc(*series)
        assert result[0] is None
        assert_same_bits(result[1:].to_numpy(), op.ufunc(*arrays)[1:])


def test_integer_products_lose_no_bits():
    for first, second in itertools.product(INTEGER, repeat=2):
        x, y = np.array([np.iinfo(first).max, 3], first), np.array([1, 0], second)
        assert_same_bits(nonan.mul_no_nan(pl.Series(x), pl.Series(y)).to_numpy(), x * y)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_narrow_integers_are_divided_in_float32_unless_told(dtype):
    x, y = pl.Series(np.array([1, 1], dtype)), pl.Series(np.array([3, 0], dtype))
    assert_same_bits(nonan.div_no_nan(x, y).to_numpy(), np.float32([1 / 3, 0]))
    assert_same_bits(nonan.div_no_nan(x, y, dtype=np.float64).to_numpy(), [1 / 3, 0.0])


def test_a_boolean_must_be_cast():
    x, mask = pl.Series(np.float32([2, np.nan])), pl.Series([True, False])
    with pytest.raises(TypeError, match="ObjectDType"):
        nonan.mul_no_nan(x, mask)
    assert_same_bits(nonan.mul_no_nan(x, mask.cast(pl.UInt8)).to_numpy(), np.float32([2, 0]))


@pytest.mark.parametrize("name", COMPLEX_RESULT)
def test_there_is_no_complex_column(name):
    x = pl.Series([1.0, 2.0])
    with pytest.raises(TypeError, match=name):
        getattr(nonan, name)(x, x)
    assert_same_bits(getattr(nonan, name)(x.to_numpy(), 2)[0], complex(COMPLEX_RESULT[name]))
