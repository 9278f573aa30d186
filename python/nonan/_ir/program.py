"""The stage program: one sweep over an index space, as a straight line of steps.

A program holds no shape, no data and no scalar's value, so it can key a cache. It is run with the
stage's shape, one array for each `INPUT` step and one value for each `SCALAR` step, both in the
order of those steps. The arrays are broadcast to the stage's shape.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nonan._ir.dtypes import DType
from nonan._ir.ops import CAST, INPUT, SCALAR, Op
from nonan._ir.promotion import Loop
from nonan._ir.shapes import Shape, reduced


class Step(NamedTuple):
    """A value of `dtype`: `op` applied to the earlier steps at the positions `args`.

    Only `CAST` converts. Every other op is given exactly the dtypes of its `Loop`.
    """

    op: Op
    dtype: DType
    args: tuple[int, ...] = ()


class Output(NamedTuple):
    """A result: the step at position `step`, stored, or reduced over `axes` of the stage's shape.

    It has that step's dtype, and the stage's shape with the reduced axes kept at length 1.
    `axes` are sorted and not negative.
    """

    step: int
    reduction: Op | None = None
    axes: tuple[int, ...] = ()

    def shape(self, stage_shape: Shape) -> Shape:
        return reduced(stage_shape, self.axes, True)


class Program(NamedTuple):
    steps: tuple[Step, ...]
    outputs: tuple[Output, ...]

    def positions(self, op: Op) -> list[int]:
        """Where the steps with this op are, in order."""
        return [position for position, step in enumerate(self.steps) if step.op is op]


class ProgramBuilder:
    """Collects steps. Each method that adds one returns its position."""

    def __init__(self) -> None:
        self._steps: list[Step] = []

    def add(self, step: Step) -> int:
        self._steps.append(step)
        return len(self._steps) - 1

    def input(self, dtype: DType) -> int:
        return self.add(Step(INPUT, dtype))

    def scalar(self, dtype: DType) -> int:
        return self.add(Step(SCALAR, dtype))

    def cast(self, position: int, dtype: DType) -> int:
        """The value at `position` as `dtype`, which adds no step if it has that dtype."""
        if self._steps[position].dtype == dtype:
            return position
        return self.add(Step(CAST, dtype, (position,)))

    def apply(self, op: Op, loop: Loop, args: Sequence[int]) -> int:
        """`op` on `args`, after a cast of each to the dtype that `loop` wants."""
        cast_args = tuple(map(self.cast, args, loop.operands))
        return self.add(Step(op, loop.result, cast_args))

    def finish(self, outputs: Iterable[Output]) -> Program:
        return Program(tuple(self._steps), tuple(outputs))
