"""Tuples, lists, dicts and other containers, in which arguments and results may be nested."""

import array
import copy
from collections import ChainMap, UserDict, UserList, UserString, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType
from typing import Any

import numpy as np

_REBUILT = (tuple, dict, list, deque, UserDict, UserList, ChainMap, MappingProxyType)
#: Sequences that cannot hold an array.
_FLAT = (str, bytes, bytearray, memoryview, range, array.array, UserString)
_MOST_AXES = 64
_NUMBERS = (int, float, complex, np.generic)


def is_pytree(value: object) -> bool:
    return isinstance(value, Mapping | Sequence) and not isinstance(value, _FLAT)


def can_be_rebuilt(value: object) -> bool:
    return issubclass(type(value), _REBUILT)


def is_list_of_numbers(value: object) -> bool:
    """Or of lists of them. Tuples stay, as they are often axes; and `[]`, often one of arrays."""
    first, depth = value, 0
    while isinstance(first, list) and first:
        first, depth = first[0], depth + 1
        if depth > _MOST_AXES:
            raise ValueError(f"a list contains itself, or is nested more than {_MOST_AXES} deep")
    is_list = isinstance(value, list) and first is not value and not isinstance(first, tuple)
    return is_list and _has_only_numbers(value)


def _has_only_numbers(items: Any) -> bool:
    kinds = set(map(type, items))
    if all(issubclass(kind, list | tuple) for kind in kinds):
        return all(map(_has_only_numbers, items))
    return all(issubclass(kind, _NUMBERS) and not issubclass(kind, str | bytes) for kind in kinds)


def map_items(tree: Any, function: Callable[[Any], Any]) -> Any:
    """A like container with `function` applied to each item; `tree` itself if none changes."""
    is_mapping = isinstance(tree, Mapping)
    old = list(children_of(tree))
    new = list(map(function, old))
    if all(after is before for after, before in zip(new, old, strict=True)):
        return tree
    items = dict(zip(tree, new, strict=True)) if is_mapping else new
    if type(tree) in (tuple, dict, list, MappingProxyType):
        return type(tree)(items)
    if isinstance(tree, tuple):
        rebuilt: Any = tuple.__new__(type(tree), new)
        getattr(rebuilt, "__dict__", {}).update(getattr(tree, "__dict__", {}))
        return rebuilt
    try:
        rebuilt = copy.copy(tree)
        for key in tree if is_mapping else range(len(new)):
            rebuilt[key] = items[key]
    except TypeError:  # a frozen subclass
        return items
    if getattr(tree, "__dict__", None) is tree:
        rebuilt.__dict__ = rebuilt
    return rebuilt


def map_nested(value: Any, function: Callable[[Any], Any]) -> Any:
    """`function` applied to whatever is not a container, however deep."""
    if can_be_rebuilt(value):
        return map_items(value, lambda item: map_nested(item, function))
    return function(value)


def items_of(value: Any) -> list[Any]:
    """What `map_nested` would apply its function to."""
    if not can_be_rebuilt(value):
        return [value]
    return [item for inner in children_of(value) for item in items_of(inner)]


def children_of(tree: Any) -> Iterable[Any]:
    return tree.values() if isinstance(tree, Mapping) else tree


class _StandIn:
    """Is another container, but that `function` is applied to each item that is read."""

    def __init__(self, original: Any, function: Callable[[Any], Any]) -> None:
        vars(self).update(_original=original, _function=function)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)

    def __getitem__(self, key: Any) -> Any:
        return self._function(self._original[key])

    def __iter__(self) -> Iterator[Any]:
        is_mapping = isinstance(self._original, Mapping)
        return iter(self._original) if is_mapping else map(self._function, self._original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._original, name, value)


#: The special methods that a stand-in does not take from its original.
_OWN = {*vars(_StandIn), "__new__", "__del__", "__getattribute__", "__init_subclass__"}
_OWN |= {"__subclasshook__", "__class_getitem__"}


@lru_cache(maxsize=64)
def _stand_in_class(kind: type) -> type:
    def forwarding(name: str) -> Callable[..., Any]:
        return lambda self, /, *args, **kwargs: getattr(self._original, name)(*args, **kwargs)

    special = (it for it in dir(kind) if it.startswith("__") and callable(getattr(kind, it, None)))
    methods = {name: forwarding(name) for name in special if name not in _OWN}
    if issubclass(kind, Mapping):
        methods |= {name: getattr(Mapping, name) for name in ("get", "items", "values")}
    return type(kind.__name__, (_StandIn,), methods)


def stand_in_for(tree: Any, function: Callable[[Any], Any]) -> Any:
    """For a container that cannot be rebuilt. It may be lazy, so no item is read ahead."""
    return _stand_in_class(tree.__class__)(tree, function)
