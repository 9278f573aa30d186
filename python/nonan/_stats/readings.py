"""Refuses input that other libraries read otherwise, and shows how to write each reading."""

from typing import Any

import numpy as np

from nonan._array.operands import as_array
from nonan._ir.dtypes import is_inexact
from nonan._ir.shapes import Axis, Shape, broadcast


def refuse_an_axis(name: str, x: Any, w: Any) -> None:
    """In NumPy, SciPy, xarray, PyTorch and JAX the second argument is the axis."""
    items = w if isinstance(w, tuple | list) else (w,)
    if items and isinstance(items[0], str):
        keyword = "dim" if hasattr(type(x), "dims") else "axis"
        raise TypeError(f"the second argument of {name} is the weights; write {keyword}={w!r}")
    if isinstance(w, list) or not items or not all(map(_is_integer, items)):
        return
    ndim = _ndim(x)
    if all(-ndim <= it < ndim for it in items) and len({it % ndim for it in items}) == len(items):
        axis, weights = (tuple(map(int, w)), [*map(int, w)]) if items is w else (int(w), float(w))
        raise TypeError(
            f"the second argument of {name} is the weights; write axis={axis} for an axis, or "
            f"{weights} for weights"
        )


def _ndim(x: Any) -> int:
    if hasattr(type(x), "dims"):  # A Dataset has no `ndim`.
        return len(x.dims)
    return int((x if hasattr(x, "ndim") else as_array(x)).ndim)


def _is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def refuse_class_labels(p: Any, q: Any) -> None:
    """In PyTorch, Optax and Keras a cross-entropy takes logits and integer labels."""
    if is_inexact(p.dtype) and q.dtype.kind in "iu" and p.shape != q.shape:
        raise TypeError(
            "cross_entropy(p, q) takes two sets of probabilities, and this q is integers of "
            "another shape; for logits p and class labels q, write -weighted_sum(log_softmax(p), "
            "q[..., None] == np.arange(p.shape[-1]), axis=-1), and for probabilities pass q * 1.0"
        )


def refuse_row_beside_column(name: str, x: Shape, w: Shape) -> None:
    """Over every axis. Broadcast, each value would meet every weight, and so have none."""
    vector, matrix = sorted([x, w], key=len)
    if len(vector) == 1 and vector != (1,) and matrix == (*vector, 1):
        raise ValueError(
            f"{name} would give every weight of shape {w} to every value of shape {x}; pass "
            "np.ravel of both to pair them, or add an axis by [None] to broadcast them"
        )


def check_shapes(name: str, x: Shape, w: Shape, axis: Axis) -> None:
    """Raises ValueError unless they broadcast, and `np.average` has no other reading of them."""
    along = _as_average_lays(x, w, axis)
    try:
        broadcast(x, w)
    except ValueError as error:
        advice = f"; to lay the weights along the axis as np.average does, pass {along}"
        raise ValueError(f"{name}: {error}{advice if along else ''}") from None
    if along:
        across = ", ".join(["None"] * (len(x) - len(w)) + [":"] * len(w))
        raise ValueError(
            f"{name} can read weights of shape {w} beside values of shape {x} in two ways; pass "
            f"{along} to lay them along axis={axis} as np.average does, or w[{across}] to "
            "broadcast them"
        )


def _as_average_lays(x: Shape, w: Shape, axis: Axis) -> str | None:
    """The weights as `np.average` reads them, if it does, and otherwise than broadcasting."""
    if axis is None or not 0 < len(w) < len(x):
        return None
    axes = np.lib.array_utils.normalize_axis_tuple(axis, len(x))
    trailing = range(len(x) - len(w), len(x))
    if w != tuple(x[it] for it in axes):
        return None
    if all(n == 1 or it == last for n, it, last in zip(w, axes, trailing, strict=True)):
        return None
    order = tuple(map(int, np.argsort(axes)))
    index = ", ".join(":" if it in axes else "None" for it in range(len(x)))
    return f"w{'' if sorted(axes) == list(axes) else f'.transpose{order}'}[{index}]"
