"""The memory of large results is used again, within a bound, and never shows what it held."""

import textwrap

import pytest
from hostile.support import linux_only, run_scenario

pytestmark = linux_only

HELPERS = """
from numpy._core.multiarray import get_handler_name
MIB = 1 << 20

def sevens(mib):
    return nonan.div_no_nan(np.broadcast_to(7.0, mib * MIB // 8), 1)

def address(array):
    return array.ctypes.data

def mapped_mib():
    return mapped_and_resident_bytes()[0] // MIB

large_call()
"""


def run(code, **environment):
    return run_scenario(HELPERS + textwrap.dedent(code), **environment)


def test_a_freed_result_is_used_again_and_a_live_one_is_not():
    run("""
        first = sevens(40)
        place, view = address(first), first[5:]
        del first
        assert address(sevens(40)) != place
        del view
        again = sevens(38)
        assert address(again) == place and (again == 7).all()
        assert again.flags.owndata and again.base is None and again.flags.writeable
        del again
        fused = nonan.fuse(lambda x: x + 1)(np.broadcast_to(1.0, 5 * MIB))
        assert address(fused) == place and (fused == 2).all()
        assert get_handler_name(nonan.xdivy(fused, 1, out=None)) == "nonan"
        assert get_handler_name(nonan.xdivy(fused, 1, None)) == "nonan"
        assert get_handler_name() == get_handler_name(np.ones(5 * MIB)) == "default_allocator"
    """)


def test_a_bfloat16_scalar_does_not_keep_a_call_from_it():
    run("""
        from ml_dtypes import bfloat16
        result = nonan.div_or(np.ones(20 * MIB, bfloat16), 0, bfloat16(2.5))
        assert get_handler_name(result) == "nonan" and (result == 2.5).all()
    """)


def test_no_result_shows_an_earlier_ones_values():
    run("""
        ones = np.broadcast_to(1.0, 5 * MIB)
        sevens(40)
        assert not (nonan.div_no_nan(ones, 1, out=None, where=np.zeros(1, bool)) == 7).any()
        short = sevens(36)
        short.resize(5 * MIB, refcheck=False)
        assert (short[: 36 * MIB // 8] == 7).all() and not short[36 * MIB // 8 :].any()
        short.resize(3, refcheck=False)
        assert short.tolist() == [7] * 3
    """)


@pytest.mark.parametrize(("setting", "bound"), [("", 512), ("100", 100), ("0", 0)])
def test_what_is_kept_is_bounded(setting, bound):
    (kept,) = run(
        """
        before = mapped_mib()
        results = [sevens(mib) for mib in range(34, 70, 2)]
        del results
        print(mapped_mib() - before)
        """,
        NONAN_REUSE_MIB=setting,
        # A worker that starts late would add its 64 MiB arena to the count.
        NONAN_NUM_THREADS="1",
    )
    # Each block has 2 MiB of address space for its alignment.
    assert bound * 0.5 - 8 < int(kept) < bound * 1.07 + 8


def test_no_block_is_cut_from_the_heap():
    """Whose pages are small, and slow to lend."""
    run("""
        freed, pinned = ([np.ones(10_000) for _ in range(count)] for count in (2000, 50))
        places = sorted(map(address, freed))
        del freed
        assert not places[10] < address(sevens(40)) < places[-10]
    """)


@pytest.mark.parametrize("split", ["page_out()", "fork_and_linger()"])
def test_a_block_regains_its_huge_pages(split):
    printed = run(f"""
        import ctypes
        def advise(place, advice):
            return ctypes.CDLL(None).madvise(
                ctypes.c_void_p(place), ctypes.c_size_t(40 * MIB), advice
            )
        def huge_mib():
            lines = open("/proc/self/smaps_rollup")
            return int(next(it for it in lines if "AnonHugePages" in it).split()[1]) >> 10
        def page_out():
            assert advise(place, 21) == 0
        def fork_and_linger():
            if not os.fork():
                time.sleep(1)
                os._exit(0)
        first = sevens(40)
        place = address(first)
        print(advise(place, 25))  # MADV_COLLAPSE
        del first
        before = huge_mib()
        {split}
        again = sevens(40)
        assert address(again) == place and (again == 7).all()
        del again
        print(before - huge_mib())
    """)
    if printed[0] != "0":
        pytest.skip("this system cannot join pages")
    assert int(printed[1]) < 20


