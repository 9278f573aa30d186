"""Views: ways to see the elements of an array in other places.

A view is a tuple of moves, each a `Selection` or a `Reshape`, applied from the left.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nonan._ir.shapes import Shape, dense_strides, padded, reshaped_strides, stand_in


class Selection(NamedTuple):
    """Basic indexing and transposing."""

    source: Shape
    #: The indices that are taken along each axis of the source.
    picks: tuple[range, ...]
    #: The axis of the source that each axis is; None for a new one. Those left out have one pick.
    axes: tuple[int | None, ...]

    @property
    def shape(self) -> Shape:
        return tuple(1 if axis is None else len(self.picks[axis]) for axis in self.axes)

    def takes_all(self) -> bool:
        """Whether it only renames axes."""
        return self.picks == tuple(map(range, self.source))

    def is_identity(self) -> bool:
        moved = (n for at, n in enumerate(self.source) if self.axes[at] != at)
        return self.takes_all() and self.shape == self.source and all(n == 1 for n in moved)

    def numbers(self) -> list[int]:
        """What `move_of` takes. The recorder gives the same for a key that it indexes with."""
        numbers = [0 if axis is None else axis + 1 for axis in self.axes]
        for pick in self.picks:
            step = pick.step if len(pick) > 1 else 1
            numbers += [pick.start, 2 * abs(step) + (step < 0)]
        return numbers

    def apply(self, array: Any) -> Any:
        """To anything that is indexed as NumPy's arrays are."""
        kept = [axis for axis in self.axes if axis is not None]
        key = (slice_of(it) if axis in kept else it[0] for axis, it in enumerate(self.picks))
        array = array[(*key, ...)].transpose([sorted(kept).index(axis) for axis in kept])
        return array[(*(None if axis is None else slice(None) for axis in self.axes), ...)]

    def of_operand(self, operand: Shape) -> "Selection":
        """What does the same to an array that is broadcast to the source."""
        added = len(self.source) - len(operand)
        pairs = zip(operand, self.picks[added:], strict=True)
        picks = tuple(range(1) if length == 1 else pick for length, pick in pairs)
        axes = tuple(None if it is None or it < added else it - added for it in self.axes)
        return Selection(operand, picks, axes)

    def merged(self, later: "Selection") -> "Selection":
        picks = list(self.picks)
        for axis, pick in zip(self.axes, later.picks, strict=True):
            if axis is not None:
                picks[axis] = picks[axis][slice_of(pick)]
        axes = tuple(None if axis is None else self.axes[axis] for axis in later.axes)
        return Selection(self.source, tuple(picks), axes)

    def __str__(self) -> str:
        spans = (slice_of(pick) for pick in self.picks)
        texts = (f"{it.start}:{'' if it.stop is None else it.stop}:{it.step}" for it in spans)
        return f"[{', '.join(texts)}] with axes {self.axes}"


class Reshape(NamedTuple):
    """The same elements in C order."""

    source: Shape
    shape: Shape

    def is_identity(self) -> bool:
        return self.source == self.shape

    def numbers(self) -> list[int]:
        return []

    def apply(self, array: Any) -> Any:
        return array.reshape(self.shape)

    def of_operand(self, operand: Shape) -> "Move | None":
        """None if it joins an axis along which the operand repeats with one where it does not."""
        whole = padded(operand, len(self.source))
        strides = tuple(by * (n > 1) for n, by in zip(whole, dense_strides(whole), strict=True))
        moving = reshaped_strides(self.source, strides, self.shape)
        if moving is None:
            return None
        pairs = zip(self.shape, moving, strict=True)
        return reshaping(operand, tuple(length if stride else 1 for length, stride in pairs))

    def __str__(self) -> str:
        return f"as {self.shape}"


Move: TypeAlias = Selection | Reshape
View: TypeAlias = tuple[Move, ...]


def move_of(numbers: Sequence[int], source: Shape, shape: Shape) -> Move:
    """The move between these shapes that gave these numbers."""
    if not numbers and source:
        return Reshape(source, shape)
    axes = tuple(it - 1 if it else None for it in numbers[: len(shape)])
    counts, rest = dict(zip(axes, shape, strict=True)), numbers[len(shape) :]
    picks = []
    for axis, (first, code) in enumerate(zip(rest[::2], rest[1::2], strict=True)):
        step = -(code // 2) if code % 2 else code // 2
        picks.append(range(first, first + counts.get(axis, 1) * step, step))
    return Selection(source, tuple(picks), axes)


def with_source_axes(taken: Selection) -> tuple[Selection, Selection]:
    """Its elements on the source's axes, in rising order: from its result, and from the source."""
    sources = range(len(taken.source))
    axes = tuple(taken.axes.index(it) if it in taken.axes else None for it in sources)
    signs = (1 if it is None or taken.picks[it].step > 0 else -1 for it in taken.axes)
    picks = tuple(range(n)[::sign] for n, sign in zip(taken.shape, signs, strict=True))
    rising = tuple(it if it.step > 0 else it[::-1] for it in taken.picks)
    return Selection(taken.shape, picks, axes), Selection(taken.source, rising, tuple(sources))


def slice_of(pick: range) -> slice:
    if not pick:
        return slice(0, 0, 1)
    return slice(pick.start, pick.stop if pick.stop >= 0 else None, pick.step)


def is_basic_index(item: object) -> bool:
    is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
    return is_integer or item is None or item is ... or isinstance(item, slice)


def indexing(source: Shape, key: Sequence[Any]) -> Selection:
    """`key` has only basic indices."""
    items = list(key)
    stand_in(source)[tuple(items)]  # NumPy's own errors
    skipped = len(source) - sum(item is not None and item is not ... for item in items)
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * skipped
    picks: list[range] = []
    axes: list[int | None] = []
    for item in items:
        if item is None:
            axes.append(None)
            continue
        chosen = range(source[len(picks)])[item]
        if isinstance(chosen, range):
            axes.append(len(picks))
        picks.append(chosen if isinstance(chosen, range) else range(chosen, chosen + 1))
    return Selection(source, tuple(picks), tuple(axes))


def transposing(source: Shape, axes: Sequence[int | None]) -> Selection:
    return Selection(source, tuple(map(range, source)), tuple(axes))


def reshaping(source: Shape, shape: Shape) -> Move:
    """A selection if only axes of length 1 come or go, since that passes through anything."""
    if [n for n in source if n != 1] != [n for n in shape if n != 1]:
        return Reshape(source, shape)
    long_axes = (axis for axis, length in enumerate(source) if length != 1)
    return transposing(source, [None if length == 1 else next(long_axes) for length in shape])


def joined(first: View, second: View) -> View:
    """One after the other, in as few moves as may be. Neither may have an empty result."""
    moves = list(first)
    for move in second:
        if moves and isinstance(last := moves[-1], Selection) and isinstance(move, Selection):
            move = last.merged(move)
            moves.pop()
        elif moves and isinstance(moves[-1], Reshape) and isinstance(move, Reshape):
            move = reshaping(moves.pop().source, move.shape)
        if not move.is_identity():
            moves.append(move)
    return tuple(moves)


def of_operand(view: View, operand: Shape) -> View | None:
    """What does the same to an operand of an element-wise op, if anything does."""
    if not operand:
        return ()
    own: View = ()
    for move in view:
        own_move = move if operand == move.source else move.of_operand(operand)
        if own_move is None:
            return None
        own, operand = joined(own, (own_move,)), own_move.shape
    return own
