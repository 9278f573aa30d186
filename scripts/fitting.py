"""Polynomials in mpmath's numbers, with the highest coefficient first.

mpmath 1.4 deprecates the calls of `chebyfit` and `polyval` that 1.3 takes, and PyTorch needs 1.3.
"""

from collections.abc import Callable, Sequence

import numpy as np
from mpmath import mp, mpf


def evaluate(coefficients: Sequence[mpf], x: mpf) -> mpf:
    return np.polyval(np.array(coefficients, object), x)


def chebyshev_fit(
    function: Callable[[mpf], mpf], low: float, high: float, count: int
) -> tuple[list[mpf], mpf]:
    """The polynomial through `count` Chebyshev nodes, and its greatest error between them."""

    def point(turn: mpf) -> mpf:
        return (mp.cospi(turn / count) * (mpf(high) - low) + high + low) / 2

    with mp.extraprec(200):  # The Vandermonde matrix is ill-conditioned.
        nodes = [point(k + mpf(0.5)) for k in range(count)]
        powers = mp.matrix(np.vander(np.array(nodes, object)).tolist())
        coefficients = list(mp.lu_solve(powers, list(map(function, nodes))))
        extremes = (point(mpf(k)) for k in range(count))
        return coefficients, max(abs(function(x) - evaluate(coefficients, x)) for x in extremes)