def test_the_system_may_take_back_what_is_kept():
    (lazily_freed,) = run("""
        sevens(200)
        print(next(it for it in open("/proc/self/smaps_rollup") if "LazyFree" in it).split()[1])
    """)
    assert int(lazily_freed) > 190 << 10


@pytest.mark.parametrize(
    "call",
    [
        "sevens(100)",
        "sevens(12)",
        "nonan.div_no_nan(np.broadcast_to(7.0, 12 * MIB), 1, subok=True)",
        "nonan.div_no_nan(np.broadcast_to(7.0, 12 * MIB), [1], out=None)",
        "nonan.fuse(lambda x: x + 0)(np.broadcast_to(7.0, 12 * MIB))",
    ],
)
def test_it_is_given_up_before_a_memory_error(call):
    run(f"""
        import resource
        sevens(300)
        resource.setrlimit(resource.RLIMIT_AS, ((mapped_mib() + 4) * MIB, -1))
        held = [{call} for _ in range(2)]
        assert held[1][-1] == 7
        del held
        # Under a limit nothing is kept.
        np.ones(280 * MIB, "int8")
        try:
            sevens(400)
        except MemoryError:
            pass
        else:
            raise AssertionError
    """)


LARGE = "np.broadcast_to(7.0, 12 * MIB)"


@pytest.mark.parametrize(
    ("prepared", "call"),
    [
        ("np.full(3500, 7.0)", "nonan.div_no_nan.outer(it, it / 7)"),
        ("[7.0] * 3500", "nonan.div_no_nan.outer(it, np.ones(3500), where=True)"),
        (f"np.stack([{LARGE}, np.ones(12 * MIB)])", "nonan.div_no_nan.reduce(it)"),
        (f"{LARGE}[None]", "nonan.div_no_nan.reduce(it, 0, float)"),
        (f"{LARGE}[None]", "nonan.div_no_nan.accumulate(it, axis=0)"),
        (f"{LARGE}[None]", "nonan.div_no_nan.reduceat(it, [0])"),
        ("[1.0] * 12 * MIB, np.full(12 * MIB, 7.0)", "nonan.xdivy.at(it[1], ..., it[0]) or it[1]"),
        ("[1.0] * 12 * MIB, np.full(12 * MIB, 7.0)", "nonan.xdivy(it[1], it[0], out=it[1])"),
        (LARGE, "nonan.xdivy(it, (1,), None)"),
        (f"{LARGE}.view(np.recarray)", "nonan.xdivy(it, 1)"),
        ("np.empty((0, 12 * MIB))", "nonan.div_no_nan.reduce(it, initial=7)"),
        (LARGE, "nonan.constant(it)"),
        (
            "np.full((4096, 3072), 7.0).T",
            "nonan.fuse(lambda x: x.reshape(-1).max())(it)",
        ),
        ("[1.0] * 12 * MIB", "nonan.grad(lambda x: (7 * x).sum())(it)"),
        (f"np.array({LARGE})", "nonan.weighted_mean([it], 1.0)"),
        ("[7.0] * 12 * MIB", "nonan.fuse(lambda x: x.max())(it)"),
        (f"np.ma.array({LARGE}, mask=False)", "nonan.weighted_mean(it[None], 1.0, axis=0)"),
        (f"np.ma.array({LARGE})", "nonan.fuse(lambda x: x + 0)(it)"),
    ],
)
@pytest.mark.sweep(9)
def test_it_is_given_up_for_what_others_allocate_in_a_call(prepared, call):
    run(f"""
        import resource
        it = {prepared}
        sevens(400)
        resource.setrlimit(resource.RLIMIT_AS, ((mapped_mib() + 4) * MIB, -1))
        assert np.ravel({call})[-1] == 7
    """)


