"""Random formulas: against finite differences, across the hosts, and with holes under a mask."""

import nonan
import numpy as np
import pytest
import scipy.special
from grad.support import (
    CPU_HOSTS,
    HOSTS,
    check_everywhere,
    gradients_of,
    on_numpy,
    slope_along,
    to_scalar,
    uniform,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

SHAPE = (3, 4)


def positive(x):
    return x * x + 0.5


def inside_unit(x):
    return np.sin(x) * 0.8


ELEMENT_WISE = [
    *(np.add, np.subtract, np.multiply, nonan.mul_no_nan),
    *(lambda x, y, f=f: f(x, y + 0.123) for f in (np.maximum, np.minimum)),
    *(lambda x, y, f=f: f(x, positive(y)) for f in (np.divide, nonan.div_no_nan, nonan.xdivy)),
    *(lambda x, y, f=f: f(x, positive(y)) for f in (nonan.xlogy, nonan.xlog1py, np.arctan2)),
    *(lambda x, y, f=f: f(positive(x), positive(y)) for f in (nonan.rel_entr, nonan.kl_div)),
    *(
        lambda x, y, f=f: f(x)
        for f in (np.cos, np.tanh, np.arctan, np.arcsinh, scipy.special.expit)
    ),
    *(
        lambda x, y, f=f: f(positive(x))
        for f in (np.sqrt, np.log, np.log2, nonan.entr, np.reciprocal)
    ),
    *(
        lambda x, y, f=f: f(inside_unit(x))
        for f in (np.exp, np.expm1, np.tan, np.arccos, np.arctanh)
    ),
    lambda x, y: positive(x) ** inside_unit(y),
    lambda x, y: np.where(x > y + 0.123, np.sqrt(x - y), y),
    lambda x, y: abs(nonan.complex_div(nonan.complex_from_parts(x, 1), positive(y) + 1j)),
]
ACROSS = [
    lambda x, y: x - y.mean(0),
    lambda x, y: x * np.tanh(y.sum(1, keepdims=True)),
    lambda x, y: x + y.max(),
    lambda x, y: x[::-1] * y[1],
    lambda x, y: x.T.reshape(SHAPE) + y[:, 2:3],
    lambda x, y: x - nonan.weighted_mean(x, positive(y), axis=0),
    lambda x, y: x * nonan.weighted_var(x, positive(y), axis=1, keepdims=True),
    lambda x, y: nonan.softmax(x, positive(y)),
    lambda x, y: nonan.log_softmax(x, axis=0) + nonan.logsumexp(y),
    lambda x, y: nonan.normalize(positive(x), ord=2),
]


def random_function(rng, steps):
    chosen = [
        (steps[rng.integers(len(steps))], count - 1, rng.integers(count))
        for count in range(3, rng.integers(5, 11))
    ]

    def function(x, row, scale):
        values = [x, x * row, np.cos(x) + scale]
        for step, *operands in chosen:
            values.append(step(*(values[it] for it in operands)))
        return values[-1] + values[len(values) // 2]

    return function


def random_operands(rng):
    return [uniform(rng, it, low=-1.5) for it in (SHAPE, SHAPE[1:], ())]


seeds = st.integers(0, 2**32)


@given(seeds)
def test_the_hosts_agree_with_finite_differences(seed):
    rng = np.random.default_rng(seed)
    body, arrays = to_scalar(random_function(rng, ELEMENT_WISE + ACROSS * 2)), random_operands(rng)
    check_everywhere(body, arrays)
    check_everywhere(slope_along(body, (0, 1, 2)), arrays, {})


@pytest.mark.sweep(3)
@pytest.mark.parametrize("seed", range(3))
def test_so_does_the_gpu(seed, gpu):
    rng = np.random.default_rng(seed)
    body = to_scalar(random_function(rng, ELEMENT_WISE + ACROSS))
    check_everywhere(body, random_operands(rng), {"gpu": HOSTS["gpu"]})


MASKINGS = [
    lambda x, mask: nonan.mul_no_nan(x, mask).sum(),
    lambda x, mask: np.where(mask, x, 0).mean(),
    lambda x, mask: nonan.xlogy(mask, positive(x)).sum(),
    lambda x, mask: nonan.xdivy(mask, x).sum(),
    lambda x, mask: nonan.div_no_nan(x, mask).sum(),
    lambda x, mask: nonan.weighted_mean(x, mask, axis=1).sum(),
    nonan.weighted_std,
    lambda x, mask: nonan.softmax(x, mask)[:, 0].sum(),
    nonan.logsumexp,
]


@pytest.mark.parametrize("host", CPU_HOSTS)
@given(seed=seeds, masking=st.sampled_from(MASKINGS))
@pytest.mark.slow
def test_what_is_masked_out_changes_no_gradient(host, seed, masking):
    rng = np.random.default_rng(seed)
    function, (x, *others) = random_function(rng, ELEMENT_WISE), random_operands(rng)
    mask = rng.random(SHAPE) < rng.random((3, 1))
    holes = np.where(mask, x, rng.choice([np.nan, np.inf, -np.inf], SHAPE))

    def body(*operands):
        return masking(function(*operands[:3]), operands[3])

    for each in [body, slope_along(body, (0, 1, 2))][: 1 + (HOSTS[host] is on_numpy)]:
        clean, found = (gradients_of(HOSTS[host], each, it, *others, mask) for it in (x, holes))
        for expected, gradient in zip(clean, found, strict=True):
            assert_array_equal(gradient, expected)
            assert np.isfinite(gradient).all()
