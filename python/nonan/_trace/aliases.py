"""Finds the arguments that a body could write to by way of another array.

The recorder compares only a sample of a large argument, since to read all of it twice would take
longer than the formula. That is enough unless the body can get hold of the same memory. So this
looks through what the body refers to, and has an argument hashed whole unless that rules it out.
It goes by the types of objects, so that none of their own code runs.
"""

import dis
import functools
import gc
import sys
import types
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np

import nonan
from nonan._array.operands import Opaque
from nonan._nonan import SAMPLE_BYTES
from nonan._trace.call import trace_among
from nonan._trace.pytrees import items_of
from nonan._trace.traced import Traced

#: Their modules, functions and classes keep no array of the caller's.
_LIBRARIES = {"_operator", "abc", "builtins", "functools", "math", "ml_dtypes", "nonan", "numpy"}
_LIBRARIES |= {"operator", "pandas", "scipy", "types", "typing", "xarray"}
#: The identities of the types that lead nowhere. A class may have its own way to compare.
_INERT = {*map(id, (Traced, bool, bytes, complex, float, int, str, type(None), *np.ScalarType))}
_INERT -= {id(memoryview), id(np.object_), id(np.void)}
_INERT |= {id(types.GetSetDescriptorType), id(types.MemberDescriptorType)}
#: The collector sees all that these hold, as it does for a class that is written in Python.
_CONTAINERS = {*map(id, (dict, frozenset, list, set, tuple))}
_OPEN = {*map(id, (classmethod, functools.partial, object, property, staticmethod)), *_CONTAINERS}
_OPEN |= {id(types.CellType), id(types.MethodType), id(types.SimpleNamespace)}
#: The flag of a type that is written in C.
_IMMUTABLE = 1 << 8
#: With these a body can reach anything.
_UNBOUNDED = {"__import__", "eval", "exec", "globals"}
#: To look at an object takes about as long as to hash so many bytes twice.
_BYTES_AN_OBJECT = 32 << 10
#: A search that may look at fewer objects would seldom finish.
_LEAST_OBJECTS, _MOST_OBJECTS = 8, 256
_HIDDEN = [...]


