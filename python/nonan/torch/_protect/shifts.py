"""Tells a divisor that is patched by a shift, as `r + (r == 0)` is, from a plain `r + 1`.

Their graphs are alike, so this goes by the values that the nodes have saved.
"""

import functools
from collections.abc import Collection

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node, saved
from nonan.torch._protect import host, roots
from nonan.torch._protect.elements import KEEP_ZEROS, stored
from nonan.torch._protect.host import Mask
from nonan.torch._protect.nodes import FACTORS, is_seen, kind_of
from nonan.torch._protect.quotients import (
    BESIDE,
    MODULI,
    OPS,
    ROOTS,
    is_norm,
    is_quotient,
    nearby,
    pairs_of,
)

_SHIFTS = {"Add", "Sub", "Rsub"}
_AFFINE = {*_SHIFTS, *KEEP_ZEROS, "Mul"}
_LENGTHS = {*MODULI, "Sum"}


def shifted_quotients(at_zero: Collection[Node], guarded: list[Node]) -> dict[Node, Node]:
    """Those whose divisor adds a constant to a norm that may be zero, each with that norm.

    The constant may be a patch, as in `r + (r == 0)` and `sqrt(squares + (squares == 0))`.
    """
    norms = {it: it for it in at_zero if kind_of(it).name in OPS and is_norm(it)}
    norms = {it.next_functions[0][0]: it for it in norms if kind_of(it).name in ROOTS} | norms

    @functools.cache
    def by_source() -> dict[Node, Node]:
        return {it: norm for norm in norms.values() for it in nearby(norm, BESIDE)}

    def beside(length: Node) -> Node:
        """A norm of the same vectors, for a divisor that has worked out their length itself."""
        near = nearby(length, BESIDE)
        norm = next(filter(None, map(by_source().get, near)), None)
        return None if norm in near else norm

    def shifted_norm(node: Node) -> Node:
        names: list[str] = []
        while node and is_seen(node) and len(names) < 2 * BESIDE:
            if node in norms and not _SHIFTS.isdisjoint(names):
                return norms[node]
            names.append(kind_of(node).name)
            varying = {it for it, _ in node.next_functions if it is not None}
            is_passed = names[-1] in _AFFINE or names[-1] in ROOTS
            if names[-1] in _LENGTHS and not _SHIFTS.isdisjoint(names):
                return beside(node)
            node = varying.pop() if len(varying) == 1 and is_passed else None
        return None

    found = {it: shifted_norm(it.next_functions[-1][0]) for it in filter(is_quotient, guarded)}
    return {it: norm for it, norm in found.items() if norm}


def patches_of_shifts(quotients: Collection[Node], guarded: list[Node]) -> set[Node]:
    """Their patches: each itself, or beside a product its divisor. `r / (1 + r)` alone is safe."""
    if not quotients:  # As on clean data, where the graph need not be searched.
        return set()
    products = {it for it in guarded if kind_of(it).name == "Mul" and _has_two_factors(it)}
    multiplied = {it for product in products for it in nearby(product, BESIDE)}
    return {
        it.next_functions[-1][0] if it in multiplied or products & {*nearby(it, BESIDE)} else it
        for it in quotients
    }


def _has_two_factors(node: Node) -> bool:
    return any(factor is not other for _, factor, other in pairs_of(node))


def name_of_divisor(quotient: Node) -> str:
    """Of what it saves: the divisor, or else a power of that."""
    kind = kind_of(quotient)
    return FACTORS[kind.name][-1] if kind.name in FACTORS else kind.saves[-1]


def may_be_patched(divisor: Tensor | None, quotient: Node, norm: Node) -> Mask:
    """Whether it shifts only the zeros, or is 1 somewhere and may be more than a plain `1 + norm`.

    The `divisor` is None if the quotient has yet to run.
    """
    if divisor is None and (divisor := stored(quotient, name_of_divisor(quotient))) is None:
        return True
    name = kind_of(norm).name
    if (r := saved(norm, "result") if name != "Pow" else None) is None:
        exponent = [roots.exponent_of(norm)] * (name == "Pow")
        r = getattr(torch, name.lower())(saved(norm, "self"), *exponent)
    if r.numel() != divisor.numel():
        return host.any_of(divisor.abs() == 1)
    divisor, r = divisor.flatten(), r.flatten()
    has_one = host.any_of((divisor.abs() == 1) & (r == 0))
    sums, rounding = (r + 1, r * r + 1, (r * r + 1).sqrt()), 16 * torch.finfo(r.dtype).eps
    ratios = (ratio for it in sums for ratio in (divisor / it, divisor * it))
    differs = host.any_of(~torch.as_tensor(host.either(abs(it - 1) < rounding for it in ratios)))
    shift = torch.where(r == 0, divisor, 0).sum() / (r == 0).sum()
    is_partial = host.any_of((divisor == r) & ((r + shift / 2 - r).abs() > 0))
    # One element could be so near its square by chance, as `1 + r` is at the golden ratio.
    is_square = (abs(divisor - r * r) <= rounding * divisor) & (divisor != r + shift)
    would_show = (r > 0) & (shift > 2 * rounding * r * r)
    has_square, has_other = host.any_of(would_show), host.any_of(would_show & ~is_square)
    moves = host.any_of(r != 0)
    with internals.without_transforms():
        return is_partial | has_square & ~has_other | has_one & (differs | ~moves)
