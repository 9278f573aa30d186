"""`sum` and `mean` in formulas."""

import itertools

import ml_dtypes
import nonan
import numpy as np
import pytest
from fuse.support import Run, assert_sum_within_bound, stages_of, whole_numbers
from hypothesis import given
from hypothesis import strategies as st
from nonan import _nonan
from nonan.testing import assert_same_bits
from ops_table import COMPLEX, INTEGER, REAL

fused_sum, fused_mean = nonan.fuse(np.sum), nonan.fuse(np.mean)

# Short and long rows, narrow and wide columns, and more than one block and segment of each.
SHAPES = [
    *[(), (1,), (0,), (100_003,), (40_001, 3), (3, 40_001), (2, 0, 3), (130, 517), (70, 2100)],
    *[(37, 3, 41), (5, 70, 1, 65), (9, 8, 7, 6, 5), (1100, 31, 2)],
]


def choices_of_axes(ndim):
    return [it for n in range(ndim + 1) for it in itertools.combinations(range(ndim), n)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "complex128", "int8"])
def test_every_term_reaches_its_own_total(shape, dtype):
    x = whole_numbers(shape, dtype)
    if x.dtype.kind == "c":
        x.imag = whole_numbers(shape, seed=1)
    for axes, view in itertools.product(choices_of_axes(len(shape)), [x, x.T, np.flip(x)]):
        view = np.asarray(view)
        assert_same_bits(fused_sum(view, axis=axes), view.sum(axes))
    assert_same_bits(fused_sum(x, keepdims=True), x.sum(keepdims=True))


@given(st.lists(st.sampled_from([1, 2, 3, 17, 64, 65, 600, 2049, 33_000]), max_size=4), st.data())
def test_sums_of_random_shapes(shape, data):
    while np.prod(shape) > 3_000_000:
        shape = shape[1:]
    order = data.draw(st.permutations(range(len(shape))))
    x = whole_numbers(shape, data.draw(st.sampled_from(["float32", "float64"]))).transpose(order)
    w = whole_numbers([data.draw(st.sampled_from([1, n])) for n in x.shape], "int8")
    inner, outer = (data.draw(st.sampled_from(choices_of_axes(x.ndim))) for _ in "ab")

    def formula(x, w):
        centred = x.astype(float) - (x * w).sum(inner, keepdims=True)
        return centred.sum(outer), centred

    for got, expected in zip(nonan.fuse(formula)(x, w), formula(x, w), strict=True):
        assert_same_bits(got, expected)


@pytest.mark.parametrize("dtype", REAL, ids=str)
@pytest.mark.parametrize("count", [2, 33, 64, 1500, 5000])
def test_the_error_is_within_the_bound(dtype, count):
    normal = np.random.default_rng(count).normal(size=count)
    tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    cancelling = np.concatenate([normal * 1000, [1e-3], -normal[::-1] * 1000])
    for terms in abs(normal), cancelling, normal * tiny * 50:
        terms = terms.astype(dtype)
        assert_sum_within_bound(fused_sum(terms), terms)
        assert_sum_within_bound(fused_mean(terms), terms, len(terms))
        if count < 2000:
            columns = np.repeat(terms[:, None], 70, axis=1)
            assert_sum_within_bound(fused_sum(columns, axis=0)[-1], terms)


@pytest.mark.parametrize("dtype", REAL, ids=str)
@pytest.mark.parametrize("spacing", [1, 16, 50, 40_000])
def test_special_values(dtype, spacing, simd_level):
    big, inf, nan = float(ml_dtypes.finfo(dtype).max), np.inf, np.nan
    for terms, total in [
        ([big, big, -big], big),
        ([big, -big] * 40, 0),
        ([big, big], inf),
        ([big, big, -inf], -inf),
        ([1, -inf, 1], -inf),
        ([inf, inf], inf),
        ([inf, -inf], nan),
        ([nan, inf], nan),
        ([-0.0, -0.0], 0.0),
        ([-1, 1], 0.0),
        ([], 0.0),
    ]:
        spaced = np.full(len(terms) * spacing, -0.0, dtype)
        spaced[::spacing] = terms
        assert_same_bits(fused_sum(spaced), np.array(total, dtype))
    assert_same_bits(fused_mean(np.full(2 * spacing, big, dtype)), np.array(big, dtype))
    assert_same_bits(fused_mean(np.empty((0, 2), dtype), axis=0), np.full(2, nan, dtype))


