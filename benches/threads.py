"""How large calls gain from threads."""

import os
from collections.abc import Iterator
from functools import partial

import nonan
import numpy as np

from benches.timing import Call, duration, markdown_table, race

SIZE, SIDE = 2**24, 2**12


def _calls() -> Iterator[tuple[str, Call]]:
    rng = np.random.default_rng(0)
    x, w = rng.random((2, SIZE), np.float32)
    w[w < 0.1] = 0
    gappy = np.where(rng.random(SIZE) < 0.1, np.nan, 100 + x)
    z, matrix = x.view(np.complex64), x.reshape(SIDE, SIDE)
    masked_loss = nonan.fuse(lambda x, w: nonan.div_no_nan(nonan.xlogy(w, x).sum(), w.sum()))
    yield "`div_no_nan`", partial(nonan.div_no_nan, x, w)
    yield "`div_no_nan`, 2^18 elements", partial(nonan.div_no_nan, x[: 2**18], w[: 2**18])
    yield "`xlogy`", partial(nonan.xlogy, w, x)
    yield "`complex_div`", partial(nonan.complex_div, z, w.view(np.complex64))
    yield "a fused loss", partial(masked_loss, x, w)
    yield "`weighted_var`", partial(nonan.weighted_var, x, w)
    yield "`weighted_mean` down columns", partial(nonan.weighted_mean, matrix, axis=0)
    yield "masked `softmax`", partial(nonan.softmax, matrix, matrix > 0.1, axis=-1)
    yield "moving deviation", partial(nonan.weighted_std, gappy, window=250, skipna=True)
    for count in 12, 10_000, 1_000_000:
        by = rng.integers(count, size=SIZE)
        mean = partial(nonan.weighted_mean, gappy, w, by=by, skipna=True)
        yield f"mean by {count:,} groups", mean


def _on(threads: int, call: Call) -> float:
    nonan.set_num_threads(threads)
    return race({"nonan": call}, 9)["nonan"]


def table() -> str:
    cores = nonan.get_num_threads()
    counts = [1 << it for it in range(1, (os.cpu_count() or 1).bit_length())]
    rows = []
    for label, call in _calls():
        alone = _on(1, call)
        rows.append([label, duration(alone), *(f"{alone / _on(it, call):.1f}×" for it in counts)])
    nonan.set_num_threads(cores)
    return markdown_table(["call", "1 thread", *map(str, counts)], rows)
