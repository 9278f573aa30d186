"""A graph, its rewrites and its stages as text. Values are numbered anew only if it is lowered."""

from collections.abc import Iterator, Sequence
from typing import Any

from nonan._compile.cpu import CpuSchedule
from nonan._compile.lower import lower
from nonan._compile.rewrite import Rewritten, rewrite
from nonan._compile.stages import Call, Stage, cut_into_stages
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import BROADCAST, CAST, INPUT, SCALAR, VIEW, Kind, Target
from nonan._ir.simplify import needed
from nonan._trace.constant import is_constant


def explain(traced: Graph, values: Sequence[Any], on_gpu: bool) -> str:
    lowered = lower(traced, Target.GPU if on_gpu else Target.CPU)
    rewritten = rewrite(lowered)
    rules = [f"%{origin} ({lowered.nodes[origin].op}) {note}" for origin, note in rewritten.notes]
    sections = {
        "traced": _traced_lines(traced, values),
        **({} if lowered is traced else {"lowered": _traced_lines(lowered, values)}),
        "rules": rules or ["none fired"],
        f"stages on the {'GPU' if on_gpu else 'CPU'}": _stage_lines(rewritten, values, on_gpu),
    }
    return "\n".join("\n  ".join([f"{heading}:", *lines]) for heading, lines in sections.items())


def _traced_lines(traced: Graph, values: Sequence[Any]) -> Iterator[str]:
    for position, node in enumerate(traced.nodes):
        if node.op is INPUT:
            text = "constant" if is_constant(values[node.params["index"]]) else "input"
        elif not node.args:
            text = "literal" if node.shape else f"scalar {_number(node, values)}"
        else:
            text = _call(node, [f"%{arg}" for arg in node.args])
        yield f"%{position}: {node.dtype}{list(node.shape)} = {text}"
    yield f"return {', '.join(f'%{result}' for result in traced.results) or 'nothing traced'}"


def _number(node: Node, values: Sequence[Any]) -> str:
    return str((values[node.params["index"]] if node.op is SCALAR else node.value())[()])


def _call(node: Node, args: Sequence[str]) -> str:
    if node.op.has_axes or node.op.kind is Kind.CALL:
        named = {"axis" if name == "axes" else name: it for name, it in node.params.items()}
        shown = (f"{name}={it}" for name, it in named.items() if it or name == "axis")
        return f"{node.op}({', '.join([*args, *shown])})"
    if node.op is CAST:
        return f"cast({args[0]}, {node.dtype})"
    if node.op is VIEW:
        return f"view({args[0]}, {', '.join(map(str, node.params['moves']))})"
    which = f"[{node.op.which}]" if node.op.ufunc and node.op.ufunc.nout > 1 else ""
    return f"{node.op}({', '.join(args[:1] if node.op is BROADCAST else args)}){which}"


def _stage_lines(rewritten: Rewritten, values: Sequence[Any], on_gpu: bool) -> Iterator[str]:
    graph = rewritten.graph
    stages = cut_into_stages(graph, on_gpu=on_gpu)
    producers = set() if on_gpu else CpuSchedule(graph, stages).producers
    names = [
        f"%{origin}" if node.args or node.shape or node.op is INPUT else _number(node, values)
        for node, origin in zip(graph.nodes, rewritten.origins, strict=True)
    ]
    for position, node in enumerate(graph.nodes):
        if node.op is VIEW:
            names[position] = _call(node, [names[node.args[0]]])
    for index, stage in enumerate(stages):
        how = ", a block at a time as it is needed" if index in producers else ""
        what = "a call" if isinstance(stage, Call) else f"over {list(stage.shape)}"
        yield f"stage {index + 1}, {what}{how}:"
        for position in _computed_by(stage, graph):
            node = graph.nodes[position]
            yield f"  {names[position]} = {_expression(node, [names[arg] for arg in node.args])}"
        if index not in producers:
            yield f"  store {', '.join(names[node] for node in stage.writes)}"


def _computed_by(stage: Stage | Call, graph: Graph) -> list[int]:
    """Broadcasts too, though they are no step of the program."""
    read = set(stage.reads)
    return [it for it in needed(graph.nodes, stage.writes, read) if it not in read]


def _expression(node: Node, args: list[str]) -> str:
    guard = node.op.guard
    if guard is None:
        return _call(node, args)
    operands = ["1", *args] if len(args) == 1 else args[:2]
    fill = args[2] if len(args) == 3 else "0"
    unguarded = f"{guard.unguarded}({', '.join(operands)})"
    return f"select({args[guard.operand]} == 0, {fill}, {unguarded})"
