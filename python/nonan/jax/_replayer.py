"""The plain ops, in JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from numpy.typing import NDArray

from nonan._frameworks.formula import Formula
from nonan._frameworks.replay import Pick, Replayer
from nonan._ir.dtypes import DType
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


class _JaxReplayer(Replayer):
    name = "JAX"

    def function(self, name: str) -> Callable[..., Any] | None:
        return _OTHERWISE.get(name) or getattr(jnp, name, None)

    def literal(self, value: NDArray[Any]) -> Any:
        return jnp.asarray(value)

    def size(self, count: Any, dtype: DType) -> Any:
        return self.cast(jnp.asarray(float(count) if type(count) is int else count), dtype)

    def cast(self, x: Any, dtype: DType) -> Any:
        x = x if dtype.kind in "bc" or x.dtype.kind != "c" else x.real
        return jax.lax.convert_element_type(x, jax.dtypes.canonicalize_dtype(dtype))

    def broadcast(self, x: Any, shape: Shape) -> Any:
        return jnp.broadcast_to(x, shape)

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

    def concatenate(self, parts: Sequence[Any], axis: int) -> Any:
        return jnp.concatenate(parts, axis)

    def reduce(self, name: str, x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
        return getattr(jnp, name)(x, axes, keepdims=keepdims)


def replay(formula: Formula, *inputs: Any) -> list[Any]:
    # The formula has cast its operands, and broadcasts as NumPy does.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return _JaxReplayer(formula).run(inputs)
