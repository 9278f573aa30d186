"""`nonan.torch.protect` on the device under test, which has kernels of its own."""

import pytest
from device import DEVICE

torch = pytest.importorskip("torch")

from protect.test_torch_protect import LAYERS, parameter_gradients, spoiled  # noqa: E402
from protect.torch_sweep import as_on_a_gpu  # noqa: E402


@pytest.mark.parametrize("name", ["mlp", "convolution", "layer norm", "attention", "transformer"])
def test_a_masked_sample_changes_no_gradient(name):
    torch.manual_seed(0)
    model, x = LAYERS[name]().to(DEVICE), torch.randn(3, 6, 4).to(DEVICE)
    expected = parameter_gradients(model, x, lambda it: it)
    assert not all(
        it.isfinite().all() for it in parameter_gradients(model, spoiled(x), lambda it: it)
    )
    with as_on_a_gpu():
        torch.testing.assert_close(parameter_gradients(model, spoiled(x)), expected)
