"""A slice of each check behind `make verify` passes, and fails when results are one step off."""

import nonan
import numpy as np
import pytest

from verify import exhaustive, sampled

SLICES = {
    "pairs": ("div_no_nan", 1, lambda f: exhaustive._pairs_from(f, "bfloat16", 16_000)),
    "every y": ("xlogy", 2, lambda f: exhaustive._logs_from(f, "float32", range(2**30, 2**30 + 1))),
    "integers": ("complex_div", 1, lambda f: sampled._exact_piece(f, "complex64", 7)),
    "MPFR": ("xlog1py", 2, lambda f: sampled._faithful_piece(f, "float64", 4)),
    "norm": ("xlogy", 12, lambda f: sampled._faithful_piece(f, "complex128", 0)),
}


class Nudged:
    """A function whose first result is some units in the last place too large."""

    def __init__(self, function, steps):
        self.function, self.steps, self.nin = function, steps, function.nin

    def __call__(self, *operands):
        result = self.function(*operands)
        parts = result.view(f"u{result.real.itemsize}")
        parts[: len(parts) // len(result)] += self.steps
        return result


@pytest.mark.parametrize("name", SLICES)
def test_a_check_finds_a_wrong_result_and_no_other(name, monkeypatch):
    function, steps, check = SLICES[name]
    monkeypatch.setattr(sampled, "PIECE", 1000)
    with np.errstate(all="ignore"):
        assert check(function).wrong == 0
        monkeypatch.setattr(nonan, function, Nudged(getattr(nonan, function), steps))
        assert check(function).wrong > 0
