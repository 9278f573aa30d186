"""pandas: labels and nullable dtypes survive, and its limits have a way round."""

import nonan
import numpy as np
import pytest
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


def test_operands_are_aligned_and_the_guard_wins_over_a_missing_label():
    result = nonan.div_no_nan(pd.Series({"a": 1, "b": 2}), pd.Series({"c": 0, "b": 4}))
    assert_series_equal(result, pd.Series({"a": np.nan, "b": 0.5, "c": 0.0}))
    x, y = pd.DataFrame({"u": [1], "v": [2]}), pd.DataFrame({"v": [0], "u": [4]})
    assert_frame_equal(nonan.div_no_nan(x, y), pd.DataFrame({"u": [0.25], "v": [0.0]}))


@every_op
@pytest.mark.parametrize("dtype", ["Int64", "Float32", "Float64"])
def test_a_missing_value_stays_missing(op, dtype):
    arrays = columns(op, dtype.lower())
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


def test_an_arrow_null_reaches_the_guard_as_nan():
    pytest.importorskip("pyarrow")
    x = pd.Series([None, None, 2], dtype="float64[pyarrow]")
    y = pd.Series([0, 1, 4], dtype="float64[pyarrow]")
    assert nonan.div_no_nan(x, y).isna().tolist() == [False, True, False]
    assert nonan.div_no_nan(x.astype("Float64"), y.astype("Float64")).tolist()[0] is pd.NA


def test_a_frame_with_a_series():
    frame, totals = pd.DataFrame({"u": [1.0, 2.0], "v": [3.0, 0.0]}), pd.Series([4.0, 0.0])
    with pytest.raises(NotImplementedError, match="mixed DataFrame and Series"):
        nonan.div_no_nan(frame, totals)
    result = frame.apply(lambda column: nonan.div_no_nan(column, totals))
    assert_frame_equal(result, pd.DataFrame({"u": [0.25, 0.0], "v": [0.75, 0.0]}))


@pytest.mark.parametrize("dtypes", ["Float64", {"u": float, "v": bool}], ids=str)
def test_a_frame_that_pandas_turns_into_objects(dtypes):
    frame = pd.DataFrame({"u": [None, 2.0], "v": [1.0, 0.0]}).astype(dtypes)
    with pytest.raises(TypeError, match="ObjectDType"):
        nonan.div_no_nan(frame, frame)
    expected = pd.DataFrame({"u": [None, 1.0], "v": [1.0, 0.0]})
    result = frame.combine(frame, nonan.div_no_nan)
    assert_frame_equal(result.astype(float), expected)


def test_a_frame_makes_a_python_scalar_strong():
    frame = pd.DataFrame({"u": np.float32([1, 2])})
    assert nonan.div_no_nan(frame, 3).dtypes["u"] == np.float64
    assert nonan.div_no_nan(frame, np.float32(3)).dtypes["u"] == np.float32
