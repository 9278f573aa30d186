"""Each group against exact arithmetic on its own elements, and against the plain statistic."""

import gmpy2
import nonan
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nonan.testing import assert_same_bits
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from stats import rows
from stats.test_windows import random_operands

each_name = pytest.mark.parametrize("name", rows.NAMES)


def test_an_empty_group_is_a_row_with_nothing_left():
    x, w, by = [5, nan, 1, 3], [1, 0, 1, 3], [0, 0, 2, 2]
    assert_array_equal(nonan.weighted_mean(x, w, by=by), [5, 0, 2.5])
    assert_array_equal(nonan.weighted_mean(x, w, by=by, skipna=True), [5, nan, 2.5])
    assert_array_equal(nonan.weighted_mean(x, w, by=by, groups=4, fill=9), [5, 9, 2.5, 9])
    assert_array_equal(nonan.logsumexp(x, w, by=by)[:2], [5, -inf])
    assert_array_equal(nonan.softmax([-inf, -inf, 0, 0], by=[0, 0, 1, 1]), [0, 0, 0.5, 0.5])


def test_a_negative_code_removes_its_element():
    x, by = [1, nan, 3, inf], [0, -1, 0, -5]
    assert_array_equal(nonan.weighted_mean(x, by=by), [2])
    assert_array_equal(nonan.normalize(x, by=by, fill=9), [0.25, 0, 0.75, 0])
    assert_array_equal(nonan.softmax([0, nan, 0, inf], by=by), [0.5, 0, 0.5, 0])
    assert_array_equal(nonan.log_softmax(x, by=[-1] * 4), -inf)
    assert nonan.weighted_var(x, by=[-3] * 4).shape == nonan.weighted_sum([], by=[]).shape == (0,)
    assert_array_equal(nonan.weighted_mean([], by=[], groups=2, fill=3), [3, 3])


def random_codes(rng, length, groups):
    """Shuffled or in runs, and even or skewed."""
    codes = (groups * rng.random(length) ** rng.choice([1, 6])).astype(int)
    codes = np.sort(codes) if rng.integers(3) == 0 else codes
    return np.where(rng.random(length) < rng.choice([0, 0.1]), -1, codes)


@each_name
@given(st.integers(0, 2**32))
def test_each_group_is_within_its_bound(name, seed):
    rng = np.random.default_rng(seed)
    length, groups = [(3, 2), (90, 12), (2500, 12), (3000, 600), (3000, 20_000)][rng.integers(5)]
    shape, dtype = (rng.choice([1, 3, 11]), length), rng.choice(["f4", "f8"])
    operands, options = random_operands(rng, dtype, shape), rows.options_for(name, rng)
    codes = random_codes(rng, length, groups).astype(rng.choice(["i2", "i4", "i8"]))
    given = [
        np.asarray(it, order=rng.choice(["C", "F"])) for it in rows.operands_of(name, *operands)
    ]
    got = getattr(nonan, name)(*given, axis=1, by=codes, groups=groups, **options)
    assert (got.shape, got.dtype) == ((shape[0], groups), dtype)
    for group in [groups - 1, *rng.choice(codes, 4).clip(0)]:
        series = rng.integers(shape[0])
        x, y, w = (it[series, codes == group] for it in operands)
        wanted = rows.expected(name, x, y, [gmpy2.mpq(float(it)) for it in w], **options)
        rows.assert_within(4, got[series, group], wanted, (name, options, group))


