import nonan
import pytest
from fuse.formulas import formulas
from fuse.support import without_rules
from hypothesis import given, settings
from nonan import _nonan
from nonan.testing import assert_same_bits

# The casts of scalars warn, as they do unfused.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
many = settings(max_examples=max(settings().max_examples, 400))


@many
@given(formulas())
def test_fused_gives_the_bits_of_each_op_alone(drawn):
    formula, expected = drawn
    for got, wanted in zip(nonan.fuse(formula)(*formula.arrays), expected, strict=True):
        assert_same_bits(got, wanted)


@many
@given(formulas(with_sums=True))
def test_neither_the_rules_nor_the_instruction_set_change_a_bit(drawn):
    formula, unfused = drawn
    expected = without_rules(formula, *formula.arrays)
    assert [(it.shape, it.dtype.char) for it in expected] == [
        (it.shape, it.dtype.char) for it in unfused
    ]
    for level in _nonan.simd_levels():
        _nonan.set_simd_level(level)
        for got, wanted in zip(nonan.fuse(formula)(*formula.arrays), expected, strict=True):
            assert_same_bits(got, wanted)
    assert "stage 1" in nonan.fuse(formula).explain(*formula.arrays)
