"""Refuses the method calls that mean one thing to NumPy and another to PyTorch, in its formulas."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np


class _WithIndices(tuple[()]):
    """Stands in `Traced.constant`, where it is false, and keeps the recorder's shortcuts away."""


#: Marks what `max` or `min` gave along one axis, where PyTorch gives the values and their indices.
WITH_INDICES: Any = _WithIndices()


def check_index(key: object) -> None:
    """Of a value with that mark."""
    if isinstance(key, int | np.integer) and -2 <= key < 2:
        raise TypeError(
            "x.max(axis) and x.min(axis) give the values alone inside a fused function, where "
            f"PyTorch gives them with their indices, so [{key}] has two readings; write "
            f"x.max(axis) by itself for the values, or np.max(x, axis)[{key}] for a part of them"
        )


def check_bytes(key: object) -> None:
    for item in key if isinstance(key, tuple) else (key,):
        if str(getattr(item, "dtype", "")).endswith("uint8") and not isinstance(item, np.generic):
            raise TypeError(
                "an index of uint8 gives places in NumPy, and is a mask in PyTorch; write "
                "np.take(x, i, axis) for places, or np.where(i, x, 0) for a mask"
            )


def _kind(item: object) -> str:
    """A letter for a slice or a new axis, the ellipsis, an array, or an integer."""
    if item is None or isinstance(item, slice):
        return "s"
    if item is Ellipsis:
        return "e"
    return "a" if isinstance(item, Sequence) or getattr(item, "ndim", 0) > 0 else "i"


def check_arrays(ndim: int, key: object) -> None:
    if isinstance(key, list) and any(_kind(it) == "a" for it in key):
        raise TypeError(
            "a list of lists is one index in NumPy, and an index for each axis in PyTorch; write "
            "x[np.array(lists)] for the first, or x[tuple(lists)] for the second"
        )
    if not isinstance(key, tuple):
        return
    kinds = "".join(map(_kind, key))
    if "a" not in kinds or re.fullmatch("[se]*[ai]+[se]*", kinds):
        return
    # Here NumPy puts the arrays' axes first. PyTorch looks past integers and an empty ellipsis.
    spanned = ndim - sum(it is not None and it is not Ellipsis for it in key)
    left = kinds.replace("i", "").replace("e", "s" * spanned)
    if re.fullmatch("s+a+s*", left):
        raise TypeError(
            "NumPy and PyTorch order the axes of this index differently, since a slice or an "
            "ellipsis parts its integers and arrays; index in two steps, as in x[0][:, i], and "
            "leave out an ellipsis that stands for no axis"
        )


def check_transpose(ndim: int, axes: Sequence[Any]) -> None:
    if len(axes) != 2 or (ndim == 2 and (axes[0] % 2, axes[1] % 2) == (1, 0)):
        return
    raise TypeError(
        f"x.transpose{tuple(axes)} lists the axes in NumPy, and swaps two in PyTorch; write "
        f"x.swapaxes{tuple(axes)} to swap them, or x.transpose({tuple(range(ndim))}) with a tuple "
        "to list them"
    )
