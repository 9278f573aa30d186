"""Inputs that other libraries get wrong, and the corners of the contract, with the right values."""

import numpy as np
from ops_table import BFLOAT16

inf, nan = np.inf, np.nan
M = float(np.finfo(np.float64).max)
E32, E64 = 2.0**-23, 2.0**-52
f2, f4, f8, c8, c16 = map(np.dtype, ["f2", "f4", "f8", "c8", "c16"])

# (function, dtype, operands, result). Where the function is faithful the result is representable.
HARD_CASES = [
    ("div_no_nan", c16, (1e-160, 1e-160), 1),
    ("div_no_nan", f8, (inf, -0.0), 0),
    ("div_no_nan", f8, (inf, inf), nan),
    ("div_no_nan", f2, (2.0**-24, 2), 0),
    ("div_no_nan", c8, (complex(nan, inf), complex(-0.0, -0.0)), 0),
    ("div_or", f4, (1, -0.0, -0.0), -0.0),
    ("div_or", c16, (1, 0, complex(nan, 2)), complex(nan, 2)),
    ("reciprocal_no_nan", f8, (5e-324,), inf),
    ("reciprocal_no_nan", f4, (-0.0,), 0),
    ("reciprocal_no_nan", c16, (2j,), complex(0, -0.5)),
    ("xdivy", f4, (1e-40, 1e-40), 1),
    ("xdivy", BFLOAT16, (1e-40, 1e-40), 1),
    ("xdivy", f8, (-0.0, 1), 0),
    ("xdivy", f8, (1, 0), inf),
    ("xdivy", f4, (0, nan), 0),
    ("mul_no_nan", f4, (-inf, 1e-45), -inf),
    ("mul_no_nan", f4, (nan, 0), 0),
    ("mul_no_nan", f8, (0, inf), nan),
    ("mul_no_nan", f8, (-0.0, 1), -0.0),
    ("mul_no_nan", c16, (complex(inf, -0.0), 1), complex(inf, -0.0)),
    ("mul_no_nan", c8, (complex(2, -0.0), inf), complex(inf, -0.0)),
    ("mul_no_nan", c16, (2, complex(inf, 1)), complex(inf, 2)),
    ("mul_no_nan", c8, (complex(inf, -5), complex(1, inf)), complex(nan, inf)),
    ("mul_no_nan", c16, (complex(inf, nan), 1 + 1j), complex(inf, inf)),
    ("mul_no_nan", c16, (complex(M, M), 1 + 1j), complex(0, inf)),
    # The real part is a tie, (1 + ε)·1.5, less a tiny second term.
    ("mul_no_nan", c8, (complex(1 + E32, 2**-70), complex(1.5, 2**-70)), 1.5 + E32 + 2.5j * 2**-70),
    (
        "mul_no_nan",
        c16,
        (complex(1 + E64, 2**-600), 1.5 + 2**-600 * 1j),
        1.5 + E64 + 2.5j * 2**-600,
    ),
    ("complex_div", c16, (49, 49), 1),
    ("complex_div", c16, (1 + 3j, 1 + 3j), 1),
    ("complex_div", c16, (1e-310, 1e-310), 1),
    ("complex_div", c16, (complex(M, M), complex(M, M)), 1),
    ("complex_div", c16, (1 + 1j, complex(inf, inf)), 0),
    ("complex_div", c16, (complex(inf, 1), 2), complex(inf, 0.5)),
    ("complex_div", c16, (1, 0), complex(inf, nan)),
    ("complex_div", c8, (complex(nan, inf), 1 + 1j), complex(inf, inf)),
    ("complex_div", c8, (complex(inf, 1), complex(inf, 1)), complex(nan, nan)),
    # True ties, which go to the even neighbour.
    ("complex_div", c8, (complex(1.5, E32 / 2), 1 + 1j), 0.75 - 0.75j),
    ("complex_div", c16, (complex(1.5 + E64, E64 / 2), 1 + 1j), complex(0.75 + E64, -0.75)),
    ("complex_div", c16, (complex(3 * 5e-324, 0), 1 + 1j), complex(1e-323, -1e-323)),
    # Rounded to 53 bits, the real part would be a tie between two subnormals.
    ("mul_no_nan", c16, (complex(5e-324, -5e-324), 0.5 + 2**-80 * 1j), complex(5e-324, -0.0)),
    ("complex_div", c16, (complex(5e-324, 5e-324), 2 + 2**-80 * 1j), complex(5e-324, 0)),
    ("complex_div_smith", c16, (complex(M, M), complex(M, M)), complex(nan, 0)),
    ("complex_div_smith", c8, (1 - 1j, complex(-0.0, 0)), complex(-inf, inf)),
    ("xlogy", f8, (0, nan), 0),
    ("xlogy", f8, (1, 0), -inf),
    ("xlogy", f4, (1, -1), nan),
    ("xlogy", f4, (-2, 1), -0.0),
    ("xlogy", f2, (inf, 1), nan),
    ("xlogy", c16, (0, complex(nan, inf)), 0),
    ("xlogy", c8, (1, 0), complex(-inf, 0)),
    ("xlogy", c16, (2, complex(1, -0.0)), complex(0, -0.0)),
    ("xlogy", c8, (-2, 1), complex(-0.0, -0.0)),
    ("xlogy", c16, (1, complex(0, -0.0)), complex(-inf, -0.0)),
    ("xlog1py", c8, (1, complex(-1, 0)), complex(-inf, 0)),
    # Beside an infinity, all depends on whether a part of the logarithm rounds to zero.
    ("xlog1py", c16, (complex(0, inf), complex(1 - E64 / 2, -5e-324)), complex(inf, inf)),
    ("xlog1py", c8, (complex(0, inf), complex(1 - E32 / 2, -1e-45)), complex(inf, inf)),
    ("xlog1py", c16, (complex(0, inf), complex(1, -5e-324)), complex(0, inf)),
    ("xlog1py", c16, (inf, 1.1j * 2**-537), complex(inf, inf)),
    ("xlog1py", c8, (inf, 1.5j * 2**-75), complex(inf, inf)),
    ("xlogy", c16, (inf, 1 + 1.1j * 2**-537), complex(inf, inf)),
    ("xlogy", c16, (inf, 1 + 0.9j * 2**-537), complex(nan, inf)),
    ("complex_from_parts", f4, (-0.0, inf), complex(-0.0, inf)),
    ("complex_from_parts", f8, (nan, -0.0), complex(nan, -0.0)),
    ("xlog1py", f8, (-0.0, -1), 0),
    ("xlog1py", f4, (2, -1), -inf),
    ("xlog1py", f8, (2, -0.0), -0.0),
    ("complex_abs", c8, (3 + 4j,), 5),
    ("complex_abs", c16, (complex(nan, -inf),), inf),
    ("complex_abs", c16, (complex(3 * 5e-324, 4 * 5e-324),), 5 * 5e-324),
    ("complex_abs", c16, (complex(3 * 2.0**1021, 4 * 2.0**1021),), 5 * 2.0**1021),
]


def case_id(case):
    name, dtype, operands, _ = case
    return f"{name}-{dtype}-{operands}"
