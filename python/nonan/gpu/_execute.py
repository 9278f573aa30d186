"""Runs programs on views of device memory."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nonan import _nonan
from nonan._ir.dtypes import DType
from nonan._ir.ops import IMAG, INPUT, REAL, SCALAR, TABLE
from nonan._ir.program import Output, Program, Step
from nonan._ir.shapes import Shape
from nonan.gpu import _device, _slabs, _storage
from nonan.gpu._layout import Layout
from nonan.gpu._segments import Grain, Segment, split
from nonan.gpu._shader.writer import MAX_REDUCTIONS, VECTOR_BYTES, total_size
from nonan.gpu._storage import HostArray, View
from nonan.gpu._tiles import Dispatch, Launch, schedule

#: A dtype of each size, to move elements as.
_BITS = {np.dtype(code).itemsize: np.dtype(code) for code in ("u1", "u2", "u4", "u8", "c16")}

#: Arrays, by the step or the output of a program that each is.
_Values = Mapping[int | Output, View]


class _Prepared(NamedTuple):
    #: With a real sum for each part of a complex one, and no output twice.
    program: Program
    inputs: list[int]
    scalars: list[int]
    #: The scalars that integers are raised to.
    exponents: list[int]
    segments: list[Segment]
    #: For each output, what the segments write: itself, or the two parts of a complex sum.
    parts: list[tuple[Output, ...]]
    #: The axes that every output is reduced over, if there are such.
    summed: tuple[int, ...]


def execute(
    program: Program,
    shape: Shape,
    inputs: Sequence[View],
    scalars: Sequence[object] = (),
    out: View | None = None,
    grain: Grain = Grain.FUSED,
) -> list[View]:
    """Queues `program` and returns its outputs.

    A program with one output, not reduced, may be given `out` to write it to. That may overlap
    the inputs in any way.
    """
    prepared = _prepare(program, _device.current().limits.bindings, grain)
    slots = {
        at: slot(value, program.steps[at].dtype)
        for at, value in zip(prepared.scalars, scalars, strict=True)
    }
    for at in prepared.exponents:
        if np.frombuffer(slots[at], program.steps[at].dtype)[0] < 0:
            raise ValueError("Integers to negative integer powers are not allowed.")
    if out:
        out.buffer.note_overwrite()
    if slabs := _slabs_for(prepared, shape, inputs):
        values = _run_slabs(prepared, shape, inputs, slots, slabs)
    else:
        targets: _Values = {program.outputs[0]: out} if out else {}
        values = _run_segments(prepared, shape, inputs, slots, targets)
    outputs = []
    for output, parts in zip(program.outputs, prepared.parts, strict=True):
        views = [values[part] for part in parts]
        if len(views) == 2:
            join = _joining_program(program.steps[output.step].dtype)
            views = execute(join, output.shape(shape), views)
        outputs.append(views[0])
    return outputs


def slot(scalar: object, dtype: DType) -> bytes:
    """A scalar as a shader's parameters hold it."""
    return np.asarray(scalar, dtype).tobytes().ljust(VECTOR_BYTES, b"\0")


def only_segment(program: Program) -> Segment | None:
    """None if there are several, or if a scalar's value has to be checked."""
    prepared = _prepare(program, _device.current().limits.bindings, Grain.FUSED)
    return None if len(prepared.segments) > 1 or prepared.exponents else prepared.segments[0]


def copy(view: View) -> View:
    """The same elements in new, dense memory."""
    program = Program((Step(INPUT, _BITS[view.layout.itemsize]),), (Output(0),))
    return execute(program, view.layout.shape, [view])[0]


def fill(view: View, element: HostArray) -> None:
    """Writes the bits of a 0-d array to every element."""
    bits = _BITS[view.layout.itemsize]
    program = Program((Step(SCALAR, bits),), (Output(0),))
    execute(program, view.layout.shape, [], [element.view(bits)], view)


def download(view: View, dtype: DType) -> HostArray:
    """The elements of any view, in C order."""
    return _storage.download(view if _storage.is_downloadable(view.layout) else copy(view), dtype)


@lru_cache(maxsize=1024)
def _prepare(program: Program, max_bindings: int, grain: Grain) -> _Prepared:
    steps = list(program.steps)
    parts: list[tuple[Output, ...]] = []
    for output in program.outputs:
        dtype = steps[output.step].dtype
        if output.reduction and dtype.kind == "c":
            parts.append(tuple(output._replace(step=len(steps) + i) for i in range(2)))
            steps += [Step(op, np.finfo(dtype).dtype, (output.step,)) for op in (REAL, IMAG)]
        else:
            parts.append((output,))
    outputs = tuple(dict.fromkeys(part for group in parts for part in group))
    with_real_sums = Program(tuple(steps), outputs)
    segments = split(with_real_sums, max_bindings, grain)
    scalars = program.positions(SCALAR)
    powers = (it for it in steps if it.op.ufunc is np.power and it.dtype.kind == "i")
    exponents = [it.args[1] for it in powers if it.args[1] in scalars]
    axes = {output.axes for output in outputs}
    summed = axes.pop() if len(axes) == 1 else ()
    inputs = program.positions(INPUT)
    return _Prepared(with_real_sums, inputs, scalars, exponents, segments, parts, summed)


def _joining_program(dtype: DType) -> Program:
    part = Step(INPUT, np.finfo(dtype).dtype)
    return Program((part, part, Step(TABLE["complex_from_parts"], dtype, (0, 1))), (Output(2),))


