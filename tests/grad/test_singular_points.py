"""At the zero of a root, and at a pole, a derivative is the true one or is not finite."""

from functools import reduce
from types import SimpleNamespace

import nonan
import numpy as np
import pytest
import scipy.special
from grad.support import gradients_of
from nonan import softmax
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from protect import smooth

f4 = np.float32
XP = SimpleNamespace(**{**vars(np), "ones_like": lambda _: 1.0})


def hessian(host, body, x):
    rows = (lambda x, row=row: (nonan.grad(body)(x) * row).sum() for row in np.eye(len(x)))
    return np.array([gradients_of(host, row, x)[0] for row in rows])


def in_every_mode(body, x):
    """First derivatives, and second ones, by each way that PyTorch has to take them."""
    torch = pytest.importorskip("torch")
    fused, x, func = nonan.torch.fuse(body), torch.tensor(x, dtype=torch.float64), torch.func
    modes = (func.jacrev, func.jacfwd)
    firsts = [mode(fused)(x).numpy() for mode in modes]
    return firsts, [outer(inner(fused))(x).numpy() for outer in modes for inner in modes]


def on_numpy(body, x):
    x, slope = np.array(x, float), nonan.grad(body)
    return [slope(x)], [[nonan.grad(lambda x, at=at: slope(x)[at])(x) for at in range(len(x))]]


def check(case, derivatives):
    firsts, seconds = derivatives(lambda x: case.f(XP, x), case.point)
    for found in firsts:
        smooth.assert_true_or_not_finite(found, case.gradient)
        assert np.isfinite(found).all() or not case.is_norm
    for found in seconds:
        smooth.assert_true_or_not_finite(found, case.hessian)


#: Each is the modulus of its argument to the first order, and so has a norm's slope of 0.
MODULI = ("chord", "cancelling squares", "squared cusp")
SHARP = [
    it for it in smooth.sharp_cases(48) if not any(f"of {name} of" in it.name for name in MODULI)
]


@pytest.mark.sweep(3)
@pytest.mark.parametrize("case", smooth.cases(60) + SHARP, ids=lambda it: it.name)
def test_against_limits(case):
    check(case, on_numpy)


@pytest.mark.sweep(4)
@pytest.mark.parametrize("case", smooth.cases(8) + SHARP[:8], ids=lambda it: it.name)
def test_against_limits_in_every_mode(case):
    check(case, in_every_mode)


def written_norm(x):
    return np.sqrt((x * x).sum())


def gram_distances(x):
    squares = (x * x).sum(-1)
    return np.sqrt(np.maximum(squares[:, None] + squares - 2 * (x[:, None] * x).sum(-1), 0))


def chord(x):
    return np.sqrt(1 - np.cos(x))


def leaky(x):
    return np.where(x > 0, x, x / 2)


def symlog(x):
    return np.sign(x) * np.log1p(abs(x))


def sigmoid(x):
    odds = np.exp(-abs(x))
    return np.where(x >= 0, 1 / (1 + odds), odds / (1 + odds))


def shrunk(x, threshold):
    return np.sign(x) * np.maximum(abs(x) - threshold, 0)


