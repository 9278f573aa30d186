from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

# MINE
# Formulas

nonstrict_trace = torch._dynamo.nonstrict_trace
register_backend = torch._dynamo.register_backend
set_grad_enabled = torch._C._set_grad_enabled
any_requires_grad = torch._C._any_requires_grad
#: One that `is_grads_batched` makes, which shows no memory, and asks no op for a batching rule.
is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor
#: One of zeros that has no memory, as some of PyTorch's gradients are.
is_zero_tensor = Tensor._is_zerotensor


def is_compiling() -> bool:
    """Older versions say so only in code that Dynamo traces, not in that which it calls."""
    return torch.compiler.is_compiling() or torch._guards.TracingContext.try_get() is not None


def is_watched() -> bool:
    """By a transform, a mode or a tracer."""
    return bool(
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._is_tracing()
    )


def is_in_forward_mode() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


def is_any_autocast_enabled() -> bool:
    return bool(torch._C._is_any_autocast_enabled() or torch.is_autocast_enabled("mps"))


def version_of(tensor: Tensor) -> int:
    return tensor._version  # type: ignore[no-any-return]


def may_share_memory(tensor: Tensor, others: Sequence[Tensor]) -> bool:
    if type(tensor) is not Tensor or is_legacy_batched(tensor):
        return tensor._is_view() or any(tensor is it for it in others)
    return any(torch._C._is_alias_of(tensor, it) for it in others)


def symbols_of(length: Any) -> dict[str, int | None]:
    shapes = length.node.shape_env
    known = shapes.backed_var_to_val if hasattr(shapes, "backed_var_to_val") else shapes.var_to_val
    symbols = sorted(length.node.expr.free_symbols, key=str)
    return {str(it): int(known[it]) if it in known else None for it in symbols}


def evaluate(length: Any, values: Mapping[str, int]) -> int:
    expression = length.node.expr
    return int(expression.xreplace({it: values[str(it)] for it in expression.free_symbols}))
