"""Calls as people make them: masks, counts, broadcasts, views, scalars and the ufunc methods."""

import functools
import itertools
from collections.abc import Iterator

import nonan
import numpy as np

from benches import peers
from benches.inputs import Array, normal, operands
from benches.targets import Target
from benches.timing import Call, progress, race

SIZES = (2**20, 2**24)


def _mixed_operands(size: int) -> Iterator[tuple[str, str, list[Array]]]:
    x, y = operands("div_no_nan", "float32", size)
    mask, counts = y != 0, [np.ceil(abs(v) * 50) for v in (x, y)]
    yield "a mask", "mul_no_nan", [x, mask]
    steps = x.reshape(16, -1, 128)
    yield (
        "(B, T, 128) by a mask (B, T, 1)",
        "mul_no_nan",
        [steps, mask[::128].reshape(16, -1, 1).copy()],
    )
    for dtype in "uint8", "uint16", "int32", "int64":
        yield dtype, "div_no_nan", [it.astype(dtype) for it in counts]
    z = np.resize(normal(np.random.default_rng(0), "complex64", 2**20), size)
    yield "complex64 by float32", "div_no_nan", [z, y]
    yield "complex64 by a mask", "mul_no_nan", [z, mask]
    for width, divisor in (3, "(N, 1)"), (3, "(3,)"), (64, "(N, 1)"):
        rows = x[: size - size % width].reshape(-1, width)
        other = y[: len(rows), None] if divisor == "(N, 1)" else y[:width]
        yield f"(N, {width}) by {divisor}", "div_no_nan", [rows, other]


def _over_fastest_peer(function: str, arrays: list[Array], rounds: int) -> tuple[float, str]:
    calls = {name: it.call for name, it in peers.prepare(peers.PEERS, function, arrays).items()}
    seconds = race({"nonan": peers.ours(function, arrays).call, **calls}, rounds)
    ours, fastest = seconds.pop("nonan"), min(seconds, key=seconds.__getitem__)
    return seconds[fastest] / ours, fastest


def mixed() -> Target:
    measured = {}
    for size in SIZES:
        for name, function, arrays in _mixed_operands(size):
            ratio, peer = _over_fastest_peer(function, arrays, 21 if size < 2**24 else 9)
            label = f"{name}, 2^{size.bit_length() - 1}, {peer}"
            measured[label] = ratio
            progress(len(measured), 11 * len(SIZES), f"{label}: {ratio:.2f}")
    return Target(
        "masks, integers, mixed dtypes and broadcasts, over the fastest peer", 0.95, measured
    )


def _against(cases: dict[str, tuple[Call, Call]]) -> dict[str, float]:
    """The speed of the first call of each pair over the second's."""
    measured = {}
    for name, (ours, other) in cases.items():
        seconds = race({"ours": ours, "other": other}, 45)
        measured[name] = seconds["other"] / seconds["ours"]
        progress(len(measured), len(cases), f"{name}: {measured[name]:.2f}")
    return measured


def views() -> list[Target]:
    cropped, crossed = {}, {}
    for dtype in "float32", "float64":
        for side in 1024, 4096:
            x, y = (it.reshape(side, side) for it in operands("div_no_nan", dtype, side * side))
            plain = functools.partial(nonan.div_no_nan, x, y)
            crops = (np.pad(it, 20)[20:-20, 20:-20] for it in (x, y))
            name = f"{dtype} {side} × {side}"
            cropped[name] = functools.partial(nonan.div_no_nan, *crops), plain
            crossed[name] = functools.partial(nonan.div_no_nan, x, y.T), plain
    return [
        Target("cropped views, over the contiguous call", 1 / 1.5, _against(cropped)),
        Target("C order with F order, over the contiguous call", 1 / 4, _against(crossed)),
    ]


def neighbours() -> Target:
    """Where `malloc` often puts a result of 2^n bytes: just ahead of an input, modulo 1 MiB."""
    cases: dict[str, tuple[Call, Call]] = {}
    for function, dtype in itertools.product(("div_no_nan", "xlogy"), ("float16", "float32")):
        # One block, large enough for NumPy to ask for huge pages.
        x, y, *_ = memory = np.ones((8, 2**20), dtype)
        x[:], y[:] = operands(function, dtype, 2**20)
        near, far = (
            functools.partial(getattr(nonan, function), x, y, out=memory[2:].ravel()[gap:][: 2**20])
            for gap in (8, 1024)
        )
        cases[f"{function} {dtype}"] = near, far
    return Target(
        "an output just ahead of an input, over one far from it", 1 / 1.5, _against(cases)
    )


def scalars() -> Target:
    cases: dict[str, tuple[Call, Call]] = {}
    for dtype in "float32", "float64":
        x, _ = operands("div_no_nan", dtype, 16)
        bare = peers.bare_ufunc("div_no_nan", dtype) if peers.is_installed("numba") else np.divide
        for name, arguments in {"by 2.0": (x, 2.0), "by 2": (x, 2), "1 by": (1, x)}.items():
            ours, theirs = (functools.partial(it, *arguments) for it in (nonan.div_no_nan, bare))
            cases[f"{dtype} {name}"] = ours, theirs
    return Target("16 elements and a Python scalar, over numba's ufunc", 1.3, _against(cases))


def fresh_outputs() -> list[Target]:
    looping, first = {}, {}
    for dtype in "float16", "float32", "float64":
        x, y = operands("div_no_nan", dtype, 2**24)
        with_out = functools.partial(nonan.div_no_nan, x, y, out=np.zeros_like(x))
        looping[dtype] = functools.partial(nonan.div_no_nan, x, y), with_out
        # With another keyword NumPy allocates, so that every call has new pages, as a first does.
        first[dtype] = functools.partial(nonan.div_no_nan, x, y, subok=True), with_out
    return [
        Target("2^24, fresh outputs in a loop, over `out=`", 1 / 1.1, _against(looping)),
        Target("2^24, new pages as in a first call, over `out=`", 0, _against(first)),
    ]


def methods() -> Target:
    cases: dict[str, tuple[Call, Call]] = {}
    rng = np.random.default_rng(0)
    for dtype in "float32", "float64":
        x = (1 + rng.standard_normal(2**16) / 1000).astype(dtype)
        out, mask, places = np.ones_like(x), rng.random(x.size) < 0.5, rng.permutation(x.size)
        ways = {
            "where=": lambda f, x=x, out=out, mask=mask: f(x, x, out=out, where=mask),
            "reduce": lambda f, x=x: f.reduce(x),
            "accumulate": lambda f, x=x: f.accumulate(x),
            "at": lambda f, x=x, out=out, places=places: f.at(out, places, x),
        }
        for pair in (nonan.mul_no_nan, np.multiply), (nonan.div_no_nan, np.divide):
            for name, way in ways.items():
                ours, theirs = (functools.partial(way, it) for it in pair)
                cases[f"{pair[0].__name__} {dtype} {name}"] = ours, theirs
    return Target(
        "`where=`, `reduce`, `accumulate`, `at`, over NumPy's ufunc", 0.5, _against(cases)
    )


def all_targets() -> list[Target]:
    return [mixed(), *views(), neighbours(), scalars(), *fresh_outputs(), methods()]
