"""Operands that touch an inaccessible page: one stray byte, read or written, is a crash."""

import ctypes
import itertools
import mmap
import os

import nonan
import numpy as np
import pytest
from hostile.support import linux_only
from nonan.testing import assert_same_bits
from nonan.testing._values import generate
from ops_table import OPS_AND_DTYPES

pytestmark = linux_only

PROT_NONE = 0


def is_readable(address):
    """Asks the kernel to copy the byte, which fails instead of faulting."""
    reader, writer = os.pipe()
    written = ctypes.CDLL(None).write(writer, ctypes.c_void_p(address), ctypes.c_size_t(1))
    os.close(reader)
    os.close(writer)
    return written == 1


def guarded(pages):
    """Bytes with a guard page on either side."""
    page = mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, (pages + 2) * page, mmap.MAP_PRIVATE), np.uint8)
    for guard in whole.ctypes.data, whole.ctypes.data + (pages + 1) * page:
        assert is_readable(guard)
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), PROT_NONE)
        assert not is_readable(guard)
    return whole[page:-page]


def place(values, memory, step, at_end):
    """A copy of `values` with this step, whose outermost element touches a guard page."""
    span = ((len(values) - 1) * abs(step) + 1) * values.itemsize
    view = (memory[-span:] if at_end else memory[:span]).view(values.dtype)[::step]
    view[...] = values
    return view


def check(op, arrays, expected, memories, step, at_end):
    values = [*arrays, np.ones_like(expected)]
    operands = [place(*pair, step, at_end) for pair in zip(values, memories, strict=True)]
    assert_same_bits(op.ufunc(*operands), expected)


@pytest.mark.parametrize(("op", "dtype"), OPS_AND_DTYPES, ids=str)
def test_short_calls(op, dtype, simd_level):
    memories = [guarded(3) for _ in range(op.arity + 1)]
    arrays = generate("ordinary", np.random.default_rng(8), dtype, 200, op.arity)
    expected = op.ufunc(*arrays)
    lengths = 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 192, 200
    for length, step, at_end in itertools.product(lengths, (1, 2, 3, -1), (False, True)):
        check(op, [a[:length] for a in arrays], expected[:length], memories, step, at_end)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c16"])
def test_transposed_operands_and_chains(dtype):
    memory, chain = guarded(400), nonan.fuse(lambda x: x * x + x)
    for rows, at_end in itertools.product((64, 67, 80), (False, True)):
        values = np.resize(np.arange(97).astype(dtype), rows * 1040)
        flat, ones = place(values, memory, 1, at_end), np.ones((rows, 1040), dtype)
        assert_same_bits(nonan.mul_no_nan(ones, flat.reshape(-1, rows).T), flat.reshape(-1, rows).T)
        assert_same_bits(chain(flat), values * values + values)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("size", [300_001, 4_000_003])
def test_calls_that_are_split_or_streamed(threads, size):
    op, dtype = next(pair for pair in OPS_AND_DTYPES if pair[1] == np.float32)
    memories = [guarded(size * dtype.itemsize // mmap.PAGESIZE + 1) for _ in range(op.arity + 1)]
    arrays = [np.arange(size, dtype=dtype)] * op.arity
    expected = op.ufunc(*arrays)
    nonan.set_num_threads(threads)
    for at_end in False, True:
        check(op, arrays, expected, memories, 1, at_end)
