"""Rule 3 beside a root: whether the other factor of a product holds still, varies or jumps.

A zero that holds still is a mask. One that varies, as `y` does in `y * sqrt(x)`, discards the root
from a first derivative but not from a second. One that jumps, as `sign(x)` does, discards nothing.
Nor has a norm the slope 0 beside a jump, for `sign(x) * sqrt(x * x)` is `x`, or before one of
the `choices`.
"""

import functools
import graphlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import host, nodes, roots
from nonan.torch._protect.choices import can_move, is_choice, is_sign, mirrored, source_of
from nonan.torch._protect.elements import KEEP_ZEROS, MOVES, RESHAPES, is_pointwise, moved, stored
from nonan.torch._protect.host import Mask, any_flag, either
from nonan.torch._protect.nodes import kind_of
from nonan.torch._protect.products import is_dense

#: These save nothing that tells whether they are at a jump.
_SIGNS, _ROUNDINGS = {"Sign", "Sgn"}, {"Floor", "Ceil", "Round", "Trunc"}
#: These jump where all their operands are zero.
_ANGLES = {"Atan2", "Angle"}
#: How many ops in a row a mask is followed through.
_DEPTH = 8


@dataclass(frozen=True)
class _Follower:
    """Finds where a result may follow what moves it. A mask or a `where` holds elements still."""

    is_moved: Callable[[Node], bool]
    device: torch.device

    def __call__(self, node: Node, depth: int = _DEPTH) -> Mask:
        if node is None or not self.is_moved(node):
            return False
        if not depth or not _is_followed(node):
            return True
        name, edges = kind_of(node).name, node.next_functions
        each = [self(it, depth - 1) for it, _ in edges]
        first, second, *_ = *each, False
        if name in RESHAPES or name in MOVES:
            is_alike = isinstance(first, bool) and "Tri" not in name
            return first if is_alike else self._moved(node, first)
        if name in ("Mul", "Div") and len(edges) == 2:
            x, y = self._is_nonzero(node, "self"), name == "Div" or self._is_nonzero(node, "other")
            return first & (y | second) | second & (x | first)
        if name == "Softmax":
            # Its zero has underflowed, and is flat as it is computed, unless it undoes a logarithm.
            has_log = any("log" in kind_of(it).name.lower() for it in nodes.behind([node]))
            return self._is_nonzero(node, "result") | (has_log and first)
        if name == "Where" and isinstance(chosen := self._is_nonzero(node, "condition"), Tensor):
            return chosen & first | ~chosen & second
        if name == "MaskedFill" and isinstance(filled := self._is_nonzero(node, "mask"), Tensor):
            return ~filled & first | filled & second
        if name.startswith("Clamp") and len(edges) == 1 and (x := stored(node, "self")) is not None:
            for bound, is_beyond in ("min", torch.lt), ("max", torch.gt):
                if (it := internals.saved(node, bound)) is not None:
                    each[0] = each[0] & ~is_beyond(x, it).to(self.device)
        return either(each)

    def _is_nonzero(self, node: Node, name: str) -> Mask:
        return (it := stored(node, name)) is None or (it != 0).to(self.device)

    def _moved(self, node: Node, mask: Mask) -> Mask:
        whole = torch.ones(internals.input_shape(*node.next_functions[0]), device=self.device)
        return (found := moved(node, whole * mask)) is None or found != 0


def _is_followed(node: Node) -> bool:
    kind = kind_of(node)
    if kind.is_opaque or node is not internals.inner(node) or _is_rounding(node):
        return False
    if kind.name in (*KEEP_ZEROS, *MOVES, "Softmax", "MaskedFill"):
        return True
    return kind.name not in (*_SIGNS, *_ANGLES, "Copysign") and is_pointwise(kind.name)


def varies(factor: Any) -> Mask:
    """Where a higher derivative may move it. That may be taken by an outer transform."""
    if not host.is_inexact(factor) or not is_dense(factor):
        return False
    found: list[Mask] = []
    for it in internals.levels(factor):
        if it.requires_grad:
            moves = _Follower(bool, it.device)(it.grad_fn) if it.grad_fn else True
            found.append(moves if it.shape == factor.shape else host.any_of((it == 0) & moves))
    if internals.is_in_forward_mode():
        found += (it != 0 for it in internals.tangents(factor))
    return either(found)


class Users:
    """The graph, the other way round."""

    def __init__(self, graph: list[Node]) -> None:
        self._users = defaultdict(list)
        for node in graph:
            for it, _ in node.next_functions:
                self._users[it].append(node)

    def of(self, node: Node) -> list[Node]:
        return self._users[node]

    def after(self, starts: Iterable[Node], keep: Callable[[Node], bool] = bool) -> set[Node]:
        """Those nodes, and all whose results depend on them by way of nodes to `keep`."""
        found = list(starts)
        seen = set(found)
        for node in found:
            new = set(filter(keep, self._users[node])) - seen
            seen |= new
            found += new
        return seen


