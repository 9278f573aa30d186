"""Floating-point modes that another library left set."""

import ctypes
import platform
import struct
from contextlib import contextmanager

import nonan
import numpy as np
import pytest
from nonan.testing import assert_same_bits
from nonan.testing._values import generate
from ops_table import FLOATING, OPS

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's fenv_t")

# Where `fenv_t` keeps the control register (MXCSR or FPCR), and the bits that each mode flips.
if platform.machine() == "x86_64":
    CONTROL = 28
    MODES = {"flush to zero": 0x8040, "round upward": 0x4000, "trap": 0x0E80}
else:
    CONTROL = 0
    MODES = {"flush to zero": 1 << 24, "round upward": 1 << 22}


def environment():
    state = ctypes.create_string_buffer(64)
    assert ctypes.CDLL("libm.so.6").fegetenv(state) == 0
    return state


@contextmanager
def left_set(mode):
    """Also checks that the mode is still set when the block ends."""
    original, changed = environment(), environment()
    (control,) = struct.unpack_from("I", changed, CONTROL)
    struct.pack_into("I", changed, CONTROL, control ^ MODES[mode])
    apply = ctypes.CDLL("libm.so.6").fesetenv
    assert apply(changed) == 0
    try:
        yield
        after = environment()
    finally:
        apply(original)
    status_flags = 0x3F
    assert struct.unpack_from("I", after, CONTROL)[0] | status_flags == (
        control ^ MODES[mode] | status_flags
    )


def test_the_modes_do_change_numpys_results():
    tiny, one = np.float32([1e-40]), np.float64([1])
    with left_set("flush to zero"), np.errstate(all="ignore"):
        flushed = tiny + tiny
    with left_set("round upward"):
        raised = one / 3
    assert flushed == 0
    assert raised > 1 / 3


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("op", OPS.values(), ids=str)
def test_results_ignore_the_mode_and_leave_it_set(op, mode, simd_level):
    nonan.set_num_threads(3)
    for dtype in set(op.dtypes) & set(FLOATING):
        arrays = generate("mixed", np.random.default_rng(3), dtype, 1000, op.arity)
        with left_set(mode):
            result = op.ufunc(*arrays)
        assert_same_bits(result, op.ufunc(*arrays))


@pytest.mark.parametrize("planes", [8, 100])
@pytest.mark.parametrize("keywords", [{}, {"subok": True}, {"dtype": float}], ids=str)
def test_so_do_the_casts_of_a_call_whichever_way_it_goes(planes, keywords):
    x, y = np.ones((planes, 2, 3)), np.full((planes, 1, 3), 1e-40, "float32")
    with left_set("flush to zero"):
        result = nonan.div_no_nan(x, y, **keywords)
    assert_same_bits(result, x / y)


@pytest.mark.parametrize("mode", MODES)
def test_workers_ignore_the_mode_too(mode):
    x = np.arange(2**21, dtype=np.uint32).view(np.float32)
    y = np.resize(np.float32([3, 0, 1e-40]), x.size)
    expected = nonan.div_no_nan(x, y)
    nonan.set_num_threads(40)
    with left_set(mode):
        result = nonan.div_no_nan(x, y)
    assert_same_bits(result, expected)
