"""The oracle's finite values against MPFR and MPC, and the checks that rest on it."""

import gmpy2
import numpy as np
import pytest
from nonan import oracle
from nonan.testing import assert_same_bits
from nonan.testing._values import FAMILIES, generate
from ops_table import COMPLEX, FLOATING, OPS, assert_meets_contract, oracle_result

# Significant bits and the largest exponent.
FORMATS = {"float16": (11, 15), "bfloat16": (8, 127), "float32": (24, 127), "float64": (53, 1023)}
# Wide enough for an exact sum of any two products of float64.
EXACT_BITS = 4400

REFERENCES = {
    "mul_no_nan": lambda x, y: x * y,
    "div_no_nan": lambda x, y: x / y,
    "xlogy": lambda x, y: x * gmpy2.log(y),
    "xlog1py": lambda x, y: x * gmpy2.log(1 + y),
    "complex_abs": abs,
}


def round_with_mpfr(value, part_dtype):
    bits, max_exponent = FORMATS[part_dtype.name]
    limits = {"emax": max_exponent + 1, "emin": 3 - max_exponent - bits, "subnormalize": True}
    with gmpy2.context(precision=bits, **limits):
        return float(gmpy2.mpfr(gmpy2.mpq(value)))


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in REFERENCES for dtype in FLOATING if dtype in OPS[name].dtypes],
    ids=str,
)
def test_finite_values_agree_with_gmpy2(name, dtype):
    op, rng = OPS[name], np.random.default_rng(3)
    part_dtype = np.empty(0, dtype).real.dtype
    number = gmpy2.mpc if dtype.kind == "c" else gmpy2.mpfr
    complex_log = dtype.kind == "c" and "log" in name
    compared = 0
    for family in FAMILIES:
        arrays = generate(family, rng, dtype, 12 if complex_log else 120, op.arity)
        for result, *operands in zip(oracle_result(op, arrays), *arrays, strict=True):
            values = [operand.item() for operand in operands]
            if not np.isfinite(values).all() or 0 in values:
                continue
            with gmpy2.context(precision=EXACT_BITS):
                reference = REFERENCES[name](*map(number, values))
                parts = [reference.real, reference.imag]
            if all(map(gmpy2.is_finite, parts)):
                wanted = complex(*(round_with_mpfr(part, part_dtype) for part in parts))
                assert result.item() == wanted, f"{name}{values}"
                compared += 1
    assert compared > (60 if complex_log else 500)


def test_oracle_promotes_mixed_scalars():
    assert_same_bits(oracle.div_no_nan(np.int8(1), np.int8(4)), np.float64(0.25))
    assert_same_bits(oracle.div_or(np.float16(1), 0, np.float32(7)), np.float32(7))
    assert_same_bits(oracle.complex_div(np.float16(1), 2), np.complex64(0.5))
    assert_same_bits(oracle.mul_no_nan(np.int8(100), np.int8(2)), np.int8(-56))


def test_oracle_refuses_longdouble():
    with pytest.raises(TypeError, match="does not compute"):
        oracle.div_no_nan(np.longdouble(1), 2)


@pytest.mark.parametrize(("name", "steps"), [("div_no_nan", 1), ("xlogy", 2)])
def test_the_contract_check_rejects_a_result_just_outside(name, steps):
    op, arrays = OPS[name], [np.float32([2]), np.float32([3])]
    wrong = (oracle_result(op, arrays).view(np.uint32) + steps).view(np.float32)
    with pytest.raises(AssertionError, match="gave"):
        assert_meets_contract(op, arrays, wrong)


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_the_contract_check_rejects_a_complex_log_five_epsilon_off(dtype):
    op, arrays = OPS["xlogy"], [np.array([2 + 1j], dtype), np.array([3 - 1j], dtype)]
    wrong = oracle_result(op, arrays) * (1 + 5 * np.finfo(dtype).eps)
    with pytest.raises(AssertionError, match="gave"):
        assert_meets_contract(op, arrays, wrong)
