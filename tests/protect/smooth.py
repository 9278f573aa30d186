"""Random smooth functions of norms and roots, and their derivatives where the root is zero.

A function is `f(xp, x)`, where `xp` is `torch`, `jax.numpy` or our stand-in for mpmath, and `x` is
a float64 vector. Each has two continuous derivatives, though the root inside it has none. Those of
`sharp_cases` have a pole inside, or a root that is no norm, and are judged from one side. Those
of `factor_cases` multiply a root by a factor that jumps at that point, or passes through zero.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import mpmath
import numpy as np

#: Functions of `r` with no term in `r` itself, so they are smooth in `r ** 2`.
EVEN = {
    "square": lambda xp, r, a: a * r**2,
    "product": lambda xp, r, a: r * (a * r),
    "cos": lambda xp, r, a: xp.cos(a * r),
    "cosh": lambda xp, r, a: xp.exp(a * r) + xp.exp(-a * r),
    "gaussian": lambda xp, r, a: xp.exp(-a * r * r),
    "r sin r": lambda xp, r, a: r * xp.sin(a * r),
    "tanh squared": lambda xp, r, a: xp.tanh(a * r) ** 2,
    "rational": lambda xp, r, a: 1 / (1 + a * r**2),
    "log": lambda xp, r, a: xp.log(1 + a * r**2),
}
#: These have a term in `r ** 3`, so they are smooth enough only as functions of a norm.
CUBIC = {
    "cube": lambda xp, r, a: a * r**3 + r**2,
    "matern": lambda xp, r, a: (1 + a * r) * xp.exp(-a * r),
    "cancelling": lambda xp, r, a: xp.exp(a * r) - a * r,
}

#: Each with the point where it is zero. They are defined on all sides of it.
NORMS = {
    "written norm": (lambda xp, x: xp.sqrt((x * x).sum()), [0.0, 0.0]),
    "power norm": (lambda xp, x: (x**2).sum() ** 0.5, [0.0, 0.0]),
    "distance": (lambda xp, x: xp.sqrt((x[0] - 1) ** 2 + 3 * (x[1] - x[0]) ** 2), [1.0, 1.0]),
    "deviation": (lambda xp, x: xp.sqrt(((x - x.sum() / 2) ** 2).sum() / 2), [3.0, 3.0]),
}
#: Each with that point, and a direction that leads from it into the domain.
ROOTS = {
    "sqrt": (lambda xp, x: xp.sqrt(x[0]), [0.0, 0.5], 1),
    "power": (lambda xp, x: (x[0] + 2 * x[1]) ** 0.5, [0.0, 0.0], 1),
    "arccos": (lambda xp, x: xp.arccos(x[0]), [1.0, 0.5], -1),
    "arcsin": (lambda xp, x: xp.arcsin(x[0]) - xp.arcsin(xp.ones_like(x[0])), [1.0, 0.5], -1),
    "arccosh": (lambda xp, x: xp.arccosh(x[0]), [1.0, 0.5], 1),
}

#: Functions of `u` that are finite at 0, where a flat step hides an infinite slope.
SHARP = {
    "exp of log": lambda xp, u: xp.exp(xp.log(u)),
    "logsumexp": lambda xp, u: xp.log(xp.exp(xp.log(u) + 0.5) + 2),
    "log1p": lambda xp, u: xp.exp(xp.log1p(u - 1)),
    "saturation": lambda xp, u: 1 / (1 + 2 / u),
    "negative power": lambda xp, u: 1 / (1 + u**-1),
    "inverse root": lambda xp, u: (u**-0.5) ** -2,
    "arctan": lambda xp, u: xp.arctan(1 / u),
    "arctanh": lambda xp, u: xp.tanh(xp.arctanh(1 - u)),
    "log of a cube": lambda xp, u: xp.exp(xp.log(u**3) / 3),
    "root of a cube": lambda xp, u: (u**3) ** (1 / 3),
    "root of a product": lambda xp, u: (u * u * u) ** (1 / 3),
    "chord": lambda xp, u: xp.sqrt(1 - xp.cos(u)),
    "cancelling": lambda xp, u: (u - xp.sin(u)) ** (1 / 3),
    "cancelling squares": lambda xp, u: xp.sqrt((u + 1) ** 2 - 2 * u - 1),
    "cusp": lambda xp, u: (u * u) ** 0.25,
    "squared cusp": lambda xp, u: ((u * u) ** 0.25) ** 2,
}
#: What `u` is, with a point where it is 0.
ARGUMENTS = {
    "an element": (lambda xp, x: x[0], [0.0, 0.5]),
    "a sum": (lambda xp, x: x[0] + 2 * x[1], [0.0, 0.0]),
    "a product": (lambda xp, x: x[0] * x[1], [0.0, 0.5]),
    "a sine": (lambda xp, x: xp.sin(x[0]), [0.0, 0.5]),
}

#: Each is a multiple of the sign of `u` near 0, or tends to one.
JUMPS = {
    "sign": lambda xp, u: xp.sign(u),
    "function of a sign": lambda xp, u: xp.tanh(2 * xp.sign(u)),
    "shifted sign": lambda xp, u: u + xp.sign(u),
    "floor": lambda xp, u: 2 * xp.floor(u) + 1,
    "ceil": lambda xp, u: 2 * xp.ceil(u) - 1,
    "floor and ceil": lambda xp, u: xp.floor(u) + xp.ceil(u),
    "round": lambda xp, u: 2 * xp.round(u + 0.5) - 1,
    "copysign": lambda xp, u: xp.copysign(xp.ones_like(u), u),
    "angle": lambda xp, u: xp.cos(xp.arctan2(xp.ones_like(u) * 0, u)),
}
#: Each is odd in the modulus of `u`, so that its product with a jump has a slope.
MODULI = {
    "written norm": lambda xp, u: xp.sqrt(u * u),
    "sine of a norm": lambda xp, u: xp.sin((u**2) ** 0.5),
    "4-norm": lambda xp, u: (u**4) ** 0.25,
    "squared root": lambda xp, u: xp.sqrt(abs(u)) ** 2,
    "exp of log": lambda xp, u: xp.exp(xp.log(abs(u))),
}
#: Products with a factor that is zero at just this point.
PASSING = {
    "product": lambda xp, v, g: v * g,
    "sine": lambda xp, v, g: g * xp.sin(v),
    "square": lambda xp, v, g: v * v * g,
    "quotient": lambda xp, v, g: v / (2 + g),
    "difference": lambda xp, v, g: (xp.exp(v) - 1) * g,
}
#: Each has a slope at 0 that a root or a pole hides.
HIDDEN = {
    **{it: SHARP[it] for it in ("exp of log", "saturation", "root of a cube")},
    "cos of a root": lambda xp, u: xp.cos(xp.sqrt(u)),
    "signed norm": lambda xp, u: xp.sign(u) * xp.sqrt(u * u),
}

#: What is then done with the smooth function `g`.
OUTER = {
    "itself": lambda xp, g, x: g,
    "plus": lambda xp, g, x: g + x[0] * x[1] + x[1],
    "times": lambda xp, g, x: g * (2 + x[1]),
    "sin": lambda xp, g, x: xp.sin(g + x[1] + 0.25),
}

_MPMATH = SimpleNamespace(
    **{it: getattr(mpmath, it) for it in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
    arccos=mpmath.acos,
    arcsin=mpmath.asin,
    arccosh=mpmath.acosh,
    arctan=mpmath.atan,
    arctanh=mpmath.atanh,
    arctan2=mpmath.atan2,
    log1p=mpmath.log1p,
    **{it: getattr(mpmath, it) for it in ("sign", "floor", "ceil")},
    round=mpmath.nint,
    copysign=lambda x, y: abs(x) * mpmath.sign(y),
    ones_like=lambda _: mpmath.mpf(1),
)


@dataclass(frozen=True)
class Case:
    name: str
    f: Callable
    point: tuple[float, ...]
    side: int
    #: The first derivative through a norm must be finite as well as true.
    is_norm: bool

    @cached_property
    def gradient(self):
        return np.array([self._limit(it) for it in [(1, 0), (0, 1)]])

    @cached_property
    def hessian(self):
        return np.array([self._limit(it) for it in [(2, 0), (1, 1), (1, 1), (0, 2)]]).reshape(2, 2)

    def _limit(self, orders):
        """The derivative 1e-30 from the point, by differences over steps that are far shorter."""
        with mpmath.workdps(200):
            step = self.side * mpmath.mpf(10) ** -30
            near = [self.point[0] + step, self.point[1] + step / 3]
            return float(
                mpmath.diff(lambda *x: self.f(_MPMATH, np.array(x, dtype=object)), near, orders)
            )


def case(seed):
    rng = random.Random(seed)
    inner = rng.choice([*NORMS, *ROOTS])
    is_norm = inner in NORMS
    root, point, side = (*NORMS[inner], 1) if is_norm else ROOTS[inner]
    profiles = EVEN | CUBIC if is_norm else EVEN
    terms = [(it, rng.randint(2, 12) / 4) for it in rng.sample(list(profiles), rng.randint(1, 2))]
    outer = rng.choice(list(OUTER))

    def f(xp, x):
        r = root(xp, x)
        return OUTER[outer](xp, sum(profiles[name](xp, r, a) for name, a in terms), x)

    name = f"{seed}: {outer} of {' + '.join(name for name, _ in terms)} of {inner}"
    return Case(name, f, tuple(point), side, is_norm)


def cases(count):
    return [case(seed) for seed in range(count)]


def sharp_case(seed):
    rng = random.Random(seed)
    kind = list(SHARP)[seed % len(SHARP)]
    inner, outer, a = rng.choice(list(ARGUMENTS)), rng.choice(list(OUTER)), rng.randint(2, 12) / 4
    argument, point = ARGUMENTS[inner]

    def f(xp, x):
        return OUTER[outer](xp, SHARP[kind](xp, a * argument(xp, x)), x)

    return Case(f"{seed}: {outer} of {kind} of {inner}", f, tuple(point), 1, is_norm=False)


def sharp_cases(count):
    return [sharp_case(seed) for seed in range(count)]


def factor_case(seed):
    rng = random.Random(seed)
    kind = [*JUMPS, *PASSING][seed % (len(JUMPS) + len(PASSING))]
    root = rng.choice(list(MODULI if kind in JUMPS else HIDDEN))
    inner, outer, a = rng.choice(list(ARGUMENTS)), rng.choice(list(OUTER)), rng.randint(2, 12) / 4
    argument, point = ARGUMENTS[inner]

    def f(xp, x):
        u = a * argument(xp, x)
        if kind in JUMPS:
            return OUTER[outer](xp, JUMPS[kind](xp, u) * MODULI[root](xp, u), x)
        return OUTER[outer](xp, PASSING[kind](xp, x[1] - point[1], HIDDEN[root](xp, u)), x)

    return Case(f"{seed}: {outer} of {kind} with {root} of {inner}", f, tuple(point), 1, False)


def factor_cases(count):
    return [factor_case(seed) for seed in range(count)]


def assert_true_or_not_finite(found, limit):
    """Rule 3, element by element."""
    found = np.asarray(found)
    finite = np.isfinite(found)
    np.testing.assert_allclose(found[finite], limit[finite], rtol=1e-9, atol=1e-9)