class Outside(NamedTuple):
    """What lies around a region that has a backward pass of its own."""

    #: Whether a jump may be among its arguments, or may meet its results.
    has_jump: Mask = False
    #: Whether an argument comes from a function that hides its ops.
    is_hidden: Mask = False
    #: Whether one of its results goes on to a choice of branches.
    has_choice: Mask = False


class Inside(NamedTuple):
    """What such a region hides from the pass around it."""

    #: Whether one of its results may jump.
    has_jump: bool = False
    #: Whether one of its arguments goes on to a choice of branches.
    has_choice: bool = False


_NOTHING = Outside()


def inside(results: list[Node]) -> Inside:
    graph = nodes.behind(results)
    jumps = Jumps(graph, Users(graph), graph)
    has_choice = any(not it.next_functions for it in jumps._chosen)
    return Inside(not jumps._after.isdisjoint(results), has_choice)


def note_inside(region: Node, found: Iterable[Inside]) -> None:
    region.metadata[nodes.INSIDE] = Inside(*map(any, zip(_inside_of(region), *found, strict=True)))


def _inside_of(node: Node) -> Inside:
    return node.metadata.get(nodes.INSIDE, Inside()) if kind_of(node).is_opaque else Inside()


class Jumps:
    """Which results may jump at this point, and which roots meet one on their way to the loss."""

    def __init__(
        self, graph: list[Node], users: Users, guarded: Collection[Node], outer: Outside = _NOTHING
    ) -> None:
        self._outer = outer
        flags = {it: flag for it in graph if (flag := _is_at_jump(it)) is not False}
        self._is_any = any_flag(flags.values())
        self._after: set[Node] = set()
        forms = _forms(graph) if any(map(_is_rounding, flags)) else {}
        for node in flags:
            # Taken from its own operand, a rounding makes a remainder, as for periodic distances.
            before = {forms[it] for it in nodes.behind([node])[1:]} if _is_rounding(node) else ()
            keep = functools.partial(_is_no_remainder, forms, before)
            self._after |= users.after([node], keep)
        # A jump that is merely added to a norm leaves its slope alone.
        self._bent = set(nodes.behind(filter(_is_nonlinear, self._after)))
        beside = (
            it
            for node in self._after.difference(guarded)
            for at, (it, _) in enumerate(node.next_functions)
            if it is not None and self._is_beside(node, at)
        )
        self._met: dict[Node, Mask] = dict.fromkeys(nodes.behind(beside), self._is_any)
        self._chosen = _before_choices(graph)
        #: Whether each is chosen with either sign.
        self._mirrored: dict[Node, Mask] = {mirrored(it): True for it in graph if is_choice(it)}

    def surround(self, region: Node) -> Outside:
        sources = {it for it, _ in region.next_functions if it is not None}
        is_given = not self._after.isdisjoint(sources) and self._is_any
        is_hidden = (self._is_hidden(it) for it in sources if nodes.COMPILED not in it.metadata)
        has_jump = any_flag([is_given, self.meets(region)])
        return Outside(has_jump, any_flag(is_hidden), self._has_choice(region))

    def _has_choice(self, node: Node) -> Mask:
        return node in self._chosen or self._outer.has_choice

    def note_root(self, node: Node, cotangent: Tensor, at_zero: Callable[[], Mask]) -> Mask:
        """Returns whether it meets a jump or a choice of signs, so that no tie may stop its slope.

        Where its cotangent is 0 there is no kink, and 0 is the slope of the branch taken.
        """
        has_jump, has_signs = self.meets(node), self._mirrored.get(node, False)
        has_choice = any_flag([self._has_choice(node), has_signs])
        if has_choice is False or not is_dense(cotangent):
            return has_jump
        has_kink = host.any_of((cotangent != 0) & at_zero() & can_move(node, cotangent.device))
        with internals.without_transforms():
            self._met[node] = self._met.get(node, False) | has_choice & has_kink
            return has_jump | has_signs & has_kink

    def _is_hidden(self, node: Node) -> Mask:
        """A custom function may be a `sign` with a slope of its own."""
        return kind_of(node).is_opaque or (not node.next_functions and self._outer.is_hidden)

    def of(self, node: Node, result: Any) -> Mask:
        """Where its result may jump."""
        source = node
        while kind_of(source).name in KEEP_ZEROS:
            source = source.next_functions[0][0]
        if source is None or not isinstance(result, Tensor) or not is_dense(result):
            return False
        found = _Follower(self._after.__contains__, result.device)(node)
        found = found is not False and found & self._is_any
        if kind_of(source).name in _SIGNS:
            found = result == 0
        elif (is_hidden := self._is_hidden(source)) is not False:
            found = found | (result == 0) & is_hidden
        if self._outer.has_jump is False:
            return found
        return found | self._outer.has_jump & _Follower(bool, result.device)(node)

    def in_product(self, node: Node) -> Mask:
        """Whether it is a product of factors that vary, one of which may jump, and no square."""
        name, edges = kind_of(node).name, node.next_functions
        if name in ("Mul", "Dot") and len(edges) == 2 and edges[0] == edges[1]:
            return False
        is_product = node in self._after and name in nodes.PRODUCTS
        return is_product and sum(nodes.varying_factors(node)) > 1 and self._is_any

    def meets(self, node: Node) -> Mask:
        """Whether its result may meet a jump. The nodes after it must have been moved."""
        found, outer = self._met.get(node, False), self._outer.has_jump
        return found if outer is False else any_flag([found, outer])

    def move(self, node: Node, from_root: Collection[Node], marks: nodes.Cotangents) -> None:
        edges, name = node.next_functions, kind_of(node).name
        is_pair = name in ("Mul", "Div") and node is internals.inner(node) and len(edges) == 2
        # That of a reentrant checkpoint is known only now that it has run.
        hidden = _inside_of(node)
        if hidden.has_choice:
            self._chosen |= _before_choices([node])
        for at, (operand, _) in enumerate(edges):
            if operand not in from_root or all(it is None for it in marks):
                continue
            if not is_pair:
                own = hidden.has_jump or (self._is_beside(node, at) and self._is_any)
            elif edges[0] == edges[1]:
                own = False
            else:
                source, other = edges[1 - at][0], internals.saved(node, ("other", "self")[at])
                if source is None and roots.is_root(root := source_of(operand)):
                    had_signs = self._mirrored.get(root, False)
                    self._mirrored[root] = any_flag([had_signs, is_sign(other)])
                jumps: Any = self.of(source, other)
                own = jumps is not False and host.any_of(marks[0] & jumps)
            met = (self._met.get(it, False) for it in (node, operand))
            self._met[operand] = any_flag([own, *met])

    def _is_beside(self, node: Node, at: int) -> bool:
        edges = node.next_functions
        if kind_of(node).name in ("Copysign", *_ANGLES):
            return node in self._after
        if _inside_of(node).has_jump:
            return True
        return node in self._bent and any(it != edges[at] and it[0] in self._after for it in edges)


