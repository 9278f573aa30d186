"""Follows the NaNs and infinities of a program's results back to the places where they arose.

One arises at an element that is not finite though all that it depends on is, or that is NaN though
nothing it depends on is. Each value has a shadow, which is linear in a probe at each place and
passes only through elements that are not finite. So one transpose finds every place to blame.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonan.jax import _internals as internals
from nonan.jax._protect import dependence, walk
from nonan.jax._protect.dependence import Operand, blank
from nonan.jax._protect.places import PLACE, Place, location_of
from nonan.jax._protect.walk import Walk

#: The most operands that are shown for one element.
_SHOWN = 4
#: A record is a count and the number of operands, and then two parts each of a value and operands.
_RECORD = 2 + 2 * (1 + _SHOWN)


class Example(NamedTuple):
    #: How many elements of a place are to blame. The rest is about one of them.
    elements: int
    value: complex
    operands: tuple[complex, ...]


class _Traced(NamedTuple):
    value: Any
    signals: tuple[Any, ...]


def _lift(count: int, value: Any) -> _Traced:
    return _Traced(value, (blank(value),) * count)


@dataclass(frozen=True)
class _Site:
    place: Place
    outer: tuple[int, ...]


def _place_of(eqn: Any) -> Place | None:
    if eqn.primitive is PLACE:
        place: Place = eqn.params["place"]
        return place
    if eqn.primitive.name == "add_any":  # JAX adds up the cotangents of a value's uses
        return Place("add_any", location_of([eqn]), "backward", shown=(0, 1))
    return Place("while", location_of([eqn]), "forward") if eqn.primitive.name == "while" else None


def _site(eqn: Any, _: Any, outer: tuple[int, ...]) -> Any:
    place = _place_of(eqn)
    return place and [_Site(place, outer) for _ in eqn.outvars]


class Blame:
    """The runs of a program. If `zeros_win`, no blame passes through a product with a zero."""

    def __init__(self, program: Any, args: Sequence[Any], *, zeros_win: bool = False) -> None:
        active = (True,) * len(args)
        self._staged = staging(program)

        def zeros(sites: Any, *shape: int) -> Any:
            return jax.tree.map(lambda it: np.zeros((*it.outer, *shape), _widest()), sites)

        def narrowed(sites: Any, find: Callable[..., Any]) -> Any:
            """Those of the sites that have elements to find."""
            counting = Walk(partial(_count, find), is_one_step=walk.is_while)
            run = self._staged(lambda args, state: counting.run(program, args, active, state)[1])
            counts = run(args, zeros(sites))
            return jax.tree.map(lambda it, count: it if np.any(count) else None, sites, counts)

        # Each run spares the next, which costs more, the places that are of no concern to it.
        spoiled = narrowed(walk.layout(program, _site), _spoiled)
        origins = narrowed(spoiled, _arises)
        #: Where any arises. Two ops of one line may be the same place.
        self.places = [it.place for it in jax.tree.leaves(origins)]

        def shadows(args: Any, probes: Any) -> Any:
            given = iter(jax.tree.leaves(probes))
            is_origin = set(map(id, jax.tree.leaves(origins)))
            state = jax.tree.map(lambda it: [next(given)] if id(it) in is_origin else [], spoiled)
            step, lift = partial(_shadow, zeros_win), partial(_lift, 1)
            tracing = Walk(step, lift, lambda it: it.value, is_one_step=walk.is_while)
            results, _ = tracing.run(program, list(map(lift, args)), active, state)
            return [it.signals[0] for it in results], [it.value for it in results]

        linearized = self._staged(
            lambda args, it: jax.vjp(partial(shadows, args), it, has_aux=True)
        )
        _, self._pull, self.results = linearized(args, zeros(origins, _RECORD))
        self._pulled = self._staged(lambda pull, seeds: pull(seeds)[0])

    def of(self, masks: Sequence[Any]) -> dict[Place, Example]:
        """The places to blame for some elements of each result."""
        pairs = zip(self.results, masks, strict=True)
        seeds = [blank(x) + mask for x, mask in pairs]
        found: dict[Place, Example] = {}
        each = jax.tree.leaves(self._pulled(self._pull, seeds))
        for place, records in zip(self.places, each, strict=True):
            turns = np.asarray(records).reshape(-1, _RECORD)
            for record in turns[turns[:, 0] != 0][:1]:
                parts = record[2:].reshape(-1, 2).tolist()
                value, *operands = (complex(*it) if it[1] else it[0] for it in parts)
                known = found.get(place, Example(0, value, tuple(operands[: int(record[1])])))
                found[place] = known._replace(elements=known.elements + int(turns[:, 0].sum()))
        return found


def staging(program: Any) -> Callable[..., Any]:
    """Run one by one, ops of the same shapes are compiled once, but not in a `shard_map`."""
    is_mapped = any(it.primitive.name == "shard_map" for it in walk.equations(program.jaxpr))
    return jax.jit if is_mapped else lambda it: it


def _widest() -> Any:
    return jnp.result_type(float)


@walk.compiled
def _is_bad(value: Any) -> Any:
    return ~jnp.isfinite(value)


@walk.compiled
def _bad_and_nan(value: Any) -> tuple[Any, Any]:
    zeros = blank(value)
    return (None, None) if zeros is None else (zeros + _is_bad(value), zeros + jnp.isnan(value))


@walk.compiled
def _where_bad(value: Any, signal: Any) -> Any:
    return jnp.where(_is_bad(value), signal, 0)


@walk.compiled
def _unexplained(value: Any, from_bad: Any, from_nan: Any) -> Any:
    return _is_bad(value) & (from_bad == 0) | jnp.isnan(value) & (from_nan == 0)


@walk.compiled
def _counted(zero: Any, mask: Any) -> Any:
    return _on_one_device(zero + jnp.sum(mask, dtype=zero.dtype), mask, back=True)


def _through(
    eqn: Any, given: list[_Traced], results: list[Any], zeros_win: bool, only_bad: bool
) -> list[_Traced]:
    """Pass each of the signals on, inside functions that have their own derivative too."""
    count = len(given[0].signals) if given else 0
    if inside := walk.inside(eqn):

        def step(inner: Any, given: list[_Traced], *_: Any) -> Any:
            if not walk.any_inexact(inner.outvars) or not given:
                found = internals.bind(inner, [it.value for it in given]) if inner.outvars else []
                return [_lift(count, it) for it in found], None
            found = [] if walk.inside(inner) else internals.bind(inner, [it.value for it in given])
            return _through(inner, given, found, zeros_win, only_bad), None

        lifting = Walk(step, partial(_lift, count), lambda it: it.value, is_one_step=walk.is_while)
        return lifting.run(inside, given, (True,) * len(given))[0]

    def spread(at: int) -> list[Any]:
        if eqn.primitive.name in {*dependence.FLAT, "sign"}:  # no slope, but a NaN gets through
            found = [given[0].signals[at]]
        else:
            operands = [Operand(it.value, it.signals[at], zeros_win) for it in given]
            found = dependence.spread(eqn, operands, results)
        return [
            _where_bad(x, it) if only_bad and it is not None else it
            for x, it in zip(results, found, strict=True)
        ]

    return list(map(_Traced, results, zip(*map(spread, range(count)), strict=True)))


def _spoiled(eqn: Any, values: list[Any], results: list[Any]) -> list[Any]:
    return [walk.is_inexact(jax.typeof(it)) and _is_bad(it) for it in results]


def _arises(eqn: Any, values: list[Any], results: list[Any]) -> list[Any]:
    place = _place_of(eqn)
    if not values or (place and place.is_input):
        return _spoiled(eqn, values, results)
    given = [_Traced(it, _bad_and_nan(it)) for it in values]
    return [
        from_bad is not None and _unexplained(x, from_bad, from_nan)
        for x, (from_bad, from_nan) in _through(eqn, given, results, False, True)
    ]


def _count(find: Callable[..., Any], eqn: Any, values: list[Any], _: Any, state: Any) -> Any:
    results = internals.bind(eqn, values)
    if not jax.tree.leaves(state):
        return results, state
    pairs = zip(state, find(eqn, values, results), strict=True)
    return results, [None if zero is None else _counted(zero, mask) for zero, mask in pairs]


def _shadow(zeros_win: bool, eqn: Any, given: list[_Traced], _: Any, state: Any) -> Any:
    """A result's state is `None` if it is finite, or else a list of its probe, if it has one."""
    values = [it.value for it in given]
    results, place = internals.bind(eqn, values), _place_of(eqn)
    if not given or (place and all(it is None for it in state)):
        return [_lift(1, it) for it in results], state
    found = _through(eqn, given, results, zeros_win, True)
    if place and any(state):
        for at, arises in enumerate(_arises(eqn, values, results)):
            for probe in state[at] or []:
                tap = _tap(partial(_record, eqn, place, at))
                signal = tap(_on_one_device(probe, results[at]), arises, values, results)
                found[at] = _Traced(results[at], (found[at].signals[0] + signal,))
    return found, state


