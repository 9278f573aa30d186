"""Recognises the distances between all pairs in one set, in PyTorch and in JAX alike.

If they come from a Gram matrix they are clamped, and tie with the bound on the diagonal. That has
the distances from points to themselves, which cannot move.
"""

from collections.abc import Sequence
from typing import Any


def is_square(shape: Sequence[int]) -> bool:
    return len(shape) > 1 and bool(shape[-1] == shape[-2] > 1)


def has_constant_diagonal(matrices: Any, eps: float) -> Any:
    """Whether the elements of each diagonal are equal, but for rounding."""
    diagonal = matrices.diagonal(0, -2, -1)
    return (abs(diagonal - diagonal[..., :1]) <= 256 * eps * abs(matrices).sum(-1)).all()
