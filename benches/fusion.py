"""Fused formulas beside NumPy and SciPy, `jax.jit`, and a hand-written numba loop."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import nonan
import numpy as np
import scipy.special

from benches.inputs import Array
from benches.peers import is_installed
from benches.timing import Call, cost, duration, markdown_table, progress, race, speedup

SIZE = 2**24
SQUARE = (4096, 4096)
SHORT_ROWS = (SIZE // 3, 3)

Formula = Callable[..., Any]


@nonan.fuse
def iou(a: Any, b: Any, i: Any) -> Any:
    return nonan.div_no_nan(i, a + b - i)


@nonan.fuse
def five_ops(x: Any, y: Any) -> Any:
    return nonan.div_no_nan(nonan.mul_no_nan(x, y) + 1, x + y - 2)


@nonan.fuse
def masked_mean(loss: Any, w: Any) -> Any:
    return nonan.div_no_nan(nonan.mul_no_nan(loss, w).sum(axis=-1), w.sum(axis=-1))


def _divide(xp: Any, x: Any, y: Any) -> Any:
    return xp.where(y == 0, 0, x / y)


def _weighted_mean(xp: Any, x: Any, w: Any, axis: int | None = None) -> Any:
    return _divide(xp, xp.where(w == 0, 0, x * w).sum(axis), w.sum(axis))


def _cross_entropy(xp: Any, p: Any, q: Any) -> Any:
    return -xp.where(p == 0, 0, p * xp.log(q)).sum(-1)


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, ...]
    #: Which of the operands have zeros.
    zeros: tuple[bool, ...]
    ours: Formula
    #: Takes `np` or `jax.numpy` first.
    idiom: Formula
    #: The name of its function in `fusion_loops`.
    loop: str | None = None
    scipy: Formula | None = None
    aim: float | None = None


CASES = [
    Case(
        "weighted mean", (SIZE,), (False, True), nonan.weighted_mean, _weighted_mean, "mean", aim=4
    ),
    Case(
        "cross-entropy",
        SQUARE,
        (True, False),
        nonan.cross_entropy,
        _cross_entropy,
        "cross_entropy",
        lambda p, q: -scipy.special.xlogy(p, q).sum(-1),
        aim=3,
    ),
    Case(
        "IoU",
        (SIZE,),
        (True, True, True),
        iou,
        lambda xp, a, b, i: _divide(xp, i, a + b - i),
        "iou",
        aim=2.5,
    ),
    Case(
        "row normalisation",
        SQUARE,
        (True,),
        nonan.normalize,
        lambda xp, x: _divide(xp, x, x.sum(-1, keepdims=True)),
        "normalize",
        aim=2.5,
    ),
    *(
        Case(
            f"sum over axis {axis}",
            shape,
            (False,),
            functools.partial(nonan.fuse(np.sum), axis=axis),
            lambda xp, x, axis=axis: x.sum(axis),
            aim=1,
        )
        for shape, axis in [(SQUARE, 0), (SHORT_ROWS, 0), (SHORT_ROWS, 1)]
    ),
    Case(
        "masked mean",
        SHORT_ROWS,
        (False, True),
        masked_mean,
        functools.partial(_weighted_mean, axis=-1),
    ),
    Case(
        "five ops",
        (16,),
        (False, True),
        five_ops,
        lambda xp, x, y: _divide(xp, xp.where(y == 0, 0, x * y) + 1, x + y - 2),
    ),
]


def _operands(case: Case) -> list[Array]:
    """Uniform float32 values, with 10% zeros where the case has some."""
    rng = np.random.default_rng(0)
    arrays = [1 - rng.random(case.shape, np.float32) for _ in case.zeros]
    for array, has_zeros in zip(arrays, case.zeros, strict=True):
        if has_zeros:
            array *= rng.random(case.shape, np.float32) >= 0.1
    return arrays


def _calls(case: Case) -> dict[str, Call]:
    arrays = _operands(case)
    calls: dict[str, Call] = {
        "nonan": functools.partial(case.ours, *arrays),
        "NumPy": functools.partial(case.idiom, np, *arrays),
    }
    if case.scipy:
        calls["SciPy"] = functools.partial(case.scipy, *arrays)
    if is_installed("jax"):
        import jax

        compiled = jax.jit(functools.partial(case.idiom, jax.numpy))
        on_device = list(map(jax.numpy.array, arrays))
        calls["JAX"] = lambda: compiled(*on_device).block_until_ready()
    if case.loop and is_installed("numba"):
        from benches import fusion_loops

        calls["loop"] = functools.partial(getattr(fusion_loops, case.loop), *arrays)
    return calls


def _row(case: Case) -> list[str]:
    calls = _calls(case)
    ours = calls["nonan"]()
    for name, call in calls.items():
        # The peers' float32 sums drift, so this only shows that they compute the same formula.
        if not np.allclose(call(), ours, rtol=0.05):
            raise AssertionError(f"{name} disagrees with nonan on {case.name}")
    seconds = race(calls)
    seconds["NumPy"] = min(seconds["NumPy"], seconds.pop("SciPy", math.inf))
    speed = min(seconds["NumPy"], seconds.get("JAX", math.inf)) / seconds["nonan"]
    label, over_loop = f"fused {case.name}, {case.shape}", ""
    if "loop" in seconds:
        over_loop = cost(f"{label}, over the loop", seconds["nonan"] / seconds["loop"], aim=1.25)
    return [
        case.name,
        " × ".join(f"{n:,}" for n in case.shape),
        *(_duration(seconds.get(name)) for name in ("nonan", "NumPy", "JAX", "loop")),
        speedup(label, speed, aim=case.aim or 0),
        over_loop,
    ]


def _duration(seconds: float | None) -> str:
    return "" if seconds is None else duration(seconds)


def run(cases: Sequence[Case] = CASES) -> str:
    """The table, as Markdown."""
    rows = []
    with np.errstate(all="ignore"):
        for done, case in enumerate(cases):
            progress(done + 1, len(cases), f"fused {case.name}")
            rows.append(_row(case))
    timings = ["nonan", "NumPy or SciPy", "`jax.jit`", "numba loop"]
    ratios = ["speed-up over the faster peer", "time over the loop's"]
    table = markdown_table(["formula", "shape", *timings, *ratios], rows)
    return table
