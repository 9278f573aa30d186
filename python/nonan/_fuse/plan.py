"""All that is worked out from a graph before it runs, and the cache of that."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from nonan._fuse.cpu import CpuRunner
from nonan._fuse.rewrite import rewrite
from nonan._fuse.runner import Runner
from nonan._fuse.stages import cut_into_stages
from nonan._ir.dtypes import DType
from nonan._ir.graph import Graph
from nonan._ir.ops import Kind

#: A plan takes memory in proportion to its graph, so fewer of the large ones are kept.
_SMALL_GRAPH = 200


class Plan:
    def __init__(self, traced: Graph, on_gpu: bool, *, use_rules: bool = True) -> None:
        graph, self._literals, _, _ = rewrite(traced, use_rules=use_rules)
        stages = cut_into_stages(graph, on_gpu=on_gpu)
        leaves = sum(node.op.kind is Kind.LEAF for node in traced.nodes) + len(self._literals)
        self.runner: Runner
        if on_gpu:
            from nonan._fuse.gpu import GpuRunner

            self.runner = GpuRunner(graph, stages, leaves)
        else:
            self.runner = CpuRunner(graph, stages, leaves)
        first = {result: index for index, result in reversed(list(enumerate(graph.results)))}
        self._repeats = [index for index, it in enumerate(graph.results) if first[it] != index]

    def run(self, values: list[Any], dtypes: Sequence[DType]) -> list[Any]:
        """The results, each in memory of its own and with its own dtype. `values` is used up."""
        values += self._literals
        results = self.runner(values)
        for index in self._repeats:
            results[index] = results[index].astype(results[index].dtype)
        return list(map(self.runner.as_result, results, dtypes))


_small_plans = lru_cache(maxsize=256)(Plan)
_large_plans = lru_cache(maxsize=4)(Plan)


def plan_for(traced: Graph, on_gpu: bool) -> Plan:
    cache = _small_plans if len(traced.nodes) <= _SMALL_GRAPH else _large_plans
    return cache(traced, on_gpu)