SEAMS = {
    "symlog": (symlog, [0, -0.0, 1, -3], [1, 1, 0.5, 0.25]),
    "its inverse after it": (lambda x: np.sign(y := symlog(x)) * np.expm1(abs(y)), [0, 1], [1, 1]),
    "two at one point": (lambda x: np.where(x >= 0, abs(x), symlog(x)) + symlog(2 * x), [0], [3]),
    "a seam after a shift": (lambda x: symlog(x) + symlog(x - f4([0, 1])), [0, 1], [2, 1.5]),
    "a signed modulus": (lambda x: np.sign(x) * abs(x), [0, -2], [1, 1]),
    "a signed root of a square": (lambda x: np.sign(x) * np.sqrt(x * x), [0, -2], [1, 1]),
    "a modulus by a sign": (lambda x: np.sign(x) * np.log1p(np.sign(x) * x), [0, -1], [1, 0.5]),
    "a modulus by where": (lambda x: np.sign(x) * np.where(x < 0, -x, x), [0, -1], [1, 1]),
    "one within a where": (lambda x: np.where(x >= 0, np.sign(x) * x, x), [0, -1], [1, 1]),
    "a signed square": (lambda x: np.sign(x) * abs(x) ** 2, [0, -2], [0, 4]),
    "with scales": (
        lambda x: f4([2, 3]) * np.sign(-x) * np.log1p(abs(x / 4)),
        [0, 0],
        [-0.5, -0.75],
    ),
    "a signed root": (lambda x: np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + x, [0, 3], [1.5, 1.25]),
    "a sign by where": (lambda x: np.where(x > 0, f4(1), -1) * np.log1p(abs(x)), [0], [1]),
    "a sign by masks": (lambda x: (x > 0) * abs(x) - (x < 0) * abs(x), [0], [1]),
    "a sigmoid": (sigmoid, [0, 200], [0.25, 0]),
    "an ELU": (lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))), [0, 1], [1, 1]),
    "a seam away from zero": (
        lambda x: np.where(x < 2, np.minimum(x, 2) ** 2, 4 * np.maximum(x, 2) - 4),
        [1, 2, 3],
        [2, 4, 4],
    ),
    "a soft threshold": (lambda x: shrunk(x, f4([0, 1, 1])), [0, 0, 1], [1, 0, 0.5]),
    "a discarded seam": (lambda x: symlog(x) * f4([0, 1]), [0, 0], [0, 1]),
    "a real kink": (lambda x: np.where(x > 0, f4(3), 1) * abs(x), [0], [0]),
    "a jump": (lambda x: np.sign(x) * (1 + abs(x)), [0], [0]),
    "a sign times its number": (lambda x: np.sign(x) * x, [0], [0]),
    "a signed norm": (lambda x: np.sign(x) * np.sqrt(1 - np.cos(x)), [0], [nan]),
    "a squared sign": (lambda x: np.sign(x) ** 2 * x, [0, -2], [1, 1]),
    "a norm that a comparison signs": (lambda x: np.where(x > 0, 1, -1) * chord(x), [0], [nan]),
    "one that where negates": (lambda x: np.where(x < 0, -chord(x), chord(x)), [0], [nan]),
    "one that a rounding signs": (lambda x: (2 * np.floor(x) + 1) * chord(x), [0], [nan]),
    "polar coordinates": (lambda x: np.cos(np.arctan2(*x)) * nonan.norm(x), [0, 0], [nan, nan]),
    "its sine": (lambda x: np.sin(np.arctan2(*x)) * nonan.norm(x), [0, 0], [nan, nan]),
    "a norm that a comparison weighs": (lambda x: (1 + (x > 0)) * nonan.norm(x), [0, 0], [0, 0]),
    "a normalised activation": (lambda x: leaky(x) / (nonan.norm(leaky(x)) + 0.25), [0], [2]),
    "an activation times its norm": (lambda x: leaky(x) * nonan.norm(leaky(x)), [0, 0], [0, 0]),
    "a norm that a comparison masks": (lambda x: (x > 0) * chord(x), [0], [0]),
    "one that is compared itself": (lambda x: np.where(chord(x) > 0, 1, 2) * chord(x), [0], [0]),
    "a periodic distance": (lambda x: np.exp(-(r := nonan.norm(x - np.rint(x)))) * r, [0], [0]),
    "equal bounds": (lambda x: np.clip(x, f4([0, 0, 1]), f4([0, 1, 1])), [0, 0, 1], [0, 0.5, 0]),
    "the sign of another node": (lambda x: np.sign(x - 1) * abs(1 - x), [1, 2], [nan, 1]),
}
RANGES = {
    "a huge norm": (written_norm, [3e30, -4e30], [0.6, -0.8]),
    "one whose squares vanish": (written_norm, [3e-30, -4e-30], [0.6, -0.8]),
    "one whose squares are subnormal": (written_norm, [3e-23, 4e-23], [0.6, 0.8]),
    "a root mean square": (lambda x: (x**2).mean() ** 0.5, [3e30, 4e30, 0, 0], [0.3, 0.4, 0, 0]),
    "squares one by one": (
        lambda x: np.sqrt(x[0] ** 2 + x[1] * x[1] + abs(x[2]) ** 2),
        [[2e30, 2e-30, 0], [-3e30, 3e-30, 0], [6e30, 6e-30, 0]],
        np.array([[2, 2, 0], [-3, 3, 0], [6, 6, 0]]) / 7,
    ),
    "a step after a huge norm": (
        lambda x: 1e30 * np.log(written_norm(x)),
        [3e30, 4e30],
        [0.12, 0.16],
    ),
    "a norm of roots": (lambda x: written_norm(np.sqrt(x)), [0, 4], [0.25, 0.25]),
    "a norm with an offset": (lambda x: x / np.sqrt(x * x + 1), [1e30, 0], [nan, 1]),
    "a norm by a power": (lambda x: np.power(x * x + 1, -0.5), [1e30, 0], [nan, 0]),
    "the logarithm of a square": (lambda x: np.log(x * x), [1e30, 4], [nan, 0.5]),
    "log1p of a square": (lambda x: np.log1p(x * x), [1e30, 1], [nan, 1]),
    "the root of a sum": (lambda x: np.sqrt(x.sum()), [3e38, 3e38], [nan, nan]),
    "a discarded overflow": (lambda x: np.where(x < 9, np.log(x * x), x), [1e30, 4], [1, 0.5]),
    "a divisor": (lambda x: 1e15 * x / (1 + x * x), [1e20, 0], [nan, 1e15]),
    "an exponential one": (lambda x: 1e30 / (1 + np.exp(x)), [90, 0], [nan, -2.5e29]),
    "a negligible quotient": (lambda x: x / (1 + np.exp(-x)), [-200, 0], [0, 0.5]),
    "a masked divisor": (lambda x: 1e9 / (x * x + f4([inf, 0])), [1, 1], [0, -2e9]),
    "a mask of infinities": (lambda x: 1 / np.sqrt(x * x + f4([inf, 0])), [1, 1], [0, -1]),
}
FIRST = {
    **SEAMS,
    **RANGES,
    "the square of a root": (lambda x: np.sqrt(x) ** 2, [0, 4, -1], [1, 1, nan]),
    "with other factors": (lambda x: -np.sqrt(x) * (3 * np.sqrt(x) / 2), [0], [-1.5]),
    "as powers": (lambda x: np.power(np.power(x, 0.5), 2), [0], [1]),
    "a flat step after": (lambda x: np.cos(np.sqrt(x)), [0], [nan]),
    "at the end of a domain": (lambda c: np.arccos(c) ** 2, [1], [nan]),
    "a flat step before": (lambda x: (x * x * x) ** (1 / 3), [0], [nan]),
    "the root of a modulus": (lambda x: np.sqrt(abs(x)), [0, 4], [nan, 0.25]),
    "a sign": (lambda x: 2 * np.sign(x) * np.sqrt(abs(x)), [0, 4], [nan, 0.5]),
    "no sum of squares": (lambda x: np.cos(np.sqrt(x * x + -1)), [1], [nan]),
    "a pole": (lambda x: np.exp(np.log(x)), [0, 1], [nan, 1]),
    "a mask after": (lambda x: (x > 1) * np.cos(np.sqrt(x)) * np.exp(np.sqrt(x)), [0], [0]),
    "a mask before": (lambda x: np.cos(np.sqrt(x * (x > 1))), [0, 1], [0, 0]),
    "a zero weight": (lambda x: nonan.weighted_mean(np.cos(np.sqrt(x)), x > 1), [0], [0]),
    "an index": (lambda x: (np.sqrt(x) ** 3)[[1]], [0, 4], [0, 3]),
    "a guard": (lambda x: nonan.div_no_nan(1, np.sqrt(x)), [0, 1], [0, -0.5]),
    "a maximum": (lambda x: np.cos(np.maximum(np.sqrt(x), 1)), [0], [0]),
    "an infinite offset": (lambda x: 1 / (np.sqrt(x) + f4([inf, 0])), [0, 1], [0, -0.5]),
    "a clipped root": (lambda d: np.sqrt(np.clip(d, 0, None)), [-1, 0, 4], [0, 0, 0.25]),
    "a clipped angle": (lambda c: np.arccos(np.clip(c, -1, 1)) ** 2, [-2, -1, 1], [0, 0, 0]),
    "a clipped logarithm": (lambda p: np.log(np.clip(p, 0, 2)), [0, 1], [0, 1]),
    "a Gram matrix": (gram_distances, [[1, 1], [4, 5]], [[-1.2, -1.6], [1.2, 1.6]]),
    "a function of a norm": (lambda x: np.cos(written_norm(x)), [0, 0], [0, 0]),
    "a chord": (lambda x: np.sqrt(1 - np.cos(x)), [0], [0]),
    "a modulus by powers": (lambda x: ((x * x) ** 0.25) ** 2, [0, 4], [0, 1]),
    "a norm of order 3": (lambda x: (abs(x) ** 3).sum() ** (1 / 3), [0, 0], [0, 0]),
    "a quadratic form": (
        lambda x: np.sqrt((x[:, None] * f4([[2, 1], [1, 2]]) * x).sum()),
        [0, 0],
        [0, 0],
    ),
    "a tiny norm": (np.linalg.norm, [3e-25, 4e-25], [0.6, 0.8]),
    "a cross-entropy": (lambda x: nonan.cross_entropy(f4([0, 1]), softmax(x)), [0, -105], [1, -1]),
    "xlogy": (lambda x: -nonan.xlogy(f4([0, 1]), softmax(x)), [0, -1e4], [1, -1]),
    "a picked logarithm": (lambda x: -np.log2(softmax(x)[[1]]) * np.log(f4(2)), [0, -200], [1, -1]),
    "an entropy": (lambda x: softmax(x) * np.log(softmax(x)), [0, 0, -200, -inf], [0, 0, 0, 0]),
    "a divergence": (
        lambda s: nonan.kl_div(softmax(f4([0, 1, -inf])), softmax(s)),
        [95, 0, -inf],
        [0.7310586, -0.7310586, 0],
    ),
    "a divergence from a vanishing teacher": (
        lambda s: nonan.rel_entr(softmax(s), softmax(f4([-200, 0]) + (s != s))) / 50,
        [0, 0],
        [1, -1],
    ),
    "softplus": (lambda x: np.log(1 + np.exp(x)), [95, inf, 0, -inf], [1, 1, 0.5, 0]),
    "softplus by log1p": (lambda x: np.log1p(np.exp(x)), [95, 0, -20], [1, 0.5, 2.0611537e-9]),
    "the log of a sigmoid": (lambda x: np.log(scipy.special.expit(x)), [-200, 0], [1, 0.5]),
    "an overflow in a matrix product": (lambda x: np.sqrt(x @ x), [3e19, 4e19], [nan, nan]),
    "one before a logarithm": (lambda x: np.log(x @ x), [3e19, 4e19], [nan, nan]),
    "an overflow": (lambda x: np.log(np.cosh(x)), [90, 0], [nan, 0]),
    "a discarded one": (lambda x: np.where(x < 9, np.log(np.cosh(x)), x), [90, 0], [1, 0]),
    "one before a root": (lambda x: np.sqrt(np.exp(x) + 3), [100, 0], [nan, 0.25]),
    "one in a divisor": (lambda x: np.log(1 / (1 + np.exp(-x))), [-90, 0], [nan, 0.5]),
    "an underflow": (lambda x: np.log((softmax(x) * f4([1, 0])).sum()), [-110, 0], [nan, nan]),
    "stop_gradient": (lambda x: x * nonan.stop_gradient(np.sqrt(x)), [0, 4], [0, 2]),
}


