"""Cuts a program into segments that one shader each can run. Nothing here needs a device.

Nearly every program is one segment. A cut falls where a shader would have too many arrays or sums,
take too long to compile, or sum over two sets of axes; values that cross it go through memory.
"""

import enum
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from nonan._ir.ops import INPUT, SCALAR
from nonan._ir.program import Output, Program, ProgramBuilder, Step
from nonan.gpu._cost import step_size
from nonan.gpu._shader.steps import type_name
from nonan.gpu._shader.writer import MAX_REDUCTIONS

#: In `inlined_size`. It also keeps a thread's loops far below llvmpipe's 65,535 iterations.
MAX_SIZE = 60_000

#: With three scalars a step, the parameters still fit in their 16 KiB.
MAX_STEPS = 200

#: A step to compute, by its position, or an output to write.
_Task = int | Output


class Grain(enum.IntEnum):
    """How finely a program is cut."""

    FUSED = enum.auto()
    #: Each reduction is a segment of its own, so that it adds in the same order as under `STEPS`.
    SUMS_APART = enum.auto()
    #: And so is each step.
    STEPS = enum.auto()


class Segment(NamedTuple):
    """A program, and the names in the whole program of what it reads and writes."""

    program: Program
    inputs: tuple[int, ...]
    scalars: tuple[int, ...]
    results: tuple[_Task, ...]
    #: The inputs that no later segment reads.
    spent: tuple[int, ...]


def split(program: Program, max_bindings: int, grain: Grain = Grain.FUSED) -> list[Segment]:
    """The segments, in order. Raises TypeError for a step that the GPU cannot run."""
    steps = program.steps
    tasks = _live_tasks(program)
    last_use = {arg: at for at, task in enumerate(tasks) for arg in _args(task, steps)}
    segments = []
    start = 0
    while start < len(tasks):
        end = start + 1
        fitting = _fitting(tasks, start, steps, last_use, max_bindings)
        for earlier, task in itertools.pairwise(fitting):
            if _are_apart(earlier, task, grain):
                break
            end += 1
        mentioned = _mentioned(tasks[start:end], steps)
        needed_later = {value for value in mentioned if last_use[value] >= end}
        segments.append(_segment(tasks[start:end], steps, needed_later))
        start = end
    return segments


def live_steps(program: Program) -> list[Step]:
    """The steps that are computed."""
    return [program.steps[task] for task in _live_tasks(program) if isinstance(task, int)]


def _are_apart(earlier: _Task, task: _Task, grain: Grain) -> bool:
    if grain is Grain.FUSED:
        return False
    if any(isinstance(it, Output) and it.reduction for it in (earlier, task)):
        return True
    return grain is Grain.STEPS and not (isinstance(task, Output) and task.step == earlier)


def _args(task: _Task, steps: tuple[Step, ...]) -> tuple[int, ...]:
    return (task.step,) if isinstance(task, Output) else steps[task].args


def _mentioned(tasks: list[_Task], steps: tuple[Step, ...]) -> set[int]:
    computed = {task for task in tasks if isinstance(task, int)}
    return computed.union(*(_args(task, steps) for task in tasks))


def _live_tasks(program: Program) -> list[_Task]:
    """The steps that some output needs, each followed at once by its outputs."""
    outputs: dict[int, list[Output]] = {}
    for output in dict.fromkeys(program.outputs):
        outputs.setdefault(output.step, []).append(output)
    live = set(outputs)
    tasks: list[_Task] = []
    for at, step in reversed(list(enumerate(program.steps))):
        if at in live:
            type_name(step.dtype)
            live.update(step.args)
            tasks += reversed(outputs.get(at, []))
            if step.op not in (INPUT, SCALAR):
                tasks.append(at)
    return tasks[::-1]


def _fitting(
    tasks: list[_Task],
    start: int,
    steps: tuple[Step, ...],
    last_use: dict[int, int],
    max_bindings: int,
) -> Iterator[_Task]:
    """The longest run of tasks from `start` that fits in a shader. It has at least one."""
    computed: set[int] = set()
    read: set[int] = set()
    axes = set()
    outputs = reductions = size = 0
    for at, task in enumerate(tasks[start : start + MAX_STEPS], start):
        read.update(
            a for a in _args(task, steps) if a not in computed and steps[a].op is not SCALAR
        )
        if isinstance(task, Output):
            outputs += 1
            if task.reduction:
                axes.add(task.axes)
                reductions += 1
        else:
            computed.add(task)
            size += step_size(steps[task], steps)
        bindings = len(read) + outputs + sum(last_use[value] > at for value in computed)
        is_full = bindings > max_bindings or size > MAX_SIZE or reductions > MAX_REDUCTIONS
        if at > start and (is_full or len(axes) > 1):
            return
        yield task


def _segment(tasks: list[_Task], steps: tuple[Step, ...], needed_later: set[int]) -> Segment:
    builder = ProgramBuilder()
    renamed: dict[int, int] = {}
    inputs, scalars = [], []
    results: dict[_Task, Output] = {}
    for task in tasks:
        for arg in _args(task, steps):
            if arg in renamed:
                continue
            if steps[arg].op is SCALAR:
                scalars.append(arg)
                renamed[arg] = builder.scalar(steps[arg].dtype)
            else:
                inputs.append(arg)
                renamed[arg] = builder.input(steps[arg].dtype)
        if isinstance(task, Output):
            results[task] = task._replace(step=renamed[task.step])
        else:
            args = tuple(renamed[arg] for arg in steps[task].args)
            renamed[task] = builder.add(steps[task]._replace(args=args))
            if task in needed_later:
                results[task] = Output(renamed[task])
    spent = tuple(arg for arg in inputs if arg not in needed_later)
    program = builder.finish(results.values())
    return Segment(program, tuple(inputs), tuple(scalars), tuple(results), spent)
