"""`protect`: a function whose derivative is JAX's own linear program, with guards."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from nonan.jax import _internals as internals
from nonan.jax._protect import calls, gates, guards, nnx, roots, sites, walk
from nonan.jax._protect.rewrite import guarded, zero_tangent
from nonan.jax._protect.walk import Activity, replaced

NEEDS_A_VALUE = (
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

    def protected(*args: Any, **kwargs: Any) -> Any:
        return _protected(function, *args, **kwargs)

    # A module that is a pytree stays one, so that its parameters can still be differentiated.
    is_tree = not jax.tree_util.all_leaves([function])
    made = jax.tree_util.Partial(_protected, function) if is_tree else protected
    # A module that is called keeps its parameters in its `__dict__`, which must not be copied.
    return functools.update_wrapper(made, function, updated=())


def _protected(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return nnx.call(_run, function, args, kwargs)


def _run(thunk: Callable[[], Any]) -> Any:
    """The arguments are closed over, so whatever is not a tracer stays static."""
    leaves: list[Any] = []
    trees: list[Any] = []

    def arrays() -> list[Any]:
        found, tree = jax.tree.flatten(thunk())
        leaves[:], trees[:] = found, [tree]
        return [it for it in found if isinstance(it, jax.core.Tracer)]

    # It is traced once only, for it may draw a random number or take the next batch.
    is_eager = not isinstance(jax.lax.neg(0), jax.core.Tracer)
    closed, tracers = _with_tracers_as_inputs(traced(arrays, folds=is_eager))
    results = call(_with_effects_in_their_loops(closed, tracers), tracers)
    computed = [at for at, it in enumerate(leaves) if isinstance(it, jax.core.Tracer)]
    return trees[0].unflatten(replaced(leaves, computed, results))


def traced(function: Callable[..., Any], *args: Any, folds: bool) -> Any:
    """If it `folds`, the function may branch on concrete data, or index by a mask of it."""

    def run(*given: Any) -> Any:
        with internals.folding_constants() if folds else contextlib.nullcontext():
            return function(*given)

    try:
        closed = jax.make_jaxpr(run)(*args)
    except NEEDS_A_VALUE as error:
        error.add_note(
            "nonan's protect and diagnose trace the function as jax.jit does, so Python cannot "
            "read a value that depends on a differentiated argument. Use jnp.where or lax.cond."
        )
        raise
    if any(internals.is_reference(it.aval) for it in closed.jaxpr.constvars):
        raise TypeError(
            "protect and diagnose cannot follow a value through a jax.Ref from outside the "
            "function; pass its value in as an array, and return the new one"
        )
    made = (it.aval for eqn in walk.equations(closed.jaxpr) for it in eqn.outvars)
    if any(map(internals.is_reference, made)):
        return internals.without_references(closed)
    return closed


def _with_tracers_as_inputs(closed: Any) -> tuple[Any, list[Any]]:
    pairs = list(zip(closed.jaxpr.constvars, closed.consts, strict=True))
    tracers = {var: it for var, it in pairs if isinstance(it, jax.core.Tracer)}
    consts = {var: it for var, it in pairs if var not in tracers}
    jaxpr = internals.with_inputs(closed.jaxpr, list(consts), list(tracers))
    return core.ClosedJaxpr(jaxpr, list(consts.values())), list(tracers.values())


def _with_effects_in_their_loops(closed: Any, args: Sequence[Any]) -> Any:
    """JAX 0.10 moves a callback out of a `scan` that it linearizes, unless it needs the turn."""

    def turns(eqn: Any, _: Any, outer: tuple[int, ...]) -> Any:
        return outer and eqn.effects and not eqn.outvars and [np.zeros(outer, "int32")]

    def step(eqn: Any, given: list[Any], _: Any, state: Any) -> Any:
        if not state:
            return internals.bind(eqn, given), state
        program = jax.make_jaxpr(lambda _, *it: internals.bind(eqn, it))(*state, *given)
        return calls.sealed(state[0], jax.lax.stop_gradient(given), program), state

    if not (state := closed.effects and walk.layout(closed, turns)):
        return closed
    inactive = (False,) * len(args)
    return jax.make_jaxpr(lambda *it: walk.Walk(step).run(closed, it, inactive, state)[0])(*args)


def call(closed: Any, args: Sequence[Any]) -> Any:
    def nonan_protected(*given: Any) -> Any:
        return core.jaxpr_as_fun(closed)(*given)

    op = jax.custom_jvp(nonan_protected)
    op.defjvp(functools.partial(_jvp, closed), symbolic_zeros=True)
    return op(*args)


def _jvp(closed: Any, args: Sequence[Any], tangents: Sequence[Any]) -> Any:
    varied = tuple(not internals.is_symbolic_zero(it) for it in tangents)
    inputs = [at for at, it in enumerate(varied) if it]
    outputs = _moving(closed, varied, range(len(closed.out_avals)))
    nothing = roots.unmarked(closed)
    higher = _when_differentiated(closed, varied, None, nothing, args)

    def gated(state: Any, *given: Any) -> Any:
        given = tuple(replaced(args, inputs, given))
        results, is_singular = gates.gated(closed, given, varied, state, higher.state)
        return [results[it] for it in outputs], (results, is_singular)

    def linearize(state: Any) -> Any:
        function = functools.partial(gated, state)
        return jax.linearize(function, *(args[it] for it in inputs), has_aux=True)[1:]

    forward, shapes = jax.make_jaxpr(linearize, return_shape=True)(nothing.state)
    # To seek the marks first takes another run of the function. XLA merges that with this one,
    # but not its loops. Marks that are just handed on to the linear program can be sought later.
    has_loop = any(it.primitive.name == "scan" for it in walk.equations(closed.jaxpr))
    handed_on = internals.only_returned(forward) if has_loop else None
    first = roots.find(closed, args, varied) if handed_on is None else nothing
    marks, in_higher = jax.tree.leaves(first.state), _in_higher(higher)
    found = guarded(forward, marks, (False,) * len(marks), in_higher)
    if handed_on is not None:
        first = roots.find(closed, args, varied, is_singular=found[-1])
        marks = jax.tree.leaves(first.state)
        found = replaced(found, list(handed_on), [marks[it] for it in handed_on.values()])
    linear, (results, _) = jax.tree.structure(shapes).unflatten(found)
    in_higher &= _in_higher(first)
    if not outputs:
        return results, list(map(zero_tangent, results))

    residuals, tree = jax.tree.flatten(linear)
    moves = [tangents[it] for it in inputs]
    operands = [*residuals, *moves]
    is_tangent = (False,) * len(residuals) + (True,) * len(inputs)
    plain = jax.make_jaxpr(lambda kept, given: tree.unflatten(kept)(*given))(residuals, moves)
    values = [results[it] for it in outputs]
    program = jax.make_jaxpr(lambda wins, given: guarded(plain, given, is_tangent, wins))
    program = program(in_higher, operands)

    # Going forwards, a later derivative would take a tangent that was cut for a true zero.
    pairs = zip(jax.tree.leaves(first.state), jax.tree.leaves(higher.state), strict=True)
    is_needed = walk.anywhere([(it == guards.DEAD) & (later > guards.DEAD) for it, later in pairs])

    def of(part: slice, wins: Any) -> list[Any]:
        wins = jnp.where(is_needed, wins & ~(guards.BOTH | guards.IF_FOLDED), wins)
        own = internals.with_results(program, part)
        return calls.linear(wins | in_higher, values[part], operands, own, len(inputs))

    if walk.has_auxiliary(values):
        # Apart, so that what is singular in a metric does no harm to the derivative of the loss.
        found = of(slice(1), _wins(values[:1], first, guards.LIVE) | guards.OF_LOSS)
        found += of(slice(1, None), _wins(values, first, guards.AUXILIARY))
    else:
        found = of(slice(None), _wins(values, first, guards.AUXILIARY))
    return results, replaced(list(map(zero_tangent, results)), outputs, found)


def _in_higher(marks: roots.Marks) -> Any:
    return jnp.where(marks.highest[sites.NORM] > guards.DEAD, 0, jnp.int32(guards.HIGHER))


def _when_differentiated(
    closed: Any, varied: Activity, later: Activity | None, nothing: roots.Marks, args: Sequence[Any]
) -> Any:
    """The marks for derivatives of the derivative, which are sought only once one is taken."""

    def marks(nothing: roots.Marks, args: Sequence[Any]) -> Any:
        if later is None:
            return nothing
        found = roots.find(closed, args, varied, later)
        loss = _moving(closed, varied, sites.results_of(closed, args))
        highest = [jnp.where(_is_bad_loss(loss), guards.LIVE, it) for it in found.highest]
        return found._replace(highest=highest)

    def rule(primals: Any, tangents: Any) -> Any:
        before = zip(later or varied, map(guards.is_present, tangents[1]), strict=True)
        found = _when_differentiated(closed, varied, tuple(map(any, before)), *primals)
        return found, jax.tree.map(zero_tangent, found)

    op = jax.custom_jvp(marks)
    op.defjvp(rule, symbolic_zeros=True)
    program = jax.make_jaxpr(lambda _, *given: op(*given))(0, nothing, args)
    found = calls.sealed(0, jax.tree.leaves([nothing, args]), program)
    return jax.tree.structure(nothing).unflatten(found)


def _moving(closed: Any, varied: Activity, results: Sequence[Any]) -> list[Any]:
    moves = walk.activity(closed.jaxpr, varied)(closed.jaxpr.outvars)
    return list(itertools.compress(results, moves))


def _is_bad_loss(values: Sequence[Any]) -> Any:
    return walk.anywhere([~jnp.isfinite(it) for it in values[:1] if jnp.ndim(it) == 0])


def _wins(values: Sequence[Any], marks: roots.Marks, live: int) -> Any:
    """Which zeros win in a first derivative. Going back, `calls.linear` has the last word."""
    is_spoiled = walk.anywhere([~jnp.isfinite(it) for it in values])
    is_live = [it >= live for it in marks.highest]
    # Going forwards, a root's infinite slope must get past the flat steps that follow it.
    wins = jnp.where(is_live[sites.NORM] | is_spoiled, guards.TANGENT, guards.BOTH)
    # And a zero tangent may come from a flat step outside the function, which only a norm allows.
    wins = jnp.where(is_live[sites.LINEAR], guards.IF_FOLDED, wins)
    wins = jnp.where(_is_bad_loss(values), 0, wins) | guards.BACK
    return jnp.where(is_live[sites.WILD], 0, wins).astype(jnp.int32)
