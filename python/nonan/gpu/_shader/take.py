"""The shader that copies elements from computed positions."""

import struct

from nonan.gpu._shader import library
from nonan.gpu._shader.features import NONE
from nonan.gpu._shader.memory import Binding
from nonan.gpu._shader.writer import WORKGROUP_SIZE

POSITION_BYTES = 8
WRITABLE = [True, False, False]
#: The position of the first item that the source's binding shows, and how many it shows; how many
#: items to write, and where they and their positions start in their bindings.
PARAMETERS = struct.Struct("<q4I8x")


def source(size: int) -> str:
    """For items of `size` bytes. A position outside the source's binding is skipped."""
    output, positions, items = map(Binding, range(3), (size, POSITION_BYTES, size), WRITABLE)
    text = f"""
struct Parameters {{
    first: U64, shown: u32, items: u32, output_start: u32, positions_start: u32,
}}
@group(0) @binding(0) var<uniform> p: Parameters;
{output.declaration()}
{positions.declaration()}
{items.declaration()}
@compute @workgroup_size({WORKGROUP_SIZE})
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {{
    let thread = id.y * grid.x * {WORKGROUP_SIZE}u + id.x;
    if thread >= p.items {{ return; }}
    let position = {positions.load("p.positions_start + thread")};
    let read_at = position.x - p.first.x;
    let high_word = position.y - p.first.y - u32(position.x < p.first.x);
    if high_word != 0u || read_at >= p.shown {{ return; }}
    let write_at = p.output_start + thread;
    {output.store("write_at", items.load("read_at"))}
}}"""
    return library.link(text, NONE)
