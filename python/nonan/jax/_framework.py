"""JAX's arrays and its rules of promotion."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonan._array.operands import as_array
from nonan._frameworks.formula import Formula
from nonan._frameworks.trace import Framework, OperandType
from nonan._ir.dtypes import DType, require_supported
from nonan._ir.shapes import Shape
from nonan.jax import _internals as internals
from nonan.jax._primitive import bind


def _result_of(function: Any, operand: DType) -> DType:
    dtype: DType = jax.eval_shape(function, np.zeros((), operand)).dtype
    return dtype


class _Jax(Framework):
    name, packages = "JAX", ("jax", "jaxlib")
    array_class, length_class = jax.Array, internals.SymbolicLength

    symbols_of = staticmethod(internals.symbols_of)
    evaluate = staticmethod(internals.evaluate)

    def as_array(self, value: Any, others: Callable[[], Sequence[Any]] = tuple) -> Any:
        if isinstance(value, jax.Array):
            return value
        if isinstance(value, self.length_class):
            return internals.weakened(jnp.asarray(value))
        is_pythons = isinstance(value, int | float | complex | list | tuple)
        given = value if is_pythons else as_array(value)
        array = jnp.asarray(given)
        is_narrowed = not is_pythons and array.dtype.kind in "iu" and array.dtype != given.dtype
        if is_narrowed and (given.astype(array.dtype) != given).any():
            raise OverflowError(
                f"JAX would wrap these integers around to fit {array.dtype}; turn on "
                "jax_enable_x64, or pass floats"
            )
        return array

    def greater(self, first: Any, second: Any) -> Any:
        return jax.core.max_dim(first, second)

    def has_symbols(self, array: Any) -> bool:
        return self.length_class in map(type, array.shape)

    def as_scalar(self, value: np.generic) -> Any:
        return jnp.asarray(value)

    def form_of(self, array: Any) -> tuple[DType, Shape]:
        if not isinstance(array.dtype, np.dtype):
            raise TypeError(f"nonan cannot compute with the dtype {array.dtype}")
        require_supported(array.dtype)
        return array.dtype, array.shape

    def greatest(self, integers: Any) -> int | None:
        return None if isinstance(integers, jax.core.Tracer) else int(np.asarray(integers).max())

    def map_leaves(self, value: Any, function: Callable[[Any], Any]) -> Any:
        is_leaf = jax.tree_util.all_leaves([value])
        return value if is_leaf else jax.tree.map(function, value)

    def is_weak(self, array: Any) -> bool:
        return bool(array.weak_type)

    def promote(self, types: Sequence[OperandType]) -> tuple[DType, bool]:
        def sample(it: OperandType) -> Any:
            if isinstance(it, type):
                return it()
            return np.zeros((), it.dtype).item() if it.is_weak else it.dtype

        # The strict mode would refuse a mask.
        with jax.numpy_dtype_promotion("standard"):
            dtype, is_weak = jax.dtypes.result_type(*map(sample, types), return_weak_type_flag=True)
        return np.dtype(dtype), is_weak

    def floating(self, integer: DType) -> DType:
        return _result_of(jnp.sqrt, integer)

    def sum_of(self, integer: DType) -> DType:
        return _result_of(jnp.sum, integer)

    def settings(self) -> object:
        return jax.dtypes.canonicalize_dtype(float)

    def run(self, formula: Formula, leaves: Sequence[Any], weak: Sequence[int]) -> Sequence[Any]:
        results = enumerate(bind(formula, leaves))
        return [internals.weakened(it) if at in weak else it for at, it in results]


JAX = _Jax()
