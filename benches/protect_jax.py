"""`jax.jit` of a loss and its gradient, with `nonan.jax.protect` and without."""

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import nonan
import numpy as np

from benches import protect
from benches.timing import markdown_table, progress

#: A model's parameters, the shape of its input, and a function of both to one loss for each sample.
Model = tuple[Any, tuple[int, ...], Callable[[Any, Any], Any]]


def _weights(*shapes: tuple[int, int]) -> list[Any]:
    rng = np.random.default_rng(1)
    return [rng.standard_normal(it, "float32") / np.float32(it[0] ** 0.5) for it in shapes]


def _mlp(jax: Any) -> Model:
    def losses(layers: Any, x: Any) -> Any:
        for weight, bias in layers[:-1]:
            x = jax.nn.gelu(x @ weight + bias)
        return ((x @ layers[-1][0] + layers[-1][1]) ** 2).mean(-1)

    weights = _weights(*itertools.pairwise(protect.WIDTHS))
    layers = [(it, np.zeros_like(it[0])) for it in weights]
    return layers, (protect.ROWS, protect.WIDTHS[0]), losses


def _transformer(jax: Any, scaled: Callable[[Any, Any], Any]) -> Model:
    def normalised(x: Any) -> Any:
        return scaled(x - x.mean(-1, keepdims=True), x.var(-1, keepdims=True) + 1e-5)

    def losses(blocks: Any, x: Any) -> Any:
        for attend, mix, up, down in blocks:
            heads = (normalised(x) @ attend).reshape(*x.shape[:2], 3, protect.HEADS, -1)
            attended = jax.nn.dot_product_attention(*jax.numpy.unstack(heads, axis=2))
            x = x + attended.reshape(x.shape) @ mix
            x = x + jax.nn.gelu(normalised(x) @ up) @ down
        return (x**2).mean((1, 2))

    width = protect.WIDTH
    shapes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
    blocks = [_weights(*shapes) for _ in range(protect.BLOCKS)]
    return blocks, (protect.SEQUENCES, protect.LENGTH, width), losses


def _models(jax: Any) -> Iterator[tuple[str, Model]]:
    yield "MLP", _mlp(jax)
    yield "transformer", _transformer(jax, lambda x, variance: x * jax.lax.rsqrt(variance))
    # A root has a finite value at zero, so `protect` must watch it.
    with_root = _transformer(jax, lambda x, variance: x / jax.numpy.sqrt(variance))
    yield "transformer with `sqrt`", with_root


def _bytes(compiled: Any) -> int:
    use = compiled.memory_analysis()
    return int(use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes)


def _measure(jax: Any, name: str, model: Model) -> tuple[list[protect.Row], list[str]]:
    parameters, shape, losses = model

    def loss(parameters: Any, x: Any, keep: Any) -> Any:
        return jax.numpy.where(keep, losses(parameters, x), 0).sum() / keep.sum()

    clean, spoiled = (
        jax.device_put((parameters, *protect.batch(shape, with_nan=it))) for it in (False, True)
    )
    compiled, seconds = [], []
    for function in loss, nonan.jax.protect(loss):
        start = time.perf_counter()
        compiled.append(jax.jit(jax.value_and_grad(function)).lower(*clean).compile())
        seconds.append(time.perf_counter() - start)

    def run(step: Any, args: Any) -> Any:
        return jax.block_until_ready(step(*args))

    rows, (plain, ours) = [], compiled
    cases = ("clean data", protect.CLEAN, clean), ("a tenth NaN", protect.MASKED, spoiled)
    for case, aim, args in cases:
        close = partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-5, equal_nan=False)
        jax.tree.map(close, run(ours, args), run(plain, clean))
        rows.append(
            protect.timed(name, case, aim, partial(run, plain, args), partial(run, ours, args))
        )
    rows.append(protect.peak(name, "peak memory", _bytes(plain), _bytes(ours)))
    return rows, [name, *(f"{it:.1f} s" for it in seconds)]


def table() -> str:
    import jax

    rows, compile_times, models = [], [], dict(_models(jax))
    for done, (name, model) in enumerate(models.items(), 1):
        measured, seconds = _measure(jax, name, model)
        rows += measured
        compile_times.append(seconds)
        progress(done, len(models), f"{name}: {', '.join(f'{it.ratio:.2f}×' for it in measured)}")
    header = ["model", "tracing and compiling, unprotected", "protected"]
    return f"{protect.table(rows)}\n\n{markdown_table(header, compile_times)}"
