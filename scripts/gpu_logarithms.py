"""Write the polynomials of the GPU's real logarithms.

Run from the repository root, with mpmath installed: python -m scripts.gpu_logarithms
"""

from collections.abc import Callable
from pathlib import Path

from mpmath import mp, mpf

from scripts.gpu_constants import literal

OUTPUT = Path(__file__).parents[1] / "python/nonan/gpu/_shader/wgsl/log_polynomials.wgsl"


def fit(
    function: Callable[[mpf], mpf], low: float, high: float, count: int, places: int, width: int
) -> tuple[list[str], str]:
    """A Chebyshev fit's coefficients in fixed point, the highest first, and its error."""
    coefficients, error = mp.chebyfit(function, [low, high], count, error=True)
    for length in range(1, count + 1):
        partial_sums = [mp.polyval(coefficients[:length], x) for x in mp.linspace(low, high, 50)]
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


def atanh_excess() -> str:
    def function(square: mpf) -> mpf:
        s = mp.sqrt(square)
        return (mp.atanh(s) / s - 1) / square if square else mpf(1) / 3

    (first, *others), error = fit(function, 0, 0.02944, 8, 64, 64)
    return (
        f"// atanh(s) / s - 1 within s² · {error}, for |s| ≤ 3 - √8. Both have 64 places.\n"
        "fn atanh_excess_64(square: U64) -> U64 {\n"
        f"    var total = {first};\n"
        + "".join(f"    total = add_64(mul_high_64(total, square), {c});\n" for c in others)
        + "    return mul_high_64(total, square);\n}\n"
    )


def text() -> str:
    with mp.workprec(400):
        header = "// Written by scripts/gpu_logarithms.py; do not edit.\n"
        return "\n".join([header, log_ratio(), atanh_excess()])


if __name__ == "__main__":
    OUTPUT.write_text(text(), encoding="utf-8")
