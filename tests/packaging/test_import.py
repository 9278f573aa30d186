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


@pytest.mark.parametrize(
    ("library", "use", "expected"),
    [
        ("pandas", "div_no_nan(it.Series({'a': 1}), it.Series({'a': 2, 'b': 0}))", "[0.5, nan]"),
        ("pandas", "div_or(it.Series([1, 1], dtype='Float64'), [2, 0], it.NA)", "[0.5, <NA>]"),
        ("polars", "div_no_nan(it.Series([1.0, None]), it.Series([False, False]))", "[0.0, None]"),
    ],
)
def test_a_ufunc_keeps_gaps_when_it_is_the_first_use(library, use, expected):
    pytest.importorskip(library)
    assert run_python(f"import nonan, {library} as it; print(nonan.{use}.to_list())") == expected


def test_a_new_worker_finds_every_op():
    ops = [OPS[it.__name__] for it in (nonan.weighted_mean, nonan.stop_gradient)]
    printed = run_python(f"import pickle; print(*pickle.loads({pickle.dumps(ops)!r}))")
    assert printed.split() == ["weighted_mean", "stop_gradient"]
