"""Missing drivers, full memory, a lost device, forks, signals, threads and exit."""

import os
import platform
import sys
import textwrap
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import nonan
import numpy as np
import pytest
from nonan.gpu import Adapter, GpuError, _adapters, asarray
from processes import run_python, start_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, fork or rlimits")

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np, nonan, nonan.gpu as gpu

def error_of(call, kind=gpu.GpuError):
    try:
        call()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")

def status(field):
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))

def start_slow_op():
    # It takes a software adapter about a second.
    x = gpu.asarray(np.ones(1 << 24, "float32"))
    return nonan.xlog1py(x, x, out=x)
"""


def run_script(script, **environment):
    chosen = {"NONAN_GPU_ADAPTER": os.environ.get("NONAN_GPU_ADAPTER", "")}
    return run_python(PRELUDE + textwrap.dedent(script), **chosen | environment)


@pytest.fixture
def lavapipe(adapter):
    if not (adapter.is_software and adapter.backend == "vulkan"):
        pytest.skip("needs lavapipe, which is slow and whose memory is the process's")


@linux_only
def test_importing_loads_no_driver():
    run_script("""
        maps = open("/proc/self/maps").read()
        assert "libvulkan" not in maps and "libEGL" not in maps
    """)


def test_pytorchs_compiler_may_be_imported_after_the_drivers(adapter):
    pytest.importorskip("torch")
    printed = run_script("""
        gpu.synchronize()
        import torch, nonan.torch
        print(nonan.torch.div_no_nan(torch.ones(2), torch.tensor([0, 2])).tolist())
    """)
    assert "[0.0, 0.5]" in printed


def test_no_adapter_says_what_to_install():
    run_script(
        """
        assert gpu.adapters() == [] and not gpu.is_available()
        for call in (lambda: gpu.asarray([1.0]), lambda: gpu.empty(1)):
            assert "mesa-vulkan-drivers" in error_of(call)
            assert "NVIDIA_DRIVER_CAPABILITIES" in error_of(call)
        assert nonan.div_no_nan(1, 0) == 0
        """,
        WGPU_BACKEND="noop",
    )


def test_the_demo_names_the_adapter_and_says_if_it_is_software(adapter):
    demo = "import runpy, sys; sys.modules.update(torch=None, jax=None); "
    demo += "runpy.run_module('nonan', run_name='__main__')"
    (line,) = (line for line in run_script(demo).splitlines() if line.startswith("GPU: "))
    assert adapter.name in line
    assert ("software" in line) == adapter.is_software
    assert "GPU: none: no GPU adapter" in run_script(demo, WGPU_BACKEND="noop")


@pytest.mark.parametrize(
    ("wanted", "index"),
    [("", 0), ("1", 1), ("LLVMpipe", 1), ("4090", 0), ("4", None), ("x!", None)],
)
def test_an_adapter_is_chosen_by_index_or_name(wanted, index, monkeypatch):
    found = [Adapter("GeForce RTX 4090", "vulkan", False), Adapter("llvmpipe", "gl", True)]
    monkeypatch.setenv("NONAN_GPU_ADAPTER", wanted)
    if index is None:
        with pytest.raises(GpuError, match=r"NONAN_GPU_ADAPTER.*1: llvmpipe \(gl\)"):
            _adapters.choose(found)
    else:
        assert _adapters.choose(found) == index


CARDS = [
    Adapter("H100", "vulkan", False, True, "0000:1b:00.0"),
    Adapter("A100", "vulkan", False, True, "0000:43:00.0"),
    Adapter("H100", "vulkan", False, True, "0000:c3:00.0"),
    Adapter("H100", "dx12", False, True),
    Adapter("Intel UHD", "vulkan", False, False, "0000:00:02.0"),
    Adapter("llvmpipe (LLVM 15, 256 bits)", "vulkan", True),
]


@pytest.fixture
def launch(monkeypatch):
    """`launch(**environment)` gives the index of the card that such a process takes."""
    for name in "NONAN_GPU_ADAPTER", *_adapters.RANK_VARIABLES:
        monkeypatch.delenv(name, raising=False)

    def choose(**environment):
        with mock.patch.dict(os.environ, environment):
            return _adapters.choose(CARDS)

    return choose


@pytest.mark.parametrize(
    ("wanted", "indices"),
    [
        ("", [0, 1, 2, 0]),
        ("h100", [0, 2, 0, 2]),
        ("2, 1", [2, 1, 2, 1]),
        ("1", [1] * 4),
        ("0000:c3:00.0", [2] * 4),
        ("00000000:C3:00.0", [2] * 4),
        (CARDS[5].name, [5] * 4),
    ],
)
def test_ranks_take_the_chosen_cards_in_turn(wanted, indices, launch):
    for name in _adapters.RANK_VARIABLES:
        found = [launch(NONAN_GPU_ADAPTER=wanted, **{name: str(rank)}) for rank in range(4)]
        assert found == indices


def test_the_innermost_launcher_gives_the_rank_and_a_bad_one_is_named(launch):
    assert launch(SLURM_LOCALID="0", LOCAL_RANK="2") == 2
    assert launch(LOCAL_RANK="-1") == 0
    with pytest.raises(GpuError, match="LOCAL_RANK='first'"):
        launch(LOCAL_RANK="first")
    with pytest.raises(GpuError, match="matches no adapter"):
        launch(NONAN_GPU_ADAPTER="1,6")


@pytest.mark.parametrize(
    ("wanted", "is_software", "count"), [("", True, 1), ("0", True, 0), ("", False, 0)]
)
def test_only_a_software_adapter_that_nobody_chose_warns(wanted, is_software, count, monkeypatch):
    monkeypatch.setenv("NONAN_GPU_ADAPTER", wanted)
    monkeypatch.setattr(_adapters, "_has_warned", False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            _adapters.choose([Adapter("the first", "vulkan", is_software)])
    assert len(caught) == count


def test_the_warning_points_at_the_first_use(lavapipe):
    if not nonan.gpu.adapters()[0].is_software:
        pytest.skip("there is hardware")
    script = "import nonan.gpu\nx = nonan.gpu.ones(3)\nprint(x + nonan.gpu.ones(3))"
    process = start_python(script, PYTHONWARNINGS="always")
    (line,) = (line for line in process.stderr.splitlines() if "RuntimeWarning" in line)
    assert line.startswith("<string>:2: RuntimeWarning: nonan found no hardware GPU")
    assert process.stdout.strip() == "[2. 2. 2.]"


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="uses its rounding modes"
)
@pytest.mark.parametrize("mode", [0x400, 0x800, 0xC00], ids=["down", "up", "toward zero"])
def test_the_rounding_mode_at_first_use_changes_no_sum(mode, adapter):
    script = f"""
        import ctypes
        set_mode = ctypes.CDLL("libm.so.6").fesetround
        set_mode({mode})
        gpu.synchronize()
        set_mode(0)
        for dtype in np.float32, np.float64:
            x, y = (np.random.default_rng(0).normal(size=(2, 5000)) / 3).astype(dtype)
            print(((gpu.asarray(x) + y).numpy() != x + y).sum())
    """
    assert run_script(script).split() == ["0", "0"]


def test_every_adapter_can_be_chosen_and_works(adapter):
    found = nonan.gpu.adapters()
    every_index = ",".join(map(str, range(len(found))))
    for rank, chosen in enumerate(found):
        script = """
            x = gpu.asarray(np.float16([1, 0, 2]))
            print(gpu._device.current().adapter, nonan.div_no_nan(x, x).sum().item())
        """
        printed = run_script(script, NONAN_GPU_ADAPTER=every_index, LOCAL_RANK=str(rank))
        assert printed == f"{chosen} 2.0"


def test_an_array_too_large_for_the_adapter(adapter):
    column = asarray(np.ones((1 << 24, 1), "float32"))
    with pytest.raises(MemoryError):
        column * column.T
    assert column[-1].item() == 1


@linux_only
def test_running_out_of_memory_spares_earlier_arrays(lavapipe):
    run_script("""
        import resource
        host = np.arange(1 << 23, dtype="int32")
        x = gpu.asarray(host)
        (x + 1).numpy()
        resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + (400 << 20), -1))
        kept = []
        def fill():
            for _ in range(100):
                kept.append(x + 1)
        assert "out of memory" in error_of(fill, MemoryError)
        assert kept[-1][-4:].numpy().tolist() == (host[-4:] + 1).tolist()
        # The pool now holds all the memory, in buffers too small for the next array.
        kept.clear()
        assert (x.reshape(-1, 1) + np.int32([0, 1]))[-1].numpy().tolist() == [host[-1], host.size]
    """)


def test_a_lost_device_gives_errors_and_no_stale_data(adapter):
    run_script("""
        x = gpu.asarray(np.ones(100, "float32")) + 1
        error_of(gpu._device.current().driver.destroy)
        for call in (x.numpy, lambda: x + 1, x.sum, gpu.synchronize, lambda: gpu.asarray([1])):
            assert "lost" in error_of(call)
        assert not gpu.is_available()
        for text in (str(x), repr(x), f"{x}"):
            assert "shape=(100,) dtype=float32" in text and "lost" in text
        del x
    """)


def test_work_that_the_driver_refuses_loses_the_device(adapter):
    run_script("""
        x, small = gpu.zeros(1000), gpu.zeros(1)
        buffers = x._view.buffer, small._view.buffer
        gpu._device.current().driver.copy(*buffers, x.nbytes)
        for call in (small.numpy, gpu.synchronize, lambda: x + 1):
            assert "lost" in error_of(call)
    """)


@pytest.mark.parametrize(
    ("part", "work"),
    [
        ("batch", "y = x + 2; gpu.synchronize(); y += 1"),
        ("batch", "y = x"),
        ("copies", "y = gpu.asarray(np.zeros(100)); gpu.synchronize()"),
        ("payloads", "y = x + 2; gpu.synchronize()"),
    ],
    ids=["an earlier op", "the download itself", "an upload", "an op's parameters"],
)
def test_work_that_is_silently_dropped_fails_the_next_download(part, work, adapter):
    """Each would otherwise return what an earlier array left in a pooled or a staging buffer."""
    run_script(f"""
        x = gpu.asarray(np.ones(100))
        for _ in range(4):
            assert (x + 1).numpy().tolist() == [2] * 100
        gpu._device.current().driver.drop_next({part!r})
        {work}
        assert "did not run" in error_of(y.numpy)
        for call in (x.numpy, lambda: x + 1, gpu.synchronize):
            assert "lost" in error_of(call)
    """)


@linux_only
def test_a_forked_child_raises_and_exits(adapter):
    run_script("""
        x = gpu.asarray(np.ones(100, "float32")) + 1
        if os.fork() == 0:
            signal.alarm(100)
            for call in (x.numpy, lambda: x + 1, gpu.synchronize, gpu.adapters):
                assert "spawn" in error_of(call)
            assert not gpu.is_available() and "spawn" in repr(x)
            del x
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        assert x.numpy()[0] == 2
    """)


@linux_only
def test_a_child_forked_before_first_use_has_its_own_device(adapter):
    run_script("""
        if os.fork() == 0:
            sys.exit(int((gpu.asarray(1.0) + 1).item() != 2))
        assert os.wait()[1] == 0
    """)


@linux_only
@pytest.mark.parametrize("wait", ["gpu.synchronize", "x.numpy"])
def test_ctrl_c_ends_a_wait_that_other_threads_run_through(wait, lavapipe):
    run_script(f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = start_slow_op()
        threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.perf_counter()
        error_of({wait}, KeyboardInterrupt)
        interrupted = time.perf_counter()
        assert abs(x[-1].item() - np.log(2)) < 1e-7
        assert interrupted - start < time.perf_counter() - interrupted
    """)


