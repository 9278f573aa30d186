"""The functions and dtypes that are timed, and their operands."""

from typing import Any

import ml_dtypes
import numpy as np
from nonan._ir.ops import TABLE, Kind
from numpy.typing import NDArray

Array = NDArray[Any]

REAL = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
#: The dtypes of each function's operands.
DTYPES = {
    op.name: tuple(it for it in REAL + COMPLEX if any(it in inputs for inputs, _ in op.signatures))
    for op in TABLE.values()
    if op.kind is Kind.FUNCTION
}
FILL = 1.0
ENTROPIES = ("entr", "rel_entr", "kl_div")
LOGS = ("xlogy", "xlog1py", *ENTROPIES)


def dtype_named(name: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def normal(rng: np.random.Generator, dtype: str, size: int) -> Array:
    if dtype in COMPLEX:
        return rng.standard_normal(2 * size).view(complex).astype(dtype)
    return rng.standard_normal(size).astype(dtype_named(dtype))


def operands(function: str, dtype: str, size: int) -> list[Array]:
    """Normal values, with 10% zeros in the guarded operand or the divisor.

    Arguments of real logarithms are positive. The fill of `div_or` is the scalar `FILL`.
    """
    rng = np.random.default_rng(0)
    # Values repeat only at a distance that no branch predictor or cache can exploit.
    fresh = min(size, 2**20)
    x, y = normal(rng, dtype, fresh), normal(rng, dtype, fresh)
    if function in LOGS and dtype in REAL:
        x, y = abs(x) if function in ENTROPIES else x, abs(y)
    (x if function.startswith(("x", "rel", "kl")) else y)[rng.random(fresh) < 0.1] = 0
    unary = TABLE[function].arity == 1
    return [np.tile(array, size // fresh) for array in ([y] if unary else [x, y])]
