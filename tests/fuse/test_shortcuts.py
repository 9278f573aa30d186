"""The recorder's shortcuts record what the general way does."""

import gc
import itertools
import operator
import sys
import threading
import weakref

import nonan
import numpy as np
import pytest
from fuse.formulas import DTYPES, FOREIGN, PLAIN
from nonan._array.operators import ArrayOperators
from nonan._trace.call import end, run_body
from nonan._trace.trace import Trace
from nonan.testing import assert_same_bits
from ops_table import OPS

SCALARS = [
    0,
    -1,
    2,
    200,
    70_000,
    2**40,
    2**70,
    0.0,
    -0.0,
    0.1,
    1e-6,
    1e-60,
    1e60,
    1 + 2**-8 + 2**-30,
]
SCALARS += [np.nan, -np.inf, 0j, 1j, True, False, np.float32(0.1), np.int8(-3), np.float64(0)]
ARRAYS = [np.ones(2, it) for it in dict.fromkeys([*DTYPES, "longlong", "uint64"])] + [np.ones(())]
OPERATORS = ["add", "sub", "mul", "truediv", "and", "or", "eq", "ne", "lt", "le", "gt", "ge"]


def outcome(body, *args):
    def conclude(trace, returned):
        end(trace, returned)
        leaves = [(it.dtype, it.tobytes()) for it in trace.values()]
        graph = trace.graph()
        return (
            graph.nodes,
            graph.results,
            graph.pinned,
            leaves,
            returned.dtype.char,
            returned._is_scalar,
        )

    try:
        return run_body(body, args, {}, conclude)
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        return type(error)


@pytest.fixture(autouse=True)
def _general_way_takes_no_shortcut(monkeypatch):
    monkeypatch.setattr(Trace, "shortcut", lambda *_: None)


def in_general(function):
    def body(*operands):
        traced = next(it for it in operands if isinstance(it, ArrayOperators))
        if function is np.where:
            return ArrayOperators.__array_function__(traced, function, (), operands, {})
        return ArrayOperators.__array_ufunc__(traced, function, "__call__", *operands)

    return body


@pytest.mark.parametrize(
    "function",
    dict.fromkeys([*(op.ufunc for op in OPS.values()), *PLAIN, *FOREIGN, np.where]),
    ids=lambda it: it.__name__,
)
def test_element_wise_functions(function):
    arity = getattr(function, "nin", 3)
    for array, other in itertools.product(ARRAYS, [*SCALARS, *ARRAYS] if arity > 1 else [0]):
        for place in range(arity):
            operands = [other if at == place and arity > 1 else array for at in range(arity)]
            assert outcome(function, *operands) == outcome(in_general(function), *operands), (
                operands
            )


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name):
    methods = [f"__{name}__", f"__r{name}__"]
    for method in filter(vars(np.lib.mixins.NDArrayOperatorsMixin).__contains__, methods):
        for operands in itertools.product(ARRAYS[::3], [2, 0.5, -1000, np.ones((3, 1))]):
            quick = outcome(lambda x, y: getattr(x, method)(y), *operands)  # noqa: B023
            assert quick == outcome(getattr(ArrayOperators, method), *operands), operands


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "any", "all"])
def test_reductions(name):
    axes = [None, 0, -1, 2, -3, (), (1, 0), (0, -2), True, 1.0, np.int8(1), 2**70]
    for array, shape, axis in itertools.product(ARRAYS, [(), (2, 3), (0, 1)], axes):
        for args, keywords in ((axis,), {}), ((), {"axis": axis, "keepdims": True}):
            quick = operator.methodcaller(name, *args, **keywords)
            general = lambda x: getattr(ArrayOperators, name)(x, *args, **keywords)  # noqa: B023, E731
            operand = np.ones(shape, array.dtype)
            assert outcome(quick, operand) == outcome(general, operand), (shape, axis)


