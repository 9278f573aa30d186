"""`import nonan` leaves all but the ufuncs to their first use, whatever that is."""

import pickle

import nonan
import pytest
from nonan._ir.ops import OPS
from processes import run_python


@pytest.mark.parametrize(
    "use",
    [
        "nonan.fuse(lambda x: x @ x)(x) / 5",
        "nonan.fuse(lambda x: np.linalg.norm(x))(x)",
        "nonan.grad(lambda x: np.sqrt((x * x).sum()))(x) @ x",
        "nonan.fuse(lambda x: nonan.norm(nonan.stop_gradient(x)))(x)",
        "nonan.norm(x)",
        "nonan.constant(x) @ x / 5",
    ],
)
def test_the_first_use_loads_them(use):
    printed = run_python(f"""
        import sys, numpy as np, nonan
        assert not {{"nonan._stats", "nonan._autodiff", "nonan._ir"}} & set(sys.modules)
        assert set(nonan.__all__) <= set(dir(nonan))
        x = np.array([3.0, 4.0])
        print({use})
    """)
    assert float(printed) == pytest.approx(5)


def test_a_new_worker_finds_every_op():
    ops = [OPS[it.__name__] for it in (nonan.weighted_mean, nonan.stop_gradient)]
    printed = run_python(f"import pickle; print(*pickle.loads({pickle.dumps(ops)!r}))")
    assert printed.split() == ["weighted_mean", "stop_gradient"]
