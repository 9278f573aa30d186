"""Runs stages on GPU arrays. Imported only once a formula is given one."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from nonan._fuse.constant import remembered
from nonan._fuse.runner import Runner, Sweep
from nonan._fuse.stages import Stage
from nonan._ir.dtypes import DType, native
from nonan._ir.graph import Graph
from nonan._ir.ops import CAST, INPUT, SCALAR, SWAP_BYTES
from nonan._ir.program import Program, Step
from nonan._ir.views import Move
from nonan.gpu._array import Array, asarray, run


class GpuRunner(Runner):
    def __init__(self, graph: Graph, stages: Sequence[Stage], leaves: int) -> None:
        super().__init__(graph, stages, leaves)
        self._arrays = [node.detail for node in graph.nodes if node.op is INPUT]
        self._arrange(map(self._sweep, stages))

    def _sweep(self, stage: Stage) -> Sweep:
        program = _in_native_order(stage.program)
        inputs, scalars = (
            [self._place_of[stage.step_nodes[step]] for step in program.positions(op)]
            for op in (INPUT, SCALAR)
        )
        outputs = [(self._place_of[node], self._nodes[node].shape) for node in stage.writes]

        def run_stage(values: list[Any]) -> None:
            arrays = run(
                program, stage.shape, [values[it] for it in inputs], [values[it] for it in scalars]
            )
            # Equal outputs share memory there, and results must not.
            written = set()
            for (place, wanted), array, output in zip(
                outputs, arrays, program.outputs, strict=True
            ):
                array = array.copy() if output in written else array
                values[place] = array if array.shape == wanted else array.reshape(wanted)
                written.add(output)

        return Sweep(run_stage, stage.reads)

    def __call__(self, values: list[Any]) -> list[Any]:
        for place in self._arrays:
            values[place] = remembered(values[place], "on the GPU", partial(asarray, values[place]))
        return super().__call__(values)

    def _move(self, array: Any, move: Move) -> Any:
        return asarray(array)._move(move)

    def as_result(self, array: Any, dtype: DType) -> Any:
        return Array._computed(array._view, native(dtype))


def _in_native_order(program: Program) -> Program:
    """An upload swaps the bytes of a host array that needs it."""
    steps = (
        Step(CAST if op is SWAP_BYTES else op, native(dtype), args)
        for op, dtype, args in program.steps
    )
    return program._replace(steps=tuple(steps))
