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
    xr.testing.assert_allclose(got, expected.fillna(0))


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


@pytest.mark.parametrize("chunks", [None, {"time": 3, "lon": 2}])
def test_a_formula_on_xarray(field, chunks):
    @nonan.fuse
    def formula(w, x):
        return {"mean": (w * x).sum(0) / w.sum(0), "late": x[:, :0:-2].T, "up": w[1:] - w[:-1]}

    x, w = field.fillna(0), xr.DataArray([1.0, 2, 4, 8], {"lat": [60, 30, 0, -30]})
    with never_computing():
        got = formula(w, x=x.chunk(chunks) if chunks else x)
    w, x = xr.broadcast(*xr.align(w, x))
    xr.testing.assert_allclose(got["mean"], x.weighted(w).mean("lat"))
    xr.testing.assert_equal(got["late"], x[:, :0:-2].T)
    assert got["up"].dims == ("lat", "time", "lon") and "lat" not in got["up"].coords


@pytest.mark.parametrize(
    ("formula", "text"),
    [
        (lambda x: x - x.mean(-1), "keepdims=True"),
        (lambda x: x + x.T, "against another"),
        (lambda x: x.ravel(), "no name"),
        (lambda x: x[None], "no name"),
    ],
)
def test_a_formula_that_loses_track_of_a_dimension_is_refused(field, formula, text):
    with pytest.raises(ValueError, match=text):
        nonan.fuse(formula)(field[0])


@pytest.mark.parametrize("dtype", ["Float64", "Int32", "double[pyarrow]", "int64[pyarrow]"])
def test_pandas_nulls_are_removed_and_labels_aligned(dtype):
    x = pd.Series([1, None, 3, 8], list("abcd"), dtype, "x")
    w = pd.Series([None, 3, 5, 1, 9], list("dcbae"), dtype)
    assert (nonan.weighted_mean(x, w), nonan.weighted_mean(x), nonan.weighted_sum(x, 2)) == (
        2.5,
        4,
        24,
    )
    shares = pd.Series([1 / 12, None, 0.25, 2 / 3], x.index, "Float64", "x")
    pd.testing.assert_series_equal(nonan.normalize(x), shares)
    products = pd.Series([1, None, 9, None, None], list("abcde"), "Float64")
    pd.testing.assert_series_equal(nonan.fuse(lambda x, w: x * w / 1)(x, w), products)


def test_a_nan_in_pandas_is_a_value():
    x = pd.Series([1, nan, 3])
    assert np.isnan(nonan.weighted_mean(x)) and nonan.weighted_mean(x, skipna=True) == 2


def test_a_series_of_weights_lies_along_the_reduced_axis():
    frame = pd.DataFrame({"a": [1, 3], "b": pd.array([None, 7], "Int8")}, ["b", "a"])
    w = pd.Series({"a": 3, "b": 1})
    for axis, expected in ("index", {"a": 2.5, "b": 7}), (1, {"b": 1.0, "a": 4}):
        pd.testing.assert_series_equal(
            nonan.weighted_mean(frame, w, axis=axis), pd.Series(expected)
        )
    assert nonan.softmax(frame).isna().equals(frame.isna())
    assert nonan.weighted_sum(frame) == 11
    with pytest.raises(ValueError, match="pass axis=0 or axis=1"):
        nonan.weighted_mean(frame, w)
    with pytest.raises(TypeError, match="normalize cannot compute with a column of dtype"):
        nonan.normalize(frame.assign(c="text"))


def test_a_formula_on_frames_is_its_body():
    def formula(frame, row):
        return (frame - row) * 2, row + 1, frame > 2

    frame = pd.DataFrame({"a": [1.0, nan], "b": [4.0, 7]}, ["u", "u"])
    row = pd.Series({"a": 3.0, "b": 1}, name="row")
    for got, expected in zip(nonan.fuse(formula)(frame, row), formula(frame, row), strict=True):
        assert got.equals(expected)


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


@pytest.mark.parametrize("container", [np.ma.array([1.0, 2]), pd.Series([1.0, 2])])
@pytest.mark.parametrize("formula", [lambda x: x / x.sum(), lambda x: x[1:], nonan.softmax])
def test_other_formulas_on_missing_values_are_refused(container, formula):
    with pytest.raises(TypeError, match=f"{type(container).__name__} must be element-wise"):
        nonan.fuse(formula)(container)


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
        return np.tanh(x - x.mean(0, keepdims=True)) / nonan.weighted_std(x)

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
        xr.Dataset({"a": ("n", [1.0, 3])}),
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
    values = eval(advice, {"it": it, "frame": pl.DataFrame({"a": [2, 6]})})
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
