"""One plan serves many calls, and none of them can tell."""

import pickle
from dataclasses import replace

import nonan
import numpy as np
import pytest
from fuse.formulas import random_formula
from fuse.support import Run, new_plans, whole_numbers
from hypothesis import given, settings
from hypothesis import strategies as st
from nonan._nonan import Cache
from nonan.testing import assert_same_bits


def test_a_changing_scalar_makes_no_new_plan_unless_it_becomes_a_zero_guard():
    formula = nonan.fuse(lambda x, y, s: nonan.div_no_nan(x * 2 + y * s, s) + 2)
    x = np.ones(3)
    with new_plans() as made:
        for s in [*range(1, 30), 0.5, 1e300, np.inf, np.nan]:
            assert_same_bits(formula(x, x, s), formula.__wrapped__(x, x, s))
        assert len(made) == 1
        assert_same_bits(formula(x, x, 0), [2.0, 2, 2])
        assert len(made) == 2


def test_equal_dtypes_share_a_plan():
    with new_plans() as made:
        for _ in range(3):
            nonan.fuse(np.negative)(pickle.loads(pickle.dumps(np.ones(5))))
        assert len(made) == 1


def test_the_cache_is_bounded_in_bytes():
    def body(x, start):
        for _ in range(100):
            x = -x
        return x[start:]

    with new_plans() as made:
        for start in range(700):
            nonan.fuse(body)(np.ones(1000), start)
        assert Cache.nbytes() <= Cache.MAX_BYTES < sum(it.nbytes for it in made)


BATCHED = [
    lambda x, y: nonan.div_no_nan(x, y[:, None]) + 1,
    lambda x, y: (x - x.sum(0)).max(1) * y,
    lambda x, y: (x[:, 1:3].T * y).sum(),
    lambda x, y: (x[1:, 0] - x[:-1, 2]) * y[1:] + y[1:],
    lambda x, y: nonan.weighted_sum(x, y[:, None], axis=0),
    lambda x, y: (x + 1)[1:] * 2,
    lambda x, y: x.sum(1, keepdims=True) - x / len(y),
]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("body", BATCHED)
def test_batches_of_many_lengths_share_a_plan(body, order):
    lengths = [*range(9, 60), 1000, 4000]
    batches = [(np.asarray(whole_numbers((n, 7)), order=order), whole_numbers(n)) for n in lengths]
    expected = [body(*batch) for batch in batches]
    with new_plans() as made:
        for batch, result in zip(batches, expected, strict=True):
            assert_same_bits(nonan.fuse(body)(*batch), result)
        assert len(made) == 1


@pytest.mark.parametrize("axis", [None, 0, -1, (1, 0)])
def test_a_ready_made_reduction_is_replayed_for_other_lengths(axis):
    shapes = [(5, 7), (7, 5), (5, 5), (6, 6), (1, 6), (6, 0), (3, 9), (900, 40), (1000, 41), (9, 8)]
    for keepdims in False, True:
        for shape in shapes * 2:
            x, w = whole_numbers(shape), whole_numbers(shape[1], seed=1)
            if axis == 0 and shape[0] == shape[1]:
                with pytest.raises(ValueError, match="in two ways"):
                    nonan.weighted_sum(x, w, axis=axis, keepdims=keepdims)
                w = w[None]
            got = nonan.weighted_sum(x, w, axis=axis, keepdims=keepdims)
            assert_same_bits(got, (x * w).sum(axis, keepdims=keepdims) + 0)
    with pytest.raises(ValueError, match="broadcast"):
        nonan.weighted_sum(whole_numbers((5, 7)), whole_numbers(5), axis=axis)


def test_views_of_the_same_shape_are_told_apart():
    x = whole_numbers((6, 6))
    keys = [np.s_[:3], np.s_[3:], np.s_[::2], np.s_[1::2], np.s_[::-2], np.s_[:], np.s_[::-1], 0, 5]
    for key in keys:
        for view in lambda x: (-x)[key], lambda x: x.T[key], lambda x: x[:, key]:  # noqa: B023
            assert_same_bits(nonan.fuse(view)(x), view(x))


def test_a_plan_is_not_stretched_to_where_it_would_repeat_its_producers():
    def formula(x):
        deviations = x - x.mean(0)
        return (deviations * deviations).sum()

    with new_plans() as made:
        for columns in 1 << 18, (1 << 19) - 1, 1 << 19, 530_000, (1 << 20) - 1:
            before = sum(it.evaluations for it in made)
            x = np.broadcast_to(np.float64(1), (16, columns))
            assert nonan.fuse(formula)(x) == 0
            assert sum(it.evaluations for it in made) - before <= 8 * x.size


def _with_other_lengths(array, lengths):
    """In the same order in memory."""
    other = np.empty_like(array, shape=[lengths.get(n, n) for n in array.shape])
    other[...] = np.resize(array, other.shape)
    return other


@settings(max_examples=max(settings().max_examples, 300))
@given(st.integers(0, 2**32 - 1))
def test_a_shared_plan_gives_what_a_new_one_would(seed):
    formula = random_formula(seed, [(7,), (67, 3), (5, 6), (6, 6), (9, 8, 4), (4, 1, 5)])
    scalars = [it if np.isscalar(it) else 3 for it in formula.constants]
    formula, rng = replace(formula, constants=scalars), np.random.default_rng(seed)
    for _ in range(3):
        lengths = {n: rng.choice([n, 5, 11, 70]) for n in formula.arrays[0].shape if n > 3}
        arrays = [_with_other_lengths(np.asarray(it), lengths) for it in formula.arrays]
        try:
            expected = Run(formula, *arrays).results
        except (ValueError, IndexError, TypeError, OverflowError):
            continue
        for got, alone in zip(nonan.fuse(formula)(*arrays), expected, strict=True):
            assert_same_bits(got, alone)
            assert got.strides == alone.strides
