"""The plain ops on GPU arrays give NumPy's bits, or those of the nonan function they stand for."""

import operator
import warnings

import nonan
import numpy as np
import pytest
from gpu.support import ALL_DTYPES, Builder, hard_values, on_gpu
from nonan._ir.ops import TABLE, ComplexOperands, Kind
from nonan._ir.program import Output
from nonan._ir.promotion import resolve
from nonan.gpu import asarray
from nonan.gpu._array import run
from nonan.testing import assert_same_bits
from ops_table import COMPLEX, FLOATING, OPS, assert_meets_contract

pytestmark = pytest.mark.usefixtures("gpu")

COMPARISONS = {op.name for op in TABLE.values() if op.kind is Kind.COMPARISON}
PLAIN_UFUNCS = COMPARISONS | {op.name for op in TABLE.values() if op.kind is Kind.PLAIN}
REAL_ONLY = {op.name for op in TABLE.values() if op.complex is not ComplexOperands.DEFINED}


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        yield


def has_numpys_bits(name, dtype):
    if name in ("log", "log1p"):
        return False
    if dtype.kind == "c" and name in REAL_ONLY | {"multiply", "divide", "absolute", "sqrt"}:
        return False
    try:
        resolve(TABLE[name], (dtype,) * getattr(np, name).nin)
    except TypeError:
        return False
    return True


def numpy_result(name, x, y):
    ufunc = getattr(np, name)
    result = ufunc(*(x, y)[: ufunc.nin])
    if name in ("minimum", "maximum") and result.dtype in FLOATING:
        x_wins = np.signbit(x) == (name == "minimum")
        return np.where((x == 0) & (y == 0), np.where(x_wins, x, y), result)
    return result


@pytest.mark.sweep(2)
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_ops_have_numpys_bits(dtype, both_ways):
    x, y = hard_values(dtype, 3000)
    y[::7] = x[::7]
    names = [name for name in sorted(PLAIN_UFUNCS) if has_numpys_bits(name, dtype)]
    builder = Builder()
    args = builder.input(dtype), builder.input(dtype)
    outputs = [Output(builder.call(name, *args[: getattr(np, name).nin])) for name in names]
    for name, result in zip(names, run(builder.finish(outputs), x.shape, [x, y]), strict=True):
        assert_same_bits(result.numpy(), numpy_result(name, x, y))


@pytest.mark.parametrize("source", ALL_DTYPES, ids=str)
def test_casts_have_numpys_bits(source):
    (x,) = hard_values(source, 1000, 1)
    if source in FLOATING:
        # Near the ties of every narrower format, where rounding twice would show.
        ties = 1 + np.add.outer(2.0 ** -np.array([8, 11, 24]), [0, 2.0**-40, -(2.0**-40)]).ravel()
        x = np.concatenate([x, *(it.astype(source) for it in (ties, np.array([65519.9, 65520])))])
    builder = Builder()
    value = builder.input(source)
    program = builder.finish([Output(builder.cast(value, target)) for target in ALL_DTYPES])
    for target, result in zip(ALL_DTYPES, run(program, x.shape, [x]), strict=True):
        defined = slice(None)
        if source in FLOATING and target.kind in "iu":
            whole, limits = np.trunc(x.real.astype(float)), np.iinfo(target)
            defined = (limits.min <= whole) & (whole < float(limits.max + 1))
        assert_same_bits(result.numpy()[defined], x[defined].astype(target))


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_complex_products_and_quotients_are_exact(dtype):
    x, y = hard_values(dtype, 1000)
    assert_same_bits(on_gpu(operator.truediv, x, y), nonan.complex_div(x, y))
    unguarded = y != 0
    assert_same_bits(on_gpu(operator.mul, x, y)[unguarded], nonan.mul_no_nan(x, y)[unguarded])
    zero_products = on_gpu(operator.mul, *np.array([[-1 + 2j, np.inf], [0, 0]], dtype))
    assert_same_bits(zero_products, np.array([complex(-0.0, 0), complex(np.nan, 0)], dtype))
    assert_meets_contract(OPS["complex_abs"], [x[::20]], on_gpu(abs, x[::20]))


@pytest.mark.parametrize("dtype", ["float16", "float64", "complex64"])
@pytest.mark.parametrize(("ufunc", "guarded"), [(np.log, "xlogy"), (np.log1p, "xlog1py")])
def test_logs_are_the_guarded_ones_times_one(ufunc, guarded, dtype):
    (y,) = hard_values(dtype, 1000, 1)
    assert_same_bits(on_gpu(ufunc, y), on_gpu(OPS[guarded].ufunc, np.ones_like(y), y))


