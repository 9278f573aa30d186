"""Finds the adapter in `nonan._interop` for a call's operands, and loads it on first use."""

import importlib
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from nonan._array.operands import refuse_for_ufunc

#: By the name of an adapter, the module that has its classes, and their names.
_CLASSES = {
    "xarray.adapter": ("xarray", "DataArray", "Dataset"),
    "pandas.adapter": ("pandas", "Series", "DataFrame"),
    "polars.statistics": ("polars", "Series", "Expr"),
    "masked": ("numpy.ma", "MaskedArray"),
    "deferred": ("nonan._interop.deferred", "Deferred"),
    "dask.adapter": ("dask.array", "Array"),
}
#: A DataArray may hold the others.
_MIXING = {"xarray.adapter", "deferred", "dask.adapter"}
#: The libraries that would hand a ufunc NaN in place of what is missing.
_FILL_IN_NAN = {"xarray": "xarray.adapter", "pandas": "pandas.adapter", "polars": "polars.ufuncs"}


def adapter_for(operands: Sequence[Any], taker: str) -> ModuleType | None:
    """Raises TypeError for containers that do not mix."""
    return _adapter(frozenset(map(type, operands)), taker)


def is_lazy(operand: Any) -> bool:
    return isinstance(operand, getattr(sys.modules.get("dask.array"), "Array", ()))


def adapter_of_key(keys: Sequence[Any]) -> ModuleType | None:
    """For operands that need none. Only lazy codes bring theirs."""
    return _imported("dask.adapter") if any(map(is_lazy, keys)) else None


@lru_cache(maxsize=256)
def _adapter(kinds: frozenset[type], taker: str) -> ModuleType | None:
    seen: dict[str, str] = {}
    for adapter, (module, *names) in _CLASSES.items():
        for name in names:
            wanted = getattr(sys.modules.get(module), name, ())
            if any(issubclass(kind, wanted) for kind in kinds):
                seen[adapter] = f"a {module} {name}"
    if len(seen) > 1 and not seen.keys() <= _MIXING:
        raise TypeError(f"{taker} cannot mix {' with '.join(seen.values())}; convert one of them")
    return _imported(next(iter(seen))) if seen else None


def repeated_on_series(spec: Any, axis: Any, operands: Sequence[Any], extra: Sequence[Any]) -> Any:
    """The result by pandas' fast path, or None. A small statistic takes less than its dispatch."""
    if type(operands[0]) is not getattr(sys.modules.get("pandas"), "Series", None):
        return None
    return _imported("pandas.adapter").repeat(spec, axis, operands, extra)


@cache
def _imported(adapter: str) -> ModuleType:
    return importlib.import_module(f"nonan._interop.{adapter}")


def apply_ufunc(ufunc: np.ufunc, /, *args: Any, **options: Any) -> Any:
    for operand in args[: ufunc.nin]:
        if not hasattr(operand, "__array_ufunc__"):
            refuse_for_ufunc(ufunc.__name__, operand)
    adapter = _adapter_of_ufunc(frozenset(map(type, args)), ufunc.__name__)
    if adapter is None or len(args) < ufunc.nin:
        return NotImplemented
    return adapter.apply_ufunc(ufunc, args, options)


@lru_cache(maxsize=256)
def _adapter_of_ufunc(kinds: frozenset[type], taker: str) -> ModuleType | None:
    libraries = set(map(_library_of, kinds)) - {None}
    if libraries == {"pandas", "polars"}:
        raise TypeError(f"{taker} cannot mix pandas with polars; convert one of them")
    if libraries == {"pandas", "xarray"} and any(hasattr(it, "to_xarray") for it in kinds):
        raise TypeError(f"{taker} cannot mix pandas with xarray; convert one, by it.to_xarray()")
    if len(libraries) != 1 or not libraries.issubset(_FILL_IN_NAN):
        return None
    return _imported(_FILL_IN_NAN[str(libraries.pop())])


def _library_of(kind: type) -> str | None:
    """None unless it handles ufuncs in a way of its own."""
    usual = np.ndarray.__array_ufunc__
    if getattr(kind, "__array_ufunc__", usual) is usual:
        return None
    packages = [it.__module__.partition(".")[0] for it in kind.__mro__]
    return next((it for it in packages if it in _FILL_IN_NAN), packages[0])
