"""Finds the arguments that a body could write to by way of another array.

The recorder does not compare a large argument, since to read it again would take longer than the
formula. That is safe unless the body can get hold of the same memory. So this looks through what
the body refers to, going by the types of objects so that none of their own code runs. An argument
that it finds is hashed. So are all, if it cannot see everything.
"""

import collections
import dis
import functools
import gc
import re
import types
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from nonan._array.operands import Opaque
from nonan._nonan import SMALL_BYTES, still_hold
from nonan._trace.call import trace_among
from nonan._trace.pytrees import items_of
from nonan._trace.traced import Traced
from nonan._trace.watch import is_mapped_or_frozen

Body = Callable[..., Any]

#: Their modules, functions and classes keep no array of the caller's.
_LIBRARIES = {"_operator", "abc", "builtins", "collections", "dataclasses", "enum", "functools"}
_LIBRARIES |= {"itertools", "logging", "math", "ml_dtypes", "nonan", "numba", "numpy", "operator"}
_LIBRARIES |= {"pandas", "pathlib", "reprlib", "scipy", "time", "types", "typing", "warnings"}
_LIBRARIES |= {"xarray"}
#: Nor do the objects of these classes, which lead on to much of their libraries.
_TOOLS = {("logging", "Logger"), ("logging", "RootLogger"), ("numba", "DUFunc")}
_TOOLS |= {("numpy", "Generator"), ("numpy", "RandomState"), ("numpy", "finfo")}
_TOOLS |= {("collections", "_tuplegetter"), ("_collections", "_tuplegetter")}
#: The identities of the types that lead nowhere. A class may have its own way to compare.
_INERT = {*map(id, (Traced, bool, bytes, complex, float, int, str, type(None), *np.ScalarType))}
_INERT -= {id(memoryview), id(np.object_), id(np.void)}
_INERT |= {id(types.GetSetDescriptorType), id(types.MemberDescriptorType)}
_INERT |= {*map(id, (range, re.Pattern, types.EllipsisType, types.WrapperDescriptorType))}
#: The collector sees all that these hold, as it does for a class that is written in Python.
_CONTAINERS = {*map(id, (dict, frozenset, list, set, tuple))}
_CONTAINERS |= {*map(id, (collections.defaultdict, collections.deque, collections.OrderedDict))}
_OPEN = {*map(id, (classmethod, functools.partial, object, property, staticmethod)), *_CONTAINERS}
_OPEN |= {id(slice), id(types.CellType), id(types.MethodType), id(types.SimpleNamespace)}
#: What a class notes about its fields. Their defaults are also members of the class.
_NOTES = {"__annotations__", "__dataclass_fields__", "__dataclass_params__", "__orig_bases__"}
_NOTES |= {"__annotate__", "__annotate_func__", "__annotations_cache__"}
#: The flag of a type that is written in C.
_IMMUTABLE = 1 << 8
#: With these a body can reach anything.
_UNBOUNDED = {"__import__", "eval", "exec", "globals"}
#: A search gives up where it would take longer than the hashes that it may save.
_FEWEST_OBJECTS, _BYTES_PER_OBJECT = 64, 16 << 10
_HIDDEN = [...]


