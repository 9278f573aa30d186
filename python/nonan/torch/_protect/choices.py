"""Rule 3 before a choice of branches: `where(x < 0, -norm, norm)` is `x`, whose slope is not 0.

A node saves nothing that tells whether two branches meet. So a norm at zero keeps its NaN before
any choice between two that vary, unless it cannot leave zero, as the norm of `x[i] - x[i]` cannot.
A product with a constant of signs is such a choice too.
"""

import functools
import math
from collections.abc import Collection

import torch
from torch import Tensor

from nonan._frameworks.pairs import is_square
from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import elements, host
from nonan.torch._protect.host import Mask
from nonan.torch._protect.nodes import BOUNDS, FACTORS, is_seen, kind_of
from nonan.torch._protect.products import is_dense
from nonan.torch._protect.quotients import nearby

#: How many ops in a row are searched for such a difference.
_DEPTH = 24
#: In these, a zero that holds still holds its terms still.
_PRODUCTS = "Mul", "Div", "Mm", "Bmm", "Addmm"
#: These add a constant, if only their first operand varies.
_SHIFTS = "Add", "Sub"
_SCALINGS = {*elements.KEEP_ZEROS, *elements.PICKS, "Mul"}
_AFFINE = {*_SCALINGS, *_SHIFTS, "Rsub"}


def is_choice(node: Node) -> bool:
    name = kind_of(node).name
    if name == "IndexPut" and internals.saved(internals.inner(node), "accumulate"):
        return False
    varying = (it is not None for it, _ in node.next_functions)
    return name in ("Where", "MaskedScatter", "IndexPut") and sum(varying) > 1


def mirrored(choice: Node) -> Node:
    """The node that both of its branches only scale or shift, as in `where(x < 0, -r, r)`."""
    sources = {source_of(it, _AFFINE) for it, _ in choice.next_functions if it is not None}
    return sources.pop() if len(sources) == 1 else None


def source_of(node: Node, skipped: Collection[str] = _SCALINGS) -> Node:
    """The first node before any of those ops that have one operand which varies."""
    while kind_of(node).name in skipped and is_seen(node):
        first, *others = (it for it, _ in node.next_functions if it is not None)
        if others:
            break
        node = first
    return node


def is_sign(constant: object) -> Mask:
    """Whether it has a -1, and otherwise only 1, as `where(x < 0, -1, 1)` may."""
    if not isinstance(constant, Tensor) or not is_dense(constant) or not constant.dtype.is_signed:
        return False
    # A Python number is saved as a tensor too, but one that yields to any other's dtype.
    small = torch.zeros((), dtype=torch.float16 if constant.is_floating_point() else torch.int8)
    if constant.is_complex() or torch.result_type(small, constant) == small.dtype != constant.dtype:
        return False
    has_other, has_minus = host.any_of(constant.abs() != 1), host.any_of(constant == -1)
    with internals.without_transforms():
        return has_minus & ~has_other


def can_move(root: Node, device: torch.device) -> Mask:
    """Where an input may move its result."""

    @functools.cache
    def still(node: Node, depth: int) -> Mask:
        if node is None:
            return True
        name, edges = kind_of(node).name, node.next_functions
        if kind_of(node).is_opaque or not is_seen(node):
            return False
        if name in ("Cdist", "EuclideanDist"):
            return _of_one_set(node, device)
        if name in BOUNDS and is_square(shape := internals.input_shape(node, 0)) and _is_gram(node):
            return torch.eye(shape[-1], dtype=torch.bool, device=device)
        is_moved = name in (*elements.RESHAPES, *elements.MOVES, *elements.LIKE_SUMS)
        is_pointwise = name in elements.KEEP_ZEROS or elements.is_pointwise(name)
        if not depth or not (is_moved or is_pointwise or name in _PRODUCTS):
            return False
        each = [still(it, depth - 1) for it, _ in edges]
        if is_moved and isinstance(each[0], Tensor):
            moves = torch.ones(internals.input_shape(*edges[0]), device=device) * ~each[0]
            return (found := elements.moved(node, moves)) is not None and found == 0
        if name in _PRODUCTS and len(each) > 1:
            return _both(each[0] if name == "Addmm" else True, _of_product(node, *each[-2:]))
        found = functools.reduce(_both, each)
        if name == "Sub" and len(each) == 2 and (places := _places(edges, device)) is not None:
            return found | (places[0] == places[1])
        return found

    found = still(root, _DEPTH)
    return ~found if isinstance(found, Tensor) else not found


def _is_gram(node: Node) -> bool:
    """Whether it closely follows the product of a matrix with itself."""
    for it in nearby(node, _DEPTH):
        if kind_of(it).name in ("Mm", "Bmm", "Addmm", "Baddbmm"):
            first, second = (source_of(factor) for factor, _ in it.next_functions[-2:])
            if first is second is not None:
                return True
    return False


def _both(x: Mask, y: Mask) -> Mask:
    return x is not False and y is not False and x & y


def _of_product(node: Node, *still: Mask) -> Mask:
    """Where it holds still, given where its factors do."""
    name = kind_of(node).name
    saved = (elements.stored(node, it) for it in FACTORS[name][-2:])
    zeros = [
        it is not None and it.ndim > 0 and _both(mask, it == 0)
        for it, mask in zip(saved, still, strict=True)
    ]
    if name == "Div":
        zeros[1] = False
    elif name != "Mul":
        still, zeros = (*map(_all_along, still, (-1, -2)),), [*map(_all_along, zeros, (-1, -2))]
    return _both(*still) | zeros[0] | zeros[1]


def _all_along(mask: Mask, axis: int) -> Mask:
    return torch.atleast_2d(mask).all(axis, keepdim=True) if isinstance(mask, Tensor) else mask


def _places(edges: list[tuple[Node, int]], device: torch.device) -> list[Tensor] | None:
    """If both operands are picked from one tensor, the place in it of each of their elements."""
    (*first, source), (*second, other) = map(_picks, edges)
    if source != other or source[0] is None:
        return None
    shape, places = internals.input_shape(*source), []
    for picks in first, second:
        found = torch.arange(math.prod(shape), device=device).reshape(shape)
        for node, _ in reversed(picks):
            if kind_of(node).name in _SHIFTS:
                found = found.expand(internals.input_shape(node, 0))
            elif (found := elements.moved(node, found)) is None:
                return None
        places.append(found)
    return places


def _of_one_set(distances: Node, device: torch.device) -> Mask:
    """Where a matrix of distances has that from a point to itself."""
    if (places := _places(distances.next_functions, device)) is None:
        return False
    return places[0][..., :, None, 0] == places[1][..., None, :, 0]


def _picks(edge: tuple[Node, int]) -> list[tuple[Node, int]]:
    """The ops that only pick, arrange or shift elements, from the last back, and their source."""
    found = [edge]
    while is_seen(node := found[-1][0]) and not kind_of(node).is_opaque:
        name, edges = kind_of(node).name, node.next_functions
        is_shift = name in _SHIFTS and all(it is None for it, _ in edges[1:])
        if not is_shift and name not in elements.PICKS:
            break
        found.append(edges[0])
    return found
