"""Formulas on GPU arrays. Each new shader takes a software driver up to two seconds."""

import operator

import nonan
import numpy as np
import pytest
from fuse.formulas import gpu_formula
from fuse.reference import check_steps
from fuse.support import assert_sum_within_bound, hard_values, stages_of, whole_numbers
from fuse.test_extremes import special_cases
from fuse.test_is_its_body import near_a_tie, rewriting
from fuse.test_reductions import CASES
from fuse.test_views import VALUES, VIEWS
from gpu.conftest import adapter, gpu  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from nonan.gpu import Array, _device, _storage, asarray
from nonan.testing import assert_same_bits
from ops_table import BFLOAT16

pytestmark = pytest.mark.usefixtures("gpu")


def assert_agrees_with_cpu(formula, *arrays):
    fused = nonan.fuse(formula)
    for got, expected in zip(fused(*map(asarray, arrays)), fused(*arrays), strict=True):
        assert isinstance(got, Array)
        assert_same_bits(got.numpy(), expected)


def to_host(value):
    return value.numpy() if isinstance(value, Array) else value


@settings(max_examples=max(settings().max_examples // 10, 40))
@given(st.integers(0, 2**32 - 1))
def test_random_formulas(seed):
    formula = gpu_formula(seed)
    arrays = list(map(asarray, formula.arrays))
    values = list(map(to_host, nonan.fuse(formula.every_value)(*arrays)))
    check_steps(formula, values, on_gpu=True)
    # Another plan may add the terms of a floating sum in another order.
    if not any(step.function in (np.sum, np.mean) for step in formula.steps):
        for got, result in zip(nonan.fuse(formula)(*arrays), formula.results, strict=True):
            assert_same_bits(got.numpy(), values[result])


def test_views_of_arguments_computed_values_and_sums():
    def formula(x, y):
        return [view(VALUES["broadcast"](x, y)) for view in VIEWS[::4]] + [x.sum(1).T[1:] * 2]

    assert_agrees_with_cpu(formula, whole_numbers((4, 3, 6)), whole_numbers((4, 1, 6), "int8"))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float64"])
def test_extremes(dtype):
    cases = special_cases(np.dtype(dtype))
    x = np.array([np.repeat(np.resize(np.array(it[0], dtype), 12), 9) for it in cases])
    assert_agrees_with_cpu(lambda x: (x.max(1), x.min(1), x.any(1), x.all(1)), x)


def test_eager_arrays_copy_and_rebind_where_numpy_does():
    def formula(x):
        y = x * 1
        spaced, total = y[0, ::2].ravel(), y.sum()
        before = total
        y += 1
        total /= 2
        return spaced, before, total, (y > 1).conj(), y.clip(1, 3).transpose().flatten()

    x = whole_numbers((2, 4), "int32")
    for got, expected in zip(formula(asarray(x)), formula(x), strict=True):
        assert_same_bits(got.numpy(), expected)


def test_no_terms_are_all_true():
    assert_agrees_with_cpu(lambda x: (x.any(0), x.all(0)), np.ones((0, 2), bool))


def test_casts_round_once_and_the_complex_log_keeps_its_zeros():
    def formula(x, n, z):
        return x.astype(BFLOAT16), n.astype(BFLOAT16), np.log(z).imag, np.log(np.log(z)).imag > 0

    z = np.complex64([0.5, complex(0.5, -0.0)])
    assert_agrees_with_cpu(
        formula, np.array([1 + 2**-8 + 2**-30]), np.array([2**62 + 2**54 + 1]), z
    )


def test_a_python_float_is_rounded_to_bfloat16_as_on_the_host():
    x = np.ones(2, BFLOAT16)
    for got, expected in zip(near_a_tie(asarray(x)), near_a_tie(x), strict=True):
        assert_same_bits(got.numpy(), expected)


def test_a_gpu_array_that_the_body_rewrites():
    x = asarray(np.ones(1, "float32"))
    small, large = (asarray(np.zeros(size, "float32")) for size in (4, 1 << 17))
    assert nonan.fuse(rewriting(small, operator.mul))(x).numpy().tolist() == [6] * 4
    for buffer in large, x:
        with pytest.raises(ValueError, match="was written to"):
            nonan.fuse(rewriting(buffer, operator.mul))(x)


def test_no_scalar_warns_and_equal_dtypes_stay_apart():
    x = asarray(np.float16([1]))
    with np.errstate(all="raise"):
        assert nonan.fuse(lambda x: x * 1e10)(x).item() == np.inf
    for code in "lql":
        assert nonan.fuse(np.negative)(asarray(np.ones(1, code))).dtype.char == code


def test_rules_host_operands_and_several_results():
    host, scale = np.arange(3, dtype=">f4"), nonan.constant(np.float32([1, np.inf, -2]))

    def formula(x, y):
        quotient = nonan.div_no_nan(x, scale) + nonan.mul_no_nan(y, 0)
        return np.where(x > y, quotient, host), nonan.div_or(x, y, 2), nonan.xdivy(0, y), x

    assert_agrees_with_cpu(formula, *(it.reshape(-1, 3) for it in hard_values("float32", 999)))


def test_one_stage_between_reductions():
    def formula(x, w):
        centred = x - nonan.mul_no_nan(x, w).sum(-1, keepdims=True) + w.mean(-1, keepdims=True)
        return centred.sum(0), centred.sum(0) + 1

    x, w = whole_numbers((2, 5, 8))
    assert stages_of(formula, asarray(x), w).count("stage ") == 3
    assert_agrees_with_cpu(formula, x, w)


def test_results_never_share_memory():
    x = asarray(np.ones(3, "float32"))
    results = nonan.fuse(lambda x: (x, x, x.T, x.astype("f"), x + 1, x + 1, x.sum(()), x.sum(())))(
        x
    )
    assert len({id(array._view.buffer) for array in (x, *results)}) == 9


@pytest.mark.parametrize(("function", "operands", "expected"), CASES[:7] + CASES[-5:])
@pytest.mark.sweep(2)
def test_ready_made_reductions(function, operands, expected):
    assert_same_bits(function(asarray(operands[0]), *operands[1:]).numpy(), expected)


def test_a_weighted_sum_is_wide():
    x = np.random.default_rng(0).normal(size=5000).astype("float32")
    assert_sum_within_bound(nonan.weighted_sum(asarray(x), 1).numpy(), x)


def test_a_changing_scalar_or_length_compiles_nothing_new(monkeypatch):
    kernels, pipeline = set(), _device.pipeline
    monkeypatch.setattr(_device, "pipeline", lambda kernel: kernels.add(kernel) or pipeline(kernel))
    formula = nonan.fuse(lambda x, s: nonan.div_no_nan(x, s) + 1)
    for scale in range(1, 6):
        x = np.ones(64 * scale, "float32")
        assert_same_bits(formula(asarray(x), scale).numpy(), x / scale + 1)
    assert len(kernels) == 1


def test_a_constant_is_uploaded_once(monkeypatch):
    c, x = nonan.constant(np.float32([1, 2])), asarray(np.float32([3, 4]))
    formula = nonan.fuse(nonan.div_no_nan)
    formula(x, c)
    monkeypatch.delattr(_storage, "upload")
    assert_same_bits(formula(x, c).numpy(), np.float32([3, 2]))


@pytest.mark.parametrize("ufunc", [np.cbrt, np.modf])
def test_another_ufunc_is_refused_by_name(ufunc):
    with pytest.raises(TypeError, match=f"{ufunc.__name__} is not supported on the GPU"):
        nonan.fuse(ufunc)(asarray([1.0]))
