"""Guards a backward pass, by hooks on the nodes behind the results that were protected.

The pass is planned when it reaches the first of them. A layer is left alone if all that the layers
have saved is finite. On the CPU any other node runs as it is, and again under `ZeroWins` only if
its gradients are not finite; where that test would make the host wait, it runs under `ZeroWins`
from the start. Either way the engine stays in charge, so the hooks of tensors and of DDP see each
gradient once, already cured.
"""

import contextlib
import functools
import itertools
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import (
    factors,
    flats,
    formulas,
    host,
    nodes,
    patches,
    quotients,
    roots,
    shifts,
    views,
)
from nonan.torch._protect.host import Mask
from nonan.torch._protect.losses import Continuation
from nonan.torch._protect.marks import Marks, with_discards
from nonan.torch._protect.nodes import Cotangents, kind_of
from nonan.torch._protect.products import Policy, ZeroWins, is_dense, tensors_in
from nonan.torch._protect.ties import Ties

# Keys of a node's metadata.
_PROTECTED, _DERIVATIVE = "nonan.protected", "nonan.derivative"
_BEFORE, _AFTER = "nonan.before", "nonan.after"
_USED = "nonan.used"

#: Whether a protected function is running. The passes that it begins itself are guarded too.
IS_INSIDE = ContextVar("is_inside", default=False)


@dataclass
class Derivative:
    """What a pass leaves for those that differentiate its gradients."""

    #: Whether it met a root at its zero that was not discarded.
    has_used_root: Tensor | bool = False
    #: Forward mode made it, so a root's infinite slope may be a factor in its graph.
    is_tangent: bool = False
    order: int = 1
    #: Whether it holds only at this very point, as when a tie has stopped an infinite slope.
    stops: list[Tensor] = field(default_factory=list)


def watch_passes() -> None:
    internals.wrap_engine(_run_pass)
    internals.wrap_compiled_calls(_notice_backend)


def protect_results(results: Iterable[Tensor], derivative: Derivative | None = None) -> None:
    watch_passes()
    for result in results:
        for level in internals.levels(result):
            if (node := level.grad_fn) is None:
                continue
            _hook(node, _BEFORE)
            nodes.free_by_python(node)
            node.metadata[_PROTECTED] = True
            if derivative:
                node.metadata.setdefault(_DERIVATIVE, derivative)
            # A view that is later written to gets a new node, which leads to that of its base.
            if (base := internals.base_of(level)) is not None:
                protect_results([base], derivative)


def _hook(node: Node, key: str) -> None:
    """The hooks look their pass up, so a graph holds no reference to itself."""
    if key not in (metadata := node.metadata):
        metadata[key] = True
        if key is _AFTER:
            node.register_hook(_after)
        else:
            node.register_prehook(_before)


