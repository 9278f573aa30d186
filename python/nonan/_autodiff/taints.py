"""The ops of taints. A *taint* is a tangent that is NaN or 0, so that nothing in it cancels."""

import math

import numpy as np

from nonan._array.functions import xp
from nonan._autodiff.linear import Auxiliary, emit
from nonan._autodiff.point import Point
from nonan._ir.graph import Node
from nonan._ir.ops import OPS
from nonan._trace.traced import Traced

TAINT = np.dtype(np.float32)


def taint_where(mask: Traced) -> Traced:
    return xp.where(mask, math.nan, TAINT.type(0))


def _zeros(node: Node, t: Traced, *_: Traced) -> Traced:
    return t.trace.zeros(node.dtype, node.shape)


def _taint(name: str, transpose: str, value: float = math.nan) -> Auxiliary:
    """An op that has this value where its operand is not zero."""

    def formula(node: Node, t: Traced) -> Traced:
        number = complex(value, value) if node.dtype.kind == "c" else value
        return xp.where(t == 0, 0, t.trace.number(number, node.dtype))

    return Auxiliary(
        name,
        formula if value else _zeros,
        [lambda t, p: emit(p.node.op, p.dtype, t.shape, [t])],
        [lambda _, g, t: emit(OPS[transpose], t.dtype, g.shape, [g])],
    )


SPOIL = _taint("taint", "taint")
#: As an infinite slope, which a tie with a constant bound stops.
STEEPEN = _taint("infinite_taint", "infinite_taint", math.inf)
#: The ends of taints that all pass through a `cusp`. The second is 0, so none of them is computed.
LATENT_IN, LATENT_OUT = _taint("taint_in", "taint_out"), _taint("taint_out", "taint_in", 0)


class _Cusp(Auxiliary):
    """Of a taint, and a norm that it passes. It is 0, but singular where the norm is zero."""

    def discards(self, place: int, p: Point) -> Traced | None:
        return (p.x == 0) | (p.y != 0) if place else p.y != 0


CUSP = _Cusp(
    "cusp",
    _zeros,
    [lambda t, p: cusp(t, p.given[1]), lambda t, p: None],
    [lambda _, g, t, norm: cusp(g, norm), None],
)


def cusp(taint: Traced, norm: Traced) -> Traced:
    return emit(CUSP, TAINT, norm.shape, [taint, norm])
