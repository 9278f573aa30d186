"""What a check found, and errors in units of the last place."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from benches.inputs import Array


@dataclass(frozen=True)
class Finding:
    checked: int
    # Results outside the contract.
    wrong: int
    # For a faithful function; an exact one has no error to state.
    worst_error: float | None = None
    # The operands of the worst error, or of one wrong result.
    example: str = ""


def combine(findings: Iterable[Finding]) -> Finding:
    findings = list(findings)
    worst = max(findings, key=lambda finding: (finding.wrong > 0, finding.worst_error or 0))
    checked, wrong = sum(f.checked for f in findings), sum(f.wrong for f in findings)
    return Finding(checked, wrong, worst.worst_error, worst.example)


def describe(arrays: Sequence[Array], index: Any) -> str:
    return ", ".join(repr(array[index].item()).strip("()") for array in arrays)


def of_mismatches(wrong: Array, arrays: Sequence[Array]) -> Finding:
    count = np.count_nonzero(wrong)
    return Finding(wrong.size, count, None, describe(arrays, wrong.argmax()) if count else "")


def of_errors(errors: Array, bound: float, arrays: Sequence[Array]) -> Finding:
    if not errors.size:
        return Finding(0, 0, 0.0)
    worst = errors.argmax()
    wrong = np.count_nonzero(~(errors < bound))
    return Finding(errors.size, wrong, float(errors[worst]), describe(arrays, worst))


def ulp_errors(got: Array, high: Array, low: Array | float = 0.0) -> Array:
    """How far real results are from the true ones, in ULP of those.

    A true value is the float64 `high`, plus `low` units of its last place.

    Infinity counts as the neighbour above the largest number. NaN for a number, a number for NaN,
    and a wrong sign are infinitely far.
    """
    info = ml_dtypes.finfo(got.dtype)
    wide = got.astype(np.float64)
    fraction, exponent = np.frexp(high)
    exponent = exponent - ((abs(fraction) == 0.5) & (np.sign(low) * fraction < 0))
    exponent = np.where(high == 0, info.minexp, np.minimum(exponent - 1, info.maxexp - 1))
    scale = info.nmant - np.maximum(exponent, info.minexp)
    top = 2.0 ** (info.nmant + 1)
    got_units, high_units = (np.ldexp(values, scale) for values in (wide, high))
    got_units = np.where(np.isinf(wide), np.copysign(top, wide), got_units)
    low_units = low * np.ldexp(1.0, np.maximum(np.frexp(high)[1] - 53, -1074) + scale)
    low_units = np.where(high == 0, low * np.ldexp(1.0, scale - 1074), low_units)
    low_units = np.where(abs(high_units) > top, 0, low_units)
    errors = abs(got_units - np.clip(high_units, -top, top) - low_units)
    errors[np.isinf(high) & (wide == high)] = 0
    errors[np.isinf(high) & (wide != high)] = np.inf
    errors[np.isnan(errors) | (np.signbit(wide) != np.signbit(high))] = np.inf
    errors[np.isnan(wide) & np.isnan(high)] = 0
    return errors
