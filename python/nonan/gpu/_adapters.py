"""Lists the adapters, and chooses one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from nonan import _nonan

_WHAT_TO_INSTALL = (
    "no GPU adapter was found. Install your GPU's Vulkan driver on Linux (on Debian and Ubuntu, "
    "libvulkan1 with mesa-vulkan-drivers, which also has a software adapter, or with NVIDIA's "
    "driver), or a driver with Direct3D 12 or Vulkan on Windows; macOS needs Metal"
)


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
    return [Adapter(*fields) for fields in _nonan.gpu_adapters()]


def choose(found: Sequence[Adapter]) -> int:
    """The index of the adapter that `NONAN_GPU_ADAPTER` asks for, or else of the best."""
    if not found:
        raise GpuError(_WHAT_TO_INSTALL)
    wanted = os.environ.get("NONAN_GPU_ADAPTER", "").strip()
    if wanted in map(str, range(len(found))):
        return int(wanted)
    # One digit is an index even if out of range; "4090" is part of a name.
    if not (len(wanted) == 1 and wanted.isdigit()):
        for index, adapter in enumerate(found):
            if wanted.casefold() in adapter.name.casefold():
                return index
    choices = "; ".join(f"{i}: {it.name} ({it.backend})" for i, it in enumerate(found))
    raise GpuError(f"NONAN_GPU_ADAPTER={wanted!r} matches no adapter. There are {choices}")
