"""Groups, windows and products of containers, each against the container's own."""

import threading
from collections import Counter

import nonan
import numpy as np
import pytest
import scipy.sparse
from nonan import Window
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from stats import rows

dask, da, pd, pl, xr = map(
    pytest.importorskip, ["dask", "dask.array", "pandas", "polars", "xarray"]
)
from polars.testing import assert_frame_equal  # noqa: E402


@pytest.fixture
def trades():
    rng = np.random.default_rng(0)
    times = pd.to_datetime("2024-01-01") + pd.to_timedelta(rng.integers(0, 9e5, 300), "s")
    columns = {
        "price": np.where(rng.random(300) < 0.1, nan, rng.normal(100, 1, 300)),
        "volume": rng.integers(1, 99, 300),
        "ticker": rng.choice(np.array(["b", "a", "c", None]), 300),
        "side": pd.Categorical(rng.choice(["sell", "buy"], 300), ["sell", "unused", "buy"]),
    }
    return pd.DataFrame(columns, pd.Index(times, name="time"))


KEYS = {
    "a column": lambda it: it.ticker,
    "a category": lambda it: it.side,
    "two": lambda it: [it.ticker, it.side],
    "an array": lambda it: it.volume.to_numpy() % 3 - 1,
    "a level": lambda it: "time",
    "a function": lambda it: lambda time: time.day,
    "a frequency": lambda it: pd.Grouper(freq="h"),
    "a frequency and a column": lambda it: [pd.Grouper(freq="D"), it.ticker],
    "bins": lambda it: pd.cut(it.volume, [0, 10, 50]),
    "another order": lambda it: it.ticker.iloc[::-1],
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_pandas_takes_any_key_of_groupby(trades, key):
    price, volume = trades.price, trades.volume.where(trades.price.notna(), 0)
    expected = (price * volume).groupby(key(trades)).sum() / volume.groupby(key(trades)).sum()
    got = nonan.weighted_mean(price, trades.volume, by=key(trades), skipna=True)
    pd.testing.assert_series_equal(got, expected.rename("price"), rtol=1e-14)


def test_a_frame_is_grouped_by_its_own_columns(trades):
    got = nonan.weighted_std(trades, by=["ticker", "side"], skipna=True, ddof=1)
    pd.testing.assert_frame_equal(got, trades.groupby(["ticker", "side"]).std(), rtol=1e-12)
    got = nonan.normalize(trades.volume, by=trades.ticker)
    pd.testing.assert_series_equal(
        got, trades.volume / trades.groupby("ticker").volume.transform("sum")
    )
    got = nonan.weighted_corr(trades.price, trades.volume, by=trades.side, skipna=True)
    assert_allclose(got, trades.groupby("side").price.corr(trades.volume), 1e-12)
    with pytest.raises(KeyError, match=r"by=frame\['ticker'\]"):
        nonan.weighted_mean(trades.price, by="ticker")


@pytest.mark.parametrize("dtype", ["Float64", "float64[pyarrow]"])
def test_what_is_missing_is_removed_and_an_empty_result_is_missing(dtype):
    x = pd.Series([1, None, None, 5], dtype=dtype)
    expected = pd.Series([1, 1, None, 5], dtype=dtype)
    pd.testing.assert_series_equal(nonan.weighted_mean(x, window=2), expected)
    pd.testing.assert_series_equal(nonan.weighted_mean(x, by=np.array([0, 1, 2, 3])), x)
    frame = pd.DataFrame({"x": x, "y": pd.Series([2, 3, 9, 4], dtype=dtype)})
    assert_allclose(nonan.covariance_matrix(frame, ddof=1).astype(float), frame.astype(float).cov())
    assert nonan.matmul(x, frame.y) == 22


@pytest.mark.parametrize(
    ("index", "window", "error", "match"),
    [
        (pd.to_datetime([2, 1]), "1s", ValueError, "not sorted"),
        (pd.to_datetime([1, None]), "1s", ValueError, "NaT"),
        (pd.RangeIndex(2), "1s", TypeError, "index of times"),
        (pd.to_datetime([1, 2]), "1ME", ValueError, "fixed length"),
        (pd.to_datetime([1, 2]), "5", ValueError, "fixed length"),
        (pd.to_datetime([1, 2]), "0s", ValueError, "above 0"),
        (pd.to_datetime([1, 2]), Window(halflife="-1h"), ValueError, "above 0"),
    ],
)
def test_a_bad_time_index_or_duration_is_refused(index, window, error, match):
    with pytest.raises(error, match=match):
        nonan.weighted_mean(pd.Series([1, 2], index), window=window)


@pytest.mark.parametrize(
    "size", [pd.Timedelta("2h"), np.timedelta64(2, "h"), pd.offsets.Hour(2), "2 hours"]
)
def test_any_kind_of_duration_will_do(trades, size):
    price = trades.price.sort_index().tz_localize("Asia/Tokyo")
    pd.testing.assert_series_equal(
        nonan.weighted_sum(price, window=size, skipna=True), price.rolling("2h", 0).sum()
    )


def test_frames_multiply_and_covary_by_label(trades):
    frame = trades[["price", "volume"]]
    pd.testing.assert_frame_equal(nonan.covariance_matrix(frame, skipna=True, ddof=1), frame.cov())
    pd.testing.assert_frame_equal(nonan.correlation_matrix(frame, skipna=True), frame.corr())
    shares = pd.Series({"volume": 2.0, "price": 0})
    pd.testing.assert_series_equal(nonan.matmul(frame, shares), (frame.volume * 2.0).rename(None))
    with pytest.raises(ValueError, match="only one operand of matmul has the labels"):
        nonan.matmul(frame, shares[:1])


@pytest.fixture(params=[False, True], ids=["in memory", "chunked"])
def field(request):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((4, 400, 3)) < 0.1, nan, rng.normal(280, 5, (4, 400, 3)))
    coords = {"lat": [0, 20, 40, 60], "time": pd.date_range("2020", periods=400), "lon": [1, 2, 3]}
    array = xr.DataArray(values, coords, name="tas", attrs={"units": "K"})
    return array.chunk(time=70, lat=3) if request.param else array


