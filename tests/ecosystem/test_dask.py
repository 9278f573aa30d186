"""dask, on threads and on a local cluster of processes."""

import os

import nonan
import numpy as np
import pytest
from ecosystem.support import every_op
from nonan.testing import assert_same_bits
from nonan.testing._values import generate

da = pytest.importorskip("dask.array")


@every_op
def test_nothing_is_computed_until_asked(op):
    def refuse(block):
        raise RuntimeError("computed")

    operand = da.ones(6, chunks=4, dtype="float32").map_blocks(refuse, meta=np.float32([]))
    result = op.ufunc(*[operand] * op.arity)
    assert result.chunks == ((4, 2),)
    assert result.dtype == op.ufunc(*np.ones((op.arity, 1), "float32")).dtype
    with pytest.raises(RuntimeError, match="computed"):
        result.compute(scheduler="threads")


@pytest.mark.sweep(4)
@every_op
def test_a_cluster_gives_numpys_bits(op, cluster):
    for dtype in op.dtypes[:6]:
        arrays = generate("mixed", np.random.default_rng(1), dtype, 1000, op.arity)
        result = op.ufunc(*(da.from_array(array, 300) for array in arrays))
        assert_same_bits(cluster.compute(result).result(), op.ufunc(*arrays))


def test_the_workers_are_other_processes_with_pools_of_their_own(cluster):
    def large_call():
        nonan.set_num_threads(3)
        return os.getpid(), nonan.div_no_nan(np.ones(2**21), 4).sum()

    processes, sums = zip(*cluster.run(large_call).values(), strict=True)
    assert len({os.getpid(), *processes}) == 3
    assert sums == (2**19, 2**19)


def test_a_dask_series_keeps_its_index():
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    frame = dd.from_pandas(pd.DataFrame({"x": [1, 2, 3], "y": [0, 4, 6]}, [7, 8, 9]), 2)
    result = nonan.div_no_nan(frame.x, frame.y)
    assert isinstance(result, dd.Series)
    assert result.compute(scheduler="threads").to_dict() == {7: 0, 8: 0.5, 9: 0.5}
