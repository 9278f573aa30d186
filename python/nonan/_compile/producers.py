"""Chooses the CPU stages that are *fused producers*: computed a block at a time, on demand.

That keeps a large intermediate, such as the sums of many short rows, out of memory. It also lets a
row be summed and then used while it is still in the cache.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from nonan._compile.stages import Call, Stage
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import VIEW
from nonan._ir.shapes import reduced
from nonan._ir.views import Selection
from nonan._nonan import LARGE

#: What all the intermediates that are stored by choice may take.
_STORED_BYTES = 4 << 20
#: Each reader computes a producer anew. Beyond these limits, storing it is the smaller evil.
_MAX_RUNS = 8
_MAX_DEPTH = 8
#: So may each row of one reader, where its blocks come back to the same part of the producer.
_MAX_REPEATS = 3

#: For each axis of a producer, the axis of its reader that it is; None if it has one result
#: along it.
Follows = tuple[int | None, ...]


def written_node(nodes: Sequence[Node], read: int) -> int:
    """The node whose memory a stage sees when it reads this one."""
    return nodes[read].args[0] if nodes[read].op is VIEW else read


def follows(nodes: Sequence[Node], producer: Stage, read: int, reader: Stage) -> Follows | None:
    """None if the node that is read is a view that does more than rename the producer's axes."""
    written, shape = nodes[written_node(nodes, read)].shape, nodes[read].shape
    seen_as: Sequence[int | None] = range(len(shape))
    if nodes[read].op is VIEW:
        move, *more = nodes[read].params["moves"]
        if more or not isinstance(move, Selection) or not move.takes_all():
            return None
        seen_as = move.axes
    # What is written may lack the reduced axes.
    axes = range(len(producer.shape))
    lacking = () if len(written) == len(axes) else producer.axes or ()
    kept = [it for it in axes if it not in lacking]
    added = len(reader.shape) - len(shape)
    long_axes = [(at, own) for at, own in enumerate(seen_as) if own is not None and shape[at] != 1]
    return tuple(map({kept[own]: added + at for at, own in long_axes}.get, axes))


def choose_producers(graph: Graph, all_stages: Sequence[Stage | Call]) -> set[int]:
    """The positions of the stages that are producers, but for those that `too_often` then finds."""
    nodes = graph.nodes
    stages = {index: it for index, it in enumerate(all_stages) if isinstance(it, Stage)}
    writers = {node: index for index, stage in stages.items() for node in stage.writes}
    # A view of a view needs the first in memory.
    viewed_twice = (it.args[0] for it in nodes if it.op is VIEW and nodes[it.args[0]].op is VIEW)
    called = (read for it in all_stages if isinstance(it, Call) for read in it.reads)
    whole = {*graph.results, *(written_node(nodes, it) for it in (*viewed_twice, *called))}
    readers: dict[int, set[tuple[int, Follows]]] = defaultdict(set)
    runs, depths = [1] * len(all_stages), [0] * len(all_stages)
    producers, room = set(), _STORED_BYTES
    #: The reader of each stage that only finishes the sums of rows for it, as by a root.
    beyond: dict[int, int] = {}
    for index, stage in reversed(stages.items()):
        if whole.isdisjoint(stage.writes):
            written = [nodes[node] for node in stage.writes]
            size = sum(node.size * node.dtype.itemsize for node in written)
            run_count = sum(runs[reader] for reader, _ in readers[index])
            depth = 1 + max(depths[reader] for reader, _ in readers[index])
            reader, mapping = next(iter(readers[index]))
            sources = (writers.get(node) for node in stage.reads)
            if stage.axes is None and any(
                _finishes_rows(stages[it], stage, stages[reader], mapping)
                for it in sources
                if it is not None
            ):
                beyond[index] = reader
            walker = stages[beyond.get(reader, reader) if reader in producers else reader]
            in_cache = run_count == 1 and (index in beyond or _shares_rows(stage, walker, mapping))
            must = size > room and written[0].size > LARGE
            if (in_cache or must) and run_count <= _MAX_RUNS and depth <= _MAX_DEPTH:
                producers.add(index)
                runs[index], depths[index] = run_count, depth
            else:
                room -= size
        for node in stage.reads:
            if (writer := writers.get(written_node(nodes, node))) is not None:
                if (found := follows(nodes, stages[writer], node, stage)) is None:
                    whole.update(stages[writer].writes)
                else:
                    readers[writer].add((index, found))
    return producers


def too_often(repeats: Iterable[tuple[int, int]]) -> set[int]:
    """The producers to store after all, given how many times over each reader computes each."""
    totals: dict[int, list[int]] = defaultdict(list)
    for producer, count in repeats:
        totals[producer].append(count)
    return {
        producer
        for producer, counts in totals.items()
        if max(counts) > _MAX_REPEATS or sum(counts) > _MAX_RUNS
    }


def _finishes_rows(sums: Stage, producer: Stage, reader: Stage, mapping: Follows) -> bool:
    """Whether the producer has one element for each of the rows that the other two share."""
    of_rows = reduced(sums.shape, sums.axes or (), True)
    return producer.shape == of_rows and _shares_rows(sums, reader, mapping)


def _shares_rows(producer: Stage, reader: Stage, mapping: Follows) -> bool:
    """Whether the producer sums short rows, and the reader walks the same rows whole."""
    if not producer.axes or (producer.shape, producer.order) != (reader.shape, reader.order):
        return False
    innermost = (producer.order or range(len(producer.shape)))[-len(producer.axes) :]
    return (
        sorted(innermost) == list(producer.axes)
        and reader.axes in (None, producer.axes)
        and all(theirs in (None, axis) for axis, theirs in enumerate(mapping))
        and math.prod(producer.shape[axis] for axis in producer.axes)
        <= LARGE
        < math.prod(producer.shape)
    )
