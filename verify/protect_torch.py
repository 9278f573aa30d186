"""The long checks of `nonan.torch.protect`. The programs that they run are those of the tests."""

import importlib.util
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nonan

from benches.timing import markdown_table
from verify import protect_checks

sys.path.append(str(Path(__file__).parents[1] / "tests"))

#: The share of the ops and modules for which each property must hold.
AT_LEAST = 0.95
SMOOTH_FUNCTIONS, PRODUCTS, CHAINS = 500, 280, 300
#: The path of other devices is tried on this many samples of each op.
SAMPLES_OFF_CPU = 6
#: So many are moved to their singular points.
SAMPLES_AT_ZEROS = 2

# What was checked, what was found, and whether that is within the contract.
Row = tuple[str, str, bool]


def sweep(*, is_on_gpu: bool) -> tuple[str, bool]:
    from protect import torch_sweep

    with torch_sweep.as_on_a_gpu(is_on_gpu):
        outcomes = {
            name: torch_sweep.sweep(problems, SAMPLES_OFF_CPU if is_on_gpu else None)
            for name, problems in torch_sweep.entries().items()
        }
    wrong = [name for name, it in outcomes.items() if it.wrong]
    rows, holds = [], not wrong
    for name in torch_sweep.PROPERTIES:
        cases = sum(it.checked[name] for it in outcomes.values())
        count = sum(bool(it.checked[name]) for it in outcomes.values())
        failed = sorted(key for key, it in outcomes.items() if it.failed[name])
        share = 1 - len(failed) / count
        # Only a NaN that is left in a gradient may be put up with.
        holds &= share >= AT_LEAST if name == torch_sweep.MASKED else not failed
        rows.append([name, f"{cases:,}", str(count), f"{share:.1%}", _listed(failed)])
    header = ["property", "cases", "ops and modules", "hold in every case", "the others"]
    needed = sum(it.needed for it in outcomes.values())
    others = (
        f"but gives another finite number for {_listed(wrong)}"
        if wrong
        else "and never gives another number"
    )
    summary = (
        f"Plain PyTorch has a NaN or an infinity in {needed:,} of the masked cases. "
        f"Where `protect` fails, it leaves one too, {others}."
    )
    return f"{markdown_table(header, rows)}\n\n{summary}", holds


