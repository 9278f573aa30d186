"""The one pass that shares the nodes that are alike, and drops those that no result needs."""

from collections.abc import Container, Iterable, Sequence

from nonan._ir.graph import NO_PARAMS, Graph, Node, as_inputs


def needed(nodes: Sequence[Node], results: Iterable[int], ends: Container[int] = ()) -> list[int]:
    """The nodes that the results come of, in order, as far back as the `ends`."""
    found = set(results)
    for position in reversed(range(max(found, default=-1) + 1)):
        if position in found and position not in ends:
            found.update(nodes[position].args)
    return sorted(found)


def simplify(graph: Graph, *, share: bool = True) -> tuple[Graph, dict[int, int]]:
    """Also returns the new position of each node that is needed."""
    nodes: list[Node] = []
    known: dict[Node, int] = {}
    moved: dict[int, int] = {}
    for position in needed(graph.nodes, graph.results):
        op, dtype, shape, args, params, order = graph.nodes[position]
        node = Node(op, dtype, shape, tuple([moved[arg] for arg in args]), params, order)
        moved[position] = known.setdefault(node, len(nodes)) if share else len(nodes)
        if moved[position] == len(nodes):
            nodes.append(node)
    results = tuple(moved[it] for it in graph.results)
    return Graph(graph.inputs, tuple(nodes), results, graph.pinned), moved


def cut(nodes: Sequence[Node], inputs: Sequence[int], results: Sequence[int]) -> Graph:
    """The graph between these nodes. What was known of constants need not hold for its inputs."""
    own = [it._replace(params=NO_PARAMS) if it.op.guard else it for it in nodes]
    leaves = as_inputs(nodes[position] for position in inputs)
    for position, leaf in zip(inputs, leaves, strict=True):
        own[position] = leaf
    return simplify(Graph(leaves, tuple(own), tuple(results)))[0]
