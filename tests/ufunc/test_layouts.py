"""Strides, scalars, overlap and threads give the bits of a packed call."""

import itertools

import nonan
import numpy as np
import pytest
from nonan.testing import assert_same_bits
from nonan.testing._strategy import LAYOUTS
from nonan.testing._values import generate
from ops_table import FLOATING, OPS_AND_DTYPES

every_kernel = pytest.mark.parametrize(("op", "dtype"), OPS_AND_DTYPES, ids=str)


def sample(dtype, size, count):
    base = generate("mixed", np.random.default_rng(7), dtype, min(size, 5003), count)
    return [np.resize(array, size) for array in base]


@every_kernel
def test_every_layout_of_every_operand(op, dtype):
    arrays = sample(dtype, 1700, op.arity)
    expected = op.ufunc(*arrays)
    for layout, position in itertools.product(LAYOUTS.values(), range(op.arity + 1)):
        operands = [*arrays, np.ones_like(expected)]
        operands[position] = layout(operands[position])
        assert_same_bits(op.ufunc(*operands), expected)


@every_kernel
def test_scalar_operands(op, dtype):
    arrays = sample(dtype, 300, op.arity)
    for scalars in itertools.product([False, True], repeat=op.arity):
        for index in range(8):
            views = [
                np.broadcast_to(array[index], 300) if scalar else array
                for array, scalar in zip(arrays, scalars, strict=True)
            ]
            assert_same_bits(op.ufunc(*views), op.ufunc(*(view.copy() for view in views)))


@every_kernel
def test_nothing_is_written_outside_out(op, dtype, simd_level):
    arrays = sample(dtype, 140, op.arity)
    expected = op.ufunc(*arrays)
    for length, step in itertools.product(range(141), (1, 2)):
        memory, wanted = np.ones((2, 700), expected.dtype)
        target = slice(200, 200 + length * step, step)
        wanted[target] = expected[:length]
        op.ufunc(*(array[:length] for array in arrays), out=memory[target])
        assert_same_bits(memory, wanted)


@pytest.mark.parametrize(
    ("op", "dtype"), [it for it in OPS_AND_DTYPES if it[1] in FLOATING], ids=str
)
def test_one_special_value_anywhere_among_ordinary_ones(op, dtype, simd_level):
    """The pass changes there, while a pipelined function is some vectors ahead."""
    arrays = list(np.random.default_rng(7).uniform(1, 9, (op.arity, 700)).astype(dtype))
    ordinary = op.ufunc(*arrays)
    for place in range(0, 700, 7):
        special, expected = arrays[-1].copy(), ordinary.copy()
        special[place] = np.inf
        expected[place] = op.ufunc(*(it[place] for it in (*arrays[:-1], special)))
        assert_same_bits(op.ufunc(*arrays[:-1], special), expected)


def just_ahead_of(array, gap, like):
    """Bytes of 7, and a view of them that is `gap` bytes ahead of the array, modulo 1 MiB."""
    memory = np.full(like.nbytes + 2**20 + 128, 7, np.uint8)
    start = 64 + (array.ctypes.data + gap - memory.ctypes.data - 64) % 2**20
    return memory, memory[start : start + like.nbytes].view(like.dtype)


@every_kernel
def test_an_output_just_ahead_of_an_input(op, dtype):
    """Intel's processors would stall, so there it is computed in pieces."""
    for size, gap in (513, 16), (1024, 64), (1700, 240), (2**18 + 1, 16):
        arrays = sample(dtype, size, op.arity)
        expected = op.ufunc(*(array[::-1] for array in arrays))[::-1]
        memory, out = just_ahead_of(arrays[-1], gap, expected)
        assert_same_bits(op.ufunc(*arrays, out=out), expected)
        out.view(np.uint8)[:] = 7
        assert (memory == 7).all()


@pytest.mark.parametrize("lag", [0, 1, 40])
@pytest.mark.parametrize("function", [nonan.div_no_nan, nonan.kl_div])
def test_an_output_just_ahead_of_one_input_that_overwrites_the_other(function, lag):
    x, y = sample(np.dtype("f4"), 5000, 2)
    expected = function(x[lag:], y[lag:])
    _, shared = just_ahead_of(y[lag:], 16, x)
    shared[:] = x
    assert_same_bits(function(shared[lag:], y[lag:], out=shared[: 5000 - lag]), expected)


