"""The losses of language models in PyTorch: their time on the CPU, and their traffic elsewhere."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import nonan
import numpy as np

from benches.gradients import regression
from benches.timing import Call, cost, duration, markdown_table, progress, race, speedup

TOKENS, CLASSES = 1024, 50_257


class Case(NamedTuple):
    """The gradient is for the first tensor."""

    label: str
    ours: Callable[..., Any]
    by_hand: Callable[..., Any]
    tensors: Sequence[Any]


def both_passes(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    import torch

    value = function(first, *others)
    cotangent = torch.empty_like(value) if value.shape else None
    return value.detach(), torch.autograd.grad(value, first, cotangent)[0]


def token_loss(logits: Any) -> Case:
    import torch

    def ours(logits: Any, labels: Any) -> Any:
        losses = nonan.softmax_cross_entropy(logits, labels, ignore_index=-100)
        return nonan.weighted_mean(losses, labels != -100)

    labels = torch.randint(logits.shape[1], logits.shape[:1], device=logits.device)
    labels[::10] = -100
    return Case("token loss", ours, torch.nn.functional.cross_entropy, (logits, labels))


def distillation(logits: Any) -> Case:
    import torch

    def by_hand(student: Any, teacher: Any) -> Any:
        logs = student.log_softmax(-1), teacher.log_softmax(-1)
        return torch.nn.functional.kl_div(*logs, reduction="batchmean", log_target=True)

    teacher = logits.detach() + torch.randn_like(logits)
    return Case(
        "distillation",
        lambda student, teacher: nonan.softmax_kl_div(teacher, student).mean(),
        by_hand,
        (logits, teacher),
    )


def masked_softmax(logits: Any) -> Case:
    import torch

    def by_hand(scores: Any, mask: Any) -> Any:
        shares = torch.where(mask, scores, -torch.inf).softmax(-1)
        return torch.where(mask, shares, 0)

    mask = torch.rand(logits.shape, device=logits.device) > 0.1
    return Case("masked softmax", nonan.softmax, by_hand, (logits, mask))


def log_softmax(logits: Any) -> Case:
    return Case("`log_softmax`", nonan.log_softmax, lambda x: x.log_softmax(-1), (logits,))


def _speeds(label: str, calls: dict[str, Call], **aims: float) -> Iterator[str]:
    seconds = race(calls, rounds=25 if len(calls) == 2 else 7, patience=np.inf)
    yield duration(seconds["nonan"])
    for name, aim in aims.items():
        speed = seconds[name] / seconds["nonan"]
        yield speedup(f"{label}, {name}", speed, aim=aim)


def _large(case: Case, aim: float) -> list[str]:
    import torch

    functions = {"nonan": nonan.torch.fuse(case.ours), "eager": case.by_hand}
    functions["compiled"] = torch.compile(case.by_hand, fullgraph=True)
    calls = {name: partial(both_passes, it, *case.tensors) for name, it in functions.items()}
    for call in calls.values():
        torch.testing.assert_close(call(), calls["nonan"](), rtol=1e-3, atol=1e-8)
    return [
        f"{case.label}, {TOKENS:,} × {CLASSES:,}",
        *_speeds(case.label, calls, eager=aim, compiled=1),
    ]


def _small(label: str, lengths: Sequence[int]) -> list[str]:
    import torch

    losses = [regression(np.random.default_rng(0), (it,)) for it in lengths]
    batches = [list(map(torch.tensor, it.arrays)) for it in losses]
    for first, *_ in batches:
        first.requires_grad_()

    def in_turn(function: Callable[..., Any]) -> Call:
        turns = itertools.cycle(batches)
        return lambda: both_passes(function, *next(turns))

    ours, by_hand = nonan.torch.fuse(losses[0].ours), partial(losses[0].by_hand, torch)
    calls = {"nonan": in_turn(ours), "eager": in_turn(by_hand)}
    return [label, *_speeds(label, calls, eager=0.8), ""]


def eager_bytes(function: Callable[..., Any], tensors: Sequence[Any]) -> int:
    """Those of each op's operands and results. Views and allocations move none."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    def size(tensor: Any) -> int:
        lengths = (n for n, step in zip(tensor.shape, tensor.stride(), strict=True) if step)
        return int(np.prod(list(lengths))) * tensor.element_size()

    class Counter(TorchDispatchMode):
        total = 0

        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            results, name = op(*args, **(kwargs or {})), op.overloadpacket.__name__
            moved = (args, results)
            if name in ("gather", "scatter_", "nll_loss_forward", "nll_loss_backward"):
                # These touch one element of each row of their large operand.
                moved = (args[2:], () if name == "scatter_" else results)
            if not (op.is_view or "empty" in name):
                self.total += sum(size(it) for it in tree_leaves(moved) if torch.is_tensor(it))
            return results

    with Counter() as counter:
        both_passes(function, *tensors)
    return counter.total


def compiled_bytes(function: Callable[..., Any], tensors: Sequence[Any]) -> int:
    """By Inductor's own count, on the path that any other device takes."""
    import torch
    from torch._inductor import metrics

    torch.compiler.reset()
    metrics.reset()
    torch._logging.set_logs(inductor_metrics=True)
    with (
        mock.patch.object(nonan.torch._autograd, "USES_KERNELS", False),
        mock.patch("torch._inductor.compile_fx.inductor_metrics_log.info"),
        torch._inductor.config.patch(force_disable_caches=True),
    ):
        both_passes(torch.compile(function, fullgraph=True, dynamic=True), *tensors)
    torch._logging.set_logs()
    return metrics.num_bytes_accessed


def _traffic(make: Callable[[Any], Case], aim: float) -> list[str]:
    import torch

    def cell(count: Callable[..., int], logits: Any, aim: float) -> str:
        case = make(logits.requires_grad_())
        ours, theirs = (
            count(it, case.tensors) for it in (nonan.torch.fuse(case.ours), case.by_hand)
        )
        return cost(f"{case.label}, {count.__name__}", ours / theirs, aim=aim)

    dtypes = torch.float32, torch.bfloat16
    shapes = [torch.empty(TOKENS, CLASSES, dtype=it, device="meta") for it in dtypes]
    cells = [cell(eager_bytes, it, aim) for it in shapes]
    return [make(shapes[0]).label, *cells, cell(compiled_bytes, torch.randn(64, CLASSES), 1)]


def table() -> str:
    import torch

    torch.manual_seed(0)
    logits = (3 * torch.randn(TOKENS, CLASSES)).requires_grad_()
    jobs = [
        lambda: _large(token_loss(logits), 2),
        lambda: _large(distillation(logits), 3),
        lambda: _small("masked squared error, 1,024", [1024]),
        lambda: _small("the same, a new length each call", range(524, 1524)),
        lambda: _traffic(masked_softmax, 1.5),
        lambda: _traffic(token_loss, 2),
        lambda: _traffic(log_softmax, 2.5),
    ]
    rows = []
    for job in jobs:
        rows.append(job())
        progress(len(rows), len(jobs), "; ".join(rows[-1]))
    times = ["on the CPU", "nonan", "speed over eager", "over `torch.compile`"]
    traffic = ["bytes over PyTorch's, off the CPU", "eager float32", "eager bfloat16", "compiled"]
    return f"{markdown_table(times, rows[:4])}\n\n{markdown_table(traffic, rows[4:])}"
