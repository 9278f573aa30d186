"""Random formulas in which a second variable acts between a pole and the step that flattens it.

Each is zero at `t = 0`, by way of logarithms, roots and quotients of that zero. Its limits are
taken from above in `t`. The other variable, `y`, is an ordinary one.
"""

import random
import re
from dataclasses import dataclass
from functools import cached_property

import mpmath
import numpy as np

POINT = 0.0, 0.5
#: The forms of a value that is zero (Z), -inf (L), inf (I) or ordinary (Y). The first ends a chain.
FORMS = {
    "Z": [
        *("t", "sqrt(Z)", "Z * Z", "Z ** 2", "Z ** Y", "Z + Z", "Z * Y", "Y * Z", "Z / Y"),
        *("tanh(Z)", "1 - cos(Z)", "expm1(Z)", "log1p(Z)"),
        *("Y / I", "1 / I", "I ** -1", "I ** -Y", "rsqrt(I)", "pi / 2 - atan(I)"),
        *("exp(L)", "sigmoid(L)", "softplus(L)", "1 + tanh(L)", "softmax(L, Y)"),
        *("logaddexp(L, y) - y", "logsumexp(L, y) - y"),
    ],
    "L": ["log(Z)", "-log(I)", "L + Y", "L * Y", "L / Y", "L + L"],
    "I": [
        *("1 / Z", "Y / Z", "rsqrt(Z)", "Z ** -1", "exp(-L)"),
        *("I + Y", "I * Y", "I / Y", "sqrt(I)", "I * I"),
    ],
    "Y": ["y", "2 * y", "0 * y + 1", "4 * y * y", "one"],
}
#: The functions that every library has under these names.
COMMON = "exp", "expm1", "log", "log1p", "sqrt", "cos", "tanh", "atan", "pi"

_MPMATH = {it: getattr(mpmath, it) for it in COMMON} | {
    "one": 1,
    "rsqrt": lambda u: 1 / mpmath.sqrt(u),
    "sigmoid": lambda u: 1 / (1 + mpmath.exp(-u)),
    "softplus": lambda u: mpmath.log1p(mpmath.exp(u)),
    "softmax": lambda a, b: 1 / (1 + mpmath.exp(b - a)),
    "logaddexp": lambda a, b: mpmath.log(mpmath.exp(a) + mpmath.exp(b)),
    "logsumexp": lambda a, b: mpmath.log(mpmath.exp(a) + mpmath.exp(b)),
}


def limits(f, digits):
    """The gradient and the Hessian 1e-200 above `POINT`. An infinite one is huge there."""
    with mpmath.workdps(digits):
        t, step = mpmath.mpf(10) ** -200, mpmath.mpf(10) ** -230
        steps = range(-1, 2)
        at = {(i, j): f(t + i * step, POINT[1] + j * step) for i in steps for j in steps}
        mixed = (at[1, 1] - at[1, -1] - at[-1, 1] + at[-1, -1]) / 4
        first = [at[1, 0] - at[-1, 0], at[0, 1] - at[0, -1]]
        second = [at[1, 0] + at[-1, 0] - 2 * at[0, 0], mixed]
        second += [mixed, at[0, 1] + at[0, -1] - 2 * at[0, 0]]
        gradient = np.array([float(it / step / 2) for it in first])
        return gradient, np.array([float(it / step**2) for it in second]).reshape(2, 2)


@dataclass(frozen=True)
class Case:
    formula: str

    def __str__(self):
        return self.formula

    def function(self, names):
        """Of a vector of `t` and `y`, in the library that has those names."""
        return lambda x: eval(self.formula, names | {"t": x[0], "y": x[1]})

    @cached_property
    def limits(self):
        return limits(lambda *x: self.function(_MPMATH)(x), digits=2600)

    def wrong(self, found, plain):
        """How many derivatives are finite and not true, though the library's own are not finite."""
        found = np.asarray(found)
        is_right = np.isclose(found, self.limits[found.ndim - 1], 1e-9, 1e-9)
        if self._is_norm():
            is_right |= (found == 0) & ([True, False] if found.ndim == 1 else np.eye(2) == 0)
        return int(np.sum(np.isfinite(found) & ~is_right & ~np.isfinite(np.asarray(plain))))

    def _is_norm(self):
        """Whether it grows as `abs(t)` does, so that its slope in `t` is 0 by convention."""
        if not 1e-9 < abs(slope := self.limits[0][0]) < 1e9:
            return False
        with mpmath.workdps(2600):
            t = mpmath.mpf(10) ** -200
            return mpmath.almosteq(
                self.function(_MPMATH)((-t, mpmath.mpf(POINT[1]))) / t, slope, 1e-9
            )


def case(seed):
    rng = random.Random(seed)

    def expand(kind, depth):
        form = rng.choice(FORMS[kind]) if depth > 0 or kind == "Y" else FORMS[kind][0]
        text = re.sub("[ZLIY]", lambda it: expand(it[0], depth - 1), form)
        return text if re.fullmatch(r"\w+", text) else f"({text})"

    while True:
        formula = expand("Z", rng.choice([3, 4]))
        if re.search(r"\by\b", formula) and len(formula) < 150:
            return Case(formula)
