"""The bounds of the GPU's complex exponential, root and powers, against MPC."""

import gmpy2
import nonan
import numpy as np
from nonan.testing import assert_same_bits

COMPLEX_FUNCTIONS = (np.exp, np.sqrt, np.power, np.square, np.reciprocal)

#: For each part, in ULP.
BOUNDS = {np.exp: 2, np.sqrt: 1}
LARGEST_WHOLE_EXPONENT = 2**30 - 1


def assert_within_bound(ufunc, arrays, got):
    """Returns the worst error as a share of its bound. It passes over special values of a power."""
    z = arrays[0]
    if ufunc in (np.square, np.reciprocal):
        exact = nonan.fuse(lambda z: z * z if ufunc is np.square else 1 / z)
        assert_same_bits(got, exact(z))
        return 0
    info, worst = np.finfo(got.dtype), 0
    with gmpy2.context(precision=200):
        for found, *operands in zip(got.tolist(), *(it.tolist() for it in arrays), strict=True):
            if ufunc is np.power:
                error = _power_error(found, *operands, info)
            else:
                error = _error_by_parts(ufunc, found, *operands, info)
            assert error < 1, (ufunc.__name__, operands, found, float(error))
            worst = max(worst, error)
    return float(worst)


def _distance(found, exact, info):
    """An infinity stands for every number beyond the largest."""
    if np.isnan(found):
        return gmpy2.inf()
    end = gmpy2.mpfr(2) ** int(info.maxexp)
    found, exact = (min(max(gmpy2.mpfr(it), -end), end) for it in (found, exact))
    return abs(found - exact)


def _error_by_parts(ufunc, found, z, info):
    if not np.isfinite(z):
        # NumPy has C's values, and C leaves these signs open.
        expected = ufunc(np.complex128(z))
        if np.isinf(z.real) and not np.isfinite(z.imag) and (ufunc is np.exp or np.isnan(z.imag)):
            found, expected = (complex(abs(it.real), abs(it.imag)) for it in (found, expected))
        assert_same_bits(np.array(found), np.array(expected))
        return 0
    if ufunc is np.exp:
        # MPC takes minutes over a huge real part, where the result has long left the range.
        size = gmpy2.exp(min(max(z.real, -5000), 5000))
        exact = size * gmpy2.cos(z.imag), size * gmpy2.sin(z.imag)
    else:
        root = gmpy2.sqrt(gmpy2.mpc(gmpy2.mpfr(z.real), gmpy2.mpfr(z.imag)))
        exact = root.real, root.imag
    errors = []
    for part, wanted in zip((found.real, found.imag), exact, strict=True):
        assert np.signbit(part) == gmpy2.is_signed(wanted), (z, found)
        exponent = np.clip(
            gmpy2.get_exp(wanted) - 1 if wanted else info.minexp, info.minexp, info.maxexp - 1
        )
        ulp = gmpy2.mpfr(2) ** int(exponent - info.nmant)
        errors.append(_distance(part, wanted, info) / ulp)
    return max(errors) / BOUNDS[ufunc]


def _power_error(found, z, w, info):
    if not (z and np.isfinite(z) and np.isfinite(w)):
        return 0
    is_whole = w == round(w.real) and abs(w) <= LARGEST_WHOLE_EXPONENT
    logarithm = gmpy2.mpc(w) * gmpy2.log(gmpy2.mpc(gmpy2.mpfr(z.real), gmpy2.mpfr(z.imag)))
    bound = float(info.eps) * (1 if is_whole else 2 + 5 * abs(logarithm))
    if bound > 0.01:
        return 0  # The exponent's own rounding leaves no digit.
    size = gmpy2.exp(min(max(logarithm.real, -5000), 5000))
    exact = size * gmpy2.cos(logarithm.imag), size * gmpy2.sin(logarithm.imag)
    errors = (_distance(*it, info) for it in zip((found.real, found.imag), exact, strict=True))
    return gmpy2.hypot(*errors) / (bound * size + float(info.smallest_subnormal))
