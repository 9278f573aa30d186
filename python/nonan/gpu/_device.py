"""The process's device. There is no lock here for a fork to inherit: opening twice is harmless."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import NamedTuple

from nonan import _nonan
from nonan.gpu._adapters import Adapter, adapters, choose
from nonan.gpu._shader.features import NONE, Features
from nonan.gpu._shader.writer import Shader, source


class Limits(NamedTuple):
    #: The most bytes that one binding shows, and what its offset is a multiple of.
    binding_bytes: int
    alignment: int
    #: The most storage bindings in one shader.
    bindings: int
    #: The most work in one dispatch, which keeps it short of the system's GPU watchdog.
    cost: int = 1 << 36
    #: The most elements in one dispatch, which shaders count in 32 bits.
    elements: int = 1 << 30
    #: In a larger reduction, threads that merge their totals in workgroup memory would cost more
    #: than the dispatch that they save. There only the later dispatches do.
    elements_in_teams: int = 1 << 22
    #: What shaders may use: nothing, until the start-up check has tried it.
    features: Features = NONE


class Device(NamedTuple):
    adapter: Adapter
    driver: "_nonan.GpuDevice"
    limits: Limits


_trusted: Device | None = None
_on_trial: ContextVar[Device | None] = ContextVar("on_trial", default=None)


def current() -> Device:
    """The device, which the first call opens."""
    return _on_trial.get() or _trusted or _opened()


def trust(features: Features) -> None:
    """Lets all later shaders use `features`."""
    global _trusted
    _trusted = _with_features(features)


@contextmanager
def trying(features: Features) -> Iterator[None]:
    """Lets this thread's shaders use `features`, and no other thread's."""
    token = _on_trial.set(_with_features(features))
    try:
        yield
    finally:
        _on_trial.reset(token)


def _with_features(features: Features) -> Device:
    device = _opened()
    return device._replace(limits=device.limits._replace(features=features))


@cache
def _opened() -> Device:
    found = adapters()
    index = choose(found)
    driver = _nonan.GpuDevice(index)
    binding_bytes, alignment, bindings = driver.binding_limits()
    # Shaders index with 32 bits, load 16 bytes at once, and have 16 KiB for their parameters.
    limits = Limits(min(binding_bytes, 1 << 31), max(alignment, 16), min(bindings, 30))
    return Device(found[index], driver, limits._replace(cost=driver.max_cost()))


@lru_cache(maxsize=512)
def pipeline(shader: Shader) -> "_nonan.GpuPipeline":
    return current().driver.compile(source(shader), shader.writable())
