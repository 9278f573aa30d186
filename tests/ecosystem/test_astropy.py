"""astropy's masks and units are kept, or refused with advice that works."""

import nonan
import numpy as np
import pytest
from gpu.conftest import adapter, gpu  # noqa: F401

units, nddata, masked, table = (
    pytest.importorskip(f"astropy.{it}") for it in ["units", "nddata", "utils.masked", "table"]
)

VALUES, MASK = np.array([1.0, 9, 3]), np.array([False, True, False])


@pytest.mark.parametrize(
    "it",
    [
        nddata.CCDData(VALUES, unit="adu", mask=MASK),
        nddata.CCDData(VALUES[::2], unit="adu"),
        masked.Masked(VALUES, MASK),
        masked.Masked(VALUES * units.Jy, MASK),
        table.MaskedColumn(VALUES, mask=MASK, unit="m"),
        table.Column(VALUES[::2], unit="m"),
        VALUES[::2] * units.Jy,
    ],
    ids=lambda it: type(it).__name__,
)
def test_the_advice_leaves_out_what_is_masked(it):
    for function in nonan.weighted_mean, nonan.fuse(lambda x: x * 1):
        with pytest.raises(TypeError, match=f"an astropy {type(it).__name__}") as raised:
            function(it)
        assert np.mean(function(eval(str(raised.value).rpartition("pass ")[2]))) == 2


def test_a_masked_column_without_a_unit_is_a_masked_array():
    assert nonan.weighted_mean(table.MaskedColumn(VALUES, mask=MASK)) == 2


def test_a_ufunc_does_not_drop_the_mask_of_an_image():
    with pytest.raises(TypeError, match="div_no_nan does not take an astropy CCDData"):
        nonan.div_no_nan(nddata.CCDData(VALUES, unit="adu", mask=MASK), 2)


@pytest.mark.usefixtures("gpu")
def test_the_gpu_does_not_drop_a_unit():
    flux = [1.0] * units.Jy
    with pytest.raises(TypeError, match=r"astropy Quantity.*pass it\.value"):
        nonan.gpu.asarray(flux)
    with pytest.raises(TypeError, match="Quantity"):
        nonan.gpu.asarray([2.0]) * flux
