"""What a statistic must define, and how its one node is lowered from that."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from nonan._array.functions import xp
from nonan._autodiff.linear import cast, in_precision, reshaped, spread, working
from nonan._autodiff.point import Point
from nonan._compile.executables import run_fused
from nonan._ir.dtypes import DType
from nonan._ir.graph import Node, Params
from nonan._ir.ops import BY_GROUPS, IN_WINDOWS, TABLE, Composite, Target
from nonan._ir.shapes import broadcast_all, reduced
from nonan._ir.windows import Extent
from nonan._nonan import SERIES_DTYPES
from nonan._stats.groups import GroupedPoint, Groups, Rows, groups_of, sum_of
from nonan._stats.scaling import on_parts
from nonan._stats.windows import WindowedPoint, is_short
from nonan._trace.traced import Traced

#: By their names, those that users call.
STATISTICS: dict[str, "Statistic"] = {}
#: The `fill` of a node whose last operand it is, so that one plan serves every value.
FILL_OPERAND = "operand"
#: By the name of a result, the CPU's state that gives it along plain axes.
_STATES = {"sum": "sum_of_products", "mean": "mean_of_products"}
_STATES |= dict.fromkeys(("variance", "deviation", "divisor"), "moments")


def is_split(node: Node) -> bool:
    return "by" in node.params or "window" in node.params


class State(Protocol):
    """What a statistic knows of some elements of each row. It keeps the reduced axes."""

    def words(self) -> Sequence[Traced]:
        """As real numbers of one shape."""

    @classmethod
    def of_words(cls, words: Sequence[Traced]) -> Self: ...

    @classmethod
    def merge(cls, parts: NDArray[np.float64]) -> NDArray[np.float64]:
        """From the words of each part of each row, on the last two axes, those of each row."""


class FusedState(ABC):
    """A `State` that is a dataclass of its words, and that merges by a formula."""

    @abstractmethod
    def merged(self) -> "FusedState":
        """Of the parts that lie along the last axis, which it keeps at the length 1."""

    def words(self) -> list[Traced]:
        return [it for it in vars(self).values() if it is not None]

    @classmethod
    def of_words(cls, words: Sequence[Traced]) -> Self:
        return cls(*words)

    @classmethod
    def merge(cls, parts: NDArray[np.float64]) -> NDArray[np.float64]:
        def formula(*words: Traced) -> list[Traced]:
            return cls.of_words(words).merged().words()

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
    groups: Groups | None = None
    #: Of a window in time.
    times: Traced | None = None

    @property
    def rows(self) -> Rows:
        return self.groups or self.axes

    @property
    def working(self) -> DType:
        return working(self.dtype)

    @property
    def is_narrow(self) -> bool:
        return self.working in (np.float32, np.complex64)

    def worked(self, x: Traced) -> Traced:
        return x.astype(self.working, copy=False)

    def sum(self, terms: Traced) -> Traced:
        if self.groups and terms.dtype.kind == "b":
            terms = terms.astype(np.finfo(self.working).dtype)
        return sum_of(terms, self.rows)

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

    def of_state(
        self, result: str, node: Node, x: Traced, w: Traced | None, y: Traced | None = None
    ) -> Traced:
        """A result of one of the CPU's states for each row, group or window, of real operands.

        The state of pairs is only in the kernels for groups, of which a row is then one.
        """
        assert isinstance(node.op, Statistic)
        if not node.op.needs_series(node):
            return self.by_kernel(_STATES[result], result, x, w, node)
        part, wide, trace = np.finfo(self.working).dtype, np.dtype(float), x.trace

        def readable(it: Traced) -> Traced:
            is_read = it.dtype.name in SERIES_DTYPES and np.can_cast(it.dtype, part)
            return it if is_read and it.dtype.isnative else it.astype(part)

        named = {
            name: readable(it) for name, it in (("x", x), ("y", y), ("w", w)) if it is not None
        }
        fill = self.fill if isinstance(self.fill, Traced) else trace.number(self.fill.real, wide)
        options = {"skipna": self.skipna, "ddof": self.ddof, "reliability": self.reliability}
        params = Params(axes=self.axes, result=result, operands="".join(named), **options)
        call, operands = Node(BY_GROUPS, part, node.shape, (), params), [*named.values()]
        if "window" in node.params:
            call = call._replace(op=IN_WINDOWS, params=params.replace(window=node.params["window"]))
            operands += [] if self.times is None else [self.times]
        elif self.groups:
            operands.append(self.groups.codes)
        else:
            operands = operands if self.axes else [it[..., None] for it in operands]
            shape = broadcast_all(it.shape for it in operands)
            axes = self.axes or (len(shape) - 1,)
            call = call._replace(shape=reduced(shape, axes, True), params=params.replace(axes=axes))
            operands.append(trace.number(0, np.dtype(np.int8)))
        return reshaped(trace.node_like(call, [*operands, cast(fill, wide)]), node.shape)


class Statistic(Composite):
    """Its methods take its operands in the order of `operand_names`, with None for no weights."""

    has_axes = True
    operand_names: ClassVar[tuple[str, ...]] = ("x", "w")
    #: Which operands may not be complex; and whether the result is real though the others are.
    real_operands: ClassVar[slice] = slice(0)
    is_real: ClassVar[bool] = False
    #: Whether it has `states`; and `portable_windows`.
    has_states: ClassVar[bool] = True
    has_portable_windows: ClassVar[bool] = False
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
        """The node's value, where one of the CPU's states finishes it too.

        Groups and windows need it, unless `states` go by `Reduction.rows`.
        """
        return None

    def portable_groups(self, r: Reduction, node: Node, /, *operands: Any) -> Traced:
        """As `portable`, which gives each element the value of its group."""
        assert r.groups
        value, groups = self.portable(r, *operands), r.groups
        if self.keeps_shape:
            return value
        is_empty = groups.total(xp.where(groups.is_member, np.float32(1), 0)) == 0
        return r.or_fill(is_empty, on_parts(groups.greatest, value.broadcast_against(operands[0])))

    def portable_windows(self, r: Reduction, node: Node, x: Traced, w: Traced | None) -> Traced:
        raise NotImplementedError

    def point(self, node: Node, operands: list[Traced], value: Traced) -> Point | None:
        if "window" in node.params:
            return WindowedPoint(node, operands, value)
        return GroupedPoint(node, operands, value) if "by" in node.params else None

    def discards(self, place: int, p: Point) -> Traced | None:
        if not self.is_weighted or place == len(self.operand_names) - 1:
            return None
        masks = [] if (w := given_weights(p)) is None else [w == 0]
        masks += [it != it for it in p.operands if p.node.params["skipna"]]
        return reduce(xp.bitwise_or, masks) if masks else None

    def count_variables(self, node: Node) -> int:
        params = node.params
        keys = 2 if "by" in params else "window" in params and Extent.of(node).has_times
        return len(node.args) - keys - int(params["fill"] == FILL_OPERAND)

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
        has_weights |= "window" in params and Extent.of(node).halflife is not None
        reliability = bool(params["reliability"] and params["ddof"] and has_weights)
        options = params["skipna"], fill, params["ddof"], reliability, params["ord"]
        absent = [None] * (len(self.operand_names) - len(variables))
        ignored = params.get("ignore_index")
        reduction = Reduction(target, dtype, node.dtype, params["axes"], *options, ignored)
        if "by" in params:
            reduction = reduction._replace(groups=groups_of(node, list(operands), len(variables)))
        elif "window" in params and Extent.of(node).has_times:
            reduction = reduction._replace(times=operands[len(variables)])
        return reduction, [*variables, *absent]

    def needs_series(self, node: Node) -> bool:
        """Whether the CPU lowers it to the kernels for groups and windows."""
        return is_split(node) or not self.has_states

    def _lower_split(self, r: Reduction, node: Node, given: list[Traced | None]) -> Traced:
        if r.target is Target.GPU:
            raise TypeError(
                f"{self.shown} takes no {'by' if r.groups else 'window'}= on GPU arrays; pass "
                "their .numpy(), or use nonan.torch or nonan.jax"
            )
        operands = self._in_common(r, *given)
        if r.groups:
            return r.groups.or_nan(self.portable_groups(r, node, *operands))
        x, w = operands
        assert x is not None
        value = self.portable_windows(r, node, x, w)
        short = is_short(node, x.trace.number(True, np.dtype(bool)) if w is None else w != 0)
        return value if short is None else xp.where(short, math.nan, value)

    def lower(self, node: Node, operands: list[Traced], target: Target) -> Traced:
        r, given = self.unpacked(node, operands, target)
        if target is Target.CPU:
            # A state is given `fill` with its elements.
            may_finish = self.needs_series(node) or all(it.size for it in operands)
            if may_finish and (value := self.on_cpu(r, node, *given)) is not None:
                value = reshaped(value, node.shape)
                return value if value.dtype == node.dtype else r.rounded(value)
        elif is_split(node):
            return spread(cast(self._lower_split(r, node, given), node.dtype), node.shape)
        if target is Target.FRAMEWORK:
            value = cast(self.portable(r, *self._in_common(r, *given)), node.dtype)
        elif self.has_states:
            value = self.finish(r, self.states(r, *given), *given * self.keeps_shape)
        else:
            r = r._replace(dtype=np.promote_types(r.dtype, float))
            value = r.rounded(self.portable(r, *self._in_common(r, *given)))
        return reshaped(value, node.shape)

    def _in_common(self, r: Reduction, x: Any, *others: Traced | None) -> list[Traced | None]:
        """In the working precision, still real or masks, in one shape, with `skipna` applied."""
        worked = partial(in_precision, r.working)
        x = worked(x)
        rest = [it if it is None or it.dtype.kind == "b" else worked(it) for it in others]
        if r.skipna:
            *values, w = rest
            is_kept = reduce(xp.bitwise_and, (it == it for it in (x, *rest) if it is not None))
            rest = [*values, is_kept if w is None else xp.where(is_kept, w, False)]
        x = x if r.groups is None else x.broadcast_against(r.groups.codes)
        for it in rest:
            x = x if it is None else x.broadcast_against(it)
        return [x, *(it if it is None else it.broadcast_against(x) for it in rest)]


def given_weights(p: Point) -> Traced | None:
    statistic = p.node.op
    assert isinstance(statistic, Statistic)
    has_weights = statistic.is_weighted and len(p.operands) == len(statistic.operand_names)
    return p.operands[-1] if has_weights else None