@pytest.mark.parametrize("case", FIRST)
def test_first_derivatives(case, host):
    function, x, expected = FIRST[case]
    assert_allclose(
        gradients_of(host, lambda x: function(x).sum(), f4(x))[0], expected, 1e-6, 1e-37
    )


@pytest.mark.parametrize("case", FIRST)
def test_first_derivatives_in_forward_mode(case):
    torch = pytest.importorskip("torch")
    function, x, expected = FIRST[case]
    found = torch.func.jacfwd(nonan.torch.fuse(lambda x: function(x).sum()))(torch.tensor(f4(x)))
    assert_allclose(found, expected, 1e-6, 1e-37)


def inverse_distances(x):
    points = x.reshape(2, 2)
    return np.where(np.eye(2) == 0, 1 / nonan.norm(points[:, None] - points), 0).sum()


TWICE, NANS = 2 * np.eye(2), np.full((2, 2), nan)
BLOCK = np.array([[0.00128, 0.02304], [0.02304, 0.01472]])
SECOND = {
    "a bound under a square": (lambda x: np.maximum(x * x, 0).sum(), [0, 2], TWICE),
    "one under a sum of squares": (lambda x: np.clip((x**2).sum(), 0, 9), [0, 0], TWICE),
    "a curve that ties with its bound": (
        lambda x: np.minimum(np.exp(x), 1).sum(),
        [0, -2],
        [[0.5, 0], [0, np.exp(-2)]],
    ),
    "a clipped probability that is saturated": (
        lambda x: -np.log(np.clip(1 / (1 + np.exp(-x)), 1e-7, 1)).sum(),
        [0, 50],
        [[0.25, 0], [0, 0]],
    ),
    "a rectified product of zeros": (
        lambda x: np.tanh(np.maximum(x[:1] @ x[1:], 0)),
        [0, 0],
        [[0, 0.5], [0.5, 0]],
    ),
    "a kernel of clipped distances": (
        lambda x: -np.maximum(x[:, None] ** 2 + x**2 - 2 * x[:, None] * x, 0).sum(),
        [1, 3],
        [[-4, 4], [4, -4]],
    ),
    "a logistic loss": (lambda x: (np.logaddexp(0, x) - x).sum(), [0, 0], TWICE / 8),
    "Huber's loss": (
        lambda x: np.where(abs(x) <= 1, x * x / 2, abs(x) - 0.5).sum(),
        [0, 2],
        [[1, 0], [0, 0]],
    ),
    "an even power": (lambda x: (x**4).sum(), [0, 1], [[0, 0], [0, 12]]),
    "a line that crosses its bound": (
        lambda x: (np.maximum(x, 0) ** 2).sum(),
        [0, 2],
        [[0.5, 0], [0, 2]],
    ),
    "a tie with itself": (
        lambda x: np.minimum(np.exp(x), np.clip(np.exp(x), 0.8, 1.2)).sum(),
        [0, 0],
        np.eye(2),
    ),
    "a clipped root of a curve": (
        lambda x: np.sqrt(np.maximum(x * x - 1, 0)).sum(),
        [1, 0],
        0 * TWICE,
    ),
    "a seam": (
        lambda x: np.where(x > 0, np.maximum(x, 0) ** 2, np.minimum(x, 0) ** 2).sum(),
        [0, 2],
        [[nan, 0], [0, 2]],
    ),
    "symlog": (lambda x: symlog(x).sum(), [0, 1], [[nan, 0], [0, -0.25]]),
    "a written-out norm": (written_norm, [3, 4], np.array([[16, -12], [-12, 9]]) / 125),
    "one of two squares": (
        lambda x: np.sqrt(x[0] ** 2 + x[1] ** 2),
        [3, 4],
        np.array([[16, -12], [-12, 9]]) / 125,
    ),
    "a squared modulus": (lambda x: (abs(x) ** 2).sum(), [0, 0], TWICE),
    "a squared complex modulus": (lambda x: abs(nonan.complex_from_parts(*x)) ** 2, [0, 0], TWICE),
    "a squared norm": (lambda x: written_norm(x) ** 2, [0, 0], TWICE),
    "a Gaussian": (lambda x: -4 * np.exp(-((nonan.norm(x) / 2) ** 2)), [0, 0], TWICE),
    "a squared deviation": (
        lambda x: nonan.weighted_std(x) ** 2,
        [3, 3],
        [[0.5, -0.5], [-0.5, 0.5]],
    ),
    "a function of a norm": (lambda x: np.cos(written_norm(x)), [0, 0], NANS),
    "a norm itself": (nonan.norm, [0, 0], NANS),
    "a function of a modulus": (
        lambda x: np.cos(abs(x)).sum(),
        [0, 2],
        [[nan, 0], [0, -np.cos(2)]],
    ),
    "the modulus of a square": (lambda x: abs(x * x).sum(), [0, 2], [[nan, 0], [0, 2]]),
    "a pole before logaddexp": (
        lambda x: np.logaddexp(np.log(x), 0).sum(),
        [0, 1],
        [[nan, 0], [0, -0.25]],
    ),
    "a sum of moduli": (lambda x: abs(x).sum(), [0, 2], 0 * TWICE),
    "masked self-distances": (inverse_distances, [0, 0, 3, 4], np.kron([[1, -1], [-1, 1]], BLOCK)),
    "softplus": (lambda x: np.log(1 + np.exp(x)).sum(), [0, 800], [[0.25, 0], [0, 0]]),
    "the logarithm of a softmax": (lambda x: -np.log(softmax(x))[1], [0, -800], 0 * TWICE),
}


