"""Arithmetic, statistics and gradients that survive zeros, infinities and NaN.

Guarded arithmetic gives 0 where a divisor or a weight is zero, whatever the other operand is.
`div_no_nan`, `div_or`, `mul_no_nan`, `xlogy` and their kin are NumPy ufuncs.

>>> import numpy as np, nonan
>>> nonan.div_no_nan([1, 2, 3], [2, 0, 4])
array([0.5 , 0.  , 0.75])

Statistics with gaps leave out what has no weight, and with ``skipna=True`` what is NaN.
`weighted_mean`, `weighted_var`, `softmax` and the others take NumPy, pandas, xarray and dask data.
Most also work on groups, with ``by=``, and on moving windows, with ``window=``.

>>> nonan.weighted_mean([2, np.nan, 5], [2, 1, 1], skipna=True)
np.float64(3.0)

`nonan.torch.protect` and `nonan.jax.protect` keep a NaN that the loss has masked out of a model's
gradients. On NumPy arrays `grad` does that for a formula, and `fuse` runs one with no temporaries.

>>> nonan.grad(lambda x: np.where(x > 0, np.sqrt(x), 0).sum())(np.array([-1.0, 0, 4]))
array([0.  , 0.  , 0.25])

The submodules load on first use. `nonan.torch` and `nonan.jax` have these functions for the two
frameworks, `nonan.gpu` has arrays that stay on a GPU, and `nonan.oracle` and `nonan.testing` are
for testing kernels. ``python -m nonan`` shows a demonstration.
"""

import importlib as _importlib
import typing as _typing

from nonan._loading import load as _load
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
from nonan._threadpoolctl import register_if_imported as _register_if_imported
from nonan._threadpoolctl import register_threadpoolctl

_register_if_imported()

divide_no_nan = div_no_nan
multiply_no_nan = mul_no_nan

__all__ = [
    "Window",
    "complex_abs",
    "complex_div",
    "complex_div_smith",
    "complex_from_parts",
    "constant",
    "correlation_matrix",
    "covariance_matrix",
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
    "matmul",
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
    "weighted_corr",
    "weighted_cov",
    "weighted_mean",
    "weighted_std",
    "weighted_sum",
    "weighted_var",
    "xdivy",
    "xlog1py",
    "xlogy",
]

# All but the ufuncs is loaded at first use, to keep `import nonan` quick.
_SUBMODULES = ("gpu", "jax", "oracle", "testing", "torch")
_HOMES = {"constant": "_trace.constant", "fuse": "_fuse"}
_HOMES |= dict.fromkeys(("grad", "stop_gradient", "value_and_grad"), "_grad")

if _typing.TYPE_CHECKING:
    from nonan import gpu as gpu
    from nonan import jax as jax
    from nonan import oracle as oracle
    from nonan import testing as testing
    from nonan import torch as torch
    from nonan._fuse import fuse
    from nonan._grad import grad, stop_gradient, value_and_grad
    from nonan._stats import (
        Window,
        correlation_matrix,
        covariance_matrix,
        cross_entropy,
        log_softmax,
        logsumexp,
        matmul,
        norm,
        normalize,
        softmax,
        softmax_cross_entropy,
        softmax_kl_div,
        weighted_corr,
        weighted_cov,
        weighted_mean,
        weighted_std,
        weighted_sum,
        weighted_var,
    )
    from nonan._trace.constant import constant
else:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _importlib.import_module(f"nonan.{name}")
        if name in __all__:
            module = _load(_HOMES.get(name, "_stats"))
            return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'nonan' has no attribute {name!r}")

    def __dir__() -> list[str]:
        # `help` reads every name, so a framework, which may be absent, is listed only once loaded.
        return sorted({*globals(), *__all__, "gpu", "oracle", "testing"})
