"""What `nonan.torch.protect` costs, forward and backward, beside the same model without it."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benches import protect
from benches.protect import Row
from benches.timing import Call, progress

TINY_ROWS, TINY_WIDTHS = 32, (16, 32, 32, 4)


def _mlp(widths: tuple[int, ...]) -> Any:
    from torch import nn

    layers = [(nn.Linear(*it), nn.GELU()) for it in itertools.pairwise(widths)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1])


def _transformer() -> Any:
    from torch import nn

    sizes = protect.WIDTH, protect.HEADS, 4 * protect.WIDTH
    block = partial(nn.TransformerEncoderLayer, *sizes, 0, "gelu", batch_first=True)
    return nn.Sequential(*(block() for _ in range(protect.BLOCKS)))


MODELS = {
    "MLP": (partial(_mlp, protect.WIDTHS), (protect.ROWS, protect.WIDTHS[0])),
    "transformer": (_transformer, (protect.SEQUENCES, protect.LENGTH, protect.WIDTH)),
    "tiny MLP": (partial(_mlp, TINY_WIDTHS), (TINY_ROWS, TINY_WIDTHS[0])),
}


def _steps(name: str, *, is_compiled: bool) -> Callable[[bool], tuple[Call, Call]]:
    """Given whether the masked rows are NaN, a step without `protect` and one with it."""
    import nonan.torch  # It registers the backend.
    import torch

    build, shape = MODELS[name]
    torch.manual_seed(0)
    model = build()
    parameters = list(model.parameters())

    def loss(x: Any, keep: Any) -> Any:
        return torch.where(keep, model(x).square().flatten(1).mean(1), 0).sum()

    plain = protected = loss
    if is_compiled:
        torch.compiler.reset()
        plain, protected = torch.compile(loss), torch.compile(loss, backend="nonan")

    def step(function: Callable[..., Any], batch: list[Any]) -> list[Any]:
        function(*batch).backward()
        gradients = [it.grad for it in parameters]
        for it in parameters:
            it.grad = None
        return gradients

    def both(with_nan: bool) -> tuple[Call, Call]:
        batch = list(map(torch.from_numpy, protect.batch(shape, with_nan=with_nan)))
        steps = partial(step, plain, batch), partial(step, nonan.torch.protect(protected), batch)
        for it, is_finite in zip(steps, [not with_nan, True], strict=True):
            assert all(gradient.isfinite().all() for gradient in it()) == is_finite
        return steps

    return both


def _peak_bytes(step: Call) -> int:
    """The most that PyTorch's allocator holds during a step, its gradients included."""
    import torch

    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        step()
    events = [it for it in profile.profiler.kineto_results.events() if it.name() == "[memory]"]
    events.sort(key=lambda it: it.start_ns())
    return max(itertools.accumulate(it.nbytes() for it in events))


def rows(name: str, *, is_compiled: bool) -> Iterator[Row]:
    both = _steps(name, is_compiled=is_compiled)
    label = f"{name}, {'compiled' if is_compiled else 'eager'}"
    if name == "tiny MLP":
        yield protect.timed(label, "clean data", protect.TINY, *both(False))
        return
    yield protect.timed(label, "clean data", protect.CLEAN, *both(False))
    steps = both(True)
    yield protect.timed(label, "a tenth of the rows NaN", protect.MASKED, *steps)
    yield protect.peak(label, "peak memory, with NaN rows", *map(_peak_bytes, steps))


def table() -> str:
    cases = [*itertools.product(["MLP", "transformer"], [False, True]), ("tiny MLP", False)]
    found: list[Row] = []
    for done, (name, is_compiled) in enumerate(cases):
        progress(done, len(cases), f"nonan.torch.protect, {name}")
        found += rows(name, is_compiled=is_compiled)
    return protect.table(found)


if __name__ == "__main__":
    print(table())
