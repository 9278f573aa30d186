"""The fused benchmarks as someone would write them by hand in numba, for speed alone.

Sums are in float32 and may be reordered, so that they vectorise. Results come from NumPy's
allocator, which asks for huge pages where numba's does not.
"""

import numba
import numpy as np

from benches.inputs import Array

_compiled = numba.njit(parallel=True, fastmath={"reassoc", "nsz"}, error_model="numpy")
ZERO = np.float32(0)


@_compiled
def mean(x: Array, w: Array) -> float:
    total = weight = ZERO
    for i in numba.prange(x.size):
        product = x[i] * w[i]
        total += ZERO if w[i] == ZERO else product
        weight += w[i]
    return ZERO if weight == ZERO else total / weight


@_compiled
def cross_entropy(p: Array, q: Array) -> Array:
    out = np.empty(len(p), np.float32)
    for row in numba.prange(len(p)):
        total = ZERO
        for i in range(p.shape[1]):
            total += ZERO if p[row, i] == ZERO else p[row, i] * np.log(q[row, i])
        out[row] = -total
    return out


@_compiled
def _iou(out: Array, a: Array, b: Array, common: Array) -> None:
    for i in numba.prange(out.size):
        union = a[i] + b[i] - common[i]
        ratio = common[i] / union
        out[i] = ZERO if union == ZERO else ratio


def iou(a: Array, b: Array, common: Array) -> Array:
    out = np.empty_like(a)
    _iou(out, a, b, common)
    return out


@_compiled
def _normalize(out: Array, x: Array) -> None:
    for row in numba.prange(len(x)):
        total = ZERO
        for i in range(x.shape[1]):
            total += x[row, i]
        for i in range(x.shape[1]):
            out[row, i] = ZERO if total == ZERO else x[row, i] / total


def normalize(x: Array) -> Array:
    out = np.empty_like(x)
    _normalize(out, x)
    return out
