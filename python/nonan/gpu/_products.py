"""The GPU's matrix product: one fused sum of its terms, none of which is stored."""

from typing import Any

import numpy as np

from nonan._autodiff.linear import product, working
from nonan._compile.executables import run_fused
from nonan._ir.dtypes import is_inexact
from nonan._trace.traced import Traced


def _summed(a: Traced, b: Traced, zero_wins: bool) -> Traced:
    dtype = a.dtype
    a, b = (it.astype(working(dtype), copy=False) for it in (a[..., None], b[..., None, :, :]))
    if dtype == np.bool:
        return (a & b).any(-2)
    terms = product(a, b) if zero_wins and is_inexact(dtype) else a * b
    return terms.sum(-2).astype(dtype, copy=False)


def matmul(a: Any, b: Any, zero_wins: bool) -> Any:
    return run_fused(_summed, [a, b], {"zero_wins": zero_wins})
