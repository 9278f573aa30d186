"""Runs a jaxpr one equation at a time, inside its loops, branches and calls too."""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from nonan.jax import _internals as internals

#: For each operand, whether it is active: whether a derivative can reach it from a chosen input.
Activity = tuple[bool, ...]

CUSTOM = ("custom_jvp_call", "custom_vjp_call")
#: The name of the function that `protect` binds. Inside another `protect` it is an ordinary call.
PROTECTED = "nonan_protected"

_BODIES = {
    "jit": ["jaxpr"],
    "closed_call": ["call_jaxpr"],
    "eval_jaxpr": ["call_jaxpr"],
    "remat2": ["jaxpr"],
    "scan": ["jaxpr"],
    "shard_map": ["jaxpr"],
    "while": ["cond_jaxpr", "body_jaxpr"],
}
_ACTIVE: weakref.WeakKeyDictionary[Any, dict[Activity, set[Any]]] = weakref.WeakKeyDictionary()


@contextmanager
def promoting() -> Iterator[None]:
    """Our own code mixes masks and numbers, however strict the user has told JAX to be."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`. Outside a trace, a new shape then costs one compilation, not one for each op."""
    jitted: Callable[..., Any] = jax.jit(function, inline=True)
    return jitted


def is_inexact(aval: Any) -> bool:
    return hasattr(aval, "dtype") and bool(jnp.issubdtype(aval.dtype, jnp.inexact))


def any_inexact(atoms: Sequence[Any]) -> bool:
    return any(is_inexact(it.aval) for it in atoms)


def is_call_of(eqn: Any, name: str) -> bool:
    return eqn.primitive.name in CUSTOM and internals.op_name(eqn) == name


def is_while(eqn: Any) -> bool:
    return bool(eqn.primitive.name == "while")


def is_copysign(eqn: Any) -> bool:
    """Its body reads the bit of a sign, which hides that the result jumps with that operand."""
    return bool(eqn.primitive.name == "jit" and eqn.params["name"] == "copysign")


def bodies(eqn: Any) -> list[Any]:
    """The jaxprs of a loop, branch or call. A function with its own derivative counts as one op."""
    if eqn.primitive.name == "cond":
        return list(eqn.params["branches"])
    keys = ["call_jaxpr"] if is_call_of(eqn, PROTECTED) else _BODIES.get(eqn.primitive.name, [])
    return [internals.closed(eqn.params[it]) for it in keys]


def inside(eqn: Any) -> Any:
    """The body of a function with its own derivative, or of one of our calls, or else `None`."""
    if eqn.primitive.name in ("nonan_sealed", "nonan_place"):
        return eqn.params["program"]
    return eqn.params["call_jaxpr"] if eqn.primitive.name in CUSTOM else None


def has_auxiliary(results: Sequence[Any]) -> bool:
    """Whether they look like a loss and some metrics, which may get no cotangent."""
    return len(results) > 1 and jnp.ndim(results[0]) == 0


def replaced(values: Sequence[Any], positions: Sequence[int], others: Sequence[Any]) -> list[Any]:
    changed = dict(zip(positions, others, strict=True))
    return [changed.get(at, it) for at, it in enumerate(values)]


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation at any depth, and those of a shared jaxpr once."""
    seen, pending = {jaxpr}, [jaxpr]
    while pending:
        for eqn in pending.pop().eqns:
            yield eqn
            fresh = [it for it in internals.jaxprs_in_params(eqn.params) if it not in seen]
            seen.update(fresh)
            pending += fresh


def activity(jaxpr: Any, inputs: Activity) -> Callable[[Sequence[Any]], Activity]:
    """A function that tells which of some variables of the jaxpr are active."""
    known = _ACTIVE.setdefault(jaxpr, {})
    is_new, active = inputs not in known, known.get(inputs, set())

    def of(atoms: Sequence[Any]) -> Activity:
        return tuple(isinstance(it, core.Var) and it in active for it in atoms)

    if is_new:
        active.update(var for var, it in zip(jaxpr.invars, inputs, strict=True) if it)
        for eqn in jaxpr.eqns:
            if any(given := of(eqn.invars)) and eqn.primitive.name != "stop_gradient":
                enters = bodies(eqn) and not is_copysign(eqn)
                reached = inner_activity(eqn, given)[1] if enters else None
                for at, var in enumerate(eqn.outvars):
                    if is_inexact(var.aval) and (reached is None or reached[at]):
                        active.add(var)
        known[inputs] = active
    return of


def inner_activity(eqn: Any, given: Activity) -> tuple[list[Activity], Activity]:
    """The activity of the inputs of each of an equation's bodies, and that of its results."""

    def results(body: Any, inputs: Activity) -> Activity:
        return activity(body.jaxpr, inputs)(body.jaxpr.outvars)

    def settled(body: Any, inputs: Activity, start: int, count: int) -> Activity:
        while True:
            pairs = zip(inputs[start : start + count], results(body, inputs), strict=False)
            grown = (*inputs[:start], *map(any, pairs), *inputs[start + count :])
            if grown == inputs:
                return inputs
            inputs = grown

    inner, params = bodies(eqn), eqn.params
    match eqn.primitive.name:
        case "cond":
            each = zip(*(results(it, given[1:]) for it in inner), strict=True)
            return [given[1:]] * len(inner), tuple(map(any, each))
        case "scan":
            start, count = internals.scan_counts(eqn)
            inputs = settled(inner[0], given, start, count)
            return [inputs], inputs[start : start + count] + results(inner[0], inputs)[count:]
        case "while":
            tested, start = params["cond_nconsts"], params["body_nconsts"]
            inputs = settled(inner[1], given[tested:], start, len(eqn.outvars))
            return [given[:tested] + inputs[start:], inputs], inputs[start:]
    return [given], results(inner[0], given)


