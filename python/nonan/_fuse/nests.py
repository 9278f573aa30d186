"""Tuples, lists, dicts and other containers, in which arguments and results may be nested."""

import array
import copy
from collections import UserDict, UserList, UserString, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

#: A copy of one of these has items of its own.
_COPYABLE = (dict, list, deque, UserDict, UserList)
#: Sequences that cannot hold an array.
_FLAT = (str, bytes, bytearray, memoryview, range, array.array, UserString)
_NUMBERS = (int, float, complex, np.generic)


def is_nest(value: object) -> bool:
    return isinstance(value, Mapping | Sequence) and not isinstance(value, _FLAT)


def can_be_rebuilt(value: object) -> bool:
    return isinstance(value, (tuple, *_COPYABLE))


def is_list_of_numbers(value: object) -> bool:
    """Or of lists of them, however empty. Tuples stay tuples, as they are often axes."""
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    return isinstance(value, list) and not isinstance(first, tuple) and _has_only_numbers(value)


def _has_only_numbers(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    if all(issubclass(kind, list | tuple) for kind in kinds):
        return all(map(_has_only_numbers, items))
    return all(issubclass(kind, _NUMBERS) and not issubclass(kind, str | bytes) for kind in kinds)


def map_items(nest: Any, function: Callable[[Any], Any]) -> Any:
    """A like container with `function` applied to each item; `nest` itself if none changes."""
    is_mapping = isinstance(nest, Mapping)
    old = list(nest.values() if is_mapping else nest)
    new = list(map(function, old))
    if all(after is before for after, before in zip(new, old, strict=True)):
        return nest
    if isinstance(nest, tuple):
        return getattr(type(nest), "_make", type(nest))(new)
    items = dict(zip(nest, new, strict=True)) if is_mapping else new
    if type(nest) in (dict, list):
        return items
    if can_be_rebuilt(nest):
        try:
            rebuilt = copy.copy(nest)
            for key in nest if is_mapping else range(len(new)):
                rebuilt[key] = items[key]
        except TypeError:  # a frozen subclass
            pass
        else:
            return rebuilt
    return (_MappingStandIn if is_mapping else _SequenceStandIn)(nest, items)


class _StandIn:
    """A container that cannot be rebuilt, with other items. Its other attributes are its own."""

    def __init__(self, original: object, items: Any) -> None:
        self._original, self._items = original, items

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        yield from self._items

    def __len__(self) -> int:
        return len(self._items)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


class _MappingStandIn(_StandIn, Mapping[Any, Any]):
    pass


class _SequenceStandIn(_StandIn, Sequence[Any]):
    pass
