"""Integer-array indexing and joining in formulas on the CPU."""

import tracemalloc
from functools import partial

import ml_dtypes
import nonan
import numpy as np
import pytest
from fuse import indexing
from fuse.indexing import BODIES, CORNERS, MISTAKES, I, X, assert_same, numbered
from fuse.support import new_plans


def test_random_keys():
    for seed in range(400):
        shape, key = indexing.random_key(np.random.default_rng(seed))
        x = numbered(shape) if seed % 3 else numbered(shape[::-1], "int16").T
        body, arrays = indexing.with_arrays_as_arguments(key)
        got = nonan.fuse(body)(x, *arrays)
        assert_same(got, x[key])
        assert type(got) is type(x[key]) or not got.shape
        assert not np.shares_memory(got, x)
        assert_same(nonan.fuse(lambda x, key=key: (x + 1)[key] * 2)(x), (x + 1)[key] * 2)


@pytest.mark.parametrize("body", [*(partial(it, np) for it in BODIES.values()), *CORNERS])
def test_functions(body):
    assert_same(nonan.fuse(body)(X, I), body(X, I))


@pytest.mark.parametrize("dtype", ["?", "uint8", ">f4", "complex64", ml_dtypes.bfloat16])
def test_dtypes(dtype):
    def body(x, i):
        return x[i], x[i, i], np.stack([x, x]), np.pad(x, 1, constant_values=3)[:, i]

    x, i = X.astype(dtype), I.astype(">i2")
    for got, expected in zip(nonan.fuse(body)(x, i), body(x, i), strict=True):
        assert_same(got, expected)


@pytest.mark.parametrize("body", MISTAKES)
def test_mistakes_raise_what_numpy_does(body):
    with pytest.raises(indexing.error_of(body)):
        nonan.fuse(body)(X, I)


def test_an_index_out_of_range_is_named():
    with pytest.raises(IndexError, match="index -6 is out of bounds for an axis with size 5"):
        nonan.fuse(lambda x, i: x[:, i])(X, [0, -6])
    with pytest.raises(IndexError, match=f"index {2**64 - 1} is"):
        nonan.fuse(lambda x, i: x[i])(X, np.uint64([2**64 - 1]))


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (lambda x, i: x[[True, False, True, True]], "a mask as an index.*np.where"),
        (lambda x, i: x[i[0], True], "a mask as an index.*np.where"),
        (lambda x, i: x[[i[0], i[1]]], "use np.stack"),
        (lambda x, i: X[i], "pass that array as an argument"),
        (lambda x, i: np.take(X, i), "pass that array as an argument"),
        (lambda x, i: x[np.ma.array([1])], "MaskedArray"),
        (lambda x, i: np.stack([x, np.ma.array(X)]), "MaskedArray"),
        (lambda x, i: np.broadcast_to(x * 2, (4, 5)).__iadd__(1), "cannot write"),
    ],
)
def test_refusals(body, advice):
    with pytest.raises(TypeError, match=advice):
        nonan.fuse(body)(X, I)


def test_results_are_new_values_that_may_be_written():
    def body(x, i):
        y = x * 2
        parts = y[i], y[i[0], i[1]], np.concatenate([y]), np.pad(y, 0), y.take(1, 0)
        y += 1
        for part in parts:
            part += 3
        return *parts, y

    for got, expected in zip(nonan.fuse(body)(X, I), body(X, I), strict=True):
        assert_same(got, expected)


def test_new_indices_and_new_lengths_make_no_new_plan():
    def body(x, i):
        rows = np.concatenate([x[i], np.pad(x[:, [2, 0]], ((0, 0), (1, 0)))])
        return rows, np.take_along_axis(x, i[:, None], 0), np.stack([x, x]), np.pad(i, 1, "wrap")

    with new_plans() as made:
        for n in range(10, 20):
            x, i = numbered((n, 3)), np.random.default_rng(n).integers(-n, n, 3 * n)
            for got, expected in zip(nonan.fuse(body)(x, i), body(x, i), strict=True):
                assert_same(got, expected)
        assert len(made) == 1


def test_a_few_rows_of_a_strided_table_copy_no_more():
    table, formula = np.ones((2000, 500))[:, ::2], nonan.fuse(lambda x, i: x[i])
    formula(table, I)
    tracemalloc.start()
    try:
        formula(table, I)
        assert tracemalloc.get_traced_memory()[1] < table.nbytes / 20
    finally:
        tracemalloc.stop()


def test_explain_names_the_calls():
    text = nonan.fuse(lambda x, i: np.concatenate([x[i], x])).explain(X, I[0])
    assert "along=(0,)" in text
    assert "axis=0" in text


def test_dask_joins_but_does_not_gather():
    da = pytest.importorskip("dask.array")
    lazy = da.from_array(X, 2)
    for name in ("concatenate", "stack", "pad"):
        body = partial(BODIES[name], np)
        assert_same(nonan.fuse(body)(lazy, I).compute(), body(X, I))
    with pytest.raises(TypeError, match="cannot move elements between chunks"):
        nonan.fuse(lambda x, i: x[i])(lazy, I)