@pytest.mark.parametrize("case", SECOND)
def test_second_derivatives(case, host):
    body, x, expected = SECOND[case]
    assert_allclose(hessian(host, body, np.array(x, float)), expected, 1e-12, 1e-15)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("case", SECOND)
def test_second_derivatives_in_every_mode(case):
    body, x, expected = SECOND[case]
    for found in in_every_mode(body, x)[1]:
        assert_allclose(found, expected, 1e-12, 1e-15)


def test_the_values_and_the_branches_stay_those_of_the_body():
    value, slope = nonan.value_and_grad(lambda x: np.log(1 + np.exp(x)))(f4(95))
    assert (value, slope) == (inf, 1)

    def body(x):
        square = np.sqrt(x) ** 2
        return np.where(square > 2, 3 * square, square)

    assert body(2.0) > 6
    assert nonan.value_and_grad(body)(2.0) == (body(2.0), 3)


def test_a_seam_has_its_mixed_derivative_in_either_order():
    def body(x, a):
        return np.sign(x) * np.log1p(a * abs(x))

    assert nonan.grad(body, (0, 1))(0.0, 3.0) == (3, 0)
    assert nonan.grad(nonan.grad(body, 0), 1)(0.0, 3.0) == 1
    assert nonan.grad(nonan.grad(body, 1), 0)(0.0, 3.0) == 1


