"""Each function as a user of another library would best write it, on that library's arrays.

`make bench` times these and `make verify` measures their accuracy.
"""

import functools
import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import nonan
import numpy as np
from nonan._ir.ops import TABLE
from nonan._ir.promotion import resolve

from benches.inputs import COMPLEX, FILL, LOGS, Array

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

NUMBA_DTYPES = ("float32", "float64", *COMPLEX)


@dataclass(frozen=True)
class Prepared:
    """A call on operands that are already converted, and the way back from its result."""

    call: Callable[[], Any]
    to_numpy: Callable[[Any], Array] = np.asarray

    def result(self) -> Array:
        return self.to_numpy(self.call())


def ours(function: str, arrays: list[Array]) -> Prepared:
    fill = [arrays[0].dtype.type(FILL)] if function == "div_or" else []
    return Prepared(functools.partial(getattr(nonan, function), *arrays, *fill))


def _working_dtype(function: str, arrays: list[Array]) -> np.dtype[Any]:
    """What nonan casts the operands to. A peer whose own rules differ is told to."""
    types = [array.dtype for array in arrays]
    return resolve(TABLE[function], types + types[:1] * (function == "div_or")).operands[0]


def idioms(xp: Any, zero: Any = 0, fill: Any = FILL) -> dict[str, Callable[..., Any]]:
    """The usual idiom of each function, for a library that spells it as NumPy does."""
    return {
        "mul_no_nan": lambda x, y: xp.where(y == 0, zero, x * y),
        "div_no_nan": lambda x, y: xp.where(y == 0, zero, x / y),
        "div_or": lambda x, y: xp.where(y == 0, fill, x / y),
        "reciprocal_no_nan": lambda y: xp.where(y == 0, zero, xp.reciprocal(y)),
        "xdivy": lambda x, y: xp.where(x == 0, zero, x / y),
        "xlogy": lambda x, y: xp.where(x == 0, zero, x * xp.log(y)),
        "xlog1py": lambda x, y: xp.where(x == 0, zero, x * xp.log1p(y)),
        "entr": lambda x: xp.where(x == 0, zero, -x * xp.log(x)),
        "rel_entr": lambda x, y: xp.where(x == 0, zero, x * xp.log(x / y)),
        "kl_div": lambda x, y: xp.where(x == 0, y, x * xp.log(x / y) - x + y),
        "complex_div": xp.divide,
        "complex_div_smith": xp.divide,
        "complex_abs": xp.abs,
        "complex_from_parts": getattr(xp, "complex", lambda x, y: x + 1j * y),
    }


def numpy_idiom(function: str, arrays: list[Array]) -> Prepared:
    scalar = _working_dtype(function, arrays).type
    return Prepared(functools.partial(idioms(np, scalar(0), scalar(FILL))[function], *arrays))


def numpy_unguarded(function: str, arrays: list[Array]) -> Prepared:
    plain = {
        "mul_no_nan": np.multiply,
        "reciprocal_no_nan": np.reciprocal,
        "xlogy": lambda x, y: x * np.log(y),
        "xlog1py": lambda x, y: x * np.log1p(y),
        "entr": lambda x: -x * np.log(x),
        "rel_entr": lambda x, y: x * np.log(x / y),
        "kl_div": lambda x, y: x * np.log(x / y) - x + y,
        "complex_abs": np.abs,
        "complex_from_parts": lambda x, y: x + 1j * y,
    }.get(function, np.divide)
    return Prepared(functools.partial(plain, *arrays))


def scipy_special(function: str, arrays: list[Array]) -> Prepared | None:
    import scipy.special

    if function not in LOGS:
        return None
    return Prepared(functools.partial(getattr(scipy.special, function), *arrays))


def _scalar_body(function: str, dtype: str) -> Callable[..., Any]:
    zero, one, fill = map(np.dtype(dtype).type, (0, 1, FILL))
    return {
        "mul_no_nan": lambda x, y: zero if y == zero else x * y,
        "div_no_nan": lambda x, y: zero if y == zero else x / y,
        "div_or": lambda x, y: fill if y == zero else x / y,
        "reciprocal_no_nan": lambda y: zero if y == zero else one / y,
        "xdivy": lambda x, y: zero if x == zero else np.divide(x, y),
        "xlogy": lambda x, y: zero if x == zero else x * np.log(y),
        "xlog1py": lambda x, y: zero if x == zero else x * np.log1p(y),
        "entr": lambda x: zero if x == zero else -x * np.log(x),
        "rel_entr": lambda x, y: zero if x == zero else x * np.log(np.divide(x, y)),
        "kl_div": lambda x, y: y if x == zero else x * np.log(np.divide(x, y)) - x + y,
        "complex_div": lambda x, y: np.divide(x, y),
        "complex_div_smith": lambda x, y: np.divide(x, y),
        "complex_abs": lambda y: abs(y),
        "complex_from_parts": lambda x, y: complex(x, y),
        "stream": lambda x, y: x + y,
    }[function]


