"""Runs programs on views of device memory."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nonan._ir.dtypes import DType
from nonan._ir.ops import IMAG, INPUT, REAL, SCALAR, TABLE
from nonan._ir.program import Output, Program, Step
from nonan._ir.shapes import Shape
from nonan.gpu import _device, _storage
from nonan.gpu._layout import Layout
from nonan.gpu._segments import Segment, split
from nonan.gpu._shader.writer import VECTOR_BYTES
from nonan.gpu._storage import View
from nonan.gpu._tiles import Launch, schedule

#: A dtype of each size, to move elements as.
_BITS = {np.dtype(code).itemsize: np.dtype(code) for code in ("u1", "u2", "u4", "u8", "c16")}


class _Prepared(NamedTuple):
    inputs: list[int]
    scalars: list[int]
    #: The scalars that integers are raised to.
    exponents: list[int]
    segments: list[Segment]
    #: For each output, what the segments write: itself, or the two parts of a complex sum.
    parts: list[tuple[Output, ...]]


def execute(
    program: Program,
    shape: Shape,
    inputs: Sequence[View],
    scalars: Sequence[object] = (),
    out: View | None = None,
) -> list[View]:
    """Queues `program` and returns its outputs.

    A program with one output, not reduced, may be given `out` to write it to. That may overlap
    the inputs in any way.
    """
    prepared = _prepare(program, _device.current().limits.bindings)
    slots = {
        at: np.asarray(value, program.steps[at].dtype).tobytes().ljust(VECTOR_BYTES, b"\0")
        for at, value in zip(prepared.scalars, scalars, strict=True)
    }
    for at in prepared.exponents:
        if np.frombuffer(slots[at], program.steps[at].dtype)[0] < 0:
            raise ValueError("Integers to negative integer powers are not allowed.")
    if out:
        out.buffer.note_overwrite()
    values: dict[int | Output, View] = dict(zip(prepared.inputs, inputs, strict=True))
    for segment in prepared.segments:
        results = _run_segment(
            segment.program,
            shape,
            [values[at] for at in segment.inputs],
            b"".join([slots[at] for at in segment.scalars]),
            out if segment is prepared.segments[-1] else None,
        )
        values.update(zip(segment.results, results, strict=True))
        for at in segment.spent:
            del values[at]
    outputs = []
    for output, parts in zip(program.outputs, prepared.parts, strict=True):
        views = [values[part] for part in parts]
        if len(views) == 2:
            join = _joining_program(program.steps[output.step].dtype)
            views = execute(join, output.shape(shape), views)
        outputs.append(views[0])
    return outputs


def copy(view: View) -> View:
    """The same elements in new, dense memory."""
    program = Program((Step(INPUT, _BITS[view.layout.itemsize]),), (Output(0),))
    return execute(program, view.layout.shape, [view])[0]


@lru_cache(maxsize=1024)
def _prepare(program: Program, max_bindings: int) -> _Prepared:
    steps = list(program.steps)
    parts: list[tuple[Output, ...]] = []
    for output in program.outputs:
        dtype = steps[output.step].dtype
        if output.reduction and dtype.kind == "c":
            parts.append(tuple(output._replace(step=len(steps) + i) for i in range(2)))
            steps += [Step(op, np.finfo(dtype).dtype, (output.step,)) for op in (REAL, IMAG)]
        else:
            parts.append((output,))
    with_real_sums = Program(tuple(steps), tuple(part for group in parts for part in group))
    segments = split(with_real_sums, max_bindings)
    scalars = program.positions(SCALAR)
    powers = (it for it in steps if it.op.ufunc is np.power and it.dtype.kind == "i")
    exponents = [it.args[1] for it in powers if it.args[1] in scalars]
    return _Prepared(program.positions(INPUT), scalars, exponents, segments, parts)


def _joining_program(dtype: DType) -> Program:
    part = Step(INPUT, np.finfo(dtype).dtype)
    return Program((part, part, Step(TABLE["complex_from_parts"], dtype, (0, 1))), (Output(2),))


@lru_cache(maxsize=1024)
def _output_layouts(program: Program, shape: Shape) -> tuple[Layout, ...]:
    return tuple(
        Layout.dense(output.shape(shape), program.steps[output.step].dtype.itemsize)
        for output in program.outputs
    )


def _run_segment(
    program: Program, shape: Shape, inputs: list[View], scalars: bytes, out: View | None
) -> list[View]:
    outputs = [out] if out else list(map(_storage.allocate, _output_layouts(program, shape)))
    _launch(program, shape, outputs, inputs, scalars)
    return outputs


def _launch(
    program: Program,
    shape: Shape,
    outputs: list[View],
    inputs: list[View],
    scalars: bytes = b"",
    original_terms: int | None = None,
) -> None:
    device = _device.current()
    bound = list(outputs)
    bindings = list(range(len(outputs)))
    layouts = [view.layout for view in outputs]
    for view in inputs:
        # A buffer cannot be bound for reading and for writing at once.
        if view == outputs[0]:
            bindings.append(0)
        else:
            view = copy(view) if view.buffer is outputs[0].buffer else view
            bindings.append(len(bound))
            bound.append(view)
        layouts.append(view.layout)

    launch = Launch(program, shape, tuple(layouts), tuple(bindings), original_terms)
    dispatches, totals, terms = schedule(launch, device.limits)
    for array, layout in totals.items():
        bound[array] = _storage.allocate(layout)
    buffers = [view.buffer for view in bound]
    for shader, geometry, windows, workgroups in dispatches:
        pipeline = _device.pipeline(shader)
        device.driver.dispatch(pipeline, scalars + geometry, buffers, windows, workgroups)

    for array, layout in totals.items():
        output = program.outputs[array]
        merging = Program(
            (Step(INPUT, program.steps[output.step].dtype),), (Output(0, output.reduction, (1,)),)
        )
        column = Layout.dense((layout.shape[0], 1), outputs[array].layout.itemsize)
        target = View(outputs[array].buffer, column)
        _launch(merging, layout.shape, [target], [bound[array]], original_terms=terms)
