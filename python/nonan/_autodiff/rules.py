"""The table of derivatives. A composite, such as a statistic, has its own.

A rule gives an op's tangent from the tangent `t` of one operand, at a point `p`. It is written in
the `linear` ops, so that it can be transposed, and each of its products is zero if a factor is.
"""

import importlib
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nonan._array.functions import ufuncs, xp
from nonan._autodiff.linear import (
    FINITE_HALF,
    STOP_GRADIENT,
    Part,
    add_at,
    cast,
    joined,
    product,
    quotient,
    spread,
    unknown,
    unless,
)
from nonan._autodiff.point import (
    Point,
    Rule,
    direction,
    finite_where,
    from_above,
    shares_of_extreme,
)
from nonan._autodiff.products import of_factor
from nonan._ir.ops import CONCATENATE, Composite, Foreign, Op
from nonan._trace.traced import Traced, step


def _same(t: Traced, p: Point) -> Traced:
    return t


def _negated(t: Traced, p: Point) -> Traced:
    return -t


def _of_divisor(t: Traced, divisor: Traced, ratio: Traced) -> Traced:
    """The gradient is `(g · ratio) / divisor`, so no square of the divisor leaves the range."""
    return -product(quotient(t, divisor), ratio)


def _of_quotient(t: Traced, p: Point) -> Traced:
    """Over a divisor that has overflowed, only a negligible quotient is taken to be flat."""
    if not p.may_have_overflowed or p.dtype.kind == "c" or p.x.dtype.kind != "f":
        return _of_divisor(t, p.y, p.z)
    is_lost = (abs(p.y) == math.inf) & (abs(p.x) > math.sqrt(np.finfo(p.dtype).max))
    divisor = p.y - STOP_GRADIENT(p.y - p.y)
    return _of_divisor(t, divisor, xp.where(is_lost, math.nan, p.z))


def _rising(x: Traced, p: Point) -> Traced:
    """`from_above`, in as many steps; but NaN for an overflow, whose slope of 0 would be wrong."""
    if p.may_have_overflowed and x.dtype.kind == "f":
        return x + STOP_GRADIENT(x - x)
    return from_above(x)


def _one_plus(x: Traced, p: Point) -> Traced:
    return _rising(1 + x, p) if p.may_have_overflowed else 1 + x


def _hypot(x: Traced | float, y: Traced) -> Traced:
    return ufuncs.complex_abs(ufuncs.complex_from_parts(x, y))


def _over_one_plus_square(t: Traced, x: Traced) -> Traced:
    if x.dtype.kind == "c":
        return quotient(quotient(t, 1 + 1j * x), 1 - 1j * x)
    return quotient(quotient(t, _hypot(1, x)), _hypot(1, x))


def _of_arcsin(t: Traced, p: Point) -> Traced:
    return quotient(t, xp.sqrt(1 - p.x) * xp.sqrt(1 + p.x))


def _of_arcsinh(t: Traced, p: Point) -> Traced:
    return quotient(t, xp.cosh(p.z) if p.x.dtype.kind == "c" else _hypot(1, p.x))


def _of_angle(t: Traced, other: Traced, p: Point) -> Traced:
    radius = _hypot(p.x, p.y)
    return product(quotient(t, radius), ufuncs.xdivy(other, radius))


def _of_hypot(t: Traced, p: Point, part: Callable[[Traced], Traced]) -> Traced:
    return product(t, part(direction(ufuncs.complex_from_parts(p.x, -p.y))))


def _of_logit(t: Traced, own: Traced, other: Traced) -> Traced:
    """As for `logsumexp`: infinities tie, and `-inf` is removed."""
    lead = unless((own == other) & (own == math.inf), own - other)
    odds = xp.exp(xp.where(lead > 0, -lead, lead))
    # Beside a number its share is 0 anyway, and a `where` would seem to discard a pole before it.
    is_removed = (own == -math.inf) & (lead != lead)
    return product(t, unless(is_removed, xp.where(lead > 0, 1, odds) / (1 + odds)))


def _share(t: Traced, loses: Traced, p: Point) -> Traced:
    is_tie = p.x == p.y
    if not p.has_constant:
        return unless(loses, xp.where(is_tie, t / 2, t))
    return unless(loses, xp.where(is_tie, FINITE_HALF(spread(t, p.node.shape)), t))


def _of_extreme(t: Traced, p: Point) -> Traced:
    return p.reduction(product(t, shares_of_extreme(p, p.x, p.with_axes(p.z))))


def _of_modulus(t: Traced, p: Point) -> Traced:
    return product(t, direction(p.x)).real


def _of_sign(t: Traced, p: Point) -> Traced | None:
    is_complex = p.x.dtype.kind == "c"
    return unknown(t, "the sign of a complex number", p.dtype, t.shape) if is_complex else None


