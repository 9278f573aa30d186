"""CPU tensors of PyTorch and JAX as operands."""

import ml_dtypes
import nonan
import numpy as np
import pytest
from ecosystem.support import columns, every_op_with
from nonan.testing import assert_same_bits

# NumPy gives this warning for any ufunc on a tensor, its own included.
pytestmark = pytest.mark.filterwarnings("ignore:__array_wrap__ must accept:DeprecationWarning")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_platforms", "cpu")
    return jax


@every_op_with("int64", "float16", "float32", "complex64")
def test_torch_tensors_give_a_tensor(op, dtype, torch):
    arrays = columns(op, dtype)
    result = op.ufunc(*(torch.from_numpy(array)[::2] for array in arrays))
    assert isinstance(result, torch.Tensor)
    assert_same_bits(result.numpy(), op.ufunc(*arrays)[::2])


def test_a_tensor_that_needs_gradients_must_be_detached(torch):
    x = torch.tensor([0.0, 4.0], requires_grad=True)
    with pytest.raises(RuntimeError, match="requires grad"):
        nonan.reciprocal_no_nan(x)
    assert nonan.reciprocal_no_nan(x.detach()).tolist() == [0, 0.25]


def test_a_bfloat16_tensor_must_be_viewed(torch):
    x = torch.tensor([0.0, 4.0], dtype=torch.bfloat16)
    with pytest.raises(TypeError, match="BFloat16"):
        nonan.reciprocal_no_nan(x)
    view = x.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    nonan.reciprocal_no_nan(view, out=view)
    assert x.tolist() == [0, 0.25]


def test_a_tensor_is_written_through_its_numpy_view(torch):
    x = torch.tensor([0.0, 4.0])
    with pytest.raises(TypeError, match="ArrayType"):
        nonan.reciprocal_no_nan(x, out=x)
    nonan.reciprocal_no_nan(x.numpy(), out=x.numpy())
    assert x.tolist() == [0, 0.25]


@every_op_with("int32", ml_dtypes.bfloat16, "float32", "complex64")
def test_jax_arrays_give_an_ndarray(op, dtype, jax):
    arrays = columns(op, dtype)
    result = op.ufunc(*map(jax.numpy.asarray, arrays))
    assert type(result) is np.ndarray
    assert_same_bits(result, op.ufunc(*arrays))


def test_jit_needs_a_callback(jax):
    def through_callback(x):
        return jax.pure_callback(lambda host: nonan.reciprocal_no_nan(host), x, x)

    x = jax.numpy.array([0.0, 4.0])
    with pytest.raises(jax.errors.TracerArrayConversionError):
        jax.jit(lambda x: nonan.reciprocal_no_nan(x))(x)
    assert jax.jit(through_callback)(x).tolist() == [0, 0.25]
