"""The derivative of each op: at ordinary points, where a guard fires, and at the range's ends."""

import math

import ml_dtypes
import mpmath
import nonan
import numpy as np
import pytest
import scipy.special
from grad.support import (
    CPU_HOSTS,
    check_everywhere,
    check_two_orders,
    gradients_of,
    on_numpy,
    to_scalar,
    uniform,
)
from nonan._autodiff.rules import RULES
from nonan._ir.dtypes import is_inexact
from nonan._ir.ops import TABLE, ComplexOperands, Kind, Terms
from nonan._stats import STATISTICS
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from verify.gpu_functions import ufunc_of

NUMPYS = (Kind.FUNCTION, Kind.PLAIN, Kind.COMPARISON, Kind.COUNTERPART)
NUMPYS_OTHERS = ("fabs", "hypot", "logaddexp")
# Why each other op that can give a floating result has no rule.
WITHOUT_RULES = {
    "its derivative is not an op": ("digamma",),
    "only a rewrite makes it, after the derivative is taken": ("times_log", "times_log1p"),
    "it is a step of a statistic, whose rule is for the whole": (
        *("exponent", "ldexp", "wide_product", "product_error", "skip_nan"),
        "excess",
        *("weighted_square", "residual", "sum_of_products", "mean_of_products", "moments"),
    ),
    "it has no operands": ("input", "scalar"),
}
EXCUSED = {name for names in WITHOUT_RULES.values() for name in names}


def function_of(op):
    return op.ufunc or ufunc_of(op)


def gives_floats(op):
    if op.kind in NUMPYS:
        try:
            return is_inexact(function_of(op)(*np.ones((op.arity, 0))).dtype)
        except TypeError:
            return False
    return not (op.reduction and op.reduction.terms is Terms.TRUTHS)


def test_each_floating_op_has_a_rule_or_a_reason():
    names = {op.name for op in TABLE.values() if gives_floats(op)}
    assert names - RULES.keys() == EXCUSED
    assert RULES.keys() - names == {"add_at", "gather", "scatter_add", "matmul", *NUMPYS_OTHERS}
    assert all(len(it.rules()) == len(it.operand_names) for it in STATISTICS.values())


ELEMENT_WISE = [op for op in TABLE.values() if op.kind in NUMPYS and op.name in RULES]
REAL_ONLY = ("floor_divide", "remainder", "fmod", "floor", "ceil", "trunc", "arctan2", "sign")
REAL_ONLY += ("gammaln", "expit", "rint")


@pytest.mark.sweep(5)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("op", ELEMENT_WISE, ids=str)
def test_an_op_at_ordinary_points(op, dtype):
    is_real = op.name in REAL_ONLY or (op.ufunc and op.complex is ComplexOperands.REFUSED)
    rng, low = np.random.default_rng(op.id), 1.2 if op.name == "arccosh" else 0.1
    # A function of real numbers gets a second draw.
    dtype, low = ("float64", low + 0.05) if is_real and dtype != "float64" else (dtype, low)
    arrays = [uniform(rng, it, dtype, low, low + 0.8) for it in [(2, 3), (3,), (2, 1)][: op.arity]]
    if op.name == "gammaln":
        check_everywhere(to_scalar(function_of(op)), arrays)
        with pytest.raises(TypeError, match="no derivative for digamma"):
            nonan.grad(nonan.grad(function_of(op)))(1.0)
    else:
        check_two_orders(function_of(op), *arrays)


@pytest.mark.parametrize("name", NUMPYS_OTHERS)
def test_numpys_other_ufuncs(name):
    ufunc, x = getattr(np, name), np.array([0.3, -1.5, 2])
    check_two_orders(ufunc, *[x, x[::-1, None]][: ufunc.nin])


@pytest.mark.sweep(4)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, z: x * z,
        lambda x, z: z / x + x / z,
        lambda x, z: np.where(x > 1, z, x) * x,
        lambda x, z: np.angle(z) * z.conj() + z.imag * z.real,
        lambda x, z: (-x) ** 3 + x**-2 + x**0.5 + 2**x + x**0 + z**2,
        lambda x, z: np.clip(x, 0.8, 1.2) * abs(1 - x),
        lambda x, z: x.astype(complex) * z + x.astype(int) * x,
        lambda x, z: x.max(0) * x.min() + z.mean(1, keepdims=True) * z.sum(0) + x.sum(()),
    ],
)
def test_mixtures_of_real_and_complex(function):
    rng = np.random.default_rng(0)
    check_two_orders(function, uniform(rng, (2, 3)), uniform(rng, (2, 3), complex))


