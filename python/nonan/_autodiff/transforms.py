"""Graphs made from graphs: JVPs, transposes and VJPs."""

from functools import reduce

from nonan._autodiff.compositions import with_true_slopes
from nonan._autodiff.dependence import Dependence
from nonan._autodiff.linear import (
    PLUS_LATENT,
    TRANSPOSES,
    Part,
    Transpose,
    add_at,
    cast,
    product,
    split_up,
    spread,
    summed_to,
    unless,
    working,
)
from nonan._autodiff.pullbacks import PULLBACK, Saves, in_own_dtypes, pushforward
from nonan._autodiff.rules import tangent_of
from nonan._autodiff.seams import seams_of
from nonan._autodiff.singularities import held_by_bounds, spoiled
from nonan._autodiff.taints import LATENT_IN
from nonan._ir.cache import memoized
from nonan._ir.dtypes import is_inexact
from nonan._ir.graph import Graph, Node, Params
from nonan._ir.ops import BROADCAST, CONCATENATE, INPUT, OPS, Composite
from nonan._ir.shapes import reduced
from nonan._trace.interpreter import make_graph, record, record_all, rewritten
from nonan._trace.traced import Traced

#: Places among a graph's inputs, or among its results.
Places = tuple[int, ...]


@memoized
def jvp(graph: Graph, varied: Places, results: Places, saves: Saves | None = None) -> Graph:
    """From the inputs and then the tangents of the `varied` ones, those of these results."""
    if any(it.op is PULLBACK for it in graph.nodes):
        graph = rewritten(graph, _by_rules)
    graph = with_true_slopes(graph)

    def push(*given: Traced) -> list[Traced]:
        count = len(graph.inputs)
        values = record_all(graph, given[:count])
        tangents = dict(zip(varied, given[count:], strict=True))
        known = {
            at: cast(tangents[index], working(tangents[index].dtype))
            for index, at in _positions(graph).items()
            if index in tangents
        }
        dependence = Dependence(graph.nodes, values, set(known))
        wanted, held = [graph.results[it] for it in results], held_by_bounds(dependence)
        seams = seams_of(dependence)
        for position, node in enumerate(graph.nodes):
            if is_inexact(node.dtype) and any(arg in known for arg in node.args):
                own = list(map(known.get, node.args))
                if position in held and (t := own[held[position][0]]) is not None:
                    own[held[position][0]] = unless(held[position][1], t)
                first, *others = own
                rows = saves(node, [graph.nodes[it] for it in node.args]) if saves else None
                if rows is not None and first is not None and all(it is None for it in others):
                    known[position] = pushforward(first, dependence.point(position), rows)
                elif (tangent := tangent_of(dependence.for_rules(position), own)) is not None:
                    for seam in seams.get(position, ()):
                        t = cast(known[seam.source], tangent.dtype)
                        tangent = tangent + product(t, cast(seam.lack, t.dtype))
                    known[position] = tangent
        known = spoiled(dependence, known, wanted, held, seams)
        return [_or_zeros(known.get(it), values[it]) for it in wanted]

    return make_graph(push, [*graph.inputs, *(graph.inputs[it] for it in varied)])


def _by_rules(node: Node, operands: list[Traced]) -> Traced | None:
    if node.op is not PULLBACK:
        return None
    g, x, *others = operands[: 1 + node.params["count"]]
    params = Params(**{name: it for name, it in node.params.items() if name not in ("of", "count")})
    op, given = OPS[node.params["of"]], [spread(cast(x, working(x.dtype)), node.shape), *others]
    assert isinstance(op, Composite)
    shape = node.shape if op.keeps_shape else reduced(node.shape, params["axes"], True)
    whole = Node(op, given[0].dtype, shape, (), params)
    forms = [Node(INPUT, it.dtype, it.shape) for it in given]
    forward = make_graph(lambda *it: [it[0].trace.node_like(whole, it)], forms)
    (slopes,) = record(vjp(forward, (0,), (0,)), [*given, spread(cast(g, whole.dtype), shape)])
    return cast(slopes, node.dtype)


