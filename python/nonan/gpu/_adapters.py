"""Lists the adapters, and chooses one."""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from nonan import _nonan

_IN_A_CONTAINER = (
    "An NVIDIA container has Vulkan only with the 'graphics' capability: start it with "
    "NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics"
)
_WHAT_TO_INSTALL = (
    "no GPU adapter was found. Install your GPU's Vulkan driver on Linux (on Debian and Ubuntu, "
    "libvulkan1 with mesa-vulkan-drivers, which also has a software adapter, or with NVIDIA's "
    "driver), or a driver with Direct3D 12 or Vulkan on Windows; macOS needs Metal. "
    f"{_IN_A_CONTAINER}"
)

_has_warned = False


class GpuError(RuntimeError):
    """There is no usable GPU, or it has failed."""

    __module__ = "nonan.gpu"


@dataclass(frozen=True, slots=True)
class Adapter:
    """A GPU, or a driver that imitates one on the CPU.

    `backend` is "vulkan", "metal", "dx12" or "gl".
    """

    __module__ = "nonan.gpu"

    name: str
    backend: str
    is_software: bool


def adapters() -> list[Adapter]:
    """The adapters of this machine, hardware first. The first is used by default."""
    if not hasattr(_nonan, "gpu_adapters"):
        raise GpuError("this build of nonan lacks its GPU back end, the cargo feature 'gpu'")
    if _nonan.gpu_needs_opengl():
        # Mesa's OpenGL makes its LLVM's symbols global. Triton, which PyTorch imports late, would
        # bind to them in place of its own, and crash.
        with suppress(Exception):
            importlib.import_module("triton")
    return [Adapter(*fields) for fields in _nonan.gpu_adapters()]


def choose(found: Sequence[Adapter]) -> int:
    """The index of the adapter that `NONAN_GPU_ADAPTER` asks for, or else of the best."""
    if not found:
        raise GpuError(_WHAT_TO_INSTALL)
    wanted = os.environ.get("NONAN_GPU_ADAPTER", "").strip()
    if not wanted and found[0].is_software:
        _warn_once_of(found[0])
    if wanted in map(str, range(len(found))):
        return int(wanted)
    # One digit is an index even if out of range; "4090" is part of a name.
    if not (len(wanted) == 1 and wanted.isdigit()):
        for index, adapter in enumerate(found):
            if wanted.casefold() in adapter.name.casefold():
                return index
    choices = "; ".join(f"{i}: {it.name} ({it.backend})" for i, it in enumerate(found))
    raise GpuError(f"NONAN_GPU_ADAPTER={wanted!r} matches no adapter. There are {choices}")


def _warn_once_of(fallback: Adapter) -> None:
    global _has_warned
    if _has_warned:
        return
    _has_warned = True
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "nonan":
        level, frame = level + 1, frame.f_back
    warnings.warn(
        f"nonan found no hardware GPU, and uses the software adapter {fallback.name}, which is far "
        "slower than nonan on NumPy arrays. Install your GPU's driver, or set NONAN_GPU_ADAPTER=0 "
        f"to choose this adapter. {_IN_A_CONTAINER}",
        RuntimeWarning,
        stacklevel=level,
    )
