"""One call of a statistic, on its way from any operands to one node."""

import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from nonan._array.operands import as_array
from nonan._autodiff.linear import working
from nonan._compile.executables import finish, run_fused
from nonan._ir.dtypes import WEAK, DType, is_inexact, is_supported, scalar_as
from nonan._ir.graph import Node, Params
from nonan._ir.ops import TABLE
from nonan._ir.promotion import resolve, type_of
from nonan._ir.shapes import Axis, broadcast_all, reduced, sorted_axes
from nonan._nonan import DefaultFloatModes, keep_call, keep_node, make_room, repeat_call
from nonan._stats import readings
from nonan._stats.options import Split
from nonan._stats.split import as_codes, record_groups, record_windows
from nonan._stats.statistic import FILL_OPERAND, Statistic
from nonan._trace.call import run_body, trace_among
from nonan._trace.constant import constant
from nonan._trace.containers import adapter_for, adapter_of_key, is_lazy, repeated_on_series
from nonan._trace.trace import Trace
from nonan._trace.traced import Traced

_MAY_BE_AXES = (int, np.integer, str, tuple, list)


class _Default(int):
    """An axis that the caller has not chosen, and which so yields to `dim=` or to labels."""


LAST = _Default(-1)


@dataclass(frozen=True, eq=False)
class Spec:
    """A statistic with its options. Calls that have been traced are kept by its identity."""

    statistic: Statistic
    params: Params
    #: Whether it gives a `fill` where nothing is left, and the caller has chosen none.
    has_default_fill: bool

    @property
    def name(self) -> str:
        return self.statistic.shown

    def with_default_fill(self, *, is_nan: bool) -> "Spec":
        """With NaN or 0 for `fill`, unless the caller has chosen one."""
        return _with_default_fill(self, is_nan) if self.has_default_fill else self

    def dtype(self, operands: Sequence[Any]) -> DType:
        """That of the operands together. Raises TypeError for those that it is not defined for."""
        types, real = list(map(type_of, operands)), self.statistic.real_operands
        if self.statistic.takes_labels:
            readings.check_label_dtype(np.dtype(types.pop(1)))
        for given in map(np.dtype, types):
            if not is_supported(given):
                raise TypeError(
                    f"{self.name} cannot compute with the dtype {given.name}; convert it to "
                    "booleans, integers, or floating or complex numbers of up to 64 bits a part"
                )
        if any(np.dtype(it).kind == "c" for it in types[real]):
            raise TypeError(
                f"{self.name} is not defined for complex {'weights' if real.start else 'numbers'}; "
                "take abs(z), z.real or z.imag first"
            )
        dtype = resolve(TABLE["div_no_nan"], (types[0], types[-1])).result
        for other in types[1:-1]:
            dtype = resolve(TABLE["div_no_nan"], (dtype, other)).result
        return dtype


@lru_cache(maxsize=256)
def _with_default_fill(spec: Spec, is_nan: bool) -> Spec:
    return Spec(spec.statistic, spec.params.replace(fill="nan" if is_nan else "0.0"), True)


def _is_number(value: object) -> bool:
    is_numpys = isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufcV"
    return isinstance(value, numbers.Number) or (is_numpys and not np.ndim(value))  # type: ignore[arg-type]


def _checked_spec(
    statistic: Statistic,
    fill: str | None,
    skipna: Any = False,
    ddof: Any = 0,
    reliability: Any = False,
    ord: Any = None,
    ignore_index: int | None = None,
) -> Spec:
    name = statistic.name
    if not (isinstance(ddof, numbers.Real) and 0 <= float(ddof) < math.inf):
        raise ValueError(f"the ddof of {name} must be a number from 0 up, not {ddof!r}")
    if not (ord is None or (_is_number(ord) and ord in (1, 2, math.inf))):
        raise ValueError(f"the ord of {name} must be None, 1, 2 or np.inf, not {ord!r}")
    params = Params(
        skipna=bool(skipna),
        fill=fill or ("nan" if skipna else "0.0"),
        ddof=float(ddof),
        reliability=bool(reliability),
        ord=None if ord is None else abs(complex(ord)),
    )
    if statistic.takes_labels:
        params = params.replace(ignore_index=ignore_index)
    return Spec(statistic, params, fill is None and statistic.is_average)


_kept_spec = lru_cache(maxsize=256, typed=True)(_checked_spec)


def _split_fill(statistic: Statistic, fill: Any) -> tuple[str, tuple[Any, ...]]:
    """The node's parameter; and unless it is 0 or NaN, its operand."""
    if type(fill) is int:
        fill = float(fill)
    elif type(fill) is not float:
        if not _is_number(fill):
            raise TypeError(f"the fill of {statistic.name} must be a number, not {fill!r}")
        fill = complex(fill) if np.iscomplexobj(fill) else float(fill)
    if type(fill) is float and (not fill or math.isnan(fill)):
        return "nan" if fill else "0.0", ()
    return FILL_OPERAND, (np.array(fill),)


