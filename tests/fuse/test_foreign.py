"""Ufuncs that have no row in the table: NumPy's own, and those of unknown origin."""

import nonan
import numpy as np
import pytest
import scipy.special
from fuse.support import hard_values
from hostile.support import linux_only, run_scenario
from nonan.testing import assert_same_bits
from processes import run_python, start_python


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "ufunc",
    [np.exp, np.tanh, np.floor_divide, np.arctan2, scipy.special.gammaln, np.modf, np.frexp],
)
@pytest.mark.sweep(2)
def test_other_ufuncs_run_their_own_loops(ufunc, dtype):
    nonan.set_num_threads(3)
    operands = hard_values(dtype, 100_001, ufunc.nin)
    with np.errstate(all="ignore"):
        expected = ufunc(*operands)
    got = nonan.fuse(ufunc)(*operands)
    for pair in zip(got, expected, strict=True) if ufunc.nout > 1 else [(got, expected)]:
        assert_same_bits(*pair)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1,), (32769,), (4, 1), (4, 257), (4, 32769), (700, 3)], ids=str)
def test_position_and_layout_never_select_a_shortcut(shape, dtype):
    """With a stride of 0, NumPy's loop takes a square root, which is NaN here."""
    x, half = np.full(shape, -np.inf, dtype), np.array(0.5, dtype)
    exponents = [np.full(it, half) for it in (shape, (*shape[:-1], 1), shape[-1:], (1,))]
    for exponent in *exponents, np.broadcast_to(half, shape):
        assert_same_bits(nonan.fuse(np.power)(x, exponent), -x)
    folded = nonan.fuse(lambda x: np.power(x, nonan.mul_no_nan(x, 0) + 0.5))
    assert_same_bits(folded(x), -x)


@pytest.mark.parametrize(
    "exponent", [2, -1, 0, 1, 0.5, 3, 2.0, np.float64(0.5), np.array(0.5)], ids=repr
)
def test_a_scalar_exponent_takes_numpys_shortcuts_everywhere(exponent):
    reals = np.resize([-np.inf, -0.0, 0.1, 3], 32769)
    for x in reals, np.array([0.1 + 0.3j, complex(np.inf, 1)]):
        for formula in (lambda x: x**exponent), (lambda x: np.power(x, exponent)):
            with np.errstate(all="ignore"):
                assert_same_bits(nonan.fuse(formula)(x), formula(x))


@pytest.mark.parametrize("value", [-np.inf, -0.0, 9.0, True])
@pytest.mark.parametrize("exponent", [2, 0, 0.5, np.float64(0.5)])
def test_the_power_of_a_numpy_scalar_is_not_that_of_an_array(value, exponent):
    def formula(x):
        return x[0] ** exponent, x[0] ** (abs(x[0] != 1) / 2), (-np.inf) ** ((x[0] != 1) / 2)

    x = np.array([value])
    assert_same_bits(nonan.fuse(formula)(x), formula(x))


@pytest.mark.parametrize("where", [0, 500_000, -1])
def test_an_exception_from_another_loop_is_raised_whichever_thread_meets_it(where):
    nonan.set_num_threads(4)
    exponents = np.ones(1_000_000, int)
    exponents[where] = -1
    for formula in (lambda n: 2**n), (lambda n: (2**n).sum()):
        with pytest.raises(ValueError, match="negative integer powers"):
            nonan.fuse(formula)(exponents)
    with pytest.raises(ValueError, match="negative integer powers"):
        nonan.fuse(lambda n: 2**n)(np.array([-1]))


def test_scipys_error_state_is_that_of_the_calling_thread():
    nonan.set_num_threads(4)
    formula = nonan.fuse(lambda x: scipy.special.gammaln(x).sum(-1).sum())
    for pole in np.linspace(0, 599_999, 12).astype(int):
        x = np.ones(600_000)
        x[pole] = 0
        assert formula(x.reshape(-1, 2)) == np.inf
        with scipy.special.errstate(all="raise"), pytest.raises(scipy.special.SpecialFunctionError):
            formula(x.reshape(-1, 2))


