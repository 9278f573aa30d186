"""xarray, pandas, masked arrays and dask, as operands of the statistics and of formulas."""

import re

import nonan
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from fuse.formulas import random_formula
from fuse.reference import check_steps
from nonan.testing import assert_same_bits
from numpy.testing import assert_allclose

dask, da, pd, pl, xr = map(
    pytest.importorskip, ["dask", "dask.array", "pandas", "polars", "xarray"]
)
nan = np.nan


def never_computing():
    return dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed too early"))


@pytest.fixture
def field():
    values = np.random.default_rng(0).normal(size=(4, 5, 5))
    values[values > 1] = nan
    coords = {"time": [1, 2, 3, 4], "lat": [-60, -30, 0, 30, 60], "height": 2}
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "heat")


@pytest.mark.parametrize("dim", ["lat", ("lon", "lat"), ["time"], ..., None])
@pytest.mark.parametrize("name", ["sum", "mean", "var", "std"])
@pytest.mark.parametrize("chunks", [None, {"time": 3, "lat": 2}])
def test_xarrays_weighted(field, name, dim, chunks):
    w = np.cos(np.deg2rad(field.lat))[::-1][1:]
    expected = getattr(field.weighted(w), name)(None if dim is ... else dim)
    with never_computing():
        x = field.chunk(chunks) if chunks else field
        got = getattr(nonan, f"weighted_{name}")(x, w, dim=dim, skipna=True)
    assert (got.chunks is None, got.name) == (chunks is None, "heat")
    xr.testing.assert_allclose(got, expected)


def test_xarray_axes_and_kept_shapes(field):
    x = field.fillna(0)
    xr.testing.assert_allclose(nonan.softmax(x, dim="lat"), np.exp(x) / np.exp(x).sum("lat"))
    xr.testing.assert_identical(nonan.normalize(x), nonan.normalize(x, dim="lon"))
    xr.testing.assert_allclose(
        nonan.weighted_sum(x, axis=1, keepdims=True), x.sum("lat", keepdims=True)
    )
    with pytest.raises(ValueError, match="softmax found no dimension 'depth'"):
        nonan.softmax(x, dim=["lat", "depth"])
    with pytest.raises(TypeError, match="not both"):
        nonan.softmax(x, dim="lat", axis=0)


def test_a_dataset_goes_variable_by_variable(field):
    data = xr.Dataset({"heat": field.assign_attrs(units="K"), "ice": field[0] > 0}, attrs={"a": 1})
    data["bounds"] = ("time", "ends"), np.arange(8).astype("M8[D]").reshape(4, 2)
    w = np.cos(np.deg2rad(field.lat))
    got = nonan.weighted_mean(data, w, dim=["lat", "lon"], skipna=True)
    expected = data.drop_vars("bounds").weighted(w).mean(["lat", "lon"])
    xr.testing.assert_allclose(got, expected.assign(bounds=data.bounds))
    assert (got.attrs, got.heat.attrs) == ({"a": 1}, {"units": "K"})
    with xr.set_options(keep_attrs=False):
        assert not nonan.weighted_mean(data.heat, w).attrs
    with pytest.raises(TypeError, match=r"variable 'bounds' .* it.drop_vars\('bounds'\)"):
        nonan.weighted_mean(data, dim="time")
    with pytest.raises(TypeError, match="give weighted_mean dim="):
        nonan.weighted_mean(data, axis=0)
    with xr.set_options(arithmetic_join="exact"), pytest.raises(ValueError, match="exact"):
        nonan.weighted_mean(field, w[::-1])


@pytest.mark.parametrize("function", [nonan.weighted_mean, nonan.weighted_var, nonan.weighted_std])
def test_no_data_is_missing_and_not_zero(function):
    assert np.isnan(function(pd.Series([1.0, 2]), pd.Series([0, 0])))
    assert np.isnan(function(pd.Series([], dtype=float)))
    assert np.isnan(function(xr.DataArray([1.0, 2]), xr.DataArray([0, 0])))
    assert function(np.ma.masked_all(3)) is np.ma.masked
    for dtype in "Float64", "Int8", "double[pyarrow]":
        empty = pd.Series([None, None], dtype=dtype)
        assert function(empty) is pd.NA
        assert function(empty, fill=0) == nonan.weighted_sum(empty) == 0
        by_column = function(pd.DataFrame({"a": empty, "b": [1, 1]}), axis=0)
        assert by_column.isna().tolist() == [True, False]
    rows = np.ma.array([[nan, 1], [1, 1]], mask=[[0, 0], [1, 1]])
    assert function(rows, axis=1).mask.tolist() == [False, True]
    assert function(np.array([1.0, 2]), np.zeros(2)) == 0


