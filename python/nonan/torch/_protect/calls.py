"""What a backward pass begins from, and what it knows of the passes around it."""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import factors, host, nodes
from nonan.torch._protect.host import Mask
from nonan.torch._protect.losses import Continuation
from nonan.torch._protect.nodes import Cotangents
from nonan.torch._protect.products import is_dense, tensors_in


class Call:
    """One call of `backward` or `grad`."""

    def __init__(
        self,
        results: Sequence[Any],
        cotangents: Cotangents,
        enclosing: "Call | None",
        outer: "Call | None",
    ) -> None:
        """One of the nodes of `enclosing` began it. That pass is `outer` if it guards the node."""
        self.results, self.cotangents = results, cotangents
        self._enclosing, self.outer = enclosing, outer
        self._region = enclosing and internals.current_node()
        is_inner = enclosing or internals.is_tracing()
        self.losses = Continuation((), ()) if is_inner else Continuation(results, cotangents)
        self._all_jumps: factors.Jumps | None = None

    def tell_outer(self, starts: list[Node]) -> None:
        """The roots that lie before a reentrant checkpoint need to know what it hides."""
        this = self
        if self.outer and any(found := factors.inside(starts)):
            while outer := this.outer:
                factors.note_inside(this._region, [found])
                this, outer._all_jumps = outer, None

    def first_edges(self) -> list[tuple[Node, int]]:
        return [
            (it.grad_fn if isinstance(it, Tensor) else it.node, it.output_nr) for it in self.results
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
        for loss, cotangent in zip(self.results, self.cotangents, strict=False):
            if not isinstance(loss, Tensor) or cotangent is None or not is_dense(loss):
                continue
            is_known = id(loss) in self.losses.finite
            if is_known or (host.is_plain(loss) and host.known_finite([loss])):
                continue
            is_scalar = not loss.ndim or loss.numel() == 1
            overflow = ~loss.isfinite() if is_scalar else loss.isnan()
            is_known = is_dense(cotangent) and not internals.is_legacy_batched(cotangent)
            if is_known and not (is_scalar and is_variable(cotangent)):
                overflow = overflow & (cotangent != 0)
            yield overflow.any()

    def around(self, region: Node) -> factors.Outside:
        if self._all_jumps is None:
            graph = nodes.behind(node for node, _ in self.first_edges() if node is not None)
            self._all_jumps = factors.Jumps(graph, factors.Users(graph), (), self.outside())
        return self._all_jumps.surround(region)

    def outside(self) -> factors.Outside:
        if self._enclosing:
            return self._enclosing.around(self._region)
        answers = map(self._ask_when_run, factors.Outside._fields)
        return factors.Outside(*map(host.either, answers))

    def _ask_when_run(self, question: str) -> Iterator[Tensor]:
        """If a compiler traces this pass, the answer of the one that will run its graph."""
        given = tensors_in(self.cotangents) if internals.is_tracing() else []
        if given and is_dense(given[0]) and not any(map(internals.is_transformed, given)):
            yield _ask_pass(given[0].detach(), question)


RUNNING: ContextVar[Call] = ContextVar("call")


@torch.library.custom_op(  # type: ignore[untyped-decorator]
    "nonan::ask_pass", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def _ask_pass(cotangent: Tensor, question: str) -> Tensor:
    """Asks the pass that runs a compiled graph. The operand keeps it out of the forward graph."""
    found: Mask = False
    if running := internals.in_caller_of_engine(RUNNING):
        if question == "overflow":
            found = host.either(running.overflows())
        else:
            found = getattr(running.around(internals.current_node()), question)
    if isinstance(found, Tensor):
        return host.any_of(found).to(cotangent.device)
    return cotangent.new_full((), found, dtype=torch.bool)


_ask_pass.register_fake(lambda cotangent, _: cotangent.new_empty((), dtype=torch.bool))


def is_variable(cotangent: Tensor) -> bool:
    """`torch.autograd.functional.jvp` and `hvp` differentiate by it, so its zeros say nothing."""
    return bool(cotangent.requires_grad and cotangent.is_leaf)
