"""nonan's functions on the GPU, against the oracle and the CPU."""

import re

import nonan
import numpy as np
import pytest
from gpu.support import THOROUGH, hard_values, on_gpu
from hard_cases import HARD_CASES, case_id
from hypothesis import given
from nonan.gpu._shader import library
from nonan.testing import assert_same_bits, operands
from nonan.testing._compare import same_bits
from ops_table import BFLOAT16, COMPLEX, OPS, OPS_AND_DTYPES, assert_meets_contract

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.hypothesis]
every_kernel = pytest.mark.parametrize(("op", "dtype"), OPS_AND_DTYPES, ids=str)
both_ways = pytest.mark.usefixtures("both_ways")


def assert_agrees_with_cpu(op, arrays):
    """Where a faithful function differs, the oracle judges the widest gaps and a sample."""
    got, cpu = on_gpu(op.ufunc, *arrays), op.ufunc(*arrays)
    if op.exact:
        return assert_same_bits(got, cpu)
    differing = np.flatnonzero(~same_bits(got, cpu))
    with np.errstate(all="ignore"):
        wide = cpu[differing].astype(complex)
        gaps = np.nan_to_num(abs(got[differing].astype(complex) - wide) / abs(wide), nan=np.inf)
    count = 2000 if THOROUGH else 100
    sample = differing[:: max(1, len(differing) // count)]
    judged = np.concatenate([differing[np.argsort(gaps)[-count:]], sample])
    return assert_meets_contract(op, [array[judged] for array in arrays], got[judged])


@every_kernel
@pytest.mark.sweep(3)
def test_any_operands_meet_the_contract(op, dtype):
    @given(operands(dtype, op.arity))
    def check(arrays):
        # Each pattern of broadcasting is another shader; test_layouts.py covers them cheaply.
        arrays = arrays if THOROUGH else np.broadcast_arrays(*arrays)
        assert_meets_contract(op, arrays, on_gpu(op.ufunc, *arrays))

    check()


@every_kernel
@pytest.mark.sweep(2)
def test_hard_values_meet_the_contract(op, dtype):
    arrays = hard_values(dtype, 2000 if THOROUGH else 60, op.arity)
    assert_meets_contract(op, arrays, on_gpu(op.ufunc, *arrays))


@pytest.mark.sweep(4)
@every_kernel
@both_ways
def test_many_hard_values_agree_with_the_cpu(op, dtype):
    assert_agrees_with_cpu(op, hard_values(dtype, 200_000 if THOROUGH else 4000, op.arity, seed=1))


@pytest.mark.parametrize("case", HARD_CASES, ids=case_id)
def test_known_answer_in_every_lane_and_the_tail(case):
    name, dtype, values, answer = case
    ufunc, length = OPS[name].ufunc, 17
    arrays = [np.full((length, length), 3, dtype) for _ in values]
    expected = on_gpu(ufunc, *arrays)
    for array, value in zip([*arrays, expected], [*values, answer], strict=True):
        array[np.diag_indices(length)] = np.array(value, array.dtype)
    assert_same_bits(on_gpu(ufunc, *arrays), expected)


def test_counts_masks_and_the_smallest_float32():
    assert_same_bits(on_gpu(nonan.div_no_nan, [0, 1, 2], [0, 1, 1]), [0.0, 1.0, 2.0])
    assert_same_bits(on_gpu(nonan.mul_no_nan, np.float32("nan"), False), np.float32(0))
    result = on_gpu(nonan.xlogy, np.float32(1), np.float32(1e-45))
    assert abs(result - np.float32(-103.27893)) <= np.spacing(np.float32(103))


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16], ids=str)
@pytest.mark.parametrize("name", ["mul_no_nan", "div_no_nan", "xlogy", "xlog1py"])
def test_every_16_bit_value(name, dtype):
    y = np.tile(np.arange(1 << 16, dtype=np.uint16), 2).view(dtype)
    assert_agrees_with_cpu(OPS[name], [np.random.default_rng(0).permutation(y), y])


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
@pytest.mark.parametrize("name", ["mul_no_nan", "complex_div", "complex_div_smith", "xlogy"])
@both_ways
@pytest.mark.sweep(2)
def test_every_mix_of_special_parts(name, dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, 1, 3, info.max, np.inf, np.nan], info.dtype)
    parts = np.stack(np.meshgrid(*[np.concatenate([sizes, -sizes])] * 4), axis=-1)
    assert_agrees_with_cpu(OPS[name], list(parts.reshape(-1, 4).view(dtype).T))


