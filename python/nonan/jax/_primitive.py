"""A formula as one primitive, whose tangent, transpose and batch are the same primitive."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.extend.core
import numpy as np
from jax.interpreters import ad, batching, mlir

from nonan._autodiff.linear import UNKNOWN
from nonan._autodiff.transforms import jvp, transposed
from nonan._frameworks.formula import Formula
from nonan._ir.cache import memoized
from nonan._ir.dtypes import is_inexact
from nonan._ir.graph import Graph, Node
from nonan._trace.interpreter import rewritten
from nonan.jax._bounds import checked_values, checks_of
from nonan.jax._internals import sharded_as, varying_as
from nonan.jax._replayer import replay

_PRIMITIVE = jax.extend.core.Primitive("nonan_formula")
_PRIMITIVE.multiple_results = True


def bind(formula: Formula, inputs: Sequence[Any]) -> list[Any]:
    return list(_PRIMITIVE.bind(*varying_as(inputs, inputs), formula=formula))


@memoized
def _compiled(formula: Formula) -> Any:
    return jax.jit(partial(_lower, formula=formula))


def _evaluate(*inputs: Any, formula: Formula) -> Any:
    if checks := checks_of(formula.graph):
        values = _compiled(formula.with_graph(checked_values(formula.graph)))(*inputs)
        for it, (_, length, check) in zip(values, checks, strict=True):
            check(np.asarray(it), formula.by_stand_in().get(length, length))
    return _compiled(formula)(*inputs)


def _lower(*inputs: Any, formula: Formula) -> list[Any]:
    return varying_as(replay(formula, *inputs), inputs)


def _outputs(*inputs: Any, formula: Formula) -> list[Any]:
    """JAX's own ops tell how each is sharded."""
    outline = formula.with_graph(_outline(formula.graph))
    return list(_compiled(outline).trace(*inputs).jaxpr.out_avals)


@memoized
def _outline(graph: Graph) -> Graph:
    """With zeros for the derivatives that are unknown, which may yet turn out not to be needed."""

    def lower(node: Node, operands: list[Any]) -> Any:
        return operands[0].trace.zeros(node.dtype, node.shape) if node.op is UNKNOWN else None

    if all(it.op is not UNKNOWN for it in graph.nodes):
        return graph
    return rewritten(graph, lower)


def _present(values: Sequence[Any]) -> tuple[int, ...]:
    return tuple(at for at, it in enumerate(values) if type(it) is not ad.Zero)


def _jvp(primals: Sequence[Any], given: Sequence[Any], *, formula: Formula) -> Any:
    values, varied = bind(formula, primals), _present(given)
    results = tuple(at for at, it in enumerate(formula.graph.outputs) if is_inexact(it.dtype))
    inputs = [*primals, *(given[it] for it in varied)]
    tangents = bind(formula.with_graph(jvp(formula.graph, varied, results)), inputs)
    found = dict(zip(results, tangents, strict=True))
    types = enumerate(jax.typeof(it).to_tangent_aval() for it in values)
    return values, [sharded_as(found[at], it) if at in found else ad.Zero(it) for at, it in types]


def _transpose(cotangents: Sequence[Any], *inputs: Any, formula: Formula) -> list[Any]:
    """JAX's transposes take no conjugates, and ours do."""
    linear = tuple(at for at, it in enumerate(inputs) if ad.is_undefined_primal(it))
    if not (results := _present(cotangents)):
        return [None] * len(inputs)
    given = [it for it in inputs if not ad.is_undefined_primal(it)]
    given += [jax.numpy.conj(cotangents[it]) for it in results]
    transpose = formula.with_graph(transposed(formula.graph, linear, results))
    found = dict(zip(linear, bind(transpose, given), strict=True))
    return [
        sharded_as(found[at].conj(), it.aval) if at in found else None
        for at, it in enumerate(inputs)
    ]


def _batch(inputs: Sequence[Any], axes: Sequence[int | None], *, formula: Formula) -> Any:
    pairs = list(zip(inputs, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    moved = [x if axis is None else jax.numpy.moveaxis(x, axis, 0) for x, axis in pairs]
    results = bind(formula.batched([it is not None for it in axes], size), moved)
    return results, [0] * len(results)


_PRIMITIVE.def_impl(_evaluate)
_PRIMITIVE.def_abstract_eval(_outputs)
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_lower, multiple_results=True))
ad.primitive_jvps[_PRIMITIVE] = _jvp
ad.primitive_transposes[_PRIMITIVE] = _transpose
batching.primitive_batchers[_PRIMITIVE] = _batch
