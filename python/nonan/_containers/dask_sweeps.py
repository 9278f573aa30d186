"""Reductions over the blocks of dask arrays, each block by a fused formula.

A partial sum travels as three 64-bit words: its rounded value, what the rounding lost, and its
shift. So the blocks may cancel each other, and each is read once. An array of them has two more
axes: which sum, and which word.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array
import numpy as np
from numpy.typing import NDArray

from nonan._fuse.call import run_fused
from nonan._fuse.scaling import ldexp
from nonan._fuse.totals import Care, Sweeps, Terms, Total, fold, greatest_of, near_one, total_of
from nonan._ir.dtypes import DType
from nonan._ir.operands import as_array
from nonan._ir.ops import Op
from nonan._ir.shapes import reduced

da: Any = dask.array
Axes = tuple[int, ...]
Function = Callable[..., Any]


class _Kind(NamedTuple):
    """What the terms of a sum were."""

    care: Care
    dtype: DType


class _Words(NamedTuple):
    high: Any
    low: Any
    shift: Any
    kind: _Kind


class DaskSweeps(Sweeps):
    def can_attempt(self, x: Any) -> bool:
        return False

    def squeezed(self, value: Any) -> Any:
        # With query planning on, dask's arrays have no `squeeze`.
        return value[tuple(0 if it in self.axes else slice(None) for it in range(value.ndim))]

    def apply(self, function: Function, *values: Any) -> Any:
        function, arrays = _on_arrays(function, values)
        return _blockwise(partial(_run, function), arrays, _try(function, arrays).dtype)

    def totals(self, function: Function, *values: Any, last: bool = False) -> list[Any]:
        function, arrays = _on_arrays(function, values)
        kinds: list[_Kind] = []
        _try(lambda *it: kinds.extend(_Kind(t.care, t.values.dtype) for t in function(*it)), arrays)
        wide = np.result_type(np.float64, *(kind.dtype for kind in kinds))
        ndim = max(array.ndim for array in arrays)
        partial_sums = _blockwise(
            partial(_sum_block, function, self.axes),
            arrays,
            wide,
            new_axes={ndim: len(kinds), ndim + 1: 3},
            adjust_chunks=dict.fromkeys(self.axes, 1),
        )
        words = _merged(partial_sums, _merge_sums, self.axes)
        totals = [
            _Words(words[..., index, 0], words[..., index, 1], words[..., index, 2], kind)
            for index, kind in enumerate(kinds)
        ]
        return list(map(self.as_last, totals)) if last else totals

    def greatest(self, function: Function, *values: Any) -> Any:
        return self._folded(greatest_of, function, values)

    def folded(self, op: Op, function: Function, *values: Any) -> Any:
        """For an op that rounds nothing, and so may be taken of its own results."""
        return self._folded(partial(_fold_exactly, op), function, values)

    def _folded(self, reduce: Function, function: Function, values: Sequence[Any]) -> Any:
        function, arrays = _on_arrays(function, values)
        of_block = partial(_then, function, partial(reduce, axes=self.axes))
        partial_results = _blockwise(
            partial(_run, of_block),
            arrays,
            _try(function, arrays).dtype,
            adjust_chunks=dict.fromkeys(self.axes, 1),
        )
        return _merged(partial_results, partial(_merge_by, reduce), self.axes)


def _run(function: Function, *blocks: Any) -> Any:
    return run_fused(function, list(map(as_array, blocks)), {})


def _try(function: Function, arrays: Sequence[Any]) -> Any:
    """What it gives for blocks of one element."""
    return _run(function, *(np.ones((1,) * it.ndim, it.dtype) for it in arrays))


def _then(first: Function, second: Function, *operands: Any) -> Any:
    return second(first(*operands))


def _on_arrays(function: Function, values: Sequence[Any]) -> tuple[Function, list[Any]]:
    """The arrays among the values, and a function of those alone."""
    forms = [it.kind if isinstance(it, _Words) else it is not None for it in values]
    groups = (it[:3] if isinstance(it, _Words) else [it] for it in values if it is not None)
    return partial(_with_totals, function, forms), [array for it in groups for array in it]


def _with_totals(function: Function, forms: Sequence[_Kind | bool], *arrays: Any) -> Any:
    rest = iter(arrays)
    return function(
        *(_total(it, rest) if isinstance(it, _Kind) else next(rest) if it else None for it in forms)
    )


def _total(kind: _Kind, words: Iterator[Any]) -> Total:
    """As `Sweeps` would have given it."""
    total = Total(next(words), next(words), next(words))
    if kind.dtype.kind != "c":
        total = Total(*(it.real for it in total))
    if not kind.care.is_shifted:
        high, low = ldexp(total.high, total.shift), ldexp(total.low, total.shift)
        return Total(high, low) if kind.care.low else Total(high.astype(kind.dtype))
    high, _, shift = total = near_one(total)
    return (
        total if kind.care.low else Total(high.astype(kind.dtype), None, shift.astype(kind.dtype))
    )


def _blockwise(function: Function, arrays: Sequence[Any], dtype: DType, **options: Any) -> Any:
    """Broadcasts as an element-wise op does, which works where chunk sizes are unknown too."""
    ndim = max(array.ndim for array in arrays)
    indices = (*range(ndim), *options.get("new_axes", ()))
    pairs = [it for array in arrays for it in (array, indices[ndim - array.ndim : ndim])]
    meta = np.empty((0,) * len(indices), dtype)
    return da.blockwise(function, indices, *pairs, dtype=dtype, meta=meta, **options)


def _merged(parts: Any, merge: Function, axes: Axes) -> Any:
    return da.reduction(parts, merge, merge, axes, True, parts.dtype, meta=parts._meta)


def _fold_exactly(op: Op, values: Any, axes: Axes) -> Any:
    if values.size or (op.reduction and op.reduction.takes_empty):
        return fold(op, values, axes)
    # An empty chunk gives the value that every other chunk's beats.
    dtype = values.dtype
    if dtype.kind in "iu":
        ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    else:
        ends = np.array([False, True] if dtype.kind == "b" else [-np.inf, np.inf], dtype)
    zeros = values.trace.zeros(dtype, reduced(values.shape, axes, True))
    return zeros + ends[int(op.name == "min")]


def _merge_by(reduce: Function, parts: NDArray[Any], axis: Axes, keepdims: bool) -> Any:
    return _run(partial(reduce, axes=axis), parts)


def _sum_block(function: Function, axes: Axes, *blocks: Any) -> NDArray[Any]:
    def totals(*operands: Any) -> list[Total]:
        return [total_of(_widened(terms), axes, True) for terms in function(*operands)]

    return np.stack(list(map(_stacked, _run(totals, *blocks))), axis=-2)


def _widened(terms: Terms) -> Terms:
    arrays = (it if it is None else it.astype(np.result_type(it.dtype, float)) for it in terms[1:])
    return Terms(Care.TIGHT, *arrays)


def _merge_sums(partial_sums: NDArray[Any], axis: Axes, keepdims: bool) -> NDArray[Any]:
    def total(words: Any, shifts: Any) -> Total:
        terms = Terms(Care.TIGHT, words, shifts)
        return total_of(terms, (*axis, partial_sums.ndim - 1), True)

    return _stacked(_run(total, partial_sums[..., :2], partial_sums[..., 2:]))[..., 0, :]


def _stacked(total: Total) -> NDArray[Any]:
    low = np.nan_to_num(total.low, nan=0, posinf=0, neginf=0)
    return np.stack([total.high, low, total.shift], axis=-1)
