"""A call that is taken before NumPy's iterator gives just what NumPy's own way in does."""

import itertools
import warnings

import nonan
import numpy as np
import pytest
from hostile.support import linux_only, run_scenario
from hypothesis import given, settings
from hypothesis import strategies as st
from nonan.testing import assert_same_bits
from nonan.testing._strategy import LAYOUTS
from nonan.testing._values import generate
from ops_table import BFLOAT16, FLOATING, INTEGER, OPS

DTYPES = [*FLOATING, *INTEGER, *map(np.dtype, "??ffddqQ")]
SIGNALLING = np.uint32([0x7F800001]).view("f4")[0], np.uint64([0x7FF << 52 | 1]).view("f8").item()
SCALARS = [
    *(0, 1, -1, 127, 128, 255, 256, -129, 2049, 65520, 2**24 + 1, 2**31, 2**53 + 1, 2**63, 2**70),
    *(2**60 + 2**36 + 1, True, False, 0.0, -0.0, 0.1, 1e-5, 1e-8, 65519.9, 7e4, 1e-40, 3.5e38),
    *(1 + 2**-8 + 2**-30, 5e-324, np.inf, -np.nan, 0j, 1 - 2j, 1e-60j, complex(1e60, np.nan)),
    *SIGNALLING,
    *np.uint16([1, 0x3DCD, 0x4780, 0x7F7F, 0x7F81, 0x8000, 0xFF80, 0xFFC0]).view(BFLOAT16),
    *(dtype.type(value) for dtype in DTYPES for value in (0, 3)),
    *(np.int64(2**53 + 1), np.float32(np.nan), np.float16(6e-8), np.longdouble(1), "1", None),
]
SHAPES = [(), (1,), (0, 3), (16,), (777,), (5, 3), (700, 3), (9, 130), (40, 1100), (1, 6, 1)]
SHAPES += [(70, 300), (3, 40, 128), (50, 2, 3), (4, 3, 5, 6), (2,) * 9]
LARGE_SHAPES = [(300_001,), (100_001, 3), (3001, 128), (520, 530), (7, 300, 130), (3, 100_001)]


def outcome(ufunc, arguments, keywords, memory):
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn"):
        warnings.simplefilter("always")
        try:
            result = ufunc(*arguments, **keywords)
        except Exception as error:
            return None, memory, (type(error), str(error))
    strides = [by for n, by in zip(result.shape, result.strides, strict=True) if n > 1]
    is_out = any(result is it for it in (arguments[-1], keywords.get("out")))
    facts = type(result), result.dtype.char, strides, result.flags.owndata, is_out
    return result, memory, (*facts, [str(it.message) for it in caught])


def assert_both_ways_agree(ufunc, make_call):
    """`make_call` gives the same arguments and keywords each time, and all that may be written."""
    short = outcome(ufunc, *make_call())
    arguments, keywords, memory = make_call()
    # Any other keyword leaves the call to NumPy.
    long = outcome(ufunc, arguments, keywords | {"subok": True}, memory)
    assert short[2] == long[2]
    for got, expected in zip(short[:2], long[:2], strict=True):
        if expected is not None:
            assert_same_bits(got, expected)


def random_array(rng, shape, dtype):
    family = "mixed" if rng.random() < 0.2 else "ordinary"
    (values,) = generate(family, rng, dtype, 997, 1)
    if rng.random() < 0.5 or not shape:
        layouts = ["packed"] * 4 + list(LAYOUTS)
        return LAYOUTS[layouts[rng.integers(len(layouts))]](np.resize(values, shape))
    order, margin = rng.permutation(len(shape)), rng.integers(2)
    whole = np.resize(values, [shape[axis] + margin for axis in order])
    steps = rng.choice([1, 1, 1, -1], len(shape))
    return whole.transpose(np.argsort(order))[*map(slice, shape)][*(np.s_[::it] for it in steps)]


def random_call(op, seed, shapes):
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def broadcastable():
        return tuple(pick([n, n, 1]) for n in shape)[pick([0, 0, 1]) :]

    shape, usual = pick(shapes), pick(DTYPES)
    arguments = [
        pick(SCALARS)
        if rng.random() < 0.2
        else random_array(rng, pick([shape, broadcastable()]), pick([usual, pick(DTYPES)]))
        for _ in range(op.arity)
    ]
    if rng.random() < 0.5:
        with_none = [(arguments, {"out": None}), ([*arguments, None], {})]
        return *pick([(arguments, {})] * 4 + with_none), None
    try:
        types = [type(it) if type(it) in (int, float, complex) else it.dtype for it in arguments]
        dtype = op.ufunc.resolve_dtypes((*types, None))[-1]
    except (TypeError, AttributeError):
        dtype = usual
    out = random_array(rng, pick([shape] * 5 + [broadcastable()]), pick([dtype] * 7 + [usual]))
    if rng.random() < 0.4 and out.shape:
        arguments[rng.integers(op.arity)] = pick([out, out, out[::-1], out[:1], out.T, out.real])
    memory = out if out.base is None else out.base
    if rng.random() < 0.5:
        return pick([([*arguments, out], {}), (arguments, {"out": out})]) + (memory,)  # noqa: RUF005
    mask = np.array(rng.random(broadcastable()) < pick([0, 0.02, 0.5, 0.98, 1]))
    return arguments, {"out": out, "where": LAYOUTS[pick(list(LAYOUTS))](mask)}, memory


