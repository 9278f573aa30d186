"""A formula as text, since an op's arguments can be no other objects.

The text is whole, so that a compiled or exported program can be run in another process.
"""

import importlib
import json
from functools import lru_cache
from typing import Any

import numpy as np

from nonan._grad.formula import Formula, cut, kept
from nonan._ir.graph import Node, nodes_of
from nonan._ir.ops import TABLE, VIEW, Foreign, Op, Whole, foreign, whole

#: By their identities, the ufuncs that have been met and that another process could not find.
_STRANGERS: dict[int, np.ufunc] = {}
_HOMES = ("numpy", "scipy.special")


def _home_and_name(op: Foreign) -> tuple[str | int, str]:
    if not op.is_stranger:
        return "numpy", op.name
    if op.counterpart:
        return "scipy.special", op.counterpart.name
    _STRANGERS[id(op.ufunc)] = op.ufunc
    return id(op.ufunc), op.name


def _described(op: Op) -> Any:
    if isinstance(op, Whole):
        return {"name": op.name, "options": op.options}
    if isinstance(op, Foreign):
        return [*_home_and_name(op), op.which, op.scalars]
    return op.name


def _op(described: Any) -> Op:
    if isinstance(described, dict):
        return whole(described["name"], **described["options"])
    if isinstance(described, str):
        return TABLE[described]
    home, name, which, scalars = described
    ufunc = getattr(importlib.import_module(home), name) if home in _HOMES else _STRANGERS.get(home)
    if not isinstance(ufunc, np.ufunc):
        raise TypeError(f"a formula with the ufunc {name} runs only in the process that traced it")
    return foreign(ufunc, which, tuple(scalars))


def _numbers(node: Node) -> Any:
    return node.detail[0].numbers() if node.op is VIEW else node.detail or ()


@kept
def text_of(formula: Formula) -> str:
    nodes = [
        (_described(it.op), it.dtype.name, it.shape, it.args, _numbers(it)) for it in formula.nodes
    ]
    literals = [it.tobytes().hex() for it in formula.literals]
    return json.dumps([nodes, formula.results, literals], separators=(",", ":"))


@lru_cache(maxsize=1024)
def formula_of(text: str) -> Formula:
    described, results, literals = json.loads(text)
    nodes = nodes_of(
        (_op(op), np.dtype(dtype), tuple(shape), tuple(args), tuple(numbers))
        for op, dtype, shape, args, numbers in described
    )
    count = sum(not it.args for it in nodes) - len(literals)
    values = {
        at: np.frombuffer(bytes.fromhex(it), nodes[at].dtype).reshape(nodes[at].shape)
        for at, it in enumerate(literals, count)
    }
    return cut(nodes, results, range(count), values)
