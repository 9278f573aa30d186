"""Opens the device, and checks it and each of its features before trusting them."""

from collections.abc import Callable
from functools import cache, partial
from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nonan._ir.dtypes import DType
from nonan._ir.ops import TABLE
from nonan._ir.program import Output, Program, ProgramBuilder
from nonan._ir.promotion import Loop
from nonan.gpu import _device, _storage
from nonan.gpu._adapters import GpuError
from nonan.gpu._execute import execute
from nonan.gpu._shader.features import NONE, Features, offered

#: The columns of `KNOWN_ANSWERS` after the two operands.
CHECKED_OPS = (("div_no_nan", "float64"), ("mul_no_nan", "float64"), ("div_no_nan", "float32"))

#: What float hardware, fast-math or a wrong carry would spoil.
KNOWN_ANSWERS = (
    (nan, -0.0, 0.0, 0.0, 0.0),
    (0.0, inf, 0.0, nan, 0.0),
    (-1.0, inf, -0.0, -inf, -0.0),
    (1.0, nan, nan, nan, nan),
    (1.0, 3.0, 0.3333333333333333, 3.0, 0.3333333432674408),
    (0.1, -0.7, -0.14285714285714288, -0.06999999999999999, -0.1428571492433548),
    (1e-40, 3.0, 3.333333333333333e-41, 2.9999999999999998e-40, 3.3332686570894424e-41),
    (1.5e-323, 2.0, 1e-323, 3e-323, 0.0),
    (1e300, 1e-310, inf, 9.999999999999969e-11, 0.0),
)


@cache
def checked_device() -> _device.Device:
    """The device, once it has given the known answers."""
    _device.trust(working_features())
    return _device.current()


def working_features() -> Features:
    """Those that the device offers and gets right. Raises GpuError if it is wrong without any."""
    candidates = offered(_device.current().driver.features())
    working = candidates & {"int64"}
    if not (working and _passes(_check_known_answers, working)):
        working, candidates = NONE, candidates - {"float64"}
        with _device.trying(NONE):
            _check_known_answers()
    for name in sorted(candidates - {"int64"}):
        if _passes(partial(_check_hardware, name), working | {name}):
            working |= {name}
    return working


def _passes(check: Callable[[], None], features: Features) -> bool:
    """A driver may also refuse to compile what it offered."""
    try:
        with _device.trying(features):
            check()
    except GpuError:
        return False
    return True


def _check_hardware(name: str) -> None:
    _check_addition(np.dtype(name))
    _check_multiplication(np.dtype(name))


def _check_addition(dtype: DType) -> None:
    """Tries ties and their neighbours, at both ends of the range that the hardware is given.

    Taking `x` away again shows a compiler that reassociates.
    """
    info = np.finfo(dtype)
    eps = float(info.eps)
    large = np.array([1, 1 + eps, 2 - eps])
    small = np.append(np.outer([eps / 4, eps / 2], [1 - eps / 2, 1, 1 + eps]), [1, 1 + 3 * eps])
    scales = np.ldexp([1.0, -1.0, 1.0], [0, info.maxexp - 2, info.minexp + 2 * info.nmant + 4])
    x, y = (
        np.outer(scales, it).ravel().astype(dtype)
        for it in np.meshgrid(large, np.append(small, -small))
    )
    builder = ProgramBuilder()
    loop = Loop((dtype, dtype), dtype)
    first, second = builder.input(dtype), builder.input(dtype)
    total = builder.apply(TABLE["add"], loop, (first, second))
    rest = builder.apply(TABLE["subtract"], loop, (total, first))
    _compare_with_integers(builder.finish([Output(total), Output(rest)]), x, y)


def _check_multiplication(dtype: DType) -> None:
    """Tries products that are ties or nearly, likewise at both ends of the range.

    Taking `x` away shows a compiler that fuses the two. Some do only if nothing else reads the
    product, so that one has a factor of its own.
    """
    info = np.finfo(dtype)
    eps = float(info.eps)
    factors = np.array([1, 1 + eps, 1 + 3 * eps, 1.5 - eps, 1.5, 1.5 + eps, 2 - eps])
    scales = np.ldexp([1.0, -1.0, 1.0], [0, info.maxexp - 3, info.minexp])
    x, y = np.meshgrid(np.outer(scales, factors), factors)
    builder = ProgramBuilder()
    loop = Loop((dtype, dtype), dtype)
    first, second, third = (builder.input(dtype) for _ in range(3))
    product, own = (builder.apply(TABLE["multiply"], loop, (first, it)) for it in (second, third))
    rest = builder.apply(TABLE["subtract"], loop, (own, first))
    operands = (it.ravel().astype(dtype) for it in (x, y, y))
    _compare_with_integers(builder.finish([Output(product), Output(rest)]), *operands)


def _compare_with_integers(program: Program, *operands: NDArray[Any]) -> None:
    """Not with the host, which may be in a rounding mode that a software driver has inherited."""
    shape, dtype = operands[0].shape, operands[0].dtype

    def results() -> list[bytes]:
        views = execute(program, shape, list(map(_storage.upload, operands)))
        return [_storage.download(view, dtype).tobytes() for view in views]

    with _device.trying(NONE):
        in_integers = results()
    if results() != in_integers:
        raise GpuError(f"the hardware does not round {dtype} as IEEE 754 does")


def _check_known_answers() -> None:
    device = _device.current()
    wide = np.dtype(np.float64)
    builder = ProgramBuilder()
    operands = builder.input(wide), builder.input(wide)
    results = (
        builder.apply(TABLE[op], Loop((np.dtype(name),) * 2, np.dtype(name)), operands)
        for op, name in CHECKED_OPS
    )
    program = builder.finish([Output(builder.cast(result, wide)) for result in results])
    x, y, *answers = np.array(KNOWN_ANSWERS).T
    views = execute(program, x.shape, [_storage.upload(x), _storage.upload(y)])
    for (op, name), view, right in zip(CHECKED_OPS, views, answers, strict=True):
        got = _storage.download(view, wide)
        same = (got.view(np.uint64) == right.view(np.uint64)) | (np.isnan(got) & np.isnan(right))
        if not same.all():
            at = np.argmin(same)
            raise GpuError(
                f"the driver of {device.adapter.name} miscompiles nonan's shaders: in {name}, "
                f"{op}({x[at]}, {y[at]}) gave {got[at]}, not {right[at]}. Update the driver, or "
                "choose another adapter with NONAN_GPU_ADAPTER"
            )


def is_available() -> bool:
    """Whether this process has a working device. If not, `synchronize` raises the reason."""
    try:
        checked_device().driver.allocate(0)
    except GpuError:
        return False
    return True


def synchronize() -> None:
    """Wait until the device has finished all the work queued so far."""
    checked_device().driver.synchronize()
