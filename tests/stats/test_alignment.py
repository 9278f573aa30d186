"""Labels, levels, names and chunks that do not simply match."""

import operator
import re

import nonan
import numpy as np
import pytest
from numpy.testing import assert_allclose

da, pd, pl, xr = map(pytest.importorskip, ["dask.array", "pandas", "polars", "xarray"])


@pytest.fixture
def nested():
    index = pd.MultiIndex.from_product([[0, 1], [0, 1]], names=["i", "j"])
    return pd.Series([1.0, 2, 3, 4], index)


def test_levels_are_matched_by_name(nested):
    product = nonan.fuse(lambda x, w: x * w)
    outer = pd.Series({1: 5.0, 0: 2}).rename_axis("i")
    for w in outer, outer.rename_axis("j"), (nested**2).swaplevel():
        assert nonan.weighted_sum(nested, w) == (nested * w).sum()
        pd.testing.assert_series_equal(product(nested, w), nested * w)
    same_tuples = nested.rename_axis(["j", "i"])
    assert nonan.weighted_sum(nested, same_tuples) == (nested * same_tuples).sum() == 30


def test_levels_that_cannot_be_matched_are_refused(nested):
    outer = pd.Series({1: 5.0, 0: 2})
    with pytest.raises(ValueError, match="weighted_sum cannot align the levels"):
        nonan.weighted_sum(nested, outer)
    outer = outer.rename_axis("i")
    with pytest.raises(ValueError, match=r"\.align"):
        nonan.weighted_sum(outer, nested)
    assert nonan.weighted_sum(*outer.align(nested)) == 41


each_container = pytest.mark.parametrize(
    "container", [pd.Series, lambda it: pd.Series(it).to_xarray()], ids=["pandas", "xarray"]
)


@each_container
def test_a_label_that_the_weights_lack_is_named(container):
    x, w = container({"US": 1, "UK": 2, "CN": 100}), container({"US": 1, "UK": 1, "China": 5})
    with pytest.raises(ValueError, match=r"weighted_mean .* w lacks: 'CN'") as raised:
        nonan.weighted_mean(x, w)
    advice = re.search(r"pass (.*), or skipna=True", str(raised.value))[1]
    assert nonan.weighted_mean(x, eval(advice)) == nonan.weighted_mean(x, w, skipna=True) == 1.5
    assert nonan.weighted_mean(x[:2], w) == 1.5


@each_container
def test_a_value_that_is_lacking_is_never_advised_to_be_zero(container):
    x, y = container({"a": 1, "b": 2, "c": 4, "d": 9}), container({"b": 11, "c": 12, "d": 14})
    with pytest.raises(ValueError, match=r"in x that y lacks: 'a'[^;]*; to leave .* skipna=True$"):
        nonan.weighted_cov(x, y, ddof=1)
    assert nonan.weighted_cov(x, y, ddof=1, skipna=True) == 5.5
    with pytest.raises(ValueError, match=r"in x that w lacks: 'a'.* pass w.reindex"):
        nonan.weighted_cov(x, x, y)


@each_container
def test_what_no_option_makes_right(container):
    p, q = container({"a": 0.5, "b": 0.5}), container({"a": 1.0})
    with pytest.raises(ValueError, match="share no label"):
        nonan.weighted_mean(p, container({"c": 1.0}), skipna=True)
    with pytest.raises(ValueError, match="q lacks: 'b'") as raised:
        nonan.cross_entropy(p, q)
    assert nonan.cross_entropy(p, eval(str(raised.value).rpartition("pass ")[2])) == np.inf


@each_container
@pytest.mark.parametrize("latitudes", [[10.1, 20.1, 30.1], [0, 0.1, 0.2, 0.5]])
def test_labels_that_differ_by_rounding(container, latitudes):
    x, w = (container(pd.Series(1.0, np.array(latitudes, it))) for it in ("f4", "f8"))
    with pytest.raises(ValueError, match=r"differ by rounding \(float32 beside float64\)"):
        nonan.weighted_mean(x, w, skipna=True)


