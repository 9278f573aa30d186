"""What `protect` assumes of pairwise distances, in PyTorch and in JAX alike."""

from collections.abc import Sequence


def has_diagonal(shape: Sequence[int]) -> bool:
    """Whether a clamped array may be of all pairs in one set, as from a Gram matrix.

    Its diagonal is then taken to have the distances from points to themselves, which cannot move.
    """
    return len(shape) > 1 and bool(shape[-1] == shape[-2] > 1)