def _on_one_device(probe: Any, value: Any, *, back: bool = False) -> Any:
    """Under `shard_map`, a value that several devices share is recorded by the first of them."""
    axes = tuple(internals.varying_axes(probe) - internals.varying_axes(value))
    if not axes:
        return probe
    probe = jnp.where(lax.axis_index(axes) == 0, probe, 0)
    return probe if back else lax.psum(probe, axes)


def _tap(record: Callable[..., Any]) -> Any:
    """No signal, but in the transpose the probe gets a record of an element that is blamed."""

    def tap(probe: Any, arises: Any, *_: Any) -> Any:
        return lax.full_like(arises, 0, jnp.float32)

    def backward(kept: Any, cotangent: Any) -> Any:
        probe, arises, values, results = kept
        return probe + record(arises & (cotangent != 0), values, results), None, None, None

    op = jax.custom_vjp(tap)
    op.defvjp(lambda *it: (tap(*it), it), backward)
    return op


def _record(eqn: Any, place: Place, at: int, blamed: Any, values: Any, results: Any) -> Any:
    first = _largest(blamed, blamed)
    if place.is_input:
        pairs = []
    elif place.shown and all(jnp.shape(values[it]) in ((), first.shape) for it in place.shown):
        pairs = [(values[it], first) for it in place.shown]
    else:
        pairs = _largest_operands(eqn, at, first, values, results)
    parts = [jnp.sum(blamed), len(pairs := pairs[:_SHOWN])]
    for array, mask in (results[at], first), *pairs:
        element = jnp.where(mask, array, 0).sum()
        parts += [jnp.real(element), jnp.imag(element)]
    record = jnp.stack([jnp.asarray(it, _widest()) for it in parts])
    return jnp.where(jnp.any(blamed), jnp.pad(record, (0, _RECORD - len(parts))), 0)