@linux_only
def test_ctrl_c_ends_the_wait_for_a_full_backlog(lavapipe):
    run_script("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        count = gpu.zeros(1, int)
        count += 1
        start_slow_op()
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        returned = 1
        try:
            while True:
                count += 1
                returned += 1
        except KeyboardInterrupt:
            assert count.item() in (returned, returned + 1)
    """)


@linux_only
def test_exit_destroys_the_device_before_the_drivers_exit_handlers_run(adapter):
    """wgpu unloads Vulkan's loader last, after it has destroyed every device and the instance."""
    if adapter.backend != "vulkan":
        pytest.skip("needs Vulkan")
    printed = run_script("""
        import ctypes
        x = gpu.asarray(np.ones(100_000, "float32")) + 1
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(x))
        x.sum().item()
        command = b"grep -c /libvulkan.so /proc/%d/maps" % os.getpid()
        os.system(command)
        # The latest exit handler, and so the first to run.
        libc = ctypes.CDLL(None)
        libc.strdup.restype = ctypes.c_void_p
        libc.__cxa_atexit(libc.system, ctypes.c_void_p(libc.strdup(command)), None)
        def keep_going():
            while True:
                (x + 1).numpy()
        threading.Thread(target=keep_going, daemon=True).start()
        time.sleep(0.05)
    """)
    in_use, at_exit = map(int, printed.split())
    assert in_use > at_exit == 0


def test_exit_with_work_in_flight(adapter):
    run_script("""
        x = gpu.asarray(np.ones(100, "float32"))
        def keep_going():
            while True:
                (x + 1).sum().item()
        threading.Thread(target=keep_going, daemon=True).start()
        time.sleep(0.05)
        start_slow_op()
    """)


@linux_only
@pytest.mark.slow
def test_no_leak_over_ten_thousand_calls(adapter):
    run_script("""
        host = np.ones(2000, "float32")
        x = gpu.asarray(host)
        def resident_after(calls):
            for i in range(calls // 2):
                nonan.div_no_nan(x[: i % 2000], i)
                nonan.div_no_nan(x, host)
            gpu.synchronize()
            return status("VmRSS")
        before = resident_after(4000)
        growth = resident_after(10_000) - before
        assert growth < 8 << 20, growth
    """)


def test_threads_get_their_own_answers(adapter):
    def work(seed):
        host = np.arange(30_000 + seed, dtype="int32")
        for step in range(40):
            x = asarray(host) + (seed + step)
            assert np.array_equal(x.numpy(), host + (seed + step))
            assert x[:100].sum().item() == 4950 + 100 * (seed + step)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