def test_seams_and_norms_in_float16(host):
    x = np.float16([0, 300, 400])
    (found,) = gradients_of(host, lambda x: symlog(x)[0] + written_norm(x), x)
    assert_array_equal(found, np.float16([1, 0.6, 0.8]))


#: Each has a divisor beyond the range of float16.
OVERFLOWING = {
    "a sum": lambda x: x / (x * x).sum(-1)[..., None],
    "a bounded one": lambda x: x / np.maximum((x * x).sum(), 1e-3),
    "a guarded one": lambda x: x / np.where((s := (x * x).sum()) > 0, s, 1),
    "a squared norm": lambda x: x / nonan.norm(x) ** 2,
    "a statistic": lambda x: x / (nonan.weighted_var(x) + 1e-3),
    "a constant": lambda x: x / nonan.stop_gradient((x * x).sum()),
    "a wider one": lambda x: x / ((x * x).astype(f4).sum() + 1e-6),
    "a reciprocal": lambda x: x * np.reciprocal((x * x).sum()),
    "a power": lambda x: x * ((x * x).mean() + 1e-3) ** -0.5,
    "a root": lambda x: x / np.sqrt((x * x).mean() + 1e-3),
    "an exponential": lambda x: x / (1 + np.exp(x / 8)),
}


@pytest.mark.parametrize("case", OVERFLOWING)
def test_a_divisor_that_overflows_in_float16_keeps_its_slope(case, host):
    def body(x):
        return OVERFLOWING[case](x)[0] * 1024

    x = np.array([100.0, -200, 500])
    assert_allclose(gradients_of(host, body, np.float16(x))[0], nonan.grad(body)(x), 1e-2)


