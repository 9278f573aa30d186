"""PyTorch's tensors and its rules of promotion."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from nonan._array.operands import Opaque, as_array
from nonan._frameworks.trace import ArrayType, Framework, OperandType
from nonan._ir.dtypes import DType, native, require_supported
from nonan._ir.graph import Graph
from nonan._ir.shapes import Shape
from nonan._trace.trace import Trace
from nonan.torch._autograd import apply
from nonan.torch._compiler import compilable
from nonan.torch._tensors import NUMPY_DTYPES, TORCH_DTYPES, on_device
from nonan.torch._watch import BodyWatch, refuse_compiled_constant

_CPU = torch.device("cpu")


class _Torch(Framework):
    name, packages = "PyTorch", ("torch",)
    array_class = torch.Tensor

    def entry_point(self, run: Callable[..., Any], body: object) -> Callable[..., Any]:
        return compilable(run, body)

    def as_array(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor | Opaque):
            return value
        values = np.asarray(as_array(value))
        if isinstance(value, int | float | complex | list | tuple) and values.dtype.kind in "fc":
            values = values.astype(self.promote([type(values.dtype.type().item())])[0])
        require_supported(values.dtype)
        # It goes to whichever device the tensors turn out to be on.
        return Opaque(value, values.astype(native(values.dtype), order="C"))

    def as_scalar(self, value: np.generic) -> Any:
        return value.item()

    def form_of(self, array: Any) -> tuple[DType, Shape]:
        if type(array) is Opaque:
            return array.values.dtype, array.values.shape
        if array.layout is not torch.strided or array.is_nested:
            what, advice = (
                ("nested", "to_padded_tensor(0)") if array.is_nested else ("sparse", "to_dense()")
            )
            raise TypeError(f"nonan does not take a {what} tensor; pass it.{advice}")
        if (dtype := NUMPY_DTYPES.get(array.dtype)) is None:
            raise TypeError(f"nonan cannot compute with the dtype {array.dtype}; convert it first")
        # The compiler's stand-ins may have symbols for lengths.
        is_plain = type(array) is torch.Tensor
        return dtype, array.shape if is_plain else tuple(map(int, array.shape))

    def version_of(self, array: Any) -> object:
        try:
            return array._version
        except (AttributeError, RuntimeError):  # NumPy's, or made in inference mode.
            return None

    def check_closed_over(self, array: Any) -> None:
        refuse_compiled_constant(array)

    def watching(self, trace: Trace) -> AbstractContextManager[Any]:
        return BodyWatch(trace)

    def promote(self, types: Sequence[OperandType]) -> tuple[DType, bool]:
        """PyTorch tells it for two operands at a time, so they are taken in order of rank."""
        common: Any = next((it for it in (complex, float, int) if it in types), bool)()
        for it in sorted(
            (it for it in types if isinstance(it, ArrayType)), key=lambda it: it.has_axes
        ):
            sample = torch.empty((0,) * it.has_axes, dtype=TORCH_DTYPES[it.dtype], device="meta")
            dtype = torch.result_type(common, sample)
            common = sample.to(dtype if dtype in NUMPY_DTYPES else torch.complex64)  # for complex32
        return NUMPY_DTYPES[torch.result_type(common, common)], False

    def floating(self, integer: DType) -> DType:
        return NUMPY_DTYPES[torch.get_default_dtype()]

    def sum_of(self, integer: DType) -> DType:
        return np.dtype(np.int64)

    def settings(self) -> object:
        return torch.get_default_dtype()

    def run(self, formula: Graph, leaves: Sequence[Any]) -> Sequence[Any]:
        tensors = [it for it in leaves if isinstance(it, torch.Tensor)]
        if len(tensors) == len(leaves) and all(it.is_cpu for it in tensors):
            return apply(formula, tensors)
        devices = {it.device for it in tensors if it.shape or not it.is_cpu}
        if len(devices) > 1:
            names = " and ".join(sorted(map(str, devices)))
            raise RuntimeError(f"a formula's tensors must be on one device, not on {names}")
        device = devices.pop() if devices else _CPU

        def placed(leaf: Any) -> torch.Tensor:
            if isinstance(leaf, torch.Tensor):
                return leaf if device == _CPU else leaf.to(device)
            return on_device(leaf.values if type(leaf) is Opaque else leaf, device)

        return apply(formula, list(map(placed, leaves)))


TORCH = _Torch()
