import gmpy2
import nonan
import numpy as np
import pytest
from gpu.conftest import adapter, gpu  # noqa: F401


@pytest.fixture(autouse=True)
def _precise():
    with gmpy2.context(precision=300), np.errstate(all="ignore"):
        yield


def _on_gpu(function, *arrays, **options):
    return function(*map(nonan.gpu.asarray, arrays), **options).numpy()


def _on_dask(function, *arrays, **options):
    da = pytest.importorskip("dask.array")
    lazy = (da.from_array(it, [max(-(-n // 3), 1) for n in it.shape]) for it in arrays)
    result = function(*lazy, **options)
    values = np.asarray(result.compute(scheduler="synchronous"))
    assert (values.shape, values.dtype) == (result.shape, result.dtype)
    return values


HOSTS = {
    "cpu": lambda function, *arrays, **options: function(*arrays, **options),
    "gpu": _on_gpu,
    "dask": _on_dask,
    "fused on dask": lambda function, *it, **options: _on_dask(
        nonan.fuse(function), *it, **options
    ),
}


@pytest.fixture(params=HOSTS)
def host(request):
    """Calls a statistic on NumPy arrays by way of one back end."""
    if request.param == "gpu":
        request.getfixturevalue("gpu")

    def call(function, *operands, **options):
        return HOSTS[request.param](function, *map(np.asarray, operands), **options)

    call.splits_rows = "dask" in request.param
    return call
