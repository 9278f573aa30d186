"""Calls of a jaxpr that JAX's transformations must take as one op."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad

from nonan.jax import _internals as internals
from nonan.jax._protect import guards
from nonan.jax._protect.guards import is_present
from nonan.jax._protect.walk import anywhere


def sealed(wins: Any, args: Sequence[Any], program: Any) -> list[Any]:
    """`program(wins, *args)`, whose values do not depend on `wins`.

    JAX drops a `custom_jvp` when it partially evaluates a loop, but leaves one that is in here.
    """
    return list(SEALED.bind(wins, *args, program=program))


def linear(
    wins: Any, values: Sequence[Any], args: Sequence[Any], program: Any, tangents: int
) -> list[Any]:
    """`program(wins, *args)`, the tangents of `values`. The last `tangents` args are tangents.

    It is one op so that its transpose sees the cotangents first. If a value that is not finite has
    one that is not zero, that value matters, and no zero wins.
    """
    return list(LINEAR.bind(wins, *values, *args, program=program, tangents=tangents))


def _forwards(wins: Any, operands: Sequence[Any], tangents: int | None) -> Any:
    """The tangents were made outside the function, where we cannot see."""
    if not tangents:
        return wins
    given = operands[-tangents:]
    # XLA turns a product with the unit tangents of `jacfwd` into a `where`, so their zeros win.
    nan = jax.lax.optimization_barrier(jnp.float32(jnp.nan))
    may_be_flat = anywhere([(it == 0) & (it * nan.astype(it.dtype) != 0) for it in given])
    wins |= jnp.where((wins & guards.IF_FOLDED != 0) & ~may_be_flat, jnp.int32(guards.TANGENT), 0)
    wins &= ~guards.IF_FOLDED
    # One that is not finite may come from a root, so it must get past flat steps.
    is_singular = anywhere([~jnp.isfinite(it) for it in given])
    return jnp.where(is_singular, wins & ~guards.COEFFICIENT, wins)


def _run(wins: Any, *operands: Any, program: Any, tangents: Any = None) -> Any:
    """The program takes the last of the operands."""
    wins = _forwards(wins, operands, tangents)
    return core.jaxpr_as_fun(program)(wins, *operands[len(operands) + 1 - len(program.in_avals) :])


def _types(*_: Any, program: Any, tangents: Any = None) -> Any:
    return program.out_avals, program.effects


def _jvp(
    primals: Sequence[Any], moves: Sequence[Any], *, program: Any, tangents: Any = None
) -> Any:
    primals = _forwards(primals[0], primals, tangents), *primals[1:]
    skipped = len(primals) - len(program.in_avals)
    args, given = (it[:1] + it[1 + skipped :] for it in (primals, tuple(moves)))
    return internals.jvp(program, args, given)


def _transpose(cotangents: Sequence[Any], wins: Any, *operands: Any, program: Any, **_: Any) -> Any:
    values, args = operands[: len(cotangents)], operands[len(cotangents) :]
    pairs = zip(values, cotangents, strict=True)
    matters = anywhere([~jnp.isfinite(x) & (it != 0) for x, it in pairs if is_present(it)])
    wins = jnp.where(matters, wins & ~guards.BACK, wins) & ~guards.IF_FOLDED
    found = internals.transpose(program, [wins, *args], cotangents)
    return [None] * (1 + len(values)) + found[1:]


def _mapped(axis: Any, program: Any, args: Sequence[Any], axes: Sequence[Any]) -> Any:
    options = {"axis_size": axis.size, "axis_name": axis.name, "spmd_axis_name": axis.spmd_name}
    return jax.make_jaxpr(jax.vmap(core.jaxpr_as_fun(program), tuple(axes), **options))(*args)


def _is_unmapped(axis: Any, program: Any, axes: Sequence[Any]) -> bool:
    names = {getattr(it, "name", None) for it in program.effects}
    return all(it is None for it in axes) and axis.name not in names


def _sealed_batch(axis: Any, args: Sequence[Any], axes: Sequence[Any], *, program: Any) -> Any:
    count = len(program.out_avals)
    if _is_unmapped(axis, program, axes[1:]):
        # Every example shares the op, so a zero wins only if it may in all of them.
        wins = args[0] if axes[0] is None else args[0].min(axes[0])
        return sealed(wins, args[1:], program), [None] * count
    return sealed(args[0], args[1:], _mapped(axis, program, args, axes)), [0] * count


def _linear_batch(
    axis: Any, args: Sequence[Any], axes: Sequence[Any], *, program: Any, tangents: int
) -> Any:
    count = len(program.out_avals)
    wins, values, given = args[0], args[1 : 1 + count], args[1 + count :]
    if _is_unmapped(axis, program, axes):
        return linear(wins, values, given, program, tangents), [None] * count
    values = [guards.leading(x, it, axis.size) for x, it in zip(values, axes[1:], strict=False)]
    program = _mapped(axis, program, [wins, *given], [axes[0], *axes[1 + count :]])
    return linear(wins, values, given, program, tangents), [0] * count


SEALED = guards.primitive("nonan_sealed", _run, multiple_results=True)
LINEAR = guards.primitive("nonan_linear", _run, multiple_results=True)
for _call in SEALED, LINEAR:
    _call.def_effectful_abstract_eval(_types)
    ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[LINEAR] = _transpose
internals.named_batchers[SEALED] = _sealed_batch
internals.named_batchers[LINEAR] = _linear_batch
