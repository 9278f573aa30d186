"""A matrix product in which a zero wins, in a framework's own ops.

The method is that of `nonan._compile.products`, but it skips nothing, since it sees no values.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nonan._ir.dtypes import is_inexact
from nonan._ir.graph import Node

if TYPE_CHECKING:
    from nonan._frameworks.replay import Replayer

_COUNTS = np.dtype(np.float32)


def matmul(replayer: "Replayer", node: Node, a: Any, b: Any) -> Any:
    if node.dtype.kind == "b":
        return replayer.cast(a, _COUNTS) @ replayer.cast(b, _COUNTS) != 0
    if not (node.params["zero_wins"] and is_inexact(node.dtype)):
        return a @ b

    def careful() -> Any:
        product = _with_special_terms(replayer, a, b, is_complex=node.dtype.kind == "c")
        return replayer.cast(product, node.dtype)

    return replayer.unless_nan(a, b, careful)


def _with_special_terms(replayer: "Replayer", a: Any, b: Any, *, is_complex: bool) -> Any:
    xp = replayer.xp

    def both_ways(special: Callable[[Any], Any], x: Any, y: Any, of_a: Any, of_b: Any) -> Any:
        """Those of each operand's special entries with the other's marks, in one product."""
        left = [replayer.cast(it, _COUNTS) for it in (special(x), of_a)]
        right = [replayer.cast(it, _COUNTS) for it in (of_b, special(y))]
        return xp.concatenate(left, -1) @ xp.concatenate(right, -2)

    def sign(x: Any) -> Any:
        return replayer.cast(x > 0, _COUNTS) - replayer.cast(x < 0, _COUNTS)

    def special_terms(x: Any, y: Any) -> Any:
        count = both_ways(lambda it: ~xp.isfinite(it), x, y, a != 0, b != 0)
        signs = both_ways(lambda it: xp.where(xp.isinf(it), sign(it), 0), x, y, sign(x), sign(y))
        return xp.where(count == 0, 0, xp.where(abs(signs) == count, signs * math.inf, math.nan))

    product = xp.where(xp.isfinite(a), a, 0) @ xp.where(xp.isfinite(b), b, 0)
    if not is_complex:
        return product + special_terms(a, b)
    real = special_terms(a.real, b.real) - special_terms(a.imag, b.imag)
    imag = special_terms(a.real, b.imag) + special_terms(a.imag, b.real)
    return product + xp.complex_from_parts(real, imag)
