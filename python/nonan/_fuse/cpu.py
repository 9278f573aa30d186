"""Compiles stages for the executor in `src/cpu/stage`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nonan._fuse.feeds import Follows, choose_feeds, follows, too_often, written_node
from nonan._fuse.schedule import Schedule
from nonan._fuse.stages import Stage
from nonan._ir.dtypes import DType, name_of
from nonan._ir.graph import Graph
from nonan._ir.ops import Accuracy, Foreign, Kind
from nonan._ir.program import Step
from nonan._ir.shapes import Shape
from nonan._nonan import BorrowedLoop, CpuPlan, CpuStage

#: Tests set it, to reach blocks, segments and threads with a few hundred elements.
SHRUNK = False


class _Output(NamedTuple):
    """As in `src/python/plan.rs`."""

    place: int
    dtype: DType
    shape: Shape
    order: Sequence[int]
    result: int | None
    is_scalar: bool


class _Compiled(NamedTuple):
    stage: CpuStage
    #: The nodes that it and its feeds take from the list of values.
    reads: list[int]
    #: The stages that are its feeds, each followed by its own.
    feeds: list[int]


class CpuSchedule(Schedule):
    def __init__(self, graph: Graph, stages: Sequence[Stage], leaves: int) -> None:
        super().__init__(graph, stages, leaves)
        self._stages = stages
        self._writers = {node: index for index, it in enumerate(stages) for node in it.writes}
        #: The positions of the stages that are feeds.
        self.feeds = choose_feeds(graph, stages)
        while True:
            compiled: list[_Compiled] = []
            for stage in stages:
                compiled.append(self._compile(stage, compiled))
            roots = {index: it for index, it in enumerate(compiled) if index not in self.feeds}
            repeats = (
                pair
                for root in roots.values()
                for pair in zip(root.feeds, root.stage.feed_repeats(), strict=True)
            )
            if not (wasteful := {it for it in too_often(repeats) if not stages[it].is_cheap()}):
                break
            self.feeds -= wasteful
        self._roots = roots

    def _compile(self, stage: Stage, earlier: Sequence[_Compiled]) -> _Compiled:
        sources: list[int | tuple[int, int]] = []
        feeds: dict[tuple[int, Follows], int] = {}
        reads, below = [], []
        for node in stage.reads:
            written = written_node(self._nodes, node)
            writer = self._writers.get(written)
            if writer is None or writer not in self.feeds:
                sources.append(self._place_of[node])
                reads.append(node)
                continue
            mapping = follows(self._nodes, self._stages[writer], node, stage)
            assert mapping is not None
            if (writer, mapping) not in feeds:
                feeds[writer, mapping] = len(feeds)
                reads += earlier[writer].reads
                below += [writer, *earlier[writer].feeds]
            sources.append((feeds[writer, mapping], self._stages[writer].writes.index(written)))
        steps, outputs = stage.program
        compiled = CpuStage(
            [(step.op.id, _loop_for(step, steps), step.dtype, step.args) for step in steps],
            [(step, op.id if op else None) for step, op, _ in outputs],
            (stage.shape, stage.order or tuple(range(len(stage.shape))), stage.axes or ()),
            sources,
            [(earlier[writer].stage, mapping) for writer, mapping in feeds],
            SHRUNK,
        )
        return _Compiled(compiled, reads, below)

    def plan(
        self,
        literals: Sequence[Any],
        lengths: Sequence[int],
        careful: Callable[[], CpuPlan] | None,
        ops: object,
    ) -> CpuPlan:
        """`lengths` are those that other calls may change, and `ops` what must outlive the plan."""
        results = {place: index for index, place in enumerate(self._results)}
        arranged = self._arrange(root.reads for root in self._roots.values())
        viewed = {source for turn in arranged for _, source, _ in turn.views}

        def output(position: int) -> _Output:
            place, node = self._place_of[position], self._nodes[position]
            # A plan serves every dtype that equals this one, so it keeps nothing that differs.
            dtype = np.dtype(node.dtype.type if node.dtype.kind == "V" else node.dtype.str)
            is_scalar = node.size == 1 and place not in viewed and place not in results
            order = node.order or range(len(node.shape))
            return _Output(place, dtype, node.shape, order, results.get(place), is_scalar)

        turns = []
        for (index, root), turn in zip(self._roots.items(), arranged, strict=True):
            views = [
                (place, source, [step for move in view for step in move.in_numpy()])
                for place, source, view in turn.views
            ]
            outputs = list(map(output, self._stages[index].writes))
            turns.append((views, root.stage, outputs, turn.spent))
        return CpuPlan(turns, literals, self._made, self._results, lengths, careful, ops)


def _loop_for(step: Step, steps: Sequence[Step]) -> BorrowedLoop | None:
    """The loop of the op's ufunc, where it has no code of its own."""
    op, inputs = step.op, [steps[arg].dtype for arg in step.args]
    if isinstance(op, Foreign):
        return _borrow(op.ufunc, inputs, step.dtype, op.which, op.scalars, op.is_stranger)
    if op.ufunc is None or op.kind is Kind.FUNCTION or op.accuracy is Accuracy.FAITHFUL:
        return None
    if (tuple(map(name_of, inputs)), name_of(step.dtype)) in op.signatures:
        return None
    return _borrow(op.ufunc, inputs, step.dtype, 0, None, False)


def _borrow(
    ufunc: np.ufunc,
    inputs: list[DType],
    result: DType,
    which: int,
    scalars: tuple[bool, ...] | None,
    is_stranger: bool,
) -> BorrowedLoop:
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
    return BorrowedLoop(capsule, inputs, results, which, scalars, is_stranger)
