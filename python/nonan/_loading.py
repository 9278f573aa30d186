"""Imports the parts of the package that `import nonan` leaves to their first use."""

import functools
import importlib
import os
import threading
from types import ModuleType
from typing import Any

from nonan._nonan import handle_containers_with, make_room

_LOCK = threading.RLock()

# A child that is forked in the middle of another thread's import would wait for it for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


def load(name: str) -> ModuleType:
    make_room()
    with _LOCK:
        return importlib.import_module(f"nonan.{name}")


_loaded = functools.cache(load)


def _apply_to_containers(*args: Any, **options: Any) -> Any:
    return _loaded("_trace.containers").apply_ufunc(*args, **options)


# A ufunc may be the only part of nonan that a program uses.
handle_containers_with(_apply_to_containers)