@pytest.mark.parametrize("dtype", ["Float64", "Int32", "double[pyarrow]", "int64[pyarrow]"])
def test_pandas_nulls_are_removed_and_labels_aligned(dtype):
    x = pd.Series([1, None, 3, 8], list("abcd"), dtype, "x")
    w = pd.Series([None, 3, 5, 1, 9], list("dcbae"), dtype)
    got = nonan.weighted_mean(x, w), nonan.weighted_mean(x), nonan.weighted_sum(x, 2)
    assert got == (2.5, 4, 24)
    pd.testing.assert_series_equal(nonan.normalize(x), x / x.sum())


def test_a_nan_in_pandas_is_a_value():
    x = pd.Series([1, nan, 3])
    assert np.isnan(nonan.weighted_mean(x)) and nonan.weighted_mean(x, skipna=True) == 2


def test_a_series_of_weights_lies_along_the_reduced_axis():
    frame = pd.DataFrame({"a": [1, 3], "b": pd.array([None, 7], "Int8")}, ["b", "a"])
    w = pd.Series({"a": 3, "b": 1})
    for axis, expected in ("index", {"a": 2.5, "b": 7}), (1, {"b": 1.0, "a": 4}):
        pd.testing.assert_series_equal(
            nonan.weighted_mean(frame, w, axis=axis), pd.Series(expected, dtype="Float64")
        )
    assert nonan.softmax(frame).isna().equals(frame.isna())
    assert nonan.weighted_sum(frame) == 11
    with pytest.raises(ValueError, match="pass axis=0 or axis=1"):
        nonan.weighted_mean(frame, w)
    with pytest.raises(TypeError, match="normalize cannot compute with a column of dtype"):
        nonan.normalize(frame.assign(c="text"))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_masked_elements_are_removed(axis):
    rng = np.random.default_rng(0)
    x, w = (np.ma.masked_greater(it, 0.8) for it in rng.random((2, 7, 9)))
    x.data[x.mask] = w.data[w.mask] = nan
    assert_allclose(nonan.weighted_mean(x, w, axis=axis), np.ma.average(x, axis, w))
    assert_allclose(nonan.weighted_std(x, axis=axis, ddof=1), x.std(axis, ddof=1))
    assert_allclose(nonan.cross_entropy(x, w, axis=axis), -(x * np.log(w)).sum(axis))
    shares = nonan.softmax(x, axis=axis)
    assert_same_bits(shares.mask, x.mask)
    assert_allclose(shares.filled(0), scipy.special.softmax(x.filled(-np.inf), axis))


def test_a_formula_masks_where_its_operands_are_masked():
    x, y = np.ma.array([1, 2, 3], mask=[1, 0, 0]), np.ma.array([[2.0], [4]], mask=[[0], [1]])
    ratio, twice = nonan.fuse(lambda x, y: (x / y, x * 2))(x, y)
    assert (ratio.tolist(), twice.tolist()) == ([[None, 1, 1.5], [None] * 3], [None, 4, 6])
    twice[1] = np.ma.masked
    assert x[1] == 2


@pytest.mark.parametrize("formula", [lambda x: x / x.sum(), lambda x: x[1:], nonan.softmax])
def test_other_formulas_on_masked_arrays_are_refused(formula):
    with pytest.raises(TypeError, match="MaskedArray must be element-wise"):
        nonan.fuse(formula)(np.ma.array([1.0, 2]))


def test_unlike_containers_do_not_mix():
    with pytest.raises(TypeError, match=r"weighted_mean cannot mix .*DataArray with .*Series"):
        nonan.weighted_mean(pd.Series([1]), xr.DataArray([1]))