def _largest_operands(eqn: Any, at: int, element: Any, values: Any, results: Any) -> list[Any]:
    """In each operand that the op reads, the largest element from which one element comes."""

    def reached(signals: Any) -> Any:
        given = [_Traced(x, (it,)) for x, it in zip(values, signals, strict=True)]
        return _through(eqn, given, results, False, False)[at].signals[0]

    signal, pull = jax.vjp(reached, list(map(blank, values)))
    (sources,) = pull(signal + element)
    read = internals.used_inputs(eqn.params["program"], at) if eqn.primitive is PLACE else None
    return [
        (x, _largest(jnp.nan_to_num(abs(x), nan=0, posinf=np.inf), it != 0))
        for index, (x, it) in enumerate(zip(values, sources, strict=True))
        if it is not None and (read is None or read[index])
    ]


@walk.compiled
def _largest(sizes: Any, among: Any) -> Any:
    """A mask of one element. It takes no index, which an array that is sharded may refuse."""
    mask = among & (sizes == jnp.max(sizes, where=among, initial=sizes.dtype.type(0)))
    for axis, length in enumerate(mask.shape):
        index = lax.full_like(mask, 0, jnp.int32) + lax.broadcasted_iota("int32", mask.shape, axis)
        mask &= index == jnp.min(index, where=mask, initial=length)
    return mask
