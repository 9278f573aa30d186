"""The plain ops, in JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from numpy.typing import NDArray

from nonan._frameworks.replay import Replayer
from nonan._ir.dtypes import DType
from nonan._ir.shapes import Shape
from nonan._ir.views import slice_of

_NOT_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "complex_from_parts": lambda *parts: jax.lax.complex(
        *jnp.broadcast_arrays(*(it.astype(jnp.promote_types(it.dtype, "float32")) for it in parts))
    ),
    **{it: getattr(jax.scipy.special, it) for it in ("expit", "gammaln", "digamma")},
}


class _JaxReplayer(Replayer):
    name = "JAX"

    def function(self, name: str) -> Callable[..., Any] | None:
        return _NOT_IN_NUMPY.get(name) or getattr(jnp, name, None)

    def literal(self, value: NDArray[Any]) -> Any:
        return jnp.asarray(value)

    def cast(self, x: Any, dtype: DType) -> Any:
        x = x if dtype.kind in "bc" or x.dtype.kind != "c" else x.real
        return jax.lax.convert_element_type(x, jax.dtypes.canonicalize_dtype(dtype))

    def broadcast(self, x: Any, shape: Shape) -> Any:
        return jnp.broadcast_to(x, shape)

    def select(self, x: Any, picks: Sequence[range], order: Sequence[int]) -> Any:
        return x[tuple(map(slice_of, picks))].transpose(order)

    def add_at(self, total: Any, picks: Sequence[range], part: Any) -> Any:
        return total.at[tuple(map(slice_of, picks))].add(part)

    def arange(self, length: int) -> Any:
        return jnp.arange(length)

    def index(self, x: Any, length: int) -> Any:
        # JAX narrows an index to 32 bits, which could bring it into range.
        index, least = x.astype(int), 0 if x.dtype.kind == "u" else -length
        return jnp.where((index < least) | (index >= length), length, index)

    def gather(self, x: Any, key: tuple[Any, ...]) -> Any:
        return x.at[key].get(mode="fill")

    def scatter_add(self, shape: Shape, key: tuple[Any, ...], values: Any) -> Any:
        wide = jax.dtypes.canonicalize_dtype(np.promote_types(values.dtype, np.float64))
        return jnp.zeros(shape, wide).at[key].add(values.astype(wide), mode="drop")

    def concatenate(self, parts: Sequence[Any], axis: int) -> Any:
        return jnp.concatenate(parts, axis)

    def reduce(self, name: str, x: Any, axes: tuple[int, ...]) -> Any:
        return getattr(jnp, name)(x, axes)


def replay(formula: Any, *inputs: Any) -> list[Any]:
    # The formula has cast its operands, and broadcasts as NumPy does.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return _JaxReplayer().run(formula, inputs)
