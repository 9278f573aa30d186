"""Which elements of an op's results depend on which elements of its operands.

The answer is a linear map with no negative coefficients, so nothing cancels in it, and its
transpose answers the same question backwards. A slope that happens to be zero is still a
dependence. What is not known is taken to depend on everything.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from nonan.jax import _internals as internals
from nonan.jax._protect import guards, walk
from nonan.jax._protect.walk import CUSTOM, bodies, compiled, equations, is_inexact, replaced


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Ops that only move or add elements.
MOVES = _names("""
    all_gather all_gather_invariant all_to_all broadcast_in_dim concatenate copy cumsum device_put
    dynamic_slice dynamic_update_slice gather name optimization_barrier pad pbroadcast ppermute psum
    psum_invariant pvary reduce_scatter reduce_sum reduce_window_sum reshape reshard rev scatter
    scatter-add select_n sharding_constraint slice split squeeze stack tile transpose unstack
    layout_constraint relayout with_memory_space_constraint xla_metadata_value
""")
#: Ops that choose elements by their values.
_CHOOSES = _names("""
    approx_top_k clamp cummax cummin reduce_max reduce_min reduce_window_max reduce_window_min
    scatter-max scatter-min sort top_k
""")
_SHARES_TIES = _names("reduce_max reduce_min scatter-max scatter-min")
FLAT = _names("ceil floor round stop_gradient")
_ELEMENTWISE = _names("""
    abs acos acosh add add_any asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt complex conj
    convert_element_type cos cosh digamma div erf erf_inv erfc exp exp2 expm1 igamma igammac imag
    integer_pow lgamma log log1p logistic max min mul neg nonan_scale polygamma pow real
    reduce_precision regularized_incomplete_beta rem rsqrt sign sin sinh sqrt square stage sub tan
    tanh acospi asinpi atan2pi atanpi cospi exp2m1 fma fmuladd log2 log2p1 nextafter
    one_minus_square polynomial sinpi tanpi
""")
#: Ops that are bilinear in their first two operands.
PRODUCTS = _names("conv_general_dilated dot_general ragged_dot_general")
#: Ops on stacks of matrices.
_MATRICES = _names("cholesky eig eigh lu qr svd triangular_solve")
_LIKE_A_SUM = {"reduce_prod": jnp.sum, "cumprod": lax.cumsum, "cumlogsumexp": lax.cumsum}
_KNOWN = _names("""
    all_gather_reduced bitcast_convert_type custom_lin custom_linear_solve fft preduced
    ragged_all_to_all random_gamma reduce reduce_window reduced_vary_cast reduced_vary_cast_p
    scatter-mul scatter-sub select_and_gather_add select_and_scatter_add tridiagonal_solve
    unreduced_psum unreduced_reduce_scatter vary_unreduced_cast vary_unreduced_cast_p