def _is_rounding(node: Node) -> bool:
    name = kind_of(node).name
    return name in _ROUNDINGS or (name == "Div" and bool(internals.saved(node, "rounding_mode")))


def _is_at_jump(node: Node) -> Mask:
    kind = kind_of(node)
    if kind.name in _ANGLES:
        each = [stored(internals.inner(node), it) for it in kind.saves]
        if not each or any(it is None for it in each):
            return True
        return host.any_of(~torch.as_tensor(either(it != 0 for it in each)))
    if kind.name == "Copysign":
        return any(it is not None for it, _ in node.next_functions[1:])
    if kind.is_opaque:
        return _inside_of(node).has_jump
    return kind.name in _SIGNS or _is_rounding(node)


def _before_choices(graph: list[Node]) -> set[Node]:
    return set(nodes.behind(it for it in graph if is_choice(it) or _inside_of(it).has_choice))


def _forms(graph: list[Node]) -> dict[Node, int]:
    """Numbers the nodes, so that an expression that is written twice gets one number."""
    operands = {node: [it for it, _ in node.next_functions if it] for node in nodes.behind(graph)}
    forms: dict[Node, int] = {}
    numbers: dict[object, int] = {}
    for node in graphlib.TopologicalSorter(operands).static_order():
        edges = tuple((forms.get(it), at) for it, at in node.next_functions)
        form = (kind_of(node).name, edges) if operands[node] else node
        forms[node] = numbers.setdefault(form, len(numbers))
    return forms


def _is_no_remainder(forms: dict[Node, int], before: Collection[int], node: Node) -> bool:
    return kind_of(node).name != "Sub" or forms.get(node.next_functions[0][0]) not in before


def _is_nonlinear(node: Node) -> bool:
    kind = kind_of(node)
    if kind.name in nodes.PRODUCTS:
        varying = nodes.varying_factors(node)
        return all(varying[kind.name == "Div" :]) and len(varying) > 1
    return kind.multiplies or kind.is_opaque or kind.name in ("Relu", "Threshold")
