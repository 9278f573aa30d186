"""What a release pickled opens in every later one. Never make the files in `stored/` again.

Format 1 was written by commit 5a83719.
"""

import pickle
from pathlib import Path

import ml_dtypes
import nonan
import numpy as np
import pytest
from nonan._trace.constant import is_constant
from nonan.testing import assert_same_bits


@pytest.fixture(params=[2, 5])
def stored(request):
    path = Path(__file__).with_name("stored") / f"format-1-protocol-{request.param}.pickle"
    return pickle.loads(path.read_bytes())


def test_functions(stored):
    assert len(stored["functions"]) == 21
    for name, function in stored["functions"].items():
        assert function is getattr(nonan, name)


def test_fused_functions(stored):
    divide, negate, average = stored["fused"]
    assert_same_bits(divide([1, 2], [0, 4]), [0, 0.5])
    assert_same_bits(negate([1, 2]), [-1, -2])
    assert average([np.nan, 3], [0, 2]) == 3
    assert "div_no_nan" in divide.explain(np.ones(2), np.ones(2))


def test_constants(stored):
    values = [[2.0, 4.0], np.zeros((2, 1), "f4"), np.array([1, 0], ml_dtypes.bfloat16), 3]
    for constant, expected in zip(stored["constants"], values, strict=True):
        assert is_constant(constant)
        assert_same_bits(constant, expected)
        assert_same_bits(nonan.fuse(nonan.div_no_nan)(1, constant), nonan.div_no_nan(1, expected))
    assert_same_bits(stored["view of a constant"], [2, 3])
