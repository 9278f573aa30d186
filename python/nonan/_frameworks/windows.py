"""Windows in a framework's own ops, with no subtraction and in linear time.

Neighbours merge in pairs, and the pairs have windows of half the size. Each window is one of those,
with at most one newer element and two older ones.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nonan._ir.graph import Node
from nonan._ir.windows import Extent

if TYPE_CHECKING:
    from nonan._frameworks.replay import Replayer

#: Some arrays, with the windows' axis last.
State = Sequence[Any]

#: A mean is its value, and the logarithm of its weight, which so cannot leave the range.
_EMPTY = {"sum": [0.0], "logsumexp": [-math.inf], "mean": [0.0, -math.inf]}


class _Windows:
    def __init__(self, xp: Any, node: Node) -> None:
        self._xp, self._result = xp, node.params["result"]
        self._rate = math.log(2) / (Extent.of(node).halflife or math.inf)
        self._empty = _EMPTY[self._result]

    def _merge(self, older: State, newer: State, age: int) -> State:
        xp, lost = self._xp, age * self._rate
        if self._result == "logsumexp":
            return [xp.logaddexp(older[0] - lost, newer[0])]
        if self._result == "sum":
            (first,), root = older, math.exp(-lost / 2)
            first = xp.where(xp.isfinite(first), first * root * root, first) if lost else first
            return [first + newer[0]]
        (first, of_first), (second, of_second) = (older[0], older[1] - lost), newer
        weight, leads = xp.logaddexp(of_first, of_second), of_first > of_second
        base, other = xp.where(leads, first, second), xp.where(leads, second, first)
        share = xp.exp(xp.minimum(of_first, of_second) - weight)
        # From the heavier one, so that equal values stay so, and a spike cancels nothing.
        mean = base + (other * share - base * share)
        mean = xp.where(xp.isfinite(first) & xp.isfinite(second), mean, first + second)
        return [xp.where(weight == -math.inf, 0, mean), weight]

    def padded(self, state: State, before: Any, after: Any) -> State:
        def pad(x: Any, value: float) -> Any:
            one = self._xp.full_like(x[..., :1], value)
            ends = (self._xp.broadcast_to(one, (*x.shape[:-1], n)) for n in (before, after))
            return self._xp.concatenate([next(ends), x, next(ends)], -1)

        return list(map(pad, state, self._empty))

    def _earlier(self, state: State, steps: int) -> State:
        """What is so many places before each."""
        length = state[0].shape[-1]
        return [it[..., :length] for it in self.padded(state, steps, 0)] if steps else state

    def of(self, state: State, size: int, stride: int = 1) -> State:
        """For each element, the merge of it and the `size − 1` before it."""
        if size <= 2:
            return self._merge(self._earlier(state, 1), state, stride) if size == 2 else state
        length, pairs = state[0].shape[-1], (size - 1) // 2
        half = (length + 1) // 2
        both = [
            it[..., : 2 * half].reshape(*it.shape[:-1], half, 2) for it in self.padded(state, 0, 1)
        ]
        even, odd = ([it[..., at] for it in both] for at in (0, 1))
        inner = self.of(self._merge(even, odd, stride), pairs, 2 * stride)
        at_even = self._merge(self._earlier(inner, 1), even, stride)
        at_odd = self._merge(self._earlier(odd, pairs), inner, 2 * pairs * stride)
        if size % 2 == 0:
            at_even = self._merge(self._earlier(odd, pairs + 1), at_even, (size - 1) * stride)
            at_odd = self._merge(self._earlier(even, pairs), at_odd, (size - 1) * stride)
        joined = (
            self._xp.concatenate([first[..., None], second[..., None]], -1)
            for first, second in zip(at_even, at_odd, strict=True)
        )
        return [it.reshape(*it.shape[:-2], 2 * half)[..., :length] for it in joined]


def in_windows(replayer: "Replayer", node: Node, operands: Sequence[Any]) -> Any:
    extent, (axis,), windows = Extent.of(node), node.params["axes"], _Windows(replayer.xp, node)
    if not node.size:
        return operands[0]

    def flipped(x: Any) -> Any:
        return replayer.xp.flip(x, (-1,)) if extent.is_reversed else x

    state: State = [flipped(it.swapaxes(axis, -1)) for it in operands]
    length, before, after = state[0].shape[-1], extent.before, extent.after or 0
    if before is None or type(length) is int:
        # The depth of the recursion follows the size, so here a symbolic length is fixed.
        most = replayer.fixed(length) - 1
        before, after = most if before is None else min(before, most), min(after, most)
    state = windows.padded(state, 0, after) if after else state
    return flipped(windows.of(state, before + after + 1)[0][..., after:]).swapaxes(axis, -1)
