"""What `protect` costs: the models' sizes, the aims and the table, for PyTorch and JAX alike.

`protect_torch` and `protect_jax` each have a `table()` that is made of these rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from benches.inputs import Array
from benches.timing import Call, cost, duration, markdown_table, race

#: The MLP's rows and the widths of its layers, from input to output.
ROWS, WIDTHS = 2048, (512, 1024, 1024, 512)
#: The transformer's sequences, their length, its width, and its heads and blocks.
SEQUENCES, LENGTH, WIDTH, HEADS, BLOCKS = 20, 64, 128, 4, 2

#: The most that each may be, over the same without `protect`.
CLEAN, MASKED, TINY, MEMORY = 1.1, 1.5, 2.0, 1.2


def batch(shape: tuple[int, ...], *, with_nan: bool) -> tuple[Array, Array]:
    """Inputs, and a mask that keeps nine in ten along the first axis. The others may be NaN."""
    inputs = np.random.default_rng(0).standard_normal(shape, "float32")
    keep = np.arange(shape[0]) % 10 != 0
    if with_nan:
        inputs[~keep] = np.nan
    return inputs, keep


@dataclass(frozen=True)
class Row:
    model: str
    case: str
    #: The time or the memory without `protect`, with its unit.
    plain: str
    ratio: float
    aim: float


def timed(model: str, case: str, aim: float, plain: Call, protected: Call, rounds: int = 25) -> Row:
    """Each call is a forward and a backward pass."""
    seconds = race({"plain": plain, "protected": protected}, rounds, patience=np.inf)
    base = seconds["plain"]
    return Row(model, case, duration(base), seconds["protected"] / base, aim)


def peak(model: str, case: str, plain_bytes: int, protected_bytes: int) -> Row:
    return Row(model, case, f"{plain_bytes / 2**20:.0f} MiB", protected_bytes / plain_bytes, MEMORY)


def table(rows: Iterable[Row]) -> str:
    cells = [
        [it.model, it.case, it.plain, cost(f"protect, {it.model}, {it.case}", it.ratio, aim=it.aim)]
        for it in rows
    ]
    return markdown_table(["model", "case", "unprotected", "protected, over that"], cells)
