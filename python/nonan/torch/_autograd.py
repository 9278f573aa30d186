"""A formula as one op, whose gradient, tangent and batch are the same op.

`nonan::formula` is what an exported program has, and on the CPU what the compiler sees. The
autograd function around it adds forward mode and `torch.func`, and elsewhere shows the compiler the
replay.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from nonan._autodiff.pullbacks import Saves
from nonan._autodiff.residuals import residuals_of, vjp_from_residuals, with_residuals
from nonan._autodiff.transforms import jvp
from nonan._compile.executables import run_graph
from nonan._frameworks.formula import Formula
from nonan._ir.dtypes import is_inexact
from nonan._ir.resize import renumbering
from nonan._ir.text import graph_of, text_of
from nonan.torch import _internals as internals
from nonan.torch._fused_ops import saves_for
from nonan.torch._replayer import replay
from nonan.torch._tensors import PLAIN_TENSORS, TORCH_DTYPES, as_numpy, as_tensor

#: Tests clear it, to replay on the CPU.
USES_KERNELS = True


def _suit_kernels(tensors: Sequence[Tensor]) -> bool:
    """A wrapper of other tensors, such as a `DTensor`, shows no memory."""
    if not (USES_KERNELS and tensors[0].is_cpu) or any(map(internals.is_legacy_batched, tensors)):
        return False
    return _are_plain(tensors) or not any(hasattr(it, "__tensor_flatten__") for it in tensors)


def _is_direct(tensors: Sequence[Tensor]) -> bool:
    return _are_plain(tensors) and _suit_kernels(tensors) and not internals.is_watched()


def _are_plain(tensors: Sequence[Tensor]) -> bool:
    return PLAIN_TENSORS.issuperset(map(type, tensors))


def _saves(tensors: Sequence[Tensor]) -> Saves | None:
    return None if _suit_kernels(tensors) else saves_for(tensors)


def _run_directly(formula: Formula, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    results = run_graph(formula.graph, list(map(as_numpy, tensors)), formula.by_stand_in())
    return tuple(map(as_tensor, results))


def _formula_of(text: str, stand_ins: Any = None, lengths: Any = None) -> Formula:
    return Formula(graph_of(text), tuple(stand_ins or ()), tuple(lengths or ()))


def _run_op(tensors: Sequence[Tensor], *described: Any) -> list[Tensor]:
    run = _run_directly if _suit_kernels(tensors) else replay
    return [it.contiguous() for it in run(_formula_of(*described), tensors)]


def _stand_ins(tensors: Sequence[Tensor], *described: Any) -> list[Tensor]:
    formula = _formula_of(*described)
    lengths, forms = renumbering(formula.by_stand_in()), formula.graph.outputs
    return [tensors[0].new_empty(lengths(it.shape), dtype=TORCH_DTYPES[it.dtype]) for it in forms]


def _present(values: Sequence[Any]) -> tuple[int, ...]:
    return tuple([at for at, it in enumerate(values) if it is not None and it is not False])


def _dense(cotangent: Any) -> Tensor:
    """An embedding may give a sparse one."""
    return cotangent if cotangent.layout is torch.strided else cotangent.to_dense()


def _backward(ctx: Any, needs: Sequence[bool], cotangents: Sequence[Tensor | None]) -> list[Any]:
    varied, results = _present(needs), _present(cotangents)
    gradients: list[Tensor | None] = [None] * len(needs)
    if results:
        given = [*ctx.saved_tensors, *[_dense(cotangents[it]) for it in results]]
        saves = None if (is_direct := _is_direct(given)) else _saves(given)
        backward = vjp_from_residuals(ctx.formula.graph, varied, results, saves)
        found = _apply(ctx.formula.with_graph(backward), given, is_direct)
        for at, it in zip(varied, found, strict=True):
            gradients[at] = it
    return gradients


def _remember(
    ctx: Any, formula: Formula, tensors: Sequence[Tensor], results: Sequence[Tensor]
) -> None:
    ctx.formula = formula
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors, *[results[it] for it in residuals_of(formula.graph)])


_LIBRARY = torch.library.Library("nonan", "DEF")
_LIBRARY.define(
    "formula(Tensor[] tensors, str text, int[]? stand_ins=None, SymInt[]? lengths=None)"
    " -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_LIBRARY.impl("formula", _run_op, "CompositeExplicitAutograd")
torch.library.register_fake("nonan::formula", _stand_ins, lib=_LIBRARY)
torch.library.register_autograd(
    "nonan::formula",
    lambda ctx, cotangents: (
        _backward(ctx, ctx.needs_input_grad[0], cotangents),
        *[None] * (len(ctx.needs_input_grad) - 1),
    ),
    setup_context=lambda ctx, inputs, output: _remember(
        ctx, _formula_of(*inputs[1:]), inputs[0], output
    ),
    lib=_LIBRARY,
)
_OP = torch.ops.nonan.formula.default


class _Formula(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(held: SimpleNamespace, *tensors: Tensor) -> tuple[Tensor, ...]:
        graph, stand_ins, lengths = formula = held.formula
        # An exported program has only ops, and would take the gradients of plain ones.
        if _suit_kernels(tensors) or torch.compiler.is_exporting():
            return tuple(_OP(tensors, text_of(graph), stand_ins or None, lengths or None))
        return tuple(replay(formula, tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _remember(ctx, inputs[0].formula, inputs[1:], output)
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Any, ...]:
        return None, *_backward(ctx, ctx.needs_input_grad[1:], cotangents)

    @staticmethod
    def jvp(ctx: Any, _: None, *given: Tensor | None) -> tuple[Any, ...]:
        graph, varied = ctx.formula.graph, _present(given)
        results = _present([is_inexact(it.dtype) for it in graph.outputs])
        inputs = [*ctx.saved_tensors, *(given[it] for it in varied)]
        tangents = apply(ctx.formula.with_graph(jvp(graph, varied, results)), inputs)
        found = dict(zip(results, tangents, strict=True))
        return tuple(map(found.get, range(len(graph.results))))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], held: SimpleNamespace, *tensors: Tensor) -> Any:
        pairs = zip(tensors, axes[1:], strict=True)
        moved = [x if axis is None else x.movedim(axis, 0) for x, axis in pairs]
        are_batched = tuple(it is not None for it in axes[1:])
        results = apply(held.formula.batched(are_batched, info.batch_size), moved)
        return results, (0,) * len(results)


class _Direct(torch.autograd.Function):  # type: ignore[misc]
    """`_Formula` where nothing watches, without the binding of arguments and the dispatcher, which
    take longer than a small batch does."""

    @staticmethod
    def forward(ctx: Any, formula: Formula, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = _run_directly(formula, tensors)
        _remember(ctx, formula, tensors, results)
        if internals.is_in_forward_mode():
            ctx.save_for_forward(*tensors)
        return results

    backward, jvp = staticmethod(_Formula.backward), staticmethod(_Formula.jvp)


def apply(formula: Formula, tensors: Sequence[Any]) -> tuple[Tensor, ...]:
    return _apply(formula, tensors, _is_direct(tensors))


def _apply(formula: Formula, tensors: Sequence[Any], is_direct: bool) -> tuple[Tensor, ...]:
    has_backward = torch.is_grad_enabled() and internals.any_requires_grad(*tensors)
    if is_direct and not has_backward and not internals.is_in_forward_mode():
        return _run_directly(formula, tensors)
    whole = formula
    if has_backward:
        saves = None if is_direct else _saves(tensors)
        whole = formula.with_graph(with_residuals(formula.graph, saves))
    if is_direct:
        results = _Direct.apply(whole, *tensors)
    else:  # `torch.func` would take a tuple apart.
        results = _Formula.apply(SimpleNamespace(formula=whole), *tensors)
    return results[: len(formula.graph.results)]  # type: ignore[no-any-return]
