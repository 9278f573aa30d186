"""``python -m nonan``: nonan's three uses on a few telling inputs, and a live timing."""

import argparse
import importlib.util
import os
import tempfile
import timeit
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import nonan
from nonan import _nonan
from nonan.gpu import GpuError
from nonan.gpu._startup import checked_device

_TIMED_ELEMENTS = 2**20


class _Gradients(NamedTuple):
    means: str
    ours: list[float]
    rival: str
    plain: list[float]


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


def _show_statistics() -> None:
    x, w = [2, np.nan, 5], [2, 1, 1]
    print(f"weighted_mean({x}, {w}, skipna=True):")
    mean, plain = nonan.weighted_mean(x, w, skipna=True), np.average(x, weights=w)
    print(f"    {mean}, where np.average gives {plain}")
    logits, mask = np.array([[1, 1, np.nan], [1, 2, 3]]), np.array([[1, 1, 0], [0, 0, 0]])
    print(f"softmax of {logits.tolist()} under the mask {mask.tolist()}:")
    print(f"    {nonan.softmax(logits, mask).tolist()}")


def _in_torch(x: NDArray[np.float64]) -> _Gradients:
    import torch

    def loss(x: Any) -> Any:
        return torch.where(x > 0, x.sqrt(), 0).sum()

    leaf = torch.tensor(x, requires_grad=True)
    ours, plain = (torch.autograd.grad(f(leaf), leaf)[0] for f in (nonan.torch.protect(loss), loss))
    return _Gradients("nonan.torch.protect", ours.tolist(), "PyTorch alone", plain.tolist())


def _in_jax(x: NDArray[np.float64]) -> _Gradients:
    import jax

    def loss(x: Any) -> Any:
        return jax.numpy.where(x > 0, jax.numpy.sqrt(x), 0).sum()

    ours, plain = (jax.jit(jax.grad(f))(x) for f in (nonan.jax.protect(loss), loss))
    return _Gradients("nonan.jax.protect", ours.tolist(), "JAX alone", plain.tolist())


def _in_numpy(x: NDArray[np.float64]) -> _Gradients:
    ours = nonan.grad(lambda x: np.where(x > 0, np.sqrt(x), 0).sum())(x)
    plain = (x > 0) / (2 * np.sqrt(x))
    return _Gradients("nonan.grad", ours.tolist(), "the plain chain rule", plain.tolist())


_FRAMEWORKS = {"torch": _in_torch, "jax": _in_jax, "numpy": _in_numpy}


def _show_gradients(framework: str) -> None:
    x = np.array([-1.0, 0, 4])
    found = _FRAMEWORKS[framework](x)
    print(f"gradient of where(x > 0, sqrt(x), 0) at {x.tolist()}, by {found.means}:")
    print(f"    {found.ours}, where {found.rival} gives {found.plain}")
    if framework == "numpy":
        print("nonan.torch.protect and nonan.jax.protect do this for a whole model.")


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


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m nonan",
        description="Show nonan's settings, its three uses beside the plain code, and a timing.",
    )
    parser.add_argument("--version", action="version", version=f"nonan {nonan.__version__}")
    installed = [it for it in _FRAMEWORKS if importlib.util.find_spec(it)]
    parser.add_argument(
        "--framework",
        choices=list(_FRAMEWORKS),
        default=installed[0],
        help="what takes the gradient; by default the first of these that is installed",
    )
    arguments = parser.parse_args()
    if arguments.framework not in installed:
        parser.error(f"{arguments.framework} is not installed")
    return arguments


def _main() -> None:
    arguments = _parse_arguments()
    print(f"nonan {nonan.__version__} on NumPy {np.__version__}")
    print(f"SIMD level: {_nonan.get_simd_level()}")
    print(f"threads: {nonan.get_num_threads()}")
    print(f"GPU: {_describe_gpu()}")
    with np.errstate(all="ignore"):
        print("\n1. Guarded arithmetic")
        _show_results()
        print("\n2. Statistics with gaps")
        _show_statistics()
        print("\n3. Gradients that a masked NaN does not spoil", flush=True)
        _show_gradients(arguments.framework)
        print()
        _show_timings()


if __name__ == "__main__":
    _main()
