"""Each window against exact arithmetic on its own elements, and against pandas."""

import pickle
import tracemalloc

import gmpy2
import nonan
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nonan import Window
from nonan.testing import assert_same_bits
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from stats import rows

each_name = pytest.mark.parametrize("name", rows.NAMES)
each_dtype = pytest.mark.parametrize("dtype", ["f4", "f8"])


def test_a_spike_leaves_no_trace():
    got = nonan.weighted_std(np.float32([3e7, 1, 2, 4, 4, 4]), window=3)
    assert_array_equal(got[3:], np.float32([1.2472191, 0.94280905, 0]))


def test_nor_does_an_infinity_or_a_nan():
    assert_array_equal(nonan.weighted_sum([1, inf, 2, 3, 4], window=2), [1, inf, inf, 5, 7])
    got = nonan.weighted_mean([1, nan, 3, 4, 5, 6, 7], window=Window(3, center=True))
    assert_array_equal(got, [nan, nan, nan, 4, 5, 6, 6.5])


@pytest.mark.parametrize("gap", [40, 4_000, 400_000])
def test_a_weight_that_has_decayed_still_counts(gap):
    x, window = np.array([4, *[nan] * gap, 7]), Window(halflife=3)
    got = nonan.weighted_var(x, window=window, ddof=1, reliability=True, skipna=True)
    assert got[-1] == 4.5 and np.isnan(got[:-1]).all()
    assert_array_equal(nonan.weighted_mean(x, window=window, skipna=True)[:-1], 4)


def check(name, got, operands, options, members, ages=None, min_count=0, where=()):
    x, y, w = (it[members] for it in operands)
    w = [gmpy2.mpq(float(it)) for it in w]
    if ages is not None:
        w = [it * gmpy2.exp2(-gmpy2.mpfr(age)) for it, age in zip(w, ages, strict=True)]
    wanted = rows.expected(name, x, y, w, min_count=min_count, **options)
    rows.assert_within(4 if ages is None else 8, got, wanted, (name, options, *where))


def random_operands(rng, dtype, shape):
    x, y = (rows.hard_series(rng, dtype, shape) for _ in range(2))
    w = rows.hard_weights(rng, dtype, shape) if rng.integers(3) else np.ones(shape, dtype)
    return x, y, w


@each_name
@given(st.integers(0, 2**32))
def test_each_window_is_within_its_bound(name, seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([None, 1, 2, 5, 30, 513, 700])
    halflife = rng.choice([None, None, None, 0.3, 4, 500])
    center = bool(size and halflife is None and rng.integers(2))
    min_count = int(rng.integers(min(size or 9, 9) + 1) * rng.integers(2))
    window = Window(size, halflife=halflife, center=center, min_count=min_count)
    shape, dtype = (
        (rng.choice([1, 3, 37]), rng.choice([1, 4, 60, 600, 1500])),
        rng.choice(["f4", "f8"]),
    )
    operands, options = random_operands(rng, dtype, shape), rows.options_for(name, rng, halflife)
    given = [
        np.asarray(it, order=rng.choice(["C", "F"])) for it in rows.operands_of(name, *operands)
    ]
    given[-1] = None if (given[-1] == 1).all() else given[-1]
    got = getattr(nonan, name)(*given, axis=-1, window=window, **options)
    assert (got.shape, got.dtype) == (shape, dtype)
    for series, place in rng.integers(shape, size=(8 if shape[1] < 100 else 3, 2)):
        end = place + 1 + ((size - 1) // 2 if center else 0)
        members = np.arange(0 if size is None else max(end - size, 0), min(end, shape[1]))
        ages = halflife and [gmpy2.mpq(int(place - it)) / gmpy2.mpq(halflife) for it in members]
        own = [it[series] for it in operands]
        check(name, got[series, place], own, options, members, ages, min_count, (window, place))


@each_name
@given(st.integers(0, 2**32))
@pytest.mark.sweep(2)
def test_so_is_each_window_in_time(name, seed):
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 3, 37]), rng.choice([1, 5, 80, 1200])
    times = np.cumsum(rng.choice([0, 1, 2, 5, 3000], shape[1], p=[0.3, 0.4, 0.2, 0.095, 0.005]))
    size, halflife = rng.choice([None, 1, 4, 21, 900]), rng.choice([None, None, 2, 300])
    center = bool(size and halflife is None and rng.integers(2))
    window = Window(size and f"{size}s", halflife=halflife and f"{halflife}s", center=center)
    operands, options = random_operands(rng, "f8", shape), rows.options_for(name, rng, halflife)
    index = pd.to_datetime(times, unit="s").as_unit(rng.choice(["s", "ns"]))
    frames = [pd.DataFrame(it.T, index) for it in rows.operands_of(name, *operands)]
    got = getattr(nonan, name)(*frames, window=window, **options).to_numpy().T
    for series, place in rng.integers(shape, size=(4, 2)):
        ages = times[place] - times
        if center:
            members = np.flatnonzero((ages < size / 2) & (-ages <= size / 2))
        else:
            members = np.flatnonzero((ages < (size or inf)) & (np.arange(shape[1]) <= place))
        ages = halflife and [gmpy2.mpq(int(it), halflife) for it in ages[members]]
        own = [it[series] for it in operands]
        check(name, got[series, place], own, options, members, ages, where=(window, place))


