"""A repeated eager call takes a shortcut, and gives what the first did."""

import nonan
import numpy as np
import pytest
from gpu.support import counting
from nonan.gpu import _array, _shortcuts, asarray
from nonan.testing import assert_same_bits
from ops_table import BFLOAT16

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture(autouse=True)
def _none_known():
    _shortcuts.known.clear()


@pytest.mark.parametrize(
    "call",
    [
        lambda x, n, s: x - n,
        lambda x, n, s: n[:, None] - x[::-2],
        lambda x, n, s: nonan.div_or(s, n, np.float32(s + 1)),
        lambda x, n, s: np.where(n > 40 + s, s, x),
        lambda x, n, s: np.floor(x * (s + 0.5)),
        lambda x, n, s: np.subtract(n, x, out=x),
        lambda x, n, s: np.add(n, s, out=x),
        lambda x, n, s: x.astype(BFLOAT16, copy=False) * (1 + 2**-8 + 2.0 ** (-30 - s)),
    ],
)
def test_new_arrays_and_values_take_it(call, monkeypatch):
    for s in 1, 2:
        x, n = counting(9, "float32") * s, counting(9, "int16")[::-1] - s
        assert_same_bits(call(asarray(x), asarray(n), s).numpy(), call(x, n, s))
        monkeypatch.setattr(_array, "resolve_call", None)


def test_overlap_is_told_apart():
    hosts = [counting(5000, "int32") + i for i in range(2)]
    arrays = list(map(asarray, hosts))
    for _ in range(2):
        for x, y in hosts, arrays:
            np.add(x[:-1], 1, out=y[1:])
            np.add(x[:-1], 1, out=x[1:])
            np.subtract(x, y, out=x)
            np.subtract(x, y, out=y)
    for got, expected in zip(arrays, hosts, strict=True):
        assert_same_bits(got.numpy(), expected)


def test_values_are_still_checked():
    x = asarray(np.int8([1, 2]))
    for value in 1, 1000, -1000, 2:
        assert (x < value).numpy().tolist() == [it < value for it in (1, 2)]
    for function, good, bad, error in (np.add, 1, 300, OverflowError), (pow, 3, -3, ValueError):
        function(x, good)
        with pytest.raises(error):
            function(x, bad)


def test_equal_dtypes_stay_apart():
    for code in "lql":
        assert (-asarray(np.ones(1, code))).dtype.char == code
