"""The plain ops, in JAX."""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from numpy.typing import NDArray

from nonan._frameworks.formula import Formula
from nonan._frameworks.replay import Pick, Replayer
from nonan._ir.dtypes import DType
from nonan._ir.graph import Node
from nonan._ir.ops import CAST, TABLE
from nonan._ir.shapes import Shape


def _divide(x: Any, y: Any) -> Any:
    """XLA takes the reciprocal of a divisor that is broadcast, and flushes a subnormal one to 0."""
    if y.shape == jnp.broadcast_shapes(x.shape, y.shape) or y.dtype.kind == "c":
        return x / y
    scale = jnp.where(abs(y) > jnp.finfo(y.dtype).max / 8, 1 / 8, jnp.ones_like(y))
    return (x * scale) / (y * scale)


#: Where `jax.numpy` has no op of NumPy's name, or one that will not do.
_OTHERWISE: dict[str, Callable[..., Any]] = {
    "divide": _divide,
    "complex_from_parts": lambda *parts: jax.lax.complex(
        *jnp.broadcast_arrays(*(it.astype(jnp.promote_types(it.dtype, "float32")) for it in parts))
    ),
    **{it: getattr(jax.scipy.special, it) for it in ("expit", "gammaln", "digamma")},
}


def _slices(picks: Sequence[Pick | None]) -> tuple[slice, ...]:
    return tuple(slice(*it[:3]) if it else slice(None) for it in picks)


#: About the most values that are added one after another.
_RUN = 256


def _in_runs(places: Any, size: Any) -> tuple[Any, Any, Any]:
    """A slot for each term, such that each slot has a run of one place's; their number; and the
    place of each slot."""
    counts = jnp.zeros(size, int).at[places].add(1, mode="drop")
    shares, count = (counts + _RUN - 1) // _RUN, size + places.size // _RUN
    # Scrambled, since codes may repeat with any period.
    turns = (jnp.arange(places.size, dtype="uint32") * np.uint32(2654435761)) >> 8
    slots = jnp.cumsum(shares)[places] - 1 - turns.astype(int) % jnp.maximum(shares, 1)[places]
    slots = jnp.where(places < size, slots, count)
    return slots, count, jnp.full(count, size).at[slots].set(places, mode="drop")


class _JaxReplayer(Replayer):
    name = "JAX"
    xp = SimpleNamespace(**vars(jnp) | _OTHERWISE)

    def _step(self, node: Node, operands: list[Any]) -> Any:
        if node.op is TABLE["sum"] and self._is_short_count(node, *operands):
            operands = [operands[0].astype("float32")]  # XLA adds these twice as fast.
        value = super()._step(node, operands)
        if node.op.reduction and node.dtype.kind == "f" and any(it != 1 for it in node.shape):
            # Or on the CPU XLA joins the next broadcast to the reduction, and stores that whole.
            return jnp.where(value == value, value, jnp.nan)
        return value

    def _is_short_count(self, node: Node, x: Any) -> bool:
        """Whether it counts a mask, of so few terms that float32 is exact."""
        cast = self._graph.nodes[node.args[0]]
        terms = math.prod(x.shape[it] for it in node.params["axes"])
        is_count = cast.op is CAST and self._graph.nodes[cast.args[0]].dtype == bool
        is_wide = x.dtype in (np.int32, np.int64)  # A narrower one must wrap around.
        return is_count and is_wide and type(terms) is int and terms <= 2**24

    def literal(self, value: NDArray[Any]) -> Any:
        return jnp.asarray(value)

    def size(self, count: Any, dtype: DType) -> Any:
        return self.cast(jnp.asarray(float(count) if type(count) is int else count), dtype)

    def cast(self, x: Any, dtype: DType) -> Any:
        x = x if dtype.kind in "bc" or x.dtype.kind != "c" else x.real
        return jax.lax.convert_element_type(x, jax.dtypes.canonicalize_dtype(dtype))

    def select(self, x: Any, picks: Sequence[Pick | None], order: Sequence[int]) -> Any:
        backwards = [axis for axis, it in enumerate(picks) if it and it.is_reversed]
        return jnp.flip(x[_slices(picks)], backwards).transpose(order)

    def add_at(self, total: Any, picks: Sequence[Pick | None], part: Any) -> Any:
        return total.at[_slices(picks)].add(part)

    def arange(self, length: int) -> Any:
        return jnp.arange(length)

    def index(self, x: Any, length: int) -> Any:
        # JAX narrows an index to 32 bits, which could bring it into range.
        index, least = x.astype(int), 0 if x.dtype.kind == "u" else -length
        return jnp.where((index < least) | (index >= length), length, index)

    def gather(self, x: Any, key: tuple[Any, ...]) -> Any:
        return x.at[key].get(mode="fill")

    def scatter_add(self, shape: Shape, key: tuple[Any, ...], values: Any, is_wide: bool) -> Any:
        wide = np.promote_types(values.dtype, np.float64) if is_wide else values.dtype
        wide = jax.dtypes.canonicalize_dtype(wide)
        return jnp.zeros(shape, wide).at[key].add(values.astype(wide), mode="drop")

    def sum_by_groups(self, shape: Shape, key: tuple[Any, ...], values: Any) -> Any:
        """XLA adds one value after another, which without float64 would lose their digits."""
        arrays = jnp.broadcast_arrays(*(it for it in key if not isinstance(it, slice)))
        axis, terms = len(key) - len(arrays), arrays[0].size
        levels = sum(type(terms) is not int or terms > _RUN**it for it in (1, 2))
        if not levels or jax.dtypes.canonicalize_dtype(float) == np.float64:
            return self.scatter_add(shape, key, values, True)
        before, lengths, after = shape[:axis], shape[axis : len(key)], shape[len(key) :]
        size, places = math.prod(lengths), jnp.zeros_like(arrays[0])
        for index, length in zip(arrays, lengths, strict=True):
            places = places * length + index
        values = jnp.broadcast_to(values, (*before, *places.shape, *after))
        values = values.astype(jnp.promote_types(values.dtype, "float32"))
        values, places = values.reshape(*before, terms, *after), places.ravel()
        for _ in range(levels):
            slots, count, places = _in_runs(places, size)
            values = self.scatter_add((*before, count, *after), (*key[:axis], slots), values, False)
        totals = self.scatter_add((*before, size, *after), (*key[:axis], places), values, False)
        return totals.reshape(shape)

    def scatter_max(self, shape: Shape, key: tuple[Any, ...], values: Any) -> Any:
        return jnp.full(shape, -jnp.inf, values.dtype).at[key].max(values, mode="drop")

    def unless_nan(self, a: Any, b: Any, otherwise: Callable[[], Any]) -> Any:
        product = a @ b
        return jax.lax.cond(jnp.isnan(product).any(), otherwise, lambda: product)

    def fixed(self, length: Any) -> int:
        if type(length) is not int:
            raise TypeError(
                "a window with no size needs an axis whose length is a number, not a symbol; give "
                "it a size that is at least the greatest length"
            )
        return length


def replay(formula: Formula, *inputs: Any) -> list[Any]:
    # The formula has cast its operands, and broadcasts as NumPy does.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return _JaxReplayer(formula).run(inputs)
