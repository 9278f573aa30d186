"""Complex quotients by such numbers as 1+1j, which are rounded with no estimate."""

import nonan
import numpy as np
import pytest
from nonan.testing import assert_same_bits
from ops_table import OPS, oracle_result

#: Within the limits of the short cut, at them, and just beyond.
DIVISORS = [
    1 + 1j,
    3 - 1j,
    -1 + 3j,
    2j,
    -7j,
    5 + 5j,
    63 + 63j,
    63 - 4.25j,
    1 + 15j,
    1 + 16j,
    65 + 65j,
]
DIVISORS += [1 + 2**-30 * 1j, 2**-60 + 1j, 3]
#: A whole number of vectors, since one lane that does not suit takes its vector the usual way.
RUN = 32


def dividends(rng, dtype, divisor):
    """Runs of each kind, among runs of ties that keep the kernel in its thorough pass."""
    part = np.finfo(dtype)

    def near_one():
        return rng.uniform(1, 2, RUN) * rng.choice([-1, 1], RUN)

    def ordinary():
        return nonan.complex_from_parts(near_one(), near_one())

    yield ordinary()
    for gap in 3, 16, 17, 18, 23, 29, 30, 45, 53, 54:
        yield nonan.complex_from_parts(near_one(), near_one() * 2.0**-gap)
        # One part of the quotient cancels.
        yield divisor * nonan.complex_from_parts(near_one() * 2.0**-gap, near_one())
    for zeros in rng.choice([0.0, -0.0], (2, RUN)):
        yield nonan.complex_from_parts(zeros, near_one())
        yield nonan.complex_from_parts(zeros, zeros[::-1])
    yield divisor * np.round(near_one() * 9)
    for size in (
        part.smallest_subnormal * 99,
        part.tiny,
        part.tiny * 99,
        part.max / 99,
        part.max / 5,
    ):
        yield ordinary() * float(size)
    for special in np.inf, np.nan:
        yield nonan.complex_from_parts(special, rng.choice([0, 1, np.inf], RUN))


def among_ties(rng, dtype, x, y):
    ties = rng.uniform(1, 2, (len(x), 2 * RUN)).view(complex)
    with np.errstate(all="ignore"):
        return [
            np.hstack([first, np.broadcast_to(second, ties.shape)]).astype(dtype).ravel()
            for first, second in [(ties, x), (np.full_like(ties, 1 + 1j), y)]
        ]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("divisor", DIVISORS, ids=str)
@pytest.mark.sweep(4)
def test_against_the_oracle(dtype, divisor):
    rng, part = np.random.default_rng(0), np.finfo(dtype)
    x = np.array(list(dividends(rng, dtype, divisor)))
    for scale in 1.0, 2.0**-9, 2.0**90, float(part.tiny) / 4, 2.0 ** (part.maxexp - 8):
        arrays = among_ties(rng, dtype, x, divisor * scale)
        got = []
        for level in nonan._nonan.simd_levels():
            nonan._nonan.set_simd_level(level)
            got.append(nonan.complex_div(*arrays).reshape(-1, 2, RUN)[:, 1])
        tested = [it.reshape(-1, 2, RUN)[:, 1] for it in arrays]
        assert_same_bits(
            np.array(got), np.array([oracle_result(OPS["complex_div"], tested)] * len(got))
        )


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_many_against_the_usual_way(dtype):
    """A long divisor in every other lane takes each vector that way."""
    nonan.set_num_threads(3)
    rng, size = np.random.default_rng(1), 200_003
    parts = np.ldexp(rng.uniform(1, 2, 2 * size), rng.integers(-8, 8, 2 * size))
    x = (parts * rng.choice([-1, 1], 2 * size)).view(complex).astype(dtype)
    y = rng.integers(-4, 5, 2 * size).astype(float).view(complex).astype(dtype)
    apart = np.stack([y, np.full_like(y, 0.1 + 0.7j)], axis=1).ravel()
    for ufunc in nonan.complex_div, nonan.div_no_nan:
        assert_same_bits(ufunc(x, y), ufunc(x.repeat(2), apart)[::2])
