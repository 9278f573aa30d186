"""Guards a backward pass, by hooks on the nodes behind the results that were protected.

The pass is planned when it reaches the first of them. A layer is left alone if all that the layers
have saved is finite. On the CPU any other node runs as it is, and again under `ZeroWins` only if
its gradients are not finite; where that test would make the host wait, it runs under `ZeroWins`
from the start. Either way the engine stays in charge, so the hooks of tensors and of DDP see each
gradient once, already cured.
"""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from nonan.torch._protect import host, internals, nodes, roots
from nonan.torch._protect.internals import Node
from nonan.torch._protect.marks import Marks
from nonan.torch._protect.nodes import Cotangents, kind_of
from nonan.torch._protect.products import Policy, ZeroWins, is_dense, tensors_in

# Keys of a node's metadata.
_PROTECTED, _DERIVATIVE = "nonan.protected", "nonan.derivative"
_BEFORE, _AFTER = "nonan.before", "nonan.after"
GUARDED_BY_COMPILER = "nonan.compiled"

#: Whether a protected function is running. The passes that it begins itself are guarded too.
IS_INSIDE = ContextVar("is_inside", default=False)


@dataclass
class Derivative:
    """What a pass leaves for those that differentiate its gradients."""

    #: Whether it met a root at its zero that was not discarded.
    has_used_root: Tensor | bool = False
    #: Forward mode made it, so a root's infinite slope may be a factor in its graph.
    is_tangent: bool = False


def watch_passes() -> None:
    internals.wrap_engine(_run_pass)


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
        self, results: Sequence[Any], cotangents: Cotangents, outer: "_Pass | None", inputs: Any
    ) -> None:
        self._results, self._cotangents, self._outer = results, cotangents, outer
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
        self._marks: Marks | None = None
        self._derivative = Derivative()
        self._running: dict[Node, contextlib.ExitStack] = {}

    # Planning

    def _plan(self) -> None:
        starts = [node for node, _ in self._first_edges() if node is not None]
        keep = _will_run if self._is_partial else None
        graph = protected = nodes.behind(starts, keep)
        if not all(_PROTECTED in it.metadata for it in starts):
            protected = nodes.behind((it for it in graph if _PROTECTED in it.metadata), keep)

        lower = {id(it): it for node in protected if (it := node.metadata.get(_DERIVATIVE))}
        self._has_tangents = any(it.is_tangent for it in lower.values())
        given = tensors_in(self._cotangents)
        self._is_on_cpu = all(host.is_free_to_read(internals.levels(it)[-1]) for it in given)
        questions = host.Questions(may_wait=self._outer is None)
        is_differentiated, is_dual = torch.is_grad_enabled(), internals.is_forward_mode()
        with torch.no_grad() if is_differentiated else contextlib.nullcontext():
            overflow = self._overflow()
            for it in self._hidden_zeros(protected) if lower or is_dual else ():
                overflow = it if overflow is None else overflow | it
            if overflow is not None:
                questions.is_any("overflow", overflow)
            layers, others, candidates = self._survey(protected, questions)
            questions.read()
        if overflow is not None and questions.may_hold("overflow"):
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
        if self._roots:
            self._plan_marks(graph)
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

    def _first_edges(self) -> list[tuple[Node, int]]:
        return [
            (it.grad_fn if isinstance(it, Tensor) else it.node, it.output_nr)
            for it in self._results
        ]

    def _overflow(self) -> Tensor | None:
        """Whether the pass begins from a scalar that is not finite, or from a NaN in a tensor.

        Then some ops drop its cotangent, as `clamp` does, and that zero must not hide the NaN.
        """
        found = None
        for loss, cotangent in zip(self._results, self._cotangents, strict=False):
            if not isinstance(loss, Tensor) or cotangent is None or not is_dense(loss):
                continue
            if _is_plain(loss) and host.known_finite([loss]):
                continue
            overflow = loss.isnan() if loss.ndim and loss.numel() != 1 else ~loss.isfinite()
            if is_dense(cotangent) and not internals.is_legacy_batched(cotangent):
                overflow = overflow & (cotangent != 0)
            overflow = overflow.any()
            found = overflow if found is None else found | overflow
        return found

    def _hidden_zeros(self, protected: list[Node]) -> Iterator[Tensor]:
        """In a higher derivative these would break rule 3, so they turn the guards off too."""
        for node in protected:
            if roots.hides_its_zero(node, has_tangents=self._has_tangents):
                is_packed = not self._note_holders(node)
                yield torch.tensor(True) if is_packed else host.any_of(roots.singular(node))

    def _survey(
        self, protected: list[Node], questions: host.Questions
    ) -> tuple[list[Node], list[Node], list[Node]]:
        """The layers, the other nodes that may make a NaN, and the roots among those."""
        layers: list[Node] = []
        others: list[Node] = []
        candidates, saved = [], {}
        for node in protected:
            kind = kind_of(node)
            if kind.is_opaque:
                _warn_if_unguarded(node)
                others.append(node)
            if not kind.multiplies:
                continue
            (layers if kind.is_layer else others).append(node)
            tensors = self._note_holders(node)
            if kind.is_layer or not self._is_on_cpu:
                for it in tensors:
                    saved[id(it)] = it
            if kind.name in nodes.ROOTS and roots.is_root(node):
                candidates.append(node)
            elif kind.name == "Mul" and (norm := roots.differentiated_norm(node)):
                candidates.append(norm[0])
                self.policy = replace(self.policy, is_higher_order=True)
            elif self._has_tangents and kind.name == "Mul" and node is internals.inner(node):
                candidates.append(node)
        questions.is_not_finite("saved", saved.values())
        for node in candidates:
            if node in self._holders:
                questions.unknown.add(node)
            elif self._note_holders(node):
                questions.is_any(node, roots.singular(node))
        if self._holders and not self._is_on_cpu:
            questions.unknown.add("saved")
        return layers, others, candidates

    def _note_holders(self, node: Node) -> list[Tensor]:
        """Returns the saved tensors that can be read without unpacking them."""
        tensors, holders = internals.stored(internals.inner(node), kind_of(node).saves)
        if holders:
            self._holders[node] = holders
            _hook(node, _BEFORE)
        return tensors

    def _plan_marks(self, graph: list[Node]) -> None:
        self.policy = replace(self.policy, may_have_roots=True)
        self._marks = Marks(self._roots, self._first_edges(), graph, self.protected)
        for node in self._marks.from_root:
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
            given = [it for it in tensors_in(cotangents) if _is_plain(it)]
            if not host.known_finite(given):
                self._guard_layers()
        if node in self._holders:
            self._running[node] = internals.keep_unpacked(self._holders.pop(node))
            _hook(node, _AFTER)
            if node in self._guarded:  # A checkpoint is recomputed now, outside the mode.
                for it in kind_of(node).saves:
                    internals.saved(internals.inner(node), it)
        if node not in self._guarded:
            return None
        # The engine restores its modes after each node, so an error leaves none behind.
        cotangents = roots.without_ties(node, cotangents, self.policy)
        internals.push_mode(ZeroWins(self._policy_for(node), cotangents))
        self._in_mode.add(node)
        return cotangents

    def after(self, node: Node, gradients: Cotangents, cotangents: Cotangents) -> Cotangents | None:
        if node not in self.protected:
            return None
        found, kind = gradients, kind_of(node)
        if node in self._in_mode:
            internals.pop_mode()
        elif node not in self._checked or not host.known_finite(gradients):
            if node in self._checked:
                self._guard_layers(but=node)
            if kind.name in nodes.DECOMPOSITIONS:
                found = roots.of_used_matrices(gradients, cotangents, self.policy)
            elif node in self._checked and not kind.is_opaque and node not in self._roots:
                found = self._run_again(node, gradients, cotangents)
        if self._marks and node in self._marks.from_root:
            marks = self._marks.take(node, cotangents)
            if node in self._roots and marks[0] is not None:
                cured, used = roots.run(node, cotangents[0], marks[0], self._policy_for(node))
                found = nodes.like(gradients, cured)
                self._note_root(host.any_of(used))
            self._marks.move(node, marks, cotangents, self.policy)
        if self._off_for is not None and kind.multiplies:
            own = nodes.like(gradients, nodes.run(node, cotangents))
            found = nodes.select(self._off_for, own, found)
        if node in self._running:
            self._running.pop(node).close()
        if torch.is_grad_enabled():
            protect_results(tensors_in(found), self._derivative)
        return None if found is gradients else found

    def _policy_for(self, node: Node) -> Policy:
        """Forward mode brings a root's infinite slope to the steps after it, before it is met."""
        if self._marks and node in self._marks.from_root and internals.is_forward_mode():
            varying = sum(it is not None for it, _ in node.next_functions)
            has_weight = kind_of(node).name in nodes.PRODUCTS and varying == 1
            return self.policy.without_factors(not has_weight)
        return self.policy

    def _run_again(self, node: Node, gradients: Cotangents, cotangents: Cotangents) -> Cotangents:
        cotangents = roots.without_ties(node, cotangents, self.policy)
        with ZeroWins(self.policy, cotangents):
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


