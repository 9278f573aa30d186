"""Inputs that users meet and that could be slow, each beside the same call on easy ones."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import nonan
import numpy as np

from benches.timing import Call, markdown_table, progress, race, speedup

DTYPES = ("float32", "float64")
SIDE = 2000


class Case(NamedTuple):
    label: str
    beside: str
    aim: float
    hard: Call
    easy: Call


def _clean(dtype: str, shape: tuple[int, ...] = (SIDE, SIDE)) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    return rng.standard_normal(shape, dtype), rng.random(shape, dtype)


def _ranges(dtype: str) -> Iterator[Case]:
    (x, w), info, t = _clean(dtype), np.finfo(dtype), np.linspace(0, 1, SIDE)
    gaussian = np.exp(-(((t[:, None] - t) / 0.02) ** 2)).astype(dtype)
    decay = np.exp(-np.linspace(0, 1000, x.size)).astype(dtype).reshape(x.shape)
    with_subnormal, with_tiny = w.copy(), x.copy()
    with_subnormal[7, 7], with_tiny[7, 7] = info.smallest_subnormal, np.sqrt(info.tiny) / 10
    subnormals = w * (info.tiny / 4)
    for name in "weighted_mean", "weighted_var":
        for what, weights, axis in [
            ("Gaussian weights", gaussian, 1),
            ("one long decay", decay, None),
            ("one subnormal weight", with_subnormal, None),
            ("only subnormal weights", subnormals, 1),
        ]:
            call = partial(getattr(nonan, name), x, axis=axis)
            yield Case(
                f"`{name}`, {what}", "clean data", 0.5, partial(call, weights), partial(call, w)
            )
    calls = (partial(nonan.normalize, it, ord=2) for it in (with_tiny, x))
    yield Case("`normalize(ord=2)`, one tiny element", "clean data", 0.5, *calls)


def _variances(dtype: str) -> Iterator[Case]:
    (x, w), stuck = _clean(dtype), _clean(dtype)[0]
    stuck[::10] = 0.1
    for what, values in ("pascals", x * 5 + 101325), ("a tenth of the rows constant", stuck):
        calls = (partial(nonan.weighted_var, it, w, axis=1) for it in (values, x))
        yield Case(f"`weighted_var`, {what}", "centred data", 2 / 3, *calls)


def _few_rows(dtype: str) -> Iterator[Case]:
    def mean(x: Any, w: Any, axis: int) -> Any:
        return np.average(x, axis, w)

    def var(x: Any, w: Any, axis: int) -> Any:
        return mean((x - mean(x, w, axis)) ** 2, w, axis)

    for peer, rows in itertools.product((mean, var), (2, 7)):
        name, (x, w) = peer.__name__, _clean(dtype, (rows, 2**20))
        ours, label = getattr(nonan, f"weighted_{name}"), f"`weighted_{name}` over {rows} long rows"
        yield Case(label, "`np.average`", 1, *(partial(it, x, w, axis=0) for it in (ours, peer)))
        calls = (partial(it, x, axis=0) for it in (ours, getattr(np, name)))
        yield Case(f"{label}, without weights", f"`np.{name}`", 1, *calls)


def _new_each_time(dtype: str) -> Iterator[Case]:
    def loss(x: Any, y: Any) -> Any:
        return nonan.weighted_mean((x - y) ** 2, y > 0.1) + abs(x[1:] - x[:-1]).mean()

    (x, w), gradient = _clean(dtype, (5000,)), nonan.grad(loss)
    lengths, fills = itertools.cycle(range(100, 2000)), itertools.count(0.5)

    def on(length: int) -> Any:
        return gradient(x[:length], w[:length])

    yield Case(
        "a gradient on a new length", "one length", 0.5, lambda: on(next(lengths)), lambda: on(1050)
    )
    mean = partial(nonan.weighted_mean, x[:32], w[:32])
    yield Case(
        "a new `fill` on 32 elements",
        "`np.nan`",
        0.5,
        lambda: mean(fill=next(fills)),
        partial(mean, fill=np.nan),
    )


def _slices(dtype: str) -> Iterator[Case]:
    def body(x: Any) -> Any:
        return sum((x[start : start + 10_000] ** 2).sum() for start in range(0, len(x), 10_000))

    x, _ = _clean(dtype, (1_000_000,))
    calls = (partial(it(body), x) for it in (nonan.grad, nonan.fuse))
    yield Case("the gradient of 100 slices", "their value", 0.2, *calls)


def _equal_phases(dtype: str) -> Iterator[Case]:
    (a, b), (c, d) = _clean(dtype, (2**18,)), _clean(dtype, (2, 2**17))
    hard = a * (1 + 0.37j), b * (1 + 0.37j)
    easy = a + 1j * d.ravel()[::-1], b + 1j * c.ravel()[::-1]
    calls = (partial(nonan.div_no_nan, *it) for it in (hard, easy))
    yield Case("complex quotients of equal phase", "clean data", 1 / 3, *calls)


_GROUPS: list[Callable[[str], Iterator[Case]]] = [
    _ranges, _variances, _few_rows, _new_each_time, _slices, _equal_phases,
]  # fmt: skip


def _cell(case: Case) -> str:
    seconds = race({"hard": case.hard, "easy": case.easy}, 15)
    speed = seconds["easy"] / seconds["hard"]
    return speedup(case.label, speed, aim=case.aim)


def table() -> str:
    rows = []
    for done, group in enumerate(_GROUPS, 1):
        for cases in zip(*map(group, DTYPES), strict=True):
            rows.append([cases[0].label, cases[0].beside, *map(_cell, cases)])
            progress(done, len(_GROUPS), "; ".join(rows[-1]))
    return markdown_table(["call", "its speed over that of", *DTYPES], rows)
