"""Formulas on GPU arrays. Each new shader takes a software driver up to two seconds."""

import nonan
import numpy as np
import pytest
from fuse.formulas import formulas
from fuse.support import assert_sum_within_bound, hard_values, stages_of, whole_numbers
from fuse.test_reductions import CASES
from gpu.conftest import adapter, gpu  # noqa: F401
from hypothesis import assume, given, settings
from nonan.gpu import Array, _device, _storage, asarray
from nonan.testing import assert_same_bits

pytestmark = pytest.mark.usefixtures("gpu")

INEXACT = (nonan.xlogy, nonan.xlog1py, nonan.complex_abs, np.log, np.log1p, np.abs)


def assert_agrees_with_cpu(formula, *arrays):
    fused = nonan.fuse(formula)
    for got, expected in zip(fused(*map(asarray, arrays)), fused(*arrays), strict=True):
        assert isinstance(got, Array)
        assert_same_bits(got.numpy(), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=settings().max_examples // 6)
@given(formulas())
def test_random_formulas(drawn):
    formula, expected = drawn
    assume(not any(function in INEXACT for function, _ in formula.steps))
    try:
        results = nonan.fuse(formula)(*map(asarray, formula.arrays))
    except TypeError as error:
        assume("not supported on the GPU" not in str(error))
        raise
    for got, wanted in zip(results, expected, strict=True):
        assert_same_bits(got.numpy(), wanted)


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
    results = nonan.fuse(lambda x: (x, x.astype("float32"), x + 1, x + 1, x.sum(()), x.sum(())))(x)
    assert len({id(array._view.buffer) for array in (x, *results)}) == 7


@pytest.mark.parametrize(("function", "operands", "expected"), CASES[:7] + CASES[-5:])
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


@pytest.mark.parametrize("ufunc", [np.exp, np.modf])
def test_another_ufunc_is_refused_by_name(ufunc):
    with pytest.raises(TypeError, match=f"{ufunc.__name__} is not supported on the GPU"):
        nonan.fuse(ufunc)(asarray([1.0]))
