"""A view's gradient puts each cotangent back where its element came from."""

import nonan
import numpy as np
import pytest
from grad.support import check_two_orders, gradients_of, on_numpy, uniform
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from numpy.testing import assert_array_equal

VIEWS = [
    lambda x: x[1],
    lambda x: x[1, -1, 2],
    lambda x: x[:, 1:, :-1],
    lambda x: x[::-1, None, ::2, -2::-3],
    lambda x: x[:, :0],
    lambda x: x.transpose(1, 2, 0)[1:3].reshape(-1, 4)[::2],
    lambda x: np.moveaxis(x, 0, -1).ravel()[7:31:5],
]


def assert_puts_back(host, view, shape):
    places = view(np.arange(np.prod(shape, dtype=int)).reshape(shape))
    weights = np.arange(1.0, places.size + 1).reshape(places.shape)
    weights.flat[:1] = np.nan
    expected = np.zeros(shape)
    expected.flat[places] = weights
    found = gradients_of(host, lambda x, w: (view(x) * w).sum(), np.ones(shape), weights)[0]
    assert_array_equal(found, expected)


@pytest.mark.parametrize("view", VIEWS)
def test_on_each_host(view, host):
    assert_puts_back(host, view, (2, 4, 5))


@pytest.mark.parametrize("view", VIEWS)
def test_second_derivatives(view):
    check_two_orders(lambda x: view(x * x) ** 2, uniform(np.random.default_rng(0), (2, 4, 5)))


@settings(max_examples=10 * settings().max_examples)
@given(st.data(), array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=9))
def test_any_basic_index(data, shape):
    key = data.draw(basic_indices(shape, allow_newaxis=True))
    assert_puts_back(on_numpy, lambda x: x[key], shape)


@pytest.mark.parametrize("key", [np.s_[1:], np.s_[:, 1], np.s_[5:-7:3, ::-2], np.s_[100_000]])
def test_over_tiles_and_threads(key):
    assert_puts_back(on_numpy, lambda x: x[key], (200_001, 3))


def test_iteration():
    assert_array_equal(nonan.grad(lambda x: sum(a * b for a, b in x))(np.eye(2)), 1 - np.eye(2))
