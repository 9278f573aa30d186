"""Every operand, where there are few enough, against float64 arithmetic."""

import functools

import nonan
import numpy as np

from benches.inputs import Array, dtype_named
from verify import findings, workers
from verify.findings import Finding

BLOCK = 2**16
# Beside 1: every digit set, a negative one, and two that reach underflow and overflow.
FACTORS = {
    "float32": (1.0, 1.9999999, -0.7310586, 1.3e-38, 2.9e37),
    "bfloat16": (1.0, 1.99, -0.73, 1.3e-38, 2.9e37),
    "float16": (1.0, 1.999, -0.731, 7e-5, 2.9e4),
}


@functools.cache
def _rounding_intervals(dtype: str) -> tuple[Array, Array]:
    """For each 16-bit pattern, the first and last float64 bit patterns that round to it."""
    magnitudes = np.arange(2**15, dtype=np.uint16).view(dtype_named(dtype)).astype(np.float64)
    infinity = int(np.isinf(magnitudes).argmax())
    points = magnitudes[: infinity + 1].copy()
    points[-1] = 2 * points[-2] - points[-3]
    ties = ((points[:-1] + points[1:]) / 2).view(np.uint64)
    odd = np.arange(infinity, dtype=np.uint64) & 1
    first, last = np.zeros((2, 2**15), np.uint64)
    last[:infinity] = ties - odd
    first[1 : infinity + 1] = last[:infinity] + 1
    last[infinity] = np.float64(np.inf).view(np.uint64)
    first, last = (np.concatenate([ends, ends | 2**63]) for ends in (first, last))
    is_nan = np.tile(np.isnan(magnitudes), 2)
    first[is_nan] = last[is_nan] = np.float64(np.nan).view(np.uint64)
    return first, last


def _pairs_from(function: str, dtype: str, start: int) -> Finding:
    """Products of 16-bit floats are exact in float64, and a quotient never rounds onto a tie."""
    first, last = _rounding_intervals(dtype)
    y = np.arange(2**16, dtype=np.uint16).view(dtype_named(dtype))
    wide_y = y.astype(np.float64)
    zeros = np.flatnonzero(wide_y == 0)
    plain = np.multiply if function == "mul_no_nan" else np.divide
    found = []
    for x in y[start : start + 256]:
        reference = plain(float(x), wide_y)
        reference[zeros] = 0
        reference[np.isnan(reference)] = np.nan
        bits, got = reference.view(np.uint64), getattr(nonan, function)(x, y).view(np.uint16)
        got = got.astype(np.intp)
        wrong = (bits < first.take(got, mode="clip")) | (bits > last.take(got, mode="clip"))
        found.append(findings.of_mismatches(wrong, [np.broadcast_to(x, y.shape), y]))
    return findings.combine(found)


def every_pair(function: str, dtype: str) -> Finding:
    task = functools.partial(_pairs_from, function, dtype)
    return findings.combine(workers.run(f"{function} {dtype}", task, range(0, 2**16, 256)))


def _block(dtype: str, start: int) -> Array:
    stored = dtype_named(dtype)
    bits = np.dtype(f"u{stored.itemsize}")
    return (np.arange(BLOCK, dtype=bits) + bits.type(start)).view(stored)


def _rounded_within_bound(got: Array, reference: Array, operands: list[Array]) -> Finding:
    bits = f"u{got.itemsize}"
    # The rest are correctly rounded, so within half a unit.
    others = got.view(bits) != reference.astype(got.dtype).view(bits)
    others = np.flatnonzero(others & ~(np.isnan(reference) & np.isnan(got)))
    found = [Finding(BLOCK - others.size, 0, 0.5)]
    if others.size:
        errors = findings.ulp_errors(got[others], reference[others])
        # The margin is far more than the reference's own error.
        found.append(findings.of_errors(errors, 0.9999, [it[others] for it in operands]))
    return findings.combine(found)


def _logs_of_block(function: str, dtype: str, start: int) -> list[Finding]:
    y = _block(dtype, start)
    wide_y = y.astype(np.float64)
    in_domain = wide_y >= (0 if function == "xlogy" else -1)
    log = (np.log if function == "xlogy" else np.log1p)(
        wide_y, where=in_domain, out=np.full(BLOCK, np.nan)
    )
    return [
        _rounded_within_bound(
            getattr(nonan, function)(x, y), float(x) * log, [np.broadcast_to(x, BLOCK), y]
        )
        for x in np.array(FACTORS[dtype], y.dtype)
    ]


def _entropies_of_block(function: str, dtype: str, start: int) -> list[Finding]:
    x = _block(dtype, start)
    wide = x.astype(np.float64)
    reference = np.where(wide == 0, 0, np.where(wide < 0, -np.inf, -wide * np.log(abs(wide))))
    return [_rounded_within_bound(getattr(nonan, function)(x), reference, [x])]


def _logs_from(function: str, dtype: str, starts: range) -> Finding:
    of_block = _entropies_of_block if function == "entr" else _logs_of_block
    return findings.combine(it for start in starts for it in of_block(function, dtype, start))


def every_argument(function: str, dtype: str) -> Finding:
    starts = range(0, 2 ** (8 * dtype_named(dtype).itemsize), BLOCK)
    pieces = [starts[i : i + 128] for i in range(0, len(starts), 128)]
    task = functools.partial(_logs_from, function, dtype)
    return findings.combine(workers.run(f"{function} {dtype}", task, pieces))
