"""The installed build runs on an x86-64 CPU without AVX, and gives the same bits there."""

import pickle
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
from nonan.testing import assert_same_bits
from nonan.testing._values import generate
from ops_table import OPS_AND_DTYPES

EMULATED = """
import pickle, sys, nonan
results = [ufunc(*arrays) for ufunc, arrays in pickle.load(sys.stdin.buffer)]
pickle.dump((nonan._nonan.simd_levels(), results), sys.stdout.buffer)
"""


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"),
    reason="needs qemu-user on x86-64",
)
def test_every_kernel_gives_this_cpus_bits_on_a_nehalem():
    rng = np.random.default_rng(9)
    calls = [(op.ufunc, generate("mixed", rng, d, 5003, op.arity)) for op, d in OPS_AND_DTYPES]
    # A host may have told NumPy's BLAS which CPU it has.
    emulator = ["qemu-x86_64", "-cpu", "Nehalem", "-U", "OPENBLAS_CORETYPE"]
    command = [*emulator, sys.executable, "-c", EMULATED]
    levels, results = pickle.loads(subprocess.check_output(command, input=pickle.dumps(calls)))
    assert levels == ["baseline"]
    for (ufunc, arrays), result in zip(calls, results, strict=True):
        assert_same_bits(result, ufunc(*arrays))
