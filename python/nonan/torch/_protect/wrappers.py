"""`protect` of a tensor, a function or a module."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from nonan.torch._protect import backward, forward, host, internals


def protect(target: Any) -> Any:
    if isinstance(target, Tensor):
        _protect_results(target)
        return target
    if isinstance(target, Module):
        return _with_class(target, _protected_class(target.__class__))
    if callable(target) and not isinstance(target, type):
        return _protected_function(target)
    raise TypeError(f"protect takes a tensor, a function or a module, not {_described(target)}")


def _described(value: object) -> str:
    return f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__


def tensors_within(value: object) -> list[Tensor]:
    """Those in containers and in the attributes of objects, such as a distribution's."""
    found, stack, seen = [], [value], set()
    for it in stack:
        if isinstance(it, Tensor):
            found.append(it)
        elif id(it) not in seen and not isinstance(it, Module | ModuleType | type):
            seen.add(id(it))
            if isinstance(it, Mapping):
                stack += it.values()
            elif isinstance(it, tuple | list | set):
                stack += it
            elif dataclasses.is_dataclass(it):
                stack += [getattr(it, field.name, None) for field in dataclasses.fields(it)]
            else:
                stack += getattr(it, "__dict__", {}).values()
    return found


@torch.compiler.disable(  # type: ignore[untyped-decorator]
    reason='call protect outside the compiled code, and compile that with backend="nonan"'
)
def _protect_results(results: object) -> None:
    tensors = tensors_within(results)
    backward.protect_results(tensors)
    if internals.is_forward_mode():
        for it in forward.tangents_of(tensors):
            has_used_root = host.any_of(~it.isfinite())
            backward.protect_results([it], backward.Derivative(has_used_root, is_tangent=True))


def _protected_function(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def protected(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            results = function(*args, **kwargs)
        else:
            results = _call_guarded(function, args, kwargs)
        _protect_results(results)
        return results

    return protected


def _call_guarded(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    backward.watch_passes()
    token = backward.IS_INSIDE.set(True)
    try:
        if not internals.is_forward_mode() or forward.is_guarded():
            return function(*args, **kwargs)
        with forward.GuardTangents():
            return function(*args, **kwargs)
    finally:
        backward.IS_INSIDE.reset(token)


def _with_class(module: Module, cls: type) -> Any:
    """Another object with the very same attributes, so that the two cannot drift apart."""
    found: Any = object.__new__(cls)
    object.__setattr__(found, "__dict__", module.__dict__)
    return found


@functools.cache
def _protected_class(base: Any) -> type:
    """A subclass keeps the `state_dict`, the methods and the signature that trainers look for."""
    if "_nonan_protected" in vars(base):
        return base  # type: ignore[no-any-return]

    def reduce(self: Module, _: int) -> Any:
        return protect, (_with_class(self, base),)

    members = {"_nonan_protected": True, "__module__": base.__module__, "__reduce_ex__": reduce}
    for name in "__call__", "forward":
        if inspect.isfunction(method := inspect.getattr_static(base, name, None)):
            members[name] = _protected_function(method)
    if becomes := getattr(base, "cls_to_become", None):  # A lazy module changes its class.
        members["cls_to_become"] = _protected_class(becomes)
    return type(base)(base.__name__, (base,), members)  # type: ignore[no-any-return]