@lru_cache(maxsize=1024)
def _output_layouts(program: Program, shape: Shape) -> tuple[Layout, ...]:
    return tuple(
        Layout.dense(output.shape(shape), program.steps[output.step].dtype.itemsize)
        for output in program.outputs
    )


def _run_segments(
    prepared: _Prepared,
    shape: Shape,
    inputs: Sequence[View],
    slots: Mapping[int, bytes],
    targets: _Values,
    is_partial: bool = False,
) -> _Values:
    """Outputs that have no target are given new memory."""
    values: dict[int | Output, View] = dict(zip(prepared.inputs, inputs, strict=True))
    for program, reads, scalars, results, spent in prepared.segments:
        for result, layout in zip(results, _output_layouts(program, shape), strict=True):
            values[result] = targets.get(result) or _storage.allocate(layout)
        _launch(
            program,
            shape,
            [values[result] for result in results],
            [values[at] for at in reads],
            b"".join([slots[at] for at in scalars]),
            is_partial=is_partial,
        )
        for at in spent:
            del values[at]
    return values


def _slabs_for(prepared: _Prepared, shape: Shape, inputs: Sequence[View]) -> _slabs.Slabs | None:
    """None if the scratch memory is small anyway, or in proportion to one of the arrays."""
    most = _slabs.STORED_ELEMENTS if len(prepared.segments) > 1 else _slabs.SUMMED_ELEMENTS
    if not prepared.summed or math.prod(shape) <= most:
        return None
    most = max(most, *(math.prod(view.layout.shape) for view in inputs), 0)
    return _slabs.Slabs(shape, prepared.summed, most) if math.prod(shape) > most else None


def _run_slabs(
    prepared: _Prepared,
    shape: Shape,
    inputs: Sequence[View],
    slots: Mapping[int, bytes],
    slabs: _slabs.Slabs,
) -> _Values:
    program, is_partial = prepared.program, slabs.pieces > 1
    results = list(map(_storage.allocate, _output_layouts(program, shape)))
    rows = results[0].layout.end
    written = results
    if is_partial:
        sizes = (total_size(program, array) for array in range(len(results)))
        written = [_storage.allocate(Layout.dense((rows, slabs.pieces), size)) for size in sizes]
    done = 0
    for slab in slabs:
        own = program.outputs[0].shape(slab.shape)
        targets: _Values = {
            output: View(buffer, layout.run_from(done, own))
            for output, (buffer, layout) in zip(program.outputs, written, strict=True)
        }
        parts = [View(buffer, slab.of(layout)) for buffer, layout in inputs]
        _run_segments(prepared, slab.shape, parts, slots, targets, is_partial)
        done += math.prod(own)
    if is_partial:
        _merge(program, dict(enumerate(written)), results, math.prod(shape) // rows)
    return dict(zip(program.outputs, results, strict=True))


def _launch(
    program: Program,
    shape: Shape,
    outputs: list[View],
    inputs: list[View],
    scalars: bytes = b"",
    original_terms: int | None = None,
    is_partial: bool = False,
) -> None:
    device, first = _device.current(), outputs[0]
    # A buffer cannot be bound for reading and for writing at once.
    inputs = [copy(it) if it.buffer is first.buffer and it != first else it for it in inputs]
    bound = outputs + [it for it in inputs if it != first]
    launch = Launch(program, shape, *places_of(outputs, inputs), original_terms, is_partial)
    dispatches, totals, terms = schedule(launch, device.limits)
    for array, layout in totals.items():
        bound[array] = _storage.allocate(layout)
    queue(device, dispatches, scalars, [view.buffer for view in bound])
    if totals:
        _merge(program, {array: bound[array] for array in totals}, outputs, terms, is_partial)


def places_of(
    outputs: list[View], inputs: list[View]
) -> tuple[tuple[Layout, ...], tuple[int, ...]]:
    """Their layouts and bindings. An input that is the first output shares its binding."""
    free = itertools.count(len(outputs))
    bindings = *range(len(outputs)), *[0 if it == outputs[0] else next(free) for it in inputs]
    return tuple([it.layout for it in outputs + inputs]), bindings


def queue(
    device: _device.Device,
    dispatches: Sequence[Dispatch],
    scalars: bytes,
    buffers: "list[_nonan.GpuBuffer]",
) -> None:
    for shader, geometry, windows, workgroups, cost in dispatches:
        pipeline = _device.pipeline(shader)
        device.driver.dispatch(pipeline, scalars + geometry, buffers, windows, workgroups, cost)


def merging_program(program: Program, outputs: Sequence[int]) -> Program:
    """Reduces the rows of the partial sums of these outputs."""
    reduced = [program.outputs[at] for at in outputs]
    return Program(
        tuple(Step(INPUT, program.steps[it.step].dtype) for it in reduced),
        tuple(Output(at, it.reduction, (1,)) for at, it in enumerate(reduced)),
    )


def _merge(
    program: Program,
    totals: Mapping[int, View],
    targets: Sequence[View],
    terms: int,
    is_partial: bool = False,
) -> None:
    """Reduces each row of the partial sums of some outputs to an element of their dense targets."""
    at_once = min(_device.current().limits.bindings // 2, MAX_REDUCTIONS)
    for start in range(0, len(totals), at_once):
        arrays = list(totals)[start : start + at_once]
        shape = totals[arrays[0]].layout.shape
        columns = [
            View(targets[at].buffer, targets[at].layout.run_from(0, (shape[0], 1))) for at in arrays
        ]
        inputs = [totals[at] for at in arrays]
        _launch(merging_program(program, arrays), shape, columns, inputs, b"", terms, is_partial)
