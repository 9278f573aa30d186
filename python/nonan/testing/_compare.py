"""Bit-for-bit comparison."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_SHOWN = 5


def assert_same_bits(actual: ArrayLike, expected: ArrayLike) -> None:
    """Raise `AssertionError` unless dtype, shape and every bit agree.

    All NaNs are alike, whatever their sign and payload. ``-0.0`` differs from ``0.0``. The parts
    of complex numbers are compared separately, and byte order is ignored.

    Examples
    --------
    >>> from nonan.testing import assert_same_bits
    >>> assert_same_bits([float("nan"), 0.0], [-float("nan"), 0.0])
    """
    __tracebackhide__ = True
    got, wanted = _native(actual), _native(expected)
    if got.dtype != wanted.dtype:
        raise AssertionError(f"dtype is {got.dtype}, expected {wanted.dtype}")
    if got.shape != wanted.shape:
        raise AssertionError(f"shape is {got.shape}, expected {wanted.shape}")
    wrong = ~same_bits(got, wanted)
    if wrong.any():
        lines = [f"{wrong.sum()} of {wrong.size} elements differ:"]
        for index in map(tuple, np.argwhere(wrong)[:_SHOWN].tolist()):
            lines.append(f"  at {index}: {got[index].item()!r}, not {wanted[index].item()!r}")
        raise AssertionError("\n".join(lines))


def same_bits(got: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.bool_]:
    """Compare arrays of one native dtype element by element."""
    if got.dtype.kind == "c":
        return same_bits(got.real, wanted.real) & same_bits(got.imag, wanted.imag)
    if got.dtype.kind in "biu":
        return np.asarray(got == wanted)
    if got.dtype.kind not in "fV" or got.itemsize > 8 or got.dtype.type is np.void:
        raise TypeError(f"cannot compare the bits of {got.dtype}")
    bits = f"u{got.itemsize}"
    with np.errstate(invalid="ignore"):
        return np.asarray((got.view(bits) == wanted.view(bits)) | np.isnan(got) & np.isnan(wanted))


def _native(values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