def test_a_float16_quotient_of_two_overflows_has_no_slope(host):
    def body(x):
        return (x * nonan.norm(x) / (1 + nonan.norm(x) ** 2))[0]

    assert np.isnan(gradients_of(host, body, np.float16([400, 300]))[0]).all()


def test_seams_and_norms_under_vmap_and_for_many_lengths():
    torch = pytest.importorskip("torch")

    def body(x):
        return symlog(x).sum() + np.sqrt((x * x).mean())

    for length in 25, 36, 49:
        x = np.eye(2, length, dtype="f4") * f4(1e30)
        expected = np.where(x == 0, 1, length**-0.5)
        assert_allclose(nonan.grad(body)(x[0]), expected[0], 1e-6)
        found = torch.vmap(torch.func.grad(nonan.torch.fuse(body)))(torch.tensor(x))
        assert_allclose(found, expected, 1e-6)


def steps_of(function):
    plan = nonan.fuse(nonan.grad(lambda x: function(x).sum())).explain(np.ones(5))
    return plan.partition("stages on")[2].count(" = ")


def test_the_first_derivative_at_a_tie_computes_no_taint():
    def tied(x):
        return np.maximum(np.sin(x), 0)

    # These are the steps of the sine and its slope.
    assert steps_of(tied) <= steps_of(lambda x: np.maximum(x, 0)) + 3


