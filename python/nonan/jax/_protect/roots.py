"""Finds the singular elements, which have a finite value and no finite slope, as a root's zero has.

One that is discarded on its way to the result, or that no input can move, is *dead*, and adds
nothing to a derivative. Through any other a zero must not win, for it may be a later step that is
merely flat there. The search runs only if there is a singular element at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from nonan.jax._protect import calls, dependence, internals, walk
from nonan.jax._protect.dependence import Operand, blank, is_opaque
from nonan.jax._protect.rewrite import GUARDED
from nonan.jax._protect.walk import CUSTOM, Activity, Walk, anywhere, typed_as

ROOTS = {"sqrt", "pow", "asin", "acos", "acosh", "asinpi", "acospi"}
#: These can be singular too, and not as a norm is: `cbrt(x ** 3)` has the slope 1 at zero, and
#: equal eigenvalues leave a 0 / 0 whose limit may be anything. So there no zero wins at all.
_OTHERS = {"atan2", "atan2pi", "cbrt", "cholesky", "eig", "eigh", "lu", "qr", "svd"}
_OTHERS |= {"nonan_formula"}

DEAD, LIVE = 1.0, 2.0


@dataclass(frozen=True)
class _Site:
    """A result that may have singular elements."""

    shape: tuple[int, ...]
    is_root: bool


class Marks(NamedTuple):
    #: The state for a `Walk`, with `DEAD` or `LIVE` at each singular element and 0 elsewhere.
    state: Any
    #: Whether any is live, and whether one of those is not an element of a root.
    any_live: Any
    any_other: Any


def _is_suspect(eqn: Any) -> bool:
    if eqn.primitive.name == "pow":
        exponent = eqn.invars[1]
        is_whole = hasattr(exponent, "val") and exponent.val % 1 == 0
        return walk.is_inexact(exponent.aval) and not is_whole
    return eqn.primitive.name in ROOTS or eqn.primitive.name in _OTHERS or is_opaque(eqn)


def _hides_a_suspect(jaxpr: Any) -> bool:
    return any(map(_is_suspect, walk.equations(jaxpr)))


def _site(eqn: Any, active: Activity, outer: tuple[int, ...]) -> Any:
    inside = walk.inside(eqn) if eqn.primitive.name in CUSTOM else None
    if not any(active) or not (_is_suspect(eqn) or (inside and _hides_a_suspect(inside.jaxpr))):
        return None
    return [_Site(outer + it.aval.shape, eqn.primitive.name in ROOTS) for it in eqn.outvars]


def _sites(closed: Any, active: Activity) -> dict[int, Any]:
    return walk.layout(closed, active, _site)


def _has_hidden_suspect(closed: Any) -> bool:
    """One in a `while`, whose turns cannot be marked, or in an inner `protect`'s derivative."""
    eqns = list(walk.equations(closed.jaxpr))
    loops = [it.params["body_jaxpr"] for it in eqns if it.primitive.name == "while"]
    sealed = [it.params["program"] for it in eqns if it.primitive is calls.SEALED]
    return any(_hides_a_suspect(it.jaxpr) for it in loops + sealed)


@walk.promoting()
def find(
    closed: Any, args: Sequence[Any], varied: Activity, later: Activity | None = None
) -> Marks:
    """The marks for the derivative in the `varied` arguments, or for its own in `later` ones."""
    is_first = later is None
    active = tuple(map(any, zip(varied, later or varied, strict=True)))
    inexact = tuple(map(walk.is_inexact, closed.in_avals))
    sites = _sites(closed, inexact)
    state = zeros = jax.tree.map(lambda it: jnp.zeros(it.shape, jnp.float32), sites)
    # Under `shard_map` each device has its own marks.
    if axes := internals.varying_axes_in(closed.jaxpr):
        state = zeros = jax.tree.map(lambda it: lax.pcast(it, axes, to="varying"), zeros)
    args = [lax.stop_gradient(x) if it else x for x, it in zip(args, inexact, strict=True)]
    if _sites(closed, active):
        _, singular = Walk(partial(_probe, is_first)).run(closed, args, active, zeros)
        search = partial(_search, closed, args, active, varied, zeros, is_first)
        state = walk.branch(anywhere(jax.tree.leaves(singular)), search, lambda: zeros)
    pairs = list(zip(jax.tree.leaves(sites), jax.tree.leaves(state), strict=True))
    any_other = anywhere([it == LIVE for site, it in pairs if not site.is_root])
    any_live = anywhere([it == LIVE for _, it in pairs]) | _has_hidden_suspect(closed)
    return Marks(state, any_live, any_other)


