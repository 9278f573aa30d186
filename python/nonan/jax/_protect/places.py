"""JAX's own gradient of a function, with each op and each op's transpose as a labelled equation."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import ad

import nonan
from nonan._frameworks import report
from nonan._frameworks.report import Location, OpaqueOp
from nonan.jax import _internals as internals
from nonan.jax._protect import calls, dependence, guards, walk
from nonan.jax._protect.rewrite import GUARDED
from nonan.jax._protect.walk import Activity, Walk, replaced

_LIBRARIES = os.path.dirname(nonan.__file__) + os.sep, "site-packages", "dist-packages"


@dataclass(frozen=True)
class Place(report.Place):
    #: Whether it only marks where an argument or a constant enters.
    is_input: bool = False
    #: For an element-wise op, which operands of the equation the report shows.
    shown: tuple[int, ...] | None = field(default=None, compare=False)


def _run(*args: Any, program: Any, place: Place) -> Any:
    return core.jaxpr_as_fun(program)(*args)


PLACE = guards.primitive("nonan_place", _run, multiple_results=True)
PLACE.def_effectful_abstract_eval(lambda *_, program, place: (program.out_avals, program.effects))


def _flat(primals: Sequence[Any], _: Any, **params: Any) -> Any:
    """The rule for places that nothing is meant to differentiate. The others have their own."""
    results = PLACE.bind(*primals, **params)
    return results, [ad.Zero(jax.typeof(it).to_tangent_aval()) for it in results]


ad.primitive_jvps[PLACE] = _flat


def location_of(enclosing: Sequence[Any]) -> Location | None:
    """An equation's traceback ends at the loop or call around it, which has the rest."""
    frames = [it for eqn in reversed(enclosing) for it in internals.frames(eqn)]
    own = (it for it in frames if not any(part in it[0] for part in _LIBRARIES))
    return Location(*next(own, frames[0])) if frames else None


def _at(place: Place, function: Any, args: Sequence[Any]) -> list[Any]:
    return list(PLACE.bind(*args, program=jax.make_jaxpr(function)(*args), place=place))


def argument(name: str, value: Any) -> Any:
    return _at(Place(name, None, "argument", is_input=True), lambda it: [it], [value])[0]


class Labeller:
    def __init__(self) -> None:
        self.opaque: dict[OpaqueOp, None] = {}
        self._enclosing: list[Any] = []

    def run(self, closed: Any, args: Sequence[Any], active: Activity) -> list[Any]:
        labelling = Walk(self._step, self._constant, context=self._inside, recomputes=False)
        return labelling.run(closed, args, active)[0]

    @contextlib.contextmanager
    def _inside(self, eqn: Any) -> Iterator[None]:
        self._enclosing.append(eqn)
        with internals.source_of(eqn):
            yield
        self._enclosing.pop()

    def _constant(self, value: Any) -> Any:
        if not walk.is_inexact(jax.typeof(value)) or np.isfinite(np.asarray(value)).all():
            return value
        op = self._enclosing[-1].primitive.name if self._enclosing else ""
        neutral = {"max": -np.inf, "min": np.inf}.get(op, np.nan)
        if np.all(np.asarray(value) == neutral):  # it changes nothing
            return value
        place = Place("a constant", location_of(self._enclosing), "forward", is_input=True)
        return _at(place, lambda it: [it], [value])[0]

    def _step(self, eqn: Any, args: list[Any], active: Activity, _: Any) -> Any:
        name, location = _name(eqn), location_of(self._enclosing)
        shown = tuple(range(len(args))) if dependence.is_elementwise(eqn) else None
        if eqn.primitive is guards.SCALE:  # a guarded product of an inner `protect`
            name, shown = "div" if eqn.params["kind"] == "div" else "mul", (1, 2)
        varied = [at for at, it in enumerate(active) if it]

        def evaluate(*given: Any) -> list[Any]:
            if eqn.primitive is not calls.SEALED or not varied:
                return internals.bind(eqn, given)
            # An inner `protect` takes more care once it sees that it is differentiated again.
            op = dependence.as_function(eqn, given, varied)
            return list(jax.vjp(op, *(given[it] for it in varied))[0])

        def forward(*given: Any) -> list[Any]:
            return _at(Place(name, location, "forward", shown=shown), evaluate, given)

        if not varied or eqn.primitive.name in dependence.FLAT or not walk.any_inexact(eqn.outvars):
            return forward(*args), None

        def keep(*given: Any) -> Any:
            values = [it.value for it in given]
            results = forward(*values)
            return results, (values, results)

        def backward(kept: Any, cotangents: Sequence[Any]) -> Any:
            values, results = kept
            present = [
                at
                for at, it in enumerate(cotangents)
                if guards.is_present(it) and walk.is_inexact(eqn.outvars[at].aval)
            ]
            if not present:
                return (None,) * len(args)
            given = [*values, *results, *(cotangents[it] for it in present)]
            program = _transposed(eqn, varied, present, given)
            if _is_opaque(program, len(present)):
                self.opaque[OpaqueOp(name, location)] = None
            place = Place(name, location, "backward", shown=shown and (*shown, len(given) - 1))
            found = PLACE.bind(*given, program=program, place=place)
            return tuple(replaced([None] * len(args), varied, found))

        op = jax.custom_vjp(forward)
        op.defvjp(keep, backward, symbolic_zeros=True)
        return op(*args), None


def _name(eqn: Any) -> str:
    is_ours = eqn.primitive is calls.SEALED or walk.is_call_of(eqn, GUARDED)
    inner = walk.inside(eqn).jaxpr.eqns if is_ours else []
    return _name(inner[-1]) if inner else internals.op_name(eqn)


def _transposed(eqn: Any, varied: list[int], present: list[int], given: list[Any]) -> Any:
    """The program from an op's operands, results and cotangents to the operands' cotangents."""
    count, end = len(eqn.invars), len(eqn.invars) + len(eqn.outvars)

    def pull(*given: Any) -> Any:
        op = dependence.as_function(eqn, given[:count], varied)

        def used(*chosen: Any) -> Any:
            results = op(*chosen)
            return [results[it] for it in present]

        return jax.vjp(used, *(given[it] for it in varied))[1](list(given[end:]))

    def reusing_results(*given: Any) -> Any:
        """If they were computed again, a NaN among them would seem to arise again."""

        def step(inner: Any, args: list[Any], *_: Any) -> Any:
            is_op = inner.primitive is eqn.primitive and len(args) == count
            is_op = is_op and internals.op_name(inner) == internals.op_name(eqn)
            is_op = is_op and all(x is y for x, y in zip(args, given, strict=False))
            is_op = is_op and (eqn.primitive.name in walk.CUSTOM or inner.params == eqn.params)
            return list(given[count:end]) if is_op else internals.bind(inner, args), None

        return Walk(step).run(jax.make_jaxpr(pull)(*given), given, (False,) * len(given))[0]

    return jax.make_jaxpr(reusing_results)(*given)


def _is_opaque(program: Any, count: int) -> bool:
    """Whether its last operands, the cotangents, pass through an op that cannot be guarded."""
    jaxpr = program.jaxpr
    active_among = walk.activity(jaxpr, (False,) * (len(jaxpr.invars) - count) + (True,) * count)
    touched = jaxpr.replace(eqns=[it for it in jaxpr.eqns if any(active_among(it.invars))])
    return any(map(dependence.is_opaque, walk.equations(touched)))
