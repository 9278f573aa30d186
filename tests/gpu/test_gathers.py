"""Integer-array indexing and joining on GPU arrays, eager and fused."""

from functools import partial

import nonan
import numpy as np
import pytest
from fuse import indexing
from fuse.indexing import BODIES, CORNERS, MISTAKES, I, X, assert_same, numbered
from gpu.support import ONE_OF_EACH_SIZE
from nonan.gpu import asarray

pytestmark = pytest.mark.usefixtures("gpu")


def test_random_keys():
    for seed in range(30):
        shape, key = indexing.random_key(np.random.default_rng(seed), ["int64"])
        x = numbered(shape, "int32")
        body, arrays = indexing.with_arrays_as_arguments(key)
        assert_same(asarray(x)[key].numpy(), x[key])
        for run in body, nonan.fuse(body):
            assert_same(run(asarray(x), *map(asarray, arrays)).numpy(), x[key])


@pytest.mark.parametrize("body", [*(partial(it, np) for it in BODIES.values()), *CORNERS])
def test_functions(body):
    for run in body, nonan.fuse(body):
        assert_same(run(asarray(X), asarray(I)).numpy(), body(X, I))


@pytest.mark.parametrize("body", MISTAKES)
def test_mistakes_raise_what_numpy_does(body):
    for run in body, nonan.fuse(body):
        with pytest.raises(indexing.error_of(body)):
            run(asarray(X), asarray(I))


def test_indices_of_other_dtypes():
    x = numbered(300)
    for index in np.int8([-128, 127]), np.uint64([299, 0]):
        assert_same(asarray(x)[asarray(index)].numpy(), x[index])
    with pytest.raises(IndexError, match=f"index {2**64 - 1} is"):
        asarray(x)[asarray(np.uint64([2**64 - 1]))]


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE, ids=str)
def test_every_bit_is_moved_between_arrays_larger_than_a_binding(dtype, limit):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, 5001 * dtype.itemsize, np.uint8).view(dtype)
    index = rng.integers(-4998, 4998, 777)
    limit(binding_bytes=2048)
    assert asarray(x)[:2:-1][index].numpy().tobytes() == x[:2:-1][index].tobytes()


def test_a_closed_over_array_takes_a_traced_index():
    table = asarray(X)
    assert_same(nonan.fuse(lambda i: table[i] + table.take(i, 0))(I).numpy(), 2 * X[I])


def test_a_broadcast_is_a_view_that_cannot_be_written():
    x = asarray(X)
    wide = np.broadcast_to(x, (2, 4, 5))
    x += 1
    assert_same(wide.numpy(), np.stack([X + 1] * 2))
    for write in (lambda: wide.__setitem__(0, 1), lambda: np.add(x, 1, out=wide[0])):
        with pytest.raises(ValueError, match="read-only"):
            write()
    wide.copy()[0] = 1


def test_assigning_through_an_array_is_refused():
    with pytest.raises(TypeError, match=r"assigning with a list as an index.*use integers"):
        asarray(X)[[0, 1]] = 0
    with pytest.raises(TypeError, match=r"assigning with a mask as an index.*np.where"):
        asarray(X)[X > 2] = 0
