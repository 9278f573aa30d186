"""`diagnose`: finds the places that matter, and then which of them are left under `protect`."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from nonan._frameworks.report import Finding, OpaqueOp, Place, Report
from nonan.torch import _internals as internals
from nonan.torch._protect import host, nodes
from nonan.torch._protect.origins import Origins
from nonan.torch._protect.products import tensors_in
from nonan.torch._protect.state import Effects
from nonan.torch._protect.wrappers import protect


def diagnose(function: Callable[..., Any], args: Any, kwargs: Any) -> Report:
    if not callable(function):
        raise TypeError(f"diagnose takes a function to run, not {type(function).__name__}")
    names = {id(it): name for name, it in _named_tensors(function, args, kwargs)}

    def run(
        function: Callable[..., Any], origins: Origins, effects: Effects
    ) -> tuple[Tensor, set[Place]]:
        with effects, origins:
            loss = function(*args, **kwargs)
        with torch.no_grad():
            origins.meet(_scalar(loss), None)
            return loss, set(origins.places_of(loss))

    with _leaving_no_trace(names) as (origins, effects):
        loss, in_result = run(function, origins, effects)
        differentiates = origins.has_seen_backward
        in_gradient = _in_gradients(loss, origins, effects)
        origins.is_recording = False
        left = set(in_result)
        if in_gradient - in_result and not differentiates:
            left |= _in_gradients(protect(loss.clone()), origins, effects)
    if differentiates and (in_result or in_gradient):  # Then `protect` may change its result.
        with _leaving_no_trace(names) as (others, effects):
            protected, left = run(protect(function), others, effects)
            left |= _in_gradients(protected, others, effects)
    if left - in_result - in_gradient:  # A NaN is still there, though it now arises elsewhere.
        left |= in_gradient
    findings = tuple(
        Finding(
            *(place.op, place.location, place.phase, it.count, it.value, it.operands),
            reaches_result=place in in_result,
            reaches_gradient=place in in_gradient,
            cured=place not in left,
        )
        for place, it in origins.places.items()
        if place in in_result or place in in_gradient
    )
    named = dict.fromkeys(OpaqueOp(*origins.call_of(it)) for it in _graph(loss) if _is_opaque(it))
    return Report(findings, len(origins.places) - len(findings), tuple(named))


@contextlib.contextmanager
def _leaving_no_trace(names: dict[int, str]) -> Iterator[tuple[Origins, Effects]]:
    origins = Origins(names)
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with (
            contextlib.ExitStack() as undo,
            torch.random.fork_rng(devices),
            torch.compiler.set_stance("force_eager"),
            torch.inference_mode(False),
            torch.enable_grad(),
            # Sequence numbers, which give a node its line, are counted by each thread apart.
            torch.autograd.set_multithreading_enabled(False),
        ):
            yield origins, Effects(undo, origins)
    finally:
        origins.restore()


def _scalar(loss: object) -> Tensor:
    if not isinstance(loss, Tensor):
        found = type(loss).__name__
    elif loss.numel() != 1 or not loss.is_floating_point():
        found = f"a tensor of shape {tuple(loss.shape)} and dtype {loss.dtype}"
    elif not host.has_values(loss):
        raise TypeError(
            f"diagnose cannot read the values of a {type(loss).__name__} on {loss.device}"
        )
    else:
        return loss
    raise TypeError(f"diagnose needs a function that returns a real scalar tensor, not {found}")


def _graph(loss: Tensor) -> list[internals.Node]:
    return nodes.behind([loss.grad_fn]) if loss.grad_fn else []


def _is_opaque(node: internals.Node) -> bool:
    return nodes.kind_of(node).is_opaque and not (_is_checkpoint(node) or internals.is_ours(node))


def _is_checkpoint(node: internals.Node) -> bool:
    return nodes.kind_of(node).name == "CheckpointFunction"


def _in_gradients(loss: Tensor, origins: Origins, effects: Effects) -> set[Place]:
    graph = _graph(loss)
    leaves = nodes.leaves_of(graph)
    if not leaves or not effects.spent.isdisjoint(graph):
        return effects.in_gradients
    if not any(map(_is_checkpoint, graph)):
        with origins:
            gradients = torch.autograd.grad(loss, leaves, retain_graph=True, allow_unused=True)
    else:
        # A reentrant checkpoint hides its parameters from the graph, and refuses `grad`.
        leaves = list((origins.leaves | {id(it): it for it in leaves}).values())
        with contextlib.ExitStack() as undo:
            for it in leaves:
                undo.callback(setattr, it, "grad", it.grad)
                it.grad = None
            with origins:
                loss.backward(retain_graph=True)
            gradients = [it.grad for it in leaves]
    return effects.in_gradients.union(*map(origins.places_of, tensors_in(gradients)))


def _named_tensors(function: Any, args: Any, kwargs: Any) -> Iterator[tuple[str, Tensor]]:
    """Those that the function closes over, and then its arguments, whose names are preferred."""
    owner: Any = (
        function if isinstance(function, torch.nn.Module) else getattr(function, "__self__", 0)
    )
    named = {"self": owner}
    if inspect.isfunction(function):
        scope = inspect.getclosurevars(function)
        named |= {**scope.globals, **scope.nonlocals}
    try:
        signature = inspect.signature(owner.forward if owner is function else function)
        named |= signature.bind(*args, **kwargs).arguments
    except (TypeError, ValueError):  # It has no signature, or the call will say what is wrong.
        named |= {"args": args, **kwargs}
    seen: set[int] = set()
    for name, value in named.items():
        yield from _paths(name, value, seen)


def _paths(name: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, torch.nn.Module):
        yield from (*value.named_parameters(name), *value.named_buffers(name))
    elif isinstance(value, Mapping | tuple | list) and id(value) not in seen:
        seen.add(id(value))
        for key, it in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _paths(f"{name}[{key!r}]", it, seen)
