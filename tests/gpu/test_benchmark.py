"""The parts of benches/gpu.py and cuda.py that otherwise run only beside a hardware GPU."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture
def benchmark_script():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benches" / "gpu.py")))


def broken(*_):
    raise OSError


def test_a_peer_that_cannot_start_is_left_out_with_the_reason(benchmark_script, capsys):
    benchmark_script.PEERS.clear()
    benchmark_script.PEERS.update(os=broken, re=lambda: None, math=lambda: "peer", absent=broken)
    assert benchmark_script.find_peers() == ["peer"]
    assert capsys.readouterr().out.splitlines() == [
        "os is left out: OSError:",
        "re is left out: it sees no GPU",
    ]


def test_targets_are_judged_though_a_peer_fails(benchmark_script, adapter, capsys):
    working = benchmark_script.Peer("PyTorch", np.asarray, np.multiply, lambda _: None)
    peers = [working._replace(name="CuPy", divide=broken), working]
    benchmark_script.bench(np.dtype("float32"), 16, peers, judge=True)
    lines = capsys.readouterr().out.splitlines()
    judged = [line.split()[0] for line in lines if "(target " in line]
    assert judged == ["mul_no_nan", "div_no_nan", "x.sum()", "PyTorch"]
    assert "  CuPy could not run it: OSError:" in lines


@pytest.mark.parametrize(("library", "rows"), [("torch", 5), ("jax", 3)])
def test_the_benchmark_for_cuda_runs_on_the_cpu(library, rows, monkeypatch):
    pytest.importorskip(library)
    from benches import cuda

    monkeypatch.setattr(cuda, "seconds", lambda call, wait: [wait(call()), 0.002][1])
    table = cuda.in_torch("cpu", 4, "eager") if library == "torch" else cuda.in_jax("cpu", 4)
    assert [line.endswith("| 2.0 ms |") for line in table.splitlines()[2:]] == [True] * rows
