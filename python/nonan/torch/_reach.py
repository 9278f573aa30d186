"""Shows `torch.compile` all that a body can read, although it does not trace the body.

Dynamo traces `describe`, and so guards or takes as an input each value that this reads. That is
each variable, attribute and item which the code within reach has a name for. Inside the compiled
call, `rebuilt` makes a copy of the objects around the compiler's stand-ins. An attribute that was
not read is absent from the copy, so it cannot be stale.
"""

import ctypes
import enum
import functools
import inspect
import sys
import types
import uuid
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from nonan._trace.constant import Constant
from nonan.torch import _internals as internals

#: Their variables are taken to be constant.
_LIBRARIES = {*sys.stdlib_module_names, "ml_dtypes", "nonan", "numba", "numpy", "scipy", "torch"}
_SEQUENCES = (list, tuple, deque, set, frozenset, torch.Size)
_MAPPINGS = (dict, OrderedDict, defaultdict)
_IMMUTABLE = (enum.Enum, np.dtype, torch.dtype, torch.device, range, slice)
_DEEPEST = 24
#: The special methods that make or change an object, or that run without its help.
_UNCALLED = {"__init__", "__new__", "__post_init__", "__setattr__", "__delattr__", "__setstate__"}
_UNCALLED |= {"__init_subclass__", "__repr__", "__dir__", "__getstate__", "__reduce__"}

#: What cannot be an operand in a compiled graph is named by its attribute here.
_KNOWN = types.ModuleType("known")
_KEYS: dict[int, str] = {}

#: A kind, and then what `rebuilt` needs for that kind.
Description = tuple[Any, ...]

#: Dynamo runs such a function as it compiles, and does not trace it.
_constant: Callable[[Callable[..., Any]], Any] = torch.compiler.assume_constant_result


@_constant
def key_of(value: Any) -> str:
    if id(value) not in _KEYS:
        # No other process may have the same, since the compiler's cache is on disk.
        _KEYS[id(value)] = key = f"k{uuid.uuid4().hex}"
        setattr(_KNOWN, key, value)
    return _KEYS[id(value)]


@_constant
def _key_at(address: int) -> Any:
    """Older versions of Dynamo take an instance for a constant only by way of its `id`."""
    return key_of(ctypes.cast(address, ctypes.py_object).value)


def known(key: str) -> Any:
    return getattr(_KNOWN, key)


@_constant
def _is_library(value: Any) -> bool:
    """Of a function, a class or a module."""
    own = value.__globals__ if inspect.isfunction(value) else vars(value)
    home = own.get("__name__", getattr(value, "__module__", ""))
    return str(home).partition(".")[0] in _LIBRARIES


def _names_in(code: types.CodeType) -> set[str]:
    """With its strings, for `getattr`."""
    names = {
        it for it in (*code.co_names, *code.co_consts) if type(it) is str and it.isidentifier()
    }
    return names.union(*(_names_in(it) for it in code.co_consts if isinstance(it, types.CodeType)))


def _members(kind: type, names: set[str]) -> Iterator[tuple[type, str, Any]]:
    """With its bases. Of a descriptor, the function."""
    for owner in kind.__mro__:
        for name, member in vars(owner).items():
            for wrapped in ("fget", "__func__", "func"):
                member = getattr(member, wrapped, member) if hasattr(member, "__get__") else member
            if not name.startswith("__"):
                is_used = name in names
            else:
                is_used = inspect.isfunction(member) and name not in _UNCALLED
                # A module's own would bring in all its parameters, and its hooks.
                is_used = is_used and (owner is not torch.nn.Module or "forward" in names)
            if is_used:
                yield owner, name, member


@_constant
def _with_names_of(value: Any, given: str) -> str:
    """Of a function, or of the methods of a class that these names lead to."""
    names, count = set(given.split()), -1
    while count != len(names):
        count = len(names)
        found = [it[2] for it in _members(value, names)] if isinstance(value, type) else [value]
        names = names.union(*(_names_in(it.__code__) for it in found if inspect.isfunction(it)))
    return " ".join(sorted(names))


