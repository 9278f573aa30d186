"""The recipes on dask arrays. Imported only once a reduction is given one.

A partial sum travels as two 64-bit words, its rounded value and what the rounding lost, so that
the blocks may cancel each other. A scaled-down copy goes with it, in case a part overflows where
the whole does not. An array of them has two more axes: the sums, then their copies; and the word.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array
import numpy as np
from numpy.typing import NDArray

from nonan._fuse.function import fuse
from nonan._fuse.operands import as_array
from nonan._ir.dtypes import DType
from nonan._ir.ops import TABLE
from nonan._ir.shapes import Axis, sorted_axes
from nonan._nonan import mul_no_nan
from nonan._reductions.recipes import Recipe

da: Any = dask.array
Axes = tuple[int, ...]

_SCALE = 2.0**-64


def lazily(recipe: Recipe, dtype: DType, axis: Axis, keepdims: bool, *operands: Any) -> Any:
    for operand in operands:
        as_array(getattr(operand, "_meta", operand))
    arrays = [da.asarray(it if isinstance(it, da.Array) else np.asarray(it)) for it in operands]
    ndim = max(array.ndim for array in arrays)
    axes = sorted_axes(axis, ndim)
    wide = np.dtype(np.complex128 if dtype.kind == "c" else np.float64)

    partial_sums = _blockwise(
        partial(_sum_block, recipe, dtype, wide, axes),
        arrays,
        wide,
        new_axes={ndim: 2 * recipe.sums, ndim + 1: 2},
        adjust_chunks=dict.fromkeys(axes, 1),
    )
    words = da.reduction(
        partial_sums, _merge, _merge, axes, keepdims=True, dtype=wide, meta=partial_sums._meta
    )
    kept = [slice(None) if keepdims or axis not in axes else 0 for axis in range(ndim)]
    sums = [words[(*kept, index, 0)] for index in range(2 * recipe.sums)]
    values = sums + arrays if recipe.rereads else sums
    return _blockwise(partial(_finish_block, recipe, dtype), values, dtype)


def _blockwise(
    function: Callable[..., Any], arrays: Sequence[Any], dtype: DType, **options: Any
) -> Any:
    """Broadcasts as an element-wise op does, which works where chunk sizes are unknown too."""
    ndim = max(array.ndim for array in arrays)
    indices = (*range(ndim), *options.get("new_axes", ()))
    pairs = [it for array in arrays for it in (array, indices[ndim - array.ndim : ndim])]
    meta = np.empty((0,) * len(indices), dtype)
    return da.blockwise(function, indices, *pairs, dtype=dtype, meta=meta, **options)


def _sum_block(recipe: Recipe, dtype: DType, wide: DType, axes: Axes, *blocks: Any) -> NDArray[Any]:
    @fuse
    def words_of_sums(*operands: Any, scaled: bool) -> list[tuple[Any, Any]]:
        all_terms = recipe.terms(operands, dtype)
        return [_words(it * _SCALE if scaled else it, axes, wide) for it in all_terms]

    def partial_sums(scaled: bool) -> NDArray[Any]:
        sums = words_of_sums(*map(as_array, blocks), scaled=scaled)
        return np.stack([_joined(*words) for words in sums], axis=-2)

    plain = partial_sums(scaled=False)
    may_have_overflowed = dtype == wide and not np.isfinite(plain).all()
    copies = partial_sums(True) if may_have_overflowed else mul_no_nan(plain, _SCALE)
    return np.concatenate([plain, copies], axis=-2)


def _merge(partial_sums: NDArray[Any], axis: Axes, keepdims: bool) -> NDArray[Any]:
    axes = (*axis, partial_sums.ndim - 1)
    return _joined(*fuse(_words)(partial_sums, axes, partial_sums.dtype))[..., 0, :]


def _words(terms: Any, axes: Axes, wide: DType) -> tuple[Any, Any]:
    high, low = (terms._reduce(TABLE[it], axes, wide, True) for it in ("sum", "residual"))
    return high, low


def _joined(high: NDArray[Any], low: NDArray[Any]) -> NDArray[Any]:
    return np.stack([high, np.nan_to_num(low, nan=0, posinf=0, neginf=0)], axis=-1)


def _finish_block(recipe: Recipe, dtype: DType, *blocks: Any) -> Any:
    @fuse
    def finish(*values: Any) -> Any:
        pairs = zip(values[: recipe.sums], values[recipe.sums :], strict=False)
        sums = [np.where(np.isfinite(plain), plain, copy / _SCALE) for plain, copy in pairs]
        return recipe.finish([*sums, *values[2 * recipe.sums :]], dtype)

    return finish(*map(as_array, blocks))
