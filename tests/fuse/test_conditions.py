"""Fused calls under memory limits, signals, forks, threads and foreign float modes."""

import itertools
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import nonan
import numpy as np
import pytest
from hostile import test_float_modes as float_modes
from hostile.support import linux_only, run_scenario
from hostile.test_guard_pages import guarded, place
from nonan.testing import assert_same_bits
from ops_table import FLOATING

MEMORY = """
def memory(field):
    line = next(line for line in open("/proc/self/status") if line.startswith(field))
    return int(line.split()[1]) << 10
"""


def run_measuring(code):
    return " ".join(run_scenario(MEMORY + textwrap.dedent(code)))


@linux_only
def test_peak_memory_stays_small_beyond_the_results():
    run_measuring("""
        flat = np.ones(3 << 23, "float32")
        centre = nonan.fuse(lambda x, axis: np.square(x - x.mean(axis, keepdims=True)).mean(axis))
        for shape in (-1, 3), (3, -1), (4096, -1), (64, -1), (-1, 2, 3):
            x = flat.reshape(shape)
            mask = np.broadcast_to(np.int8(1), x.shape)
            for axis in None, 0, -1:
                for call in (
                    lambda: nonan.weighted_mean(x, mask, axis=axis),
                    lambda: nonan.normalize(x.view("float16")[..., 1::2].T, axis=axis),
                    lambda: centre(x, axis),
                ):
                    open("/proc/self/clear_refs", "w").write("5")
                    before = memory("VmRSS")
                    extra = -call().nbytes + memory("VmHWM") - before
                    assert extra < 16 << 20, (shape, axis, extra)
    """)


@linux_only
def test_a_memmap_streams_and_a_failed_allocation_is_a_memory_error(tmp_path):
    printed = run_measuring(f"""
        import resource
        x = np.memmap({str(tmp_path / "data")!r}, "float32", "w+", shape=(1 << 13, 1 << 12))
        x[-1, -1] = 5
        x = np.memmap(x.filename, "float32", "r", shape=x.shape)
        nonan.weighted_sum(x, 1.0)
        # This limits private memory, and not the mapping of a file.
        resource.setrlimit(resource.RLIMIT_DATA, (memory("VmData") + (24 << 20), -1))
        try:
            nonan.normalize(x)
        except MemoryError:
            print(nonan.weighted_mean(x, x), nonan.weighted_sum(x.T, 2, axis=0)[-1])
    """)
    assert printed == "5.0 10.0"


@linux_only
def test_no_room_for_working_memory_is_a_memory_error():
    printed = run_measuring("""
        import resource
        nonan.set_num_threads(1)
        x = np.ones((512, 2048), complex)
        sums = nonan.fuse(lambda x: [(x * k).sum(0) for k in range(8)])
        sums.explain(x)
        resource.setrlimit(resource.RLIMIT_DATA, (memory("VmData") + (2 << 20), -1))
        try:
            sums(x)
        except MemoryError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))
        assert sums(x)[2][0] == 1024
    """)
    assert "working memory" in printed


@linux_only
def test_memory_stays_flat_over_many_calls():
    growth = run_measuring("""
        import gc
        gc.disable()
        formula = nonan.fuse(lambda x, s: nonan.div_no_nan(np.exp(x), s).sum())
        def churn(calls):
            for call in range(calls):
                # One call in ten needs a new plan.
                formula(np.ones(3 if call % 10 else call % 7000), call + 0.5)
            return memory("VmRSS")
        before = churn(10_000)
        print(churn(40_000) - before)
    """)
    assert int(growth) < 1 << 20


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("term", ["x * y", "np.tanh(x * y)", "(x * y).sum(0)"])
@pytest.mark.sweep(2)
def test_ctrl_c_stops_a_call_that_would_take_hours(threads, term):
    printed = run_scenario(f"""
        nonan.set_num_threads({threads})
        x = np.broadcast_to(1.0, (1 << 23, 1 << 23))
        try:
            press_ctrl_c_after(0.1)
            nonan.fuse(lambda x, y: ({term}).sum())(x, x)
        except KeyboardInterrupt:
            print(nonan.weighted_sum(np.ones(1 << 20), 2))
    """)
    assert printed == ["2097152.0"]


def test_the_gil_is_released():
    x, ticks = np.broadcast_to(np.float32(1), (1 << 28,)), []
    nonan.set_num_threads(1)
    worker = threading.Thread(target=nonan.weighted_mean, args=(x, x))
    worker.start()
    while worker.is_alive():
        time.sleep(0.001)
        ticks.append(None)
    assert len(ticks) > 5


@float_modes.pytestmark
@pytest.mark.parametrize("mode", float_modes.MODES)
def test_float_modes_left_set_change_nothing(mode):
    x = np.full(1 << 20, 1e-40, "float32")

    @nonan.fuse
    def formula(x, c):
        guarded = nonan.div_no_nan(x, 1e-40), nonan.div_no_nan(x, c)
        return *guarded, x.mean(), np.sqrt(x), np.fmod(x, 1), x.astype(float), x > 0, x / 0

    def results():
        sums = nonan.weighted_sum(x, 1.0), nonan.weighted_sum(np.float32(1), 1e-40)
        return *formula(x, nonan.constant(x[:1])), *sums

    expected = results()
    nonan.set_num_threads(5)
    with float_modes.left_set(mode):
        got = results()
    for pair in zip(got, expected, strict=True):
        assert_same_bits(*pair)


@linux_only
@pytest.mark.parametrize("dtype", [np.dtype("int8"), *FLOATING], ids=str)
def test_no_input_is_read_beyond_its_ends(dtype):
    memory = guarded(32)

    def formula(x):
        return x + 1, x.sum(0), x.sum(-1), np.where(x != 0, x, 1), x.astype("complex64"), x.imag

    for size, step, at_end in itertools.product([3, 66, 195, 2049], [1, -1, 2], [False, True]):
        x = place(np.resize(np.array([1, 0, -1], dtype), size), memory, step, at_end)
        for view in x, x.reshape(-1, 3).T, np.broadcast_to(x[:, None], (size, 3)):
            if dtype.itemsize > 2 or size < 200:
                for pair in zip(nonan.fuse(formula)(view), formula(view), strict=True):
                    assert_same_bits(*pair)


@linux_only
def test_fork_while_another_thread_is_inside_a_call():
    run_scenario("""
        ones = np.ones((512, 512))
        formula = nonan.fuse(lambda x: np.floor(nonan.normalize(x) * 512).sum())
        def keep_calling():
            while True:
                formula(ones)
        # It is still at it when the interpreter exits.
        threading.Thread(target=keep_calling, daemon=True).start()
        for rows in range(500, 512):
            in_child(lambda: np.testing.assert_equal(formula(ones[:rows]), rows * 512))
    """)


def test_many_threads_at_once_while_the_thread_count_changes():
    x = np.random.default_rng(0).normal(size=(300, 700))
    formula = nonan.fuse(lambda x, s: np.floor(nonan.normalize(x) * s).sum(0) / x.sum())
    calls = [(x[: 280 + index % 20], index) for index in range(120)]
    expected = [formula(*call) for call in calls]

    def call_with_new_count(call):
        nonan.set_num_threads(1 + call[1] % 5)
        return formula(*call)

    with ThreadPoolExecutor(8) as executor:
        assert_same_bits(list(executor.map(call_with_new_count, calls)), expected)
