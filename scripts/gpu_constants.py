"""Write the constants and polynomials of the GPU's elementary and gamma functions.

Run from the repository root, with mpmath installed: python -m scripts.gpu_constants
"""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from mpmath import mp, mpf

from scripts.fitting import chebyshev_fit, evaluate

OUTPUT = Path(__file__).parents[1] / "python/nonan/gpu/_shader/wgsl/counterparts/constants.wgsl"

#: By width, the binary places to which a polynomial is fitted.
PLACES = {32: 29, 64: 59, 128: 76}
LARGEST_EXPONENTS = {32: 127, 64: 1023}

Function = Callable[[mpf], mpf]


def literal(value: int, width: int) -> str:
    words = [f"{(value >> shift) & 0xFFFFFFFF:#010x}u" for shift in range(0, width, 32)]
    return words[0] if width == 32 else f"U{width}({', '.join(words)})"


def number(name: str, value: mpf, width: int) -> str:
    fraction, exponent = mp.frexp(value)
    significand = literal(int(mp.nint(mp.ldexp(fraction, width))), width)
    return (
        f"fn {name}_{width}() -> Number{width} {{\n"
        f"    return Number{width}(ORDINARY, false, {exponent - 1}, {significand});\n}}\n"
    )


def polynomial(name: str, function: Function, low: float, high: float, width: int) -> str:
    """The shortest Chebyshev fit that is good enough, by Horner's rule in fixed point."""
    # Off centre, so that no node falls on a removable singularity at 0.
    interval = [mpf(low), mpf(high) * 1.0001]
    fits = (chebyshev_fit(function, *interval, count) for count in itertools.count(2))
    coefficients, error = next(fit for fit in fits if fit[1] < mp.ldexp(1, -PLACES[width]))
    partial_sums = (
        evaluate(coefficients[: count + 1], x)
        for count in range(len(coefficients))
        for x in mp.linspace(*interval, 20)
    )
    exponent = mp.frexp(max(map(abs, partial_sums)) * 1.001)[1]
    first, *others = (
        literal(int(mp.nint(mp.ldexp(it, width - 1 - exponent))), width) for it in coefficients
    )
    return (
        f"// Within 2^{float(mp.log(error, 2)):.1f} from {low:g} to {high:g}.\n"
        f"fn {name}_{width}(x: Number{width}) -> Number{width} {{\n"
        f"    let size = fixed_point_{width}(x);\n"
        f"    var total = {first};\n"
        + "".join(f"    total = horner_{width}(total, size, x.negative, {c});\n" for c in others)
        + f"    return from_fixed_point_{width}(total, {exponent});\n}}\n"
    )


def two_over_pi(width: int) -> str:
    """As selections: software drivers take seconds to compile an indexed table."""
    size = 2 * width
    count = (LARGEST_EXPONENTS[width] + width - 1) // size + 3
    with mp.workprec(2 * size * count):
        digits = int(mp.ldexp(2 / mp.pi, size * (count - 1)))
    groups = (literal(digits >> size * (count - 1 - index), size) for index in range(1, count))
    return (
        f"// The binary digits of 2/π in groups of {size}. The point follows group 0.\n"
        f"fn digits_of_two_over_pi_{width}(group: u32) -> U{size} {{\n"
        f"    var digits = U{size}();\n"
        + "".join(
            f"    digits = select(digits, {group}, group == {index}u);\n"
            for index, group in enumerate(groups, 1)
        )
        + "    return digits;\n}\n"
    )


def of_root(function: Function) -> Function:
    """An even function, in terms of the square of its argument."""
    return lambda square: function(mp.sqrt(square)) if square else function(mpf("1e-30"))


def definitions() -> Iterator[str]:
    root = mp.findroot(mp.digamma, 1.46)

    def stirling(x: mpf) -> mpf:
        return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2

    for width in 32, 64, 128:
        yield number("log2_of_e", 1 / mp.log(2), width)
    for width in 32, 64:
        yield number("log10_of_e", 1 / mp.log(10), width)
        yield number("pi", +mp.pi, width)
        yield number("two_over_pi", 2 / mp.pi, width)
        yield number("stirling_offset", (mp.log(2 * mp.pi) - 1) / 2, width)
        yield number("digamma_root_offset", 1.5 - root, 2 * width)
        for name, function, low, high in [
            ("exp2m1_ratio", lambda f: mp.expm1(f * mp.log(2)) / f if f else mp.log(2), -0.5, 0.5),
            ("sine_ratio", of_root(lambda f: mp.sinpi(f / 2) / f), 0, 0.25),
            ("cosine", of_root(lambda f: mp.cospi(f / 2)), 0, 0.25),
            ("atanh_tail", of_root(lambda s: (2 * mp.atanh(s / 2) - s) / s**3), 0, 0.25),
            ("gammaln_ratio", lambda z: mp.loggamma(2 + z) / z, -0.5, 0.5),
            ("gammaln_tail", of_root(lambda r: stirling(1 / r) / r), 0, 1 / 64),
            ("digamma_ratio", lambda z: mp.digamma(1.5 + z) / (1.5 + z - root), -0.5, 0.5),
            (
                "digamma_tail",
                of_root(lambda r: (-mp.log(r) - mp.digamma(1 / r) - r / 2) / r**2),
                0,
                1 / 64,
            ),
        ]:
            yield polynomial(name, function, low, high, width)
    yield polynomial("log2_ratio", of_root(lambda s: 2 * mp.atanh(s) / mp.log(2) / s), 0, 0.03, 128)
    yield from map(two_over_pi, LARGEST_EXPONENTS)


def text() -> str:
    with mp.workprec(400):
        return "\n".join(["// Written by scripts/gpu_constants.py; do not edit.\n", *definitions()])


if __name__ == "__main__":
    OUTPUT.write_text(text(), encoding="utf-8")
