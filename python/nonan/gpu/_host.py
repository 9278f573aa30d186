"""Turns what a caller passes into a host array that the GPU can hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nonan._nonan import make_room
from nonan.gpu._shader.steps import type_name
from nonan.gpu._storage import HostArray

_SCALARS = (int, float, complex, str, bytes, np.generic)


def to_host(value: Any, dtype: DTypeLike | None = None) -> HostArray:
    """A plain array in native byte order. Raises TypeError rather than drop a mask."""
    make_room()
    host = np.asanyarray(value, dtype)
    if not host.dtype.isnative:
        host = host.astype(host.dtype.newbyteorder("="))
    type_name(host.dtype)
    if _has_mask(value if isinstance(value, Sequence) else host):
        raise TypeError("a MaskedArray would lose its mask on the GPU; pass its .filled()")
    return np.asarray(host)


def _has_mask(value: Any) -> bool:
    """NumPy stacks a sequence of masked arrays into a plain one, so this looks inside."""
    if isinstance(value, (*_SCALARS, memoryview)):
        return False
    if not isinstance(value, Sequence):
        return hasattr(np.asanyarray(value), "mask")
    is_flat = all(issubclass(kind, _SCALARS) for kind in set(map(type, value)))
    return not is_flat and any(map(_has_mask, value))
