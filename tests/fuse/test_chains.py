"""Runs of cheap real steps, whose values stay in registers, give the bits of each op alone."""

import nonan
import numpy as np
import pytest
from fuse.support import hard_values, unfused
from nonan.testing import assert_same_bits

ARITHMETIC = [
    *(np.add, np.subtract, np.multiply, np.divide, np.minimum, np.maximum, np.negative, np.abs),
    *(np.sqrt, nonan.mul_no_nan, nonan.div_no_nan, nonan.xdivy, nonan.div_or),
]
COMPARISONS = [np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal]


def random_chain(seed, apply, *arrays):
    rng, values = np.random.default_rng(seed), list(arrays)

    def operands(count):
        choices = [values[-1], *(values[at] for at in rng.integers(len(values), size=3))]
        chosen = [choices[0], *([*choices, 0.0, 2.5][at] for at in rng.integers(6, size=count - 1))]
        return [chosen[at] for at in rng.permutation(count)]

    for _ in range(rng.choice([2, 3, 6, 15, 60])):
        if rng.random() < 0.3:
            flags = apply(COMPARISONS[rng.integers(6)], *operands(2))
            values.append(np.where(flags, *operands(2)))
            if rng.random() < 0.2:
                values.append(np.where(flags, *operands(2)))
        else:
            ufunc = ARITHMETIC[rng.integers(len(ARITHMETIC))]
            values.append(apply(ufunc, *operands(ufunc.nin)))
    return values[-1], values[rng.integers(len(values))] if seed % 3 == 0 else values[0]


@pytest.mark.sweep(3)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_random_chains(dtype, simd_level):
    x, y = hard_values(dtype, 1201)
    z = np.random.default_rng(0).integers(-2, 3, 1201).astype(dtype)
    for seed in range(400):
        size = [1201, 80, 31, 1, 81, 40, 41][seed % 7]
        arrays = z[:size], x[:size], y[: size if seed % 5 else 1], z[::-1][:size]
        got = nonan.fuse(random_chain)(seed, lambda ufunc, *operands: ufunc(*operands), *arrays)
        for pair in zip(got, random_chain(seed, unfused, *arrays), strict=True):
            assert_same_bits(*pair)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("body", [nonan.div_no_nan, lambda x, y: nonan.div_no_nan(x + 1, y) - x])
def test_one_routine_over_long_rows(dtype, body):
    """It runs over whole arrays or whole rows, unless an input must be copied to a register."""
    nonan.set_num_threads(3)
    x, y = (np.resize(it, (7, 100_003)) for it in hard_values(dtype, 1201))
    unaligned = np.zeros(y.nbytes + 1, np.uint8)[1:].view(dtype).reshape(y.shape)
    unaligned[...] = y
    crop = x[:, 1:]
    pairs = [(x, y), (crop, y[0, 1:]), (x, y[:, :1]), (x, y[:, ::-1]), (x, unaligned)]
    pairs += [
        (x, y[0, 0, ...]),
        (x.T, y.T),
        (x, np.asfortranarray(y)),
        (x[::-1], y),
        (x[:0], y[:0]),
    ]
    for pair in [*pairs, np.broadcast_arrays(x[:, :1], y[:, :1], x)[:2]]:
        with np.errstate(all="ignore"):
            assert_same_bits(nonan.fuse(body)(*pair), body(*pair))
