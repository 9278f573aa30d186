"""A fused function returns what its body does, or raises; and one call never changes another."""

import collections
import copy
import dataclasses
import enum
import functools
import logging
import numbers
import operator
import pathlib
import pickle
import types
import typing
import warnings
import weakref

import nonan
import numpy as np
import pytest
from fuse.support import assert_is_its_body
from nonan._trace.trace import Trace
from nonan.testing import assert_same_bits
from ops_table import BFLOAT16, INTEGER

X = np.array([1.0, 2.0, 4.0])
CANCELLING = np.float32([1e8, 1, -1e8])


@pytest.mark.parametrize(("dtype", "digits"), [(BFLOAT16, 8), (np.dtype("float16"), 11)], ids=str)
def test_casts_round_once(dtype, digits, simd_level):
    to_dtype = nonan.fuse(lambda x: x.astype(dtype).astype(float))
    above, below = 1 + 2.0**-digits + 2.0**-30, 1 + 3 * 2.0**-digits - 2.0**-30
    nearest = 1 + 2.0 ** (1 - digits)
    for kind in float, complex:
        assert_same_bits(to_dtype(np.array([above, -below], kind)), [nearest, -nearest])


@pytest.mark.parametrize("source", [it for it in INTEGER if it.itemsize >= 4], ids=str)
def test_casts_from_wide_integers_round_once(source, simd_level):
    to_dtype = nonan.fuse(lambda x: x.astype(BFLOAT16).astype(float))
    for top in range(10, np.iinfo(source).max.bit_length()):
        tie, step = 2**top + 2 ** (top - 8), 2 ** (top - 7)
        x = np.array([tie - 1, tie, tie + 1, tie + step - 1, tie + step], source)
        expected = np.array([0, 0, 1, 1, 2]) * float(step) + 2.0**top
        assert_same_bits(to_dtype(x), expected)
        if source.kind == "i":
            assert_same_bits(to_dtype(-x), -expected)


def near_a_tie(x):
    scalar = 1 + 2**-8 + 2**-30
    return x * scalar, x == scalar, nonan.div_no_nan(scalar, x), np.where(x > 1, x, scalar)


def test_a_python_float_is_rounded_to_bfloat16_as_in_the_body():
    assert_is_its_body(near_a_tie, np.ones(2, BFLOAT16))


def rewriting(buffer, seen_through):
    def formula(x):
        total = 0
        for k in 1, 2, 3:
            buffer[...] = k
            total = total + seen_through(x, buffer)
        buffer[...] = 0
        return total

    return formula


USES = {
    "itself": operator.mul,
    "a view": lambda x, buffer: x * buffer[::-1],
    "an inner call": nonan.fuse(operator.mul),
    "a reduction": lambda x, buffer: nonan.weighted_sum(x, buffer, axis=()),
    "a bound": lambda x, buffer: np.clip(x * 9, None, buffer),
}


@pytest.mark.parametrize("use", USES)
def test_an_array_that_the_body_rewrites(use):
    assert_is_its_body(rewriting(np.empty(3), USES[use]), np.ones(3))
    large = np.empty(1 << 20)
    with pytest.raises(ValueError, match=r"was written to.*\.copy\(\)"):
        nonan.fuse(rewriting(large, USES[use]))(np.ones(1))
    as_advised = rewriting(large, lambda x, buffer: USES[use](x, buffer.copy()))
    assert_is_its_body(as_advised, np.ones(1))


@pytest.mark.parametrize("undone", [False, True])
@pytest.mark.parametrize("index", [(0, 0), (777, 500), (-1, -1)])
def test_one_element_of_a_large_closed_over_array(index, undone):
    def formula(x):
        first = x * buffer
        buffer[index] += 1
        if undone:
            first = first + x * buffer
            buffer[index] -= 1
        return first

    whole = np.zeros((2000, 1001))
    for buffer in whole, whole[::2, ::-1].T[:800]:  # noqa: B007
        with pytest.raises(ValueError, match="was written to"):
            nonan.fuse(formula)(np.ones(1))


def test_a_list_or_a_0d_array_that_the_body_rewrites():
    assert_is_its_body(rewriting(np.empty(()), operator.mul), X)
    values = [1, 2, 3]

    def formula(x):
        values[0] = 5
        first = x * values
        values[0] = 6
        return first + x * values

    assert_is_its_body(formula, X)


