"""What a fused function takes, returns and refuses."""

import collections
import dataclasses
import inspect

import nonan
import numpy as np
import pytest
from fuse.test_growth import chain
from nonan.testing import assert_same_bits

X = np.array([1.0, 2.0, 4.0])
Pair = collections.namedtuple("Pair", "first second")


def test_arguments_of_every_kind():
    @nonan.fuse
    def formula(x, /, pair, *rest, scale=1, axis=None, flip=False, **named):
        """Its own words."""
        total = (x + pair.first * pair.second + sum(rest[0]) + named["more"]["y"]) * scale
        return (-total if flip else total).sum(axis)

    got = formula([[1, 2, 3]], Pair(X, 2), [X, X], scale=0.5, axis=(0,), flip=True, more={"y": X})
    assert_same_bits(got, -(np.array([1, 2, 3]) + 5 * X) / 2)
    assert (formula.__name__, formula.__doc__) == ("formula", "Its own words.")
    assert "flip" in inspect.signature(formula).parameters


def test_results_of_every_kind():
    got = nonan.fuse(lambda x: (Pair(x + 1, None), {"total": [x.sum()]}, 3, X))(X)
    assert_same_bits(got[0].first, X + 1)
    assert (got[0].second, got[1:3]) == (None, ({"total": [7]}, 3))
    assert type(got[1]["total"][0]) is np.float64
    assert got[3] is X
    assert nonan.fuse(nonan.div_no_nan)(1, 0) == 0


def test_scalars_are_weak():
    x = np.ones(2, "float32")
    formula = lambda x: (x * 0.1, x * np.float64(0.1), x.sum() * 2, np.where(x > 0, 1, 2j))  # noqa: E731
    for got, expected in zip(nonan.fuse(formula)(x), formula(x), strict=True):
        assert_same_bits(got, expected)
    with pytest.raises(OverflowError):
        nonan.fuse(lambda x: x + 300)(np.ones(2, "uint8"))


def test_a_closed_over_value_is_never_stale():
    formula = nonan.fuse(lambda x: x * scale + offset)
    for scale, offset in (2, X), (3, -X), (0.5, 1):
        assert_same_bits(formula(X), X * scale + offset)


def test_methods_and_calls_within_calls():
    class Model:
        scale = 2

        @nonan.fuse
        def loss(self, x):
            return nonan.weighted_mean(inner(x, X) * self.scale, x)

    inner = nonan.fuse(lambda x, y: x + y)
    assert Model().loss(X) == 12
    assert Model().loss.explain(X).count("stage ") == 1


def test_an_intermediate_may_be_updated_in_place():
    def formula(x):
        y = alias = x.astype("float32")
        y += x / 3
        y **= 2
        total = before = y.sum()
        total += 1
        return alias, before, total

    for got, expected in zip(nonan.fuse(formula)(X * 3), formula(X * 3), strict=True):
        assert_same_bits(got, expected)


@dataclasses.dataclass
class Box:
    content: object


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, TypeError, "np.where"),
        (lambda x: max(x, 0), TypeError, "np.where"),
        (lambda x: float(x.sum()), TypeError, "no numbers"),
        (lambda x: np.asarray(x), TypeError, "no numbers"),
        (lambda x: x.tolist(), TypeError, "no numbers"),
        (lambda x: f"{x.sum():.2f}", TypeError, "no numbers"),
        (lambda x: x * [x[0], x[1], 1], TypeError, "a list of traced values"),
        (lambda x: setattr(y := x * 1, "shape", (3, 1)) or y, TypeError, "use reshape"),
        (lambda x: setattr(y := x * 1, "dtype", np.dtype(int)) or y + 1, TypeError, "or astype"),
        (lambda x: np.cumsum(x), TypeError, "numpy.cumsum"),
        (lambda x: np.where(x > 0), TypeError, "numpy.where"),
        (lambda x: np.vecdot(x, x), TypeError, "vecdot"),
        (lambda x: np.add.reduce(x), TypeError, "add.reduce"),
        (lambda x: np.add(x, 1, where=x > 1), TypeError, "'where'"),
        (lambda x: np.add(x, 1, out=x), TypeError, "cannot write to an argument"),
        (lambda x: np.add(x, 1, out=np.empty(3)), TypeError, "cannot write"),
        (lambda x: np.add(x, 1, out=(x * 1j).real), TypeError, "cannot write"),
        (lambda x: np.add(x, 1j, out=x + 1), TypeError, "cannot cast complex128"),
        (lambda x: np.add(x, [[1], [2]], out=x + 1), ValueError, "shape"),
        (lambda x: x + np.ones(2), ValueError, "broadcast"),
        (lambda x: x.astype(object) + 1, TypeError, "object"),
        (lambda x: x.astype("datetime64[s]"), TypeError, "datetime64"),
        (lambda x: x * np.longdouble(2), TypeError, np.dtype(np.longdouble).name),
        (lambda x: np.frompyfunc(abs, 1, 1)(x), TypeError, "object"),
        (lambda x: Box(x), TypeError, "not a Box"),
        (lambda x: nonan.fuse(lambda y: x + y)(X), TypeError, "as an argument"),
    ],
)
def test_what_cannot_be_traced_is_named(formula, error, message):
    with pytest.raises(error, match=message):
        nonan.fuse(formula)(X)


def test_a_traced_value_is_useless_after_its_call():
    strays = []
    nonan.fuse(lambda x: strays.append(x))(X)
    for use in (lambda: strays[0] + 1), (lambda: nonan.fuse(lambda x: strays[0])(X)):
        with pytest.raises(TypeError, match="outside the call"):
            use()


def test_a_value_too_large_to_exist_is_named():
    with pytest.raises(ValueError, match=r"^a value in a fused function has too many elements"):
        nonan.fuse(lambda x: (x[:, None] * x)[..., None] * x)(np.broadcast_to(1.0, 2**29))


def test_only_a_function_can_be_fused():
    with pytest.raises(TypeError, match="not a str"):
        nonan.fuse("x + y")


def test_too_large_a_graph_is_refused():
    with pytest.raises(ValueError, match="at most 100,000 nodes"):
        nonan.fuse(chain)(X, 100_000)
