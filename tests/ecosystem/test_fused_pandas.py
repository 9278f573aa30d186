"""A fused function on pandas' objects returns what its body does."""

import pickle
import tracemalloc
from functools import partial

import nonan
import numpy as np
import pytest
from ecosystem.labelled import (
    PANDAS_STEPS,
    assert_as_the_body,
    assert_close,
    checked_call,
    random_body,
    random_pandas,
)
from hypothesis import settings

pd = pytest.importorskip("pandas")


def assert_same(got, expected):
    if isinstance(expected, pd.Series | pd.DataFrame):
        compare = pd.testing.assert_series_equal if got.ndim == 1 else pd.testing.assert_frame_equal
        compare(got, expected, rtol=1e-6)
        assert got.attrs == expected.attrs
    else:
        assert_close(got, expected)


@pytest.mark.hypothesis
@pytest.mark.parametrize("seed", range(15 * settings().max_examples))
@pytest.mark.sweep(2)
def test_random_bodies(seed):
    rng = np.random.default_rng(seed)
    operands = random_pandas(rng, 3)
    operands[0].attrs["source"] = "survey"
    assert_as_the_body(random_body(rng, PANDAS_STEPS, operands), operands, assert_same)


check = partial(checked_call, assert_same)


def test_a_nan_among_nullable_numbers_is_missing():
    assert check(lambda x: x / x, pd.Series([0, 1], dtype="Float64")).isna().tolist() == [1, 0]


def test_each_column_keeps_its_dtype():
    assert check(lambda d: d + 0, pd.DataFrame({"id": [2**53 + 1], "v": [0.5]})).id[0] == 2**53 + 1
    assert check(lambda d: ~d, pd.DataFrame({"a": [True], "n": [1]})).a.tolist() == [False]
    true, unknown = (pd.Series([it], dtype="boolean") for it in (True, None))
    assert check(lambda a, b: a | b, true, unknown).tolist() == [True]
    assert check(lambda x: x * 2, pd.Series([1], dtype="int32[pyarrow]")).dtype == "int64[pyarrow]"


def test_writes_inside_the_body_act_as_they_do_unfused():
    def body(frame):
        frame = frame * 1
        before = frame["u"] + 1
        frame.loc[0, "u"] = 9
        frame["w"] = frame["u"] * before
        frame += 1
        return frame

    check(body, pd.DataFrame({"u": [1.0, 2], "v": [3.0, 4]}))


def test_what_leaves_by_another_way_is_pandas_own():
    kept, x = [], pd.Series([1.0, 2])
    nonan.fuse(lambda x: kept.append(x * 2))(x)
    assert type(kept[0]) is pd.Series and b"nonan" not in pickle.dumps(kept[0])
    assert_same(kept[0], x * 2)


def test_the_steps_are_fused():
    frame = pd.DataFrame({"a": np.ones(2**20), "b": np.ones(2**20), "name": "x"})
    score = nonan.fuse(lambda d: nonan.div_no_nan((d.a - 3) * (d["b"] + 1), (d.a + 1) * (d.b + 1)))
    score(frame)
    tracemalloc.start()
    got, peak = score(frame), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (got == -1).all() and peak < 1.1 * got.nbytes
