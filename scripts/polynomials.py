"""Write src/math/coefficients.rs: the constants of the logarithm, exponential and arctangent.

Run from the repository root, with mpmath installed: python -m scripts.polynomials
"""

from collections.abc import Callable
from pathlib import Path

from mpmath import atan, atanh, cos, floor, log, lu_solve, matrix, mp, mpf, pi, sqrt

from scripts.fitting import chebyshev_fit, evaluate

mp.prec = 300
GRID_POINTS = 2000
OUTPUT = Path("src/math/coefficients.rs")


def fit_odd(function: Callable[[mpf], mpf], limit: mpf, count: int) -> tuple[list[mpf], mpf]:
    """Find P, by Remez exchange, so that t + t³·P(t²) has least relative error up to `limit`."""
    angles = (pi * i / GRID_POINTS for i in range(1, GRID_POINTS + 1))
    squares = [limit**2 * (1 - cos(angle)) / 2 for angle in angles]
    excess = [function(sqrt(z)) / sqrt(z) - 1 for z in squares]
    nodes = [GRID_POINTS * (i + 1) // (count + 1) - 1 for i in range(count + 1)]
    for _ in range(8):
        rows = [
            [squares[node] ** (power + 1) for power in range(count)] + [(-1) ** i]
            for i, node in enumerate(nodes)
        ]
        *coefficients, _ = lu_solve(matrix(rows), matrix([excess[node] for node in nodes]))
        errors = [
            z * evaluate(coefficients[::-1], z) - wanted
            for z, wanted in zip(squares, excess, strict=True)
        ]
        nodes = [0]
        for i, error in enumerate(errors):
            if error * errors[nodes[-1]] < 0:
                nodes.append(i)
            elif abs(error) > abs(errors[nodes[-1]]):
                nodes[-1] = i
    return coefficients, max(map(abs, errors))


def fit_exponential(count: int) -> tuple[list[mpf], mpf]:
    """Find P, by Chebyshev's nodes, so that 1 + r + r²·P(r) is near exp(r) within ln(2)/2 of 0."""
    limit = mpf("0.3468")
    # Off centre, so that no node falls on 0.
    interval = [-limit, limit * 1.0001]
    found, error = chebyshev_fit(lambda r: (mp.expm1(r) - r) / r**2, *interval, count)
    return found[::-1], error * limit**2 * mp.exp(limit)


def polynomial(name: str, coefficients: list[mpf], error: mpf) -> str:
    rows = "".join(f"        {float(c)!r},\n" for c in coefficients)
    return (
        f"    // Relative error 2^{float(log(error, 2)):.1f}.\n"
        f"    const {name}: &[f64] = &[\n{rows}    ];\n"
    )


def implementation(
    real: str, ln2_bits: int, log_terms: int, exp_terms: int, atan_terms: int
) -> str:
    ln2_high = floor(log(2) * 2**ln2_bits) / 2**ln2_bits
    return (
        f"\n#[rustfmt::skip]\nimpl Coefficients for {real} {{\n"
        f"    const LN2_HIGH: f64 = {float(ln2_high)!r};\n"
        f"    const LN2_LOW: f64 = {float(log(2) - ln2_high)!r};\n"
        + polynomial("LOG", *fit_odd(lambda s: 2 * atanh(s / 2), mpf("0.4001"), log_terms))
        + polynomial("EXP", *fit_exponential(exp_terms))
        + polynomial("ATAN", *fit_odd(atan, mpf("0.4143"), atan_terms))
        + "}\n"
    )


HEADER = """\
//! Written by `scripts/polynomials.py`; do not edit.

use crate::simd::Real;

/// Polynomials are listed from the constant term up.
pub trait Coefficients: Real {
    /// The leading bits of ln 2: few enough that its product with any exponent is exact.
    const LN2_HIGH: f64;
    const LN2_LOW: f64;
    /// `2·atanh(s/2) ≈ s + s³·LOG(s²)` for `|s| ≤ 0.4`.
    const LOG: &[f64];
    /// `exp(r) ≈ 1 + r + r²·EXP(r)` for `|r| ≤ ln(2)/2`.
    const EXP: &[f64];
    /// `atan(t) ≈ t + t³·ATAN(t²)` for `|t| ≤ tan(π/8)`.
    const ATAN: &[f64];
}
"""

if __name__ == "__main__":
    OUTPUT.write_text(
        HEADER + implementation("f32", 15, 3, 5, 5) + implementation("f64", 41, 8, 10, 11)
    )