def _is_plain(tensor: Tensor) -> bool:
    return host.is_free_to_read(tensor) and not internals.is_transformed(tensor)


def _will_run(node: Node) -> bool:
    """The engine refuses to say so of a leaf."""
    return any(it for it, _ in node.next_functions) and internals.will_run(node)


def _warn_if_unguarded(node: Node) -> None:
    if internals.is_compiled(node) and GUARDED_BY_COMPILER not in node.metadata:
        warnings.warn(
            "protect cannot guard a region that TorchScript or another backend has compiled, "
            'so its gradient is PyTorch\'s own; use torch.compile(..., backend="nonan")',
            RuntimeWarning,
            stacklevel=1,
        )


def _run_pass(run: Callable[..., Any], results: Any, cotangents: Any, *args: Any, **kw: Any) -> Any:
    # A reentrant checkpoint builds its graph anew, and begins a pass of its own from its node.
    outer = internals.in_caller_of_engine(_PASS)
    if outer and internals.current_node() not in outer.protected:
        outer = None
    if (outer or IS_INSIDE.get()) and internals.is_tracing():
        outer = None  # The compiler's caches would serve the guards to unprotected calls too.
    elif outer or IS_INSIDE.get():
        protect_results(tensors_in(results))
    inputs = args[2] if len(args) > 2 else kw.get("inputs")
    token = _PASS.set(_Pass(results, cotangents, outer, inputs))
    try:
        return run(results, cotangents, *args, **kw)
    finally:
        _PASS.reset(token)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _before(cotangents: Cotangents) -> Cotangents | None:
    found, node = internals.in_caller_of_engine(_PASS), internals.current_node()
    if found and node:
        return found.before(node, cotangents)
    warnings.warn(
        "protect guards only the passes that PyTorch's engine runs for `backward` or `grad`, "
        "so this gradient is PyTorch's own",
        RuntimeWarning,
        stacklevel=1,
    )
    return None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _after(gradients: Cotangents, cotangents: Cotangents) -> Cotangents | None:
    found = internals.in_caller_of_engine(_PASS)
    return found.after(internals.current_node(), gradients, cotangents) if found else None
