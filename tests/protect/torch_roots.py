"""Random chains of a flat step, a root or a pole, and a step after it, with their limits at zero.

Unlike those of `smooth`, they may have a kink, a cusp or an infinite slope. A limit is taken from
above in the first variable; the second is an ordinary one.
"""

import random
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import mpmath
import numpy as np
import torch
from protect import chains

#: Each is zero at 0. With it is its order there if it is even, so that this root of it is a norm.
BEFORE = {
    "t": (lambda xp, t: t, None),
    "t t": (lambda xp, t: t * t, 2),
    "3 t t": (lambda xp, t: 3 * t * t, 2),
    "t t t": (lambda xp, t: t * t * t, None),
    "t^2 t^2": (lambda xp, t: t**2 * t**2, 4),
    "t^3": (lambda xp, t: t**3, None),
    "t^4": (lambda xp, t: t**4, 4),
    "t^4 + t^2": (lambda xp, t: t**4 + t**2, 2),
    "t^4 + t^3": (lambda xp, t: t**4 + t**3, None),
    "t sin t": (lambda xp, t: t * xp.sin(t), 2),
    "t (1 - cos t)": (lambda xp, t: t * (1 - xp.cos(t)), None),
    "t - sin t": (lambda xp, t: t - xp.sin(t), None),
    "t - tanh t": (lambda xp, t: t - xp.tanh(t), None),
    "exp t - 1 - t": (lambda xp, t: xp.exp(t) - 1 - t, None),
    "1 - cos t": (lambda xp, t: 1 - xp.cos(t), None),
    "|t|": (lambda xp, t: abs(t), 1),
    "|t|^3": (lambda xp, t: abs(t) ** 3, 3),
    "|t| exp t": (lambda xp, t: abs(t) * xp.exp(t), 1),
    "(1 + t^2)^4 - 1": (lambda xp, t: (1 + t**2) ** 4 - 1, 2),
    "(1 + |t|)^2 - 1": (lambda xp, t: (1 + abs(t)) ** 2 - 1, 1),
    "relu of t^2": (lambda xp, t: xp.relu(t * t), 2),
    "clamp of t^2": (lambda xp, t: xp.clamp(t * t, 0, 1), 2),
    "maximum of t^2": (lambda xp, t: xp.maximum(t * t, xp.constant(0)), 2),
    "written norm": (lambda xp, t: xp.sqrt(t * t), 1),
    "norm": (lambda xp, t: xp.norm(t), 1),
    "hypot": (lambda xp, t: xp.hypot(t, 2 * t), 1),
    "variance": (lambda xp, t: xp.variance(t), 2),
    "dot": (lambda xp, t: xp.dot(t, t), 2),
    "dot of three": (lambda xp, t: xp.dot(t * t, t), None),
    "prod": (lambda xp, t: xp.cube(t), None),
}
#: Each is `u ** (1 / n)` near 0, and has its `n`.
ROOTS = {
    "sqrt": (lambda xp, u: xp.sqrt(u), 2),
    "cube root": (lambda xp, u: u ** (xp.one / 3), 3),
    "fourth root": (lambda xp, u: u**0.25, 4),
    "sqrt twice": (lambda xp, u: xp.sqrt(xp.sqrt(u)), 4),
    "tensor exponent": (lambda xp, u: u ** xp.constant(0.5), 2),
    "acos": (lambda xp, u: xp.acos(1 - u), 2),
    "log": (lambda xp, u: xp.exp(xp.log(u)), 1),
    "third of a log": (lambda xp, u: xp.exp(xp.log(u) / 3), 3),
    "log1p": (lambda xp, u: xp.exp(xp.log1p(u - 1) / 2), 2),
    "reciprocal": (lambda xp, u: 1 / (1 + 2 / u), 1),
    "quotient": (lambda xp, u: xp.constant(2) / (1 + xp.constant(3) / u), 1),
    "rsqrt": (lambda xp, u: 1 / (1 + xp.rsqrt(u)), 2),
    "negative power": (lambda xp, u: (1 + u**-2) ** -0.5, 1),
    "atanh": (lambda xp, u: xp.exp(2 * xp.atanh(u - 1)), 1),
    "lgamma": (lambda xp, u: xp.exp(-xp.lgamma(u)), 1),
}
AFTER = {
    "itself": lambda xp, r: r,
    "square": lambda xp, r: r**2,
    "cube": lambda xp, r: r * r * r,
    "cos": lambda xp, r: xp.cos(r),
    "cos of clamp": lambda xp, r: xp.cos(xp.clamp(r, 0, 1)),
    "relu squared": lambda xp, r: xp.relu(r) ** 2,
    "hardtanh squared": lambda xp, r: xp.hardtanh(r, 0, 1) ** 2,
}
OUTER = {
    "itself": lambda g, y: g,
    "plus": lambda g, y: g + y * y,
    "times": lambda g, y: (1 + g) * y,
}

