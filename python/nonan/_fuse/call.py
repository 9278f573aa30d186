"""One call of a formula's body: its arguments become traced values, and its results arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nonan._fuse.graph import Graph
from nonan._fuse.operands import as_array, is_array_like
from nonan._fuse.plan import Plan
from nonan._fuse.trace import Trace, Traced, foreign_value_error

_NUMBERS = (int, float, complex, np.number, np.bool_)
_INERT = (*_NUMBERS, np.generic, str, bytes, type(None), np.dtype)


class _InsideAnotherCall(Exception):
    def __init__(self, trace: Trace) -> None:
        self.trace = trace


class Call:
    """Runs the body. If an argument is traced already, the body joins that trace instead."""

    __slots__ = ("_results", "graph", "on_gpu", "returned", "values")

    def __init__(
        self, body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        #: None if the body joined another trace; then `returned` is all there is.
        self.graph: Graph | None = None
        trace = Trace()
        try:
            args, kwargs = _arguments(trace, args, kwargs)
        except _InsideAnotherCall as outer:
            trace = outer.trace
        else:
            self._record(trace, body, args, kwargs)
            return
        try:
            args, kwargs = _arguments(trace, args, kwargs)
        except _InsideAnotherCall:
            raise foreign_value_error() from None
        self.returned = body(*args, **kwargs)

    def _record(
        self, trace: Trace, body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._results: dict[int, Traced] = {}
        try:
            self.returned = body(*args, **kwargs)
            _map(self.returned, self._collect)
            self.values, self.on_gpu = trace.values, trace.on_gpu
        finally:
            trace.close()
        results = []
        for result in self._results.values():
            if result.trace is not trace:
                raise foreign_value_error()
            results.append(result.node)
        self.graph = Graph(tuple(trace.nodes), tuple(results))

    def _collect(self, value: Any) -> Any:
        if type(value) is Traced:
            self._results[id(value)] = value
        elif not isinstance(value, _INERT) and not _is_computed_array(value):
            raise TypeError(
                "a fused function returns arrays and scalars, alone or in tuples, lists and dicts, "
                f"not a {type(value).__name__}"
            )
        return value

    def finish(self, plan: Plan) -> Any:
        """What the body returned, with the traced values computed."""
        arrays = plan.run(self.values)
        if not self.on_gpu:
            arrays = [array if array.shape else array[()] for array in arrays]
        if type(self.returned) is Traced:
            return arrays[0]
        computed = dict(zip(self._results, arrays, strict=True))
        return _map(self.returned, lambda value: computed.get(id(value), value))


def _is_computed_array(value: Any) -> bool:
    """A container, or an array of objects, might hide traced values."""
    return is_array_like(value) and as_array(value).dtype.kind != "O"


def _arguments(
    trace: Trace, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    args = [trace.input(it) if type(it) is np.ndarray else _argument(trace, it) for it in args]
    return args, kwargs and {name: _argument(trace, it) for name, it in kwargs.items()}


def _argument(trace: Trace, value: Any) -> Any:
    if isinstance(value, _INERT):
        return value
    if type(value) is Traced:
        if value.trace is not trace:
            raise _InsideAnotherCall(value.trace)
        return value
    if is_array_like(value) or _is_list_of_numbers(value):
        return trace.input(as_array(value))
    return _map_items(value, lambda item: _argument(trace, item))


def _is_list_of_numbers(value: Any) -> bool:
    """Or of lists of them. Tuples stay tuples, as they are often axes."""
    first = value
    while type(first) is list and first:
        first = first[0]
    return first is not value and isinstance(first, _NUMBERS)


def _map(value: Any, function: Callable[[Any], Any]) -> Any:
    """`function` applied to whatever is not a tuple, list or dict, however deep."""
    if isinstance(value, tuple) or type(value) in (list, dict):
        return _map_items(value, lambda item: _map(item, function))
    return function(value)


def _map_items(value: Any, function: Callable[[Any], Any]) -> Any:
    """A like container with `function` applied to each item; `value` itself if none changes."""
    if not isinstance(value, tuple) and type(value) not in (list, dict):
        return value
    old = list(value.values() if type(value) is dict else value)
    new = list(map(function, old))
    if all(after is before for after, before in zip(new, old, strict=True)):
        return value
    if type(value) is dict:
        return dict(zip(value, new, strict=True))
    return getattr(type(value), "_make", type(value))(new)
