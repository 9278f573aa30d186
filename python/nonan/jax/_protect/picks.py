"""Finds the differences that no input can move, such as the diagonal of `x[:, None] - x`."""

import math
from typing import Any

import jax.numpy as jnp

from nonan.jax import _internals as internals
from nonan.jax._protect.walk import Activity

#: Each element of their results is one of their first operand's.
_PICKS = {"broadcast_in_dim", "dynamic_slice", "gather", "reshape", "rev", "slice", "squeeze"}
_PICKS |= {"transpose"}
#: These add a constant, if only their first operand varies.
_SHIFTS = "add", "sub"


class Picks:
    """Remembers which arrays were picked from others, within one run of a jaxpr."""

    def __init__(self) -> None:
        #: By the identity of a result: itself, so that it lasts, and the op with its operands.
        self._made: dict[int, tuple[Any, Any, list[Any]]] = {}

    def note(self, eqn: Any, values: list[Any], active: Activity, results: list[Any]) -> None:
        name = eqn.primitive.name
        is_shift = name in _SHIFTS and list(active) == [True, False]
        if (is_shift or name in _PICKS) and results[0] is not values[0]:
            self._made[id(results[0])] = results[0], eqn, values

    def are_the_same(self, x: Any, y: Any) -> Any:
        """Where both are one element of one array."""
        (source, first), (other, second) = self._steps(x), self._steps(y)
        if source is not other or not (first or second):
            return False
        found = []
        for steps in first, second:
            places = jnp.arange(math.prod(source.shape)).reshape(source.shape)
            for eqn, rest in reversed(steps):
                if eqn.primitive.name in _SHIFTS:
                    places = jnp.broadcast_to(places, eqn.outvars[0].aval.shape)
                    continue
                fill = {"fill_value": -1} if eqn.primitive.name == "gather" else {}
                (places,) = internals.bind(eqn, [places, *rest], **fill)
            found.append(places)
        return found[0] == found[1]

    def _steps(self, array: Any) -> tuple[Any, list[Any]]:
        steps = []
        while id(array) in self._made:
            _, eqn, (array, *rest) = self._made[id(array)]
            steps.append((eqn, rest))
        return array, steps
