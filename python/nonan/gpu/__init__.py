"""nonan's functions on a GPU, with the CPU's exactness.

`asarray` puts an array on the device. nonan's ufuncs and the plain operators then run there, and
`Array.numpy` brings a result back. No driver is loaded until one of these functions is called.
"""

from nonan.gpu._adapters import Adapter, GpuError, adapters
from nonan.gpu._array import Array, asarray
from nonan.gpu._creation import empty, full, ones, zeros
from nonan.gpu._startup import is_available, synchronize

__all__ = [
    "Adapter",
    "Array",
    "GpuError",
    "adapters",
    "asarray",
    "empty",
    "full",
    "is_available",
    "ones",
    "synchronize",
    "zeros",
]