def reduce(
    statistic: Statistic,
    operands: tuple[Any, ...],
    axis: Axis,
    keepdims: bool,
    dim: Any = None,
    fill: Any = None,
    options: tuple[Any, ...] = (),
    by: Any = None,
    groups: Any = None,
    window: Any = None,
) -> Any:
    """`options` are the last arguments of `_checked_spec`."""
    extra: tuple[Any, ...] = ()
    if fill is not None:
        fill, extra = _split_fill(statistic, fill)
    try:
        spec = _kept_spec(statistic, fill, *options)
    except TypeError:  # Unhashable, perhaps.
        spec = _checked_spec(statistic, fill, *options)
    if operands[-1] is None and statistic.is_weighted:
        operands = operands[:-1]
    is_split = by is not None or window is not None or groups is not None
    if dim is None and not is_split:
        axis = -1 if axis is LAST else axis
        result = repeat_call((spec, axis, keepdims, *operands, *extra))
        if (
            result is None
            and type(operands[0]) is Traced
            and not operands[0].trace.has_own_promotion
        ):
            trace = operands[0].trace
            operands = tuple(
                [trace.operand(it) if type(it) is np.ndarray else it for it in operands]
            )
            extra = tuple([trace.number(it, it.dtype) for it in extra])
            result = repeat_call((spec, axis, keepdims, *operands, *extra))
        elif result is None and keepdims is statistic.keeps_shape:
            result = repeated_on_series(spec, axis, operands, extra)
        if result is not None:
            return result
    elif dim is not None and axis is not None and axis is not LAST:
        raise TypeError(f"{spec.name} takes axis= or dim=, not both")
    has_weights = statistic.is_weighted and len(operands) == len(statistic.operand_names)
    if has_weights and isinstance(operands[-1], _MAY_BE_AXES):
        readings.refuse_an_axis(spec.name, operands)
    split = Split.of(spec.name, by, groups, window) if is_split else None
    decays = split is not None and split.window is not None and split.window.halflife is not None
    if decays and spec.params.get("ddof") and not spec.params["reliability"]:
        raise ValueError(
            f"weights that decay are not counts, so the ddof of {spec.name} needs "
            "reliability=True beside a halflife; with ddof=1 that is pandas' ewm"
        )
    return Request(spec, axis, keepdims, dim, extra, split).dispatch(operands)


