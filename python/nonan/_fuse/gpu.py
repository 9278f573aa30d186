"""Runs stages on GPU arrays. Imported only once a formula is given one."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from nonan._expr.program import INPUT, SCALAR, Program
from nonan._fuse.constant import remembered
from nonan._fuse.graph import Graph
from nonan._fuse.stages import Stage, last_read_by, places
from nonan.gpu._array import asarray, run


class GpuRunner:
    def __init__(self, graph: Graph, stages: Sequence[Stage], leaves: int) -> None:
        place_of = places(graph, stages, leaves)
        self._arrays = [node.detail for node in graph.nodes if node.op == INPUT]
        self._results = [place_of[result] for result in graph.results]
        self._blanks = [None] * sum(len(stage.writes) for stage in stages)
        reads = [[place_of[node] for node in stage.reads] for stage in stages]
        self._passes = []
        for stage, spent in zip(stages, last_read_by(reads, self._results), strict=True):
            inputs, scalars = (
                [place_of[stage.step_nodes[step]] for step in stage.program.positions(op)]
                for op in (INPUT, SCALAR)
            )
            outputs = [(place_of[node], graph.nodes[node].shape) for node in stage.writes]
            program = _in_native_order(stage.program)
            self._passes.append((program, stage.shape, inputs, scalars, outputs, spent))

    def __call__(self, values: list[Any]) -> list[Any]:
        """The results, given the leaves' values in a list that it may use up."""
        for place in self._arrays:
            values[place] = remembered(values[place], "on the GPU", partial(asarray, values[place]))
        values += self._blanks
        for program, shape, inputs, scalars, outputs, spent in self._passes:
            arrays = run(
                program, shape, [values[it] for it in inputs], [values[it] for it in scalars]
            )
            # Equal outputs share memory there, and results must not.
            written = set()
            for (place, wanted), array, output in zip(
                outputs, arrays, program.outputs, strict=True
            ):
                array = array.astype(array.dtype, copy=output in written)
                values[place] = array if array.shape == wanted else array.reshape(wanted)
                written.add(output)
            for place in spent:
                values[place] = None
        return [values[place] for place in self._results]


def _in_native_order(program: Program) -> Program:
    """An upload swaps the bytes of a host array that needs it."""
    steps = (step._replace(dtype=step.dtype.newbyteorder("=")) for step in program.steps)
    return program._replace(steps=tuple(steps))