def assert_same(got, expected, like):
    assert (got.chunks is None or not got.chunks) == (like.chunks is None)
    with xr.set_options(use_flox=False):
        xr.testing.assert_allclose(got.compute(), expected.compute().transpose(*got.dims), 1e-10)


def test_xarray_groups_by_a_name_or_an_array(field):
    plain = field.compute()
    got = nonan.weighted_mean(field, by="time.month", skipna=True)
    assert (got.dims, got.name, got.attrs) == (("lat", "month", "lon"), "tas", {"units": "K"})
    assert_same(got, plain.groupby("time.month").mean(), field)
    got = nonan.weighted_var(field, by="time.season", dim=["time", "lon"], skipna=True)
    assert_same(got, plain.groupby("time.season").var(["time", "lon"]), field)
    region = (plain.lat // 40 + plain.lon // 3).where(plain.lon > 1).rename("region")
    got = nonan.weighted_sum(field, np.cos(plain.lat), by=region[::-1], skipna=True)
    assert_same(got, (plain * np.cos(plain.lat)).groupby(region).sum(), field)
    got = nonan.normalize(field.fillna(0), by="time.year")
    expected = plain.fillna(0).groupby("time.year") / plain.groupby("time.year").sum()
    assert_same(got, expected.drop_vars("year"), field)


def test_xarray_has_windows_of_a_length_or_a_duration(field):
    expected = field.compute().rolling(time=31, min_periods=5, center=True).mean()
    for size in (31, "31D"):
        window = Window(size, center=True, min_count=5)
        assert_same(
            nonan.weighted_mean(field, dim="time", window=window, skipna=True), expected, field
        )
    with pytest.raises(ValueError, match="as dim= for xarray"):
        nonan.weighted_mean(field, window=3)


def test_a_dataset_goes_variable_by_variable(field):
    dataset = xr.Dataset(
        {"tas": field, "height": field.lat * 2.0, "total": field.isel(lat=0, drop=True)}
    )
    got = nonan.weighted_mean(dataset, by="time.month", skipna=True)
    assert_same(
        got.total, field.compute().isel(lat=0, drop=True).groupby("time.month").mean(), field
    )
    xr.testing.assert_identical(got.height, dataset.height)
    got = nonan.weighted_sum(dataset, dim="time", window=Window(), skipna=True)
    assert_allclose(got.tas, field.cumsum("time"), 1e-13)
    xr.testing.assert_identical(got.coords.to_dataset(), dataset.coords.to_dataset())


def test_xarray_covaries_and_multiplies_by_name(field):
    index = field.compute().mean(["lat", "lon"])
    assert_same(
        nonan.weighted_corr(field, index, dim="time", skipna=True),
        xr.corr(field.compute(), index, "time"),
        field,
    )
    assert_same(nonan.matmul(field, index, skipna=True), field.compute().fillna(0) @ index, field)
    fused = nonan.fuse(lambda it: nonan.weighted_mean(it * 2, by="time.month", skipna=True))
    assert_same(fused(field), field.compute().groupby("time.month").mean() * 2, field)


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"by": "depth"}, KeyError, "no coordinate 'depth'"),
        ({"by": np.arange(400)}, TypeError, "takes a DataArray or a name"),
        ({"by": "time.month", "dim": "lat"}, ValueError, "must include"),
        ({"by": xr.DataArray([1], {"lon": [1]})}, ValueError, "one key for each label"),
        ({"window": "1D", "dim": "lat"}, TypeError, "index of times"),
    ],
)
def test_xarray_refuses_a_bad_key(field, options, error, match):
    with pytest.raises(error, match=match):
        nonan.weighted_mean(field, **options)


