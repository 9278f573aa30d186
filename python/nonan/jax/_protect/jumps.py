"""Rule 3 beside a jump: a norm has the slope 0 only in a function that is continuous around it.

With `r = sqrt(x * x)`, each of these is `x`, so its norm must keep its NaN at zero:

- `sign(x) * r` and `where(x < 0, -1, 1) * r`, in which the norm meets a *jump*. A comparison jumps
  where its operands tie and may cross, but its zero is still a mask.
- `where(x < 0, -r, r)`, in which it is chosen from two branches that vary and meet.
- `where(r > 0, x / r, 0) * r`, in which it multiplies a *patch*: a value that stands in for a
  singular one at just this point, and so says nothing of the values around it.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp

from nonan._frameworks.pairs import has_constant_diagonal, is_square
from nonan.jax import _internals as internals
from nonan.jax._protect import dependence, facts, walk
from nonan.jax._protect.dependence import Traced, blank, is_zero, plus
from nonan.jax._protect.walk import Activity

_ADDITIVE = dependence.MOVES | {"add", "add_any", "convert_element_type", "neg", "sub"}
#: With a mask these patch a divisor, as in `r + (r == 0)`.
_SHIFTS = "add", "sub", "max", "clamp"
_ORDERS = {"lt", "le", "gt", "ge"}
_LOGIC = {*_ORDERS, "eq", "ne", "and", "or", "not", "xor", "clamp", "is_finite", "floor", "ceil"}

#: By the identity of an op, what is known of its operands in each place where it is run.
Bounds = dict[int, list[list[facts.Fact]]]


def bounds_in(closed: Any, active: Activity) -> Bounds:
    found: Bounds = defaultdict(list)
    known = facts.of_operands(closed, active, is_linear=True)
    walk.layout(closed, lambda eqn, given, _: found[id(eqn)].append(given), known)
    return found


def are_possible(closed: Any) -> bool:
    """Whether it has an op that may jump, or a choice between numbers."""

    def may_jump(eqn: Any) -> bool:
        if eqn.primitive.name in _ORDERS:
            return walk.is_inexact(eqn.invars[0].aval)
        is_choice = eqn.primitive.name in ("select_n", "cond")
        return _is_step(eqn) or (is_choice and walk.any_inexact(eqn.outvars))

    return any(map(may_jump, walk.equations(closed.jaxpr)))


def _is_step(eqn: Any) -> bool:
    return eqn.primitive.name in ("sign", "floor", "ceil", "round") or walk.is_copysign(eqn)


def follow(
    eqn: Any, given: list[Traced], active: Activity, found: Traced, bounds: Bounds
) -> Traced:
    """One result of an op, with what the op itself adds to the signals of its active operands."""
    name, result = eqn.primitive.name, found.value
    if name == "stop_gradient" and given[0].moves is not None:  # A mask may be made from it.
        return found._replace(kinks=jnp.where(result == 0, given[0].moves, 0))
    if name == "stop_gradient" or blank(result, of_integers=True) is None:
        return found
    if not walk.is_inexact(jax.typeof(result)):
        return _of_test(eqn, given, active, result, bounds)
    if not any(active) and name in dependence.MOVES:
        found = found._replace(kinks=_passed(eqn, [it.kinks for it in given], result))
    if (own := _of_step(eqn, given, result, found.moves) if any(active) else None) is not None:
        # The zero of a jump is no mask, and does not vanish as that of `x` does.
        names = "moves", "is_flat", "jumps"
        found = found._replace(**{it: plus(getattr(found, it), own) for it in names})
    if name == "abs" and found.moves is not None:
        found = found._replace(kinks=plus(found.kinks, jnp.where(result == 0, found.moves, 0)))
    elif name in ("max", "min", "clamp") and sum(active) == 1:
        x = given[active.index(True)]
        bounds_met = sum(it.value == x.value for it in given if it is not x) > 0
        if is_square(shape := jnp.shape(result)):
            are_pairs = has_constant_diagonal(result, float(jnp.finfo(result.dtype).eps))
            bounds_met &= ~(jnp.eye(shape[-1], dtype=bool) & are_pairs)
        ties = None if x.moves is None else blank(result) + jnp.where(bounds_met, x.moves, 0)
        found = found._replace(kinks=plus(found.kinks, ties))
    met = None if _is_linear(eqn, active) else found.jumps
    if name == "select_n":
        return _after_select(given, active, found)
    constants = [it for it, is_active in zip(given, active, strict=True) if not is_active]
    passed = _passed(eqn, [it.jumps for it in constants], result)
    is_index = any(it.jumps is not None and blank(it.value) is None for it in constants)
    found = _meeting(found, plus(met, passed if is_index or name not in _ADDITIVE else None))
    has_met = plus(found.has_met, _times_patch(eqn, given, result) if sum(active) > 1 else None)
    patches = found.patches
    is_shifted = name in _SHIFTS and found.moves is not None
    if is_shifted or not any(active):
        patches = plus(patches, _passed(eqn, [it.patches for it in constants], result))
    return found._replace(jumps=plus(found.jumps, passed), patches=patches, has_met=has_met)


def may_touch_bound(eqn: Any, given: list[Traced], bounds: Bounds) -> Any:
    """Where a root follows a tie that its operand may never cross, as in `sqrt(clip(x @ x, 0))`."""
    at = eqn.primitive.name == "div"
    is_linear = all(it[at].is_linear for it in bounds.get(id(eqn), ()))
    return not is_linear and jnp.logical_not(is_zero(given[at].kinks))


def _meeting(found: Traced, signal: Any) -> Traced:
    if signal is None or found.shadow is None:
        return found
    return found._replace(has_met=plus(found.has_met, jnp.where(found.shadow != 0, signal, 0)))


def _is_linear(eqn: Any, active: Activity) -> bool:
    name = eqn.primitive.name
    is_product = name == "mul" or name in dependence.PRODUCTS or (name == "div" and active[0])
    return name in _ADDITIVE or (is_product and sum(active) == 1)


def _of_step(eqn: Any, given: list[Traced], result: Any, moves: Any) -> Any:
    """A signal for where an op that is differentiated jumps."""
    name, x = eqn.primitive.name, given[-1]
    if walk.is_copysign(eqn) or name == "sign":
        is_at_jump, moves = x.value == 0, x.moves
    elif _is_step(eqn):
        is_at_jump, moves = abs(x.value - result) == (0.5 if name == "round" else 0), x.moves
    elif walk.is_while(eqn):
        is_at_jump = are_possible(eqn.params["body_jaxpr"])
    else:  # It may be a `sign` with a slope of its own.
        bodies = internals.jaxprs_in_params(eqn.params)
        if not any(it.primitive.name == "sign" for body in bodies for it in walk.equations(body)):
            return None
        is_at_jump = result == 0
    if moves is None or is_at_jump is False:
        return None
    return blank(result) + jnp.where(is_at_jump, moves, 0)


def _of_test(
    eqn: Any, given: list[Traced], active: Activity, result: Any, bounds: Bounds
) -> Traced:
    """A Boolean or an integer. Its `patches` are where it may change at just this point."""
    name, x = eqn.primitive.name, given[0] if given else Traced(result)
    jumps = _passed(eqn, [it.jumps for it in given], result)
    patches = None
    if not any(active):  # The kinks of a constant are the zeros of a `stop_gradient`.
        kinks = (it.kinks for it in given if it.kinks is not None and name in _LOGIC)
        tied = [jnp.where(x.value == given[-1].value, it, 0) for it in kinks]
        patches = _passed(eqn, [*tied, *(it.patches for it in given)], result)
    moves = reduce(plus, (it.moves for it in itertools.compress(given, active)), None)
    if moves is None or name not in (*_LOGIC, "convert_element_type", "bitcast_convert_type"):
        return Traced(result, jumps=jumps, patches=patches)
    if name in _LOGIC:
        ties = (x.value == given[-1].value if name != "is_finite" else False) | jnp.isnan(x.value)
        crosses = name in _ORDERS and (x.value == given[1].value) & ~_touches(eqn, given, bounds)
        ties |= name == "is_finite" and ~result
    elif name == "bitcast_convert_type":  # as for `signbit`
        ties = crosses = jnp.shape(result) == jnp.shape(x.value) and x.value == 0
    else:
        ties = x.value == (0 if jnp.result_type(result) == jnp.bool_ else result)
        crosses = ties & (x.value != 0)
    zeros = blank(result, of_integers=True)
    # A tied root does not move, but may still be patched.
    signals = (crosses, moves), (ties, plus(moves, x.kinks))
    own = [None if it is False else zeros + jnp.where(it, signal, 0) for it, signal in signals]
    # It tells a choice what it has tested.
    tested = x.shadow if name in _ORDERS and not active[1] else None
    return Traced(result, shadow=tested, jumps=plus(jumps, own[0]), patches=own[1])


def _touches(eqn: Any, given: list[Traced], bounds: Bounds) -> Any:
    """Where a comparison has a constant at the end of its operand's range, as `norm > 0` has."""

    def is_at_end(x: facts.Fact, y: facts.Fact) -> Any:
        ends = [
            end for it, other in ((x, y), (y, x)) if other.is_constant for end in (it.low, it.high)
        ]
        return sum((given[0].value == it for it in ends), jnp.asarray(0)) > 0

    each = [is_at_end(*it) for it in bounds.get(id(eqn), ())]
    return reduce(jnp.logical_and, each) if each else jnp.asarray(False)


