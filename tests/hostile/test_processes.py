"""Fork, spawn, signals and exit."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import nonan
import numpy as np
import pytest
from hostile.support import linux_only, run_scenario
from nonan.testing import assert_same_bits


@linux_only
@pytest.mark.parametrize("before_the_fork", ["pass", "large_call()"])
def test_children_and_grandchildren_start_their_own_pools(before_the_fork):
    output = run_scenario(f"""
        def report():
            large_call()
            print(thread_count(), flush=True)

        {before_the_fork}
        in_child(lambda: (report(), in_child(report), report()))
        report()
    """)
    assert output == ["4"] * 4


@linux_only
def test_fork_while_other_threads_are_calling_and_growing_the_pool():
    output = run_scenario("""
        def keep_calling():
            while not done.is_set():
                nonan.xlogy(x, x, out=out)
                calls.append(1)

        done, calls = threading.Event(), []
        threads = [threading.Thread(target=keep_calling) for _ in range(2)]
        for thread in threads:
            thread.start()
        try:
            for count in range(2, 30):
                nonan.set_num_threads(count)
                in_child(large_call)
        finally:
            done.set()
        for thread in threads:
            thread.join()
        print(len(calls))
    """)
    assert int(output[0]) > 2


@pytest.mark.parametrize(
    "method", sorted({"spawn", "forkserver"} & set(multiprocessing.get_all_start_methods()))
)
def test_a_ufunc_is_sent_to_fresh_processes(method):
    x = np.arange(2.0**20)
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        results = list(pool.map(nonan.div_no_nan, [x, x], [4, 0]))
    assert_same_bits(results, [x / 4, x * 0])


def test_ctrl_c_is_raised_between_calls_and_the_pool_goes_on():
    output = run_scenario("""
        for _ in range(20):
            try:
                press_ctrl_c_after(0.005)
                while True:
                    nonan.xlogy(x, x, out=out)
            except KeyboardInterrupt:
                large_call()
                print("interrupted")
    """)
    assert output == ["interrupted"] * 20


def test_exit_while_daemon_threads_are_calling():
    output = run_scenario("""
        def keep_calling(x, out):
            while True:
                nonan.xlogy(x, x, out=out)
                started.set()

        started = threading.Event()
        for _ in range(3):
            threading.Thread(target=keep_calling, args=(x, x.copy()), daemon=True).start()
        print(started.wait())
    """)
    assert output == ["True"]


@linux_only
def test_ctrl_c_at_any_line_of_a_gradient_spoils_no_later_one():
    """It is raised at each call and return in turn, which is where Python looks for signals."""
    output = run_scenario("""
        import itertools, sys

        slope, point = nonan.grad(lambda x: nonan.weighted_mean(x * x)), np.ones(4)
        slope(point)
        for moment in itertools.count():
            events = itertools.count()

            def interrupt(frame, event, argument):
                if event != "c_call" and next(events) == moment:
                    raise KeyboardInterrupt

            try:
                sys.setprofile(interrupt)
                slope(point)
                sys.setprofile(None)
                break
            except KeyboardInterrupt:
                sys.setprofile(None)
            assert slope(point).tolist() == [0.5] * 4
        print(moment)
    """)
    assert int(output[0]) > 50