def test_masked_elements_are_removed():
    x = np.ma.array([1, nan, inf, 5], mask=[0, 1, 1, 0])
    assert nonan.weighted_mean(x, window=2).tolist() == [1, 1, None, 5]
    assert nonan.weighted_mean(x, by=np.ma.array([0, 1, 0, 0], mask=[0, 0, 0, 1])).tolist() == [
        1,
        None,
    ]
    assert nonan.weighted_cov(x, [0, 0, 0, 4]) == 4
    a = np.ma.array([[1, nan], [9, 9]], mask=[[0, 1], [1, 1]])
    assert nonan.matmul(a, np.array([2, inf])).tolist() == [2, None]
    columns = np.ma.array([[1, 0], [3, 9], [nan, 2]], mask=[[0, 1], [0, 1], [1, 0]])
    assert nonan.covariance_matrix(columns).tolist() == [[1, None], [None, 0]]


COLUMNS = {
    "key": [0, 0, 0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5],
    "x": [1, 2, 7, 0.1, 0.1, None, nan, 1e200, 3e200, nan, inf, 1, 1e15 + 1, 1e15 + 5],
    "y": [3, None, 1, 1, 2, 1, 1, 5, 4, 0, 1, 2, 1, 9],
    "w": [2, 1, 5, 3, 7, 1, 0, 1, 2, 3, 1, 1, 3, 1],
}


@pytest.mark.sweep(3)
@pytest.mark.parametrize("name", rows.NAMES[:-1])
@pytest.mark.parametrize(
    "options", [{}, {"skipna": True}, {"ddof": 1, "fill": -7}, {"ddof": 1, "reliability": True}]
)
def test_a_polars_expression_is_the_statistic_of_each_series(name, options):
    if "ddof" in options and name[9:] not in ("var", "std", "cov"):
        options = {"skipna": False}
    frame, function = pl.DataFrame(COLUMNS, strict=False), getattr(nonan, name)
    for names in (rows.operands_of(name, *"xyw"), rows.operands_of(name, *"xyw")[:-1]):
        expression = function(*map(pl.col, names), **options)
        assert "python" not in str(expression).lower()
        groups = frame.partition_by("key")
        values = [function(*(it[own] for own in names), **options) for it in groups]
        expected = pl.DataFrame({"key": range(6), "x": pl.Series(values, dtype=pl.Float64)})
        got = frame.lazy().group_by("key").agg(expression).sort("key").collect()
        assert_frame_equal(got, expected, rel_tol=1e-14, abs_tol=0)
        assert_frame_equal(frame.select(expression.over("key")), got.select("x")[frame["key"]])


def test_polars_has_windows_and_codes():
    frame = pl.DataFrame({"key": [0, 1, 0, None, 0], "x": [1, 2, None, 4, 6]})
    rolling = nonan.weighted_mean(pl.col("x"), window=2).over("key")
    assert_frame_equal(
        frame.lazy().select(rolling).collect(),
        frame.select(pl.col("x").rolling_mean(2, min_samples=1).over("key")),
    )
    assert nonan.weighted_mean(frame["x"], by=frame["key"], groups=3).to_list() == [3.5, 2, None]
    assert nonan.weighted_mean(frame["x"].clear()) is None
    with pytest.raises(TypeError, match="group_by"):
        nonan.weighted_mean(pl.col("x"), by=pl.col("key"))


