"""Opens the device, and checks it against known answers before trusting it."""

from functools import cache
from math import inf, nan

import numpy as np

from nonan._ir.ops import TABLE
from nonan._ir.program import Output, ProgramBuilder
from nonan._ir.promotion import Loop
from nonan.gpu import _device, _storage
from nonan.gpu._adapters import GpuError
from nonan.gpu._execute import execute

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
    return device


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
