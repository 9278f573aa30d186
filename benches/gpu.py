"""Times nonan on the GPU: resident arrays, transfers, and the cost of a call.

    python -m benches.gpu [--log2-size 26] [--dtypes float32 float64]

Bandwidth counts the bytes that an op must read and write. PyTorch, CuPy and JAX are timed too if
they are installed and see a GPU.
"""

import argparse
import importlib.util
import os
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import ml_dtypes
import nonan
import nonan.gpu
import numpy as np
from nonan.gpu import _device

DTYPES = {
    np.dtype(kind).name: np.dtype(kind) for kind in ("f2", ml_dtypes.bfloat16, "f4", "f8", "F", "D")
}

#: The share of a device-to-device copy's bandwidth that an op should reach, by dtype. Each is below
#: the ceiling that docs/performance.md works out from the op's instruction count.
COPY_SHARE_TARGETS = {
    "mul_no_nan": {"float32": 0.70, "float64": 0.40},
    "div_no_nan": {"float32": 0.50, "float64": 0.40},
    "x.sum()": {"float32": 0.40, "float64": 0.40},
}
PYTORCH_SPEEDUP_TARGET = 1.0

OPS = {
    "mul_no_nan": nonan.mul_no_nan,
    "div_no_nan": nonan.div_no_nan,
    "xlogy": nonan.xlogy,
    "log(x)": np.log,
    "x + y": np.add,
    "x.sum()": np.sum,
}


class Peer(NamedTuple):
    name: str
    upload: Callable
    divide: Callable
    wait: Callable


def guarded_division(where):
    return lambda x, y: where(y == 0, 0, x / y)


def pytorch():
    import torch

    if torch.cuda.is_available():
        device, wait = "cuda", torch.cuda.synchronize
    elif torch.backends.mps.is_available():
        device, wait = "mps", torch.mps.synchronize
    else:
        return None

    def upload(host):
        if host.dtype == ml_dtypes.bfloat16:  # PyTorch does not know ml_dtypes
            return upload(host.view(np.int16)).view(torch.bfloat16)
        return torch.as_tensor(host, device=device)

    return Peer("PyTorch", upload, guarded_division(torch.where), lambda _: wait())


def cupy():
    import cupy

    if not cupy.is_available():
        return None
    wait = cupy.cuda.runtime.deviceSynchronize
    return Peer("CuPy", cupy.asarray, guarded_division(cupy.where), lambda _: wait())


def jax():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if jax.default_backend() == "cpu":
        return None
    jax.config.update("jax_enable_x64", True)
    divide = jax.jit(guarded_division(jax.numpy.where))
    return Peer("jax.jit", jax.device_put, divide, jax.block_until_ready)


PEERS = {"torch": pytorch, "cupy": cupy, "jax": jax}


def first_line(error):
    return f"{type(error).__name__}: {error}".strip().splitlines()[0]


def find_peers():
    """The peers that work here. Each installed one that is left out says why."""
    peers = []
    for module in filter(importlib.util.find_spec, PEERS):
        try:
            peer, reason = PEERS[module](), "it sees no GPU"
        except Exception as error:  # a mismatched CUDA install fails in many ways
            peer, reason = None, first_line(error)
        if peer:
            peers.append(peer)
        else:
            print(f"{module} is left out: {reason}")
    return peers


def seconds(call, wait=lambda _: nonan.gpu.synchronize()):
    """The best time for one call, in batches of about 50 ms that each end in one wait."""

    def batch(calls):
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / calls

    batch(2)  # compiles, and fills the memory pool
    calls = max(1, round(0.05 / batch(1)))
    return min(batch(calls) for _ in range(5))


def seconds_to_queue(call, calls=1000):
    """The best time for one call to return, with the device idle at the start of each batch."""

    def batch():
        nonan.gpu.synchronize()
        return timeit.timeit(call, number=calls) / calls

    return min(batch() for _ in range(6))