def zeros() -> tuple[str, bool]:
    from protect import torch_sweep, torch_zeros

    outcomes = {
        name: torch_zeros.sweep(name, problems, SAMPLES_AT_ZEROS)
        for name, problems in torch_sweep.ops().items()
    }
    total = sum(outcomes.values(), Counter[str]())
    wrong = [name for name, it in outcomes.items() if it["wrong"]]
    verdict = f"It gives a wrong one for {_listed(wrong)}." if wrong else "None of those is wrong."
    summary = (
        f"Plain PyTorch has a NaN or an infinity in {total['checked']:,} of these derivatives, "
        f"and `protect` puts numbers in their place in {total['cured']:,}. {verdict}"
    )
    return summary, not wrong


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{it.removeprefix('nn.functional.')}`" for it in names)


def rule_3() -> Iterator[Row]:
    from protect import smooth

    what = f"first and second derivatives of {SMOOTH_FUNCTIONS} smooth functions of roots"
    yield _against_limits(what, smooth.cases(SMOOTH_FUNCTIONS))
    what = f"the same of {PRODUCTS} products of a root and a factor that jumps or passes through 0"
    yield _against_limits(what, smooth.factor_cases(PRODUCTS))


def _against_limits(what: str, cases: list[Any]) -> Row:
    import numpy as np
    import torch
    from protect.torch_modes import FIRST, SECOND

    finite = wrong = total = 0
    for case in cases:
        f = nonan.torch.protect(lambda x, case=case: case.f(torch, x))
        x = torch.tensor(case.point, dtype=torch.float64)
        for transforms, limit in (FIRST, case.gradient), (SECOND, case.hessian):
            for transform in transforms.values():
                found = transform(f)(x).numpy()
                is_finite = np.isfinite(found)
                wrong += np.sum(is_finite & ~np.isclose(found, limit, 1e-9, 1e-9))
                wrong += np.sum(~is_finite) * (case.is_norm and transforms is FIRST)
                finite, total = finite + is_finite.sum(), total + found.size
    return what, f"{finite:,} of {total:,} are finite, and {wrong} are wrong", not wrong


def poles() -> Iterator[Row]:
    from protect import chains, torch_roots

    what = f"the same of {SMOOTH_FUNCTIONS} functions with poles, cusps and ties"
    cases = map(torch_roots.case, range(SMOOTH_FUNCTIONS))
    yield _beside_pytorch(what, [(it, it.f) for it in cases])
    what = f"the same of {CHAINS} functions with a second variable between a pole and a flat step"
    cases = map(chains.case, range(CHAINS))
    yield _beside_pytorch(what, [(it, it.function(torch_roots.OF_CHAINS)) for it in cases])


def _beside_pytorch(what: str, cases: list[tuple[Any, Any]]) -> Row:
    import torch
    from protect.chains import POINT
    from protect.torch_modes import BY_COLUMNS, FIRST, SECOND, with_and_without

    finite = wrong = total = 0
    x = torch.tensor(POINT, dtype=torch.float64)
    for case, f in cases:
        for name, found, plain in with_and_without(FIRST | SECOND | BY_COLUMNS, f, x):
            if count := case.wrong(found, plain):
                print(f"{name} of {case} is WRONG: {found.tolist()}")
            finite, total = finite + int(found.isfinite().sum()), total + found.numel()
            wrong += count
    return what, f"{finite:,} of {total:,} are finite, and {wrong} are made wrong", not wrong


def training() -> Iterator[Row]:
    from protect import torch_training as programs

    chosen = {
        "a force field with masked self-distances and a loss on its forces": programs.force_field,
        "a GRU cell over NaN padding": programs.rnn,
        "a hidden Markov model with impossible transitions": programs.hidden_markov_model,
    }
    if importlib.util.find_spec("transformers"):
        chosen["distilgpt2 with a regression head and missing targets"] = programs.distilgpt2
    else:
        print("Not installed, so distilgpt2 is not trained: transformers")
    for name, program in chosen.items():
        steps, bound = (10, 1e-4) if program is programs.distilgpt2 else (100, 1e-9)
        error = programs.check(program, steps)
        found = f"the weights differ from those on cleaned data by {error:.1g} of their change"
        found = found if error else "the same weights as on cleaned data"
        yield f"{steps} steps of {name}", found, error < bound


def inductor() -> Iterator[Row]:
    import torch
    from protect import test_torch_protect as cases

    def compiled(f: Any) -> Any:
        torch.compiler.reset()
        return nonan.torch.protect(torch.compile(f, backend="nonan"))

    failed = []
    for name, (f, x, expected) in cases.CURED.items():
        if not torch.allclose(cases.gradient(compiled(f), x), cases.tensor(expected)):
            failed.append(name)
    for name, (f, x) in cases.NOT_INVENTED.items():
        if cases.gradient(compiled(f), x).isfinite().all():
            failed.append(name)
    for name, build in cases.LAYERS.items():
        torch.manual_seed(0)
        model, x = build(), torch.randn(3, 6, 4)
        found = cases.parameter_gradients(model, cases.spoiled(x), call=compiled(model))
        if not _are_close(found, cases.parameter_gradients(model, x)):
            failed.append(name)
    count = len(cases.CURED) + len(cases.NOT_INVENTED) + len(cases.LAYERS)
    yield f"{count} formulas and layers compiled by Inductor", _verdict(failed), not failed


def _are_close(found: list[Any], expected: list[Any]) -> bool:
    return all(it.allclose(other, 1e-4, 1e-4) for it, other in zip(found, expected, strict=True))


def _verdict(failed: list[str]) -> str:
    return f"wrong: {', '.join(failed)}" if failed else "all are right"


def _replica(rank: int, folder: str) -> None:
    import os

    import torch
    from protect import test_torch_protect as cases

    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    model, batches = cases.LAYERS["transformer"](), torch.randn(2, 3, 6, 4)
    each = [cases.parameter_gradients(model, it) for it in batches]
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    # Only one of the two has a NaN, so they take different paths.
    found = cases.parameter_gradients(parallel, cases.spoiled(batches[1]) if rank else batches[0])
    if _are_close(found, [(first + second) / 2 for first, second in zip(*each, strict=True)]):
        Path(folder, f"right {rank}").touch()
    torch.distributed.destroy_process_group()


def ddp() -> Iterator[Row]:
    import torch

    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_replica, (folder,), nprocs=2)
        failed = [f"rank {it}" for it in range(2) if not Path(folder, f"right {it}").exists()]
    yield "the gradients of two DDP processes, one with a masked NaN", _verdict(failed), not failed


def programs() -> tuple[str, bool]:
    rows = [row for check in (rule_3, poles, training, inductor, ddp) for row in check()]
    table = markdown_table(["check", "result"], [list(it[:2]) for it in rows])
    return table, all(holds for *_, holds in rows)


#: By the names of their sections in the manual. The sweeps come last, as importing PyTorch's
#: databases changes its settings.
CHECKS = {
    "programs": programs,
    "sweep": lambda: sweep(is_on_gpu=False),
    "sweep-off-cpu": lambda: sweep(is_on_gpu=True),
    "zeros": zeros,
}


def main(parts: tuple[str, ...] = tuple(CHECKS), *, write: bool = False) -> int:
    return protect_checks.run(CHECKS, "protect.md", parts, write=write)


if __name__ == "__main__":
    sys.exit(protect_checks.from_command_line(main, CHECKS, __doc__))
