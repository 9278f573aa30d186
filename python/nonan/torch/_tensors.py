"""Tensors as NumPy arrays and back, in the same memory."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.dlpack import to_dlpack

from nonan._ir.cache import memoized
from nonan._ir.dtypes import DType
from nonan._ir.shapes import Shape
from nonan._nonan import make_room
from nonan.torch import _internals as internals

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_KEPT_BYTES = 4 << 20
_NAMES = ["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
_NAMES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

#: No subclass or stand-in.
PLAIN_TENSORS = {torch.Tensor, torch.nn.Parameter}
NUMPY_DTYPES: dict[torch.dtype, DType] = {getattr(torch, it): np.dtype(it) for it in _NAMES}
TORCH_DTYPES = {ours: theirs for theirs, ours in NUMPY_DTYPES.items()}


class _Exported:
    """A tensor's own `__dlpack__` takes longer than a small formula."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: object) -> Any:
        return to_dlpack(self._tensor)


def as_numpy(tensor: torch.Tensor) -> Any:
    """After `tensor.numpy()` its storage could never be resized, as `fully_shard` does."""
    if tensor.is_conj() or tensor.is_neg() or internals.is_zero_tensor(tensor):
        make_room()
        tensor = tensor.detach().clone()
    if not tensor.data_ptr() and tensor.numel():
        raise RuntimeError("this tensor has no memory, as its storage has been freed")
    if tensor.dtype is torch.bfloat16:
        return np.from_dlpack(_Exported(tensor.view(torch.int16))).view(_BFLOAT16)
    return np.from_dlpack(_Exported(tensor))


def as_tensor(values: Any) -> torch.Tensor:
    array = np.asarray(values)
    if array.dtype == _BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def on_device(values: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Not to be written to. A scalar is filled in there, and an array is sent there only once."""
    if not values.shape and values != values and torch.compiler.is_exporting():
        # PyTorch 2.8 cannot save a NaN among the arguments of an op.
        return on_device(np.array(np.inf, values.dtype), device) * 0
    if not values.shape:
        return torch.full((), values.item(), dtype=TORCH_DTYPES[values.dtype], device=device)
    key = values.tobytes(), values.dtype, values.shape, device
    is_kept = device.type != "cpu" and not internals.is_watched()
    return _kept(*key) if is_kept and values.nbytes <= _KEPT_BYTES else _sent(*key)


def _sent(data: bytes, dtype: DType, shape: Shape, device: torch.device) -> torch.Tensor:
    values = np.frombuffer(data, dtype).reshape(shape)
    given = values.astype("float32") if dtype == _BFLOAT16 else values
    return torch.tensor(given, dtype=TORCH_DTYPES[dtype], device=device)


@memoized
def _kept(data: bytes, dtype: DType, shape: Shape, device: torch.device) -> torch.Tensor:
    with torch.inference_mode(False):  # A later call may save it for its backward pass.
        return _sent(data, dtype, shape, device)
