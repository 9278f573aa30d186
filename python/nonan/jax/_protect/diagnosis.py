"""`diagnose`: which NaNs reach a function's result or its gradient, and which `protect` cures."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonan._frameworks.report import Finding, Report
from nonan.jax._protect import guards, places, roots, sites, transform, walk
from nonan.jax._protect.blame import Blame, staging
from nonan.jax._protect.walk import replaced


def diagnose(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Report:
    if not callable(function):
        raise TypeError(
            f"diagnose takes a function and its arguments, not {type(function).__name__}"
        )
    paths, tree = jax.tree.flatten_with_path((args, kwargs))
    leaves = [it for _, it in paths]
    # Other numbers are static, as they are for `protect`.
    differentiated = [path[0].idx == 0 and path[1].idx == 0 for path, _ in paths]
    inputs = [at for at, it in enumerate(leaves) if _is_float(it, differentiated[at])]
    values, active = [leaves[it] for it in inputs], tuple(differentiated[it] for it in inputs)

    def scalar(*given: Any) -> Any:
        args, kwargs = tree.unflatten(replaced(leaves, inputs, given))
        return _checked(function(*args, **kwargs))

    try:
        closed = transform.traced(scalar, *values, folds=False)
    except transform.NEEDS_A_VALUE:
        # Python reads the other arguments, so they must be constants.
        inputs = [it for it in inputs if differentiated[it]]
        values, active = [leaves[it] for it in inputs], (True,) * len(inputs)
        closed = transform.traced(scalar, *values, folds=True)
    if any(isinstance(it, jax.core.Tracer) for it in (*leaves, *closed.consts)):
        raise TypeError("diagnose needs concrete values: call it outside jit, grad and vmap")
    return _report(closed, [_name(function, paths[it][0]) for it in inputs], values, active)


@walk.promoting()
def _report(closed: Any, names: list[str], values: list[Any], active: walk.Activity) -> Report:
    labeller = places.Labeller()

    def labelled(*given: Any) -> Any:
        named = list(map(places.argument, names, given))
        return _with_gradient(lambda *it: labeller.run(closed, it, active), active, named)

    program = jax.make_jaxpr(labelled)(*values)
    blame = Blame(program, values)
    result, *gradient = (~jnp.isfinite(it) for it in blame.results)
    of_result = blame.of([result, *[False] * len(gradient)])
    of_gradient = blame.of([False, *gradient])

    # A result that is not finite keeps JAX's own gradient.
    uncured = of_result | of_gradient
    if of_gradient and not result:
        with_gradient = partial(_with_gradient, lambda *it: transform.call(closed, it), active)
        protected = staging(closed)(with_gradient)(values)
        left, uncured = [~jnp.isfinite(it) for it in protected], {}
        if any(map(jnp.any, left)):
            marks = staging(closed)(lambda it: roots.find(closed, it, active))(values)
            if marks.highest[sites.WILD] <= guards.DEAD:
                uncured = Blame(program, values, zeros_win=True).of(left)
            uncured = uncured or blame.of(left)

    # The elements that are counted and shown are among those that matter.
    examples = blame.of([result, *gradient]) if of_result else of_gradient
    findings = tuple(
        Finding(
            *(it.op, it.location, it.phase, *examples[it]),
            reaches_result=it in of_result,
            reaches_gradient=it in of_gradient,
            cured=it not in uncured,
        )
        for it in dict.fromkeys(blame.places)
        if it in examples
    )
    # The infinity of `log(0)` is not harmless if its derivative is among the findings.
    harmless = {(it.op, it.location) for it in blame.places}
    harmless -= {(it.op, it.location) for it in findings}
    return Report(findings, len(harmless), tuple(labeller.opaque))


def _is_float(leaf: Any, is_differentiated: bool) -> bool:
    if isinstance(leaf, jax.Array | np.ndarray | np.generic):
        return walk.is_inexact(leaf)
    return isinstance(leaf, float | complex) and (is_differentiated or not np.isfinite(leaf))


def _checked(result: Any) -> Any:
    if not isinstance(result, jax.Array | np.ndarray | np.generic | float):
        found = type(result).__name__
    elif jnp.ndim(result) or not jnp.issubdtype(jnp.result_type(result), jnp.floating):
        found = jax.typeof(result).str_short()
    else:
        return result
    hint = "; if the loss comes first, pass lambda *args: f(*args)[0]" * isinstance(result, tuple)
    raise TypeError(
        f"diagnose needs a function that returns one real floating scalar, not {found}{hint}"
    )


def _with_gradient(run: Callable[..., Any], active: walk.Activity, values: Sequence[Any]) -> Any:
    varied = [at for at, it in enumerate(active) if it]
    differentiate = jax.value_and_grad(lambda given: run(*replaced(values, varied, given))[0])
    result, gradient = differentiate([values[it] for it in varied])
    return [result, *gradient]


def _name(function: Callable[..., Any], path: Sequence[Any]) -> str:
    """Such as `batch['x']`, for the path of a leaf in the pair of `args` and `kwargs`."""
    if path[0].idx == 1:
        return str(path[1].key + jax.tree_util.keystr(path[2:]))
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [it.name for it in parameters if it.kind <= it.POSITIONAL_OR_KEYWORD]
    name = names[path[1].idx] if path[1].idx < len(names) else f"args[{path[1].idx}]"
    return str(name + jax.tree_util.keystr(path[2:]))
