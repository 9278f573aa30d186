"""Random formulas on the CPU, checked step by step and then as a whole."""

import nonan
import pytest
from fuse.formulas import LARGE, random_formula
from fuse.reference import check_steps
from fuse.support import Run, shrink_thresholds
from hypothesis import given, settings
from hypothesis import strategies as st
from nonan import _nonan
from nonan.testing import assert_same_bits

seeds = st.integers(0, 2**32 - 1)


@pytest.fixture
def shrunk(monkeypatch):
    shrink_thresholds(monkeypatch)


def check(formula):
    """With every value a result, each step can be judged alone. With few, the plan is another, with
    producers and values that are never stored, and must give the same bits."""
    nonan.set_num_threads(3)
    values = Run(formula.every_value, *formula.arrays).results
    for array, returned in zip(formula.arrays, values, strict=False):
        assert_same_bits(returned, array)
    check_steps(formula, [*formula.arrays, *values[len(formula.arrays) :]])

    def agrees(run):
        for got, result in zip(run.results, formula.results, strict=True):
            assert_same_bits(got, values[result])

    agrees(Run(formula, *formula.arrays, use_rules=False))
    for threads, level in zip([4, 2, 3], _nonan.simd_levels(), strict=False):
        nonan.set_num_threads(threads)
        _nonan.set_simd_level(level)
        agrees(Run(formula, *formula.arrays))
    nonan.set_num_threads(1)
    agrees(run := Run(formula, *formula.arrays))
    assert run.evaluations <= 8 * run.work, formula
    assert "stage 1" in nonan.fuse(formula).explain(*formula.arrays)


@settings(max_examples=max(settings().max_examples, 400))
@given(seeds)
@pytest.mark.slow
def test_small_arrays_with_the_thresholds_shrunk(shrunk, seed):
    check(random_formula(seed))


@settings(max_examples=max(settings().max_examples // 10, 25))
@given(seeds)
def test_large_arrays(seed):
    check(random_formula(seed, LARGE, most_steps=12))


def test_the_formulas_reach_every_kind_of_plan(shrunk):
    formulas = map(random_formula, range(400))
    plans = [nonan.fuse(it).explain(*it.arrays).partition("stages on the")[2] for it in formulas]
    for text, times in [("a block at a time", 3), ("view(", 3), ("stage ", 6), ("power(", 1)]:
        assert any(plan.count(text) >= times for plan in plans), text
    assert sum("a block at a time" in plan for plan in plans) > 40
