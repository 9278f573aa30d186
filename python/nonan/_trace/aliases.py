"""Finds the arguments that a body could write to by way of another array.

The recorder compares only a sample of a large argument, since to read all of it twice would take
longer than the formula. That is enough unless the body can get hold of the same memory. So this
looks through what the body refers to, going by the types of objects so that none of their own code
runs. An argument that it finds is hashed whole. So are all, if it cannot see everything.

To search costs more than a middling formula, and to hash more than any. A body that writes does so
on most calls, so the costly checks are made on its first call and then ever more rarely.
"""

import dis
import functools
import gc
import types
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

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
_MOST_OBJECTS = 64
_HIDDEN = [...]
#: With arguments of so many bytes, a search is a small part of a call.
_ALWAYS_SEARCHED = 64 << 20
#: How often each body has been called on large arguments that it was not seen to reach.
_CALLS: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


class Reach:
    """The arrays that one call of a body can get from it, and from its other arguments."""

    def __init__(self, body: Callable[..., Any], others: list[Any], nbytes: int) -> None:
        self._key = _key_of(body)
        self._is_due = _count_call(self._key)
        is_searched = self._is_due or nbytes >= _ALWAYS_SEARCHED
        self._arrays, self._is_whole = _search([body, *others] if is_searched else [])

    def may_write(self, array: Any) -> bool:
        if any(np.may_share_memory(array, it) for it in self._arrays):
            _CALLS.pop(self._key, None)
            return True
        return self._is_due and not self._is_whole


def watched(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs the body, whose trace then notices a change that it makes to an argument."""
    trace = trace_among(args) or trace_among(items_of((args, kwargs)))
    if trace and (large := _large_arrays(trace.values())):
        reach = Reach(body, [*args, *kwargs.values()], sum(it.nbytes for it in large))
        for array in filter(reach.may_write, large):
            trace.watch_whole(array)
    return body(*args, **kwargs)


def with_watch(body: Callable[..., Any], nbytes: int) -> Callable[..., Any]:
    """For plain arguments. It spares `watched` to a call that would not be searched."""
    calls = _CALLS.get(key := _key_of(body), 0)
    if nbytes >= _ALWAYS_SEARCHED or not calls & (calls + 1):
        return functools.partial(watched, body)
    _CALLS[key] = calls + 1
    return body


def _count_call(key: Any) -> bool:
    """Whether it is the first, second, fourth or such a call."""
    calls = _CALLS[key] = _CALLS.get(key, 0) + 1
    return calls.bit_count() == 1


def _key_of(body: Any) -> Any:
    """Something that lasts between calls, and that compares by its identity."""
    kind = type(body)
    if kind is types.FunctionType or kind is functools.partial:
        return body
    if kind is types.MethodType:
        return _key_of(body.__func__)
    call = type.__getattribute__(kind, "__call__")
    return call if type(call) is types.FunctionType else _key_of


def _large_arrays(leaves: list[Any]) -> list[Any]:
    leaves += [part for it in leaves if type(it) is Opaque for part in (it.values, it.missing)]
    return [it for it in leaves if isinstance(it, np.ndarray) and it.nbytes > SAMPLE_BYTES]


def _search(values: list[Any]) -> tuple[list[Any], bool]:
    """The arrays that they lead to, and whether there can be no others."""
    seen, arrays, is_whole = {id(object), id(type)}, list[Any](), True
    for value in values:
        if id(kind := type(value)) in _INERT or id(value) in seen:
            continue
        if len(seen) > _MOST_OBJECTS:
            return arrays, False
        seen.add(id(value))
        if issubclass(kind, np.ndarray):
            arrays.append(np.asarray(value))
        is_long = id(kind) in _CONTAINERS and len(value) > _MOST_OBJECTS
        if is_long or (parts := _parts(value)) is _HIDDEN:
            is_whole = False
        else:
            values += parts
    return arrays, is_whole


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
    """What its variables and defaults hold now."""
    if (names := _globals_of(function.__code__)) is None:
        return _HIDDEN
    variables, found = function.__globals__, []
    for name in names:
        if type(it := variables.get(name)) is not types.ModuleType:
            found.append(it)
        elif not _is_of_library(it):
            found += (vars(it).get(attribute, it) for attribute in names[name])
    others = function.__defaults__, function.__kwdefaults__, vars(function)
    return [*found, *gc.get_referents(*function.__closure__ or ()), *filter(None, others)]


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