def _passed(eqn: Any, signals: Sequence[Any], result: Any) -> Any:
    """Through an op that is not differentiated in those operands."""
    name, zeros = eqn.primitive.name, blank(result, of_integers=True)
    if not (signals := [it for it in signals if it is not None]):
        return None
    if name in _LOGIC or name == "select_n" or dependence.is_elementwise(eqn):
        total = sum(signals)
    elif name in dependence.MOVES and len(eqn.invars) == len(eqn.outvars) == 1:
        (total,) = internals.bind(eqn, signals)
    elif name in ("reduce_and", "reduce_or"):
        total = signals[0].sum(eqn.params["axes"])
    else:
        total = sum(it.sum() for it in signals)
    return zeros + (total != 0)


def _times_patch(eqn: Any, given: list[Traced], result: Any) -> Any:
    """A signal for where a product has a patch and a zero that follows a norm."""
    name, found = eqn.primitive.name, None
    if name not in ("mul", "div", *dependence.PRODUCTS):
        return None
    for at, (x, y) in enumerate(itertools.permutations(given[:2])):
        if x.patches is not None and y.kinks is not None:
            vanishes = jnp.isinf(y.value) if (name, at) == ("div", 0) else y.value == 0
            masks = [x.patches != 0, (y.kinks != 0) & vanishes][:: -1 if at else 1]
            found = plus(found, blank(result) + dependence.overlap(eqn, given, masks))
    return found