@pytest.mark.parametrize("name", ["weighted_mean", "fuse", "grad"])
def test_it_is_given_up_for_a_part_that_loads_at_its_first_use(name):
    run(f"""
        import resource
        sevens(400)
        before = mapped_mib()
        resource.setrlimit(resource.RLIMIT_AS, (before * MIB, -1))
        nonan.{name}
        assert mapped_mib() < before - 300
    """)


@pytest.mark.slow
def test_it_is_given_up_for_the_copy_of_a_tensor():
    pytest.importorskip("torch")
    run("""
        import resource, torch, nonan.torch
        torch.set_num_threads(1)
        it = torch.full((6 * MIB,), 7j).conj()
        assert nonan.torch.xdivy(it[:9], 1)[-1] == -7j
        sevens(400)
        resource.setrlimit(resource.RLIMIT_AS, ((mapped_mib() + 4) * MIB, -1))
        assert nonan.torch.xdivy(it, 1)[-1] == -7j
    """)


def test_it_stays_through_such_calls_if_there_is_no_limit():
    run("""
        place = address(sevens(40))
        before = mapped_mib()
        nonan.xdivy.outer([1], [2]), nonan.xdivy([1], 2), nonan.constant([1])
        assert mapped_mib() >= before and address(sevens(40)) == place
    """)


def test_a_call_that_needs_the_room_has_its_effects_once():
    printed = run("""
        import resource
        values = np.ones(24 * MIB, "float32")
        sevens(300)
        resource.setrlimit(resource.RLIMIT_AS, ((mapped_mib() + 4) * MIB, -1))
        with np.errstate(over="call", call=lambda error, _: print(error)):
            print(nonan.xdivy(values, 1e300).any())
    """)
    assert printed == ["overflow", "False"]


def test_it_is_given_up_before_anyone_elses_memory_error_is_passed_on():
    printed = run("""
        class Duck:
            def __array_ufunc__(self, *args):
                print("called")
                raise MemoryError
        for call in lambda: nonan.xdivy(Duck(), 1), lambda: nonan.xdivy.reduce(Duck()):
            sevens(200)
            before = mapped_mib()
            try:
                call()
            except MemoryError:
                print(before - mapped_mib() >= 200)
    """)
    assert printed == ["called", "True"] * 2


def test_threads_and_forks():
    run("""
        from concurrent.futures import ThreadPoolExecutor
        def check(value):
            result = nonan.mul_no_nan(np.broadcast_to(1.0, 4 * MIB + value), value)
            time.sleep(0.001)
            assert (result == value).all()
        with ThreadPoolExecutor(4) as callers:
            checks = callers.map(check, range(60))
            for value in range(3):
                in_child(lambda: [check(value), check(value + 1)])
            list(checks)
    """)


def test_a_users_own_handler_is_left_alone():
    printed = run("""
        import ctypes
        from numpy._core._multiarray_umath import _ARRAY_API
        api = ctypes.pythonapi
        api.PyCapsule_GetPointer.restype = ctypes.c_void_p
        api.PyCapsule_New.restype = ctypes.py_object
        def pointer(capsule, name):
            return api.PyCapsule_GetPointer(ctypes.py_object(capsule), name)
        table = (ctypes.c_void_p * 306).from_address(pointer(_ARRAY_API, None))
        default = ctypes.PYFUNCTYPE(ctypes.py_object)(table[305])()
        # NumPy's own functions, under another name.
        fields = ctypes.string_at(pointer(default, b"mem_handler"), 168)
        handler = ctypes.create_string_buffer(fields)
        handler[:5], name = b"mine\\0", ctypes.c_char_p(b"mem_handler")
        print(get_handler_name(sevens(40)))
        set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(table[304])
        set_handler(api.PyCapsule_New(handler, name, None))
        print(get_handler_name(sevens(40)), flush=True)
        os._exit(0)
    """)
    assert printed == ["nonan", "mine"]
