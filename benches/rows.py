"""Windows, groups and matrix products, beside the fastest peer that does the same work."""

import math
import statistics
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import nonan
import numpy as np

from benches.timing import Call, cost, markdown_table, progress, race, speedup

DTYPES = ("float32", "float64")
SIZE, SIDE = 2**22, 2**11
WINDOW = 250


class Case(NamedTuple):
    label: str
    aim: float
    ours: Call
    peers: Mapping[str, Call]
    elements: int = SIZE


def _gappy(dtype: str, shape: Any = SIZE) -> Any:
    """A drifting level with noise, of which a tenth is NaN."""
    rng = np.random.default_rng(0)
    values = 100 + rng.standard_normal(shape).cumsum(0) / 100 + rng.standard_normal(shape)
    return np.where(rng.random(shape) < 0.1, np.nan, values).astype(dtype)


def _moving(name: str, x: Any, axis: int, size: int) -> tuple[Call, dict[str, Call]]:
    import bottleneck
    import numbagg
    import pandas as pd
    import polars as pl

    ddof = {"ddof": 1} if name == "std" else {}
    table = pd.DataFrame(x.T if axis else x)
    columns = pl.from_pandas(table.rename(columns=str))
    rolling = getattr(pl.all(), f"rolling_{name}")(size, min_samples=1)
    ours = partial(getattr(nonan, f"weighted_{name}"), x, axis=axis, window=size, skipna=True)
    return partial(ours, **ddof), {
        "bottleneck": partial(getattr(bottleneck, f"move_{name}"), x, size, 1, axis, **ddof),
        "numbagg": partial(
            getattr(numbagg, f"move_{name}"), x, window=size, min_count=1, axis=axis
        ),
        "pandas": lambda: getattr(table.rolling(size, 1), name)(),
        "polars": partial(columns.select, rolling),
    }


def windows(dtype: str) -> Iterator[Case]:
    layouts = {
        "one series": (SIZE, 0),
        "down columns": ((SIDE, SIDE), 0),
        "along rows": ((SIDE, SIDE), 1),
    }
    for name in "mean", "std":
        for what, (shape, axis) in layouts.items():
            yield Case(
                f"moving {name}, {what}", 1, *_moving(name, _gappy(dtype, shape), axis, WINDOW)
            )


def _sums_by_peer(codes: Any, groups: int) -> dict[str, Any]:
    """Each adds up some arrays by these codes, and skips NaN."""
    import flox
    import numbagg
    import pandas as pd

    def by_flox(x: Any) -> Any:
        expected = pd.RangeIndex(groups)
        return flox.groupby_reduce(x, codes, func="sum", expected_groups=expected, engine="numpy")[
            0
        ]

    return {
        "NumPy": lambda x: np.bincount(codes, x, groups),
        "numbagg": lambda x: numbagg.group_nansum(x, codes, num_labels=groups),
        "flox": by_flox,
    }


def _by_sums(total: Any, name: str, x: Any, w: Any, codes: Any) -> Any:
    """The variance takes two passes, as one would lose the digits that ours keeps."""
    is_kept = x == x
    x, w = np.where(is_kept, x, 0), w * is_kept
    weight = total(w)
    mean = total(w * x) / weight
    return mean if name == "mean" else total(w * (x - mean.astype(x.dtype)[codes]) ** 2) / weight


def _by_polars(name: str, x: Any, w: Any, codes: Any) -> Call:
    import polars as pl

    frame = pl.DataFrame({"x": x, "w": w, "key": codes}, nan_to_null=True).lazy().drop_nulls("x")
    x, w = pl.col("x"), pl.col("w")
    mean = (x * w).sum() / w.sum()
    return (
        frame.group_by("key")
        .agg(mean if name == "mean" else (w * (x - mean) ** 2).sum() / w.sum())
        .collect
    )


def groups(dtype: str) -> Iterator[Case]:
    import pandas as pd

    rng = np.random.default_rng(1)
    x, w = _gappy(dtype), rng.random(SIZE, dtype)
    for count, aim in (12, 2), (10_000, 2), (1_000_000, 1):
        codes = rng.integers(count, size=SIZE)
        for name in "mean", "var":
            sums = _sums_by_peer(codes, count).items()
            peers = {peer: partial(_by_sums, it, name, x, w, codes) for peer, it in sums}
            ours = partial(getattr(nonan, f"weighted_{name}"), x, w, by=codes, skipna=True)
            peers["polars"] = _by_polars(name, x, w, codes)
            yield Case(f"weighted {name} by {count:,} groups", aim, ours, peers)
    frame = pd.DataFrame({"x": x, "w": w, "key": rng.integers(10_000, size=SIZE) * 7})

    def two_sums() -> Any:
        terms = pd.DataFrame({"x": frame.x * frame.w, "w": frame.w.where(frame.x.notna())})
        sums = terms.groupby(frame.key).sum()
        return sums.x / sums.w

    ours = partial(nonan.weighted_mean, frame.x, frame.w, by=frame.key, skipna=True)
    yield Case("weighted mean of a frame, keys included", 1, ours, {"pandas": two_sums})


