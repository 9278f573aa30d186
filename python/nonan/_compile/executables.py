"""Compiles a graph on a miss of the cache, and runs it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nonan._compile.cpu import CpuSchedule
from nonan._compile.lower import lower
from nonan._compile.rewrite import rewrite
from nonan._compile.stages import cut_into_stages
from nonan._ir.graph import Graph
from nonan._ir.ops import SIZE, Target
from nonan._ir.resize import outline_of, resized
from nonan._nonan import Cache, CpuPlan, PlainCalls, keep_call, repeat_call
from nonan._trace.call import end, filled, run_body
from nonan._trace.interpreter import make_graph, record
from nonan._trace.trace import Trace, nodes_of

if TYPE_CHECKING:
    from nonan._compile.gpu import GpuPlan

_BOOL = np.dtype(bool)


def cpu_plan(graph: Graph, lengths: Sequence[int], *, use_rules: bool = True) -> CpuPlan:
    """`lengths` are those that other calls may change."""
    graph = rewrite(lower(graph, Target.CPU), use_rules=use_rules).graph
    return CpuSchedule(graph, cut_into_stages(graph, on_gpu=False)).plan(lengths)


def gpu_plan(graph: Graph, *, use_rules: bool = True) -> "GpuPlan":
    from nonan._compile.gpu import GpuPlan

    lowered = rewrite(lower(graph, Target.GPU), use_rules=use_rules).graph
    return GpuPlan(lowered, cut_into_stages(lowered, on_gpu=True), graph)


def compute(trace: Trace, derive: Callable[[Graph], Graph] = lambda it: it) -> list[Any]:
    """The results of an ended trace, or of the graph that its purpose says to `derive` from it."""
    if trace.on_gpu:
        if (on_gpu := Cache.get(trace)) is None:
            on_gpu = gpu_plan(derive(trace.graph()))
            Cache.keep(trace, on_gpu, on_gpu.nbytes, any_lengths=False)
        results: list[Any] | None = on_gpu.run(trace.values(), trace.result_dtypes())
    elif (results := Cache.run(trace)) is None:
        traced, lengths = trace.graph(), trace.free_lengths()
        graph = derive(traced)
        plan = cpu_plan(graph, lengths)
        # A size that another graph brought along may only happen to equal one of the lengths.
        is_general = graph.pinned.isdisjoint(lengths) and all(
            it.op is not SIZE for it in traced.nodes
        )
        Cache.keep(trace, plan, plan.nbytes, any_lengths=is_general)
        results = Cache.run(trace, plan)
    assert results is not None
    return results


def finish(trace: Trace, returned: Any) -> Any:
    """What a body returned, with the traced values computed."""
    if not trace.is_sealed:
        end(trace, returned)
    return filled(returned, compute(trace))


#: Does what `run_fused` would, in a fraction of the time, unless it returns itself.
plain_calls = PlainCalls(Trace, finish)


def run_fused(body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return run_body(body, args, kwargs, finish)


def run_graph(graph: Graph, arrays: Sequence[Any], new: Mapping[int, int]) -> list[Any]:
    """`resized(graph, new)`, on NumPy arrays of the shapes and dtypes of its inputs."""
    call = (graph, None, None, *arrays)
    if not new and (results := repeat_call(call)) is not None:
        return results  # type: ignore[no-any-return]
    shapes, starts, _, dtypes = outline_of(graph)
    trace, get = Trace(), new.get
    try:
        # The graph's identity and its numbers make a key, without recording its nodes.
        for array in arrays:
            trace.host_input(array)
        for shape in shapes:
            trace.record(graph, _BOOL, tuple(map(get, shape, shape)), (), (), 0)
        starts = tuple(map(get, starts, starts))
        trace.end([trace.record(graph, it, (), (), starts, 0) for it in dtypes])
        if (results := Cache.run(trace)) is None:
            results = Cache.run(trace, _plan_for(resized(graph, new), trace, len(arrays)))
        if not new:
            keep_call(call, trace)
    finally:
        trace.close()
    return results  # type: ignore[no-any-return]


def _plan_for(graph: Graph, trace: Trace, count: int) -> CpuPlan:
    """Keeps it for the trace, which starts with the graph's inputs."""
    inputs, lengths = list(nodes_of(trace.contents()[0][:count])), trace.free_lengths()
    given, wanted = ([(it.dtype, it.shape) for it in part] for part in (inputs, graph.inputs))
    if given != wanted:
        raise ValueError(f"this formula was traced for arrays like {wanted}, not {given}")
    remade = make_graph(lambda *values: record(graph, values), inputs)
    plan = cpu_plan(remade, lengths)
    Cache.keep(trace, plan, plan.nbytes, any_lengths=remade.pinned.isdisjoint(lengths))
    return plan