any_op = st.sampled_from(list(OPS.values()))
seeds = st.integers(0, 2**32 - 1)


@settings(max_examples=max(settings().max_examples, 600))
@given(any_op, seeds)
def test_any_small_call(op, seed):
    assert_both_ways_agree(op.ufunc, lambda: random_call(op, seed, SHAPES))


@settings(max_examples=max(settings().max_examples // 4, 200))
@given(any_op, seeds)
def test_any_call_on_several_threads(op, seed):
    nonan.set_num_threads(3)
    assert_both_ways_agree(op.ufunc, lambda: random_call(op, seed, LARGE_SHAPES))


@pytest.mark.parametrize("dtype", dict.fromkeys(it.char for it in DTYPES))
def test_every_scalar_beside_every_dtype(dtype):
    x = np.ones(2, BFLOAT16 if dtype == BFLOAT16.char else dtype)
    for scalar, ufunc in itertools.product(SCALARS, [nonan.mul_no_nan, nonan.div_no_nan]):
        for arguments in (x, scalar), (scalar, x[0]):
            assert_both_ways_agree(ufunc, lambda arguments=arguments: (arguments, {}, None))


def test_scalars_alone():
    for pair in itertools.product(SCALARS[:38], repeat=2):
        for ufunc in nonan.mul_no_nan, nonan.xdivy, nonan.reciprocal_no_nan:
            assert_both_ways_agree(ufunc, lambda it=pair[: ufunc.nin]: (it, {}, None))


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "f4", "f8", "c8", "c16"])
def test_counts_and_masks_that_a_kernel_converts_itself(dtype, simd_level):
    rng = np.random.default_rng(0)
    x, y = generate("mixed", rng, dtype, 130 * 257)
    ufunc = nonan.div_no_nan
    if x.dtype.kind in "fc":
        # Any byte but 0 is true.
        ufunc, y = nonan.mul_no_nan, rng.choice(np.uint8([0, 1, 2, 255]), x.size).view(bool)
    rows = x.reshape(-1, 130)
    for operands in (x, y), (x[::3], y[::-3]), (rows, y[:257, None]), (x[0], y), (x, y[1]):
        assert_both_ways_agree(ufunc, lambda operands=operands: (operands, {}, None))


@pytest.mark.parametrize("size", [3, 300_000])
@pytest.mark.parametrize("in_place", [False, True])
def test_the_cast_of_a_signalling_nan(size, in_place):
    def make_call():
        x, y = np.full(size, 2, "f4"), np.full(size, 3.0)
        x[-1] = SIGNALLING[0]
        return (x, y), {"out": y} if in_place else {}, y

    assert_both_ways_agree(nonan.mul_no_nan, make_call)


def test_outputs_that_numpy_refuses_or_warns_about():
    def read_only():
        return np.frombuffer(bytes(48)).reshape(2, 3)

    def repeating():
        return np.lib.stride_tricks.as_strided(np.zeros(4), (2, 3), (8, 8))

    def broadcast():
        return np.broadcast_arrays(np.zeros(3), np.zeros((1, 3)))[0]

    for make in read_only, repeating, broadcast, lambda: (np.zeros(3),), lambda: ..., lambda: None:
        x = np.arange(3.0)
        assert_both_ways_agree(nonan.xdivy, lambda make=make, x=x: ((x, 2), {"out": make()}, None))
    for out in x, None:
        assert_both_ways_agree(nonan.xdivy, lambda out=out: ((x, 2, out), {"out": out}, None))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(-1,), (-1, 3), (-1, 128), (-1, 1000), (40, -1)], ids=str)
def test_results_that_are_streamed(shape, dtype):
    """The second has memory that was used before."""
    x = np.resize(np.arange(1, 1000, dtype=dtype), 36_000 * 256).reshape(shape)
    for value in 1, 2:
        weights = np.full((*x.shape[:-1], 1), value, "int8")
        assert np.array_equal(nonan.mul_no_nan(x, weights), x * value)


@linux_only
def test_a_mask_with_a_broadcast_is_shared_among_threads():
    """NumPy would hand it over in pieces too small for that."""
    printed = run_scenario("""
        rows, mask = np.ones((1 << 18, 3), "float32"), np.ones((1 << 18, 1), bool)
        for keywords in {"subok": True}, {}:
            before = thread_count()
            nonan.mul_no_nan(rows, mask, **keywords)
            print(thread_count() - before)
    """)
    assert printed == ["0", "3"]
