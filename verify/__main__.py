"""Runs the long checks, and fails if any result is outside the contract."""

import argparse
import itertools
import sys
from collections.abc import Iterator

import numpy as np

from benches import peers, report
from benches.inputs import COMPLEX, ENTROPIES
from benches.timing import markdown_table
from verify import comparison, exhaustive, gpu_functions, large, protect_jax, protect_torch, sampled
from verify.findings import Finding

LOGS = ("xlogy", "xlog1py")
HALVES = ("float16", "bfloat16")

#: For each faithful function, how many operands of each dtype are sampled.
_LOG_SAMPLES = {"float32": 2_200_000, "float64": 2_200_000} | dict.fromkeys(COMPLEX, 275_000)
SAMPLES = dict.fromkeys(LOGS, _LOG_SAMPLES) | {"complex_abs": dict.fromkeys(COMPLEX, 2_200_000)}
SAMPLES |= dict.fromkeys(ENTROPIES, dict.fromkeys(["float32", "float64"], 2_200_000))

# The function, the dtype, the operands that were tried, and what was found.
Row = tuple[str, str, str, Finding]


def pairs() -> Iterator[Row]:
    for case in itertools.product(["mul_no_nan", "div_no_nan"], HALVES):
        yield *case, "every pair", exhaustive.every_pair(*case)


def products() -> Iterator[Row]:
    for case in itertools.product(["mul_no_nan", "complex_div"], COMPLEX):
        yield *case, "sampled", sampled.check(*case, 25_000_000)


def logs() -> Iterator[Row]:
    for case in itertools.product(LOGS, [*HALVES, "float32"]):
        yield *case, "every `y`, five `x`", exhaustive.every_argument(*case)
    for dtype in *HALVES, "float32":
        yield "entr", dtype, "every `x`", exhaustive.every_argument("entr", dtype)


def faithful() -> Iterator[Row]:
    for function, counts in SAMPLES.items():
        for dtype, count in counts.items():
            yield function, dtype, "sampled", sampled.check(function, dtype, count)


def size() -> Iterator[Row]:
    yield "ufuncs and `fuse`", "float16", "arrays over 2^31", large.beyond_32_bits()


CHECKS = {check.__name__: check for check in (pairs, products, logs, faithful, size)}
#: Each has a page of its own in the manual, and needs its framework.
PROTECT = {"protect-torch": protect_torch.main, "protect-jax": protect_jax.main}


def cells(row: Row) -> list[str]:
    function, dtype, operands, found = row
    unit = "ε in norm" if function in LOGS and dtype in COMPLEX else "ULP"
    worst = "" if found.worst_error is None else f"{found.worst_error:.3f} {unit}"
    example = found.example and f"`{found.example}`"
    return [function, dtype, operands, f"{found.checked:,}", str(found.wrong), worst, example]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m verify", description=__doc__)
    parts = [*CHECKS, "gpu", "peers", *PROTECT]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--write", action="store_true", help="put the results in docs/")
    arguments = parser.parse_args()

    is_for_accuracy = set(arguments.parts) - PROTECT.keys()
    rows, sections = [], {"setup": report.setup()} if is_for_accuracy else {}
    for row in itertools.chain(*(CHECKS[part]() for part in arguments.parts if part in CHECKS)):
        rows.append(row)
        print(", ".join(filter(None, cells(row))), file=sys.stderr, flush=True)
    if rows:
        header = ["function", "dtype", "operands", "results", "wrong", "worst error", "at"]
        sections["checks"] = markdown_table(header, list(map(cells, rows)))
    findings = [found for *_, found in rows]
    if "gpu" in arguments.parts:
        on_gpu = gpu_functions.check_all()
        findings += on_gpu.values()
        sections["gpu"] = gpu_functions.table(on_gpu)
    if "peers" in arguments.parts:
        if peers.missing():
            print(f"Not installed, so not compared (`make peers`): {', '.join(peers.missing())}")
        sections["peers"] = comparison.tables()
    for name, text in sections.items():
        print(text, end="\n\n")
        if arguments.write:
            report.replace_section("accuracy.md", name, text)
    failures = sum(found.wrong for found in findings)
    for part in (it for it in PROTECT if it in arguments.parts):
        if peers.is_installed(framework := part.removeprefix("protect-")):
            failures += PROTECT[part](write=arguments.write)
        else:
            print(f"Not installed, so `protect` is not checked (`make tensors`): {framework}")
    return int(failures > 0)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        sys.exit(main())