def test_an_overflow_in_one_row_leaves_the_others_exact():
    big = np.finfo(float).max
    x = np.array([[big, big, -big], [5e-324, 5e-324, 0]])
    assert_same_bits(fused_sum(x, axis=1), [big, 1e-323])


@pytest.mark.parametrize("dtype", REAL[:2], ids=str)
def test_a_16_bit_sum_rounds_once(dtype):
    epsilon = float(ml_dtypes.finfo(dtype).eps)
    x = np.array([1024, 512 * epsilon, 2.0**-24], dtype)
    assert_same_bits(fused_sum(x), np.array(1024 * (1 + epsilon), dtype))
    assert fused_mean(np.ones(70_000, dtype)) == 1


@pytest.mark.parametrize("dtype", [np.dtype(bool), *INTEGER, *COMPLEX, ">f4"], ids=str)
def test_dtypes_are_numpys(dtype):
    x = whole_numbers((3, 64), dtype)
    assert_same_bits(fused_sum(x, axis=-1), x.sum(-1))
    if x.dtype != "uint64":
        assert_same_bits(fused_mean(x, axis=-1), x.mean(-1))
    if x.dtype.kind in "iu":
        assert_same_bits(fused_sum(x * 40, dtype="int8"), (x * 40).sum(dtype="int8"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(700, 1501), (300_001, 3), (40, 129, 200)], ids=str)
def test_the_bits_do_not_depend_on_threads_instruction_set_or_rules(dtype, shape):
    rng = np.random.default_rng(0)
    # Terms that cancel over a wide range, so that another order would show.
    x = (rng.normal(size=shape) * 2.0 ** rng.integers(-60, 60, shape)).astype(dtype)
    x = np.concatenate([x, -x[::-1]])
    other = np.asfortranarray(np.ones_like(x))

    def formula(x, other):
        terms = nonan.mul_no_nan(other, 0) + x
        return [it.sum(axes) for it in (x, terms) for axes in (None, 0, -1, (0, -1))]

    expected = Run(formula, x, other, use_rules=False).results
    for threads, level in zip([1, 2, 7], itertools.cycle(_nonan.simd_levels())):
        nonan.set_num_threads(threads)
        _nonan.set_simd_level(level)
        for got, wanted in zip(nonan.fuse(formula)(x, other), expected, strict=True):
            assert_same_bits(got, wanted)


@pytest.mark.parametrize(
    ("shape", "formula"),
    [
        ((300, 400), lambda x: x - x.sum(-1, keepdims=True)),
        ((300, 400), lambda x: (x * x.sum(-1, keepdims=True)).sum(-1)),
        ((600_000, 3), lambda x: (x * x).sum(-1) - x.sum(-1)),
        ((600_000, 3), lambda x: (x * (x.sum(-1, keepdims=True) + 1)).sum(0)),
        ((600_000, 2, 2), lambda x: (x.sum(-1) * 2).sum(-1).sum()),
        ((5, 600_000), lambda x: x - (x.sum(0) + 1)),
        ((5, 600_000), lambda x: (x * x.sum(0)).sum(1)),
        ((800, 2, 800), lambda x: x.sum(1, keepdims=True).sum(()) + x),
        ((800, 800, 2), lambda x: x.sum(2) * 2 + (x * 3).sum(2, keepdims=True).sum(2)),
    ],
)
def test_sums_that_are_computed_as_they_are_needed(shape, formula):
    nonan.set_num_threads(3)
    x = whole_numbers(shape, "float64")
    assert "a block at a time" in stages_of(formula, x)
    for view in x, np.asfortranarray(x):
        assert_same_bits(nonan.fuse(formula)(view), formula(view))


def test_a_bad_axis_is_named():
    with pytest.raises(np.exceptions.AxisError, match="axis 2"):
        fused_sum(np.ones((2, 2)), axis=2)
    with pytest.raises(ValueError, match="repeated axis"):
        fused_sum(np.ones((2, 2)), axis=(0, -2))
