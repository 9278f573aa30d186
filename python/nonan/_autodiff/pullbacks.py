"""A statistic's backward pass as one node, for a framework that has fused ops for both passes.

Its operands are the cotangent, with the axes kept, then the statistic's own operands, and then what
the forward pass saved. To be differentiated again, it gives way to the statistic's rules.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn, TypeAlias

from nonan._autodiff.linear import RESIDUAL, Auxiliary, working
from nonan._autodiff.point import Point
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import CAST, Composite
from nonan._ir.shapes import reduced
from nonan._trace.interpreter import interpret, make_graph
from nonan._trace.traced import Traced

#: For a node that the framework has fused ops for, how many numbers of each row it saves beside
#: one array of terms. None for another node.
Saves: TypeAlias = Callable[[Node, Sequence[Node]], int | None]


class _Fused(Auxiliary):
    has_axes = True


def _refuse(node: Node, *_: Traced) -> NoReturn:
    raise TypeError(f"only a framework's own ops can run the {node.op} of {node.params['of']}")


def _pullback(node: Node, g: Traced, t: Traced, *rest: Traced) -> Traced:
    return g.trace.node_like(node._replace(op=PULLBACK, shape=t.shape), [g, *rest])


SAVED, PULLBACK = (_Fused(it, _refuse, [None] * 3) for it in ("saved", "pullback"))
_PUSHFORWARD = _Fused("pushforward", _refuse, [None] * 3, [_pullback])


def saved_by(p: Point, count: int) -> list[Traced]:
    node, trace = p.node, p.x.trace
    forms = [(node.dtype, p.shape), *[(p.dtype, reduced(p.shape, p.axes, True))] * count]
    params = (node.params.replace(of=node.op.name, which=it) for it in range(count + 1))
    nodes = (Node(SAVED, *form, (), it) for form, it in zip(forms, params, strict=True))
    return [RESIDUAL(trace.node_like(it, p.given)) for it in nodes]


def pushforward(t: Traced, p: Point, count: int) -> Traced:
    """The tangent from that of the first operand. It is only there to be transposed."""
    assert isinstance(p.node.op, Composite)
    shape = p.shape if p.node.op.keeps_shape else reduced(p.shape, p.axes, True)
    params = p.node.params.replace(of=p.node.op.name, count=len(p.given))
    node = Node(_PUSHFORWARD, p.dtype, shape, (), params)
    return p.without_axes(t.trace.node_like(node, [p.whole(t), *p.given, *saved_by(p, count)]))


class _Value(NamedTuple):
    wide: Traced
    #: The 16-bit value that it is exactly, if any.
    narrow: Traced | None = None


def in_own_dtypes(graph: Graph) -> Graph:
    """A fused op widens 16-bit numbers inside, so no wide copy need pass through memory."""

    def narrowed(*inputs: Traced) -> list[Traced]:
        def evaluate(node: Node, operands: list[_Value]) -> _Value:
            given = [it.wide for it in operands]
            narrow = operands[0].narrow if operands else None
            if node.op is CAST and narrow is not None and narrow.dtype == node.dtype:
                return _Value(narrow)
            if node.op is PULLBACK and (dtype := given[1].dtype) != node.dtype:
                is_of_rows = given[0].shape != node.shape
                if is_of_rows or (narrow is not None and narrow.dtype == dtype):
                    given[0] = given[0] if is_of_rows or narrow is None else narrow
                    narrow = inputs[0].trace.node_like(node._replace(dtype=dtype), given)
                    return _Value(narrow.astype(node.dtype), narrow)
            is_widening = node.op is CAST and working(given[0].dtype) == node.dtype
            return _Value(inputs[0].trace.node_like(node, given), given[0] if is_widening else None)

        return [it.wide for it in interpret(graph, list(map(_Value, inputs)), evaluate)]

    return make_graph(narrowed, graph.inputs)
