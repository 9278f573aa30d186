"""The logarithm and the argument before they are rounded, on which other functions build."""

import nonan
import numpy as np
import pytest
from gpu.support import THOROUGH, on_gpu
from mpmath import mp

from scripts import gpu_series

#: Each function's WGSL, its value, and the exponents of the last operand to try.
UNROUNDED = {
    "log": ("log_{w}(y)", lambda x, y: mp.log(abs(y)), [-900, -2, -1, -1, 0, 0, 1, 5]),
    "log1p": ("log1p_{w}(y)", lambda x, y: mp.log1p(y), [-70, -9, -3, -2, -2, -1, 0, 40]),
    "argument": (
        "argument_{w}(Complex{w}(Number{w}(ORDINARY, false, 0, x | top_bit_{w}()), y))",
        lambda x, y: mp.atan2(y, x),
        [-40, -3, -2, -1, -1, 0, 1, 2],
    ),
}


def test_the_script_gives_the_committed_polynomials():
    assert gpu_series.text() == gpu_series.OUTPUT.read_text(encoding="utf-8")


@pytest.mark.parametrize("width", [32, 64])
@pytest.mark.parametrize("name", UNROUNDED)
def test_full_width_operands_meet_the_stated_bound(name, width, gpu, replace_definitions):
    """`xlogy` is made to return the significand. Bits of `x` pick the exponent and sign of `y`."""
    call, exact, exponents = UNROUNDED[name]
    signed = str(name == "log1p").lower()
    function = f"""fn xlogy_float{width}(x: U{width}, bits: U{width}) -> U{width} {{
        let exponent = array({", ".join(map(str, exponents))})[(low_word_{width}(x) >> 8u) % 8u];
        let negative = {signed} & (exponent < -1) & (top_word_{width}(x) >= 0x80000000u);
        let y = Number{width}(ORDINARY, negative, exponent, bits | top_bit_{width}());
        return {call.format(w=width)}.significand;
    }}"""
    replace_definitions({f"xlogy_float{width}": function})
    size = 200_000 if THOROUGH else 3000
    operands = np.random.default_rng(0).integers(0, 2**width, (2, size), f"uint{width}")
    got = on_gpu(nonan.xlogy, *operands.view(f"float{width}")).view(operands.dtype)
    top, worst = 1 << (width - 1), 0
    with mp.workprec(150):
        for x, y, significand in zip(*operands.tolist(), got.tolist(), strict=True):
            exponent = exponents[(x >> 8) % 8]
            sign = -1 if name == "log1p" and exponent < -1 and x >= top else 1
            value = exact(mp.mpf(x | top) / top, sign * mp.ldexp(y | top, exponent) / top)
            ratio = significand / abs(value)
            worst = max(worst, abs(mp.ldexp(ratio, -int(mp.nint(mp.log(ratio, 2)))) - 1))
    assert worst < 2.0 ** (6 - width)
