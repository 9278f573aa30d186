"""The process's device. There is no lock here for a fork to inherit: opening twice is harmless."""

from functools import cache, lru_cache
from typing import NamedTuple

from nonan import _nonan
from nonan.gpu._adapters import Adapter, adapters, choose
from nonan.gpu._shader.writer import Shader, source


class Limits(NamedTuple):
    #: The most bytes that one binding shows, and what its offset is a multiple of.
    binding_bytes: int
    alignment: int
    #: The most storage bindings in one shader.
    bindings: int
    #: The most elements in one dispatch, which keeps it short of the system's GPU watchdog.
    elements: int = 1 << 26


class Device(NamedTuple):
    adapter: Adapter
    driver: "_nonan.GpuDevice"
    limits: Limits


@cache
def current() -> Device:
    """The device, which the first call opens."""
    found = adapters()
    index = choose(found)
    driver = _nonan.GpuDevice(index)
    binding_bytes, alignment, bindings = driver.binding_limits()
    # Shaders index with 32 bits, load 16 bytes at once, and have 16 KiB for their parameters.
    limits = Limits(min(binding_bytes, 1 << 31), max(alignment, 16), min(bindings, 30))
    return Device(found[index], driver, limits)


@lru_cache(maxsize=512)
def pipeline(shader: Shader) -> "_nonan.GpuPipeline":
    return current().driver.compile(source(shader), shader.writable())