def test_rows_that_span_chunks_add_up_to_one():
    x = da.from_array(np.arange(1.0, 25).reshape(3, 8), (2, 3))
    with never_computing():
        shares = nonan.fuse(lambda x: nonan.div_no_nan(x, x.sum(-1, keepdims=True)))(x)
    assert_allclose(shares.compute().sum(-1), 1)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        nonan.fuse(np.negative)(x[x > 4])
    assert nonan.fuse(np.sum)(x[x > 22].compute_chunk_sizes()).compute() == 47


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64"])
def test_an_empty_chunk_changes_no_extreme(dtype):
    x = np.array([[0, 3, 0], [0, 2, 1]], dtype)
    extremes = nonan.fuse(lambda x: (x.max(0), x.min(0), x.min()))
    got = dask.compute(*extremes(da.from_array(x, ((1, 0, 1), (0, 3)))))
    for pair in zip(got, extremes(x), strict=True):
        assert_same_bits(*pair)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("seed", range(80))
def test_random_formulas_on_dask(seed):
    formula = random_formula(seed, [(), (7,), (0, 3), (3, 5), (9, 8, 4)], most_steps=9)
    lazy = [da.from_array(it, [n // 2 + 1 for n in it.shape]) for it in formula.arrays]
    values = dask.compute(*nonan.fuse(formula.every_value)(*lazy), scheduler="synchronous")
    given = len(formula.arrays) + len(formula.constants)
    check_steps(formula, [*formula.arrays, *formula.constants, *map(np.asarray, values[given:])])


def test_a_cluster_of_several_processes(cluster, field):
    @nonan.fuse
    def standardized(x):
        return np.tanh(x - x.mean("time")) / nonan.weighted_std(x)

    x = field.fillna(0)
    for function in standardized, nonan.log_softmax, nonan.weighted_var:
        got = function(x.chunk(time=3, lon=2)).compute(scheduler=cluster)
        xr.testing.assert_allclose(got, function(x), rtol=1e-14)


class Quantity:
    """As pint's: it takes part in ufuncs, and NumPy would strip its units."""

    __module__ = "pint.registry"
    magnitude = np.array([1.0, 3])

    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


class COO(Quantity):
    __module__ = "sparse._coo.core"

    def todense(self):
        return self.magnitude


@pytest.mark.parametrize(
    "it",
    [
        scipy.sparse.csr_array([[1.0, 3]]),
        scipy.sparse.coo_matrix([[1.0, 3]]),
        COO(),
        pl.col("a") / 2,
        pl.Series([1.0, 3]),
        pd.array([1, 3], "Float64"),
        Quantity(),
    ],
    ids=lambda it: type(it).__name__,
)
def test_the_rest_is_refused_with_advice_that_works(it):
    with pytest.raises(
        TypeError, match=f"normalize does not take a .*{type(it).__name__}"
    ) as error:
        nonan.normalize(it)
    advice = re.search(r"pass ([^ ,]+)", str(error.value))[1]
    values = eval(advice, {"it": it, "pd": pd, "frame": pl.DataFrame({"a": [2, 6]})})
    assert np.ravel(nonan.normalize(values)).tolist() == [0.25, 0.75]


@pytest.mark.parametrize("call", [nonan.entr, lambda it: nonan.kl_div(1, it)])
def test_a_ufunc_names_a_sparse_matrix(call):
    it = scipy.sparse.csr_matrix([[1.0, 3]])
    with pytest.raises(TypeError, match=r"(entr|kl_div) does not take a scipy csr_matrix") as error:
        call(it)
    assert call(eval(str(error.value).rpartition("pass ")[2])).shape == (1, 2)


def test_a_ufuncs_other_errors_stay_numpys():
    with pytest.raises(ValueError, match="could not be broadcast"):
        nonan.kl_div([1, 2], [1, 2, 3])


TIMED = pd.Series([1.0, 3, 5], pd.date_range("2020", periods=3, freq="12h"))


@pytest.mark.parametrize(
    ("it", "function"),
    [
        (pd.Series([1.0, 3, 5]).groupby([0, 0, 1]), nonan.weighted_mean),
        (pd.DataFrame({"a": [1.0, 3, 5]}).groupby([0, 0, 1]), nonan.weighted_mean),
        (pd.Series([1.0, 3, 5]).groupby([0, 0, 1]), nonan.entr),
        (xr.DataArray([1.0, 3, 5], {"n": [0, 0, 1]}).groupby("n"), nonan.weighted_mean),
        (TIMED.resample("D"), nonan.weighted_mean),
        (TIMED.rename_axis("t").to_xarray().resample(t="D"), nonan.weighted_mean),
    ],
)
def test_groups_are_refused_with_advice_that_works(it, function):
    with pytest.raises(TypeError, match=f"{function.__name__} does not take .*each group") as error:
        function(it)
    result = eval(str(error.value).rpartition("by ")[2])
    assert function is nonan.entr or list(result) == [2, 5]


def test_so_are_the_groups_of_polars():
    frame = pytest.importorskip("polars").DataFrame({"key": [0, 0, 1], "value": [1.0, 3, 5]})
    it = frame.group_by("key", maintain_order=True)
    with pytest.raises(TypeError, match="each group") as error:
        nonan.weighted_mean(it)
    names = {"it": it, "function": nonan.weighted_mean, "column": "value"}
    assert eval(str(error.value).rpartition("by ")[2], names) == [2, 5]


def test_groups_that_cannot_apply_a_function_are_not_told_to():
    it = pd.Series([1.0, 3, 5]).groupby([0, 0, 1]).ewm(1)
    with pytest.raises(TypeError, match="weighted_mean takes arrays, not a ExponentialMoving"):
        nonan.weighted_mean(it)


@pytest.mark.parametrize("look", [np.ma.getmaskarray, np.ma.is_masked, lambda it: it.filled(0)])
def test_a_formula_cannot_take_a_mask_for_empty(look):
    with pytest.raises(TypeError, match="mask of an array cannot be used inside"):
        nonan.fuse(lambda x: look(x * 2))(np.ma.array([1.0, 2], mask=[0, 1]))


def test_masked_integers_do_not_wrap_around_and_keep_their_fill_value():
    x = np.ma.array([20_000, 10], mask=[0, 1], dtype="i2", fill_value=-999)
    with pytest.raises(TypeError, match=r"np.ma widens int16 .* x.astype\(int\)"):
        nonan.fuse(lambda x: x * 3)(x)
    assert nonan.fuse(lambda x: x.astype(int) * 3)(x).tolist() == (x * 3).tolist()
    assert nonan.fuse(np.negative)(x).filled().tolist() == [-20_000, -999]


def test_a_ufunc_keeps_the_masks_in_a_list_or_raises():
    it = [np.ones(2), np.ma.array([1.0, -999], mask=[0, 1])]
    with pytest.raises(TypeError, match=r"pass np.ma.stack\(it\)"):
        nonan.div_no_nan(it, 1)
    assert nonan.div_no_nan(np.ma.stack(it), 1).count() == 3


def test_advice_for_containers_in_the_wrong_place():
    series = pd.Series([1, None, 3], dtype="Int64")
    for it in series.to_xarray(), series.to_frame("a").to_xarray():
        with pytest.raises(TypeError, match=r"dtype Int64 in xarray; pass it.astype\(float\)"):
            nonan.weighted_mean(it)
        assert nonan.weighted_mean(it.astype(float), skipna=True) == 2
    with pytest.raises(TypeError, match=r"explain does not take .*; pass it.to_numpy"):
        nonan.fuse(np.negative).explain(series)
    with pytest.raises(TypeError, match="cannot mix pandas with xarray"):
        nonan.div_no_nan(series, xr.DataArray([1, 2, 3]))
    with pytest.raises(ValueError, match="no labels for the axes that an array adds"):
        nonan.weighted_mean(np.ones((3, 3)), series, axis=0)


@pytest.mark.parametrize("function", [nonan.weighted_std, nonan.softmax])
def test_a_repeated_call_on_series_still_looks_at_their_labels(function):
    x = pd.Series([1.0, 2, 4, 8], list("abcd"), name="x")
    x.attrs["unit"] = "m"
    w = x / 10
    first = function(x, w)
    function(x.to_numpy(), w.to_numpy())
    for weights in w, w[::-1], w.to_numpy():
        got = function(x, weights)
        assert type(got) is type(first) and np.all(got == first)
        assert np.ndim(got) == 0 or (got.name, got.attrs) == ("x", x.attrs)
    assert function is nonan.softmax or np.isnan(function(x, w * 0))
