"""Other libraries' arrays as operands of reductions and of fused functions.

Each library has an adapter, which is imported only once one of its arrays is seen. It has
`reduce(request, operands)` for the reductions, and `call(body, args, kwargs)` for formulas.
"""

import importlib
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

#: By the name of an adapter, the module that has its classes, and their names.
_CLASSES = {
    "for_xarray": ("xarray", "DataArray"),
    "for_pandas": ("pandas", "Series", "DataFrame"),
    "for_masked": ("numpy.ma", "MaskedArray"),
    "for_dask": ("dask.array", "Array"),
}


def adapter_for(operands: Sequence[Any], taker: str) -> ModuleType | None:
    """Raises TypeError for containers that do not mix."""
    seen: dict[str, str] = {}
    for adapter, (module, *names) in _CLASSES.items():
        classes = tuple(getattr(sys.modules.get(module), name, ()) for name in names)
        for operand in operands:
            if isinstance(operand, classes):
                seen[adapter] = f"a {module} {type(operand).__name__}"
    if len(seen) > 1 and seen.keys() != {"for_xarray", "for_dask"}:
        raise TypeError(f"{taker} cannot mix {' with '.join(seen.values())}; convert one of them")
    return importlib.import_module(f"{__name__}.{next(iter(seen))}") if seen else None
