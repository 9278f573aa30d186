"""Imports the parts of the package that `import nonan` leaves to their first use."""

import importlib
import os
import threading
from types import ModuleType

from nonan._nonan import make_room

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