""").union(MOVES, _CHOOSES, FLAT, _ELEMENTWISE, PRODUCTS, _MATRICES, _LIKE_A_SUM, CUSTOM)


@dataclass(frozen=True)
class Operand:
    value: Any
    #: Not zero at the elements whose dependents are sought. It is `None` if there are none.
    signal: Any
    #: Where a zero in this operand keeps the other factor of a product from the result.
    discards: Any = True
    #: Where it is a constant, which takes a tie of `maximum` or `minimum` for itself.
    is_constant: Any = False
    #: Where it leaves such a tie to the constant.
    yields: Any = True


class Traced(NamedTuple):
    """A value with its signals, each of which is `None` if it would be zero throughout."""

    value: Any
    #: That an input can move it, and that its zeros discard nothing.
    moves: Any = None
    is_flat: Any = None
    #: A linear function of the state, whose transpose tells what reaches the result.
    shadow: Any = None
    #: That it jumps at this point, that it follows a patch, and that it follows a kink or a pole.
    jumps: Any = None
    patches: Any = None
    kinks: Any = None
    #: That it follows a live element which has met a jump or a patch.
    has_met: Any = None


def blank(like: Any, *, of_integers: bool = False) -> Any:
    """No signal, for a value that can have one."""
    dtype = getattr(jax.typeof(like), "dtype", object)
    kinds = (jnp.number, jnp.bool_) if of_integers else (jnp.inexact,)
    is_number = any(jnp.issubdtype(dtype, it) for it in kinds)
    return lax.full_like(like, 0, jnp.float32) if is_number else None


def is_zero(signal: Any) -> Any:
    return True if signal is None else signal == 0


def plus(first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else first + second


def is_opaque(eqn: Any) -> bool:
    """A kernel, a callback, or any op that is new to us. It may hide a product or a root."""
    name = eqn.primitive.name
    if name in _KNOWN or name.startswith("nonan_") or bodies(eqn):
        return False
    return walk.any_inexact(eqn.invars) and walk.any_inexact(eqn.outvars)


def is_elementwise(eqn: Any) -> bool:
    if eqn.primitive.name not in CUSTOM:
        return eqn.primitive.name in _ELEMENTWISE
    shape = eqn.outvars[0].aval.shape

    def keeps_places(inner: Any) -> bool:
        name = inner.primitive.name
        if name == "broadcast_in_dim":
            return bool(inner.invars[0].aval.shape in ((), shape))
        is_call = name == "jit" or name in CUSTOM
        is_test = name in _names("and eq ge gt is_finite le lt ne not or select_n xor")
        return is_call or is_test or name in _ELEMENTWISE or name in FLAT

    is_alike = all(it.aval.shape in ((), shape) for it in eqn.invars) and len(eqn.outvars) == 1
    return is_alike and all(map(keeps_places, equations(eqn.params["call_jaxpr"].jaxpr)))


def spread(eqn: Any, operands: Sequence[Operand], results: Sequence[Any]) -> list[Any]:
    """The signal of each result, given those of the operands."""
    name, found = eqn.primitive.name, list(map(blank, results))
    signals = [it.signal for it in operands if it.signal is not None]
    if not signals or name in FLAT or all(it is None for it in found):
        return found
    if name in MOVES or name in _CHOOSES:
        reached = _by_derivative(eqn, operands)
    elif is_elementwise(eqn):
        each = enumerate(operands)
        passed = (
            jnp.where(_passes(eqn, operands, at, results[0]), it.signal, 0)
            for at, it in each
            if it.signal is not None
        )
        reached = [sum(passed)]
    elif name in PRODUCTS or eqn.primitive is guards.CONTRACT:
        reached = [_through_product(eqn, operands, 0 if name in PRODUCTS else 1)]
    elif name in _LIKE_A_SUM:
        where = {"axis": eqn.params["axes"]} if "axes" in eqn.params else eqn.params
        reached = [_LIKE_A_SUM[name](signals[0], **where)]
    else:
        kept = signals[0].ndim - 2 if name in _MATRICES else 0
        total = sum(it.sum(range(kept, it.ndim)) for it in signals)
        reached = [lax.expand_dims(total, range(kept, jnp.ndim(it))) for it in results]
    pairs = zip(found, reached, strict=True)
    return [None if zeros is None else _saturated(zeros + it) for zeros, it in pairs]


def _passes(eqn: Any, operands: Sequence[Operand], at: int, result: Any) -> Any:
    """Where the result of an element-wise op depends on one of its operands."""
    name, this = eqn.primitive.name, operands[at]
    if eqn.primitive is guards.SCALE:
        name, operands, at = eqn.params["kind"], operands[1:], at - 1
    if name == "cut":
        return ~operands[1].value
    if name == "mul" or (name == "div" and at == 1):
        return _is_kept_by(operands[1 - at])
    if name == "pow" and at == 1:
        return _is_kept_by(operands[0]) | (jnp.real(this.value) <= 0)
    if name in ("max", "min"):
        other = operands[1 - at]
        loses = (jnp.less if name == "max" else jnp.greater)(this.value, other.value)
        return ~(loses | jnp.equal(this.value, other.value) & other.is_constant & this.yields)
    if name == "custom_jvp_call" and at >= eqn.params["num_consts"]:
        return _passes_custom(eqn, operands, at)
    return name != "sign" or jnp.iscomplexobj(result) or result == 0


def _passes_custom(eqn: Any, operands: Sequence[Operand], at: int) -> Any:
    """By its body, as for `relu`, or by its own rule, as for a straight-through estimator."""
    values = [it.value for it in operands]
    given = [
        replace(it, signal=blank(it.value) + 1 if place == at else None)
        for place, it in enumerate(operands)
    ]
    (by_body,) = _through_body(eqn.params["call_jaxpr"], given)
    # If the body ignores the operand, as a term of a series may, even a zero slope depends on it.
    step = jnp.nan if by_body.signal is None else 1
    op, x = as_function(eqn, values, [at]), values[at]
    _, (slope,) = jax.jvp(op, [x], [lax.full_like(x, step)])
    return slope != 0 if by_body.signal is None else (slope != 0) | (by_body.signal != 0)


def _through_body(closed: Any, given: Sequence[Operand]) -> list[Operand]:
    """For a body that is element-wise. Its own zeros discard nothing: `sinc` has an `x * 0`."""

    def step(eqn: Any, operands: list[Operand], *_: Any) -> Any:
        if inner := bodies(eqn):
            return _through_body(inner[0], operands), None
        results = internals.bind(eqn, [it.value for it in operands])
        is_constant = all(it.is_constant is True for it in operands)
        signals = (None if is_constant else it for it in spread(eqn, operands, results))
        yields = reduce(operator.and_, (it.yields for it in operands), True)
        pairs = zip(results, signals, strict=True)
        return [Operand(*it, False, is_constant, yields) for it in pairs], None

    each = walk.Walk(step, lambda it: Operand(it, None, False, True), is_one_step=lambda _: True)
    return each.run(closed, given, (False,) * len(given))[0]


def _is_kept_by(factor: Operand) -> Any:
    return ~(jnp.equal(factor.value, 0) & factor.discards)


def _cast(signal: Any, like: Any) -> Any:
    return jnp.astype(signal, jnp.result_type(like))


def _as_signal(array: Any) -> Any:
    return jnp.real(array).astype(jnp.float32) if is_inexact(jax.typeof(array)) else None


def _through_product(eqn: Any, operands: Sequence[Operand], at: int) -> Any:
    x, y = operands[at : at + 2]
    op = as_function(eqn, [it.value for it in operands], [at, at + 1])

    def product(*pair: Any) -> Any:
        return _as_signal(op(_cast(pair[0], x.value), _cast(pair[1], y.value))[0])

    terms = [] if x.signal is None else [product(x.signal, _is_kept_by(y))]
    return sum(terms if y.signal is None else [*terms, product(_is_kept_by(x), y.signal)])


def overlap(eqn: Any, given: Sequence[Traced], masks: Sequence[Any]) -> Any:
    """Where a product has a term with a chosen element of each of its two factors."""
    if eqn.primitive.name not in PRODUCTS:
        return masks[0] & masks[1]
    values = [it.value for it in given]
    return as_function(eqn, values, [0, 1])(*map(_cast, masks, values))[0] != 0


def _by_derivative(eqn: Any, operands: Sequence[Operand]) -> list[Any]:
    signals = [None if it.signal is None else _cast(it.signal, it.value) for it in operands]
    values, name = [it.value for it in operands], eqn.primitive.name
    if name.endswith(("max", "min")):
        # A NaN is chosen, but JAX's derivative compares it, finds no winner, and divides by zero.
        winner = jnp.inf if name.endswith("max") else -jnp.inf
        values = [
            jnp.where(jnp.isnan(it), winner, it) if is_inexact(jax.typeof(it)) else it
            for it in values
        ]
    if name not in _CHOOSES or name in _SHARES_TIES or all(it.yields is True for it in operands):
        return list(map(_as_signal, tangents(eqn, values, signals)))
    # JAX gives a tie to one side, but an element that does not yield may leave it either way.
    ways = (
        [_nudged(x, it, way) for x, it in zip(values, operands, strict=True)] for way in (1, -1)
    )
    up, down = (map(_as_signal, tangents(eqn, it, signals)) for it in ways)
    return [x if x is None else x + y for x, y in zip(up, down, strict=True)]


def _nudged(value: Any, operand: Operand, way: int) -> Any:
    if not jnp.issubdtype(jnp.result_type(value), jnp.floating):
        return value
    limits = jnp.finfo(jnp.result_type(value))
    moved = value + way * jnp.maximum(abs(value) * limits.eps, limits.tiny)
    return jnp.where(operand.yields | ~jnp.isfinite(value), value, moved)


def as_function(eqn: Any, values: Sequence[Any], varied: Sequence[int]) -> Callable[..., Any]:
    """An op as a function of some of its operands."""

    def op(*given: Any) -> list[Any]:
        return internals.bind(eqn, replaced(values, varied, given))

    return op


def tangents(eqn: Any, values: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    """JAX's own tangents of an op's results. An operand whose tangent is `None` is held fixed."""
    varied = [at for at, it in enumerate(given) if it is not None]
    op = as_function(eqn, values, varied)
    return list(jax.jvp(op, [values[it] for it in varied], [given[it] for it in varied])[1])


@compiled
def _flag(signal: Any) -> Any:
    return (signal != 0).astype(signal.dtype)


# A count of paths would overflow in a deep program, in either direction.
_saturated = jax.custom_vjp(_flag)
_saturated.defvjp(lambda it: (_flag(it), None), lambda _, it: (_flag(it),))
