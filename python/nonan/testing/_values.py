"""Families of hard operand values, made in bulk from a random generator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
# The parts of `x = a + bi` and `y = c + di`. A real dtype takes `a` and `c`.
Parts: TypeAlias = tuple[Floats, Floats, Floats, Floats]


@dataclass(frozen=True)
class Source:
    """Draws `size` numbers at a time, as float64, for one floating dtype."""

    rng: np.random.Generator
    size: int
    part: np.dtype[Any]
    is_complex: bool

    @property
    def precision(self) -> int:
        return 8 if self.part.name == "bfloat16" else int(np.finfo(self.part).nmant) + 1

    @property
    def max_exponent(self) -> int:
        return 127 if self.part.name == "bfloat16" else int(np.finfo(self.part).maxexp) - 1

    @property
    def min_exponent(self) -> int:
        """Of the smallest subnormal."""
        return 2 - self.max_exponent - self.precision

    def round(self, values: Floats) -> Floats:
        return values.astype(self.part).astype(np.float64)

    def integers(self, low: Any, high: Any) -> NDArray[np.int64]:
        return self.rng.integers(low, high, self.size, endpoint=True)

    def signs(self) -> Floats:
        return self.integers(0, 1) * 2.0 - 1

    def normal(self) -> Floats:
        return self.round(self.rng.standard_normal(self.size))

    def significands(self, bits: Any) -> Floats:
        """Numbers in ±[1, 2) whose last set bit is the `bits`-th."""
        odd = self.integers(1 << (bits - 1), (1 << bits) - 1) | 1
        return np.asarray(np.ldexp(odd * self.signs(), 1 - bits))

    def spread(self, exponents: NDArray[np.int64]) -> Floats:
        bits = self.either(self.precision, self.integers(1, self.precision))
        return np.ldexp(self.significands(bits), exponents)

    def nudge(self, values: Floats) -> Floats:
        """Move by up to two units in the last place, or not at all."""
        steps = self.either(0, self.integers(-2, 2))
        return self.round(self.round(values) * (1 + np.ldexp(steps * 1.0, 1 - self.precision)))

    def either(self, first: Any, second: Any) -> NDArray[Any]:
        return np.asarray(np.where(self.integers(0, 1), first, second))


def _ordinary(source: Source) -> Parts:
    x_kept, y_kept = source.integers(0, 9) > 0, source.integers(0, 9) > 0
    a, b, c, d = (source.normal() * kept for kept in (x_kept, x_kept, y_kept, y_kept))
    return a, b, c, d


def _special(source: Source) -> Parts:
    epsilon, least_normal = 2.0 ** (1 - source.precision), 2.0 ** (1 - source.max_exponent)
    largest = (2 - epsilon) * 2.0**source.max_exponent
    tiny = [least_normal * epsilon, least_normal * (1 - epsilon), least_normal]
    values = [0, 0, 1, 2, 0.5, 3, 1 + epsilon, 1 - epsilon / 2, *tiny, largest, np.inf, np.nan]
    a, b, c, d = (
        np.copysign(source.rng.choice(values, source.size), source.signs()) for _ in "abcd"
    )
    return a, b, c, d


def _small_integers(source: Source) -> Parts:
    a, b, c, d = (source.integers(0, 12) * source.signs() for _ in "abcd")
    return a, b, c, d


def _whole_range(source: Source) -> Parts:
    limits = source.min_exponent, source.max_exponent
    a, b, c, d = (source.spread(source.integers(*limits)) for _ in "abcd")
    return a, b, c, d


def _range_edges(source: Source) -> Parts:
    """Products and quotients that are subnormal, or about to overflow."""
    low = source.integers(source.min_exponent - 2, 2 - source.max_exponent)
    target = source.either(low, source.max_exponent + source.integers(-2, 1))
    of_y = source.either(source.integers(-3, 3), target // 2)
    of_x, of_y = target - of_y, source.either(of_y, -of_y)
    a, b, c, d = (source.spread(e + source.integers(-1, 1)) for e in (of_x, of_x, of_y, of_y))
    return a, b, c, d


def _cancellation(source: Source) -> Parts:
    """`y` is nearly a multiple of `x`, of its conjugate, or of either times i."""
    a, b = source.normal(), source.normal()
    factor = source.either(1.0, source.normal())
    swapped = source.integers(0, source.is_complex)
    c, d = np.where(swapped, b, a) * factor, np.where(swapped, a, b) * factor * source.signs()
    return a, b, source.nudge(c), source.nudge(d)


def _product_ties(source: Source) -> Parts:
    """`a·c` is often exactly a tie, which a tiny `b·d` decides."""
    bits = source.integers(2, source.precision - 1)
    a, c = source.significands(bits), source.significands(source.precision + 1 - bits)
    b, d = (source.spread(-source.integers(0, 3 * source.precision)) for _ in "bd")
    return a, source.either(b, source.either(b, 0.0)), c, d


def _quotient_ties(source: Source) -> Parts:
    """`x` is a tie times a simple `y`, exactly or nearly."""
    head = source.significands(source.either(source.precision, source.integers(1, 9)))
    half_ulp = source.signs() * 2.0**-source.precision
    c = source.either(1.0, source.significands(source.integers(1, 4)))
    if not source.is_complex:
        c = source.either(c, source.normal())
        return source.nudge(head * c + half_ulp * c), head, c, c
    # (a + bi) / (c + ci) has the parts (b ± a) / 2c, and (a + bi) / (c + di) nearly a/c + bd/c².
    gap = source.integers(0, source.either(0, 2 * source.precision))
    return head * c, source.nudge(np.ldexp(half_ulp * c, gap)), c, np.ldexp(c, -gap)


def _short_factors(source: Source) -> Parts:
    """`y` is a number such as `3 - i`, beside which many parts are ties, subnormal ones too."""
    scale = source.either(0, source.either(0, source.integers(-3, 3) + 1 - source.max_exponent))
    gap = source.either(0, source.integers(0, source.either(3, source.precision + 3)))
    a, b = np.ldexp(source.normal(), scale), np.ldexp(source.normal(), scale - gap)
    c, d = (source.integers(1, source.either(3, 20)) * source.signs() for _ in "cd")
    return a, b, c, d


def _near_log_zeros(source: Source) -> Parts:
    """`y` or `1 + y` is near 1, near 0, or near the unit circle."""
    angle = source.either(source.normal() * 2, source.spread(-source.integers(0, source.precision)))
    offset = source.spread(-source.integers(1, 2 * source.precision))
    c = source.either(np.cos(angle), source.either(offset, 1 + offset)) - source.integers(0, 1)
    return source.normal(), source.normal(), source.nudge(c), source.nudge(np.sin(angle))


_FLOAT_FAMILIES: dict[str, Callable[[Source], Parts]] = {
    "ordinary": _ordinary,
    "special": _special,
    "small integers": _small_integers,
    "whole range": _whole_range,
    "range edges": _range_edges,
    "cancellation": _cancellation,
    "product ties": _product_ties,
    "quotient ties": _quotient_ties,
    "short factors": _short_factors,
    "near log zeros": _near_log_zeros,
}
FAMILIES = (*_FLOAT_FAMILIES, "raw bits", "mixed")


def generate(
    family: str, rng: np.random.Generator, dtype: DTypeLike, size: int, count: int = 2
) -> list[NDArray[Any]]:
    """Make `count` flat arrays of a family. Its relations hold between each pair of them."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return [rng.integers(0, 2, size).astype(dtype) for _ in range(count)]
    if family == "mixed":
        choices = [generate(other, rng, dtype, size, count) for other in FAMILIES[:-1]]
        picks = rng.integers(len(choices), size=size), np.arange(size)
        return [np.stack(arrays)[picks] for arrays in zip(*choices, strict=True)]
    if dtype.kind in "iu" and family in ("ordinary", "special", "small integers"):
        return [rng.integers(-3, 4, size).astype(dtype) for _ in range(count)]
    if dtype.kind in "iu" or family == "raw bits":
        raw = rng.integers(0, 256, (count, size * dtype.itemsize), dtype=np.uint8)
        return [row.copy().view(dtype) for row in raw]

    source = Source(rng, size, np.empty(0, dtype).real.dtype, dtype.kind == "c")
    arrays = []
    with np.errstate(all="ignore"):
        for _ in range(0, count, 2):
            a, b, c, d = _FLOAT_FAMILIES[family](source)
            for re, im in (a, b), (c, d):
                array = re.astype(dtype)
                if source.is_complex:
                    array.imag = im
                arrays.append(array)
    # A lone operand is a divisor or an argument, so it gets the values meant for `y`.
    return arrays[1:] if count == 1 else arrays[:count]
