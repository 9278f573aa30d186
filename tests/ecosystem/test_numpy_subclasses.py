"""Masked arrays and memory maps."""

import tracemalloc

import nonan
import numpy as np
from ecosystem.support import columns, every_op
from nonan.testing import assert_same_bits


@every_op
def test_the_result_is_masked_where_any_operand_is(op):
    arrays = columns(op)
    result = op.ufunc(*(np.ma.array(a, mask=np.arange(6) == i) for i, a in enumerate(arrays)))
    assert result.mask.tolist() == [i < op.arity for i in range(6)]
    assert_same_bits(result.compressed(), op.ufunc(*arrays)[op.arity :])


def test_a_zero_divisor_masks_nothing():
    result = nonan.div_no_nan(np.ma.array([1.0, 2.0], mask=[False, True]), 0)
    assert result.tolist() == [0.0, None]


def test_memory_maps_are_not_copied(tmp_path):
    size = 2**22
    np.arange(size, dtype="<f4").tofile(tmp_path / "x")
    (np.arange(size) % 3).astype(">i2").tofile(tmp_path / "y")
    x, y = np.memmap(tmp_path / "x", "<f4", "r+"), np.memmap(tmp_path / "y", ">i2", "r")
    out = np.memmap(tmp_path / "out", "<f4", "w+", shape=size)
    expected = nonan.div_no_nan(np.array(x), np.array(y))

    tracemalloc.start()
    nonan.div_no_nan(x, y, out=out)
    nonan.mul_no_nan(x, 2, out=x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < x.nbytes / 50
    out.flush()
    x.flush()
    assert_same_bits(np.fromfile(tmp_path / "out", "<f4"), expected)
    assert_same_bits(np.fromfile(tmp_path / "x", "<f4"), np.arange(0, 2 * size, 2, dtype="<f4"))
