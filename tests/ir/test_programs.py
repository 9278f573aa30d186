"""Dtype resolution agrees with NumPy, and programs spell out their casts."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from nonan._ir import promotion
from nonan._ir.ops import BY_UFUNC, CAST, TABLE
from nonan._ir.program import Output, ProgramBuilder

ARRAYS = [np.ones(1, dtype) for dtype in [*"?bBiqQefdFD", ml_dtypes.bfloat16]]
OPERANDS = [*ARRAYS, True, 1, 1.0, 1j, np.float64(1)]


@pytest.mark.parametrize("name", ["add", "divide", "less", "maximum"])
def test_result_dtypes_are_numpys(name):
    for operands in itertools.product(ARRAYS, OPERANDS):
        if name == "maximum" and any(map(np.iscomplexobj, operands)):
            with pytest.raises(TypeError, match="not defined for complex"):
                promotion.resolve_call(TABLE[name], operands)
            continue
        loop, _ = promotion.resolve_call(TABLE[name], operands)
        assert loop.result == getattr(np, name)(*operands).dtype, operands


def test_where_promotes_its_branches_alone():
    loop, _ = promotion.resolve_call(TABLE["where"], (np.ones(1), np.ones(1, "f"), 0.0))
    assert loop == ((np.bool, np.float32, np.float32), np.float32)


@pytest.mark.parametrize("reduction", ["sum", "mean", "any", "all"])
def test_reduction_dtypes_are_numpys(reduction):
    for array in ARRAYS:
        dtype = promotion.reduction_dtype(TABLE[reduction], array.dtype)
        assert dtype.char == getattr(array, reduction)().dtype.char


def test_an_integer_out_of_range_compares_as_an_infinity():
    loop, operands = promotion.resolve_call(TABLE["less"], (np.ones(1, "B"), -1))
    assert (loop.operands[1], operands[1]) == (np.float64, -np.inf)


def test_a_namesake_is_not_our_op():
    assert BY_UFUNC[np.true_divide] is TABLE["divide"]
    assert scipy.special.xlogy not in BY_UFUNC
    assert scipy.special.log1p not in BY_UFUNC


def test_casts_are_steps_and_equal_programs_are_one_key():
    multiply = TABLE["multiply"]

    def build():
        builder = ProgramBuilder()
        args = [builder.input(np.dtype("?")), builder.scalar(np.dtype("f"))]
        loop = promotion.resolve(multiply, (np.dtype("?"), np.dtype("f")))
        return builder.finish([Output(builder.apply(multiply, loop, args), TABLE["sum"], (1,))])

    program = build()
    assert program.steps[2:] == ((CAST, np.float32, (0,)), (multiply, np.float32, (2, 1)))
    assert program.outputs[0].shape((4, 5)) == (4, 1)
    assert len({program, build()}) == 1
