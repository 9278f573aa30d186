"""One call of a formula's body: its arguments become traced values, and its results arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from nonan._fuse.nests import can_be_rebuilt, is_list_of_numbers, is_nest, map_items, stand_in_for
from nonan._fuse.operands import PLAIN_ARRAYS, as_array, is_array_like
from nonan._fuse.plan import Plan
from nonan._fuse.trace import Trace, foreign_value_error
from nonan._fuse.traced import Traced
from nonan._ir.dtypes import require_supported
from nonan._ir.graph import Graph
from nonan._ir.operators import ArrayOperators

_INERT = (int, float, complex, np.generic, str, bytes, type(None), np.dtype)
_DTYPE = attrgetter("_dtype")


class _InsideAnotherCall(Exception):
    def __init__(self, trace: Trace) -> None:
        self.trace = trace


class Call:
    """Runs the body. If an argument is traced already, the body joins that trace instead.

    A `trusted` body is nonan's own, and writes to no array.
    """

    __slots__ = ("_results", "graph", "on_gpu", "returned", "values")

    def __init__(
        self,
        body: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        trusted: bool = False,
    ) -> None:
        #: None if the body joined another trace; then `returned` is all there is.
        self.graph: Graph | None = None
        trace = Trace()
        try:
            args, kwargs = _arguments(trace, trace.input, args, kwargs)
        except _InsideAnotherCall as outer:
            trace = outer.trace
        else:
            self._record(trace, body, args, kwargs, trusted)
            return
        try:
            args, kwargs = _arguments(trace, trace.closed_over, args, kwargs)
        except _InsideAnotherCall:
            raise foreign_value_error() from None
        self.returned = _map(body(*args, **kwargs), _as_result)

    def _record(
        self,
        trace: Trace,
        body: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        trusted: bool,
    ) -> None:
        self._results: list[Traced] = []
        try:
            if not trusted:
                trace.watch.arguments(trace.values)
            self.returned = body(*args, **kwargs)
            trace.watch.check()
            _map(self.returned, self._collect)
            self.values, self.on_gpu = trace.values, trace.on_gpu
        finally:
            trace.close()
        self.graph = Graph(tuple(trace.nodes), tuple(map(trace.node_of, self._results)))

    def _collect(self, value: Any) -> Any:
        if type(value) is Traced:
            require_supported(value._dtype)
            self._results.append(value)
        elif not isinstance(value, _INERT) and not _is_computed_array(value):
            raise TypeError(
                "a fused function returns arrays and scalars, alone or in tuples, lists and dicts, "
                f"not a {type(value).__name__}"
            )
        return value

    def finish(self, plan: Plan) -> Any:
        """What the body returned, with the traced values computed."""
        arrays = plan.run(self.values, list(map(_DTYPE, self._results)))
        if type(self.returned) is Traced:
            return arrays[0]
        computed = iter(arrays)
        return _map(self.returned, lambda value: next(computed) if type(value) is Traced else value)


def _is_computed_array(value: Any) -> bool:
    """A container, or an array of objects, might hide traced values."""
    return is_array_like(value) and as_array(value).dtype.kind != "O"


def _as_result(value: Any) -> Any:
    """As it would be if the inner function had run by itself: in memory of its own."""
    return value._copy() if type(value) is Traced else value


def _arguments(
    trace: Trace, leaf: Callable[[Any], Traced], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    args = [leaf(it) if type(it) is np.ndarray else _argument(trace, leaf, it) for it in args]
    return args, kwargs and {name: _argument(trace, leaf, it) for name, it in kwargs.items()}


def _argument(trace: Trace, leaf: Callable[[Any], Traced], value: Any) -> Any:
    if isinstance(value, _INERT):
        return value
    if type(value) is Traced:
        if value.trace is not trace:
            raise _InsideAnotherCall(value.trace)
        return value
    if is_array_like(value) or is_list_of_numbers(value):
        return leaf(as_array(value))
    if can_be_rebuilt(value):
        return map_items(value, lambda item: _argument(trace, leaf, item))
    return stand_in_for(value, partial(_item, trace)) if is_nest(value) else value


def _item(trace: Trace, item: Any) -> Any:
    is_array = type(item) in PLAIN_ARRAYS or isinstance(item, ArrayOperators)
    return trace.operand(item) if is_array else item


def _map(value: Any, function: Callable[[Any], Any]) -> Any:
    """`function` applied to whatever is not a container, however deep."""
    if type(value) is not Traced and can_be_rebuilt(value):
        return map_items(value, lambda item: _map(item, function))
    return function(value)
