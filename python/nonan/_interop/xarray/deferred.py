"""A fused function on xarray's objects. The body gets copies that hold deferred arrays."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import xarray

from nonan._interop.deferred import Deferred, Scope, can_defer, current_scope, deferring
from nonan._trace.call import call_on_copies
from nonan._trace.pytrees import items_of, map_nested

xr: Any = xarray

LABELLED = (xr.DataArray, xr.Dataset)


def _held_by(variable: Any) -> Any:
    """Unlike `data`, this reads no file: a body may use just one variable of a dataset."""
    return variable._data


def _variables(operand: Any) -> dict[Any, Any]:
    if isinstance(operand, xr.Dataset):
        return dict(operand.variables)
    return {None: operand.variable, **operand.coords.variables}


def _is_chunked(operand: Any) -> bool:
    if isinstance(operand, LABELLED):
        return any(it.chunks is not None for it in _variables(operand).values())
    return hasattr(operand, "__dask_graph__")


def _opened(scope: Scope, operand: Any) -> Any:
    if not isinstance(operand, LABELLED):
        return operand
    copy = operand.copy(deep=False)
    is_dataset = isinstance(copy, xr.Dataset)
    variables = [copy.variables[it] for it in copy.data_vars] if is_dataset else [copy.variable]
    for variable in variables:
        if can_defer(array := _held_by(variable) if is_dataset else variable.data):
            variable.data = scope.wrap(array)
    return copy


def _parts(operand: Any) -> list[Any]:
    """Objects of which one is replaced by any change to it, but for a write to its values."""
    found = [getattr(operand, "_name", None), *operand.attrs, *operand.attrs.values()]
    for name, variable in _variables(operand).items():
        held = _held_by(variable)
        found += [name, variable, *variable.attrs, *variable.attrs.values()]
        found += [held] if type(held) is Deferred else []
    return found


def _computed(result: Any) -> Any:
    if type(result) is Deferred:
        return result.step.array
    is_variable = isinstance(result, xr.Variable)
    if is_variable or isinstance(result, LABELLED):
        for variable in [result] if is_variable else _variables(result).values():
            if type(held := _held_by(variable)) is Deferred:
                variable.data = held.step.array
    elif isinstance(result, SimpleNamespace):
        map_nested(vars(result), _computed)
    elif dataclasses.is_dataclass(result):
        map_nested([getattr(result, it.name, None) for it in dataclasses.fields(result)], _computed)
    return result


def call(body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    # With chunks much of xarray takes other ways, which a deferred array would hide from it.
    if current_scope.get() or any(map(_is_chunked, items_of((args, kwargs)))):
        return body(*args, **kwargs)
    copies: list[tuple[Any, list[Any]]] = []

    def run(scope: Scope) -> Any:
        opened = map_nested((args, kwargs), lambda it: _opened(scope, it))
        copies.extend((it, _parts(it)) for it in items_of(opened) if isinstance(it, LABELLED))
        return call_on_copies(body, opened, (args, kwargs))

    returned = deferring(body, args, kwargs, run)
    for copy, parts in copies:
        if list(map(id, parts)) != list(map(id, _parts(copy))):
            raise TypeError(
                f"a fused function cannot change the {type(copy).__name__} that is its argument; "
                "use assign, assign_coords, assign_attrs or rename, or start from its .copy()"
            )
    return map_nested(returned, _computed)
