"""threadpoolctl lists and limits the pool."""

import nonan
import pytest
import threadpoolctl
from processes import run_python, start_python

COUNT = "print([it['user_api'] for it in threadpoolctl.threadpool_info()].count('nonan'))"


def test_the_pool_is_listed_once():
    nonan.register_threadpoolctl()
    nonan.register_threadpoolctl()
    nonan.set_num_threads(5)
    (info,) = threadpoolctl.ThreadpoolController().select(user_api="nonan").info()
    assert (info["num_threads"], info["version"]) == (5, nonan.__version__)


@pytest.mark.parametrize(
    ("limit", "user_api", "threads"),
    [(1, None, 1), (3, "nonan", 3), (1, "blas", 5), (0, "nonan", 1), (5000, "nonan", 1024)],
)
def test_a_limit_is_applied_and_undone(limit, user_api, threads):
    nonan.register_threadpoolctl()
    nonan.set_num_threads(5)
    with threadpoolctl.threadpool_limits(limit, user_api):
        assert nonan.get_num_threads() == threads
    assert nonan.get_num_threads() == 5


def test_registration_is_automatic_only_if_threadpoolctl_came_first():
    assert run_python(f"import threadpoolctl, nonan; {COUNT}") == "1"
    output = run_python(f"""
        import sys, nonan
        assert "threadpoolctl" not in sys.modules
        import threadpoolctl
        {COUNT}
        nonan.register_threadpoolctl()
        {COUNT}
    """)
    assert output.split() == ["0", "1"]


@pytest.mark.parametrize("module", ["None", "type(sys)('too_old')"])
def test_without_a_usable_threadpoolctl_only_the_call_fails(module):
    process = start_python(f"""
        import sys
        sys.modules["threadpoolctl"] = {module}
        import nonan
        nonan.register_threadpoolctl()
    """)
    assert "ImportError: register_threadpoolctl needs threadpoolctl 3.2" in process.stderr
    assert 'File "<string>", line 5' in process.stderr