@every_kernel
def test_any_number_of_threads(op, dtype):
    arrays = sample(dtype, 2**21 // dtype.itemsize + 77, op.arity)
    nonan.set_num_threads(1)
    expected = op.ufunc(*arrays)
    for threads in 2, 5:
        nonan.set_num_threads(threads)
        assert_same_bits(op.ufunc(*arrays, out=np.ones_like(expected)), expected)
        backwards = np.ones_like(expected)[::-1]
        assert_same_bits(op.ufunc(*(a[::-1] for a in arrays), out=backwards), expected[::-1])


@pytest.mark.parametrize(
    ("name", "dtype"), [("xdivy", "f2"), ("mul_no_nan", "c16"), ("complex_abs", "c8")]
)
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.sweep(2)
def test_calls_larger_than_the_cache(name, dtype, threads):
    """Their stores depend on whether `out` has pages yet, and on its alignment."""
    nonan.set_num_threads(threads)
    function, size = getattr(nonan, name), 2**25 // np.dtype(dtype).itemsize + 77
    arrays = sample(np.dtype(dtype), size, function.nin)
    expected = np.resize(function(*(array[:5003] for array in arrays)), size)
    assert_same_bits(function(*arrays), expected)
    for offset in 0, 8:
        out = np.ones(expected.nbytes + offset, np.uint8)[offset:].view(expected.dtype)
        assert_same_bits(function(*arrays, out=out), expected)
    for gap in 8, 16:
        _, out = just_ahead_of(arrays[0], gap, expected)
        assert_same_bits(function(*arrays, out=out), expected)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c16"])
@pytest.mark.parametrize("length", [5, 300, 600_000])
@pytest.mark.sweep(3)
def test_overlap_gives_the_result_of_copied_operands(dtype, length):
    nonan.set_num_threads(4)
    original, y = sample(np.dtype(dtype), 2 * length + 80, 2)

    def view(memory, offset, step):
        return memory[offset : offset + length * abs(step)][::step]

    places = [(0, 1), (1, 1), (40, 1), (0, 2), (1, 2), (2, 2), (0, -1), (1, -1)]
    for source, target in itertools.product(places, repeat=2):
        memory, wanted = original.copy(), original.copy()
        view(wanted, *target)[...] = nonan.xdivy(view(original, *source), y[:length])
        nonan.xdivy(view(memory, *source), y[:length], out=view(memory, *target))
        assert_same_bits(memory, wanted)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c16"])
@pytest.mark.parametrize("shape", [(2, 600), (17, 513), (300, 2101), (2, 67, 1030)], ids=str)
def test_operands_in_the_other_order(dtype, shape, simd_level):
    """Whole squares, what is left beside and below them, and several patches each way."""
    nonan.set_num_threads(3)
    rng = np.random.default_rng(0)
    x, y = rng.integers(1, 250, (2, *shape)).astype(dtype)

    def crossed(array, step=1):
        columns = np.zeros((*shape[:-2], shape[-1], 70 + shape[-2] * abs(step)), array.dtype)
        view = columns.mT[..., 3::, :][..., ::step, :][..., : shape[-2], :]
        view[...] = array
        return view

    for other in crossed(y), crossed(y, 2), crossed(y, -1), crossed(y)[..., ::-1]:
        assert_same_bits(nonan.mul_no_nan(x, other), x * other)
    for narrow in "i1", "u2", "f4":
        other = crossed(rng.integers(1, 99, shape).astype(narrow))
        assert_same_bits(nonan.mul_no_nan(other, x), other * x)
    mask = rng.random(shape) < 0.5
    got = nonan.mul_no_nan(crossed(x), crossed(y), out=x.copy(), where=mask)
    assert_same_bits(got, np.where(mask, x * y, x))


@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize("shape", [(1001, 131), (130, 1025), (9, 20_001), (3, 50, 700)], ids=str)
def test_cropped_operands(dtype, shape):
    """Their patches need no buffer, and are larger than any."""
    nonan.set_num_threads(3)
    arrays = [it.reshape(shape) for it in sample(np.dtype(dtype), np.prod(shape), 2)]
    inside = (slice(3, -3),) * len(shape)
    crops, expected = [np.pad(it, 3)[inside] for it in arrays], nonan.xdivy(*arrays)
    assert_same_bits(nonan.xdivy(*crops), expected)
    memory = np.pad(arrays[0], 3)
    nonan.xdivy(memory[inside], crops[1], out=memory[inside])
    assert_same_bits(memory, np.pad(expected, 3))


def test_a_scalar_operand_inside_out():
    x = np.arange(1.0, 1001.0)
    expected = x / 4
    assert_same_bits(nonan.div_no_nan(x, x[3:4], out=x), expected)


@pytest.mark.parametrize("part", ["real", "imag", "front"])
def test_modulus_stored_over_its_operand(part):
    (z,) = sample(np.dtype("c8"), 300_000, 1)
    expected = nonan.complex_abs(z)
    out = z.view("f4")[: z.size] if part == "front" else getattr(z, part)
    assert_same_bits(nonan.complex_abs(z, out=out), expected)


@pytest.mark.parametrize("length", [5, 300, 300_000])
def test_a_wider_result_stored_over_its_operands(length):
    nonan.set_num_threads(3)
    for parts in (lambda z: (z.imag, z.real)), (lambda z: z.view("f4").reshape(2, -1)):
        (z,) = sample(np.dtype("c8"), length, 1)
        expected = nonan.complex_from_parts(*parts(z))
        assert_same_bits(nonan.complex_from_parts(*parts(z), out=z), expected)
