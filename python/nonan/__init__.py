"""Arithmetic that survives zeros, infinities and NaN, as NumPy ufuncs.

>>> import nonan
>>> nonan.div_no_nan([1, 2, 3], [2, 0, 4])
array([0.5 , 0.  , 0.75])
"""

import importlib as _importlib
import typing as _typing

from nonan._fuse import fuse
from nonan._grad import grad, stop_gradient, value_and_grad
from nonan._nonan import __version__ as __version__
from nonan._nonan import (
    complex_abs,
    complex_div,
    complex_div_smith,
    complex_from_parts,
    div_no_nan,
    div_or,
    entr,
    get_num_threads,
    kl_div,
    mul_no_nan,
    reciprocal_no_nan,
    rel_entr,
    set_num_threads,
    xdivy,
    xlog1py,
    xlogy,
)
from nonan._stats import (
    cross_entropy,
    log_softmax,
    logsumexp,
    norm,
    normalize,
    softmax,
    softmax_cross_entropy,
    softmax_kl_div,
    weighted_mean,
    weighted_std,
    weighted_sum,
    weighted_var,
)
from nonan._threadpoolctl import register_if_imported as _register_if_imported
from nonan._threadpoolctl import register_threadpoolctl
from nonan._trace.constant import constant

_register_if_imported()

divide_no_nan = div_no_nan
multiply_no_nan = mul_no_nan

__all__ = [
    "complex_abs",
    "complex_div",
    "complex_div_smith",
    "complex_from_parts",
    "constant",
    "cross_entropy",
    "div_no_nan",
    "div_or",
    "divide_no_nan",
    "entr",
    "fuse",
    "get_num_threads",
    "grad",
    "kl_div",
    "log_softmax",
    "logsumexp",
    "mul_no_nan",
    "multiply_no_nan",
    "norm",
    "normalize",
    "reciprocal_no_nan",
    "register_threadpoolctl",
    "rel_entr",
    "set_num_threads",
    "softmax",
    "softmax_cross_entropy",
    "softmax_kl_div",
    "stop_gradient",
    "value_and_grad",
    "weighted_mean",
    "weighted_std",
    "weighted_sum",
    "weighted_var",
    "xdivy",
    "xlog1py",
    "xlogy",
]

# Loaded at first use, to keep `import nonan` quick.
_SUBMODULES = ("gpu", "jax", "oracle", "testing", "torch")

if _typing.TYPE_CHECKING:
    from nonan import gpu as gpu
    from nonan import jax as jax
    from nonan import oracle as oracle
    from nonan import testing as testing
    from nonan import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _importlib.import_module(f"nonan.{name}")
        raise AttributeError(f"module 'nonan' has no attribute {name!r}")
