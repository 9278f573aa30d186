"""NumPy's and SciPy's own ufuncs on GPU arrays: against NumPy where exact, and else MPFR."""

import operator

import nonan
import numpy as np
import pytest
import scipy.special
from gpu.complex_reference import COMPLEX_FUNCTIONS
from gpu.support import ALL_DTYPES, THOROUGH, hard_values, on_gpu
from nonan._ir.ops import TABLE, Accuracy, ComplexOperands
from nonan.gpu import asarray
from nonan.testing import assert_same_bits
from ops_table import BFLOAT16, COMPLEX, INTEGER, REAL
from processes import run_python

from verify.gpu_functions import COUNTERPARTS, INEXACT, judge, sampled, special_values, ufunc_of

pytestmark = pytest.mark.usefixtures("gpu")

SAMPLES = 40_000 if THOROUGH else 1000


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def assert_within_bound(op, arrays, got):
    assert got.dtype == ufunc_of(op)(*arrays).dtype
    found = judge(op, [it.astype(got.dtype) for it in arrays], got)
    assert not found.wrong, (op, found)


@pytest.mark.sweep(4)
@pytest.mark.parametrize("dtype", REAL, ids=str)
@pytest.mark.parametrize("op", INEXACT, ids=str)
def test_a_function_is_within_its_bound(op, dtype):
    arrays = sampled(op, dtype, SAMPLES)
    assert_within_bound(op, arrays, on_gpu(ufunc_of(op), *arrays))


@pytest.mark.parametrize(("name", "steps"), [("exp", 2), ("gammaln", 3), ("floor", 1)])
def test_the_judge_finds_a_result_that_is_just_outside_its_bound(name, steps):
    op, x = TABLE[name], np.float32([0.3, 2.5, 40])
    got = on_gpu(ufunc_of(op), x)
    assert judge(op, [x], (got.view("i4") + steps).view("f4")).wrong == len(x)


def exact_ufuncs(dtype):
    """Those whose loop for `dtype` is exact."""
    for op in COUNTERPARTS:
        ufunc = ufunc_of(op)
        # `test_complex.py` has the complex arithmetic, which is more exact than NumPy's.
        is_refused = op.complex is not ComplexOperands.DEFINED or ufunc in COMPLEX_FUNCTIONS
        if dtype.kind == "c" and is_refused:
            continue
        try:
            result = ufunc(*[np.ones(1, dtype)] * op.arity)
        except TypeError:
            continue
        if op.accuracy is Accuracy.EXACT or result.dtype.kind in "iu":
            yield ufunc


def exact_operands(dtype):
    x, y = hard_values(dtype, 300)
    if dtype in REAL:
        more = sampled(TABLE["floor_divide"], dtype, 4 * SAMPLES)
    elif dtype in INTEGER:
        limits = np.iinfo(dtype)
        counts = np.array([*range(-3, 9), 15, 16, 17, 31, 32, 33, 63, 64, 65]).astype(dtype)
        edges = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max], dtype)
        raw = np.frombuffer(np.random.default_rng(0).bytes(40 * dtype.itemsize), dtype)
        # Shifted, so that quotients have every length.
        values = np.concatenate([counts, edges, raw, raw >> (raw % limits.bits)])
        more = [it.ravel() for it in np.meshgrid(values, values)]
    else:
        more = x, y[::-1]
    return np.concatenate([x, more[0]]), np.concatenate([y, more[1]])


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_the_exact_ops_have_numpys_bits(dtype):
    x, y = exact_operands(dtype)
    ufuncs = list(exact_ufuncs(dtype))

    def formula(x, y):
        # NumPy refuses a negative exponent, and its reciprocal of 0 depends on the machine.
        special = {}
        if dtype.kind in "biu":
            special = {np.power: (x, np.maximum(y, False)), np.reciprocal: (x | (x == 0),)}
        return [ufunc(*special.get(ufunc, (x, y)[: ufunc.nin])) for ufunc in ufuncs]

    results = nonan.fuse(formula)(asarray(x), asarray(y))
    for ufunc, got, expected in zip(ufuncs, results, formula(x, y), strict=True):
        try:
            assert_same_bits(got.numpy(), expected)
        except AssertionError as error:
            error.add_note(ufunc.__name__)
            raise


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, n: x // 0.1,
        lambda x, n: 7 % x,
        lambda x, n: divmod(x, n)[0] - divmod(5, n)[1],
        lambda x, n: (n << 3 ^ n >> 1) ** 3,
        lambda x, n: 2 ** abs(n),
        lambda x, n: +(x**2) + x**-1 + x**0.5,
        lambda x, n: np.logical_xor(x, n),
        lambda x, n: np.floor(n),
    ],
)
def test_operators_read_as_on_the_host(formula):
    x, n = np.float32([1, -0.0, 2.5, -np.inf, 9]), np.int16([3, 0, -2, 7, -8])
    for function in formula, nonan.fuse(formula):
        assert_same_bits(on_gpu(function, x, n), formula(x, n))


