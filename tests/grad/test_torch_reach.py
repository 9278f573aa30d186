"""Under `torch.compile`, nothing that a body can read is stale."""

import dataclasses
import enum
import functools
import math
import random
import types

import nonan
import numpy as np
import pytest
from grad.test_lengths import compile  # noqa: F401

torch = pytest.importorskip("torch")
fuse = nonan.torch.fuse

SETTINGS = types.ModuleType("settings")
SETTINGS.factor = 1.0
STEPS = 0
OFFSETS = {"loss": [0.0]}


class Reduction(enum.Enum):
    SUM = enum.auto()
    MEAN = enum.auto()


@dataclasses.dataclass(slots=True)
class Config:
    scale: float = 1.0
    reduction: Reduction = Reduction.SUM


def shifted(x):
    return x + OFFSETS["loss"][0]


class Loss(torch.nn.Module):
    power = 1

    def __init__(self):
        super().__init__()
        self.config, self.weights = Config(), np.ones(2, "float32")
        self.heads = torch.nn.ModuleList([torch.nn.Linear(1, 2)])

    @property
    def factor(self):
        return SETTINGS.factor * self.config.scale

    @fuse
    def forward(self, x):
        terms = shifted(x**self.power * self.factor) * np.sqrt(self.weights) + self.heads[0].bias
        return terms.sum() if self.config.reduction is Reduction.SUM else terms.mean()


@pytest.mark.slow
def test_whatever_a_method_reaches(compile, monkeypatch):  # noqa: F811
    module, x = Loss(), torch.tensor([1.0, 2])
    compiled = compile(module)
    changes = [
        lambda: setattr(module.config, "scale", 2.5),
        lambda: setattr(module, "config", Config(3.0, Reduction.MEAN)),
        lambda: module.weights.fill(4),
        lambda: monkeypatch.setattr(SETTINGS, "factor", 0.25),
        lambda: monkeypatch.setitem(OFFSETS, "loss", [7.0]),
        lambda: monkeypatch.setattr(Loss, "power", 3),
    ]
    values = {compiled(x).item()}
    for change in changes:
        change()
        torch.testing.assert_close(value := compiled(x), module(x))
        values.add(value.item())
    assert len(values) == len(changes) + 1
    assert torch.autograd.grad(value, module.heads[0].bias)[0].tolist() == [0.5, 0.5]
    assert type(SETTINGS.factor) is float and OFFSETS == {"loss": [7.0]}


def test_numpys_values_need_no_new_graph(compile, path):  # noqa: F811
    scale, weights, x = np.float64(0.1), np.float32([1, 2]), torch.ones(2)
    inner = nonan.fuse(lambda x: x * weights.max(0))
    fused = fuse(lambda x, more: inner(x * weights).sum() * (2 * scale) + more.sum())
    compiled = compile(fused)
    for step in range(12):
        scale, weights[1], more = np.float64(step / 7), step, np.float32([step])
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            torch.testing.assert_close(compiled(x, more), fused(x, more))


def test_nor_do_numbers_that_keep_changing(compile, path):  # noqa: F811
    config, x = Config(), torch.tensor([0.1, 0.7], dtype=torch.float64, requires_grad=True)

    @fuse
    def loss(x, beta, step):
        return (nonan.xlogy(beta, x) * (1 - beta) + x**beta * config.scale).sum() / step

    compiled = compile(loss)
    for step in range(2, 14):
        config.scale = step / 3
        found, expected = (it(x, 1 / (step + 1), step) for it in (compiled, loss))
        torch.testing.assert_close(found, expected, rtol=1e-14, atol=0)
        torch.testing.assert_close(*(torch.autograd.grad(it, x) for it in (found, expected)))
    assert len(compile.graphs) <= 3


@pytest.mark.parametrize(
    "body",
    [
        lambda x, s: x * math.exp(s),
        lambda x, s: x * np.exp(s),
        lambda x, s: x if s > 2 else -x,
        lambda x, s: x * s if isinstance(s, float) else x,
        lambda x, s: nonan.weighted_mean(x, x < 0, fill=s),
    ],
)
@pytest.mark.sweep(3)
def test_a_number_whose_value_is_needed(body, compile):  # noqa: F811
    compiled, x = compile(fuse(body)), torch.ones(2)
    for number in 0.5, 1.5, 2.5, 3.5:
        torch.testing.assert_close(compiled(x, number), fuse(body)(x, number))


def test_a_change_inside_the_compiled_function(compile):  # noqa: F811
    config, x = Config(), torch.ones(())
    scaled = fuse(functools.partial(lambda x, config: x * config.scale, config=config))

    def step(x):
        config.scale += 1
        return scaled(x)

    assert [compile(step)(x).item() for _ in range(3)] == [2, 3, 4]


def test_a_variable_that_the_compiled_function_writes(compile, monkeypatch):  # noqa: F811
    count, x = 0.0, torch.ones(())
    monkeypatch.setitem(globals(), "STEPS", 0)
    scaled = fuse(lambda x: x * count + STEPS)

    def step(x):
        global STEPS
        nonlocal count
        count, STEPS = count + 1, STEPS + 10
        return scaled(x)

    assert [compile(step)(x).item() for _ in range(3)] == [11, 22, 33]


def test_another_closure_of_the_same_code(compile):  # noqa: F811
    def scaling(factor):
        return lambda x: x * factor

    compiled, x = compile(fuse(lambda x, function: function(x))), torch.ones(())
    functions = [scaling(2), scaling(3)]
    assert [compiled(x, it).item() for it in functions] == [2, 3]


def test_what_cannot_be_followed_runs_uncompiled(compile):  # noqa: F811
    x, data = torch.ones(()), bytearray([1])
    compiled = compile(fuse(lambda x: x * data[0]), fullgraph=False)
    for data[0] in 1, 2:
        assert compiled(x) == data[0]
    noisy = compile(fuse(lambda x: x * random.random()), fullgraph=False)
    # An older compiler passes the error on.
    expected = pytest.raises if torch.__version__ < "2.9" else pytest.warns
    with expected(
        (RuntimeError, UserWarning)[expected is pytest.warns], match="other numbers each"
    ):
        assert noisy(x) != noisy(x)
