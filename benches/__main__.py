"""Times nonan beside its peers. Run nothing else on the machine meanwhile."""

import argparse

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
    statistics,
    targets,
    timing,
    training,
    ufuncs,
)
from benches.inputs import COMPLEX, DTYPES, REAL

#: The parts that have a page of their own in the manual, and the table for each.
PAGES = {
    "fusion": ("fusion.md", fusion.run),
    "statistics": ("statistics.md", statistics.table),
    "hard-inputs": ("performance.md", hard_inputs.table),
    "gradients": ("gradients.md", gradients.table),
    "training": ("training.md", training.table),
    "protect-torch": ("protect.md", protect_torch.table),
    "protect-jax": ("protect-jax.md", protect_jax.table),
}
NEEDS = {"training": "torch", "protect-torch": "torch", "protect-jax": "jax"}
PARTS = ("ufuncs", "stream", "calls", "data", "formulas", *PAGES)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--functions", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--dtypes", nargs="+", choices=REAL + COMPLEX, default=REAL + COMPLEX)
    parser.add_argument("--log2-sizes", nargs="+", type=int, metavar="N")
    parser.add_argument("--write", action="store_true", help="put the results in docs/")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    print(report.setup())
    if peers.missing():
        print(f"Not installed, so not compared (`make peers`): {', '.join(peers.missing())}")

    cells, aims = [], []
    if "ufuncs" in arguments.parts:
        sizes = [2**n for n in arguments.log2_sizes] if arguments.log2_sizes else ufuncs.SIZES
        cells = ufuncs.measure(arguments.functions, arguments.dtypes, sizes)
        aims += targets.of_cells(cells)
    if "stream" in arguments.parts:
        aims.append(conditions.stream())
    if "calls" in arguments.parts:
        aims += calls.all_targets()
    if "data" in arguments.parts:
        aims += conditions.hard_data()
    if "formulas" in arguments.parts:
        aims += formulas.all_targets()

    if cells:
        print(ufuncs.table(cells), end="\n\n")
    if aims:
        print(targets.table(aims), end="\n\n")
    for part in (it for it in PAGES if it in arguments.parts):
        page, measure = PAGES[part]
        if part in NEEDS and not peers.is_installed(NEEDS[part]):
            continue
        print(table := measure(), end="\n\n")
        if arguments.write:
            report.replace_section(page, "figures", f"{report.setup()}\n\n{table}")
    print(timing.spread())
    if arguments.write and cells:
        report.replace_section("performance.md", "setup", f"{report.setup()} {timing.spread()}")
        report.replace_section("performance.md", "targets", targets.table(aims))
        report.replace_section("performance.md", "cells", ufuncs.table(cells))
        chart.draw(cells, report.DOCS / "performance.png")


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
