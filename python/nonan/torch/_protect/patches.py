"""Rule 3 beside a patch: `where(norm > 0, x / norm, 0) * norm` is `x`, whose slope is not 0.

A patch stands in for a singular value at just one point, and says nothing of the values around it.
So a norm at zero keeps its NaN if it multiplies one. A comparison leaves no trace in the graph,
but a mask that picks exactly the zeros of a norm is taken to have come from one.

The pass meets the product first, then the choice and any pole, and last the norm. Each is read
only as it runs, since a checkpoint has put away what the others have saved.
"""

import itertools
import operator
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node, saved
from nonan.torch._protect import factors, host, nodes, roots
from nonan.torch._protect.choices import can_move
from nonan.torch._protect.elements import Mask
from nonan.torch._protect.marks import Marks, any_to
from nonan.torch._protect.nodes import Cotangents, kind_of
from nonan.torch._protect.products import Policy, is_dense, tensors_in

#: With the name under which each saves its mask.
_CHOICES = {"Where": "condition", "IndexPut": "indices", "NanToNum": "self"}
_CHOICES |= dict.fromkeys(("MaskedFill", "MaskedScatter"), "mask")
_DISTANCES = "Cdist", "EuclideanDist"
#: PyTorch has a slope of its own for these at zero.
_MODULI = {*nodes.NORMS, *_DISTANCES, "Abs", "Std"}
#: The ops that `Patches` must be shown.
OPS = {*_CHOICES, *_MODULI, "Sqrt", "Pow", "Hypot"}
#: The products, with the names of their factors.
_FACTORS = {
    **dict.fromkeys(("Mul", "Div"), ("self", "other")),
    **dict.fromkeys(("Mm", "Bmm"), ("self", "mat2")),
    "Mv": ("self", "vec"),
    "Dot": ("self", "tensor"),
}
#: How many nodes behind a choice or a factor are searched for its norm.
_NEAR = 32


class Patches:
    """The choices that follow a norm, and the products of their results with a norm."""

    def __init__(self, shown: Sequence[Node], guarded: list[Node]) -> None:
        known = set(filter(_is_norm, shown))
        choices = (it for it in shown if kind_of(it).name in _CHOICES and _is_seen(it))
        behind = {it: _near(it) for it in choices} if known else {}
        self.choices = {it for it, near in behind.items() if not known.isdisjoint(near)}
        near = {it for choice in self.choices for it in behind[choice]}
        self.poles = {it for it in near - known if _is_seen(it) and roots.is_root(it)}
        #: For each product, the positions of its factors that may vanish with a norm.
        self.products: dict[Node, list[int]] = defaultdict(list)
        #: The nodes between those factors and their norms.
        self.vanishing: set[Node] = set()
        patched = factors.Users(guarded).after(self.choices) if self.choices else set()
        for node in filter(_is_seen, patched):
            for at, factor, other in _pairs(node):
                if other in patched and not known.isdisjoint(before := _near(factor)):
                    self.products[node].append(at)
                    self.vanishing.update(before)
        self.norms = known & (near | self.vanishing) if self.products else set()