class Reach:
    """The arrays that code can get from some values. It looks no longer than hashing would take."""

    def __init__(self, values: list[Any], nbytes: int = sys.maxsize) -> None:
        most = min(nbytes // _BYTES_AN_OBJECT, _MOST_OBJECTS)
        self._arrays = _arrays_behind(values, most) if most >= _LEAST_OBJECTS else None

    def may_write(self, array: Any) -> bool:
        return self._arrays is None or any(np.may_share_memory(array, it) for it in self._arrays)


def watched(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs the body, whose trace then notices a change that it makes to an argument."""
    trace = trace_among(args) or trace_among(items_of((args, kwargs)))
    if trace and (large := _large_arrays(trace.values())):
        reach = Reach([body, *args, *kwargs.values()], sum(it.nbytes for it in large))
        for array in filter(reach.may_write, large):
            trace.watch_whole(array)
    return body(*args, **kwargs)


def with_watch(body: Callable[..., Any]) -> Callable[..., Any]:
    """For plain arguments. Most bodies refer only to numbers and libraries, and need no search."""
    if type(body) is types.FunctionType and not _held_by(body):
        return body
    return functools.partial(watched, body)


def _large_arrays(leaves: list[Any]) -> list[Any]:
    leaves += [part for it in leaves if type(it) is Opaque for part in (it.values, it.missing)]
    return [it for it in leaves if isinstance(it, np.ndarray) and it.nbytes > SAMPLE_BYTES]


def _arrays_behind(values: list[Any], most: int) -> list[Any] | None:
    """None if there are more objects than that, or one hides what it holds."""
    seen, arrays = {id(object), id(type)}, []
    for value in values:
        if id(kind := type(value)) in _INERT or id(value) in seen:
            continue
        seen.add(id(value))
        is_long = id(kind) in _CONTAINERS and len(value) > most
        if is_long or len(seen) > most or (parts := _parts(value)) is _HIDDEN:
            return None
        if issubclass(kind, np.ndarray):
            arrays.append(np.asarray(value))
        values += parts
    return arrays


def _parts(value: Any) -> Iterable[Any]:
    if id(kind := type(value)) in _OPEN:
        return gc.get_referents(value)
    if kind is types.FunctionType:
        is_own = _home(value.__globals__.get("__name__")) in _LIBRARIES
        return gc.get_referents(*value.__closure__ or ()) if is_own else _held_by(value)
    if _is_of_library(value):
        return ()
    if issubclass(kind, type):
        members = type.__getattribute__(value, "__dict__").items()
        kept = (it for name, it in members if name != "__annotations__")
        return [kind, *type.__getattribute__(value, "__bases__"), *kept]
    if issubclass(kind, np.ndarray):
        array = np.asarray(value)
        return _HIDDEN if array.dtype.hasobject else [array.base, *gc.get_referents(value)]
    bases = type.__getattribute__(kind, "__mro__")
    if not all(id(it) in _OPEN or not it.__flags__ & _IMMUTABLE for it in bases):
        return _HIDDEN
    is_fused = _home(type.__getattribute__(kind, "__dict__").get("__module__")) == "nonan"
    if is_fused and "__wrapped__" in getattr(value, "__dict__", ()):
        return [value.__wrapped__]
    return gc.get_referents(value)


def _home(name: object) -> object:
    return name.partition(".")[0] if type(name) is str else None


def _is_of_library(value: Any) -> bool:
    kind = type(value)
    if kind is types.ModuleType:
        return _home(vars(value).get("__name__")) in _LIBRARIES
    if kind is np.ufunc:  # That of `np.frompyfunc` calls back.
        return not value.__name__.endswith("(vectorized)")
    if kind is types.BuiltinFunctionType:
        return type(value.__self__) is types.ModuleType and _is_of_library(value.__self__)
    if issubclass(kind, type):
        is_in_c = type.__getattribute__(value, "__flags__") & _IMMUTABLE
        home = type.__getattribute__(value, "__dict__").get("__module__")
        return bool(is_in_c) or _home(home) in _LIBRARIES
    return issubclass(kind, np.dtype) or kind is type(np.sum)


def _held_by(function: types.FunctionType) -> list[Any]:
    """What its variables and defaults hold now, but for numbers and the libraries' modules."""
    if (names := _globals_of(function.__code__)) is None:
        return _HIDDEN
    variables, found = function.__globals__, []
    for name in names:
        if (it := variables.get(name)) is np or it is nonan or it is None:
            continue
        if type(it) is not types.ModuleType:
            found.append(it)
        elif not _is_of_library(it):
            found += (vars(it).get(attribute, it) for attribute in names[name])
    if cells := function.__closure__:
        found += gc.get_referents(*cells)
    if function.__defaults__ or function.__kwdefaults__ or function.__dict__:
        found += function.__defaults__ or ()
        found += filter(None, (function.__kwdefaults__, function.__dict__))
    return found and [it for it in found if id(type(it)) not in _INERT]


@functools.lru_cache(maxsize=1024)
def _globals_of(code: types.CodeType) -> dict[str, set[str]] | None:
    """Each name that it loads, with the attributes that it takes at once, or "" for another use."""
    names: dict[str, set[str]] = {}
    codes = [code]
    for each in codes:
        codes += (it for it in each.co_consts if type(it) is types.CodeType)
        for this, after in pairwise(dis.get_instructions(each)):
            if this.opname == "IMPORT_NAME" and _home(this.argval) not in _LIBRARIES:
                return None
            if this.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                is_taken = after.opname in ("LOAD_ATTR", "LOAD_METHOD")
                names.setdefault(this.argval, set()).add(after.argval if is_taken else "")
    return names if _UNBOUNDED.isdisjoint(names) else None
