"""The backend "nonan" of `torch.compile`: Inductor, on a backward graph that has the guards.

The compiler finds that graph by running a backward pass on stand-ins for the tensors. So it is
enough to protect a region's results while it is traced.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nonan.torch._protect import backward, internals, nodes
from nonan.torch._protect.products import tensors_in


def _protected(*values: Any) -> tuple[Any, ...]:
    backward.protect_results(tensors_in(values))
    return values


def guard(module: torch.fx.GraphModule) -> None:
    """The arguments are protected too, as those that the region writes to are among its results."""
    graph = module.graph
    output = graph.output_node()
    results = output.all_input_nodes
    arguments = graph.find_nodes(op="placeholder")
    with graph.inserting_before(output):
        call = graph.call_function(_protected, (*results, *arguments))
        for index, it in enumerate(results):
            output.replace_input_with(it, graph.call_function(operator.getitem, (call, index)))
            output.all_input_nodes[index].meta = dict(it.meta)
    module.recompile()


def backend(
    module: torch.fx.GraphModule, inputs: list[Any], mode: str | None = None, options: Any = None
) -> Callable[..., Any]:
    guard(module)
    compiled = internals.inductor(module, inputs, mode, options)

    def run(*args: Any) -> Any:
        first = internals.next_sequence_number()
        results = compiled(*args)

        def is_new(node: internals.Node) -> bool:
            return first <= internals.sequence_number(node) < last

        last = internals.next_sequence_number()
        starts = [it.grad_fn for it in (*results, *args) if isinstance(it, Tensor) and it.grad_fn]
        for node in nodes.behind(filter(is_new, starts), is_new):
            node.metadata[backward.GUARDED_BY_COMPILER] = True
        return results

    return run


internals.register_backend("nonan", backend)
