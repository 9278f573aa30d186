"""Speed away from the plain case: `out=`, and hard data."""

import functools
from collections.abc import Iterator

import nonan
import numpy as np

from benches import peers
from benches.inputs import COMPLEX, DTYPES, REAL, Array, normal, operands
from benches.targets import Target
from benches.timing import progress, race

SIZE = 2**20
#: In complex128 that is 1e-308.
TINY = "parts near the least normal number"


def stream() -> Target:
    """Against a numba loop on all cores that reads two arrays and writes a third."""
    measured = {}
    cases = [(f, d) for f in ("mul_no_nan", "div_no_nan") for d in REAL]
    for done, (function, dtype) in enumerate(cases if peers.is_installed("numba") else [], 1):
        x, y = operands(function, dtype, 2**24)
        out = np.zeros_like(x)
        loop = peers.parallel_loop("stream", "float64", 2)
        seconds = race(
            {
                "nonan": functools.partial(getattr(nonan, function), x, y, out=out),
                "stream": functools.partial(loop, *(a.view(np.float64) for a in (out, x, y))),
            }
        )
        measured[f"{function} {dtype}"] = seconds["stream"] / seconds["nonan"]
        rates = ", ".join(f"{name} {3e-9 * x.nbytes / s:.1f} GB/s" for name, s in seconds.items())
        progress(done, len(cases), f"{function} {dtype} with out=: {rates}")
    return Target("2^24 with `out=`, over an all-core stream", 0.9, measured)


def _hard_data(clean: list[Array]) -> Iterator[tuple[str, list[Array]]]:
    rng, dtype = np.random.default_rng(1), clean[0].dtype
    for name, value in ("NaN", np.nan), ("infinity", np.inf):
        spoilt = [array.copy() for array in clean]
        for array in spoilt:
            array[rng.random(SIZE) < 0.1] = value
        yield f"10% {name}", spoilt
    if dtype.name in COMPLEX:
        part = np.finfo(dtype)
        yield "real-valued", [array.real.astype(dtype) for array in clean]
        yield "small integers", [np.round(array * 5) for array in clean]
        yield "z, z", [clean[0], clean[0].copy()][: len(clean)]
        for factor in (1 + 1j, 3 - 1j) if len(clean) == 2 else ():
            yield f"by {factor}", [clean[0], np.full_like(clean[0], factor)]
        exponents = rng.integers(part.minexp - part.nmant, part.maxexp - 3, (len(clean), 2 * SIZE))
        parts = np.ldexp(normal(rng, part.dtype.name, 2 * SIZE), exponents)
        yield TINY, [array * part.smallest_normal / 2 for array in clean]
        if len(clean) == 2:
            yield f"{TINY} by clean", [clean[0] * part.smallest_normal / 2, clean[1]]
        yield "whole range", [row.view(dtype) for row in parts]


def hard_data() -> list[Target]:
    """Each against nonan's own speed on clean data."""
    usual, tiny, whole_range = {}, {}, {}
    cases = [(function, dtype) for function in DTYPES for dtype in DTYPES[function]]
    for done, (function, dtype) in enumerate(cases, 1):
        clean = operands(function, dtype, SIZE)
        kinds = dict(_hard_data(clean), clean=clean)
        seconds = race({kind: peers.ours(function, it).call for kind, it in kinds.items()}, 9)
        base = seconds.pop("clean")
        for kind, taken in seconds.items():
            group = whole_range if kind == "whole range" else tiny if TINY in kind else usual
            group[f"{function} {dtype} {kind}"] = base / taken
        ratios = ", ".join(f"{kind} {base / taken:.2f}" for kind, taken in seconds.items())
        progress(done, len(cases), f"{function} {dtype}: {base / SIZE * 1e9:.2f} ns; {ratios}")
    return [
        Target(
            "NaN, infinite, real, small-integer, constant or equal operands, over clean", 0.5, usual
        ),
        Target(f"complex {TINY}, over clean", 1 / 30, tiny),
        Target("complex exponents over the whole range, over clean", 0.1, whole_range),
    ]