def _positions(graph: Graph) -> dict[int, int]:
    """The node of each input that is read."""
    return {it.params["index"]: at for at, it in enumerate(graph.nodes) if it.is_input}


def _or_zeros(value: Traced | None, like: Traced) -> Traced:
    return like.trace.zeros(like.dtype, like.shape) if value is None else cast(value, like.dtype)


@memoized
def transposed(graph: Graph, linear: Places, results: Places) -> Graph:
    """From the other inputs and then these results' cotangents, those of the `linear` ones."""
    others = [at for at in range(len(graph.inputs)) if at not in linear]

    def pull(*given: Traced) -> list[Traced]:
        trace, known = given[0].trace, dict(zip(others, given, strict=False))
        inputs = [
            known[at] if at in known else trace.zeros(it.dtype, it.shape)
            for at, it in enumerate(graph.inputs)
        ]
        values, positions = record_all(graph, inputs), _positions(graph)
        is_linear = {positions[it] for it in linear if it in positions}
        for position, node in enumerate(graph.nodes):
            if not is_linear.isdisjoint(_sources(node)):
                is_linear.add(position)
        # The parts of a cotangent are added up in place, apart from the terms that are whole.
        wholes: dict[int, Traced] = {}
        parts: dict[int, Traced] = {}
        latents: dict[int, list[Traced]] = {}

        def add(position: int, g: Traced | Part) -> None:
            dtype, shape = working(graph.nodes[position].dtype), graph.nodes[position].shape
            if isinstance(g, Part) and g.selection.takes_all() and position not in parts:
                parts[position] = cast(g.values, dtype)
            elif isinstance(g, Part):
                parts[position] = add_at(
                    parts[position] if position in parts else trace.zeros(dtype, shape), g
                )
            else:
                g = cast(summed_to(g, shape), dtype)
                wholes[position] = wholes[position] + g if position in wholes else g

        def cotangent(position: int) -> Traced | None:
            terms = [it[position] for it in (wholes, parts) if position in it]
            terms = [*([sum(terms[1:], terms[0])] if terms else []), *latents.get(position, ())]
            return reduce(PLUS_LATENT, terms) if terms else None

        for result, seed in zip(results, given[len(others) :], strict=True):
            add(graph.results[result], seed)
        for position, node in reversed(list(enumerate(graph.nodes))):
            if not node.args or (total := cotangent(position)) is None:
                continue
            operands = [values[it] for it in node.args]
            pieces = list(split_up(node, total, operands)) if node.op is CONCATENATE else None
            for place, arg in enumerate(_sources(node)):
                if arg in is_linear:
                    g = pieces[place] if pieces else _transpose(node, place)(node, total, *operands)
                    if node.op is LATENT_IN and isinstance(g, Traced):
                        latents.setdefault(arg, []).append(g)
                    else:
                        add(arg, g)
        return [_or_zeros(cotangent(positions.get(it, -1)), inputs[it]) for it in linear]

    forms = [*(graph.inputs[it] for it in others), *(graph.outputs[it] for it in results)]
    return make_graph(pull, forms)


def _sources(node: Node) -> tuple[int, ...]:
    return node.args[:1] if node.op is BROADCAST else node.args


def _transpose(node: Node, place: int) -> Transpose:
    rules = TRANSPOSES.get(node.op.name)
    if not rules or (rule := rules[place]) is None:
        raise TypeError(f"nonan cannot transpose {node.op}; take its gradient instead")
    return rule


@memoized
def vjp(graph: Graph, varied: Places, results: Places, saves: Saves | None = None) -> Graph:
    """From the inputs and then the cotangents of these results, those of the `varied` inputs."""
    linear = tuple(range(len(graph.inputs), len(graph.inputs) + len(varied)))
    backward = transposed(jvp(graph, varied, results, saves), linear, tuple(range(len(results))))
    return in_own_dtypes(backward) if any(it.op is PULLBACK for it in backward.nodes) else backward
