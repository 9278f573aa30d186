"""Rule 3 before a choice of branches: `where(x < 0, -norm, norm)` is `x`, whose slope is not 0.

A node saves nothing that tells whether two branches meet. So a norm at zero keeps its NaN before
any choice between two that vary, unless it cannot leave zero, as the norm of `x[i] - x[i]` cannot.
"""

import functools
import math

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import elements
from nonan.torch._protect.elements import Mask
from nonan.torch._protect.nodes import kind_of

#: How many ops in a row are searched for such a difference.
_DEPTH = 12
#: By an op and which of its operands are constant, the one whose zeros hold the result still.
_WEIGHTS: dict[tuple[object, ...], str] = {
    ("Mul", True, False): "self",
    ("Mul", False, True): "other",
    ("Div", True, False): "self",
}


def is_choice(node: Node) -> bool:
    name = kind_of(node).name
    if name == "IndexPut" and internals.saved(internals.inner(node), "accumulate"):
        return False
    varying = (it is not None for it, _ in node.next_functions)
    return name in ("Where", "MaskedScatter", "IndexPut") and sum(varying) > 1


def can_move(root: Node, device: torch.device) -> Mask:
    """Where an input may move its result."""

    @functools.cache
    def still(node: Node, depth: int) -> Mask:
        if node is None:
            return True
        name, edges = kind_of(node).name, node.next_functions
        if name in ("Cdist", "EuclideanDist") and _is_seen(node):
            return _of_one_set(node, device)
        is_moved = name in (*elements.RESHAPES, *elements.MOVES, *elements.LIKE_SUMS)
        if not depth or not _is_seen(node) or not (is_moved or _is_pointwise(name)):
            return False
        each = [still(it, depth - 1) for it, _ in edges]
        if is_moved and isinstance(each[0], Tensor):
            moves = torch.ones(internals.input_shape(*edges[0]), device=device) * ~each[0]
            return (found := elements.moved(node, moves)) is not None and found == 0
        found = all(it is not False for it in each) and functools.reduce(lambda x, y: x & y, each)
        is_constant = [it is None for it, _ in edges]
        if name == "Sub" and is_constant == [False, False]:
            places = _places(edges, device)
            return found if places is None else found | (places[0] == places[1])
        if (name, *is_constant) in _WEIGHTS:
            weight = elements.stored(node, _WEIGHTS[name, *is_constant])
            if weight is not None and weight.ndim:
                return found | (weight == 0)
        return found

    found = still(root, _DEPTH)
    return ~found if isinstance(found, Tensor) else not found


def _is_seen(node: Node) -> bool:
    return not kind_of(node).is_opaque and node is internals.inner(node)


def _is_pointwise(name: str) -> bool:
    return name in elements.KEEP_ZEROS or elements.is_pointwise(name)


def _places(edges: list[tuple[Node, int]], device: torch.device) -> list[Tensor] | None:
    """If both operands are picked from one tensor, the place in it of each of their elements."""
    (*first, source), (*second, other) = map(_picks, edges)
    if source != other or source[0] is None:
        return None
    shape, places = internals.input_shape(*source), []
    for picks in first, second:
        found = torch.arange(math.prod(shape), device=device).reshape(shape)
        for node, _ in reversed(picks):
            if (found := elements.moved(node, found)) is None:
                return None
        places.append(found)
    return places


def _of_one_set(distances: Node, device: torch.device) -> Mask:
    """Where a matrix of distances has that from a point to itself."""
    if (places := _places(distances.next_functions, device)) is None:
        return False
    return places[0][..., :, None, 0] == places[1][..., None, :, 0]


def _picks(edge: tuple[Node, int]) -> list[tuple[Node, int]]:
    """The ops that only pick or arrange elements, from the last one back, and then their source."""
    found = [edge]
    while _is_seen(node := found[-1][0]) and kind_of(node).name in elements.PICKS:
        found.append(node.next_functions[0])
    return found
