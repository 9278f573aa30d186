"""Runs a formula on nonan's own back ends."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nonan._fuse.plan import compute
from nonan._fuse.totals import Sweeps
from nonan._fuse.trace import Trace
from nonan._grad.formula import Formula, literal
from nonan._grad.linear import is_unknown, refuse_unknown, scatter_in_steps, selection_of
from nonan._ir.graph import Node
from nonan._ir.ops import CHAIN_PRODUCT, CHAIN_QUOTIENT, Whole
from nonan._nonan import Rerun, mul_no_nan, xdivy
from nonan._reductions import recipe_of

#: A formula is rarely given arrays in more layouts than this.
_MAX_LAYOUTS = 16


def in_steps(node: Node, operands: list[Any]) -> Any:
    """What the kernels and the shaders lack."""
    op = node.op
    if isinstance(op, Whole):
        if op.name == "scatter":
            return scatter_in_steps(operands[0], selection_of(node, operands[0].shape))
        if is_unknown(node):
            return refuse_unknown(node)
        sweeps = Sweeps(tuple(op.options["axes"]), op.options["keepdims"])
        return recipe_of(op).formula(sweeps, operands)
    if node.dtype.kind == "c" and op in (CHAIN_PRODUCT, CHAIN_QUOTIENT):
        x, y = operands
        if op is CHAIN_PRODUCT:
            return np.where(x == 0, 0, mul_no_nan(x, y))
        return np.where(np.isinf(y), 0, xdivy(x, y))
    return None


def run_on_cpu(formula: Formula, arrays: Sequence[Any]) -> list[Any]:
    """Each array must have the form of its input."""
    reruns: dict[object, Rerun] = formula.kept.setdefault(Rerun, {})
    layout = tuple([it.strides for it in arrays])
    if rerun := reruns.get(layout):
        return rerun.run(arrays)
    trace = Trace()
    try:
        # As bare inputs: what is true of a constant need not be of the next run's array.
        trace.end(formula.record(list(map(trace.host_input, arrays)), in_steps))
        results = compute(trace)
        if len(reruns) >= _MAX_LAYOUTS:
            reruns.clear()
        reruns[layout] = Rerun(trace, len(arrays))
        return results
    finally:
        trace.close()


def run_on_gpu(formula: Formula, arrays: Sequence[Any]) -> list[Any]:
    trace = Trace()

    def leaf(array: Any) -> Any:
        is_number = isinstance(array, np.ndarray) and not array.shape and array.dtype.isnative
        return literal(trace, np.asarray(array)) if is_number else trace.input(array)

    try:
        trace.end(formula.record(list(map(leaf, arrays)), in_steps))
        return compute(trace)
    finally:
        trace.close()
