"""`protect`: a function whose derivative is JAX's own linear program, with guards."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from nonan.jax._protect import calls, guards, internals, roots, walk
from nonan.jax._protect.rewrite import guarded, zero_tangent
from nonan.jax._protect.walk import replaced

_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


def protect(function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(
            f"protect takes a function, not {type(function).__name__}: JAX keeps no graph behind "
            "an array, so write jax.grad(protect(loss_fn))"
        )

    # A module that is called keeps its parameters in its `__dict__`, which must not be copied.
    @functools.wraps(function, updated=())
    def protected(*args: Any, **kwargs: Any) -> Any:
        leaves: list[Any] = []
        trees = []

        # The arguments are closed over, so whatever is not a tracer stays static.
        def arrays() -> list[Any]:
            found, tree = jax.tree.flatten(function(*args, **kwargs))
            leaves[:], trees[:] = found, [tree]
            return [it for it in found if isinstance(it, jax.core.Tracer)]

        results = call(*_with_tracers_as_inputs(traced(arrays)))
        computed = [at for at, it in enumerate(leaves) if isinstance(it, jax.core.Tracer)]
        return trees[0].unflatten(replaced(leaves, computed, results))

    return protected


def traced(function: Callable[..., Any], *args: Any) -> Any:
    try:
        closed = jax.make_jaxpr(function)(*args)
    except _NEEDS_A_VALUE:
        # Outside `jit`, code may branch on its data, or index by a mask. The data is concrete.
        try:
            with internals.folding_constants():
                closed = jax.make_jaxpr(lambda *it: function(*it))(*args)
        except _NEEDS_A_VALUE as error:
            error.add_note(
                "nonan's protect and diagnose trace the function as jax.jit does, so Python cannot "
                "read a value that depends on a differentiated argument. Use jnp.where or lax.cond."
            )
            raise error from None
    operands = (var for eqn in walk.equations(closed.jaxpr) for var in eqn.invars)
    if any(internals.is_reference(it.aval) for it in operands):
        raise TypeError(
            "protect and diagnose cannot follow a value through a mutable jax.Ref; "
            "pass its value in as an array, and return the new one"
        )
    return closed


def _with_tracers_as_inputs(closed: Any) -> tuple[Any, list[Any]]:
    pairs = list(zip(closed.jaxpr.constvars, closed.consts, strict=True))
    tracers = {var: it for var, it in pairs if isinstance(it, jax.core.Tracer)}
    consts = {var: it for var, it in pairs if var not in tracers}
    names = closed.jaxpr.debug_info.with_unknown_names()
    jaxpr = closed.jaxpr.replace(constvars=list(consts), invars=list(tracers), debug_info=names)
    return core.ClosedJaxpr(jaxpr, list(consts.values())), list(tracers.values())


def call(closed: Any, args: Sequence[Any]) -> Any:
    def nonan_protected(*given: Any) -> Any:
        return core.jaxpr_as_fun(closed)(*given)

    op = jax.custom_jvp(nonan_protected)
    op.defjvp(functools.partial(_jvp, closed), symbolic_zeros=True)
    return op(*args)


def _jvp(closed: Any, args: Sequence[Any], tangents: Sequence[Any]) -> Any:
    varied = tuple(not internals.is_symbolic_zero(it) for it in tangents)
    inputs = [at for at, it in enumerate(varied) if it]
    moves = walk.activity(closed.jaxpr, varied)(closed.jaxpr.outvars)
    outputs = [at for at, it in enumerate(moves) if it]
    first, higher = roots.find(closed, args, varied)

    def gated(*given: Any) -> Any:
        results = roots.gated(closed, replaced(args, inputs, given), varied, [first, higher])
        return [results[it] for it in outputs], results

    def linearize() -> Any:
        _, linear, results = jax.linearize(gated, *(args[it] for it in inputs), has_aux=True)
        return results, linear

    forward, shapes = jax.make_jaxpr(linearize, return_shape=True)()
    in_higher = jnp.where(higher.any_live, 0, jnp.int32(guards.HIGHER))
    results, linear = jax.tree.structure(shapes).unflatten(guarded(forward, [], (), in_higher))
    if not outputs:
        return results, list(map(zero_tangent, results))

    residuals, tree = jax.tree.flatten(linear)
    operands = [*residuals, *(tangents[it] for it in inputs)]
    is_tangent = (False,) * len(residuals) + (True,) * len(inputs)
    plain = jax.make_jaxpr(lambda kept, given: tree.unflatten(kept)(*given))(
        residuals, operands[len(residuals) :]
    )
    values = [results[it] for it in outputs]
    wins = _wins(values, first) | in_higher
    program = jax.make_jaxpr(lambda wins, given: guarded(plain, given, is_tangent, wins))
    found = calls.linear(wins, values, operands, program(wins, operands))
    return results, replaced(list(map(zero_tangent, results)), outputs, found)


def _wins(values: Sequence[Any], marks: roots.Marks) -> Any:
    """Which zeros win in a first derivative. Going back, `calls.linear` has the last word."""
    spoiled = [walk.anywhere([~jnp.isfinite(it)]) for it in values]
    is_bad_loss = spoiled[0] if jnp.ndim(values[0]) == 0 else False
    # Going forwards, a root's infinite slope must get past the flat steps that follow it.
    wins = jnp.where(marks.any_live | walk.anywhere(spoiled), guards.TANGENT, guards.BOTH)
    wins = jnp.where(is_bad_loss, 0, wins) | guards.BACK
    return jnp.where(marks.any_other, 0, wins).astype(jnp.int32)
