"""Refuses the uses of PyTorch inside a body that would give a wrong gradient silently."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from nonan._frameworks.trace import NO_DETACHING
from nonan._trace.call import trace_among
from nonan._trace.pytrees import items_of
from nonan._trace.trace import Trace, differentiated_trace
from nonan.torch import _internals as internals
from nonan.torch._tensors import PLAIN_TENSORS


def refuse_compiled_constant(array: object) -> None:
    """The compiler has put stand-ins in place of the tensors that it knows of."""
    if (
        type(array) in PLAIN_TENSORS
        and internals.is_compiling()
        and not internals.is_functional(array)
    ):
        # A tensor's operator would swallow a TypeError.
        raise RuntimeError(
            "torch.compile would take a tensor that a fused function closes over for a "
            "constant, with no gradient; pass the tensor, or its module, as an argument"
        )


class BodyWatch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        #: How many nodes there were when the body turned gradients off.
        self._count_at_pause: int | None = None

    def __torch_function__(
        self, function: Callable[..., Any], _: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is internals.set_grad_enabled:
            return self._set_grad_enabled(*args, **kwargs)
        if internals.is_compiling():
            for it in items_of((args, kwargs)):
                refuse_compiled_constant(it)
        if function is torch.Tensor.__getitem__ and trace_among(items_of([args[1]])):
            # As in `self.embedding[tokens]`. The tensor joins the formula.
            return self._trace.closed_over(args[0])[args[1]]
        if function is torch.Tensor.__array__ and forward_ad.unpack_dual(args[0])[1] is not None:
            raise RuntimeError("numpy() would lose the tangent of a dual tensor")
        return function(*args, **kwargs)

    def _set_grad_enabled(self, enabled: bool) -> None:
        is_pausing = torch.is_grad_enabled() and not enabled
        internals.set_grad_enabled(enabled)
        count = _count(self._trace)
        if is_pausing:
            self._count_at_pause = count
        elif enabled and self._count_at_pause is not None:
            paused, self._count_at_pause = self._count_at_pause, None
            if count != paused:
                raise TypeError(NO_DETACHING)


def _count(trace: Trace) -> int:
    return len(trace.contents()[0])


def _watch_inference_mode(mode: Any) -> None:
    """PyTorch tells no function mode of it. Outside a body it does just what it did."""
    enter, leave = mode.__enter__, mode.__exit__

    @functools.wraps(enter)
    def entering(self: Any) -> None:
        trace = differentiated_trace.get()
        if trace and trace.is_pytorchs and self.mode and torch.is_grad_enabled():
            self.nonan_count = _count(trace)
        enter(self)

    @functools.wraps(leave)
    def leaving(self: Any, *error: Any) -> None:
        leave(self, *error)
        count, trace = vars(self).pop("nonan_count", None), differentiated_trace.get()
        if trace and count is not None and count != _count(trace):
            raise TypeError(NO_DETACHING)

    mode.__enter__, mode.__exit__ = entering, leaving


_watch_inference_mode(torch.inference_mode)
