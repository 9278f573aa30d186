"""Every op, dtype and SIMD level against the oracle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nonan import _nonan
from nonan.testing import assert_same_bits, operands
from nonan.testing._values import FAMILIES, generate
from ops_table import OPS_AND_DTYPES, assert_meets_contract

every_kernel = pytest.mark.parametrize(("op", "dtype"), OPS_AND_DTYPES, ids=str)


def same_at_every_level(op, arrays):
    results = []
    for level in _nonan.simd_levels():
        _nonan.set_simd_level(level)
        results.append(op.ufunc(*arrays))
        assert_same_bits(results[-1], results[0])
    return results[0]


@every_kernel
@given(data=st.data())
def test_any_operands_meet_the_contract(op, dtype, data):
    arrays = data.draw(operands(dtype, op.arity))
    assert_meets_contract(op, arrays, same_at_every_level(op, arrays))


@pytest.mark.sweep(3)
@every_kernel
def test_each_family_of_hard_values_meets_the_contract(op, dtype):
    rng = np.random.default_rng(1)
    for family in FAMILIES:
        arrays = generate(family, rng, dtype, 250, op.arity)
        assert_meets_contract(op, arrays, same_at_every_level(op, arrays))


@every_kernel
def test_a_result_does_not_depend_on_its_neighbours(op, dtype):
    """Families run apart take the quick pass; shuffled together they take the thorough one."""
    rng = np.random.default_rng(2)
    families = [generate(family, rng, dtype, 4000, op.arity) for family in FAMILIES]
    arrays = [np.concatenate(parts) for parts in zip(*families, strict=True)]
    order = rng.permutation(len(arrays[0]))
    shuffled = same_at_every_level(op, [array[order] for array in arrays])
    assert_same_bits(shuffled, op.ufunc(*arrays)[order])
    alone = [op.ufunc(*(array[i] for array in arrays)) for i in order[:3000]]
    assert_same_bits(np.array(alone, shuffled.dtype), shuffled[:3000])
