"""Checks each step of a formula, given its operands, against NumPy, the oracle and exact sums."""

import math
import warnings

import ml_dtypes
import numpy as np
from fuse.formulas import COUNTERPART_OF, FOREIGN
from fuse.support import assert_sum_within_bound, unfused
from gpu.complex_reference import COMPLEX_FUNCTIONS, assert_within_bound
from nonan.testing import assert_same_bits
from ops_table import OPS, assert_meets_contract

from verify.gpu_functions import INEXACT, judge

#: The oracle is slow, so it sees only so many elements of a step.
ORACLE_SAMPLES = 6
BY_UFUNC = {op.ufunc: op for op in OPS.values()}
AS_FUNCTIONS = {np.log: OPS["xlogy"], np.log1p: OPS["xlog1py"], np.abs: OPS["complex_abs"]}


def check_steps(formula, values, on_gpu=False):
    """`values` are those of `formula.every_value`, as a back end computed them."""
    first = len(values) - len(formula.steps)
    for position, step in enumerate(formula.steps, first):
        try:
            with warnings.catch_warnings(action="ignore"):
                _check(step, [values[arg] for arg in step.args], values[position], on_gpu)
        except AssertionError as error:
            error.add_note(f"at %{position} of\n{formula}")
            raise


def _check(step, operands, got, on_gpu):
    function = step.function
    plain = np.asarray(function(*operands, **step.keywords))
    assert (got.shape, got.dtype.char) == (plain.shape, plain.dtype.char)
    if function in (np.sum, np.mean) and got.dtype.kind not in "iu":
        terms = np.asarray(operands[0]).astype(got.dtype)
        for part in (np.real, np.imag)[: 1 + (got.dtype.kind == "c")]:
            _check_sums(_rows(part(terms), step), np.ravel(part(got)), function is np.mean)
        return
    if function in (np.max, np.min):
        plain = _with_signed_zeros(function, _rows(operands[0], step), plain)
    elif function is np.clip:
        x, low, high = (np.asarray(it) for it in operands)
        if plain.dtype.kind not in "biu":
            x, low, high = (it.astype(plain.dtype) for it in (x, low, high))
            plain = unfused(np.minimum, unfused(np.maximum, x, low), high)
    elif on_gpu and got.dtype.kind == "c" and function in COMPLEX_FUNCTIONS:
        arrays = [np.broadcast_to(np.asarray(it, got.dtype), got.shape) for it in operands]
        assert_within_bound(function, [it.ravel()[:100] for it in arrays], np.ravel(got)[:100])
        return
    elif on_gpu and COUNTERPART_OF.get(function) in INEXACT:
        arrays = [np.broadcast_to(np.asarray(it, got.dtype), got.shape).ravel() for it in operands]
        assert not judge(COUNTERPART_OF[function], arrays, np.ravel(got)).wrong
        return
    elif function in FOREIGN:
        plain = _on_contiguous_arrays(function, operands, plain.shape)
    elif isinstance(function, np.ufunc):
        plain = unfused(function, *operands)
        if _check_with_oracle(function, operands, got) and on_gpu:
            return
    assert_same_bits(got, plain)


def _check_with_oracle(ufunc, operands, got):
    """Returns whether the op is only faithful, so that back ends may differ in a last bit."""
    op = BY_UFUNC.get(ufunc)
    if ufunc in (np.log, np.log1p):
        op, operands = AS_FUNCTIONS[ufunc], [1, *operands]
    elif ufunc is np.abs and operands[0].dtype.kind == "c":
        op = AS_FUNCTIONS[ufunc]
    if op is None:
        return False
    (dtype,) = (it for it in op.dtypes if op.result_dtype(it) == got.dtype)
    chosen = np.unique(np.linspace(0, got.size - 1, min(got.size, ORACLE_SAMPLES)).astype(int))
    arrays = (np.broadcast_to(np.asarray(it, dtype), got.shape) for it in operands)
    assert_meets_contract(op, [it.ravel()[chosen] for it in arrays], np.ravel(got)[chosen])
    return not op.exact


def _on_contiguous_arrays(ufunc, operands, shape):
    """NumPy gives a lone element a stride of 0, so each array is laid out twice."""
    if not shape:
        return ufunc(*operands)
    flat = (
        np.tile(np.broadcast_to(it, shape).ravel(), 2) if np.ndim(it) else it for it in operands
    )
    return ufunc(*flat)[: math.prod(shape)].reshape(shape)


def _rows(terms, step):
    """A row of terms for each result."""
    axes, terms = step.keywords["axis"], np.asarray(terms)
    kept = [axis for axis in range(terms.ndim) if axis not in axes]
    lengths = (math.prod(terms.shape[axis] for axis in it) for it in (kept, axes))
    return terms.transpose(*kept, *axes).reshape(*lengths)


def _with_signed_zeros(function, rows, plain):
    if plain.dtype.kind in "biu":
        return plain
    is_negative = np.signbit(rows.astype(float))
    negative = (is_negative.all if function is np.max else is_negative.any)(axis=1)
    zeros = np.where(negative, -0.0, 0.0).astype(plain.dtype).reshape(plain.shape)
    return np.where(plain == 0, zeros, plain)


def _check_sums(rows, got, is_mean):
    """Every sum loosely, in float64 and scaled so that nothing overflows; a few to the bound."""
    count, info = rows.shape[1], ml_dtypes.finfo(got.dtype)
    divisor = count if is_mean else 1
    scale = 2.0**-40 if got.dtype == np.float64 else 1.0
    wide = rows.astype(float) * scale
    total, size = wide.sum(axis=1) / divisor, abs(wide).sum(axis=1) / divisor
    special = ~np.isfinite(total)
    assert_same_bits(got[special].astype(float), total[special])
    slack = abs(total) * float(info.eps) + size * count * max(float(info.eps) ** 2, 2.0**-52)
    slack += max(float(info.smallest_subnormal) * scale, (count + 2) * 5e-324)
    largest = float(info.max) * scale
    found, wanted = (np.clip(it, -largest, largest) for it in (got.astype(float) * scale, total))
    assert (abs(found - wanted) <= slack)[~special].all()
    assert not np.signbit(got.astype(float))[(size == 0) & (rows == 0).all(axis=1)].any()
    if 0 < count <= 3000:
        for row in np.flatnonzero(np.isfinite(got.astype(float)))[:: max(len(got) // 2, 1)]:
            assert_sum_within_bound(got[row], rows[row], divisor)
