"""Simplifies a graph without changing a bit of any result."""

from typing import NamedTuple

import numpy as np

from nonan._compile.order import order_of_node
from nonan._compile.push_views import push_views
from nonan._ir.dtypes import DType
from nonan._ir.graph import NO_PARAMS, Graph, Node, Zeros, literal
from nonan._ir.ops import BROADCAST, CAST, SWAP_BYTES, TABLE, VIEW, Guard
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
    rewriter = _Rewriter(use_rules)
    for origin, node in enumerate(given.nodes):
        rewriter.visit(origin, node)
    positions, notes = rewriter.positions, rewriter.notes
    whole = Graph(given.inputs, tuple(rewriter.nodes), tuple(positions[it] for it in given.results))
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


class _Rewriter:
    """Gives each node its order, and applies the rules for constants."""

    def __init__(self, use_rules: bool) -> None:
        self._use_rules = use_rules
        self._all_zero: set[int] = set()
        self.nodes: list[Node] = []
        #: Where each given node now is.
        self.positions: list[int] = []
        self.notes: list[tuple[int, str]] = []

    def visit(self, origin: int, node: Node) -> None:
        op, args = node.op, tuple(self.positions[arg] for arg in node.args)
        order = order_of_node(node, [self.nodes[arg] for arg in args])
        if op is BROADCAST:
            args = args[:1]
        elif op.ufunc is np.square and node.dtype.kind == "f":
            # What `x**2` calls. As a product it has the same bits, and can join a chain.
            op, args = TABLE["multiply"], args * 2
        node = Node(op, node.dtype, node.shape, args, node.params, order)
        if self._use_rules and op.guard:
            node = self._apply_constant_rules(origin, node, op.guard)
        if node.op in (BROADCAST, CAST, SWAP_BYTES, VIEW) and node.args[0] in self._all_zero:
            self._all_zero.add(len(self.nodes))
        self.positions.append(len(self.nodes))
        self.nodes.append(node)

    def _apply_constant_rules(self, origin: int, node: Node, guard: Guard) -> Node:
        is_zero = node.args[guard.operand] in self._all_zero
        zeros = Zeros.EVERYWHERE if is_zero else node.params.get("zeros")
        node = node._replace(params=NO_PARAMS)
        if zeros is Zeros.EVERYWHERE:
            fill = node.args[2:] or (self._literal(0, node.dtype),)
            becomes = "its fill" if node.args[2:] else "+0"
            self.notes.append((origin, f"is guarded by all zeros, and becomes {becomes}"))
            return node._replace(op=BROADCAST, args=fill)
        if zeros is Zeros.NOWHERE:
            self.notes.append((origin, "is guarded by no zero: the guard is dropped"))
            dividend = (self._literal(1, node.dtype),) if len(node.args) == 1 else ()
            return node._replace(op=guard.unguarded, args=dividend + node.args[:2])
        if zeros is Zeros.IN_PLACES:
            self.notes.append((origin, "is guarded by some zeros: the guard stays"))
        return node

    def _literal(self, value: int, dtype: DType) -> int:
        if value == 0:
            self._all_zero.add(len(self.nodes))
        self.nodes.append(literal(np.asarray(value, dtype)))
        return len(self.nodes) - 1
