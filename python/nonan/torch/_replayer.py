"""The plain ops, in PyTorch."""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nonan._frameworks.formula import Formula
from nonan._frameworks.replay import Pick, Replayer
from nonan._ir.dtypes import DType
from nonan._ir.graph import Node
from nonan._ir.ops import Composite
from nonan._ir.shapes import Shape
from nonan.torch import _internals as internals
from nonan.torch._fused_ops import FusedOps, saves_for
from nonan.torch._tensors import TORCH_DTYPES, on_device


def _sign(x: torch.Tensor) -> torch.Tensor:
    return torch.where(x == x, torch.sgn(x), x)


def _from_parts(*parts: torch.Tensor) -> torch.Tensor:
    return torch.complex(*(it.to(torch.promote_types(it.dtype, torch.float32)) for it in parts))


#: Where PyTorch has another name than NumPy's, or means something else by that.
_OTHERWISE: dict[str, Callable[..., Any]] = {
    "broadcast_to": lambda x, shape: x.expand(shape),
    "complex_from_parts": _from_parts,
    "concatenate": torch.cat,
    "conjugate": torch.conj_physical,
    "equal": torch.eq,
    "expit": torch.sigmoid,
    "fabs": torch.abs,
    "gammaln": torch.lgamma,
    "invert": torch.bitwise_not,
    "left_shift": torch.bitwise_left_shift,
    "max": torch.amax,
    "min": torch.amin,
    "power": torch.pow,
    "right_shift": torch.bitwise_right_shift,
    "rint": torch.round,
    "sign": _sign,
}
#: From so many terms on, waiting for the device takes less than four more matrix products do.
_WORTH_A_WAIT = 2**28

#: These take a Python number, which saves filling a tensor. CUDA would divide by its reciprocal.
_WITH_A_NUMBER: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "where": torch.where,
}


def _slice(x: torch.Tensor, axis: int, pick: Pick | None) -> Any:
    """Unlike indexing, it has a rule under every transform."""
    return torch.ops.aten.slice(x, axis, *pick[:3]) if pick else x


class _TorchReplayer(Replayer):
    """A literal stays in NumPy until an op needs it as a tensor."""

    name = "PyTorch"
    xp = SimpleNamespace(**vars(torch) | _OTHERWISE)

    def __init__(self, formula: Formula, tensors: Sequence[torch.Tensor]) -> None:
        super().__init__(formula, saves := saves_for(tensors))
        self._is_eager = saves is not None
        self._device, self._fused_ops = tensors[0].device, FusedOps()

    def literal(self, value: NDArray[Any]) -> Any:
        return value

    def size(self, count: Any, dtype: DType) -> Any:
        return torch.full((), count, dtype=TORCH_DTYPES[dtype], device=self._device)

    def as_tensor(self, value: Any) -> torch.Tensor:
        return on_device(value, self._device) if type(value) is np.ndarray else value

    def _step(self, node: Node, operands: list[Any]) -> Any:
        literals = [it for it in operands if type(it) is np.ndarray]
        if len(literals) == 1 and node.op.name in _WITH_A_NUMBER:
            (number,) = literals
            if not number.shape and number.dtype.kind in "fiV":
                given = (number.item() if it is number else it for it in operands)
                return _WITH_A_NUMBER[node.op.name](*given)
        operands = list(map(self.as_tensor, operands)) if literals else operands
        if isinstance(node.op, Composite):
            return self._fused_ops.run(node, operands)
        return super()._step(node, operands)

    def cast(self, x: Any, dtype: DType) -> Any:
        if x.dtype is (wanted := TORCH_DTYPES[dtype]):
            return x
        return (x.real if x.is_complex() and dtype.kind not in "bc" else x).to(wanted)

    def select(self, x: Any, picks: Sequence[Pick | None], order: Sequence[int]) -> Any:
        for axis, pick in enumerate(picks):
            x = _slice(x, axis, pick)
        backwards = [axis for axis, it in enumerate(picks) if it and it.is_reversed]
        x = x.flip(backwards) if backwards else x
        return x if list(order) == sorted(order) else x.permute(order)

    def add_at(self, total: Any, picks: Sequence[Pick | None], part: Any) -> Any:
        # One slice at a time, each in the last one's result, has a rule under every transform.
        sliced, nested = [(axis, it) for axis, it in enumerate(picks) if it], [total]
        for axis, pick in sliced:
            nested.append(_slice(nested[-1], axis, pick))
        result = nested.pop() + part
        for axis, pick in reversed(sliced):
            result = nested.pop().slice_scatter(result, axis, *pick[:3])
        return result

    def arange(self, length: int) -> Any:
        return torch.arange(length, device=self._device)

    def index(self, x: Any, length: int) -> Any:
        index = x.to(torch.int64)
        return torch.where(index < 0, 2**63 - 1, index) if x.dtype == torch.uint64 else index

    def gather(self, x: Any, key: tuple[Any, ...]) -> Any:
        return x[key]

    def scatter_add(self, shape: Shape, key: tuple[Any, ...], values: Any, is_wide: bool) -> Any:
        if is_wide and self._device.type != "mps":  # which has no float64
            values = values.to(torch.promote_types(values.dtype, torch.float64))
        indices = [None if isinstance(it, slice) else it for it in key]
        # The op copies it, so it needs no memory of its own.
        totals = torch.zeros((), dtype=values.dtype, device=self._device).expand(shape)
        return torch.ops.aten.index_put(totals, indices, values, True)

    def scatter_max(self, shape: Shape, key: tuple[Any, ...], values: Any) -> Any:
        places = self.arange(math.prod(shape)).reshape(shape)[key]
        places, values = (it.reshape(-1) for it in torch.broadcast_tensors(places, values))
        tops = values.new_full((math.prod(shape),), -math.inf)
        return tops.scatter_reduce(0, places, values, "amax").reshape(shape)

    def unless_nan(self, a: Any, b: Any, otherwise: Callable[[], Any]) -> Any:
        is_seen = self._is_eager and not a.is_meta and a.numel() * b.shape[-1] >= _WORTH_A_WAIT
        if is_seen and not (a.is_cuda and torch.cuda.is_current_stream_capturing()):
            product = a @ b
            return otherwise() if product.isnan().any() else product
        return otherwise()

    def fixed(self, length: Any) -> int:
        return int(length)


def _own(result: torch.Tensor, taken: Sequence[torch.Tensor]) -> torch.Tensor:
    """In memory of its own, and no view as far as autograd knows."""
    repeats = any(type(it) is int and not it for it in result.stride())
    if repeats or internals.may_share_memory(result, taken):
        return result.clone()
    return result if internals.is_legacy_batched(result) else result.detach()


def replay(formula: Formula, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    device = tensors[0].device
    replayer, taken = _TorchReplayer(formula, tensors), [*tensors]
    with ExitStack() as modes:
        # The formula has settled its dtypes.
        if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
            modes.enter_context(torch.autocast(device.type, enabled=False))
        distributed = [it for it in tensors if hasattr(it, "device_mesh")]
        if distributed:
            from torch.distributed.tensor.experimental import implicit_replication

            modes.enter_context(implicit_replication())  # for the formula's constants
        for result in map(replayer.as_tensor, replayer.run(tensors)):
            if distributed and not hasattr(result, "device_mesh"):
                result = distributed[0].new_zeros((), dtype=result.dtype) + result
            taken.append(_own(result, taken))
    return taken[len(tensors) :]
