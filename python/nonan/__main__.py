"""``python -m nonan``: nonan beside NumPy on a few telling inputs, and a live timing."""

import os
import tempfile
import timeit
import warnings
from collections.abc import Callable

import numpy as np

import nonan
from nonan import _nonan
from nonan.gpu import GpuError
from nonan.gpu._startup import checked_device

_TIMED_ELEMENTS = 2**20


def _show_results() -> None:
    inf, nan, tiny = np.inf, np.nan, 1e-310
    infinite = complex(inf, inf)
    rows = [
        ("div_no_nan(1, 0)", nonan.div_no_nan(1, 0), np.divide(1, 0)),
        ("mul_no_nan(nan, 0)", nonan.mul_no_nan(nan, 0), np.multiply(nan, 0)),
        ("xlogy(0, 0)", nonan.xlogy(0, 0), 0 * np.log(0)),
        ("complex_div(49, 49)", nonan.complex_div(49, 49), np.divide(49, 49 + 0j)),
        ("complex_div(1e-310, 1e-310)", nonan.complex_div(tiny, tiny), np.divide(tiny, tiny + 0j)),
        ("complex_div(1, inf+infj)", nonan.complex_div(1, infinite), np.divide(1, infinite)),
    ]
    for call, ours, theirs in [("", "nonan", "NumPy's plain op"), *rows]:
        print(f"{call:<32}{ours!s:<12}{theirs}")


def _show_masks() -> None:
    logits, mask = np.array([[1, 1, np.nan], [1, 2, 3]]), np.array([[1, 1, 0], [0, 0, 0]])
    print(f"softmax of {logits.tolist()} under the mask {mask.tolist()}:")
    print(f"    {nonan.softmax(logits, mask).tolist()}")
    x = np.array([-1.0, 0, 4])
    gradient = nonan.grad(lambda x: np.where(x > 0, np.sqrt(x), 0).sum())(x)
    plain = (x > 0) / (2 * np.sqrt(x))
    print(f"gradient of where(x > 0, sqrt(x), 0) at {x.tolist()}:")
    print(f"    {gradient.tolist()}, where the plain chain rule gives {plain.tolist()}")


def _milliseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=1, repeat=15)) * 1e3


def _show_timings() -> None:
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, _TIMED_ELEMENTS), np.float32)
    y[rng.random(_TIMED_ELEMENTS) < 0.1] = 0
    z, w = x + 1j * x[::-1], y + 1j * y[::-1]
    races = [
        (
            "float32 div_no_nan",
            lambda: nonan.div_no_nan(x, y),
            "np.where(y == 0, 0, x / y)",
            lambda: np.where(y == 0, 0, x / y),
        ),
        ("complex64 complex_div", lambda: nonan.complex_div(z, w), "x / y", lambda: z / w),
    ]
    print(f"{_TIMED_ELEMENTS:,} elements, timed just now:")
    for name, ours, idiom, theirs in races:
        fast, slow = _milliseconds(ours), _milliseconds(theirs)
        print(f"{name:<24}{fast:6.2f} ms   {slow / fast:4.1f}x the speed of NumPy's {idiom}")


def _describe_gpu() -> str:
    try:
        # Mesa looks here for a Wayland display, and prints an error where the variable is unset.
        with tempfile.TemporaryDirectory() as empty, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "nonan found no hardware GPU")  # said below
            os.environ.setdefault("XDG_RUNTIME_DIR", empty)
            adapter = checked_device().adapter
    except GpuError as error:
        return f"none: {error}"
    caveat = ", a software adapter that runs on the CPU" if adapter.is_software else ""
    return f"{adapter.name} through {adapter.backend}{caveat}"


def _main() -> None:
    print(f"nonan {nonan.__version__} on NumPy {np.__version__}")
    print(f"SIMD level: {_nonan.get_simd_level()}")
    print(f"threads: {nonan.get_num_threads()}")
    print(f"GPU: {_describe_gpu()}")
    with np.errstate(all="ignore"):
        print()
        _show_results()
        print()
        _show_masks()
        print()
        _show_timings()


if __name__ == "__main__":
    _main()
