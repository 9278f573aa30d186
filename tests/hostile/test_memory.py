"""Memory caps and leaks."""

import pytest
from hostile.support import linux_only, run_scenario

pytestmark = linux_only

CAP = """
        import resource

        def leave(room):
            mapped, _ = mapped_and_resident_bytes()
            resource.setrlimit(resource.RLIMIT_AS, (mapped + room, resource.RLIM_INFINITY))
"""


def test_a_result_that_does_not_fit_is_a_memory_error():
    output = run_scenario(f"""{CAP}
        large_call()
        leave(64 << 20)
        try:
            nonan.div_no_nan(x[:, None], x[:1000])
        except MemoryError:
            print("refused")
        large_call()
    """)
    assert output == ["refused"]


def test_no_thread_is_still_starting_when_the_first_call_returns():
    # One that was would abort under a cap set just then. On one core, most start late.
    grown = run_scenario("""
        def first_call():
            nonan.div_no_nan(x, 4, out=out)
            before, _ = mapped_and_resident_bytes()
            time.sleep(0.02)
            print(mapped_and_resident_bytes()[0] - before, flush=True)

        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        nonan.set_num_threads(16)
        for _ in range(20):
            in_child(first_call)
    """)
    assert max(map(int, grown)) < 8 << 20


@pytest.mark.parametrize(
    ("threads", "rooms"),
    [
        # Around the point where a thread gets its stack of 2 MiB and nothing more.
        (2, range(2 << 20, (2 << 20) + (160 << 10), 8 << 10)),
        (4, range(0, 7 << 20, 256 << 10)),
        (64, range(60 << 20, 300 << 20, 7 << 20)),
    ],
)
def test_no_cap_makes_a_starting_thread_abort(threads, rooms):
    output = run_scenario(f"""{CAP}
        def call_with(room):
            nonan.set_num_threads({threads})
            leave(room)
            nonan.div_no_nan(x, 4, out=out)
            time.sleep(0.02)
            leave(1 << 30)
            print(np.array_equal(out, quarters), flush=True)

        for room in {rooms}:
            in_child(lambda: call_with(room))
    """)
    assert output == ["True"] * len(rooms)


def test_a_cap_leaves_as_many_threads_as_fit():
    code = f"""{CAP}
        leave(300 << 20)
        nonan.div_no_nan(x, 4, out=out)
        print(thread_count())
    """
    assert 1 < int(run_scenario(code, NONAN_NUM_THREADS="64")[0]) <= 5


def test_memory_is_flat_over_a_million_calls():
    output = run_scenario("""
        import ml_dtypes

        small, mask, narrow = x[:20], np.ones(20, bool), np.ones(20, ml_dtypes.bfloat16)
        ties = np.full(2, 1e-310 + 3e-320j)

        def call(rounds):
            for i in range(rounds):
                nonan.div_no_nan(small, small)
                nonan.mul_no_nan(small, mask)
                nonan.div_or(1, 0, 2.5)
                nonan.xlogy(narrow, narrow)
                nonan.complex_div(ties, ties[::-1])
                if i % 10 == 0:
                    try:
                        nonan.xdivy(small, "text")
                    except TypeError:
                        pass
                if i % 50 == 0:
                    nonan.xlogy(x[:2**15], 2, out=out[:2**15])
            references = sum(map(sys.getrefcount, (small, type(small.dtype), nonan.xdivy)))
            return np.array([mapped_and_resident_bytes()[1], sys.getallocatedblocks(), references])

        before = call(10_000)
        print(*call(200_000) - before)
    """)
    resident_bytes, python_objects, references = map(int, output)
    assert resident_bytes < 1 << 20
    assert python_objects < 1000
    assert references == 0
