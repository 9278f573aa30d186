"""The rules of a matrix product. In its derivatives a zero wins, whether it does in its value."""

from nonan._array.functions import xp
from nonan._autodiff.linear import TRANSPOSES, emit, unless
from nonan._autodiff.point import Point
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


def of_factor(place: int, t: Traced, p: Point) -> Traced:
    def times(t: Traced, other: Traced) -> Traced:
        return chain_product(other, t) if place else chain_product(t, other)

    own, other = p.operands[place], p.operands[1 - place]
    if p.node.params["is_chain"] or not p.node.params["zero_wins"]:
        return times(t, other)
    # Where a term's guard fires, a derivative that is not finite is 0.
    is_finite = xp.isfinite(other)
    finite, rest = xp.where(is_finite, other, 0), unless(is_finite, other)
    return times(t, finite) + times(unless(own == 0, t), rest)


TRANSPOSES[MATMUL.name] = (
    lambda _, g, a, b: chain_product(g, b.conj().mT),
    lambda _, g, a, b: chain_product(a.conj().mT, g),
)
