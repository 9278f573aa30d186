"""NumPy's masked arrays."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from functools import reduce as fold
from typing import Any

import numpy as np

from nonan._array.functions import xp
from nonan._array.operands import A_FORMULA, Opaque, Refused, as_array
from nonan._compile.executables import run_fused
from nonan._interop.missing import Mask, any_of, missing_results, without
from nonan._interop.missing import of_columns as of_columns_with_gaps
from nonan._ir.graph import Graph, Node
from nonan._ir.ops import SCALAR, VIEW, WHERE, Kind
from nonan._stats import products
from nonan._stats.matrices import Matrix
from nonan._stats.request import Request
from nonan._trace.call import end, filled, run_body
from nonan._trace.interpreter import record_all
from nonan._trace.pytrees import map_nested
from nonan._trace.trace import Trace
from nonan._trace.traced import Traced

_WRAPPING = {"add", "subtract", "multiply", "power"}


def _has_no_quotient(z: Traced, x: Traced, y: Traced) -> Traced:
    return (y == 0) | xp.isinf(z)


#: By the name of an op, where `np.ma` masks its value `z` for the operands.
_OUTSIDE_DOMAIN: dict[str, Callable[..., Traced]] = {
    "sqrt": lambda z, x: x < 0,
    **dict.fromkeys(("log", "log2", "log10"), lambda z, x: x <= 0),
    **dict.fromkeys(("arcsin", "arccos"), lambda z, x: (x < -1) | (x > 1)),
    "arccosh": lambda z, x: x < 1,
    "arctanh": lambda z, x: (x <= -1 + 1e-15) | (x >= 1 - 1e-15),
}
_OUTSIDE_DOMAIN |= dict.fromkeys(("divide", "floor_divide", "remainder", "fmod"), _has_no_quotient)


def _opened(operand: Any, taker: str = A_FORMULA) -> Any:
    if not isinstance(operand, np.ma.MaskedArray):
        return operand
    if getattr(operand, "unit", None) is not None:
        raise Refused(type(operand), taker)
    data = operand.data
    if isinstance(data, np.ma.MaskedArray):  # astropy's columns give themselves without a name.
        data = np.asarray(data)
    return Opaque(operand, as_array(data, taker), np.ma.getmaskarray(operand))


def _masked(values: Any, missing: Mask) -> Any:
    mask = np.broadcast_to(False if missing is None else missing, values.shape)
    masked = np.ma.MaskedArray(values, mask.copy())
    return masked if values.shape else masked[()]


def reduce(request: Request, operands: Sequence[Any]) -> Any:
    request = request.of_missing_data()
    if request.split and isinstance(by := request.split.by, np.ma.MaskedArray):
        codes = np.ma.filled(by.astype(np.int64), -1) if by.dtype.kind in "iu" else by.data
        request = request._replace(split=request.split._replace(by=codes))
    opened = [_opened(it, request.spec.name) for it in operands]
    masks = [it.missing if isinstance(it, Opaque) else None for it in opened]
    arrays = request.plain([it.values if isinstance(it, Opaque) else it for it in opened])
    values = without(request, arrays, masks)
    result = request.run(values)
    return _masked(result, missing_results(request, values, masks, result))


def _values(operand: Any) -> tuple[Any, Mask]:
    """With zeros for what is masked."""
    if not isinstance(opened := _opened(operand), Opaque):
        return operand, None
    zero = np.zeros((), opened.values.dtype)
    return np.where(opened.missing, zero, opened.values), opened.missing


def matmul(a: Any, b: Any, skipna: bool) -> Any:
    """A masked factor drops its term. As in `np.ma.dot`, an entry with no term left is masked."""
    (a, of_a), (b, of_b) = _values(a), _values(b)
    product = products.matmul(a, b, skipna=skipna)
    counts = products.matmul(_present(a, of_a), _present(b, of_b))
    return _masked(product, counts == 0)


def _present(factor: Any, mask: Mask) -> Any:
    if products.is_sparse(factor):
        return (factor != 0).astype(np.float32)
    return np.ones(np.shape(factor), np.float32) if mask is None else (~mask).astype(np.float32)


def of_columns(matrix: Matrix, x: Any, w: Any) -> Any:
    return _masked(*of_columns_with_gaps(matrix, *_values(x), _values(w)[0]))


class _MaskedTrace(Trace):
    __slots__ = ("powers",)
    hides_masks = True

    def __init__(self) -> None:
        #: The nodes that `**` gave. It masks whatever is not finite.
        self.powers: set[int] = set()

    def note_power(self, value: Any) -> Any:
        self.powers.add(self.node_of(value))
        return value


def call(body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    given, keywords = map_nested((args, kwargs), _opened)
    return run_body(body, given, keywords, _with_masks, _MaskedTrace)


def _with_masks(trace: Any, returned: Any) -> Any:
    """What the body returned, computed."""
    end(trace, returned)
    graph, leaves = trace.graph(), trace.values()
    sources = _sources(graph.nodes, leaves)
    formula = partial(_with_domains, graph, list(map(bool, sources)), trace.powers)
    computed = run_fused(formula, [it.values if type(it) is Opaque else it for it in leaves], {})
    pairs = zip(computed, (sources[it] for it in graph.results), strict=True)
    results = [_like(it, outside, own) if own else it for (it, outside), own in pairs]
    return filled(returned, results)


def _with_domains(
    graph: Graph, are_masked: Sequence[bool], powers: Collection[int], *inputs: Traced
) -> list[tuple[Traced, Traced | None]]:
    """Each result, and where it comes of a step on a masked array that was outside its domain."""
    values = record_all(graph, inputs)
    outside: list[Traced | None] = []
    for node, value, is_masked in zip(graph.nodes, values, are_masked, strict=True):
        operands, marks = [values[it] for it in node.args], [outside[it] for it in node.args]
        if node.op is WHERE and any(it is not None for it in marks[1:]):
            # The branch that is not taken may be anything.
            marks[1:] = [xp.where(operands[0], *(False if it is None else it for it in marks[1:]))]
        elif is_masked and len(outside) in powers:
            marks.append(~xp.isfinite(value))
        elif is_masked and _is_numpys(node) and node.op.name in _OUTSIDE_DOMAIN:
            marks.append(_OUTSIDE_DOMAIN[node.op.name](value, *operands))
        found = [it for it in marks if it is not None]
        outside.append(fold(xp.bitwise_or, found) if found else None)
    return [(values[it], outside[it]) for it in graph.results]


def _is_numpys(node: Node) -> bool:
    return node.op.ufunc is getattr(np, node.op.name, None)


def _like(result: Any, outside: Mask, sources: Collection[Opaque]) -> Any:
    masked = _masked(result, any_of([outside, *(it.missing for it in sources)]))
    first = next(iter(sources)).container
    if result.shape and first.shape and first.dtype == result.dtype:
        masked.fill_value = first.fill_value
    return masked


def _sources(nodes: Sequence[Node], leaves: Sequence[Any]) -> list[dict[Opaque, None]]:
    """The masked arrays that each node comes of. Raises TypeError unless that is element-wise."""
    sources: list[dict[Opaque, None]] = []
    for node in nodes:
        found = dict.fromkeys(it for arg in node.args for it in sources[arg])
        if node.is_input and type(leaf := leaves[node.params["index"]]) is Opaque:
            found[leaf] = None
        if found and (node.op.has_axes or node.op is VIEW or node.op.kind is Kind.CALL):
            raise TypeError(
                "a fused formula on a MaskedArray must be element-wise, and this one "
                f"{'reduces' if node.op.has_axes else 'moves elements'}; call it with it.filled(0) "
                "and ~np.ma.getmaskarray(it), or use nonan's reductions by themselves"
            )
        may_wrap = node.op.name in _WRAPPING and node.dtype.kind in "iu" and node.dtype.itemsize < 8
        if found and may_wrap and any(nodes[arg].op is SCALAR for arg in node.args):
            raise TypeError(
                f"np.ma widens {node.dtype} beside a number, where a fused formula would wrap "
                f"around in its {node.op.name}; write x.astype(int) or x.astype(float) first"
            )
        sources.append(found)
    return sources
