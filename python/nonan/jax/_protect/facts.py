"""What can be told of a jaxpr's values without running it.

Most divisors and operands of `log` cannot be zero, as `x * x + eps` and `sum(exp(x))` cannot, and
then nothing need watch them. And only the way in which an operand was made tells a norm from
another root of something flat, such as `(x ** 3) ** (1 / 3)`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from nonan.jax import _internals as internals
from nonan.jax._protect import dependence, walk

_POSITIVE = 1e-300
#: Larger constants are not read.
_SMALL = 1024


@dataclass(frozen=True, eq=False)
class Fact:
    """It holds for each element that is not NaN. Equal expressions share one object."""

    low: float = -inf
    high: float = inf
    #: Near a zero, the value is at most a multiple of this power of the distance from it.
    order: float = 1
    #: Whether it does not depend on a differentiated argument, or is piecewise linear in them.
    is_constant: bool = False
    is_linear: bool = False
    #: Whether it is a weighted sum of squares.
    is_quadratic: bool = False
    #: For a product, its factors, whatever their layout.
    factors: tuple["Fact", ...] = ()

    def is_norm_under(self, exponent: float) -> bool:
        is_even = self.low >= 0 and self.order * exponent > 1 - 1e-6
        return is_even or (self.is_quadratic and exponent >= 0.5)


def _constant(fact: Fact) -> Fact:
    return Fact(fact.low, fact.high, inf, True, True, fact.high >= 0)


def _of_value(value: Any, aval: Any) -> Fact:
    is_real = isinstance(aval, jax.core.ShapedArray) and any(
        jnp.issubdtype(aval.dtype, it) for it in (jnp.floating, jnp.integer)
    )
    if not is_real or isinstance(value, jax.core.Tracer) or aval.size > _SMALL:
        return _settled(_constant(Fact()), aval, False)
    numbers = np.asarray(value).astype(aval.dtype).astype(float)
    numbers = numbers[~np.isnan(numbers)]
    return _constant(Fact(float(numbers.min(initial=inf)), float(numbers.max(initial=-inf))))


def _either(*facts: Fact) -> Fact:
    return Fact(
        min(it.low for it in facts),
        max(it.high for it in facts),
        min(it.order for it in facts),
        all(it.is_constant for it in facts),
        all(it.is_linear for it in facts),
        all(it.is_quadratic or it.low > it.high for it in facts),
    )


def _bounded(op: Callable[[Any, Any], Any], x: Fact, y: Fact) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        corners = op(np.array([[x.low], [x.high]]), np.array([y.low, y.high]))
    corners = np.where(np.isnan(corners), 0, corners)
    return {"low": float(corners.min()), "high": float(corners.max())}


def _add(x: Fact, y: Fact) -> Fact:
    both = _either(x, y)
    return replace(both, **_bounded(operator.add, x, y), order=both.order if both.low >= 0 else 1)


def _negated(x: Fact) -> Fact:
    return Fact(-x.high, -x.low, x.order, x.is_constant, x.is_linear)


def _total(x: Fact) -> Fact:
    """Of some of its elements."""
    return _either(x, Fact(0, inf, inf, True, True, True) if x.low >= 0 else _add(x, _ANY_NUMBER))


def _multiply(x: Fact, y: Fact) -> Fact:
    factors = (x.factors or (x,)) + (y.factors or (y,))
    moving = [it for it in factors if not it.is_constant]
    weights = [it for it in moving if not it.is_quadratic and moving.count(it) != 2]
    is_quadratic = len(weights) < len(moving) and all(it.high >= 0 for it in factors)
    return Fact(
        **_bounded(operator.mul, x, y),
        order=min(x.order, y.order),
        is_linear=len(moving) == 1 and x.is_linear and y.is_linear,
        is_quadratic=is_quadratic and all(it.is_linear or it.order >= 2 for it in weights),
        # A long product would cost quadratic time, and is no norm that anyone writes.
        factors=factors if len(factors) < 8 else (),
    )


def _power(x: Fact, low: float, high: float) -> Fact:
    """For an exponent between two bounds."""
    is_whole = low == high and low % 1 == 0
    is_even = is_whole and low % 2 == 0
    if is_whole and low == 1:
        return x
    if x.low < 0 and not is_even:
        order = inf if high < 0 else x.order * low if is_whole and low else 1
        return Fact(order=order, is_constant=x.is_constant, is_linear=x.is_constant)
    sizes = Fact(max(x.low, -x.high, 0), max(x.high, -x.low))
    return Fact(
        **_bounded(operator.pow, sizes, Fact(low, high)),
        order=x.order * low if low > 0 else inf if high < 0 else 1,
        is_constant=x.is_constant,
        is_linear=x.is_constant,
        is_quadratic=is_even and low > 0,
    )


def _extreme(choose: Callable[[Any, Any], Any], x: Fact, y: Fact) -> Fact:
    # The slopes of a tie may cancel, as in `maximum(x, -x)`.
    is_linear = x.is_linear and y.is_linear and (x.is_constant or y.is_constant)
    return replace(_either(x, y), **_bounded(choose, x, y), is_linear=is_linear)


_ANY_NUMBER = _constant(Fact())
_RULES: dict[str, Callable[..., Fact]] = {
    "abs": lambda x: Fact(max(x.low, -x.high, 0), inf, x.order, is_quadratic=x.is_quadratic),
    "add": _add,
    "add_any": _add,
    "clamp": lambda low, x, high: _extreme(np.minimum, _extreme(np.maximum, x, low), high),
    "div": lambda x, y: _multiply(x, _power(y, -1, -1)),
    "exp": lambda _: Fact(_POSITIVE),
    "exp2": lambda _: Fact(_POSITIVE),
    "log1p": lambda x: Fact(math.log1p(x.low) if x.low > -1 else -inf, order=x.order),
    "logistic": lambda _: Fact(_POSITIVE, 1),
    "max": lambda x, y: _extreme(np.maximum, x, y),
    "min": lambda x, y: _extreme(np.minimum, x, y),
    "mul": lambda x, y: _power(x, 2, 2) if x is y else _multiply(x, y),
    "neg": _negated,
    "pow": lambda x, y: _power(x, y.low, y.high),
    "real": lambda x: Fact(is_linear=x.is_linear, is_quadratic=x.is_quadratic),
    "reduce_max": lambda x: replace(_either(x), is_linear=False),
    "reduce_min": lambda x: replace(_either(x), is_linear=False),
    "rsqrt": lambda x: _power(x, -0.5, -0.5),
    "scatter-add": lambda x, _, updates: _add(x, _total(updates)),
    "sqrt": lambda x: _power(x, 0.5, 0.5),
    "square": lambda x: _power(x, 2, 2),
    "sub": lambda x, y: _add(x, _negated(y)),
    "tanh": lambda x: Fact(-1, 1, x.order),
}
_SUMS = {"cumsum", "psum", "psum_invariant", "reduce_scatter", "reduce_sum", "reduce_window_sum"}
_SAME_FACTOR = {"conj", "convert_element_type", "copy", "pvary", "reshape", "stage", "transpose"}


def _derived(eqn: Any, given: Sequence[Fact]) -> Fact:
    name, types = eqn.primitive.name, [getattr(it.aval, "dtype", None) for it in eqn.invars]
    if name in _RULES:
        return _RULES[name](*given)
    if name == "integer_pow":
        return _power(given[0], eqn.params["y"], eqn.params["y"])
    if name in _SAME_FACTOR:
        return replace(given[0], factors=given[0].factors or (given[0],))
    if name in _SUMS:
        total = _total(_either(*given))
        return replace(total, low=max(total.low, min(it.low for it in given)))
    if name in dependence.PRODUCTS:
        product = _multiply(*given[:2])
        return replace(_total(product), factors=product.factors)
    if name in dependence.MOVES:
        kept = getattr(eqn.outvars[0].aval, "dtype", None)
        moved = [it for it, dtype in zip(given, types, strict=True) if dtype == kept]
        if (fill := eqn.params.get("fill_value")) is not None:
            moved.append(_of_value(fill, eqn.outvars[0].aval.update(shape=())))
        return _either(*moved or given)
    return Fact()


def _settled(fact: Fact, aval: Any, is_active: bool) -> Fact:
    dtype = getattr(aval, "dtype", object)
    if dtype == np.dtype(bool):
        fact = Fact(0, 1)
    elif walk.is_inexact(aval) and not jnp.issubdtype(dtype, jnp.floating):
        fact = replace(fact, low=-inf, high=inf, order=1)
    elif not walk.is_inexact(aval):  # it may have been rounded down
        fact = Fact(0 if fact.low >= 0 else -inf)
    if not is_active:
        return _constant(fact)
    return replace(fact, order=inf if fact.low > 0 else fact.order, is_constant=False)


def of_operands(closed: Any, active: walk.Activity, *, is_linear: bool) -> Any:
    """A tree like a walk's state, with the facts of each op's operands."""
    pairs = zip(closed.in_avals, active, strict=True)
    return _survey(closed, [_settled(Fact(is_linear=is_linear), *it) for it in pairs], {})[1]


def _survey(closed: Any, given: Sequence[Fact], seen: dict[Any, Fact]) -> tuple[list[Fact], Any]:
    jaxpr, tree = closed.jaxpr, {}
    known = dict(zip(jaxpr.invars, given, strict=True))
    for var, value in zip(jaxpr.constvars, closed.consts, strict=True):
        known[var] = _of_value(value, var.aval)
    active_among = walk.activity(jaxpr, tuple(not it.is_constant for it in given))

    def read(atom: Any) -> Fact:
        if isinstance(atom, core.Var):
            return known[atom]
        fact = _of_value(atom.val, atom.aval)
        return seen.setdefault(fact.low, fact) if fact.low == fact.high else fact

    for at, eqn in enumerate(jaxpr.eqns):
        tree[at] = operands = list(map(read, eqn.invars))
        name, active = eqn.primitive.name, active_among(eqn.outvars)
        if walk.bodies(eqn) and name != "while":
            results, tree[at] = _through(eqn, operands, seen)
        elif _is_softplus(eqn, operands):
            results = [Fact(_POSITIVE, order=inf)]
        elif inside := walk.inside(eqn):
            results = _survey(inside, operands, seen)[0]
        elif len(eqn.outvars) == 1 and not any(internals.jaxprs_in_params(eqn.params)):
            key = eqn.primitive, str(eqn.params), *operands
            if key not in seen:
                seen[key] = _settled(_derived(eqn, operands), eqn.outvars[0].aval, active[0])
            results = [seen[key]]
        else:
            results = [_derived(eqn, operands) for _ in eqn.outvars]
        for var, fact, is_active in zip(eqn.outvars, results, active, strict=True):
            if fact.is_constant and is_active:  # as by the rule of a straight-through estimator
                fact = Fact(fact.low, fact.high)
            is_settled = fact.is_constant != is_active
            known[var] = fact if is_settled else _settled(fact, var.aval, is_active)
    return list(map(read, jaxpr.outvars)), tree


def _is_softplus(eqn: Any, given: Sequence[Fact]) -> bool:
    """Its body has a branch for infinities, which hides that it is positive."""
    is_call = any(walk.is_call_of(eqn, it) for it in ("logaddexp", "_logaddexp"))
    return is_call and any(it.low >= 0 for it in given)


def _through(eqn: Any, given: list[Fact], seen: dict[Any, Fact]) -> tuple[list[Fact], list[Any]]:
    bodies = walk.bodies(eqn)
    if eqn.primitive.name == "cond":
        results, trees = zip(*(_survey(it, given[1:], seen) for it in bodies), strict=True)
        return list(map(_either, *results)), list(trees)
    start, count = internals.scan_counts(eqn) if eqn.primitive.name == "scan" else (0, 0)
    # A carry is not the same expression as its first value.
    carry = list(map(_either, given[start : start + count]))
    while True:
        inputs = [*given[:start], *carry, *given[start + count :]]
        results, tree = _survey(bodies[0], inputs, seen)
        wider = list(map(_widened, carry, results))
        if list(map(vars, wider)) == list(map(vars, carry)):
            return wider + results[count:], [tree]
        carry = wider


def _widened(before: Fact, after: Fact) -> Fact:
    """What holds of both, in steps so coarse that a loop's facts soon stop changing."""
    both = _either(before, after)
    low = max(it for it in (before.low, _POSITIVE, 0, -inf) if it <= both.low)
    order = max(it for it in (before.order, 2, 1, 0) if it <= both.order)
    return replace(both, low=low, high=both.high if both.high == before.high else inf, order=order)
