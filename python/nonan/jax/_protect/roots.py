"""Finds the singular elements: those at a root's zero or at a pole, where no slope is finite.

One that is discarded on its way to the result, or that no input can move, is *dead*, and adds
nothing to a derivative. Through any other a zero must not win, for it may be a later step that is
merely flat there. Only the ops that `facts` cannot clear are watched, and the search runs only if
one of them has a singular element.

A norm has the slope 0 only in a function that is continuous around it. So the search also follows
each jump, as that of `sign`: `sign(x) * sqrt(x * x)` is `x`. So is `where(x < 0, -norm, norm)`,
and a norm keeps its NaN wherever it is chosen from two branches that vary and meet.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from nonan.jax import _internals as internals
from nonan.jax._protect import calls, choices, dependence, facts, walk
from nonan.jax._protect.dependence import Operand, blank, is_opaque
from nonan.jax._protect.facts import Fact
from nonan.jax._protect.guards import AUXILIARY, DEAD, LIVE
from nonan.jax._protect.rewrite import GUARDED
from nonan.jax._protect.walk import CUSTOM, Activity, Walk, anywhere, typed_as

#: Roots and poles, with the operands at which they are singular. These ops have gates.
POINTS: dict[str, tuple[complex, ...]] = {
    **dict.fromkeys(["div", "integer_pow", "log", "log2", "pow", "rsqrt", "sqrt"], (0,)),
    **dict.fromkeys(["acos", "acosh", "acospi", "asin", "asinpi", "atanh", "erf_inv"], (-1, 1)),
    **dict.fromkeys(["log1p", "log2p1"], (-1,)),
    **dict.fromkeys(["asinh", "atan"], (-1j, 1j)),
}
#: These can be singular too: `cbrt(x ** 3)` has the slope 1 at zero, and equal eigenvalues leave a
#: 0 / 0 whose limit may be anything. JAX's own slope tells where, and there no zero wins at all.
_OTHERS = {"atan2", "atan2pi", "cbrt", "cholesky", "eig", "eigh", "lu", "qr", "svd", "tanpi"}
_OTHERS |= {"igamma", "igammac", "nonan_formula", "regularized_incomplete_beta"}
_GAMMAS = {"digamma", "lgamma", "polygamma"}
#: A singular matrix is a pole of these.
_SOLVES = {"custom_linear_solve", "triangular_solve", "tridiagonal_solve"}
#: The values at which some ops have underflowed or saturated, and are flat as they are computed.
_LIMITS = {"erfc": (0,), "exp": (0,), "exp2": (0,), "logistic": (0, 1), "tanh": (-1, 1)}
_LIMITS["_softmax"] = (0,)
_ADDITIVE = dependence.MOVES | {"add", "add_any", "convert_element_type", "neg", "sub"}


#: Kinds of site. A zero that comes before one may win if it is a norm, or if its operand is linear,
#: for then the zero is not that of a step that is merely flat.
NORM, LINEAR, WILD = range(3)


@dataclass(frozen=True)
class _Site:
    """An array that may have singular elements: a divisor, or else the result of an op."""

    shape: tuple[int, ...]
    kind: int


class Marks(NamedTuple):
    #: The state for a `Walk`, with a mark at each singular element and 0 elsewhere.
    state: Any
    #: For each kind, the highest mark at sites of that kind or a worse one.
    highest: list[Any]


def _site(eqn: Any, given: list[Fact], outer: tuple[int, ...]) -> Any:
    name, active = eqn.primitive.name, tuple(not it.is_constant for it in given)
    if not any(active):
        return None
    if name in POINTS:
        x, *_ = given[name == "div" :]
        # An op that is no power counts as a negative one.
        fixed = 0.5 if name == "sqrt" else eqn.params.get("y", -1)
        exponent = given[1] if name == "pow" else Fact(fixed, fixed)
        is_whole = exponent.low == exponent.high and exponent.low % 1 == 0
        if (is_whole and exponent.low >= 0) or exponent.low >= 2 or not _may_be_singular(eqn, x):
            return None
        shape = (eqn.invars[1] if name == "div" else eqn.outvars[0]).aval.shape
        is_norm = exponent.low > 0 and x.is_norm_under(exponent.low)
        return [_Site(outer + shape, NORM if is_norm else LINEAR if x.is_linear else WILD)]
    kind = WILD
    if name == "while":
        inputs = walk.inner_activity(eqn, active)[0][1]
        inner = jax.tree.leaves(_sites(eqn.params["body_jaxpr"], inputs, is_linear=False))
        is_suspect, kind = bool(inner), max((it.kind for it in inner), default=NORM)
        kind = WILD if _has_jumps(eqn.params["body_jaxpr"]) else kind
    elif inside := walk.inside(eqn):
        is_suspect = bool(_sites(inside, active))
    elif name in _GAMMAS:
        is_suspect = given[-1].low <= 0
    else:
        is_suspect = name in _OTHERS or name in _SOLVES or is_opaque(eqn)
    return is_suspect and [_Site(outer + it.aval.shape, kind) for it in eqn.outvars]


def _may_be_singular(eqn: Any, x: Fact) -> bool:
    dtype, points = eqn.outvars[0].aval.dtype, POINTS[eqn.primitive.name]
    if x.is_constant or not jnp.issubdtype(dtype, jnp.floating):
        return not x.is_constant
    if points == (0,):
        return x.low <= 0 <= x.high and x.order < inf
    margin = float(jnp.finfo(dtype).eps)
    return any(
        not it.imag and x.low - margin / 4 <= it.real <= x.high + margin / 4 for it in points
    )


def _sites(closed: Any, active: Activity, *, is_linear: bool = True) -> dict[int, Any]:
    return walk.layout(closed, _site, facts.of_operands(closed, active, is_linear=is_linear))


def _filled(closed: Any, sites: Any, value: Any) -> Any:
    """A state for some sites. Under `shard_map` each device has its own."""
    state = jax.tree.map(lambda it: jnp.full(it.shape, value), sites)
    axes = internals.varying_axes_in(closed.jaxpr) if sites else ()
    return jax.tree.map(lambda it: internals.to_varying(it, axes), state) if axes else state


def unmarked(closed: Any) -> Marks:
    """The marks of every order have this layout, whichever arguments it varies."""
    sites = _sites(closed, tuple(map(walk.is_inexact, closed.in_avals)))
    return Marks(_filled(closed, sites, jnp.int8(0)), [jnp.int8(0)] * 3)


def any_at_sites(closed: Any, varied: Activity, masks: Any) -> Any:
    """For masks in that layout, some of which are for ops that these arguments do not move."""
    found = dict(jax.tree.leaves_with_path(masks))
    return anywhere([found[it] for it, _ in jax.tree.leaves_with_path(_sites(closed, varied))])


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
    nothing, sites = unmarked(closed), _sites(closed, active)
    if not sites:
        return nothing
    args, zeros = _detached(args), _filled(closed, sites, jnp.int8(0))
    if is_singular is None:
        _, masks = _probing(is_first).run(closed, args, active, zeros)
        is_singular = anywhere(jax.tree.leaves(masks))

    def search() -> Any:
        found, at_jumps = _search(closed, args, active, sites, is_first)
        pairs = list(zip(jax.tree.leaves(sites), jax.tree.leaves(found), strict=True))
        kinds = ([it for site, it in pairs if site.kind >= n] for n in (NORM, LINEAR, WILD))
        return found, [_highest([*it, at_jumps]) for it in kinds]

    state, highest = walk.branch(is_singular, search, lambda: (zeros, nothing.highest))
    found = dict(jax.tree.leaves_with_path(state))
    return Marks(jax.tree.map_with_path(found.get, nothing.state), highest)


def _detached(values: Sequence[Any]) -> list[Any]:
    return [it if _inexact(it) is None else lax.stop_gradient(it) for it in values]


def _highest(marks: Any) -> Any:
    leaves = jax.tree.leaves(marks)
    return sum(anywhere([it > least for it in leaves]).astype(jnp.int8) for least in range(LIVE))


def _evaluate(eqn: Any, values: Sequence[Any]) -> list[Any]:
    """For a pass that the user did not ask for, and so must not see."""
    if eqn.primitive.name == "io_callback" and eqn.outvars:
        raise TypeError(
            "protect must run this function more than once, and would repeat its io_callback; "
            "call that outside the protected function, and pass in its result"
        )
    if eqn.primitive.name == "while":
        return results_of(jax.make_jaxpr(lambda *it: internals.bind(eqn, it))(*values), values)
    return internals.bind(eqn, values) if eqn.outvars else []


def results_of(closed: Any, args: Sequence[Any]) -> list[Any]:
    quiet = Walk(lambda eqn, given, *_: (_evaluate(eqn, given), None))
    return quiet.run(closed, args, (False,) * len(args))[0]


def _singular(
    eqn: Any, values: list[Any], results: list[Any], active: Activity, is_first: bool
) -> list[Any]:
    """For each site of an op, a mask of its singular elements."""
    name = eqn.primitive.name
    if name in POINTS:
        x, *exponent = map(jnp.asarray, values[name == "div" :])
        points = (it for it in POINTS[name] if jnp.iscomplexobj(x) or not it.imag)
        found = sum(x == it for it in points) > 0
        if name == "pow":
            y = jnp.real(exponent[0])
            found &= (y < (1 if is_first else 2)) & (y != 0) & (y != 1)
        return [found]
    if name in _SOLVES:
        return [jnp.isinf(it) for it in results]
    numbers = [~jnp.isnan(it) & walk.is_inexact(jax.typeof(it)) for it in results]
    if eqn.primitive is calls.SEALED or (not is_first and name in (*CUSTOM, "while")):
        # A finite slope may hide a root from the first derivative, but not from the second.
        return numbers
    if name in CUSTOM:
        active = (False,) * eqn.params["num_consts"] + active[eqn.params["num_consts"] :]
    varied = [at for at, it in enumerate(active) if it]
    operands = [values[it] for it in varied]

    def op(*given: Any) -> list[Any]:
        return list(map(_inexact, _evaluate(eqn, walk.replaced(values, varied, given))))

    if name == "custom_vjp_call":
        _, pull = jax.vjp(op, *operands)
        slopes = pull([None if _inexact(it) is None else _generic(it) for it in results])
        bad = [jnp.isfinite(x) & ~jnp.isfinite(it) for x, it in zip(operands, slopes, strict=True)]
        return [it & anywhere(bad) for it in numbers]
    try:
        _, slopes = jax.jvp(op, operands, list(map(_generic, operands)))
    except NotImplementedError:  # so nothing differentiates it
        return [it & False for it in numbers]
    pairs = zip(numbers, slopes, strict=True)
    return [it if slope is None else it & ~jnp.isfinite(slope) for it, slope in pairs]


def _clear_body(eqn: Any) -> Any:
    """The body of a function with its own derivative, if all of it can be searched."""
    body = walk.inside(eqn)
    return None if not body or any(map(is_opaque, walk.equations(body.jaxpr))) else body


def _inexact(array: Any) -> Any:
    return array if walk.is_inexact(jax.typeof(array)) else None


def _generic(like: Any) -> Any:
    """A direction with no symmetry that could hide a singularity."""
    steps = jnp.arange(jnp.size(like), dtype=jnp.float32).reshape(jnp.shape(like))
    return lax.full_like(like, 0) + (2 + jnp.sin(steps * steps)).astype(jnp.result_type(like))


def _probing(is_first: bool) -> Walk:
    def step(eqn: Any, values: list[Any], active: Activity, state: Any) -> Any:
        results = _evaluate(eqn, values)
        return results, state and probe(eqn, values, results, active, state, is_first=is_first)

    return Walk(step, is_one_step=walk.is_while)


@walk.promoting()
def probe(
    eqn: Any, values: list[Any], results: list[Any], active: Activity, like: Any, *, is_first: bool
) -> list[Any]:
    """For each site of an op, a mask that has all its singular elements, and is cheap to make."""
    values, results = _detached(values), _detached(results)
    if not any(active):
        masks = [False] * len(like)
    elif body := _clear_body(eqn):
        zeros = _filled(body, _sites(body, active), jnp.int8(0))
        _, inner = _probing(False).run(body, values, active, zeros)
        masks = [anywhere(jax.tree.leaves(inner))] * len(like)
    else:
        masks = _singular(eqn, values, results, active, is_first)
    return [_as_state(*it) for it in zip(masks, like, strict=True)]


def _as_state(array: Any, state: Any) -> Any:
    return typed_as(jnp.broadcast_to(array, state.shape).astype(state.dtype), state)


class _Traced(NamedTuple):
    value: Any
    #: Signals, or `None` for none: that an input can move it, and that its zeros discard nothing.
    moves: Any = None
    is_flat: Any = None
    #: A linear function of the state, whose transpose tells what reaches the result.
    shadow: Any = None
    #: Signals that it jumps at this point, and that it follows a live element that has met a jump.
    jumps: Any = None
    has_met: Any = None


def _complete(traced: _Traced, *, has_jumps: bool = False) -> _Traced:
    value, *signals = traced if has_jumps else traced[:4]
    if _inexact(value) is None:
        return _Traced(value)
    return _Traced(value, *(blank(value) if it is None else it for it in signals))


def _search(closed: Any, args: list[Any], active: Activity, sites: Any, is_first: bool) -> Any:
    """The marks, and the highest one of an element that meets a jump."""
    # `y * sqrt(x) ** 2` has the slopes 0 at zero, but a mixed partial of 1. So beyond the first
    # order, no zero discards that moves with the arguments of either derivative.
    moves = [blank(x) + 1 if it else None for x, it in zip(args, active, strict=True)]
    given = [_Traced(x, it, None if is_first else it) for x, it in zip(args, moves, strict=True)]

    def shadows(state: Any) -> Any:
        results, marks = _tracing(is_first, closed).run(closed, given, active, state)
        results = list(itertools.compress(results, moving))
        met = [anywhere([] if it.has_met is None else [it.has_met != 0]) for it in results]
        return [_complete(it).shadow for it in results], (marks, met)

    moving = walk.activity(closed.jaxpr, active)(closed.jaxpr.outvars)
    ones = _filled(closed, sites, jnp.float32(1))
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


def _tracing(is_first: bool, closed: Any) -> Walk:
    """A loop carries the signals for jumps only if the function has an op that may jump."""
    complete = partial(_complete, has_jumps=_has_jumps(closed))
    return Walk(
        partial(_trace, is_first),
        _Traced,
        lambda it: it.value,
        complete,
        is_one_step=lambda it: walk.is_while(it) or walk.is_copysign(it),
        after_cond=_after_branches,
    )


def _is_zero(signal: Any) -> Any:
    return True if signal is None else signal == 0


def _reached_inside(body: Any, given: list[_Traced], active: Activity) -> list[Any]:
    """Where a live element of a body reaches its results. `xlogy(0, 0)` discards its own.

    An infinity counts too, for a body may choose it by a `where`, as that of `slogdet` does.
    """
    fresh = [_Traced(it.value, it.moves, it.moves) for it in given]
    ones = _filled(body, _sites(body, active), jnp.float32(1))
    results, _ = _tracing(False, body).run(body, fresh, active, ones)
    return [jnp.logical_not(_is_zero(it.shadow)) | jnp.isinf(it.value) for it in results]


def _may_jump(eqn: Any) -> bool:
    return eqn.primitive.name in ("sign", "floor", "ceil", "round") or walk.is_copysign(eqn)


def _has_jumps(closed: Any) -> bool:
    return any(_may_jump(it) or choices.is_choice(it) for it in walk.equations(closed.jaxpr))


def _is_tie(test: _Traced, *branches: _Traced) -> bool:
    """Whether a choice compares its own branch with a constant, as `elu` does."""
    return test.shadow is not None and any(test.shadow is it.shadow for it in branches)


def _after_branches(eqn: Any, given: list[_Traced], active: Activity, found: Any) -> Any:
    """The results of a `cond`, which is a choice too."""
    if all(it.shadow is None for it in found):
        return found
    values = [it.value for it in given[1:]], [it.value for it in found]
    meets = choices.meet_in_cond(eqn, active[1:], *values, results_of)
    return [
        it
        if met is None or it.shadow is None
        else it._replace(has_met=_plus(it.has_met, jnp.where(it.shadow != 0, met, 0)))
        for it, met in zip(found, meets, strict=True)
    ]


def _own_jumps(eqn: Any, given: list[_Traced], result: Any, moves: Any) -> Any:
    """A signal for where the op jumps. A comparison does not, for it chooses a branch."""
    name, x = eqn.primitive.name, given[-1]
    if walk.is_copysign(eqn) or name == "sign":
        is_at_jump, moves = x.value == 0, x.moves
    elif _may_jump(eqn):
        is_at_jump, moves = abs(x.value - result) == (0.5 if name == "round" else 0), x.moves
    elif walk.is_while(eqn):
        is_at_jump = _has_jumps(eqn.params["body_jaxpr"])
    else:  # It may be a `sign` with a slope of its own.
        bodies = internals.jaxprs_in_params(eqn.params)
        if not any(it.primitive.name == "sign" for body in bodies for it in walk.equations(body)):
            return None
        is_at_jump = result == 0
    if moves is None or is_at_jump is False:
        return None
    return blank(result) + jnp.where(is_at_jump, moves, 0)


def _plus(first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else first + second


def _is_linear(eqn: Any, active: Activity) -> bool:
    name = eqn.primitive.name
    is_product = name == "mul" or name in dependence.PRODUCTS or (name == "div" and active[0])
    return name in _ADDITIVE or (is_product and sum(active) == 1)


def _trace(is_first: bool, eqn: Any, given: list[_Traced], active: Activity, state: Any) -> Any:
    name, values = eqn.primitive.name, [it.value for it in given]
    results = _evaluate(eqn, values)
    if not any(active) or not results:
        return list(map(_Traced, results)), state
    if name in ("lt", "le", "gt", "ge"):  # It tells a choice what it has tested.
        return [_Traced(results[0], shadow=None if active[1] else given[0].shadow)], state
    is_seen = eqn.primitive is calls.SEALED or walk.is_call_of(eqn, GUARDED)
    if is_seen or walk.is_copysign(eqn):
        body = walk.inside(eqn) or walk.bodies(eqn)[0]
        traced = _tracing(is_first, body).run(body, given, active)[0]
        _, moves, is_flat, shadows, jumps, has_met = map(list, zip(*traced, strict=True))
    else:
        constant = [_is_zero(it.moves if is_first else it.is_flat) for it in given]
        # A tie discards nothing after a root, or beyond the first order: `clip(sqrt(x), 0)` and
        # `clip(x * x, 0)` only touch their bounds.
        plain = [_is_zero(it.is_flat) for it in given]

        def spread(signals: Sequence[Any], discards: Sequence[Any]) -> list[Any]:
            kept = [signal if it else None for signal, it in zip(signals, active, strict=True)]
            if all(it is None for it in kept):
                return [None] * len(results)
            operands = list(map(Operand, values, kept, discards, constant, plain))
            return dependence.spread(eqn, operands, results)

        moves = spread([it.moves for it in given], constant)
        if name == "add" and all(it.moves is not None for it in given):
            # Written so, XLA sees that a bias moves every element, and drops the search before it.
            moves = [blank(results[0]) + ((given[0].moves != 0) | (given[1].moves != 0))]
        is_flat = spread([it.is_flat for it in given], constant)
        shadows = spread([it.shadow for it in given], plain)
        jumps = spread([it.jumps for it in given], constant)
        has_met = spread([it.has_met for it in given], plain)
    for at, result in enumerate(results) if not is_seen else ():
        # The zero of a jump is no mask, and does not vanish as that of `x` does.
        own = _own_jumps(eqn, given, result, moves[at])
        for signals in moves, is_flat, jumps:
            signals[at] = _plus(signals[at], own)
        met = None if _is_linear(eqn, active) else jumps[at]
        if name == "select_n" and sum(active) > 1 and not _is_tie(*given):
            met = choices.meet(result, itertools.compress(values, active))
        if met is not None and shadows[at] is not None:
            has_met[at] = _plus(has_met[at], jnp.where(shadows[at] != 0, met, 0))
    if state is not None:
        state, masks = list(state), _singular(eqn, values, results, active, is_first)
        if body := _clear_body(eqn):
            pairs = zip(masks, _reached_inside(body, given, active), strict=True)
            masks = [x & y for x, y in pairs]
        for at, singular in enumerate(masks):
            if moves[at] is None:
                state[at] = _as_state(0, state[at])
                continue
            source = given[name == "div"].moves if name in POINTS else moves[at]
            is_live = singular & jnp.logical_not(_is_zero(source))
            full = _complete(_Traced(results[at], None, is_flat[at], shadows[at]))
            is_flat[at] = full.is_flat + is_live
            if jumps[at] is not None and name in POINTS:  # One before a norm does not meet it.
                jumps[at] = jnp.where(is_live, 0, jumps[at])
            elif jumps[at] is not None:  # But it may inside a loop.
                has_met[at] = _plus(has_met[at], jnp.where(is_live, jumps[at], 0))
            shadows[at] = full.shadow + jnp.where(is_live, typed_as(state[at], is_live), 0)
            state[at] = _as_state(jnp.where(is_live, LIVE, singular * DEAD), state[at])
    if (limits := _LIMITS.get(internals.op_name(eqn))) and moves[0] is not None:
        # An overflow or an underflow stays as it is, unless it comes from a live element.
        is_stuck = sum(results[0] == it for it in (*limits, inf)) > 0
        is_stuck &= _is_zero((is_flat if is_first else shadows)[0])
        moves, is_flat = jax.tree.map(partial(jnp.where, is_stuck, 0), (moves, is_flat))
    return list(map(_Traced, results, moves, is_flat, shadows, jumps, has_met)), state