def layout(
    closed: Any, entry: Callable[..., Any], notes: Any = None, outer: tuple[int, ...] = ()
) -> dict[int, Any]:
    """A tree like a walk's state, of `entry(eqn, its notes, leading axes)` where that is true."""
    found: dict[int, Any] = {}
    for at, eqn in enumerate(closed.jaxpr.eqns):
        name, noted = eqn.primitive.name, notes and notes[at]
        if (inner := bodies(eqn)) and name != "while":
            turns = [eqn.params["length"]] if name == "scan" else []
            axes = (*outer, *turns, *([_devices_of(eqn)] if name == "shard_map" else []))
            each = enumerate(inner)
            if any(within := [layout(it, entry, noted and noted[n], axes) for n, it in each]):
                found[at] = within
        elif own := entry(eqn, noted, outer):
            found[at] = own
    return found


@dataclass(frozen=True)
class Walk:
    """An interpreter whose value for a variable is a pytree of arrays of that variable's shape.

    `step(eqn, operands, activity, state)` returns the results and the new state. State is a pytree
    of arrays for each of some equations, in a dict by position. That of a loop, branch or call is a
    list with such a dict for each body. A `scan` adds a leading axis to it, for the turns, and a
    `shard_map` one for the devices.
    """

    step: Callable[..., tuple[list[Any], Any]]
    #: From an array to the interpreter's value, and back.
    lift: Callable[[Any], Any] = lambda it: it
    lower: Callable[[Any], Any] = lambda it: it
    #: Gives a value its full form, which is the same in each turn of a loop and in each branch.
    complete: Callable[[Any], Any] = lambda it: it
    #: Which loops and calls are one step. A `while` must be, if the walk is to be transposed.
    is_one_step: Callable[[Any], bool] = lambda _: False
    #: From a `cond`, its operands, their activity and its results, to the results to keep.
    after_cond: Callable[..., list[Any]] = lambda *it: it[-1]
    #: Otherwise a `checkpoint` is an ordinary call.
    recomputes: bool = True
    #: Arrays that `step` takes first. A `shard_map` may refuse to close over them.
    shared: tuple[Any, ...] = ()
    context: Callable[[Any], AbstractContextManager[Any]] = internals.source_of

    def run(
        self, closed: Any, args: Sequence[Any], active: Activity, state: Any = None
    ) -> tuple[list[Any], Any]:
        jaxpr, state = closed.jaxpr, dict(state or {})
        values = dict(zip(jaxpr.invars, args, strict=True))
        consts = dict(zip(jaxpr.constvars, closed.consts, strict=True))
        active_among = activity(jaxpr, active)
        last_use = {
            var: at
            for at, atoms in enumerate([*(it.invars for it in jaxpr.eqns), jaxpr.outvars])
            for var in atoms
            if isinstance(var, core.Var)
        }

        def read(atom: Any) -> Any:
            if not isinstance(atom, core.Var):
                return self.lift(atom.val)
            if atom not in values:
                values[atom] = self.lift(consts[atom])
            return values[atom]

        for at, eqn in enumerate(jaxpr.eqns):
            enters = bodies(eqn) and not self.is_one_step(eqn)
            step = self._descend if enters else partial(self.step, *self.shared)
            with self.context(eqn), eqn.ctx.manager:
                operands = list(map(read, eqn.invars))
                results, after = step(eqn, operands, active_among(eqn.invars), state.get(at))
            if at in state:
                state[at] = after
            values.update(zip(eqn.outvars, results, strict=True))
            for var in eqn.invars:
                if isinstance(var, core.Var) and last_use[var] == at:
                    values.pop(var, None)
        return list(map(read, jaxpr.outvars)), state

    def _descend(
        self, eqn: Any, args: list[Any], active: Activity, state: Any
    ) -> tuple[list[Any], Any]:
        inner, inputs = bodies(eqn), inner_activity(eqn, active)[0]
        name = eqn.primitive.name
        states = state if state and name != "while" else [{}] * len(inner)
        complete = self.complete if name in ("cond", "scan") else lambda it: it
        args = list(map(complete, args))

        def body(
            at: int, given: Any, states: Any = states, shared: Any = self.shared
        ) -> tuple[list[Any], Any]:
            within = replace(self, shared=shared)
            results, after = within.run(inner[at], given, inputs[at], states[at])
            return list(map(complete, results)), [*states[:at], after, *states[at + 1 :]]

        match name:
            case "cond":
                branches = [partial(body, at) for at in range(len(inner))]
                results, states = internals.switch(eqn, self.lower(args[0]), branches, args[1:])
                return self.after_cond(eqn, args, active, results), states
            case "scan":
                return _scan(eqn, partial(body, 0), args, states)
            case "while":
                return self._while(eqn, body, args, state)
            case "shard_map":
                return _shard_map(eqn, partial(body, 0), args, states, self.shared)
            case "remat2" if self.recomputes:
                results, states = internals.checkpoint(eqn, partial(body, 0), args)
                return results, states
            case "jit":
                results, states = body(0, _constrained(args, eqn.params["in_shardings"]))
                return _constrained(results, eqn.params["out_shardings"]), states
        return body(0, args)

    def _while(
        self, eqn: Any, body: Callable[..., Any], args: list[Any], state: Any
    ) -> tuple[list[Any], Any]:
        """Its turns cannot be counted beforehand, so the ops inside it have no state."""
        tested = eqn.params["cond_nconsts"]
        start = tested + eqn.params["body_nconsts"]

        def goes_on(carry: list[Any]) -> Any:
            return self.lower(body(0, args[:tested] + carry)[0][0])

        def turn(carry: list[Any]) -> Any:
            return body(1, args[tested:start] + carry)[0]

        if eqn.params["cond_jaxpr"].out_avals[0].shape:
            return _batched_while(goes_on, turn, args[start:]), state
        return lax.while_loop(goes_on, turn, args[start:]), state


