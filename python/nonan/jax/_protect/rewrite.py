"""Replaces the products of the chain rule by guarded ones, at every order of derivative."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from nonan.jax import _internals as internals
from nonan.jax._protect import calls, dependence, guards
from nonan.jax._protect.walk import Activity, Walk, activity, any_inexact, is_inexact, replaced

#: The name of the function that stands for one op, and guards its derivative.
GUARDED = "nonan_guarded"

_OURS = {
    it.name for it in (guards.SCALE, guards.CONTRACT, guards.SOLVE, calls.LINEAR, calls.SEALED)
}
#: Their derivatives multiply by nothing that could be infinite or NaN, or are guarded already.
_SAFE = dependence.MOVES | dependence.FLAT | _OURS | {"add", "add_any", "sub", "neg", "custom_lin"}


def _multiply_add(x: Any, y: Any, z: Any) -> Any:
    return lax.add(lax.mul(x, y), z)


def _polynomial(x: Any, *coefficients: Any) -> Any:
    x, *terms = jnp.broadcast_arrays(x, *coefficients)
    return reduce(lambda total, it: _multiply_add(total, x, it), terms[::-1])


#: Ops that JAX applies to tangents, and that have products inside.
_WRITTEN_OUT: dict[str, Callable[..., Any]] = {
    "fma": _multiply_add,
    "fmuladd": _multiply_add,
    "polynomial": _polynomial,
}


def guarded(program: Any, args: Sequence[Any], is_tangent: Activity, wins: Any) -> list[Any]:
    """Run a program, with a guard on each product of a tangent and a coefficient.

    The ops that see no tangent keep their values, and get guards if they are differentiated.
    """
    return Walk(_step, shared=(wins,)).run(program, args, is_tangent)[0]


def _step(wins: Any, eqn: Any, args: list[Any], is_tangent: Activity, _: Any) -> Any:
    if eqn.primitive is guards.SCALE and eqn.params["is_pending"]:
        _, tangent, marks = args
        if eqn.params["kind"] == "tie":
            return [guards.scale(wins, tangent, marks, "tie")], None
        least = jnp.where(wins & guards.OF_LOSS, guards.LIVE, guards.AUXILIARY)
        is_live = marks >= least.astype(marks.dtype)
        tangent = guards.scale(wins, tangent, (marks != 0) & ~is_live, "cut")
        # Going forwards a zero tangent is true or a norm's, and higher derivatives are unguarded.
        return [guards.scale(wins & guards.BACK, tangent, is_live, "root")], None
    if any(is_tangent):
        return _on_tangents(wins, eqn, args, is_tangent), None
    is_differentiable = any_inexact(eqn.invars) and any_inexact(eqn.outvars)
    name = eqn.primitive.name
    if name in _SAFE or not is_differentiable or name == "io_callback":
        return internals.bind(eqn, args), None
    program = jax.make_jaxpr(_with_guarded_derivative(eqn))(wins, *args)
    return calls.sealed(wins, args, program), None


def _on_tangents(wins: Any, eqn: Any, args: list[Any], is_tangent: Activity) -> list[Any]:
    name = eqn.primitive.name
    # A backward rule of the user's, such as one that clips, may multiply two cotangents.
    is_linear = sum(is_tangent) == 1
    if name == "mul" and is_linear:
        tangent, coefficient = args if is_tangent[0] else args[::-1]
        if dtype := eqn.params.get("out_dtype"):
            tangent, coefficient = jnp.astype(tangent, dtype), jnp.astype(coefficient, dtype)
        return [guards.scale(wins, tangent, coefficient, "mul")]
    if name == "div" and is_tangent == (True, False):
        return [guards.scale(wins, args[0], args[1], "div")]
    if name == "scatter-mul" and is_linear and is_tangent[0]:
        (coefficient,) = internals.bind(eqn, [lax.full_like(args[0], 1), *args[1:]])
        return [guards.scale(wins, args[0], coefficient, "mul")]
    if name in dependence.PRODUCTS and is_linear:
        # A mask or some counts may be one of the factors.
        dtype = jnp.result_type(args[is_tangent.index(True)])
        args[:2] = (it if is_inexact(jax.typeof(it)) else jnp.astype(it, dtype) for it in args[:2])
        program = jax.make_jaxpr(lambda *it: internals.bind(eqn, it))(*args)
        return [guards.contract(wins, *args, program=program, labels=(*_labels(eqn), ()))]
    if name in ("triangular_solve", "tridiagonal_solve") and is_linear and is_tangent[-1]:
        *matrix, right = args
        program = jax.make_jaxpr(lambda b, *a: internals.bind(eqn, [*a, b]))(right, *matrix)
        axis = -2 if eqn.params.get("left_side", True) else -1
        return [guards.solve(wins, right, matrix, program, axis)]
    if name in _WRITTEN_OUT:
        return guarded(jax.make_jaxpr(_WRITTEN_OUT[name])(*args), args, is_tangent, wins)
    if name == "custom_linear_solve":
        return _linear_solve(wins, eqn, args)
    if name == "custom_jvp_call":
        return guarded(eqn.params["call_jaxpr"], args, is_tangent, wins)
    if name == "custom_lin":
        backward = partial(_backward, eqn.params["num_res"])
        return internals.with_backward(eqn, wins, args, backward)
    return internals.bind(eqn, args)


def _labels(eqn: Any) -> guards.Labels:
    x, y = (list(range(it.aval.ndim)) for it in eqn.invars[:2])
    y = [len(x) + it for it in y]
    if eqn.primitive.name == "ragged_dot_general":
        return tuple(x), tuple(y), tuple(range(-eqn.outvars[0].aval.ndim, 0))
    numbers = eqn.params["dimension_numbers"]
    if eqn.primitive.name == "dot_general":
        (x_summed, y_summed), (x_batch, y_batch) = numbers
        for of_x, of_y in zip([*x_summed, *x_batch], [*y_summed, *y_batch], strict=True):
            y[of_y] = x[of_x]
        out = [*x_batch, *(it for it in x if it not in y), *(it for it in y if it not in x)]
        return tuple(x), tuple(y), tuple(out)
    out = [2 * len(x) + it for it in x]
    if eqn.params["batch_group_count"] == 1:
        out[numbers.out_spec[0]] = x[numbers.lhs_spec[0]]
    if eqn.params["feature_group_count"] == 1:
        y[numbers.rhs_spec[1]] = x[numbers.lhs_spec[1]]
    out[numbers.out_spec[1]] = y[numbers.rhs_spec[0]]
    return tuple(x), tuple(y), tuple(out)


def _linear_solve(wins: Any, eqn: Any, args: list[Any]) -> list[Any]:
    (product, _, solve, transposed_solve), right = internals.linear_solve_parts(eqn, args)
    count = len(right)

    def run(part: Any, wins: Any, vector: list[Any]) -> list[Any]:
        program, given = part
        return guarded(program, [*given, *vector], (False,) * len(given) + (True,) * count, wins)

    def solver(part: Any, wins: Any, _: Any, vector: list[Any]) -> Any:
        results = run(part, wins, vector)
        return results[:count], results[count:]

    backward = partial(solver, transposed_solve, guards.transposed(wins))
    solution, extra = lax.custom_linear_solve(
        partial(run, product, guards.differentiated(wins)),
        right,
        partial(solver, solve, wins),
        None if transposed_solve[0] is None else backward,
        has_aux=True,
    )
    return [*solution, *extra]


def _backward(count: int, bwd: Callable[..., Any], wins: Any, *given: Any) -> Any:
    """The backward rule of a `custom_vjp`, which takes `count` residuals and then cotangents."""
    present = [at for at in range(count, len(given)) if not internals.is_symbolic_zero(given[at])]
    results: list[Any] = []
    trees: list[Any] = []

    def on_arrays(*cotangents: Any) -> list[Any]:
        found = bwd(*internals.as_arrays(replaced(given, present, cotangents)))
        results[:], *trees[:] = jax.tree.flatten(found, internals.is_symbolic_zero)
        return [it for it in results if not internals.is_symbolic_zero(it)]

    args = [given[it] for it in present]
    program = jax.make_jaxpr(on_arrays)(*args)
    found = iter(guarded(program, args, (True,) * len(args), guards.transposed(wins)))
    return trees[0].unflatten([next(found) if guards.is_present(it) else it for it in results])


def zero_tangent(value: Any) -> Any:
    return SymbolicZero(jax.typeof(value).to_tangent_aval())


def _with_guarded_derivative(eqn: Any) -> Any:
    def nonan_guarded(_: Any, *args: Any) -> list[Any]:
        return internals.bind(eqn, args)

    def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
        wins, args = guards.differentiated(primals[0]), list(primals[1:])
        varied = [at for at, it in enumerate(tangents[1:]) if not internals.is_symbolic_zero(it)]

        def jvp(args: list[Any], given: list[Any]) -> Any:
            op = dependence.as_function(eqn, args, varied)
            values, found = jax.jvp(op, [args[it] for it in varied], given)
            return values, [it for it in found if is_inexact(jax.typeof(it))]

        given = [tangents[1 + it] for it in varied]
        program = jax.make_jaxpr(jvp)(args, given)
        is_tangent = (False,) * len(args) + (True,) * len(given)
        results, count = guarded(program, [*args, *given], is_tangent, wins), len(eqn.outvars)
        moves = activity(program.jaxpr, is_tangent)(program.jaxpr.outvars[count:])
        found = iter(it if keep else None for it, keep in zip(results[count:], moves, strict=True))
        each = [next(found) if is_inexact(it.aval) else None for it in eqn.outvars]
        pairs = zip(results[:count], each, strict=True)
        return results[:count], [zero_tangent(x) if it is None else it for x, it in pairs]

    op = jax.custom_jvp(nonan_guarded)
    op.defjvp(rule, symbolic_zeros=True)
    return op
