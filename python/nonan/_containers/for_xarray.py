"""xarray's DataArray."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import xarray

from nonan import _containers
from nonan._containers.missing import warn_of_absent_labels
from nonan._fuse.capture import Capture, capture
from nonan._fuse.nests import items_of, map_nested
from nonan._fuse.operands import Opaque
from nonan._ir.graph import Node
from nonan._ir.ops import VIEW
from nonan._ir.shapes import sorted_axes
from nonan._ir.views import Selection
from nonan._reductions.request import Request

xr: Any = xarray

NAMES_AXES = True


class _Axis(NamedTuple):
    dim: Hashable
    #: The places along that dimension whose coordinates it has, if any.
    picks: range | None


class _Frame:
    """Arrays that are aligned as in xarray's arithmetic, and the dimensions of them all."""

    def __init__(self, operands: Sequence[Any]) -> None:
        given = [it for it in operands if isinstance(it, xr.DataArray)]
        arrays = xr.align(*given, join=xr.get_options()["arithmetic_join"], copy=False)
        self._aligned = {id(old): new.variable for old, new in zip(given, arrays, strict=True)}
        self.sizes = {dim: size for it in arrays for dim, size in it.sizes.items()}
        self.axes = [_Axis(dim, range(size)) for dim, size in self.sizes.items()]
        coordinates = [it.coords.to_dataset() for it in arrays]
        self._coordinates = xr.merge(coordinates, compat="minimal", join="override")

    def values(self, operand: Any, *, broadcast: bool) -> Any:
        """With an axis for each dimension."""
        return self._aligned[id(operand)].set_dims(self.sizes if broadcast else [*self.sizes]).data

    def labelled(self, values: Any, axes: Sequence[_Axis], name: Hashable) -> Any:
        kept = {dim: picks for dim, picks in axes if picks is not None}
        lost = [it for it in self._coordinates.dims if it not in kept]
        parts = {dim: list(it) for dim, it in kept.items() if it != range(self.sizes[dim])}
        coordinates = self._coordinates.drop_dims(lost).isel(parts, missing_dims="ignore").coords
        result = xr.DataArray(values, coordinates, [axis.dim for axis in axes])
        result.name = name  # Given None, the constructor would take a dask array's key.
        return result


def reduce(request: Request, operands: Sequence[Any]) -> Any:
    frame, name = _Frame(operands), request.recipe.name
    dims, dim = list(frame.sizes), request.dim
    axes = tuple(range(len(dims))) if dim is ... else sorted_axes(request.axis, len(dims))
    if dim is not None and dim is not ...:
        named = list(dim) if isinstance(dim, Iterable) and not isinstance(dim, str) else [dim]
        for each in named:
            if each not in dims:
                raise ValueError(f"{name} found no dimension {each!r} among {tuple(dims)}")
        axes = tuple(axis for axis, it in enumerate(dims) if it in named)
    for each, length in operands[0].sizes.items() if isinstance(operands[0], xr.DataArray) else ():
        warn_of_absent_labels(request, frame.sizes[each], length)
    values = [
        frame.values(it, broadcast=False) if isinstance(it, xr.DataArray) else it for it in operands
    ]
    if any(len(getattr(it, "shape", ())) > len(dims) for it in values):
        raise ValueError(f"{name} has no names for the axes that an array adds; use a DataArray")
    result = request._replace(axis=axes, dim=None).dispatch(values)
    kept = frame.axes
    if not request.recipe.keeps_shape:
        kept = _reduced(kept, axes, request.keepdims)
    return frame.labelled(result, kept, getattr(operands[0], "name", None))


def call(body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if len(kwargs) > 1:  # The order of the dimensions is that of the parameters, however passed.
        known = inspect.signature(body).parameters
        kwargs = {**{name: kwargs[name] for name in known if name in kwargs}, **kwargs}
    operands = items_of((args, kwargs))
    frame = _Frame(operands)

    def opened(it: Any) -> Any:
        if isinstance(it, xr.DataArray):
            return Opaque(it, frame.values(it, broadcast=True))
        return lazy.opened(it) if (lazy := _containers.adapter_for([it], "")) else it

    captured = capture(body, *map_nested((args, kwargs), opened))
    all_axes = _axes_of_results(captured, frame)
    lazy = _containers.adapter_for(captured.values(), "a fused formula")
    results = lazy.compute(captured) if lazy else captured.compute()
    names = {it.name for it in operands if isinstance(it, xr.DataArray)}
    name = names.pop() if len(names) == 1 else None
    pairs = zip(results, all_axes, strict=True)
    return captured.with_results([frame.labelled(*pair, name) for pair in pairs])


def _reduced(axes: Sequence[Any], over: Sequence[int], keepdims: bool) -> list[Any]:
    if keepdims:
        return [it and _Axis(it.dim, None) if at in over else it for at, it in enumerate(axes)]
    return [it for at, it in enumerate(axes) if at not in over]


def _axes_of_results(captured: Capture, frame: _Frame) -> list[list[Any]]:
    """Follows each dimension through the formula. An axis that is none of them is None."""
    nodes, found = captured.graph.nodes, list[list[Any]]()
    for position, node in enumerate(nodes):
        leaf = captured.opaque(position)
        if leaf and isinstance(leaf.container, xr.DataArray):
            found.append(frame.axes)
        elif node.op.reduction:
            source = found[node.args[0]]
            found.append(_reduced(source, node.detail, len(source) == len(node.shape)))
        elif node.op is VIEW:
            found.append(_moved(found[node.args[0]], *node.detail))
        else:
            found.append(_met(node, [(nodes[arg], found[arg]) for arg in node.args]))
    results = [found[result] for result in captured.graph.results]
    if any(None in axes or len({it.dim for it in axes}) < len(axes) for axes in results):
        raise ValueError(
            "a fused formula on a DataArray has no name for an axis that it adds, repeats or "
            "reshapes; pass it.to_numpy() instead"
        )
    return results


def _moved(source: Sequence[_Axis | None], move: Any) -> list[Any]:
    def picked(axis: int | None) -> _Axis | None:
        if axis is None or (old := source[axis]) is None:
            return None
        places = move.picks[axis]
        stop = places.stop if places.stop >= 0 else None
        return _Axis(old.dim, old.picks and old.picks[places.start : stop : places.step])

    return list(map(picked, move.axes)) if isinstance(move, Selection) else [None] * len(move.shape)


def _met(node: Node, operands: Sequence[tuple[Node, Sequence[_Axis | None]]]) -> list[Any]:
    """The axes of an element-wise op."""

    def met(at: int) -> _Axis | None:
        whole = (
            axes[at] for it, axes in operands if len(axes) >= -at and it.shape[at] == node.shape[at]
        )
        named = [it for it in whole if it]
        if node.shape[at] == 1:
            named = [it for it in named if it.picks] or named[:1]
        if len({it.dim for it in named}) > 1:
            raise ValueError(
                f"a fused formula broadcasts by position, and lays the dimension {named[0].dim!r} "
                "against another; reduce with keepdims=True"
            )
        return (
            None if not named else named[0] if len(set(named)) == 1 else _Axis(named[0].dim, None)
        )

    return list(map(met, range(-len(node.shape), 0)))
