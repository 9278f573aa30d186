"""Refuses input that other libraries read otherwise, and shows how to write each reading."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nonan._array.operands import as_array
from nonan._ir.dtypes import DType, is_inexact
from nonan._ir.shapes import Axis, Mismatch, Shape, broadcast, padded, sorted_axes
from nonan._stats.options import is_integer


def refuse_an_axis(name: str, operands: Sequence[Any]) -> None:
    """Where we have the weights, NumPy, SciPy, xarray, PyTorch and JAX have the axis."""
    x, w, place = operands[0], operands[-1], ("second", "third")[len(operands) - 2]
    items = w if isinstance(w, tuple | list) else (w,)
    if items and isinstance(items[0], str):
        keyword = "dim" if hasattr(type(x), "dims") else "axis"
        raise TypeError(
            f"the {place} argument of {name} is the weights, which for a table is a column itself "
            f"and not its name, as in table[{items[0]!r}]; to name an axis, write {keyword}={w!r}"
        )
    if isinstance(w, list) or not items or not all(map(is_integer, items)):
        return
    ndim = _ndim(x)
    if all(-ndim <= it < ndim for it in items) and len({it % ndim for it in items}) == len(items):
        axis, weights = (tuple(map(int, w)), [*map(int, w)]) if items is w else (int(w), float(w))
        raise TypeError(
            f"the {place} argument of {name} is the weights; write axis={axis} for an axis, or "
            f"{weights} for weights"
        )


def _ndim(x: Any) -> int:
    if hasattr(type(x), "dims"):  # A Dataset has no `ndim`.
        return len(x.dims)
    return int((x if hasattr(x, "ndim") else as_array(x)).ndim)


def refuse_class_labels(p: Any, q: Any) -> None:
    """In PyTorch, Optax and Keras a cross-entropy takes logits and integer labels."""
    if is_inexact(p.dtype) and q.dtype.kind in "iu" and p.shape != q.shape:
        raise TypeError(
            "cross_entropy(p, q) takes two sets of probabilities, and this q is integers of "
            "another shape; for logits p and class labels q, write softmax_cross_entropy(p, q), "
            "and for probabilities pass q * 1.0"
        )


def as_class_labels(logits: Any, target: Any, axis: Any, dim: Any) -> Any:
    """The target with an axis for the classes, unless it is labelled. None for probabilities."""
    names = getattr(logits, "dims", None) if hasattr(type(logits), "dims") else None
    if names is not None and dim is None and not isinstance(names, tuple):
        return None  # A Dataset needs `dim`, and says so later.
    if hasattr(type(target), "dims"):
        if dim is None and names is not None:
            dim = [names[it] for it in sorted_axes(axis, len(names))]
        classes = {dim} if isinstance(dim, str) else set(dim or ())
        if classes and classes.isdisjoint(target.dims):
            return target
        lacking = [it for it in names or () if it not in target.dims]
        if lacking and getattr(target, "dtype", np.dtype(float)).kind in "iu":
            raise ValueError(
                f"the target of softmax_cross_entropy is integers that lack {lacking[0]!r}, but "
                f"the classes lie along {dim!r}; for class labels pass dim={lacking[0]!r}, and for "
                "probabilities pass target * 1.0"
            )
        return None
    if not hasattr(target, "ndim"):
        target = as_array(target)
    if isinstance(names, tuple) and isinstance(dim, str) and dim in names:
        axis = names.index(dim)
    ndim = _ndim(logits)
    if target.ndim == ndim - 1 and hasattr(type(target), "to_frame"):
        return target  # pandas aligns it with the other axis.
    if isinstance(axis, str):
        axis = {"index": 0, "rows": 0, "columns": 1}.get(axis, axis)
    axes = sorted_axes(axis, ndim)
    if target.ndim == ndim:
        is_column = len(axes) == 1 and target.shape[axes[0]] == 1 != np.shape(logits)[axes[0]]
        kind = getattr(target, "dtype", np.dtype(float)).kind
        return target if is_column and kind in "iu" else None
    if target.ndim != ndim - 1 or len(axes) != 1:
        raise ValueError(
            f"the target of softmax_cross_entropy has {target.ndim} axes beside logits with "
            f"{ndim}; pass probabilities in the shape of the logits, or integer class labels "
            "without their one axis of classes"
        )
    return target[(*[slice(None)] * axes[0], None, ...)]


def is_of_integers(x: Any) -> bool:
    """Of an array, a list, or a container whose columns or variables all are."""
    if hasattr(x, "dtype"):
        dtypes = [x.dtype]
    elif hasattr(x, "dtypes"):
        dtypes = [it for _, it in x.dtypes.items()]
    else:
        dtypes = [as_array(x).dtype]
    return all(getattr(it, "kind", "") in ("i", "u") for it in dtypes)


def refuse_class_weights(logits: Any, w: Any) -> None:
    """In that place PyTorch takes a weight for the loss of each class."""
    if getattr(w, "ndim", 0) == 1 < _ndim(logits) and is_inexact(w.dtype):
        raise ValueError(
            "the w of softmax_cross_entropy weights the classes within the softmax, unlike the "
            "weight of F.cross_entropy; for that, pass weight[labels] to weighted_mean with the "
            "losses, and for this give w as many axes as the logits, as in w[None]"
        )


def check_label_dtype(dtype: DType) -> None:
    if dtype.kind not in "iu":
        raise TypeError(
            f"the target of softmax_cross_entropy is {dtype} and lacks the axis of the classes; "
            "convert class labels to integers, and give probabilities the shape of the logits"
        )


def check_classes(name: str, shapes: Sequence[Shape], axis: Axis, has_labels: bool) -> None:
    """Broadcast, one class would stand for all, and a column of labels would meet a row."""
    ndim = max(map(len, shapes))
    first, second = (padded(it, ndim) for it in shapes[:2])
    axes = sorted_axes(axis, ndim)
    if has_labels and len(axes) != 1:
        raise ValueError(f"{name} takes class labels along one axis, not along {len(axes)}")
    for at, (m, n) in enumerate(zip(first, second, strict=True)):
        if (m != n and not has_labels) if at in axes else (m != n and 1 not in (m, n)):
            given = tuple(n for at, n in enumerate(second) if not (has_labels and at in axes))
            raise Mismatch(
                f"{name} cannot pair logits of shape {shapes[0]} with "
                f"{'labels' if has_labels else 'an operand'} of shape {given}, with the classes "
                f"along axis={axis}",
                zip(first, second, strict=True),
            )


def refuse_row_beside_column(name: str, shapes: Sequence[Shape]) -> None:
    """Broadcast, each value would meet every weight, and so have none, along either axis."""
    for (n,) in (it for it in shapes if len(it) == 1 and it != (1,)):
        # Beside a matrix of their broadcast shape, each lies along one of its axes.
        if (n, 1) in shapes and not any(it[-2:] == (n, n) for it in shapes):
            raise ValueError(
                f"{name} would pair every element of shape {n, 1} with every one of shape {(n,)}; "
                "index the vector by [:, None] to pair them, or by [None] to broadcast them"
            )


def check_shapes(name: str, x: Shape, w: Shape, axis: Axis, called: str) -> None:
    """Raises ValueError unless they broadcast, and `np.average` has no other reading of them."""
    along = (index := _as_average_lays(x, w, axis)) and called + index
    what = "weights" if called == "w" else f"values {called}"
    try:
        broadcast(x, w)
    except ValueError as error:
        advice = f"; to lay the {what} along the axis as np.average does, pass {along}"
        raise ValueError(f"{name}: {error}{advice if along else ''}") from None
    if along:
        across = ", ".join(["None"] * (len(x) - len(w)) + [":"] * len(w))
        raise ValueError(
            f"{name} can read {what} of shape {w} beside values of shape {x} in two ways; pass "
            f"{along} to lay them along axis={axis} as np.average does, or {called}[{across}] to "
            "broadcast them"
        )


def _as_average_lays(x: Shape, w: Shape, axis: Axis) -> str | None:
    """How to index weights as `np.average` reads them, if it does and broadcasting does not."""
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
    return f"{'' if sorted(axes) == list(axes) else f'.transpose{order}'}[{index}]"
