"""What the GPU tests share. Each new shader takes a software driver up to two seconds."""

import numpy as np
from hypothesis import settings
from nonan._ir.ops import TABLE
from nonan._ir.program import ProgramBuilder
from nonan._ir.promotion import Loop, resolve
from nonan.gpu import Array, asarray
from nonan.testing._values import FAMILIES, generate
from ops_table import FLOATING, INTEGER

ALL_DTYPES = (np.dtype(bool), *INTEGER, *FLOATING)
ONE_OF_EACH_SIZE = tuple(map(np.dtype, ["uint8", "float16", "int32", "float64", "complex128"]))

#: Whether the hypothesis profile asks for a long run.
THOROUGH = settings().max_examples > 500


def on_gpu(function, *arrays):
    result = function(*map(asarray, arrays))
    assert isinstance(result, Array)
    return result.numpy()


def hard_values(dtype, per_family, count=2, seed=0):
    """`count` arrays with values of every family, of an odd length."""
    rng = np.random.default_rng(seed)
    families = [generate(family, rng, dtype, per_family, count) for family in FAMILIES]
    length = (per_family * len(FAMILIES) - 1) | 1
    return [np.concatenate(parts)[:length] for parts in zip(*families, strict=True)]


def counting(shape, dtype):
    """Small whole numbers that differ from their neighbours along every axis."""
    values = np.random.default_rng(0).integers(1, 100, shape)
    return np.asarray(values * (1 + 2j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


class Builder(ProgramBuilder):
    def call(self, op, *args):
        op = TABLE.get(op, op)
        dtypes = [self._steps[arg].dtype for arg in args]
        return self.apply(op, resolve(op, dtypes) if op.ufunc else Loop(dtypes, dtypes[0]), args)