TORCH = SimpleNamespace(
    **{
        it: getattr(torch, it)
        for it in "sin cos tanh exp log log1p sqrt rsqrt acos atanh lgamma hypot clamp relu".split()  # noqa: SIM905
    },
    one=1,
    maximum=torch.maximum,
    hardtanh=torch.nn.functional.hardtanh,
    constant=lambda it: torch.tensor(it, dtype=torch.float64),
    norm=lambda t: torch.linalg.vector_norm(t[None]),
    variance=lambda t: torch.stack([t, -t]).var(correction=0),
    dot=lambda a, b: a[None] @ b[None],
    cube=lambda t: t.expand(3).prod(),
)
OF_CHAINS = {it: getattr(torch, it) for it in (*chains.COMMON, "rsqrt", "sigmoid", "logaddexp")} | {
    "one": torch.ones((), dtype=torch.float64),
    "softplus": torch.nn.functional.softplus,
    "softmax": lambda a, b: torch.stack([a, b]).softmax(0)[0],
    "logsumexp": lambda a, b: torch.stack([a, b]).logsumexp(0),
}
_MPMATH = SimpleNamespace(
    **{
        it: getattr(mpmath, it)
        for it in "sin cos tanh exp log log1p sqrt acos atanh hypot".split()  # noqa: SIM905
    },
    **dict.fromkeys(("clamp", "hardtanh", "relu", "maximum"), lambda r, *_: r),
    one=mpmath.mpf(1),
    constant=mpmath.mpf,
    rsqrt=lambda u: 1 / mpmath.sqrt(u),
    lgamma=lambda u: mpmath.log(1 / u - mpmath.euler + u),  # Its series, which is much faster.
    norm=abs,
    variance=lambda t: t * t,
    dot=lambda a, b: a * b,
    cube=lambda t: t**3,
)


@dataclass(frozen=True)
class Case:
    before: str
    root: str
    after: str
    outer: str
    point = 0.0, 0.5

    def __str__(self):
        return f"{self.outer} of {self.after} of {self.root} of {self.before}"

    def f(self, x, xp=TORCH):
        r = ROOTS[self.root][0](xp, BEFORE[self.before][0](xp, x[0]))
        return OUTER[self.outer](AFTER[self.after](xp, r), x[1])

    @cached_property
    def limits(self):
        return chains.limits(lambda *x: self.f(x, _MPMATH), digits=1600)

    def wrong(self, found, plain):
        """How many derivatives are finite and not true, though PyTorch's own are not finite."""
        found, limit = found.numpy(), self.limits[found.ndim - 1]
        is_right = np.isclose(found, limit, 1e-9, 1e-9)
        # The slope of a norm at zero is 0, and so is an infinite one that meets a tie.
        if self.before.endswith(" of t^2") or (BEFORE[self.before][1] and self._has_kink()):
            is_right |= (found == 0) & ([True, False] if found.ndim == 1 else np.eye(2) == 0)
        return int(np.sum(np.isfinite(found) & ~is_right & ~plain.isfinite().numpy()))

    def _has_kink(self):
        return 1e-9 < abs(self.limits[0][0]) < 1e9


def case(seed):
    rng = random.Random(seed)
    return Case(*(rng.choice(list(it)) for it in (BEFORE, ROOTS, AFTER, OUTER)))
