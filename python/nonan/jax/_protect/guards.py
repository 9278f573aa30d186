"""Products in which a zero wins, as primitives that transpose into themselves.

Each takes `wins`, an integer whose bits say which zeros win. They depend on the data, since a NaN
that matters must stay, and on the direction, since a root's infinite slope meets different zeros
on its way forwards and on its way back.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from nonan.jax import _internals as internals
from nonan.jax._protect.walk import branch, promoting

#: A zero tangent wins over its coefficient, and a zero coefficient over its tangent.
TANGENT, COEFFICIENT = 1, 2
#: The same, once the product has been transposed.
BACK_TANGENT, BACK_COEFFICIENT = 4, 8
#: Every zero wins in the derivatives of the product.
HIGHER = 16
#: The product is part of the loss's derivative, and not of that of an auxiliary result.
OF_LOSS = 32
#: Going forwards, a zero tangent wins if the compiler lets it win in JAX's own derivative.
IF_FOLDED = 64
BOTH, BACK = TANGENT | COEFFICIENT, BACK_TANGENT | BACK_COEFFICIENT

#: The marks of singular elements: those that reach no result, only auxiliary ones, or the loss.
DEAD, AUXILIARY, LIVE = 1, 2, 3

#: Names for the axes of two operands and their product. Axes that line up have the same name.
Labels = tuple[tuple[Hashable, ...], ...]


def differentiated(wins: Any) -> Any:
    return (wins & HIGHER) // HIGHER * (BOTH | BACK | HIGHER)


def transposed(wins: Any) -> Any:
    return (wins & BACK) >> 2 | differentiated(wins) & ~BOTH


def _has(wins: Any, bits: int) -> Any:
    return wins & bits == bits


def primitive(name: str, function: Callable[..., Any], *, multiple_results: bool = False) -> Any:
    """A primitive that runs as the function does."""
    made, function = core.Primitive(name), promoting()(function)
    made.multiple_results = multiple_results
    made.def_impl(function)
    internals.lowers_its_program(made)
    mlir.register_lowering(made, mlir.lower_fun(function, multiple_results=multiple_results))
    return made


def leading(array: Any, axis: int | None, size: int) -> Any:
    """With the mapped axis first, whether or not it had one."""
    return lax.broadcast(array, (size,)) if axis is None else jnp.moveaxis(array, axis, 0)


def _per_example(wins: Any, ndim: int) -> Any:
    """Under `vmap`, `wins` has the leading axes of the tangent."""
    return lax.expand_dims(wins, range(jnp.ndim(wins), ndim))


def _sum(terms: Sequence[Any], like: Any) -> Any:
    return sum(terms[1:], terms[0]) if terms else ad.Zero(jax.typeof(like).to_tangent_aval())


def is_present(tangent: Any) -> bool:
    return not internals.is_symbolic_zero(tangent)


def _size(args: Sequence[Any], axes: Sequence[int | None]) -> int:
    return next(int(x.shape[axis]) for x, axis in zip(args, axes, strict=True) if axis is not None)


# Element by element.


def scale(wins: Any, tangent: Any, coefficient: Any, kind: str) -> Any:
    """A tangent times a coefficient, if `kind` is "mul", or over it, if "div".

    Otherwise the coefficient is a mask: for "cut" of the elements to set to 0, for "tie" of those
    to set to 0 if they are infinite, and for "root" of those to multiply by infinity, so that a
    zero among them no longer wins.
    """
    pair = internals.varying_as([tangent, coefficient], [tangent, coefficient])
    return SCALE.bind(wins, *jnp.broadcast_arrays(*pair), kind=kind, is_pending=False)


def pending(tangent: Any, coefficient: Any, kind: str) -> Any:
    """A `scale` whose `wins` is yet to be filled in. The coefficient of a "gate" is marks."""
    return SCALE.bind(jnp.int32(0), tangent, coefficient, kind=kind, is_pending=True)


def _scale(wins: Any, tangent: Any, coefficient: Any, *, kind: str, is_pending: bool) -> Any:
    wins = _per_example(wins, jnp.ndim(tangent))
    if is_pending or kind == "gate":
        return tangent
    if kind == "root":
        return jnp.where(coefficient & _has(wins, TANGENT), tangent * jnp.inf, tangent)
    if kind == "cut":
        return jnp.where(coefficient & _has(wins, TANGENT), 0, tangent)
    if kind == "tie":
        return jnp.where(coefficient & jnp.isinf(tangent) & _has(wins, BOTH), 0, tangent)
    if kind == "div":
        plain, vanishes = lax.div(tangent, coefficient), jnp.isinf(coefficient)
    else:
        plain, vanishes = lax.mul(tangent, coefficient), coefficient == 0
    zero = (tangent == 0) & _has(wins, TANGENT) | vanishes & _has(wins, COEFFICIENT)
    return jnp.where(zero, 0, plain)


def _scale_type(wins: Any, tangent: Any, coefficient: Any, **_: Any) -> Any:
    sharded = coefficient if any(coefficient.sharding.spec) else tangent
    return tangent.update(
        weak_type=tangent.weak_type and coefficient.weak_type, sharding=sharded.sharding
    )


def _scale_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    (wins, x, y), (_, dx, dy), kind = primals, tangents, params["kind"]
    value, wins = SCALE.bind(*primals, **params), differentiated(wins)
    if kind == "tie":
        kind, y = "cut", y & jnp.isinf(x)
    if kind == "root":
        return value, dx
    terms = [scale(wins, dx, y, kind)] if is_present(dx) else []
    if is_present(dy) and kind == "mul":
        terms.append(scale(wins, dy, x, "mul"))
    elif is_present(dy):
        terms.append(-scale(wins, scale(wins, dy, value, "mul"), y, "div"))
    return value, _sum(terms, value)


def _scale_transpose(cotangent: Any, wins: Any, tangent: Any, other: Any, **params: Any) -> Any:
    if not is_present(cotangent):
        return [None] * 3
    found = SCALE.bind(transposed(wins), cotangent, other, **params)
    return [None, internals.sharded_as(found, internals.cotangent_type(tangent.aval)), None]


def _scale_batch(args: Sequence[Any], axes: Sequence[int | None], **params: Any) -> Any:
    moved = map(partial(leading, size=_size(args, axes)), args, axes)
    return SCALE.bind(*moved, **params), 0


SCALE = primitive("nonan_scale", _scale)
SCALE.def_abstract_eval(_scale_type)
ad.primitive_jvps[SCALE] = _scale_jvp
ad.primitive_transposes[SCALE] = _scale_transpose
batching.primitive_batchers[SCALE] = _scale_batch


# Matrix products and convolutions.


def _contract(wins: Any, x: Any, y: Any, *rest: Any, program: Any, labels: Labels) -> Any:
    """The bilinear `program`, with a zero winning in each term.

    Nearly always a NaN meets only zeros, as in a masked row, and then it is enough to zero it.
    Otherwise one more product tells which elements have a term in which it meets another number.
    """
    # One operand has all the axes of `wins`.
    holder = int(labels[0][: jnp.ndim(wins)] != labels[3])
    guarded = _has(wins, BOTH)

    def product(x: Any, y: Any) -> Any:
        return core.jaxpr_as_fun(program)(x, y, *rest)[0]

    def spoiled() -> Any:
        # Any sum of products of two small numbers is less than one of a small and a large.
        types = (jnp.finfo(it.dtype) for it in (x, y, *program.out_avals))
        narrowest = min(types, key=lambda it: float(it.max))
        small, large = float(narrowest.tiny) ** 0.5, float(narrowest.max) / 2

        def sizes(at: int, array: Any) -> Any:
            may_win = _per_example(guarded, array.ndim) if at == holder else True
            finite = jnp.where((array == 0) & may_win, 0, small)
            other = jnp.where(may_win, large, jnp.nan)
            return jnp.where(jnp.isfinite(array), finite, other).astype(array.dtype)

        return ~(abs(product(sizes(0, x), sizes(1, y))) < small * large / 2)

    def careful() -> Any:
        meet = partial(_meet, labels=labels)
        spoils = meet(~jnp.isfinite(x), y != 0) | meet(x != 0, ~jnp.isfinite(y)) | ~guarded.all()
        nothing = ad.Zero(program.out_avals[0])
        # In separate branches, the three products can share their buffers.
        mask = branch(spoils, spoiled, lambda: ad.instantiate_zeros(nothing) != 0)
        zeroed = product(jnp.where(jnp.isfinite(x), x, 0), jnp.where(jnp.isfinite(y), y, 0))
        return branch(spoils, lambda: jnp.where(mask, product(x, y), zeroed), lambda: zeroed)

    # A sum is finite only if its terms are.
    is_clean = jnp.isfinite(_total(x)) & jnp.isfinite(_total(y))
    return branch(is_clean | ~jnp.any(guarded), lambda: product(x, y), careful)


def _total(array: Any) -> Any:
    return jnp.sum(array, dtype=jnp.promote_types(array.dtype, jnp.float32))


def _meet(x: Any, y: Any, labels: Labels) -> Any:
    """Whether a term of the product may pair a true element of `x` with one of `y`."""
    shared = [it for it in labels[0] if it in labels[1]]

    def along_shared(mask: Any, names: Sequence[Hashable]) -> Any:
        kept = [it for it in names if it in shared]
        others = [at for at, it in enumerate(names) if it not in shared]
        return jnp.any(mask, others).transpose([kept.index(it) for it in shared])

    return jnp.any(along_shared(x, labels[0]) & along_shared(y, labels[1]))


def contract(wins: Any, x: Any, y: Any, *rest: Any, program: Any, labels: Labels) -> Any:
    """`labels` has those of `x`, `y`, the product and `wins`. Any other operands are integers."""
    return CONTRACT.bind(wins, x, y, *rest, program=program, labels=labels)


def _contract_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    (wins, x, y, *rest), (dx, dy) = primals, tangents[1:3]
    value, wins = contract(*primals, **params), differentiated(wins)
    pairs = [it for it in [(dx, y), (x, dy)] if all(map(is_present, it))]
    return value, _sum([contract(wins, *it, *rest, **params) for it in pairs], value)


def _contract_transpose(cotangent: Any, wins: Any, *args: Any, program: Any, labels: Labels) -> Any:
    found: list[Any] = [None] * (1 + len(args))
    if not is_present(cotangent):
        return found
    at = int(ad.is_undefined_primal(args[1]))

    def backward(cotangent: Any, other: Any, *rest: Any) -> Any:
        pair = (other, args[1]) if at else (args[0], other)
        return internals.transpose(program, [*pair, *rest], [cotangent])[at]

    given = cotangent, args[1 - at], *args[2:]
    labels = labels[2], labels[1 - at], labels[at], labels[3]
    reverse = jax.make_jaxpr(backward)(*given)
    found[1 + at] = contract(transposed(wins), *given, program=reverse, labels=labels)
    return found


def _contract_batch(
    args: Sequence[Any], axes: Sequence[int | None], *, program: Any, labels: Labels
) -> Any:
    size, name = _size(args, axes), object()
    mapped = [it is not None for it in axes]
    # The operand that has the axes of `wins` gets the new one too.
    holder = 1 if labels[0][: len(labels[3])] == labels[3] else 2
    if not labels[3] and mapped[2]:
        holder = 2
    if mapped[0] or labels[3]:
        mapped[0] = mapped[holder] = True
    wins, *operands = (
        leading(it, axis, size) if is_mapped else it
        for it, axis, is_mapped in zip(args, axes, mapped, strict=True)
    )
    in_axes = [0 if it else None for it in mapped[1:]]
    program = jax.make_jaxpr(jax.vmap(core.jaxpr_as_fun(program), in_axes))(*operands)
    grows = mapped[1], mapped[2], True, mapped[0]
    labels = tuple((name,) * more + it for it, more in zip(labels, grows, strict=True))
    return contract(wins, *operands, program=program, labels=labels), 0


CONTRACT = primitive("nonan_contract", _contract)
CONTRACT.def_abstract_eval(lambda *_, program, labels: program.out_avals[0])
ad.primitive_jvps[CONTRACT] = _contract_jvp
ad.primitive_transposes[CONTRACT] = _contract_transpose
batching.primitive_batchers[CONTRACT] = _contract_batch


# Linear systems.


def solve(wins: Any, right: Any, matrix: Sequence[Any], program: Any, axis: int) -> Any:
    """`program(right, *matrix)`, in which a right side of zeros along `axis` has that solution."""
    return SOLVE.bind(wins, right, *matrix, program=program, axis=axis)


def _is_zero(wins: Any, right: Any, axis: int) -> Any:
    allowed = _per_example(_has(wins, TANGENT), jnp.ndim(right))
    return jnp.all(right == 0, axis, keepdims=True) & allowed


def _solve(wins: Any, right: Any, *matrix: Any, program: Any, axis: int) -> Any:
    (plain,) = core.jaxpr_as_fun(program)(right, *matrix)
    return jnp.where(_is_zero(wins, right, axis), 0, plain)


def _solve_jvp(primals: Sequence[Any], tangents: Sequence[Any], *, program: Any, axis: int) -> Any:
    (wins, right, *matrix), (_, d_right, *d_matrix) = primals, tangents
    value, wins = solve(wins, right, matrix, program, axis), differentiated(wins)
    terms = [solve(wins, d_right, matrix, program, axis)] if is_present(d_right) else []
    if any(map(is_present, d_matrix)):
        # Where the right side is zero the matrix has no effect, so a harmless one stands in.
        idle = jnp.all(_is_zero(wins, right, axis), (-2, -1))
        matrix = [_harmless(it, idle) for it in matrix]
        solver = partial(core.jaxpr_as_fun(program), right)
        given = map(ad.instantiate_zeros, d_matrix)
        moves = [jnp.where(_per_example(idle, it.ndim), 0, it) for it in given]
        terms += jax.jvp(solver, matrix, moves)[1]
    return value, _sum(terms, value)


def _harmless(matrix: Any, idle: Any) -> Any:
    return jnp.where(_per_example(idle, matrix.ndim) & ~jnp.isfinite(matrix), 1, matrix)


def _solve_transpose(
    cotangent: Any, wins: Any, right: Any, *matrix: Any, program: Any, axis: int
) -> Any:
    def backward(cotangent: Any, *matrix: Any) -> Any:
        return internals.transpose(program, [right, *matrix], [cotangent])[0]

    found = None
    if is_present(cotangent):
        reverse = jax.make_jaxpr(backward)(cotangent, *matrix)
        found = solve(transposed(wins), cotangent, matrix, reverse, axis)
    return [None, found, *[None] * len(matrix)]


def _solve_batch(
    args: Sequence[Any], axes: Sequence[int | None], *, program: Any, axis: int
) -> Any:
    wins, right, *matrix = map(partial(leading, size=_size(args, axes)), args, axes)
    program = jax.make_jaxpr(jax.vmap(core.jaxpr_as_fun(program)))(right, *matrix)
    return solve(wins, right, matrix, program, axis), 0


SOLVE = primitive("nonan_solve", _solve)
SOLVE.def_abstract_eval(lambda *_, program, axis: program.out_avals[0])
ad.primitive_jvps[SOLVE] = _solve_jvp
ad.primitive_transposes[SOLVE] = _solve_transpose
batching.primitive_batchers[SOLVE] = _solve_batch
