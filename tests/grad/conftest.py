import numpy as np
import pytest
from gpu.conftest import adapter, gpu  # noqa: F401

pytest.register_assert_rewrite("grad.support")

from grad.support import HOSTS  # noqa: E402


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(params=HOSTS)
def host(request):
    """Gives a formula's value and its gradients for NumPy arrays, by way of one back end."""
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    return HOSTS[request.param]


@pytest.fixture(params=["kernels", "replay"])
def path(request, monkeypatch):
    """Runs a test of PyTorch's CPU tensors, and again as if they were on another device."""
    autograd = pytest.importorskip("nonan.torch._autograd")
    monkeypatch.setattr(autograd, "USES_KERNELS", request.param == "kernels")
    return request.param
