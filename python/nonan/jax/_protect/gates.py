"""Puts a gate on the tangent of each root, pole and tie, which `rewrite` turns into a guard."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from nonan.jax import _internals as internals
from nonan.jax._protect import dependence, guards, roots, sites
from nonan.jax._protect.guards import DEAD
from nonan.jax._protect.rewrite import zero_tangent
from nonan.jax._protect.walk import Activity, Walk, typed_as

#: Ops whose derivative is one op for values and tangents together.
_ZIPPED = {"custom_vmap_call", "pallas_call", "reduce_window"}


def gated(closed: Any, args: Sequence[Any], varied: Activity, first: Any, higher: Any) -> Any:
    """Run the function, with the marks for its first derivative and those for higher ones.

    Besides the results it tells whether any element is singular.
    """
    state = jax.tree.map(lambda *it: it, first, higher)
    results, after = Walk(_gate_step).run(closed, args, varied, state)
    masks = jax.tree.map(lambda _, it: it[0], first, after)
    return results, roots.any_at_sites(closed, varied, masks)


def _gate_step(eqn: Any, values: list[Any], active: Activity, state: Any) -> Any:
    name = eqn.primitive.name
    marks = state[0] if name in sites.POINTS and state else None
    given = [values[0], _marked(values[1], marks)] if marks and name == "div" else values
    if name == "pow" and active[1]:
        results = [_power(eqn, *given)]
    else:
        results = _unzipped(eqn, given) if name in _ZIPPED else internals.bind(eqn, given)
    if state:
        first, higher = zip(*state, strict=True)
        masks = sites.probe(eqn, values, results, active, first, is_first=True)
        state = list(zip(masks, higher, strict=True))
    if marks and name != "div":
        results = [_marked(results[0], marks)]
    elif name in ("max", "min") and sum(active) == 1:
        results = [_tie(results[0], jnp.equal(*values))]
    return results, state


def _unzipped(eqn: Any, values: list[Any]) -> Any:
    """The op, with its values computed apart from its tangents so that it can be linearized."""

    def rule(values: Any, given: Any) -> Any:
        present = [it if guards.is_present(it) else None for it in given]
        return op(*values), dependence.tangents(eqn, values, present)

    op = jax.custom_jvp(lambda *it: internals.bind(eqn, it))
    op.defjvp(rule, symbolic_zeros=True)
    return op(*values)


def _power(eqn: Any, *values: Any) -> Any:
    """JAX's slope in the exponent is `log(base) * result`, a product that no guard would see."""

    def rule(values: Any, given: Any) -> Any:
        (base, _), result, terms = values, op(*values), []
        if guards.is_present(given[0]):
            terms += dependence.tangents(eqn, values, [given[0], None])
        if guards.is_present(given[1]):
            terms.append(given[1] * jnp.log(jnp.where(base == 0, 1, base)) * result)
        return result, sum(terms[1:], terms[0])

    op = jax.custom_jvp(lambda *it: internals.bind(eqn, it)[0])
    op.defjvp(rule, symbolic_zeros=True)
    return op(*values)


def _marked(value: Any, marks: Sequence[Any]) -> Any:
    first, higher = (_at(it, value) for it in marks)
    return _gate(value, first, higher * (higher == DEAD).astype(higher.dtype))


def _at(marks: Any, root: Any) -> Any:
    """Devices that share a root may differ in what they discard of it."""
    if axes := tuple(internals.varying_axes(marks) - internals.varying_axes(root)):
        marks = lax.pmax(marks, axes)
    return typed_as(marks, root)


def _unchanged(value: Any, *_: Any) -> Any:
    return value


def _gate_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    (root, marks, always_dead), tangent = primals, tangents[0]
    value = _gate(root, always_dead, always_dead)
    if internals.is_symbolic_zero(tangent):
        return value, zero_tangent(value)
    return value, guards.pending(tangent, marks, "gate")


def _tie_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    return _tie(*primals), guards.pending(tangents[0], primals[1], "tie")


_gate = jax.custom_jvp(_unchanged)
_gate.defjvp(_gate_jvp, symbolic_zeros=True)
_tie = jax.custom_jvp(_unchanged)
_tie.defjvp(_tie_jvp)
