"""`np.concatenate`, `np.stack`, `np.pad` and `np.broadcast_to`.

Each takes the array that NumPy dispatched on, and then NumPy's own arguments.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from nonan._array.indexing import leader_of
from nonan._ir.dtypes import WEAK
from nonan._ir.shapes import Mismatch, stand_in, with_length

if TYPE_CHECKING:
    from nonan._array.operators import ArrayOperators

#: The modes of `pad` that repeat elements of the array.
_REPEATING = ("edge", "reflect", "symmetric", "wrap")


def concatenate(
    first: "ArrayOperators",
    arrays: Sequence[Any],
    /,
    axis: int | None = 0,
    out: object = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Any = "same_kind",
) -> Any:
    if out is not None:
        raise first._unsupported("the keyword 'out' of concatenate")
    given = list(arrays)
    leader = leader_of(first, given)
    if axis is None:
        # Only here does NumPy take a Python number, which then has the arrays' dtype if it can.
        dtypes = [it.dtype for it in given if isinstance(it, np.ndarray | type(leader))]
        given = [
            np.asarray(it, np.result_type(*dtypes, it)) if type(it) in WEAK else it for it in given
        ]
    parts = list(map(leader._as_array, given))
    if axis is None:
        parts, axis = [it.reshape(-1) for it in parts], 0
    if not parts[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    shape, axis = parts[0].shape, normalize_axis_index(axis, parts[0].ndim)
    for place, part in enumerate(parts):
        if part.ndim != len(shape) or with_length(part.shape, axis, shape[axis]) != shape:
            raise Mismatch(
                f"the arrays to concatenate must have one shape but for axis {axis}, and the "
                f"array at index 0 has {shape} where that at index {place} has {part.shape}",
                zip(with_length(part.shape, axis, shape[axis]), shape, strict=False),
            )
    common = leader._common_dtype(parts) if dtype is None else np.dtype(dtype)
    if dtype is not None or casting != "same_kind":
        for part in parts:
            if not np.can_cast(part.dtype, common, casting):
                raise TypeError(f"cannot cast {part.dtype} to {common} by the rule {casting!r}")
    shape = with_length(shape, axis, sum(it.shape[axis] for it in parts))
    return leader._concatenate([it.astype(common, copy=False) for it in parts], axis, shape)


def stack(
    first: "ArrayOperators",
    /,
    arrays: Sequence[Any],
    axis: int = 0,
    out: object = None,
    **keywords: Any,
) -> Any:
    if out is not None:
        raise first._unsupported("the keyword 'out' of stack")
    given = list(arrays)
    leader = leader_of(first, given)
    parts = list(map(leader._as_array, given))
    shape = parts[0].shape
    for part in parts:
        if part.shape != shape:
            pairs = zip(part.shape, shape, strict=False)
            raise Mismatch("all input arrays must have the same shape", pairs)
    axis = normalize_axis_index(axis, len(shape) + 1)
    shape = (*shape[:axis], 1, *shape[axis:])
    return concatenate(leader, [it.reshape(shape) for it in parts], axis, **keywords)


def broadcast_to(x: "ArrayOperators", /, array: object, shape: Any, subok: bool = False) -> Any:
    return x._broadcast(np.broadcast_to(stand_in(x.shape), shape).shape)


def pad(
    x: "ArrayOperators", /, array: object, pad_width: Any, mode: Any = "constant", **options: Any
) -> Any:
    widths = _widths(pad_width, x.ndim)
    if mode == "constant":
        values = options.pop("constant_values", 0)
    elif mode not in _REPEATING:
        if not callable(mode):
            np.pad(np.zeros(1), 0, mode)  # NumPy's own error, for a mode that it lacks too
        raise x._unsupported(f"the mode {mode!r} of pad")
    elif mode in ("reflect", "symmetric") and options.pop("reflect_type", "even") == "odd":
        raise x._unsupported("reflect_type='odd' of pad")
    if options:
        raise ValueError(f"unsupported keyword arguments for mode {mode!r}: {set(options)}")
    if not any(map(any, widths)):
        result = x._copy()
        result._is_scalar = False
        return result
    if mode == "constant":
        return _pad_with(leader_of(x, [values])._as_array(x), widths, values)
    for axis, pair in enumerate(widths):
        if any(pair):
            x = x.take(np.pad(np.arange(x.shape[axis]), pair, mode), axis)
    return x


def _widths(given: Any, ndim: int) -> list[list[int]]:
    """Before and after each axis."""
    if isinstance(given, dict):
        by_axis = {normalize_axis_index(axis, ndim): it for axis, it in given.items()}
        given = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(ndim)]
    widths = np.asarray(given)
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if (widths < 0).any():
        raise ValueError("`pad_width` cannot contain negative values")
    pairs: list[list[int]] = np.broadcast_to(widths, (ndim, 2)).tolist()
    return pairs


def _pad_with(x: "ArrayOperators", widths: Sequence[Sequence[int]], values: Any) -> Any:
    """One axis after another, so that the corners get the later axis's value, as in NumPy."""
    if hasattr(values, "shape") and not isinstance(values, np.ndarray | np.generic):
        values = x._as_array(values).astype(x.dtype, copy=False)
    else:
        # NumPy's own `pad` converts them, and refuses what the dtype cannot hold.
        given = np.broadcast_to(x._on_host(values), (x.ndim, 2))
        held = [np.pad(np.empty(0, x.dtype), 1, constant_values=it) for it in given]
        values = x._as_array(np.array(held, x.dtype))
    pairs = np.broadcast_to(values, (x.ndim, 2))
    for axis, pair in enumerate(widths):
        before, after = (
            [np.broadcast_to(pairs[axis, side], with_length(x.shape, axis, width))] if width else []
            for side, width in enumerate(pair)
        )
        if before or after:
            x = concatenate(x, [*before, x, *after], axis, dtype=x.dtype)
    return x
