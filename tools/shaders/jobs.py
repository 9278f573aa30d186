"""A case as a device sees it: WGSL, buffers and dispatches. A job can be kept in a folder."""

import math
import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nonan.gpu._device import Limits
from nonan.gpu._execute import merging_program
from nonan.gpu._layout import Layout
from nonan.gpu._shader.features import Features
from nonan.gpu._shader.writer import VECTOR_BYTES, source
from nonan.gpu._tiles import Launch, schedule
from numpy.lib.array_utils import byte_bounds

from tools.shaders.cases import Array, Case


class Dispatch(NamedTuple):
    source: str
    parameters: bytes
    #: For each storage binding, its buffer's place in the job, and an offset and size in bytes.
    windows: list[tuple[int, int, int]]
    workgroups: int


class Job(NamedTuple):
    """The dispatches should leave `expected` at the start of the first buffer."""

    buffers: list[bytes]
    dispatches: list[Dispatch]
    elements: int
    expected: Array

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "job.pickle").write_bytes(pickle.dumps(self))
        for path, dispatch in zip(self.shader_paths(folder), self.dispatches, strict=True):
            path.write_text(dispatch.source)

    def shader_paths(self, folder: Path) -> list[Path]:
        return [folder / f"{number}.wgsl" for number in range(len(self.dispatches))]


def load(folder: Path) -> Job:
    job: Job = pickle.loads((folder / "job.pickle").read_bytes())
    return job


def job_of(case: Case, features: Features) -> Job:
    limits = Limits(binding_bytes=1 << 31, alignment=16, bindings=30, features=features)
    if case.as_if_large:
        limits = limits._replace(elements_in_teams=0)
    shape = np.broadcast_shapes(*(operand.shape for operand in case.operands))
    job = Job([], [], math.prod(shape), case.expected)
    output = Layout.dense(case.expected.shape, case.expected.itemsize)
    arrays = [] if case.in_place else [_allocate(job, output)]
    arrays += [_upload(job, operand) for operand in case.operands if operand.ndim]
    scalars = (it.tobytes().ljust(VECTOR_BYTES, b"\0") for it in case.operands if not it.ndim)
    bindings = (0,) * case.in_place + tuple(range(len(arrays)))
    launch = Launch(case.program, shape, tuple(arrays[at][1] for at in bindings), bindings)
    _add_dispatches(job, launch, limits, [buffer for buffer, _ in arrays], b"".join(scalars))
    return job


def _allocate(job: Job, layout: Layout) -> tuple[int, Layout]:
    # Not zeros, which may be the right answer.
    size = layout.end * layout.itemsize
    job.buffers.append(b"\xa5" * (size + -size % VECTOR_BYTES))
    return len(job.buffers) - 1, layout


def _upload(job: Job, view: Array) -> tuple[int, Layout]:
    whole = view if view.base is None else view.base
    job.buffers.append(whole.tobytes("A"))
    offset = (view.ctypes.data - byte_bounds(whole)[0]) // view.itemsize
    strides = tuple(stride // view.itemsize for stride in view.strides)
    return len(job.buffers) - 1, Layout(view.shape, strides, offset, view.itemsize, whole.size)


def _add_dispatches(
    job: Job, launch: Launch, limits: Limits, buffers: list[int], scalars: bytes = b""
) -> None:
    """Those of `launch`, and then those that merge its partial totals."""
    dispatches, totals, terms = schedule(launch, limits)
    bound = [_allocate(job, totals[0])[0], *buffers[1:]] if totals else buffers
    for shader, geometry, windows, workgroups, _ in dispatches:
        placed = [(buffer, *window) for buffer, window in zip(bound, windows, strict=True)]
        job.dispatches.append(Dispatch(source(shader), scalars + geometry, placed, workgroups))
    if totals:
        layouts = Layout.dense((totals[0].shape[0], 1), job.expected.itemsize), totals[0]
        merge = Launch(
            merging_program(launch.program, [0]), totals[0].shape, layouts, (0, 1), terms
        )
        _add_dispatches(job, merge, limits, [buffers[0], bound[0]])
