"""Simplifies a graph without changing a bit of any result."""

from typing import NamedTuple

import numpy as np

from nonan._compile.order import order_of_node
from nonan._compile.push_views import push_views
from nonan._ir.dtypes import DType
from nonan._ir.graph import NO_PARAMS, Graph, Node, Zeros, literal
from nonan._ir.ops import (
    ADD_AT,
    BROADCAST,
    CAST,
    SCATTER_ADD,
    SCATTER_INTO,
    SWAP_BYTES,
    TABLE,
    VIEW,
)
from nonan._ir.simplify import simplify


class Rewritten(NamedTuple):
    #: Every node is needed and has its order, no result is a leaf, a view or a repeat, and a
    #: view is of a leaf, a view, or a value that must be stored.
    graph: Graph
    #: For each node, the given node that it stands for; None for a literal that a rule added.
    origins: tuple[int | None, ...]
    #: What became of some given nodes, in words.
    notes: list[tuple[int, str]]


def rewrite(given: Graph, *, use_rules: bool = True) -> Rewritten:
    """Without `use_rules`, only what no result needs is dropped."""
    ordered, positions, notes = _ordered(given, use_rules)
    whole = Graph(given.inputs, tuple(ordered), tuple(positions[it] for it in given.results))
    graph, moved = simplify(whole, share=use_rules)
    origins: list[int | None] = [None] * len(graph.nodes)
    for origin, position in enumerate(positions):
        if position not in moved:
            notes.append((origin, "is not needed, and is not evaluated"))
        elif (first := origins[moved[position]]) is not None:
            notes.append((origin, f"is the same as %{first}, and is shared"))
        else:
            origins[moved[position]] = origin
    if any(node.op is VIEW for node in graph.nodes):
        graph, sources = push_views(graph)
        origins = [origins[source] for source in sources]
    # A result is new memory, even if it is an argument, a view or another result.
    nodes, results, seen = list(graph.nodes), list(graph.results), set()
    for index, result in enumerate(results):
        if nodes[result].op is VIEW or not nodes[result].args or result in seen:
            results[index] = len(nodes)
            nodes.append(nodes[result]._replace(op=BROADCAST, args=(result,), params=NO_PARAMS))
            origins.append(given.results[index])
        seen.add(result)
    return Rewritten(Graph(given.inputs, tuple(nodes), tuple(results)), tuple(origins), notes)


def _ordered(given: Graph, use_rules: bool) -> tuple[list[Node], list[int], list[tuple[int, str]]]:
    """The nodes with their orders, after the rules for constants; where each given one now is;
    and the notes of those rules."""
    nodes: list[Node] = []
    positions: list[int] = []
    notes, all_zero = [], set()

    def number(value: int, dtype: DType) -> int:
        if value == 0:
            all_zero.add(len(nodes))
        nodes.append(literal(np.asarray(value, dtype)))
        return len(nodes) - 1

    for origin, node in enumerate(given.nodes):
        op, args, params = node.op, tuple(positions[arg] for arg in node.args), node.params
        order = order_of_node(node, [nodes[arg] for arg in args])
        if op is BROADCAST:
            args = args[:1]
        elif op.ufunc is np.square and node.dtype.kind == "f":
            # What `x**2` calls. As a product it has the same bits, and can join a chain.
            op, args = TABLE["multiply"], args * 2
        elif op is ADD_AT and (part := nodes[args[1]]).op is SCATTER_ADD:
            # A loop of small gathers must not make a whole array for the gradient of each.
            if use_rules and params["selection"].takes_all():
                op, args, params = SCATTER_INTO, (args[0], *part.args), part.params
        elif use_rules and (guard := op.guard):
            zeros = Zeros.EVERYWHERE if args[guard.operand] in all_zero else params.get("zeros")
            params = NO_PARAMS
            if zeros is Zeros.EVERYWHERE:
                becomes = "its fill" if args[2:] else "+0"
                notes.append((origin, f"is guarded by all zeros, and becomes {becomes}"))
                op, args = BROADCAST, args[2:] or (number(0, node.dtype),)
            elif zeros is Zeros.NOWHERE:
                notes.append((origin, "is guarded by no zero: the guard is dropped"))
                dividend = (number(1, node.dtype),) if len(args) == 1 else ()
                op, args = guard.unguarded, dividend + args[:2]
            elif zeros is Zeros.IN_PLACES:
                notes.append((origin, "is guarded by some zeros: the guard stays"))
        if op in (BROADCAST, CAST, SWAP_BYTES, VIEW) and args[0] in all_zero:
            all_zero.add(len(nodes))
        positions.append(len(nodes))
        nodes.append(Node(op, node.dtype, node.shape, args, params, order))
    return nodes, positions, notes
