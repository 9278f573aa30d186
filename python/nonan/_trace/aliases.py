"""Finds the arguments that a body could write to by way of another array.

The recorder compares only a sample of a large argument, since to read all of it twice would take
longer than the formula. That is enough unless the body can get hold of the same memory. So this
looks through what the body refers to, and has an argument hashed whole unless that rules it out.
"""

import dis
import functools
import gc
import sys
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nonan._nonan import SAMPLE_BYTES
from nonan._trace.call import trace_among
from nonan._trace.pytrees import items_of
from nonan._trace.traced import Traced

#: Their modules, functions and classes keep no array of the caller's.
_LIBRARIES = {"_operator", "abc", "builtins", "functools", "math", "ml_dtypes", "nonan", "numpy"}
_LIBRARIES |= {"operator", "pandas", "scipy", "types", "xarray"}
_INERT = Traced, float, int, str, complex, bytes, np.number, np.bool_, np.dtype, np.ufunc
#: With these a body can reach anything.
_UNBOUNDED = {"__import__", "eval", "exec", "globals"}
#: To look at an object takes about as long as to hash so many bytes twice.
_BYTES_AN_OBJECT = 8 << 10
_MOST_OBJECTS = 256
_SELF_CONTAINED: WeakKeyDictionary[FunctionType | type, bool] = WeakKeyDictionary()


class Reach:
    """The arrays that code can get from some values. It looks no longer than hashing would take."""

    def __init__(self, values: list[Any], nbytes: int = sys.maxsize) -> None:
        found = _reach(values, min(nbytes // _BYTES_AN_OBJECT, _MOST_OBJECTS))
        self._arrays = found and [it for it in found if isinstance(it, np.ndarray)]

    def may_write(self, array: Any) -> bool:
        return self._arrays is None or any(np.may_share_memory(array, it) for it in self._arrays)


def watched(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs the body, whose trace then notices each write that it makes to an argument."""
    trace = trace_among(args) or trace_among(items_of((args, kwargs)))
    if trace and (large := list(filter(_is_large, trace.values()))):
        reach = Reach([body, *args, *kwargs.values()], sum(it.nbytes for it in large))
        for array in filter(reach.may_write, large):
            trace.watch_whole(array)
    return body(*args, **kwargs)


def with_watch(body: Callable[..., Any]) -> Callable[..., Any]:
    """For plain arguments, with which some bodies need no search."""
    is_safe = type(body) is FunctionType and _is_self_contained(body)
    return body if is_safe else functools.partial(watched, body)


def _is_large(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.nbytes > SAMPLE_BYTES


def _is_self_contained(code: FunctionType | type) -> bool:
    """Whether it refers only to numbers, to the libraries, and to other such code."""
    if (known := _SELF_CONTAINED.get(code)) is None:
        _SELF_CONTAINED[code] = False  # It may refer to itself.
        parts = () if _is_of_library(code) else _parts(code)
        known = _SELF_CONTAINED[code] = parts is not None and all(map(_is_inert, parts))
    return known


def _is_inert(value: Any) -> bool:
    if isinstance(value, _INERT):
        return True
    if (kind := type(value)) is FunctionType or kind is type:
        return _is_self_contained(value)
    if kind is tuple:
        return len(value) <= _MOST_OBJECTS and all(map(_is_inert, value))
    if kind is MethodType or not (callable(value) or kind is ModuleType):
        return False
    if kind.__module__.startswith("nonan") and hasattr(value, "__wrapped__"):
        return _is_inert(value.__wrapped__)
    return _is_of_library(value)


def _reach(values: list[Any], most: int) -> list[Any] | None:
    """All that those lead to and that is not inert, or None if that is too much or is hidden."""
    found: dict[int, Any] = {}
    for value in values:
        if value is None or id(value) in found or _is_inert(value):
            continue
        found[id(value)] = value
        is_long = type(value) in (dict, list, set, tuple) and len(value) > most
        if is_long or len(found) > most or (parts := _parts(value)) is None:
            return None
        values += parts
    return list(found.values())


def _is_of_library(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in _LIBRARIES
    home = getattr(value, "__module__", None) if callable(value) else None
    if not isinstance(home, str) or home.partition(".")[0] not in _LIBRARIES:
        return False
    # Unlike a closure or a bound method, it is found there by its name.
    name = getattr(value, "__name__", "")
    return isinstance(value, type) or getattr(sys.modules.get(home), name, None) is value


def _parts(value: Any) -> Iterable[Any] | None:
    """What a body can get from it, or None if that is not known."""
    if isinstance(value, FunctionType):
        return _referred_to(value)
    if isinstance(value, type):
        members = (it for name, it in vars(value).items() if callable(it) or name[:2] != "__")
        return [*value.__bases__, *members]
    if isinstance(value, np.ndarray):
        return None if value.dtype.hasobject else [value.base, *gc.get_referents(value)]
    # An object that the collector cannot look into may hold a pointer.
    is_open = type(value) in (dict, tuple) or gc.is_tracked(value)
    return gc.get_referents(value) if is_open and not isinstance(value, ModuleType) else None


def _referred_to(function: FunctionType) -> list[Any] | None:
    names, variables = _names(function.__code__), function.__globals__
    if not _UNBOUNDED.isdisjoint(names):
        return None
    found = [variables[it] for it in names if it in variables]
    found += gc.get_referents(*function.__closure__ or ())
    found += filter(None, (function.__defaults__, function.__kwdefaults__, vars(function)))
    modules = [it for it in found if isinstance(it, ModuleType)]
    for module in (it for it in modules if not _is_of_library(it)):
        found += (vars(module)[it] for it in names if it in vars(module))
    return [it for it in found if all(it is not module for module in modules)]


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> frozenset[str]:
    """Of its global variables and attributes, with those of the functions within it."""
    names = set(code.co_names)
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        names.add("__import__")
    return frozenset(names).union(*(_names(it) for it in code.co_consts if type(it) is CodeType))
