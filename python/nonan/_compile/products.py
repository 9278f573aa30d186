"""Matrix products in which a zero wins, from those of NumPy and SciPy.

A plain product differs only where it has NaN, of `0 · inf` or `0 · NaN`. So the finite entries are
multiplied as usual, and the terms that are not finite are counted, by products of their signs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonan._ir.dtypes import is_inexact
from nonan._nonan import complex_from_parts

Array = NDArray[Any]


def matmul(a: Array, b: Array) -> Array:
    """Of operands with at least two axes."""
    if not (is_inexact(a.dtype) or is_inexact(b.dtype)):
        return np.matmul(a, b)  # type: ignore[no-any-return]
    with np.errstate(all="ignore"):
        # Where the result is the smaller, a look at it costs less than one at the operands.
        if 8 * a.shape[-2] * b.shape[-1] < a.shape[-1] * (a.shape[-2] + b.shape[-1]):
            product: Array = np.matmul(a, b)
            if not np.isnan(product).any():
                return product
        finite = [np.isfinite(it) for it in (a, b)]
        is_clean = [it.all() for it in finite]
        pairs = zip((a, b), finite, is_clean, strict=True)
        product = np.matmul(*(it if clean else _zeroed(it, mask) for it, mask, clean in pairs))
        if not is_clean[0]:
            _add_special_terms(product, a, finite[0], b)
        if not is_clean[1]:
            _add_special_terms(product.mT, b.mT, finite[1].mT, a.mT)
    return product


def _zeroed(x: Array, is_kept: Array) -> Array:
    return np.where(is_kept, x, x.dtype.type(0))


def _anywhere(mask: Any) -> Array:
    return np.flatnonzero(mask.reshape(-1, mask.shape[-1]).any(0))


def _add_special_terms(product: Array, a: Array, is_finite: Array, b: Array) -> None:
    """Those whose factor in `a` is not finite. Where padding is masked, there are none."""
    if not product.size:
        return
    has_any: Any = ~is_finite.all(-2)
    inner = _anywhere(has_any)
    inner = inner[_anywhere(has_any[..., inner] & (b[..., inner, :] != 0).any(-1))]
    if not inner.size:
        return
    rows = _anywhere(~is_finite[..., inner].all(-1))
    terms = _special_terms(a[..., rows, :][..., inner], b[..., inner, :])
    product[..., rows, :] += terms.astype(product.dtype)


def _of_values(x: Any, function: Callable[[Array], Array]) -> Any:
    """As numbers whose sums are exact. A sparse matrix stays so."""
    dtype = np.float32 if max(x.shape) < 2**24 else np.float64
    if isinstance(x, np.ndarray):
        return function(x).astype(dtype)
    return with_values(x, function(x.data).astype(dtype))


def with_values(sparse: Any, values: Array) -> Any:
    """A compressed matrix with other values in the same places."""
    return type(sparse)((values, sparse.indices, sparse.indptr), sparse.shape)


def _special_terms(a: Any, b: Any, *, is_swapped: bool = False) -> Array:
    """The sum of the terms whose factor in `a` is not finite, and whose other is not zero."""

    def product(of_a: Callable[[Array], Array], of_b: Callable[[Array], Array]) -> Array:
        factors = _of_values(a, of_a), _of_values(b, of_b)
        return np.asarray(factors[1] @ factors[0] if is_swapped else factors[0] @ factors[1])

    def of_parts(own: Callable[[Array], Array], other: Callable[[Array], Array]) -> Array:
        count = product(lambda it: ~np.isfinite(own(it)), lambda it: it != 0)
        terms = np.where(count == 0, 0, np.float32(math.nan))
        if np.isinf(own(a if isinstance(a, np.ndarray) else a.data)).any():
            signs = product(
                lambda it: _sign(own(it)) * np.isinf(own(it)), lambda it: _sign(other(it))
            )
            terms = np.where((count != 0) & (abs(signs) == count), signs * math.inf, terms)
        return terms

    if "c" not in (a.dtype.kind, b.dtype.kind):
        return of_parts(np.real, np.real)
    real = of_parts(np.real, np.real) - of_parts(np.imag, np.imag)
    parts: Array = complex_from_parts(real, of_parts(np.real, np.imag) + of_parts(np.imag, np.real))
    return parts


def _sign(x: Array) -> Array:
    return (x > 0).astype(np.int8) - (x < 0)


def _has_nan(x: Array) -> bool:
    """A minimum is NaN if any element is, and it needs no mask."""
    return is_inexact(x.dtype) and bool(np.isnan(x.min(initial=0)))


def _is_plain(values: Array) -> bool:
    """Whether SciPy meets no zero but those that it does not store, and has nothing to hide."""
    low, high = values.min(initial=1), values.max(initial=1)
    is_finite = values.dtype.kind != "c" and np.isfinite(low) and np.isfinite(high)
    return bool(is_finite and (low > 0 or values.all()))


def sparse_matmul(operands: Sequence[Any], place: int) -> Array:
    """The operand at this place is sparse, and the other has one or two axes."""
    sparse, dense = operands[place], operands[1 - place]

    def product(sparse: Any, dense: Array) -> Array:
        return np.asarray(dense @ sparse if place else sparse @ dense)

    with np.errstate(all="ignore"):
        is_ready = sparse.format in ("csr", "csc") and sparse.has_canonical_format
        result = product(sparse, dense)
        looks: list[Callable[[], bool]] = [
            lambda: not _has_nan(result),
            lambda: is_ready and _is_plain(sparse.data),
        ]
        if any(look() for look in looks[:: 1 if result.size < 2 * sparse.nnz else -1]):
            return result
        if not is_ready:
            sparse = sparse.tocsr(copy=True)
            sparse.sum_duplicates()
            if _is_plain(sparse.data):
                return product(sparse, dense)
        values = sparse.data
        kept = with_values(sparse, _zeroed(values, np.isfinite(values)))
        result = product(kept, _zeroed(dense, np.isfinite(dense)))
        result += _special_terms(sparse, dense, is_swapped=place == 1)
        result += _special_terms(dense, sparse, is_swapped=place == 0)
    return result
