"""NumPy's functions and nonan's, as a type checker should see them on traced values."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np

from nonan import _nonan

if TYPE_CHECKING:
    from nonan._trace.traced import Traced


class _Namespace(Protocol):
    def __getattr__(self, name: str) -> "Callable[..., Traced]": ...


#: NumPy's own stubs say that they return NumPy's arrays.
xp = cast(_Namespace, np)
ufuncs = cast(_Namespace, _nonan)
