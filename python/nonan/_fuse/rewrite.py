"""Simplifies a graph without changing a bit of any result."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nonan._fuse.order import order_of_node
from nonan._fuse.push_views import push_views
from nonan._ir.dtypes import DType
from nonan._ir.graph import Graph, Node, Zeros
from nonan._ir.ops import (
    ATTEMPT,
    BROADCAST,
    CAST,
    IMAG,
    LDEXP,
    REAL,
    SCALAR,
    SHIFT,
    SWAP_BYTES,
    TABLE,
    VIEW,
    WHERE,
    Guard,
)

#: What gives zeros of zeros, among the ops that shifts go through.
_OF_SHIFTS = {BROADCAST, CAST, IMAG, LDEXP, REAL, VIEW, WHERE, TABLE["complex_from_parts"]}
_OF_SHIFTS |= {TABLE[it] for it in ("add", "subtract", "negative", "maximum", "max", "sum")}


class Rewritten(NamedTuple):
    #: Every node is needed and has its order, no result is a leaf, a view or a repeat, and a
    #: view is of a leaf, a view, or a value that must be stored.
    graph: Graph
    #: The values of the leaves that the rules added, which follow those of the call.
    literals: tuple[NDArray[Any], ...]
    #: For each node, the traced node that it stands for; None for a literal.
    origins: tuple[int | None, ...]
    #: What became of some traced nodes, in words.
    notes: tuple[tuple[int, str], ...]


def has_shifts(graph: Graph) -> bool:
    return any(node.op is SHIFT for node in graph.nodes)


def has_attempts(graph: Graph) -> bool:
    return any(node.op is ATTEMPT for node in graph.nodes)


def rewrite(
    traced: Graph, *, use_rules: bool = True, unshifted: bool = False, hopeful: bool = False
) -> Rewritten:
    """Without `use_rules`, only what no result needs is dropped.

    With `unshifted`, every shift is 0, and the results hold while nothing leaves the range.
    The same goes for `hopeful`, with which each attempt is its first operand.
    """
    rewriter = _Rewriter(traced, use_rules, unshifted)
    for origin, node in enumerate(traced.nodes):
        if node.op is ATTEMPT:
            node = node._replace(op=BROADCAST, args=node.args if hopeful else node.args[::-1])
        rewriter.visit(origin, node)
    graph, literals, origins, notes = rewriter.finish()
    if any(node.op is VIEW for node in graph.nodes):
        graph, sources = push_views(graph)
        origins = tuple(origins[source] for source in sources)
    # A result is new memory, even if it is an argument, a view or another result.
    nodes, results, copied = list(graph.nodes), list(graph.results), []
    first = {result: index for index, result in reversed(list(enumerate(results)))}
    for index, result in enumerate(results):
        if nodes[result].op is VIEW or not nodes[result].args or first[result] != index:
            results[index] = len(nodes)
            nodes.append(nodes[result]._replace(op=BROADCAST, args=(result,), detail=None))
            copied.append(traced.results[index])
    return Rewritten(Graph(tuple(nodes), tuple(results)), literals, (*origins, *copied), notes)


class _Rewriter:
    def __init__(self, traced: Graph, use_rules: bool, unshifted: bool) -> None:
        self._traced = traced
        self._use_rules = use_rules
        self._unshifted = unshifted
        #: The traced nodes that are 0 because the shifts are.
        self._no_shift: set[int] = set()
        self._leaves = traced.leaves
        self._nodes: list[Node] = []
        self._origins: list[int | None] = []
        self._positions: dict[Node, int] = {}
        #: For each traced node: where its value now is, and itself with its order.
        self._replacements: list[int] = []
        self._ordered: list[Node] = []
        self._literals: dict[tuple[int, DType], int] = {}
        self._all_zero: set[int] = set()
        self._notes: list[tuple[int, str]] = []

    def visit(self, origin: int, node: Node) -> None:
        order = order_of_node(node, [self._ordered[arg] for arg in node.args])
        args = tuple(self._replacements[arg] for arg in node.args)
        if self._unshifted and self._is_no_shift(node):
            self._no_shift.add(origin)
            node, args = node._replace(op=BROADCAST, detail=None), (self._literal(0, node.dtype),)
        elif (same := self._same_value(node, args)) is not None:
            node, args = node._replace(op=BROADCAST), (same,)
            if (self._nodes[same].shape, self._nodes[same].order) == (node.shape, order):
                self._ordered.append(node._replace(order=order))
                self._replacements.append(same)
                return
        elif node.op is BROADCAST:
            args = args[:1]
        elif node.op.ufunc is np.square and node.dtype.kind == "f":
            # What `x**2` calls. As a product it has the same bits, and can join a chain.
            node, args = node._replace(op=TABLE["multiply"]), args * 2
        node = Node(node.op, node.dtype, node.shape, args, node.detail, order)
        self._ordered.append(node)
        if self._use_rules and node.op.guard:
            node = self._apply_constant_rules(origin, node, node.op.guard)
        position = self._add(node, origin)
        if self._origins[position] != origin:
            self._notes.append(
                (origin, f"is the same as %{self._origins[position]}, and is shared")
            )
        if node.op in (BROADCAST, CAST, SWAP_BYTES, VIEW) and node.args[0] in self._all_zero:
            self._all_zero.add(position)
        self._replacements.append(position)

    def _is_no_shift(self, node: Node) -> bool:
        operands = node.args[:1] if node.op in (BROADCAST, LDEXP) else node.args
        operands = operands[1:] if node.op is WHERE else operands
        return node.op is SHIFT or (node.op in _OF_SHIFTS and self._no_shift.issuperset(operands))

    def _same_value(self, node: Node, args: tuple[int, ...]) -> int | None:
        """Where its value is already, now that a shift is 0."""
        if node.op is LDEXP and node.args[1] in self._no_shift:
            return args[0]
        if self._unshifted and node.op is TABLE["complex_from_parts"]:
            re, im = (self._nodes[arg] for arg in args)
            if (re.op, im.op) == (REAL, IMAG) and re.args == im.args:
                return re.args[0]
        return None

    def _apply_constant_rules(self, origin: int, node: Node, guard: Guard) -> Node:
        zeros = Zeros.EVERYWHERE if node.args[guard.operand] in self._all_zero else node.detail
        if zeros is Zeros.EVERYWHERE:
            fill = node.args[2:] or (self._literal(0, node.dtype),)
            becomes = "its fill" if node.args[2:] else "+0"
            self._notes.append((origin, f"is guarded by all zeros, and becomes {becomes}"))
            return node._replace(op=BROADCAST, args=fill, detail=None)
        if zeros is Zeros.NOWHERE:
            self._notes.append((origin, "is guarded by no zero: the guard is dropped"))
            dividend = (self._literal(1, node.dtype),) if len(node.args) == 1 else ()
            return node._replace(op=guard.unguarded, args=dividend + node.args[:2], detail=None)
        if zeros is Zeros.IN_PLACES:
            self._notes.append((origin, "is guarded by some zeros: the guard stays"))
        return node._replace(detail=None)

    def _literal(self, value: int, dtype: DType) -> int:
        place = self._literals.setdefault((value, dtype), self._leaves + len(self._literals))
        position = self._add(Node(SCALAR, dtype, (), (), place), None)
        if value == 0:
            self._all_zero.add(position)
        return position

    def _add(self, node: Node, origin: int | None) -> int:
        if not self._use_rules or node not in self._positions:
            self._positions[node] = len(self._nodes)
            self._nodes.append(node)
            self._origins.append(origin)
        return self._positions[node]

    def finish(self) -> Rewritten:
        results = [self._replacements[result] for result in self._traced.results]
        needed = set(results)
        for position in reversed(range(len(self._nodes))):
            if position in needed:
                needed.update(self._nodes[position].args)
            elif (origin := self._origins[position]) is not None:
                self._notes.append((origin, "is not needed, and is not evaluated"))
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        nodes = tuple(
            self._nodes[old]._replace(args=tuple(renumbered[arg] for arg in self._nodes[old].args))
            for old in renumbered
        )
        return Rewritten(
            Graph(nodes, tuple(renumbered[result] for result in results)),
            tuple(np.asarray(value, dtype) for value, dtype in self._literals),
            tuple(self._origins[old] for old in renumbered),
            tuple(self._notes),
        )
