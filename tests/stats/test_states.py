"""The CPU's states: in every layout, across tiles, segments and threads, and with hard rows."""

import math

import nonan
import numpy as np
import pytest
from fuse.support import Run, shrink_thresholds
from nonan import _nonan
from nonan.testing import assert_same_bits
from stats import exact

#: The shapes of the values and the weights, and the axes. Rows are long or short, and end anywhere.
LAYOUTS = [
    ((7003,), (7003,), (0,)),
    ((37, 101), (101,), (1,)),
    ((5, 19, 45), (19, 1), (1, 2)),
    ((1, 300), (9, 300), (1,)),
    ((9, 1), (9, 300), (1,)),
    ((70, 64), (70, 64), (1,)),
    ((71, 63), (71, 1), (1,)),
    ((1201, 3), (1201, 3), (1,)),
    ((301, 4, 5), (4, 5), (1, 2)),
    ((32,), (32,), (0,)),
    ((300, 3), (300, 3), (0,)),
    ((130, 11), (130, 1), (0,)),
    ((5, 1097), (5, 1), (0,)),
    ((21, 5, 3), (21, 5, 3), (1,)),
    ((3, 9, 13), (9, 13), (1,)),
    ((3, 70, 5), (3, 70, 1), (1,)),
]
FUNCTIONS = {
    "weighted_sum": ({}, 4),
    "weighted_mean": ({}, 1),
    "weighted_var": ({}, 4),
    "weighted_std": ({"ddof": 1, "reliability": True}, 4),
}
each_dtype = pytest.mark.parametrize("dtype", ["f4", "f8"])


def rows_of(array, shape, axes):
    whole = np.moveaxis(np.broadcast_to(array, shape), axes, range(-len(axes), 0))
    return whole.reshape(-1, math.prod(shape[it] for it in axes))


def operands(rng, x_shape, w_shape, dtype):
    """Some rows are hard: their products leave the range, or their first value is far out."""
    x, w = rng.uniform(1, 2, x_shape), rng.uniform(1, 2, w_shape)
    w[rng.random(w_shape) < 0.1] = 0
    end = 120 if dtype == "f4" else 1000
    x = np.ldexp(x, np.where(rng.random(x_shape) < 0.01, end // 2 + 20, 0))
    w = np.ldexp(w, rng.choice([0, -end, end], w_shape, p=[0.9, 0.09, 0.01]))
    return x.astype(dtype), w.astype(dtype)


@pytest.mark.sweep(4)
@each_dtype
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shrunk", [False, True])
def test_every_layout_is_within_the_bound(name, dtype, shrunk, monkeypatch):
    if shrunk:
        shrink_thresholds(monkeypatch)
    rng, (options, bound) = np.random.default_rng(0), FUNCTIONS[name]
    for x_shape, w_shape, axes in LAYOUTS:
        x, w = operands(rng, x_shape, w_shape, dtype)
        w = w.reshape((1,) * (x.ndim - w.ndim) + w.shape)
        got = Run(lambda *it, a=axes: getattr(nonan, name)(*it, axis=a, **options), x, w).results
        rows = (rows_of(it, np.broadcast_shapes(x_shape, w_shape), axes) for it in (x, w))
        each = list(zip(np.ravel(got), *rows, strict=True))
        for result, *row in each[:: len(each) // 40 + 1] + each[-3:]:
            expected = getattr(exact, name)(*row, **options)
            assert exact.ulps(result, expected) < bound, (x_shape, w_shape, axes)


@each_dtype
@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_bit_depends_on_threads_level_or_strides(name, dtype, simd_level, monkeypatch):
    shrink_thresholds(monkeypatch)
    rng, (options, _) = np.random.default_rng(1), FUNCTIONS[name]
    for x_shape, w_shape, axes in LAYOUTS:
        x, w = operands(rng, x_shape, w_shape, dtype)
        w = w.reshape((1,) * (x.ndim - w.ndim) + w.shape)
        x[rng.random(x_shape) < 0.1] = np.nan

        def body(x, w, axes=axes):
            return getattr(nonan, name)(x, w, axis=axes, skipna=True, **options)

        nonan.set_num_threads(3)
        with_gaps = np.repeat(x, 2, axis=0)[::2]
        got = Run(body, with_gaps, np.broadcast_to(w, np.broadcast_shapes(x_shape, w_shape)).copy())
        nonan.set_num_threads(1)
        _nonan.set_simd_level("baseline")
        expected = Run(body, x, w).results
        _nonan.set_simd_level(simd_level)
        assert_same_bits(got.results, expected)


def gaussian_weights(dtype):
    t = np.linspace(0, 1, 300)
    return np.sin(t).astype(dtype), np.exp(-(((t[:, None] - t) / 0.02) ** 2)).astype(dtype)


def with_row(row, of_weights=False):
    def make(dtype):
        pair = np.random.default_rng(0).uniform(1, 2, (2, 300, 300)).astype(dtype)
        pair[int(of_weights), 7] = row(np.finfo(dtype))
        return pair

    return make


ONE_SWEEP = {
    "weights that decay to nothing": gaussian_weights,
    "pascals": lambda dtype: (
        np.random.default_rng(0).normal(101325, 5, (2, 300, 300)).astype(dtype)
    ),
    "timestamps": lambda dtype: 1.7e9 + np.random.default_rng(0).random((2, 300, 300), dtype),
    "a constant row": with_row(lambda _: 0.1),
    "a row of zeros": with_row(lambda _: 0),
    "a row of NaN": with_row(lambda _: np.nan),
    "a row that cancels": with_row(lambda _: np.resize([1, -1], 300)),
    "an empty row": with_row(lambda _: 0, True),
    "a row of one": with_row(lambda _: np.arange(300) == 9, True),
    "a subnormal weight": with_row(lambda it: np.r_[it.smallest_subnormal, np.ones(299)], True),
}


@each_dtype
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("case", ONE_SWEEP)
def test_what_users_meet_takes_one_sweep(case, name, dtype):
    x, w = ONE_SWEEP[case](dtype)
    run = Run(lambda *it: getattr(nonan, name)(*it, axis=1, **FUNCTIONS[name][0]), x, w)
    assert run.evaluations == w.size


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_hard_row_costs_only_its_own_block_a_second_sweep(name):
    x, w = np.random.default_rng(0).uniform(1, 2, (2, 3000, 300))
    w[1500] *= 5e307
    run = Run(lambda *it: getattr(nonan, name)(*it, axis=1, **FUNCTIONS[name][0]), x, w)
    assert x.size < run.evaluations <= x.size + 2**15


def test_a_state_is_kept_beside_other_sums_and_shared_by_its_results():
    def body(x, w):
        return nonan.weighted_var(x, w), w.sum(), nonan.weighted_std(x, w)

    run = Run(body, np.arange(101.0), np.ones(101))
    assert run.results == (850, 101, math.sqrt(850))
    assert run.evaluations == 2 * 101
