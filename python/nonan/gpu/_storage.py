"""Arrays in device memory, without any operations but getting there and back."""

import math
from typing import Any, NamedTuple

import numpy as np

from nonan import _nonan
from nonan._ir.dtypes import DType
from nonan.gpu import _device
from nonan.gpu._layout import Layout

HostArray = np.ndarray[Any, Any]


class View(NamedTuple):
    buffer: "_nonan.GpuBuffer"
    layout: Layout


def allocate(layout: Layout) -> View:
    """New memory for a dense layout, with unspecified contents."""
    nbytes = layout.end * layout.itemsize
    if nbytes >> 63:
        raise MemoryError(f"cannot allocate {nbytes} bytes on the GPU")
    return View(_device.current().driver.allocate(nbytes), layout)


def upload(host: HostArray) -> View:
    view = allocate(Layout.dense(host.shape, host.itemsize))
    _device.current().driver.upload(view.buffer, np.ravel(host).view(np.uint8))
    return view


def is_downloadable(layout: Layout) -> bool:
    """The device copies runs of whole words."""
    return layout.is_dense() and layout.offset * layout.itemsize % 4 == 0


def download(view: View, dtype: DType) -> HostArray:
    """The elements of a downloadable view."""
    layout = view.layout
    _nonan.make_room()
    host = np.empty(layout.shape, dtype)
    as_bytes = host.reshape(math.prod(layout.shape)).view(np.uint8)
    _device.current().driver.download(view.buffer, layout.offset * layout.itemsize, as_bytes)
    return host
