"""Indexing, reshaping, transposing and clipping, of arguments and of computed values."""

import itertools

import nonan
import numpy as np
import pytest
from fuse.support import assert_is_its_body, stages_of, whole_numbers
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from nonan.testing import assert_same_bits
from ops_table import BFLOAT16

#: Each takes an array of shape (4, 3, 6).
VIEWS = [
    *(lambda x: x[..., :3], lambda x: x[:, None], lambda x: x[1], lambda x: x[-1, 2, ::-2]),
    *(lambda x: x[1, 2, 3], lambda x: x[1, 2, 3, ...], lambda x: x[5:], lambda x: x[None][:0]),
    *(lambda x: x[np.int64(1) :, np.uint8(2)], lambda x: x[::-1][1:][:, ::2][..., None, 4:0:-1]),
    *(lambda x: x.T, lambda x: x.mT, lambda x: x.transpose(1, 0, 2), lambda x: x.transpose()),
    *(lambda x: np.transpose(x, [2, 0, -2]), lambda x: np.swapaxes(x, 0, -1)),
    *(lambda x: np.moveaxis(x, [0, 1], [-1, 0]), lambda x: np.expand_dims(x, (0, -1)).squeeze(0)),
    *(lambda x: x.reshape(-1), lambda x: x.reshape(12, 6), lambda x: np.reshape(x, (4, -1, 2))),
    *(lambda x: x.reshape((6, 12)), lambda x: x.T.ravel()[::5], lambda x: np.squeeze(x[:1, :, :1])),
    *(lambda x: x[:, 1:].reshape(8, 6).T.reshape(4, 12).T.flatten(), lambda x: sum(x)),
]
VALUES = {
    "argument": lambda x, y: x,
    "computed": lambda x, y: x * 2 - x[0],
    "broadcast": lambda x, y: np.where(y > 0, x, y.sum(0)) - x[:, :1] + y[:, :, :1],
    "reduced": lambda x, y: (x[..., None] * y[:, :, None]).sum(-1),
}


@pytest.mark.parametrize("value", VALUES)
def test_each_view_of_each_kind_of_value(value):
    x, y = whole_numbers((4, 3, 6)), whole_numbers((4, 1, 6), "int8", seed=1)
    for view, array in itertools.product(VIEWS, [x, np.asfortranarray(x)]):

        def formula(x, y, view=view):
            viewed = view(VALUES[value](x, y))
            return viewed, (viewed + 1).sum(), VALUES[value](x, y)

        assert_is_its_body(formula, array, y)


@settings(max_examples=max(settings().max_examples, 200))
@given(array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5), st.data())
def test_one_index_after_another(shape, data):
    x, keys = whole_numbers(shape), []
    viewed = x
    for _ in range(3):
        keys.append(data.draw(basic_indices(viewed.shape, allow_newaxis=True)))
        viewed = viewed[keys[-1]]
    y = whole_numbers([data.draw(st.sampled_from([1, n])) for n in shape[1:]], seed=1)
    assert_is_its_body(lambda x, y: ((x - y)[keys[0]] * 2)[keys[1]][keys[2]], x, y)


def test_a_view_of_a_computed_value_stores_nothing():
    x = np.broadcast_to(1.0, (4000, 4000, 4))
    for formula in [
        lambda x: (x * 2 + x[0])[..., :3].sum(),
        lambda x: ((x * x)[1:] - (x * x)[:-1]).T.max(),
        lambda x: (x * x[:, :, :1]).reshape(-1, 4).sum(0),
    ]:
        assert stages_of(formula, x).count("stage ") == 1


def test_a_view_follows_the_order_of_its_source():
    x = whole_numbers((4, 5, 6))
    for formula in (lambda x: x.T * 2), (lambda x: (x * 2).transpose(1, 2, 0) + 1):
        assert nonan.fuse(formula)(x).strides == formula(x).strides


@pytest.mark.parametrize(
    ("formula", "error"),
    [
        (lambda x: x[3], IndexError),
        (lambda x: x[0, 0, 0], IndexError),
        (lambda x: x[..., ...], IndexError),
        (lambda x: x[::0], ValueError),
        (lambda x: x.reshape(4), ValueError),
        (lambda x: x.transpose(0), ValueError),
        (lambda x: x.transpose(0, 0), ValueError),
        (lambda x: x.squeeze(0), ValueError),
        (lambda x: x.swapaxes(0, 2), np.exceptions.AxisError),
    ],
)
def test_a_bad_view_raises_as_in_numpy(formula, error):
    for function in formula, nonan.fuse(formula):
        with pytest.raises(error):
            function(np.ones((3, 2)))


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "float16", BFLOAT16, "float64"], ids=str
)
def test_clip_has_numpys_dtypes_and_values(dtype):
    x = (np.arange(7) - 3).astype(dtype)
    bounds = [None, 1, 2.5, -300, 300, np.float32(2), np.nan, np.int16([2] * 7), [[1], [3]]]
    for low, high in itertools.product(bounds, repeat=2):
        try:
            expected = np.clip(x, low, high)
        except (OverflowError, TypeError):
            continue
        assert_same_bits(nonan.fuse(lambda x: np.clip(x, low, high))(x), expected)  # noqa: B023


def test_the_ways_to_write_clip_and_conjugate():
    x = np.array([-1.0, 0.5, 2])
    assert_is_its_body(lambda x: (x.clip(0), x.clip(max=1), np.clip(x, min=0, max=1)), x)
    assert_is_its_body(lambda x: (np.clip(1, x, 3), np.clip([0, 1, 9], a_min=x, a_max=3)), x)
    small = np.int8([1, 2])
    assert_is_its_body(lambda x: (np.clip(1.0, x, None), np.clip(300, None, x)), small)
    assert_is_its_body(
        lambda x: (np.max(x, 0, None, True), np.clip(x, 0, 1, None), x.ravel("C")), x
    )
    assert_is_its_body(lambda z: (z.conjugate(), np.conjugate(z), (z != 0).conj()), x + 1j)
    assert_same_bits(nonan.fuse(np.clip)(np.array([-0.0, np.nan]), 0, 1), [0, np.nan])
