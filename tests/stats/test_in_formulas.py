"""Inside a formula, a statistic is one node."""

import nonan
import numpy as np
import pytest
from fuse.support import Run, graph_of, new_plans
from nonan._stats import STATISTICS, request
from nonan.testing import assert_same_bits

SHAPES = [(5, 6), (7, 9), (6, 5), (6, 6), (3, 6), (1, 8), (0, 4), (9, 4000), (9, 4001), (20_000, 4)]


@pytest.mark.sweep(3)
@pytest.mark.parametrize("name", STATISTICS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_it_has_the_bits_of_the_eager_call_in_any_shape(name, dtype):
    def body(x, w):
        function, weights = getattr(nonan, name), [w] * (name not in ("norm", "normalize"))
        if STATISTICS[name].pairs_classes:
            weights = [np.cos(x) + 1, w]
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
    monkeypatch.setattr(request.Request, "node", None)
    w = np.array([1.0, 0, 0, 0, 1])
    assert fused(np.arange(5.0)) == 4


@pytest.mark.parametrize("name", STATISTICS)
def test_it_is_one_node(name):
    operands = [np.ones(5)] * len(STATISTICS[name].operand_names)
    graph = graph_of(getattr(nonan, name), *operands)
    assert [it.op.name for it in graph.nodes if it.args] == [name]


@pytest.mark.parametrize("function", [nonan.weighted_mean, nonan.weighted_std, nonan.normalize])
def test_a_new_fill_makes_no_new_plan(function):
    operands = [np.zeros(5)] * (1 if function is nonan.normalize else 2)
    for call in function, nonan.fuse(function):
        with new_plans() as made:
            for fill in 1.5, -2, 1e300, np.inf, np.float32(7):
                assert np.all(call(*operands, fill=fill) == fill)
            assert len(made) == 1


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
        for w in x + 1, nonan.constant(x + 1):
            assert nonan.fuse(nonan.weighted_sum)(x, w) == 32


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