def test_indexing():
    items = [0, -1, 3, -5, 2**70, True, 1.0, np.int8(1), None, ..., slice(None), slice(1.0)]
    items += np.s_[
        1:, :1, ::-1, ::2, -2:0:-1, 3:1, -99:99, ::0, :: 2**70, :: -(2**63), np.int8(1) :
    ]
    keys = [
        *items,
        *itertools.product(items, repeat=2),
        *itertools.product(items[8:15], repeat=3),
        (),
    ]
    for key, shape in itertools.product(keys, [(), (4,), (1, 5), (4, 0), (5, 4, 1)]):
        x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        quick = outcome(lambda x, key=key: (-x)[key], x)
        general = outcome(lambda x, key=key: ArrayOperators.__getitem__(-x, key), x)
        assert quick == general, (key, shape)
        if not isinstance(quick, type):
            assert_same_bits(nonan.fuse(operator.itemgetter(key))(x), x[key])
            assert_same_bits(nonan.fuse(lambda x, key=key: (-x)[key])(x), -x[key])


def test_casts():
    for x, dtype in itertools.product(ARRAYS, [*DTYPES, ">f4", float, None, "U3", "no", object]):
        for made in (lambda x: x), np.negative:
            quick = outcome(lambda x: made(x).astype(dtype), x)  # noqa: B023
            assert quick == outcome(lambda x: ArrayOperators.astype(made(x), dtype), x)  # noqa: B023


def test_a_small_array_from_outside_is_read_where_it_is_used():
    def body(x):
        buffer = np.zeros((3, 2)).T
        for step in range(60):
            buffer[step % 2] += step
            x = nonan.div_no_nan(x, 1) + (buffer * x > 9) * buffer - buffer[1]
        return x

    x = np.arange(6.0).reshape(2, 3)
    assert_same_bits(nonan.fuse(body)(x), body(x))


def test_a_repeated_call_runs_no_python_for_its_ops():
    outside = np.ones(2, "f4")

    def body(x, y, steps):
        for _ in range(steps):
            x = np.where(x > 0, nonan.div_no_nan(x * 2 - y, 3), np.exp(-abs(y))) + x.sum(-1)
            x = (x[:, None] * outside)[..., 1].astype("f4")
        return x

    def python_calls(steps):
        events, fused, x, y = [], nonan.fuse(body), np.ones(5, "f4"), np.ones(5, "u1")
        fused(x, y=y, steps=steps)
        sys.setprofile(lambda frame, event, _: events.append((event, frame.f_code.co_filename)))
        fused(x, y=y, steps=steps)
        sys.setprofile(None)
        return sum(event == "call" and "numpy" not in file for event, file in events)

    # Those of `__call__` and of the body.
    assert python_calls(5) == python_calls(2) == 2


def test_nothing_of_a_call_is_kept():
    strays, x, scale = [], np.ones(5), 2.5
    formula = nonan.fuse(lambda x: strays.append(x * scale) or (x * closed_over).sum() * scale)
    closed_over = np.ones(5)
    formula(x), nonan.weighted_mean(x, x)
    counts = sys.getrefcount(scale), sys.getrefcount(x.dtype), sys.getrefcount(closed_over)
    for _ in range(100):
        formula(x), nonan.weighted_mean(x, x)
    assert counts == (
        sys.getrefcount(scale),
        sys.getrefcount(x.dtype),
        sys.getrefcount(closed_over),
    )
    reference = weakref.ref(x)
    del x
    assert reference() is None
    assert (strays[0].shape, gc.isenabled()) == ((5,), True)


def test_a_body_may_hand_its_values_to_other_threads():
    def body(x):
        parts = []
        threads = [
            threading.Thread(target=lambda: parts.append(sum(x * 2 for _ in range(200))))
            for _ in range(4)
        ]
        for step in threading.Thread.start, threading.Thread.join:
            list(map(step, threads))
        return sum(parts)

    assert_same_bits(nonan.fuse(body)(np.ones(5)), np.full(5, 1600.0))
