"""`nonan.torch.diagnose`."""

import copy
import inspect

import nonan
import pytest

torch = pytest.importorskip("torch")

from torch import inf, nan, nn  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

diagnose = nonan.torch.diagnose


def leaf(*values):
    return torch.tensor(values, dtype=torch.float32, requires_grad=True)


def summary(report):
    return [(it.op, it.phase, it.count, it.reaches_result, it.cured) for it in report.findings]


def test_it_tells_the_nan_that_matters_from_an_earlier_one_that_does_not():
    def loss(x):
        harmless = x.detach().log().nan_to_num(0, 0, 0)
        ratio = x / torch.tensor([1.0, 0.0, 2.0])
        return ratio[2] + harmless.sum()

    report = diagnose(loss, leaf(-1, 3, 4))
    line = inspect.getsourcelines(loss)[1] + 2
    assert summary(report) == [("div", "backward", 1, False, True)]
    assert (report.findings[0].location.file, report.findings[0].location.line) == (__file__, line)
    assert report.harmless == 2
    assert "ratio = x / torch.tensor" in str(report)
    assert "1 element, from the operands 0, 0" in str(report)


def test_a_report_with_nothing_that_matters_is_false():
    assert not diagnose(lambda x: x.sum(), leaf(1))
    report = diagnose(lambda x: x.masked_fill(x < 0, -inf).softmax(0)[1], leaf(-1, 1, 2))
    assert (bool(report), report.harmless) == (False, 1)


def test_two_nans_in_one_tensor_are_told_apart():
    def loss(x):
        first = x.detach().sqrt()
        second = (3 - x.detach()).log()
        return (torch.stack([first + second] * 2).T.contiguous() @ torch.ones(2) + x)[2]

    report = diagnose(loss, leaf(-1, 1, 4))
    assert summary(report) == [("log", "forward", 1, True, False)]
    assert (report.findings[0].operands, report.harmless) == ((-1,), 1)


def test_an_argument_is_named():
    model = nn.Linear(2, 1)

    def loss(batch, *, scale):
        return scale * model(batch["x"])[0].sum()

    report = diagnose(loss, {"x": torch.tensor([[2, 3], [nan, nan]])}, scale=2)
    assert summary(report) == [("batch['x']", "argument", 2, False, True)]
    with torch.no_grad():
        model.bias.fill_(inf)
    report = diagnose(loss, {"x": torch.ones(1, 2)}, scale=2)
    assert summary(report) == [("model.bias", "argument", 1, True, False)]


def test_a_nan_that_is_made_of_an_infinity_names_both():
    report = diagnose(lambda p: (p * p.log()).sum(), leaf(0, 1))
    assert [it[:2] for it in summary(report)[:2]] == [("log", "forward"), ("mul", "forward")]
    assert report.findings[1].operands == (0, -inf)


def test_what_rule_3_leaves_is_not_cured():
    report = diagnose(lambda x: x.sqrt().cos().sum(), leaf(0, 1))
    assert summary(report) == [("sqrt", "backward", 1, False, False)]


def test_writes_to_views_are_followed():
    def loss(x, overwritten):
        y = torch.empty(2, 2)
        y[0] = x.detach().log()
        y[1] = 1
        y.T[overwritten].zero_()
        return (y * x).sum()

    assert not diagnose(loss, leaf(-1, 1), 0)
    assert summary(diagnose(loss, leaf(-1, 1), 1)) == [("log", "forward", 1, True, False)]


def test_a_loop_is_one_place():
    def loss(x):
        return sum((x - step).sqrt()[1] for step in range(5))

    assert summary(diagnose(loss, leaf(-1, 9))) == [("sqrt", "forward", 5, False, True)]


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint(is_reentrant):
    w = leaf(-1, 4)
    w.grad = torch.ones(2)

    def loss(x):
        return checkpoint(lambda x: x + w.sqrt(), x, use_reentrant=is_reentrant)[1]

    report = diagnose(loss, leaf(1, 1))
    assert (summary(report), report.opaque) == ([("sqrt", "forward", 1, False, True)], ())
    assert w.grad.tolist() == [1, 1]


