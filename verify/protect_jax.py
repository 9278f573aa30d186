"""The long checks of `nonan.jax.protect`. The programs that they run are those of the tests."""

import importlib.util
import itertools
import multiprocessing
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benches.timing import markdown_table, progress
from verify import protect_checks

sys.path.append(str(Path(__file__).parents[1] / "tests"))

#: The share of the primitives for which all the properties must hold, in each mode.
AT_LEAST = 0.95
SMOOTH_FUNCTIONS, SHARP_FUNCTIONS, PRODUCTS, CHAINS = 120, 64, 56, 140


def sweep() -> tuple[str, bool]:
    import jax
    from protect import jax_primitives as swept

    outcomes = {}
    for done, name in enumerate(swept.CASES, 1):
        outcomes[name] = {mode: swept.check(name, mode) for mode in swept.MODES}
        progress(done, len(swept.CASES), f"{name}: {outcomes[name]}")
        if done % 20 == 0:
            jax.clear_caches()
    rows, holds = [], not swept.unlisted()
    for mode in swept.MODES:
        applying = [it[mode] for it in outcomes.values() if it[mode] is not None]
        counts = [sum(it not in failed for failed in applying) for it in swept.PROPERTIES]
        share = applying.count([]) / len(applying)
        holds &= share >= AT_LEAST
        rows.append([mode, *map(str, [len(applying), *counts]), f"{share:.1%}"])
    failures = {name: [mode for mode in it if it[mode]] for name, it in outcomes.items()}
    holds &= {name: modes for name, modes in failures.items() if modes} == swept.KNOWN
    return markdown_table(["mode", "primitives", *swept.PROPERTIES, "all three"], rows), holds


def _checks() -> Iterator[tuple[str, Mapping[str, Callable[[], None]]]]:
    from protect import chains, jax_programs, jax_roots, smooth
    from protect import jax_transformations as ways

    each = zip(smooth.cases(SMOOTH_FUNCTIONS), itertools.cycle(jax_roots.MODES))
    yield (
        "smooth functions at the zero of a root: the true derivatives, or none that is finite",
        {it.name: partial(jax_roots.check, it, *modes, lambda it: it) for it, modes in each},
    )
    # Each kind of function comes once in each mode.
    in_turn = (it for it in jax_roots.MODES for _ in smooth.SHARP)
    each = zip(smooth.sharp_cases(SHARP_FUNCTIONS), itertools.cycle(in_turn))
    yield (
        "the same at a pole, and at a root that is no norm",
        {it.name: partial(jax_roots.check, it, *modes, lambda it: it) for it, modes in each},
    )
    in_turn = (it for it in jax_roots.MODES for _ in (*smooth.JUMPS, *smooth.PASSING))
    each = zip(smooth.factor_cases(PRODUCTS), itertools.cycle(in_turn))
    yield (
        "the same beside a factor that jumps or passes through 0",
        {it.name: partial(jax_roots.check, it, *modes, lambda it: it) for it, modes in each},
    )
    each = zip(range(CHAINS), itertools.cycle(jax_roots.CHAIN_MODES))
    yield (
        "the same with a second variable between a pole and the step that flattens it",
        {
            f"{seed}: {(it := chains.case(seed))}": partial(jax_roots.check_chain, it, *modes)
            for seed, modes in each
        },
    )
    yield (
        "transformations inside and around `protect`: as on clean data",
        {it: partial(ways.check, it) for it in ways.CASES},
    )
    pairs = itertools.product(ways.ON_DEVICES, ways.AXIS_TYPES)
    yield (
        "the same on two devices, and `diagnose` there",
        {", ".join(it): partial(ways.check_on_devices, *it) for it in pairs}
        | {it: partial(ways.check_diagnose_on_devices, it) for it in ways.AXIS_TYPES},
    )
    programs = {}
    for program, libraries in jax_programs.PROGRAMS.items():
        if all(map(importlib.util.find_spec, libraries)):
            programs[program.__name__] = partial(jax_programs.check, program)
        else:
            print(f"Not installed, so {program.__name__} is not run: {', '.join(libraries)}")
    yield "programs that go NaN in plain JAX: the weights of a run on cleaned data", programs


def programs() -> tuple[str, bool]:
    import jax

    jax.config.update("jax_num_cpu_devices", 2)
    rows, holds = [], True
    for description, checks in _checks():
        passed = 0
        for done, (name, check) in enumerate(checks.items(), 1):
            try:
                check()
                passed += 1
                progress(done, len(checks), name)
            except AssertionError as error:
                progress(done, len(checks), f"{name} is WRONG: {error}")
        rows.append([description, f"{passed} of {len(checks)}"])
        holds &= passed == len(checks)
        jax.clear_caches()
    return markdown_table(["check", "cases that hold"], rows), holds


#: By the names of their sections in the manual.
CHECKS = {"sweep": sweep, "programs": programs}


def _in_a_process(check: protect_checks.Check) -> tuple[str, bool]:
    """JAX's devices are fixed at its first use, and it must not be running when others fork."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(check).result()


def main(parts: tuple[str, ...] = tuple(CHECKS), *, write: bool = False) -> int:
    checks = {name: partial(_in_a_process, it) for name, it in CHECKS.items()}
    return protect_checks.run(checks, "protect-jax.md", parts, write=write)


if __name__ == "__main__":
    sys.exit(protect_checks.from_command_line(main, CHECKS, __doc__))
