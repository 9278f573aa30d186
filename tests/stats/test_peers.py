"""The statistics beside those of xarray and of masked arrays, on random operands with gaps."""

import nonan
import numpy as np
import pytest
from ecosystem.labelled import outcome, pick, random_xarray
from hypothesis import settings

xr = pytest.importorskip("xarray")

pytestmark = pytest.mark.hypothesis
each_seed = pytest.mark.parametrize("seed", range(4 * settings().max_examples))


@each_seed
def test_xarrays_weighted(seed):
    rng = np.random.default_rng(seed)
    x = random_xarray(rng, chunks=seed % 6 == 0)
    w = random_xarray(rng, values=[0, 0, 1, 2, 5]).fillna(0)
    name, skipna = pick(rng, ["sum", "mean", "var", "std"]), rng.random() < 0.7
    dim = [it for it in {**x.sizes, **w.sizes} if rng.random() < 0.5]
    if x.dtype == bool:  # xarray's sum of products of Booleans is their disjunction.
        x = x.astype(int)
    if not skipna:  # Only here does a zero weight remove a NaN.
        x = x.fillna(1)
    expected = outcome(lambda: getattr(x.weighted(w), name)(dim, skipna=skipna).compute())
    got = outcome(lambda: getattr(nonan, f"weighted_{name}")(x, w, dim=dim, skipna=skipna))
    shared = x.indexes.keys() & w.indexes.keys()
    lacks_a_label = any(not x.indexes[it].isin(w.indexes[it]).all() for it in shared)
    if isinstance(expected, Exception) or (lacks_a_label and not skipna):
        assert isinstance(got, ValueError)
        return
    assert (got.name, got.attrs) == (x.name, x.attrs)
    xr.testing.assert_allclose(got.compute(), expected, atol=1e-6)


@each_seed
def test_the_average_of_masked_arrays(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 4, rng.integers(1, 4))
    x, w = (
        np.ma.array(rng.integers(0, 4, shape), mask=rng.random(shape) < pick(rng, [0, 0.3, 0.9]))
        for _ in range(2)
    )
    w, axis = pick(rng, [w, w.data, None]), pick(rng, [None, *range(len(shape))])
    keepdims = rng.random() < 0.3
    got = nonan.weighted_mean(x, w, axis=axis, keepdims=keepdims)
    # NumPy masks the quotient of an empty row, but gives NaN where that is a scalar.
    expected = outcome(lambda: np.ma.average(x, axis, w, keepdims=keepdims))
    is_missing = np.ma.getmaskarray(expected) | np.isnan(np.ma.getdata(expected))
    np.testing.assert_array_equal(np.ma.getmaskarray(got), is_missing, strict=True)
    np.testing.assert_allclose(np.ma.filled(got, 0), np.where(is_missing, 0, expected), 1e-15)