@_constant
def _places_in(value: Any, names: str) -> str:
    """The variables of a function, a class or a module, each as `how:owner:name`."""
    places: list[tuple[str, Any, Any]] = []
    if inspect.isfunction(value):
        is_wrapper = value.__globals__.get("__name__") == "nonan.torch._compiler"
        if is_wrapper or not _is_library(value):
            cells = enumerate(value.__closure__ or ())
            places += [("cell", value, at) for at, it in cells if it != types.CellType()]
        if not _is_library(value):
            used = sorted(_names_in(value.__code__).intersection(value.__globals__))
            places += [("global", value, it) for it in used]
            defaults = ("__defaults__", "__kwdefaults__")
            places += [("attribute", value, it) for it in defaults if getattr(value, it)]
            places += [("attribute", value, it) for it in vars(value) if it in names.split()]
        elif inspect.isfunction(inner := getattr(value, "__wrapped__", None)):
            places.append(("function", inner, ""))
    elif isinstance(value, type):
        for owner, name, member in _members(value, set(names.split())):
            if _is_library(owner) or issubclass(owner, enum.Enum):
                continue
            if inspect.isfunction(member):
                places.append(("function", member, ""))
            elif not hasattr(member, "__get__"):
                places.append(("member", owner, name))
    elif not _is_library(value):
        places += [("attribute", value, it) for it in names.split() if it in vars(value)]
    return " ".join(f"{how}:{key_of(owner)}:{name}" for how, owner, name in places)


@functools.cache
def _reader(place: str) -> Any:
    how, key, name = place.split(":")
    function = known(key)
    if how == "member":  # Older versions of Dynamo do not guard a number that a class has.
        members = vars(function)
        return lambda: members[name]
    if how == "global":
        return eval(f"lambda: {name}", function.__globals__)
    code = eval("lambda value: lambda: value", {})(None).__code__
    cell = function.__closure__[int(name)]
    return types.FunctionType(code, function.__globals__, closure=(cell,))


@_constant
def _reader_of(place: str) -> Any:
    """A function that returns the variable. Only so does Dynamo see writes that it has deferred."""
    return key_of(_reader(place))


@_constant
def _has_dict(kind: type) -> bool:
    return bool(kind.__dictoffset__)


@_constant
def _slots_of(kind: type) -> str:
    members = (it for owner in kind.__mro__ for it in vars(owner).items())
    return " ".join(name for name, it in members if inspect.ismemberdescriptor(it))


@_constant
def _is_plain_class(kind: type) -> bool:
    """Whether its instances hold nothing but their attributes."""
    try:
        _blank(kind)
    except TypeError:
        return False
    return kind is not object


def _blank(kind: type) -> Any:
    return kind() if kind is types.SimpleNamespace else object.__new__(kind)


