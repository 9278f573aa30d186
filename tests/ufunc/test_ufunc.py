"""The functions behave as NumPy's own ufuncs do."""

import functools
import itertools
import pickle
import tracemalloc

import nonan
import numpy as np
import pytest
from nonan.testing import assert_same_bits
from nonan.testing._values import generate
from numpy._core.multiarray import get_handler_name
from ops_table import FLOATING, OPS, OPS_AND_DTYPES, assert_meets_contract

every_op = pytest.mark.parametrize("op", OPS.values(), ids=str)
binary_ops = pytest.mark.parametrize(
    ("op", "dtype"),
    [
        (op, d)
        for op, d in OPS_AND_DTYPES
        if op.arity == 2 and d in FLOATING and op.result_dtype(d) == d
    ],
    ids=str,
)


def sample(dtype, size, count=2, family="ordinary"):
    return generate(family, np.random.default_rng(4), dtype, size, count)


@every_op
def test_is_a_documented_ufunc(op):
    assert type(op.ufunc) is np.ufunc
    assert (op.ufunc.__name__, op.ufunc.nin, op.ufunc.nout) == (op.name, op.arity, 1)
    for heading in "Parameters", "Returns", "Examples":
        assert f"\n{heading}\n---" in op.ufunc.__doc__


def test_aliases_are_the_same_objects():
    assert nonan.multiply_no_nan is nonan.mul_no_nan
    assert nonan.divide_no_nan is nonan.div_no_nan


@every_op
def test_pickles_by_its_public_name(op):
    assert pickle.dumps(op.ufunc, 0) == f"cnonan\n{op.name}\np0\n.".encode()
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        assert pickle.loads(pickle.dumps(op.ufunc, protocol)) is op.ufunc


@every_op
def test_dispatches_to_array_ufunc(op):
    class Recorder:
        def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
            return ufunc, method, len(inputs)

    assert op.ufunc(*[1] * (op.arity - 1), Recorder()) == (op.ufunc, "__call__", op.arity)


@every_op
def test_lists_scalars_and_empty_arrays(op):
    def call(operand):
        return op.ufunc(*[operand] * op.arity)

    expected = getattr(nonan.oracle, op.name)(*[1.0] * op.arity)
    if not op.exact:
        expected = call(np.ones(1))[0]
    for operand in 1.0, np.float64(1), np.array(1.0):
        assert isinstance(call(operand), np.generic)
        assert_same_bits(call(operand), expected)
    assert_same_bits(call([[1.0, 1.0]]), np.full((1, 2), expected))
    assert_same_bits(call(np.ones((0, 3))), np.full((0, 3), expected))


@every_op
def test_where_leaves_the_other_elements(op):
    arrays = sample(op.dtypes[0], 300, op.arity)
    where = np.random.default_rng(5).random(300) < 0.7
    expected = op.ufunc(*arrays)
    out = np.full_like(expected, 7)
    assert op.ufunc(*arrays, out=out, where=where) is out
    expected[~where] = 7
    assert_same_bits(out, expected)


@pytest.mark.parametrize("shape", [(), 3, 1000, 1 << 16, 1 << 20])
@pytest.mark.parametrize("kind", [np.ndarray, np.recarray])
def test_where_leaves_zeros_in_a_new_array(shape, kind):
    x = np.full(shape, 3.0).view(kind)
    where = (np.arange(x.size) % 3 == 1).reshape(shape)
    for _ in range(3):
        nonan.div_no_nan(x, 2)
    result = nonan.div_no_nan(x, 1, where=where, out=None)
    assert_same_bits(np.asarray(result), np.where(where, 3.0, 0))


@pytest.mark.parametrize("length", [2, 30, 256, 1000])
def test_where_leaves_zeros_in_a_new_outer_product(length):
    x = np.full(length, 3.0)
    where = np.arange(length) % 3 == 1
    for _ in range(3):
        nonan.div_no_nan.outer(x, x)
    result = nonan.mul_no_nan.outer(x, x, where=where, out=None)
    assert_same_bits(result, np.tile(np.where(where, 9.0, 0), (length, 1)))


@pytest.mark.parametrize("name", ["accumulate", "at", "outer", "reduce", "reduceat"])
def test_the_methods_look_like_numpys(name):
    ours, numpys = getattr(nonan.xdivy, name), getattr(np.ufunc, name).__get__(nonan.xdivy)
    assert type(ours) is type(numpys)
    for it in "__self__", "__name__", "__qualname__", "__doc__", "__text_signature__":
        assert getattr(ours, it) == getattr(numpys, it)
    assert pickle.dumps(ours) == pickle.dumps(numpys)
    assert pickle.loads(pickle.dumps(ours)) == ours


def test_a_wrapper_inherits_no_method_that_would_bypass_it():
    attributes = vars(nonan.xdivy)
    attributes.pop("__signature__", None)  # NumPy keeps it there once anyone has asked for it.
    assert dict(attributes.items()) == {"__module__": "nonan", "__qualname__": "xdivy"}
    assert len(attributes) == len(list(attributes.values())) == 2
    for wrapper in functools.wraps(nonan.xdivy)(lambda x, y: 0), nonan.fuse(nonan.xdivy):
        assert not {"accumulate", "at", "outer", "reduce", "reduceat"} & set(dir(wrapper))


