"""Repeats an eager call from what was worked out for an earlier one of the same signature."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from nonan._ir.dtypes import DType, as_ufuncs_take
from nonan._ir.ops import Op
from nonan._ir.program import Program
from nonan.gpu import _device, _execute, _storage
from nonan.gpu._layout import Layout
from nonan.gpu._storage import View
from nonan.gpu._tiles import Dispatch, Launch, schedule

_MAX_KEPT = 1024


class Shortcut(NamedTuple):
    op: Op
    dispatches: list[Dispatch]
    #: The places among the operands of the arrays that are bound after the output.
    arrays: list[int]
    #: The places of the scalars, and the dtypes that they are cast to.
    scalars: list[tuple[int, DType]]
    layout: Layout
    dtype: DType
    #: What a signature names by `id`, held so that nothing else takes its place.
    named: object

    def run(self, operands: Sequence[Any], out: View | None) -> View:
        """Each operand is a GPU array or a scalar."""
        slots = b""
        for at, dtype in self.scalars:
            value = as_ufuncs_take(operands[at], dtype) if self.op.ufunc else operands[at]
            slots += _execute.slot(value, dtype)
        if out:
            out.buffer.note_overwrite()
        target = out or _storage.allocate(self.layout)
        buffers = [target.buffer]
        for at in self.arrays:
            buffers.append(operands[at]._view.buffer)
        _execute.queue(_device.current(), self.dispatches, slots, buffers)
        return target


known: dict[Hashable, Shortcut] = {}


def remember(
    signature: Hashable,
    op: Op,
    program: Program,
    views: Sequence[View | None],
    result: View,
    dtype: DType,
    named: object,
) -> None:
    """`program` has a leaf for each operand, in order. `views` has None for each scalar."""
    segment = _execute.only_segment(program)
    if segment is None:
        return
    inputs = [view for at in segment.inputs if (view := views[at])]
    if any(it.buffer is result.buffer and it != result for it in inputs):
        return  # it has to be copied first
    arrays = [at for at in segment.inputs if views[at] != result]
    launch = Launch(segment.program, result.layout.shape, *_execute.places_of([result], inputs))
    dispatches = schedule(launch, _device.current().limits).dispatches
    scalars = [(at, program.steps[at].dtype) for at in segment.scalars]
    if len(known) >= _MAX_KEPT:
        known.clear()
    known[signature] = Shortcut(op, dispatches, arrays, scalars, result.layout, dtype, named)