def _result_dtype(function: str, dtype: str) -> str:
    signatures = TABLE[function].signatures if function in TABLE else ()
    return next((result for inputs, result in signatures if inputs[0] == dtype), dtype)


@functools.cache
def _vectorized(function: str, dtype: str, arity: int, target: str) -> Callable[..., Any]:
    import numba

    signature = f"{_result_dtype(function, dtype)}({', '.join([dtype] * arity)},)"
    compiled = numba.vectorize([signature], target=target)(_scalar_body(function, dtype))
    return getattr(compiled, "ufunc", compiled)


def bare_ufunc(function: str, dtype: str) -> Callable[..., Any]:
    return _vectorized(function, dtype, TABLE[function].arity, "cpu")


def numba_vectorize(target: str, function: str, arrays: list[Array]) -> Prepared | None:
    dtype = _working_dtype(function, arrays).name
    if dtype not in NUMBA_DTYPES:
        return None
    return Prepared(functools.partial(_vectorized(function, dtype, len(arrays), target), *arrays))


@functools.cache
def parallel_loop(function: str, dtype: str, arity: int) -> Callable[..., None]:
    """A numba loop over all cores, called as `loop(out, *operands)`."""
    import numba

    body = numba.njit(_scalar_body(function, dtype), inline="always", error_model="numpy")

    def unary(out: Array, y: Array) -> None:
        for i in numba.prange(out.size):
            out[i] = body(y[i])

    def binary(out: Array, x: Array, y: Array) -> None:
        for i in numba.prange(out.size):
            out[i] = body(x[i], y[i])

    return numba.njit(unary if arity == 1 else binary, parallel=True, error_model="numpy")


def hand_written(function: str, arrays: list[Array]) -> Prepared | None:
    dtype = arrays[0].dtype.name
    if dtype not in NUMBA_DTYPES:
        return None
    loop = parallel_loop(function, dtype, len(arrays))
    result_dtype = np.dtype(_result_dtype(function, dtype))

    def call() -> Array:
        # NumPy's allocator asks for huge pages, and numba's does not.
        out = np.empty(arrays[0].size, result_dtype)
        loop(out, *arrays)
        return out

    return Prepared(call)


def numexpr_formula(function: str, arrays: list[Array]) -> Prepared | None:
    import numexpr

    if _working_dtype(function, arrays).name not in ("float32", "float64", "complex128"):
        return None
    formula = {
        "mul_no_nan": "where(y == 0, 0, x * y)",
        "div_no_nan": "where(y == 0, 0, x / y)",
        "div_or": f"where(y == 0, {FILL:.0f}, x / y)",
        "reciprocal_no_nan": "where(y == 0, 0, 1 / y)",
        "xdivy": "where(x == 0, 0, x / y)",
        "xlogy": "where(x == 0, 0, x * log(y))",
        "xlog1py": "where(x == 0, 0, x * log1p(y))",
        "entr": "where(x == 0, 0, -x * log(x))",
        "rel_entr": "where(x == 0, 0, x * log(x / y))",
        "kl_div": "where(x == 0, y, x * log(x / y) - x + y)",
        "complex_abs": "real(abs(y))",
        "complex_from_parts": "complex(x, y)",
    }.get(function, "x / y")
    variables = {"x": arrays[0], "y": arrays[-1]}
    return Prepared(functools.partial(numexpr.evaluate, formula, variables))