@pytest.mark.parametrize(("op", "guarded"), [("times_log", "xlogy"), ("times_log1p", "xlog1py")])
def test_unguarded_logs_differ_only_at_zero(op, guarded):
    x, y = hard_values("float32", 1000)
    builder = Builder()
    program = builder.finish([Output(builder.call(op, *map(builder.input, [x.dtype] * 2)))])
    got = run(program, x.shape, [x, y])[0].numpy()
    at_zero = x * on_gpu(OPS[guarded].ufunc, np.ones_like(y), y)
    underflowed = (at_zero == 0) & (y != 0) & (abs(y) < 1e-30)
    expected = np.where(x == 0, at_zero, on_gpu(OPS[guarded].ufunc, x, y))
    assert_same_bits(got[~underflowed], expected[~underflowed])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: (1 - x) * y + 2 / -y,
        lambda x, y: np.where((x > y) & ~(x >= 1) | (y == 0), abs(x), 0.5),
        lambda x, y: np.where(x, y, np.float64(2)),
        lambda x, y: nonan.div_or(x, y != 0, np.nan),
        lambda x, y: nonan.mul_no_nan(x, y.astype("int32") * 3),
        lambda x, y: (x + 1j * y).conj().imag + np.real(x) + np.imag(y),
        lambda x, y: np.add(x, y, dtype="float64"),
        lambda x, y: np.add(x, y, dtype=np.dtypes.Float64DType),
        lambda x, y: np.add(x, y, dtype="int8", casting="unsafe"),
        lambda x, y: nonan.complex_div(x, 2),
        lambda x, y: nonan.div_no_nan(x.astype("float16"), 1e-8),
    ],
)
def test_formulas_read_as_on_the_host(formula):
    x, y = np.float32([[0, 1, -2.5, 0.3, 7], [1, 0, 3, 0.1, -4]])
    assert_same_bits(on_gpu(formula, x, y), formula(x, y))


def test_integers_compare_exactly_whatever_their_signs():
    signed = np.array([-1, 0, 2**63 - 1, 2**63 - 1, -(2**63)])
    unsigned = np.array([2**64 - 1, 0, 2**63, 2**63 - 2, 2**63], np.uint64)
    for ufunc in (getattr(np, name) for name in COMPARISONS):
        assert_same_bits(on_gpu(ufunc, signed, unsigned), ufunc(signed, unsigned))
        assert_same_bits(on_gpu(ufunc, unsigned, signed), ufunc(unsigned, signed))
    assert on_gpu(lambda x: (x > -1) & (x < 2**70), unsigned).all()


def test_a_missing_method_is_named_with_advice():
    with pytest.raises(AttributeError, match=r"\.cumsum is not supported on GPU arrays; .*numpy"):
        asarray([1.0]).cumsum()


def test_any_nonzero_byte_of_a_mask_is_true():
    mask = np.uint8([0, 1, 2, 255]).view(bool)
    assert_same_bits(on_gpu(operator.invert, mask), [True, False, False, False])
    assert (asarray([True]) & mask[2, ...]).item()


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (np.cbrt, "cbrt"),
        (lambda x: np.expm1(x + 1j), "expm1 of complex"),
        (lambda x: np.matmul(x, x, out=x), "'out' of matmul"),
        (np.modf, "modf"),
        (np.cumsum, "numpy.cumsum"),
        (np.where, "numpy.where"),
        (np.add.reduce, "add.reduce"),
        (lambda x: np.add(x, x, where=True), "'where'"),
        (lambda x: np.sin(x + 1j), "sin of complex"),
        (lambda x: x < 1j, "less of complex"),
        (lambda x: np.minimum(x, 1j), "minimum is not defined for complex"),
        (lambda x: x & x, "bitwise_and"),
        (lambda x: x.astype(object), "object"),
        (lambda x: x.astype(x.dtype.newbyteorder()), "f4"),
        (lambda x: x + np.array(["a"]), "U1"),
        (lambda x: x + np.array(["a"], "T"), "StringDType"),
        (lambda x: x[x > 0], "np.where"),
        (lambda x: x.mean(dtype=int), "mean"),
    ],
)
def test_anything_else_is_refused_by_name(call, named):
    with pytest.raises(TypeError, match=named):
        call(asarray(np.float32([1, 2])))