@pytest.mark.parametrize(("name", "log"), [("xlogy", np.log), ("xlog1py", np.log1p)])
@both_ways
def test_float32_logs_are_within_three_quarters_of_an_ulp(name, log):
    """The margin that logarithm.wgsl claims, over the binades where cancellation is worst."""
    rng = np.random.default_rng(0)
    size = 1 << (24 if THOROUGH else 19)
    x = rng.uniform(1, 2, size).astype("float32")
    y = (2 ** rng.uniform(-2, 2, size) - (log is np.log1p)).astype("float32")
    exact = x * log(y, dtype=float)
    errors = (on_gpu(OPS[name].ufunc, x, y) - exact) / np.ldexp(1.0, np.frexp(exact)[1] - 24)
    assert abs(errors).max() < 0.75


def with_estimates_off_by(ulps):
    nudged = rf"return bitcast<f32>(bitcast<i32>(\1) + ({ulps}));"
    names = ("estimate_ratio", "estimate_inverse_root")
    return {name: re.sub("return (.*);", nudged, library.definitions()[name]) for name in names}


@pytest.mark.parametrize("ulps", [-3, 3])
def test_results_survive_the_least_accurate_hardware(ulps, adapter, replace_definitions):
    if not adapter.is_software:
        pytest.skip("this adapter's estimates have their own error already")
    replace_definitions(with_estimates_off_by(ulps))
    for dtype in ("float32", "float64"):
        x, y = hard_values(dtype, 20_000)
        assert_same_bits(on_gpu(nonan.div_no_nan, x, y), nonan.div_no_nan(x, y))
        with np.errstate(invalid="ignore"):
            assert_same_bits(on_gpu(np.sqrt, x), np.sqrt(x))
    for dtype in COMPLEX:
        assert_agrees_with_cpu(OPS["complex_div"], hard_values(dtype, 4000))


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_the_hard_values_need_the_exact_tie_breaker(dtype, replace_definitions):
    name = f"settled_quotient_{4 * dtype.itemsize}"
    replace_definitions({name: library.definitions()[name].replace("!(close &", "!(false &")})
    with pytest.raises(AssertionError, match="differ"):
        assert_agrees_with_cpu(OPS["complex_div"], hard_values(dtype, 4000, seed=1))


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
@pytest.mark.parametrize(
    ("op", "function", "doubt"),
    [("mul_no_nan", "rounded_dot", "dot.truncated"), ("complex_div", "rounded_ratio", "near_tie")],
)
def test_the_hard_values_need_the_quick_paths_doubts(
    op, function, doubt, dtype, replace_definitions
):
    name = f"{function}_{np.finfo(dtype).dtype}"
    before, _, after = library.definitions()[name].rpartition(doubt)
    replace_definitions({name: f"{before}false{after}"})
    with pytest.raises(AssertionError, match="differ"):
        assert_agrees_with_cpu(OPS[op], hard_values(dtype, 4000, seed=1))


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
@pytest.mark.parametrize("name", ["mul_no_nan", "div_no_nan"])
def test_usual_complex_operands_stay_on_the_quick_path(name, dtype, replace_definitions):
    """One thread on the slow path holds up its whole wave. Zeros and masked NaNs are usual."""
    width = 4 * dtype.itemsize
    slow = f"complex_{'product' if name == 'mul_no_nan' else 'quotient'}_{width}"
    replace_definitions({slow: library.definitions()[slow].partition("{")[0] + "{ return x; }"})
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(2, 8000)) * rng.integers(0, 4, (2, 8000))
    x, y = parts.astype(np.finfo(dtype).dtype).view(dtype)
    x[y == 0] = np.nan
    if name == "mul_no_nan":
        y[:500], y[500:1000] = np.conj(np.nan_to_num(x[:500])), (3 - 1j) * (y[500:1000] != 0)
    assert np.mean(~same_bits(on_gpu(OPS[name].ufunc, x, y), OPS[name].ufunc(x, y))) < 1e-3


def test_far_worse_estimates_would_show(replace_definitions):
    replace_definitions(with_estimates_off_by(40))
    with pytest.raises(AssertionError, match="differ"):
        assert_agrees_with_cpu(OPS["div_no_nan"], hard_values("float64", 1000))
    with pytest.raises(nonan.gpu.GpuError, match=r"miscompiles.*div_no_nan.*NONAN_GPU_ADAPTER"):
        nonan.gpu._startup.checked_device.__wrapped__()
