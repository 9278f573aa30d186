"""What `torch.export` saved with a release runs in every later one.

`stored/format-1.pt2` was written by commit b8e90ab, from `Program` on `operands()`. Never make it
again. Its formulas have every kind of node.
"""

from pathlib import Path

import nonan
import numpy as np
import pytest
import scipy.special

torch = pytest.importorskip("torch")


def element_wise(x, w, mask):
    z = nonan.complex_div(nonan.complex_from_parts(x, w), 2 + 1j)
    guarded = nonan.div_or(x, w, 7) + nonan.xlogy(w, abs(x)) + nonan.kl_div(w, 3)
    borrowed = np.hypot(x, w) + scipy.special.expit(x) + np.divmod(x, 2)[1] + x**3
    return z.real * z.imag + abs(z), np.where(mask & (x > 0), guarded, -x), borrowed.astype("f4")


def views_and_reductions(x, w, mask):
    parts = x[::-1, 1:].T.reshape(2, 3)[None, 1] * w.max(0)[:3] + x.imag[0, 0]
    return parts, x.sum(0) / w.mean(), x.min(1, keepdims=True), mask.any(1) * x[:, 0] + mask.all()


def statistics(x, w, mask):
    return (
        nonan.weighted_sum(x, w, axis=1, skipna=True),
        nonan.weighted_mean(x, mask, axis=0, skipna=True, fill=0),
        nonan.weighted_var(x, w, ddof=1, fill=-1),
        nonan.weighted_std(x, axis=-1, keepdims=True),
        nonan.cross_entropy(w, abs(x)),
        nonan.normalize(x, ord=2) + nonan.normalize(x, ord=np.inf, fill=np.nan),
        nonan.logsumexp(x, w),
        nonan.softmax(x, mask) + nonan.log_softmax(x, axis=0),
    )


def gradient(x, w, mask):
    def loss(x, w):
        return nonan.weighted_var(x[:, ::2], w[:, ::2], ddof=1) + (x[1] / (w[0] + 1)).sum()

    return nonan.grad(loss, (0, 1))(x, w)


class Program(torch.nn.Module):
    def forward(self, *operands):
        bodies = element_wise, views_and_reductions, statistics, gradient
        return [it for body in bodies for it in nonan.torch.fuse(body)(*operands)]


def operands():
    x = torch.tensor([[0.5, -1.25, 3, 2], [4, 0.75, -2.5, 1.5]], dtype=torch.float64)
    w = torch.tensor([[1, 0, 2, 0.5], [3, 0, 1, 2]], dtype=torch.float64)
    return x.requires_grad_(), w, w > 0


def with_gradient(program):
    given = operands()
    results = program(*given)
    return *results, *torch.autograd.grad(sum(it.sum() for it in results), given[0])


@pytest.mark.skipif(torch.__version__ < "2.9", reason="a later PyTorch wrote the archive")
def test_values_and_gradients():
    expected = with_gradient(Program())
    stored = torch.export.load(Path(__file__).with_name("stored") / "format-1.pt2")
    assert sum("nonan.formula" in str(it.target) for it in stored.graph.nodes) == 4
    torch.testing.assert_close(with_gradient(stored.module()), expected, rtol=1e-13, atol=1e-14)
