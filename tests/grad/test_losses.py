"""The losses of language models: their transforms, their memory and their traffic."""

import tracemalloc

import nonan
import numpy as np
import pytest

from benches import training

torch = pytest.importorskip("torch")
fuse, func = nonan.torch.fuse, torch.func

LABELS, MASK = torch.tensor([2, -100, 0]), torch.tensor([True, False, True, True])


def masked(x):
    return x.masked_fill(~MASK, -torch.inf)


PAIRS = {
    "softmax": (lambda x: nonan.softmax(x, MASK), lambda x: masked(x).softmax(-1)),
    "log_softmax": (lambda x: nonan.log_softmax(x, axis=0), lambda x: x.log_softmax(0)),
    "logsumexp": (lambda x: nonan.logsumexp(x, MASK, axis=1), lambda x: masked(x).logsumexp(1)),
    "labels": (
        lambda x: nonan.softmax_cross_entropy(x, LABELS, ignore_index=-100),
        lambda x: -x.log_softmax(1).gather(1, LABELS.relu()[:, None])[:, 0] * (LABELS >= 0),
    ),
}


def batched_cotangents(f, x):
    y = f(x := x.clone().requires_grad_())
    rows = torch.eye(y.numel(), dtype=y.dtype).reshape(-1, *y.shape)
    return torch.autograd.grad(y, x, rows, is_grads_batched=True)


TRANSFORMS = {
    "vmap": lambda f, x: func.vmap(func.grad(lambda x: f(x).cos().sum()), 2)(
        torch.stack([x, -x], 2)
    ),
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "hessian": lambda f, x: func.hessian(lambda x: f(x).cos().sum())(x),
    "twice": lambda f, x: torch.autograd.functional.hessian(lambda x: f(x).cos().sum(), x),
    "batched cotangents": batched_cotangents,
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", PAIRS)
def test_transforms_agree_with_pytorchs_own(name, transform, path):
    (ours, theirs), x = PAIRS[name], torch.arange(12.0, dtype=torch.float64).reshape(3, 4).sin()
    torch.testing.assert_close(*(TRANSFORMS[transform](it, x) for it in (fuse(ours), theirs)))


@pytest.mark.parametrize("make", [training.token_loss, training.distillation])
def test_no_array_of_the_size_of_the_logits_but_the_gradient(make):
    case = make(logits := torch.randn(64, 50_257, requires_grad=True))
    tracemalloc.start()
    fuse(case.ours)(*case.tensors).backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert logits.nbytes <= peak < 1.25 * logits.nbytes


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("make", "most"),
    [(training.masked_softmax, 1.67), (training.token_loss, 1.67), (training.log_softmax, 3.21)],
)
def test_no_pass_through_memory_is_added_off_the_cpu(make, most, dtype):
    case = make(torch.empty(1024, 50_257, dtype=dtype, device="meta", requires_grad=True))
    ours, theirs = (
        training.eager_bytes(it, case.tensors) for it in (fuse(case.ours), case.by_hand)
    )
    assert ours <= most * theirs


@pytest.mark.filterwarnings("ignore:dynamo_pgo force disabled")
@pytest.mark.slow
def test_a_compiled_log_softmax_keeps_no_mask_for_its_backward_pass():
    logits = torch.randn(8, 5000, requires_grad=True)
    # PyTorch's own reads and writes five such arrays.
    assert training.compiled_bytes(fuse(nonan.log_softmax), [logits]) < 5.01 * logits.nbytes


def test_a_label_out_of_range_raises_in_jax_or_gives_nan_under_jit():
    jax = pytest.importorskip("jax")
    logits, labels = jax.numpy.zeros((3, 4)), jax.numpy.array([1, 4, -100])

    def losses(logits):
        return nonan.jax.softmax_cross_entropy(logits, labels, ignore_index=-100)

    with pytest.raises(IndexError, match="4"):
        losses(logits)
    np.testing.assert_allclose(jax.jit(losses)(logits), [np.log(4), np.nan, 0], 1e-6)


def test_pytorchs_class_weights_are_refused_with_advice_that_works():
    logits, labels = torch.tensor([[1.0, 2, 3]] * 2), torch.tensor([0, 2])
    weight, loss = torch.tensor([1.0, 2, 5]), nonan.torch.softmax_cross_entropy
    with pytest.raises(ValueError, match=r"weight\[labels\] to weighted_mean.*w\[None\]"):
        loss(logits, labels, weight)
    mean = nonan.torch.weighted_mean(loss(logits, labels), weight[labels])
    torch.testing.assert_close(mean, torch.nn.functional.cross_entropy(logits, labels, weight))
    torch.testing.assert_close(
        loss(logits, labels, weight[None]), loss(logits + weight.log(), labels)
    )
