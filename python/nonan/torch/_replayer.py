"""The plain ops, in PyTorch."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from numpy.typing import NDArray

from nonan._frameworks.replay import Replayer
from nonan._ir.dtypes import DType
from nonan._ir.graph import Graph
from nonan._ir.shapes import Shape
from nonan._ir.views import slice_of
from nonan.torch._tensors import TORCH_DTYPES, on_device


def _sign(x: torch.Tensor) -> torch.Tensor:
    return torch.where(x == x, torch.sgn(x), x)


def _from_parts(*parts: torch.Tensor) -> torch.Tensor:
    return torch.complex(*(it.to(torch.promote_types(it.dtype, torch.float32)) for it in parts))


#: Where PyTorch has another name than NumPy's, or means something else by that.
_OTHERWISE: dict[str, Callable[..., Any]] = {
    "complex_from_parts": _from_parts,
    "conjugate": torch.conj_physical,
    "equal": torch.eq,
    "expit": torch.sigmoid,
    "fabs": torch.abs,
    "gammaln": torch.lgamma,
    "invert": torch.bitwise_not,
    "left_shift": torch.bitwise_left_shift,
    "power": torch.pow,
    "right_shift": torch.bitwise_right_shift,
    "rint": torch.round,
    "sign": _sign,
}
_REDUCTIONS = {"max": "amax", "min": "amin"}


class _TorchReplayer(Replayer):
    name = "PyTorch"

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def function(self, name: str) -> Callable[..., Any] | None:
        return _OTHERWISE.get(name) or getattr(torch, name, None)

    def literal(self, value: NDArray[Any]) -> Any:
        return on_device(value, self._device)

    def cast(self, x: Any, dtype: DType) -> Any:
        return (x.real if x.is_complex() and dtype.kind not in "bc" else x).to(TORCH_DTYPES[dtype])

    def broadcast(self, x: Any, shape: Shape) -> Any:
        return x.expand(shape)

    def select(self, x: Any, picks: Sequence[range], order: Sequence[int]) -> Any:
        # Indexing that takes everything has no rule under `is_grads_batched`.
        if tuple(map(len, picks)) != x.shape:
            x = x[tuple(slice_of(it if it.step > 0 else it[::-1]) for it in picks)]
        backwards = [axis for axis, it in enumerate(picks) if it.step < 0]
        return (x.flip(backwards) if backwards else x).permute(order)

    def add_at(self, total: Any, picks: Sequence[range], part: Any) -> Any:
        # One slice at a time, each in the last one's result, has a rule under every transform.
        nested = [total]
        for axis, it in enumerate(picks):
            nested.append(torch.ops.aten.slice(nested[-1], axis, it.start, it.stop, it.step))
        result = nested.pop() + part
        for axis, it in reversed(list(enumerate(picks))):
            result = nested.pop().slice_scatter(result, axis, it.start, it.stop, it.step)
        return result

    def arange(self, length: int) -> Any:
        return torch.arange(length, device=self._device)

    def index(self, x: Any, length: int) -> Any:
        index = x.to(torch.int64)
        return torch.where(index < 0, 2**63 - 1, index) if x.dtype == torch.uint64 else index

    def gather(self, x: Any, key: tuple[Any, ...]) -> Any:
        return x[key]

    def scatter_add(self, shape: Shape, key: tuple[Any, ...], values: Any) -> Any:
        if self._device.type != "mps":  # which has no float64
            values = values.to(torch.promote_types(values.dtype, torch.float64))
        indices = [None if isinstance(it, slice) else it for it in key]
        totals = torch.zeros(shape, dtype=values.dtype, device=self._device)
        return torch.ops.aten.index_put(totals, indices, values, True)

    def concatenate(self, parts: Sequence[Any], axis: int) -> Any:
        return torch.cat(list(parts), axis)

    def reduce(self, name: str, x: Any, axes: tuple[int, ...]) -> Any:
        return getattr(torch, _REDUCTIONS.get(name, name))(x, axes)


def replay(formula: Graph, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    device = tensors[0].device
    # The formula has settled its dtypes.
    can_cast = torch.amp.is_autocast_available(device.type)
    with torch.autocast(device.type, enabled=False) if can_cast else nullcontext():
        results = _TorchReplayer(device).run(formula, tensors)
    # Each result must have memory of its own.
    taken = [*tensors]
    for result in results:
        is_shared = result._is_view() or any(result is it for it in taken)
        taken.append(result.clone() if is_shared else result)
    return taken[len(tensors) :]
