"""The speeds that nonan aims for, and how the measured cells stand against them."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import geometric_mean

from benches.inputs import COMPLEX, ENTROPIES, LOGS, REAL
from benches.timing import markdown_table, speedup
from benches.ufuncs import Cell


@dataclass(frozen=True)
class Target:
    description: str
    at_least: float
    # Speed-ups, by the name of the case.
    measured: dict[str, float]


def _large(cell: Cell, functions: tuple[str, ...], dtypes: tuple[str, ...], size: int) -> bool:
    return cell.function in functions and cell.dtype in dtypes and cell.size >= size


#: Each cell is in one. The peers round complex results less exactly, so the aim is lower there.
GROUPS = {"float32 and float64": 0.95, "16-bit floats": 0.95, "logs": 0.95, "complex": 0.8}


def _in_group(name: str) -> Callable[[Cell], bool]:
    def group(cell: Cell) -> str:
        if cell.function in LOGS:
            return "logs"
        if cell.dtype in COMPLEX:
            return "complex"
        return "16-bit floats" if cell.dtype.endswith("16") else "float32 and float64"

    return lambda cell: cell.size >= 2**14 and group(cell) == name


def of_cells(cells: list[Cell]) -> list[Target]:
    def target(text: str, least: float, over: str | None, wanted: Callable[[Cell], bool]) -> Target:
        chosen = [cell for cell in cells if wanted(cell) and (over is None or over in cell.seconds)]
        return Target(text, least, {cell.label: cell.speedup(over) for cell in chosen})

    guarded, logs = ("mul_no_nan", "div_no_nan"), ("xlogy", "xlog1py")
    quotients = ("complex_div", "div_no_nan")
    return [
        *(
            target(f"{name}, from 2^14, over the fastest peer", least, None, _in_group(name))
            for name, least in GROUPS.items()
        ),
        target("16 elements, over the fastest peer", 1.3, None, lambda c: c.size == 16),
        target("2^24, over the fastest peer", 2, None, lambda c: c.size == 2**24),
        target("2^24, over the hand-written loop", 0.95, "loop", lambda c: c.size == 2**24),
        target(
            "real multiply and divide from 2^14, over the `np.where` idiom",
            4,
            "NumPy",
            lambda c: _large(c, guarded, REAL, 2**14),
        ),
        *(
            target(
                f"{dtype} division from 2^20, over NumPy's `/`",
                least,
                "unguarded",
                lambda c, dtype=dtype: _large(c, quotients, (dtype,), 2**20),
            )
            for dtype, least in zip(COMPLEX, (6, 3.5), strict=True)
        ),
        *(
            target(
                f"{dtype} logs from 2^20, over SciPy",
                least,
                "SciPy",
                lambda c, dtype=dtype: _large(c, logs, (dtype,), 2**20),
            )
            for dtype, least in (("float32", 10), ("float64", 4))
        ),
        *(
            target(
                f"{' and '.join(dtypes)} entropies from 2^20, over {over or 'the fastest peer'}",
                least,
                over,
                lambda c, dtypes=dtypes: _large(c, ENTROPIES, dtypes, 2**20),
            )
            for dtypes, least, over in (
                (("float32",), 8, "SciPy"),
                (("float64",), 4, "SciPy"),
                (("float32", "float64"), 1, None),
            )
        ),
    ]


def table(targets: list[Target]) -> str:
    rows = []
    for target in filter(lambda target: target.measured, targets):
        cells = {
            value: speedup(f"{target.description}: {case}", value, aim=target.at_least)
            for case, value in target.measured.items()
        }
        values = target.measured.values()
        mean = speedup(target.description, geometric_mean(values), aim=0)
        figures = cells[min(values)], mean, cells[max(values)]
        rows.append([target.description, str(len(values)), *figures])
    return markdown_table(["nonan's speed", "cases", "least", "geometric mean", "most"], rows)


def with_slowest_cases(targets: list[Target]) -> str:
    rows = [
        [case, f"{value:.2f}×"]
        for target in targets
        for case, value in sorted(target.measured.items(), key=lambda it: it[1])
        if value < target.at_least
    ]
    slowest = [markdown_table(["among the slowest cases", "over clean"], rows)] if rows else []
    return "\n\n".join([table(targets), *slowest])
