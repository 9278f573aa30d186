"""Follows the NaNs and infinities of a program's results back to the places where they arose.

One arises at an element that is not finite though all that it depends on is, or that is NaN though
nothing it depends on is. Each value has a shadow, which is linear in a probe at each place and
passes only through elements that are not finite. So one transpose finds every place to blame.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonan.jax._protect import dependence, internals, walk
from nonan.jax._protect.dependence import Operand, blank
from nonan.jax._protect.places import PLACE, Place
from nonan.jax._protect.walk import Walk

#: The most operands that are shown for one element.
_SHOWN = 4
#: A record is a count and the number of operands, and then two parts each of a value and operands.
_RECORD = 2 + 2 * (1 + _SHOWN)


class Example(NamedTuple):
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
        return Place("add_any", None, "backward", shown=(0, 1))
    return Place("while", None, "forward") if eqn.primitive.name == "while" else None


def _site(eqn: Any, _: Any, outer: tuple[int, ...]) -> Any:
    place = _place_of(eqn)
    return place and [place and _Site(place, outer) for _ in eqn.outvars]


class Blame:
    """One run of a program. If `zeros_win`, no blame passes through a product with a zero."""

    def __init__(self, program: Any, args: Sequence[Any], *, zeros_win: bool = False) -> None:
        active = (True,) * len(args)
        sites = walk.layout(program, active, _site)
        tracing = Walk(
            partial(_step, zeros_win), partial(_lift, 1), lambda it: it.value, enters_while=False
        )

        def shadows(state: Any) -> Any:
            results, counts = tracing.run(program, [_lift(1, it) for it in args], active, state)
            return [it.signals[0] for it in results], ([it.value for it in results], counts)

        probes = jax.tree.map(lambda it: np.zeros((*it.outer, _RECORD), _widest()), sites)
        _, self._pull, (self.results, counts) = jax.vjp(shadows, probes, has_aux=True)
        self._places = [it.place for it in jax.tree.leaves(sites)]
        #: How many elements arise at each place where any does.
        self.counts: dict[Place, int] = {}
        for place, records in self._records(counts):
            self.counts[place] = self.counts.get(place, 0) + int(records[:, 0].sum(dtype=float))

    def _records(self, state: Any) -> Iterator[tuple[Place, Any]]:
        for place, records in zip(self._places, jax.tree.leaves(state), strict=True):
            records = np.asarray(records).reshape(-1, _RECORD)
            if records[:, 0].any():
                yield place, records[records[:, 0] != 0]

    def of(self, masks: Sequence[Any]) -> dict[Place, Example]:
        """The places to blame for some elements of each result."""
        seeds = [blank(x) + mask for x, mask in zip(self.results, masks, strict=True)]
        found: dict[Place, Example] = {}
        for place, records in self._records(self._pull(seeds)[0]):
            pairs = records[0, 2:].reshape(-1, 2).tolist()
            value, *operands = (complex(*it) if it[1] else it[0] for it in pairs)
            found.setdefault(place, Example(value, tuple(operands[: int(records[0, 1])])))
        return found


def _widest() -> Any:
    return jnp.result_type(float)


def _is_bad(value: Any) -> Any:
    return ~jnp.isfinite(value)


def _signal(test: Callable[[Any], Any], value: Any) -> Any:
    return None if (zeros := blank(value)) is None else zeros + test(value)


def _through(
    eqn: Any, given: list[_Traced], results: list[Any], zeros_win: bool, only_bad: bool
) -> list[_Traced]:
    """Pass each of the signals on, inside functions that have their own derivative too."""
    count = len(given[0].signals) if given else 0
    if inside := walk.inside(eqn):

        def step(inner: Any, given: list[_Traced], *_: Any) -> Any:
            if not any(map(walk.is_inexact, (it.aval for it in inner.outvars))) or not given:
                found = internals.bind(inner, [it.value for it in given]) if inner.outvars else []
                return [_lift(count, it) for it in found], None
            found = [] if walk.inside(inner) else internals.bind(inner, [it.value for it in given])
            return _through(inner, given, found, zeros_win, only_bad), None

        lifting = Walk(step, partial(_lift, count), lambda it: it.value, enters_while=False)
        return lifting.run(inside, given, (True,) * len(given))[0]

    def spread(at: int) -> list[Any]:
        if eqn.primitive.name in {*dependence.FLAT, "sign"}:  # no slope, but a NaN gets through
            found = [given[0].signals[at]]
        else:
            is_wanted = zeros_win and at == 0
            operands = [Operand(it.value, it.signals[at], is_wanted) for it in given]
            found = dependence.spread(eqn, operands, results)
        return [
            jnp.where(_is_bad(x), it, 0) if only_bad and it is not None else it
            for x, it in zip(results, found, strict=True)
        ]

    return list(map(_Traced, results, zip(*map(spread, range(count)), strict=True)))


def _step(zeros_win: bool, eqn: Any, given: list[_Traced], _: Any, probes: Any) -> Any:
    values = [it.value for it in given]
    results, place = internals.bind(eqn, values), _place_of(eqn)
    floats = [at for at, it in enumerate(eqn.outvars) if walk.is_inexact(it.aval)]
    found = [_lift(1, it) for it in results]
    counts = probes and [lax.stop_gradient(it) for it in probes]
    if all(_is_known_finite(results[it]) for it in floats):
        return found, counts
    if place is None:
        return _through(eqn, given, results, zeros_win, True) if given else found, counts
    signalled = [
        _Traced(it.value, (*it.signals, _signal(_is_bad, it.value), _signal(jnp.isnan, it.value)))
        for it in given
    ]
    if place.is_input or not given:
        traced = [_lift(3, it) for it in results]
    else:
        traced = _through(eqn, signalled, results, zeros_win, True)
    for at in floats:
        value, (shadow, from_bad, from_nan) = results[at], traced[at].signals
        arises = _is_bad(value) & (from_bad == 0) | jnp.isnan(value) & (from_nan == 0)
        probe = _on_one_device(probes[at], value)
        tap = _tap(partial(_record, eqn, place, at))
        found[at] = _Traced(value, (shadow + tap(probe, arises, values, results),))
        total = jnp.sum(arises, dtype=_widest())
        counts[at] += _on_one_device(lax.full_like(counts[at], 1), value, back=True) * total
    return found, counts


def _is_known_finite(value: Any) -> bool:
    return not isinstance(value, jax.core.Tracer) and bool(np.isfinite(np.asarray(value)).all())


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
        blamed = arises & (cotangent != 0)
        if isinstance(blamed, jax.core.Tracer) or blamed.any():
            probe += record(blamed, values, results)
        return probe, None, None, None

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
    parts = [jnp.any(blamed), len(pairs := pairs[:_SHOWN])]
    for array, mask in (results[at], first), *pairs:
        element = jnp.where(mask, array, 0).sum()
        parts += [jnp.real(element), jnp.imag(element)]
    record = jnp.stack([jnp.asarray(it, _widest()) for it in parts])
    return jnp.where(jnp.any(blamed), jnp.pad(record, (0, _RECORD - len(parts))), 0)


def _largest_operands(eqn: Any, at: int, element: Any, values: Any, results: Any) -> list[Any]:
    """In each operand that the op reads, the largest of the elements that one element comes from."""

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


def _largest(sizes: Any, among: Any) -> Any:
    """A mask of one element. It takes no index, which an array that is sharded may refuse."""
    mask = among & (sizes == jnp.max(sizes, where=among, initial=sizes.dtype.type(0)))
    for axis, length in enumerate(mask.shape):
        index = lax.full_like(mask, 0, jnp.int32) + lax.broadcasted_iota("int32", mask.shape, axis)
        mask &= index == jnp.min(index, where=mask, initial=length)
    return mask
