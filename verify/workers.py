"""Spreads a check over the cores, and shows its progress."""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, TypeVar

import nonan
import numpy as np

Result = TypeVar("Result")


def _prepare_worker() -> None:
    nonan.set_num_threads(1)
    np.seterr(all="ignore")


def run(label: str, task: Callable[[Any], Result], pieces: Sequence[Any]) -> list[Result]:
    results, shown = [], time.monotonic()
    print(f"{label}: starting", file=sys.stderr, flush=True)
    with ProcessPoolExecutor(
        nonan.get_num_threads(), get_context("spawn"), _prepare_worker
    ) as pool:
        for result in pool.map(task, pieces):
            results.append(result)
            if time.monotonic() - shown > 5:
                shown = time.monotonic()
                print(f"{label}: {len(results) / len(pieces):.0%}", file=sys.stderr, flush=True)
    return results