WINDOWS = [
    4,
    150,
    Window(9, center=True, min_count=6),
    Window(),
    Window(halflife=5),
    Window(30, halflife=5),
]


@pytest.mark.parametrize("name", rows.NAMES)
def test_dask_gives_the_same_whatever_the_chunks(name):
    rng, function = np.random.default_rng(0), getattr(nonan, name)
    x, y = (rows.hard_series(rng, "f8", (5, 200)) for _ in "xy")
    operands = rows.operands_of(name, x, y, rng.integers(3, size=(1, 200)))
    lazy = [
        da.from_array(operands[0], (3, (1, 0, 7, 92, 100))),
        *operands[1:-1],
        da.from_array(operands[-1], 33),
    ]
    codes = rng.integers(-1, 7, 200)
    splits = [{"by": codes}, {"by": da.from_array(codes, 50), "groups": 9}]
    for split in splits + [{"window": it} for it in WINDOWS]:
        got = function(*lazy, axis=1, **split)
        expected = function(*operands, axis=1, **dask.compute(split)[0])
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert_allclose(got.compute(scheduler="synchronous"), expected, 1e-14, err_msg=str(split))


@pytest.mark.parametrize(
    "window", ["40s", Window("41s", center=True), Window(halflife="9s"), Window(7, halflife="9s")]
)
def test_and_in_time(window):
    rng = np.random.default_rng(0)
    times = pd.to_datetime(np.cumsum(rng.choice([0, 1, 9, 99], 300)), unit="s")
    x = xr.DataArray(rng.normal(size=300), {"time": times})
    got = nonan.weighted_std(x.chunk(time=17), window=window)
    assert_allclose(got, nonan.weighted_std(x, window=window), 1e-14)


class Source:
    """Counts the reads of each chunk, and the most chunks that are alive at once."""

    def __init__(self):
        self.reads, self.alive, self.most, self._lock = Counter(), 0, 0, threading.Lock()

    def array(self, chunks, shape):
        import weakref

        def forget():
            self.alive -= 1

        def read(block_id=None):
            values = np.full(shape, float(block_id[0]))
            self.reads[block_id] += 1
            self.alive += 1
            self.most = max(self.most, self.alive)
            weakref.finalize(values, forget)
            return values

        layout = ((shape[0],) * chunks, *((it,) for it in shape[1:]))
        return da.map_blocks(read, chunks=layout, meta=np.empty((0,) * len(shape)))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: nonan.weighted_var(x, axis=0, by=np.arange(len(x)) % 12),
        lambda x: nonan.weighted_var(x, axis=0, by=np.arange(len(x)) // 3),
        lambda x: nonan.weighted_mean(x, axis=0, window=15),
        lambda x: nonan.weighted_mean(x, axis=0, window=Window(halflife=3)),
        lambda x: nonan.weighted_corr(x, x[:, ::-1], axis=0),
        nonan.covariance_matrix,
    ],
)
def test_dask_reads_each_chunk_once_and_holds_few(call):
    source = Source()
    x = source.array(80, (10, 3))
    result = call(x)
    assert not source.reads
    got = result.sum().compute(scheduler="synchronous")
    assert set(source.reads.values()) == {1} and source.most <= 8
    assert got == pytest.approx(call(x.compute()).sum())


def test_on_a_cluster(cluster):
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=(90, 6)), rng.integers(5, size=90)
    sparse = scipy.sparse.random_array((4, 90), density=0.2, rng=rng).tocsr()
    calls = [
        lambda x: nonan.weighted_std(x, axis=0, by=codes),
        lambda x: nonan.softmax(x, axis=0, by=codes),
        lambda x: nonan.weighted_mean(x, axis=0, window=25),
        lambda x: nonan.weighted_var(x, axis=0, window=Window(halflife=9)),
        lambda x: nonan.matmul(x.T, x),
        lambda x: nonan.matmul(sparse, x),
        lambda x: nonan.matmul(x.T, sparse.T),
        nonan.correlation_matrix,
    ]
    results = cluster.compute([it(da.from_array(x, (20, 4))) for it in calls], sync=True)
    for call, got in zip(calls, results, strict=True):
        assert_allclose(got, call(x), 1e-12, 1e-14)
    assert_array_equal(results[0].shape, (5, 6))