@pytest.mark.parametrize("size", [3, 500, 5000, 1 << 20])
def test_an_argument_that_the_body_rewrites_under_another_name(size):
    state = np.ones(size)

    def formula(x):
        doubled = x * 2
        state[size // 3] = 0
        return doubled

    for function in nonan.fuse(formula), nonan.grad(lambda x: formula(x).sum()):
        with pytest.raises(ValueError, match="was written to" if size <= 512 else "read-only"):
            function(state)
        state[...] = 1
    assert_same_bits(nonan.fuse(formula)(state.copy()), np.full(size, 2.0))


READS = {
    "itself": lambda x: lambda: x * x,
    "slice": lambda x: functools.partial(operator.neg, x[1:][1:]),
    "later slice": lambda x: lambda: -x[1:],
    "transpose": lambda x: functools.partial(operator.neg, x.reshape(2, -1).T),
    "broadcast": lambda x: functools.partial(operator.neg, np.broadcast_to(x, (2, *x.shape))),
    "copy": lambda x: x.copy,
    "reshape that copies": lambda x: x.reshape(2, -1).T.ravel,
    "cast": lambda x: lambda: x.astype(np.float32),
    "sum": lambda x: x.sum,
    "statistic": lambda x: lambda: nonan.weighted_mean(x, x),
    "statistic with other weights": lambda x: lambda: nonan.weighted_mean(x, np.ones(x.shape)),
    "gather": lambda x: lambda: x[[0, len(x) // 3]],
    "gather at computed places": lambda x: lambda: x[(x[:2] * 0).astype(int) + len(x) // 3],
    "gather at a sum": lambda x: lambda: x[(x[:2] * 0).sum().astype(int) + len(x) // 3],
}


def finite_difference(read, target):
    def formula(x):
        value = read(x)
        before = value()
        target[len(target) // 3] += 1
        after = value()
        target[len(target) // 3] -= 1
        return (after - before).sum()

    return formula


@pytest.mark.parametrize("size", [6, 500, 5000])
@pytest.mark.parametrize("read", READS)
def test_a_write_to_an_argument_that_the_body_undoes(read, size):
    state = np.arange(1.0, 1 + size)
    for target in state[:], state.data:
        formula = finite_difference(READS[read], target)
        assert formula(state) != 0
        for function in 2 * [nonan.fuse(formula), nonan.grad(formula)]:
            with pytest.raises(ValueError, match="was written to"):
                function(state)
        assert nonan.fuse(formula)(state.copy()) == 0


@pytest.mark.parametrize("size", [6, 5000])
@pytest.mark.parametrize("kind", ["masked", "DataArray", "Series"])
def test_or_to_a_masked_or_labelled_one(kind, size):
    state = np.ones(size)
    wrap = {
        "masked": np.ma.array,
        "DataArray": lambda it: pytest.importorskip("xarray").DataArray(it),
        "Series": lambda it: pytest.importorskip("pandas").Series(it, copy=False),
    }[kind]
    with pytest.raises(ValueError, match="was written to"):
        nonan.fuse(finite_difference(READS["itself"], state[:]))(wrap(state))


PARTS = {
    "row": lambda x, at: x[5],
    "column": lambda x, at: x.T[7],
    "new axis": lambda x, at: x[None][0, 5],
    "reshape": lambda x, at: x.reshape(-1)[400:600],
    "ravel": lambda x, at: x.ravel()[7::100],
    "broadcast": lambda x, at: np.broadcast_to(x, (2, 100, 100))[:, 5],
    "gather": lambda x, at: x[[5]],
    "gather from a view": lambda x, at: x.T[[7, 8]],
    "take": lambda x, at: np.take(x, [507]),
    "indices that are an argument": lambda x, at: x[at[1:], 7],
    "indices that are computed": lambda x, at: x[(at + 99) % 100],
    "indices that are chosen": lambda x, at: x[np.where(at > 5, 1, at[[1, 1]])],
    "indices that are joined": lambda x, at: x[np.stack([at[1], at[0]])],
    "take_along_axis": lambda x, at: np.take_along_axis(x, at[:1, None] + 1, 1),
}


@pytest.mark.parametrize("wrap", [nonan.fuse, nonan.value_and_grad])
@pytest.mark.parametrize("part", PARTS)
def test_the_use_of_a_part_hashes_only_that_part(part, wrap):
    """So a loop over the parts takes linear time. A hash of the whole would see both writes."""

    def formula(x, at):
        target[place] += 1
        found = (PARTS[part](x, at) * 2).sum()
        target[place] -= 1
        return found

    state, at, place = np.arange(1e4).reshape(100, 100), np.array([6, 5]), (90, 90)
    target = state[:]
    found = wrap(formula)(state, at)
    assert (found if wrap is nonan.fuse else found[0]) == formula(state, at)
    place = 5, 7
    with pytest.raises(ValueError, match="was written to"):
        wrap(formula)(state, at)


@pytest.mark.parametrize("size", [6, 5000])
def test_a_ravel_that_copies_is_a_use(size):
    def formula(x):
        target[0] += 1
        copied = x[::2].ravel()
        target[0] -= 1
        return copied * 2

    state = np.ones(size)
    target = state[:]
    with pytest.raises(ValueError, match="was written to"):
        nonan.fuse(formula)(state)


def test_a_write_that_is_undone_before_any_use():
    def formula(x):
        state[0] += 1
        state[0] -= 1
        return x * 2

    state = np.ones(3)
    assert_is_its_body(formula, state)


def test_or_by_way_of_an_earlier_view():
    state = np.ones(1 << 20)
    half = state[: 1 << 19]
    with pytest.raises(ValueError, match="was written to"):
        nonan.fuse(lambda x: (x * 2, half.fill(0)))(state)


class Holder:
    def __init__(self, view):
        self.view, self.scale = view, 2.0

    def clear(self):
        self.view[777] = 0

    def formula(self, x):
        return x * self.scale, self.clear()

    fused = nonan.fuse(formula)

    @nonan.fuse
    def scaled(self, x):
        return x * self.scale


def in_a_module(view):
    module = types.ModuleType("settings")
    module.view = view
    return lambda x: (x * 2, module.view.put(777, 0))


def in_a_global(view):
    scope = {"view": view}
    exec("def helper(): view[777] = 0\ndef formula(x): return x * 2, helper()", scope)
    return scope["formula"]


#: Each makes a body that clears one element.
WRITERS = {
    "closure": lambda view: lambda x: (x * 2, view.put(777, 0)),
    "global of a helper": in_a_global,
    "module": in_a_module,
    "method": lambda view: Holder(view).formula,
    "default": lambda view: lambda x, held=(view,): (x * 2, held[0].put(777, 0)),
    "bound method of the array": lambda view: lambda x, put=view.put: (x * 2, put(777, 0)),
    "ufunc": lambda view: lambda x: (x * 2, np.subtract.at(view, 777, 1)),
    "memoryview": lambda view: lambda x, it=view.data: (x * 2, operator.setitem(it, 777, 0.0)),
    "iterator": lambda view: lambda x, it=view.flat: (x * 2, operator.setitem(it, 777, 0)),
    "base": lambda view: lambda x, it=view[:0]: (x * 2, it.base.put(777, 0)),
    "weak reference": lambda view: functools.partial(
        lambda it, x: (x * 2, it().put(777, 0)), weakref.ref(view.base)
    ),
    "long list": lambda view: lambda x, it=[*range(999), view]: (x * 2, it[-1].put(777, 0)),
}


@pytest.mark.parametrize("size", [5000, 1 << 20])
@pytest.mark.parametrize("name", WRITERS)
def test_one_element_of_an_argument_by_way_of_another_array(name, size):
    state = np.ones(size)
    body = WRITERS[name](state[:])
    for function in nonan.fuse(body), nonan.grad(lambda x: body(x)[0].sum()):
        with pytest.raises(ValueError, match="was written to"):
            function(state[:])
        state[...] = 1
    assert_same_bits(nonan.fuse(body)(state.copy())[0], np.full(size, 2.0))


@pytest.mark.parametrize("source", ["pickle", "r+", "c"])
def test_or_of_one_that_does_not_own_its_memory(source, tmp_path):
    np.save(path := tmp_path / "state.npy", np.ones(5000))
    is_pickled = source == "pickle"
    state = pickle.loads(pickle.dumps(np.ones(5000))) if is_pickled else np.load(path, source)
    with pytest.raises(ValueError, match="was written to"):
        nonan.fuse(WRITERS["closure"](state[:]))(state)


def test_what_cannot_change_is_not_hashed(tmp_path, hashed):
    np.save(path := tmp_path / "state.npy", np.ones(5000))
    for state in np.load(path, "r")[1:], nonan.constant(np.ones(5000))[1:]:
        assert nonan.fuse(lambda x, it=state: x.sum() / len(it))(state) == 1
    assert not hashed


def test_or_by_way_of_self_or_of_another_argument():
    state = np.ones(1 << 20)
    holder = Holder(state[:])
    for call in holder.fused, lambda x: nonan.fuse(Holder.formula)(holder, x):
        with pytest.raises(ValueError, match="was written to"):
            call(state)
        state[...] = 1


@pytest.mark.parametrize(("library", "kind"), [("xarray", "DataArray"), ("pandas", "Series")])
def test_or_of_a_labelled_argument(library, kind):
    state = np.ones(1 << 20)
    options = {"copy": False} if library == "pandas" else {}
    labelled = getattr(pytest.importorskip(library), kind)(state, **options)
    with pytest.raises(ValueError, match="was written to"):
        nonan.fuse(WRITERS["closure"](state))(labelled)


def test_or_by_an_attribute_of_the_fused_function():
    state = np.ones(5000)
    fused = nonan.fuse(lambda x: (x * 2, getattr(fused, "kept", np.ones(999)).put(777, 0))[0])
    for _ in range(3):
        fused(state[:])
    fused.kept = state
    with pytest.raises(ValueError, match="was written to"):
        fused(state[:])


def test_or_by_a_helper_that_is_defined_anew():
    scope = {"state": np.ones(1 << 23)}
    exec("def helper(): pass\ndef formula(x): return x * 2, helper()", scope)
    fused = nonan.fuse(scope["formula"])
    for _ in range(5):
        fused(scope["state"][:])
    exec("def helper(): state[777] = 0", scope)
    with pytest.raises(ValueError, match="was written to"):
        fused(scope["state"][:])


@pytest.mark.parametrize("size", [3, 1 << 20])
@pytest.mark.parametrize("value", [5, np.ma.masked], ids=["value", "mask"])
def test_or_of_a_masked_argument(size, value):
    state = np.ma.array(np.ones(size), mask=False)
    with pytest.raises(ValueError, match="was written to"):
        nonan.fuse(lambda x: (x * 2, operator.setitem(state, size // 3, value)))(state)


@pytest.mark.parametrize("name", WRITERS)
def test_an_alias_that_is_first_passed_on_a_later_call(name):
    state = np.ones(5000)
    fused = nonan.fuse(WRITERS[name](state[:]))
    for _ in range(9):
        state[...] = 1
        with pytest.raises(ValueError, match="was written to"):
            fused(state[:])
        assert_same_bits(fused(np.ones(5000))[0], np.full(5000, 2.0))


LATE = """
class Settings:
    hook = None
settings, hooks, module = Settings(), [], types.ModuleType("hooks")
module.hook = variable = None
def with_cell(hook=None):
    def formula(x, default=None, *, keyword=None):
        given = variable, module.hook, settings.hook, hook, default, keyword, *hooks
        return x * 2, [it() for it in given if it]
    return formula
formula = with_cell()
"""


@pytest.mark.parametrize(
    "change",
    [
        *("variable = it", "module.hook = it", "settings.hook = it", "hooks.append(it)"),
        *("Settings.hook = staticmethod(it)", "formula.__closure__[0].cell_contents = it"),
        *("formula.__defaults__ = (it,)", "formula.__kwdefaults__['keyword'] = it"),
    ],
)
def test_a_body_that_gets_hold_of_an_alias_between_calls(change, hashed):
    state = np.ones(5000)
    scope = {"__name__": "model", "types": types, "it": functools.partial(state[:].put, 777, 0)}
    exec(LATE, scope)
    fused = nonan.fuse(scope["formula"])
    for _ in range(4):
        fused(state)
    assert not hashed
    exec(change, scope)
    with pytest.raises(ValueError, match="was written to"):
        fused(state)


@pytest.fixture
def hashed(monkeypatch):
    arrays, watch = [], Trace.watch_whole
    monkeypatch.setattr(Trace, "watch_whole", lambda *it: arrays.append(it[-1]) or watch(*it))
    return arrays


@dataclasses.dataclass(frozen=True)
class Options:
    scale: float = 2.0
    names: list[str] = dataclasses.field(default_factory=list)


class Pair(typing.NamedTuple):
    xp: object
    op: object


Mode = enum.Enum("Mode", "FAST EXACT")
HELD = [
    *(Options(), Pair(np, nonan.div_no_nan), Mode.FAST, logging.getLogger("model"), slice(1, 2)),
    *(np.random.default_rng(0), np.finfo(float), np.ones(3), dict.fromkeys(range(200), 1.0)),
    *(pathlib.PurePath("data"), collections.Counter("aab"), Holder(None), nonan.fuse(np.sum)),
]


@pytest.mark.parametrize("held", HELD, ids=lambda it: type(it).__name__)
def test_what_bodies_commonly_hold_costs_no_hash(held, hashed):
    fused = nonan.fuse(lambda x: x * 2 if held is not None else x)
    for _ in range(2):
        assert_same_bits(fused(np.ones(5000)), np.full(5000, 2.0))
    assert not hashed


def test_a_search_keeps_no_array_alive():
    held = [np.ones(3)]
    array, fused = weakref.ref(held[0]), nonan.fuse(lambda x: x * len(held))
    fused(np.ones(5000))
    held.clear()
    assert array() is None


@pytest.mark.parametrize("size", [5000, 1 << 20])
def test_a_body_that_reaches_its_argument_is_checked_on_every_call(size):
    state = np.ones(size)
    fused = nonan.fuse(lambda x, value: (x * 2, state.put(777, value)))
    for _ in range(10):
        fused(state[:], 1)
    with pytest.raises(ValueError, match="was written to"):
        fused(state[:], 0)


def test_the_search_runs_no_code_of_the_objects_that_a_body_names():
    def refuse(*_):
        raise AssertionError

    kind = type("Kind", (type,), {"__eq__": refuse, "__hash__": refuse})
    proxy = kind("Proxy", (), {"__getattribute__": refuse, "__call__": refuse, "__module__": None})
    deep = functools.reduce(lambda inner, _: (inner,), range(2000), ())
    for it in proxy, proxy(), weakref.proxy(Holder(None)), deep:
        fused = nonan.fuse(lambda x, it=it: x * 2)
        assert_same_bits(fused(np.ones(1 << 20)), np.full(1 << 20, 2.0))


def test_an_argument_that_the_body_cannot_reach_is_not_hashed(hashed):
    x, other, scale = np.ones(1 << 20), np.ones(1), 2.0
    inner = nonan.fuse(lambda x: np.sqrt(x) * scale)
    for function in inner, nonan.fuse(lambda x: inner(x) * other), Holder(other).scaled:
        function(x)
    nonan.grad(lambda x: inner(x).sum())(x)
    assert not hashed
    nonan.fuse(lambda it: it * len(x))(x)
    assert len(hashed) == 1


def test_an_argument_is_left_as_writeable_as_it_was():
    free, frozen = np.ones(5000), np.ones(5000)
    frozen.flags.writeable = False
    nonan.fuse(lambda x, y, z: x + nonan.fuse(np.sum)(free) + y + z)(free, frozen, free)
    assert (free.flags.writeable, frozen.flags.writeable) == (True, False)


ZERO_D = {
    "where": lambda x: np.where(x > 0, x, 0),
    "astype": lambda x: x.astype("float32"),
    "copy": lambda x: copy.copy(x),
    "np.copy": lambda x: np.copy(x.sum()),
    "ufunc": lambda x: x + 1,
    "sum": lambda x: x.sum(),
    "cast sum": lambda x: x.sum().astype(int),
    "element": lambda x: (x[None] + 1)[0],
    "empty index": lambda x: x[()],
}


@pytest.mark.parametrize("make", ZERO_D.values(), ids=ZERO_D)
def test_in_place_changes_a_0d_array_and_replaces_a_scalar(make):
    def formula(x):
        y = alias = make(x)
        y += 1.5
        y **= 2
        return y, alias

    assert_is_its_body(formula, np.array(2.0))


def test_out_writes_to_a_0d_array():
    def formula(x):
        y = np.where(x > 0, x, 0)
        np.add(y, 1, out=y)
        return y

    assert nonan.fuse(formula)(np.array(2)) == 3


@pytest.mark.parametrize(
    "derive",
    [
        *(lambda y: y.conj(), lambda y: y.real, lambda y: y.astype(y.dtype, copy=False)),
        *(lambda y: y.copy(), lambda y: y.flatten(), lambda y: y[0], lambda y: y.imag),
        nonan.fuse(lambda y: y),
    ],
)
def test_a_write_shows_in_an_alias_and_not_in_a_copy(derive):
    def formula(x):
        y = x * 2
        z = derive(y)
        y += 1
        return z, y

    assert_is_its_body(formula, X)


@pytest.mark.parametrize(
    "view", [lambda y: y[1:], lambda y: y.T[::-1], lambda y: y.reshape(3, 1), lambda y: y.imag]
)
def test_a_view_and_its_base_are_never_silently_apart(view):
    def stale(x):
        y = x * 2j
        z = view(y)
        y += 1
        return z

    def through(x):
        z = view(x * 2j)
        z += 1

    def as_advised(x):
        y = x * 2j
        first = view(y) * 1
        y += 1
        return first, view(y)

    with pytest.raises(TypeError, match="since been written to"):
        nonan.fuse(stale)(X)
    with pytest.raises(TypeError, match=r"cannot write to .* a view"):
        nonan.fuse(through)(X)
    assert_is_its_body(as_advised, X)


class Settings(collections.abc.Mapping):
    """Its constructor takes no items, and a copy would share them."""

    def __init__(self, **items):
        self.held, self.scale = items, 1

    def __getitem__(self, key):
        return self.held[key]

    def __iter__(self):
        return iter(self.held)

    def __len__(self):
        return len(self.held)


class Batch(list):
    pass


class Frozen(dict):
    def __setitem__(self, key, value):
        raise TypeError("frozen")


MAPPINGS = [
    *(dict, collections.OrderedDict, collections.UserDict, collections.ChainMap, Frozen),
    *(types.MappingProxyType, lambda it: collections.defaultdict(list, it)),
    lambda it: Settings(**it),
]


@pytest.mark.parametrize("make", MAPPINGS)
def test_arrays_are_traced_in_any_mapping(make):
    mapping = make({"x": CANCELLING})
    assert nonan.fuse(lambda it: it["x"].sum() * getattr(it, "scale", 1))(mapping) == 1
    assert nonan.fuse(lambda it: sum(x.sum() for x in it[0].values()))([mapping]) == 1
    assert mapping["x"] is CANCELLING


@pytest.mark.parametrize("make", [list, tuple, Batch, collections.deque, collections.UserList])
def test_arrays_are_traced_in_any_sequence_at_any_place(make):
    sequence = make([1.0, CANCELLING])
    assert nonan.fuse(lambda it: it[1].sum() * it[0])(sequence) == 1
    assert nonan.fuse(lambda it: it[0].sum() * it[1])(make([CANCELLING, 1.0])) == 1
    assert sequence[1] is CANCELLING
    returned = nonan.fuse(lambda it: it)(sequence)
    assert (type(returned), returned[1].tolist()) == (type(sequence), CANCELLING.tolist())


@pytest.mark.parametrize(
    "listed", [[[]], [[], []], Batch([1, 2]), [[1, 2], (3, 4)], [BFLOAT16.type(1)]], ids=repr
)
def test_a_list_of_numbers_is_an_array(listed):
    assert_same_bits(nonan.fuse(lambda x: x * 2)(listed), np.array(listed) * 2)


def wrapped_by(library, x):
    if library in ("numpy", "numpy.ma"):
        return x if library == "numpy" else np.ma.array(x)
    maker = {"pandas": "Series", "xarray": "DataArray", "dask.array": "from_array"}[library]
    return getattr(pytest.importorskip(library), maker)(x)


@pytest.mark.parametrize("library", ["numpy", "numpy.ma", "pandas", "xarray", "dask.array"])
@pytest.mark.parametrize(
    "change",
    [
        lambda it: it.update(mean=it["mean"] + 1),
        lambda it: it.update(step=it["step"] + 1),
        lambda it: it.pop("step"),
        lambda it: it["past"].append(0),
    ],
)
def test_a_change_to_a_container_of_arrays_is_not_lost(change, library):
    x = wrapped_by(library, X)
    state = {"mean": x, "step": 0, "past": [x], "log": []}

    def body(state):
        state["log"].append("ran")
        change(state)
        return state["mean"] * 2

    for call in nonan.fuse(body), lambda it: nonan.fuse(body)(state=it):
        with pytest.raises(TypeError, match=r"cannot change the (dict|list) of arrays.*copy\(\)"):
            call(state)
    advised = nonan.fuse(lambda it: body(it.copy() | {"past": it["past"].copy()}))
    assert np.asarray(advised(state)).tolist() in ([2, 4, 8], [4, 6, 10])
    assert (state["step"], len(state["past"]), state["log"]) == (0, 1, ["ran"] * 3)


@pytest.mark.parametrize(
    "holds",
    [
        lambda it: isinstance(it, np.ndarray),
        lambda it: isinstance(it, np.floating | list),
        lambda it: isinstance(it, float),
        lambda it: isinstance(it, numbers.Number),
        np.isscalar,
    ],
)
@pytest.mark.parametrize("derive", [lambda x: x, np.sum, lambda x: x[0], lambda x: x[0, ...]])
def test_a_value_passes_for_what_it_stands_for(holds, derive):
    assert_is_its_body(lambda x: x * 2 if holds(derive(x)) else x * 3, X)
    slopes = nonan.grad(lambda x: (x * 2 if holds(derive(x)) else x * 3).sum())(X)
    assert slopes.tolist() == [2 if holds(derive(X)) else 3] * 3


@pytest.mark.parametrize("library", ["numpy.ma", "dask.array"])
def test_also_beside_another_librarys_arrays(library):
    kinds = type(x := wrapped_by(library, X)), np.ndarray

    def body(x, w):
        seen.append([isinstance(it, kind) for it in (x, w, w * 2, x * w) for kind in kinds])
        return x * w

    seen = []
    body(x, X), nonan.fuse(body)(x, X)
    assert seen[0] == seen[1]


def test_a_value_that_outlives_its_call_still_has_a_class():
    kept = []
    nonan.fuse(lambda x: kept.append(x) or x * 2)(X)
    assert not isinstance(kept[0], list)


def test_a_container_may_fill_itself_in_as_it_is_read():
    class Cached(dict):
        twice = functools.cached_property(lambda self: self["x"] * 2)

    class Computed(collections.UserDict):
        def __getitem__(self, key):
            return self.data[key] * 1

    assert nonan.fuse(lambda it: it["x"] + it["y"])(collections.defaultdict(int, x=X))[2] == 4
    assert nonan.fuse(lambda it: it.twice)(Cached(x=X)).tolist() == [2, 4, 8]
    assert nonan.fuse(lambda it: it["x"])(Computed(x=X)).tolist() == [1, 2, 4]


def test_nor_may_a_container_be_changed_under_another_name():
    state = {"x": X}
    with pytest.raises(TypeError, match="cannot change the dict"):
        nonan.fuse(lambda it: state.update(x=X * 10) or it["x"] * 1)(state)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda p: p.reverse(), [3, 2]),
        (lambda p: p.__setitem__(1, p[0]), [5, 0]),
        (lambda p: p.insert(0, p.pop() ** 2), [3, 8]),
    ],
)
def test_a_gradient_is_for_the_arrays_as_they_were_passed(change, expected):
    gradient = nonan.grad(lambda p: change(p) or (p[0] * 2 + p[1] * 3).sum())
    for function in gradient, nonan.fuse(gradient):
        assert np.ravel(function([np.ones(1), np.full(1, 2.0)])).tolist() == expected


def test_nor_does_an_item_that_the_body_adds_take_a_gradient():
    function = nonan.value_and_grad(lambda p: p["log"].append(1) or (p["w"] * 3).sum())
    value, gradient = function({"log": [], "w": np.ones(2)})
    assert (value, gradient["w"].tolist()) == (6, [3, 3])


def test_an_empty_list_stays_a_list():
    assert_is_its_body(lambda x, more: sum([x, *more]) * sum([2] + more), X, [])  # noqa: RUF005


class Dataset(collections.abc.Sequence):
    def __init__(self):
        self.reads = 0

    def __getitem__(self, index):
        self.reads += 1
        return CANCELLING if index < 3 else index

    def __len__(self):
        return 10**9

    def __call__(self, x):
        return x + self.reads


def test_a_container_that_cannot_be_rebuilt_keeps_its_behaviour():
    @nonan.fuse
    def formula(x, data):
        assert isinstance(data, Dataset) and len(data) == 10**9
        data.reads += 10
        return data(x * data[5] + next(iter(data)).sum())

    data = Dataset()
    assert_same_bits(formula(X, data), X * 5 + 1 + 12)
    assert data.reads == 12


def test_subclasses_with_ways_of_their_own_are_rebuilt():
    class Attributes(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    class Point(tuple):
        def __new__(cls, x, y):
            return super().__new__(cls, (x, y))

    formula = nonan.fuse(lambda given: Attributes(total=given.point[0].sum()))
    assert formula(Attributes(point=Point(CANCELLING, 2))).total == 1


def test_a_read_only_view_of_memory_that_the_body_rewrites(tmp_path):
    written = np.memmap(tmp_path / "data", float, "w+", shape=1000)
    for seen in np.memmap(tmp_path / "data", float, "r"), np.frombuffer(written.data.toreadonly()):
        assert_is_its_body(rewriting(written, lambda x, _, seen=seen: x * seen), np.ones(1))


def test_equal_dtypes_keep_their_differences_from_call_to_call():
    tagged = np.dtype("int8", metadata={"unit": "m"})
    for dtype in ["l", "q", "L", "Q", "l", "b", tagged, "b", tagged]:
        x = np.ones(3, dtype)
        for formula in (lambda x: x + x), (lambda x: x), np.sum, np.max, (lambda x: x[1:] * 2):
            got, expected = (it(x).dtype for it in (nonan.fuse(formula), formula))
            assert (got.char, got.metadata) == (expected.char, expected.metadata)


def test_longdouble_is_refused_even_after_float64():
    for formula in np.negative, np.sum, np.max, np.exp, lambda x: x, lambda x: x.astype("f4"):
        for _ in range(2):
            assert nonan.fuse(formula)(X).dtype.kind == "f"
            with pytest.raises(TypeError, match="cannot compute with"):
                nonan.fuse(formula)(X.astype(np.longdouble))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_the_complex_log_keeps_the_sign_of_a_zero(dtype, simd_level):
    z = np.array([0.5, complex(0.5, -0.0)], dtype)
    once, twice, plus = nonan.fuse(lambda z: (np.log(z), np.log(np.log(z)), np.log1p(z - 1)))(z)
    assert_same_bits(once.imag, z.imag)
    assert_same_bits(plus.imag, z.imag)
    assert_same_bits(twice.imag, np.copysign(np.pi, z.imag))


@pytest.mark.parametrize("ndim", [33, 64])
def test_as_many_dimensions_as_numpy_has(ndim):
    x, w = np.ones((2,) + (1,) * (ndim - 1)), np.ones((1,) * (ndim - 1) + (3,))
    assert nonan.weighted_mean(x[:1], x[:1]) == nonan.weighted_mean(x, w) == 1
    assert_is_its_body(lambda x, w: ((x + w).T[::-1].max(0), (x * w).reshape(-1)), x, w)


@pytest.mark.parametrize("size", [3, 1 << 20])
@pytest.mark.parametrize("value", [0.0, 2.0])
@pytest.mark.parametrize("handle", [lambda c: c, np.asarray, lambda c: c[::-1]])
def test_a_constant_that_is_written_to_is_noticed(size, value, handle):
    c, formula = nonan.constant(np.full(size, value)), nonan.fuse(nonan.div_no_nan)
    assert formula(1.0, c)[0] == value / 4
    try:
        np.add.at(handle(c), [size // 3], -2.0)
    except ValueError:
        return  # this NumPy respects the flag
    with pytest.raises(ValueError, match="constant has been written to"):
        formula(1.0, c)
    assert_same_bits(formula(1.0, nonan.constant(np.array(c))), nonan.div_no_nan(1.0, c))


@pytest.mark.parametrize(
    "formula",
    [
        *(lambda x: x * 1e10, lambda x: x * 1e-10, lambda x: x + 100_000, lambda x: x > 1e10),
        *(lambda x: np.where(x > 0, x, 1e10), lambda x: np.where(x > 0, x, 100_000)),
        *(lambda x: np.clip(x, -1e10, 1e10), lambda x: nonan.weighted_sum(x, 1e10)),
        lambda x: np.add(x, np.float64(1e10), dtype="float16"),
    ],
)
def test_no_scalar_warns_about_its_value(formula):
    x = np.float16([-1, 1])
    with warnings.catch_warnings(action="ignore"):
        expected = formula(x)
    with np.errstate(all="raise"):
        assert_same_bits(nonan.fuse(formula)(x), expected)


def test_results_never_share_memory():
    def formula(x):
        y = x + 1
        same = [y, y]
        return x, x, x[...], x.astype(float), *same, *same, y.T, y[:], x + 1, x.sum(()), x.sum(())

    arrays = [X, *nonan.fuse(formula)(X)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


@pytest.mark.parametrize("size", [16, 1000, 1_000_000])
def test_a_part_of_an_argument_is_not_read_from_memory_that_resize_has_freed(size):
    argument, others = np.zeros(size), []

    def formula(x):
        part = x[1:]
        argument.resize(4 * size, refcheck=False)
        others.extend(np.full(size, 7.0) for _ in range(8))
        argument.resize(size, refcheck=False)
        return part + 1

    start = argument.ctypes.data
    try:
        assert_same_bits(nonan.fuse(formula)(argument), np.ones(size - 1))
    except ValueError as error:
        # A large argument is read-only during the call, and NumPy 2.6 will not resize it then.
        has_moved = argument.ctypes.data != start
        assert ("changed its place in memory" if has_moved else "read-only") in str(error)


@pytest.mark.parametrize("formula", [lambda x: x[1, 1:], lambda x: x.T, lambda x: x + 1])
def test_an_argument_that_changes_its_shape_is_named(formula):
    argument = np.zeros((4, 4))

    def body(x):
        argument.resize(16)
        return formula(x)

    with pytest.raises(ValueError, match="changed its shape"):
        nonan.fuse(body)(argument)
