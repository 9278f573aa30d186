"""One call of a statistic, on its way to plain arrays."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from nonan._containers.adapters import adapter_for
from nonan._fuse.call import finish, run_fused, trace_among
from nonan._fuse.constant import constant
from nonan._fuse.totals import Sweeps
from nonan._fuse.trace import Trace, whole_trace
from nonan._fuse.traced import Traced
from nonan._ir.dtypes import WEAK, DType, scalar_as
from nonan._ir.operands import Refused, as_array
from nonan._ir.ops import Op
from nonan._ir.shapes import Axis, Shape, sorted_axes
from nonan._nonan import DefaultFloatModes, Replays, Splices, make_room
from nonan._reductions import readings
from nonan._reductions.recipes import Recipe

replays, splices = Replays(), Splices()


class Request(NamedTuple):
    recipe: Recipe
    axis: Axis
    keepdims: bool
    #: xarray's names for the axes.
    dim: Any = None

    def dispatch(self, operands: Sequence[Any]) -> Any:
        """For operands of any kind."""
        name = self.recipe.name
        if (trace := whole_trace.get()) and (known := self._known_whole(trace, operands)):
            return _record(trace, known, operands)
        adapter = adapter_for(operands, name)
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
        if trace and trace_among(operands) is trace:
            if not self.recipe.is_weighted and len(operands) == 2:  # Before they are promoted.
                self.check_operands(list(map(trace.operand, operands)))
            return trace.statistic(partial(self._as_whole, trace), operands)
        plain = self.plain(operands)
        self.check_operands(plain)
        return self.run(plain, keep=True)

    def of_missing_data(self) -> "Request":
        """For containers in which no data is not a measurement of zero."""
        return Request(self.recipe.with_default_fill(is_nan=True), *self[1:])

    def _as_whole(self, trace: Trace, given: Sequence[Any]) -> Any:
        operands = list(map(trace.operand, self.plain(given)))
        self.check_operands(operands)
        axes = sorted_axes(self.axis, max(operands[0].ndim, operands[-1].ndim))
        whole = self.recipe.as_whole(axes, bool(self.keepdims), operands)
        return _record(trace, whole, operands)

    def _known_whole(self, trace: Trace, operands: Sequence[Any]) -> Any:
        """What `_as_whole` would record, for the commonest calls: floats, and perhaps a mask."""
        x, w = operands[0], operands[-1]
        is_plain = self.dim is None and (self.axis is None or type(self.axis) is int)
        if is_plain and type(x) is type(w) is Traced and x.trace is trace and x.shape == w.shape:
            dtypes = (x.dtype, w.dtype)[: len(operands)]
            return _whole_of(self.recipe, self.axis, bool(self.keepdims), dtypes, x.shape)
        return None

    def plain(self, given: Sequence[Any]) -> list[Any]:
        """As arrays. A Python number takes the dtype of the result."""
        try:
            operands = [it if type(it) in WEAK else as_array(it) for it in given]
        except Refused as refusal:
            raise Refused(refusal.kind, self.recipe.name) from None
        for it, array in zip(given, operands, strict=True):
            if array is not it and array.dtype == object and not array.ndim:
                raise TypeError(f"{self.recipe.name} takes arrays, not a {type(it).__name__}")
        dtype = self.recipe.dtype(operands)

        def held(number: complex) -> Any:
            is_real = dtype.kind == "c" and type(number) is not complex
            with DefaultFloatModes():
                return constant(scalar_as(number, np.finfo(dtype).dtype if is_real else dtype))

        return [held(it) if type(it) in WEAK else it for it in operands]

    def check_operands(self, operands: Sequence[Any]) -> None:
        """Raises unless they have exactly one reading."""
        first, last = operands[0], operands[-1]
        if len(operands) == 1 or not (hasattr(first, "shape") and hasattr(last, "shape")):
            return
        if not self.recipe.is_weighted:
            readings.refuse_class_labels(first, last)
        elif self.axis is None:
            readings.refuse_row_beside_column(self.recipe.name, first.shape, last.shape)
        axis = self.axis if self.recipe.is_weighted else None
        readings.check_shapes(self.recipe.name, first.shape, last.shape, axis)

    def run(self, operands: Sequence[Any], *, keep: bool = False) -> Any:
        """For what `plain` returned. With `keep`, a like call is not traced again."""

        def formula(*traced: Any) -> Any:
            axes = sorted_axes(self.axis, max(it.ndim for it in traced))
            return self.recipe.formula(Sweeps(axes, bool(self.keepdims)), traced)

        def finish_and_keep(trace: Trace, returned: Any) -> Any:
            result = finish(trace, returned)
            replays.keep(call, trace)
            return result

        if outer := trace_among(operands):
            operands = list(map(outer.operand, operands))
        call = (self.recipe, self.axis, self.keepdims, *operands)
        result = repeated(call) if keep else None
        if result is None and keep and splices.takes(call) and not whole_trace.get():
            _keep_splice(call, formula, operands)
            result = repeated(call)
        if result is not None:
            return result
        return run_fused(formula, operands, {}, finish_and_keep if keep else finish)


def repeated(call: tuple[Any, ...]) -> Any:
    """For a recipe, `axis`, `keepdims` and the operands: the result, if a like call was kept."""
    if type(call[-1]) is not Traced:
        return replays.run(call)
    return None if whole_trace.get() else splices.run(call)


def _keep_splice(
    call: tuple[Any, ...], formula: Callable[..., Any], operands: Sequence[Any]
) -> None:
    trace = Trace()
    try:
        stand_ins = (np.broadcast_to(np.zeros((), it.dtype), it.shape) for it in operands)
        trace.end([formula(*map(trace.host_input, stand_ins))])
        scalars = trace.values()[len(operands) :]
        splices.keep(call, trace, [_name_of(it.dtype, it.tobytes()) for it in scalars])
    finally:
        trace.close()


@lru_cache(maxsize=1024)
def _name_of(dtype: DType, value: bytes) -> object:
    """Equal scalars are one node, so that two statistics of the same operands share their sums."""
    return object()


def _record(trace: Trace, whole: tuple[Op, DType, Shape], operands: Sequence[Any]) -> Any:
    return trace.record(*whole, list(map(trace.node_of, operands)), (), 0)


@lru_cache(maxsize=256)
def _whole_of(
    recipe: Recipe, axis: Axis, keepdims: bool, dtypes: tuple[DType, ...], shape: Shape
) -> Any:
    if dtypes[0].kind != "f" or dtypes[-1] not in (dtypes[0], bool):
        return None
    operands = [SimpleNamespace(dtype=it, shape=shape) for it in dtypes]
    return recipe.as_whole(sorted_axes(axis, len(shape)), keepdims, operands)
