"""Where a derivative is taken, and what the rules share."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from nonan._array.functions import ufuncs, xp
from nonan._autodiff.linear import in_precision, reshaped, whole, working
from nonan._ir.graph import Node
from nonan._ir.ops import TABLE, Composite
from nonan._ir.shapes import broadcast_all, reduced
from nonan._ir.views import transposing
from nonan._trace.traced import Traced


class Point:
    """A node's operands `x` and `y` and its value `z`, in the precision of its tangent."""

    def __init__(self, node: Node, operands: list[Traced], value: Traced) -> None:
        self.node: Node = node
        self.dtype = working(node.dtype)
        count = node.op.count_variables(node) if isinstance(node.op, Composite) else len(operands)
        self.operands, self._options = list(map(self.worked, operands[:count])), operands[count:]
        #: The operands in their own dtypes.
        self.given = operands
        self.x: Traced = self.operands[0]
        #: Whether the derivative is for only some of the operands.
        self.has_constant = False
        #: Whether an infinite operand may stand for a number beyond the range.
        self.may_have_overflowed = False
        self._value = value
        self._z: Traced | None = None

    @staticmethod
    def at(node: Node, operands: list[Traced], value: Traced) -> "Point":
        own = node.op.point(node, operands, value) if isinstance(node.op, Composite) else None
        return own or Point(node, operands, value)

    @property
    def y(self) -> Traced:
        return self.operands[1]

    @property  # On Python 3.11 `cached_property` takes a lock, which a fork can leave held.
    def z(self) -> Traced:
        """A 16-bit value is computed again, as it may have been rounded to 0 or infinity."""
        if self._z is None and self.node.dtype.itemsize == self.dtype.itemsize:
            self._z = self.worked(self._value)
        elif self._z is None:
            node = self.node._replace(dtype=self.dtype)
            self._z = self._value.trace.node_like(node, self.operands + self._options)
        return self._z

    def worked(self, value: Traced) -> Traced:
        """Still real or complex, as it was, or a mask."""
        return value if value.dtype.kind == "b" else in_precision(self.dtype, value)

    @property
    def axes(self) -> tuple[int, ...]:
        """Those of a reduction or a statistic."""
        return tuple(self.node.params["axes"])

    def total(self, terms: Traced) -> Traced:
        """Over the axes, which it keeps."""
        return self.whole(terms).sum(self.axes, keepdims=True)

    def greatest(self, values: Traced) -> Traced:
        """Over the axes, which it keeps."""
        return greatest_along(values, self.axes)

    def within(self, statistic: Callable[..., Any], *operands: Any, **options: Any) -> Traced:
        """Another statistic of the same rows."""
        value: Traced = statistic(*operands, axis=self.axes, **options)
        return value

    def summary(self, statistic: Callable[..., Any], *operands: Any, **options: Any) -> Traced:
        """The same of one that reduces, in a shape that broadcasts against the terms."""
        return self.with_axes(self.within(statistic, *operands, keepdims=True, **options))

    def reduction(self, terms: Traced) -> Traced:
        """The total in the shape of the node."""
        return self.whole(terms).sum(self.axes, keepdims=len(self.node.shape) == len(self.shape))

    def with_axes(self, result: Traced) -> Traced:
        return reshaped(result, reduced(self.shape, self.axes, True))

    def without_axes(self, total: Traced) -> Traced:
        if len(self.node.shape) == total.ndim:
            return total
        kept = [axis for axis in range(total.ndim) if axis not in self.axes]
        return total._move(transposing(total.shape, kept))

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the terms."""
        return broadcast_all(it.shape for it in self.operands)

    def whole(self, terms: Traced) -> Traced:
        return whole(terms, *self.operands)


def greatest_along(values: Traced, axes: tuple[int, ...]) -> Traced:
    """Of nothing, it is `-inf`."""
    greatest = values._reduce(TABLE["max" if values.size else "sum"], axes, values.dtype, True)
    return greatest if values.size else greatest - math.inf


#: An op's tangent from the tangent of one operand; None where it does not depend on that.
Rule: TypeAlias = Callable[[Traced, Point], Traced | None]


def finite_where(guard: Traced, derivative: Traced) -> Traced:
    """Where the guard fires, a derivative that is not finite is 0."""
    is_real = derivative.dtype.kind != "c"
    # A comparison stays in the CPU's registers, as `isfinite` does not.
    is_finite = abs(derivative) < math.inf if is_real else xp.isfinite(derivative)
    return xp.where(guard, xp.where(is_finite, derivative, 0), derivative)


def from_above(x: Traced) -> Traced:
    """The operand of a logarithm, which rises from -0 as from 0. XLA would drop a plain `+ 0`."""
    return 0 - (0 - x) if x.dtype.kind == "f" else x


def squared_modulus(x: Traced) -> Traced:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def direction(x: Traced) -> Traced:
    """The conjugate of `x / abs(x)`, and 0 at zero."""
    if x.dtype.kind != "c":
        return xp.sign(x)
    # So that the modulus neither overflows nor is subnormal.
    scale = xp.where(abs(x.real) + abs(x.imag) > 1, x.real.dtype.type(0.5), 2.0**60)
    conjugate = ufuncs.complex_from_parts(x.real * scale, x.imag * -scale)
    return ufuncs.xdivy(conjugate, abs(conjugate))


def shares_of_extreme(point: Point, x: Traced, extreme: Traced) -> Traced:
    """Ties share equally. The extreme is NaN if a value is."""
    chosen = ((x == extreme) | (x != x)).astype(x.dtype)
    return chosen / point.total(chosen)
