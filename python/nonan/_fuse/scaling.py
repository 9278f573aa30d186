"""Traced values that are kept in range by powers of two.

A *shift* is an exponent that a formula takes out of a value and puts back later, so that no result
depends on it while nothing overflows or underflows. So the CPU first runs such a formula with every
shift 0, which costs nothing, and again in full only if the processor's flags say that it must.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nonan._ir.ops import TABLE
from nonan._nonan import complex_from_parts


def step(name: str, first: Any, *others: Any) -> Any:
    """An op of the table that has no ufunc, in the dtype of its first operand."""
    return first.trace.apply(TABLE[name], (first, *others))


def parts_of(x: Any) -> list[Any]:
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


def on_parts(function: Callable[..., Any], *values: Any) -> Any:
    """A function of real numbers, on the real parts and on the imaginary ones."""
    results = list(map(function, *map(parts_of, values)))
    return complex_from_parts(*results) if len(results) == 2 else results[0]


def shift_of(x: Any) -> Any:
    """An even exponent of about its size, and a very low one if it is zero or not finite."""
    first, *others = (step("shift", part) for part in parts_of(x))
    return np.maximum(first, *others) if others else first


def ldexp(x: Any, exponent: Any) -> Any:
    return on_parts(lambda part: step("ldexp", part, exponent), x)


def split(x: Any) -> tuple[Any, Any]:
    """Something near 1, and the shift that makes `x` of it."""
    shift = shift_of(x)
    near_one = ldexp(x, -shift)
    near_one.constant = x.constant  # It is zero in the same places.
    return near_one, shift


def root(x: Any, shift: Any) -> tuple[Any, Any]:
    return np.sqrt(x), ldexp(shift, -1)
