"""Lets a traced value pass for its array in `isinstance`, so that a body takes the same branch."""

import dis
from functools import lru_cache
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np

from nonan._array.operands import Opaque
from nonan._array.operators import ArrayOperators
from nonan._ir.simplify import needed

if TYPE_CHECKING:
    from nonan._trace.traced import Traced

#: The libraries' operators leave an operand to us only if they do not know its class.
_TOLD_THE_TRUTH = ("nonan.", "dask.", "jax.", "numba.", "pandas.", "xarray.")


def apparent_class(value: "Traced", asker: Any) -> type:
    """What `__class__` is in this frame. C code would go on to read the value as such an array."""
    if (module := asker.f_globals.get("__name__") or "") == "abc":
        return apparent_class(value, asker.f_back)
    if module.startswith(_TOLD_THE_TRUTH) or asker.f_lasti not in _class_tests(asker.f_code):
        return type(value)
    trace = value.trace
    if trace.plain_array is not np.ndarray:
        return trace.plain_array
    if any(isinstance(it, Opaque | ArrayOperators) for it in trace.values()):
        nodes, leaves = trace.graph().nodes, trace.values()
        for node in (nodes[at] for at in needed(nodes, [value.node]) if nodes[at].is_input):
            if isinstance(leaf := leaves[node.params["index"]], Opaque | ArrayOperators):
                return type(leaf.container if isinstance(leaf, Opaque) else leaf)
    return value.dtype.type if value._is_scalar else np.ndarray


@lru_cache(maxsize=1024)
def _class_tests(code: CodeType) -> set[int]:
    """The offsets of its calls of `isinstance`, its class patterns and its reads of `__class__`."""

    def start(it: Any) -> tuple[int, int | None]:
        return it.positions.lineno, it.positions.col_offset

    steps = list(dis.get_instructions(code))
    # A call starts where the name of its function does.
    calls = {start(it) for it in steps if it.argval == "isinstance" and start(it)[1] is not None}
    return {
        it.offset
        for it in steps
        if it.opname == "MATCH_CLASS"
        or (it.opname == "LOAD_ATTR" and it.argval == "__class__")
        or ("CALL" in it.opname and start(it) in calls)
    }
