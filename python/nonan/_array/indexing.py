"""Indexing with integer arrays, `take` and `take_along_axis`, each as views around one gather."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nonan._ir.gathers import check_bounds
from nonan._ir.shapes import Shape, broadcast_all, padded, with_length
from nonan._ir.views import is_basic_index

if TYPE_CHECKING:
    from nonan._array.operators import ArrayOperators

_WHOLE = slice(None)


def leader_of(first: "ArrayOperators", others: Iterable[Any]) -> "ArrayOperators":
    """The operand that runs an op: a traced value takes a GPU array into its formula."""
    return next((it for it in others if getattr(type(it), "_IS_TRACED", False) is True), first)


def _as_index(leader: "ArrayOperators", value: Any) -> Any:
    """One on the host stays there, so that its values can be checked at once."""
    if hasattr(value, "shape") and not isinstance(value, np.ndarray | np.generic):
        return leader._as_array(value)
    index = leader._on_host(value)
    # An empty list has no dtype of its own.
    return index if index.size or isinstance(value, np.ndarray) else index.astype(np.intp)


def _common_shape(shapes: Sequence[Shape]) -> Shape:
    try:
        return broadcast_all(shapes)
    except ValueError:
        raise IndexError(
            "shape mismatch: indexing arrays could not be broadcast together with shapes "
            + " ".join(map(str, shapes))
        ) from None


def _check(indices: Sequence[Any], lengths: Sequence[int]) -> None:
    """Raises for what is known to be out of range before anything is computed."""
    for index, length in zip(indices, lengths, strict=True):
        if isinstance(index, np.ndarray):
            check_bounds(index, length)
        elif not length:
            raise IndexError("every index is out of bounds for an axis with size 0")


def _in_shape(array: Any, shape: Shape) -> Any:
    return array if array.shape == shape else array.reshape(shape)


def _index_axes(x: Any, axes: Sequence[int], indices: Sequence[Any], place: int) -> Any:
    """Indexes these axes. The axes of the indices come after `place` of the other axes."""
    common = _common_shape([it.shape for it in indices])
    lengths = tuple(x.shape[axis] for axis in axes)
    if 0 not in common:
        _check(indices, lengths)
    others = [axis for axis in range(x.ndim) if axis not in axes]
    if 0 not in common + lengths and not x.size:
        return _of_nothing(x, others, indices, place)
    if (order := [*others[:place], *axes, *others[place:]]) != sorted(order):
        x = x.transpose(order)
    before, after = x.shape[:place], x.shape[place + len(axes) :]
    rank = max(len(common), len(axes))
    source = _in_shape(x, before + lengths + (1,) * (rank - len(axes)) + after)
    aligned = [_in_shape(it, padded(it.shape, place + rank) + (1,) * len(after)) for it in indices]
    along = tuple(range(place, place + len(axes)))
    return x._gather(source, along, aligned, before + common + after)


def _of_nothing(x: Any, others: Sequence[int], indices: Sequence[Any], place: int) -> Any:
    """An empty gather is never run, so one from the sums over the other axes checks the indices."""
    taken = _index_axes(x.sum(tuple(others)).astype(x.dtype), range(len(indices)), indices, 0)
    lengths = tuple(x.shape[axis] for axis in others)
    shape = lengths[:place] + taken.shape + lengths[place:]
    return _in_shape(taken, taken.shape + (1,) * len(lengths[place:]))._broadcast(shape).copy()


def _is_whole(item: Any) -> bool:
    return type(item) is slice and item.start is item.stop is item.step is None


def _as_item(leader: "ArrayOperators", item: Any) -> Any:
    if is_basic_index(item):
        return item
    index = _as_index(leader, item)
    if index.dtype.kind == "b":
        raise leader._unsupported("a mask as an index")
    if index.dtype.kind not in "iu":
        raise IndexError(
            "only integers, slices, ..., None and arrays of integers are valid indices, not "
            f"{index.dtype}"
        )
    return index


def indexed(x: "ArrayOperators", key: Sequence[Any]) -> Any:
    """`x[key]`, where some item of the key is not a basic index."""
    leader = leader_of(x, key)
    items = [_as_item(leader, it) for it in key]
    arrays = [at for at, it in enumerate(items) if not is_basic_index(it)]
    integers = [at for at, it in enumerate(items) if isinstance(it, int | np.integer)]
    basic = tuple(_WHOLE if at in arrays else it for at, it in enumerate(items))
    view = leader._as_array(x)
    if len(basic) > x.ndim or not all(map(_is_whole, basic)):
        view = view[basic]
    skipped = x.ndim - sum(it is not None and it is not ... for it in items)
    # How many axes of the view each item gives.
    counts = [skipped if it is ... else int(at not in integers) for at, it in enumerate(items)]
    # NumPy's rule: beside an array an integer counts as one, and if anything comes between two
    # arrays, their axes go first.
    advanced = sorted(arrays + integers)
    are_adjacent = advanced[-1] - advanced[0] < len(advanced)
    place = sum(counts[: advanced[0]]) if are_adjacent else 0
    axes = [sum(counts[:at]) for at in arrays]
    result = _index_axes(view, axes, [items[at] for at in arrays], place)
    result._is_scalar = not result.shape and not any(it is ... for it in items)
    return result


def take(x: "ArrayOperators", indices: Any, axis: int | None, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"the mode of take is 'raise', 'wrap' or 'clip', not {mode!r}")
    leader = leader_of(x, [indices])
    source, index = leader._as_array(x), _as_index(leader, indices)
    if index.dtype.kind not in "biu":
        raise TypeError(f"the indices of take must be integers, not {index.dtype}")
    if axis is None or not source.ndim:
        source = _in_shape(source, (source.size,))
    axis = normalize_axis_index(axis or 0, source.ndim)
    if mode != "raise" or index.dtype.kind == "b":
        index = index.astype(np.int64, copy=False)
    if mode != "raise" and (length := source.shape[axis]):
        index = _as_index(leader, index % length if mode == "wrap" else index.clip(0, length - 1))
    result = _index_axes(source, [axis], [index], axis)
    result._is_scalar = not result.shape
    return result


def take_along_axis(
    first: "ArrayOperators", /, arr: Any, indices: Any, axis: int | None = -1
) -> Any:
    leader = leader_of(first, [arr, indices])
    source, index = leader._as_array(arr), _as_index(leader, indices)
    if axis is None:
        source, axis = _in_shape(source, (source.size,)), 0
    axis = normalize_axis_index(axis, source.ndim)
    if index.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if index.ndim != source.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    shape = _common_shape([with_length(source.shape, axis, 1), index.shape])
    if 0 not in shape:
        _check([index], [source.shape[axis]])
    return leader._gather(source, (axis,), [index], shape)
