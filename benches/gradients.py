"""Three losses, forward and backward, beside the same with a hand-written second `where`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import nonan
import numpy as np

from benches.peers import is_installed
from benches.timing import Call, duration, markdown_table, progress, race, speedup

LARGE, SMALL = (2**12, 2**10), (2**5, 2**5)


class Loss(NamedTuple):
    """The gradient is for the first array. `by_hand` takes its library, and then the arrays."""

    label: str
    arrays: list[Any]
    ours: Callable[..., Any]
    by_hand: Callable[..., Any]


def regression(rng: np.random.Generator, shape: tuple[int, ...]) -> Loss:
    def by_hand(xp: Any, pred: Any, target: Any, mask: Any) -> Any:
        error = pred - xp.where(mask, target, 0)
        return xp.where(mask, error**2, 0).sum() / mask.sum().clip(1)

    pred, target = rng.standard_normal((2, *shape), "float32")
    mask = rng.random(shape) > 0.1
    return Loss(
        "squared error, missing targets",
        [pred, np.where(mask, target, np.nan), mask],
        lambda pred, target, mask: nonan.weighted_mean((pred - target) ** 2, mask),
        by_hand,
    )


def _attention(rng: np.random.Generator, shape: tuple[int, int]) -> Loss:
    def by_hand(xp: Any, scores: Any, mask: Any, values: Any) -> Any:
        is_live = mask.any(-1)[:, None]
        logits = xp.where(is_live, xp.where(mask, scores, -np.inf), 0)
        return (xp.where(is_live, _softmax(xp, logits), 0) * values).sum()

    scores, values = rng.standard_normal((2, *shape), "float32")
    mask = rng.random(shape) > 0.1
    mask[::16] = False
    return Loss(
        "attention, masked rows",
        [scores, mask, values],
        lambda scores, mask, values: (nonan.softmax(scores, mask) * values).sum(),
        by_hand,
    )


def _softmax(xp: Any, x: Any) -> Any:
    if xp.__name__ == "torch":
        return x.softmax(-1)
    import jax

    return jax.nn.softmax(x)


def _divergence(rng: np.random.Generator, shape: tuple[int, int]) -> Loss:
    def by_hand(xp: Any, p: Any, q: Any) -> Any:
        return xp.where(p > 0, p * xp.log(xp.where(p > 0, p, 1) / q), 0).sum()

    p, q = rng.random((2, *shape), "float32")
    arrays = [nonan.normalize(p * (p > 0.1)), nonan.normalize(q + 0.01)]
    return Loss("KL, exact zeros", arrays, lambda p, q: nonan.rel_entr(p, q).sum(), by_hand)


LOSSES = regression, _attention, _divergence


def _in_torch(loss: Loss, *, with_compiled: bool) -> dict[str, Call]:
    import torch

    first, *others = map(torch.tensor, loss.arrays)
    first.requires_grad_()

    def both_passes(function: Callable[..., Any]) -> Any:
        value = function(first, *others)
        return value.detach(), torch.autograd.grad(value, first)[0]

    def by_hand(*tensors: Any) -> Any:
        return loss.by_hand(torch, *tensors)

    functions = {"nonan": nonan.torch.fuse(loss.ours), "eager": by_hand}
    if with_compiled:
        torch.compiler.reset()
        functions["compiled"] = torch.compile(by_hand, fullgraph=True)
    return {name: partial(both_passes, it) for name, it in functions.items()}


def _in_jax(loss: Loss) -> dict[str, Call]:
    import jax

    arrays = list(map(jax.numpy.array, loss.arrays))
    functions = {"nonan": nonan.jax.fuse(loss.ours), "jit": partial(loss.by_hand, jax.numpy)}
    compiled = {name: jax.jit(jax.value_and_grad(it)) for name, it in functions.items()}
    return {name: lambda it=it: jax.block_until_ready(it(*arrays)) for name, it in compiled.items()}


def _cells(label: str, calls: dict[str, Call], **aims: float) -> Iterator[str]:
    for name, call in calls.items():
        for theirs, ours in zip(call(), calls["nonan"](), strict=True):
            scale = 1e-4 * abs(np.asarray(ours)).max()
            np.testing.assert_allclose(theirs, ours, 1e-3, scale, equal_nan=False, err_msg=name)
    # Eager PyTorch is far behind the rest, and one slow turn must not stand for it.
    seconds = race(calls, patience=np.inf)
    ours = seconds["nonan"]
    for name, aim in aims.items():
        speed = seconds[name] / ours
        yield f"{duration(ours)}, {speedup(f'{label}, {name}', speed, aim=aim)}"


def table() -> str:
    rows, losses = [], LOSSES
    header = ["loss"]
    if is_installed("torch"):
        header += [
            "PyTorch, 2^22",
            "`torch.compile`, 2^22",
            "PyTorch, 1,024",
        ]
    if is_installed("jax"):
        header += ["`jax.jit`, 2^22", "`jax.jit`, 1,024"]
    for make in losses:
        large, small = (make(np.random.default_rng(0), it) for it in (LARGE, SMALL))
        row = [large.label]
        if is_installed("torch"):
            row += _cells(large.label, _in_torch(large, with_compiled=True), eager=2, compiled=0.9)
            row += _cells(
                f"{small.label}, small", _in_torch(small, with_compiled=False), eager=1 / 1.5
            )
        for loss in (large, small) if is_installed("jax") else ():
            row += _cells(loss.label + ", small" * (loss is small), _in_jax(loss), jit=1 / 1.1)
        rows.append(row)
        progress(len(rows), len(losses), "; ".join(row))
    return markdown_table(header, rows)
