"""A gradient's time and memory follow its formula's, and one plan serves many lengths."""

import tracemalloc

import nonan
import numpy as np
import pytest
from fuse.support import new_plans
from nonan._nonan import Cache
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_python

LOSSES = {
    "masked": lambda x, w: nonan.weighted_mean(x * x, w > 0.3),
    "mean": lambda x, w: (x * w).mean(),
    "variance": lambda x, w: nonan.weighted_std(x, w, ddof=1, reliability=True),
    "softmax": lambda x, w: (nonan.log_softmax(x) * w).sum(),
    "differences": lambda x, w: ((x[1:] - x[:-1]) ** 2).mean() + x[0],
    "steps": lambda x, w: (x[1::2] ** 3).sum(),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_new_length_makes_no_new_plan(loss):
    batches = [np.random.default_rng(n).random((2, n)) for n in (20, 21, 57, 1000, 33)]
    expected = []
    for batch in batches:
        Cache.clear()
        expected.append(nonan.value_and_grad(loss)(*batch))
    with new_plans() as made:
        for batch, (value, gradient) in zip(batches, expected, strict=True):
            found = nonan.value_and_grad(loss)(*batch)
            assert found[0] == value
            assert_array_equal(found[1], gradient)
        assert len(made) == 1


def test_a_plan_that_depends_on_a_length_serves_no_other():
    for stop in 30, 25, 30, 11:
        expected = np.zeros(100)
        expected[40:stop:-1] = np.arange(40 - stop)
        found = nonan.grad(lambda x, w, s: (x[40:s:-1] * w).sum())(
            np.ones(100), expected[40:stop:-1] + 0, stop
        )
        assert_array_equal(found, expected)


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("width", [5000, 800_000])
def test_many_slices_take_the_memory_of_a_few_arrays(width):
    starts = range(0, 1_000_000 - width + 1, 5000)
    gradient = nonan.grad(lambda x: sum((x[it : it + width] ** 2).sum() for it in starts))
    x, expected = np.random.default_rng(0).random(1_000_000), np.zeros(1_000_000)
    for it in starts:
        expected[it : it + width] += 2 * x[it : it + width]
    with new_plans() as made:
        gradient(x)
        assert made[0].evaluations <= 8 * width * len(starts)
    found, peak = peak_of(lambda: gradient(x))
    assert_allclose(found, expected, 1e-14)
    assert peak < 3 * x.nbytes


def test_plans_for_many_large_lengths_hold_no_data():
    def call_all():
        for length in range(3_000_000, 3_000_020):
            assert nonan.grad(lambda x: x[0] + x[-1])(np.broadcast_to(1.0, length)).sum() == 2
        return tracemalloc.get_traced_memory()[0]

    assert peak_of(call_all)[0] < 2 << 20


def test_a_child_that_is_forked_while_another_thread_derives_a_gradient_can_too():
    script = """
        import os, threading, warnings, nonan, numpy as np
        from nonan._autodiff import rules
        warnings.simplefilter("ignore")
        deriving, forked = threading.Event(), threading.Event()
        (rule,) = rules.RULES["exp"]

        def waiting(t, p):
            deriving.set()
            forked.wait()
            return rule(t, p)

        rules.RULES["exp"] = (waiting,)
        gradient = nonan.grad(lambda x: np.exp(x).sum())
        threading.Thread(target=gradient, args=(np.zeros(3, "f2"),)).start()
        deriving.wait()
        child = os.fork()
        forked.set()
        if not child:
            os._exit(int(gradient(np.zeros(3, "f2")).sum()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(script).strip() == "3"
