"""Traced values that are kept in range by powers of two.

A *shift* is an exponent that a formula takes out of a value and puts back later, so that no result
depends on it while nothing overflows or underflows. So the CPU first runs such a formula with every
shift 0, which costs nothing, and again in full only if the processor's flags say that it must.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nonan._ir.ops import ATTEMPT, SHIFT, TABLE
from nonan._nonan import complex_from_parts


def step(name: str, first: Any, *others: Any) -> Any:
    """An op of the table that has no ufunc, in the dtype of its first operand."""
    return first.trace.apply(TABLE[name], (first, *others))


def parts_of(x: Any) -> list[Any]:
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


def on_parts(function: Callable[..., Any], *values: Any) -> Any:
    """A function of real numbers, on the real parts and on the imaginary ones.

    A real operand beside complex ones serves for both.
    """
    for value in values:
        if value.dtype.kind == "c":
            parts = list(map(parts_of, values))
            return complex_from_parts(*(function(*(it[at] for it in parts)) for at in (0, -1)))
    return function(*values)


def no_shift(like: Any) -> Any:
    """A shift of 0 in every plan."""
    return shift_of_number(1, like)


def shift_of_number(number: float, like: Any) -> Any:
    part = np.float32 if like.dtype.char in "fF" else np.float64
    return like.trace.apply(SHIFT, (part(number),))


def shift_of(x: Any) -> Any:
    """An even exponent of about its size, and a very low one if it is zero or not finite."""
    if x.dtype.kind != "c":
        return step("shift", x)
    return np.maximum(shift_of(x.real), shift_of(x.imag))


def ldexp(x: Any, exponent: Any) -> Any:
    """A complex exponent is one for each part."""
    return on_parts(partial(step, "ldexp"), x, exponent)


def split(x: Any, shift: Any = None) -> tuple[Any, Any]:
    """Something near 1 in norm, unless the shift is given, and the shift that makes `x` of it."""
    shift = shift_of(x) if shift is None else shift
    near_one = ldexp(x, on_parts(np.negative, shift))
    near_one.constant = x.constant  # It is zero in the same places.
    return near_one, shift


def split_parts(x: Any) -> tuple[Any, Any]:
    """With a shift for each part, so that neither is lost beside the other."""
    return split(x, on_parts(shift_of, x))


def split_unless(is_needless: Any, x: Any) -> tuple[Any, Any]:
    """For an op that mixes the parts of `x`, of which a shift could lose the smaller."""
    return split(x, np.where(is_needless, no_shift(x), shift_of(x)))


def needs_no_shift(product: Any, first: Any, second: Any) -> Any:
    """Whether a complex product is well within the range, or has a factor that is not finite."""
    size, info = np.maximum(abs(product.real), abs(product.imag)), np.finfo(product.dtype)
    is_in_range = (size >= info.smallest_normal / info.eps) & (size <= info.max)
    return is_in_range | ~(np.isfinite(first) & np.isfinite(second))


def root(x: Any, shift: Any) -> tuple[Any, Any]:
    return np.sqrt(x), step("ldexp", shift, -1)


def attempt(first: Any, otherwise: Any) -> Any:
    """`first` in the plan that the CPU tries before any other, and else `otherwise`.

    Wherever the two differ, `first` must overflow or underflow, so that the plan is given up.
    """
    trace = first.trace
    args = trace.node_of(first), trace.node_of(otherwise)
    return trace.record(ATTEMPT, first.dtype, first.shape, args, (), first.lineage)
