"""The keys that xarray's `groupby` takes, as codes."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray

xr: Any = xarray


class Grouping(NamedTuple):
    #: A variable of xarray's.
    codes: Any
    name: Hashable
    labels: Any

    @classmethod
    def of(cls, operands: Sequence[Any], by: Any, taker: str) -> "Grouping":
        leader = operands[0]
        if isinstance(by, str):
            by = _named(operands, by, taker)
        elif not isinstance(by, xr.DataArray):
            raise TypeError(
                f"by= of {taker} takes a DataArray or a name such as 'time.month' beside xarray's "
                f"objects, not a {type(by).__name__}; pass xr.DataArray(keys, dims=...), such as "
                "it.time.dt.floor('D') for days"
            )
        for dim in by.dims:
            own = next((it for it in operands if dim in it.dims), leader)
            if dim not in own.dims:
                raise ValueError(f"by= of {taker} has the dimension {dim!r}, which no operand has")
            by = _aligned(by, own, dim, taker)
        codes, labels = pd.factorize(np.ravel(by.values), sort=True)
        labels = np.asarray(labels, by.dtype if isinstance(by.dtype, np.dtype) else None)
        name = "group" if by.name is None else by.name
        return cls(xr.Variable(by.dims, codes.reshape(by.shape)), name, labels)


def _named(operands: Sequence[Any], name: str, taker: str) -> Any:
    for operand in operands:
        try:
            return operand[name]
        except (KeyError, AttributeError):
            continue
    raise KeyError(
        f"{taker} found no coordinate {name!r} to group by, among {list(operands[0].coords)}"
    )


def _aligned(by: Any, operand: Any, dim: Hashable, taker: str) -> Any:
    if dim in by.xindexes and dim in operand.xindexes:
        own, wanted = by.get_index(dim), operand.get_index(dim)
        if not own.equals(wanted):
            if not own.is_unique or (places := own.get_indexer(wanted)).min(initial=0) < 0:
                raise ValueError(f"by= of {taker} needs one key for each label of {dim!r}")
            return by.isel({dim: places})
    if by.sizes[dim] != operand.sizes[dim]:
        raise ValueError(
            f"by= of {taker} has {by.sizes[dim]} keys along {dim!r}, for "
            f"{operand.sizes[dim]} elements"
        )
    return by