POINTS = [(0, 0), (0, 2), (3, 0), (nan, 0)]
GUARDED_QUOTIENT = [(0, 0), (0.5, 0), (0, 0), (0, 0)]
CONTRACT = {
    "mul_no_nan": [(0, 0), (2, 0), (0, 3), (0, 0)],
    "div_no_nan": GUARDED_QUOTIENT,
    "div_or": GUARDED_QUOTIENT,
    "xdivy": [(0, 0), (0.5, 0), (inf, -inf), (inf, nan)],
    "xlogy": [(0, 0), (math.log(2), 0), (-inf, inf), (-inf, nan)],
    "xlog1py": [(0, 0), (math.log(3), 0), (0, 3), (0, nan)],
    "rel_entr": [(0, 0), (0, 0), (inf, -inf), (nan, nan)],
    "kl_div": [(0, 1), (0, 1), (inf, -inf), (nan, nan)],
}


@pytest.mark.parametrize("name", CONTRACT)
def test_where_a_guard_fires(name, host):
    def body(x, y):
        return getattr(nonan, name)(x, y, *[7] * (name == "div_or")).sum()

    gradients = gradients_of(host, body, *np.array(POINTS, "float32").T)
    assert_allclose(np.transpose(gradients), CONTRACT[name], 1e-6)


