"""Tensors as NumPy arrays and back, in the same memory."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from nonan._ir.dtypes import DType
from nonan._nonan import make_room

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_NAMES = ["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
_NAMES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

#: No subclass or stand-in.
PLAIN_TENSORS = {torch.Tensor, torch.nn.Parameter}
NUMPY_DTYPES: dict[torch.dtype, DType] = {getattr(torch, it): np.dtype(it) for it in _NAMES}
TORCH_DTYPES = {ours: theirs for theirs, ours in NUMPY_DTYPES.items()}


def as_numpy(tensor: torch.Tensor) -> Any:
    make_room()  # A lazy conjugate or negation is copied.
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().resolve_neg().view(torch.int16).numpy().view(_BFLOAT16)
    return tensor.numpy(force=True)


def as_tensor(values: Any) -> torch.Tensor:
    array = np.asarray(values)
    if array.dtype == _BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def on_device(values: NDArray[Any], device: torch.device) -> torch.Tensor:
    """A copy. That of a scalar does not wait for the device."""
    dtype = TORCH_DTYPES[values.dtype]
    if not values.shape:
        return torch.full((), values.item(), dtype=dtype, device=device)
    return torch.tensor(
        values.astype("float32") if values.dtype == _BFLOAT16 else values,
        dtype=dtype,
        device=device,
    )
