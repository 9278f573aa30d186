"""`sum` and `mean` on GPU arrays."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from gpu.support import counting, on_gpu
from nonan.gpu import asarray
from nonan.gpu._tiles import TERMS_PER_THREAD
from nonan.testing import assert_same_bits
from ops_table import COMPLEX, REAL

pytestmark = pytest.mark.usefixtures("gpu")


def assert_within_bound(got, terms, divisor=1):
    """One ULP, plus n·ε²·Σ|terms|."""
    info = ml_dtypes.finfo(got.dtype)
    exact = [Fraction(float(term)) / divisor for term in terms]
    epsilon, total = Fraction(float(info.eps)), sum(exact)
    binade = Fraction(2) ** (math.frexp(total)[1] - 1) if total else 0
    ulp = max(binade * epsilon, Fraction(float(info.smallest_subnormal)))
    bound = ulp + len(exact) * epsilon**2 * sum(map(abs, exact))
    assert abs(Fraction(float(got)) - total) <= bound


@pytest.mark.parametrize("dtype", REAL, ids=str)
@pytest.mark.sweep(2)
def test_sums_and_means_meet_their_bound(dtype, both_ways):
    rng = np.random.default_rng(0)
    tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    for count in (2, 33, 1500):
        normal = rng.normal(size=count)
        cancelling = np.concatenate([normal * 1000, [1e-3], -normal * 1000])
        for terms in (normal, abs(normal), cancelling, normal * tiny * 50):
            terms = terms.astype(dtype)
            assert_within_bound(on_gpu(np.sum, terms), terms)
            assert_within_bound(on_gpu(np.mean, terms), terms, len(terms))


@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_terms_of_every_size_in_any_order(dtype, both_ways):
    """The point of a total moves at each growing term, and the last terms cancel the largest."""
    rng = np.random.default_rng(0)
    info = ml_dtypes.finfo(dtype)
    for count in (3, TERMS_PER_THREAD - 2, 70):
        spans = rng.choice([2, 9, 12, 60, 130, 3000], (60, 1))
        highest = rng.integers(info.minexp - info.nmant, info.maxexp - 7, (60, 1))
        exponents = highest - rng.integers(0, spans, (60, count))
        exponents[::2].sort()
        terms = np.ldexp(rng.uniform(-1, 1, (60, count)), exponents).astype(dtype)
        terms = np.concatenate([terms, -terms[:, -2:]], axis=1)
        for row, total in zip(terms, on_gpu(lambda x: x.sum(1), terms), strict=True):
            assert_within_bound(total, row)


@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_a_total_has_room_for_all_of_a_threads_terms(dtype):
    """A small first term sets the point, and the rest are as large as any that leave it there."""
    rows = np.full((24, TERMS_PER_THREAD), 2 - float(ml_dtypes.finfo(dtype).eps))
    rows[:, 0] = 2.0 ** -np.arange(24)
    terms = np.concatenate([rows, -rows]).astype(dtype)
    for row, total in zip(terms, on_gpu(lambda x: x.sum(1), terms), strict=True):
        assert_within_bound(total, row)


@pytest.mark.parametrize("dtype", REAL, ids=str)
@pytest.mark.parametrize("spacing", [1, 50])
def test_special_values_add_as_usual(dtype, spacing):
    big, inf, nan = float(ml_dtypes.finfo(dtype).max), np.inf, np.nan
    for terms, total in [
        ([big, big, -big], big),
        ([big, big], inf),
        ([1, -inf], -inf),
        ([inf, inf], inf),
        ([inf, -inf], nan),
        ([nan, inf], nan),
        ([-0.0, -0.0], 0.0),
        ([-1, 1], 0.0),
        ([], 0.0),
    ]:
        spaced = np.full(len(terms) * spacing, -0.0, dtype)
        spaced[::spacing] = terms
        assert_same_bits(on_gpu(np.sum, spaced), np.array(total, dtype))
    assert_same_bits(on_gpu(np.mean, np.full(2 * spacing, big, dtype)), np.array(big, dtype))
    assert np.isnan(on_gpu(np.mean, np.empty(0, dtype)))


@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_a_total_that_has_cancelled_starts_afresh(dtype):
    info = ml_dtypes.finfo(dtype)
    small = np.ldexp(1 + float(info.eps), np.arange(info.minexp, info.maxexp - 1))
    rows = np.stack(np.broadcast_arrays(float(info.max), -float(info.max), 0, small), 1).astype(
        dtype
    )
    got = on_gpu(lambda x: x.sum(1), rows)
    assert_same_bits(got, rows[:, 3])


def test_a_long_float16_mean_does_not_overflow():
    assert asarray(np.ones(70_000, "float16")).mean().item() == 1


@pytest.mark.parametrize("dtype", [*COMPLEX, "bool", "int8", "uint32", "int64"], ids=str)
def test_other_dtypes_give_numpys_results(dtype):
    x = counting((3, 64), dtype)
    if x.dtype.kind == "i":
        x[::2] *= -1
    for reduce in (np.sum, np.mean):
        assert_same_bits(on_gpu(lambda x, f=reduce: f(x, axis=1), x), reduce(x, axis=1))


def test_integer_sums_wrap():
    x = np.full(100, 2**62 + 12345)
    assert_same_bits(on_gpu(np.sum, x), x.sum())
    assert_same_bits(on_gpu(lambda x: x.sum(dtype="int8"), x), x.sum(dtype="int8"))


@pytest.mark.parametrize("tiled", [False, True])
def test_every_choice_of_axes(tiled, limit):
    if tiled:
        limit(binding_bytes=2048, elements=1000)
    choices = [None, -1, *(it for n in range(4) for it in itertools.combinations(range(3), n))]
    for shape, axis in itertools.product([(37, 3, 41), (2, 0, 3), (1, 1, 1)], choices):
        x = counting(shape, "int64")
        for formula in (
            lambda x, axis=axis: x.sum(axis),
            lambda x, axis=axis: np.sum(x[::-1].T, axis=axis, keepdims=True),
        ):
            assert_same_bits(on_gpu(formula, x), formula(x))


def test_a_mean_over_several_tiles_and_passes(limit):
    limit(binding_bytes=4096)
    x = counting((4096, 3), "float32")
    assert_same_bits(on_gpu(lambda x: x.mean(0), x), x.mean(0, float).astype("float32"))
