"""Random and adversarial operands against exact integers, MPFR and MPC.

Operands that are not finite follow rules rather than arithmetic; the test suite covers those.
"""

import functools

import nonan
import numpy as np
from nonan.testing._values import FAMILIES, generate

from benches.inputs import ENTROPIES, Array
from verify import findings, integers, reference, workers
from verify.findings import Finding

PIECE = 25_000
#: The bounds that are wider than faithful.
ULPS = {"rel_entr": 2, "kl_div": 4}


def _finite_operands(function: str, dtype: str, piece: int) -> list[Array]:
    """`PIECE` operands of one family, finite and not zero."""
    rng, family = np.random.default_rng(piece), FAMILIES[piece % len(FAMILIES)]
    count = getattr(nonan, function).nin
    kept = np.empty((count, 0), dtype)
    while kept.shape[1] < PIECE:
        drawn = np.stack(generate(family, rng, dtype, PIECE + PIECE // 4, count))
        kept = np.hstack([kept, drawn[:, (np.isfinite(drawn) & (drawn != 0)).all(axis=0)]])
    return list(kept[:, :PIECE])


def _exact_piece(function: str, dtype: str, piece: int) -> Finding:
    x, y = _finite_operands(function, dtype, piece)
    # Zeros compare equal here: their signs follow rules, which the test suite covers.
    wrong = getattr(nonan, function)(x, y) != integers.correctly_rounded(function, x, y)
    return findings.of_mismatches(wrong, [x, y])


def _positive_operands(function: str, dtype: str, piece: int) -> list[Array]:
    """Half of the pairs are within a factor of two, and so on down to neighbours."""
    x, *others = map(abs, _finite_operands(function, dtype, piece))
    rng, info = np.random.default_rng(piece), np.finfo(dtype)
    near = x * np.exp2(rng.uniform(-1, 1, PIECE) / 2 ** rng.uniform(0, info.nmant**0.5, PIECE) ** 2)
    for y in others:
        y[::2] = np.clip(near, info.smallest_subnormal, info.max)[::2]
    return [x, *others]


def _faithful_piece(function: str, dtype: str, piece: int) -> Finding:
    arrays = (_positive_operands if function in ENTROPIES else _finite_operands)(
        function, dtype, piece
    )
    got = getattr(nonan, function)(*arrays)
    if got.dtype.kind != "c":
        high, low = reference.two_terms(reference.true_values(function, arrays))
        return findings.of_errors(
            findings.ulp_errors(got, high, low), ULPS.get(function, 1), arrays
        )

    # A norm says nothing of a result that overflows, so the true value decides what is kept.
    values = reference.true_values(function, arrays)
    limit = float(np.finfo(dtype).max) * 0.999
    kept = np.flatnonzero([max(abs(v.real), abs(v.imag)) < limit and v == v for v in values])
    errors = reference.norm_errors(got[kept], [values[i] for i in kept])
    return findings.of_errors(errors, 4, [array[kept] for array in arrays])


def check(function: str, dtype: str, count: int) -> Finding:
    piece = _exact_piece if function in ("mul_no_nan", "complex_div") else _faithful_piece
    task = functools.partial(piece, function, dtype)
    return findings.combine(workers.run(f"{function} {dtype}", task, range(-(-count // PIECE))))
