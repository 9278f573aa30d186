"""Checks a formula's indices and labels when JAX runs it eagerly. Under `jit` nothing can raise."""

import dataclasses
from collections.abc import Callable
from functools import partial

from nonan._array.functions import xp
from nonan._ir.cache import memoized
from nonan._ir.gathers import check_bounds, check_groups, check_labels
from nonan._ir.graph import Graph
from nonan._ir.ops import GATHER, SCATTER_ADD
from nonan._ir.shapes import broadcast_all
from nonan._stats.statistic import Statistic
from nonan._trace.interpreter import make_graph, record
from nonan._trace.traced import Traced


@memoized
def checks_of(formula: Graph) -> tuple[tuple[int, int, Callable[..., None]], ...]:
    """Each node that is used as an index, the length that it indexes, and what checks those two."""
    found: list[tuple[int, int, Callable[..., None]]] = []
    for node in formula.nodes:
        if node.op is GATHER or node.op is SCATTER_ADD:
            shape = formula.nodes[node.args[0]].shape if node.op is GATHER else node.shape
            pairs = zip(node.args[1:], node.params["along"], strict=True)
            found += [(at, shape[axis], check_bounds) for at, axis in pairs]
        elif isinstance(node.op, Statistic) and "by" in node.params:
            codes, slots = node.args[node.op.count_variables(node) :][:2]
            if formula.nodes[codes].size:
                found.append((codes, formula.nodes[slots].size, check_groups))
        elif isinstance(node.op, Statistic) and node.op.takes_labels:
            shape = broadcast_all(formula.nodes[it].shape for it in node.args)
            (axis,) = node.params["axes"]
            check = partial(check_labels, ignore_index=node.params["ignore_index"])
            found.append((node.args[1], shape[axis], check))
    return tuple(dict.fromkeys(found))


@memoized
def checked_values(formula: Graph) -> Graph:
    """From the formula's inputs, each of those nodes; or of an index, its least and greatest."""
    checks = checks_of(formula)
    indices = dataclasses.replace(formula, results=tuple(at for at, *_ in checks))

    def values(*inputs: Traced) -> list[Traced]:
        return [
            xp.stack([it.min(), it.max()]) if check in (check_bounds, check_groups) else it
            for it, (*_, check) in zip(record(indices, inputs), checks, strict=True)
        ]

    return make_graph(values, formula.inputs)
