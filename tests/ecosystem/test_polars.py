"""The ufuncs on polars: NumPy's values and dtypes, and null where an operand is."""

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
def test_narrow_integers_are_divided_as_numpy_and_polars_do(dtype):
    x, y = pl.Series(np.array([1, 1], dtype)), pl.Series(np.array([3, 0], dtype))
    assert_same_bits(nonan.div_no_nan(x, y).to_numpy(), [1 / 3, 0.0])


def test_a_boolean_mask():
    frame = pl.DataFrame({"x": np.float32([2, np.nan, 1]), "mask": [True, False, None]})
    lazy = frame.lazy().select(nonan.mul_no_nan(pl.col("x"), pl.col("mask")))
    assert lazy.collect_schema() == {"x": pl.Float32}
    for got in nonan.mul_no_nan(*frame), lazy.collect()["x"]:
        assert (got.to_list(), got.dtype) == ([2, 0, None], pl.Float32)


def test_an_expression_of_several_columns_gives_one_for_each():
    frame = pl.DataFrame({"a": [1, 2], "b": [3, None], "total": [4, 0], "key": [0, 1]})
    for several in pl.col("a", "b"), pl.exclude("total", "key"), pl.col("^[ab]$"):
        got = frame.select(nonan.div_no_nan(several, pl.col("total")))
        assert got.to_dict(as_series=False) == {"a": [0.25, 0], "b": [0.75, None]}
    share = nonan.div_no_nan(pl.col("a"), pl.col("total").sum())
    assert frame.select(share)["a"].to_list() == [0.25, 0.5]
    assert frame.select(share.over("key"))["a"].to_list() == [0.25, 0]
    ratio = nonan.div_no_nan(pl.col("a").sum(), pl.col("total").sum())
    assert frame.group_by("key").agg(ratio).sort("key")["a"].to_list() == [0.25, 0]


def test_a_frame_is_refused_with_advice_that_works():
    frame = pl.DataFrame({"a": [1, None]})
    with pytest.raises(TypeError, match=r"it.select\(div_no_nan\(pl.all\(\), ...\)\)"):
        nonan.div_no_nan(frame, 0)
    assert frame.select(nonan.div_no_nan(pl.all(), 0))["a"].to_list() == [0, None]


@pytest.mark.parametrize("name", COMPLEX_RESULT)
def test_there_is_no_complex_column(name):
    x = pl.Series([1.0, 2.0])
    with pytest.raises(TypeError, match=name):
        getattr(nonan, name)(x, x)
    assert_same_bits(getattr(nonan, name)(x.to_numpy(), 2)[0], complex(COMPLEX_RESULT[name]))


@pytest.mark.parametrize("fill", [None, pl.lit(None)], ids=["None", "literal"])
def test_a_null_fill_marks_where_the_divisor_is_zero(fill):
    frame = pl.DataFrame({"a": [1, 2], "b": [0, 2]})
    assert frame.select(nonan.div_or(pl.col("a"), pl.col("b"), fill))["a"].to_list() == [None, 1]


def test_the_error_of_an_expression_names_its_cause():
    frame = pl.DataFrame({"a": [1, 2]})
    with pytest.raises(TypeError, match=r"dtype Decimal.*cast\(pl.Float64\)"):
        frame.select(nonan.div_no_nan(pl.col("a").cast(pl.Decimal(9, 2)), 2))
    with pytest.raises(TypeError, match=r"pass pl.col\('a'\)"):
        nonan.div_no_nan(pl.col("a"), "a")
    with pytest.raises(OverflowError, match="1000"):
        frame.select(nonan.mul_no_nan(pl.col("a").cast(pl.Int8), 1000))