def report(label, elapsed, nbytes, note=""):
    print(f"  {label:<22}{elapsed * 1e3:10.3f} ms{nbytes / elapsed / 1e9:9.1f} GB/s  {note}")


def against(value, target):
    return "" if target is None else f" (target {'met' if value >= target else 'MISSED'})"


def operands(dtype, size):
    """Positive numbers, a tenth of the divisors being zero."""
    rng = np.random.default_rng(0)
    x, y = (rng.random(size, np.float32).astype(dtype) for _ in "xy")
    if dtype.kind == "c":
        x.imag, y.imag = rng.random((2, size), np.float32)
    y[rng.random(size, np.float32) < 0.1] = 0
    return x, y


def bench(dtype, size, peers, judge):
    print(f"\n{dtype}")
    host = operands(dtype, size)
    x, y = map(nonan.gpu.asarray, host)
    report("upload", seconds(lambda: nonan.gpu.asarray(host[0])), x.nbytes)
    report("download", seconds(x.numpy), x.nbytes)
    scratch = nonan.gpu.asarray(host[0])
    copy = partial(_device.current().driver.copy, x._view.buffer, scratch._view.buffer, x.nbytes)
    copy_time = seconds(copy)
    report("device-to-device copy", copy_time, 2 * x.nbytes)

    times = {}
    for label, function in OPS.items():
        arrays, traffic = {np.sum: ((x,), 1), np.log: ((x,), 2)}.get(function, ((x, y), 3))
        times[label] = seconds(partial(function, *arrays))
        share = (traffic / times[label]) / (2 / copy_time)
        target = COPY_SHARE_TARGETS.get(label, {}).get(dtype.name) if judge else None
        note = f"{share:.0%} of copy{against(share, target)}"
        report(label, times[label], traffic * x.nbytes, note)

    for peer in peers:
        try:
            elapsed = seconds(partial(peer.divide, *map(peer.upload, host)), peer.wait)
        except Exception as error:  # each library has its own classes, as for failed compiles
            print(f"  {peer.name} could not run it: {first_line(error)}")
            continue
        speedup = elapsed / times["div_no_nan"]
        judged = judge and (peer.name, dtype.name) == ("PyTorch", "float32")
        verdict = against(speedup, PYTORCH_SPEEDUP_TARGET if judged else None)
        note = f"div_no_nan is {speedup:.2f}× as fast{verdict}"
        report(f"{peer.name} where(...)", elapsed, 3 * x.nbytes, note)


def bench_calls():
    tiny = nonan.gpu.ones(4, np.float32)
    call = partial(nonan.xdivy, tiny, tiny)
    print("\none call on tiny arrays")
    for label, elapsed in {
        "the caller's time": seconds_to_queue(call),
        "run among many": seconds(call),
        "run and waited for": seconds(lambda: (call(), nonan.gpu.synchronize())),
    }.items():
        print(f"  {label:<22}{elapsed * 1e6:10.1f} µs")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--log2-size", type=int, help="default: 26, or 18 on a software adapter")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    arguments = parser.parse_args()
    try:
        nonan.gpu.synchronize()
    except nonan.gpu.GpuError as error:
        parser.exit(1, f"{error}\n")

    adapter = _device.current().adapter
    default_size = 18 if adapter.is_software else 26
    log2_size = default_size if arguments.log2_size is None else arguments.log2_size
    print(f"{adapter.name} ({adapter.backend}), 2^{log2_size} elements")
    if adapter.is_software:
        print("This is a SOFTWARE adapter. These times say nothing about a GPU's speed.")
    peers = [] if adapter.is_software else find_peers()
    judge = not adapter.is_software and log2_size == 26
    for name in arguments.dtypes:
        try:
            bench(DTYPES[name], 1 << log2_size, peers, judge)
        except MemoryError as error:
            print(f"  {error}")
    bench_calls()


if __name__ == "__main__":
    main()
