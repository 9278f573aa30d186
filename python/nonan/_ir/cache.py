"""Keeps what is worked out from graphs in the cache of executables, which is bounded in bytes."""

import sys
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, cast

from nonan._ir.graph import Graph
from nonan._nonan import Cache

Function = TypeVar("Function", bound=Callable[..., Any])


def _nbytes(value: object) -> int:
    if isinstance(value, Graph):
        return value.nbytes
    parts = value if isinstance(value, tuple | list) else ()
    return sys.getsizeof(value) + sum(map(_nbytes, parts))


def memoized(derive: Function) -> Function:
    """For a function whose arguments can be hashed, and are given by position."""

    @wraps(derive)
    def known(*args: Hashable) -> Any:
        key = [hash(args) & sys.maxsize]
        found: tuple[Hashable, Any] | None = Cache.get_derived(derive, key)
        if found is None or found[0] != args:
            found = args, derive(*args)
            Cache.keep_derived(derive, key, found, _nbytes(found))
        return found[1]

    return cast(Function, known)
