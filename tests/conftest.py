import hypothesis
import nonan
import pytest
from nonan import _nonan

pytest.register_assert_rewrite("ops_table")

_COMMON = {"deadline": None, "suppress_health_check": list(hypothesis.HealthCheck)}
hypothesis.settings.register_profile("quick", max_examples=30, derandomize=True, **_COMMON)
hypothesis.settings.register_profile(
    "fuzz", max_examples=2000, derandomize=False, print_blob=True, **_COMMON
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(params=_nonan.simd_levels())
def simd_level(request):
    """Runs the test once at each SIMD level of this CPU."""
    _nonan.set_simd_level(request.param)
    return request.param


@pytest.fixture(autouse=True)
def _restore_settings():
    threads, level = nonan.get_num_threads(), _nonan.get_simd_level()
    yield
    nonan.set_num_threads(threads)
    _nonan.set_simd_level(level)
