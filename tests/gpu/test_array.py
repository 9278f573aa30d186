"""The interface of `nonan.gpu.Array`."""

import collections
import copy
import dataclasses
import operator
import pickle

import nonan
import numpy as np
import pytest
from gpu.support import ALL_DTYPES, hard_values
from nonan.gpu import Array, asarray
from nonan.testing import assert_same_bits

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_a_round_trip_keeps_every_bit(dtype):
    (host,) = hard_values(dtype, 30, 1)
    for length in (0, 1, 2, 3, 5, len(host)):
        assert asarray(host[:length]).numpy().tobytes() == host[:length].tobytes()


@pytest.mark.parametrize("nbytes", [2**16 + 1, 2**22, 2**22 + 3, 5 * 2**22 - 1])
def test_transfers_across_staging_buffers(nbytes):
    host = np.random.default_rng(0).integers(0, 256, nbytes, np.uint8)
    assert np.array_equal(asarray(host).numpy(), host)


@pytest.mark.parametrize(
    "host",
    [2.5, [[1, 2]], np.arange(6.0).reshape(2, 3).T, np.arange(3, dtype=">i4"), np.arange(9)[::-2]],
)
def test_asarray_takes_what_numpy_takes(host):
    assert_same_bits(asarray(host).numpy(), np.asarray(host))
    assert_same_bits(asarray(host, "float32").numpy(), np.asarray(host, "float32"))


def test_asarray_copies_host_data_and_keeps_gpu_arrays():
    host = np.ones(3)
    x = asarray(host)
    host[:] = 0
    assert asarray(x) is x is asarray(x, float)
    assert x.astype(float) is not x
    assert_same_bits(asarray(x, "float32").numpy(), np.ones(3, "float32"))


MASKED = np.ma.array([1.0, 2.0], mask=[False, True])


class ReadsAsMasked:
    """Like a netCDF variable."""

    def __array__(self, dtype=None, copy=None):
        return MASKED


@pytest.mark.parametrize(
    "host",
    [
        MASKED,
        np.ma.masked,
        [MASKED, MASKED],
        ([[1.0, 2.0], MASKED],),
        collections.deque([MASKED]),
        ReadsAsMasked(),
        [ReadsAsMasked()],
    ],
    ids=lambda host: type(host).__name__,
)
def test_a_mask_is_never_dropped(host):
    x = asarray(np.ones((1, 2, 2)))
    for upload in (
        lambda: asarray(host),
        lambda: asarray(host, "float32"),
        lambda: nonan.div_no_nan(x, host),
        lambda: np.where(x, host, 0),
        lambda: operator.setitem(x, ..., host),
    ):
        with pytest.raises(TypeError, match=r"GPU does not take .* whose mask|drop the masks"):
            upload()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_has_its_own_memory(duplicate):
    x = asarray([1.0, 2.0])
    other = duplicate(x)
    x += 1
    assert other.numpy().tolist() == [1, 2]


def test_public_names():
    def public(it):
        return {name for name in dir(it) if not name.startswith("_")}

    assert public(nonan.gpu) == set(nonan.gpu.__all__)
    # Pickles and tracebacks record where a class lives.
    assert {it.__module__ for it in (Array, nonan.gpu.Adapter, nonan.gpu.GpuError)} == {"nonan.gpu"}


def test_attributes():
    x = asarray(np.zeros((3, 5), "float16"))
    assert (x.shape, x.dtype, x.ndim, x.size, x.nbytes, len(x)) == ((3, 5), "float16", 2, 15, 30, 3)
    assert (np.shape(x), np.ndim(x)) == ((3, 5), 2)
    assert [row.shape for row in x] == [(5,)] * 3
    with pytest.raises(AttributeError):
        x.shape = (15,)
    for needs_an_axis in (len, iter):
        with pytest.raises(TypeError, match="0-d"):
            needs_an_axis(x[0, 0])


def test_one_element_converts_to_a_scalar():
    x = asarray([[2.5]])
    assert (x.item(), float(x), int(x), complex(x), bool(x)) == (2.5, 2.5, 2, 2.5, True)
    assert not asarray(0)
    for convert in (Array.item, float, bool):
        with pytest.raises(ValueError, match="this has 2"):
            convert(asarray([1.0, 2.0]))


@pytest.mark.parametrize("leave", [np.asarray, np.array, pickle.dumps, lambda x: asarray([x])])
def test_numpy_is_the_only_way_down(leave):
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        leave(asarray([1.0]))


def test_the_constructor_points_to_asarray():
    with pytest.raises(TypeError, match="asarray"):
        Array([1.0])


def test_host_operands_are_uploaded():
    host = np.float32([1, 0, 4])
    for result in (nonan.div_no_nan(host, asarray(host)), nonan.div_no_nan(asarray(host), host)):
        assert_same_bits(result.numpy(), np.float32([1, 0, 1]))
    assert_same_bits((host + asarray(host)).numpy(), host + host)
    assert_same_bits((asarray(host) + [1, 2, 3]).numpy(), host + [1, 2, 3])  # noqa: RUF005


