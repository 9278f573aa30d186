"""The ready-made reductions on dask arrays."""

import nonan
import numpy as np
import pytest
from fuse.support import assert_sum_within_bound, whole_numbers
from fuse.test_reductions import CASES
from nonan.testing import assert_same_bits
from processes import run_python

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")


@pytest.mark.parametrize(("function", "operands", "expected"), CASES)
def test_hard_cases(function, operands, expected):
    first = np.asarray(operands[0])
    lazy = function(da.from_array(first, max(first.size // 7, 1)), *operands[1:])
    assert (lazy.shape, lazy.dtype) == (np.shape(expected), np.asarray(expected).dtype)
    assert_same_bits(lazy.compute(), expected)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
@pytest.mark.parametrize("keepdims", [False, True])
def test_axes_and_unlike_chunks(axis, keepdims):
    x, w = whole_numbers((9, 1, 5)), whole_numbers((4, 5), "int8")
    lazy_x, lazy_w = da.from_array(x, (2, 1, 3)), da.from_array(w, (3, 2))
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed too early")):
        mean = nonan.weighted_mean(lazy_x, lazy_w, axis=axis, keepdims=keepdims)
        shares = nonan.normalize(lazy_x, axis=axis)
    expected = nonan.weighted_mean(x, w, axis=axis, keepdims=keepdims)
    assert mean.shape == expected.shape
    assert_same_bits(mean.compute(), expected)
    assert_same_bits(shares.compute(), nonan.normalize(x, axis=axis))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_blocks_may_cancel_each_other(dtype):
    large = np.random.default_rng(0).uniform(1000, 2000, 1000)
    x = np.concatenate([large, [1e-3], -large[::-1]]).astype(dtype)
    assert_sum_within_bound(nonan.weighted_sum(da.from_array(x, 47), 1).compute(), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_block_may_overflow_where_the_whole_does_not(dtype):
    big = np.finfo(dtype).max
    for terms, total in ([big, big, -big, 0], big), ([big, big, -big, -big, 1], 1):
        x = da.from_array(np.array(terms, dtype), 2)
        assert_same_bits(nonan.weighted_sum(x, 1).compute(), np.array(total, dtype))


def test_chunks_of_unknown_size():
    x = da.arange(10, chunks=3)
    assert nonan.weighted_mean(x[x > 4], 1).compute() == 7


def test_masked_blocks_are_refused():
    with pytest.raises(TypeError, match="MaskedArray"):
        nonan.normalize(da.ma.masked_equal(da.arange(3), 1))


def test_a_cluster_of_several_processes(cluster):
    @nonan.fuse
    def iou(a, b, i):
        return nonan.div_no_nan(i, a + b - i)

    large = np.random.default_rng(0).uniform(1, 2, (500, 4))
    x = np.concatenate([large, large * 1e-9, -large])
    lazy = da.from_array(x, (170, 3))
    assert_sum_within_bound(nonan.weighted_sum(lazy, 1.0).compute(scheduler=cluster), x)
    ratios = da.map_blocks(iou, lazy, 1, lazy * 2)
    assert_same_bits(ratios.compute(scheduler=cluster), iou(x, 1, x * 2))
    for function, arity in (nonan.weighted_mean, 2), (nonan.cross_entropy, 2), (nonan.normalize, 1):
        got = function(*[abs(lazy)] * arity, axis=0).compute(scheduler=cluster)
        np.testing.assert_array_max_ulp(got, function(*[abs(x)] * arity, axis=0), 1)


def test_with_query_planning():
    """dask reads that option once, as it is imported."""
    found = run_python("""
        import dask
        dask.config.set({"array.query-planning": True})
        import dask.array as da, nonan, numpy as np
        x = np.arange(12.0).reshape(3, 4)
        lazy, centred = da.from_array(x, chunks=2), nonan.fuse(lambda x: x - nonan.weighted_mean(x))
        print(hasattr(lazy, "expr"))
        for function in centred, nonan.softmax, lambda it: nonan.weighted_std(it, it, axis=0):
            print(np.allclose(function(lazy).compute(), function(x), 1e-14, 0))
        print(np.array_equal(nonan.matmul(lazy, lazy.T).compute(), x @ x.T))
        for options in {"by": [0, 1, 0]}, {"window": 2}:
            try:
                nonan.weighted_mean(lazy, axis=0, **options)
            except NotImplementedError as error:
                print("array.query-planning" in str(error))
    """)
    assert found.split() == ["True"] * 7


def test_a_gradient_inside_a_formula():
    def loss(x):
        return ((x[1:] - x[:-1]) ** 2).sum() + x[::-2, 1].mean() + nonan.weighted_var(x)

    x = np.arange(21.0).reshape(7, 3) ** 2
    lazy = nonan.fuse(nonan.grad(loss))(da.from_array(x, 2))
    np.testing.assert_allclose(lazy.compute(), nonan.grad(loss)(x), 1e-14)