@pytest.fixture
def gappy():
    rng = np.random.default_rng(0)
    return np.where(rng.random((3000, 41)) < 0.1, nan, rng.normal(50, 1, (3000, 41)))


@pytest.mark.parametrize("size", [1, 2, 7, 512, 513, 1100, 2999, 3000, 10**12])
@pytest.mark.parametrize("center", [False, True])
def test_every_place_agrees_with_pandas(gappy, size, center):
    pd = pytest.importorskip("pandas")
    rolling = pd.DataFrame(gappy).rolling(min(size, 6001), 1, center)
    window = Window(size, center=center)
    assert_allclose(
        nonan.weighted_mean(gappy, axis=0, window=window, skipna=True), rolling.mean(), 1e-13
    )
    got = nonan.weighted_std(gappy[:, 0], window=window, skipna=True, ddof=1)
    assert_allclose(got, rolling.std()[0], 1e-7, 1e-6)


@pytest.mark.parametrize("size", ["1s", "2500ms", "1min", "1h", "3D"])
@pytest.mark.parametrize("center", [False, True])
def test_and_in_time(gappy, size, center):
    pd = pytest.importorskip("pandas")
    steps = np.random.default_rng(0).geometric(0.5, len(gappy)) - 1
    frame = pd.DataFrame(gappy[:, :3], pd.to_datetime(np.cumsum(steps), unit="s").as_unit("ns"))
    got = nonan.weighted_mean(frame, window=Window(size, center=center), skipna=True)
    pd.testing.assert_frame_equal(got, frame.rolling(size, center=center).mean(), rtol=1e-13)


def test_a_halflife_is_that_of_pandas(gappy):
    pd = pytest.importorskip("pandas")
    frame, window = pd.DataFrame(gappy[:, :3]), Window(halflife=9.5)
    got = nonan.weighted_mean(frame, window=window, skipna=True)
    pd.testing.assert_frame_equal(got, frame.ewm(halflife=9.5).mean(), rtol=1e-13)
    got = nonan.weighted_var(frame, window=window, skipna=True, ddof=1, reliability=True)
    pd.testing.assert_frame_equal(got, frame.ewm(halflife=9.5).var(), rtol=1e-9)
    frame.index = pd.to_datetime(np.arange(len(frame)) ** 2, unit="s")
    got = nonan.weighted_mean(frame, window=Window(halflife="1h"), skipna=True)
    pd.testing.assert_frame_equal(
        got, frame.ewm(halflife="1h", times=frame.index).mean(), rtol=1e-12
    )


@each_dtype
@pytest.mark.parametrize("window", [5, 1000, Window(), Window(halflife=7), Window(300, halflife=2)])
def test_equal_values_give_that_value_and_no_variance(dtype, window):
    x = np.full(5000, 0.1, dtype)
    w = np.random.default_rng(0).uniform(0.1, 9, 5000).astype(dtype)
    assert_array_equal(nonan.weighted_mean(x, w, window=window), x)
    assert_array_equal(nonan.weighted_var(x, w, window=window), 0)
    assert_array_equal(nonan.weighted_corr(x, w, window=window, fill=3), 3)
    assert_array_equal(nonan.weighted_corr(w, w, window=window)[1:], 1)


def test_a_long_series_gathers_no_error():
    x = np.linspace(0, 1, 2**20)
    got = nonan.logsumexp(x, window=Window())[-1]
    assert abs(got - nonan.logsumexp(x)) <= 2 * np.spacing(got)
    w = np.exp2(-np.arange(2**20)[::-1] / 2**17)
    got = nonan.weighted_mean(x, window=Window(halflife=2**17))[-1]
    assert abs(got - nonan.weighted_mean(x, w)) <= 2 * np.spacing(got)
    assert nonan.logsumexp([0, -45], window=2)[1] == pytest.approx(np.exp(-45), 1e-12, 0)


@each_name
@pytest.mark.parametrize("window", [9, 700, Window(halflife=30)])
def test_the_bits_follow_neither_threads_nor_instructions(name, window):
    operands = rows.operands_of(name, *random_operands(np.random.default_rng(1), "f8", (3, 12_000)))
    nonan.set_num_threads(1)
    expected = getattr(nonan, name)(*operands, axis=1, window=window)
    for threads, level in zip([2, 3, 5], nonan._nonan.simd_levels(), strict=False):
        nonan.set_num_threads(threads)
        nonan._nonan.set_simd_level(level)
        assert_same_bits(getattr(nonan, name)(*operands, axis=1, window=window), expected)


