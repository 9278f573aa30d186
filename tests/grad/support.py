"""Each host takes a body, NumPy arrays and `argnums`, and gives the value and the gradients."""

from functools import lru_cache, partial
from unittest import mock

import ml_dtypes
import nonan
import numpy as np
import pytest
from device import DEVICE


def enable_x64(is_on):
    pytest.importorskip("jax")
    from protect import jax_support

    return jax_support.enable_x64(is_on)


def on_numpy(body, arrays, argnums):
    return nonan.value_and_grad(body, argnums)(*arrays)


def on_gpu(body, arrays, argnums):
    value, gradients = on_numpy(body, list(map(nonan.gpu.asarray, arrays)), argnums)
    return value.numpy(), [it.numpy() for it in gradients]


def to_tensor(array):
    """On the device under test, unless nonan's kernels are in use."""
    torch, array = pytest.importorskip("torch"), np.array(array)
    device = "cpu" if nonan.torch._autograd.USES_KERNELS else DEVICE
    if array.dtype == ml_dtypes.bfloat16:
        return torch.tensor(array.astype("float32")).bfloat16().to(device)
    return torch.from_numpy(array).to(device)


def from_tensor(tensor):
    if str(tensor.dtype) == "torch.bfloat16":
        return tensor.detach().float().numpy(force=True).astype(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)


def on_torch(body, arrays, argnums, uses_kernels=True):
    torch = pytest.importorskip("torch")
    with mock.patch.object(nonan.torch._autograd, "USES_KERNELS", uses_kernels):
        tensors = [to_tensor(it).requires_grad_(at in argnums) for at, it in enumerate(arrays)]
        value = nonan.torch.fuse(body)(*tensors)
        gradients = torch.autograd.grad(value, [tensors[it] for it in argnums])
    return from_tensor(value), list(map(from_tensor, gradients))


@lru_cache(maxsize=1)
def _compiled(jax, body, argnums):
    return jax.jit(jax.value_and_grad(nonan.jax.fuse(body), argnums))


def on_jax(body, arrays, argnums):
    jax = pytest.importorskip("jax")
    with enable_x64(True):
        value, gradients = _compiled(jax, body, argnums)(*arrays)
    return np.asarray(value), [np.conj(np.asarray(it)) for it in gradients]


HOSTS = {
    "numpy": on_numpy,
    "gpu": on_gpu,
    "torch": on_torch,
    "replay": partial(on_torch, uses_kernels=False),
    "jax": on_jax,
}
CPU_HOSTS = {name: host for name, host in HOSTS.items() if name != "gpu"}


def inexact_among(arrays):
    return tuple(at for at, it in enumerate(arrays) if it.dtype.kind in "fcV")


def gradients_of(host, body, *operands, argnums=None):
    """For every floating operand by default. Each has its operand's shape and dtype."""
    arrays = list(map(np.asarray, operands))
    argnums = inexact_among(arrays) if argnums is None else argnums
    gradients = [np.asarray(it) for it in host(body, arrays, argnums)[1]]
    assert [(it.shape, it.dtype) for it in gradients] == [
        (arrays[at].shape, arrays[at].dtype) for at in argnums
    ]
    return gradients


def uniform(rng, shape, dtype="float64", low=0.5, high=1.5):
    values = rng.uniform(low, high, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.uniform(0.2, 0.7, shape)
    return np.asarray(values, dtype)


def to_scalar(function):
    """A body whose one result depends on each part of each element in its own way."""

    def body(*operands):
        value = function(*operands)
        weights = np.cos(np.arange(1.0, value.size + 1)).reshape(value.shape)
        return ((value.real - 0.6 * value.imag) * weights).sum()

    return body


def slope_along(body, argnums):
    """A body made of another's gradients, whose own are second derivatives."""

    def slope(*operands):
        gradients = nonan.grad(body, argnums)(*operands)
        return sum(to_scalar(lambda it: it)(it) for it in gradients)

    return slope


def assert_matches_differences(body, arrays, argnums, gradients, step=1e-6):
    """Compares the slope in a random direction for each operand. The body runs op by op."""
    rng = np.random.default_rng(0)
    for at, gradient in zip(argnums, gradients, strict=True):
        direction = uniform(rng, arrays[at].shape, arrays[at].dtype, -1, 1)
        up, down = (
            body(*arrays[:at], np.asarray(arrays[at] + it * direction), *arrays[at + 1 :])
            for it in (step, -step)
        )
        slope = (np.conj(gradient) * direction).real.sum()
        noise = 1e-14 * (1 + abs(up)) / step
        assert slope == pytest.approx((up - down) / (2 * step), rel=1e-5, abs=noise), at


def check_everywhere(body, arrays, hosts=CPU_HOSTS):
    """The gradient against finite differences, and each host against the first."""
    argnums = inexact_among(arrays)
    value, expected = on_numpy(body, arrays, argnums)
    assert value == pytest.approx(body(*arrays), rel=1e-12, abs=1e-12)
    assert_matches_differences(body, arrays, argnums, expected)
    for name, host in hosts.items():
        found_value, found = host(body, arrays, argnums)
        for got, wanted in zip((found_value, *found), (value, *expected), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-9, 1e-10, err_msg=name, strict=True)


def check_two_orders(function, *arrays):
    body = to_scalar(function)
    check_everywhere(body, arrays)
    check_everywhere(slope_along(body, inexact_among(arrays)), arrays, {})