class Reach:
    """The arrays that a body can get hold of, from itself and from its other arguments."""

    def __init__(self, values: list[Any], nbytes: int = 0) -> None:
        self._room = _FEWEST_OBJECTS + nbytes // _BYTES_PER_OBJECT
        self._arrays: list[Any] = []
        #: All that the search has read: what some objects hold, and some variables.
        self._holders: list[Any] = []
        self._held: list[Any] = []
        self._variables: list[Any] = []
        self._is_whole = self._search(values)

    def may_write(self, array: Any) -> bool:
        return not self._is_whole or any(np.may_share_memory(array, it) for it in self._arrays)

    def is_empty(self) -> bool:
        return self._is_whole and not self._arrays

    def validator(self) -> Callable[[], bool]:
        """Tells whether another search would read the same, at a small part of its cost."""
        return functools.partial(
            still_hold, *map(tuple, (self._holders, self._held, self._variables))
        )

    def _search(self, values: list[Any]) -> bool:
        """Whether it saw everything."""
        seen = {id(object), id(type)}
        for value in values:
            if id(kind := type(value)) in _INERT or id(value) in seen:
                continue
            seen.add(id(value))
            is_long = id(kind) in _CONTAINERS and len(value) > 8 * self._room
            if len(seen) > self._room or is_long or (parts := self._parts(value)) is _HIDDEN:
                return False
            values += parts
        return True

    def _open(self, *holders: Any) -> list[Any]:
        held = gc.get_referents(*holders)
        self._holders += holders
        self._held += held
        return held

    def _members(self, members: dict[str, Any]) -> list[Any]:
        self._open(members)
        return [it for name, it in members.items() if name not in _NOTES]

    def _look_up(self, scope: dict[str, Any], name: str) -> Any:
        self._variables += scope, name, (value := dict.get(scope, name))
        return value

    def _parts(self, value: Any) -> Iterable[Any]:
        if id(kind := type(value)) in _OPEN:
            return self._open(value)
        if kind is types.FunctionType:
            is_own = _home(value.__globals__.get("__name__")) in _LIBRARIES
            return self._open(*value.__closure__ or ()) if is_own else self._held_by(value)
        if _is_of_library(value):
            return ()
        if issubclass(kind, type):
            (members,) = gc.get_referents(type.__getattribute__(value, "__dict__"))
            self._open(value)
            return [kind, *type.__getattribute__(value, "__bases__"), *self._members(members)]
        if issubclass(kind, np.ndarray):
            self._arrays.append(array := np.asarray(value))
            return _HIDDEN if array.dtype.hasobject else [array.base, *self._open(value)]
        home = _home(type.__dict__["__module__"].__get__(kind))
        if (home, type.__dict__["__name__"].__get__(kind)) in _TOOLS:
            return ()
        bases = type.__getattribute__(kind, "__mro__")
        if not all(id(it) in _OPEN or id(it) in _INERT or _is_in_python(it) for it in bases):
            return _HIDDEN
        if home == "nonan" and "__wrapped__" in getattr(value, "__dict__", ()):
            return self._members(vars(value))
        return self._open(value)

    def _held_by(self, function: types.FunctionType) -> list[Any]:
        """What its variables and defaults hold now."""
        if (names := _globals_of(function.__code__)) is None:
            return _HIDDEN
        found = [function.__defaults__, function.__kwdefaults__, vars(function)]
        self._open(function)
        for name, attributes in names.items():
            if type(it := self._look_up(function.__globals__, name)) is not types.ModuleType:
                found.append(it)
            elif not _is_of_library(it):
                if not attributes <= vars(it).keys():
                    return _HIDDEN
                found += (self._look_up(vars(it), attribute) for attribute in attributes)
        return found + self._open(*function.__closure__ or ())


def watched(body: Body, /, *args: Any, **kwargs: Any) -> Any:
    """Runs the body, whose trace then notices a change that it makes to an argument."""
    _watch(body, args, kwargs)
    return body(*args, **kwargs)


class Watcher:
    """Watches the calls of one body on plain arguments, and searches it again when it changes."""

    __slots__ = ("_body", "_is_current")

    def __init__(self, body: Body) -> None:
        self._body = body
        self._is_current: Callable[[], bool] | None = None

    def body(self) -> Body:
        """What to run."""
        return self._body if (is_current := self._is_current) and is_current() else self._searched

    def _searched(self, /, *args: Any, **kwargs: Any) -> Any:
        reach = _watch(self._body, args, kwargs)
        # Any other would keep arrays alive.
        self._is_current = reach.validator() if reach and reach.is_empty() else None
        return self._body(*args, **kwargs)


def _watch(body: Body, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Reach | None:
    trace = trace_among(args) or trace_among(items_of((args, kwargs)))
    if not trace or not (arrays := _unwatched(trace.values())):
        return None
    reach = Reach([body, *args, *kwargs.values()], sum(it.nbytes for _, it in arrays))
    for leaf, array in arrays:
        if reach.may_write(array) and not is_mapped_or_frozen(array):
            trace.watch_whole(leaf, array)
    return reach


def _unwatched(leaves: list[Any]) -> list[tuple[int, Any]]:
    """The arrays that the recorder does not compare by itself, each with the place of its leaf."""
    return [
        (place, it)
        for place, leaf in enumerate(leaves)
        for it in ((leaf.values, leaf.missing) if type(leaf) is Opaque else [leaf])
        if isinstance(it, np.ndarray) and (it is not leaf or it.nbytes > SMALL_BYTES)
    ]


def _home(name: object) -> object:
    return name.partition(".")[0] if type(name) is str else None


def _is_in_python(kind: type) -> bool:
    return not type.__getattribute__(kind, "__flags__") & _IMMUTABLE


def _is_of_library(value: Any) -> bool:
    kind = type(value)
    if kind is types.ModuleType:
        return _home(vars(value).get("__name__")) in _LIBRARIES
    if kind is np.ufunc:  # That of `np.frompyfunc` calls back.
        return not value.__name__.endswith("(vectorized)")
    if kind is types.BuiltinFunctionType:
        owner = value.__self__
        return issubclass(type(owner), type | types.ModuleType) and _is_of_library(owner)
    if issubclass(kind, type):
        home = type.__getattribute__(value, "__dict__").get("__module__")
        return not _is_in_python(value) or _home(home) in _LIBRARIES
    return issubclass(kind, np.dtype) or kind is type(np.sum)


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
