"""Searches for the singular elements through which a zero must not win.

One that is discarded on its way to the result, or that no input can move, is *dead*, and adds
nothing to a derivative. Any other is *live*, for a zero may be a later step that is merely flat
there. The search runs only if one of the `sites` has a singular element, and follows the `jumps`.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from math import inf
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from nonan.jax import _internals as internals
from nonan.jax._protect import calls, dependence, jumps, sites, walk
from nonan.jax._protect.dependence import Operand, Traced, blank, is_zero, plus
from nonan.jax._protect.guards import AUXILIARY, DEAD, LIVE
from nonan.jax._protect.picks import Picks
from nonan.jax._protect.rewrite import GUARDED
from nonan.jax._protect.sites import LINEAR, NORM, POINTS, WILD
from nonan.jax._protect.walk import Activity, Walk, anywhere, typed_as

#: The values at which some ops have underflowed or saturated, and are flat as they are computed.
_LIMITS = {"erfc": (0,), "exp": (0,), "exp2": (0,), "logistic": (0, 1), "tanh": (-1, 1)}
_LIMITS["_softmax"] = (0,)


class Marks(NamedTuple):
    #: The state for a `Walk`, with a mark at each singular element and 0 elsewhere.
    state: Any
    #: For each kind, the highest mark at sites of that kind or a worse one.
    highest: list[Any]


def unmarked(closed: Any) -> Marks:
    """The marks of every order have this layout, whichever arguments it varies."""
    layout = sites.layout(closed, tuple(map(walk.is_inexact, closed.in_avals)))
    return Marks(sites.filled(closed, layout, jnp.int8(0)), [jnp.int8(0)] * 3)


def any_at_sites(closed: Any, varied: Activity, masks: Any) -> Any:
    """For masks in that layout, some of which are for ops that these arguments do not move."""
    found = dict(jax.tree.leaves_with_path(masks))
    return anywhere(
        [found[it] for it, _ in jax.tree.leaves_with_path(sites.layout(closed, varied))]
    )


@walk.promoting()
def find(
    closed: Any,
    args: Sequence[Any],
    varied: Activity,
    later: Activity | None = None,
    *,
    is_singular: Any = None,
) -> Marks:
    """The marks for the derivative in the `varied` arguments, or for its own in `later` ones.

    Unless it is told whether any element `is_singular`, it runs the function to see.
    """
    is_first = later is None
    active = tuple(map(any, zip(varied, later or varied, strict=True)))
    nothing, layout = unmarked(closed), sites.layout(closed, active)
    if not layout:
        return nothing
    args, zeros = sites.detached(args), sites.filled(closed, layout, jnp.int8(0))
    if is_singular is None:
        _, masks = sites.probing(is_first).run(closed, args, active, zeros)
        is_singular = anywhere(jax.tree.leaves(masks))

    def search() -> Any:
        found, at_jumps = _search(closed, args, active, layout, is_first)
        pairs = list(zip(jax.tree.leaves(layout), jax.tree.leaves(found), strict=True))
        kinds = ([it for site, it in pairs if site.kind >= n] for n in (NORM, LINEAR, WILD))
        return found, [_highest([*it, at_jumps]) for it in kinds]

    state, highest = walk.branch(is_singular, search, lambda: (zeros, nothing.highest))
    found = dict(jax.tree.leaves_with_path(state))
    return Marks(jax.tree.map_with_path(found.get, nothing.state), highest)


def _highest(marks: Any) -> Any:
    leaves = jax.tree.leaves(marks)
    return sum(anywhere([it > least for it in leaves]).astype(jnp.int8) for least in range(LIVE))


def _complete(traced: Traced, *, has_jumps: bool = False) -> Traced:
    value, *signals = traced if has_jumps else traced[:4]
    if (zeros := blank(value, of_integers=has_jumps)) is None:
        return Traced(value)
    full = Traced(value, *(zeros if it is None else it for it in signals))
    if walk.is_inexact(jax.typeof(value)):
        return full
    return Traced(value, jumps=full.jumps, patches=full.patches)


def _search(closed: Any, args: list[Any], active: Activity, layout: Any, is_first: bool) -> Any:
    """The marks, and the highest one of an element that meets a jump."""
    # `y * sqrt(x) ** 2` has the slopes 0 at zero, but a mixed partial of 1. So beyond the first
    # order, no zero discards that moves with the arguments of either derivative.
    moves = [blank(x) + 1 if it else None for x, it in zip(args, active, strict=True)]
    given = [Traced(x, it, None if is_first else it) for x, it in zip(args, moves, strict=True)]

    def shadows(state: Any) -> Any:
        results, marks = _run(is_first, closed, given, active, state)
        results = list(itertools.compress(results, moving))
        met = [anywhere([] if it.has_met is None else [it.has_met != 0]) for it in results]
        return [_complete(it).shadow for it in results], (marks, met)

    moving = walk.activity(closed.jaxpr, active)(closed.jaxpr.outvars)
    ones = sites.filled(closed, layout, jnp.float32(1))
    results, pull, (marks, met) = jax.vjp(shadows, ones, has_aux=True)

    def reached(count: Any) -> Any:
        """From the first `count` results."""
        (found,) = pull([blank(it) + (at < count) for at, it in enumerate(results)])
        return jax.tree.map(lambda it: it != 0, found)

    def mark(own: Any, by_first: Any, by_any: Any) -> Any:
        most = jnp.where(by_first, LIVE, jnp.where(by_any, AUXILIARY, DEAD))
        return jnp.minimum(own, most).astype(jnp.int8)

    if is_first and walk.has_auxiliary(results):
        both = lax.map(reached, jnp.array([1, len(results)]))
        found = jax.tree.map(lambda own, it: mark(own, *it), marks, both)
        return found, mark(LIVE, met[0], anywhere(met))
    found = jax.tree.map(lambda own, it: mark(own, it, it), marks, reached(len(results)))
    return found, mark(LIVE, anywhere(met), False)


def _run(
    is_first: bool, closed: Any, given: list[Traced], active: Activity, state: Any = None
) -> tuple[list[Traced], Any]:
    """A loop carries the signals for jumps only if the function has an op that may jump."""
    return Walk(
        partial(_trace, is_first, jumps.bounds_in(closed, active), Picks()),
        Traced,
        lambda it: it.value,
        partial(_complete, has_jumps=jumps.are_possible(closed)),
        is_one_step=lambda it: walk.is_while(it) or walk.is_copysign(it),
        after_cond=partial(jumps.after_cond, sites.results_of),
    ).run(closed, given, active, state)


def _reached_inside(body: Any, given: list[Traced], active: Activity) -> list[Any]:
    """Where a live element of a body reaches its results. `xlogy(0, 0)` discards its own.

    An infinity counts too, for a body may choose it by a `where`, as that of `slogdet` does.
    """
    fresh = [Traced(it.value, it.moves, it.moves) for it in given]
    ones = sites.filled(body, sites.layout(body, active), jnp.float32(1))
    results, _ = _run(False, body, fresh, active, ones)
    return [jnp.logical_not(is_zero(it.shadow)) | jnp.isinf(it.value) for it in results]


def _trace(
    is_first: bool,
    bounds: jumps.Bounds,
    picks: Picks,
    eqn: Any,
    given: list[Traced],
    active: Activity,
    state: Any,
) -> Any:
    values = [it.value for it in given]
    results = sites.evaluate(eqn, values)
    is_seen = eqn.primitive is calls.SEALED or walk.is_call_of(eqn, GUARDED)
    if not any(active) or not results:
        return [jumps.follow(eqn, given, active, Traced(it), bounds) for it in results], state
    if is_seen or walk.is_copysign(eqn):
        found = _run(is_first, walk.inside(eqn) or walk.bodies(eqn)[0], given, active)[0]
    else:
        found = _spread(is_first, eqn, given, active, results)
    picks.note(eqn, values, active, results)
    if eqn.primitive.name == "sub" and (is_still := picks.are_the_same(*values)) is not False:
        found = [_held(found[0], is_still)]
    if not is_seen:
        found = [jumps.follow(eqn, given, active, it, bounds) for it in found]
    if state is not None:
        masks = sites.singular(eqn, values, results, active, is_first)
        if body := sites.clear_body(eqn):
            pairs = zip(masks, _reached_inside(body, given, active), strict=True)
            masks = [x & y for x, y in pairs]
        marked = map(partial(_marked, eqn, given, bounds), found, masks, state)
        found, state = map(list, zip(*marked, strict=True))
    if (limits := _LIMITS.get(internals.op_name(eqn))) and found[0].moves is not None:
        # An overflow or an underflow stays as it is, unless it comes from a live element.
        is_stuck = sum(results[0] == it for it in (*limits, inf)) > 0
        is_stuck &= is_zero(found[0].is_flat if is_first else found[0].shadow)
        found = [_held(found[0], is_stuck)]
    return found, state


def _held(found: Traced, is_still: Any) -> Traced:
    signals = found.moves, found.is_flat
    moves, is_flat = jax.tree.map(partial(jnp.where, is_still, 0), signals)
    return found._replace(moves=moves, is_flat=is_flat)


def _spread(
    is_first: bool, eqn: Any, given: list[Traced], active: Activity, results: list[Any]
) -> list[Traced]:
    """The results, with the signals that reach them from the active operands."""
    constant = [is_zero(it.moves if is_first else it.is_flat) for it in given]
    # A tie discards nothing after a root, or beyond the first order: `clip(sqrt(x), 0)` and
    # `clip(x * x, 0)` only touch their bounds.
    plain = [is_zero(it.is_flat) for it in given]
    unpatched = [it & is_zero(x.patches) for it, x in zip(constant, given, strict=True)]

    def spread(name: str, discards: Sequence[Any]) -> list[Any]:
        kept = [getattr(x, name) if it else None for x, it in zip(given, active, strict=True)]
        if all(it is None for it in kept):
            return [None] * len(results)
        operands = map(Operand, (it.value for it in given), kept, discards, constant, plain)
        return dependence.spread(eqn, list(operands), results)

    # The zero of a tied root is no mask on a jump.
    rootless = [it & is_zero(x.shadow) for it, x in zip(constant, given, strict=True)]
    discards = constant, constant, plain, rootless, unpatched, constant, rootless
    moves, *others = map(spread, Traced._fields[1:], discards)
    if eqn.primitive.name == "add" and all(it.moves is not None for it in given):
        # Written so, XLA sees that a bias moves every element, and drops the search before it.
        moves = [blank(results[0]) + ((given[0].moves != 0) | (given[1].moves != 0))]
    return list(map(Traced, results, moves, *others))


def _marked(
    eqn: Any, given: list[Traced], bounds: jumps.Bounds, found: Traced, singular: Any, state: Any
) -> Any:
    """A result at a site, in which each live element starts a shadow, and the site's marks."""
    if found.moves is None:
        return found, sites.as_state(0, state)
    name, jumped, has_met = eqn.primitive.name, found.jumps, found.has_met
    source = given[name == "div"].moves if name in POINTS else found.moves
    is_live = singular & jnp.logical_not(is_zero(source))
    # A tie leaves it dead, unless it goes on to meet a jump as a norm may.
    is_tied = name in POINTS and singular & jumps.may_touch_bound(eqn, given, bounds)
    if jumped is not None and name in POINTS:  # One before a norm does not meet it.
        jumped = jnp.where(is_live | is_tied, 0, jumped)
    elif jumped is not None:  # But it may inside a loop.
        has_met = plus(has_met, jnp.where(is_live, jumped, 0))
    full = _complete(found)
    shadow = full.shadow + jnp.where(is_live, typed_as(state, is_live), is_tied)
    kinks = plus(found.kinks, blank(found.value) + is_live)
    found = found._replace(
        is_flat=full.is_flat + is_live, shadow=shadow, jumps=jumped, kinks=kinks, has_met=has_met
    )
    return found, sites.as_state(jnp.where(is_live, LIVE, singular * DEAD), state)
