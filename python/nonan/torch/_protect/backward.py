"""Guards a backward pass, by hooks on the nodes behind the results that were protected.

The pass is planned when it reaches the first of them. A layer is left alone if all that the layers
have saved is finite. On the CPU any other node runs as it is, and again under `ZeroWins` only if
its gradients are not finite; where that test would make the host wait, it runs under `ZeroWins`
from the start. Either way the engine stays in charge, so the hooks of tensors and of DDP see each
gradient once, already cured.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import replace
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
    roots,
    shifts,
    unguarded,
    views,
)
from nonan.torch._protect.calls import RUNNING, Call
from nonan.torch._protect.derivatives import Derivative, Lower, note_function
from nonan.torch._protect.host import Mask
from nonan.torch._protect.marks import Marks, with_discards
from nonan.torch._protect.nodes import Cotangents, kind_of
from nonan.torch._protect.products import Policy, ZeroWins, is_dense, tensors_in
from nonan.torch._protect.survey import Survey
from nonan.torch._protect.ties import Ties

# Keys of a node's metadata.
_PROTECTED = "nonan.protected"
_BEFORE, _AFTER = "nonan.before", "nonan.after"
_USED = "nonan.used"


def watch_passes() -> None:
    internals.wrap_engine(_run_pass)
    internals.wrap_compiled_calls(unguarded.notice_backend)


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
                derivative.leave_in(node)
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
    def __init__(self, call: Call, inputs: Any, policy: Policy) -> None:
        self.call, self.policy = call, policy
        self._is_partial = bool(inputs)
        self._has_tangents = False
        self._planning = threading.Lock()
        self._is_planned = False
        self.protected: set[Node] = set()
        #: Under `vmap`, the samples whose loss is not finite.
        self._off_for: Tensor | None = None
        self._checked: set[Node] = set()
        self._guarded: set[Node] = set()
        self._in_mode: set[Node] = set()
        self._unguarded_layers: list[Node] = []
        self._holders: dict[Node, list[Any]] = {}
        self._roots: set[Node] = set()
        #: Where rule 3 is that of a higher derivative, and the roots that lie after those nodes.
        self._lower: set[Node] = set()
        self._outer_roots: set[Node] = set()
        self._norms: set[Node] = set()
        self._matrices: set[Node] = set()
        self._slopes: flats.Slopes | None = None
        self._before_poles: set[Node] = set()
        self._jumps: factors.Jumps | None = None
        self._meetings: patches.Meetings | None = None
        self._ties = Ties()
        #: The marks for this derivative, and then for a higher one if those may differ.
        self._marks: list[Marks] = []
        self._derivative = Derivative()
        self._running: dict[Node, contextlib.ExitStack] = {}

    # Planning

    def _plan(self) -> None:
        starts = [node for node, _ in self.call.first_edges() if node is not None]
        keep = _will_run if self._is_partial else None
        graph = protected = nodes.behind(starts, keep)
        if not all(_PROTECTED in it.metadata for it in starts):
            protected = nodes.behind((it for it in graph if _PROTECTED in it.metadata), keep)

        self.call.tell_outer(starts)
        lower, given = Lower(protected), tensors_in(self.call.cotangents)
        self._derivative.order += max((it.order for it in lower.each), default=0)
        questions = host.Questions(may_wait=self.call.outer is None)
        survey = Survey(protected, given, lower, questions)
        is_differentiated, is_dual = torch.is_grad_enabled(), internals.is_in_forward_mode()
        with torch.no_grad() if is_differentiated else contextlib.nullcontext():
            survey.run(is_differentiated=is_differentiated)
            overflow = host.either([*self.call.overflows(), *survey.hidden_zeros()])
            if overflow is not False:
                questions.is_any("overflow", overflow)
            questions.read()
        if survey.has_slope_of_norm:
            self.policy = replace(self.policy, is_higher_order=True)
        if overflow is not False and questions.may_hold("overflow"):
            if internals.levels(overflow)[-1].ndim:
                self._off_for = overflow
            elif "overflow" in questions.held:
                return
            else:
                with internals.without_transforms():
                    zero = torch.where(host.any_of(overflow), torch.nan, self.policy.zero)
                self.policy = Policy(zero)
        self.protected, self._holders = set(protected), survey.holders
        self._has_tangents = survey.has_tangents
        self._roots = set(filter(questions.may_hold, survey.roots))
        self._norms = set(filter(questions.may_hold, survey.norms))
        self._matrices = set(filter(questions.may_hold, survey.matrices))

        patched = survey.patches
        if patched and not any(map(questions.may_hold, patched.norms)):
            patched = None
        if self._roots and (shifted := shifts.find(self._roots, written := lower.written())):
            patched = patches.Patches(survey.shown, written, shifted)
        if self._roots or self._norms or self._matrices or patched:
            self._plan_marks(graph, questions, patched, is_differentiated and not lower)
            for node in protected:
                survey.note_holders(node)
                _hook(node, _AFTER)
        for node in self._holders:
            _hook(node, _BEFORE)
        can_check = survey.is_on_cpu and not (is_dual or any(map(internals.is_transformed, given)))
        self._plan_guards(survey, can_check, may_have_nan=questions.may_hold("saved") or is_dual)
        self._inherit(lower, is_dual)
        if is_differentiated:
            note_function([*tensors_in(self.call.results), *given])

    def _plan_guards(self, survey: Survey, can_check: bool, *, may_have_nan: bool) -> None:
        self._unguarded_layers = layers = survey.layers
        if can_check:
            self._check(survey.others)
        else:
            self._guard(survey.others)
            if not (may_have_nan or self._roots or survey.is_on_cpu):
                self.policy = replace(self.policy, guards_sums=False)
        if may_have_nan or (not can_check and (self._roots or self._holders)):
            self._guard_layers()
        elif self._holders:
            self._check([it for it in layers if it in self._holders])
        if torch.is_grad_enabled():
            for it in layers:
                _hook(it, _AFTER)

    def _plan_marks(
        self,
        graph: list[Node],
        questions: host.Questions,
        patched: patches.Patches | None,
        has_higher: bool,
    ) -> None:
        # Marks cost a second pass. One that is most unlikely to be at its pole is taken to be used.
        marked = {it for it in self._roots if it in questions.held or not roots.has_epsilon(it)}
        self.policy = replace(self.policy, may_have_roots=bool(marked))
        users, edges = factors.Users(graph), self.call.first_edges()
        self._jumps = jumps = factors.Jumps(graph, users, self.protected, self.call.outside())
        from_root = users.after(marked | self._norms | self._matrices, self.protected.__contains__)
        # Forward mode takes the higher derivative during this very pass.
        orders = [True] if internals.is_in_forward_mode() else [False, True][: 1 + has_higher]
        self._marks = [
            Marks(from_root, edges, graph, self.protected, jumps, is_for_higher=it) for it in orders
        ]
        if patched:
            after = users.after(patched.products, self.protected.__contains__)
            used = Marks(after, edges, graph, self.protected, jumps, is_for_higher=True)
            self._meetings = patches.Meetings(patched, used, jumps)
        self._slopes = flats.Slopes(edges, graph, self.protected)
        self._before_poles = roots.before_poles(marked)

    def _inherit(self, lower: Lower, is_dual: bool) -> None:
        """In a higher derivative, a root's infinite slope meets the flat steps on both sides."""
        if lower or is_dual:
            self.policy = replace(self.policy, is_higher_order=True)
        for it in lower.each:
            self._note_root(it.has_used_root)
        if lower and not is_dual:
            self._outer_roots = set(filter(roots.is_root, self._roots - lower.nodes))
        if lower:
            self._lower = lower.nodes if self._outer_roots else self.protected

    def _note_root(self, is_used: Tensor | bool, root: Node = None) -> None:
        with internals.without_transforms():
            self._derivative.has_used_root = self._derivative.has_used_root | is_used
        if self.policy.is_higher_order and root not in self._outer_roots:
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
                if not self._has_tangents and node not in self._matrices:
                    found = formulas.of_used_matrices(gradients, cotangents, self.policy)
            elif node in self._checked and not kind.is_opaque and node not in self._roots:
                found, is_cured = self._run_again(node, gradients, cotangents), True
        if is_cured and node not in self._lower and kind.name in flats.PAIRS:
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
                self._derivative.stop(
                    formulas.uses_singular_matrix(node, gradients, higher, self.policy)
                )
            if node in self._roots and any(it is not None for it in marks):
                found, used = self._run_root(node, gradients, cotangents, marks, higher)
                self._note_root(host.any_of(used), node)
            if "exponent" in kind.saves and not self.policy.is_higher_order:
                found, has_won = flats.in_exponent(node, found, cotangents, self.policy)
                self._derivative.stop(has_won)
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
                self._derivative.stop(is_kept := host.any_of(kept))
                self._slopes.spoil(node, is_kept)
                self._ties.let_pass(node, is_kept)
            self._ties.move(node)
        if torch.is_grad_enabled():
            self._derivative.stop(formulas.is_special(node, cotangents))
        if self._off_for is not None and kind.multiplies:
            own = nodes.like(gradients, nodes.run(node, cotangents))
            found = nodes.select(self._off_for, own, found)
        if node in self._running:
            self._running.pop(node).close()
        if torch.is_grad_enabled():
            protect_results(tensors_in(found), self._derivative)
        return None if found is gradients else found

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
            self._derivative.stop(later & ~mark & at_zero())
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
        # The zero tensor that `sgn` gives wins by itself, in every derivative.
        has_won = internals.is_zero_tensor(host.values_of(cotangents[0]))
        return gradients if has_won else nodes.like(gradients, cured), used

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
        # The slope in an exponent is itself a product, `result * log(base)`.
        if is_power := "exponent" in kind_of(node).saves:
            policy = replace(policy, is_higher_order=True)
        if flats.has_weight(node):
            return replace(policy, zero_of_factors=0)
        if self._is_dual_after_root(node):
            return policy.without_factors()
        # There a factor may be a derivative, and `_note_root` sees to rule 3 for the inner roots.
        if node in self._lower and not self._outer_roots:
            return policy
        steepness = self._steepness(node, cotangents)
        if is_power or node in self._lower:
            return policy.without_factors(flats.is_steep(steepness, cotangents))
        if self._jumps and (may_jump := self._jumps.in_product(node)) is not False:
            with internals.without_transforms():  # A jump does not vanish at all.
                policy = policy.without_factors(may_jump & (steepness > 0))
        return flats.limited(policy, steepness, flats.flatness(node, cotangents, policy))

    def _without_ties(self, node: Node, cotangents: Cotangents) -> Cotangents:
        is_outer = self._outer_roots and node not in self._lower
        if self.policy.is_higher_order and not is_outer:
            return cotangents
        found, is_stopped = self._ties.stop(node, cotangents, self.policy)
        if torch.is_grad_enabled():
            self._derivative.stop(is_stopped)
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


