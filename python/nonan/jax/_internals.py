"""The names that are private to JAX, or that change between its versions."""

import inspect
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial, partialmethod
from itertools import compress
from operator import not_
from typing import Any

import jax
import jax.export
import numpy as np
from jax.extend import core

# Formulas

SymbolicLength: type = type(jax.export.symbolic_shape("n")[0])


def symbols_of(length: Any) -> dict[str, int | None]:
    return dict.fromkeys(sorted(length._get_vars()))


def evaluate(length: Any, values: Mapping[str, int]) -> int:
    """From its text, since JAX's own way overflows in 32 bits."""
    text = re.sub(r"\b[^\W\d]\w*\b(?!\()", lambda it: f"({values[it[0]]})", str(length))
    return int(eval(text.replace("^", "**"), {"floordiv": operator.floordiv, "mod": operator.mod}))


def weakened(array: Any) -> Any:
    return jax.lax.convert_element_type_p.bind(
        array, new_dtype=array.dtype, weak_type=True, sharding=None
    )


# Devices


def varying_axes(array: Any) -> Any:
    """The axes of a `shard_map` along which it varies."""
    return _varying(jax.typeof(array))


def _varying(aval: Any) -> Any:
    return aval.manual_axis_type.varying if hasattr(aval, "manual_axis_type") else aval.vma


def to_varying(array: Any, axes: tuple[Any, ...]) -> Any:
    cast = partial(jax.lax.pcast, to="varying") if hasattr(jax.lax, "pcast") else jax.lax.pvary
    return cast(array, axes)


