"""A fused function on xarray's objects returns what its body does."""

import dataclasses
import tracemalloc
import types
from functools import partial

import nonan
import numpy as np
import pytest
from ecosystem.labelled import (
    XARRAY_STEPS,
    assert_as_the_body,
    assert_close,
    checked_call,
    outcome,
    random_body,
    random_xarray,
)
from hypothesis import settings

dask, xr = map(pytest.importorskip, ["dask", "xarray"])
nan = np.nan


def assert_same(got, expected):
    if not isinstance(expected, xr.DataArray | xr.Dataset):
        return assert_close(got, expected)
    assert dask.is_dask_collection(got) == dask.is_dask_collection(expected)
    got, expected = outcome(lambda: dask.compute(got, expected, scheduler="synchronous"))
    xr.testing.assert_identical(xr.zeros_like(got), xr.zeros_like(expected))
    for name in expected.data_vars if isinstance(expected, xr.Dataset) else [...]:
        assert type(got[name].data) is np.ndarray
        assert_close(got[name].data, expected[name].data)


@pytest.mark.sweep(2)
@pytest.mark.hypothesis
@pytest.mark.parametrize("seed", range(10 * settings().max_examples))
def test_random_bodies(seed):
    rng = np.random.default_rng(seed)
    operands = [random_xarray(rng, chunks=seed % 5 == 0 and rng.random() < 0.7) for _ in range(3)]
    assert_as_the_body(random_body(rng, XARRAY_STEPS, operands), operands, assert_same)


check = partial(checked_call, assert_same)


def test_each_value_keeps_its_own_dimensions():
    x = xr.DataArray(np.full((3, 360), 20.0), dims=["lat", "lon"], attrs={"units": "K"})
    w = xr.DataArray([1, 2, 1], dims="lat")
    assert (check(lambda x, w: (x * w).sum(axis=0) / w.sum(), x, w) == 20).all()
    assert check(lambda x: (x + 1).mean("lon"), x).attrs == {"units": "K"}


def test_reductions_skip_nan_and_slices_are_aligned():
    assert check(lambda x: (x > x.mean()).sum(), xr.DataArray([1, nan, 3])) == 1
    assert check(lambda x: x[1:] - x[:-1], xr.DataArray([1, 2, 4], {"t": [0, 1, 2]})) == [0]


def test_a_broadcast_keeps_the_order_in_memory():
    def body(x):
        return (x + 1).expand_dims(k=2, axis=1) * 2

    x = xr.DataArray(np.ones((3, 4), order="F"), dims=["i", "j"])
    assert check(body, x).values.strides == body(x).values.strides


def test_xarrays_options_hold():
    x, y = xr.DataArray([1, 2], {"t": [0, 1]}, attrs={"a": 1}), xr.DataArray([3, 4], {"t": [1, 2]})
    with xr.set_options(arithmetic_join="outer", keep_attrs=False):
        assert check(lambda x, y: x * y, x, y).size == 3
    with xr.set_options(arithmetic_broadcast=False), pytest.raises(ValueError, match="roadcast"):
        nonan.fuse(lambda x, y: x * y)(x, y.rename(t="u"))


def test_a_dataset():
    data = xr.Dataset({"u": ("t", [3.0, nan]), "v": ("t", [4, 0]), "name": ("t", ["a", "b"])})
    check(lambda it: np.hypot(it.u, it["v"]).where(it.name == "a"), data)
    check(lambda it: (it - it.mean("t")) * 2, data.drop_vars("name"))


def test_writes_inside_the_body_act_as_they_do_unfused():
    def body(x):
        y = x * 2
        before, part = y + 0, y[1:]
        y += 1
        y[0] = 7
        part *= 2
        return before + y

    check(body, xr.DataArray([1.0, 2, 3]))
    with pytest.raises(TypeError, match="cannot change the DataArray that is its argument"):
        nonan.fuse(lambda x: x.attrs.update(a=1))(xr.DataArray([1]))


def test_chunks_are_seen_and_not_computed():
    x = xr.DataArray(np.arange(12.0).reshape(3, 4), dims=["i", "j"]).chunk(2)
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed too early")):
        got = nonan.fuse(lambda x: nonan.div_no_nan(x - x.mean("i"), x.std("j")).max("j"))(x)
    assert got.chunks == ((2, 1),)
    check(lambda x: x.map_blocks(lambda it: it - it.mean()), x)
    check(lambda x: x.isel(i=[0, 2], j=1).compute(), x)
    check(lambda x: (x * 2).chunk(2).map_blocks(lambda it: it - it.mean()), x.compute())
    check(lambda it: it * 2 + x, x.compute())


def test_results_may_be_in_a_dataclass():
    Result = dataclasses.make_dataclass("Result", ["twice"])
    for make in Result, types.SimpleNamespace:
        got = nonan.fuse(lambda x, make=make: make(twice=x * 2))(xr.DataArray([1.0]))
        assert type(got.twice.data) is np.ndarray and got.twice == 2


def test_the_steps_are_fused():
    x = xr.DataArray(np.ones((1024, 1024)), dims=["lat", "lon"])
    w = xr.DataArray(np.ones(1024), dims="lat")
    rmse = nonan.fuse(lambda x, w: np.sqrt((((x - 3) ** 2).where(x > 0) * w).mean("lon")))
    rmse(x, w)
    tracemalloc.start()
    got, peak = rmse(x, w), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (got == 2).all() and peak < x.nbytes / 16
