"""Notices writes to the arrays of a formula, which are read only after its body has returned."""

from typing import Any

import numpy as np

from nonan._nonan import fingerprint

#: A closed-over array up to this size is copied when it is used, while the call's room lasts.
_COPIED_BYTES = 256 << 10
_ROOM_BYTES = 4 << 20


def mark_of(array: Any, whole: bool) -> object:
    """Changes when the array does; without `whole`, when a sample of a large one does."""
    if isinstance(array, np.ndarray):
        return fingerprint(array, whole), array.shape, array.dtype
    return array._view.buffer.overwrites


def _is_read_only(array: Any) -> bool:
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    if not isinstance(array, np.ndarray):
        return False
    try:
        return not array.flags.writeable and memoryview(array.base).readonly  # type: ignore[arg-type]
    except TypeError:
        return False


class Watch:
    __slots__ = ("_borrowed", "_room")

    def __init__(self) -> None:
        self._borrowed: list[tuple[Any, bool, object]] = []
        self._room = _ROOM_BYTES

    def argument(self, array: Any) -> None:
        """Reading all of a large argument would take as long as the formula does."""
        self._borrowed.append((array, False, mark_of(array, False)))

    @staticmethod
    def look_at(array: Any) -> tuple[bool, object]:
        """The state of a closed-over array."""
        whole = not _is_read_only(array)
        return whole, mark_of(array, whole)

    def keep(self, array: Any, state: tuple[bool, object]) -> Any:
        """What to read later for a closed-over array as it is now."""
        is_writable = state[0]
        if is_writable and array.nbytes <= min(_COPIED_BYTES, self._room):
            self._room -= array.nbytes
            return array.copy("K") if isinstance(array, np.ndarray) else array.copy()
        self._borrowed.append((array, *state))
        return array

    def check(self, changed: Any = None) -> None:
        """Raises if a borrowed array was written to, or is `changed`."""
        for array, whole, mark in self._borrowed:
            if array is changed or (changed is None and mark_of(array, whole) != mark):
                raise ValueError(
                    f"an array of shape {array.shape} was written to while a fused function was "
                    "using it, and would be read too late; use a .copy() of it in the formula"
                )
