"""What the tests of fused formulas share. The references use none of the executor."""

import contextlib
import math
from fractions import Fraction

import ml_dtypes
import nonan
import numpy as np
import pytest
from nonan import _nonan
from nonan._compile import cpu, executables, producers, stages
from nonan._compile.executables import cpu_plan, gpu_plan
from nonan._ir.ops import VIEW
from nonan._trace.call import end, filled, run_body
from nonan.testing import assert_same_bits
from nonan.testing._values import generate


def hard_values(dtype, size, count=2, seed=0):
    return generate("mixed", np.random.default_rng(seed), dtype, size, count)


def whole_numbers(shape, dtype="float32", seed=0):
    """So small that sums of them are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 5, shape).astype(dtype)


class Run:
    """One call with a plan of its own, and what that took."""

    def __init__(self, body, *args, use_rules=True):
        self._use_rules = use_rules
        run_body(body, args, {}, self._conclude)

    def _conclude(self, trace, returned):
        end(trace, returned)
        graph = trace.graph()
        nodes = graph.nodes
        if trace.on_gpu:
            plan = gpu_plan(graph, use_rules=self._use_rules)
            self.results = filled(returned, plan.run(trace.values(), trace.result_dtypes()))
        else:
            plan = cpu_plan(graph, trace.free_lengths(), use_rules=self._use_rules)
            self.results = filled(returned, _nonan.Cache.run(trace, plan))
            self.evaluations = plan.evaluations
        #: The elements that NumPy would go through, op by op, and then to copy the results.
        ops = (it for it in nodes if it.args and it.op is not VIEW)
        self.work = sum(max(it.size, *(nodes[arg].size for arg in it.args)) for it in ops)
        self.work += sum(nodes[result].size for result in graph.results)


def graph_of(body, *args):
    return run_body(body, args, {}, lambda trace, it: end(trace, it) or trace.graph())


@contextlib.contextmanager
def new_plans():
    """Starts with empty caches, and yields the list of the CPU plans that are then made."""
    made = []
    _nonan.Cache.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executables, "cpu_plan", lambda *it: made.append(cpu_plan(*it)) or made[-1])
        yield made


def shrink_thresholds(monkeypatch):
    """For plans made by `Run` and `explain`."""
    monkeypatch.setattr(cpu, "SHRUNK", True)
    monkeypatch.setattr(producers, "_STORED_BYTES", 0)
    for module in producers, stages:
        monkeypatch.setattr(module, "LARGE", 16)


def assert_is_its_body(body, *args):
    got, expected = nonan.fuse(body)(*args), body(*args)
    for pair in zip(got, expected, strict=True) if type(got) is tuple else [(got, expected)]:
        assert_same_bits(*pair)


def stages_of(body, *args):
    return nonan.fuse(body).explain(*args).partition("stages on the")[2]


def unfused(ufunc, *operands):
    """One op alone: NumPy's own, except where nonan defines the result."""
    with np.errstate(all="ignore"):
        plain = ufunc(*operands)
        if ufunc not in (np.log, np.log1p, np.minimum, np.maximum, np.multiply, np.divide, np.abs):
            return plain
        dtype = operands[0].dtype if ufunc is np.abs else plain.dtype
        x, y = (np.asarray(it, dtype) for it in (operands[0], operands[-1]))
        if ufunc in (np.log, np.log1p):
            return (nonan.xlogy if ufunc is np.log else nonan.xlog1py)(np.ones((), dtype), x)
        if ufunc in (np.minimum, np.maximum):
            if dtype.kind in "biu":
                return plain
            signed = np.where(np.signbit(x) == (ufunc is np.minimum), x, y)
            return np.where((x == 0) & (y == 0), signed, plain)
        if dtype.kind != "c":
            return plain
        if ufunc is np.multiply:
            by_zero = np.empty(plain.shape, dtype)
            by_zero.real, by_zero.imag = x.real * y.real, x.imag * y.real
            return np.where(y == 0, by_zero, nonan.mul_no_nan(x, y))
        return nonan.complex_abs(x) if ufunc is np.abs else nonan.complex_div(x, y)


def ulp_of(exact, dtype):
    info = ml_dtypes.finfo(dtype)
    binade = Fraction(2) ** (math.frexp(exact)[1] - 1) if exact else 0
    return max(binade * Fraction(float(info.eps)), Fraction(float(info.smallest_subnormal)))


def assert_sum_within_bound(got, terms, divisor=1):
    """One ULP, plus n·ε²·Σ|terms|."""
    exact = [Fraction(float(term)) / divisor for term in np.ravel(terms)]
    epsilon, total = Fraction(float(ml_dtypes.finfo(got.dtype).eps)), sum(exact)
    bound = ulp_of(total, got.dtype) + len(exact) * epsilon**2 * sum(map(abs, exact))
    assert abs(Fraction(float(got)) - total) <= bound
