"""A slice of each check behind `make verify` passes, and fails when results are one step off."""

import re

import nonan
import numpy as np
import pytest

from benches.inputs import dtype_named
from benches.report import DOCS
from verify import exhaustive, findings, reference, sampled
from verify.__main__ import SAMPLES

SLICES = {
    "pairs": ("div_no_nan", 1, lambda f: exhaustive._pairs_from(f, "bfloat16", 16_000)),
    "every y": ("xlogy", 2, lambda f: exhaustive._logs_from(f, "float32", range(2**30, 2**30 + 1))),
    "integers": ("complex_div", 1, lambda f: sampled._exact_piece(f, "complex64", 7)),
    "MPFR": ("xlog1py", 2, lambda f: sampled._faithful_piece(f, "float64", 4)),
    "every x": ("entr", 2, lambda f: exhaustive._logs_from(f, "float32", range(2**30, 2**30 + 1))),
    "near pairs": ("kl_div", 9, lambda f: sampled._faithful_piece(f, "float64", 4)),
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


def test_the_stated_worst_errors_are_those_of_these_kernels():
    page = (DOCS / "accuracy.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (\w+) \| (\w+) \|.* \| ([\d.]+) [^|]+ \| `(.*)` \|$", page, re.M)
    assert {function for function, *_ in rows} == SAMPLES.keys()
    for function, dtype, stated, operands in rows:
        number = complex if "complex" in dtype else float
        arrays = [np.array([number(text)], dtype_named(dtype)) for text in operands.split(", ")]
        got, values = getattr(nonan, function)(*arrays), reference.true_values(function, arrays)
        if got.dtype.kind == "c":
            (error,) = reference.norm_errors(got, values)
        else:
            (error,) = findings.ulp_errors(got, *reference.two_terms(values))
        assert f"{error:.3f}" == stated, (function, dtype)
