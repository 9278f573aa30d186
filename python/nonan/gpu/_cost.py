"""Estimates of work, in the words of shader source that `inlined_size` counts."""

from collections.abc import Sequence
from functools import lru_cache

from nonan._ir.ops import INPUT, SCALAR
from nonan._ir.program import Program, Step
from nonan.gpu._shader.library import inlined_size
from nonan.gpu._shader.steps import expression, type_name

#: To load or store a byte, and to find an array's element along one axis.
_A_BYTE = _AN_AXIS = 16


def step_size(step: Step, steps: Sequence[Step]) -> int:
    """Measures the work both to compile `step` and to run it once."""
    return 0 if step.op in (INPUT, SCALAR) else inlined_size(expression(step, steps))


@lru_cache(maxsize=1024)
def element_cost(program: Program, rank: int) -> int:
    """The work for one element of an index space with `rank` axes."""
    steps = program.steps
    cost = sum(step_size(step, steps) for step in steps)
    for at in *program.positions(INPUT), *(output.step for output in program.outputs):
        cost += _A_BYTE * steps[at].dtype.itemsize + _AN_AXIS * rank
    for at, op, _ in program.outputs:
        if op and op.reduction:
            fold = f"{op.reduction.fold}_{type_name(steps[at].dtype)}"
            cost += inlined_size(f"merge_{fold}(total, term_{fold}(value))")
    return cost
