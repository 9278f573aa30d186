"""Which objects a formula takes as arrays. It computes on bare values, so it refuses the rest."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from nonan._array.operators import ArrayOperators
from nonan._nonan import make_room

#: The array classes that mean nothing more than their values. `Constant` adds itself.
PLAIN_ARRAYS: set[type] = {np.ndarray, np.memmap}

#: What a refusal names as the taker of an operand, unless another is given.
A_FORMULA = "a fused formula"

_AS_AN_ARGUMENT = "make it an argument of its own, or else "
_NULLS = ", whose nulls are NaN, which a statistic leaves out with skipna=True"
_WITH_ITS_MASK = "pass np.ma.array(np.asarray(it), mask=it.mask)"

#: By the package of a type, or by that and its name.
_ADVICE = {
    "numpy.ma": f"{_AS_AN_ARGUMENT}pass it.filled(0), and ~np.ma.getmaskarray(it) as weights",
    "dask.array": f"{_AS_AN_ARGUMENT}pass it.compute()",
    "dask.dataframe": "pass it.to_dask_array(lengths=True)",
    "xarray Dataset": f"{_AS_AN_ARGUMENT}pass it.to_dataarray().to_numpy()",
    "xarray": "make a DataArray an argument of its own, or else pass it.to_numpy()",
    "pandas.arrays": "pass pd.Series(it), or else pass it.to_numpy(float, na_value=np.nan)",
    "pandas": "make a Series or a DataFrame an argument of its own, or else pass it.to_numpy()",
    "polars Expr": f"select it first, and pass frame.select(it).to_series().to_numpy(){_NULLS}",
    "polars": f"pass it.to_numpy(){_NULLS}",
    "pyarrow": "pass it.to_pandas(types_mapper=pd.ArrowDtype), or else pass np.asarray(it)",
    "scipy.sparse": "pass it.toarray()",
    "sparse": "pass it.todense()",
    "pint": "pass it.magnitude",
    "astropy MaskedColumn": _WITH_ITS_MASK,
    "astropy.nddata": "pass np.ma.array(it.data, mask=it.mask)",
    "astropy.utils.masked": _WITH_ITS_MASK,
    "astropy.units": "pass it.value",
    "astropy.table.column": "pass it.value",
}

_WITHOUT_GRADIENTS = (
    "this function takes bare values, and cannot follow an array that requires grad or is being "
    "traced; use nonan.{}, whose fuse and statistics have gradients, or else pass {}"
)
#: By package, how to call a function on each group.
_ON_EACH_GROUP = {
    "xarray": "it.map(function)",
    "polars": "[function(group[column].to_numpy()) for _, group in it]",
}


class Refused(TypeError):
    """An object whose mask, labels, units or laziness would be lost."""

    def __init__(self, kind: type, taker: str = A_FORMULA, takes_containers: bool = True) -> None:
        self.kind, self.taker, self._takes_containers = kind, taker, takes_containers

    def __str__(self) -> str:
        package, name = self.kind.__module__.partition(".")[0], self.kind.__name__
        if _is_grouped(self.kind):
            return (
                f"{self.taker} does not take a {package} {name}; call it on each group, by "
                f"{_ON_EACH_GROUP.get(package, 'it.apply(function)')}"
            )
        # astropy's masked quantities have the module of either base.
        modules = [f"{it.__module__}." for it in self.kind.__mro__]
        homes = (it for it in _ADVICE if any(module.startswith(f"{it}.") for module in modules))
        advice = _ADVICE.get(f"{package} {name}") or _ADVICE.get(next(homes, ""))
        if advice and not self._takes_containers:
            advice = advice.rpartition(", or else ")[2]
        article = "an" if package[0] in "aeiou" else "a"
        return (
            f"{self.taker} does not take {article} {package} {name} here, whose mask, labels or "
            "other behaviour it would lose; "
            f"{advice or 'pass np.asarray(it) if its bare values will do'}"
        )


class Opaque:
    """An argument that a formula is traced on, and that a container's adapter computes with."""

    def __init__(self, container: Any, values: Any, missing: Any = None) -> None:
        self.container, self.values = container, values
        #: Which elements the container lacks.
        self.missing = missing


def is_array_like(value: object) -> bool:
    """Whether `as_array` has something to say about an argument: a scalar is not one."""
    protocols = ("__array__", "__array_interface__", "__array_ufunc__", "tocsr")
    return not isinstance(value, np.generic) and any(hasattr(type(value), it) for it in protocols)


def as_array(value: Any, taker: str = A_FORMULA) -> Any:
    """`value` as a NumPy array, unless it is one of nonan's own kinds of array."""
    if type(value) in PLAIN_ARRAYS or isinstance(value, ArrayOperators):
        return value
    refuse_containers(value, taker)
    make_room()
    try:
        return np.asarray(value)
    except (RuntimeError, TypeError) as error:
        if getattr(value, "requires_grad", False):
            raise RuntimeError(_WITHOUT_GRADIENTS.format("torch", "it.detach()")) from error
        if isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ())):
            raise TypeError(_WITHOUT_GRADIENTS.format("jax", "it to jax.pure_callback")) from error
        raise


def refuse_containers(value: object, taker: str = A_FORMULA) -> None:
    """Raise `TypeError` for whatever may carry a mask, labels, units or laziness."""
    kind = type(value)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | memoryview | range):
        if not {float, int}.issuperset(map(type, value)):
            for item in value:
                refuse_containers(item, taker)
    elif isinstance(value, Opaque):
        raise Refused(type(value.container), taker)
    elif isinstance(value, ArrayOperators):
        raise TypeError(
            f"a list of {value._DESCRIPTION} cannot be made into one array; use np.stack"
            + (", or stack what their .numpy() gives" if hasattr(type(value), "numpy") else "")
        )
    elif _is_grouped(kind) or (
        is_array_like(value) and kind not in PLAIN_ARRAYS and not _is_bare_tensor(kind)
    ):
        raise Refused(kind, taker)


def _is_grouped(kind: type) -> bool:
    """Not pandas' exponential windows, which have no way to call a function on each."""
    name = kind.__name__
    return name.endswith(("GroupBy", "Resample", "Resampler")) and "Exponential" not in name


def refuse_for_ufunc(name: str, operand: Any) -> None:
    """For one that leaves ufuncs to NumPy, which would make no numbers of it or drop its gaps."""
    kind = type(operand)
    package = kind.__module__.partition(".")[0]
    if kind in (list, tuple) and any(isinstance(it, np.ma.MaskedArray) for it in operand):
        raise TypeError(f"{name} would drop the masks of a list of arrays; pass np.ma.stack(it)")
    if package == "polars" and kind.__name__.endswith("Frame"):
        raise TypeError(
            f"{name} does not take a polars {kind.__name__}; give it expressions, as in "
            f"it.select({name}(pl.all(), ...))"
        )
    has_nulls = package == "pyarrow" and getattr(operand, "null_count", True)
    has_mask = package == "astropy" and getattr(operand, "mask", None) is not None
    if has_nulls or has_mask or hasattr(kind, "tocsr") or _is_grouped(kind):
        raise Refused(kind, name)


def _is_bare_tensor(kind: type) -> bool:
    """PyTorch's and JAX's are; Arrow's arrays have nulls."""
    handles_ufuncs = getattr(kind, "__array_ufunc__", None) is not None
    return hasattr(kind, "__dlpack__") and not handles_ufuncs and not hasattr(kind, "null_count")
