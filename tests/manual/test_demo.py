"""``python -m nonan``."""

import re

from nonan import _nonan
from processes import run_python


def test_the_demo_shows_results_timings_and_settings():
    code = "import runpy; runpy.run_module('nonan', run_name='__main__')"
    output = run_python(code, NONAN_SIMD="baseline", NONAN_NUM_THREADS="3")
    assert f"SIMD level: {_nonan.simd_levels()[0]}\nthreads: 3\n" in output
    assert re.search(r"div_no_nan\(1, 0\) +0\.0 +inf", output)
    assert re.search(r"complex_div\(49, 49\) +\(1\+0j\) +\(0\.9999", output)
    assert "[[0.5, 0.5, 0.0], [0.0, 0.0, 0.0]]" in output
    assert "[0.0, 0.0, 0.25], where the plain chain rule gives [nan, nan, 0.25]" in output
    assert len(re.findall(r"\d ms +[\d.]+x the speed", output)) == 2
