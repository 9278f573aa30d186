"""Operands that every library can hold."""

import numpy as np
import pytest
from ops_table import OPS

every_op = pytest.mark.parametrize("op", OPS.values(), ids=str)


def columns(op, dtype=np.float64):
    """One array for each operand, with zeros that meet every guard."""
    rows = [[0, 0, 3, 5, 7, 2], [0, 4, 0, 3, 9, 1], [11, 12, 13, 14, 15, 16]]
    return [np.array(row, dtype) for row in rows[: op.arity]]
