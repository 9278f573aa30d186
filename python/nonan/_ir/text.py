"""A graph as text, for `torch.export` and `torch.compile`, whose ops take no other objects.

The text is whole, so that a saved program runs in another process, and with every later version.
"""

import importlib
import json
from typing import Any

import numpy as np

from nonan._ir.cache import memoized
from nonan._ir.graph import NO_PARAMS, Graph, Node, Params, as_inputs, literal
from nonan._ir.ops import ADD_AT, BROADCAST, INPUT, OPS, VIEW, Foreign, Op, foreign
from nonan._ir.shapes import Shape
from nonan._ir.simplify import simplify
from nonan._ir.views import Reshape, Selection, move_of, with_source_axes

#: By their identities, the ufuncs that have been met and that another process could not find.
_EXTERNAL: dict[int, np.ufunc] = {}
_HOMES = ("numpy", "scipy.special")


def _described(op: Op) -> Any:
    if not isinstance(op, Foreign):
        return op.name
    if not op.is_external:
        return ["numpy", op.name, op.which, op.scalars]
    if op.counterpart:
        return ["scipy.special", op.counterpart.name, op.which, op.scalars]
    _EXTERNAL[id(op.ufunc)] = op.ufunc
    return [id(op.ufunc), op.name, op.which, op.scalars]


def _op(described: Any) -> Op:
    if isinstance(described, str):
        return OPS[described]
    home, name, which, scalars = described
    ufunc = getattr(importlib.import_module(home), name) if home in _HOMES else _EXTERNAL.get(home)
    if not isinstance(ufunc, np.ufunc):
        raise TypeError(f"a formula with the ufunc {name} runs only in the process that traced it")
    return foreign(ufunc, which, tuple(scalars))


def _written(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, Selection | Reshape):
        return {"move": [value.numbers(), value.source, value.shape]}
    return list(map(_written, value)) if isinstance(value, tuple) else value


def _read(value: Any) -> Any:
    if isinstance(value, dict):
        return bytes.fromhex(value["bytes"]) if "bytes" in value else move_of(*_read(value["move"]))
    return tuple(map(_read, value)) if isinstance(value, list) else value


@memoized
def text_of(graph: Graph) -> str:
    def fields(node: Node) -> list[Any]:
        params = {name: _written(value) for name, value in node.params.items()}
        return [_described(node.op), node.dtype.name, node.shape, node.args, params]

    inputs, nodes = (list(map(fields, it)) for it in (graph.inputs, graph.nodes))
    whole = {"format": 2, "inputs": inputs, "nodes": nodes, "results": graph.results}
    return json.dumps(whole, separators=(",", ":"))


@memoized
def graph_of(text: str) -> Graph:
    def node(op: Any, dtype: str, shape: Any, args: Any, params: dict[str, Any]) -> Node:
        named = Params(**{name: _read(value) for name, value in params.items()})
        return Node(_op(op), np.dtype(dtype), tuple(shape), tuple(args), named)

    whole = json.loads(text)
    if isinstance(whole, list):
        return _of_format_1(*whole)
    if whole["format"] != 2:
        raise ValueError(
            f"this formula has the format {whole['format']}; open it with a later nonan"
        )
    inputs, nodes = (tuple(node(*it) for it in whole[part]) for part in ("inputs", "nodes"))
    return Graph(inputs, nodes, tuple(whole["results"]))


def _of_format_1(described: list[Any], results: list[int], literals: list[str]) -> Graph:
    """Its nodes begin with its inputs, and then its literals."""
    count = sum(not it[3] for it in described) - len(literals)
    inputs = as_inputs(Node(INPUT, np.dtype(it[1]), tuple(it[2])) for it in described[:count])
    nodes, places = list(inputs), list(range(count))

    def add(node: Node) -> int:
        nodes.append(node)
        return len(nodes) - 1

    for position, (op, name, lengths, given, numbers) in enumerate(described[count:]):
        node = Node(INPUT, np.dtype(name), tuple(lengths), tuple(places[it] for it in given))
        if not given:
            value = np.frombuffer(bytes.fromhex(literals[position]), node.dtype)
            node = literal(value.reshape(node.shape))
        elif op == "view":
            move = _move_of_format_1(numbers, nodes[node.args[0]].shape, node.shape)
            node = node._replace(op=VIEW, params=Params(moves=(move,)))
        elif not isinstance(op, dict):
            params = Params(axes=tuple(numbers)) if _op(op).reduction else NO_PARAMS
            node = node._replace(op=_op(op), params=params)
        elif op["name"] == "scatter":
            (part,) = node.args
            taken = _move_of_format_1(op["options"]["numbers"], node.shape, nodes[part].shape)
            assert isinstance(taken, Selection)
            back, selection = with_source_axes(taken)
            part = add(Node(VIEW, node.dtype, back.shape, (part,), Params(moves=(back,))))
            zero = add(literal(np.zeros((), node.dtype)))
            zeros = add(Node(BROADCAST, node.dtype, node.shape, (zero,)))
            node = node._replace(op=ADD_AT, args=(zeros, part), params=Params(selection=selection))
        else:
            options = {key: _read(it) for key, it in op["options"].items() if key != "keepdims"}
            is_divisor = op["name"] == "weighted_sum" and options["ddof"]
            op = OPS["variance_divisor" if is_divisor else op["name"]]
            defaults = {"reliability": False} if "axes" in options else {}
            node = node._replace(op=op, params=Params(**{**defaults, **options}))
        places.append(add(node))
    return simplify(Graph(inputs, tuple(nodes), tuple(places[it] for it in results)))[0]


def _move_of_format_1(numbers: list[int], source: Shape, shape: Shape) -> Selection | Reshape:
    """Each axis of the source has a 0 if it is whole, or a 1 and its first and last index."""
    if not numbers and source:
        return Reshape(source, shape)
    axes = tuple(it - 1 if it else None for it in numbers[: len(shape)])
    counts, rest = dict(zip(axes, shape, strict=True)), iter(numbers[len(shape) :])
    picks = []
    for axis, length in enumerate(source):
        first, last = (next(rest), next(rest)) if next(rest) else (0, length - 1)
        step = (last - first) // (counts[axis] - 1) if first != last else 1
        picks.append(range(first, last + (1 if step > 0 else -1), step))
    return Selection(source, tuple(picks), axes)
