"""Runs stages on NumPy arrays, through the executor in `src/stage`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nonan import _nonan
from nonan._expr.ops import DType, ResultOf, ufunc_of
from nonan._expr.program import Step
from nonan._fuse.feeds import Follows, choose_feeds, follows
from nonan._fuse.graph import Graph, Node, Order, Shape
from nonan._fuse.stages import Stage, last_read_by, places


class _Output(NamedTuple):
    place: int
    #: The executor writes in C order to this shape, which these axes then transpose.
    shape: Shape
    dtype: DType
    axes: Order


class CpuRunner:
    def __init__(self, graph: Graph, stages: Sequence[Stage], leaves: int) -> None:
        self._place_of = places(graph, stages, leaves)
        self._results = [self._place_of[result] for result in graph.results]
        self._blanks = [None] * sum(len(stage.writes) for stage in stages)
        self._nodes = graph.nodes
        #: For each node that a feed writes: that stage, compiled too, and the places that it reads.
        self._fed: dict[int, tuple[Stage, _nonan.Stage, list[int]]] = {}

        feeds = choose_feeds(graph, stages)
        passes, reads = [], []
        for index, stage in enumerate(stages):
            compiled, read = self._compile(stage)
            if index in feeds:
                self._fed.update(dict.fromkeys(stage.writes, (stage, compiled, read)))
            else:
                outputs = [_output(self._place_of[it], graph.nodes[it]) for it in stage.writes]
                passes.append((compiled.run, outputs))
                reads.append(read)
        self._passes = list(zip(passes, last_read_by(reads, self._results), strict=True))

    def _compile(self, stage: Stage) -> tuple[_nonan.Stage, list[int]]:
        sources: list[int | tuple[int, int]] = []
        feeds: dict[tuple[_nonan.Stage, Follows], int] = {}
        read = []
        for node in stage.reads:
            if node not in self._fed:
                sources.append(self._place_of[node])
                read.append(self._place_of[node])
                continue
            feed, compiled, read_by_feed = self._fed[node]
            key = compiled, follows(feed, self._nodes[node].shape, stage)
            if key not in feeds:
                feeds[key] = len(feeds)
                read += read_by_feed
            sources.append((feeds[key], feed.writes.index(node)))
        compiled = _nonan.Stage(
            list(map(_step_fields, stage.program.steps)),
            [(output.step, output.reduction) for output in stage.program.outputs],
            stage.shape,
            stage.order or tuple(range(len(stage.shape))),
            stage.axes or (),
            sources,
            list(feeds),
        )
        return compiled, read

    def __call__(self, values: list[Any]) -> list[Any]:
        """The results, given the leaves' values in a list that it may use up."""
        values += self._blanks
        for (run, outputs), spent in self._passes:
            arrays = []
            for place, shape, dtype, axes in outputs:
                arrays.append(np.empty(shape, dtype))
                values[place] = arrays[-1].transpose(axes) if axes else arrays[-1]
            run(values, arrays)
            for place in spent:
                values[place] = None
        return [values[place] for place in self._results]


def _output(place: int, node: Node) -> _Output:
    if node.order is None:
        return _Output(place, node.shape, node.dtype, None)
    inverse = tuple(map(node.order.index, range(len(node.order))))
    return _Output(place, tuple(node.shape[axis] for axis in node.order), node.dtype, inverse)


def _step_fields(step: Step) -> tuple[str | None, np.ufunc | None, int, DType, tuple[int, ...]]:
    name = step.op if isinstance(step.op, str) else None
    which = step.op.which if isinstance(step.op, ResultOf) else 0
    return name, ufunc_of(step.op), which, step.dtype, step.args
