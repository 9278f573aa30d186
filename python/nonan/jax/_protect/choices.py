"""Where two branches meet, so that a choice between them may switch at this very point."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax.numpy as jnp

from nonan.jax._protect import dependence, walk


def is_choice(eqn: Any) -> bool:
    is_inexact = any(walk.is_inexact(it.aval) for it in eqn.outvars)
    return eqn.primitive.name in ("select_n", "cond") and is_inexact


def meet(result: Any, branches: Iterable[Any]) -> Any:
    """A signal for where two branches that vary have the result's value, but for rounding."""
    rounding = 16 * float(jnp.finfo(jnp.result_type(result)).eps)
    count = sum(abs(it - result) <= rounding * abs(result) for it in branches)
    return dependence.blank(result) + (count > 1)


def meet_in_cond(
    eqn: Any,
    active: walk.Activity,
    args: Sequence[Any],
    results: Sequence[Any],
    run: Callable[..., Sequence[Any]],
) -> list[Any]:
    """The same for each result of a `cond`, or None for one that has no such two branches."""
    found: list[list[Any]] = [[] for _ in results]
    for body in walk.bodies(eqn):
        varies = walk.activity(body.jaxpr, active)(body.jaxpr.outvars)
        # A loop or a callback must not run on a branch that is not taken, so it is taken to meet.
        is_safe = not any(walk.is_while(it) or _calls_back(it) for it in walk.equations(body.jaxpr))
        values = run(body, args) if is_safe and any(varies) else results
        for branches, value, is_varied in zip(found, values, varies, strict=True):
            branches += [value] * is_varied
    pairs = zip(results, found, strict=True)
    return [meet(result, branches) if len(branches) > 1 else None for result, branches in pairs]


def _calls_back(eqn: Any) -> bool:
    return "callback" in eqn.primitive.name
