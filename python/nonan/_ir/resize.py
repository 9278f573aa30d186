"""A graph at other lengths.

Lengths are told apart by their values, so a mapping from old numbers to new ones says it all. It
applies to the shapes, the sizes, and the places at which selections start.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from nonan._ir.cache import memoized
from nonan._ir.dtypes import DType
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import ADD_AT, CONCATENATE, SIZE, VIEW
from nonan._ir.shapes import Shape
from nonan._ir.views import Move, Reshape, Selection


class Outline(NamedTuple):
    """The numbers of a graph that may change with its lengths, and the dtypes of its results."""

    shapes: tuple[Shape, ...]
    starts: tuple[int, ...]
    #: The starts that only its transposes have.
    later_starts: tuple[int, ...]
    dtypes: tuple[DType, ...]

    def numbers(self) -> set[int]:
        return {*itertools.chain(*self.shapes), *self.starts, *self.later_starts}


def _picks(node: Node) -> Iterator[range]:
    moves = [node.params["selection"]] if node.op is ADD_AT else node.params.get("moves", ())
    return (pick for it in moves if isinstance(it, Selection) for pick in it.picks)


@memoized
def outline_of(graph: Graph) -> Outline:
    shapes = [it.shape for it in graph.inputs + graph.nodes]
    shapes += [it.params["lengths"] for it in graph.nodes if it.op is SIZE]
    picks = [pick for it in graph.nodes for pick in _picks(it)]
    later = [n for it in picks if it and it.step < 0 for n in (it[-1], len(it) - 1)]
    for node in graph.nodes:
        if node.op is CONCATENATE:
            parts = (graph.nodes[it].shape[node.params["axis"]] for it in node.args[:-1])
            later += itertools.accumulate(parts)
    starts = tuple(dict.fromkeys(it.start for it in picks if it.start))
    dtypes = tuple(it.dtype for it in graph.outputs)
    return Outline(tuple(dict.fromkeys(shapes)), starts, tuple(later), dtypes)


def renumbering(new: Mapping[int, Any]) -> Callable[[Shape], tuple[Any, ...]]:
    return lambda numbers: tuple(map(new.get, numbers, numbers))


def resized(graph: Graph, new: Mapping[int, int]) -> Graph:
    renumbered = renumbering(new)

    def moved(move: Move) -> Move:
        if isinstance(move, Reshape):
            return Reshape(*map(renumbered, move))
        spans = ((*renumbered((it.start, len(it))), it.step) for it in move.picks)
        picks = tuple(range(start, start + count * step, step) for start, count, step in spans)
        return Selection(renumbered(move.source), picks, move.axes)

    def changed(node: Node) -> Node:
        params = node.params
        if node.op is VIEW:
            params = params.replace(moves=tuple(map(moved, params["moves"])))
        elif node.op is ADD_AT:
            params = params.replace(selection=moved(params["selection"]))
        elif node.op is SIZE:
            params = params.replace(lengths=renumbered(params["lengths"]))
        return node._replace(shape=renumbered(node.shape), params=params)

    inputs, nodes = (tuple(map(changed, it)) for it in (graph.inputs, graph.nodes))
    return Graph(inputs, nodes, graph.results, frozenset(renumbered(tuple(graph.pinned))))
