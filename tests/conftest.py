import gc
import os

import hypothesis
import nonan
import pytest
import sweeps
from device import DEVICE
from nonan import _nonan

# JAX would take any GPU that it finds. It raises an error if it lacks a platform that is named.
os.environ["JAX_PLATFORMS"] = "cuda,cpu" if DEVICE == "cuda" else "cpu"

# With the frameworks loaded, each full collection takes most of a second.
gc.set_threshold(100_000)

pytest.register_assert_rewrite("ops_table", "fuse.support", "fuse.reference", "gpu.support")

_QUICK_COMPILES = "--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"
_COMMON = {"deadline": None, "suppress_health_check": list(hypothesis.HealthCheck)}
hypothesis.settings.register_profile("sample", max_examples=8, derandomize=True, **_COMMON)
hypothesis.settings.register_profile("quick", max_examples=30, derandomize=True, **_COMMON)
hypothesis.settings.register_profile(
    "fuzz", max_examples=2000, derandomize=False, print_blob=True, **_COMMON
)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="run only a sample of each long sweep")


def pytest_configure(config):
    if not config.getoption("--sample"):
        return
    if not config.getoption("--hypothesis-profile"):
        hypothesis.settings.load_profile("sample")
    # On the tests' tiny arrays, compiling in lavapipe and XLA takes most of the time.
    os.environ.setdefault("GALLIVM_PERF", "nopt")
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    os.environ.setdefault("XLA_FLAGS", " ".join(_QUICK_COMPILES))
    # An idle OpenMP thread would spin on the core of another worker.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--sample"):
        dropped = sweeps.left_out(items)
        config.hook.pytest_deselected(items=[it for it in items if it in dropped])
        items[:] = [it for it in items if it not in dropped]


def pytest_collection_finish():
    """The tests and their libraries live to the end, and no collection need visit them again."""
    # At its first use Hypothesis looks for references, and cannot see frozen ones.
    hypothesis.find(hypothesis.strategies.booleans(), bool)
    gc.freeze()


def pytest_sessionfinish(session):
    """With NONAN_REQUIRE_LIBRARIES=1, a test that skipped for want of a library fails the run."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("NONAN_REQUIRE_LIBRARIES") == "1" and reporter:
        reasons = {report.longrepr[2] for report in reporter.stats.get("skipped", ())}
        if missing := sorted(reason for reason in reasons if "could not import" in reason):
            pytest.exit(f"NONAN_REQUIRE_LIBRARIES is set: {missing}", pytest.ExitCode.TESTS_FAILED)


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


@pytest.fixture(scope="module")
def cluster():
    """A client of two dask worker processes on the loopback interface."""
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 2, "memory_limit": 0}
    # Even without a dashboard the scheduler serves HTTP, by default on a fixed port.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client
