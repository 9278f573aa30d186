"""xarray's DataArray and Dataset."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray

from nonan._array.operands import as_array, is_array_like
from nonan._interop.labels import check_absent, check_same_classes, places_in
from nonan._interop.times import on_index
from nonan._interop.xarray.deferred import LABELLED
from nonan._interop.xarray.deferred import call as call
from nonan._interop.xarray.keys import Grouping
from nonan._ir.dtypes import is_supported
from nonan._ir.shapes import sorted_axes
from nonan._stats import products
from nonan._stats.matrices import Matrix
from nonan._stats.options import Split
from nonan._stats.request import Request, Spec

xr: Any = xarray

NAMES_AXES = True

_CODES = "__nonan_codes__"


def reduce(request: Request, operands: Sequence[Any]) -> Any:
    request = request.of_missing_data()
    labelled = [it for it in operands if isinstance(it, LABELLED)]
    dims = list(dict.fromkeys(dim for it in labelled for dim in it.dims))
    if (split := request.split) and split.by is not None:
        request = _grouped(request, split, labelled, dims)
    if not any(isinstance(it, xr.Dataset) for it in operands):
        return _of_arrays(request, operands, _reduced_dims(request, dims))
    if request.dim is None and request.axis is not None:
        raise TypeError(
            f"the variables of a Dataset have no axes in common; give {request.spec.name} "
            f"dim=, from {tuple(dims)}"
        )
    return _of_variables(request, operands, _reduced_dims(request, dims))


def _grouped(
    request: Request, split: Split, labelled: Sequence[Any], dims: Sequence[Any]
) -> Request:
    """With a `Grouping` for its key, and the dimensions that are reduced."""
    name = request.spec.name
    if split.groups is not None or (request.keepdims and not request.spec.statistic.keeps_shape):
        raise TypeError(f"by= of {name} takes no groups= or keepdims= beside xarray's objects")
    grouping = Grouping.of(labelled, split.by, name)
    is_default = request.dim is None and request.has_default_axis
    over = grouping.codes.dims if is_default else _reduced_dims(request, dims)
    if lacking := [it for it in grouping.codes.dims if it not in over]:
        raise ValueError(f"by= of {name} lies along {lacking[0]!r}, so dim= must include that")
    if grouping.name in set(dims) - set(over) and not request.spec.statistic.keeps_shape:
        raise ValueError(
            f"by= of {name} has the name of the dimension {grouping.name!r}; rename it"
        )
    return request._replace(axis=None, dim=list(over), split=Split(grouping))


def matmul(a: Any, b: Any, skipna: bool) -> Any:
    """As `a @ b` in xarray, over the dimensions that both have. A bare matrix has no such names."""
    if not all(isinstance(it, xr.DataArray) for it in (a, b)):
        raise TypeError(
            "matmul takes two DataArrays, and sums over the dimensions that they share; for a "
            "bare or sparse matrix use xr.apply_ufunc(nonan.matmul, ...) with core dimensions"
        )
    sizes, (a, b) = [a.shape, b.shape], xr.align(a, b, join="inner", copy=False)
    if [a.shape, b.shape] != sizes:
        raise ValueError("only one operand of matmul has some of the labels; give both the same")
    shared = [it for it in a.dims if it in b.dims]
    rows, columns = ([it for it in each.dims if it not in shared] for each in (a, b))
    depth, shape = math.prod(a.sizes[it] for it in shared), [a.sizes[it] for it in rows]
    first = a.transpose(*rows, *shared).data.reshape(math.prod(shape), depth)
    lengths = [b.sizes[it] for it in columns]
    second = b.transpose(*shared, *columns).data.reshape(depth, math.prod(lengths))
    product = products.matmul(first, second, skipna=skipna).reshape((*shape, *lengths))
    coordinates = _coordinates([a, b]).drop_dims(shared, errors="ignore").coords
    labelled = xr.DataArray(product, coordinates, [*rows, *columns])
    labelled.name = None
    return labelled


def of_columns(matrix: Matrix, x: Any, w: Any) -> Any:
    raise TypeError(
        f"{matrix.name} has no second name for the dimension of the columns; pass it.to_pandas(), "
        "or give weighted_cov or weighted_corr the array and a copy with that dimension renamed"
    )


def _coordinates(arrays: Sequence[Any]) -> Any:
    return xr.merge([it.coords.to_dataset() for it in arrays], compat="minimal", join="override")


def _reduced_dims(request: Request, dims: Sequence[Hashable]) -> list[Hashable]:
    dim = request.dim
    if dim is None or dim is ...:
        return [dims[it] for it in sorted_axes(request.axis if dim is None else None, len(dims))]
    named = list(dim) if isinstance(dim, Iterable) and not isinstance(dim, str) else [dim]
    for each in named:
        if each not in dims:
            raise ValueError(f"{request.spec.name} found no dimension {each!r} among {tuple(dims)}")
    return named


def _attrs(operand: Any) -> dict[Any, Any]:
    is_kept = isinstance(operand, LABELLED) and xr.get_options()["keep_attrs"] is not False
    return dict(operand.attrs) if is_kept else {}


def _of_variables(request: Request, operands: Sequence[Any], over: Sequence[Hashable]) -> Any:
    name = request.spec.name
    leader = next(it for it in operands if isinstance(it, xr.Dataset))
    if any(np.ndim(it) for it in operands if not isinstance(it, LABELLED)):
        raise ValueError(
            f"{name} cannot tell along which dimensions of a Dataset a bare array lies; pass "
            "xr.DataArray(it, dims=...)"
        )

    def variable(operand: Any, key: Hashable) -> Any:
        if not isinstance(operand, xr.Dataset):
            return operand
        if key not in operand.data_vars:
            raise ValueError(f"an operand of {name} lacks the variable {key!r}")
        return operand[key]

    results = {}
    grouping = request.split and request.split.by
    for key, own in leader.data_vars.items():
        if grouping and key == grouping.name:
            continue
        is_ours = isinstance(own.dtype, np.dtype) and is_supported(own.dtype)
        is_numeric = own.dtype.kind in "biuf" or is_ours
        if set(own.dims).isdisjoint(over) and (request.split or not is_numeric):
            results[key] = own  # Such as the bounds of times, in a mean over space.
        elif is_numeric:
            results[key] = _of_arrays(request, [variable(it, key) for it in operands], over)
        else:
            raise TypeError(
                f"{name} cannot compute with the variable {key!r} of dtype {own.dtype}; pass "
                f"it.drop_vars({key!r})"
            )
    result = xr.Dataset(results, attrs=_attrs(operands[0]))
    lost = set() if _keeps_shape(request) else set(over)
    others = (it for it in leader.coords.items() if it[0] not in result.variables)
    return result.assign_coords({key: it for key, it in others if lost.isdisjoint(it.dims)})


def _keeps_shape(request: Request) -> bool:
    return request.spec.statistic.keeps_shape or bool(request.split and request.split.by is None)


def _of_arrays(request: Request, operands: Sequence[Any], over: Sequence[Hashable]) -> Any:
    spec, first = request.spec, operands[0]
    operands = list(operands)
    places = [at for at, it in enumerate(operands) if isinstance(it, xr.DataArray)]
    if spec.statistic.pairs_classes and places[:2] == [0, 1]:
        for dim in (it for it in over if it in first.xindexes and it in operands[1].xindexes):
            check_same_classes(spec.name, first.get_index(dim), operands[1].get_index(dim))
    split, grouping = request.split, request.split and request.split.by
    if grouping:  # The codes follow their elements, if some of those are left out.
        operands[places[0]] = _with_codes(operands[places[0]], grouping)
    # A later operand may leave out labels that an earlier one has kept.
    for one, other in [*itertools.combinations(places, 2)] * (1 + (len(places) > 2)):
        # A window must not close up over a gap, so there it gets what removes an element.
        is_weights = other == len(spec.statistic.operand_names) - 1
        gap = (False if is_weights else np.nan) if split and not grouping else None
        operands[one], operands[other] = _aligned(spec, operands, (one, other), gap)
    arrays = [it for it in operands if isinstance(it, xr.DataArray)]
    for array in arrays:
        _refuse_nullable(spec.name, array)
    sizes = {dim: size for it in arrays for dim, size in it.sizes.items()}
    values = [
        it.variable.set_dims([*sizes]).data
        if isinstance(it, xr.DataArray)
        else _bare(spec.name, it, sizes)
        for it in operands
    ]
    axes = tuple(axis for axis, dim in enumerate(sizes) if dim in over)
    coordinates = _coordinates(arrays)
    if grouping:
        codes = coordinates[_CODES].variable.set_dims({it: sizes[it] for it in sizes if it in over})
        split = Split(codes.values, len(grouping.labels))
        coordinates = coordinates.drop_vars(_CODES)
    elif split and len(over) == 1:
        split = on_index(split, coordinates.indexes.get(over[0]), spec.name)
    result = request._replace(axis=axes, dim=None, split=split).dispatch(values)

    dims = [it for it in sizes if request.keepdims or _keeps_shape(request) or it not in over]
    if not _keeps_shape(request):
        coordinates = coordinates.drop_dims(over, errors="ignore")
    if grouping and spec.statistic.keeps_shape and (codes.values < 0).any():
        result = np.where(codes.set_dims([*sizes]).values < 0, np.nan, result)
    elif grouping and not spec.statistic.keeps_shape:
        dims.insert(axes[0], grouping.name)
        coordinates = coordinates.assign_coords({grouping.name: grouping.labels})
    labelled = xr.DataArray(result, coordinates.coords, dims, attrs=_attrs(first))
    # Given None, the constructor would take a dask array's key.
    labelled.name = first.name if isinstance(first, xr.DataArray) else None
    return labelled


def _with_codes(array: Any, grouping: Grouping) -> Any:
    lacking = {dim: n for dim, n in grouping.codes.sizes.items() if dim not in array.dims}
    return array.expand_dims(lacking).assign_coords({_CODES: grouping.codes})


def _refuse_nullable(name: str, array: Any) -> None:
    if not isinstance(array.dtype, np.dtype):
        raise TypeError(
            f"{name} cannot compute with pandas' dtype {array.dtype} in xarray; pass "
            "it.astype(float), whose gaps skipna=True leaves out"
        )


def _aligned(spec: Spec, operands: Sequence[Any], pair: tuple[int, int], gap: Any) -> Sequence[Any]:
    """On the labels of the first, but for those that the second lacks and that may be skipped."""
    x, w = (operands[it] for it in pair)
    dims = () if xr.get_options()["arithmetic_join"] == "exact" else x.dims
    for dim in (it for it in dims if it in w.dims and it in x.xindexes and it in w.xindexes):
        if x.xindexes[dim].equals(w.xindexes[dim]):
            continue
        wanted, own = x.get_index(dim), w.get_index(dim)
        places = places_in(own, wanted, spec.name)
        w = w.drop_vars([name for name, it in w.coords.items() if dim in it.dims])
        if places is None:
            continue
        check_absent(spec, pair, wanted, own, places, "{}.reindex_like({}, fill_value=0)".format)
        if (places < 0).any() and gap is not None:
            w = w.isel({dim: places.clip(0)}).where(xr.Variable(dim, places >= 0), gap)
            continue
        if (places < 0).any():
            x, places = x.isel({dim: places >= 0}), places[places >= 0]
        w = w.isel({dim: places})
    return tuple(xr.align(x, w, join="exact", copy=False))


def _bare(name: str, operand: Any, sizes: Mapping[Hashable, int]) -> Any:
    """With an axis for each dimension. It must fit the last ones, and no other set of them."""
    if isinstance(operand, list | tuple):
        operand = as_array(operand)
    shape = operand.shape if is_array_like(operand) and hasattr(operand, "shape") else ()
    if len(shape) > len(sizes):
        raise ValueError(f"{name} has no names for the axes that an array adds; use a DataArray")
    if not shape:
        return operand
    if len(shape) < len(sizes):
        lengths = sorted(it for it in shape if it != 1)
        sets = itertools.combinations(sizes, len(lengths))
        fitting = [it for it in sets if sorted(map(sizes.__getitem__, it)) == lengths]
        last = [*sizes.values()][-len(shape) :]
        is_last = all(n in (1, size) for n, size in zip(shape, last, strict=True))
        if len(fitting) > 1 or (fitting and not is_last):
            where = " or ".join(str(list(it)) for it in fitting)
            raise ValueError(
                f"{name} cannot tell along which dimensions a bare array of shape {shape} lies; "
                f"pass xr.DataArray(it, dims=...), with {where}"
            )
    if any(
        n not in (1, size) for n, size in zip(shape[::-1], [*sizes.values()][::-1], strict=False)
    ):
        raise ValueError(f"{name} cannot fit an array of shape {shape} to {dict(sizes)}")
    return operand[(None,) * (len(sizes) - len(shape))]


def apply_ufunc(ufunc: np.ufunc, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Where labels are joined otherwise than by default, an absent one gives NaN, as no guard's."""
    join = xr.get_options()["arithmetic_join"]
    labelled = [it for it in args if isinstance(it, LABELLED)]
    if join not in ("outer", "left", "right") or len(labelled) < 2 or "out" in options:
        return NotImplemented
    result = xr.apply_ufunc(
        ufunc, *args, kwargs=options, join="inner", dataset_join="inner", dask="allowed"
    )
    for whole in xr.align(*(it.coords.to_dataset() for it in labelled), join=join):
        result = result.reindex(
            {it: whole[it].variable for it in whole.dims if it in whole.xindexes}
        )
    return result
