"""Compiles stages for the executor in `src/cpu/stage`."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from nonan._compile.producers import Follows, choose_producers, follows, too_often, written_node
from nonan._compile.schedule import Schedule
from nonan._compile.stages import Call, Stage, state_of
from nonan._ir.dtypes import DType, name_of
from nonan._ir.graph import Graph
from nonan._ir.ops import Accuracy, Foreign, Kind
from nonan._ir.program import Step
from nonan._ir.shapes import Shape
from nonan._ir.views import Move, Selection
from nonan._nonan import BorrowedLoop, CpuPlan, CpuStage

#: Tests set it, to reach blocks, segments and threads with a few hundred elements.
SHRUNK = False


class _Output(NamedTuple):
    """As in `src/python/runtime/plan.rs`."""

    place: int
    dtype: DType
    shape: Shape
    order: Sequence[int]
    result: int | None
    is_scalar: bool


class _Compiled(NamedTuple):
    stage: CpuStage
    #: The nodes that it and its producers take from the list of values.
    reads: list[int]
    #: The stages that are its producers, each followed by its own.
    producers: list[int]


class CpuSchedule(Schedule):
    def __init__(self, graph: Graph, stages: Sequence[Stage | Call]) -> None:
        super().__init__(graph, stages)
        self._all = stages
        self._stages = {index: it for index, it in enumerate(stages) if isinstance(it, Stage)}
        self._writers = {node: index for index, it in enumerate(stages) for node in it.writes}
        #: The positions of the stages that are producers.
        self.producers = choose_producers(graph, stages)
        while True:
            compiled: dict[int, _Compiled] = {}
            for index, stage in self._stages.items():
                compiled[index] = self._compile(stage, compiled)
            roots = {index: it for index, it in compiled.items() if index not in self.producers}
            repeats = (
                pair
                for root in roots.values()
                for pair in zip(root.producers, root.stage.producer_repeats(), strict=True)
            )
            wasteful = {it for it in too_often(repeats) if not self._stages[it].is_cheap()}
            if not wasteful:
                break
            self.producers -= wasteful
        self._roots = roots

    def _compile(self, stage: Stage, earlier: dict[int, _Compiled]) -> _Compiled:
        sources: list[int | tuple[int, int]] = []
        producers: dict[tuple[int, Follows], int] = {}
        reads, below = [], []
        for node in stage.reads:
            written = written_node(self._nodes, node)
            writer = self._writers.get(written)
            if writer is None or writer not in self.producers:
                sources.append(self._place_of[node])
                reads.append(node)
                continue
            mapping = follows(self._nodes, self._stages[writer], node, stage)
            assert mapping is not None
            if (writer, mapping) not in producers:
                producers[writer, mapping] = len(producers)
                reads += earlier[writer].reads
                below += [writer, *earlier[writer].producers]
            sources.append((producers[writer, mapping], self._stages[writer].writes.index(written)))
        steps = stage.program.steps
        compiled = CpuStage(
            [(step.op.id, _loop_for(step, steps), step.dtype, step.args) for step in steps],
            list(self._outputs(stage)),
            (stage.shape, stage.order or tuple(range(len(stage.shape))), stage.axes or ()),
            sources,
            [(earlier[writer].stage, mapping) for writer, mapping in producers],
            SHRUNK,
        )
        return _Compiled(compiled, reads, below)

    def _outputs(self, stage: Stage) -> Iterator[tuple[Any, ...]]:
        """As in `src/python/runtime/stage.rs`, with the results of each state as one."""
        pairs = zip(stage.program.outputs, (self._nodes[it] for it in stage.writes), strict=True)
        for state, group in groupby(pairs, lambda it: state_of(it[1])):
            if state is None:
                yield from ((step, op.id if op else None) for (step, op, _), _ in group)
                continue
            nodes = [node for _, node in group]
            op, _, _, args, params, _ = nodes[0]
            names = op.results + op.words
            wanted = [(names.index(it.params["result"]), it.dtype) for it in nodes]
            options = params["skipna"], params["ddof"], params["reliability"]
            yield [stage.steps[arg] for arg in args], op.id, options, wanted

    def plan(self, lengths: Sequence[int]) -> CpuPlan:
        """`lengths` are those that other calls may change."""
        results = {place: index for index, place in enumerate(self._results)}
        run = {index: it for index, it in enumerate(self._all) if index not in self.producers}
        arranged = self._arrange(self._roots.get(index, it).reads for index, it in run.items())
        viewed = {source for turn in arranged for _, source, _ in turn.views}
        calls = (it for it in self._all if isinstance(it, Call))
        viewed |= {self._place_of[read] for call in calls for read in call.reads}

        def output(position: int) -> _Output:
            place, node = self._place_of[position], self._nodes[position]
            # A plan serves every dtype that equals this one, so it keeps nothing that differs.
            dtype = np.dtype(node.dtype.type if node.dtype.kind == "V" else node.dtype.str)
            is_scalar = node.size == 1 and place not in viewed and place not in results
            order = node.order or range(len(node.shape))
            return _Output(place, dtype, node.shape, order, results.get(place), is_scalar)

        turns = []
        for (index, stage), turn in zip(run.items(), arranged, strict=True):
            views = [(place, source, list(map(_move, view))) for place, source, view in turn.views]
            if isinstance(stage, Call):
                reads, (write,) = [self._place_of[it] for it in stage.reads], stage.writes
                shape, place = self._nodes[write].shape, self._place_of[write]
                work: tuple[Any, ...] = self._kernel(stage), shape, reads, place
            else:
                work = self._roots[index].stage, list(map(output, stage.writes))
            turns.append((views, work, turn.spent))
        sizes = [
            (self._place_of[it], self._nodes[it].dtype, self._nodes[it].params["lengths"])
            for it in self._sizes
        ]
        return CpuPlan(
            turns, self._literals, sizes, self._made, self._results, lengths, self.nbytes
        )


def _move(move: Move) -> object:
    """As in `src/python/runtime/views.rs`."""
    if isinstance(move, Selection):
        return [(it.start, it.step if len(it) > 1 else 1, len(it)) for it in move.picks], move.axes
    return methodcaller("reshape", move.shape)


def _loop_for(step: Step, steps: Sequence[Step]) -> BorrowedLoop | None:
    """The loop of the op's ufunc, where it has no code of its own."""
    op, inputs = step.op, [steps[arg].dtype for arg in step.args]
    ufunc, which, result = op.ufunc, op.which, step.dtype
    if ufunc is None or op.kind is Kind.FUNCTION or op.accuracy is Accuracy.FAITHFUL:
        return None
    if (tuple(map(name_of, inputs)), name_of(result)) in op.signatures:
        return None
    # Fixing the inputs too would tell `long` from `long long`, which dtypes do not.
    fixed = tuple(result if at == ufunc.nin + which else None for at in range(ufunc.nargs))
    private: Any = ufunc
    dtypes, capsule = private._resolve_dtypes_and_context(
        (*inputs, *[None] * ufunc.nout), signature=fixed
    )
    results = dtypes[ufunc.nin :]
    if [*dtypes[: ufunc.nin], results[which]] != [*inputs, result] or any(
        it.hasobject for it in results
    ):
        raise TypeError(f"{ufunc.__name__} has no loop for these dtypes that a formula can use")
    private._get_strided_loop(capsule)
    origin = (op.scalars, op.is_external) if isinstance(op, Foreign) else (None, False)
    return BorrowedLoop(capsule, inputs, results, which, *origin)