class Reach:
    def __init__(self, names: str) -> None:
        self.names, self.is_whole = names, True
        #: The tensors and the numbers, which are the compiled call's operands.
        self.leaves: list[Any] = []
        #: Each variable that is no part of an instance, with the description of its value.
        self.places: list[tuple[str, Description]] = []
        self._seen: list[str] = []

    def _leaf(self, kind: str, value: Any) -> Description:
        self.leaves.append(value)
        return kind, len(self.leaves) - 1

    def _each(self, values: Any, depth: int) -> tuple[Description, ...]:
        return tuple([self.describe(it, depth + 1) for it in values])

    def describe(self, value: Any, depth: int = 0) -> Description:
        if value is None or value is ... or type(value) in (bool, str, bytes, complex):
            return "constant", value
        if isinstance(value, torch.Tensor) or type(value) in (int, float):
            return self._leaf("leaf", value)
        if isinstance(value, (np.ufunc, Constant)):
            return "known", _key_at(id(value))
        if isinstance(value, _IMMUTABLE):
            return "known", key_of(value)
        if isinstance(value, (np.ndarray, np.generic)):
            return self._leaf("array", torch.as_tensor(value))
        if isinstance(value, (types.FunctionType, type, types.ModuleType)):
            return "known", self._visit(value, depth)
        if depth < _DEEPEST and (found := self._describe_object(value, depth)) is not None:
            return found
        self.is_whole = False
        return "constant", None

    def _describe_object(self, value: Any, depth: int) -> Description | None:
        kind = type(value)
        if kind in _SEQUENCES or (isinstance(value, tuple) and hasattr(kind, "_fields")):
            return "sequence", self._visit(kind, depth), self._each(value, depth)
        if kind in _MAPPINGS:
            return "mapping", self._each(value.keys(), depth), self._each(value.values(), depth)
        if kind is functools.partial:
            return "partial", self._each([value.func, value.args, value.keywords], depth)
        if kind is types.MethodType:
            return "method", self._each([value.__func__, value.__self__], depth)
        if not _is_plain_class(kind):
            is_builtin = callable(value) and not isinstance(
                getattr(value, "__self__", None), (dict, list)
            )
            return ("known", key_of(value)) if is_builtin else None
        key, names = self._visit(kind, depth), self.names.split()
        # Older versions of Dynamo can search a `__dict__`, but not list it.
        held = [it for it in names if it in value.__dict__] if _has_dict(kind) else []
        held += _slots_of(kind).split()
        if isinstance(value, torch.nn.Module):
            held += [*value._parameters.keys(), *value._buffers.keys(), *value._modules.keys()]
            if value._modules and not set(value._modules.keys()).isdisjoint(names):
                self.names = _with_names_of(_calls_forward, self.names)
        used = tuple([it for it in held if it in names and it != "__dict__"])
        return "instance", key, used, self._each([getattr(value, it) for it in used], depth)

    def _visit(self, value: Any, depth: int) -> str:
        """Reads the variables of a function, a class or a module."""
        key: str = key_of(value)
        if key in self._seen:
            return key
        self._seen.append(key)
        if isinstance(value, type):
            internals.guard_identity(value)
        if isinstance(value, type) or not _is_library(value):
            self.names = _with_names_of(value, self.names)
        for place in _places_in(value, self.names).split():
            how, owner_key, name = place.split(":")
            # By way of the value itself, so that another in its place is noticed.
            owner = value if owner_key == key else known(owner_key)
            if how == "function":
                self._visit(owner, depth)
                continue
            if how == "cell":  # Dynamo would otherwise take any closure of the same code for it.
                internals.guard_identity(owner)
            held = getattr(owner, name) if how == "attribute" else known(_reader_of(place))()
            self.places.append((place, self.describe(held, depth + 1)))
        return key


def _calls_forward(module: Any) -> Any:
    return module.forward


def rebuilt(description: Description, leaves: Sequence[Any], as_array: Any) -> Any:
    """`as_array` gives what stands for a NumPy array, from the compiler's tensor."""

    def each(parts: Sequence[Description]) -> list[Any]:
        return [rebuilt(it, leaves, as_array) for it in parts]

    match description:
        case "constant", value:
            return value
        case "leaf", place:
            return leaves[place]
        case "array", place:
            return as_array(leaves[place])
        case "known", key:
            return known(key)
        case "sequence", key, items:
            return getattr(known(key), "_make", known(key))(each(items))
        case "mapping", keys, values:
            return dict(zip(each(keys), each(values), strict=True))
        case "partial", parts:
            function, args, keywords = each(parts)
            return functools.partial(function, *args, **keywords)
        case "method", parts:
            return types.MethodType(*each(parts))
    _, key, names, values = description
    instance = _blank(known(key))
    for name, value in zip(names, each(values), strict=True):
        object.__setattr__(instance, name, value)
    return instance


@contextmanager
def installed(
    places: Sequence[tuple[str, Description]], rebuild: Callable[[Description], Any]
) -> Iterator[None]:
    """Puts the stand-ins in the variables meanwhile, as `torch.func.functional_call` does."""
    with ExitStack() as undo:
        for place, description in places:
            how, key, name = place.split(":")
            owner = known(key)
            if how == "cell":
                owner, name = owner.__closure__[int(name)], "cell_contents"
            if how == "global":
                old, write = owner.__globals__[name], owner.__globals__.__setitem__
            else:
                old, write = getattr(owner, name), functools.partial(setattr, owner)
            if (new := rebuild(description)) is not old:
                undo.callback(write, name, old)
                write(name, new)
        yield
