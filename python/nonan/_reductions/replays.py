"""A ready-made reduction of plain arrays is traced once for each layout, and then only run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nonan._fuse.call import Call
from nonan._fuse.plan import plan_for
from nonan._ir.shapes import Axis
from nonan._nonan import DefaultFloatModes
from nonan._reductions.recipes import Recipe

_MAX_KEPT = 256
_PLAIN_AXES = (int, type(None))


class Replay:
    __slots__ = ("_dtypes", "_plan", "_result", "_scalars")

    def __init__(self, recipe: Recipe, axis: Axis, keepdims: bool, arrays: Sequence[Any]) -> None:
        with DefaultFloatModes():
            call = Call(recipe.body(recipe.dtype(arrays), axis, keepdims), arrays, {}, trusted=True)
        assert call.graph
        self._plan, self._result = plan_for(call.graph, False), [call.returned.dtype]
        self._scalars = call.values[len(arrays) :]
        #: Held so that no other takes the identity of one.
        self._dtypes = [array.dtype for array in arrays]

    def __call__(self, arrays: Sequence[Any]) -> Any:
        return self._plan.run([*arrays, *self._scalars], self._result)[0]


_kept: dict[tuple[object, ...], Replay] = {}


def find(recipe: Recipe, axis: Any, keepdims: bool, operands: Sequence[Any]) -> Replay | None:
    """None for anything but plain arrays and axes."""
    is_plain = type(axis) in _PLAIN_AXES or (type(axis) is tuple and {*map(type, axis)} <= {int})
    if not is_plain:
        return None
    key: tuple[object, ...] = recipe, axis, bool(keepdims)
    for operand in operands:
        if type(operand) is not np.ndarray:
            return None
        key += id(operand.dtype), operand.shape, operand.strides
    replay = _kept.get(key)
    if replay is None:
        if len(_kept) >= _MAX_KEPT:
            _kept.clear()
        replay = _kept[key] = Replay(recipe, axis, keepdims, operands)
    return replay
