"""Ops that leave a value as it is, and tell a transformation what to do with it."""

from collections.abc import Sequence

from nonan._autodiff.point import Rule
from nonan._ir.graph import Node
from nonan._ir.ops import Composite, Op, Target
from nonan._trace.traced import Traced


class _Marker(Composite):
    def __init__(self, name: str, rule: Rule | None) -> None:
        super().__init__(name)
        self._rule = rule

    def lower(self, node: Node, operands: list[Traced], target: Target) -> Traced:
        return operands[0]

    def rules(self) -> Sequence[Rule | None]:
        return [self._rule]


STOP_GRADIENT = _Marker("stop_gradient", None)
#: A value that a backward pass needs, and that the forward pass has anyway.
RESIDUAL = _Marker("residual_value", lambda t, p: t)


def marked(op: Op, x: Traced) -> Traced:
    value = x.trace.node_like(Node(op, x.dtype, x.shape), [x])
    value._is_scalar = x._is_scalar
    return value
