"""Times losses in `nonan.torch` and `nonan.jax` on CUDA, forward and backward.

    python -m benches.cuda [--device cuda] [--log2-size 24]

Each is checked against the same loss written by hand, which is also timed.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import nonan
import numpy as np

from benches import gradients, training
from benches.gpu import seconds
from benches.timing import Call, duration, markdown_table

COLUMNS = 1024


def _losses(rows: int) -> Iterator[gradients.Loss]:
    return (make(np.random.default_rng(0), (rows, COLUMNS)) for make in gradients.LOSSES)


def _row(label: str, calls: dict[str, Call], wait: Callable[[Any], Any], to_host: Any) -> list[str]:
    """Each call gives a value and a gradient, and the first is the reference."""
    expected, *others = ([to_host(it) for it in call()] for call in calls.values())
    for name, results in zip(list(calls)[1:], others, strict=True):
        for got, wanted in zip(results, expected, strict=True):
            floor = 1e-4 * abs(wanted).max()
            np.testing.assert_allclose(got, wanted, 1e-3, floor, False, f"{label}, {name}")
    return [label, *(duration(seconds(call, wait)) for call in calls.values())]


def in_torch(device: str, rows: int, backend: str = "inductor") -> str:
    import torch

    cases = []
    for loss in _losses(rows):
        tensors = [torch.tensor(it, device=device) for it in loss.arrays]
        cases.append(training.Case(loss.label, loss.ours, partial(loss.by_hand, torch), tensors))
    logits = 3 * torch.randn(rows, COLUMNS, device=device)
    cases += training.token_loss(logits), training.distillation(logits)
    synchronize = torch.get_device_module(device).synchronize
    names, table = ["by hand", "nonan", "by hand, compiled", "nonan, compiled"], []
    for label, ours, by_hand, tensors in cases:
        tensors[0].requires_grad_()
        torch.compiler.reset()
        functions = [by_hand, nonan.torch.fuse(ours)]
        functions += [torch.compile(it, backend=backend) for it in functions]
        calls = (partial(training.both_passes, it, *tensors) for it in functions)
        named = dict(zip(names, calls, strict=True))
        table.append(_row(label, named, lambda _: synchronize(), lambda it: it.numpy(force=True)))
    return markdown_table(["PyTorch", *names], table)


def in_jax(device: str, rows: int) -> str:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    table = []
    for loss in _losses(rows):
        arrays = jax.device_put(loss.arrays, jax.devices(device)[0])
        functions = {
            "by hand": partial(loss.by_hand, jax.numpy),
            "nonan": nonan.jax.fuse(loss.ours),
        }
        calls = {
            name: partial(jax.jit(jax.value_and_grad(it)), *arrays)
            for name, it in functions.items()
        }
        table.append(_row(loss.label, calls, jax.block_until_ready, np.asarray))
    return markdown_table(["`jax.jit`", "by hand", "nonan"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--log2-size", type=int, default=24)
    arguments = parser.parse_args()
    rows = max((1 << arguments.log2_size) // COLUMNS, 2)
    print(f"float32, {rows:,} × {COLUMNS:,}, on {arguments.device}")
    for table in in_torch, in_jax:
        print(f"\n{table(arguments.device, rows)}", flush=True)


if __name__ == "__main__":
    main()
