"""The backend "nonan" of `torch.compile`: Inductor, on a backward graph that has the guards.

The compiler finds that graph by running a backward pass on stand-ins for the tensors. So it is
enough to protect a region's results while it is traced.
"""

import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._protect import backward, factors, nodes, unguarded
from nonan.torch._protect.products import tensors_in

#: For each time that the region now being compiled was traced, what it hides.
_TRACES = ContextVar[list[factors.Inside]]("traces")


def _protected(*values: Any) -> tuple[Any, ...]:
    backward.protect_results(tensors := tensors_in(values))
    _TRACES.get([]).append(factors.inside([it.grad_fn for it in tensors if it.grad_fn]))
    return values


def guard(module: torch.fx.GraphModule) -> None:
    """The arguments are protected too, as those that the region writes to are among its results."""
    graph = module.graph
    for node in list(graph.nodes):
        if node.op == "call_function" and node.target in internals.GRADIENT_CALLS:
            with graph.inserting_before(node):
                call = graph.call_function(_protected, node.args[:1])
                node.update_arg(0, graph.call_function(operator.getitem, (call, 0)))
    output = graph.output_node()
    results = output.all_input_nodes
    arguments = graph.find_nodes(op="placeholder")
    with graph.inserting_before(output):
        call = graph.call_function(_protected, (*results, *arguments))
        for index, it in enumerate(results):
            result = graph.call_function(operator.getitem, (call, index))
            result.meta = dict(it.meta)
            output.replace_input_with(it, result)
    module.recompile()


def backend(
    module: torch.fx.GraphModule, inputs: list[Any], mode: str | None = None, options: Any = None
) -> Callable[..., Any]:
    if any(internals.begins_forward_mode(it.target) for it in module.graph.nodes):
        unguarded.warn("protect cannot guard forward mode within a compiled region")
    guard(module)
    token = _TRACES.set(traces := list[factors.Inside]())
    try:
        compiled = internals.inductor(module, inputs, mode, options)
    finally:
        _TRACES.reset(token)

    def run(*args: Any) -> Any:
        first = internals.next_sequence_number()
        results = compiled(*args)
        numbers = range(first, internals.next_sequence_number())

        def is_new(node: internals.Node) -> bool:
            return internals.sequence_number(node) in numbers

        starts = [it.grad_fn for it in (*results, *args) if isinstance(it, Tensor) and it.grad_fn]
        for node in nodes.behind(filter(is_new, starts), is_new):
            node.metadata[nodes.COMPILED] = True
            factors.note_inside(node, traces or [factors.Inside(True, True)])
        return results

    return run
