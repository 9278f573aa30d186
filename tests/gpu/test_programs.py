"""Programs of many steps, and the shaders written for them."""

import re

import nonan
import numpy as np
import pytest
from gpu.support import Builder, counting, hard_values, on_gpu
from nonan import oracle
from nonan._ir.ops import TABLE, foreign
from nonan._ir.program import Output
from nonan.gpu import _device, _segments, _startup, asarray
from nonan.gpu._array import run
from nonan.gpu._layout import Layout
from nonan.gpu._shader import library, writer
from nonan.gpu._tiles import TERMS_PER_THREAD, Launch, schedule
from nonan.testing import assert_same_bits

FLOAT32, INT64 = np.dtype("float32"), np.dtype("int64")
SUM = TABLE["sum"]


def iou_program():
    builder = Builder()
    overlap, a, b = (builder.input(FLOAT32) for _ in range(3))
    union = builder.call("subtract", builder.call("add", a, b), overlap)
    ratio = builder.call("div_or", overlap, union, builder.scalar(FLOAT32))
    return builder.finish([Output(ratio), Output(builder.call("less", a, union))])


def chain(op, dtype, length, **output):
    builder = Builder()
    value = x = builder.input(dtype)
    for _ in range(length):
        value = builder.call(op, value, x)
    return builder.finish([Output(value, **output)])


@pytest.mark.parametrize("bindings", [8, 4])
def test_each_step_has_the_bits_of_its_op_alone(bindings, limit):
    limit(bindings=bindings)
    overlap, a, b = hard_values(FLOAT32, 500, 3)
    ratio, mask = run(iou_program(), a.shape, [asarray(overlap), a, b], [-1])
    with np.errstate(all="ignore"):
        assert_same_bits(ratio.numpy(), nonan.div_or(overlap, a + b - overlap, -1))
        assert_same_bits(mask.numpy(), a < a + b - overlap)


def test_a_changing_scalar_or_length_compiles_nothing(gpu):
    asarray(np.ones(4, "float32")) * 1.0
    compiled = _device.pipeline.cache_info().misses
    for n in range(1, 30):
        assert on_gpu(lambda x, n=n: x * n, np.ones(n, "float32")).tolist() == [n] * n
    assert _device.pipeline.cache_info().misses == compiled


def test_stored_and_summed_outputs_together(gpu):
    x, w = counting((5, 70), "int64"), counting(70, "int8")
    builder = Builder()
    weight = builder.input(w.dtype)
    product = builder.call("multiply", builder.input(INT64), weight)
    outputs = [
        Output(product, SUM, (1,)),
        Output(weight),
        Output(builder.cast(weight, INT64), SUM, (1,)),
        Output(product, SUM, (0,)),
        Output(builder.scalar(INT64), SUM, (0, 1)),
    ]
    spread = np.broadcast_to(w, x.shape)
    expected = [
        (x * w).sum(1, keepdims=True),
        spread,
        spread.sum(1, keepdims=True),
        (x * w).sum(0, keepdims=True),
        [[2 * x.size]],
    ]
    results = run(builder.finish(outputs), x.shape, [w, x], [2])
    for result, right in zip(results, expected, strict=True):
        assert_same_bits(result.numpy(), right)


def test_more_arrays_than_a_shader_can_bind(gpu):
    arrays = list(counting((100, 9), "int64"))
    builder = Builder()
    total = builder.input(INT64)
    for _ in arrays[1:]:
        total = builder.call("add", total, builder.input(INT64))
    assert_same_bits(run(builder.finish([Output(total)]), (9,), arrays)[0].numpy(), sum(arrays))


def test_ten_thousand_steps(gpu):
    x = counting(9, "int32")
    assert_same_bits(run(chain("add", x.dtype, 10_000), x.shape, [x])[0].numpy(), 10_001 * x)


def test_the_most_loop_iterations_that_a_thread_can_have(gpu):
    """llvmpipe silently stops a thread's loops after 65,535 iterations."""
    x = asarray(np.linspace(2, 3, TERMS_PER_THREAD))
    programs = (chain("xlogy", x.dtype, n, reduction=SUM, axes=(0,)) for n in range(30, 0, -1))
    program = next(it for it in programs if len(_segments.split(it, 8)) == 1)
    expected = x
    for _ in program.steps[1:]:
        expected = nonan.xlogy(expected, x)
    assert run(program, x.shape, [x])[0].item() == expected.sum().item()


def test_inputs_must_suit_the_program(gpu):
    for wrong in (np.ones(3, "float64"), np.ones(4, "float32")):
        with pytest.raises(ValueError, match="does not suit"):
            run(chain("add", FLOAT32, 1), (3,), [wrong])


def test_a_foreign_ufunc_is_named_unless_it_is_dead():
    builder = Builder()
    x = builder.input(FLOAT32)
    root = builder.call(foreign(np.cbrt, 0, (False,)), x)
    assert len(_segments.split(builder.finish([Output(x)]), 8)) == 1
    with pytest.raises(TypeError, match="cbrt"):
        _segments.split(builder.finish([Output(root)]), 8)


def test_a_formula_is_one_shader_with_16_byte_loads():
    (segment,) = _segments.split(iou_program(), 8)
    steps, outputs = segment.program
    sizes = [steps[output.step].dtype.itemsize for output in outputs] + [4] * 3
    layouts = tuple(Layout.dense((1000, 999), size) for size in sizes)
    launch = Launch(segment.program, (1000, 999), layouts, tuple(range(5)))
    (dispatch,) = schedule(launch, _device.Limits(1 << 27, 256, 8)).dispatches
    source = writer.source(dispatch.shader)
    assert source.count("array<U128>") == 4
    assert "fn div_or_float32" in source
    assert "float64" not in source


def test_without_features_hardware_floats_appear_only_in_estimates():
    with_floats = {name for name, text in library.definitions().items() if "f32" in text}
    assert all(re.match("(floor_)?estimate_|long_quotient_", name) for name in with_floats)
    assert "estimate_ratio" in with_floats


def test_the_known_answers_are_the_oracles():
    for x, y, *answers in _startup.KNOWN_ANSWERS:
        for (op, dtype), answer in zip(_startup.CHECKED_OPS, answers, strict=True):
            with np.errstate(over="ignore"):
                assert_same_bits(answer, float(getattr(oracle, op)(*np.array([x, y], dtype))))