def _after_select(given: list[Traced], active: Activity, found: Traced) -> Traced:
    test, *branches = given
    if test.shadow is not None and any(test.shadow is it.shadow for it in branches):
        met = None  # It compares its own branch with a constant, as `elu` does, which is a tie.
    else:
        varying = [it.value for it in itertools.compress(given, active)]
        met = plus(test.jumps, _meet(found.value, varying) if len(varying) > 1 else None)
    if test.shadow is not None:
        # A threshold on a norm, as in `where(r > 1e-8, x / r, 0)`, is meant as a patch too.
        singular = (
            (it.shadow != 0) & ((it.value == 0) | ~jnp.isfinite(it.value))
            for it in branches
            if it.shadow is not None
        )
        test = test._replace(patches=plus(test.patches, sum(singular) * (test.shadow != 0)))
    differ = ~_are_close(found.value, [it.value for it in branches], len(branches))
    # A zero may be replaced before its root is taken, as in `sqrt(where(s > 0, s, 1))`.
    zeros = (jnp.where(it.value == 0, it.moves, 0) for it in branches if it.moves is not None)
    replaced = jnp.where(found.value != 0, sum(zeros), 0)
    found = _after_choice(test, found, differ, [replaced, *(it.shadow for it in branches)], met)
    constants = (
        it.jumps for it, is_active in zip(given[1:], active[1:], strict=True) if not is_active
    )
    return found._replace(jumps=reduce(plus, constants, found.jumps))


def _after_choice(test: Traced, found: Traced, differ: Any, shadows: list[Any], met: Any) -> Traced:
    zeros = blank(found.value)
    if test.jumps is not None:
        found = found._replace(jumps=plus(found.jumps, zeros + jnp.where(differ, test.jumps, 0)))
    if test.patches is not None and (shadow := reduce(plus, shadows, None)) is not None:
        own = zeros + jnp.where(differ & ~is_zero(shadow), test.patches, 0)
        found = found._replace(patches=plus(found.patches, own))
    return _meeting(found, met)


def _are_close(result: Any, branches: Iterable[Any], count: int) -> Any:
    """Where so many of the branches have the result's value, but for rounding."""
    rounding = 16 * float(jnp.finfo(jnp.result_type(result)).eps)
    return sum(abs(it - result) <= rounding * abs(result) for it in branches) >= count


def _meet(result: Any, varying: Iterable[Any]) -> Any:
    return blank(result) + _are_close(result, varying, 2)


def after_cond(
    run: Callable[..., Sequence[Any]], eqn: Any, given: list[Traced], active: Activity, found: Any
) -> list[Traced]:
    """The results of a `cond`, which is a choice too. `run` evaluates a branch."""
    (test, *operands), results = given, [it.value for it in found]
    varying: list[list[Any]] = [[] for _ in found]
    for body in walk.bodies(eqn) if any(it.shadow is not None for it in found) else ():
        varies = walk.activity(body.jaxpr, active[1:])(body.jaxpr.outvars)
        # A loop or a callback must not run on a branch that is not taken, so it is taken to meet.
        names = (it.primitive.name for it in walk.equations(body.jaxpr))
        is_safe = not any(it == "while" or "callback" in it for it in names)
        values = run(body, [it.value for it in operands]) if is_safe and any(varies) else results
        for branches, value, is_varied in zip(varying, values, varies, strict=True):
            branches += [value] * is_varied
    shadows = [jnp.any(it.shadow != 0) for it in operands if it.shadow is not None]

    def one(it: Traced, branches: list[Any]) -> Traced:
        if blank(it.value) is None:
            return it if it.jumps is None else it._replace(jumps=plus(it.jumps, test.jumps))
        met = plus(test.jumps, _meet(it.value, branches) if len(branches) > 1 else None)
        return _after_choice(test, it, True, shadows, met)

    return list(map(one, found, varying))