@pytest.mark.parametrize("groups", [1, 12, 513, 16_385, 70_000])
@pytest.mark.parametrize("series", [1, 9])
def test_many_shares_and_buckets_lose_no_element(groups, series):
    rng = np.random.default_rng(groups)
    codes = random_codes(rng, 700_001 // series, groups)
    x, w = rng.integers(1, 99, (2, len(codes), series)).astype(float)
    x[rng.integers(len(x), size=5)] *= 2.0**900  # These take the second sweep.
    is_kept = codes >= 0
    nonan.set_num_threads(1)
    got = nonan.weighted_sum(x, w, axis=0, by=codes, groups=groups)
    assert_allclose(got[:, -1], np.bincount(codes[is_kept], (x * w)[is_kept, -1], groups), 1e-15)
    expected = nonan.weighted_std(x / 3, w, axis=0, by=codes)
    nonan.set_num_threads(3)
    assert_same_bits(nonan.weighted_std(x / 3, w, axis=0, by=codes), expected)


@each_name
def test_the_bits_do_not_follow_the_instructions(name):
    rng = np.random.default_rng(0)
    operands = rows.operands_of(name, *random_operands(rng, "f8", (2, 3000)))
    options = {"axis": 1, "by": random_codes(rng, 3000, 40)}
    expected = getattr(nonan, name)(*operands, **options)
    for level in nonan._nonan.simd_levels():
        nonan._nonan.set_simd_level(level)
        assert_same_bits(getattr(nonan, name)(*operands, **options), expected)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", None, 1, 2, inf])
def test_those_that_keep_their_shape_work_within_each_group(dtype, name):
    rng = np.random.default_rng(0)
    x, w = rng.uniform(1, 9, (2, 5, 40)).astype(dtype)
    x[0] *= np.finfo(dtype).max / 10
    x[1, 3], w[2, :9], w[3] = nan, 0, w[3] * np.finfo(dtype).tiny
    codes = rng.integers(4, size=40)
    function = getattr(nonan, name) if isinstance(name, str) else nonan.normalize
    options = {} if isinstance(name, str) else {"ord": name}
    for operands in [(x,)] + [(x, w), (x, w > 4)] * isinstance(name, str):
        got = function(*operands, by=codes, **options)
        assert got.dtype == dtype
        for own in (codes == it for it in range(4)):
            expected = function(*(it[:, own] for it in operands), **options)
            assert_allclose(got[:, own], expected, 4 * np.finfo(dtype).eps, np.finfo(dtype).tiny)


@each_name
@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_the_groups_stand_where_the_first_reduced_axis_was(name, dtype):
    rng, function = np.random.default_rng(0), getattr(nonan, name)
    x, y = rng.normal(size=(2, 2, 3, 4, 5, 2)) @ [1, 1j * (dtype == "c16")]
    x, y = (it.real if dtype == "f8" or name == "logsumexp" else it for it in (x, y))
    w, codes = rng.uniform(1, 2, (1, 3, 1, 1)), rng.integers(2, size=(3, 5)).astype("u8")
    got = function(*rows.operands_of(name, x, y, w), axis=(3, 1), by=codes)
    for group in range(2):
        own = rows.operands_of(name, x, y, w * (codes == group)[:, None])
        assert_allclose(got[:, group], function(*own, axis=(1, 3)), 1e-13)
    kept = function(*rows.operands_of(name, x, y, w), axis=(1, 3), by=codes, keepdims=True)
    assert_array_equal(kept, got[..., None])


def test_a_sum_takes_complex_weights():
    got = nonan.weighted_sum([1 + 1j, nan, 2], [1j, 0, 3 - 1j], by=[0, 0, 0])
    assert_array_equal(got, [5 - 1j])


def test_in_a_formula_the_codes_may_be_an_argument_or_computed():
    @nonan.fuse
    def anomalies(x, month):
        return x - nonan.weighted_mean(x * 1, by=month)[month]

    for length in (6, 9, 40):
        x, month = np.arange(length, dtype=float), np.arange(length) % (length // 3)
        assert_allclose(
            anomalies(x, month), x - (np.bincount(month, x) / np.bincount(month))[month]
        )
    halves = nonan.fuse(
        lambda x, **options: nonan.weighted_sum(x, by=(x > 2).astype(int), **options)
    )
    assert_array_equal(halves(np.arange(5), groups=2), [3, 7])
    with pytest.raises(TypeError, match="pass the number of groups as groups="):
        halves(np.arange(5))


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"by": [0.0, 1.0]}, TypeError, "integer codes, not float64"),
        ({"by": ["a", "b"]}, TypeError, "integer codes"),
        ({"by": [True, False]}, TypeError, "astype"),
        ({"by": "month"}, TypeError, "only beside pandas or xarray"),
        ({"by": [0, 1, 2]}, ValueError, r"shape \(2,\), but it has the shape \(3,\)"),
        ({"by": 0}, ValueError, "a code for each element"),
        ({"by": [0, 2], "groups": 2}, ValueError, "the code 2, but groups=2"),
        ({"by": [0, 0], "groups": 0}, ValueError, "the code 0, but groups=0"),
        ({"by": np.uint64([0, 2**64 - 1]), "groups": 2}, ValueError, "but groups=2"),
        ({"by": [0, 2**32], "groups": 2}, ValueError, "the code 4294967296"),
        ({"by": [0, 10**9]}, ValueError, "that many groups"),
        ({"by": [0, 2**62]}, ValueError, "that many groups"),
        ({"by": [0, 1], "groups": 2**40}, ValueError, "from 0 to"),
        ({"by": [0, 1], "groups": 2.0}, ValueError, "whole number"),
        ({"groups": [0, 1]}, TypeError, "codes go in by="),
    ],
)
@pytest.mark.parametrize("function", [nonan.weighted_mean, nonan.softmax])
def test_bad_input_is_refused(function, options, error, match):
    with pytest.raises(error, match=match):
        function([1.0, 2.0], **options)


def test_the_advice_in_those_errors_works():
    x, codes = np.ones((2, 3)), np.array([10**12, 7])
    with pytest.raises(ValueError, match="pass axis=0"):
        nonan.weighted_sum(x, by=codes)
    with pytest.raises(ValueError) as error:
        nonan.weighted_sum(x, axis=0, by=codes)
    by = eval(str(error.value).rpartition("by=")[2])
    assert_array_equal(nonan.weighted_sum(x, axis=0, by=by), x)


@pytest.mark.parametrize("options", [{"by": [0, 1]}, {"window": 2}])
def test_gpu_arrays_are_refused_by_name(gpu, options):
    with pytest.raises(TypeError, match=f"no {next(iter(options))}= on GPU arrays"):
        nonan.weighted_mean(nonan.gpu.asarray(np.ones(2)), **options)