def test_a_custom_function_is_named():
    class Reciprocal(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return 1 / x

        @staticmethod
        def backward(ctx, cotangent):
            return -cotangent / ctx.saved_tensors[0] ** 2

    report = diagnose(lambda x: Reciprocal.apply(x)[1], leaf(0, 1))
    assert summary(report) == [("Reciprocal", "backward", 1, False, False)]
    assert [it.op for it in report.opaque] == ["Reciprocal"]


def test_a_function_that_differentiates():
    def loss(x):
        (force,) = torch.autograd.grad(x.sqrt()[1], x, create_graph=True)
        return force.square().sum()

    first = diagnose(loss, leaf(0, 4)).findings[0]
    assert (first.op, first.phase, first.reaches_result, first.cured) == ("sqrt", "backward", 1, 1)


@pytest.mark.parametrize("is_used", [False, True])
def test_a_loss_on_forces_is_cured_only_if_no_nan_is_left(is_used):
    def loss(x):
        r = (x * x).sum(-1, keepdim=True).sqrt()
        energy = torch.where(r > 0, x / r, 0).sum(0).square().sum() + (r * is_used).cos().sum()
        return (torch.autograd.grad(energy, x, create_graph=True)[0] - 1).square().sum()

    findings = diagnose(loss, leaf([0, 0], [3, 4], [1, 0])).findings
    assert {it.cured for it in findings} == {not is_used}


def test_the_model_and_the_random_state_are_left_as_they_were():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout())
    model[0].bias.grad = torch.ones(2)
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    report = diagnose(lambda x: model(x)[0].sum(), torch.tensor([[1, 2], [nan, 3]]))
    assert summary(report) == [("x", "argument", 1, True, False)]
    assert_close((model.state_dict(), torch.get_rng_state()), (before, state), rtol=0, atol=0)
    assert (model[0].weight.grad, model[0].bias.grad.tolist()) == (None, [1, 1])


def test_what_is_rebound_is_left_as_it_was():
    model = nn.Linear(1, 1)
    model.register_buffer("calls", torch.zeros(()))
    model.bias.grad = torch.ones(1)
    before = copy.deepcopy(model.state_dict())

    def loss(x):
        model.zero_grad()
        model.calls = model.calls + 1
        model.weight.data.add_(1)
        model.weight.data = model.weight.data * 2
        return model(x).sum()

    assert not diagnose(loss, torch.ones(1))
    assert_close((model.state_dict(), model.bias.grad), (before, torch.ones(1)), rtol=0, atol=0)


def test_a_step_that_calls_backward_itself():
    w = leaf(1, 1)
    w.grad = torch.tensor([inf, 0])
    optimizer = torch.optim.SGD([w], 0.1)

    def step(x):
        loss = (x @ w)[0] + w @ w
        loss.backward()
        optimizer.step()
        return loss

    report = diagnose(step, torch.tensor([[2, 3], [nan, nan]]))
    assert summary(report) == [("x", "argument", 2, False, True)]
    assert (w.tolist(), w.grad.tolist()) == ([1, 1], [inf, 0])


@pytest.mark.parametrize(
    ("f", "x", "is_cured"),
    [
        (lambda p: (p.log() + torch.tensor([-1, -2])).logsumexp(0), (0, 1), False),
        (lambda p: torch.xlogy(p, p).sum(), (0, 1), False),
        (lambda x: (1 + x.exp()).reciprocal().sum(), (100, 1), True),
        (lambda p: torch.where(p > 0, p.log(), 0).exp().sum(), (0, 1), True),
        (lambda x: (x * x).sum().sqrt(), (0, 0), True),
    ],
)
def test_a_pole_is_cured_only_if_it_is_masked(f, x, is_cured):
    report = diagnose(f, leaf(*x))
    assert {it.cured for it in report.findings} == {is_cured}
    assert ("`where`" in str(report)) != is_cured


@pytest.mark.parametrize("f", [lambda x: x, lambda x: x.sum().item(), lambda x: x.argmax()])
def test_it_needs_a_real_scalar(f):
    with pytest.raises(TypeError, match="returns a real scalar tensor"):
        diagnose(f, leaf(1, 2))


def test_it_needs_a_function():
    with pytest.raises(TypeError, match="a function to run, not Tensor"):
        diagnose(leaf(1))