class Request(NamedTuple):
    spec: Spec
    axis: Axis
    keepdims: bool
    #: xarray's names for the axes.
    dim: Any = None
    #: The operand for `fill`, if there is one.
    extra: tuple[Any, ...] = ()
    split: Split | None = None

    def dispatch(self, operands: Sequence[Any]) -> Any:
        """For operands of any kind."""
        name = self.spec.name
        keys = [self.split.by] if self.split else []
        adapter = adapter_for(operands, name) or adapter_of_key(keys)
        if self.dim is not None and not getattr(adapter, "NAMES_AXES", False):
            raise TypeError(
                f"dim= of {name} needs an xarray DataArray or Dataset; pass axis= instead"
            )
        axes = self.axis if isinstance(self.axis, Sequence) else [self.axis]
        wrong = str | float | np.floating
        if any(isinstance(it, wrong) for it in axes) and not (
            isinstance(self.axis, str) and getattr(adapter, "AXIS_MAY_BE_A_NAME", False)
        ):
            raise TypeError(
                f"the axis of {name} must be integers or None, not the "
                f"{type(self.axis).__name__} {self.axis!r}; a DataArray's dimensions go in dim="
            )
        if adapter:
            make_room()
            return adapter.reduce(self, operands)
        if trace := trace_among([*operands, *keys]):
            return self._record_in(trace, operands)
        plain = self.plain(operands)
        self.check_operands(plain)
        return self.run(plain)

    @property
    def has_default_axis(self) -> bool:
        """For a call with groups or windows."""
        return self.axis is None or self.axis is LAST

    def of_missing_data(self) -> "Request":
        """For containers in which no data is not a measurement of zero."""
        return Request(self.spec.with_default_fill(is_nan=True), *self[1:])

    def _record_in(self, trace: Trace, given: Sequence[Any]) -> Any:
        promoted = list(given)
        labels = [trace.operand(promoted.pop(1))] if self.spec.statistic.takes_labels else []

        def record(promoted: Sequence[Any]) -> Traced:
            operands = list(map(trace.operand, self.plain([promoted[0], *labels, *promoted[1:]])))
            self.check_operands(operands)
            return self.record(operands)

        if not self.spec.statistic.is_weighted and len(given) == 2:  # Before they are promoted.
            self.check_operands(list(map(trace.operand, given)))
        result = trace.statistic(record, promoted)
        # A framework's promotion may depend on its settings, but not for these.
        dtypes = [it.dtype if type(it) is Traced else np.dtype(object) for it in given]
        is_settled = is_inexact(dtypes[0]) and all(it in (dtypes[0], bool) for it in dtypes)
        if not self.split and (is_settled or not trace.has_own_promotion):
            call = (self.spec, self.axis, self.keepdims, *given, *self.extra)
            keep_node(call, result, self.spec.statistic.keeps_shape)
        return result

    def node(self, operands: Sequence[Any]) -> Node:
        """For operands that have shapes and dtypes. Its arguments only count them, and `extra`."""
        statistic, dtype = self.spec.statistic, self.spec.dtype(operands)
        if dtype.kind == "c" and statistic.is_real:
            dtype = np.finfo(dtype).dtype
        if dtype.kind != "c" and any(it.dtype.kind == "c" for it in self.extra):
            raise TypeError(f"the fill of {statistic.name} must be real, as its result is")
        shape = broadcast_all(it.shape for it in operands)
        axes = sorted_axes(self.axis, len(shape))
        shape = shape if statistic.keeps_shape else reduced(shape, axes, bool(self.keepdims))
        args = tuple(range(len(operands) + len(self.extra)))
        return Node(statistic, dtype, shape, args, self.spec.params.replace(axes=axes))

    def record(self, operands: Sequence[Traced]) -> Traced:
        trace, node = operands[0].trace, self.node(operands)
        dtype = working(node.dtype)
        extra = [it if type(it) is Traced else trace.number(it, dtype) for it in self.extra]
        if not self.split:
            return trace.node_like(node, [*operands, *extra])
        if self.split.by is None:
            return record_windows(node, self.split, operands, extra)
        return record_groups(node, self.split, operands, extra, bool(self.keepdims))

    def plain(self, given: Sequence[Any]) -> list[Any]:
        """As arrays. A Python number takes the dtype of the result."""
        operands = [it if type(it) in WEAK else as_array(it, self.spec.name) for it in given]
        for it, array in zip(given, operands, strict=True):
            if array is not it and array.dtype == object and not array.ndim:
                raise TypeError(f"{self.spec.name} takes arrays, not a {type(it).__name__}")
        dtype = self.spec.dtype(operands)

        def held(number: complex) -> Any:
            is_real = dtype.kind == "c" and type(number) is not complex
            with DefaultFloatModes():
                return constant(scalar_as(number, np.finfo(dtype).dtype if is_real else dtype))

        return [held(it) if type(it) in WEAK else it for it in operands]

    def check_operands(self, operands: Sequence[Any]) -> None:
        """Raises unless they have exactly one reading."""
        statistic = self.spec.statistic
        named = list(zip(statistic.operand_names, operands, strict=False))
        if statistic.pairs_classes:
            shapes = [getattr(it, "shape", ()) for it in operands]
            readings.check_classes(self.spec.name, shapes, self.axis, statistic.takes_labels)
            del named[1]
        shaped = [(name, it) for name, it in named if hasattr(it, "shape")]
        for (_, first), (called, last) in itertools.combinations(shaped, 2):
            if not statistic.is_weighted:
                readings.refuse_class_labels(first, last)
            axis = self.axis if statistic.is_weighted else None
            readings.check_shapes(self.spec.name, first.shape, last.shape, axis, called)
        readings.refuse_row_beside_column(self.spec.name, [tuple(it.shape) for _, it in shaped])

    def run(self, operands: Sequence[Any]) -> Any:
        """For what `plain` returned."""
        if trace := trace_among(operands):
            return self.record(list(map(trace.operand, operands)))
        if self.split:
            return self.run_split(operands, run_fused)
        call = (self.spec, self.axis, self.keepdims, *operands, *self.extra)
        if (result := repeat_call(call)) is not None:
            return result

        def body(*traced: Traced) -> Traced:
            return self._replace(extra=traced[len(operands) :]).record(traced[: len(operands)])

        return run_body(body, call[3:], {}, partial(_finish_and_keep, call))

    def run_split(self, operands: Sequence[Any], run: Callable[..., Any]) -> Any:
        """`run` is given a formula with its arguments, among which are the codes or the times."""
        split = self.split or Split()

        def body(operands: Sequence[Traced], key: Any) -> Traced:
            return self._replace(split=self.split and split.with_key(key)).record(operands)

        is_host = split.by is not None and not (isinstance(split.by, str) or is_lazy(split.by))
        key = as_codes(self.spec.name, split.by) if is_host else split.key
        return run(body, [list(operands), key], {})


def _finish_and_keep(call: tuple[Any, ...], trace: Trace, returned: Traced) -> Any:
    result = finish(trace, returned)
    keep_call(call, trace)
    return result
