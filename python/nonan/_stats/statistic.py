"""What a statistic must define, and how its one node is lowered from that."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from nonan._array.functions import xp
from nonan._autodiff.linear import cast, reshaped, working
from nonan._autodiff.point import Point
from nonan._compile.executables import run_fused
from nonan._ir.dtypes import DType
from nonan._ir.graph import Node, Params
from nonan._ir.ops import TABLE, Composite, Target
from nonan._ir.shapes import broadcast_all, reduced
from nonan._trace.traced import Traced

#: By their names, those that users call.
STATISTICS: dict[str, "Statistic"] = {}
#: The `fill` of a node whose last operand it is, so that one plan serves every value.
FILL_OPERAND = "operand"


class State(Protocol):
    """What a statistic knows of some elements of each row. It keeps the reduced axes."""

    def words(self) -> Sequence[Traced]:
        """As real numbers of one shape."""

    @classmethod
    def of_words(cls, words: Sequence[Traced]) -> Self: ...

    @classmethod
    def merge(cls, parts: NDArray[np.float64]) -> NDArray[np.float64]:
        """From the words of each part of each row, on the last two axes, those of each row."""


def merged_by(
    formula: Callable[..., Sequence[Traced]], parts: NDArray[np.float64]
) -> NDArray[np.float64]:
    """As `State.merge`. The formula reduces the last axis of each word to the length 1."""
    return np.concatenate(run_fused(formula, list(np.moveaxis(parts, -1, 0)), {}), axis=-1)


class Reduction(NamedTuple):
    """What a statistic's methods know of its node."""

    target: Target
    #: Of the operands together, and of the result.
    dtype: DType
    result: DType
    axes: tuple[int, ...]
    skipna: bool
    fill: Traced | complex
    ddof: float
    reliability: bool
    ord: float | None
    ignore_index: int | None = None

    @property
    def working(self) -> DType:
        return working(self.dtype)

    @property
    def is_narrow(self) -> bool:
        return self.working in (np.float32, np.complex64)

    def worked(self, x: Traced) -> Traced:
        return x.astype(self.working, copy=False)

    def sum(self, terms: Traced) -> Traced:
        return terms.sum(self.axes, keepdims=True)

    def or_fill(self, is_left_empty: Traced, value: Traced) -> Traced:
        fill = cast(self.fill, value.dtype) if isinstance(self.fill, Traced) else self.fill
        return xp.where(is_left_empty, fill, value)

    def rounded(self, value: Traced) -> Traced:
        # Adding a zero, of a type that promotes nothing, changes only -0.
        return value.astype(self.result, copy=False) + False

    def by_kernel(
        self, state: str, result: str, x: Traced, w: Traced | None, like: Node | None = None
    ) -> Traced:
        """A result or a word of one of the CPU's states, for real values and weights.

        It has the dtype and the shape of `like`, or else is float64 and keeps the axes.
        """
        part, wide = np.finfo(self.working).dtype, np.dtype(float)
        fill = self.fill if isinstance(self.fill, Traced) else x.trace.number(self.fill.real, wide)
        w = x.trace.number(1, part) if w is None else w
        operands = [x.astype(part, copy=False), w.astype(part, copy=False), cast(fill, wide)]
        shape = reduced(broadcast_all([x.shape, w.shape]), self.axes, True)
        options = {"skipna": self.skipna, "ddof": self.ddof, "reliability": self.reliability}
        params = Params(axes=self.axes, result=result, **options)
        node = like or Node(TABLE[state], wide, shape)
        return x.trace.node_like(node._replace(op=TABLE[state], params=params), operands)


