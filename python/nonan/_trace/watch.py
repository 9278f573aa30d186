"""Notices writes to the arrays of a formula, which are read only after its body has returned.

The recorder itself does so for the arguments on the host.
"""

from collections.abc import Callable
from mmap import mmap
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nonan._nonan import fingerprint
from nonan._trace.constant import is_constant

Leaf = TypeVar("Leaf")

#: A closed-over array up to this size is copied when it is used, while the call's room lasts.
_COPIED_BYTES = 256 << 10
_ROOM_BYTES = 4 << 20


def _mark_of(array: Any) -> object:
    """Changes when the array does."""
    if not isinstance(array, np.ndarray):
        return array._view.buffer.overwrites
    is_spared = array.nbytes > _COPIED_BYTES and is_mapped_or_frozen(array)
    return None if is_spared else fingerprint(array)


def is_mapped_or_frozen(array: Any) -> bool:
    """Whether it shows a file that is open for reading, or the bytes of a constant."""
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    # Its own flag tells nothing: a large argument is read-only just while the body runs.
    base = getattr(array, "base", None)
    return is_constant(array) or (isinstance(base, mmap) and memoryview(base).readonly)


def overwritten_error(array: Any) -> ValueError:
    return ValueError(
        f"an array of shape {array.shape} was written to while a fused function was using it, and "
        "would be read too late; use a .copy() of it in the formula"
    )


class _Use(NamedTuple):
    #: Held so that no other takes its identity.
    operand: object
    state: object
    #: The array that the formula will read, if that is not a copy.
    borrowed: Any
    leaf: Any


class Watch:
    __slots__ = ("_borrowed", "_gathers", "_room", "_uses")

    def __init__(self) -> None:
        self._borrowed: dict[int, tuple[Any, object]] = {}
        self._gathers: list[tuple[Any, Callable[[], object], object]] = []
        self._room = _ROOM_BYTES
        self._uses: dict[int, _Use] = {}

    def borrow(self, array: Any) -> None:
        """Raises if it has changed since an earlier use."""
        mark = _mark_of(array)
        if self._borrowed.setdefault(id(array), (array, mark))[1] != mark:
            raise overwritten_error(array)

    def repeat(self, array: Any, read: Callable[[], object], mark: object) -> None:
        """What is `read` of the array must give this mark again at the end."""
        self._gathers.append((array, read, mark))

    def leaf_for(self, operand: object, array: Any, new_leaf: Callable[[Any], Leaf]) -> Leaf:
        """For a closed-over `operand`, whose `array` it keeps as it is now."""
        mark = _mark_of(array)
        state = mark, array.shape, array.dtype
        use = self._uses.get(id(operand))
        if use is None or use.state != state:
            if use and use.borrowed is not None:
                raise overwritten_error(use.borrowed)
            if not is_constant(array) and array.nbytes <= min(_COPIED_BYTES, self._room):
                self._room -= array.nbytes
                copy = array.copy("K") if isinstance(array, np.ndarray) else array.copy()
                use = _Use(operand, state, None, new_leaf(copy))
            else:
                self._borrowed.setdefault(id(array), (array, mark))
                use = _Use(operand, state, array, new_leaf(array))
            self._uses[id(operand)] = use
        leaf: Leaf = use.leaf
        return leaf

    def check(self) -> None:
        """Raises if a borrowed array was written to."""
        for array, mark in self._borrowed.values():
            if _mark_of(array) != mark:
                raise overwritten_error(array)
        for array, read, mark in self._gathers:
            if read() != mark:
                raise overwritten_error(array)
