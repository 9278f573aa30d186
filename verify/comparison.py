"""The accuracy of the peers beside ours, on ordinary data and on infinities."""

import itertools

import nonan
import numpy as np

from benches import peers
from benches.inputs import COMPLEX, ENTROPIES, LOGS, Array, normal
from benches.timing import markdown_table, progress
from verify import findings, reference

SAMPLES = 100_000
CASES = [
    *itertools.product(["complex_div", "mul_no_nan", "complex_abs"], COMPLEX),
    *itertools.product(LOGS, ["float32", "float64"]),
]
LIBRARIES = {
    "nonan": ("nonan", peers.ours),
    **{name: peer for name, peer in peers.PEERS.items() if name != "numba parallel"},
}


def _accuracy(function: str, dtype: str) -> dict[str, str]:
    rng = np.random.default_rng(0)
    x, y = normal(rng, dtype, SAMPLES), normal(rng, dtype, SAMPLES)
    arrays = [abs(x) if function in ENTROPIES else x, y if dtype in COMPLEX else abs(y)]
    arrays = arrays[-getattr(nonan, function).nin :]
    values = reference.true_values(function, arrays)
    parts = ["real", "imag"] if function in ("complex_div", "mul_no_nan") else ["real"]
    truth = {part: reference.two_terms([getattr(v, part) for v in values]) for part in parts}
    cells = {}
    for name, library in peers.prepare(LIBRARIES, function, arrays).items():
        got = library.result()
        errors = np.max([findings.ulp_errors(getattr(got, p), *truth[p]) for p in parts], axis=0)
        worst = errors.max()
        shown = f"{worst:.2f}" if worst < 100 else f"{worst:,.0f}"
        cells[name] = f"{np.floor(np.mean(errors <= 0.5) * 1000) / 10}%, {shown}"
    return cells


def _annex_g_cases(function: str, dtype: str) -> tuple[list[Array], Array]:
    """The operands for which C's Annex G promises an infinity or a zero, and which of the two."""
    parts = [0.0, 1.0, -2.0, np.inf, -np.inf, np.nan]
    numbers = np.array([complex(*pair) for pair in itertools.product(parts, repeat=2)], dtype)
    if function == "complex_abs":
        return [numbers[np.isinf(numbers)]], np.True_
    x, y = (grid.ravel() for grid in np.meshgrid(numbers, numbers))
    x_sized, y_sized = (np.isinf(z) | (np.isfinite(z) & (z != 0)) for z in (x, y))
    if function == "mul_no_nan":
        infinite, zero = (np.isinf(x) & y_sized) | (np.isinf(y) & x_sized), np.False_
    else:
        infinite = (np.isinf(x) & np.isfinite(y)) | (x_sized & (y == 0))
        zero = np.isfinite(x) & np.isinf(y)
    promised = infinite | zero
    return [x[promised], y[promised]], infinite[promised]


def _violations(function: str, dtype: str) -> dict[str, str]:
    arrays, infinite = _annex_g_cases(function, dtype)
    cells = {}
    for name, library in peers.prepare(LIBRARIES, function, arrays).items():
        got = library.result()
        cells[name] = (
            f"{np.count_nonzero(~np.where(infinite, np.isinf(got), got == 0))} of {got.size}"
        )
    return cells


def tables() -> str:
    accuracy, violations = [], []
    for done, case in enumerate(CASES, 1):
        accuracy.append((case, _accuracy(*case)))
        if case[1] in COMPLEX:
            violations.append((case, _violations(*case)))
        progress(done, len(CASES), f"peers: {' '.join(case)}")

    def table(rows: list[tuple[tuple[str, str], dict[str, str]]]) -> str:
        names = [name for name in LIBRARIES if any(name in cells for _, cells in rows)]
        body = [[*case, *(cells.get(name, "") for name in names)] for case, cells in rows]
        return markdown_table(["function", "dtype", *names], body)

    return (
        f"Share of results correctly rounded, and the worst error in ULP:\n\n{table(accuracy)}\n\n"
        f"Violations of Annex G:\n\n{table(violations)}"
    )
