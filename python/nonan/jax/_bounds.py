"""Checks a formula's indices when JAX runs it eagerly. Under `jit` nothing can raise."""

import dataclasses

from nonan._array.functions import xp
from nonan._ir.cache import memoized
from nonan._ir.graph import Graph
from nonan._ir.ops import GATHER, SCATTER_ADD
from nonan._trace.interpreter import make_graph, record
from nonan._trace.traced import Traced


@memoized
def indexed_lengths(formula: Graph) -> tuple[tuple[int, int], ...]:
    """Each node that is used as an index, with the length of the axis that it indexes."""
    found: list[tuple[int, int]] = []
    for node in formula.nodes:
        if node.op is GATHER or node.op is SCATTER_ADD:
            shape = formula.nodes[node.args[0]].shape if node.op is GATHER else node.shape
            found += zip(node.args[1:], (shape[it] for it in node.params["along"]), strict=True)
    return tuple(dict.fromkeys(found))


@memoized
def extremes_of_indices(formula: Graph) -> Graph:
    """From the formula's inputs, the least and the greatest of each of those nodes."""
    indices = dataclasses.replace(formula, results=tuple(at for at, _ in indexed_lengths(formula)))

    def extremes(*inputs: Traced) -> list[Traced]:
        return [xp.stack([it.min(), it.max()]) for it in record(indices, inputs)]

    return make_graph(extremes, formula.inputs)
