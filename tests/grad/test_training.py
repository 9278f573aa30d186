"""Three models, trained on data with holes: plainly, with nonan, and on the data without them."""

import nonan
import numpy as np
import pytest
from numpy.testing import assert_allclose

RNG = np.random.default_rng(0)
INPUTS, TRUTH = RNG.standard_normal((64, 4), "float32"), RNG.standard_normal((4, 3), "float32")
VALUES = np.float32([-1, 0.5, 2])
STEPS = 400


def regression(xp):
    """Some targets are missing."""
    mask = np.arange(64 * 3).reshape(64, 3) % 5 > 0
    target = np.where(mask, INPUTS @ TRUTH, np.nan)
    kept = np.nonzero(mask)
    return (
        (target, mask),
        lambda pred, target, mask: nonan.weighted_mean((pred - target) ** 2, mask),
        lambda pred, target, mask: xp.where(mask, (pred - target) ** 2, 0).sum() / mask.sum(),
        lambda pred, target, mask: ((pred[kept] - target[kept]) ** 2).mean(),
    )


def softmax(xp, x):
    terms = xp.exp(x)
    return terms / terms.sum(-1)[:, None]


def attention(xp):
    """The first row may attend to nothing."""
    mask = np.arange(64 * 3).reshape(64, 3) % 7 > 0
    mask[0] = False
    target = nonan.softmax(INPUTS @ TRUTH / 4, mask) @ VALUES

    def error(weights, values, target):
        return (((weights * values).sum(-1) - target) ** 2).sum() / 64

    def plain(scores, mask, *others):
        return error(softmax(xp, scores + xp.where(mask, 0, -np.inf)), *others)

    return (
        (mask, VALUES, target),
        lambda scores, mask, *others: error(nonan.softmax(scores, mask), *others),
        plain,
        lambda scores, mask, values, target: plain(scores[1:], mask[1:], values, target[1:]),
    )


def divergence(xp):
    """The model gives the last class probability 0."""
    support = np.float32([1, 1, 0])
    prior = nonan.softmax(INPUTS @ TRUTH / 4, support)

    def plain(scores, support, prior):
        p = xp.exp(scores) * support
        p = p / p.sum(-1)[:, None]
        return xp.where(p > 0, p * xp.log(p / prior), 0).sum() / 64

    def ours(scores, support, prior):
        return nonan.rel_entr(nonan.normalize(np.exp(scores) * support), prior).sum() / 64

    return (
        (support, prior),
        ours,
        plain,
        lambda scores, support, prior: plain(scores[:, :2], support[:2], prior[:, :2]),
    )


def train_in_torch(model):
    torch = pytest.importorskip("torch")
    arrays, ours, plain, cleaned = model(torch)
    inputs, *tensors = map(torch.tensor, (INPUTS, *arrays))
    for loss in nonan.torch.fuse(ours), plain, cleaned:
        weights = torch.zeros(TRUTH.shape, requires_grad=True)
        optimizer, losses = torch.optim.SGD([weights], 0.5), []
        for _ in range(STEPS):
            optimizer.zero_grad()
            losses.append(loss(inputs @ weights, *tensors))
            losses[-1].backward()
            optimizer.step()
        yield weights.detach().numpy(), (losses[-1] / losses[0]).item()


def train_in_jax(model):
    jax = pytest.importorskip("jax")
    arrays, ours, plain, cleaned = model(jax.numpy)
    arrays = list(map(jax.numpy.asarray, arrays))
    for loss in nonan.jax.fuse(ours), plain, cleaned:

        def step(weights, _, loss=loss):
            value, gradient = jax.value_and_grad(lambda it: loss(INPUTS @ it, *arrays))(weights)
            return weights - 0.5 * gradient, value

        weights, losses = jax.lax.scan(step, np.zeros_like(TRUTH), length=STEPS)
        yield np.asarray(weights), float(losses[-1] / losses[0])


@pytest.mark.sweep(2)
@pytest.mark.parametrize("model", [regression, attention, divergence])
@pytest.mark.parametrize("train", [train_in_torch, train_in_jax])
def test_ours_converge_where_the_plain_weights_go_nan(train, model):
    (ours, remaining), (plain, _), (cleaned, _) = train(model)
    assert np.isnan(plain).any()
    assert remaining < 1e-3
    assert_allclose(ours, cleaned, 1e-3, 1e-4)
