"""Sorts the nodes of a protected graph before its pass, and gathers tests of what they saved."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import formulas, host, nodes, patches, quotients, roots, unguarded, views
from nonan.torch._protect.calls import is_variable
from nonan.torch._protect.derivatives import Lower
from nonan.torch._protect.nodes import kind_of


class Survey:
    def __init__(
        self,
        protected: list[Node],
        cotangents: list[Tensor],
        lower: Lower,
        questions: host.Questions,
    ) -> None:
        self._protected, self._cotangents = protected, cotangents
        self._lower, self._questions = lower, questions
        self.is_on_cpu = all(host.is_free_to_read(internals.levels(it)[-1]) for it in cotangents)
        self.has_tangents = any(it.is_tangent for it in lower.each)
        self.layers: list[Node] = []
        #: The other nodes that may make a NaN, and the roots among them.
        self.others: list[Node] = []
        self.roots: list[Node] = []
        #: Norms keep PyTorch's gradient, but leave their marks for a higher derivative.
        self.norms: set[Node] = set()
        #: The decompositions that may have a singular matrix, whose zero cotangent may be flat.
        self.matrices: set[Node] = set()
        #: The norms, quotients and choices that may make a patch.
        self.shown: list[Node] = []
        self.patches: patches.Patches | None = None
        #: What packs the saved tensors of each node that has any such, as a checkpoint does.
        self.holders: dict[Node, list[Any]] = {}
        #: Whether the graph has the derivative of a Euclidean norm.
        self.has_slope_of_norm = False
        self._p_norms: list[Node] = []
        #: The special cases of PyTorch's formulas that an unguarded pass has left in the graph.
        self._special: list[Node] = []

    def run(self, *, is_differentiated: bool) -> None:
        questions, shown, saved = self._questions, [], {}
        for node in self._protected:
            if internals.hides_its_op(node):
                self._sort_hidden(node)
            kind = kind_of(node)
            if kind.name in quotients.OPS:
                shown.append(node)
            if kind.name in formulas.GRAPHS and formulas.is_special_case(node):
                self._special.append(node)
            if kind.is_opaque:
                unguarded.warn_if_unguarded(node)
                self.others.append(node)
            if not kind.multiplies:
                if kind.name == "MaskedFill":
                    self._p_norms += roots.differentiated_p_norms(node)
                continue
            (self.layers if kind.is_layer else self.others).append(node)
            tensors = self.note_holders(node)
            if kind.is_layer or not self.is_on_cpu:
                for it in tensors:
                    saved[id(it)] = it
            if not kind.is_layer and roots.is_root(node):
                self.roots.append(node)
            elif kind.name in nodes.NORMS and is_differentiated:
                self.norms.add(node)
            elif kind.name in (nodes.DECOMPOSITIONS if is_differentiated else formulas.SPECTRA):
                self.matrices.add(node)
                if kind.name in formulas.SPECTRA and node not in self.holders:
                    questions.is_any(node, formulas.singular_matrices(node))
                else:
                    questions.unknown.add(node)
            elif kind.name == "Mul" and (norm := roots.differentiated_norm(node)):
                self.roots.append(norm[0])
                self.has_slope_of_norm = True
            elif self.has_tangents and kind.name == "Mul" and node is internals.inner(node):
                self.roots.append(node)
        questions.is_not_finite("saved", saved.values())
        # The graph of a derivative has choices that only discard.
        written = self._lower.written()
        self.shown = list(filter(set(written).__contains__, shown)) if self._lower else shown
        if len(self.shown) > 1:
            self.patches = patches.Patches(self.shown, written)
        beside_patches = self.patches.norms if self.patches else ()
        for node in dict.fromkeys([*self.roots, *self.norms, *beside_patches]):
            self._ask_for_zeros(node)
        if self.holders and not self.is_on_cpu:
            questions.unknown.add("saved")

    def _ask_for_zeros(self, node: Node) -> None:
        if node in self.holders:
            self._questions.unknown.add(node)
        elif self.note_holders(node):
            self._questions.is_any(node, roots.singular(node))
            # The tangent of a logarithm may be a 0 / 0 that a zero has won, and follows a pole.
            if self.has_tangents and kind_of(node).name == "Div" and nodes.is_seen(node):
                self._questions.is_any(node, internals.saved(node, "other") == 0)

    def _sort_hidden(self, node: Node) -> None:
        """For a node that hides its op, which may be a root."""
        tensors, holders, is_steep = views.sort(node, self._cotangents[0])
        if holders:
            self.holders[node] = holders
        if not self.is_on_cpu:
            self._questions.is_not_finite("saved", tensors)
        if is_steep is not None:
            self._questions.is_any(node, is_steep)
            self.roots.append(node)

    def note_holders(self, node: Node) -> list[Tensor]:
        """Returns the saved tensors that can be read without unpacking them."""
        tensors, holders = internals.stored(internals.inner(node), kind_of(node).saves)
        if holders:
            self.holders[node] = holders
        return tensors

    def hidden_zeros(self) -> Iterator[host.Mask]:
        """In a higher derivative these would break rule 3, so they turn the guards off."""
        lower = self._lower.each
        # `hvp` takes a third pass, which meets the flat steps before it meets the infinite slope.
        yield from (torch.as_tensor(it.has_used_root) for it in lower if it.order > 1)
        yield from (stop for it in lower for stop in it.stops)
        chosen = self._protected if lower or internals.is_in_forward_mode() else self._p_norms
        is_transposed = bool(chosen) and any(map(is_variable, self._cotangents))
        for node in chosen:
            if kind_of(node).name == "Pow":
                yield formulas.has_moving_zero_base(node)
            has_tangents = self.has_tangents and node in self._lower.nodes
            if roots.hides_its_zero(node, has_tangents=has_tangents) or (
                is_transposed and roots.is_modulus(node)
            ):
                is_packed = not self.note_holders(node)
                yield torch.tensor(True) if is_packed else host.any_of(roots.singular(node))
        if not lower:
            yield from map(formulas.has_chosen, self._special)
            yield from self._hidden_ties() if self.has_slope_of_norm else ()

    def _hidden_ties(self) -> Iterator[Tensor]:
        """An unguarded pass has left no marks, so any tie may be one that follows a norm."""
        norms = [it for it in self.roots if kind_of(it).name in nodes.NORMS]
        for node in (it for it in self.others if kind_of(it).name in nodes.BOUNDS):
            if any(it in self.holders for it in (node, *norms)):
                yield torch.tensor(True)
            elif norms:
                is_zero = host.either(host.any_of(roots.singular(it)) for it in norms)
                yield is_zero & host.any_of(roots.ties(internals.inner(node)))
