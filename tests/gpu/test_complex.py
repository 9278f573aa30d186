"""Complex `exp`, `sqrt` and powers, and a radio interferometer's pipeline that needs them."""

import nonan
import numpy as np
import pytest
from gpu.complex_reference import LARGEST_WHOLE_EXPONENT, assert_within_bound
from gpu.support import THOROUGH, on_gpu
from nonan._ir.ops import TABLE
from nonan.gpu import _storage, asarray
from numpy import inf, nan
from ops_table import COMPLEX

from verify.gpu_functions import sampled

pytestmark = pytest.mark.usefixtures("gpu")
each_dtype = pytest.mark.parametrize("dtype", COMPLEX, ids=str)

SAMPLES = 40_000 if THOROUGH else 400


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def numbers(dtype):
    """Every mix of special parts, and parts of every size."""
    return nonan.complex_from_parts(*sampled(TABLE["arctan2"], np.finfo(dtype).dtype, SAMPLES))


@each_dtype
@pytest.mark.parametrize("ufunc", [np.exp, np.sqrt, np.square, np.reciprocal])
def test_a_function_is_within_its_bound(ufunc, dtype):
    z = numbers(dtype)
    assert_within_bound(ufunc, [z], on_gpu(ufunc, z))


@each_dtype
def test_a_part_of_an_exponential_is_finite_where_the_modulus_is_not(dtype):
    info = np.finfo(dtype)
    beyond = np.log(float(info.max)) + np.array([0.3, 90])
    z = np.array(beyond + 1j * np.array([np.pi / 4, info.smallest_subnormal]), dtype)
    got = on_gpu(np.exp, z)
    assert np.isfinite(got.imag).all()
    assert_within_bound(np.exp, [z], got)


@each_dtype
def test_a_power_is_within_its_bound(dtype):
    rng, z = np.random.default_rng(0), numbers(dtype)
    on_circle = np.exp(1j * rng.uniform(-4, 4, SAMPLES)).astype(dtype)
    long = rng.choice([-1, 1], SAMPLES) * (LARGEST_WHOLE_EXPONENT - 64) ** rng.random(SAMPLES)
    for base, exponent in [
        (z, rng.integers(-9, 10, len(z))),
        (z[::5], np.resize([2**29 + 64, -(2**29)], len(z[::5]))),
        (on_circle, long.round()),
        (z, rng.normal(size=len(z)) + 1j * rng.normal(size=len(z)).round()),
    ]:
        arrays = [base, exponent.astype(dtype)]
        assert_within_bound(np.power, arrays, on_gpu(np.power, *arrays))


@each_dtype
def test_whole_powers_that_can_be_exact_are(dtype):
    cases = [
        (1 + 1j, 8, 16),
        (2 - 3j, 5, 122 + 597j),
        (1 + 1j, -3, -0.25 - 0.25j),
        (1j, 2**20 + 1, 1j),
        (0, 3, 0),
        (0, -3, complex(inf, nan)),
        (0, 1.5, 0),
        (complex(nan, inf), 0, 1),
        (complex(nan, 1), 3, complex(nan, nan)),
        (-inf, 3, -inf),
        (complex(inf, inf), 3, complex(-inf, inf)),
        (complex(inf, nan), -3, 0),
    ]
    z, n, expected = np.array(cases, dtype).T
    got = on_gpu(np.power, z, n)
    np.testing.assert_array_equal([got.real, got.imag], [expected.real, expected.imag])


def test_operators_and_gradients_are_those_of_the_host():
    def formula(z):
        return (z**3 + z**2 + z**-1 + np.exp(z**0.5)).real.sum()

    z = np.complex64([1 + 2j, -0.5 + 0.1j, 3j])
    on_device, on_host = (nonan.value_and_grad(formula)(it) for it in (asarray(z), z))
    for got, expected in zip(on_device, on_host, strict=True):
        np.testing.assert_allclose(got.numpy(), expected, 1e-5)


ANTENNAS, TIMES, PIXELS = 8, 6, 9
DEAD_ANTENNA, SOURCE, FLUX = 5, (6, 2), 3


def observe(rng):
    """A calibrator of unit flux and then one source, with flagged data and a dead antenna."""
    places = rng.uniform(-2, 2, (TIMES, ANTENNAS, 2))
    u, v = np.moveaxis(places[:, :, None] - places[:, None], -1, 0)
    gains = rng.uniform(0.7, 1.4, ANTENNAS) * np.exp(1j * rng.uniform(-1, 1, ANTENNAS))
    gains[DEAD_ANTENNA] = 0
    axis = np.linspace(-0.5, 0.5, PIXELS)
    sky = FLUX * np.exp(-2j * np.pi * (u * axis[SOURCE[0]] + v * axis[SOURCE[1]]))
    is_flagged = rng.random(u.shape) < 0.05
    is_flagged |= is_flagged.swapaxes(1, 2) | np.eye(ANTENNAS, dtype=bool)
    scans = (np.where(is_flagged, nan, np.outer(gains, gains.conj()) * it) for it in (1, sky))
    return [*(it.astype("complex64") for it in scans), *map(np.float32, (~is_flagged, u, v, axis))]


def calibrate_and_image(calibrator, target, weights, u, v, axis):
    """StEFCal's iteration for the gains, and then a direct Fourier transform."""
    data = nonan.weighted_mean(calibrator, weights, axis=0)
    counts = weights.sum(0)
    gains = np.sqrt(nonan.weighted_mean(data, counts, axis=1))
    for _ in range(20):
        model = gains.conj()
        update = nonan.weighted_mean(
            nonan.div_no_nan(data, model), counts * abs(model) ** 2, axis=1
        )
        gains = (gains + update) / 2
    response = gains[:, None] * gains.conj()
    corrected = nonan.div_no_nan(target, response)
    # A baseline's phasor for one step of the grid, raised to the number of steps.
    steps = np.arange(PIXELS, dtype="int8").reshape(-1, 1, 1, 1) - PIXELS // 2
    east, north = (np.exp(2j * np.pi * it * (axis[1] - axis[0])) ** steps for it in (u, v))
    terms = (corrected * east[:, None] * north).real
    return gains, nonan.weighted_mean(terms, weights * abs(response) ** 2, axis=(2, 3, 4))


def test_calibration_and_imaging_stay_on_the_device(monkeypatch):
    arrays = observe(np.random.default_rng(0))
    with monkeypatch.context() as patch:
        patch.setattr(_storage, "download", lambda *_: pytest.fail("it downloaded an array"))
        results = calibrate_and_image(*map(asarray, arrays))
    gains, image = (it.numpy() for it in results)
    assert np.flatnonzero(gains == 0).tolist() == [DEAD_ANTENNA]
    assert np.unravel_index(image.argmax(), image.shape) == SOURCE
    assert image.max() == pytest.approx(FLUX, rel=1e-4)
    for got, expected in zip((gains, image), calibrate_and_image(*arrays), strict=True):
        np.testing.assert_allclose(got, expected, 1e-5, 1e-5, equal_nan=False, strict=True)
