"""Rule 3: which elements of a root's result reach the protected result, and which are discarded.

A zero of the cotangent cannot tell, as a later step may be flat or two terms may cancel. So marks
go back through the graph beside the cotangents, as far as the roots that may be at their zeros.
A node moves them by running on NaN for each marked element and 0 for the rest: a NaN neither
cancels nor vanishes at a flat step, but a `where` or an index drops it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import nodes, roots
from nonan.torch._protect.nodes import Cotangents
from nonan.torch._protect.products import Policy, ZeroWins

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
    *("ThresholdBackward", "HardtanhBackward"),
}


class Marks:
    def __init__(
        self,
        at_zero: Iterable[Node],
        starts: Iterable[tuple[Node, int]],
        graph: list[Node],
        guarded: Collection[Node],
    ) -> None:
        users = defaultdict(list)
        for node in graph:
            for it, _ in node.next_functions:
                users[it].append(node)

        def after(found: list[Node], among: Collection[Node]) -> set[Node]:
            seen = set(found)
            for node in found:
                new = {it for it in users[node] if it in among} - seen
                seen |= new
                found += new
            return seen

        #: The roots that may be at their zeros, and the nodes whose results depend on them.
        self.from_root = after(list(at_zero), guarded)
        #: The same for `sign`, whose zero is no mask, and does not vanish as that of `x` does.
        signs = [it for it in graph if nodes.kind_of(it).name in ("Sign", "Sgn")]
        self._from_sign = after(signs, set(graph))
        self._marks: dict[tuple[Node, int], Tensor | bool] = {}
        # What is done with a result outside the guarded graph is not seen.
        outside = (edge for node in graph if node not in guarded for edge in node.next_functions)
        for edge in *starts, *outside:
            self._add(edge, True)

    def _add(self, edge: tuple[Node, int], marks: Tensor | bool) -> None:
        if edge[0] in self.from_root:
            self._marks[edge] = self._marks.get(edge, False) | marks

    def has_sign(self, node: Node) -> bool:
        """Whether it is a product of factors that vary, one of which may jump from its zero."""
        is_product = node in self._from_sign and nodes.kind_of(node).name in nodes.PRODUCTS
        return is_product and sum(nodes.varying_factors(node)) > 1

    def _may_jump(self, node: Node) -> Tensor | bool:
        """Where its result may follow that of a `sign`. In `mask * sign(x)` the mask is seen."""
        if node not in self._from_sign:
            return False
        kind = nodes.kind_of(node)
        if kind.name == "Mul" and node is internals.inner(node) and not self.has_sign(node):
            # Reading a checkpoint's tensor would use it up.
            for weight in internals.stored(node, kind.saves)[0]:
                return weight != 0
        return True

    def take(self, node: Node, cotangents: Cotangents) -> Cotangents:
        """Where nothing is known of a cotangent, all of it may be used."""
        return [
            None if it is None else (_dense(it) != 0) | self._marks.pop((node, index), True)
            for index, it in enumerate(cotangents)
        ]

    def move(self, node: Node, marks: Cotangents, cotangents: Cotangents, policy: Policy) -> None:
        edges, kind = node.next_functions, nodes.kind_of(node)
        wanted = [at for at, (it, _) in enumerate(edges) if it in self.from_root]
        if not wanted or all(it is None for it in marks):
            return
        found: dict[int, Any]
        if kind.is_opaque or kind.name in _MASKING_REDUCTIONS:
            found = dict.fromkeys(wanted, True)
        elif kind.name == nodes.UNKNOWN_POINTWISE:
            found = {at: marks[0] if at == 0 else True for at in wanted}
        elif kind.name in _MASKING_POINTWISE:
            found = dict.fromkeys(wanted, marks[0] if node is internals.inner(node) else True)
        else:
            is_seen = kind.name == "Mul" and node is internals.inner(node)
            has_sign = self.has_sign(node) and not is_seen
            found = _probed(node, wanted, marks, cotangents, policy, has_sign)
            for at in found if is_seen and len(edges) == 2 else ():
                moves: Any = self._may_jump(edges[1 - at][0])
                # `x * norm(x)` has the slope 0 at zero, but not the curvature 0.
                other = internals.saved(node, ("other", "self")[at])
                for it in internals.tangents(other) if internals.is_in_forward_mode() else ():
                    moves = moves | (it != 0)
                # In the graph of a derivative, a zero beside an infinite slope is a flat step.
                own = internals.saved(node, ("self", "other")[at]) if edges[1 - at][0] else None
                moves = moves if own is None else moves | own.isinf()
                found[at] = found[at] | marks[0] & moves
        if kind.name == "Mul" and 1 in found and (match := roots.differentiated_norm(node)):
            norm, quotient = match
            used = _any_to(found[1], internals.input_shape(*edges[1]))
            used = used.reshape(internals.input_shape(quotient, 0))
            used = _any_to(used, internals.input_shape(*quotient.next_functions[1]))
            self._add((norm, 0), used.reshape(internals.input_shape(norm, 0)))
        is_plain = node is internals.inner(node)
        if kind.name in nodes.BOUNDS or kind.name in nodes.CUTS:
            # A tie discards nothing, as a root may go on to leave it at once.
            tied = marks[0] & roots.ties(node) if is_plain else marks[0]
            found = {at: it | tied if is_plain or not at else True for at, it in found.items()}
        if kind.name == "Div" and wanted == [1] and is_plain:
            x, y = internals.saved(node, "self"), internals.saved(node, "other")
            found[1] = found[1] & ((x != policy.zero) | (y == 0) | self._may_jump(edges[0][0]))
        if kind.name == "Mul" and len(wanted) == 2:
            # If one factor is not zero, the marks reach the root through the other.
            x, y = (internals.saved(internals.inner(node), it) for it in ("self", "other"))
            if x is not None and y is not None:
                flat = marks[0] & (x == 0) & (y == 0) if is_plain else True
                found = {at: it | flat for at, it in found.items()}
        for at, it in found.items():
            if isinstance(it, Tensor):
                it = _any_to(it, internals.input_shape(*edges[at]))
            self._add(edges[at], it)


def _probed(
    node: Node,
    wanted: list[int],
    marks: Cotangents,
    cotangents: Cotangents,
    policy: Policy,
    has_sign: bool,
) -> dict[int, Tensor]:
    probes = [
        None if it is None else torch.zeros_like(_dense(like)).masked_fill(it, torch.nan)
        for it, like in zip(marks, cotangents, strict=True)
    ]
    # A zero that comes from a root discards nothing, as in `sqrt(x) @ sqrt(x)`.
    name = nodes.kind_of(node).name
    has_weights = name == "Mul" or (name in nodes.PRODUCTS and len(wanted) == 1)
    has_weights &= name != "Div" or wanted == [0]  # Nor does a divisor that a pole made infinite.
    has_weights &= not has_sign
    # With gradients off, some nodes take a kernel that has no forward mode.
    with (
        torch.set_grad_enabled(torch.is_grad_enabled() and internals.is_in_forward_mode()),
        ZeroWins(Policy(policy.zero).without_factors(not has_weights), probes),
    ):
        moved = nodes.run(node, probes)
    return {at: _dense(it).isnan() for at in wanted if (it := moved[at]) is not None}


def _dense(tensor: Tensor) -> Tensor:
    return tensor if tensor.layout is torch.strided or tensor.is_nested else tensor.to_dense()


def _any_to(marks: Tensor, shape: list[int]) -> Tensor:
    return marks if list(marks.shape) == shape else marks.sum_to_size(shape) > 0
