"""The constant rules, sharing, `explain`, and the cache of plans."""

import pickle

import nonan
import numpy as np
import pytest
from fuse.support import hard_values, stages_of
from nonan._trace import constant as constant_module
from nonan.testing import assert_same_bits
from ops_table import FLOATING

# Each takes the other operand, then the guarded one.
GUARDED = {
    "multiply": nonan.mul_no_nan,
    "divide": nonan.div_no_nan,
    "divide(": lambda x, c: nonan.div_or(x, c, 7),
    "divide(%": lambda x, c: nonan.xdivy(c, x),
    "times_log(": lambda x, c: nonan.xlogy(c, x),
    "times_log1p": lambda x, c: nonan.xlog1py(c, x),
}


@pytest.mark.parametrize("dtype", FLOATING, ids=str)
@pytest.mark.parametrize("unguarded", GUARDED)
@pytest.mark.parametrize("closed_over", [False, True])
def test_the_three_kinds_of_constant(dtype, unguarded, closed_over):
    function = GUARDED[unguarded]
    x = hard_values(dtype, 300)[0].reshape(100, 3)
    no_zero = [1j if dtype.kind == "c" else np.inf, np.nan, -3]
    for values, evaluated, guarded in [
        ([0, -0.0, 0], False, False),
        (no_zero, True, False),
        ([2, 0, 1], True, True),
    ]:
        c = nonan.constant(np.array(values, dtype))
        args = (x,) if closed_over else (x, c)

        def formula(x, c=c):
            return function(-x, c)

        stages = stages_of(formula, *args)
        assert ("negative" in stages, unguarded in stages) == (evaluated, evaluated)
        assert ("select(" in stages and "== 0" in stages) == guarded
        assert_same_bits(nonan.fuse(formula)(*args), function(-x, np.array(c)))


@pytest.mark.parametrize("scalar", [0, -0.0, 0j, False, np.float32(0), 1e-60, 1e-60j])
def test_a_scalar_is_judged_after_its_cast(scalar):
    x = np.array([np.nan, np.inf, -1], "float32")
    assert "multiply" not in stages_of(nonan.mul_no_nan, x, scalar)
    assert_same_bits(nonan.fuse(nonan.mul_no_nan)(x, scalar), nonan.mul_no_nan(x, scalar))


def test_a_constant_is_judged_in_each_dtype():
    c, x = nonan.constant([1e-60, 1e-70]), np.array([np.nan, 1])
    narrow = lambda x, c: nonan.mul_no_nan(x, c, dtype="float32")  # noqa: E731
    twice = lambda x, c: nonan.mul_no_nan(x, c.astype("float32"))  # noqa: E731
    assert "multiply" in stages_of(nonan.mul_no_nan, x, c)
    for formula in narrow, twice:
        assert "multiply" not in stages_of(formula, x, c)
        assert_same_bits(nonan.fuse(formula)(x, c), formula(x, c))


def test_the_reciprocal_of_a_constant():
    for values, expected in ([2.0, 4], [0.5, 0.25]), ([0.0, -0.0], [0.0, 0]):
        c = nonan.constant(values)
        assert "select" not in stages_of(nonan.reciprocal_no_nan, c)
        assert_same_bits(nonan.fuse(nonan.reciprocal_no_nan)(c), expected)


def test_a_folded_zero_keeps_its_shape_and_folds_further():
    x = np.full((2, 3), np.nan)
    assert nonan.fuse(lambda x: (nonan.mul_no_nan(x, 0.0) + 1).sum())(x) == 6
    assert "divide" not in stages_of(lambda x: nonan.div_no_nan(x, nonan.mul_no_nan(x, 0)), x)


def test_the_other_operand_of_a_zero_is_not_evaluated():
    formula = nonan.fuse(lambda n, weight: nonan.mul_no_nan(2**n, weight))
    assert_same_bits(formula(np.array([-1]), 0), [0])
    with pytest.raises(ValueError, match="negative"):
        formula(np.array([-1]), 1)


