"""The CPU's kernels for a gather and its transpose."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonan._ir.dtypes import is_inexact
from nonan._ir.gathers import check_indices, gathered_shape, key_of, positions_of, span_of
from nonan._ir.shapes import Shape, dense_strides

Indices = Sequence[NDArray[Any]]

#: With this many elements for each term, sorting the terms costs less than a wide total for each.
_SPARSE = 32


def gather(x: NDArray[Any], along: Sequence[int], indices: Indices) -> NDArray[Any]:
    if not all(np.can_cast(it.dtype, np.intp) for it in indices):
        # NumPy would read 2**64 - 1 as -1.
        check_indices(x.shape, along, indices)
    with suppress(IndexError):
        return _gather(x, along, [it.astype(np.intp, copy=False) for it in indices])
    check_indices(x.shape, along, indices)
    raise AssertionError("NumPy refused indices that are in range")


def _gather(x: NDArray[Any], along: Sequence[int], indices: Indices) -> NDArray[Any]:
    span, length = span_of(along, indices), x.shape[along[0]]
    # `take` is the faster, but it would copy all of an array that is not contiguous.
    if len(along) == 1 and math.prod(x.shape[span]) == length and x.flags.c_contiguous:
        rows = x.reshape((*x.shape[: span.start], length, *x.shape[span.stop :]))
        return rows.take(indices[0].reshape(indices[0].shape[span]), span.start)
    return np.ascontiguousarray(x[key_of(x.shape, along, indices, np.arange)])


def scatter_add(
    shape: Shape, values: NDArray[Any], along: Sequence[int], indices: Indices
) -> NDArray[Any]:
    """Adds in double precision and in C order, on one thread, so that the bits never vary."""
    with np.errstate(all="ignore"):
        if _wide(values) == values.dtype or not is_sparse(shape, along, indices):
            totals = _totals(shape, *_terms(shape, values, along, indices))
            return totals.astype(values.dtype, copy=False)
        result = np.zeros(shape, values.dtype)
        places, sums = sums_by_place(shape, values, along, indices)
        result.reshape(-1)[places] = sums
        return result


def is_sparse(shape: Shape, along: Sequence[int], indices: Indices) -> bool:
    return _SPARSE * math.prod(gathered_shape(shape, along, indices)) <= math.prod(shape)


def sums_by_place(
    shape: Shape, values: NDArray[Any], along: Sequence[int], indices: Indices
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The places in C order that `scatter_add` adds to, and its results there."""
    positions, terms = _terms(shape, values, along, indices)
    places, ranks = np.unique(positions, return_inverse=True)
    return places, _totals(places.shape, ranks, terms).astype(values.dtype, copy=False)


def _wide(values: NDArray[Any]) -> np.dtype[Any]:
    return np.promote_types(values.dtype, np.float64) if is_inexact(values.dtype) else values.dtype


def _terms(
    shape: Shape, values: NDArray[Any], along: Sequence[int], indices: Indices
) -> tuple[NDArray[Any], NDArray[Any]]:
    check_indices(shape, along, indices)
    positions = positions_of(shape, dense_strides(shape), along, indices)
    terms = np.broadcast_to(values, positions.shape)
    return positions, terms.astype(_wide(values), order="C", copy=False)


def _totals(shape: Shape, positions: NDArray[Any], terms: NDArray[Any]) -> NDArray[Any]:
    totals = np.zeros(shape, terms.dtype)
    # `ufunc.at` has a fast loop only for one axis and one dtype.
    np.add.at(totals.reshape(-1), positions.reshape(-1), terms.reshape(-1))
    return totals