def test_where_leaves_the_memory_handler_as_it_was_after_an_error():
    with pytest.raises(ValueError, match="broadcast"):
        nonan.div_no_nan(np.ones(3), 1, where=[True, False], out=None)
    assert get_handler_name() == "default_allocator"


@binary_ops
def test_reduce_and_accumulate_fold_from_the_left(op, dtype):
    values = (1 + np.random.default_rng(6).random((70, 40)) / 4).astype(dtype)
    for axis in 0, 1:
        folded = np.stack(list(itertools.accumulate(np.moveaxis(values, axis, 0), op.ufunc)), axis)
        assert_same_bits(op.ufunc.accumulate(values, axis), folded)
        assert_same_bits(op.ufunc.reduce(values, axis), folded.take(-1, axis))
    line = values[0]
    assert_same_bits(op.ufunc.accumulate(line), folded[0])
    pieces = [functools.reduce(op.ufunc, piece) for piece in (line[:5], line[5:])]
    assert_same_bits(op.ufunc.reduceat(line, [0, 5]), np.array(pieces))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("ufunc", [nonan.mul_no_nan, nonan.div_no_nan, nonan.xdivy])
def test_the_guard_acts_at_every_step_of_a_series(ufunc, dtype, simd_level):
    for values in itertools.product([3, -0.0, np.inf, np.nan, 0.7], repeat=4):
        values = np.array(values, dtype)
        steps = np.array(list(itertools.accumulate(values, ufunc)))
        assert_same_bits(ufunc.accumulate(values), steps)
        assert_same_bits(ufunc.reduce(values), steps[-1])
        ufunc.at(values, [0, 0, 0], values[1:].copy())
        assert_same_bits(values[0], steps[-1])


def test_reducing_integers_promotes_them():
    assert_same_bits(nonan.div_no_nan.reduce(np.int8([1, 2, 4])), 0.125)
    assert_same_bits(nonan.div_no_nan.accumulate([8, 2, 0]), [8.0, 4.0, 0.0])
    assert_same_bits(nonan.complex_div.reduce([1.0, 2.0]), 0.5 + 0j)
    with pytest.raises(ValueError, match="no identity"):
        nonan.div_no_nan.reduce([])


@binary_ops
def test_outer_and_at(op, dtype):
    x, y = sample(dtype, 6)
    assert_meets_contract(op, [x[:, None], y], op.ufunc.outer(x, y))
    indices = [0, 3, 3, 5, 0, 3]
    expected = x.copy()
    for index, operand in zip(indices, y, strict=True):
        expected[index] = op.ufunc(expected[index], operand)
    op.ufunc.at(x, indices, y)
    assert_same_bits(x, expected)


@pytest.mark.parametrize("dtype", ["bool", "int8", "longlong", "float16", "float64", "complex64"])
def test_at_with_negative_indices_strides_and_a_scalar(dtype, simd_level):
    indices = np.random.default_rng(0).integers(-700, 700, 20_000)[::2]
    for values in np.array(-1).astype(dtype), np.resize([1, -1, 1], 30_000).astype(dtype)[::-3]:
        got, expected = np.arange(1400).astype(dtype), np.arange(1400).astype(dtype)
        nonan.mul_no_nan.at(got[::-2], indices, values)
        np.multiply.at(expected[::-2], indices, values)
        assert np.array_equal(got, expected)
    with pytest.raises(IndexError):
        nonan.mul_no_nan.at(got, [1400], values[:1])


def test_at_with_one_operand():
    x = np.array([4.0, 0.0, 2.0])
    nonan.reciprocal_no_nan.at(x, [0, 1, 2, 2])
    assert_same_bits(x, [0.25, 0.0, 2.0])


def test_bad_calls_leave_out_untouched():
    out = np.full(3, 7.0)
    with pytest.raises(ValueError, match="could not be broadcast"):
        nonan.div_no_nan(np.ones(3), np.ones(4), out=out)
    with pytest.raises(TypeError, match="Cannot cast ufunc 'div_no_nan' output"):
        nonan.div_no_nan(np.ones(3), 1j, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        nonan.div_no_nan(np.ones(3), 2, out=out)
    assert (out == 7).all()


@every_op
def test_no_value_warns_or_raises(op):
    for dtype in op.dtypes:
        arrays = sample(dtype, 2000, op.arity, "mixed")
        expected = op.ufunc(*arrays)
        with np.errstate(all="raise"):
            assert_same_bits(op.ufunc(*arrays), expected)


def test_numpy_still_warns_about_its_own_cast():
    x = np.ones(30_000)
    x[0] = 1e300
    with pytest.warns(RuntimeWarning, match="overflow"):
        nonan.div_no_nan(x, x, dtype=np.float32)


def test_any_nonzero_byte_is_true():
    x = np.uint8([2, 1, 0, 128]).view(bool)
    assert nonan.mul_no_nan(x, x[::-1]).view(np.uint8).tolist() == [1, 0, 0, 1]


def test_a_call_that_casts_allocates_only_its_output():
    x, y = np.ones(2**22, np.float32)[::2], np.ones(2**21, np.int64)
    tracemalloc.start()
    result = nonan.div_no_nan(x, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.nbytes <= peak < result.nbytes + 2**20
