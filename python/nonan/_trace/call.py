"""One call of a formula's body: its arguments become traced values, and its results arrays."""

from collections import UserDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nonan._array.operands import PLAIN_ARRAYS, Opaque, Refused, is_array_like
from nonan._array.operators import ArrayOperators
from nonan._ir.dtypes import WEAK
from nonan._trace.pytrees import (
    can_be_rebuilt,
    children_of,
    is_list_of_numbers,
    is_pytree,
    items_of,
    map_items,
    map_nested,
    stand_in_for,
)
from nonan._trace.trace import Purpose, Trace, differentiated_trace
from nonan._trace.traced import Traced

Arguments = tuple[Sequence[Any], Mapping[str, Any]]
_INERT = (int, float, complex, np.generic, str, bytes, type(None), np.dtype)


class _InsideAnotherCall(Exception):
    def __init__(self, value: Traced) -> None:
        self.value = value


class RefusedArgument(Refused):
    """The body has not run, and an adapter may yet take the call."""


def run_body(
    body: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    conclude: Callable[[Trace, Any], Any],
    new_trace: Callable[[], Trace] = Trace,
) -> Any:
    """Runs the body, and gives `conclude` its trace and what it returned.

    If an argument is traced already, the body joins that trace instead.
    """
    # An earlier argument may be a tensor, which only the outer trace can take.
    if differentiated_trace.get() and (outer := trace_among(items_of((args, kwargs)))):
        return run_inside(outer, body, args, kwargs)
    trace = new_trace()
    try:
        traced, keywords = _arguments(trace, trace.argument, args, kwargs)
    except _InsideAnotherCall as other:
        outer = other.value.trace
    except Refused as refusal:
        raise RefusedArgument(refusal.kind) from None
    else:
        trace.watch_arguments()
        return conclude(trace, call_on_copies(body, (traced, keywords), (args, kwargs)))
    finally:
        trace.close()
    return run_inside(outer, body, args, kwargs)


def trace_among(values: Sequence[Any]) -> Trace | None:
    for it in values:
        if type(it) is Traced:
            return it.trace
    return None


def run_inside(
    outer: Trace, body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Runs the body as a part of another."""
    try:
        traced, keywords = _arguments(outer, outer.closed_over, args, kwargs)
    except _InsideAnotherCall as other:
        stray = other.value
    else:
        return map_nested(call_on_copies(body, (traced, keywords), (args, kwargs)), _as_result)
    return outer.node_of(stray)  # raises


def call_on_copies(body: Callable[..., Any], given: Arguments, originals: Arguments) -> Any:
    """Raises if the body changes a container that was copied for it, as the two would differ."""
    args, kwargs = given
    if not kwargs and {Traced}.issuperset(map(type, args)):
        return body(*args)
    pairs = zip((*args, *kwargs.values()), (*originals[0], *originals[1].values()), strict=True)
    watched = [(it, _contents(it), dict(getattr(it, "__dict__", ()))) for it in _copied(pairs)]
    returned = body(*args, **kwargs)
    for tree, contents, attributes in watched:
        is_same = list(map(id, contents)) == list(map(id, _contents(tree)))
        # A new attribute is most likely a cache.
        if not is_same or any(vars(tree).get(name) is not it for name, it in attributes.items()):
            raise TypeError(
                f"a fused function cannot change the {type(tree).__name__} of arrays that is its "
                "argument; return the new values, or start from its .copy()"
            )
    return returned


def _copied(pairs: Iterable[tuple[Any, Any]]) -> Iterator[Any]:
    """Each copy of a container, and its original."""
    for new, old in pairs:
        if type(new) is not Traced and new is not old and can_be_rebuilt(new):
            yield from (new, old)
            yield from _copied(zip(children_of(new), children_of(old), strict=True))


def _contents(tree: Any) -> list[Any]:
    if isinstance(tree, defaultdict):  # A read adds an empty item.
        tree = {key: it for key, it in tree.items() if type(it) not in (*WEAK, list, dict) or it}
    tree = tree.data if isinstance(tree, UserDict) else tree
    return [*tree, *children_of(tree)]


def end(trace: Trace, returned: Any, purpose: Purpose = Purpose.VALUE) -> None:
    """Ends the trace with the traced values among what the body returned."""
    results: list[Traced] = []

    def collect(value: Any) -> Any:
        if type(value) is Traced:
            results.append(value)
        elif not isinstance(value, _INERT) and not _is_computed_array(trace, value):
            raise TypeError(
                "a fused function returns arrays and scalars, alone or in tuples, lists and dicts, "
                f"not a {type(value).__name__}"
            )
        return value

    map_nested(returned, collect)
    trace.end(results, purpose)


def filled(returned: Any, arrays: Sequence[Any]) -> Any:
    """With these in place of its traced values."""
    computed = iter(arrays)
    return map_nested(returned, lambda value: next(computed) if type(value) is Traced else value)


def _is_computed_array(trace: Trace, value: Any) -> bool:
    """A container, or an array of objects, might hide traced values."""
    return is_array_like(value) and trace.as_array(value).dtype != np.dtype(object)


def _as_result(value: Any) -> Any:
    """As it would be if the inner function had run by itself: in memory of its own."""
    return value._copy() if type(value) is Traced else value


def _arguments(
    trace: Trace, leaf: Callable[[Any], Traced], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Arguments:
    plain = trace.plain_array
    args = [leaf(it) if type(it) is plain else _argument(trace, leaf, it) for it in args]
    return args, kwargs and {name: _argument(trace, leaf, it) for name, it in kwargs.items()}


def _argument(trace: Trace, leaf: Callable[[Any], Traced], value: Any) -> Any:
    if isinstance(value, _INERT):
        return value
    if type(value) is Traced:
        if value.trace is not trace:
            raise _InsideAnotherCall(value)
        return value
    if type(value) is Opaque:
        return leaf(value)
    if is_array_like(value) or is_list_of_numbers(value):
        return leaf(trace.as_array(value))
    if can_be_rebuilt(value):
        return map_items(value, lambda item: _argument(trace, leaf, item))
    if is_pytree(value):
        return stand_in_for(value, partial(_item, trace))
    return trace.other_argument(value, partial(_argument, trace, leaf))


def _item(trace: Trace, item: Any) -> Any:
    is_array = type(item) in PLAIN_ARRAYS or isinstance(item, ArrayOperators)
    return trace.operand(item) if is_array else item
