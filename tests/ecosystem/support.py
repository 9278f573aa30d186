"""Operands that every library can hold."""

import numpy as np
import pytest
from ops_table import OPS

every_op = pytest.mark.parametrize("op", OPS.values(), ids=str)


def every_op_with(*dtypes):
    """Each op with each of these dtypes that it takes."""
    cases = [(op, np.dtype(it)) for op in OPS.values() for it in dtypes]
    taken = [(op, it) for op, it in cases if it.kind != "c" or it in op.dtypes]
    return pytest.mark.parametrize(("op", "dtype"), taken, ids=str)


def columns(op, dtype=np.float64):
    """One array for each operand, with zeros that meet every guard."""
    rows = [[0, 0, 3, 5, 7, 2], [0, 4, 0, 3, 9, 1], [11, 12, 13, 14, 15, 16]]
    return [np.array(row, dtype) for row in rows[: op.arity]]
