"""`str`, `repr` and `format` of GPU arrays."""

import math

import numpy as np
import pytest
from gpu.support import ALL_DTYPES, counting
from nonan.gpu import _storage, asarray, zeros

pytestmark = pytest.mark.usefixtures("gpu")


def assert_shown_as(x, host):
    assert (str(x), f"{x}", repr(x)) == (str(host), f"{host}", repr(host).replace("arr", "Arr"))


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_every_dtype(dtype):
    for shape in (), (0, 3), (2, 3), (1001,):
        host = counting(shape, dtype)
        assert_shown_as(asarray(host), host)


@pytest.mark.parametrize(
    "options",
    [{}, {"edgeitems": 1, "precision": 2}, {"threshold": 0}, {"legacy": "1.25"}, {"linewidth": 50}],
    ids=str,
)
def test_large_arrays_and_views_follow_numpys_options(options):
    for shape in (), (5,), (100_000,), (7, 6, 40):
        host = np.random.default_rng(0).normal(size=shape)
        with np.printoptions(**options):
            assert_shown_as(asarray(host), host)
            if shape:
                assert_shown_as(asarray(host)[::-1].T, host[::-1].T)


def test_only_the_edges_are_downloaded(monkeypatch):
    sizes, download = [], _storage.download

    def counted(view, dtype):
        sizes.append(math.prod(view.layout.shape))
        return download(view, dtype)

    monkeypatch.setattr(_storage, "download", counted)
    x = zeros((500, 600))
    str(x), repr(x)
    assert sizes == [36, 36]


def test_a_format_takes_a_scalar():
    x = asarray(np.float32([1, 0.25]))
    assert f"{x.sum():.3f} {x.sum()} {(x > 0).sum():03d}" == "1.250 1.25 002"
    with pytest.raises(TypeError, match=r"'\.3f' is for a scalar"):
        f"{x:.3f}"