def test_an_ordinary_array_is_never_a_constant():
    w = np.zeros(2)
    formula = nonan.fuse(lambda x: nonan.mul_no_nan(x, w))
    assert_same_bits(formula(np.ones(2)), [0.0, 0])
    w[0] = 3
    assert_same_bits(formula(np.ones(2)), [3.0, 0])


def test_a_constant_is_an_immutable_copy():
    source = np.ones(3)
    c = nonan.constant(source)
    source[0] = 0
    assert_same_bits(c, np.ones(3))
    with pytest.raises(ValueError, match="read-only"):
        c[0] = 0
    with pytest.raises(ValueError, match="WRITEABLE"):
        c.flags.writeable = True
    assert nonan.constant(c) is c
    assert (type(c + 1), type(c.sum())) == (np.ndarray, np.float64)
    assert "select" not in stages_of(nonan.div_no_nan, source, pickle.loads(pickle.dumps(c)))
    assert "select" in stages_of(nonan.div_no_nan, source, c.copy())
    with pytest.raises(TypeError, match="numbers or booleans"):
        nonan.constant(["a"])


def test_a_constant_is_examined_once_and_to_its_end(monkeypatch):
    values = np.ones(3 * constant_module._EXAMINED_AT_ONCE + 1)
    values[-1] = 0
    c, formula = nonan.constant(values), nonan.fuse(nonan.div_no_nan)
    assert formula(values, c)[-1] == 0
    monkeypatch.delattr(np, "count_nonzero")
    assert formula(values, c)[-1] == 0


def test_common_subexpressions_are_shared_and_dead_ones_dropped():
    def formula(x, y):
        np.exp(x)
        return np.tanh(x * 2 + y).sum() / np.tanh(x * 2 + y).sum() + (y + x) * (x + y)

    x = np.ones(3)
    stages = stages_of(formula, x, x)
    assert [stages.count(it) for it in ("exp", "tanh", "sum")] == [0, 1, 1]
    assert "add(%1, %0)" in stages and "add(%0, %1)" in stages


def test_explain_shows_the_graph_the_rules_and_the_stages():
    @nonan.fuse
    def formula(x, w, c):
        total = nonan.mul_no_nan(x, c).sum(axis=-1) + nonan.xlogy(0, x).sum()
        return nonan.div_or(total, w.sum(axis=-1), -1)

    text = formula.explain(np.ones((2, 3)), np.ones((2, 3)), nonan.constant([1.0, 0, 1]))
    assert text.splitlines() == [
        "traced:",
        "  %0: float64[2, 3] = input",
        "  %1: float64[2, 3] = input",
        "  %2: float64[3] = constant",
        "  %3: float64[2, 3] = mul_no_nan(%0, %2)",
        "  %4: float64[2] = sum(%3, axis=(1,))",
        "  %5: float64[] = scalar 0.0",
        "  %6: float64[2, 3] = xlogy(%5, %0)",
        "  %7: float64[] = sum(%6, axis=(0, 1))",
        "  %8: float64[2] = add(%4, %7)",
        "  %9: float64[2] = sum(%1, axis=(1,))",
        "  %10: float64[] = scalar -1.0",
        "  %11: float64[2] = div_or(%8, %9, %10)",
        "  return %11",
        "rules:",
        "  %3 (mul_no_nan) is guarded by some zeros: the guard stays",
        "  %6 (xlogy) is guarded by all zeros, and becomes +0",
        "  %5 (scalar) is not needed, and is not evaluated",
        "stages on the CPU:",
        "  stage 1, over [2, 3]:",
        "    %3 = select(%2 == 0, 0, multiply(%0, %2))",
        "    %4 = sum(%3, axis=(1,))",
        "    %9 = sum(%1, axis=(1,))",
        "    store %4, %9",
        "  stage 2, over [2, 3]:",
        "    %6 = broadcast(0.0)",
        "    %7 = sum(%6, axis=(0, 1))",
        "    store %7",
        "  stage 3, over [2]:",
        "    %8 = add(%4, %7)",
        "    %11 = select(%9 == 0, -1.0, divide(%8, %9))",
        "    store %11",
    ]
