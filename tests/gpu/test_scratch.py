"""The memory that reductions over broadcast arrays take."""

import itertools

import nonan
import pytest
from gpu.support import counting
from nonan.gpu import _execute, _slabs, _storage, asarray, ones
from nonan.testing import assert_same_bits


def too_long_for_one_shader(x, y):
    for _ in range(120):
        x = x * y + y
    return x.sum()


@pytest.mark.parametrize(
    ("formula", "length", "dtype"),
    [
        (lambda x, y: nonan.weighted_sum(x, y[None]), 100_000, "float32"),
        (lambda x, y: nonan.weighted_mean(x, y[None]), 100_000, "complex128"),
        (lambda x, y: nonan.weighted_sum(x, y[None], axis=0), 100_000, "float64"),
        (lambda x, y: nonan.weighted_sum(x, y, axis=1), 100_000, "float32"),
        (nonan.fuse(lambda x, y: (x - y).max()), 100_000, "float32"),
        (nonan.fuse(too_long_for_one_shader), 10_000, "float32"),
    ],
)
@pytest.mark.sweep(3)
def test_it_is_bounded(formula, length, dtype, adapter, monkeypatch):
    g, sizes, allocate = ones(length, dtype), [], _storage.allocate

    def measured(layout):
        sizes.append(layout.end * layout.itemsize)
        return allocate(layout)

    monkeypatch.setattr(_storage, "allocate", measured)
    monkeypatch.setattr(_execute, "queue", lambda *_: None)
    formula(g[:, None], g)
    assert 1 << 20 < max(sizes) <= 64 << 20


@pytest.fixture(params=[70, 500])
def small_slabs(request, gpu, monkeypatch):
    monkeypatch.setattr(_slabs, "STORED_ELEMENTS", request.param)
    monkeypatch.setattr(_slabs, "SUMMED_ELEMENTS", request.param)


def assert_agrees_with_cpu(formula, *arrays):
    fused = nonan.fuse(formula)
    for got, expected in zip(fused(*map(asarray, arrays)), fused(*arrays), strict=True):
        assert_same_bits(got.numpy(), expected)


def test_slabs_over_every_choice_of_axes(small_slabs, shaders):
    x, y, z = (counting(shape, "int32") for shape in [(5, 1, 1), (13, 1), (43,)])
    for axes in (it for n in (1, 2, 3) for it in itertools.combinations(range(3), n)):
        shaders.clear()
        assert_agrees_with_cpu(lambda x, y, z, axes=axes: [(x * y - z[::-1]).sum(axes)], x, y, z)
        assert len(shaders) > 5


@pytest.mark.parametrize("axis", [None, 1])
def test_slabs_of_every_reduction(axis, small_slabs):
    def formula(x, y):
        terms = x - y
        return terms.mean(axis), terms.max(axis), (terms > 90).any(axis), (terms * 1j).sum(axis)

    assert_agrees_with_cpu(formula, counting((32, 1), "float32"), counting(64, "float32"))


def test_slabs_of_several_segments(small_slabs, limit):
    limit(bindings=3)
    x, y = counting((30, 1), "int64"), counting(50, "int64")
    assert_agrees_with_cpu(lambda x, y: [((x - y) * (x + y) * x).sum()], x, y)
