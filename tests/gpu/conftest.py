import os

import nonan.gpu
import numpy as np
import pytest
from nonan.gpu import _device, _execute, _storage
from nonan.gpu._shader import library
from nonan.gpu._shader.features import NONE


@pytest.fixture(scope="session")
def adapter():
    """The adapter in use. Without one, tests skip, unless NONAN_REQUIRE_GPU is set."""
    try:
        nonan.gpu.synchronize()
    except nonan.gpu.GpuError as error:
        # An adapter that is there but does not work is a failure everywhere.
        if os.environ.get("NONAN_REQUIRE_GPU") == "1" or nonan.gpu.adapters():
            raise
        pytest.skip(str(error))
    return _device.current().adapter


@pytest.fixture
def gpu(adapter, monkeypatch):
    """Fills new memory with a sentinel, since an unwritten zero often looks like an answer."""
    allocate = _storage.allocate

    def allocate_filled(layout):
        view = allocate(layout)
        sentinel = np.full(layout.end * layout.itemsize, 0xA5, np.uint8)
        _device.current().driver.upload(view.buffer, sentinel)
        return view

    monkeypatch.setattr(_storage, "allocate", allocate_filled)


@pytest.fixture
def limit(gpu, monkeypatch):
    """`limit(bindings=4)` makes the device seem smaller than it is."""

    def apply(**limits):
        device = _device.current()
        smaller = device._replace(limits=device.limits._replace(**limits))
        monkeypatch.setattr(_device, "current", lambda: smaller)

    return apply


@pytest.fixture(params=["with_features", "without_features"])
def both_ways(request, limit):
    """Runs a test with the features that the device has, and again with none."""
    if request.param == "without_features":
        limit(features=NONE)


@pytest.fixture
def replace_definitions(monkeypatch):
    """`replace_definitions({name: text})` changes the library, or what a feature puts in it."""

    def replace(changed, feature=None):
        definitions = library.replacements(feature) if feature else library.definitions()
        for name, text in changed.items():
            assert text != definitions[name]
            monkeypatch.setitem(definitions, name, text)
        _device.pipeline.cache_clear()

    yield replace
    _device.pipeline.cache_clear()


@pytest.fixture
def dispatches(adapter, monkeypatch):
    """Collects dispatches, rather than run them."""
    collected = []
    monkeypatch.setattr(_execute, "queue", lambda _, some, *rest: collected.extend(some))
    return collected


@pytest.fixture
def shaders(adapter, monkeypatch):
    """The shader of each dispatch from here on."""
    used, pipeline = [], _device.pipeline
    monkeypatch.setattr(_device, "pipeline", lambda shader: used.append(shader) or pipeline(shader))
    return used
