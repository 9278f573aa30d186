"""The ops of taints. A *taint* is a tangent that is NaN or 0, so that nothing in it cancels."""

import math

import numpy as np

from nonan._array.functions import xp
from nonan._autodiff.linear import PLUS_LATENT, Auxiliary, emit
from nonan._autodiff.point import Point
from nonan._ir.dtypes import DType
from nonan._ir.graph import Node
from nonan._ir.ops import OPS, Op
from nonan._trace.traced import Traced

TAINT = np.dtype(np.float32)


def taint_where(mask: Traced) -> Traced:
    return xp.where(mask, math.nan, TAINT.type(0))


def tainted(op: Op, t: Traced, dtype: DType = TAINT) -> Traced:
    return emit(op, dtype, t.shape, [t])


def _zeros(node: Node, t: Traced, *_: Traced) -> Traced:
    return t.trace.zeros(node.dtype, node.shape)


def _taint(name: str, transpose: str, value: float = math.nan) -> Op:
    """An op that has this value where its operand is not zero."""

    def formula(node: Node, t: Traced) -> Traced:
        number = complex(value, value) if node.dtype.kind == "c" else value
        return xp.where(t == 0, 0, t.trace.number(number, node.dtype))

    return Auxiliary(
        name,
        formula if value else _zeros,
        [lambda t, p: tainted(p.node.op, t, p.dtype)],
        [lambda _, g, t: tainted(OPS[transpose], g, t.dtype)],
    )


SPOIL = _taint("taint", "taint")
#: As an infinite slope, which a tie with a constant bound stops.
STEEPEN = _taint("infinite_taint", "infinite_taint", math.inf)
#: The ends of taints that all pass through a `cusp`. The second is 0, so none of them is computed.
LATENT_IN, LATENT_OUT = _taint("taint_in", "taint_out"), _taint("taint_out", "taint_in", 0)


def plus_latent(t: Traced, taint: Traced) -> Traced:
    return emit(PLUS_LATENT, t.dtype, t.shape, [t, taint])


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
