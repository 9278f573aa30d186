"""Finds the elements that a view or a gather reads, in an argument that is hashed at each use.

A loop over the parts of such an argument would otherwise hash the whole of it for each part.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nonan._ir import views
from nonan._ir.gathers import gathered_shape, key_of
from nonan._ir.ops import BROADCAST, CAST, CONCATENATE, GATHER, VIEW, WHERE
from nonan._nonan import fingerprint

if TYPE_CHECKING:
    from nonan._trace.trace import Trace
    from nonan._trace.traced import Traced

#: About how many elements are hashed in the time that NumPy takes to gather or compute one.
_HASHED_PER_ELEMENT = 16
#: The most ops that are repeated to find the indices of one gather.
_MOST_OPS = 32


def _hashed_for(value: "Traced") -> list[NDArray[Any]]:
    return [np.broadcast_to(it, value.shape) for it in value.trace.hashed_for(value)]


def watch_view(source: "Traced", view: "Traced", move: views.Move) -> None:
    arrays = _hashed_for(source)
    if isinstance(move, views.Selection):
        parts = list(map(move.apply, arrays))
    else:
        try:
            parts = [it.reshape(move.shape, copy=False) for it in arrays]
        except ValueError:
            parts = []
        if not parts:  # NumPy copies it, or may, and so reads it now.
            source._copy()
    if arrays:
        view.trace.watch_view(view, parts)


def note_ravel(source: "Traced") -> None:
    """NumPy copies an array with gaps, and so reads it now."""
    if not (arrays := _hashed_for(source)) or not all(it.flags.c_contiguous for it in arrays):
        source._copy()


def watch_gather(x: "Traced", along: Sequence[int], indices: Sequence["Traced"]) -> "Traced":
    """What to gather from: `x`, or a view of it whose use hashes nothing more."""
    trace, arrays = x.trace, _hashed_for(x)
    room = x.size // _HASHED_PER_ELEMENT if arrays else 0
    if not room or math.prod(gathered_shape(x.shape, along, indices)) > room:
        return x
    shape, nodes = x.shape, list(map(trace.node_of, indices))

    def read() -> list[int] | None:
        try:
            with np.errstate(all="ignore"):
                key = key_of(shape, along, _computed(trace, nodes, room), np.arange)
            return [fingerprint(it[key]) for it in arrays]
        except (LookupError, ValueError):  # An error of the formula's is raised when that runs.
            return None

    if (mark := read()) is None:
        return x
    trace._watch().repeat(arrays[0], read, mark)
    view = x._derive(VIEW, x.dtype, shape, views.transposing(shape, range(x.ndim)).numbers())
    trace.watch_view(view, [])
    return view


def _computed(trace: "Trace", nodes: Sequence[int], room: int) -> list[NDArray[Any]]:
    """Their values by NumPy. Raises `LookupError` unless they take a few small, plain ops."""
    known: dict[int, Any] = {}

    def value_of(node: int) -> Any:
        if node not in known:
            known[node] = None  # It counts towards the limit while its operands are found.
            known[node] = compute(*trace.node_at(node))
        return known[node]

    def compute(fields: tuple[Any, ...], leaf: object) -> Any:
        op, dtype, shape, args, numbers = fields
        if isinstance(leaf, np.ndarray):
            return np.asarray(leaf)
        is_view, function = op is VIEW or op is BROADCAST, _numpys(op)
        if not (is_view or (function and math.prod(shape) <= room)) or len(known) > _MOST_OPS:
            raise LookupError
        first, *others = map(value_of, args)
        if op is VIEW:
            return views.move_of(numbers, first.shape, shape).apply(first)
        if function is None:
            return np.broadcast_to(first, shape)
        return np.asarray(function(first, *others)).astype(dtype)

    return list(map(value_of, nodes))


def _numpys(op: Any) -> Callable[..., Any] | None:
    """The function of NumPy's that a recorded op stands for, if it is a plain one."""
    if isinstance(op, tuple):  # It comes with its parameters.
        op, params = op
        if op is GATHER:
            return lambda x, *at: x[key_of(x.shape, params["along"], at, np.arange)]
        return (lambda *it: np.concatenate(it, params["axis"])) if op is CONCATENATE else None
    if op is CAST or op is WHERE:
        return np.where if op is WHERE else np.asarray
    ufunc: np.ufunc | None = op.ufunc
    return ufunc if ufunc and ufunc.nout == 1 and ufunc is vars(np).get(op.name) else None
