"""Copies the elements of a buffer at given positions, a binding's worth at a time."""

from functools import cache

from nonan import _nonan
from nonan.gpu import _device, _storage
from nonan.gpu._layout import Layout
from nonan.gpu._shader import take as shader
from nonan.gpu._shader.writer import VECTOR_BYTES, WORKGROUP_SIZE
from nonan.gpu._storage import View

#: The work for one element, in the units of `_cost`.
_COST = 1024


@cache
def _pipeline(size: int) -> "_nonan.GpuPipeline":
    return _device.current().driver.compile(shader.source(size), shader.WRITABLE)


def _window(first: int, count: int, size: int, alignment: int) -> tuple[tuple[int, int], int]:
    """The offset and size of a binding that shows these items, and where they start in it."""
    start, end = first * size // alignment * alignment, (first + count) * size
    return (start, end + -end % VECTOR_BYTES - start), first - start // size


def take(source: View, positions: View) -> View:
    """`positions` are dense int64, and count items from the start of the source's buffer."""
    device, size, end = _device.current(), source.layout.itemsize, source.layout.end
    limits = device.limits
    output = _storage.allocate(Layout.dense(positions.layout.shape, size))
    buffers = [output.buffer, positions.buffer, source.buffer]
    room = limits.binding_bytes // limits.alignment * limits.alignment
    # A tile may start anywhere in its first aligned block.
    fitting = (room - limits.alignment) // max(size, shader.POSITION_BYTES)
    tile = max(min(fitting, limits.elements, limits.cost // _COST), 1)
    for done in range(0, output.layout.end, tile):
        count = min(tile, output.layout.end - done)
        written, output_start = _window(done, count, size, limits.alignment)
        listed, positions_start = _window(
            positions.layout.offset + done, count, shader.POSITION_BYTES, limits.alignment
        )
        for first in range(0, end, room // size):
            shown = min(room // size, end - first)
            read, _ = _window(first, shown, size, limits.alignment)
            device.driver.dispatch(
                _pipeline(size),
                shader.PARAMETERS.pack(first, shown, count, output_start, positions_start),
                buffers,
                [written, listed, read],
                -(-count // WORKGROUP_SIZE),
                count * _COST,
            )
    return output