class Meetings:
    """Whether a norm at zero meets a patch in one of those products, as a pass runs."""

    def __init__(self, patches: Patches, used: Marks, jumps: factors.Jumps) -> None:
        """The `used` marks reach the products, and a zero that varies does not stop them."""
        self._patches, self._used = patches, used
        self._zeros = Marks(patches.vanishing, (), [], (), jumps, is_for_higher=True)
        self._masks = deque[Tensor](maxlen=_NEAR)
        self._has_patch: Mask = False
        self._has_factor: Mask = False
        #: Whether a patch hides a pole, and one whose NaN also goes to a numerator.
        self._has_pole: Mask = False
        self._has_quotient: Mask = False

    def move(self, node: Node, cotangents: Cotangents, policy: Policy) -> Mask:
        """Reads a node that has run. Returns where it is a norm whose NaN must stay."""
        if (
            not cotangents
            or cotangents[0] is None
            or not all(map(is_dense, tensors_in(cotangents)))
        ):
            return False
        name = kind_of(node).name
        if node in self._used.from_root:
            marks = self._used.take(node, cotangents)
            self._used.move(node, marks, cotangents, policy)
            if node in self._patches.products and marks[0] is not None:
                self._note_product(node, marks[0])
        if node in self._patches.choices:
            self._masks += masks_among(roots.plain(name), [saved(node, _CHOICES[name])])
        if node in self._patches.poles:
            found = host.any_of(
                saved(node, "other") == 0 if name == "Div" else roots.singular(node)
            )
            self._has_pole = factors.any_flag([self._has_pole, found])
            if name == "Div" and all(nodes.varying_factors(node)):
                self._has_quotient = factors.any_flag([self._has_quotient, found])
        vanishing = self._zeros.take_added(node, cotangents)
        self._zeros.move(node, vanishing, cotangents, policy)
        return node in self._patches.norms and self._of_norm(node, vanishing[0], policy)

    def _note_product(self, node: Node, marks: Tensor) -> None:
        name = kind_of(node).name
        for at in self._patches.products[node]:
            if is_dense(factor := saved(node, _FACTORS[name][at])):
                zeros = (factor == 0) & (marks if name in ("Mul", "Div") else marks.any())
                self._zeros.add(node.next_functions[at], any_to(zeros, list(factor.shape)))

    def _of_norm(self, node: Node, vanishing: Tensor | None, policy: Policy) -> Mask:
        zeros = roots.singular(node)
        moving = zeros & can_move(node, zeros.device) & (policy.zero == 0)
        is_factor = vanishing is not None and host.any_of(vanishing & moving)
        self._has_factor = factors.any_flag([self._has_factor, is_factor])
        self._has_patch = factors.any_flag([self._has_patch, pick_zeros(self._masks, [zeros])])
        # Without a pole, PyTorch's own gradient through a modulus is finite, and so it stays.
        name = kind_of(node).name
        has_nan = (
            self._has_quotient if name in _DISTANCES else name not in _MODULI or self._has_pole
        )
        with internals.without_transforms():
            is_met = self._has_factor & self._has_patch & has_nan
        return is_met is not False and moving & is_met


def pick_zeros(masks: Iterable[Tensor], zeros: Iterable[Tensor]) -> Mask:
    """Whether a mask tells just the zeros of a norm from its other elements."""
    found = []
    for mask, each in itertools.product(masks, zeros):
        if (spread := _spread(each, mask)) is not None:
            flags = host.any_of(mask == spread), host.any_of(mask != spread)
            with internals.without_transforms():
                found.append(flags[0] ^ flags[1])
    return factors.any_flag(found)


def masks_among(name: str, operands: Iterable[Any]) -> list[Tensor]:
    """Those of the choice of that plain name."""
    found = filter(is_dense, tensors_in(operands))
    if name == "nantonum":
        return [it.isfinite() for it in found]
    return [it for it in found if it.dtype is torch.bool]


def with_nans(node: Node, gradients: Cotangents, cotangent: Tensor, kept: Tensor) -> Cotangents:
    """Those of a norm, with the NaN that some of its zeros must keep."""
    if kind_of(node).name in _DISTANCES:  # Their formulas mask a NaN at zero.
        reached = [kept.any(-1)[..., None], kept.any(-2)[..., None]]
    else:
        probe = torch.zeros_like(cotangent).masked_fill(kept, torch.nan)
        found = nodes.like(gradients, nodes.run(node, [probe]))
        reached = [it if it is None else it.isnan() & kept.any() for it in found]
    pairs = zip(gradients, reached, strict=True)
    return tuple(it if it is None else torch.where(mask, torch.nan, it) for it, mask in pairs)


def _pairs(node: Node) -> Iterator[tuple[int, Node, Node]]:
    """Each factor of a product, with its position and the other one. A divisor is no factor."""
    name, operands = kind_of(node).name, [it for it, _ in node.next_functions]
    if name in _FACTORS and len(operands) == 2 and None not in operands:
        yield from ((at, operands[at], operands[1 - at]) for at in range(2 - (name == "Div")))


def _is_seen(node: Node) -> bool:
    return node is internals.inner(node) and not internals.hides_its_op(node)


def _is_norm(node: Node) -> bool:
    if (name := kind_of(node).name) == "Pow":
        exponent = roots.exponent_of(node)
        return isinstance(exponent, float) and 0 < exponent < 1 and _is_seen(node)
    return name not in _CHOICES and _is_seen(node)


def _near(start: Node) -> list[Node]:
    count = itertools.count()
    return nodes.behind([start], lambda _: next(count) < _NEAR)


def _spread(mask: Tensor, like: Tensor) -> Tensor | None:
    """A mask over norms, for an array that has some elements for each in its last axes."""
    sizes = itertools.accumulate(like.shape, operator.mul, initial=1)
    count = next((at for at, size in enumerate(sizes) if size == mask.numel()), None)
    if count is None:
        return None
    return mask.to(like.device).reshape((*like.shape[:count], *[1] * (like.ndim - count)))
