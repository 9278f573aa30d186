"""Tools for testing element-wise kernels, nonan's or your own, against `nonan.oracle`.

`operands` needs hypothesis, which comes with the ``testing`` extra.
"""

from nonan.testing._compare import assert_same_bits
from nonan.testing._strategy import operands

__all__ = ["assert_same_bits", "operands"]