class _Pass:
    """One call of `backward` or `grad`."""

    def __init__(
        self,
        results: Sequence[Any],
        cotangents: Cotangents,
        inputs: Any,
        enclosing: "_Pass | None",
        outer: "_Pass | None",
    ) -> None:
        """One of the nodes of `enclosing` began it. That pass is `outer` if it guards the node."""
        self._results, self._cotangents = results, cotangents
        self._enclosing, self._outer = enclosing, outer
        self._region = enclosing and internals.current_node()
        is_inner = enclosing or internals.is_tracing()
        self.losses = Continuation((), ()) if is_inner else Continuation(results, cotangents)
        self._is_partial = bool(inputs)
        self._is_on_cpu = self._has_tangents = False
        self._planning = threading.Lock()
        self._is_planned = False
        self.protected: set[Node] = set()
        self.policy: Policy = Policy(outer.policy.zero) if outer else _DEFAULT
        #: Under `vmap`, the samples whose loss is not finite.
        self._off_for: Tensor | None = None
        self._checked: set[Node] = set()
        self._guarded: set[Node] = set()
        self._in_mode: set[Node] = set()
        self._unguarded_layers: list[Node] = []
        self._holders: dict[Node, list[Any]] = {}
        self._roots: set[Node] = set()
        self._slopes: flats.Slopes | None = None
        self._before_poles: set[Node] = set()
        #: Norms keep PyTorch's gradient, but leave their marks for a higher derivative.
        self._norms: set[Node] = set()
        #: The decompositions that may have a singular matrix, whose zero cotangent may be flat.
        self._matrices: set[Node] = set()
        #: The special cases of PyTorch's formulas that an unguarded pass has left in the graph.
        self._special: list[Node] = []
        self._has_lower = False
        self._jumps: factors.Jumps | None = None
        self._all_jumps: factors.Jumps | None = None
        self._patches: patches.Patches | None = None
        self._meetings: patches.Meetings | None = None
        self._ties = Ties()
        #: The marks for this derivative, and then for a higher one if those may differ.
        self._marks: list[Marks] = []
        self._derivative = Derivative()
        self._running: dict[Node, contextlib.ExitStack] = {}

    # Planning

    def _plan(self) -> None:
        starts = [node for node, _ in self._first_edges() if node is not None]
        keep = _will_run if self._is_partial else None
        graph = protected = nodes.behind(starts, keep)
        if not all(_PROTECTED in it.metadata for it in starts):
            protected = nodes.behind((it for it in graph if _PROTECTED in it.metadata), keep)

        self._tell_outer(starts)
        lower = {id(it): it for node in protected if (it := node.metadata.get(_DERIVATIVE))}
        self._has_tangents = any(it.is_tangent for it in lower.values())
        self._derivative.order += max((it.order for it in lower.values()), default=0)
        given = tensors_in(self._cotangents)
        self._is_on_cpu = all(host.is_free_to_read(internals.levels(it)[-1]) for it in given)
        questions = host.Questions(may_wait=self._outer is None)
        is_differentiated, is_dual = torch.is_grad_enabled(), internals.is_in_forward_mode()
        with torch.no_grad() if is_differentiated else contextlib.nullcontext():
            layers, others, candidates, norms = self._survey(
                protected, questions, is_differentiated, has_lower=bool(lower)
            )
            if lower or is_dual:
                norms = protected
            hidden = self._hidden_zeros(norms, lower.values())
            if self._special and not lower:
                hidden = itertools.chain(hidden, map(formulas.has_chosen, self._special))
            if self.policy.is_higher_order and not lower:
                hidden = itertools.chain(hidden, self._hidden_ties(others, candidates))
            overflow = host.either([*self.overflows(), *hidden])
            if overflow is not False:
                questions.is_any("overflow", overflow)
            questions.read()
        if overflow is not False and questions.may_hold("overflow"):
            if internals.levels(overflow)[-1].ndim:
                self._off_for = overflow
            elif "overflow" in questions.held:
                return
            else:
                with internals.without_transforms():
                    zero = torch.where(host.any_of(overflow), torch.nan, self.policy.zero)
                self.policy = Policy(zero)
        self.protected = set(protected)
        self._unguarded_layers = layers

        may_have_nan = questions.may_hold("saved") or is_dual
        can_check = self._is_on_cpu and not (is_dual or any(map(internals.is_transformed, given)))
        self._roots = set(filter(questions.may_hold, candidates))
        self._has_lower = bool(lower)
        self._norms = set(filter(questions.may_hold, self._norms))
        self._matrices = set(filter(questions.may_hold, self._matrices))
        if self._patches and not any(map(questions.may_hold, self._patches.norms)):
            self._patches = None
        may_be_shifted = self._roots and not lower
        if may_be_shifted and (shifted := shifts.find(self._roots, protected)):
            shown = [it for it in protected if kind_of(it).name in quotients.OPS]
            self._patches = patches.Patches(shown, protected, shifted)
        if self._roots or self._norms or self._matrices or self._patches:
            self._plan_marks(graph, questions, is_differentiated and not lower)
        if can_check:
            self._check(others)
        else:
            self._guard(others)
            if not (may_have_nan or self._roots or self._is_on_cpu):
                self.policy = replace(self.policy, guards_sums=False)
        if may_have_nan or (not can_check and (self._roots or self._holders)):
            self._guard_layers()
        elif self._holders:
            self._check([it for it in layers if it in self._holders])
        if is_differentiated:
            for it in layers:
                _hook(it, _AFTER)
        self._inherit(lower, is_dual)

    def _tell_outer(self, starts: list[Node]) -> None:
        """The roots that lie before a reentrant checkpoint need to know what it hides."""
        this = self
        if self._outer and any(found := factors.inside(starts)):
            while outer := this._outer:
                factors.note_inside(this._region, [found])
                this, outer._all_jumps = outer, None

    def _first_edges(self) -> list[tuple[Node, int]]:
        return [
            (it.grad_fn if isinstance(it, Tensor) else it.node, it.output_nr)
            for it in self._results
        ]

    def overflows(self) -> Iterator[Tensor]:
        """Whether the pass begins from a scalar that is not finite, or from a NaN in a tensor.

        Then some ops drop its cotangent, as `clamp` does, and that zero must not hide the NaN.
        A reentrant checkpoint or a compiled region sees only such zeros, so it asks the whole pass.
        """
        yield from self.losses.inherited
        if self._enclosing:
            yield from map(host.any_of, self._enclosing.overflows())
        yield from self._ask_when_run("overflow")
        for loss, cotangent in zip(self._results, self._cotangents, strict=False):
            if not isinstance(loss, Tensor) or cotangent is None or not is_dense(loss):
                continue
            is_known = id(loss) in self.losses.finite
            if is_known or (host.is_plain(loss) and host.known_finite([loss])):
                continue
            is_scalar = not loss.ndim or loss.numel() == 1
            overflow = ~loss.isfinite() if is_scalar else loss.isnan()
            is_known = is_dense(cotangent) and not internals.is_legacy_batched(cotangent)
            if is_known and not (is_scalar and _is_variable(cotangent)):
                overflow = overflow & (cotangent != 0)
            yield overflow.any()

    def around(self, region: Node) -> factors.Outside:
        if self._all_jumps is None:
            graph = nodes.behind(node for node, _ in self._first_edges() if node is not None)
            self._all_jumps = factors.Jumps(graph, factors.Users(graph), (), self._outside())
        return self._all_jumps.surround(region)

    def _outside(self) -> factors.Outside:
        if self._enclosing:
            return self._enclosing.around(self._region)
        answers = map(self._ask_when_run, factors.Outside._fields)
        return factors.Outside(*map(host.either, answers))

    def _ask_when_run(self, question: str) -> Iterator[Tensor]:
        """If a compiler traces this pass, the answer of the one that will run its graph."""
        given = tensors_in(self._cotangents) if internals.is_tracing() else []
        if given and is_dense(given[0]) and not any(map(internals.is_transformed, given)):
            yield _ask_pass(given[0].detach(), question)

    def _hidden_zeros(self, chosen: list[Node], lower: Iterable[Derivative]) -> Iterator[Tensor]:
        """In a higher derivative these would break rule 3, so they turn the guards off too."""
        # `hvp` takes a third pass, which meets the flat steps before it meets the infinite slope.
        yield from (torch.as_tensor(it.has_used_root) for it in lower if it.order > 1)
        yield from (stop for it in lower for stop in it.stops)
        is_transposed = bool(chosen) and any(map(_is_variable, tensors_in(self._cotangents)))
        for node in chosen:
            if roots.hides_its_zero(node, has_tangents=self._has_tangents) or (
                is_transposed and roots.is_modulus(node)
            ):
                is_packed = not self._note_holders(node)
                yield torch.tensor(True) if is_packed else host.any_of(roots.singular(node))

    def _hidden_ties(self, others: list[Node], candidates: list[Node]) -> Iterator[Tensor]:
        """An unguarded pass has left no marks, so any tie may be one that follows a norm."""
        norms = [it for it in candidates if kind_of(it).name in nodes.NORMS]
        for node in (it for it in others if kind_of(it).name in nodes.BOUNDS):
            if any(it in self._holders for it in (node, *norms)):
                yield torch.tensor(True)
            elif norms:
                is_zero = host.either(host.any_of(roots.singular(it)) for it in norms)
                yield is_zero & host.any_of(roots.ties(internals.inner(node)))

    def _survey(
        self,
        protected: list[Node],
        questions: host.Questions,
        is_differentiated: bool,
        *,
        has_lower: bool,
    ) -> tuple[list[Node], list[Node], list[Node], list[Node]]:
        """The layers, other nodes that may make a NaN, their roots, and differentiated p-norms."""
        layers: list[Node] = []
        others: list[Node] = []
        candidates, norms, shown, saved = [], [], [], {}
        for node in protected:
            if internals.hides_its_op(node) and self._sort(node, questions):
                candidates.append(node)
            kind = kind_of(node)
            if kind.name in quotients.OPS:
                shown.append(node)
            if kind.name in formulas.GRAPHS and formulas.is_special_case(node):
                self._special.append(node)
            if kind.is_opaque:
                _warn_if_unguarded(node)
                others.append(node)
            if not kind.multiplies:
                if kind.name == "MaskedFill":
                    norms += roots.differentiated_p_norms(node)
                continue
            (layers if kind.is_layer else others).append(node)
            tensors = self._note_holders(node)
            if kind.is_layer or not self._is_on_cpu:
                for it in tensors:
                    saved[id(it)] = it
            if not kind.is_layer and roots.is_root(node):
                candidates.append(node)
            elif kind.name in nodes.NORMS and is_differentiated:
                self._norms.add(node)
            elif kind.name in (nodes.DECOMPOSITIONS if is_differentiated else formulas.SPECTRA):
                self._matrices.add(node)
                if kind.name in formulas.SPECTRA and node not in self._holders:
                    questions.is_any(node, formulas.singular_matrices(node))
                else:
                    questions.unknown.add(node)
            elif kind.name == "Mul" and (norm := roots.differentiated_norm(node)):
                candidates.append(norm[0])
                self.policy = replace(self.policy, is_higher_order=True)
            elif self._has_tangents and kind.name == "Mul" and node is internals.inner(node):
                candidates.append(node)
        questions.is_not_finite("saved", saved.values())
        # The graph of a derivative has choices that only discard.
        if len(shown) > 1 and not has_lower:
            self._patches = patches.Patches(shown, protected)
        beside_patches = self._patches.norms if self._patches else ()
        for node in dict.fromkeys([*candidates, *self._norms, *beside_patches]):
            if node in self._holders:
                questions.unknown.add(node)
            elif self._note_holders(node):
                questions.is_any(node, roots.singular(node))
                # The tangent of a logarithm may be a 0 / 0 that a zero has won, and follows a pole.
                if self._has_tangents and kind_of(node).name == "Div" and nodes.is_seen(node):
                    questions.is_any(node, internals.saved(node, "other") == 0)
        if self._holders and not self._is_on_cpu:
            questions.unknown.add("saved")
        return layers, others, candidates, norms

    def _sort(self, node: Node, questions: host.Questions) -> bool:
        """For a node that hides its op. Returns whether that may be a root."""
        tensors, holders, is_steep = views.sort(node, tensors_in(self._cotangents)[0])
        if holders:
            self._holders[node] = holders
            _hook(node, _BEFORE)
        if not self._is_on_cpu:
            questions.is_not_finite("saved", tensors)
        if is_steep is not None:
            questions.is_any(node, is_steep)
        return is_steep is not None

    def _note_holders(self, node: Node) -> list[Tensor]:
        """Returns the saved tensors that can be read without unpacking them."""
        tensors, holders = internals.stored(internals.inner(node), kind_of(node).saves)
        if holders:
            self._holders[node] = holders
            _hook(node, _BEFORE)
        return tensors

    def _plan_marks(self, graph: list[Node], questions: host.Questions, has_higher: bool) -> None:
        # Marks cost a second pass. One that is most unlikely to be at its pole is taken to be used.
        marked = {it for it in self._roots if it in questions.held or not roots.has_epsilon(it)}
        self.policy = replace(self.policy, may_have_roots=bool(marked))
        users = factors.Users(graph)
        self._jumps = jumps = factors.Jumps(graph, users, self.protected, self._outside())
        from_root = users.after(marked | self._norms | self._matrices, self.protected.__contains__)
        # Forward mode takes the higher derivative during this very pass.
        orders = [True] if internals.is_in_forward_mode() else [False, True][: 1 + has_higher]
        self._marks = [
            Marks(from_root, self._first_edges(), graph, self.protected, jumps, is_for_higher=it)
            for it in orders
        ]
        if self._patches:
            after = users.after(self._patches.products, self.protected.__contains__)
            used = Marks(
                after, self._first_edges(), graph, self.protected, jumps, is_for_higher=True
            )
            self._meetings = patches.Meetings(self._patches, used, jumps)
        self._slopes = flats.Slopes(self._first_edges(), graph, self.protected)
        self._before_poles = roots.before_poles(marked)
        for node in self.protected:
            self._note_holders(node)
            _hook(node, _AFTER)

    def _inherit(self, lower: dict[int, Derivative], is_dual: bool) -> None:
        """In a higher derivative, a root's infinite slope meets the flat steps on both sides."""
        if lower or is_dual:
            self.policy = replace(self.policy, is_higher_order=True)
        for it in lower.values():
            self._note_root(it.has_used_root)

    def _note_root(self, is_used: Tensor | bool) -> None:
        with internals.without_transforms():
            self._derivative.has_used_root = self._derivative.has_used_root | is_used
        if self.policy.is_higher_order:
            self.policy = self.policy.without_factors(is_used)

    def _check(self, chosen: list[Node]) -> None:
        self._checked.update(chosen)
        for it in chosen:
            _hook(it, _AFTER)

    def _guard(self, chosen: list[Node]) -> None:
        for it in chosen:
            _hook(it, _AFTER)
            kind = kind_of(it)
            if not (kind.is_opaque or kind.name in nodes.DECOMPOSITIONS or it in self._roots):
                self._guarded.add(it)
                _hook(it, _BEFORE)

    def _guard_layers(self, but: Node = None) -> None:
        """One NaN is a sign of more, and a layer is too costly to run twice."""
        layers, self._unguarded_layers = self._unguarded_layers, []
        self._guard([it for it in layers if it is not but])

    # Running

    def before(self, node: Node, cotangents: Cotangents) -> Cotangents | None:
        if not self._is_planned and _PROTECTED in node.metadata:
            with self._planning:
                if not self._is_planned:
                    self._plan()
                    self._is_planned = True
        if node not in self.protected:
            return None
        if self._unguarded_layers and _PROTECTED in node.metadata:
            given = filter(host.is_plain, tensors_in(cotangents))
            if not host.known_finite(given):
                self._guard_layers()
        if node in self._holders:
            self._running[node] = internals.keep_unpacked(self._holders.pop(node))
            _hook(node, _AFTER)
            if internals.hides_its_op(node) and cotangents[0] is not None:
                with torch.no_grad():
                    nodes.run(node, cotangents)  # A checkpoint is recomputed, and can be read.
                    views.sort(node, cotangents[0], may_unpack=True)
            if node in self._guarded:  # A checkpoint is recomputed now, outside the mode.
                for it in kind_of(node).saves:
                    internals.saved(internals.inner(node), it)
        if node not in self._guarded:
            return None
        # The engine restores its modes after each node, so an error leaves none behind.
        cotangents = self._after_poles(node, self._without_ties(node, cotangents))
        internals.push_mode(ZeroWins(self._policy_for(node, cotangents), cotangents))
        self._in_mode.add(node)
        return cotangents

    def after(self, node: Node, gradients: Cotangents, cotangents: Cotangents) -> Cotangents | None:
        if node not in self.protected:
            return None
        found, kind = gradients, kind_of(node)
        is_cured = node in self._in_mode
        if is_cured:
            internals.pop_mode()
        elif node not in self._checked or not host.known_finite(gradients):
            if node in self._checked:
                self._guard_layers(but=node)
            if kind.name in nodes.DECOMPOSITIONS:
                # Without marks, the zeros in the graph of a tangent may be flat steps.
                if not self._has_tangents:
                    found = formulas.of_used_matrices(gradients, cotangents, self.policy)
            elif node in self._checked and not kind.is_opaque and node not in self._roots:
                found, is_cured = self._run_again(node, gradients, cotangents), True
        if is_cured and not self._has_lower and kind.name in flats.PAIRS:
            policy = self._policy_for(node, cotangents)
            steepness = self._steepness(node, cotangents)
            found = flats.at_double_zeros(node, found, cotangents, policy, steepness)
        if self._jumps and self._slopes:
            from_root, used = self._marks[0].from_root, None
            is_marked = node in from_root or node in self._roots
            each = [it.take(node, cotangents) if is_marked else [] for it in self._marks]
            if node in self._roots and _USED in node.metadata and each[0][0] is not None:
                # The graph of a derivative shows a tie as a `where`, which seems to discard.
                each = [[it[0] | node.metadata[_USED]] for it in each]
            marks, higher = each[0], each[-1]
            if node in self._norms and higher[0] is not None:
                is_used = host.any_of(higher[0] & roots.singular(node))
                for it in internals.levels(internals.saved(node, "result")):
                    (it.grad_fn or node).metadata[_USED] = is_used
            if node in self._matrices:
                found = formulas.of_used_matrices(gradients, higher, self.policy)
                self._stop(formulas.uses_singular_matrix(node, gradients, higher, self.policy))
            if node in self._roots and any(it is not None for it in marks):
                found, used = self._run_root(node, gradients, cotangents, marks, higher)
                self._note_root(host.any_of(used))
            for mover, given in zip(self._marks, each, strict=True):
                moved = mover.move(node, given, cotangents, self.policy)
            if node in from_root and kind.multiplies and higher is not marks:
                policy_of = functools.partial(self._policy_for, node, cotangents)
                found = with_discards(node, found, cotangents, higher, moved, policy_of)
            self._jumps.move(node, from_root, marks)
            self._slopes.move(node, cotangents, used, self._jumps.meets(node))
            kept = self._meetings and self._meetings.move(node, cotangents, self.policy)
            if isinstance(kept, Tensor):
                found = patches.with_nans(node, found, cotangents[0], kept)
                self._derivative.stops.append(is_kept := host.any_of(kept))
                self._slopes.spoil(node, is_kept)
                self._ties.let_pass(node, is_kept)
            self._ties.move(node)
        if torch.is_grad_enabled():
            self._stop(formulas.is_special(node, cotangents))
        if self._off_for is not None and kind.multiplies:
            own = nodes.like(gradients, nodes.run(node, cotangents))
            found = nodes.select(self._off_for, own, found)
        if node in self._running:
            self._running.pop(node).close()
        if torch.is_grad_enabled():
            protect_results(tensors_in(found), self._derivative)
        return None if found is gradients else found

    def _stop(self, flag: Mask) -> None:
        if isinstance(flag, Tensor):
            self._derivative.stops.append(flag)

    def _run_root(
        self,
        node: Node,
        gradients: Cotangents,
        cotangents: Cotangents,
        marks: Cotangents,
        higher: Cotangents,
    ) -> tuple[Cotangents, Tensor]:
        at = -1 if kind_of(node).name == "LinalgSlogdet" else 0
        if (mark := marks[at]) is None or (later := higher[at]) is None:
            return gradients, torch.tensor(False)

        def at_zero() -> Mask:
            return not nodes.is_seen(node) or roots.singular(node)

        if later is not mark:
            self._derivative.stops.append(host.any_of(later & ~mark & at_zero()))
        policy = self._policy_for(node, cotangents)
        if self._jumps:
            self._ties.let_pass(node, self._jumps.note_root(node, cotangents[at], at_zero))
            policy = policy.without_factors(self._jumps.meets(node))
        if kind_of(node).name in nodes.DECOMPOSITIONS:
            used = roots.singular(node) & mark
            return formulas.of_used_matrices(gradients, higher, policy), used
        if roots.plain(kind_of(node).name) in roots.SOLVERS:
            used, cured = roots.singular(node) & mark, self._run_again(node, gradients, cotangents)
            return nodes.select(host.any_of(used), gradients, cured), used
        cured, used = roots.run(node, self._after_poles(node, cotangents)[0], mark, later, policy)
        return nodes.like(gradients, cured), used

    def _is_dual_after_root(self, node: Node) -> bool:
        """Forward mode brings a root's infinite slope to the steps after it, before it is met."""
        is_after = bool(self._marks) and node in self._marks[0].from_root
        return is_after and internals.is_in_forward_mode()

    def _after_poles(self, node: Node, cotangents: Cotangents) -> Cotangents:
        if not self._is_dual_after_root(node) or cotangents[0] is None:
            return cotangents
        return roots.with_steep_tangents(node, cotangents[0]), *cotangents[1:]

    def _steepness(self, node: Node, cotangents: Cotangents) -> flats.Order:
        return self._slopes.at(node, cotangents) if self._slopes else torch.inf

    def _policy_for(self, node: Node, cotangents: Cotangents) -> Policy:
        """Says which of the node's factors may win."""
        policy = self.policy
        if node in self._before_poles:
            policy = replace(policy, is_thorough=True)
        if flats.has_weight(node):
            return replace(policy, zero_of_factors=0)
        if self._is_dual_after_root(node):
            return policy.without_factors()
        if self._has_lower:  # A factor may be a derivative, and `_note_root` sees to rule 3.
            return policy
        steepness = self._steepness(node, cotangents)
        if self._jumps and (may_jump := self._jumps.in_product(node)) is not False:
            with internals.without_transforms():  # A jump does not vanish at all.
                policy = policy.without_factors(may_jump & (steepness > 0))
        return flats.limited(policy, steepness, flats.flatness(node, cotangents, policy))

    def _without_ties(self, node: Node, cotangents: Cotangents) -> Cotangents:
        found, is_stopped = self._ties.stop(node, cotangents, self.policy)
        if is_stopped is not None and torch.is_grad_enabled():
            self._derivative.stops.append(host.any_of(is_stopped))
        return found

    def _run_again(self, node: Node, gradients: Cotangents, cotangents: Cotangents) -> Cotangents:
        cotangents = self._without_ties(node, cotangents)
        with ZeroWins(self._policy_for(node, cotangents), cotangents):
            cured = nodes.run(node, cotangents)
        # Under a mode some formulas take another route, which rounds differently.
        return tuple(
            new
            if old is None or not is_dense(old) or old.requires_grad
            else torch.where(old.isfinite(), old, new)
            for old, new in zip(gradients, nodes.like(gradients, cured), strict=True)
        )


