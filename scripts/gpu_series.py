"""Write the polynomials of the GPU's logarithm and arc tangent.

Run from the repository root, with mpmath installed: python -m scripts.gpu_series
"""

from collections.abc import Callable
from pathlib import Path

from mpmath import mp, mpf

from scripts.fitting import chebyshev_fit, evaluate
from scripts.gpu_constants import literal

OUTPUT = Path(__file__).parents[1] / "python/nonan/gpu/_shader/wgsl/series.wgsl"

Function = Callable[[mpf], mpf]


def fit(
    function: Function, low: float, high: float, count: int, places: int, width: int
) -> tuple[list[str], str]:
    """A Chebyshev fit's coefficients in fixed point, the highest first, and its error."""
    coefficients, error = chebyshev_fit(function, low, high, count)
    for length in range(1, count + 1):
        partial_sums = [evaluate(coefficients[:length], x) for x in mp.linspace(low, high, 50)]
        assert all(0 < total < 2 ** (width - places) for total in partial_sums), "not unsigned"
    fixed = [literal(int(mp.nint(mp.ldexp(it, places))), width) for it in coefficients]
    return fixed, f"2^{float(mp.log(error, 2)):.1f}"


def log_ratio() -> str:
    (first, *others), error = fit(lambda x: -mp.log1p(-x) / x, -0.41422, 0.2929, 11, 31, 32)
    return (
        f"// log(m) / (m - 1) within {error}, with 31 places. `gap` is |m - 1|, with 32.\n"
        "fn log_ratio_32(gap: U32, below_one: bool) -> U32 {\n"
        "    // Flipping a truncated product's bits negates it, and rounds it down all the same.\n"
        "    let flip = select(0xffffffffu, 0u, below_one);\n"
        f"    var total = {first};\n"
        + "".join(f"    total = (mul_high_32(total, gap) ^ flip) + {c};\n" for c in others)
        + "    return total;\n}\n"
    )


def odd_series(name: str, formula: str, end: float, count: int, width: int) -> str:
    """x/3 + x²/5 + x³/7 + ... in size, from 0 to `end`: x is s² for atanh, and -s² for atan."""

    def over_x(x: mpf) -> mpf:
        return mp.hyp2f1(1, 1.5, 2.5, x) / 3

    (first, *others), error = fit(over_x, min(end, 0), max(end, 0), count, width, width)
    step = f"{'add' if end > 0 else 'sub'}_{width}"
    return (
        f"// {formula} within s² · {error}, for s² ≤ {abs(end)}. Both have {width} places.\n"
        f"fn {name}_{width}(square: U{width}) -> U{width} {{\n"
        f"    var total = {first};\n"
        + "".join(f"    total = {step}({c}, mul_high_{width}(total, square));\n" for c in others)
        + f"    return mul_high_{width}(total, square);\n}}\n"
    )


def text() -> str:
    with mp.workprec(400):
        return "\n".join(
            [
                "// Written by scripts/gpu_series.py; do not edit.\n",
                log_ratio(),
                odd_series("atanh_excess", "atanh(s) / s - 1", 0.02944, 8, 64),
                odd_series("atan_deficit", "1 - atan(s) / s", -0.17158, 6, 32),
                odd_series("atan_deficit", "1 - atan(s) / s", -0.17158, 12, 64),
            ]
        )


if __name__ == "__main__":
    OUTPUT.write_text(text(), encoding="utf-8")
