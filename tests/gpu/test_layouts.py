"""Views, broadcasting, overlap, and arrays beyond one binding or dispatch."""

import math

import nonan
import numpy as np
import pytest
from gpu.support import ONE_OF_EACH_SIZE, counting, on_gpu
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from nonan._ir.views import indexing, reshaping, transposing
from nonan.gpu import asarray
from nonan.gpu._layout import Layout
from nonan.testing import assert_same_bits

every_size = pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE, ids=str)


@pytest.fixture(params=["whole", "tiled"])
def tiling(request, gpu, limit):
    if request.param == "tiled":
        limit(binding_bytes=1024, elements=300)


@settings(max_examples=10 * settings().max_examples)
@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6))
def test_layouts_follow_numpys_views(data, shape):
    flat = np.arange(math.prod(shape))
    host, layout = flat.reshape(shape), Layout.dense(shape, 8)
    for _ in range(2):
        key = data.draw(arrays.basic_indices(host.shape, allow_newaxis=True))
        key = key if isinstance(key, tuple) else (key,)
        host, layout = np.asarray(host[key]).T, layout.moved(indexing(host.shape, key))
        layout = layout.moved(transposing(layout.shape, range(host.ndim)[::-1]))
    first = data.draw(st.sampled_from([n for n in range(1, 13) if host.size % n == 0]))
    new_shape = (first, 1, host.size // first)
    reshaped = layout.moved(reshaping(host.shape, new_shape))
    if host.size > 1:
        assert (reshaped is not None) == np.shares_memory(host.reshape(new_shape), flat)
    for view, expected in [(layout, host), *[(reshaped, host.reshape(new_shape))] * bool(reshaped)]:
        positions = [view.offset + np.dot(index, view.strides) for index in np.ndindex(view.shape)]
        assert (view.shape, positions) == (expected.shape, expected.ravel().tolist())


@every_size
def test_views_and_broadcasts_as_operands(dtype, tiling):
    x = counting((7, 9, 11), dtype)
    for formula in [
        lambda x: x + x,
        lambda x: x.reshape(-1)[1:] + x.reshape(-1)[:-1],
        lambda x: x.reshape(-1)[::-3] + x.reshape(-1)[1::3],
        lambda x: x.T + x[::-1, :, ::-1].T,
        lambda x: x + x[2, :, 3:4],
        lambda x: x[0, 0, 0, ...] + x[1, 1, 1, ...],
        lambda x: x[:0] + x[0],
        lambda x: x[1:, 2, ::2],
        lambda x: x[1],
    ]:
        assert_same_bits(on_gpu(formula, x), formula(x))


@every_size
def test_out_writes_its_elements_and_no_others(dtype, tiling):
    host = counting(1003, dtype)
    x = asarray(host)
    for views in [
        lambda x: (x, x, x),
        lambda x: (x[:41], 1, x[:41]),
        lambda x: (x[16:], 1, x[16:]),
        lambda x: (x[1:], 1, x[:-1]),
        lambda x: (x[:-1], 1, x[1:]),
        lambda x: (x[::-1], 1, x),
        lambda x: (x[:334], 1, x[1::3]),
        lambda x: (x[1:2], 1, x[:32]),
        lambda x: (x[:0], 1, x[:0]),
    ]:
        for array in (host, x):
            np.add(*views(array))
        assert_same_bits(x.numpy(), host)


def test_every_short_length_of_mixed_sizes(gpu):
    for length in range(20):
        x, mask = counting(length, "float16"), counting(length, int) % 2 == 0
        assert_same_bits(on_gpu(nonan.mul_no_nan, x, mask), nonan.mul_no_nan(x, mask))
        wide = counting(length, "complex128")
        assert_same_bits(on_gpu(np.equal, wide, wide[::-1]), wide == wide[::-1])


def test_many_axes(gpu):
    x = counting((2,) * 12, "int32")
    assert_same_bits(on_gpu(lambda x: x - x.T, x), x - x.T)


@pytest.mark.slow
def test_300_mib(gpu):
    x = np.arange(75 << 20, dtype=np.uint32).reshape(-1, 1 << 12)
    on_device = asarray(x)
    on_device += 1
    x += 1
    assert np.array_equal(on_device.numpy(), x)
    assert np.array_equal(on_device[::-1, ::64].T.numpy(), x[::-1, ::64].T)
    assert np.array_equal(on_device[:, ::16].sum(axis=0).numpy(), x[:, ::16].sum(axis=0))


def test_more_workgroups_than_one_dimension_holds(gpu):
    # One thread an element, and 128 threads a workgroup.
    column, row = counting((2**16 + 1, 1), "complex128"), counting(128, "complex128")
    assert np.array_equal(on_gpu(np.add, column, row), column + row)
