"""All that is worked out from a graph before it runs, and the caches of that."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any

from nonan._fuse.cpu import CpuSchedule
from nonan._fuse.rewrite import has_attempts, has_shifts, rewrite
from nonan._fuse.stages import cut_into_stages
from nonan._fuse.trace import Trace
from nonan._ir.graph import Graph
from nonan._nonan import CpuPlan, Plans

if TYPE_CHECKING:
    from nonan._fuse.gpu import GpuPlan

#: A plan takes memory in proportion to its graph, so fewer of the large ones are kept.
_SMALL_GRAPH = 200

cpu_plans = Plans()


def cpu_plan(trace: Trace, *, use_rules: bool = True) -> CpuPlan:
    traced, lengths = trace.graph(), trace.free_lengths()
    make = partial(_cpu_plan, traced, lengths, use_rules)
    plan: Callable[[], CpuPlan] = make
    if use_rules and has_shifts(traced):
        plan = partial(make, cache(plan))
    if use_rules and has_attempts(traced):
        plan = partial(make, cache(plan), hopeful=True)
    return plan()


def _cpu_plan(
    traced: Graph,
    lengths: list[int],
    use_rules: bool,
    careful: Callable[[], CpuPlan] | None = None,
    *,
    hopeful: bool = False,
) -> CpuPlan:
    """Given a careful plan to turn to, it does without shifts."""
    graph, literals, _, _ = rewrite(
        traced, use_rules=use_rules, unshifted=careful is not None, hopeful=hopeful
    )
    stages = cut_into_stages(graph, on_gpu=False)
    schedule = CpuSchedule(graph, stages, traced.leaves + len(literals))
    return schedule.plan(literals, lengths, careful, {node.op for node in traced.nodes})


def gpu_plan(traced: Graph, *, use_rules: bool = True) -> "GpuPlan":
    from nonan._fuse.gpu import GpuPlan

    graph, literals, _, _ = rewrite(traced, use_rules=use_rules)
    return GpuPlan(graph, cut_into_stages(graph, on_gpu=True), traced.leaves, literals)


_small_gpu_plans = lru_cache(maxsize=256)(gpu_plan)
_large_gpu_plans = lru_cache(maxsize=4)(gpu_plan)


def compute(trace: Trace) -> list[Any]:
    """The results of an ended trace."""
    if trace.on_gpu:
        graph = trace.graph()
        plans = _small_gpu_plans if len(graph.nodes) <= _SMALL_GRAPH else _large_gpu_plans
        return plans(graph).run(trace.values(), trace.result_dtypes())
    results = cpu_plans.run(trace)
    if results is None:
        plan = cpu_plan(trace)
        cpu_plans.keep(trace, plan)
        results = cpu_plans.run(trace, plan)
        assert results is not None
    return results
