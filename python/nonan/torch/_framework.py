"""PyTorch's tensors and its rules of promotion."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from nonan._array.operands import Opaque, as_array
from nonan._frameworks.formula import Formula
from nonan._frameworks.trace import ArrayType, Framework, OperandType
from nonan._ir.dtypes import DType, native, require_supported
from nonan._ir.shapes import Shape
from nonan._trace.trace import Trace
from nonan.torch import _internals as internals
from nonan.torch._autocast import is_autocast_to_float32
from nonan.torch._autograd import apply
from nonan.torch._compiler import compilable
from nonan.torch._tensors import NUMPY_DTYPES, PLAIN_TENSORS, TORCH_DTYPES, on_device
from nonan.torch._watch import BodyWatch, refuse_compiled_constant

_CPU = torch.device("cpu")
_SYMBOLS = {torch.SymInt: np.int64, torch.SymFloat: np.float64}


def _is_double(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (torch.float64, torch.complex128)


def _placed(leaf: Any, device: torch.device) -> torch.Tensor:
    if type(leaf) is Opaque:
        leaf = leaf.values if leaf.container is None else leaf.container
    if isinstance(leaf, np.ndarray):
        return on_device(leaf, device)
    if type(leaf) is torch.SymInt:
        return torch.full((), leaf, dtype=torch.int64, device=device)
    if type(leaf) is torch.SymFloat:
        # Only arithmetic keeps it an input of the compiled graph.
        widest = torch.float32 if device.type == "mps" else torch.float64
        return torch.ones((), dtype=widest, device=device) * leaf
    if leaf.device == device:
        return leaf
    if type(leaf) is torch.Tensor and not (
        leaf.shape or leaf.requires_grad or internals.is_watched() or internals.is_in_forward_mode()
    ):
        return torch.full((), leaf.item(), dtype=leaf.dtype, device=device)
    return leaf.to(device)


class _Torch(Framework):
    name, packages = "PyTorch", ("torch",)
    array_class = torch.Tensor
    length_class = torch.SymInt

    entry_point = staticmethod(compilable)
    symbols_of = staticmethod(internals.symbols_of)
    evaluate = staticmethod(internals.evaluate)
    is_compiling = staticmethod(internals.is_compiling)
    may_widen = staticmethod(internals.is_any_autocast_enabled)
    widens = staticmethod(is_autocast_to_float32)
    check_closed_over = staticmethod(refuse_compiled_constant)

    def as_array(self, value: Any, others: Callable[[], Sequence[Any]] = tuple) -> Any:
        if isinstance(value, torch.Tensor | Opaque):
            return value
        if type(value) in _SYMBOLS:
            return Opaque(value, np.empty(0, _SYMBOLS[type(value)]))
        values = np.asarray(as_array(value))
        is_pythons = isinstance(value, int | float | complex | list | tuple)
        if is_pythons and values.dtype.kind in "fc" and not any(map(_is_double, others())):
            values = values.astype(self.promote([type(values.dtype.type().item())])[0])
        require_supported(values.dtype)
        # It goes to whichever device the tensors turn out to be on.
        return Opaque(None, values.astype(native(values.dtype), order="C"))

    def has_symbols(self, array: Any) -> bool:
        if type(array) is Opaque:
            return type(array.container) in _SYMBOLS
        return type(array) not in PLAIN_TENSORS and torch.SymInt in map(type, array.shape)

    def is_weak(self, array: Any) -> bool:
        """A symbol, or what the compiler has made of one of NumPy's scalars."""
        is_compilers = type(array) is Opaque and array.container is not None
        return is_compilers and not getattr(array.container, "shape", ())

    def as_scalar(self, value: np.generic) -> Any:
        return value.item()

    def form_of(self, array: Any) -> tuple[DType, Shape]:
        if type(array) is Opaque:
            source = array.values if array.container is None else array.container
            return array.values.dtype, getattr(source, "shape", ())
        if array.layout is not torch.strided or array.is_nested:
            what, advice = (
                ("nested", "to_padded_tensor(0)") if array.is_nested else ("sparse", "to_dense()")
            )
            raise TypeError(f"nonan does not take a {what} tensor; pass it.{advice}")
        if (dtype := NUMPY_DTYPES.get(array.dtype)) is None:
            raise TypeError(f"nonan cannot compute with the dtype {array.dtype}; convert it first")
        return dtype, array.shape

    def greatest(self, integers: Any) -> int | None:
        if type(integers) is Opaque:
            return int(integers.values.max()) if integers.container is None else None
        if type(integers) not in PLAIN_TENSORS or internals.is_compiling():
            return None
        try:
            return int(integers.max())
        except RuntimeError:  # They are on `meta`, or batched.
            return None

    def version_of(self, array: Any) -> object:
        try:
            return internals.version(array)
        except (AttributeError, RuntimeError):  # NumPy's, or made in inference mode.
            return None

    def watching(self, trace: Trace) -> AbstractContextManager[Any]:
        return BodyWatch(trace)

    def promote(self, types: Sequence[OperandType]) -> tuple[DType, bool]:
        """PyTorch tells it for two operands at a time, so they are taken in order of rank."""
        arrays = [it for it in types if isinstance(it, ArrayType)]
        if any(it.is_weak for it in arrays):
            samples = (it() if isinstance(it, type) else it.dtype for it in types)
            return np.result_type(*samples), True
        common: Any = next((it for it in (complex, float, int) if it in types), bool)()
        for it in sorted(arrays, key=lambda it: it.has_axes):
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

    def run(self, formula: Formula, leaves: Sequence[Any], weak: Sequence[int]) -> Sequence[Any]:
        if len([it for it in leaves if isinstance(it, torch.Tensor) and it.is_cpu]) == len(leaves):
            return apply(formula, leaves)
        tensors = [it for it in leaves if isinstance(it, torch.Tensor)]
        devices = {it.device for it in tensors if it.shape or not it.is_cpu}
        if len(devices) > 1:
            names = " and ".join(sorted(map(str, devices)))
            raise RuntimeError(f"a formula's tensors must be on one device, not on {names}")
        device = devices.pop() if devices else _CPU
        return apply(formula, [_placed(it, device) for it in leaves])


TORCH = _Torch()
