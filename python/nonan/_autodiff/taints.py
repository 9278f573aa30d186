"""The ops of taints. A *taint* is a tangent that is NaN or 0, so that nothing in it cancels."""

import math

import numpy as np

from nonan._array.functions import xp
from nonan._autodiff.linear import TRANSPOSES
from nonan._autodiff.point import Point, Rule
from nonan._ir.dtypes import DType
from nonan._ir.graph import Node
from nonan._ir.ops import OPS, Composite, Op, Target
from nonan._trace.traced import Traced

TAINT = np.dtype(np.float32)


def taint_where(mask: Traced) -> Traced:
    return xp.where(mask, math.nan, TAINT.type(0))


def tainted(op: Op, t: Traced, dtype: DType = TAINT) -> Traced:
    return t.trace.node_like(Node(op, dtype, t.shape), [t])


class _Taint(Composite):
    """Has this value where its operand is not zero."""

    def __init__(self, name: str, transpose: str, value: float = math.nan) -> None:
        super().__init__(name)
        self._value = value
        TRANSPOSES[name] = (lambda _, g, x: tainted(OPS[transpose], g, x.dtype),)

    def lower(self, node: Node, operands: list[Traced], target: Target) -> Traced:
        (t,) = operands
        if not self._value:
            return t.trace.zeros(node.dtype, node.shape)
        value = complex(self._value, self._value) if node.dtype.kind == "c" else self._value
        return xp.where(t == 0, 0, t.trace.number(value, node.dtype))

    def rules(self) -> list[Rule]:
        return [lambda t, p: tainted(self, t, p.dtype)]


SPOIL = _Taint("taint", "taint")
#: As an infinite slope, which a tie with a constant bound stops.
STEEPEN = _Taint("infinite_taint", "infinite_taint", math.inf)
#: The ends of taints that all pass through a `cusp`. The second is 0, so none of them is computed.
LATENT_IN, LATENT_OUT = _Taint("taint_in", "taint_out"), _Taint("taint_out", "taint_in", 0)


class _PlusLatent(Composite):
    """A sum whose second term is 0, and so takes no step."""

    def lower(self, node: Node, operands: list[Traced], target: Target) -> Traced:
        return operands[0]

    def rules(self) -> list[Rule]:
        return [lambda t, p: t] * 2


PLUS_LATENT = _PlusLatent("plus_latent")
TRANSPOSES[PLUS_LATENT.name] = TRANSPOSES["add"]


def plus_latent(t: Traced, taint: Traced) -> Traced:
    return t.trace.node_like(Node(PLUS_LATENT, t.dtype, t.shape), [t, taint])


class _Cusp(Composite):
    """Of a taint, and a norm that it passes. It is 0, but singular where the norm is zero."""

    def lower(self, node: Node, operands: list[Traced], target: Target) -> Traced:
        return operands[0].trace.zeros(node.dtype, node.shape)

    def rules(self) -> list[Rule]:
        return [lambda t, p: cusp(t, p.given[1]), lambda t, p: None]

    def discards(self, place: int, p: Point) -> Traced | None:
        return (p.x == 0) | (p.y != 0) if place else p.y != 0


CUSP = _Cusp("cusp")
TRANSPOSES[CUSP.name] = (lambda _, g, t, norm: cusp(g, norm), None)


def cusp(taint: Traced, norm: Traced) -> Traced:
    return taint.trace.node_like(Node(CUSP, TAINT, norm.shape), [taint, norm])
