"""No formula's time grows faster than its work. Evaluations are counted, so no timer is needed."""

import nonan
import numpy as np
import pytest
import scipy.special
from fuse.support import Run, graph_of, shrink_thresholds, stages_of, whole_numbers
from nonan._compile import producers
from nonan._compile.rewrite import rewrite
from nonan._compile.stages import cut_into_stages
from nonan.testing import assert_same_bits


def centred_squares(x):
    d = x - x.mean(0)
    return (d * d).sum()


def balanced(x):
    y = x / x.sum(1, keepdims=True)
    return y / y.sum(0, keepdims=True)


def centred_along_each_axis(x):
    for axis in range(x.ndim):
        x = x - x.max(axis, keepdims=True)
    return x.sum()


def against_its_transpose(x):
    rows = x.sum(2)
    return (x * rows.T[:, :, None] * rows[:, :, None]).sum(0)


def outer_product_of_sums(x):
    return (x.sum(1)[:, None] * x.sum(1)).sum()


def assert_linear(formula, *arrays, factor=4):
    nonan.set_num_threads(1)
    run = Run(formula, *arrays)
    assert 0 < run.evaluations <= factor * run.work
    return run.results


@pytest.mark.parametrize(
    ("formula", "shape"),
    [(centred_squares, (64, 530_000)), (balanced, (20, 20, 27_000)), (balanced, (27_000, 20, 20))],
)
def test_a_large_sum_is_not_computed_again_for_each_row(formula, shape):
    row = whole_numbers(shape[-1], "float64") + 4
    assert_linear(formula, np.broadcast_to(row, shape))


SHAPES = [(40, 40, 40), (40, 40, 200), (200, 200, 2), (3, 3, 3000)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(
    "formula", [centred_squares, balanced, centred_along_each_axis, against_its_transpose]
)
def test_producers_in_any_order_of_axes(formula, shape, monkeypatch):
    shrink_thresholds(monkeypatch)
    x = whole_numbers(shape, "float64") + 4
    for array in x, np.asfortranarray(x), x.transpose(1, 2, 0).copy().transpose(2, 0, 1):
        np.testing.assert_allclose(assert_linear(formula, array), formula(array), rtol=1e-12)


def test_the_count_would_show_a_quadratic_plan(monkeypatch):
    shrink_thresholds(monkeypatch)
    x = whole_numbers((40, 600), "float64")
    assert_linear(centred_squares, x)
    assert_linear(outer_product_of_sums, x.T)
    monkeypatch.setattr(producers, "_MAX_REPEATS", 10**9)
    monkeypatch.setattr(producers, "_MAX_RUNS", 10**9)
    for formula, array in (centred_squares, x), (outer_product_of_sums, x.T):
        with pytest.raises(AssertionError):
            assert_linear(formula, array)


def test_a_sum_that_one_sweep_can_follow_is_still_never_stored():
    x = np.broadcast_to(1.0, (64, 2_000_000))
    assert "a block at a time" in stages_of(lambda x: x / x.sum(0), x)
    assert "a block at a time" in stages_of(lambda x: x.T / x.T.sum(1)[:, None], x)


def test_nor_is_its_root():
    @nonan.fuse
    def unit_rows(x):
        return x / np.sqrt((x * x).sum(-1, keepdims=True))

    x = np.resize([3.0, 4, 0, 0], (40_000, 4))
    assert unit_rows.explain(x).count("a block at a time") == 2
    assert (unit_rows(x) == [0.6, 0.8, 0, 0]).all()


def test_a_result_is_summed_where_it_is_stored():
    def body(x):
        y = np.exp(x * 2 + 1)
        return y, y.sum()

    x = np.zeros(1000)
    assert Run(body, x).evaluations < 6 * x.size


def test_a_cheap_value_that_is_broadcast_is_never_stored():
    x, mask = np.broadcast_to(1.0, (40, 8_000_000)), np.broadcast_to(True, 8_000_000)
    assert stages_of(lambda x, mask: ((mask + 1.0) * x).sum(), x, mask).count("store") == 1


def test_a_foreign_op_is_not_repeated_for_each_view_in_each_stage():
    def formula(x):
        e = scipy.special.jv(2.5, x)
        v = e[2:] - 2 * e[1:-1] + e[:-2]
        v = v - v.mean()
        return v / abs(v).max()

    assert stages_of(formula, np.ones(50_000)).count("jv(") == 1


def chain(x, steps):
    for _ in range(steps):
        x = 1 - x
    return x


def test_a_small_value_is_not_computed_for_each_element_of_a_large_one():
    x = whole_numbers((100, 300), "float64")
    assert_linear(lambda x, column: chain(column, 1000) * x, x, x[:, :1])
    assert_linear(lambda x, scalar: chain(scalar, 1000) * x, x, np.array(2.0))
    stages = stages_of(lambda x, column: scipy.special.gammaln(column) * x, x, x[:, :1])
    assert "over [100, 1]" in stages


def test_nor_where_it_grows_a_little_at_each_step():
    def formula(x):
        value = chain(x, 1000)
        for _ in range(8):
            value = value[..., None] + x
        return value

    x = whole_numbers(3, "float64")
    assert_same_bits(assert_linear(formula, x), formula(x))


def wide(x, steps):
    terms = [x * step for step in range(steps)]
    return sum(terms) - sum(terms[::-1]) + x


def many_sums(x, steps):
    for _ in range(steps):
        x = x.sum(-1, keepdims=True) * 0 + x
    return x


def stencil(x, steps):
    for _ in range(steps):
        x = np.maximum(x[1:], x[:-1])
    return x


def turning(x, steps):
    for _ in range(steps):
        x = (1 - x).T.reshape(x.shape)[::-1]
    return x


def peeling(x, steps):
    total = 0
    for _ in range(steps):
        x, total = x[1:], total + (x[0] + 1)
    return total


@pytest.mark.parametrize("formula", [chain, wide, many_sums, stencil, turning, peeling])
@pytest.mark.sweep(2)
def test_the_plan_is_linear_in_the_size_of_the_graph(formula):
    x = whole_numbers((1600, 2), "float64")
    assert_same_bits(assert_linear(formula, x, 1500, factor=8), formula(x, 1500))
    traced = graph_of(formula, x, 1500)
    graph = rewrite(traced).graph
    steps = sum(len(stage.program.steps) for stage in cut_into_stages(graph, on_gpu=False))
    assert max(steps, len(graph.nodes)) < 10 * len(traced.nodes)


def test_a_long_chain_of_large_sums():
    x = whole_numbers((70_000, 2), "float64")
    assert_same_bits(nonan.fuse(many_sums)(x, 40), x)
