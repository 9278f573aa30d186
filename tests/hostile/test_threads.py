"""Many Python threads, small stacks, and threads that cannot be created."""

from concurrent.futures import ThreadPoolExecutor

import nonan
import numpy as np
from hostile.support import linux_only, run_scenario
from nonan.testing import assert_same_bits
from nonan.testing._values import generate
from ops_table import OPS


def test_many_callers_while_the_thread_count_changes():
    def case(op):
        arrays = generate("ordinary", np.random.default_rng(2), op.dtypes[0], 300_000, op.arity)
        return op, arrays, op.ufunc(*arrays)

    def check(turn):
        op, arrays, expected = cases[turn % len(cases)]
        nonan.set_num_threads(1 + turn * 7 % 13)
        assert_same_bits(op.ufunc(*arrays), expected)

    nonan.set_num_threads(1)
    cases = [case(op) for op in OPS.values()]
    with ThreadPoolExecutor(16) as callers:
        list(callers.map(check, range(200)))


def test_threads_race_to_the_first_call_with_each_pair_of_dtypes():
    output = run_scenario("""
        import itertools, ml_dtypes
        from concurrent.futures import ThreadPoolExecutor

        def call_all(_):
            start.wait()
            dtypes = [*"?bBhHefdFD", ml_dtypes.bfloat16]
            pairs = itertools.product([np.ones(600, dtype) for dtype in dtypes], repeat=2)
            return sum(bool((nonan.xdivy(*pair) == 1).all()) for pair in pairs)

        sys.setswitchinterval(1e-6)
        start = threading.Barrier(8)
        print(*ThreadPoolExecutor(8).map(call_all, range(8)))
    """)
    assert output == ["121"] * 8


def test_a_caller_with_a_small_stack():
    output = run_scenario("""
        def call():
            large_call()
            z = np.array([1e-310 + 3j, np.inf, 1e300j] * 50)
            print(nonan.complex_div(z, z)[0], nonan.xlog1py(z, z).size)

        threading.stack_size(128 << 10)
        threading.Thread(target=call).start()
    """)
    assert output == ["(1+0j)", "150"]


@linux_only
def test_the_caller_works_alone_when_no_thread_can_be_created():
    # No address space holds a stack of this size.
    code = "large_call(); large_call(); print(thread_count())"
    assert run_scenario(code, RUST_MIN_STACK=str(2**60)) == ["1"]
    assert run_scenario(code) == ["4"]
