"""Matrix products: `nonan.matmul`, in which a zero wins, and `@` inside a formula."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nonan._array.functions import xp
from nonan._array.indexing import leader_of
from nonan._array.operands import as_array
from nonan._array.operators import FUNCTIONS, ArrayOperators
from nonan._autodiff.products import matrix_product
from nonan._compile import products
from nonan._compile.executables import run_fused
from nonan._ir.dtypes import DType, is_inexact, is_supported, native
from nonan._ir.shapes import Mismatch, Shape, broadcast
from nonan._stats.public import public
from nonan._stats.sums import weighted_sum
from nonan._trace.call import trace_among
from nonan._trace.containers import adapter_for
from nonan._trace.traced import Traced


def is_sparse(operand: Any) -> bool:
    return type(operand).__module__.startswith("scipy.sparse")


def check_shapes(a: Shape, b: Shape) -> None:
    if not (a and b):
        raise ValueError("matmul takes arrays with at least one axis; multiply by a number with *")
    if a[-1] != (inner := b[-min(len(b), 2)]):
        raise Mismatch(
            f"matmul cannot multiply the shapes {a} and {b}: the inner lengths {a[-1]} and {inner} "
            "differ",
            [(a[-1], inner)],
        )
    broadcast(a[:-2], b[:-2])


def _dtype_of(a: DType, b: DType) -> DType:
    for dtype in (it for it in (a, b) if not is_supported(it)):
        raise TypeError(f"matmul cannot compute with the dtype {dtype.name}; convert it to numbers")
    return native(np.matmul.resolve_dtypes((a, b, None))[-1])


def _without_nan(x: Any) -> Any:
    if not is_inexact(x.dtype):
        return x
    if type(x) is Traced:
        return xp.where(x == x, x, False)
    return run_fused(_without_nan, [x], {})


def _of_matrices(function: Any, a: Any, b: Any) -> Any:
    """A vector is a row on the left and a column on the right, and loses that axis again."""
    product = function(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    if a.ndim > 1 < b.ndim:
        return product
    product = product[..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None)]
    return product if product.shape else product[()]


def _recorded(a: Any, b: Any, *, zero_wins: bool, skipna: bool = False) -> Traced:
    trace = trace_among([a, b])
    assert trace
    a, b = (it if type(it) is Traced else trace.closed_over(it) for it in (a, b))
    check_shapes(a.shape, b.shape)
    dtype = trace.common_dtype([a, b]) or _dtype_of(a.dtype, b.dtype)
    a, b = ((_without_nan(it) if skipna else it).astype(dtype, copy=False) for it in (a, b))
    product: Traced = _of_matrices(lambda *it: matrix_product(*it, zero_wins=zero_wins), a, b)
    return product


def _numpys_matmul(first: ArrayOperators, a: Any, b: Any) -> Any:
    if type(leader_of(first, [a, b])) is Traced:
        return _recorded(a, b, zero_wins=False)
    return run_fused(lambda *it: _recorded(*it, zero_wins=False), [as_array(a), as_array(b)], {})


FUNCTIONS[np.matmul] = _numpys_matmul


def _sparse_in_formula(sparse: Any, x: Traced, skipna: bool) -> Traced:
    """`sparse @ x`: the rows of `x` that its entries meet, added up by the rows of those."""
    entries, axis = sparse.tocoo(copy=True), max(x.ndim - 2, 0)
    entries.sum_duplicates()
    if not entries.nnz:
        shape = (*x.shape[:axis], sparse.shape[0], *x.shape[axis + 1 :])
        return x.trace.zeros(_dtype_of(x.dtype, entries.dtype), shape)
    terms = (_without_nan(x) if skipna else x).take(entries.col, axis)
    values = _without_nan(entries.data) if skipna else entries.data
    w: Any = values.reshape((1,) * axis + (-1,) + (1,) * (x.ndim > 1))
    if x.trace.has_own_promotion and is_inexact(x.dtype) and w.dtype.kind != "c":
        w = w.astype(x.real.dtype)  # SciPy's default must not make a model's float32 wider.
    if not np.isfinite(w).all():
        w = xp.where((terms == 0) & ~np.isfinite(w), False, w)
    product: Traced = weighted_sum(terms, w, axis=axis, by=entries.row, groups=sparse.shape[0])
    return product


def _with_sparse(operands: Sequence[Any], place: int, skipna: bool) -> Any:
    sparse, dense = operands[place], operands[1 - place]
    if is_sparse(dense) or sparse.ndim != 2:
        raise TypeError(
            "matmul takes one sparse matrix, with two axes; pass it.toarray() for another"
        )
    check_shapes(*(it.shape for it in operands))
    _dtype_of(sparse.dtype, dense.dtype)
    if not isinstance(dense, np.ndarray):
        if type(dense) is not Traced:
            raise TypeError("matmul takes no sparse matrix beside a GPU array; pass it.toarray()")
        if not place:
            return _sparse_in_formula(sparse, dense, skipna)
        turned = _sparse_in_formula(sparse.T, dense.mT if dense.ndim > 1 else dense, skipna)
        return turned.mT if dense.ndim > 1 else turned
    if skipna:
        dense, sparse = _without_nan(dense), sparse if sparse.format == "csc" else sparse.tocsr()
        if is_inexact(sparse.dtype) and np.isnan(sparse.data.min(initial=0)):
            sparse = products.with_values(sparse, _without_nan(sparse.data))
    if dense.ndim <= 2:
        return products.sparse_matmul((dense, sparse) if place else (sparse, dense), place)
    # SciPy has no batches, so they become more rows, or more columns.
    batch = dense if place else dense.mT
    rows = batch.reshape(np.prod(batch.shape[:-1], dtype=int), batch.shape[-1])
    product = products.sparse_matmul((rows, sparse if place else sparse.T), 1)
    product = product.reshape(*batch.shape[:-1], product.shape[-1])
    return product if place else product.mT


@public
def matmul(a: ArrayLike, b: ArrayLike, *, skipna: bool = False) -> Any:
    """Return ``a @ b``, where a term with a zero factor is zero, whatever the other factor is.

    Parameters
    ----------
    a, b : array_like
        As ``np.matmul`` takes them. One may be a SciPy sparse matrix.
    skipna : bool, optional
        Also drop each term that has a NaN factor.

    Returns
    -------
    ndarray or scalar
        With the shape, the dtype and the rounding of ``np.matmul``. A NaN or an infinity that meets
        a factor other than zero still shows.

    See Also
    --------
    weighted_sum, covariance_matrix

    Examples
    --------
    >>> import numpy as np, nonan
    >>> nonan.matmul([[0.5, 0.5, 0], [0, 0, 1]], [2, 4, np.nan])
    array([ 3., nan])
    """
    operands: list[Any] = [a, b]
    if adapter := adapter_for(operands, "matmul"):
        return adapter.matmul(a, b, skipna)
    is_traced = trace_among(operands)
    operands = [it if is_sparse(it) or is_traced else as_array(it, "matmul") for it in operands]
    for place in (at for at, it in enumerate(operands) if is_sparse(it)):
        return _with_sparse(operands, place, skipna)
    if not all(isinstance(it, np.ndarray) for it in operands):
        formula = partial(_recorded, zero_wins=True, skipna=bool(skipna))
        return formula(*operands) if is_traced else run_fused(formula, operands, {})
    check_shapes(*(it.shape for it in operands))
    _dtype_of(*(it.dtype for it in operands))
    return _of_matrices(products.matmul, *(map(_without_nan, operands) if skipna else operands))
