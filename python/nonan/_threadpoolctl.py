"""Makes nonan's thread pool known to threadpoolctl."""

import sys
from functools import cache

from nonan import _nonan

_MAX_THREADS = 1024


def register_threadpoolctl() -> None:
    """Let threadpoolctl list and limit nonan's threads, under the user API ``"nonan"``.

    Importing nonan does this if threadpoolctl is already imported. Calling it again changes
    nothing.

    Raises
    ------
    ImportError
        If threadpoolctl 3.2 or later is not installed.

    Examples
    --------
    >>> import nonan, threadpoolctl
    >>> nonan.register_threadpoolctl()
    >>> with threadpoolctl.threadpool_limits(1):
    ...     nonan.get_num_threads()
    1
    """
    _register_once()


def register_if_imported() -> None:
    """Importing threadpoolctl changes the environment, so that is left to the user."""
    if hasattr(sys.modules.get("threadpoolctl"), "register"):
        _register_once()


@cache
def _register_once() -> None:
    try:
        from threadpoolctl import LibController, register  # type: ignore[import-untyped]
    except ImportError as error:
        raise ImportError("register_threadpoolctl needs threadpoolctl 3.2 or later") from error

    class Controller(LibController):  # type: ignore[misc]
        user_api = internal_api = "nonan"
        filename_prefixes = ("_nonan",)
        check_symbols = ("PyInit__nonan",)

        def get_num_threads(self) -> int:
            return _nonan.get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            # One limit goes to every library, and raising would leave the others changed.
            _nonan.set_num_threads(min(max(num_threads, 1), _MAX_THREADS))

        def get_version(self) -> str:
            return _nonan.__version__

    register(Controller)
