"""Keeps what is worked out from graphs in the cache of executables, which is bounded in bytes."""

import sys
from collections.abc import Callable, Hashable
from functools import wraps
from typing import TypeVar, TypeVarTuple

from nonan._ir.graph import Graph
from nonan._nonan import Cache

Args = TypeVarTuple("Args")
R = TypeVar("R")


def _nbytes(value: object) -> int:
    if isinstance(value, Graph):
        return value.nbytes
    parts = value if isinstance(value, tuple | list) else ()
    return sys.getsizeof(value) + sum(map(_nbytes, parts))


def memoized(derive: Callable[[*Args], R]) -> Callable[[*Args], R]:
    """For a function whose arguments can be hashed."""

    @wraps(derive)
    def known(*args: *Args) -> R:
        key = [hash(args) & sys.maxsize]
        found: tuple[Hashable, R] | None = Cache.get_derived(derive, key)
        if found is None or found[0] != args:
            found = args, derive(*args)
            Cache.keep_derived(derive, key, found, _nbytes(found))
        return found[1]

    return known
