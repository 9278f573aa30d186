"""The ops in which a derivative is linear in its tangent, and the transpose of each.

A complex number counts as two real ones, so a transpose takes conjugates, and a gradient is the
direction of steepest ascent.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from nonan._array.functions import ufuncs, xp
from nonan._ir.dtypes import DType, is_inexact, native
from nonan._ir.gathers import gathered_shape
from nonan._ir.graph import Node, Params
from nonan._ir.ops import (
    ADD_AT,
    BROADCAST,
    CHAIN_PRODUCT,
    CHAIN_QUOTIENT,
    GATHER,
    SCATTER_ADD,
    Composite,
    Op,
    Target,
)
from nonan._ir.shapes import Shape, broadcast, padded, reduced
from nonan._ir.views import Move, Reshape, Selection, transposing, with_source_axes
from nonan._trace.traced import Traced

if TYPE_CHECKING:
    from nonan._autodiff.point import Rule


def working(dtype: DType) -> DType:
    """The dtype of a value's tangent. The 16-bit types lack the range and the digits."""
    return np.dtype(np.float32) if is_inexact(dtype) and dtype.itemsize < 4 else native(dtype)


def cast(x: Traced, dtype: DType) -> Traced:
    return (x if dtype.kind == "c" else x.real).astype(dtype, copy=False)


def in_precision(dtype: DType, x: Traced) -> Traced:
    """In that of the dtype, and still real or complex."""
    part = np.finfo(dtype).dtype
    return x.astype(np.result_type(part, 1j) if x.dtype.kind == "c" else part, copy=False)


def emit(op: Op, dtype: DType, shape: Shape, args: Sequence[Traced], /, **params: Any) -> Traced:
    """Records an op that has no ufunc, and so no rules for its dtype and shape."""
    return args[0].trace.node_like(Node(op, dtype, shape, (), Params(**params)), args)


def _chain(op: Op, t: Traced, factor: Traced) -> Traced:
    dtype = factor.dtype if factor.dtype.kind == "c" else t.dtype
    return t.trace.apply(op, (cast(t, dtype), factor))


def product(t: Traced, factor: Traced) -> Traced:
    """Zero if either is, whatever the other is."""
    return _chain(CHAIN_PRODUCT, t, factor)


def quotient(t: Traced, divisor: Traced) -> Traced:
    """The `product` with the reciprocal, which need not be in range."""
    return _chain(CHAIN_QUOTIENT, t, divisor)


def unless(condition: Traced, t: Traced) -> Traced:
    return xp.where(condition, 0, t)


def spread(x: Traced, shape: Shape) -> Traced:
    trace = x.trace
    if x.shape == shape:
        return x
    return trace.record(BROADCAST, x.dtype, shape, (trace.node_of(x),), (), 0)


def whole(x: Traced, *others: Traced | None) -> Traced:
    """In the shape that an op on all of them would have."""
    for other in others:
        if other is not None and broadcast(x.shape, other.shape) != x.shape:
            x = x.broadcast_against(other)
    return x


def moved(x: Traced, move: Move) -> Traced:
    return x if move.is_identity() else x._move(move)


def reshaped(x: Traced, shape: Shape) -> Traced:
    return x if x.shape == shape else x.reshape(shape)


def summed_to(x: Traced, shape: Shape) -> Traced:
    """The transpose of `spread`."""
    pairs = enumerate(zip(x.shape, padded(shape, x.ndim), strict=True))
    axes = tuple(axis for axis, (length, wanted) in pairs if length != wanted)
    keeps_rank = len(shape) == x.ndim
    return reshaped(x.sum(axes, keepdims=keeps_rank) if axes else x, shape)


class Part(NamedTuple):
    """A cotangent that is zero but for the places that a selection takes."""

    values: Traced
    selection: Selection


Transpose: TypeAlias = Callable[..., Traced | Part]


def add_at(total: Traced, part: Part) -> Traced:
    operands = [total, cast(part.values, total.dtype)]
    return emit(ADD_AT, total.dtype, total.shape, operands, selection=part.selection)


class Auxiliary(Composite):
    """An op in which derivatives are written, and which every back end lowers alike.

    `formula` takes the node and its operands. `transposes` are as in `TRANSPOSES`.
    """

    def __init__(
        self,
        name: str,
        formula: Callable[..., Traced],
        rules: "Sequence[Rule | None]",
        transposes: Sequence[Transpose | None] = (),
    ) -> None:
        super().__init__(name)
        self._formula, self._rules, TRANSPOSES[name] = formula, rules, transposes

    def __call__(self, x: Traced, *others: Traced, dtype: DType | None = None) -> Traced:
        """Records it, in the shape of its first operand and by default in that dtype."""
        return emit(self, x.dtype if dtype is None else dtype, x.shape, [x, *others])

    def lower(self, node: Node, operands: list[Traced], target: Target) -> Traced:
        return self._formula(node, *operands)

    def rules(self) -> "Sequence[Rule | None]":
        return self._rules


def unknown(t: Traced, name: str, dtype: DType, shape: Shape) -> Traced:
    return emit(UNKNOWN, dtype, shape, [t], of=name)


