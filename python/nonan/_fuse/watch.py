"""Notices writes to the arrays of a formula, which are read only after its body has returned."""

from mmap import mmap
from typing import Any

import numpy as np

from nonan._fuse.constant import is_constant
from nonan._nonan import fingerprint

#: A closed-over array up to this size is copied when it is used, while the call's room lasts.
_COPIED_BYTES = 256 << 10
_ROOM_BYTES = 4 << 20

#: Whether all of an array was hashed, its mark, its shape and its dtype.
State = tuple[bool, object, object, object]


def mark_of(array: Any, whole: bool) -> object:
    """Changes when the array does; without `whole`, when a sample of a large one does."""
    if isinstance(array, np.ndarray):
        return fingerprint(array, whole)
    return array._view.buffer.overwrites


def _is_mapped_or_frozen(array: Any) -> bool:
    """Whether it shows a file that is open for reading, or the bytes of a constant."""
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    is_host = isinstance(array, np.ndarray)
    return is_host and not array.flags.writeable and isinstance(array.base, bytes | mmap)


class Watch:
    __slots__ = ("_borrowed", "_room")

    def __init__(self) -> None:
        self._borrowed: list[tuple[Any, bool, object]] = []
        self._room = _ROOM_BYTES

    def arguments(self, arrays: list[Any]) -> None:
        """Reading all of a large argument would take as long as the formula does."""
        for array in arrays:
            self._borrowed.append((array, False, mark_of(array, False)))

    @staticmethod
    def look_at(array: Any) -> State:
        """The state of a closed-over array."""
        whole = array.nbytes <= _COPIED_BYTES or not _is_mapped_or_frozen(array)
        return whole, mark_of(array, whole), array.shape, array.dtype

    def keep(self, array: Any, state: State) -> Any:
        """What to read later for a closed-over array as it is now."""
        if not is_constant(array) and array.nbytes <= min(_COPIED_BYTES, self._room):
            self._room -= array.nbytes
            return array.copy("K") if isinstance(array, np.ndarray) else array.copy()
        self._borrowed.append((array, *state[:2]))
        return array

    def check(self, changed: Any = None) -> None:
        """Raises if a borrowed array was written to, or is `changed`."""
        for array, whole, mark in self._borrowed:
            if array is changed or (changed is None and mark_of(array, whole) != mark):
                raise ValueError(
                    f"an array of shape {array.shape} was written to while a fused function was "
                    "using it, and would be read too late; use a .copy() of it in the formula"
                )