def _will_run(node: Node) -> bool:
    """The engine refuses to say so of a leaf."""
    return any(it for it, _ in node.next_functions) and internals.will_run(node)


def _run_pass(run: Callable[..., Any], results: Any, cotangents: Any, *args: Any, **kw: Any) -> Any:
    # A reentrant checkpoint builds its graph anew, and begins a pass of its own from its node.
    outer = enclosing = internals.in_caller_of_engine(_PASS)
    if outer and internals.current_node() not in outer.protected:
        outer = None
    if internals.is_tracing():
        # The compiler's caches would serve the guards to unprotected calls too.
        outer = enclosing = None
    elif outer or unguarded.IS_INSIDE.get():
        protect_results(tensors_in(results))
    inputs = args[2] if len(args) > 2 else kw.get("inputs")
    call = Call(results, cotangents, *(it.call if it else None for it in (enclosing, outer)))
    this = _Pass(call, inputs, Policy(outer.policy.zero) if outer else _DEFAULT)
    tokens = _PASS.set(this), RUNNING.set(call)
    try:
        gradients = run(results, cotangents, *args, **kw)
    finally:
        _PASS.reset(tokens[0])
        RUNNING.reset(tokens[1])
    call.losses.note_gradients(gradients)
    return gradients


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _before(cotangents: Cotangents) -> Cotangents | None:
    found, node = internals.in_caller_of_engine(_PASS), internals.current_node()
    if found and node:
        return found.before(node, cotangents)
    unguarded.warn(
        "protect guards only the passes that PyTorch's engine runs for `backward` or `grad`"
    )
    return None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _after(gradients: Cotangents, cotangents: Cotangents) -> Cotangents | None:
    found = internals.in_caller_of_engine(_PASS)
    return found.after(internals.current_node(), gradients, cotangents) if found else None
