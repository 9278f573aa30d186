"""The sums of a mean or a variance have the same bits in one loop as step by step."""

import nonan
import numpy as np
import pytest
from fuse.support import Run, shrink_thresholds
from nonan._fuse import cpu
from nonan._fuse.totals import Sweeps
from nonan._reductions import moments, variances
from nonan._reductions.recipes import Setting
from nonan.testing import assert_same_bits

#: The shapes of the values and the weights, and the axes. Rows are long or short, and end anywhere.
LAYOUTS = [
    ((70_003,), (70_003,), (0,)),
    ((37, 1001), (1001,), (1,)),
    ((5, 19, 45), (19, 1), (1, 2)),
    ((1, 300), (9, 300), (1,)),
    ((9, 1), (9, 300), (1,)),
    ((700, 64), (700, 64), (1,)),
    ((701, 63), (701, 1), (1,)),
    ((12_001, 3), (12_001, 3), (1,)),
    ((301, 4, 5), (4, 5), (1, 2)),
    ((32,), (32,), (0,)),
    ((300, 3), (300, 3), (0,)),
    ((50, 4097), (50, 1), (0,)),
]


@pytest.fixture
def stages(monkeypatch):
    made, make = [], cpu.CpuStage
    monkeypatch.setattr(cpu, "CpuStage", lambda *fields: made.append(make(*fields)) or made[-1])
    return made


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("function", [nonan.weighted_mean, nonan.weighted_var])
@pytest.mark.parametrize("skipna", [False, True])
def test_the_statistics_are_recognised(dtype, function, skipna, stages):
    x = np.arange(100, dtype=dtype)
    for weights in (), (x[::-1],), (x > 3,):
        stages.clear()
        Run(lambda *it: function(*it, skipna=skipna), x, *weights)
        assert any(it.has_joint for it in stages)


def test_a_stage_with_another_sum_is_not(stages):
    x = np.arange(100.0)
    got = Run(lambda x, w: (nonan.weighted_mean(x, w), (x + w).sum()), x, np.ones(100)).results
    assert got == (49.5, 5050)
    assert not any(it.has_joint for it in stages)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("with_squares", [False, True])
@pytest.mark.parametrize("options", [{}, {"skipna": True}, {"ddof": 1}], ids=str)
@pytest.mark.parametrize("shrunk", [False, True])
def test_every_word_is_the_same(dtype, with_squares, options, shrunk, simd_level, monkeypatch):
    if shrunk:
        shrink_thresholds(monkeypatch)
    nonan.set_num_threads(3)
    rng, setting = np.random.default_rng(0), Setting(np.dtype(dtype), **options)
    for x_shape, w_shape, axes in LAYOUTS:
        x = np.ldexp(rng.normal(size=x_shape), rng.integers(-30, 30, x_shape)).astype(dtype)
        w = np.ldexp(rng.random(w_shape), rng.integers(-30, 30, w_shape)).astype(dtype)
        w[rng.random(w_shape) < 0.1] = 0
        if setting.skipna:
            x[rng.random(x_shape) < 0.1] = np.nan
        elif x_shape == w_shape:
            x[w == 0] = np.inf
        for weights in w, w > 0:
            assert_words_agree(x, weights, setting, axes, with_squares)


def assert_words_agree(x, w, setting, axes, with_squares):
    def terms(x, w):
        if with_squares:
            return variances._raw_terms(setting, x, w)
        values, weights = moments.operands(setting, x, w)
        return moments.mean_terms(setting, [values], weights, moments.kind_of(w))

    def words(x, w, which):
        totals = Sweeps(axes, True).totals(terms, x, w)[which]
        return [word for total in totals for word in total[:2] if word is not None]

    def apart(x, w, index):
        """A stage that has any other reduction is run step by step."""
        return words(x, w, slice(index, index + 1)), terms(x, w)[index].values.max(axes)

    together = Run(lambda *it: words(*it, slice(None)), x, w).results
    sums = (Run(lambda *it, at=at: apart(*it, at), x, w) for at in range(2 + with_squares))
    for got, expected in zip(together, (it for run in sums for it in run.results[0]), strict=True):
        assert np.isfinite(got).all()
        assert_same_bits(got, expected)