def test_scalars_are_cast_with_numpys_warnings_and_errors():
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert (asarray(np.float16([1])) * 1e10).item() == np.inf
    with pytest.raises(OverflowError):
        asarray(np.uint8([1])) + 300


@pytest.mark.parametrize("casting", ["no", "equiv", b"equiv", "safe", "same_kind"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_casting_rules_treat_scalars_as_numpy_does(dtype, casting):
    host = np.ones(3, dtype)
    for scalar in (True, 2, 2.0, np.float32(2)):
        try:
            expected = np.add(host, scalar, casting=casting)
        except TypeError:
            with pytest.raises(TypeError, match="cast"):
                np.add(asarray(host), scalar, casting=casting)
        else:
            assert_same_bits(np.add(asarray(host), scalar, casting=casting).numpy(), expected)


def test_out_is_filled_cast_and_returned():
    out = asarray(np.zeros((2, 3), "float16"))
    assert nonan.div_no_nan(np.float32([1, 2, 3]), 4, out=out) is out
    assert_same_bits(out.numpy(), np.float16([[0.25, 0.5, 0.75]] * 2))


def test_bad_shapes_and_outputs_are_refused():
    x = asarray(np.ones(3, "float32"))
    with pytest.raises(ValueError, match="broadcast"):
        x + np.ones(2)
    with pytest.raises(ValueError, match="broadcast"):
        np.add(x, x, out=x[:1])
    with pytest.raises(ValueError, match="broadcast"):
        x[:2] = x
    with pytest.raises(TypeError, match="must be a GPU array"):
        np.add(x, x, out=np.empty(3))
    with pytest.raises(TypeError, match="same_kind"):
        np.add(x, x, out=x.astype(int))
    with pytest.raises(ValueError, match="reshape"):
        x.reshape(2, -1)
    with pytest.raises(IndexError):
        x[3]
    with pytest.raises(np.exceptions.AxisError):
        x.sum(axis=1)


def test_a_container_with_its_own_ufuncs_gets_the_call():
    class Labelled:
        def __array_ufunc__(self, *args, **kwargs):
            return "labelled"

    assert asarray([1.0]) + Labelled() == "labelled"


def test_views_share_memory_where_numpys_do():
    host = np.arange(12, dtype="complex64").reshape(3, 4)
    x = asarray(host)
    for array in (host, x):
        element, copied = array[0, 1], array.T.reshape(12)
        array.reshape(-1)[1:3] += 100
        array.T[0] = 7
        array.imag[1:, ...] = array.real[:-1]
        copied += element
    assert_same_bits(x.numpy(), host)
    assert (element.item(), copied[3].item()) == (1, 2)


def test_in_place_operators_rebind_a_scalar():
    total = asarray([1, 2]).sum()
    first = total
    total += 1
    total /= 8
    assert (first.item(), total.item(), (asarray([3.0]) ** 2).item()) == (3, 0.5, 9)


@pytest.mark.parametrize(
    "derive",
    [
        lambda s: s[None],
        lambda s: s[...],
        lambda s: s.reshape(1),
        lambda s: s.ravel(),
        lambda s: np.expand_dims(s, 0),
        lambda s: s.real,
        lambda s: s.imag[None],
    ],
)
def test_a_scalar_has_no_views(derive):
    outcomes = []
    for place in np.asarray, asarray:
        total = place([1 + 2j, 2 + 3j]).sum()
        derived = derive(total)
        derived *= 2
        outcomes.append((total.item(), derived.item(), derived.shape))
    assert outcomes[0] == outcomes[1]


def test_a_scalar_can_be_assigned_to():
    total = asarray([1j, 2]).sum()
    total[...] = 5
    total.imag = 7
    assert total.item() == 5 + 7j


@pytest.mark.parametrize("shape", [(2**40, 0), (0, 2**40), (2**20, 0, 2**20)])
def test_reducing_no_elements_takes_no_memory(shape):
    nothing = nonan.gpu.zeros(shape, np.float32)
    assert (nothing.sum().item(), nothing.any().item(), nothing.all().item()) == (0, False, True)


def test_parts_can_be_assigned():
    host = np.complex64([1 + 2j, 3j])
    x = asarray(host)
    for array in (host, x):
        array.real += 1
        array.imag = [5, 6]
    assert_same_bits(x.numpy(), host)
    with pytest.raises(TypeError, match="no imaginary parts"):
        x.real.imag = 1


def test_assignment_drops_leading_axes_of_length_one():
    x = asarray(np.zeros(3))
    x[:] = asarray([[[1.0, 2, 3]]])
    assert x.numpy().tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=r"\(1, 2, 3\)"):
        x[:] = np.ones((1, 2, 3))


def test_adapters_are_frozen_records_with_hardware_first(adapter):
    found = nonan.gpu.adapters()
    assert nonan.gpu.is_available()
    assert adapter in found
    assert {it.backend for it in found} <= {"vulkan", "metal", "dx12", "gl"}
    assert found == sorted(found, key=lambda it: it.is_software)
    with pytest.raises(dataclasses.FrozenInstanceError):
        adapter.name = "other"