_DEFAULT = Policy()
_PASS: ContextVar[_Pass] = ContextVar("pass")


@torch.library.custom_op(  # type: ignore[untyped-decorator]
    "nonan::ask_pass", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def _ask_pass(cotangent: Tensor, question: str) -> Tensor:
    """Asks the pass that runs a compiled graph. The operand keeps it out of the forward graph."""
    found: Mask = False
    if running := internals.in_caller_of_engine(_PASS):
        if question == "overflow":
            found = host.either(running.overflows())
        else:
            found = getattr(running.around(internals.current_node()), question)
    if isinstance(found, Tensor):
        return host.any_of(found).to(cotangent.device)
    return cotangent.new_full((), found, dtype=torch.bool)


_ask_pass.register_fake(lambda cotangent, _: cotangent.new_empty((), dtype=torch.bool))


def _is_variable(cotangent: Tensor) -> bool:
    """`torch.autograd.functional.jvp` and `hvp` differentiate by it, so its zeros say nothing."""
    return bool(cotangent.requires_grad and cotangent.is_leaf)


def _will_run(node: Node) -> bool:
    """The engine refuses to say so of a leaf."""
    return any(it for it, _ in node.next_functions) and internals.will_run(node)


def _warn_if_unguarded(node: Node) -> None:
    if internals.is_compiled(node) and nodes.COMPILED not in node.metadata:
        warn_of_backend("another")


def _notice_backend(name: str | None) -> None:
    """A derivative that is taken wholly within a region leaves no node for a pass to meet."""
    if IS_INSIDE.get():
        warn_of_backend(name)


def warn_of_backend(name: str | None) -> None:
    if name not in (None, "nonan", "eager"):
        warn(
            "protect cannot guard a region that TorchScript or another backend has compiled",
            '; use torch.compile(..., backend="nonan")',
        )


def warn(reason: str, advice: str = "") -> None:
    message = f"{reason}, so this gradient is PyTorch's own{advice}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _run_pass(run: Callable[..., Any], results: Any, cotangents: Any, *args: Any, **kw: Any) -> Any:
    # A reentrant checkpoint builds its graph anew, and begins a pass of its own from its node.
    outer = enclosing = internals.in_caller_of_engine(_PASS)
    if outer and internals.current_node() not in outer.protected:
        outer = None
    if internals.is_tracing():
        # The compiler's caches would serve the guards to unprotected calls too.
        outer = enclosing = None
    elif outer or IS_INSIDE.get():
        protect_results(tensors_in(results))
    inputs = args[2] if len(args) > 2 else kw.get("inputs")
    this = _Pass(results, cotangents, inputs, enclosing, outer)
    token = _PASS.set(this)
    try:
        gradients = run(results, cotangents, *args, **kw)
    finally:
        _PASS.reset(token)
    this.losses.note_gradients(gradients)
    return gradients


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _before(cotangents: Cotangents) -> Cotangents | None:
    found, node = internals.in_caller_of_engine(_PASS), internals.current_node()
    if found and node:
        return found.before(node, cotangents)
    warn("protect guards only the passes that PyTorch's engine runs for `backward` or `grad`")
    return None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _after(gradients: Cotangents, cotangents: Cotangents) -> Cotangents | None:
    found = internals.in_caller_of_engine(_PASS)
    return found.after(internals.current_node(), gradients, cotangents) if found else None