def torch_eager(function: str, arrays: list[Array]) -> Prepared:
    import torch

    dtype = arrays[0].dtype
    if dtype.name == "bfloat16":
        tensors = [torch.from_numpy(array.view("i2")).view(torch.bfloat16) for array in arrays]
        to_numpy = lambda tensor: tensor.view(torch.int16).numpy().view(dtype)  # noqa: E731
    else:
        tensors, to_numpy = list(map(torch.from_numpy, arrays)), np.asarray
    if function in LOGS and hasattr(torch.special, function) and dtype.kind != "c":
        return Prepared(functools.partial(getattr(torch.special, function), *tensors), to_numpy)
    idiom = idioms(torch)[function]
    if dtype.kind in "iu":
        return Prepared(lambda: idiom(*(tensor.double() for tensor in tensors)))
    return Prepared(functools.partial(idiom, *tensors), to_numpy)


def jax_jit(function: str, arrays: list[Array]) -> Prepared:
    import jax

    jax.config.update("jax_enable_x64", True)
    idiom = (idioms(jax.numpy) | {"complex_from_parts": jax.lax.complex})[function]
    dtype = _working_dtype(function, arrays)
    compiled = jax.jit(lambda *operands: idiom(*(it.astype(dtype) for it in operands)))
    on_device = list(map(jax.numpy.array, arrays))
    return Prepared(lambda: compiled(*on_device).block_until_ready())


def tensorflow_op(function: str, arrays: list[Array]) -> Prepared | None:
    import tensorflow as tf

    ops, tensors = tf.raw_ops, list(map(tf.constant, arrays))
    dtype = _working_dtype(function, arrays)
    if any(array.dtype != dtype for array in arrays):
        guarded = getattr(tf.math, function.replace("mul", "multiply").replace("div", "divide"))
        return Prepared(lambda: guarded(*(tf.cast(tensor, dtype) for tensor in tensors)))
    y = tensors[-1]
    x = tf.ones((), y.dtype) if function == "reciprocal_no_nan" else tensors[0]
    fill = tf.ones((), y.dtype) * FILL
    call = {
        "mul_no_nan": lambda: ops.MulNoNan(x=x, y=y),
        "div_no_nan": lambda: ops.DivNoNan(x=x, y=y),
        "div_or": lambda: tf.where(y == 0, fill, x / y),
        "reciprocal_no_nan": lambda: ops.DivNoNan(x=x, y=y),
        "xdivy": lambda: ops.Xdivy(x=x, y=y),
        "xlogy": lambda: ops.Xlogy(x=x, y=y),
        "xlog1py": lambda: ops.Xlog1py(x=x, y=y),
        "entr": lambda: -ops.Xlogy(x=x, y=x),
        "rel_entr": lambda: ops.Xlogy(x=x, y=x / y),
        "kl_div": lambda: ops.Xlogy(x=x, y=x / y) - x + y,
        "complex_abs": lambda: ops.ComplexAbs(x=y, Tout=y.dtype.real_dtype),
        "complex_from_parts": lambda: tf.complex(x, y),
    }.get(function, lambda: ops.RealDiv(x=x, y=y))
    try:
        call()
    except tf.errors.NotFoundError:
        return None
    return Prepared(call)


Preparer = Callable[[str, list[Array]], Prepared | None]

# Each with the module that it needs.
PEERS: dict[str, tuple[str, Preparer]] = {
    "NumPy": ("numpy", numpy_idiom),
    "SciPy": ("scipy", scipy_special),
    "numba": ("numba", functools.partial(numba_vectorize, "cpu")),
    "numba parallel": ("numba", functools.partial(numba_vectorize, "parallel")),
    "numexpr": ("numexpr", numexpr_formula),
    "PyTorch": ("torch", torch_eager),
    "JAX": ("jax", jax_jit),
    "TensorFlow": ("tensorflow", tensorflow_op),
}
YARDSTICKS: dict[str, tuple[str, Preparer]] = {
    "unguarded": ("numpy", numpy_unguarded),
    "loop": ("numba", hand_written),
}


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def missing() -> list[str]:
    return [name for name, (module, _) in PEERS.items() if not is_installed(module)]


def prepare(
    libraries: dict[str, tuple[str, Preparer]], function: str, arrays: list[Array]
) -> dict[str, Prepared]:
    """Those of the libraries that are installed and give this function in nonan's dtype."""
    dtype = ours(function, [array.ravel()[:1] for array in arrays]).result().dtype
    prepared = {}
    for name, (module, preparer) in libraries.items():
        candidate = preparer(function, arrays) if is_installed(module) else None
        if candidate is not None and candidate.result().dtype == dtype:
            prepared[name] = candidate
    return prepared