def products(dtype: str) -> Iterator[Case]:
    import pandas as pd
    import scipy.sparse

    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 1024, 1024), dtype)
    yield Case(
        "`matmul` at 1,024²", 0.9, partial(nonan.matmul, a, b), {"NumPy": lambda: a @ b}, a.size
    )
    is_padding = rng.random(1024) < 0.1
    c, d = np.where(is_padding, 0, a), np.where(is_padding[:, None], np.nan, b)
    yield Case(
        "with masked NaN rows", 0.7, partial(nonan.matmul, c, d), {"NumPy": lambda: c @ d}, a.size
    )
    # A bilinear regridding of 16 fields, with NaN over a tenth of them.
    cells = SIZE // 16
    sources = (np.arange(cells)[:, None] + [0, 1, 512, 513]) % cells
    shares = rng.random(4 * cells, dtype) + 0.01
    sparse = scipy.sparse.csr_array((shares, sources.ravel(), np.arange(0, 4 * cells + 1, 4)))
    sparse.sort_indices()
    fields = _gappy(dtype, (cells, 16))
    yield Case(
        "sparse", 0.8, partial(nonan.matmul, sparse, fields), {"SciPy": lambda: sparse @ fields}
    )
    table = _gappy(dtype, (20_000, 100))
    ours = partial(nonan.covariance_matrix, table, skipna=True, ddof=1)
    peers = {"pandas": pd.DataFrame(table).cov}
    yield Case("`covariance_matrix` of 20,000 × 100", 8, ours, peers, table.size)


def _measured(case: Case) -> tuple[float, str]:
    seconds = race({"nonan": case.ours, **case.peers}, 9, 1.5)
    ours, peer = seconds.pop("nonan"), min(seconds, key=seconds.__getitem__)
    speed = seconds[peer] / ours
    shown = speedup(case.label, speed, aim=case.aim)
    return speed, f"{ours / case.elements * 1e9:.2f} ns; {shown} {peer}"


def _sizes(name: str, dtype: str) -> str:
    function, x = getattr(nonan, f"weighted_{name}"), _gappy(dtype)
    calls = {str(it): partial(function, x, window=it, skipna=True) for it in (5, WINDOW, 100_000)}
    seconds = race(calls, 15).values()
    spread = max(seconds) / min(seconds)
    times = ", ".join(f"{it / SIZE * 1e9:.2f}" for it in seconds)
    return f"{times} ns; {cost(f'moving {name}, slowest size over fastest', spread, aim=1.5)}"


def speeds() -> str:
    rows = []
    for done, group in enumerate((windows, groups, products), 1):
        found = []
        for cases in zip(*map(group, DTYPES), strict=True):
            values, cells = zip(*map(_measured, cases), strict=True)
            rows.append([cases[0].label, *cells])
            found.append(values)
            progress(done, 3, "; ".join(rows[-1]))
        if group is windows:
            means = map(statistics.geometric_mean, zip(*found, strict=True))
            rows.append(
                ["the geometric mean of those", *(speedup("windows", it, aim=2) for it in means)]
            )
            for name in "mean", "std":
                label = f"moving {name} of 5, {WINDOW} and 100,000; slowest over fastest"
                rows.append([label, *(_sizes(name, it) for it in DTYPES)])
    return markdown_table(["call", *DTYPES], rows)


def errors() -> str:
    """Of the windows that come long after one bad element, against those of clean data."""
    rows: dict[str, list[str]] = {}
    for name in "mean", "std":
        for spike in 1e15, math.inf:
            x = _gappy("float64", 5000)
            clean = np.lib.stride_tricks.sliding_window_view(x.astype(np.longdouble), WINDOW)[
                -1000:
            ]
            expected = np.nanmean(clean, 1) if name == "mean" else np.nanstd(clean, 1, ddof=1)
            x = x.copy()
            x[1000] = spike
            ours, peers = _moving(name, x, 0, WINDOW)
            for peer, call in {"nonan": ours, **peers}.items():
                error = float(np.max(abs(np.ravel(call())[-1000:] / expected - 1)))
                rows.setdefault(peer, []).append("NaN" if math.isnan(error) else f"{error:.0e}")
    header = [
        "relative error after",
        *(f"{a}, {b}" for a in ("mean", "std") for b in ("1e15", "inf")),
    ]
    return markdown_table(header, [[peer, *cells] for peer, cells in rows.items()])


def table() -> str:
    return f"{speeds()}\n\n{errors()}"