def _batched_while(goes_on: Any, turn: Any, start: list[Any]) -> Any:
    """Under `vmap` the test has one answer for each example, along the leading axes."""

    def turn_some(carry: list[Any]) -> Any:
        going = goes_on(carry)

        def choose(new: Any, old: Any) -> Any:
            return lax.select(lax.broadcast_in_dim(going, new.shape, range(going.ndim)), new, old)

        return jax.tree.map(choose, turn(carry), carry)

    return lax.while_loop(lambda carry: goes_on(carry).any(), turn_some, start)


def _constrained(values: Sequence[Any], shardings: Sequence[Any]) -> list[Any]:
    return [
        jax.tree.map(partial(internals.constrained, sharding=sharding), value)
        for value, sharding in zip(values, shardings, strict=True)
    ]


def _scan(eqn: Any, body: Any, args: list[Any], states: Any) -> tuple[list[Any], Any]:
    start, count = internals.scan_counts(eqn)

    def turn(fixed: list[Any], carry: list[Any], given: Any) -> Any:
        results, after = body(fixed + carry + given[0], given[1])
        return results[:count], (results[count:], after)

    given = args[:start], args[start : start + count], (args[start + count :], states)
    carry, (stacked, after) = internals.scan(eqn, turn, *given)
    return carry + stacked, after


def _devices_of(eqn: Any) -> int:
    return math.prod(eqn.params["mesh"].shape[it] for it in internals.manual_axes(eqn))


def _shard_map(
    eqn: Any, body: Any, args: list[Any], states: Any, shared: Any
) -> tuple[list[Any], Any]:
    axes, mesh = internals.manual_axes(eqn), eqn.params["mesh"]

    def on_device(given: Any, states: Any, shared: Any) -> Any:
        results, after = body(given, jax.tree.map(lambda it: it[0], states), shared)
        return results, jax.tree.map(lambda it: it[None], after)

    def placed(array: Any) -> Any:
        explicit = tuple(it for it in axes if it in mesh.explicit_axes)
        sharding = jax.NamedSharding(mesh, jax.P(explicit))
        return internals.resharded(array, sharding) if explicit else array

    results, after = jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=(list(eqn.params["in_specs"]), jax.P(axes), jax.P()),
        out_specs=(list(eqn.params["out_specs"]), jax.P(axes)),
        axis_names=set(axes),
        check_vma=eqn.params["check_vma"],
    )(args, jax.tree.map(placed, states), shared)
    return results, jax.tree.map(typed_as, after, states)


def typed_as(array: Any, other: Any) -> Any:
    """An array with the sharding of another, and that varies across devices as the other does."""
    if axes := tuple(internals.varying_axes(array) - internals.varying_axes(other)):
        array = lax.psum(array, axes)
    (array,) = internals.varying_as([array], [other])
    wanted, mesh = jax.typeof(other), jax.typeof(array).sharding.mesh
    if wanted.sharding.mesh.empty and mesh.explicit_axes:
        return jax.sharding.reshard(array, jax.NamedSharding(mesh, jax.P()))
    return internals.sharded_as(array, wanted)


def anywhere(masks: Sequence[Any]) -> Any:
    """Whether any element is true, on any device of a `shard_map`."""
    found = jnp.asarray(False)
    for mask in masks:
        found |= jnp.any(mask)
    axes = tuple(internals.varying_axes(found))
    return lax.psum(found.astype(jnp.int32), axes) > 0 if axes else found


def branch(test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`lax.cond`, which outside `jit` would compile both branches on every call."""
    if isinstance(test, jax.core.Tracer):
        return lax.cond(test, if_true, if_false)
    return if_true() if test else if_false()