def _refuse_unknown(node: Node, *_: object) -> NoReturn:
    raise TypeError(
        f"nonan has no derivative for {node.params['of']}; apply it before the formula, to an "
        "argument that needs no gradient, or write it with other ops"
    )


def _of_view(node: Node, g: Traced, x: Traced) -> Traced | Part:
    (move,) = node.params["moves"]
    if isinstance(move, Reshape):
        return g.reshape(x.shape)
    # Where a falling selection ends depends on its count.
    g.trace.pin([len(it) for it in move.picks if it.step < 0])
    back, selection = with_source_axes(move)
    return moved(g, back) if selection.takes_all() else Part(moved(g, back), selection)


def _of_sum(node: Node, g: Traced, x: Traced) -> Traced:
    axes = node.params["axes"]
    is_leading = axes == tuple(range(len(axes)))
    return spread(g if is_leading else reshaped(g, reduced(x.shape, axes, True)), x.shape)


def _of_mean(node: Node, g: Traced, x: Traced) -> Traced:
    count = g.trace.size_of(x.shape, node.params["axes"], g.real.dtype)
    return _of_sum(node, g / count if x.size else g, x)


def _of_gather(node: Node, g: Traced, x: Traced, *indices: Traced) -> Part:
    """As a part, which is added in place: many gathers from one array then hold few like it."""
    total = emit(SCATTER_ADD, g.dtype, x.shape, [g, *indices], **node.params)
    return Part(total, transposing(x.shape, range(x.ndim)))


def _of_scatter_add(node: Node, g: Traced, _: Traced, *indices: Traced) -> Traced:
    shape = gathered_shape(g.shape, node.params["along"], indices)
    return emit(GATHER, g.dtype, shape, [g, *indices], **node.params)


def joined(node: Node, parts: Sequence[Traced], tangents: Sequence[Traced | None]) -> Traced:
    """The tangent of a concatenation. A rule for each part would make a whole array of each."""
    trace, dtype = parts[0].trace, working(node.dtype)
    pairs = zip(parts, tangents, strict=True)
    filled = [trace.zeros(dtype, x.shape) if t is None else t for x, t in pairs]
    return trace.node_like(node._replace(dtype=dtype), filled)


def split_up(node: Node, g: Traced, parts: Sequence[Traced]) -> Iterator[Traced]:
    """The transpose of `joined`."""
    axis, picks, start = node.params["axis"], list(map(range, g.shape)), 0
    # Where a part starts depends on the lengths of those before it.
    g.trace.pin([it.shape[axis] for it in parts[:-1]])
    for part in parts:
        picks[axis] = range(start, start := start + part.shape[axis])
        yield moved(g, Selection(g.shape, tuple(picks), tuple(range(g.ndim))))


def _same(_: Node, g: Traced, *operands: Traced) -> Traced:
    return g


#: For each operand in which an op is linear: its cotangent, from the node, the node's cotangent
#: and the operands. It is then summed to the operand's shape, and cast to its dtype.
TRANSPOSES: dict[str, Sequence[Transpose | None]] = {
    "add": (_same, _same),
    "subtract": (_same, lambda _, g, x, y: -g),
    "negative": (lambda _, g, x: -g,),
    "multiply": (lambda _, g, x, y: g * y.conj(), None),
    "divide": (lambda _, g, x, y: g / y.conj(), None),
    "chain_product": (lambda _, g, x, y: product(g, y.conj()), None),
    "chain_quotient": (lambda _, g, x, y: quotient(g, y.conj()), None),
    "where": (None, lambda _, g, c, x, y: xp.where(c, g, 0), lambda _, g, c, x, y: unless(c, g)),
    "conjugate": (lambda _, g, x: g.conj(),),
    "real": (_same,),
    "imag": (lambda _, g, x: ufuncs.complex_from_parts(0, g),),
    "complex_from_parts": (_same, lambda _, g, x, y: g.imag),
    "cast": (_same,),
    "swap_bytes": (_same,),
    "broadcast": (_same,),
    "view": (_of_view,),
    "add_at": (_same, lambda node, g, total, part: moved(g, node.params["selection"])),
    "gather": (_of_gather,),
    "scatter_add": (_of_scatter_add,),
    "sum": (_of_sum,),
    "mean": (_of_mean,),
}

STOP_GRADIENT = Auxiliary("stop_gradient", _same, [None])
#: A value that a backward pass needs, and that the forward pass has anyway.
RESIDUAL = Auxiliary("residual_value", _same, [lambda t, p: t], [_same])
#: A sum whose second term is 0, and so takes no step.
PLUS_LATENT = Auxiliary("plus_latent", _same, [lambda t, p: t] * 2, TRANSPOSES["add"])
#: The tangent of an op that has no rule. It raises only once something needs it.
UNKNOWN = Auxiliary(
    "unknown", _refuse_unknown, [lambda t, p: t.trace.node_like(p.node, [t])], [_refuse_unknown]
)
#: The share of one side of a tie. An infinite slope that meets a constant bound gives 0.
FINITE_HALF: Auxiliary = Auxiliary(
    "finite_half",
    lambda _, t: unless(abs(t) == math.inf, t / 2),
    [lambda t, p: unless(abs(p.x) == math.inf, FINITE_HALF(t))],
    [lambda _, g, t: FINITE_HALF(g)],
)
