"""A formula as one op, whose gradient, tangent and batch are the same op.

`nonan::formula` runs it on nonan's kernels, and is what the compiler sees. The autograd function
around it adds forward mode, `torch.func`, and the replay on other devices.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd import forward_ad

from nonan._autodiff.batching import batched
from nonan._autodiff.residuals import residuals_of, vjp_from_residuals, with_residuals
from nonan._autodiff.transforms import jvp
from nonan._compile.executables import run_graph
from nonan._ir.dtypes import is_inexact
from nonan._ir.graph import Graph
from nonan._ir.text import graph_of, text_of
from nonan.torch._replayer import replay
from nonan.torch._tensors import PLAIN_TENSORS, TORCH_DTYPES, as_numpy, as_tensor

#: Tests clear it, to replay on the CPU.
USES_KERNELS = True


def _suit_kernels(tensors: Sequence[Tensor]) -> bool:
    """Those that `is_grads_batched` makes show no memory, and ask no op for a batching rule."""
    return USES_KERNELS and tensors[0].is_cpu and not any(map(is_legacy_batchedtensor, tensors))


def _run_directly(formula: Graph, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(map(as_tensor, run_graph(formula, list(map(as_numpy, tensors)))))


def _on_kernels(tensors: Sequence[Tensor], text: str) -> list[Tensor]:
    return [it.contiguous() for it in _run_directly(graph_of(text), tensors)]


def _stand_ins(tensors: Sequence[Tensor], text: str) -> list[Tensor]:
    forms = graph_of(text).outputs
    return [tensors[0].new_empty(it.shape, dtype=TORCH_DTYPES[it.dtype]) for it in forms]


def _present(values: Sequence[Any]) -> tuple[int, ...]:
    return tuple([at for at, it in enumerate(values) if it is not None and it is not False])


def _backward(ctx: Any, needs: Sequence[bool], cotangents: Sequence[Tensor | None]) -> list[Any]:
    varied, results = _present(needs), _present(cotangents)
    gradients: list[Tensor | None] = [None] * len(needs)
    if results:
        given = [*ctx.saved_tensors, *(cotangents[it] for it in results)]
        backward = vjp_from_residuals(ctx.formula, varied, results)
        for at, it in zip(varied, apply(backward, given), strict=True):
            gradients[at] = it
    return gradients


def _remember(
    ctx: Any, formula: Graph, tensors: Sequence[Tensor], results: Sequence[Tensor]
) -> None:
    ctx.formula = formula
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors, *[results[it] for it in residuals_of(formula)])


_LIBRARY = torch.library.Library("nonan", "DEF")
_LIBRARY.define(
    "formula(Tensor[] tensors, str text) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,)
)
_LIBRARY.impl("formula", _on_kernels, "CPU")
torch.library.register_fake("nonan::formula", _stand_ins, lib=_LIBRARY)
torch.library.register_autograd(
    "nonan::formula",
    lambda ctx, cotangents: (_backward(ctx, ctx.needs_input_grad[0], cotangents), None),
    setup_context=lambda ctx, inputs, output: _remember(
        ctx, graph_of(inputs[1]), inputs[0], output
    ),
    lib=_LIBRARY,
)
_OP = torch.ops.nonan.formula.default


class _Formula(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(formula: Graph, *tensors: Tensor) -> tuple[Tensor, ...]:
        if _suit_kernels(tensors):
            return tuple(_OP(tensors, text_of(formula)))
        return tuple(replay(formula, tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _remember(ctx, inputs[0], inputs[1:], output)
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Any, ...]:
        return None, *_backward(ctx, ctx.needs_input_grad[1:], cotangents)

    @staticmethod
    def jvp(ctx: Any, _: None, *given: Tensor | None) -> tuple[Any, ...]:
        formula, varied = ctx.formula, _present(given)
        results = _present([is_inexact(it.dtype) for it in formula.outputs])
        inputs = [*ctx.saved_tensors, *(given[it] for it in varied)]
        found = dict(zip(results, apply(jvp(formula, varied, results), inputs), strict=True))
        return tuple(map(found.get, range(len(formula.results))))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], formula: Graph, *tensors: Tensor) -> Any:
        pairs = zip(tensors, axes[1:], strict=True)
        moved = [x if axis is None else x.movedim(axis, 0) for x, axis in pairs]
        are_batched = tuple(it is not None for it in axes[1:])
        results = apply(batched(formula, are_batched, int(info.batch_size)), moved)
        return results, (0,) * len(results)


class _Direct(torch.autograd.Function):  # type: ignore[misc]
    """`_Formula` where nothing watches, without the binding of arguments and the dispatcher, which
    take longer than a small batch does."""

    @staticmethod
    def forward(ctx: Any, formula: Graph, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = _run_directly(formula, tensors)
        _remember(ctx, formula, tensors, results)
        if forward_ad._current_level >= 0:
            ctx.save_for_forward(*tensors)
        return results

    backward, jvp = staticmethod(_Formula.backward), staticmethod(_Formula.jvp)


def _is_watched(tensors: Sequence[Tensor]) -> bool:
    """By a transform, a mode, a tracer or a subclass."""
    return bool(
        not PLAIN_TENSORS.issuperset(map(type, tensors))
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._is_tracing()
    )


def apply(formula: Graph, tensors: Sequence[Any]) -> tuple[Tensor, ...]:
    is_direct = _suit_kernels(tensors) and not _is_watched(tensors)
    has_backward = torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)
    if is_direct and not has_backward and forward_ad._current_level < 0:
        return _run_directly(formula, tensors)
    function: Any = _Direct if is_direct else _Formula
    whole = with_residuals(formula) if has_backward else formula
    results: tuple[Tensor, ...] = function.apply(whole, *tensors)
    return results[: len(formula.results)]