def _evaluate(eqn: Any, values: Sequence[Any]) -> list[Any]:
    """For a pass that the user did not ask for, and so must not see."""
    if eqn.primitive.name == "io_callback" and eqn.outvars:
        raise TypeError(
            "protect must run this function more than once, and would repeat its io_callback; "
            "call that outside the protected function, and pass in its result"
        )
    return internals.bind(eqn, values) if eqn.outvars else []


def results_of(closed: Any, args: Sequence[Any]) -> list[Any]:
    quiet = Walk(lambda eqn, given, *_: (_evaluate(eqn, given), None))
    return quiet.run(closed, args, (False,) * len(args))[0]


def _singular(
    eqn: Any, values: list[Any], results: list[Any], active: Activity, is_first: bool
) -> list[Any]:
    """For each result, a mask of its singular elements."""
    name = eqn.primitive.name
    if name in ROOTS:
        x, *exponent = map(jnp.asarray, values)
        if name == "pow":
            y = jnp.real(exponent[0])
            return [(x == 0) & (y > 0) & (y < (1 if is_first else 2)) & (y != 1) & active[0]]
        return [x == 0 if name == "sqrt" else x * x == 1]
    finite = [jnp.isfinite(it) & walk.is_inexact(jax.typeof(it)) for it in results]
    if name in CUSTOM:
        active = (False,) * eqn.params["num_consts"] + active[eqn.params["num_consts"] :]
    if name in CUSTOM and not is_first:
        # Its own rule may hide a root from the first derivative, but not from the second.
        return [it & _has_singular_root(eqn, values, active) for it in finite]
    if name == "custom_vjp_call":
        varied = [at for at, it in enumerate(active) if it]
        op = dependence.as_function(eqn, values, varied)
        _, pull = jax.vjp(lambda *it: list(map(_inexact, op(*it))), *(values[it] for it in varied))
        slopes = pull([None if _inexact(it) is None else _generic(it) for it in results])
        bad = [
            jnp.isfinite(values[at]) & ~jnp.isfinite(it)
            for at, it in zip(varied, slopes, strict=True)
        ]
        return [it & anywhere(bad) & _has_singular_root(eqn, values, active) for it in finite]
    given = [_generic(x) if it else None for x, it in zip(values, active, strict=True)]
    try:
        slopes = dependence.tangents(eqn, values, given)
    except NotImplementedError:  # so nothing differentiates it
        return [it & False for it in finite]
    pairs = zip(finite, map(_inexact, slopes), strict=True)
    return [it if slope is None else it & ~jnp.isfinite(slope) for it, slope in pairs]


def _has_singular_root(eqn: Any, values: list[Any], active: Activity) -> Any:
    body = eqn.params["call_jaxpr"]
    if any(map(is_opaque, walk.equations(body.jaxpr))):
        return True
    zeros = jax.tree.map(lambda it: jnp.zeros(it.shape, jnp.float32), _sites(body, active))
    zeros = jax.tree.map(lambda it: internals.varying_as([it], values)[0], zeros)
    found = jax.tree.leaves(Walk(partial(_probe, False)).run(body, values, active, zeros)[1])
    shape = eqn.outvars[0].aval.shape
    is_elementwise = dependence.is_elementwise(eqn) and all(it.shape in ((), shape) for it in found)
    return sum(found) > 0 if is_elementwise else anywhere(found)


def _inexact(array: Any) -> Any:
    return array if walk.is_inexact(jax.typeof(array)) else None


