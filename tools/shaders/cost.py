"""Compiles shaders for a Radeon, runs the machine code, and prints instructions an element."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np
from nonan.gpu._shader.features import ALL

from tools.shaders import jobs
from tools.shaders.cases import Array, every_case
from tools.shaders.radeon import dispatch, listing
from tools.shaders.radeon.wave import LANES

#: Asks Mesa's Radeon driver for a device that only compiles, and hides every other driver.
_NULL_DEVICE = {"RADV_FORCE_FAMILY": "navi21", "VK_LOADER_DRIVERS_SELECT": "radeon*"}
_SPILLS = ("Spilled SGPRs", "Spilled VGPRs", "Scratch size")

#: Loose enough for NumPy's own errors. It is here to catch an instruction that is run wrongly.
_TOLERANCE_IN_EPSILONS = 8

_ROW = "{:<40}{:>10}{:>10}{:>10}{:>10}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compiler", type=Path, help="the `radeon` binary")
    parser.add_argument(
        "names", nargs="*", default=["*"], help="ops, or patterns such as 'sum.float??' (all)"
    )
    parser.add_argument(
        "--features", nargs="*", choices=sorted(ALL), default=ALL, help="optional ones to use (all)"
    )
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--keep", type=Path, help="leave each job, WGSL and assembly in this folder")
    place.add_argument("--kept", type=Path, help="count the jobs in this folder instead")
    arguments = parser.parse_intermixed_args()

    def is_wanted(name: str) -> bool:
        return any(fnmatchcase(name, it) or name.startswith(f"{it}.") for it in arguments.names)

    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        if arguments.kept:
            folders = sorted(it for it in arguments.kept.iterdir() if is_wanted(it.name))
        else:
            folders = []
            for case in filter(lambda case: is_wanted(case.name), every_case()):
                folders.append((arguments.keep or Path(scratch)) / case.name)
                jobs.job_of(case, frozenset(arguments.features)).save(folders[-1])
        if not folders:
            parser.error("no shader has such a name")
        print(_ROW.format("Instructions an element", "all", "vector", "float64", "registers"))
        failures = 0
        for row, passed in pool.map(partial(_report, arguments.compiler), folders):
            print(row, flush=True)
            failures += not passed
    if failures:
        sys.exit(f"{failures} of {len(folders)} failed")


def _report(compiler: Path, folder: Path) -> tuple[str, bool]:
    try:
        return _ROW.format(folder.name, *_measure(compiler, folder)), True
    except (subprocess.CalledProcessError, NotImplementedError, ValueError) as error:
        return f"{folder.name} FAILED: {error!r}", False


def _measure(compiler: Path, folder: Path) -> list[str]:
    job = jobs.load(folder)
    paths = job.shader_paths(folder)
    subprocess.run([compiler, *paths], env=os.environ | _NULL_DEVICE, check=True)
    listings = [listing.parse(path.with_suffix(".s").read_text()) for path in paths]
    issued: Counter[str] = Counter()
    for code, queued in zip(listings, job.dispatches, strict=True):
        if spills := {name: code.statistics[name] for name in _SPILLS if code.statistics[name]}:
            raise ValueError(spills)
        issued += dispatch.run(code, queued, job.buffers)
    _check(
        np.frombuffer(job.buffers[0], job.expected.dtype, job.expected.size), job.expected.ravel()
    )

    def per_element(pattern: str) -> str:
        total = sum(count for name, count in issued.items() if fnmatchcase(name, pattern))
        return f"{total * LANES / job.elements:.1f}"

    registers = max(code.statistics["VGPRs"] for code in listings)
    return [*map(per_element, ("*", "v_*", "v_*_f64*")), str(registers)]


def _check(got: Array, expected: Array) -> None:
    if got.dtype.kind in "biu":
        right = got == expected
    else:
        tolerance = _TOLERANCE_IN_EPSILONS * float(np.spacing(np.ones_like(got.real))[0])
        right = np.isclose(got.astype(complex), expected.astype(complex), tolerance, atol=0)
    if not right.all():
        at = right.argmin()
        raise ValueError(f"element {at} is {got[at]}, not {expected[at]}")


if __name__ == "__main__":
    main()
