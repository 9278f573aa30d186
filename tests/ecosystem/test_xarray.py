"""xarray: dimensions, coordinates and laziness survive."""

import nonan
import numpy as np
import pytest
from ecosystem.support import columns, every_op

xr = pytest.importorskip("xarray")


def labelled(array):
    return xr.DataArray(array, coords={"t": list("abcdef")}, name="n")


@every_op
def test_arrays_and_datasets_keep_their_labels(op):
    operands = [labelled(array) for array in columns(op, np.float32)]
    expected = labelled(op.ufunc(*columns(op, np.float32)))
    result = op.ufunc(*operands)
    assert result.dtype == expected.dtype
    xr.testing.assert_identical(result, expected)
    datasets = [operand.to_dataset() for operand in operands]
    xr.testing.assert_identical(op.ufunc(*datasets), expected.to_dataset())


def test_operands_are_aligned_and_broadcast_by_name():
    x = xr.DataArray([[1, 2], [3, 4]], coords={"row": [0, 1], "column": [0, 1]})
    y = xr.DataArray([0, 4, 9], coords={"row": [1, 0, 2]})
    xr.testing.assert_equal(nonan.div_no_nan(x, y), x.copy(data=[[0.25, 0.5], [0, 0]]))


def test_a_guard_does_not_win_over_an_absent_label():
    x, y = xr.DataArray([1, 2], {"t": [0, 1]}), xr.DataArray([4, 0], {"t": [1, 2]})
    with xr.set_options(arithmetic_join="outer"):
        expected = xr.DataArray([np.nan, 0.5, np.nan], {"t": [0, 1, 2]})
        xr.testing.assert_identical(nonan.div_no_nan(x, y), expected)


@every_op
def test_chunked_arrays_stay_lazy(op):
    pytest.importorskip("dask.array")
    result = op.ufunc(*(labelled(array).chunk(4) for array in columns(op)))
    assert result.chunks == ((4, 2),)
    xr.testing.assert_identical(result.compute(), labelled(op.ufunc(*columns(op))))
