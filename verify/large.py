"""Arrays of more than 2^31 elements. This takes about 9 GiB of memory."""

import nonan
import numpy as np

from verify.findings import Finding

# An odd period, so that an index that wraps at a power of two finds another value.
PERIOD = 1021
ROWS = 2**31 // PERIOD + 1000


def beyond_32_bits() -> Finding:
    values = np.arange(PERIOD, dtype=np.float16)
    x = np.tile(values, ROWS)
    checked = wrong = 0

    def compare(result: np.ndarray, row: np.ndarray) -> None:
        nonlocal checked, wrong
        rows = result.view(np.uint16).reshape(ROWS, PERIOD)
        for start in range(0, ROWS, 4096):
            wrong += np.count_nonzero(rows[start : start + 4096] != row.view(np.uint16))
        checked += result.size

    out = nonan.div_no_nan(x, 4)
    compare(out, values / 4)
    compare(nonan.mul_no_nan(x[::-1], 2, out=out), values[::-1] * 2)
    compare(nonan.xdivy(x, x, out=out), np.sign(values))
    del out
    compare(nonan.fuse(lambda x: x * 2 + 1)(x), values * 2 + 1)
    # The values are whole numbers, so these sums are exact.
    total = nonan.fuse(lambda x: x.sum(dtype=np.float64))
    columns = nonan.fuse(lambda x: x.sum(axis=0, dtype=np.float64))
    exact = np.arange(PERIOD) * ROWS
    wrong += (total(x) != exact.sum()) + np.count_nonzero(columns(x.reshape(ROWS, -1)) != exact)
    checked += 1 + PERIOD
    compare(nonan.div_no_nan(x, -2, out=x), values / -2)
    return Finding(checked, wrong)
