"""The functions and dtypes that the tests run over, and the check against the oracle."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
from nonan import oracle
from nonan._ir.ops import TABLE, Accuracy, Kind
from nonan.oracle import _faithful, _scalars
from nonan.testing._compare import same_bits

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
REAL = (np.dtype("float16"), BFLOAT16, np.dtype("float32"), np.dtype("float64"))
COMPLEX = (np.dtype("complex64"), np.dtype("complex128"))
FLOATING = REAL + COMPLEX
INTEGER = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))


class Op:
    """A row of the table, for one of nonan's functions."""

    def __init__(self, row):
        self.name, self.arity, self.ufunc = row.name, row.arity, row.ufunc
        #: Its bound, if that is wider than faithful.
        self.ulps = {Accuracy.TWO_ULP: 2, Accuracy.FOUR_ULP: 4}.get(row.accuracy)
        self.exact = row.accuracy is not Accuracy.FAITHFUL and not self.ulps
        self._results = {np.dtype(inputs[0]): np.dtype(result) for inputs, result in row.signatures}
        self.dtypes = tuple(self._results)

    def __str__(self):
        return self.name

    def result_dtype(self, dtype):
        return self._results[dtype]


OPS = {row.name: Op(row) for row in TABLE.values() if row.kind is Kind.FUNCTION}
OPS_AND_DTYPES = [(op, dtype) for op in OPS.values() for dtype in op.dtypes]


def _native(arrays):
    return np.broadcast_arrays(*(array.astype(array.dtype.type) for array in arrays))


def oracle_result(op, arrays):
    """The oracle, applied to operands of one dtype."""
    arrays = _native(arrays)
    results = map(getattr(oracle, op.name), *(array.flat for array in arrays))
    return np.array(list(results), op.result_dtype(arrays[0].dtype)).reshape(arrays[0].shape)


def assert_meets_contract(op, arrays, actual):
    """Exact functions must have the oracle's bits; faithful ones must be within their bound."""
    __tracebackhide__ = True
    arrays, actual = _native(arrays), np.asarray(actual)
    expected = oracle_result(op, arrays)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    for index in map(tuple, np.argwhere(~same_bits(actual, expected))):
        operands = [array[index] for array in arrays]
        assert not op.exact and _within_bound(op, operands, actual[index]), (
            f"{op}{tuple(value.item() for value in operands)} in {arrays[0].dtype} "
            f"gave {actual[index].item()!r}, not {expected[index].item()!r}"
        )


def unrounded(op, operands):
    """The value of a faithful function, as fractions, or floats where it is special."""
    values = [it.item() for it in operands]
    if op.name.startswith("xlog"):
        return _faithful.times_log(*values, int(op.name == "xlog1py"), operands[0].dtype)
    return getattr(_faithful, op.name)(*values)


def _within_bound(op, operands, actual):
    value, dtype = unrounded(op, operands), actual.dtype
    if dtype.kind == "c":
        return _within_norm_bound(value, actual)
    if op.ulps and isinstance(value, Fraction):
        slack = op.ulps * _scalars.ulp(value, dtype)
        ends = ((abs(value) - slack, math.ceil), (abs(value) + slack, math.floor))
        low, high = (_scalars.round_part(end, dtype, side) for end, side in ends)
        return low <= abs(float(actual)) <= high and np.signbit(float(actual)) == (value < 0)
    neighbours = [_scalars.round_part(value, dtype, side) for side in (math.floor, math.ceil)]
    return same_bits(np.array([actual, actual]), np.array(neighbours, dtype)).any()


def _within_norm_bound(value, actual):
    """Four epsilon in norm plus one subnormal; infinity stands for anything too large."""
    if not isinstance(value, tuple):
        return False
    info = np.finfo(actual.dtype)
    error = norm = Fraction(0)
    for wanted, got in zip(value, (float(actual.real), float(actual.imag)), strict=True):
        if isinstance(wanted, float) and not math.isfinite(wanted):
            if repr(got) != repr(wanted):
                return False
            continue
        if math.isnan(got):
            return False
        if math.isinf(got):
            sign = 1 if got > 0 else -1
            got = sign * max(sign * Fraction(wanted), Fraction(float(info.max)))
        error += (Fraction(got) - Fraction(wanted)) ** 2
        norm += Fraction(wanted) ** 2
    scale = 2**2400
    modulus = Fraction(math.isqrt(int(norm * scale**2)), scale)
    bound = 4 * Fraction(float(info.eps)) * modulus + Fraction(float(info.smallest_subnormal))
    return error <= bound**2
