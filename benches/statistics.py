"""The statistics, beside NumPy or SciPy, PyTorch, `jax.jit`, xarray and pandas."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import nonan
import numpy as np
import scipy.special

from benches.peers import is_installed
from benches.timing import Call, duration, markdown_table, progress, race, speedup

DTYPES = ("float32", "float64")
SIZE = 2**24
EXPONENTIALS = ("softmax", "log_softmax", "logsumexp")


class Case(NamedTuple):
    label: str
    aim: float
    ours: Call
    peers: dict[str, Call]


def _with_tensors(
    arrays: list[Any], in_torch: Callable[..., Any], in_jax: Callable[..., Any]
) -> dict[str, Call]:
    """The bodies take their library, and then the arrays."""
    peers: dict[str, Call] = {}
    if is_installed("torch"):
        import torch

        peers["PyTorch"] = partial(in_torch, torch, *map(torch.from_numpy, arrays))
    if is_installed("jax"):
        import jax

        jax.config.update("jax_enable_x64", True)
        compiled, on_device = jax.jit(partial(in_jax, jax)), list(map(jax.numpy.array, arrays))
        peers["JAX"] = lambda: compiled(*on_device).block_until_ready()
    return peers


def _values_and_weights(dtype: str, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Normal values, and uniform weights of which a tenth are zero."""
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal(shape, dtype), rng.random(shape, dtype)
    return x, w * (w >= 0.1)


def _masked(name: str, dtype: str, shape: tuple[int, ...], aim: float) -> Case:
    x, w = _values_and_weights(dtype, shape)
    mask, in_scipy = w != 0, getattr(scipy.special, name)
    peers = {"SciPy": lambda: in_scipy(np.where(mask, x, -np.inf), axis=-1)}
    if x.size > 32:
        peers |= _with_tensors(
            [x, mask],
            lambda torch, x, mask: getattr(torch, name)(torch.where(mask, x, -np.inf), -1),
            lambda jax, x, mask: getattr(jax.nn, name)(x, axis=-1, where=mask),
        )
    ours = partial(getattr(nonan, name), x, mask, axis=-1)
    return Case(f"masked `{name}`, {_shape(shape)}", aim, ours, peers)


def _variance(dtype: str, shape: tuple[int, ...], aim: float) -> Case:
    def body(_: Any, x: Any, w: Any) -> Any:
        total = w.sum()
        return w @ (x - w @ x / total) ** 2 / total

    x, w = _values_and_weights(dtype, shape)
    peers = {"NumPy": partial(body, np, x, w)}
    peers |= _with_tensors([x, w], body, body) if x.size > 32 else {}
    return Case(f"`weighted_var`, {_shape(shape)}", aim, partial(nonan.weighted_var, x, w), peers)


def _unit_vectors(dtype: str, shape: tuple[int, ...], aim: float) -> Case:
    x, _ = _values_and_weights(dtype, shape)
    peers: dict[str, Call] = {"NumPy": lambda: x / np.linalg.norm(x, axis=-1, keepdims=True)}
    if x.size > 32:
        peers |= _with_tensors(
            [x],
            lambda torch, x: torch.nn.functional.normalize(x, dim=-1),
            lambda jax, x: x / jax.numpy.linalg.norm(x, axis=-1, keepdims=True),
        )
    ours = partial(nonan.normalize, x, ord=2)
    return Case(f"`normalize(ord=2)`, {_shape(shape)}", aim, ours, peers)


def _over_the_sea(name: str, dtype: str) -> Case:
    import xarray

    values, land = _values_and_weights(dtype, (365, 180, 360))
    values[:, land[0] < 0.3] = np.nan
    field = xarray.DataArray(values, {"lat": np.arange(-89.5, 90)}, ("time", "lat", "lon"))
    area, dims = np.cos(np.deg2rad(field.lat)).astype(dtype), ("lat", "lon")
    ours = partial(getattr(nonan, f"weighted_{name}"), field, area, dim=dims, skipna=True)
    peers: dict[str, Call] = {"xarray": partial(getattr(field.weighted(area), name), dims)}
    return Case(f"`weighted_{name}` of a `DataArray`, {_shape(values.shape)}", 5, ours, peers)


def _of_series(name: str, dtype: str) -> Case:
    import pandas

    def by_average(x: Any, w: Any) -> Any:
        mean = np.average(x, weights=w)
        return mean if name == "mean" else np.average((x - mean) ** 2, weights=w) ** 0.5

    frame = pandas.DataFrame(dict(zip("xw", _values_and_weights(dtype, (1000,)), strict=True)))
    ours = partial(getattr(nonan, f"weighted_{name}"), frame.x, frame.w)
    peers: dict[str, Call] = {"`np.average`": partial(by_average, frame.x, frame.w)}
    return Case(f"`weighted_{name}` of a `Series`, 1,000", 0.5, ours, peers)


def _shape(shape: tuple[int, ...]) -> str:
    return " × ".join(f"{length:,}" for length in shape)


def _cases() -> Iterator[Callable[[str], Case]]:
    for name in EXPONENTIALS:
        for row in 16, 1024, 50_000:
            yield partial(_masked, name, shape=(SIZE // row, row), aim=1.5)
    yield partial(_variance, shape=(SIZE,), aim=2)
    yield partial(_unit_vectors, shape=(SIZE // 1024, 1024), aim=2)
    for name in ("mean", "std") if is_installed("xarray") else ():
        yield partial(_over_the_sea, name)
        yield partial(_of_series, name)
    for make in *(partial(_masked, name) for name in EXPONENTIALS), _variance, _unit_vectors:
        yield partial(make, shape=(32,), aim=1)


def _cell(case: Case) -> str:
    for name, call in case.peers.items():
        if not np.allclose(call(), case.ours(), rtol=1e-2, atol=1e-4):
            raise AssertionError(f"{name} disagrees with nonan on {case.label}")
    seconds = race({"nonan": case.ours, **case.peers}, 15)
    ours = seconds.pop("nonan")
    fastest = min(seconds, key=seconds.__getitem__)
    speed = seconds[fastest] / ours
    return f"{duration(ours)}, {speedup(case.label, speed, aim=case.aim)} {fastest}"


def table() -> str:
    rows, makers = [], list(_cases())
    for make in makers:
        cells = [_cell(case := make(dtype)) for dtype in DTYPES]
        rows.append([case.label, *cells])
        progress(len(rows), len(makers), "; ".join(rows[-1]))
    return markdown_table(["call", *DTYPES], rows)
