"""Known answers, at every lane and tail position."""

from pathlib import Path

import nonan
import numpy as np
import pytest
from hard_cases import HARD_CASES, case_id
from nonan.testing import assert_same_bits
from ops_table import OPS, oracle_result

SMITH_DATA = Path(__file__).parents[3] / "shared" / "data" / "smith-llvm13.npz"
# Two of the widest groups of lanes, and a tail.
LONGEST = 67


@pytest.mark.parametrize("case", HARD_CASES, ids=case_id)
def test_oracle_gives_the_known_answer(case):
    name, dtype, operands, expected = case
    op = OPS[name]
    result = oracle_result(op, [np.array(value, dtype) for value in operands])
    assert_same_bits(result, np.array(expected, op.result_dtype(dtype)))


def assert_same_at_every_position(op, dtype, operands, expected):
    ordinary = 3 + 1j if dtype.kind == "c" else 3
    background = op.ufunc(*np.full((op.arity, 1), ordinary, dtype))[0]
    for length in range(1, LONGEST + 1):
        arrays = [np.full((length, length), ordinary, dtype) for _ in operands]
        wanted = np.full((length, length), background)
        for array, value in zip([*arrays, wanted], [*operands, expected], strict=True):
            np.fill_diagonal(array, np.array(value, array.dtype))
        assert_same_bits(np.stack([op.ufunc(*row) for row in zip(*arrays, strict=True)]), wanted)


@pytest.mark.parametrize("case", HARD_CASES, ids=case_id)
def test_known_answer_at_every_position(case, simd_level):
    name, dtype, operands, expected = case
    assert_same_at_every_position(OPS[name], dtype, operands, expected)


def test_log_of_the_smallest_float32_at_every_position(simd_level):
    result = nonan.xlogy(1, np.float32(1e-45))
    assert abs(result - np.float32(-103.27893)) <= np.spacing(np.float32(103))
    assert_same_at_every_position(OPS["xlogy"], result.dtype, (1, 1e-45), result)


def test_integer_counts_divide_as_floats():
    assert_same_bits(nonan.div_no_nan([0, 1, 2], [0, 1, 1]), [0.0, 1.0, 2.0])


def test_a_boolean_mask_removes_nan_and_keeps_float32():
    assert_same_bits(nonan.mul_no_nan(np.float32("nan"), False), np.float32(0))


def test_the_guard_sees_the_cast_value():
    assert_same_bits(nonan.div_no_nan(np.float16(1), 1e-8), np.float16(0))


@pytest.fixture(params=[64, 128])
def mlir_results(request):
    if not SMITH_DATA.exists():
        pytest.skip(f"the outputs of MLIR's lowering are not at {SMITH_DATA}")
    with np.load(SMITH_DATA) as data:
        return [data[f"{name}{request.param}"] for name in "xyz"]


def test_smith_division_matches_mlir(mlir_results, simd_level):
    x, y, z = mlir_results
    assert_same_bits(nonan.complex_div_smith(x, y), z)


def test_smith_oracle_matches_mlir(mlir_results):
    x, y, z = mlir_results
    assert_same_bits(oracle_result(OPS["complex_div_smith"], [x, y]), z)
