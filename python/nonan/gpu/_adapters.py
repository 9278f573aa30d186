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

#: Where launchers put a process's rank on its machine: torchrun, Open MPI, MVAPICH2, MPICH or Intel
#: MPI, and srun. That comes last, since it may have started one of the others.
RANK_VARIABLES = (
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "SLURM_LOCALID",
)

_has_warned = False


class GpuError(RuntimeError):
    """There is no usable GPU, or it has failed."""

    __module__ = "nonan.gpu"


@dataclass(frozen=True, slots=True)
class Adapter:
    """A GPU, or a driver that imitates one on the CPU.

    `backend` is "vulkan", "metal", "dx12" or "gl". `pci_address`, such as "0000:01:00.0", tells
    equal cards apart. It is empty unless Vulkan reports it.
    """

    __module__ = "nonan.gpu"

    name: str
    backend: str
    is_software: bool
    is_discrete: bool = False
    pci_address: str = ""


def adapters() -> list[Adapter]:
    """The adapters of this machine, discrete cards first, in the order of their PCI addresses."""
    if not hasattr(_nonan, "gpu_adapters"):
        raise GpuError("this build of nonan lacks its GPU back end, the cargo feature 'gpu'")
    if _nonan.gpu_needs_opengl():
        # Mesa's OpenGL makes its LLVM's symbols global. Triton, which PyTorch imports late, would
        # bind to them in place of its own, and crash.
        with suppress(Exception):
            importlib.import_module("triton")
    return [Adapter(*fields) for fields in _nonan.gpu_adapters()]


def choose(found: Sequence[Adapter]) -> int:
    """The index of this process's adapter. The ranks on a machine take the candidates in turn."""
    if not found:
        raise GpuError(_WHAT_TO_INSTALL)
    wanted = os.environ.get("NONAN_GPU_ADAPTER", "").strip()
    if not wanted and found[0].is_software:
        _warn_once_of(found[0])
    candidates = _candidates(found, wanted)
    if not candidates:
        choices = "; ".join(f"{i}: {it.name} ({it.backend})" for i, it in enumerate(found))
        raise GpuError(f"NONAN_GPU_ADAPTER={wanted!r} matches no adapter. There are {choices}")
    if len(candidates) == 1:
        return candidates[0]
    return candidates[_local_rank() % len(candidates)]


def _candidates(found: Sequence[Adapter], wanted: str) -> list[int]:
    listed = [it.strip() for it in wanted.split(",")]
    if set(listed) <= set(map(str, range(len(found)))):
        return list(map(int, listed))
    # One digit is an index even if out of range; "4090" is part of a name.
    if len(wanted) == 1 and wanted.isdigit():
        return []
    text = wanted.casefold()
    matches = {
        index: (it.backend, it.is_software, it.is_discrete)
        for index, it in enumerate(found)
        if text in it.name.casefold() or _is_address_of(it, text)
    }
    # A card is listed once for each back end, and no rank should get a far slower kind.
    return [index for index, kind in matches.items() if kind == matches[min(matches)]]


def _is_address_of(adapter: Adapter, text: str) -> bool:
    """`nvidia-smi` gives the domain eight digits, and Vulkan four."""
    return bool(adapter.pci_address) and text in (adapter.pci_address, f"0000{adapter.pci_address}")


def _local_rank() -> int:
    for name in RANK_VARIABLES:
        if rank := os.environ.get(name, "").strip():
            if rank == "-1":  # PyTorch's scripts say so of a process that is no rank
                continue
            if not rank.isdecimal():
                raise GpuError(f"{name}={rank!r} is not a rank, by which to choose a GPU adapter")
            return int(rank)
    return 0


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