def _one_less_ratio(x: Traced, y: Traced) -> Traced:
    """`1 - x / y` with no cancellation in it or its derivatives, and 1 where `x` is zero."""
    is_near = (x > y / 2) & (y - x != 0)  # XLA flushes a subnormal difference to zero.
    ratio = ufuncs.xdivy(xp.where(is_near, y - x, -x), from_above(y))
    return xp.where(is_near, ratio, 1 + ratio)


def _unless_negative(x: Traced, p: Point) -> Traced:
    """A divergence of a negative operand is infinite, whatever its size."""
    return unless(xp.minimum(p.x, p.y) < 0, x)


def _unless_flat(x: Traced, p: Point) -> Traced:
    return unless(p.x <= 0, unless(p.y < 0, x))


def _of_scipy(name: str, x: Traced) -> Traced:
    value: Traced = getattr(importlib.import_module("scipy.special"), name)(x)
    return value


def _of_part(t: Traced, p: Point) -> Traced:
    return add_at(t.trace.zeros(p.dtype, p.node.shape), Part(t, p.node.params["selection"]))


def _itself(t: Traced, p: Point) -> Traced:
    """An op that only moves and adds elements is its own derivative, with the same indices."""
    return t.trace.node_like(p.node._replace(dtype=t.dtype), [t, *p.given[1:]])


_QUOTIENT = (lambda t, p: quotient(t, p.y), _of_quotient)
_GUARDED_BY_DIVISOR = (
    lambda t, p: quotient(unless(p.y == 0, t), p.y),
    lambda t, p: _of_quotient(unless(p.y == 0, t), p),
)
_GUARDED_BY_DIVIDEND = (
    lambda t, p: quotient(unless((p.x == 0) & ((p.y == 0) | (p.y != p.y)), t), p.y),
    _QUOTIENT[1],
)

