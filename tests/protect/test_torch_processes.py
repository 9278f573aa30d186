"""What needs an interpreter of its own."""

from pathlib import Path

import pytest
from processes import run_python

pytest.importorskip("torch")


def test_a_sample_of_pytorchs_ops_and_modules():
    """Importing their databases changes the settings of PyTorch and of Hypothesis."""
    pytest.importorskip("expecttest")
    run_python(
        f"""
        import sys
        from zlib import crc32
        sys.path.append({str(Path(__file__).parents[1])!r})
        from protect import torch_zeros
        from protect.torch_sweep import MASKED, MATTERS, UNCHANGED, entries, sweep

        # By name, so that each version of PyTorch gives the same ones.
        chosen = {{name: it for name, it in entries().items() if crc32(name.encode()) % 6 == 0}}
        outcomes = {{name: sweep(it, 1) for name, it in chosen.items()}}
        for name, it in outcomes.items():
            assert not (it.failed[UNCHANGED] or it.failed[MATTERS] or it.wrong), name
        masked = [it for it in outcomes.values() if it.checked[MASKED]]
        failed = [name for name, it in outcomes.items() if it.failed[MASKED]]
        assert len(failed) <= 0.05 * len(masked), failed
        assert sum(bool(it.needed) for it in masked) > 40
        assert sum(bool(it.checked[MATTERS]) for it in masked) > 40

        def without_nans(f):
            def hidden(x):
                x = x * 1
                if x.requires_grad:
                    x.register_hook(lambda it: it.nan_to_num(0, 0, 0))
                return f(x)

            return hidden

        problems = entries()
        counts = [torch_zeros.sweep(it, problems[it], 2) for it in ("sinc", "linalg.svdvals")]
        assert all(it["checked"] and not it["wrong"] for it in counts), counts
        assert torch_zeros.sweep("sinc", problems["sinc"], 1, without_nans)["wrong"]
        """
    )


@pytest.mark.slow
def test_a_change_in_the_private_names_of_pytorch_breaks_only_protect():
    run_python(
        """
        import pytest, torch, torch._dynamo

        del torch._C._will_engine_execute_node
        import nonan.torch

        x = torch.zeros((), requires_grad=True)
        assert torch.autograd.grad(nonan.torch.fuse(lambda x: 2 * x)(x), x)[0] == 2
        for it in nonan.torch.protect, nonan.torch.diagnose:
            with pytest.raises(ImportError, match="do not work with PyTorch"):
                it(x.sum)
        """
    )


def test_a_deep_graph_is_freed_within_the_stack():
    """PyTorch would crash, as it does after any walk over such a graph. A thread has less stack."""
    run_python(
        """
        import sys, threading, torch, nonan.torch

        # So the import needs none of the private names of PyTorch's that `protect` does.
        assert "nonan.torch._protect" not in sys.modules
        assert "nonan" in torch.compiler.list_backends()

        def run():
            y = x
            for _ in range(20_000):
                y = y + 1
            nonan.torch.protect(y.sqrt()[1]).backward()

        x = torch.tensor([-1e6, 20_000], requires_grad=True)
        threading.stack_size(2**20)
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
        torch.testing.assert_close(x.grad, torch.tensor([0, 1 / 400]))
        """
    )