CASES = {
    "a branch not taken": (
        lambda x: np.where(x > 0, np.sqrt(x), 0),
        [-1, 0, nan, 4],
        [0, 0, 0, 0.25],
    ),
    "an entropy": (lambda p: nonan.xlogy(p, p) - nonan.entr(p), [0, 1], [0, 2]),
    "outside the domain": (
        lambda p: nonan.entr(p) + nonan.kl_div(p, 1) + nonan.rel_entr(1, p),
        [-1],
        [0],
    ),
    "the norm of zeros": (lambda x: np.sqrt((x**2).sum()), [0, 0], [0, 0]),
    "a root": (np.sqrt, [0, -0.0, -1], [inf, inf, nan]),
    "the square of a root": (lambda x: np.sqrt(x) ** 2, [0, 4], [1, 1]),
    "a reciprocal": (nonan.reciprocal_no_nan, [0, 2, inf], [0, -0.25, 0]),
    "a fill": (lambda x: nonan.div_or(1, np.floor(x), 3 * x), [0.5, 2], [3, 0]),
    "a size": (abs, [0, -2, nan], [0, -1, nan]),
    "a modulus": (lambda x: nonan.complex_abs(nonan.complex_from_parts(x, x)), [0], [0]),
    "ties of two": (lambda x: np.maximum(x, 1) + 4 * np.minimum(1, x), [0, 1, 2], [4, 2.5, 1]),
    "ties of many": (
        lambda x: x.max() - x.min(),
        [3, 3, 1, 3, 2, 3],
        [0.25, 0.25, -1, 0.25, 0, 0.25],
    ),
    "steps": (lambda x: np.floor(x) + np.sign(x) + x // 2 + (x > 0), [1.5, nan], [0, 0]),
    "powers of zero": (lambda x: x**0 + x**1 + x**3 + 0 ** (x + 1), [0], [1]),
    "flat curves": (lambda x: np.tanh(x) + np.arctan(x) + np.arcsinh(x), [inf, -inf], [0, 0]),
    "a product with infinity": (lambda x: np.exp(-x * inf), [1], [0]),
}


@pytest.mark.parametrize("case", CASES)
def test_special_points(case, host):
    function, x, expected = CASES[case]
    (gradient,) = gradients_of(host, lambda x: function(x).sum(), np.array(x, "float32"))
    assert_array_equal(gradient, expected)


@pytest.mark.parametrize("host", CPU_HOSTS.values(), ids=CPU_HOSTS)
def test_special_points_of_numpys_other_ufuncs(host):
    for function, x, expected in [
        (lambda x: np.hypot(x, 0), [0, -3e38, 2e-38], [0, -1, 1]),
        (lambda x: np.logaddexp(0, x), [-inf, -200, 0, 200, inf], [0, 0, 0.5, 1, 1]),
        (lambda x: np.logaddexp(x, x), [-inf, 1e30, inf], [0, 1, 1]),
    ]:
        (gradient,) = gradients_of(host, lambda x, f=function: f(x).sum(), np.float32(x))
        assert_allclose(gradient, expected, 2e-7)


@pytest.mark.parametrize("divide", [np.divide, nonan.div_no_nan, nonan.xdivy, nonan.complex_div])
def test_no_square_of_a_divisor_leaves_the_range(divide, host):
    x, y = np.array([[1e30, 1e-30, 1e20], [1e25, 1e-25, 1e-10]], "float32")
    scale = np.array([1, 1, 1e-30], "float32")
    gradients = gradients_of(host, lambda x, y, s: (divide(x, y).real * s).sum(), x, y, scale)
    if divide is not nonan.complex_div or host is on_numpy:
        assert_allclose(gradients[:2], [[1e-25, 1e25, 1e-20], [-1e-20, -1e20, -1e10]], 1e-6)
    assert not np.isnan(gradients).any()


def test_the_slope_of_a_divergence_over_the_whole_range(host):
    sizes = np.float32([0, -1, 2e-38, 1e-20, 0.3, 0.3001, 1e20, 3e38, inf, nan])
    x, y = np.meshgrid(sizes, sizes)
    expected = np.where((x <= 0) | (y < 0), 0, np.log(x.astype(float) / y))
    gradients = gradients_of(host, lambda x, y: nonan.kl_div(x, y).sum(), x, y, argnums=(0,))
    assert_allclose(gradients[0], expected, 3e-7, 2e-7)


HARD = [
    (np.tanh, lambda x: mpmath.sech(x) ** 2, [20, -300]),
    (scipy.special.expit, lambda x: mpmath.exp(-x) / (1 + mpmath.exp(-x)) ** 2, [50, -700]),
    (
        nonan.grad(lambda x: np.logaddexp(x, 0).sum()),
        lambda x: mpmath.sech(x / 2) ** 2 / 4,
        [-400, 0, 400],
    ),
    (np.expm1, mpmath.exp, [-50]),
    (np.arctan, lambda x: 1 / (1 + x * x), [1e155]),
    (np.arcsinh, lambda x: 1 / mpmath.sqrt(1 + x * x), [1e300]),
    (np.arccosh, lambda x: 1 / mpmath.sqrt(x * x - 1), [1e300, 1 + 2**-40]),
    (np.arcsin, lambda x: 1 / mpmath.sqrt(1 - x * x), [1 - 2**-40]),
    (np.arctanh, lambda x: 1 / (1 - x * x), [1 - 2**-40]),
    (lambda x: np.arctan2(x, 1e200), lambda x: 1e200 / (mpmath.mpf(1e200) ** 2 + x * x), [1e200]),
    (lambda x: nonan.rel_entr(x, 1e-300), lambda x: mpmath.log(x / 1e-300) + 1, [1e300, 2e-300]),
    (lambda x: nonan.kl_div(x, 0.3), lambda x: mpmath.log(x / 0.3), [0.3 + 1e-15, 5e-324]),
    (lambda x: nonan.kl_div(0.3, x), lambda x: 1 - 0.3 / x, [0.3 + 1e-15]),
]


@pytest.mark.parametrize(("function", "derivative", "points"), HARD)
def test_where_the_textbook_formula_cancels_or_overflows(function, derivative, points):
    with mpmath.workprec(2200):
        expected = [float(derivative(mpmath.mpf(it))) for it in points]
    assert_allclose(
        nonan.grad(lambda x: function(x).sum())(np.array(points, float)), expected, 1e-12
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_16_bit_gradient_is_rounded_once(dtype, host):
    """The count overflows float16, and a 16-bit running sum would stall."""
    x, scale = np.full(2**17, 64, dtype), np.array(4, dtype)
    gradients = gradients_of(host, lambda x, scale: (x * scale).mean(), x, scale)
    assert_array_equal(gradients[0].astype(float), 2**-15)
    assert gradients[1] == 64


@pytest.mark.parametrize(
    "function",
    [np.exp, scipy.special.expit, lambda x: 2**x, lambda x: 1e-4 / x**3],
)
def test_so_is_that_of_a_value_which_underflows(function, host):
    def body(x):
        return function(x).astype("float32").sum() * 1e6

    x = np.float16([-20, -16])
    assert_allclose(gradients_of(host, body, x)[0], nonan.grad(body)(x.astype(float)), 2e-3)


@pytest.mark.parametrize("host", ["numpy", "gpu", "torch"], indirect=True)
def test_the_direction_of_a_complex_number_at_the_ends_of_the_range(host):
    z = np.complex64(3 - 4j) * np.float32([8e37, 2**-149])
    assert_allclose(gradients_of(host, lambda z: abs(z).sum(), z)[0], 0.6 - 0.8j, 1e-6)


def test_a_broadcast_operand_gets_a_wide_sum():
    x = np.array([2**25, *[1] * 300_000, -(2**25)], "float32")
    assert nonan.grad(lambda scale: (x * scale).sum())(np.float32(2)) == 300_000


@pytest.mark.parametrize("name", ["digamma", "cbrt", "erf"])
def test_an_op_with_no_rule_is_named_only_if_a_gradient_passes(name):
    x, function = np.array([1.5, 2.5]), getattr(np, name, None) or getattr(scipy.special, name)
    shown = "another library's erf" if name == "erf" else name
    with pytest.raises(TypeError, match=f"no derivative for {shown}"):
        nonan.grad(lambda x: function(x).sum())(x)
    assert_array_equal(nonan.grad(lambda x, y: (x * function(y)).sum())(x, x), function(x))
    assert_array_equal(nonan.grad(lambda x: (x * (function(x) > 0.5)).sum())(x), function(x) > 0.5)
    assert_array_equal(nonan.grad(lambda x: (x + np.floor(function(x))).sum())(x), 1)


@pytest.mark.parametrize("name", ["euclidean", "hypot", "norm"])
def test_a_namesake_of_a_norm_is_not_rewritten_as_one(name):
    numba = pytest.importorskip("numba")

    def distance(x, y):
        return abs(x - y)

    distance.__name__ = name
    ufunc = numba.vectorize(distance)
    with pytest.raises(TypeError, match=f"no derivative for another library's {name}"):
        nonan.grad(lambda x: (ufunc(x, 3 * x) ** 2).sum())(np.array([1.0, 2.0]))


def test_a_namesake_and_a_complex_sign_have_no_rule():
    numba = pytest.importorskip("numba")

    @numba.vectorize
    def exp(x):
        return x

    with pytest.raises(TypeError, match="no derivative for another library's exp"):
        nonan.grad(exp)(1.0)
    with pytest.raises(TypeError, match="sign of a complex"):
        nonan.grad(lambda z: np.sign(z).real)(1 + 1j)


@pytest.mark.parametrize(
    "function",
    [
        *(nonan.xlogy, nonan.rel_entr, nonan.kl_div, nonan.cross_entropy),
        *(lambda x, y, it=it: x * it(y) for it in (np.log, np.log2, np.log10)),
    ],
)
def test_a_logarithm_rises_from_either_zero(host, function):
    x, y = np.float32([3, 3]), np.float32([0, -0.0])
    for at_zero, at_negative_zero in gradients_of(host, lambda x, y: function(x, y).sum(), x, y):
        assert np.isinf(at_zero)
        assert at_negative_zero == at_zero


def test_kl_div_has_no_slope_where_it_is_nan_beside_infinity(host):
    x, y = np.float32([np.nan, np.inf, 2]), np.full(3, np.inf, "float32")
    _, of_y = gradients_of(host, lambda x, y: nonan.kl_div(x, y).sum(), x, y)
    np.testing.assert_array_equal(of_y, [np.nan, np.nan, 1])


@pytest.mark.parametrize(
    ("x", "y", "rtol"),
    [
        *((x, 0.3, 5e-7) for x in (1e-9, 0.1499, 0.3, 0.3001, 1e9)),
        # XLA flushes these differences to zero, which leaves the plain formula.
        *((x, y, 2e-6) for x, y in [(2e-38, 3e-38), (1e-37, 1.1e-37), (5e-38, 4e-38)]),
    ],
)
def test_kl_divs_slope_and_curvature_do_not_cancel(host, x, y, rtol):
    x, y = np.float32([x, y])
    (slope,) = gradients_of(host, nonan.kl_div, x, y, argnums=(1,))
    (curvature,) = gradients_of(host, nonan.grad(nonan.kl_div, 1), x, y, argnums=(1,))
    exact = [1 - float(x) / float(y), float(x) / float(y) ** 2]
    np.testing.assert_allclose([slope, curvature], exact, rtol=rtol)


@pytest.mark.parametrize("function", [nonan.rel_entr, nonan.kl_div])
def test_a_divergences_mixed_derivative_at_zero_is_the_unguarded_one_if_finite(host, function):
    x, y = np.zeros(5, "float32"), np.float32([2, 0, np.nan, np.inf, -2])
    slope = nonan.grad(lambda x, y: function(x, y).sum(), 1)
    (mixed,) = gradients_of(host, lambda x, y: slope(x, y).sum(), x, y, argnums=(0,))
    np.testing.assert_array_equal(mixed, [-0.5, 0, 0, 0, 0])
