"""Turns what a caller passes into a host array that the GPU can hold."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nonan._array.operands import Refused, refuse_containers
from nonan._ir.dtypes import native
from nonan._nonan import make_room
from nonan.gpu._shader.steps import type_name
from nonan.gpu._storage import HostArray


def to_host(value: Any, dtype: DTypeLike | None = None) -> HostArray:
    """A plain array in native byte order. Raises TypeError rather than drop a mask or a unit."""
    try:
        refuse_containers(value)
    except Refused as refusal:
        raise Refused(refusal.kind, "the GPU", takes_containers=False) from None
    make_room()
    host = np.asarray(value, dtype)
    host = host.astype(native(host.dtype), copy=False)
    type_name(host.dtype)
    return host