def test_labels_are_matched_as_pandas_matches_them():
    x = pd.Series([1.0, 3], [0.5, 1.5])
    with pytest.raises(ValueError, match="share no label"):
        nonan.weighted_mean(x, pd.Series([1, 3], pd.interval_range(0, 2)))
    naive = pd.Series([1.0, 3], pd.date_range("2020", periods=2))
    for function in operator.mul, nonan.weighted_mean, nonan.div_no_nan, nonan.fuse(operator.mul):
        with pytest.raises(TypeError, match="tz-naive with tz-aware"):
            function(naive, naive.tz_localize("UTC"))
    zoned = naive.tz_localize("UTC")
    assert nonan.weighted_mean(zoned, zoned.tz_convert("Asia/Tokyo")[::-1]) == 2.5


def test_a_bare_array_beside_a_dataarray_must_fit_one_way():
    square = xr.DataArray([[1.0, 2], [3, 4]], dims=["i", "j"])
    for dim in "i", "j", None:
        with pytest.raises(ValueError, match=r"dims=...\), with \['i'\] or \['j'\]"):
            nonan.weighted_mean(square, [3.0, 1], dim=dim)
    assert nonan.weighted_mean(square[:1], [3.0, 1], dim="j") == 1.25
    assert nonan.weighted_mean(square, np.eye(2)) == 2.5
    with pytest.raises(TypeError, match=r"is the weights, .*; to name an axis, write dim='i'"):
        nonan.weighted_mean(square, "i")


def test_the_order_of_keywords_changes_no_dimension():
    mean = nonan.fuse(lambda x, w: nonan.weighted_mean(x, w, axis=0))
    x, w = xr.DataArray([[1.0, 2], [3, 4]], dims=["i", "j"]), xr.DataArray([3, 1], dims="j")
    xr.testing.assert_identical(mean(w=w, x=x), x.mean("i"))


def test_names():
    x = xr.DataArray([[1.0, 2], [3, 4]], dims=["i", "j"])
    xr.testing.assert_identical(nonan.weighted_sum(x.chunk(), dim=iter("j")).compute(), x.sum("j"))
    assert nonan.fuse(np.add)(pd.Series([1], name=pd.NA), pd.Series([1], name="a")).name is None
    for axis in "i", 1.0, (0, "j"):
        with pytest.raises(TypeError, match=r"axis of softmax .* dim="):
            nonan.softmax(x, axis=axis)
    with pytest.raises(TypeError, match="normalize takes arrays, not a LazyFrame"):
        nonan.normalize(pl.LazyFrame({"a": [1]}))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_one_row_beside_an_empty_chunk(axis):
    rows = da.from_array(np.arange(12.0).reshape(4, 3), (2, 3))
    one = rows[rows[:, 0] == 6].compute_chunk_sizes()
    shares = nonan.fuse(lambda x, axis: x / x.sum(axis, keepdims=True))
    for function in nonan.normalize, nonan.softmax, nonan.weighted_std, shares:
        got, expected = function(one, axis=axis).compute(), function(one.compute(), axis=axis)
        assert got.shape == expected.shape
        assert_allclose(got, expected)


def test_masked_blocks_are_refused_with_advice_that_works():
    it = da.ma.masked_equal(da.from_array([1.0, 9, 3], 2), 9)
    for function in nonan.weighted_mean, nonan.fuse(np.negative):
        with pytest.raises(TypeError, match=r"ma.filled\(it, 0\), with ~dask.array.ma.getmask"):
            function(it)
    assert nonan.weighted_mean(da.ma.filled(it, 0), ~da.ma.getmaskarray(it)).compute() == 2


def test_a_masked_scalar_is_removed():
    assert nonan.weighted_mean(np.ma.masked, fill=7) == 7
    assert nonan.weighted_mean(np.ma.masked) is np.ma.masked
    assert nonan.weighted_sum(np.ma.array(1.0, mask=True)) == 0
