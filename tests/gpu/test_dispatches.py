"""How many dispatches a reduction takes, and how masks are written."""

import itertools

import nonan
import numpy as np
import pytest
from gpu.support import counting, on_gpu
from nonan.gpu import _device, _warmup, asarray, empty
from nonan.gpu._shader.writer import MAX_REDUCTIONS, source
from nonan.testing import assert_same_bits
from ops_table import REAL

SMALL = [((20,), None), ((4096,), None), ((64, 64), None), ((1000, 60), 0), ((300, 4096), 1)]


@pytest.mark.parametrize("dtype", [*REAL, np.dtype("complex64")], ids=str)
def test_a_small_weighted_mean_takes_at_most_three(dtype, dispatches):
    _warmup.warmup_of.cache_clear()
    weights = bool, np.zeros(0, dtype).real.dtype
    for (shape, axis), kind, skipna in itertools.product(SMALL, weights, [False, True]):
        dispatches.clear()
        nonan.weighted_mean(empty(shape, dtype), empty(shape, kind), axis=axis, skipna=skipna)
        assert 2 <= len(dispatches) <= 3, (shape, kind, skipna)


def test_so_does_a_masked_loss_and_a_float32_mean_of_millions(dispatches):
    x, large = empty(1000), empty(1 << 22, "float32")
    nonan.fuse(lambda x, y: nonan.weighted_mean((x - y) ** 2, y == y))(x, empty(1000))
    assert len(dispatches) == 3
    nonan.weighted_mean(large, large)
    assert len(dispatches) == 6


@pytest.mark.parametrize(
    ("length", "teams"),
    [(32, [False]), (33, [True]), (4096, [True]), (4097, [True, False]), (1 << 22, [True, True])],
)
def test_a_workgroup_adds_4096_terms(length, teams, dispatches):
    empty(length, "float32").sum()
    assert [it.shader.has_teams for it in dispatches] == teams


@pytest.mark.parametrize("only_to_merge", [False, True])
def test_teams_of_every_size_take_each_term_once(only_to_merge, limit):
    if only_to_merge:
        limit(elements_in_teams=0)
    rng = np.random.default_rng(0)
    for terms, rows in itertools.product([33, 65, 129, 257, 513, 1025, 2049, 9000], [1, 3, 131]):
        x = rng.integers(-(2**62), 2**62, (rows, terms))
        assert_same_bits(on_gpu(lambda x: x.sum(1), x), x.sum(1))
        assert_same_bits(on_gpu(lambda x: x.sum(0), x.T.copy()), x.sum(1))


@pytest.mark.parametrize("bindings", [30, 5])
def test_many_reductions_share_their_dispatches(bindings, limit, shaders):
    def formula(x):
        return [fold(x + k) for k in range(3) for fold in (np.sum, np.max, np.min)]

    x = counting(5000, "int32")
    limit(bindings=min(bindings, _device.current().limits.bindings))
    for got, expected in zip(nonan.fuse(formula)(asarray(x)), formula(x), strict=True):
        assert_same_bits(got.numpy(), np.asarray(expected))
    assert 1 < max(len(it.program.outputs) for it in shaders if it.reads_totals) <= MAX_REDUCTIONS


@pytest.mark.parametrize("dtype", ["float32", "int64", "float64", "complex128"])
def test_a_mask_is_written_in_whole_words(dtype, gpu, shaders):
    for length in 1, 6, 1027:
        x = counting(length, dtype)
        assert_same_bits(on_gpu(np.equal, x, np.roll(x, length // 2)), x == np.roll(x, length // 2))
    assert len(shaders) == 3
    assert not any("atomic" in source(it) for it in shaders)


def test_also_beside_wider_results_and_from_views(gpu, shaders):
    def formula(x):
        return x[::-1].T > 50, x.T + 1, x.T.astype("float16")

    x = counting((7, 9), "float64")
    for got, expected in zip(nonan.fuse(formula)(asarray(x)), formula(x), strict=True):
        assert_same_bits(got.numpy(), expected)
    assert shaders and not any("atomic" in source(it) for it in shaders)


def test_a_mask_that_shares_a_word_spares_its_neighbours(gpu):
    x = counting(16, "float64")
    for start, stop in (0, 7), (4, 12), (3, 16), (8, 16):
        host = np.ones(16, bool)
        for mask, values in (on_device := asarray(host), asarray(x)), (host, x):
            np.greater(values[start:stop], 50, out=mask[start:stop])
        assert_same_bits(on_device.numpy(), host)