def test_a_chain_of_seams_has_a_gradient_of_linear_size():
    def chain(count):
        return lambda x: reduce(lambda x, _: symlog(x), range(count), x)

    assert steps_of(chain(8)) <= 2.2 * steps_of(chain(4))
    assert nonan.grad(chain(8))(0.0) == 1


def test_a_tie_shares_a_finite_slope():
    slopes = nonan.grad(lambda x: np.sqrt(np.maximum(x, 4)).sum())(np.array([4.0, 3, 16]))
    assert_array_equal(slopes, [0.125, 0, 0.125])


def test_stop_gradient_leaves_arrays_as_they_are_and_names_the_way_for_tensors():
    torch, x = pytest.importorskip("torch"), np.ones(2)
    assert nonan.stop_gradient({"x": x})["x"] is x
    weight = torch.tensor([3.0], requires_grad=True)
    with pytest.raises(TypeError, match=r"nonan\.torch\.stop_gradient"):
        nonan.stop_gradient(weight)
    (nonan.torch.stop_gradient(weight) * weight).backward()
    nonan.torch.fuse(lambda x: x * nonan.stop_gradient(weight) * weight)(torch.ones(1)).backward()
    assert weight.grad == 6


@pytest.mark.parametrize("norm", [nonan.norm, written_norm])
def test_the_first_derivative_of_a_norm_computes_no_taint(norm):
    stages = nonan.fuse(nonan.grad(norm)).explain(np.ones(5)).partition("stages on")[2]
    assert "store" in stages and "nan" not in stages