class Statistic(Composite):
    """Its methods take its operands in the order of `operand_names`, with None for no weights."""

    has_axes = True
    operand_names: ClassVar[tuple[str, ...]] = ("x", "w")
    #: Which operands may not be complex. If only the weights, the result is real.
    real_operands: ClassVar[slice] = slice(0)
    #: Whether it takes `skipna`; and whether it gives `fill` where nothing is left, or by default
    #: what marks missing data.
    takes_skipna: ClassVar[bool] = False
    is_average: ClassVar[bool] = False

    #: Whether its first two operands describe the same classes; and whether the second is integer
    #: class labels, which have the length 1 along the axis.
    pairs_classes: ClassVar[bool] = False
    takes_labels: ClassVar[bool] = False

    def __init__(self, name: str, *, shown: str | None = None) -> None:
        """`shown` is the public function that a private statistic serves."""
        super().__init__(name)
        self.shown = shown or name
        if shown is None:
            STATISTICS[name] = self

    @property
    def is_weighted(self) -> bool:
        return self.operand_names[-1] == "w"

    @abstractmethod
    def states(self, r: Reduction, /, *operands: Any) -> Sequence[State]:
        """Of a whole array, or of one of dask's chunks."""

    @abstractmethod
    def finish(self, r: Reduction, states: Any, /, *operands: Any) -> Traced:
        """With the axes kept. Unless it keeps its shape, it is given no operands."""

    @abstractmethod
    def portable(self, r: Reduction, /, *operands: Any) -> Traced:
        """With the axes kept, in the ops that every framework has, on operands of one shape."""

    def on_cpu(self, r: Reduction, node: Node, /, *operands: Any) -> Traced | None:
        """The node's value, where one of the CPU's states finishes it too."""
        return None

    def value(self, r: Reduction, /, *operands: Any) -> Traced | None:
        """With the axes kept, where one formula serves every back end."""
        return None

    def discards(self, place: int, p: Point) -> Traced | None:
        if not (self.is_weighted and place == 0):
            return None
        masks = [p.y == 0] if p.has_y else []
        masks += [it != it for it in p.operands if p.node.params["skipna"]]
        return reduce(xp.bitwise_or, masks) if masks else None

    def count_variables(self, node: Node) -> int:
        return len(node.args) - int(node.params["fill"] == FILL_OPERAND)

    def unpacked(
        self, node: Node, operands: Sequence[Traced], target: Target
    ) -> tuple[Reduction, list[Traced | None]]:
        """A node's options, and the operands for the other methods."""
        params, variables = node.params, operands[: self.count_variables(node)]
        fill = params["fill"]
        fill = operands[-1] if fill == FILL_OPERAND else (complex if "j" in fill else float)(fill)
        is_complex = any(it.dtype.kind == "c" for it in variables)
        dtype = np.result_type(node.dtype, 1j) if is_complex else node.dtype
        # The two divisors are the same for a mask, and without `ddof`.
        has_weights = len(variables) == len(self.operand_names) and variables[-1].dtype.kind != "b"
        reliability = bool(params["reliability"] and params["ddof"] and has_weights)
        options = params["skipna"], fill, params["ddof"], reliability, params["ord"]
        absent = [None] * (len(self.operand_names) - len(variables))
        ignored = params.get("ignore_index")
        reduction = Reduction(target, dtype, node.dtype, params["axes"], *options, ignored)
        return reduction, [*variables, *absent]

    def lower(self, node: Node, operands: list[Traced], target: Target) -> Traced:
        r, given = self.unpacked(node, operands, target)
        if (value := self.value(r, *given)) is not None:
            return reshaped(r.rounded(value), node.shape)
        if target is Target.FRAMEWORK:
            return reshaped(cast(self.portable(r, *_in_common(r, *given)), node.dtype), node.shape)
        # A state is given `fill` with its elements.
        has_elements = all(it.size for it in operands)
        value = self.on_cpu(r, node, *given) if target is Target.CPU and has_elements else None
        if value is None:
            value = self.finish(r, self.states(r, *given), *given * self.keeps_shape)
        return reshaped(value, node.shape)


def _in_common(r: Reduction, x: Any, *others: Traced | None) -> list[Traced | None]:
    """In the working precision, still real or masks, in one shape, and with `skipna` applied."""
    part = np.finfo(r.working).dtype

    def worked(it: Traced) -> Traced:
        return it.astype(np.result_type(part, 1j) if it.dtype.kind == "c" else part, copy=False)

    x, rest = worked(x), [it if it is None or it.dtype.kind == "b" else worked(it) for it in others]
    if r.skipna:
        (w,) = rest
        rest = [x == x if w is None else xp.where((x == x) & (w == w), w, False)]
    for it in rest:
        x = x if it is None else x.broadcast_against(it)
    return [x, *(it if it is None else it.broadcast_against(x) for it in rest)]
