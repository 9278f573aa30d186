"""``python -m nonan``."""

import re
import subprocess
import sys

import pytest
from nonan import _nonan
from processes import run_python


def demo(*arguments, absent=(), **environment):
    code = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({absent!r}))
sys.argv[1:] = {arguments!r}
runpy.run_module('nonan', run_name='__main__')
"""
    return run_python(code, **environment)


def test_the_demo_shows_results_timings_and_settings():
    output = demo(absent=("torch", "jax"), NONAN_SIMD="baseline", NONAN_NUM_THREADS="3")
    assert f"SIMD level: {_nonan.simd_levels()[0]}\nthreads: 3\n" in output
    assert re.search(r"div_no_nan\(1, 0\) +0\.0 +inf", output)
    assert re.search(r"complex_div\(49, 49\) +\(1\+0j\) +\(0\.9999", output)
    assert "3.0, where np.average gives nan" in output
    assert "[[0.5, 0.5, 0.0], [0.0, 0.0, 0.0]]" in output
    assert "[0.0, 0.0, 0.25], where the plain chain rule gives [nan, nan, 0.25]" in output
    assert len(re.findall(r"\d ms +[\d.]+x the speed", output)) == 2


@pytest.mark.parametrize(("framework", "name"), [("torch", "PyTorch"), ("jax", "JAX")])
def test_the_demo_shows_protect(framework, name):
    pytest.importorskip(framework)
    output = demo("--framework", framework)
    assert f"by nonan.{framework}.protect" in output
    assert f"[0.0, 0.0, 0.25], where {name} alone gives [nan, nan, 0.25]" in output


def test_help_runs_no_demo():
    command = [sys.executable, "-m", "nonan", "--help"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.startswith("usage: python -m nonan")
    assert "SIMD" not in output