def test_scipy_does_not_report_what_another_step_met():
    formula = nonan.fuse(lambda x: scipy.special.expit(nonan.div_no_nan(1, x) + (x / x > 2)))
    with scipy.special.errstate(all="raise"):
        assert_same_bits(formula(np.zeros(1000)), np.full(1000, 0.5))


@linux_only
def test_numpys_own_loops_use_threads_and_others_do_not():
    printed = run_scenario("""
        import scipy.special
        before = thread_count()
        nonan.fuse(lambda x: (scipy.special.erf(x * 2).sum(-1) + 1).sum())(x.reshape(1, -1))
        print(thread_count() - before)
        nonan.fuse(np.tanh)(x)
        print(thread_count() - before)
    """)
    assert printed == ["0", "3"]


@pytest.mark.parametrize("cheap", [0, 100_000])
def test_ctrl_c_stops_a_slow_loop_within_a_few_elements(cheap):
    """The limit is in elements, as long as they take on this machine."""
    (elements,) = run_scenario(f"""
        import timeit
        from scipy.special import smirnov
        x = np.concatenate([np.ones({cheap}), np.full(1 << 20, 0.01)])
        each = min(timeit.repeat(lambda: smirnov(2000, 0.01), number=1, repeat=5))
        press_ctrl_c_after(0.2)
        start = time.process_time()
        try:
            nonan.fuse(lambda x: smirnov(2000, x))(x)
        except KeyboardInterrupt:
            print((time.process_time() - start - 0.3) / each)
    """)
    assert float(elements) < 1500


def test_numbas_ufuncs():
    pytest.importorskip("numba")
    run_python(
        """
        import numba, numpy as np, nonan
        from nonan.testing import assert_same_bits
        def hypot(x, y):
            return (x * x + y * y) ** 0.5
        x = np.random.default_rng(0).random((300, 1000))
        for options in {}, {"ftylist_or_function": ["f8(f8, f8)"], "target": "parallel"}:
            ufunc = numba.vectorize(**options)(hypot)
            formula = lambda x: (ufunc(x + 1, 2).max(-1), ufunc(x[0].astype("f4"), x))
            for pair in zip(nonan.fuse(formula)(x), formula(x)):
                assert_same_bits(*pair)
        """,
        NUMBA_THREADING_LAYER="workqueue",
        NONAN_NUM_THREADS="4",
    )


AT_EXIT = {
    "reduction": "nonan.weighted_mean(x, x)",
    "new plans": "nonan.fuse(lambda x: np.exp(x) - 1 > 0)(np.ones(next(counter)))",
    "a body that waits": "nonan.fuse(lambda x: time.sleep(0.0001) or x + 1)(x)",
    "explain": "nonan.fuse(np.sum).explain(x)",
    "a loop that warns": "nonan.fuse(scipy.special.gammaln)(x * 0)",
    "a ufunc that is overridden": "nonan.div_no_nan(Two(), x)",
    "a ufunc without the GIL": "nonan.mul_no_nan(np.ones((999, 3)), x[:3] > 0)",
    "an index": "nonan.set_num_threads(Two())",
}


@pytest.mark.parametrize("name", AT_EXIT)
@pytest.mark.sweep(3)
def test_a_daemon_thread_may_be_inside_a_call_at_exit(name):
    code = f"""
        import itertools, threading, time, warnings, numpy as np, nonan
        x, counter, started = np.ones(16), itertools.count(), threading.Event()
        warnings.showwarning = lambda *args: time.sleep(0.0001)
        warnings.simplefilter("always")
        class Two:
            def __index__(self):
                return time.sleep(0.0001) or 2
            def __array_ufunc__(self, *args):
                return self.__index__()
        def keep_calling():
            if {"scipy" in AT_EXIT[name]}:
                import scipy.special
                scipy.special.seterr(all="warn")
            while True:
                {AT_EXIT[name]}
                started.set()
        threading.Thread(target=keep_calling, daemon=True).start()
        assert started.wait(100)
        time.sleep(0.02)
    """
    for _ in range(3):
        process = start_python(code)
        assert (process.returncode, process.stderr) == (0, "")
