"""Which objects a formula takes as arrays. It computes on bare values, so it refuses the rest."""

from typing import Any

import numpy as np

from nonan._ir.operators import ArrayOperators

#: The array classes that mean nothing more than their values. `Constant` adds itself.
PLAIN_ARRAYS: set[type] = {np.ndarray, np.memmap}

_ADVICE = {
    "numpy.ma": "pass its .filled(0), and ~np.ma.getmaskarray(it) as the weights",
    "dask": "call a fused function through dask.array.map_blocks",
    "xarray": "call it through xarray.apply_ufunc",
    "pandas": "pass its .to_numpy()",
    "polars": "pass its .to_numpy()",
}


def is_array_like(value: object) -> bool:
    """Whether `as_array` has something to say about an argument: a scalar is not one."""
    protocols = ("__array__", "__array_interface__", "__array_ufunc__")
    return not isinstance(value, np.generic) and any(hasattr(type(value), it) for it in protocols)


def as_array(value: Any) -> Any:
    """`value` as a NumPy array, unless it is one of nonan's own kinds of array."""
    if type(value) in PLAIN_ARRAYS or isinstance(value, ArrayOperators):
        return value
    _refuse_containers(value)
    return np.asarray(value)


def _refuse_containers(value: object) -> None:
    """Raise `TypeError` for whatever may carry a mask, labels, units or laziness."""
    kind = type(value)
    if isinstance(value, list | tuple):
        if not {float, int}.issuperset(map(type, value)):
            for item in value:
                _refuse_containers(item)
    elif isinstance(value, ArrayOperators):
        raise TypeError(
            f"a list of {value._DESCRIPTION} cannot be made into one array; work on each by itself"
        )
    elif is_array_like(value) and kind not in PLAIN_ARRAYS and not _is_bare_tensor(kind):
        homes = (it for it in _ADVICE if f"{kind.__module__}.".startswith(f"{it}."))
        advice = _ADVICE.get(next(homes, ""), "pass np.asarray(it) if its bare values will do")
        raise TypeError(
            f"a fused formula does not take a {kind.__module__.partition('.')[0]} {kind.__name__}, "
            f"whose mask, labels or other behaviour it would lose; {advice}"
        )


def _is_bare_tensor(kind: type) -> bool:
    """PyTorch's and JAX's are; Arrow's arrays have nulls."""
    handles_ufuncs = getattr(kind, "__array_ufunc__", None) is not None
    return hasattr(kind, "__dlpack__") and not handles_ufuncs and not hasattr(kind, "null_count")