@pytest.mark.parametrize("size", [5, 600])
@pytest.mark.parametrize("spike", [nan, inf, 1e300])
def test_later_windows_have_the_bits_of_clean_data(gappy, size, spike):
    x = np.nan_to_num(gappy[:, 0])
    expected = nonan.weighted_var(x, window=size)
    x[1000] = spike
    got = nonan.weighted_var(x, window=size)
    assert_same_bits(
        np.delete(got, slice(1000, 1000 + size)), np.delete(expected, slice(1000, 1000 + size))
    )


def test_rounds_of_a_long_axis_join_up():
    x = np.arange(2**22 + 5000, dtype=np.int32) % 1000
    totals = np.cumsum(x)
    for size in (3, 600):
        expected = totals - np.concatenate([np.zeros(size), totals[:-size]])
        assert_array_equal(nonan.weighted_sum(x, window=size), expected)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", ">f8", "c8", "c16"])
@each_name
def test_a_window_of_everything_ends_as_the_plain_statistic(dtype, name):
    rng, function = np.random.default_rng(0), getattr(nonan, name)
    if name == "logsumexp" and dtype[0] == "c":
        dtype = "f4"
    x, y = (rng.uniform(0, 3, (2, 4, 30, 2)) @ [1, 1j]).astype("c16")
    x, y = ((it if dtype[0] == "c" else it.real.round()).astype(dtype) for it in (x, y))
    operands = rows.operands_of(name, x, y, rng.integers(3, size=(1, 30), dtype="u1"))
    expected = function(*operands, axis=1)
    got = function(*operands, axis=1, window=Window())[:, -1]
    assert got.dtype == expected.dtype
    assert_allclose(got, expected, 8 * np.finfo(got.dtype).eps, 8 * np.finfo(got.dtype).eps)


def test_any_layout_and_broadcast_gives_the_same():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(9, 70, 11)), rng.integers(3, size=(1, 70, 1))
    padded = [np.pad(it, [(0, 0), (5, 0), (0, 0)]) for it in (x * w, w)]
    sums = [np.lib.stride_tricks.sliding_window_view(it, 6, 1).sum(-1) for it in padded]
    for array in (
        x,
        np.asfortranarray(x),
        x[::-1, ::-1].copy()[::-1, ::-1],
        np.repeat(x, 2, 2)[..., ::2],
    ):
        assert_allclose(
            nonan.weighted_mean(array, w, axis=1, window=6), nonan.div_no_nan(*sums), 0, 1e-14
        )
    assert nonan.weighted_mean(x[:, :0], axis=1, window=6).shape == (9, 0, 11)
    assert_same_bits(nonan.weighted_sum([-0.0, 1, -1], window=2), np.array([0.0, 1, 0]))


def test_no_array_is_made_but_the_result():
    x, w = np.ones((2, 2**20), "f4")
    nonan.weighted_std(x, w > 0, window=100, skipna=True)
    mask = w > 0
    tracemalloc.start()
    nonan.weighted_std(x, mask, window=100, skipna=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * x.nbytes


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda: nonan.weighted_mean([1, 2], window=0), ValueError, "at least 1, not 0"),
        (lambda: nonan.weighted_mean([1, 2], window=2.0), TypeError, "whole number or a duration"),
        (lambda: nonan.weighted_mean([1, 2], window=True), TypeError, "whole number"),
        (lambda: nonan.weighted_mean([1, 2], window="5min"), TypeError, "needs a time index"),
        (lambda: nonan.weighted_mean([[1, 2]], window=2), ValueError, "along one axis"),
        (lambda: nonan.weighted_mean(1, window=2), ValueError, "along one axis"),
        (lambda: nonan.weighted_mean([1], window=2, by=[0]), TypeError, "not both"),
        (lambda: nonan.weighted_mean([1], [1j], window=2), TypeError, "no complex weights"),
        (lambda: nonan.softmax([1], window=2), TypeError, "window"),
        (
            lambda: nonan.weighted_std([1, 2], window=Window(halflife=1), ddof=1),
            ValueError,
            "needs reliability=True",
        ),
        (lambda: Window(halflife=0), ValueError, "above 0"),
        (lambda: Window(halflife=nan), ValueError, "above 0"),
        (lambda: Window(3, min_count=4), ValueError, "more than a window of 3"),
        (lambda: Window(3, min_count=-1), ValueError, "from 0 up"),
        (lambda: Window(center=True), ValueError, "needs a window with a size"),
        (lambda: Window(3, center=True, halflife=2), ValueError, "no halflife"),
    ],
)
def test_bad_input_is_refused(call, error, match):
    with pytest.raises(error, match=match):
        call()


def test_a_window_is_pickled_by_its_public_name():
    window = Window("5min", halflife=3, min_count=2)
    assert b"_stats" not in pickle.dumps(window) and pickle.loads(pickle.dumps(window)) == window
