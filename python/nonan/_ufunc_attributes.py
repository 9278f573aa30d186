"""The class of our ufuncs' `__dict__`, where `src/python/ufunc/methods.rs` puts their methods."""

from collections.abc import Iterator, Mapping

import numpy as np


class Attributes(dict[str, object]):
    """Lists no methods, or `functools.wraps` would give a wrapper an `outer` that bypasses it."""

    def __iter__(self) -> Iterator[str]:
        return (it for it in super().__iter__() if not callable(vars(np.ufunc).get(it)))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    keys, items, values = Mapping.keys, Mapping.items, Mapping.values  # type: ignore[assignment]
