"""Rule 3: which elements of a root's result reach the protected result, and which are discarded.

A zero of the cotangent cannot tell, as a later step may be flat or two terms may cancel. So marks
go back through the graph beside the cotangents, as far as the roots that may be at their zeros.
A node moves them by running on NaN for each marked element and 0 for the rest: a NaN neither
cancels nor vanishes at a flat step, but a `where` or an index drops it.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import elements, factors, host, nodes, roots
from nonan.torch._protect.factors import Jumps
from nonan.torch._protect.host import Mask
from nonan.torch._protect.nodes import Cotangents
from nonan.torch._protect.products import Policy, ZeroWins, is_dense, tensors_in

#: At their own zeros these mask their cotangent, which discards nothing.
_MASKING_REDUCTIONS = {
    *nodes.NORMS,
    nodes.UNKNOWN,
    *("Std", "StdMean", "Cdist", "Pdist", "EuclideanDist", "Renorm", "Cumprod", "Logcumsumexp"),
}
#: The same, element by element.
_MASKING_POINTWISE = {
    *("Sinc", "Atan2", "Angle", "Sgn", "Pow", "Xlogy", "SpecialXlog1Py", "Logit"),
    # These mask it at a kink. `Relu` does not even save enough to tell its tie from its flat side.
    *("Relu", "Hardsigmoid", "Hardswish", "Hardshrink", "Softshrink", "Copysign"),
    *(f"{it}Backward" for it in ("Threshold", "Hardtanh", "Softshrink", "Hardshrink", "Hardswish")),
}
_MATRIX_PRODUCTS = "Mm", "Bmm", "Addmm", "Baddbmm", "Mv", "Addmv"


class Marks:
    def __init__(
        self,
        from_root: Collection[Node],
        starts: Iterable[tuple[Node, int]],
        graph: list[Node],
        guarded: Collection[Node],
        jumps: Jumps,
        *,
        is_for_higher: bool,
    ) -> None:
        """`from_root` has the roots that may be at their zeros, and the nodes that follow them."""
        self.from_root, self._jumps, self._is_for_higher = from_root, jumps, is_for_higher
        self._marks: dict[tuple[Node, int], Tensor | bool] = {}
        # What is done with a result outside the guarded graph is not seen.
        outside = (edge for node in graph if node not in guarded for edge in node.next_functions)
        for edge in *starts, *outside:
            self.add(edge, True)

    def add(self, edge: tuple[Node, int], marks: Tensor | bool) -> None:
        if edge[0] in self.from_root:
            self._marks[edge] = self._marks.get(edge, False) | marks

    def waiting(self, but: Collection[Node]) -> list[tuple[Node, Tensor]]:
        """The nodes that have marks and have yet to run, each with those."""
        each = ((node, it) for (node, _), it in self._marks.items() if node not in but)
        return [(node, it) for node, it in each if isinstance(it, Tensor)]

    def _keeps(self, source: Node, factor: Any, is_steep: Mask) -> Mask:
        """Where a zero of that factor does not discard the other one.

        One that varies is too weak for an infinite slope, as in `sqrt(x * sqrt(x))`.
        """
        is_weak = self._is_for_higher or is_steep
        varies = is_weak is not False and factors.varies(factor)
        return self._jumps.of(source, factor) | (varies is not False and varies & is_weak)

    def _keeps_any(self, node: Node, is_steep: Mask) -> Mask:
        """The same for a product whose terms are not seen, and so for all its zeros at once."""
        kind, found = nodes.kind_of(node), []
        is_steep = host.any_of(is_steep) if isinstance(is_steep, Tensor) else is_steep
        for name in kind.saves if kind.name in nodes.PRODUCTS else ():
            it = internals.saved(internals.inner(node), name)
            if isinstance(it, Tensor) and is_dense(it):
                if it.grad_fn in self.from_root:
                    keeps = self._jumps.of(it.grad_fn, it)
                else:
                    keeps = self._keeps(it.grad_fn, it, is_steep)
                found.append(keeps is not False and host.any_of((it == 0) & keeps))
        return host.any_flag(found)

    def take(self, node: Node, cotangents: Cotangents) -> Cotangents:
        """Where nothing is known of a cotangent, all of it may be used."""
        return [
            None if it is None else (_dense(it) != 0) | self._marks.pop((node, index), True)
            for index, it in enumerate(cotangents)
        ]

    def take_added(self, node: Node, cotangents: Cotangents) -> Cotangents:
        """Only those that were added or moved here, whatever the cotangents are."""
        each = ((it, self._marks.pop((node, at), None)) for at, it in enumerate(cotangents))
        return [
            None if it is None or marks is None else torch.zeros_like(it, dtype=torch.bool) | marks
            for it, marks in each
        ]

    def move(
        self, node: Node, marks: Cotangents, cotangents: Cotangents, policy: Policy
    ) -> dict[int, Mask]:
        """Returns the marks that it gives to its operands."""
        edges, kind = node.next_functions, nodes.kind_of(node)
        wanted = [at for at, (it, _) in enumerate(edges) if it in self.from_root]
        if not wanted or all(it is None for it in marks):
            return {}
        if kind.is_opaque or kind.name in _MASKING_REDUCTIONS:  # No mark can be followed.
            is_marked = host.any_flag(map(host.any_of, tensors_in(marks)))
            for at in wanted:
                self.add(edges[at], is_marked)
            return {}
        found: dict[int, Any]
        is_steep = kind.name in nodes.PRODUCTS and _is_not_finite(cotangents[0])
        if kind.name == nodes.UNKNOWN_POINTWISE:
            found = {at: marks[0] if at == 0 else True for at in wanted}
        elif kind.name in _MASKING_POINTWISE:
            found = dict.fromkeys(wanted, marks[0] if node is internals.inner(node) else True)
        else:
            is_seen = kind.name == "Mul" and node is internals.inner(node)
            keeps = not is_seen and self._keeps_any(node, is_steep)
            found = _probed(node, wanted, marks, cotangents, policy, keeps)
            for at in found if is_seen and len(edges) == 2 else ():
                other = internals.saved(node, ("other", "self")[at])
                moves: Any = self._keeps(edges[1 - at][0], other, is_steep)
                # In the graph of a derivative, a zero beside an infinite slope is a flat step.
                own = internals.saved(node, ("self", "other")[at]) if edges[1 - at][0] else None
                moves = moves if own is None else moves | own.isinf()
                found[at] = found[at] | marks[0] & moves
        if kind.name == "Mul" and 1 in found and (match := roots.differentiated_norm(node)):
            norm, quotient = match
            used = any_to(found[1], internals.input_shape(*edges[1]))
            used = used.reshape(internals.input_shape(quotient, 0))
            used = any_to(used, internals.input_shape(*quotient.next_functions[1]))
            self.add((norm, 0), used.reshape(internals.input_shape(norm, 0)))
        is_plain = node is internals.inner(node)
        if kind.name in nodes.BOUNDS or kind.name in nodes.CUTS:
            # A tie discards nothing, as a root may go on to leave it at once.
            tied = marks[0] & roots.ties(node) if is_plain else marks[0]
            found = {at: it | tied if is_plain or not at else True for at, it in found.items()}
        if kind.name == "Div" and wanted == [1] and found and is_plain:
            x, y = internals.saved(node, "self"), internals.saved(node, "other")
            found[1] = found[1] & (
                (x != policy.zero) | (y == 0) | self._keeps(edges[0][0], x, is_steep)
            )
        if kind.name == "Mul" and len(wanted) == 2:
            # If one factor is not zero, the marks reach the root through the other.
            x, y = (internals.saved(internals.inner(node), it) for it in ("self", "other"))
            if x is not None and y is not None:
                flat = marks[0] & (x == 0) & (y == 0) if is_plain else True
                flat = flat & factors.varies(x) & factors.varies(y) if is_plain else flat
                found = {at: it | flat for at, it in found.items()}
        for at, it in found.items():
            if isinstance(it, Tensor):
                found[at] = any_to(it, internals.input_shape(*edges[at]))
            self.add(edges[at], found[at])
        return found


def _is_not_finite(cotangent: Tensor | None) -> Mask:
    if cotangent is None or not is_dense(cotangent):
        return False
    is_known = host.is_plain(cotangent) and host.known_finite([cotangent])
    return not is_known and ~cotangent.isfinite()


def with_discards(
    node: Node,
    gradients: Cotangents,
    cotangents: Cotangents,
    marks: Cotangents,
    moved: dict[int, Mask],
    policy: Callable[[], Policy],
) -> Cotangents:
    """The same gradients, with a `where` in their graph on the terms of discarded elements.

    In the graph of `where(r > 0, x / r, 0)` the mask comes last. In that of its gradient it comes
    first, as in `where(r > 0, g, 0) / r`, and a higher derivative would take `r` to be used.
    """
    name, mark, given = nodes.kind_of(node).name, marks[0], cotangents[0]
    if mark is None or given is None or not all(map(is_dense, tensors_in([given, *gradients]))):
        return gradients
    if node is not internals.inner(node) or (host.is_plain(mark) and mark.all()):
        return gradients
    is_pointwise = elements.is_pointwise(name) and len(marks) == 1
    is_summed = [it is not None and it.shape != mark.shape for it in gradients]
    if is_pointwise and any(is_summed):
        with ZeroWins(policy(), cotangents):  # The mask must precede the sum over a broadcast.
            terms = zip(nodes.run(node, cotangents), is_summed, strict=True)
        again = [_masked(it, mark) if is_wanted else None for it, is_wanted in terms]
        gradients = _in_place_of(gradients, again)
    elif name in _MATRIX_PRODUCTS and len(tensors_in(gradients[-2:])) == 2:
        with ZeroWins(policy(), cotangents):
            again = _of_used_rows(node, given, mark)
        gradients = *gradients[:-2], *_in_place_of(gradients[-2:], again)
    return tuple(
        _masked(it, mark if is_pointwise else moved.get(at, True))
        for at, it in enumerate(gradients)
    )


def _of_used_rows(node: Node, given: Tensor, mark: Tensor) -> list[Tensor | None]:
    """The gradients of both factors of a matrix product, without what it discards of the other."""
    name = nodes.kind_of(node).name
    x, y = (internals.saved(node, it) for it in nodes.FACTORS[name][-2:])
    if not (is_dense(x) and is_dense(y)):
        return [None, None]
    if (alpha := internals.saved(node, "alpha")) not in (None, 1):
        given = given * alpha.conjugate()
    if is_vector := y.ndim == 1:
        y, given, mark = y[:, None], given[:, None], mark[:, None]
    x, y = torch.where(mark.any(-1, True), x, 0), torch.where(mark.any(-2, True), y, 0)
    return [given @ y.mH, x.mH @ (given[:, 0] if is_vector else given)]


def _masked(gradient: Tensor | None, mark: Mask) -> Tensor | None:
    if gradient is None or not isinstance(mark, Tensor) or mark.shape != gradient.shape:
        return gradient
    if internals.is_zero_tensor(host.values_of(gradient)):  # That of `sgn` wins by itself.
        return gradient
    return torch.where(mark | (gradient != 0), gradient, 0)


def _in_place_of(gradients: Cotangents, others: Cotangents) -> Cotangents:
    """The rules for roots and ties have decided which elements are finite."""

    def one(old: Tensor | None, new: Tensor | None) -> Tensor | None:
        if old is None or new is None or new is old:
            return old
        return torch.where(old.isfinite() & new.isfinite(), new, old)

    return tuple(map(one, gradients, nodes.like(gradients, others)))


def _probed(
    node: Node,
    wanted: list[int],
    marks: Cotangents,
    cotangents: Cotangents,
    policy: Policy,
    keeps: Mask,
) -> dict[int, Tensor]:
    probes = [
        None if it is None else torch.zeros_like(_dense(like)).masked_fill(it, torch.nan)
        for it, like in zip(marks, cotangents, strict=True)
    ]
    # A zero that comes from a root discards nothing, as in `sqrt(x) @ sqrt(x)`.
    name = nodes.kind_of(node).name
    has_weights = name == "Mul" or (name in nodes.PRODUCTS and len(wanted) == 1)
    has_weights &= name != "Div" or wanted == [0]  # Nor does a divisor that a pole made infinite.
    policy = Policy(policy.zero).without_factors(not has_weights or keeps)
    # With gradients off, some nodes take a kernel that has no forward mode.
    with (
        torch.set_grad_enabled(torch.is_grad_enabled() and internals.is_in_forward_mode()),
        ZeroWins(policy, probes),
    ):
        moved = nodes.run(node, probes)
    return {at: _dense(it).isnan() for at in wanted if (it := moved[at]) is not None}


def _dense(tensor: Tensor) -> Tensor:
    return tensor if tensor.layout is torch.strided or tensor.is_nested else tensor.to_dense()


def any_to(marks: Tensor, shape: list[int]) -> Tensor:
    return marks if list(marks.shape) == shape else marks.sum_to_size(shape) > 0
