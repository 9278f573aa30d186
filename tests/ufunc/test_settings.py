"""The thread count and the SIMD level."""

import os
import sys

import nonan
import numpy as np
import pytest
from nonan import _nonan
from processes import run_python, start_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs affinity and /proc")


def test_thread_count_round_trips():
    nonan.set_num_threads(np.int64(3))
    assert nonan.get_num_threads() == 3


@pytest.mark.parametrize("count", [0, -1, 1025, 10**30])
def test_a_bad_thread_count_changes_nothing(count):
    nonan.set_num_threads(2)
    with pytest.raises(ValueError, match=f"from 1 to 1024, not {count}"):
        nonan.set_num_threads(count)
    with pytest.raises(TypeError, match="integer"):
        nonan.set_num_threads(1.5)
    assert nonan.get_num_threads() == 2


@pytest.mark.parametrize("level", _nonan.simd_levels())
def test_the_environment_sets_both(level):
    code = "import nonan; print(nonan.get_num_threads(), nonan._nonan.get_simd_level())"
    assert run_python(code, NONAN_NUM_THREADS="7", NONAN_SIMD=level) == f"7 {level}"


def test_the_default_level_is_the_highest():
    code = "import nonan; print(nonan._nonan.get_simd_level())"
    assert run_python(code, NONAN_SIMD="") == _nonan.simd_levels()[-1]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NONAN_SIMD", "mmx"),
        *(("NONAN_NUM_THREADS", v) for v in ("0", "-2", "two", "1e9", "9" * 30)),
    ],
)
def test_a_bad_variable_is_named(name, value):
    process = start_python("import nonan", **{name: value})
    assert f'ValueError: {name}="{value}"' in process.stderr


@linux_only
def test_the_default_thread_count_respects_affinity():
    output = run_python(f"""
        import os, nonan
        os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
        print(nonan.get_num_threads())
    """)
    assert output == "1"


@linux_only
def test_only_large_calls_start_threads_and_a_forked_child_starts_its_own():
    output = run_python(
        """
        import os, numpy as np, nonan

        def threads_started_by_call(size):
            before = len(os.listdir("/proc/self/task"))
            assert (nonan.div_no_nan(np.ones(size), 4) == 0.25).all()
            print(len(os.listdir("/proc/self/task")) - before, flush=True)

        for size in 1000, 2**22, 2**22:
            threads_started_by_call(size)
        if os.fork() == 0:
            threads_started_by_call(2**22)
        else:
            assert os.wait()[1] == 0
        """,
        NONAN_NUM_THREADS="3",
    )
    assert output.split() == ["0", "2", "0", "2"]