def test_operators_write_in_place():
    host = np.int32([7, -8, 9])
    x = alias = asarray(host)
    for write in operator.ipow, operator.ilshift, operator.ifloordiv, operator.ixor, operator.imod:
        x, host = write(x, 3), write(host, 3)
        assert_same_bits(alias.numpy(), host)


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint64"])
def test_integers_are_promoted_as_on_the_host(dtype):
    x = np.arange(1, 9, dtype=dtype)
    for op in TABLE["exp"], TABLE["expit"]:
        assert_within_bound(op, [x], on_gpu(ufunc_of(op), x))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_the_exponent_zero_gives_ones(dtype):
    x = np.array([0, -2, np.inf, np.nan], dtype)
    assert_same_bits(on_gpu(lambda x: x**0, x), np.ones_like(x))


def test_a_negative_scalar_exponent_of_integers_raises():
    for formula in (lambda n: n**-1), nonan.fuse(lambda n: n**-1):
        with pytest.raises(ValueError, match="negative integer powers"):
            formula(asarray([2, 3]))


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_an_array_of_negative_exponents_truncates_the_power(dtype):
    x, y = np.array([[3, -3, 1, -1, -1, 0, 3], [-2, -1, -5, -3, -128, -1, 2]], dtype)
    assert on_gpu(np.power, x, y).tolist() == [0, 0, 1, -1, 1, 0, 9]


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_angle_is_arctan2_of_the_parts(dtype):
    re, im = sampled(TABLE["arctan2"], np.finfo(dtype).dtype, 200)
    z = nonan.complex_from_parts(re, im)
    for function in np.angle, nonan.fuse(np.angle):
        assert_within_bound(TABLE["arctan2"], [im, re], on_gpu(function, z))
    assert on_gpu(lambda z: np.angle(z, deg=True), np.array([-1, 1j], dtype)).tolist() == [180, 90]


def test_a_fused_step_has_the_bits_of_the_eager_one():
    def formula(x):
        return np.tanh(np.exp(-x) ** x) + scipy.special.gammaln(np.cos(x) + 2)

    x = special_values(np.dtype("float32"))
    assert_same_bits(on_gpu(nonan.fuse(formula), x), on_gpu(formula, x))


@pytest.mark.parametrize("dtype", [np.dtype("float64"), BFLOAT16], ids=str)
def test_the_longest_remainders_inside_a_sum(dtype):
    """llvmpipe silently stops a thread's loops after 65,535 iterations."""
    x, y = special_values(dtype)[[14, 10]]

    def formula(x, y):
        return sum(np.fmod(x, y * k) != 0 for k in range(3, 60, 2)).sum()

    arrays = np.full(4096, x), np.full(4096, y)
    assert on_gpu(nonan.fuse(formula), *arrays) == formula(*arrays) > 0


def test_scipy_is_not_imported():
    code = "import sys, numpy, nonan.gpu; numpy.exp(nonan.gpu.asarray([1.0])); print(*sys.modules)"
    assert "scipy" not in run_python(code).split()