def test_a_window_does_not_close_up_over_labels_that_an_operand_lacks():
    x = xr.DataArray(2.0 ** np.arange(6), {"time": pd.date_range("2000", periods=6)})
    w = xr.ones_like(x, bool)[[0, 1, 4, 5]]
    assert_array_equal(nonan.weighted_sum(x, w, window=2, skipna=True), [1, 3, 2, 0, 16, 48])
    got = nonan.weighted_cov(x, x[[0, 1, 4, 5]], window=2, skipna=True)
    assert_array_equal(got, [0, 0.25, 0, nan, 0, 64])
    assert nonan.matmul(x, x[::-1]) == x @ x


def test_a_window_that_is_too_short_is_missing_where_a_container_can_say_so():
    window, frame = Window(3, min_count=3), pl.DataFrame({"x": [1.0, 2, 3, nan]})
    got = frame.select(nonan.weighted_mean(pl.col("x"), window=window))
    assert_frame_equal(got, frame.select(pl.col("x").rolling_mean(3)))
    assert nonan.weighted_sum(np.ma.array([1, 2, 3]), window=window).tolist() == [None, None, 6]


def test_the_windows_of_each_group_as_the_error_advises():
    times = pd.to_datetime([0, 0, 1, 9], unit="m")
    frame = pd.DataFrame({"k": list("abaa"), "p": [1.0, 2, 4, 8], "v": [2, 1, 1, 1]}, times)
    with pytest.raises(TypeError, match=r"groupby\(...\).apply"):
        nonan.weighted_mean(frame.p, by=frame.k, window=2)
    got = frame.groupby("k").apply(lambda it: nonan.weighted_mean(it.p, it.v, window="5min"))
    assert got.tolist() == [1, 2, 8, 2]


def test_a_polars_expression_of_another_stays_small():
    frame, w = pl.DataFrame({"x": [1.0, 2, 7], "w": [1, 2, 3]}), pl.col("w")
    inner = nonan.weighted_std(pl.col("x"), w)
    outer = nonan.weighted_std(pl.col("x") / inner, w)
    assert len(outer.meta.serialize()) < 5 * len(inner.meta.serialize())
    assert frame.select(outer).to_dict(as_series=False) == {"x": [pytest.approx(1)]}
    assert frame.select(nonan.weighted_mean(pl.all(), w)).row(0) == pytest.approx((13 / 3, 7 / 3))
    extremes = pl.DataFrame({"x": [1e200, 3e200], "y": [1e-200, 3e-200]})
    means = extremes.select(nonan.weighted_mean(pl.col(it), pl.col(it)) for it in "xy")
    assert means.row(0) == pytest.approx((2.5e200, 2.5e-200), rel=1e-14, abs=0)


def test_a_chunk_has_states_only_for_its_own_groups(monkeypatch):
    from nonan._compile import series

    sizes, by_groups = [], series.by_groups
    monkeypatch.setattr(
        series,
        "by_groups",
        lambda node, count, *rest, **options: (
            sizes.append(count),
            by_groups(node, count, *rest, **options),
        )[1],
    )
    x, days = np.random.default_rng(0).normal(size=(730, 2)), np.arange(730) % 365
    lazy = nonan.weighted_var(da.from_array(x, (30, 2)), axis=0, by=days)
    assert_allclose(lazy.compute(scheduler="synchronous"), x.reshape(2, 365, 2).var(0), 1e-13)
    assert sum(sizes) == 730 and max(lazy.chunks[0]) <= 30


def test_a_chosen_last_axis_is_not_taken_for_the_default():
    frame = pd.DataFrame([[1.0, 10], [2, 20]])
    assert nonan.weighted_sum(frame, window=2, axis=-1).to_numpy().tolist() == [[1, 11], [2, 22]]
    assert nonan.weighted_sum(frame, window=2).to_numpy().tolist() == [[1, 10], [3, 30]]
    array = xr.DataArray(frame.to_numpy(), {"key": ("row", [0, 0])}, ["row", "column"])
    for function in nonan.weighted_sum, nonan.softmax, nonan.log_softmax, nonan.normalize:
        with pytest.raises(TypeError, match="groups the rows"):
            function(frame, by=np.zeros(2, int), axis=-1)
        with pytest.raises(ValueError, match="lies along 'row'"):
            function(array, by="key", axis=-1)
        with pytest.raises(TypeError, match="not both"):
            function(array, dim="row", axis=-1)
    assert nonan.normalize(frame, by=np.zeros(2, int)).sum().tolist() == pytest.approx([1, 1])
    assert nonan.normalize(array, by="key").sum("row").values == pytest.approx([1, 1])
