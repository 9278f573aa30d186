"""Inside a formula, a statistic is copied from an earlier trace of it."""

import nonan
import numpy as np
import pytest
from fuse.support import Run, graph_of
from nonan._reductions import STATISTICS, recipes
from nonan.testing import assert_same_bits

SHAPES = [(5, 6), (7, 9), (6, 5), (6, 6), (3, 6), (1, 8), (0, 4), (9, 4000), (9, 4001), (20_000, 4)]


@pytest.mark.parametrize("name", STATISTICS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_it_has_the_bits_of_the_eager_call_in_any_shape(name, dtype):
    def body(x, w):
        function, weights = getattr(nonan, name), [w] * (name != "normalize")
        return function(abs(x), *weights, axis=1), function(x * x, *weights, axis=0)

    rng, fused = np.random.default_rng(0), nonan.fuse(body)
    for shape in SHAPES:
        x, w = rng.normal(size=shape).astype(dtype), rng.random(shape).astype(dtype)
        for weights in w, w[:1] > 0.3:
            for got, expected in zip(fused(x, weights), body(x, weights), strict=True):
                assert_same_bits(got, expected)


def test_a_new_shape_or_new_weights_from_outside_are_not_traced_again(monkeypatch):
    fused = nonan.fuse(lambda x: nonan.weighted_var(x, w))
    w = np.ones(10)
    assert fused(np.arange(10.0)) == 8.25
    monkeypatch.setattr(recipes.Recipe, "formula", None)
    w = np.array([1.0, 0, 0, 0, 1])
    assert fused(np.arange(5.0)) == 4


def test_two_of_them_share_their_work():
    x, w = np.arange(1000.0), np.ones(1000)
    once = Run(nonan.weighted_mean, x, w)
    twice = Run(lambda x, w: nonan.weighted_mean(x, w) + nonan.weighted_mean(x, w), x, w)
    assert twice.results == 999
    assert twice.evaluations < once.evaluations + 10


def test_a_refusal_and_a_constant_are_seen_each_time():
    x = np.ones((4, 4))
    for _ in range(2):
        with pytest.raises(ValueError, match="in two ways"):
            nonan.fuse(lambda x, w: nonan.weighted_sum(x, w, axis=0))(x, x[0])
        graphs = (graph_of(nonan.weighted_sum, x, w) for w in (x + 1, nonan.constant(x)))
        assert len(set(graphs)) == 2


def test_a_stale_view_or_a_stray_value_is_still_refused():
    strays = []

    def body(x, is_stale):
        y = x + 1
        strays.append(view := y[:])
        if is_stale:
            y += 1
        return nonan.weighted_mean(view)

    assert nonan.fuse(body)(np.ones(5), False) == 2
    with pytest.raises(TypeError, match="written to in place"):
        nonan.fuse(body)(np.ones(5), True)
    with pytest.raises(TypeError, match="outside the call"):
        nonan.weighted_mean(strays[0])
