"""Traced values that are kept in range by powers of two.

A formula takes a scale exponent out of a value, and puts it back later. A complex exponent is one
for each part.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from nonan._array.functions import ufuncs, xp
from nonan._trace.traced import Traced, step


def parts_of(x: Traced) -> list[Traced]:
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


def on_parts(function: Callable[..., Traced], *values: Traced) -> Traced:
    """A function of real numbers, on the real parts and on the imaginary ones.

    A real operand beside complex ones serves for both.
    """
    if all(value.dtype.kind != "c" for value in values):
        return function(*values)
    parts = list(map(parts_of, values))
    return ufuncs.complex_from_parts(*(function(*(it[at] for it in parts)) for at in (0, -1)))


def greatest_part(x: Traced) -> Traced:
    """In size. Unlike the modulus, it cannot overflow."""
    return reduce(xp.maximum, map(abs, parts_of(x)))


def exponent_like(x: Traced, value: int) -> Traced:
    return x.trace.number(value, np.finfo(x.dtype).dtype)


def exponent_of(x: Traced) -> Traced:
    """An even exponent of about its size, and a very low one if it is zero or not finite."""
    if x.dtype.kind != "c":
        return step("exponent", x)
    return xp.maximum(exponent_of(x.real), exponent_of(x.imag))


def ldexp(x: Traced, exponent: Traced) -> Traced:
    return on_parts(partial(step, "ldexp"), x, exponent)


def split(x: Traced, exponent: Traced | None = None) -> tuple[Traced, Traced]:
    """Something near 1 in norm, unless the exponent is given; and that exponent."""
    exponent = exponent_of(x) if exponent is None else exponent
    return ldexp(x, on_parts(xp.negative, exponent)), exponent


def split_parts(x: Traced) -> tuple[Traced, Traced]:
    """With an exponent for each part, so that neither is lost beside the other."""
    return split(x, on_parts(exponent_of, x))


def split_unless(is_needless: Traced, x: Traced) -> tuple[Traced, Traced]:
    """For an op that mixes the parts of `x`, of which scaling could lose the smaller."""
    return split(x, xp.where(is_needless, 0, exponent_of(x)))


def needs_no_scaling(product: Traced, first: Traced, second: Traced) -> Traced:
    """Whether a complex product is well within the range, or has a factor that is not finite."""
    size, info = greatest_part(product), np.finfo(product.dtype)
    is_in_range = (size >= float(info.smallest_normal / info.eps)) & (size <= float(info.max))
    return is_in_range | ~(xp.isfinite(first) & xp.isfinite(second))


def scale_for(size: Traced) -> Traced:
    """In plain ops, a power of two that brings a size to where sums of its squares are in range."""
    ends = np.finfo(size.dtype).maxexp
    far, back = 2.0 ** (ends // 4), 2.0 ** (ends * 5 // 8)
    raised = xp.where(size < 1 / far, back * 2.0 ** (ends // 16), size.dtype.type(1))
    return xp.where(size > far, 1 / back, raised)


def times_both(first: Traced, second: Traced, x: Traced) -> Traced:
    """Only scales on either side of 1 have a product that is sure to be in range."""
    is_mixed = (first > 1) != (second > 1)
    return on_parts(lambda it: xp.where(is_mixed, it * (first * second), it * first * second), x)


def root(x: Traced, exponent: Traced) -> tuple[Traced, Traced]:
    return xp.sqrt(x), step("ldexp", exponent, -1)
