"""Times nonan beside its peers. Run nothing else on the machine meanwhile."""

import argparse
from collections.abc import Callable

import numpy as np

from benches import (
    calls,
    chart,
    conditions,
    formulas,
    fusion,
    gradients,
    hard_inputs,
    peers,
    protect_jax,
    protect_torch,
    report,
    rows,
    statistics,
    targets,
    threads,
    timing,
    training,
    ufuncs,
)
from benches.inputs import COMPLEX, DTYPES, REAL

PAGE = "performance.md"
#: Each part measures the section of the page that has its name, and so does "ufuncs".
TABLES: dict[str, Callable[[], str]] = {
    "stream": lambda: targets.table([conditions.stream()]),
    "calls": lambda: targets.table(calls.all_targets()),
    "data": lambda: targets.with_slowest_cases(conditions.hard_data()),
    "formulas": lambda: targets.table(formulas.all_targets()),
    "fusion": fusion.run,
    "statistics": statistics.table,
    "rows": rows.table,
    "hard-inputs": hard_inputs.table,
    "threads": threads.table,
    "gradients": gradients.table,
    "training": training.table,
    "protect-torch": protect_torch.table,
    "protect-jax": protect_jax.table,
}
NEEDS = {
    "stream": "numba",
    "rows": "numbagg",
    "training": "torch",
    "protect-torch": "torch",
    "protect-jax": "jax",
}
PARTS = ("ufuncs", *TABLES)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--functions", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--dtypes", nargs="+", choices=REAL + COMPLEX, default=REAL + COMPLEX)
    parser.add_argument("--log2-sizes", nargs="+", type=int, metavar="N")
    parser.add_argument("--write", action="store_true", help=f"put the results in docs/{PAGE}")
    return parser.parse_args()


def time_ufuncs(arguments: argparse.Namespace) -> None:
    sizes = [2**n for n in arguments.log2_sizes] if arguments.log2_sizes else ufuncs.SIZES
    cells = ufuncs.measure(arguments.functions, arguments.dtypes, sizes)
    each, summary = ufuncs.table(cells), targets.table(targets.of_cells(cells))
    print(each, summary, sep="\n\n", end="\n\n")
    if arguments.write and cells:
        report.replace_section(PAGE, "ufuncs", f"{summary}\n\n*{report.setup()} {timing.spread()}*")
        report.replace_section(PAGE, "cells", each)
        chart.draw(cells, report.DOCS / "performance.png")


def main() -> None:
    arguments = parse_arguments()
    print(report.setup())
    if peers.missing():
        print(f"Not installed, so not compared (`make peers`): {', '.join(peers.missing())}")

    if "ufuncs" in arguments.parts:
        time_ufuncs(arguments)
    for part in (it for it in TABLES if it in arguments.parts):
        if part in NEEDS and not peers.is_installed(NEEDS[part]):
            continue
        print(table := TABLES[part](), end="\n\n")
        if arguments.write:
            report.replace_section(PAGE, part, f"{table}\n\n*{report.setup()}*")
    if timing.misses:
        print(timing.markdown_table(["short of its aim", "aim", "measured"], timing.misses))
    if len(timing.spreads) > 1:
        print(f"\n{timing.spread()}")


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