#: By the name of an op, a rule for each operand; None where the op does not depend on it.
RULES: dict[str, Sequence[Rule | None]] = {
    "mul_no_nan": (
        lambda t, p: product(t, p.y),
        lambda t, p: product(t, finite_where(p.y == 0, p.x)),
    ),
    "div_no_nan": _GUARDED_BY_DIVISOR,
    "div_or": (*_GUARDED_BY_DIVISOR, lambda t, p: xp.where(p.y == 0, t, 0)),
    "reciprocal_no_nan": (lambda t, p: _of_divisor(unless(p.x == 0, t), p.x, p.z),),
    "xdivy": _GUARDED_BY_DIVIDEND,
    "xlogy": (
        lambda t, p: product(t, finite_where(p.x == 0, xp.log(p.y))),
        lambda t, p: product(t, ufuncs.xdivy(p.x, _rising(p.y, p))),
    ),
    "xlog1py": (
        lambda t, p: product(t, finite_where(p.x == 0, xp.log1p(p.y))),
        lambda t, p: product(t, ufuncs.xdivy(p.x, _one_plus(p.y, p))),
    ),
    "complex_div": _QUOTIENT,
    "complex_div_smith": _QUOTIENT,
    "complex_abs": (_of_modulus,),
    "complex_from_parts": (_same, lambda t, p: ufuncs.complex_from_parts(0, t)),
    "entr": (lambda t, p: product(t, unless(p.x <= 0, -1 - xp.log(p.x))),),
    "rel_entr": (
        lambda t, p: product(t, _unless_flat(step("log_of_ratio", p.x, p.y) + 1, p)),
        lambda t, p: product(t, _unless_negative(-ufuncs.xdivy(p.x, from_above(p.y)), p)),
    ),
    "kl_div": (
        lambda t, p: product(t, step("log_of_ratio", p.x, p.y)),
        lambda t, p: product(t, _unless_negative(_one_less_ratio(p.x, p.y), p)),
    ),
    "log_of_ratio": (
        lambda t, p: quotient(_unless_flat(t, p), p.x),
        lambda t, p: -quotient(_unless_flat(t, p), from_above(p.y)),
    ),
    # Only for the greatest logit as a constant, and an exponent of 0.
    "exp_below": (lambda t, p: product(t, p.z), None, None),
    "chain_product": (
        lambda t, p: product(t, finite_where(p.x == 0, p.y)),
        lambda t, p: product(t, finite_where(p.y == 0, p.x)),
    ),
    "chain_quotient": _GUARDED_BY_DIVIDEND,
    "add": (_same, _same),
    "subtract": (_same, _negated),
    "multiply": (lambda t, p: product(t, p.y), lambda t, p: product(t, p.x)),
    "divide": _QUOTIENT,
    "negative": (_negated,),
    "positive": (_same,),
    "absolute": (_of_modulus,),
    "sign": (_of_sign,),
    "conjugate": (lambda t, p: t.conj(),),
    "real": (lambda t, p: t.real,),
    "imag": (lambda t, p: t.imag,),
    "minimum": (lambda t, p: _share(t, p.x > p.y, p), lambda t, p: _share(t, p.y > p.x, p)),
    "maximum": (lambda t, p: _share(t, p.x < p.y, p), lambda t, p: _share(t, p.y < p.x, p)),
    "remainder": (_same, lambda t, p: product(t, -xp.floor_divide(p.x, p.y))),
    "fmod": (_same, lambda t, p: product(t, xp.rint((p.z - p.x) / p.y))),
    "square": (lambda t, p: product(t * 2, p.x),),
    "reciprocal": (lambda t, p: _of_divisor(t, p.x, p.z),),
    # The root of -0 is -0, but it rises from there.
    "sqrt": (lambda t, p: quotient(t, 2 * _rising(p.z, p)),),
    "power": (
        lambda t, p: product(t, product(p.y, xp.power(p.x, p.y - 1))),
        lambda t, p: product(t, product(p.z, xp.log(p.x))),
    ),
    "exp": (lambda t, p: product(t, p.z),),
    "exp2": (lambda t, p: product(t, p.z * math.log(2)),),
    "expm1": (lambda t, p: product(t, xp.exp(p.x)),),
    "log": (lambda t, p: quotient(t, _rising(p.x, p)),),
    "log2": (lambda t, p: quotient(t, _rising(p.x, p)) / math.log(2),),
    "log10": (lambda t, p: quotient(t, _rising(p.x, p)) / math.log(10),),
    "log1p": (lambda t, p: quotient(t, _one_plus(p.x, p)),),
    "sin": (lambda t, p: product(t, xp.cos(p.x)),),
    "cos": (lambda t, p: product(t, -xp.sin(p.x)),),
    "tan": (lambda t, p: quotient(quotient(t, xp.cos(p.x)), xp.cos(p.x)),),
    "arcsin": (_of_arcsin,),
    "arccos": (lambda t, p: -_of_arcsin(t, p),),
    "arctan": (lambda t, p: _over_one_plus_square(t, p.x),),
    "arctan2": (lambda t, p: _of_angle(t, p.y, p), lambda t, p: -_of_angle(t, p.x, p)),
    "sinh": (lambda t, p: product(t, xp.cosh(p.x)),),
    "cosh": (lambda t, p: product(t, xp.sinh(p.x)),),
    # `1 - z²` would cancel where the curve is flat, and likewise for `expit`.
    "tanh": (lambda t, p: quotient(quotient(t, xp.cosh(p.x)), xp.cosh(p.x)),),
    "arcsinh": (_of_arcsinh,),
    "arccosh": (lambda t, p: quotient(t, xp.sqrt(p.x - 1) * xp.sqrt(p.x + 1)),),
    "arctanh": (lambda t, p: quotient(quotient(t, 1 - p.x), 1 + p.x),),
    "expit": (lambda t, p: product(t, p.z * _of_scipy("expit", -p.x)),),
    "gammaln": (lambda t, p: product(t, _of_scipy("digamma", p.x)),),
    "where": (None, lambda t, p: xp.where(p.x, t, 0), lambda t, p: unless(p.x, t)),
    "cast": (_same,),
    "swap_bytes": (_same,),
    "broadcast": (_same, None),
    "view": (_itself,),
    "add_at": (_same, _of_part),
    "gather": (_itself,),
    "scatter_add": (_itself,),
    "matmul": (partial(of_factor, 0), partial(of_factor, 1)),
    "sum": (_itself,),
    "mean": (_itself,),
    "max": (_of_extreme,),
    "min": (_of_extreme,),
    "floor_divide": (None, None),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), (None,)),
    # Ufuncs of NumPy's that are not among the ops.
    "fabs": (_of_modulus,),
    "hypot": (lambda t, p: _of_hypot(t, p, np.real), lambda t, p: _of_hypot(t, p, np.imag)),
    "logaddexp": (lambda t, p: _of_logit(t, p.x, p.y), lambda t, p: _of_logit(t, p.y, p.x)),
}


def rules_of(op: Op) -> Sequence[Rule | None] | None:
    return op.rules() if isinstance(op, Composite) else RULES.get(name_of(op))


def tangent_of(point: Point, of_operands: Sequence[Traced | None]) -> Traced | None:
    node, rules, total = point.node, rules_of(point.node.op), None
    if node.op is CONCATENATE:
        return joined(node, point.given, of_operands)
    point.has_constant = any(it is None for it in of_operands)
    for place, t in enumerate(of_operands):
        if t is None:
            continue
        if rules is None:
            return unknown(t, name_of(node.op), point.dtype, node.shape)
        if (rule := rules[place]) and (term := rule(point.worked(t), point)) is not None:
            total = term if total is None else total + term
    return total if total is None else spread(cast(total, point.dtype), node.shape)


def name_of(op: Op) -> str:
    """SciPy's `digamma` calls itself `psi`, and a user's `norm` must not pass for ours."""
    if not isinstance(op, Foreign):
        return op.name
    if op.counterpart:
        return op.counterpart.name
    return f"another library's {op.name}" if op.is_external else op.name
