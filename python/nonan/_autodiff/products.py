"""The rules of a matrix product. In its derivatives a zero wins, whether it does in its value."""

from collections.abc import Sequence

from nonan._array.functions import xp
from nonan._autodiff.linear import TRANSPOSES, cast, emit, unless, working
from nonan._ir.graph import Node
from nonan._ir.ops import MATMUL
from nonan._ir.shapes import broadcast
from nonan._trace.traced import Traced


def matrix_product(
    a: Traced, b: Traced, *, zero_wins: bool = True, is_chain: bool = False
) -> Traced:
    """Of one dtype, with at least two axes. `is_chain` is for a product of the chain rule."""
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if 0 in shape or not a.shape[-1]:
        return a.trace.zeros(a.dtype, shape)
    return emit(MATMUL, a.dtype, shape, [a, b], zero_wins=zero_wins, is_chain=is_chain)


def chain_product(a: Traced, b: Traced) -> Traced:
    return matrix_product(a, b, is_chain=True)


def tangent(node: Node, operands: Sequence[Traced], tangents: Sequence[Traced | None]) -> Traced:
    dtype, terms = working(node.dtype), []
    factors = [cast(it, dtype) for it in operands]
    for place, t in (
        (place, cast(it, dtype)) for place, it in enumerate(tangents) if it is not None
    ):
        own, other = factors[place], factors[1 - place]
        pairs = [(t, other)]
        if node.params["zero_wins"] and not node.params["is_chain"]:
            # Where a term's guard fires, a derivative that is not finite is 0.
            is_finite = xp.isfinite(other)
            pairs = [
                (t, xp.where(is_finite, other, 0)),
                (unless(own == 0, t), unless(is_finite, other)),
            ]
        terms += [chain_product(*(it[::-1] if place else it)) for it in pairs]
    return sum(terms[1:], terms[0])


TRANSPOSES[MATMUL.name] = (
    lambda _, g, a, b: chain_product(g, b.conj().mT),
    lambda _, g, a, b: chain_product(a.conj().mT, g),
)
