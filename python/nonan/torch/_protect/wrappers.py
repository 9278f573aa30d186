"""`protect` of a tensor, a function or a module."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from nonan.torch import _internals as internals
from nonan.torch._protect import backward, forward, host, unguarded
from nonan.torch._protect.derivatives import Derivative, note_function

#: The module that each protected one was made from.
_ORIGINALS = torch.utils.weak.WeakIdKeyDictionary()


def protect(target: Any) -> Any:
    if isinstance(target, Tensor):
        _protect_results(target)
        return target
    if isinstance(target, Module):
        twin = _with_class(target, _protected_class(target.__class__))
        _ORIGINALS[twin] = _original(target)
        return twin
    if inspect.isfunction(target):
        return _protected_function(target)
    if callable(target) and not isinstance(target, type):
        # Unlike a closure, this is copied and pickled with the object that a method is bound to.
        return functools.update_wrapper(functools.partial(_call, target), target, updated=())
    found = f"the class {target.__name__}" if isinstance(target, type) else type(target).__name__
    raise TypeError(f"protect takes a tensor, a function or a module, not {found}")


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
    if internals.is_in_forward_mode():
        note_function(tensors)
        for it in forward.tangents_of(tensors):
            has_used_root = host.any_of(~it.isfinite())
            backward.protect_results([it], Derivative(has_used_root, is_tangent=True))


def _protected_function(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def protected(*args: Any, **kwargs: Any) -> Any:
        return _call(function, *args, **kwargs)

    return protected


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling():
        _warn_if_unguarded()
        results = function(*args, **kwargs)
        if torch.compiler.is_exporting():
            return results
    else:
        results = _call_guarded(function, args, kwargs)
    _protect_results(results)
    return results


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _warn_if_unguarded() -> None:
    """While a compiler reads the function, this is run and not traced."""
    if internals.is_recording():
        reason = "a traced or exported program keeps the ops and not the guards of protect"
        unguarded.warn(reason, "; protect the module that is returned")
    else:
        unguarded.warn_of_backend(internals.tracing_backend() or internals.running_backend())


def _call_guarded(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    backward.watch_passes()
    _warn_if_unguarded()
    token = unguarded.IS_INSIDE.set(True)
    try:
        if not internals.is_in_forward_mode() or forward.is_guarded():
            return function(*args, **kwargs)
        with forward.GuardTangents() as guard:
            results = function(*args, **kwargs)
        return guard.with_overflow(results)
    finally:
        unguarded.IS_INSIDE.reset(token)


for _it in _call_guarded, _warn_if_unguarded:
    internals.never_compile(_it)


def _with_class(module: Module, cls: type) -> Any:
    """Another object with the very same attributes, so that the two cannot drift apart."""
    found: Any = object.__new__(cls)
    object.__setattr__(found, "__dict__", module.__dict__)
    return found


def _original(module: Module) -> Module:
    if type(module) is module.__class__:
        return module
    return _ORIGINALS[module] if module in _ORIGINALS else _with_class(module, module.__class__)


def _change_class(twin: Module, cls: type) -> None:
    _original(twin).__class__ = cls
    vars(object)["__class__"].__set__(twin, _protected_class(cls))


@functools.cache
def _protected_class(base: Any) -> type:
    """A subclass keeps the `state_dict`, the methods and the signature that trainers look for."""
    members = {
        "__module__": base.__module__,
        # A parametrization or a lazy module edits and replaces the class, for both modules.
        "__class__": property(lambda _: base, _change_class),
        "__reduce_ex__": lambda self, _: (protect, (_original(self),)),
        "__deepcopy__": lambda self, memo: protect(copy.deepcopy(_original(self), memo)),
    }
    for name in "__call__", "forward":
        if inspect.isfunction(method := inspect.getattr_static(base, name, None)):
            members[name] = _protected_function(method)
    return type(base)(base.__name__, (base,), members)  # type: ignore[no-any-return]
