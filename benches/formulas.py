"""Formulas and ready-made reductions on small and middling batches, beside NumPy and `jax.jit`."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import nonan
import numpy as np

from benches.inputs import Array
from benches.peers import is_installed
from benches.targets import Target
from benches.timing import Call, progress, race

SMALL, MIDDLING = (32, 4096), (2**16, 2**18, 2**20)


class Spelling(NamedTuple):
    """How a formula's body writes its guarded ops."""

    xp: Any
    mul: Callable[..., Any]
    div: Callable[..., Any]


def _with_where(xp: Any) -> Spelling:
    return Spelling(
        xp, lambda x, y: xp.where(y == 0, 0, x * y), lambda x, y: xp.where(y == 0, 0, x / y)
    )


def _iou(s: Spelling, a: Any, b: Any, c: Any) -> Any:
    return s.div(c, a + b - c)


def _five_ops(s: Spelling, a: Any, b: Any, c: Any) -> Any:
    return s.div(s.mul(a, b) + 1, a + c - 2)


def _huber(s: Spelling, a: Any, b: Any, c: Any) -> Any:
    error = abs(a - b)
    return s.mul(s.xp.where(error < 0.5, 0.5 * error * error, 0.5 * error - 0.125), c).sum()


def _f_score(s: Spelling, a: Any, b: Any, c: Any) -> Any:
    precision, recall = s.div(a, a + b), s.div(a, a + c)
    score = s.div(5 * precision * recall, 4 * precision + recall)
    return s.xp.minimum(score * 100 + 1, 90) - a


def _slopes(s: Spelling, a: Any, b: Any, c: Any) -> Any:
    return s.mul(s.div(a[1:] - a[:-1], b[1:]), c[1:])


FORMULAS = {
    "IoU": _iou,
    "five ops": _five_ops,
    "Huber": _huber,
    "F-score": _f_score,
    "slopes": _slopes,
}

#: Ours, and the same work for a peer.
READY_MADE: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "weighted_mean": (
        lambda a, b, c: nonan.weighted_mean(a, b),
        lambda s, a, b, c: s.div(s.mul(a, b).sum(), b.sum()),
    ),
    "cross_entropy": (
        lambda a, b, c: nonan.cross_entropy(b, a),
        lambda s, a, b, c: -s.mul(s.xp.log(a), b).sum(-1),
    ),
    "normalize": (
        lambda a, b, c: nonan.normalize(a),
        lambda s, a, b, c: s.div(a, a.sum(-1, keepdims=True)),
    ),
}

OURS = Spelling(np, nonan.mul_no_nan, nonan.div_no_nan)
CASES = READY_MADE | {
    name: (nonan.fuse(functools.partial(body, OURS)), body) for name, body in FORMULAS.items()
}
CASES["masked error"] = (
    nonan.fuse(lambda a, b, c: nonan.weighted_mean((a - b) ** 2, c)),
    lambda s, a, b, c: s.div(s.mul((a - b) ** 2, c).sum(), c.sum()),
)


def _operands(size: int) -> list[Array]:
    """Uniform float32 values, with 10% zeros in all but the first."""
    rng = np.random.default_rng(0)
    a, b, c = (1 - rng.random(size, np.float32) for _ in range(3))
    return [a, *(it * (rng.random(size) >= 0.1) for it in (b, c))]


def _over_faster_peer(name: str, size: int) -> float:
    (ours, body), arrays = CASES[name], _operands(size)
    calls: dict[str, Call] = {"NumPy": functools.partial(body, _with_where(np), *arrays)}
    if is_installed("jax"):
        import jax

        compiled = jax.jit(functools.partial(body, _with_where(jax.numpy)))
        on_device = list(map(jax.numpy.array, arrays))
        calls["JAX"] = lambda: compiled(*on_device).block_until_ready()
    for peer, call in calls.items():
        if not np.allclose(call(), ours(*arrays), rtol=0.01, atol=1e-3):
            raise AssertionError(f"{peer} disagrees with nonan on {name}")
    seconds = race({"nonan": functools.partial(ours, *arrays), **calls})
    return min(seconds[peer] for peer in calls) / seconds["nonan"]


def _new_over_repeated_shapes(name: str) -> float:
    ours, arrays = CASES[name][0], _operands(4096)
    # More shapes than any cache of plans holds.
    batches = itertools.cycle([[it[:n] for it in arrays] for n in range(3000, 4096)])
    seconds = race({"new": lambda: ours(*next(batches)), "repeated": lambda: ours(*arrays)})
    return seconds["repeated"] / seconds["new"]


def _one_op_over_ufunc() -> float:
    a, b, _ = _operands(2**20)
    fused = nonan.fuse(nonan.div_no_nan)
    seconds = race({"fused": lambda: fused(a, b), "ufunc": lambda: nonan.div_no_nan(a, b)}, 45)
    return seconds["ufunc"] / seconds["fused"]


def all_targets() -> list[Target]:
    def at(sizes: tuple[int, ...]) -> dict[str, float]:
        measured = {}
        for name, size in itertools.product(CASES, sizes):
            ratio = measured[f"{name}, {size:,}"] = _over_faster_peer(name, size)
            progress(len(measured), len(CASES) * len(sizes), f"{name}, {size}: {ratio:.2f}")
        return measured

    new_shapes = {name: _new_over_repeated_shapes(name) for name in CASES}
    return [
        Target("formulas on 32 and 4,096 elements, over NumPy or `jax.jit`", 1, at(SMALL)),
        Target("the same with a new shape on every call, over a repeated shape", 0.5, new_shapes),
        Target("formulas on 2^16 to 2^20 elements, over NumPy or `jax.jit`", 0.8, at(MIDDLING)),
        Target(
            "a one-op formula at 2^20, over the ufunc",
            1 / 1.15,
            {"div_no_nan": _one_op_over_ufunc()},
        ),
    ]