def varying_as(arrays: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, it is the transpose of this cast that adds up the devices' gradients."""
    axes = set[Any]().union(*map(varying_axes, others))
    if not axes:
        return list(arrays)
    return [to_varying(it, tuple(axes - varying_axes(it))) for it in arrays]


def sharded_as(array: Any, wanted: Any) -> Any:
    is_alike = jax.typeof(array).sharding.spec == wanted.sharding.spec
    return array if is_alike else jax.sharding.reshard(array, wanted.sharding)


# Only `protect` and `diagnose` need the rest, so the loss of a name must break nothing else.

_LOST: Exception | None = None
try:
    from jax._src import ad_util, source_info_util
    from jax._src.core import eval_trace, mapped_aval, set_current_trace, trace_ctx
    from jax._src.core import jaxprs_in_params as jaxprs_in_params
    from jax._src.interpreters import ad, batching, partial_eval
    from jax._src.lax.control_flow import conditionals
    from jax._src.sharding_impls import UnspecifiedValue
    from jax._src.state import AbstractRef, discharge
    from jax.extend import linear_util

    #: Batching rules that are also told the name of the mapped axis.
    named_batchers = batching.fancy_primitive_batchers
    _BACKWARD_HAS_LOGS = "return_logs" in inspect.signature(ad.backward_pass).parameters
except (AttributeError, ImportError) as error:
    _LOST = error


def require_names_of_protect() -> None:
    if _LOST:
        raise ImportError(
            f"nonan's protect and diagnose do not work with JAX {jax.__version__}; they were "
            "checked with 0.7.0 to 0.12.2. The rest of nonan.jax does not need them."
        ) from _LOST


def as_arrays(values: Sequence[Any]) -> list[Any]:
    """A jaxpr keeps its constants in NumPy's arrays, but a user's rule expects those of JAX."""
    return [jax.numpy.asarray(it) if isinstance(it, np.ndarray) else it for it in values]


def bind(eqn: Any, args: Sequence[Any], **changes: Any) -> list[Any]:
    if eqn.primitive.name in ("custom_vjp_call", "custom_lin"):
        args = as_arrays(args)
    found = eqn.primitive.get_bind_params(eqn.params | changes)
    functions, params = found if isinstance(found, tuple) else ((), found)
    results = eqn.primitive.bind(*functions, *args, **params)
    return list(results) if eqn.primitive.multiple_results else [results]


def source_of(eqn: Any) -> AbstractContextManager[Any]:
    """What is bound in this context keeps the equation's line and its named scopes."""
    names = source_info_util.current_name_stack() + eqn.source_info.name_stack
    traceback = eqn.source_info.traceback
    # Inside one of JAX's own functions, the user's line is that of the call around it.
    own = traceback if source_info_util.user_frame(traceback) else None
    context: AbstractContextManager[Any]
    context = source_info_util.user_context(own, name_stack=names)
    return context


def frames(eqn: Any) -> list[tuple[str, int]]:
    """The files and lines outside JAX that led to an equation, innermost first."""
    found = source_info_util.user_frames(eqn.source_info.traceback)
    return [(it.file_name, it.start_line) for it in found]


def transpose(program: Any, args: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    """The cotangents of those arguments that are `UndefinedPrimal`, and `None` for the others."""
    linear = list(map(ad.is_undefined_primal, args))
    if program.effects:  # Then JAX 0.7 would take every equation to be linear.
        known, program, _, _ = partial_eval.partial_eval_jaxpr_nounits(program, linear, True)
        residuals = core.jaxpr_as_fun(known)(*compress(args, map(not_, linear)))
        args = [*residuals, *compress(args, linear)]
    found = ad.backward_pass(program.jaxpr, False, program.consts, args, cotangents)
    wanted = compress(found, map(ad.is_undefined_primal, args))
    return [next(wanted) if it else None for it in linear]


def jvp(program: Any, args: Sequence[Any], tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The values and tangents of a jaxpr, with symbolic zeros kept as they are."""
    moves = [not is_symbolic_zero(it) for it in tangents]
    derived, moved = ad.jvp_jaxpr(program, moves, False)
    found = iter(core.jaxpr_as_fun(derived)(*args, *compress(tangents, moves)))
    values = [next(found) for _ in moved]
    zeros = (ad.Zero(it.to_tangent_aval()) for it in program.out_avals)
    return values, [next(found) if it else zero for it, zero in zip(moved, zeros, strict=True)]


def cotangent_type(aval: Any) -> Any:
    names = "to_ct_aval", "to_cotangent_aval", "to_tangent_aval"
    return next(getattr(aval, it) for it in names if hasattr(aval, it))()


def is_symbolic_zero(value: Any) -> bool:
    return isinstance(value, ad_util.Zero | ad_util.SymbolicZero)


def varying_axes_in(jaxpr: Any) -> tuple[Any, ...]:
    """The axes of the `shard_map` around a jaxpr, along which any of its values vary."""
    variables = [*jaxpr.invars, *(var for eqn in jaxpr.eqns for var in eqn.outvars)]
    arrays = (it.aval for it in variables if isinstance(it.aval, jax.core.ShapedArray))
    return tuple({axis for it in arrays for axis in _varying(it)})


def is_reference(aval: Any) -> bool:
    return isinstance(aval, AbstractRef)


def op_name(eqn: Any) -> str:
    """That of the primitive, or of the function with its own derivative that it calls."""
    if eqn.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
        return str(eqn.params["call_jaxpr"].jaxpr.debug_info.func_name)
    if "_prim" in eqn.params:  # an op of `jax.experimental.hijax`
        return type(eqn.params["_prim"]).__name__
    return str(eqn.primitive.name)


def used_inputs(program: Any, output: int) -> list[bool]:
    wanted = [at == output for at in range(len(program.out_avals))]
    return list(partial_eval.dce_jaxpr(program.jaxpr, wanted)[1])


def only_returned(program: Any) -> dict[int, int] | None:
    """Which input each of some results is, or `None` if an input has any other use."""
    inputs, results = program.jaxpr.invars, program.jaxpr.outvars
    places = {id(var): at for at, var in enumerate(inputs)}
    found = {at: places[id(it)] for at, it in enumerate(results) if id(it) in places}
    others = [at not in found for at in range(len(results))]
    return None if inputs and any(partial_eval.dce_jaxpr(program.jaxpr, others)[1]) else found


def with_results(program: Any, part: slice) -> Any:
    """The same program, without the equations that only its other results need."""
    count = len(program.out_avals)
    wanted = [at in range(count)[part] for at in range(count)]
    if all(wanted):
        return program
    jaxpr, _, _ = partial_eval.dce_jaxpr_consts(program.jaxpr, wanted, instantiate=True)
    return core.ClosedJaxpr(jaxpr, program.consts)


class _Folding:
    """A trace that runs pure ops on concrete arrays at once, and leaves the rest to another.

    JAX's own `eager_constant_folding` would also run effects, and ops in the bodies of loops.
    """

    def __init__(self, staging: Any) -> None:
        self._staging = staging

    def __getattr__(self, name: str) -> Any:
        return getattr(self._staging, name)

    def stage_value(self, value: Any) -> Any:
        return (eval_trace if _are_concrete([value]) else self._staging).stage_value(value)

    def process_primitive(self, primitive: Any, args: Any, params: Any) -> Any:
        types = tuple(map(jax.typeof, args))
        folds = _are_concrete(args) and not primitive.abstract_eval(*types, **params)[1]
        with set_current_trace(eval_trace if folds else self._staging):
            return primitive.bind(*args, **params)

    def _custom(self, name: str, primitive: Any, function: Any, *rest: Any, **params: Any) -> Any:
        if not _are_concrete(rest[-1]):
            return getattr(self._staging, name)(primitive, function, *rest, **params)
        with set_current_trace(self):
            return function.call_wrapped(*rest[-1])

    process_custom_jvp_call = partialmethod(_custom, "process_custom_jvp_call")
    process_custom_vjp_call = partialmethod(_custom, "process_custom_vjp_call")


def _are_concrete(values: Sequence[Any]) -> bool:
    return not any(isinstance(it, jax.core.Tracer) for it in values)


def folding_constants() -> AbstractContextManager[Any]:
    """For a function that is being traced. In this context, ops on concrete arrays run at once."""
    context: AbstractContextManager[Any] = set_current_trace(_Folding(trace_ctx.trace))
    return context


def with_backward(eqn: Any, first: Any, args: Sequence[Any], wrap: Callable[..., Any]) -> list[Any]:
    """Bind the tangent of a `custom_vjp` function, with `wrap(bwd, first, *args)` for its `bwd`.

    Both of those return the cotangents, and a pytree of logs or `None`.
    """
    bwd = eqn.params["bwd"]

    def with_logs(*given: Any) -> Any:
        found = bwd.call_wrapped(*given)
        return found if _BACKWARD_HAS_LOGS else (found, None)

    def backward(*given: Any) -> Any:
        found = wrap(with_logs, *given)
        return found if _BACKWARD_HAS_LOGS else found[0]

    wrapped = linear_util.wrap_init(backward, debug_info=bwd.debug_info)
    return bind(eqn, [first, *args], bwd=wrapped, num_res=eqn.params["num_res"] + 1)


def switch(eqn: Any, index: Any, branches: Sequence[Callable[[Any], Any]], args: Any) -> Any:
    """A `cond` like the equation's, which may choose by platform.

    Its transpose may need the residuals before the tangents, so the branches are given `args`.
    """
    platforms = eqn.params.get("branches_platforms")
    return conditionals._switch_internal(index, branches, [args], branches_platforms=platforms)


def with_inputs(jaxpr: Any, constvars: list[Any], invars: list[Any]) -> Any:
    names = jaxpr.debug_info._replace(arg_names=("",) * len(invars))
    return jaxpr.replace(constvars=constvars, invars=invars, debug_info=names)


def _flattened(function: Callable[..., Any], args: Any) -> tuple[Any, list[Any], Any]:
    """A jaxpr that first takes what the function closes over, those values, and a tree."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    inner = closed.jaxpr
    jaxpr = with_inputs(inner, [], [*inner.constvars, *inner.invars])
    return jaxpr, list(closed.consts), jax.tree.structure(shapes)


def checkpoint(eqn: Any, function: Callable[..., Any], args: Any) -> Any:
    """A `checkpoint` like the equation's, which may be a recomputation that XLA must keep."""
    jaxpr, consts, tree = _flattened(function, [args])
    barrier = eqn.params["prevent_cse"]
    barrier = barrier if isinstance(barrier, bool) else any(barrier)
    operands = [*consts, *jax.tree.leaves(args)]
    return tree.unflatten(bind(eqn, operands, jaxpr=jaxpr, prevent_cse=barrier))


def scan_counts(eqn: Any) -> tuple[int, int]:
    """How many operands of a `scan` are the same in each turn, and how many are carried."""
    if "ft_in" not in eqn.params:
        return eqn.params["num_consts"], eqn.params["num_carry"]
    fixed, carry, _ = eqn.params["ft_in"].unpack()
    return len(fixed), len(carry)


def scan(eqn: Any, turn: Callable[..., Any], fixed: Any, carry: Any, stacked: Any) -> Any:
    """A `scan` like the equation's, of `turn(fixed, carry, one of stacked)`.

    `stacked` is a pair, of what stands for the equation's own operands and of anything else.
    Its transpose needs the residuals before the tangents, an order that `lax.scan` does not keep.
    """
    length = eqn.params["length"]
    each = jax.tree.map(lambda it: mapped_aval(length, 0, jax.typeof(it)), stacked)
    jaxpr, consts, tree = _flattened(turn, [fixed, carry, each])
    consts += jax.tree.leaves(fixed)
    operands = [*consts, *jax.tree.leaves([carry, stacked])]
    carried = len(jax.tree.leaves(carry))
    counts: dict[str, Any] = {"num_consts": len(consts), "num_carry": carried}
    if "linear" in eqn.params:
        pairs = zip(eqn.params["linear"], [*fixed, *carry, *stacked[0]], strict=True)
        linear = [False] * (len(consts) - len(jax.tree.leaves(fixed)))
        linear += [it for it, value in pairs for _ in jax.tree.leaves(value)]
        counts["linear"] = (*linear, *[False] * (len(operands) - len(linear)))
    if "ft_in" in eqn.params:
        from jax._src import flattree

        inputs = len(consts), carried, len(jax.tree.leaves(stacked))
        groups = {"ft_in": inputs, "ft_out": (carried, len(jaxpr.outvars) - carried)}
        counts = {key: flattree.pack(tuple(map(flattree.nones, it))) for key, it in groups.items()}
    return tree.unflatten(bind(eqn, operands, jaxpr=closed(jaxpr), **counts))


def lowers_its_program(primitive: Any) -> None:
    """Ops of `jax.experimental.hijax` are expanded before compiling, inside our calls too."""

    def expanded(*args: Any, program: Any, **params: Any) -> Any:
        lower = getattr(partial_eval, "lower_jaxpr2", None) or partial_eval.lower_jaxpr
        return primitive.bind(*args, program=lower(program), **params)

    primitive.to_lojax = expanded


def without_references(program: Any) -> Any:
    """The same program, with values in place of the `jax.Ref`s that it makes for itself."""
    if "consts" in inspect.signature(discharge.discharge_state).parameters:
        return core.ClosedJaxpr(*discharge.discharge_state(program.jaxpr, program.consts))
    return discharge.discharge_state(program)


def resharded(array: Any, sharding: Any) -> Any:
    if jax.typeof(array).sharding.mesh.empty:  # JAX 0.7 cannot transpose a move from no mesh.
        shape, shared = np.shape(array), jax.NamedSharding(sharding.mesh, jax.P())
        array = jax.lax.broadcast_in_dim(array, shape, range(len(shape)), out_sharding=shared)
    return jax.sharding.reshard(array, sharding)


def constrained(value: Any, sharding: Any) -> Any:
    """A value that crosses the edge of a `jit`, with the sharding that was asked for there."""
    if isinstance(sharding, UnspecifiedValue) or sharding is None:
        return value
    if isinstance(sharding, jax.NamedSharding) and sharding.mesh.explicit_axes:
        return jax.sharding.reshard(value, sharding)
    return jax.lax.with_sharding_constraint(value, sharding)


def manual_axes(eqn: Any) -> tuple[Any, ...]:
    """The axes of the mesh that a `shard_map` maps over."""
    axes = eqn.params["newly_manual_axes" if "newly_manual_axes" in eqn.params else "manual_axes"]
    return tuple(it for it in eqn.params["mesh"].axis_names if it in axes)


def linear_solve_parts(eqn: Any, args: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """For a `custom_linear_solve`, its four jaxprs with their operands, and its right side.

    They are the product, the transposed product, the solve and the transposed solve.
    """
    parts, rest = [], list(args)
    for jaxpr, count in zip(eqn.params["jaxprs"], eqn.params["const_lengths"], strict=True):
        parts.append((jaxpr, rest[:count]))
        rest = rest[count:]
    return parts, rest


def closed(jaxpr: Any) -> Any:
    return jaxpr if isinstance(jaxpr, core.ClosedJaxpr) else core.ClosedJaxpr(jaxpr, ())
