"""The ops that may have singular elements, and a cheap test of whether they do.

An element is singular at a root's zero or at a pole, where no slope is finite. Only the ops that
`facts` cannot clear are watched.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from nonan.jax import _internals as internals
from nonan.jax._protect import calls, facts, jumps, walk
from nonan.jax._protect.dependence import is_opaque
from nonan.jax._protect.facts import Fact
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

#: Kinds of site. A zero that comes before one may win if it is a norm, or if its operand is linear,
#: for then the zero is not that of a step that is merely flat.
NORM, LINEAR, WILD = range(3)


@dataclass(frozen=True)
class _Site:
    """An array that may have singular elements: a divisor, or else the result of an op."""

    shape: tuple[int, ...]
    kind: int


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
        inner = jax.tree.leaves(layout(eqn.params["body_jaxpr"], inputs, is_linear=False))
        is_suspect, kind = bool(inner), max((it.kind for it in inner), default=NORM)
        kind = WILD if jumps.are_possible(eqn.params["body_jaxpr"]) else kind
    elif inside := walk.inside(eqn):
        is_suspect = bool(layout(inside, active))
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


def layout(closed: Any, active: Activity, *, is_linear: bool = True) -> dict[int, Any]:
    return walk.layout(closed, _site, facts.of_operands(closed, active, is_linear=is_linear))


def filled(closed: Any, sites: Any, value: Any) -> Any:
    """A state for some sites. Under `shard_map` each device has its own."""
    state = jax.tree.map(lambda it: jnp.full(it.shape, value), sites)
    axes = internals.varying_axes_in(closed.jaxpr) if sites else ()
    return jax.tree.map(lambda it: internals.to_varying(it, axes), state) if axes else state


def detached(values: Sequence[Any]) -> list[Any]:
    return [it if _inexact(it) is None else lax.stop_gradient(it) for it in values]


def evaluate(eqn: Any, values: Sequence[Any]) -> list[Any]:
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
    quiet = Walk(lambda eqn, given, *_: (evaluate(eqn, given), None))
    return quiet.run(closed, args, (False,) * len(args))[0]


def singular(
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
            # Even at the exponent 1, the mixed partial is infinite.
            is_smooth = (y == 0) | (y == 1) & (is_first or not active[1])
            found &= (y < (1 if is_first else 2)) & ~is_smooth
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
        return list(map(_inexact, evaluate(eqn, walk.replaced(values, varied, given))))

    if name == "custom_vjp_call":
        _, pull = jax.vjp(op, *operands)
        slopes = pull([None if _inexact(it) is None else _generic(it) for it in results])
        bad = [jnp.isfinite(x) & ~jnp.isfinite(it) for x, it in zip(operands, slopes, strict=True)]
        return [it & anywhere(bad) for it in numbers]

    def slopes_of(function: Any, *given: Any) -> Any:
        return jax.jvp(function, given, tuple(map(_generic, given)))[1]

    # Equal eigenvalues have a finite slope, and only their curvature shows the 0 / 0.
    is_spectrum = not is_first and name in ("eig", "eigh", "svd")
    try:
        slopes = slopes_of(partial(slopes_of, op) if is_spectrum else op, *operands)
    except NotImplementedError:  # so nothing differentiates it
        return [it & False for it in numbers]
    pairs = zip(numbers, slopes, strict=True)
    return [it if slope is None else it & ~jnp.isfinite(slope) for it, slope in pairs]


def clear_body(eqn: Any) -> Any:
    """The body of a function with its own derivative, if all of it can be searched."""
    body = walk.inside(eqn)
    return None if not body or any(map(is_opaque, walk.equations(body.jaxpr))) else body


def _inexact(array: Any) -> Any:
    return array if walk.is_inexact(jax.typeof(array)) else None


def _generic(like: Any) -> Any:
    """A direction with no symmetry that could hide a singularity."""
    steps = jnp.arange(jnp.size(like), dtype=jnp.float32).reshape(jnp.shape(like))
    return lax.full_like(like, 0) + (2 + jnp.sin(steps * steps)).astype(jnp.result_type(like))


def probing(is_first: bool) -> Walk:
    def step(eqn: Any, values: list[Any], active: Activity, state: Any) -> Any:
        results = evaluate(eqn, values)
        return results, state and probe(eqn, values, results, active, state, is_first=is_first)

    return Walk(step, is_one_step=walk.is_while)


@walk.promoting()
def probe(
    eqn: Any, values: list[Any], results: list[Any], active: Activity, like: Any, *, is_first: bool
) -> list[Any]:
    """For each site of an op, a mask that has all its singular elements, and is cheap to make."""
    values, results = detached(values), detached(results)
    if not any(active):
        masks = [False] * len(like)
    elif body := clear_body(eqn):
        zeros = filled(body, layout(body, active), jnp.int8(0))
        _, inner = probing(False).run(body, values, active, zeros)
        masks = [anywhere(jax.tree.leaves(inner))] * len(like)
    else:
        masks = singular(eqn, values, results, active, is_first)
    return [as_state(*it) for it in zip(masks, like, strict=True)]


def as_state(array: Any, state: Any) -> Any:
    return typed_as(jnp.broadcast_to(array, state.shape).astype(state.dtype), state)
