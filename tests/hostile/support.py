"""Runs a scenario in a process of its own, which a crash or a hang cannot take the suite with."""

import sys
import textwrap

import pytest
from processes import run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, fork or glibc")

_PRELUDE = """
import _thread, os, signal, sys, threading, time
import numpy as np, nonan

x = np.arange(2.0**20)
quarters, out = x / 4, np.empty_like(x)

def large_call():
    assert np.array_equal(nonan.div_no_nan(x, 4), quarters)

def thread_count():
    return len(os.listdir("/proc/self/task"))

def mapped_and_resident_bytes():
    with open("/proc/self/statm") as sizes:
        return [int(pages) * os.sysconf("SC_PAGESIZE") for pages in sizes.read().split()[:2]]

def press_ctrl_c_after(seconds):
    # On Windows, `os.kill` would end the process.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _thread.start_new_thread(lambda: (time.sleep(seconds), signal.raise_signal(signal.SIGINT)), ())

def in_child(function):
    child = os.fork()
    if child == 0:
        signal.alarm(200)
        try:
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    assert status == 0, f"the child ended with status {status}"
"""


def run_scenario(code, **environment):
    """Returns the words printed. There are four threads, and none of OpenBLAS's."""
    threads = {"NONAN_NUM_THREADS": "4", "OPENBLAS_NUM_THREADS": "1"}
    return run_python(_PRELUDE + textwrap.dedent(code), **threads | environment).split()