def _generic(like: Any) -> Any:
    """A direction with no symmetry that could hide a singularity."""
    steps = jnp.arange(jnp.size(like), dtype=jnp.float32).reshape(jnp.shape(like))
    return lax.full_like(like, 0) + (2 + jnp.sin(steps * steps)).astype(jnp.result_type(like))


def _probe(is_first: bool, eqn: Any, values: list[Any], active: Activity, state: Any) -> Any:
    results = _evaluate(eqn, values)
    if state is None or not any(active):
        return results, state
    masks = _singular(eqn, values, results, active, is_first)
    return results, [_as_state(*it) for it in zip(masks, state, strict=True)]


def _as_state(array: Any, state: Any) -> Any:
    return typed_as(jnp.broadcast_to(array, state.shape).astype(jnp.float32), state)


class _Traced(NamedTuple):
    value: Any
    #: Signals: that an input can move it, and that a zero in it discards nothing.
    moves: Any
    is_flat: Any
    #: A linear function of the state, whose transpose tells what reaches the result.
    shadow: Any


def _lift(value: Any, moves: bool = False, is_flat: bool = False) -> _Traced:
    if (zeros := blank(value)) is None:
        return _Traced(value, None, None, None)
    return _Traced(value, zeros + moves, zeros + is_flat, zeros)


def _search(
    closed: Any, args: list[Any], active: Activity, varied: Activity, zeros: Any, is_first: bool
) -> Any:
    # `x * sqrt(x) ** 2` has the slope 0 at zero, but not the curvature 0. So beyond the first
    # order, no zero discards that moves with the arguments that were differentiated.
    given = list(map(_lift, args, active, (it and not is_first for it in varied)))

    def shadows(state: Any) -> Any:
        results, marks = _tracing(is_first).run(closed, given, active, state)
        return [it.shadow for it in results if it.shadow is not None], marks

    results, pull, marks = jax.vjp(shadows, zeros, has_aux=True)
    (reaches,) = pull([it + 1 for it in map(blank, results)])
    return jax.tree.map(lambda it, r: jnp.where(r != 0, it, jnp.minimum(it, DEAD)), marks, reaches)


def _tracing(is_first: bool) -> Walk:
    return Walk(partial(_trace, is_first), _lift, lambda it: it.value, enters_while=False)


def _is_zero(signal: Any) -> Any:
    return True if signal is None else signal == 0


def _trace(is_first: bool, eqn: Any, given: list[_Traced], active: Activity, state: Any) -> Any:
    values = [it.value for it in given]
    results = _evaluate(eqn, values)
    if not any(active):
        return list(map(_lift, results)), state
    if eqn.primitive is calls.SEALED or walk.is_call_of(eqn, GUARDED):
        traced = _tracing(is_first).run(walk.inside(eqn), given, active)[0]
        _, moves, is_flat, shadows = map(list, zip(*traced, strict=True))
    else:
        constant = [_is_zero(it.moves if is_first else it.is_flat) for it in given]
        # A tie discards nothing after a root, or beyond the first order: `clip(sqrt(x), 0)` and
        # `clip(x * x, 0)` only touch their bounds.
        plain = [_is_zero(it.is_flat) for it in given]

        def spread(signals: Sequence[Any], discards: Sequence[Any]) -> list[Any]:
            kept = (signal if it else None for signal, it in zip(signals, active, strict=True))
            operands = list(map(Operand, values, kept, discards, constant, plain))
            return dependence.spread(eqn, operands, results)

        moves = spread([it.moves for it in given], constant)
        is_flat = spread([it.is_flat for it in given], constant)
        shadows = spread([it.shadow for it in given], plain)
    if state is not None:
        state = list(state)
        for at, singular in enumerate(_singular(eqn, values, results, active, is_first)):
            if moves[at] is not None:
                is_live = singular & (moves[at] != 0)
                is_flat[at] += is_live
                shadows[at] += jnp.where(singular, typed_as(state[at], moves[at]), 0)
                mark = jnp.where(is_live, LIVE, singular * DEAD)
                state[at] = _as_state(mark, state[at])
    return list(map(_Traced, results, moves, is_flat, shadows)), state
