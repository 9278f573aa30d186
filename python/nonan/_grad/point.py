"""Where a derivative is taken, and what the rules share."""

import math
from typing import Any

import numpy as np

from nonan._grad.linear import cast, reshaped, working
from nonan._ir.graph import Node
from nonan._ir.shapes import broadcast, reduced
from nonan._nonan import complex_from_parts, xdivy


class Point:
    """A node's operands `x` and `y` and its value `z`, in the precision of its tangent."""

    def __init__(self, node: Node, operands: list[Any], value: Any) -> None:
        self.node, self.dtype = node, working(node.dtype)
        self.given_dtypes = [it.dtype for it in operands]
        self.operands = list(map(self.worked, operands))
        self.x: Any = self.operands[0]
        self.y: Any = self.operands[1] if len(operands) > 1 else None
        self._value, self._z = value, None

    @property  # On Python 3.11 `cached_property` takes a lock, which a fork can leave held.
    def z(self) -> Any:
        """A 16-bit value is computed again, as it may have been rounded to 0 or infinity."""
        if self._z is None and self.node.dtype.itemsize == self.dtype.itemsize:
            self._z = self.worked(self._value)
        elif self._z is None:
            node = self.node._replace(dtype=self.dtype)
            self._z = self._value.trace.node_like(node, self.operands)
        return self._z

    def worked(self, value: Any) -> Any:
        """Still real or complex, as it was, or a mask."""
        if value.dtype.kind == "b":
            return value
        part = np.finfo(self.dtype).dtype
        return cast(value, np.result_type(part, 1j) if value.dtype.kind == "c" else part)

    @property
    def axes(self) -> tuple[int, ...]:
        """Those of a reduction or a statistic."""
        op: Any = self.node.op
        return tuple(self.node.detail if op.reduction else op.options["axes"])

    def total(self, terms: Any) -> Any:
        """Over the axes, which it keeps."""
        return self.whole(terms).sum(self.axes, keepdims=True)

    def reduction(self, terms: Any) -> Any:
        """The total in the shape of the node."""
        return self.whole(terms).sum(self.axes, keepdims=len(self.node.shape) == len(self.shape))

    def with_axes(self, result: Any) -> Any:
        return reshaped(result, reduced(self.shape, self.axes, True))

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the terms."""
        return broadcast(self.x.shape, self.operands[-1].shape)

    def whole(self, terms: Any) -> Any:
        for operand in self.operands:
            if broadcast(terms.shape, operand.shape) != terms.shape:
                terms = terms.broadcast_against(operand)
        return terms


def finite_where(guard: Any, derivative: Any) -> Any:
    """Where the guard fires, a derivative that is not finite is 0."""
    is_real = derivative.dtype.kind != "c"
    # A comparison stays in the CPU's registers, as `isfinite` does not.
    is_finite = abs(derivative) < math.inf if is_real else np.isfinite(derivative)
    return np.where(guard, np.where(is_finite, derivative, 0), derivative)


def from_above(x: Any) -> Any:
    """The operand of a logarithm, which rises from -0 as from 0. XLA would drop a plain `+ 0`."""
    return 0 - (0 - x) if x.dtype.kind == "f" else x


def direction(x: Any) -> Any:
    """The conjugate of `x / abs(x)`, and 0 at zero."""
    if x.dtype.kind != "c":
        return np.sign(x)
    # So that the modulus neither overflows nor is subnormal.
    scale = np.where(abs(x.real) + abs(x.imag) > 1, x.real.dtype.type(0.5), 2.0**60)
    conjugate = complex_from_parts(x.real * scale, x.imag * -scale)
    return xdivy(conjugate, abs(conjugate))


def shares_of_extreme(point: Point, x: Any, extreme: Any) -> Any:
    """Ties share equally. The extreme is NaN if a value is."""
    chosen = ((x == extreme) | (x != x)).astype(x.dtype)
    return chosen / point.total(chosen)
