"""Runs stages on GPU arrays. Imported only once a formula is given one."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from nonan._compile.schedule import Schedule
from nonan._compile.stages import Call, Stage
from nonan._ir.dtypes import DType, native
from nonan._ir.graph import Graph
from nonan._ir.ops import CAST, INPUT, SCALAR, SWAP_BYTES
from nonan._ir.program import Program, Step
from nonan._trace.constant import remembered
from nonan.gpu._array import Array, asarray, run
from nonan.gpu._segments import Grain
from nonan.gpu._warmup import warmup_of


class GpuPlan(Schedule):
    def __init__(self, graph: Graph, stages: Sequence[Stage | Call], traced: Graph) -> None:
        """`traced` is the graph before it was lowered."""
        super().__init__(graph, stages)
        self._literals += [self._nodes[it].value() for it in self._sizes]
        self._made -= len(self._sizes)
        leaves = ((at, it) for at, it in enumerate(graph.nodes) if not it.args)
        self._arrays = [self._place_of[at] for at, it in leaves if it.op is INPUT or it.shape]
        self._turns = self._arrange(stage.reads for stage in stages)
        self._sweeps = [
            self._call(it) if isinstance(it, Call) else self._sweep(it) for it in stages
        ]
        swept = [it for it in stages if isinstance(it, Stage)]
        has_mean = any(
            it.op.name == "weighted_mean" and it.dtype.kind != "c" for it in traced.nodes
        )
        self._warmup = warmup_of(frozenset(_in_native_order(it.program) for it in swept), has_mean)
        self._elements = max((math.prod(stage.shape) for stage in swept), default=0)

    def _call(self, call: Call) -> Callable[[list[Any], Grain], None]:
        kernel, (write,) = self._kernel(call), call.writes

        def run_call(values: list[Any], _: Grain) -> None:
            operands = (asarray(values[self._place_of[it]]) for it in call.reads)
            values[self._place_of[write]] = kernel(self._nodes[write].shape, *operands)

        return run_call

    def _sweep(self, stage: Stage) -> Callable[[list[Any], Grain], None]:
        program = _in_native_order(stage.program)
        inputs, scalars = (
            [self._place_of[stage.step_nodes[step]] for step in program.positions(op)]
            for op in (INPUT, SCALAR)
        )
        outputs = [(self._place_of[node], self._nodes[node].shape) for node in stage.writes]

        def run_stage(values: list[Any], grain: Grain) -> None:
            operands = [values[it] for it in inputs], [values[it] for it in scalars]
            arrays = run(program, stage.shape, *operands, grain)
            # Equal outputs share memory there, and results must not.
            written = set()
            for (place, wanted), array, output in zip(
                outputs, arrays, program.outputs, strict=True
            ):
                array = array.copy() if output in written else array
                values[place] = array if array.shape == wanted else array.reshape(wanted)
                written.add(output)

        return run_stage

    def run(self, leaves: Sequence[Any], dtypes: Sequence[DType]) -> list[Any]:
        """The results, each in memory of its own and with its own dtype."""
        grain = self._warmup.next_grain(self._elements)
        if grain is Grain.STEPS:
            # Its intermediate values take memory, which they may not need once fused.
            with suppress(MemoryError):
                return self._run(leaves, dtypes, grain)
            grain = Grain.SUMS_APART
        return self._run(leaves, dtypes, grain)

    def _run(self, leaves: Sequence[Any], dtypes: Sequence[DType], grain: Grain) -> list[Any]:
        values: list[Any] = [*leaves, *self._literals, *[None] * self._made]
        for place in self._arrays:
            values[place] = remembered(values[place], "on the GPU", partial(asarray, values[place]))
        for sweep, turn in zip(self._sweeps, self._turns, strict=True):
            for place, source, view in turn.views:
                values[place] = values[source]
                for move in view:
                    values[place] = asarray(values[place])._move(move)
            sweep(values, grain)
            for place in turn.spent:
                values[place] = None
        pairs = zip(self._results, dtypes, strict=False)  # A gradient's trace has one more.
        return [Array._computed(values[place]._view, native(dtype)) for place, dtype in pairs]


def _in_native_order(program: Program) -> Program:
    """An upload swaps the bytes of a host array that needs it."""
    steps = (
        Step(CAST if op is SWAP_BYTES else op, native(dtype), args)
        for op, dtype, args in program.steps
    )
    return program._replace(steps=tuple(steps))
