"""Nothing overflows or underflows on the way, and a row that would moves no bit of another."""

import nonan
import numpy as np
import pytest
from fuse.support import Run, shrink_thresholds
from nonan.testing import assert_same_bits
from stats.exact import spread

FORMULAS = {
    "sum": lambda x, w: nonan.weighted_sum(x, w, axis=-1),
    "mean": lambda x, w: nonan.weighted_mean(x, w, axis=-1, skipna=True),
    "std": lambda x, w: nonan.weighted_std(x, w.real, axis=-1, ddof=1),
    "entropy": lambda x, w: nonan.cross_entropy(w, x),
    "share": lambda x, w: nonan.normalize(w),
    "unit": lambda x, w: nonan.normalize(w, ord=2),
}
each_formula = pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
each_dtype = pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])


def ordinary(dtype, shape):
    """With NaN, and a row that has no weight."""
    x, w, more = np.random.default_rng(0).uniform(0.1, 1, (3, *shape))
    x[more < 0.1], w[more < 0.2], w[1] = np.nan, 0, 0
    return (it.astype(dtype) * (1 + 0.5j if "c" in dtype else 1) for it in (x, w))


@each_formula
@each_dtype
@pytest.mark.parametrize("end", ["max", "smallest_subnormal"])
def test_a_row_out_of_range_is_found_on_any_thread_and_moves_no_other(
    formula, dtype, end, monkeypatch
):
    shrink_thresholds(monkeypatch)
    nonan.set_num_threads(3)
    x, w = ordinary(dtype, (30, 90))
    usual = Run(formula, x, w).results
    for row in 0, 17, 29:
        extreme = w.copy()
        extreme[row] = np.where(w[row], getattr(np.finfo(dtype), end), 0)
        got = Run(formula, x, extreme).results
        assert_same_bits(got, Run(formula, x, extreme, use_rules=False).results)
        assert_same_bits(np.delete(got, row, 0), np.delete(usual, row, 0))


def test_numpys_loops_do_not_hide_an_overflow():
    """Several of them clear the processor's flags."""

    @nonan.fuse
    def formula(x, w):
        return nonan.weighted_sum(x, w), np.isnan(x).sum(), np.fmax(x, w).sum(), np.sign(x).sum()

    assert formula(np.array([2.0**1020] * 2), np.array([64.0, -63]))[0] == 2.0**1020


def test_a_repeated_call_is_in_range_at_any_length():
    for length in 5, 9, 40_000, 7:
        for weight in 1.0, 1e308, 5e-324:
            assert nonan.weighted_mean(np.full(length, 0.3), np.full(length, weight)) == 0.3


@pytest.mark.parametrize(("size", "weight"), [(1e160, 1e-20), (1e-170, 1e60), (1e-160, 1e60)])
def test_a_deviation_whose_square_alone_is_out_of_range(host, size, weight):
    got = host(nonan.weighted_std, [size, 3 * size], [weight, weight])
    assert abs(got - size) <= 4 * np.spacing(size)


@pytest.mark.parametrize("weight", [100_000, 1e-8])
def test_a_weight_beyond_the_dtype_counts_as_an_array(weight):
    assert nonan.weighted_mean(np.float16([1, 2]), np.asarray(weight)) == 1.5


HUGE_AND_TINY = pytest.mark.parametrize(
    ("dtype", "huge", "tiny"), [("f8", 1e308, 1e-300), ("f8", 1e308, 3e-320), ("f4", 3e38, 1e-40)]
)


def beside_an_overflow(row):
    """As the first of two rows, of which the second overflows."""
    return np.stack([row, np.full_like(row, np.finfo(row.dtype).max)])


@HUGE_AND_TINY
def test_a_tiny_term_outlives_huge_ones_that_cancel(host, dtype, huge, tiny):
    x = beside_an_overflow(np.array([huge, -huge, tiny], dtype))
    for w in np.ones(3, dtype), np.ones(3, bool):
        assert host(nonan.weighted_sum, x, w, axis=-1).tolist() == [x[0, 2], np.inf]
        assert host(nonan.weighted_mean, x, w, axis=-1).tolist() == [x[0, 2] / 3, x[1, 0]]
    assert host(nonan.normalize, x)[0].tolist() == [np.inf, -np.inf, 1]
    entropy = host(nonan.cross_entropy, x, np.full(3, 0.5, dtype))[0]
    assert abs(entropy + nonan.xlogy(x[0, 2], 0.5)) <= np.spacing(entropy)


@HUGE_AND_TINY
@pytest.mark.parametrize("turn", [1, 1j])
def test_a_tiny_part_outlives_a_huge_one(host, dtype, huge, tiny, turn):
    z = nonan.complex_from_parts(*np.array([huge, tiny], dtype)) * turn
    x, one = beside_an_overflow(np.array([z, 0])), np.array([1, 0], dtype)
    for w in one, one > 0, one + 0j, one * 1j:
        assert host(nonan.weighted_sum, x, w, axis=-1)[0] == z * w[0]
        assert host(nonan.weighted_mean, x, w, axis=-1)[0] == z
    assert host(nonan.weighted_mean, np.array([z] * 4), np.full(4, 2.0**90, dtype)) == z
    assert host(nonan.normalize, beside_an_overflow(np.array([z, -z, 1], z.dtype)))[0, 0] == z
    entropy = host(nonan.cross_entropy, x, np.full(2, 0.5, dtype))[0]
    assert entropy.real and entropy.imag


@HUGE_AND_TINY
def test_a_tiny_part_counts_beside_an_infinite_factor(host, dtype, huge, tiny):
    x = beside_an_overflow(nonan.complex_from_parts(*np.array([[huge, 0], [tiny, 0]], dtype)))
    assert host(nonan.cross_entropy, x, np.array([0, 1], dtype))[0] == complex(np.inf, np.inf)
    w = np.array([np.inf, 1], x.dtype)
    assert host(nonan.weighted_sum, x, w, axis=-1)[0] == complex(np.inf, np.inf)


@each_formula
@each_dtype
def test_no_row_depends_on_another_whatever_their_sizes(formula, dtype, monkeypatch):
    """Rows that cancel, with parts from all over the range, alone and beside one that overflows."""
    shrink_thresholds(monkeypatch)
    rng, part = np.random.default_rng(0), np.finfo(dtype).dtype
    re, im = (spread(rng, part, (200, 4), signed=True) for _ in range(2))
    x = nonan.complex_from_parts(re, im) if "c" in dtype else re
    x[::2, 1] = -x[::2, 0]
    ones = np.ones_like(x)
    for operands in (x, ones), (ones * 0.5, x), (x, x[::-1]):
        together = formula(*operands)
        assert_same_bits(together, [formula(*row) for row in zip(*operands, strict=True)])
