"""The ufuncs on pandas: labels and dtypes survive, and what is missing stays so."""

import nonan
import numpy as np
import pytest
from ecosystem.labelled import random_pandas
from ecosystem.support import columns, every_op
from nonan.testing import assert_same_bits

pd = pytest.importorskip("pandas")
assert_series_equal = pd.testing.assert_series_equal
assert_frame_equal = pd.testing.assert_frame_equal


@every_op
@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
def test_series_keep_their_labels(op, dtype):
    arrays, index = columns(op, dtype), list("abcdef")
    result = op.ufunc(*(pd.Series(array, index, name="n") for array in arrays))
    assert_series_equal(result, pd.Series(op.ufunc(*arrays), index, name="n"), check_exact=True)


@every_op
def test_frames_keep_their_labels(op):
    arrays = [array.reshape(3, 2) for array in columns(op)]
    labels = {"index": list("abc"), "columns": list("uv")}
    result = op.ufunc(*(pd.DataFrame(array, **labels) for array in arrays))
    assert_frame_equal(result, pd.DataFrame(op.ufunc(*arrays), **labels), check_exact=True)


def test_operands_are_aligned_and_an_absent_label_is_missing():
    result = nonan.div_no_nan(pd.Series({"a": 1, "b": 2}), pd.Series({"c": 0, "b": 4}))
    assert_series_equal(result, pd.Series({"a": np.nan, "b": 0.5, "c": np.nan}))
    x, y = pd.DataFrame({"u": [1], "v": [2]}), pd.DataFrame({"v": [0], "u": [4]})
    assert_frame_equal(nonan.div_no_nan(x, y), pd.DataFrame({"u": [0.25], "v": [0.0]}))


@every_op
@pytest.mark.parametrize("dtype", ["Int64", "Float32", "Float64", "float64[pyarrow]"])
def test_a_missing_value_stays_missing(op, dtype):
    arrays = columns(op, dtype.lower().removesuffix("[pyarrow]"))
    expected = op.ufunc(*arrays)
    for position in range(op.arity):
        series = [pd.Series(array, dtype=dtype) for array in arrays]
        series[position][0] = pd.NA
        result = op.ufunc(*series)
        assert pd.isna(result[0])
        assert_same_bits(result[3:].to_numpy(expected.dtype), expected[3:])


def test_a_nullable_mask():
    x = pd.Series([2**60 + 1, 5, 6], dtype="Int64")
    result = nonan.mul_no_nan(x, pd.Series([True, False, None], dtype="boolean"))
    assert_series_equal(result, pd.Series([2**60 + 1, 0, None], dtype="Int64"), check_exact=True)


@pytest.mark.parametrize("dtype", ["Float64", "Int8", "double[pyarrow]", "int64[pyarrow]"])
def test_a_guard_does_not_win_over_a_null_whatever_stores_it(dtype):
    x, y = pd.Series([None, None, 2, 3], dtype=dtype), pd.Series([0, 1, 4, 0], dtype=dtype)
    expected = (x / y).mask([False, False, False, True], 0)
    assert_series_equal(nonan.div_no_nan(x, y), expected)
    assert_frame_equal(nonan.div_no_nan(x.to_frame(), y.to_frame()), expected.to_frame())
    assert nonan.div_no_nan(x.array, y.array).equals(expected.array)
    assert nonan.div_no_nan(y, pd.NA).isna().all()
    with pytest.raises(TypeError, match="cannot keep a missing value beside out="):
        nonan.div_no_nan(x, y, out=np.empty(4))


def test_a_series_lies_along_the_columns_of_a_frame():
    frame = pd.DataFrame({"u": [1.0, 2.0], "v": [3.0, 0.0]})
    got = nonan.div_no_nan(frame, pd.Series({"v": 0, "u": 4}))
    assert_frame_equal(got, pd.DataFrame({"u": [0.25, 0.5], "v": [0.0, 0.0]}))
    series = pd.Series([4.0, 0.0])
    with pytest.raises(ValueError, match="has the labels of its rows") as raised:
        nonan.div_no_nan(frame, series)
    advised = eval(f"nonan.{str(raised.value).rpartition('write ')[2]}")
    assert_frame_equal(advised, pd.DataFrame({"u": [0.25, 0.0], "v": [0.75, 0.0]}))


def test_each_column_keeps_its_own_dtype():
    frame = pd.DataFrame({"id": [2**53 + 1], "v": np.float32([0.5]), "n": pd.array([None], "Int8")})
    assert_frame_equal(nonan.mul_no_nan(frame, 1), frame, check_exact=True)
    assert_frame_equal(nonan.mul_no_nan(frame[["v"]], 1), frame[["v"]])
    with pytest.raises(TypeError, match="div_no_nan cannot compute with a column of dtype"):
        nonan.div_no_nan(frame.assign(name="a"), 1)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("seed", range(150))
def test_random_operands_are_aligned_as_by_an_operator(seed):
    """With no zeros, the guarded quotient is pandas' own."""
    rng = np.random.default_rng(seed)
    x, y = random_pandas(rng, 2, values=[1, 2, 3, 5, 8], kinds="iuf")
    got, expected = nonan.div_no_nan(x, y), x / y
    assert type(got) is type(expected)
    assert all(a.equals(b) for a, b in zip(got.axes, expected.axes, strict=True))
    got, expected = (
        it.astype("Float64").to_numpy(float, na_value=np.nan) for it in (got, expected)
    )
    np.testing.assert_allclose(got, expected, 1e-7)


def test_a_missing_fill_marks_where_the_divisor_is_zero():
    x, y = pd.Series([1.0, 2]), pd.Series([0, 2])
    assert nonan.div_or(x, y, pd.NA).tolist() == [pd.NA, 1]
    assert nonan.div_or(x.to_frame(), y.to_frame(), pd.NA)[0].tolist() == [pd.NA, 1]


@pytest.mark.parametrize("columns", [[0, 1], ["u", "v"]])
def test_a_series_of_some_of_the_rows_is_refused_too(columns):
    frame = pd.DataFrame(np.ones((4, 2)), columns=columns)
    for series in frame.sum(axis=1), frame.sum(axis=1)[:0:-1]:
        with pytest.raises(ValueError, match="has the labels of its rows"):
            nonan.div_no_nan(frame, series)
