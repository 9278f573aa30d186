"""The ops in which a derivative is linear in its tangent, and the transpose of each.

A complex number counts as two real ones, so a transpose takes conjugates, and a gradient is the
direction of steepest ascent.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nonan._grad.formula import literal
from nonan._ir.dtypes import DType, is_inexact, native
from nonan._ir.graph import Node
from nonan._ir.ops import BROADCAST, CHAIN_PRODUCT, CHAIN_QUOTIENT, Op, Whole, whole
from nonan._ir.shapes import Shape, padded, reduced
from nonan._ir.views import Move, Reshape, Selection, move_of
from nonan._nonan import complex_from_parts


def working(dtype: DType) -> DType:
    """The dtype of a value's tangent. The 16-bit types lack the range and the digits."""
    return np.dtype(np.float32) if is_inexact(dtype) and dtype.itemsize < 4 else native(dtype)


def cast(x: Any, dtype: DType) -> Any:
    return (x if dtype.kind == "c" else x.real).astype(dtype, copy=False)


def _chain(op: Op, t: Any, factor: Any) -> Any:
    dtype = factor.dtype if factor.dtype.kind == "c" else t.dtype
    return t.trace.apply(op, (cast(t, dtype), factor))


def product(t: Any, factor: Any) -> Any:
    """Zero if either is, whatever the other is."""
    return _chain(CHAIN_PRODUCT, t, factor)


def quotient(t: Any, divisor: Any) -> Any:
    """The `product` with the reciprocal, which need not be in range."""
    return _chain(CHAIN_QUOTIENT, t, divisor)


def unless(condition: Any, t: Any) -> Any:
    return np.where(condition, 0, t)


def spread(x: Any, shape: Shape) -> Any:
    trace = x.trace
    if x.shape == shape:
        return x
    return trace.record(BROADCAST, x.dtype, shape, (trace.node_of(x),), (), 0)


def moved(x: Any, move: Move) -> Any:
    return x if move.is_identity() else x._move(move)


def reshaped(x: Any, shape: Shape) -> Any:
    return x if x.shape == shape else x.reshape(shape)


def summed_to(x: Any, shape: Shape) -> Any:
    """The transpose of `spread`."""
    pairs = enumerate(zip(x.shape, padded(shape, x.ndim), strict=True))
    axes = tuple(axis for axis, (length, wanted) in pairs if length != wanted)
    keeps_rank = len(shape) == x.ndim
    return reshaped(x.sum(axes, keepdims=keeps_rank) if axes else x, shape)


def scattered(x: Any, selection: Selection) -> Any:
    """Zeros, with `x` in the places that the selection takes."""
    op = whole("scatter", numbers=selection.numbers())
    return x.trace.record(op, x.dtype, selection.source, (x.trace.node_of(x),), (), 0)


def selection_of(node: Node, operand: Shape) -> Selection:
    """That of a node which `scattered` recorded."""
    assert isinstance(node.op, Whole)
    selection = move_of(node.op.options["numbers"], node.shape, operand)
    assert isinstance(selection, Selection)
    return selection


def scatter_in_steps(x: Any, selection: Selection) -> Any:
    """No back end writes to a part of an array. So `x` becomes one block in a row of zero blocks,
    which is joined up and cut to length, an axis at a time."""
    x = _with_source_axes(x, selection)
    for axis, (pick, length) in enumerate(zip(selection.picks, selection.source, strict=True)):
        before = (slice(None),) * axis
        if pick.step < 0:
            x, pick = x[(*before, slice(None, None, -1))], pick[::-1]
        if pick.step > 1 < len(pick):
            x = _among_zeros(x, axis, axis + 1, 0, pick.step)
        block = x.shape[axis]
        if pick.start or block != length:
            blocks_before, cut = divmod(pick.start + block - 1, block)[0], -pick.start % block
            x = _among_zeros(x, axis, axis, blocks_before, math.ceil((cut + length) / block))
            x = x[(*before, slice(cut, cut + length))]
    return x


def _among_zeros(x: Any, axis: int, new_axis: int, place: int, count: int) -> Any:
    """Puts `x` at a place along a new axis, and joins that with the axis beside it."""
    flags = np.zeros((count, *[1] * (x.ndim - new_axis)), bool)
    flags[place] = True
    apart = x[(*[slice(None)] * new_axis, None)]
    lengths = list(x.shape)
    lengths[axis] *= count
    return np.where(literal(x.trace, flags), apart, 0).reshape(lengths)


def _with_source_axes(x: Any, selection: Selection) -> Any:
    sources = range(len(selection.source))
    axes = tuple(selection.axes.index(it) if it in selection.axes else None for it in sources)
    return moved(x, Selection(x.shape, tuple(map(range, x.shape)), axes))


def unknown(t: Any, name: str, dtype: DType, shape: Shape) -> Any:
    """The tangent of an op that has no rule. It raises only once something needs it."""
    return t.trace.record(whole("unknown", of=name), dtype, shape, (t.trace.node_of(t),), (), 0)


def is_unknown(node: Node) -> bool:
    return isinstance(node.op, Whole) and node.op.name == "unknown"


def refuse_unknown(node: Node, *_: object) -> Any:
    assert isinstance(node.op, Whole)
    raise TypeError(
        f"nonan has no derivative for {node.op.options['of']}; apply it before the formula, to an "
        "argument that needs no gradient, or write it with other ops"
    )


def _of_view(node: Node, g: Any, x: Any) -> Any:
    (move,) = node.detail
    if isinstance(move, Reshape):
        return g.reshape(x.shape)
    return _with_source_axes(g, move) if move.takes_all() else scattered(g, move)


def _of_sum(node: Node, g: Any, x: Any) -> Any:
    is_leading = node.detail == tuple(range(len(node.detail)))
    return spread(g if is_leading else reshaped(g, reduced(x.shape, node.detail, True)), x.shape)


def _of_mean(node: Node, g: Any, x: Any) -> Any:
    return _of_sum(node, g / max(math.prod(x.shape[it] for it in node.detail), 1), x)


def _same(_: Node, g: Any, *operands: Any) -> Any:
    return g


#: For each operand in which an op is linear: its cotangent, from the node, the node's cotangent
#: and the operands. It is then summed to the operand's shape, and cast to its dtype.
TRANSPOSES: dict[str, Sequence[Callable[..., Any] | None]] = {
    "add": (_same, _same),
    "subtract": (_same, lambda _, g, x, y: -g),
    "negative": (lambda _, g, x: -g,),
    "multiply": (lambda _, g, x, y: g * y.conj(), None),
    "divide": (lambda _, g, x, y: g / y.conj(), None),
    "chain_product": (lambda _, g, x, y: product(g, y.conj()), None),
    "chain_quotient": (lambda _, g, x, y: quotient(g, y.conj()), None),
    "where": (None, lambda _, g, c, x, y: np.where(c, g, 0), lambda _, g, c, x, y: unless(c, g)),
    "conjugate": (lambda _, g, x: g.conj(),),
    "real": (_same,),
    "imag": (lambda _, g, x: complex_from_parts(0, g),),
    "complex_from_parts": (_same, lambda _, g, x, y: g.imag),
    "cast": (_same,),
    "swap_bytes": (_same,),
    "broadcast": (_same,),
    "view": (_of_view,),
    "scatter": (lambda node, g, x: moved(g, selection_of(node, x.shape)),),
    "sum": (_of_sum,),
    "mean": (_of_mean,),
    "unknown": (refuse_unknown,),
}
