"""What a long formula compiles, and when."""

import itertools

import nonan
import numpy as np
import pytest
from nonan.gpu import _storage, _warmup, asarray
from nonan.testing import assert_same_bits

MIXED = [nonan.mul_no_nan, np.add, nonan.div_no_nan, np.subtract, np.maximum, nonan.xlogy, np.add]


def long_formula(ops, length, sum_every=1000):
    def formula(x, y):
        choices = np.random.default_rng(length).choice(len(ops), length)
        for at, choice in enumerate(choices, 1):
            x = ops[choice](x, y)
            x = x if at % sum_every else x - x.mean()
        return x

    return formula


@pytest.fixture(autouse=True)
def _cold(gpu):
    _warmup.warmup_of.cache_clear()


@pytest.mark.parametrize("sum_every", [1000, 8])
def test_a_first_call_compiles_about_what_the_eager_calls_do(sum_every, shaders):
    def compiled_steps(function):
        shaders.clear()
        result = function(*(asarray(np.linspace(1, n, 50, dtype="float32")) for n in (2, 3)))
        return result.numpy(), sum(len(shader.program.steps) for shader in set(shaders))

    formula = long_formula(MIXED, 200, sum_every)
    (got, fused), (expected, eager) = map(compiled_steps, [nonan.fuse(formula), formula])
    assert_same_bits(got, expected)
    assert fused <= 1.5 * eager


def test_a_short_formula_is_fused_at_once(shaders):
    x = asarray(np.ones(3, "float32"))
    nonan.fuse(long_formula(MIXED, 10))(x, x + 1)
    assert len(shaders) == 2


def summed_chain(x, y):
    return long_formula([np.add, np.subtract], 40)(x, y).sum()


def test_a_formula_in_use_is_fused_whatever_its_shapes_and_keeps_its_bits(shaders, monkeypatch):
    monkeypatch.setattr(_warmup, "ELEMENTS_TO_FUSE", 3 * _warmup._ELEMENTS_A_CALL)
    fused, rng = nonan.fuse(summed_chain), np.random.default_rng(0)
    x, y = (asarray(rng.normal(size=(40, 30))).T for _ in "xy")
    results, dispatched = [], []
    for rows in 30, 20, 30:
        shaders.clear()
        results.append(fused(x[:rows], y[:rows]).numpy())
        dispatched.append(list(shaders))
    first, second, third = dispatched
    assert min(len(first), len(second)) > 40 > 4 * len(third)
    assert [it for it in first if it.summed_rank] == [it for it in third if it.summed_rank]
    assert_same_bits(results[0], results[2])


def test_it_is_fused_if_its_steps_run_out_of_memory(monkeypatch):
    x = asarray(np.ones(5))
    count, allocate = itertools.count(), _storage.allocate

    def failing(layout):
        if next(count) == 20:
            raise MemoryError
        return allocate(layout)

    monkeypatch.setattr(_storage, "allocate", failing)
    assert nonan.fuse(summed_chain)(x, x).item() == summed_chain(np.ones(5), np.ones(5))
    assert 20 < next(count) < 30
