"""Chooses the CPU stages that are *feeds*: computed a block at a time, as their readers need them.

That keeps a large intermediate, such as the sums of many short rows, out of memory. It also lets a
row be summed and then used while it is still in the cache.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from nonan._fuse.graph import Graph, Shape
from nonan._fuse.stages import LARGE, Stage

#: What all the intermediates that are stored by choice may take.
_STORED_BYTES = 4 << 20
#: Each reader computes a feed anew. Beyond these limits, storing it is the smaller evil.
_MAX_RUNS = 8
_MAX_DEPTH = 8

#: For each axis of a feed, the axis of its reader that it is; None if it has one result along it.
Follows = tuple[int | None, ...]


def follows(feed: Stage, written: Shape, reader: Stage) -> Follows:
    """`written` is the shape of the node that is read, which may lack the reduced axes."""
    axes = range(len(feed.shape))
    kept = axes if len(written) == len(axes) else [it for it in axes if it not in (feed.axes or ())]
    added = len(reader.shape) - len(written)
    ours = {axis: added + own for own, axis in enumerate(kept) if written[own] != 1}
    return tuple(map(ours.get, axes))


def choose_feeds(graph: Graph, stages: Sequence[Stage]) -> set[int]:
    """The positions of the stages that are feeds."""
    writers = {node: index for index, stage in enumerate(stages) for node in stage.writes}
    results = set(graph.results)
    readers: dict[int, set[tuple[int, Follows]]] = defaultdict(set)
    runs, depths = [1] * len(stages), [0] * len(stages)
    feeds, room = set(), _STORED_BYTES
    for index in reversed(range(len(stages))):
        stage = stages[index]
        if results.isdisjoint(stage.writes):
            written = [graph.nodes[node] for node in stage.writes]
            size = sum(node.size * node.dtype.itemsize for node in written)
            run_count = sum(runs[reader] for reader, _ in readers[index])
            depth = 1 + max(depths[reader] for reader, _ in readers[index])
            reader, mapping = next(iter(readers[index]))
            in_cache = run_count == 1 and _shares_rows(stage, stages[reader], mapping)
            must = size > room and written[0].size > LARGE
            if (in_cache or must) and run_count <= _MAX_RUNS and depth <= _MAX_DEPTH:
                feeds.add(index)
                runs[index], depths[index] = run_count, depth
            else:
                room -= size
        for node in stage.reads:
            if node in writers:
                mapping = follows(stages[writers[node]], graph.nodes[node].shape, stage)
                readers[writers[node]].add((index, mapping))
    return feeds


def _shares_rows(feed: Stage, reader: Stage, mapping: Follows) -> bool:
    """Whether the feed sums short rows, and the reader walks the same rows whole."""
    if not feed.axes or (feed.shape, feed.order) != (reader.shape, reader.order):
        return False
    innermost = (feed.order or range(len(feed.shape)))[-len(feed.axes) :]
    return (
        sorted(innermost) == list(feed.axes)
        and reader.axes in (None, feed.axes)
        and all(theirs in (None, axis) for axis, theirs in enumerate(mapping))
        and math.prod(feed.shape[axis] for axis in feed.axes) <= LARGE < math.prod(feed.shape)
    )
