"""`nonan.torch.protect` in a backward pass, on the CPU's path and on that of other devices."""

import copy
import dataclasses
import functools
import gc
import inspect
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import nonan
import pytest
from protect import smooth

torch = pytest.importorskip("torch")

from protect.torch_sweep import as_on_a_gpu  # noqa: E402
from torch import inf, nan, nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

protect = nonan.torch.protect


@pytest.fixture(autouse=True, params=["cpu", "gpu"])
def path(request):
    with as_on_a_gpu(request.param == "gpu"), torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield request.param


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def gradient(f, x):
    x = torch.as_tensor(x, dtype=torch.float64).clone().requires_grad_()
    return torch.autograd.grad(f(x), x)[0]


def distances(x):
    return ((x[:, None] - x) ** 2).sum(-1).sqrt()


def others(x):
    return ~torch.eye(len(x), dtype=torch.bool)


def in_place(x):
    y = x.clone()
    y[0] /= 0
    y[1:].sqrt_()
    return y[3:].sum()


def in_view(x, op):
    y = x.clone()
    op(y[:2])
    return y


def mixture(p):
    return (p.log() + tensor([-1, -2])).logsumexp(0)


def masked_softmax(x):
    return x.masked_fill(tensor([1, 0]) == 1, -inf).softmax(0)


def modulus(x):
    return (x * x).sqrt()


def signed(x, r):
    return torch.where(x < 0, -r, r)


def signed_in_place(is_negative, r):
    r = r.clone()
    r[is_negative] *= -1
    return r


def huber(r):
    return torch.where(r < 1, r * r / 2, r - 0.5)


PAIR = [[0.0, 0.0], [3.0, 4.0]]
CURED = {
    "where": (lambda x: torch.where(x > 0, x.sqrt(), 0).sum(), [-1, 0, 4], [0, 0, 0.25]),
    "index": (lambda x: (x / tensor([0, 1]))[1], [1, 1], [0, 1]),
    "linear": (lambda w: (tensor([[2, 3], [nan, nan]]) @ w)[0], [1, 1], [2, 3]),
    "logsumexp": (
        lambda x: (x + tensor([[-inf, -inf], [0, 0]])).logsumexp(1).logsumexp(0),
        [[1, 1], [1, 1]],
        [[0, 0], [0.5, 0.5]],
    ),
    "pairs": (
        lambda x: torch.where(others(x), 1 / distances(x), 0).sum(),
        PAIR,
        [[0.048, 0.064], [-0.048, -0.064]],
    ),
    "nansum": (lambda x: ((x - tensor([1, nan])) ** 2).nansum(), [0, 0], [-2, 0]),
    "zero weight": (lambda x: (x.sqrt() * tensor([0, 1])).sum(), [0, 4], [0, 0.25]),
    "zero factor": (lambda x: (x * x.sqrt()).sum(), [0, 4], [0, 3]),
    "written norm": (lambda x: (x * x).sum().sqrt(), [0, 0], [0, 0]),
    "norm by a product": (lambda x: (x[None] @ x[:, None]).sqrt().sum(), [0, 0], [0, 0]),
    "written 3-norm": (lambda x: (x.abs() ** 3).sum() ** (1 / 3), [0, 0], [0, 0]),
    "norm after a flat step": (lambda x: (x**3).square().sum().sqrt(), [0, 0], [0, 0]),
    "hypot": (lambda x: torch.hypot(x[0], x[1]).cos(), [0, 0], [0, 0]),
    "tie": (lambda x: x.clamp(min=0).sqrt().sum(), [-1, 0, 4], [0, 0, 0.25]),
    "tie of maximum": (lambda x: x.maximum(tensor(0)).sqrt().sum(), [-1, 0, 4], [0, 0, 0.25]),
    "arccos": (lambda x: x.clamp(-1, 1).acos().sum(), [-1, 0, 1, 2], [0, -1, 0, 0]),
    "clamp after": (lambda x: x.sqrt().clamp(min=1).sum(), [0, 4], [0, 0.25]),
    "in place": (in_place, [1, -1, 0, 4], [0, 0, 0, 0.25]),
    "fill of a view": (
        lambda x: in_view(x.log(), lambda it: it.masked_fill_(x == 0, 0)).sum(),
        [0, 1],
        [0, 1],
    ),
    "products in a view": (
        lambda x: in_view(x, lambda it: it.mul_(tensor([nan, 2])).mul_(x * tensor([nan, 1])))[1],
        [1, 1],
        [0, 4],
    ),
    "conjugate": (
        lambda w: (
            (torch.tensor([[1 + 2j, 3j], [nan, nan]]).cdouble() @ (w[:, None] * 1j))[0, 0].real
        ),
        [1, 1],
        [-2, -3],
    ),
    "weighted norm": (lambda x: (tensor([1, 2]) * x * x).sum().sqrt(), [0, 0], [0, 0]),
    "written 4-norm": (lambda x: (x**4).sum() ** 0.25, [0, 0], [0, 0]),
    "root mean square": (lambda x: functional.mse_loss(x, tensor([1, 2])).sqrt(), [1, 2], [0, 0]),
    "pole under where": (lambda x: torch.where(x > 0, x * x.log(), 0).sum(), [0, 1], [0, 1]),
    "pole under clamp": (lambda x: x.log().clamp(min=-9).sum(), [0, 1], [0, 1]),
    "pole with no weight": (lambda x: (x.log().exp() * tensor([0, 1])).sum(), [0, 1], [0, 1]),
    "pole of xlogy": (lambda x: torch.xlogy(tensor([0, 1]), x).sum(), [0, 2], [0, 0.5]),
    "pole after a mask": (lambda x: mixture(x * tensor([0, 1])), [3, 2], [0, 0.5]),
    "pole after softmax": (lambda x: mixture(masked_softmax(x) * x), [3, 2], [0, 0.5]),
    "pole after relu": (lambda x: mixture(x.relu()), [-3, 2], [0, 0.5]),
    "pole after a product": (
        lambda x: mixture((x * tensor([0, 1])) @ (x[:, None] * tensor([[1, 1], [0, 1]]))),
        [3, 2],
        [0, 1],
    ),
    "norm before a pole": (
        lambda x: mixture(masked_softmax(x + (x * x).sum().sqrt()) * (x + 1)),
        [0, 0],
        [0, 1],
    ),
    "masked sign": (lambda x: (x.sign() * x.abs().sqrt() * (x != 0)).sum(), [0, 4], [0, 0.25]),
    "comparison": (lambda x: ((x > 0) * x.log().exp()).sum(), [0, 4], [0, 1]),
    "norm and a sign that is not zero": (
        lambda x: x[0].sign() * (x[1] * x[1]).sqrt() + x[0],
        [-2, 0],
        [1, 0],
    ),
    "norm plus a jump": (lambda x: (x.sign() * x + (x * x).sqrt()).sum(), [0, 2], [0, 2]),
    "norm and an angle": (
        lambda x: x[0].atan2(x[1]).cos() * (x[0] * x[0]).sqrt().cos() + x[1],
        [0, 2],
        [0, 1],
    ),
    "periodic norm": (
        lambda x: ((d := x - 2 * (x / 2).round()) * (d * d).sum().sqrt().cos()).sum(),
        [0, 2],
        [1, 1],
    ),
    "remainder that is written twice": (
        lambda x: ((d := (x / 2 - (x / 2).round()) * 2) * (d * d).sum().sqrt().cos()).sum(),
        [0, 2],
        [1, 1],
    ),
    "choice without a kink": (lambda x: huber(modulus(x)).sum(), [0, 2], [0, 1]),
    "choice of a constant": (
        lambda x: torch.where((r := modulus(x)) < 1, (-r).exp(), 0).sum(),
        [0, 2],
        [0, 0],
    ),
    "choice after self-distances": (
        lambda x: huber(2 + modulus(x[:, None] - x)).sum(),
        [0, 2],
        [-2, 2],
    ),
    "choice after self-loops": (
        lambda x: huber(modulus(x[[0, 1]] - x[[0, 0]]).sum()),
        [0, 2],
        [-1, 1],
    ),
    "choice after periodic distances": (
        lambda x: huber(2 + modulus((d := x[:, None] - x) - 9 * (d / 9).round())).sum(),
        [0, 2],
        [-2, 2],
    ),
    "choice after scaled data": (
        lambda x: huber(2 + modulus(tensor([0, 1]) / x)).sum(),
        [1],
        [-1],
    ),
    "choice that discards": (lambda x: torch.where(x > 0, modulus(x), -x).sum(), [0, 2], [-1, 1]),
    "tie before a pole": (lambda x: mixture(x.clamp(0, 3)), [0, 2], [0, 0.5]),
    "overflow": (lambda x: (1 / (1 + (-x).exp())).sum(), [-1000, 0], [0, 0.25]),
    "complex": (lambda x: (x * torch.tensor([1j, nan])).exp()[0].imag, [0, 1], [1, 0]),
}


@pytest.mark.parametrize("name", CURED)
def test_it_cures(name):
    f, x, expected = CURED[name]
    if not name.startswith(("tie", "arccos", "pole after relu")):
        assert not gradient(f, x).isfinite().all()
    assert_close(gradient(protect(f), x), tensor(expected))
    assert_close(gradient(lambda x: protect(f(x)), x), tensor(expected))


def through_eigenvectors(x):
    values, vectors = torch.linalg.eigh(x)
    return (vectors * values.exp() @ vectors.T).sum()


NOT_INVENTED = {
    "root of a zero times a root": (lambda x: (x * x.sqrt()).pow(2 / 3).sum(), [0]),
    "root of a dot with a root": (lambda x: (x @ x.sqrt()).sqrt(), [0]),
    "root of a zero over a pole": (lambda x: (x / x.rsqrt()).sqrt().sum(), [0]),
    "flat": (lambda x: x.sqrt().cos().sum(), [0]),
    "two roots": (lambda x: (x.sqrt() * x.sqrt()).sum(), [0]),
    "dot": (lambda x: x.sqrt() @ x.sqrt(), [0, 1]),
    "cancelling": (lambda x: ((r := x.sqrt()).exp() - r).sum(), [0]),
    "cross product": (lambda x: torch.linalg.cross(r := x.sqrt(), r.roll(1)).sum(), [0, 0, 0]),
    "sinc": (lambda x: x.sqrt().sinc().sum(), [0]),
    "norm of roots": (lambda x: x.sqrt().norm() ** 2, [0, 0]),
    "abs": (lambda x: (x.sqrt().abs() ** 2).sum(), [0]),
    "tensor exponent": (lambda x: (x ** tensor([0.5])).cos().sum(), [0]),
    "flat before": (lambda x: ((2 * x**3) ** (1 / 3)).sum(), [0]),
    "cosine before": (lambda x: (1 - x.cos()).sqrt().sum(), [0]),
    "cumprod": (lambda x: x.sqrt().expand(2).cumprod(0)[1], [0]),
    "logcumsumexp": (lambda x: (((y := x.sqrt().logcumsumexp(0)) - y.detach()) ** 2).sum(), [0, 0]),
    "zero pivot": (lambda x: torch.linalg.cholesky_ex(x[None]).L.square().sum(), [0]),
    "view": (lambda x: in_view(x, torch.sqrt_).cos().sum(), [0, 1]),
    "tie in a view": (lambda x: in_view(x.sqrt(), torch.relu_).cos().sum(), [0, 1]),
    "root in a view": (lambda x: in_view(x**3, lambda it: it.pow_(1 / 3)).sum(), [0, 1]),
    "cube in a view": (lambda x: (in_view(x, lambda it: it.pow_(3)) ** (1 / 3)).sum(), [0, 1]),
    "equal eigenvalues": (through_eigenvectors, [[1, 0], [0, 1]]),
    "product before": (lambda x: ((x * x * x) ** (1 / 3)).sum(), [0]),
    "matrix product before": (lambda x: ((x * x) @ x) ** (1 / 3), [0]),
    "cusp": (lambda x: ((x * x) ** 0.25).sum(), [0]),
    "cusp of a modulus": (lambda x: x.abs().sqrt().sum(), [0]),
    "cusp of a norm": (lambda x: x.norm().sqrt(), [0]),
    "cancelling before": (lambda x: ((x - x.sin()) ** (1 / 3)).sum(), [0]),
    "tie after": (lambda x: x.sqrt().clamp(0, 1).cos().sum(), [0]),
    "relu after": (lambda x: (x.sqrt().relu() ** 2).sum(), [0]),
    "log": (lambda x: x.log().exp().sum(), [0]),
    "log2": (lambda x: x.log2().exp2().sum(), [0]),
    "log1p": (lambda x: x.log1p().exp().sum(), [-1]),
    "log of a cube": (lambda x: ((x**3).log() / 3).exp().sum(), [0]),
    "mixture": (mixture, [0, 1]),
    "reciprocal": (lambda x: (1 / (1 + 2 / x)).sum(), [0]),
    "quotient": (lambda x: (tensor(1) / (1 + tensor(2) / x)).sum(), [0]),
    "rsqrt": (lambda x: ((1 + x.rsqrt()) ** -2).sum(), [0]),
    "rsqrt with a constant": (lambda x: ((x + 1).rsqrt() ** -2).sum(), [-1]),
    "negative power": (lambda x: (1 / (1 + x**-1)).sum(), [0]),
    "atanh": (lambda x: x.atanh().tanh().sum(), [1]),
    "logit": (lambda x: x.logit().sigmoid().sum(), [0]),
    "erfinv": (lambda x: x.erfinv().erf().sum(), [1]),
    "xlogy": (lambda x: torch.xlogy(x, x).sum(), [0]),
    "xlogy of a number": (lambda x: torch.xlogy(1, x).exp().sum(), [0]),
    "lgamma": (lambda x: (-x.lgamma()).exp().sum(), [0]),
    "digamma": (lambda x: (1 / x.digamma()).sum(), [0]),
    "inverse": (lambda x: (1 / torch.linalg.inv_ex(x[None])[0]).sum(), [0]),
    "solve": (
        lambda x: (1 / torch.linalg.solve_triangular(x[None], tensor([[1]]), upper=True)).sum(),
        [0],
    ),
    "sign": (lambda x: (x.sign() * x.abs().log().exp()).sum(), [0]),
    "sign of a cube root": (lambda x: ((x.sgn() * x.abs() ** (1 / 3)) ** 3).sum(), [0]),
    "sign in a dot": (lambda x: (-2 * x.sign()) @ x.abs().sqrt().square(), [0, 1]),
    "sign over a pole": (lambda x: (x.sign() / (1 / x.abs())).sum(), [0]),
    "sign before": (lambda x: (x.sign() * x).sqrt().sum(), [0]),
    "signed norm": (lambda x: (x.sign() * (x * x).sqrt()).sum(), [0]),
    "signed norm in a dot": (lambda x: x.sign() @ (x**2) ** 0.5, [0, 1]),
    "signed hypot": (lambda x: (x.sign() * x.hypot(x)).sum(), [0]),
    "jump that is not zero": (lambda x: ((1 + x.sign()) * (r := (x * x).sqrt()) - r).sum(), [0]),
    "jump in a sum": (lambda x: (((x * x).sqrt() + x.sign()) ** 2 - x.sign() ** 2).sum(), [0]),
    "copysign": (lambda x: (x * x).sqrt().copysign(x).sum(), [0]),
    "polar": (lambda x: (x * x).sum().sqrt() * x[1].atan2(x[0]).cos(), [0, 0]),
    "ceil": (lambda x: (x.ceil() * x.log().exp()).sum(), [0]),
    "floor": (lambda x: ((2 * x.floor() + 1) * (x * x).sqrt()).sum(), [0]),
    "floor in a sum": (lambda x: ((x + 2 * x.floor() + 1) * (x * x).sqrt()).sum(), [0]),
    "floor taken from another value": (
        lambda x: ((x.exp() - 2 * x.floor() - 2) * (x * x).sqrt()).sum(),
        [0],
    ),
    "roundings that are zero": (
        lambda x: (((x + 0.5).round() - (0.5 - x).round()) * (x * x).sqrt()).sum(),
        [0],
    ),
    "floor of a quotient": (
        lambda x: ((2 * x.div(2, rounding_mode="floor") + 1) * (x * x).sqrt()).sum(),
        [0],
    ),
    "choice of signs": (lambda x: signed(x, modulus(x)).sum(), [0]),
    "choice of signs in place": (
        lambda x: signed_in_place(tensor([0, 1]) == 1, modulus(x)).sum(),
        [0, -1],
    ),
    "choice of one branch with no root": (lambda x: torch.where(x < 0, x, modulus(x)).sum(), [0]),
    "choice that meets at 1": (
        lambda x: torch.where(x < 0, (-modulus(x)).exp(), modulus(x).exp()).sum(),
        [0],
    ),
    "choice after a sum": (lambda x: signed(x, modulus(x).sum()).sum(), [0]),
    "choice after a difference of two elements": (
        lambda x: signed(x[0] - x[1], modulus(x[0] - x[1])),
        [1, 1],
    ),
    "choice after a difference of two multiples": (
        lambda x: signed(d := (3 * x)[:, None] - (2 * x)[:, None], modulus(d)).sum(),
        [0],
    ),
    "choice that meets but for rounding": (
        lambda x: torch.where(x < 0, 0.1 + 0.2 - modulus(x), 0.3 + modulus(x)).sum(),
        [0],
    ),
    "guarded quotient": (
        lambda x: (torch.where(x != 0, x / x.abs(), 0) * modulus(x)).sum(),
        [0, 4],
    ),
    "signed distance": (
        lambda x: signed(x, modulus(x[:, None] - tensor([0, 5])).amin(1)).sum(),
        [0, 1],
    ),
    "slope that is infinite": (lambda x: x.sqrt().sum(), [0]),
}


@pytest.mark.parametrize("name", NOT_INVENTED)
def test_it_invents_no_derivative(name):
    f, x = NOT_INVENTED[name]
    assert not gradient(protect(f), x).flatten()[0].isfinite()


@pytest.mark.parametrize(
    "divide", [lambda it, x: it.div_(x), lambda it, x: it.addcdiv_(tensor([2, 2]), x)]
)
def test_a_divisor_of_a_constant_view_is_a_pole(divide):
    def f(x):
        return 1 / (1 + in_view(tensor([2, 2]), lambda it: divide(it, x)))

    assert gradient(protect(lambda x: f(x).sum()), [0, 1]).isnan().tolist() == [True, False]
    assert gradient(protect(lambda x: f(x)[1]), [0, 1])[0] == 0


@pytest.mark.parametrize("name", ["in place", "fill of a view", "products in a view"])
def test_views_in_a_checkpoint(name):
    f, x, expected = CURED[name]
    found = gradient(protect(lambda x: checkpoint(f, x, use_reentrant=False)), x)
    assert_close(found, tensor(expected))


def test_a_custom_function_in_a_view_runs_once():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(_, cotangent):
            calls.append(cotangent)
            return 2 * cotangent

    calls = []
    assert gradient(protect(lambda x: in_view(x, Doubled.apply).sum()), [1, 1]).tolist() == [2, 2]
    assert len(calls) == 1


def test_what_a_hook_has_put_away_is_not_unpacked_for_the_plan():
    def f(x):
        with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: kept.pop()):
            return x.sin().exp().sum()

    kept, x = [], tensor([1, 2])
    assert_close(gradient(protect(f), x), x.sin().exp() * x.cos())
    assert not kept


def test_a_step_that_is_flatter_than_the_root_is_steep_wins():
    assert gradient(protect(lambda x: (x**3).sqrt().sum()), [0]) == 0


@pytest.mark.parametrize(
    "nearest",
    [
        lambda d: (d / 2 - (d / 2).round()) * 2,
        lambda d: (d / 2 - (d / 2).round()) @ tensor([[2, 0], [0, 2]]),
        lambda d: (d + 1) - 2 * ((d + 1) / 2).floor() - 1,
        lambda d: d + 2 * (-d / 2).round(),
        lambda d: 2 * (d / 2).round() - d,
        lambda d: torch.where(d.abs() > 1, d - 2 * d.sign(), d),
    ],
)
def test_periodic_distances(nearest):
    def f(x):
        d = nearest(x[:, None] - x)
        return (d * d).sum(-1).sqrt().sum()

    assert_close(gradient(protect(f), [[0, 0], [1.7, 0.4]]), tensor([[1.2, -1.6], [-1.2, 1.6]]))


@pytest.mark.parametrize("mask", [lambda r: r > 0, lambda _: tensor([[0], [1], [1]]) == 1])
def test_a_loss_on_forces_with_masked_unit_vectors(mask):
    def loss(x):
        r = (x * x).sum(-1, keepdim=True).sqrt()
        energy = torch.where(mask(r), x / r, 0).sum(0).square().sum()
        return torch.autograd.grad(energy, x, create_graph=True)[0].square().sum()

    expected = tensor([[0, 0], [-0.663552, 0.446464], [-5.12, -3.9936]])
    assert_close(gradient(protect(loss), [[0, 0], [3, 4], [1, 0]]), expected)


def unit_in_place(x, r):
    found, is_kept = torch.zeros_like(x), r[:, 0] > 0
    found[is_kept] = x[is_kept] / r[is_kept]
    return found


def clamped_angle(x):
    return (1 + (x * x).sum(-1, keepdim=True)).rsqrt().clamp(-1, 1).acos()


def at_least_0(x):
    return torch.maximum(x, torch.zeros_like(x))


def squares(x):
    return (x * x).sum(-1, keepdim=True)


LENGTHS = {
    "written": lambda x: (x * x).sum(-1, keepdim=True).sqrt(),
    "power": lambda x: (x**2).sum(-1, keepdim=True) ** 0.5,
    "norm": lambda x: x.norm(dim=-1, keepdim=True),
    "abs": lambda x: x[..., :1].abs(),
    "cdist": lambda x: torch.cdist(x, torch.zeros_like(x[:1])),
}
TIED = {
    "clamp": lambda x: squares(x).clamp(min=0).sqrt(),
    "maximum": lambda x: at_least_0(squares(x)).sqrt(),
    "angle": lambda x: torch.minimum(x[..., :1].cos(), tensor(1)).acos(),
}
#: Each has the slope of `x` at zero, and that of a constant on the branch that is taken there.
PATCHED = {
    "where": lambda x, r: torch.where(r > 0, x / r, 0) * r.sin(),
    "fill": lambda x, r: r * (x / r).masked_fill(r == 0, 0),
    "nan_to_num": lambda x, r: (x / r).nan_to_num() * r,
    "reciprocal": lambda x, r: torch.where(r > 0, 1 / r, 0) * r * x,
    "safe divisor": lambda x, r: x * (r.tanh() / torch.where(r > 0, r, 1)),
    "assignment": lambda x, r: unit_in_place(x, r) * r,
    "matrix product": lambda x, r: r.T @ torch.where(r > 0, x / r, 0),
    "beside a mask of the data": lambda x, r: torch.where((r > 0) & ~KEPT, x / r, 0) * r,
    "threshold": lambda x, r: torch.where(r > 2.5, x / r, 0) * r,
    "product first": lambda x, r: r.tanh() * x / torch.where(r == 0, 1, r),
    "rsqrt": lambda x, r: torch.where(r > 0, x * (r * r).rsqrt(), 0) * r,
    "factor first": lambda x, r: (r * x) * torch.where(r > 0, 1 / r, 0),
    "later norm": lambda x, r: torch.where(r > 0, x / r, 0) * LENGTHS["written"](x),
    "addcmul": lambda x, r: torch.addcmul(x, torch.where(r > 0, x / r, 0), r),
    "addmm": lambda x, r: torch.addmm(x[:1], r.T, torch.where(r > 0, x / r, 0)),
    "lerp": lambda x, r: torch.lerp(x, torch.where(r > 0, x / r, 0), r.tanh()),
    "angle": lambda x, r: torch.where(r > 0, x / r, 0) * (1 + r * r).rsqrt().acos(),
    "clamped angle": lambda x, r: torch.where(r > 0, x / r, 0) * clamped_angle(x),
    "shifted divisor": lambda x, r: x / (r + (r == 0)) * r.sin(),
    "shifted ratio": lambda x, r: x * (r.sin() / (r + 1 - (r > 0).double())),
    "shifted power": lambda x, r: x * r.clone().add_(r.logical_not()) ** -1 * r.sin(),
    "blended divisor": lambda x, r: 1 / (r * (r > 0) + (r <= 0)) * x * r.sin(),
    "detached mask": lambda x, r: x / (r + (r.detach() == 0)) * r.sin(),
    "bound": lambda x, r: x / torch.maximum(r, (r == 0).double()) * r.sin(),
    "small shift": lambda x, r: x / (r + 1e-6 * (r == 0)) * r.sin(),
    "shift below a threshold": lambda x, r: x / (r + (r < 1e-12)) * r.tanh(),
    "shifted square": lambda x, r: x * r * r / (r * r + (r == 0)),
    "slightly shifted square": lambda x, r: x * r * r / (r**2 + 1e-6 * (r == 0)),
    "soft length": lambda x, r: r / (1 + r) * torch.where(r > 0, x / r, 0),
    "safe squares": lambda x, r: x / torch.where((s := squares(x)) > 0, s, 1).sqrt() * r,
}
ROWS, KEPT = [[0, 0], [3, 4], [1, 2]], torch.tensor([[False], [True], [False]])
#: In these the zero row has no slope.
UNPATCHED = {
    "factor that is not zero": lambda x, r: torch.where(r > 0, x / r, 0) * (-r).exp(),
    "mask after": lambda x, r: torch.where(r > 0, x / r, 0) * r * KEPT,
    "mask on the factor": lambda x, r: torch.where(r > 0, x / r, 0) * (r * KEPT),
    "blend": lambda x, r: torch.lerp(torch.where(r > 0, x / r, 0), r, 0.5),
    "epsilon": lambda x, r: x / (r + 1e-8) * r.sin(),
    "soft sign": lambda x, r: x * r / (1 + r),
    "squash": lambda x, r: r**2 / (1 + r**2) * x / (r + 1e-8),
    "comparison as a mask": lambda x, r: (x > 0) * r,
    "comparison with the norm": lambda x, r: (1 + (r > 0)) * r,
    "cutoff": lambda x, r: torch.where(r < 4, r.cos(), 0) * r,
    "thin-plate spline": lambda x, r: r**2 * torch.where(r > 0, r.log(), 0),
    "two unit vectors": lambda x, r: torch.where(r > 0, x / r, 0) * torch.where(r > 0, x / r, 0),
    "soft sign by a root": lambda x, r: x * (1 + r * r).rsqrt() * r,
    "choice last": lambda x, r: torch.where(r > 0, r * r * r.log(), 0),
}


def ways_to_differentiate(f, length, rows=ROWS):
    yield lambda wrap: gradient(wrap(f), rows)
    yield lambda wrap: gradient(wrap(lambda x: checkpoint(f, x, use_reentrant=False)), rows)
    if length != "cdist":  # It has no forward mode.
        yield lambda wrap: torch.func.jacfwd(wrap(f))(tensor(rows))


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", PATCHED)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_a_norm_that_multiplies_a_patch_keeps_its_nan(name, length):
    def f(x):
        return PATCHED[name](x, LENGTHS[length](x)).sum()

    for way in ways_to_differentiate(f, length):
        own, found = way(lambda it: it), way(protect)
        assert found[0, 0].isfinite() == own[0, 0].isfinite()
        assert_close(found[own.isfinite()], own[own.isfinite()])


@pytest.mark.parametrize("length", ["written", "norm"])
@pytest.mark.parametrize("name", UNPATCHED)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_a_patch_that_hides_no_slope_is_cured(name, length):
    def f(x):
        return UNPATCHED[name](x, LENGTHS[length](x)).sum()

    expected = gradient(f, ROWS)
    expected[0] = 0
    for way in ways_to_differentiate(f, length):
        assert_close(way(protect), expected)


@pytest.mark.parametrize("length", ["written", "power"])
def test_a_shifted_divisor_where_every_norm_is_zero(length):
    def slope(f):
        return gradient(protect(lambda x: f(x, LENGTHS[length](x)).sum()), [0, 0])

    assert slope(lambda x, r: x * (r.sin() / (r + (r == 0)))).isnan().all()
    assert slope(lambda x, r: x * r.sin() / (r + (r == 0))).isnan().all()
    assert slope(lambda x, r: x * (r * (1 / (r + (r == 0))))).isnan().all()
    assert slope(lambda x, r: x * r * r / (r * r + (r == 0))).isnan().all()
    assert slope(lambda x, r: x * r * r / (r**2 + (r == 0))).isnan().all()
    assert slope(lambda x, r: r / (1 + r) + (r + r * r) / (1 + r)).tolist() == [0, 0]
    assert slope(lambda x, r: r * (1 / (1 + r))).tolist() == [0, 0]
    assert slope(lambda x, r: (1 + x) * (r / (1 + r))).tolist() == [0, 0]


@pytest.mark.parametrize(
    "f",
    [
        lambda x, s: x / (s + (s == 0)).sqrt() * s.sqrt(),
        lambda x, s: s.sqrt() * (x * (s + (s == 0)).rsqrt()),
        lambda x, s: x * s.sqrt() * s.sqrt() / torch.where(s == 0, 1, s),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_a_patch_on_the_squares_of_a_norm(f):
    for way in ways_to_differentiate(lambda x: f(x, squares(x)).sum(), "written"):
        assert way(protect)[0].isnan().all()


@pytest.mark.parametrize(
    "unit",
    [
        lambda x: x / ((r := x.norm(dim=-1, keepdim=True)) + (r == 0)),
        lambda x: x / ((s := squares(x)) + (s == 0)).sqrt(),
        lambda x: x * ((s := squares(x)) + (s == 0)).rsqrt(),
    ],
)
def test_a_shifted_divisor_that_works_out_the_length_itself(unit):
    for f in (
        lambda x: (unit(x) * squares(x).sqrt().tanh()).sum(),
        lambda x: (squares(x).sqrt().tanh() * unit(x)).sum(),
    ):
        assert gradient(protect(f), ROWS)[0].isnan().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "lengths", [[1.618034], [1.00001, 2], torch.linspace(0.5, 2, 10_001).tolist()]
)
def test_no_length_makes_a_plain_shift_a_patch(lengths, dtype):
    for f in (
        lambda x, r: r / (1 + r) * x,
        lambda x, r: r * r / (1 + r * r) * x / (r + 1e-5),
        lambda x, r: x / (x.norm(dim=-1, keepdim=True) + 1) * r,
        lambda x, r: x * r * ((w := (-9 * r).exp()) / (w.sum() + 1e-9)),
    ):
        x = torch.tensor([0, *lengths], dtype=dtype)[:, None].requires_grad_()
        protect(f(x, squares(x).sqrt()).sum()).backward()
        assert x.grad[0] == 0


SIGNED = [[0, 0], [-1, 4], [1, 2]]
#: Each is the same as `x[0]` along that axis.
MIRRORED = {
    "sign": lambda x, r: x.sign() * r,
    "branches": lambda x, r: torch.where(x < 0, -r, r),
    "constant signs": lambda x, r: torch.where(x < 0, -1, 1) * r,
    "unit vector": lambda x, r: torch.where(r > 0, x / r, 0) * r,
    "safe divisor": lambda x, r: x / torch.where(r == 0, 1, r) * r,
    "shifted divisor": lambda x, r: x / (r + (r == 0)) * r,
}


@pytest.mark.parametrize("length", ["written", *TIED])
@pytest.mark.parametrize("name", MIRRORED)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_a_root_of_a_tie_keeps_its_nan_as_a_norm_does(name, length):
    def f(x):
        return MIRRORED[name](x[:, :1], (LENGTHS | TIED)[length](x)).sum()

    for way in ways_to_differentiate(f, length, SIGNED):
        own, found = way(lambda it: it), way(protect)
        assert found[0, 0].isfinite() == own[0, 0].isfinite()
        assert_close(found[own.isfinite()], own[own.isfinite()])


@pytest.mark.parametrize(
    ("length", "f"),
    [
        *((it, lambda x, r: torch.where(~KEPT, r, (9 - r).relu() ** 2)) for it in TIED),
        *((it, lambda x, r: torch.where(r > 0, x / r, 0) + x.sign() + r) for it in TIED),
        ("written", lambda x, r: torch.where(KEPT, -1, 1) * (r - 1)),
        ("written", lambda x, r: torch.where(KEPT, -1, 1) * (-r).exp()),
        ("written", lambda x, r: torch.where(KEPT, -2, 1) * r),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_ties_and_signs_that_hide_no_slope_are_cured(length, f):
    def loss(x):
        return f(x, (LENGTHS | TIED)[length](x)).sum()

    expected = gradient(loss, SIGNED)
    expected[0] = 0
    for way in ways_to_differentiate(loss, length, SIGNED):
        assert_close(way(protect), expected)


def gram_distances(x):
    lengths = squares(x)
    return at_least_0(lengths + lengths.T - 2 * x @ x.T).sqrt()


@pytest.mark.parametrize(
    "f",
    [
        lambda d: tensor([1, -1, 1]) * d,
        lambda d: torch.where(KEPT, d, 2 - d),
        lambda d: torch.where(d > 0, 1 / d, 0) * d.sin(),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_the_diagonal_of_distances_from_a_gram_matrix_cannot_move(f):
    expected = gradient(lambda x: f(torch.cdist(x, x).clone().fill_diagonal_(0)).sum(), SIGNED)
    for way in ways_to_differentiate(lambda x: f(gram_distances(x)).sum(), "written", SIGNED):
        assert_close(way(protect), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_that_of_another_square_matrix_can():
    def f(x):
        return torch.where(x < 0, -(r := at_least_0(x * x).sqrt()), r).sum()

    for way in ways_to_differentiate(f, "written", [[0, 1], [2, 3]]):
        assert way(protect)[0, 0].isnan()


@pytest.mark.parametrize("is_angle_first", [False, True])
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_the_logarithm_of_the_identity_quaternion_keeps_its_nan(is_angle_first):
    def f(q):
        q = q / q.norm()
        steps = [lambda: squares(q[1:]).sqrt(), lambda: 2 * q[0].clamp(-1, 1).acos()]
        order = -1 if is_angle_first else 1
        sine, angle = [it() for it in steps[::order]][::order]
        return (q[1:] / torch.where(sine < 1e-8, 1, sine) * angle).sum()

    for way in ways_to_differentiate(f, "written", [1, 0, 0, 0]):
        assert way(protect)[1:].isnan().all()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_it_has_its_slope_once_the_ratio_is_patched_with_its_limit():
    def f(q):
        q = q / q.norm()
        sine, angle = squares(q[1:]).sqrt(), 2 * torch.minimum(q[0], tensor(1)).acos()
        return (q[1:] * torch.where(sine < 1e-8, 2, angle / sine)).sum()

    for way in ways_to_differentiate(f, "written", [1, 0, 0, 0]):
        assert way(protect).tolist() == [0, 2, 2, 2]


def test_a_sign_with_no_axes_is_told_from_a_number():
    def slope(sign):
        return gradient(protect(lambda x: sign(x) * (x * x).sqrt()), 0)

    assert slope(lambda x: torch.where(x <= 0, -1, 1)).isnan()
    assert slope(lambda x: torch.where(x <= 0, -1.0, 1.0)).isnan()
    assert slope(lambda _: -1) == slope(lambda _: -1.0) == 0


class Dropped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, _):
        return None


def test_a_norm_or_a_quotient_beside_a_patch_may_get_no_cotangent():
    def f(x):
        r = squares(x).sqrt()
        unit = torch.where(r > 0, x / r, 0)
        return (unit * (r * Dropped.apply(squares(x).sqrt() * x / (r + (r == 0))))).sum()

    assert gradient(protect(f), ROWS)[1:].isfinite().all()


def test_a_patch_leaves_the_finite_gradient_of_an_earlier_tie():
    def f(x):
        y = x * (1 + x[:, 1:].clamp(min=0).sqrt())
        r = squares(y).sqrt()[:, 0]
        return (r[:, None].sin() * torch.where(r[:, None] > 0, y / r[:, None], 0)).sum()

    own, found = gradient(f, [[0, 0], [1, 0]]), gradient(protect(f), [[0, 0], [1, 0]])
    assert found[0, 0].isnan()
    assert_close(found[own.isfinite()], own[own.isfinite()])


def test_a_squash_is_cured_once_a_row_shows_that_its_shift_is_no_patch():
    def f(x):
        r = squares(x).sqrt()
        return (r**2 / (1 + r**2) * x / (r + 1e-20)).sum()

    assert gradient(protect(f), [[0, 0], [1, 0]])[0].tolist() == [0, 0]
    assert gradient(protect(f), [[0, 0], [0, 0]]).isnan().all()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_a_signed_angle_of_pi_keeps_its_nan_in_forward_mode():
    def f(x):
        angle = (-x.cos()).clamp(-1, 1).acos()
        return torch.where(x > 0, -angle, angle).sin()

    assert torch.func.jacfwd(protect(f))(tensor(0)).isnan()


def test_charges_times_the_distances_from_points_to_themselves():
    charges = tensor([1, -1])
    found = gradient(
        protect(lambda x: (charges * charges[:, None] * distances(x)).sum()), [[0], [2]]
    )
    assert found.tolist() == [[2], [-2]]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_a_sparse_constant_in_forward_mode():
    forward_ad, weights = torch.autograd.forward_ad, tensor([0, 3]).to_sparse()
    with forward_ad.dual_level():
        x = forward_ad.make_dual(tensor([1, 2]), tensor([1, 1]))
        found = protect(lambda x: x * weights.to_dense())(x)
        assert forward_ad.unpack_dual(found).tangent.tolist() == [0, 3]


def signs_in_place(x):
    found = torch.ones(x.shape, dtype=x.dtype)
    found[x < 0] = -1
    return found


SIGNS = [lambda x: torch.where(x < 0, -1, 1), lambda x: 1 - 2 * x.signbit(), signs_in_place]


@pytest.mark.parametrize("sign", SIGNS)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_forward_mode_sees_a_comparison_that_switches(sign):
    def slopes(f):
        return torch.func.jvp(protect(f), (tensor([0, -2]),), (tensor([1, 1]),))[1]

    assert_close(slopes(lambda x: sign(x) * (x * x).sqrt()), tensor([torch.nan, 1]), equal_nan=True)
    assert_close(slopes(lambda x: sign(x) + (x * x).sqrt()), tensor([0, -1]))
    assert_close(slopes(lambda x: sign(x + 1) * (x * x).sqrt()), tensor([0, 1]))


@pytest.mark.parametrize(
    "is_kept",
    [
        lambda x, r: r <= r.amax(1, keepdim=True),
        lambda x, r: r > r.mean(),
        lambda x, r: x[:, None, 1] >= x[:, 1],
        lambda x, r: x[:, 0] >= 0,
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_a_comparison_leaves_self_distances_cured_in_forward_mode(is_kept):
    def f(x, length):
        return ((r := length(x[:, None] - x)[..., 0]) * is_kept(x, r)).sum()

    written, own = (functools.partial(f, length=LENGTHS[it]) for it in ("written", "norm"))
    assert_close(torch.func.jacfwd(protect(written))(tensor(ROWS)), gradient(own, ROWS))
    smooth = functools.partial(f, length=lambda d: d.square().sum(-1, keepdim=True))
    found = torch.func.jacfwd(torch.func.jacfwd(protect(smooth)))(tensor(ROWS))
    assert_close(found, torch.func.hessian(smooth)(tensor(ROWS)))


@pytest.mark.parametrize("length", ["written", "norm", "cdist"])
def test_a_patch_on_self_distances_is_cured(length):
    def f(x):
        d = x[:, None] - x
        r = torch.cdist(x, x)[..., None] if length == "cdist" else LENGTHS[length](d)
        return (torch.where(r > 0, d / r, 0) * r * d).sum()

    expected = gradient(lambda x: (x[:, None] - x).square().sum(), ROWS)
    assert_close(gradient(protect(f), ROWS), expected)


CELL = [[2, 1], [0.5, 3]]
#: Differences of which some cannot leave zero.
STILL = {
    "cell": lambda x: (x[:, None] - x) @ tensor(CELL),
    "learned cell": lambda x: (x[:, None] - x) @ x[1:],
    "learned scale": lambda x: (x[:, None] - x) * x[1, 0],
    "frames": lambda x: torch.einsum("ijd,ide->ije", x[:, None] - x, tensor([CELL] * 3)),
    "shifted edges": lambda x: x[[0, 1, 1]] + tensor([[1, 0], [0, 0], [0, 2]]) - x[[2, 1, 1]],
    "padding under a layer": lambda x: torch.nn.functional.linear(tensor(ROWS), x[1:]),
}


@pytest.mark.parametrize("name", STILL)
def test_a_patch_on_differences_that_cannot_leave_zero_is_cured(name):
    def f(x):
        d = STILL[name](x)
        r = torch.einsum("...d,...d->...", d, d).sqrt()[..., None]
        return (torch.where(r > 0, d / r, 0) * r * d).sum()

    expected = gradient(lambda x: STILL[name](x).square().sum(), ROWS)
    assert_close(gradient(protect(f), ROWS), expected)


def test_a_discarded_nan_row_does_not_hide_a_patch():
    def f(x):
        return PATCHED["where"](x, LENGTHS["norm"](x))[:2].sum()

    found = gradient(protect(f), [[0, 0], [3, 4], [torch.nan, 1]])
    assert found[0].isnan().all() and found[1].isfinite().all()


@pytest.mark.parametrize("masked", [lambda m, x: torch.where(m, x, 0), torch.mul])
def test_a_loss_on_forces_follows_a_mask_inside_a_checkpoint(masked):
    others = ~torch.eye(3, dtype=torch.bool)

    def loss(w, run, shift=0):
        def energy(x):
            r = ((x[:, None] - x).square().sum(-1) + shift).sqrt()
            return ((-w * r).exp() * masked(others, r.cos() + 1)).sum()

        x = tensor(ROWS).requires_grad_()
        return torch.autograd.grad(run(energy, x), x, create_graph=True)[0].square().sum()

    expected = gradient(lambda w: loss(w, lambda f, x: f(x), ~others), 0.3)
    in_checkpoint = protect(lambda w: loss(w, lambda f, x: checkpoint(f, x, use_reentrant=False)))
    assert_close(gradient(in_checkpoint, 0.3), expected)


def test_a_rotation_from_zero_keeps_its_nan_and_a_series_cures_it():
    def rotated(w, scaled):
        return (torch.linalg.cross(scaled(w, w.norm()), tensor([1, 2, 3])))[0]

    by_axis = protect(lambda w: rotated(w, lambda w, t: torch.where(t > 0, w / t, 0) * t.sin()))
    assert gradient(by_axis, [0, 0, 0]).isnan().all()
    by_limit = protect(lambda w: rotated(w, lambda w, t: w * torch.where(t > 0, t.sin() / t, 1)))
    assert_close(gradient(by_limit, [0, 0, 0]), tensor([0, 3, -2]))


def test_a_mask_on_a_sign_discards():
    f = protect(lambda x: (tensor([0, 1, 1]) * x.sign() * x.abs().sqrt()).sum())
    assert_close(gradient(f, [0, 0, 4]), tensor([0, nan, 0.25]), equal_nan=True)


def test_a_sign_with_a_slope_of_its_own_is_no_mask():
    class Straight(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.sign())
        backward = staticmethod(lambda _, cotangent: cotangent)

    for modulus in lambda x: (x * x).sqrt(), lambda x: x.abs().sqrt() ** 2:
        f = protect(lambda x, modulus=modulus: (Straight.apply(x) * modulus(x)).sum())
        assert_close(gradient(f, [0, 2]), tensor([nan, 3]), equal_nan=True)


def test_a_norm_meets_a_jump_outside_the_protected_graph():
    found = gradient(lambda x: (x.sign() * protect((x * x).sqrt())).sum(), [0, 2])
    assert_close(found, tensor([nan, 1]), equal_nan=True)


@pytest.mark.parametrize("name", ["signed norm", "polar", "ceil", "choice of signs"])
def test_a_jump_in_a_checkpoint(name):
    f, x = NOT_INVENTED[name]
    assert gradient(protect(lambda x: checkpoint(f, x, use_reentrant=False)), x)[0].isnan()


@pytest.mark.parametrize("banned", [[0, 0, 1], [[[0, 1, 0]], [[0, 0, 1]], [[1, 0, 0]]]])
def test_ctc_with_a_banned_class_and_a_masked_sample(banned):
    def loss(x, fill):
        logs = x.masked_fill(tensor(banned) == 1, fill).log_softmax(-1)
        return functional.ctc_loss(logs, torch.tensor([[1], [1]]), [3, 3], [1, 1], 0, "none")[0]

    x = torch.randn(3, 2, 3)
    expected = gradient(lambda x: loss(x, -1e4), x)
    x[:, 1] = nan
    assert_close(gradient(protect(lambda x: loss(x, -inf)), x), expected)


def test_a_formula_that_conjugates_within_an_op():
    a, b = torch.randn(2, 3, 3, dtype=torch.complex128)

    def f(x):
        return torch.linalg.lstsq(a * x, b, driver="gels").solution.real.sum()

    assert_close(gradient(protect(f), [1, 2, 3]), gradient(f, [1, 2, 3]))


def test_a_singular_matrix_is_a_pole_of_logdet():
    assert gradient(protect(lambda x: x.diag().logdet().exp()), [0, 2])[0].isnan()


def test_a_flat_step_does_not_win_over_a_root_that_is_not_seen():
    for f in (lambda x: x * x * x), (lambda x: x**3):
        assert gradient(lambda x, f=f: (protect(f)(x) ** (1 / 3)).sum(), [0]).isnan().all()


def test_a_masked_zero_over_zero_is_no_pole():
    f = protect(lambda x: x / x.abs())
    assert_close(gradient(lambda x: f(x)[1], [0, 2]), tensor([0, 0]))


def test_a_use_outside_the_protected_graph_is_not_taken_for_discarded():
    def f(x):
        r = x.sqrt()
        return protect(torch.where(x > 0, r, 0).sum()) + r.cos().sum()

    assert gradient(f, [0, 4])[0].isnan()

    def both(x):
        r = x.sqrt()
        return r, torch.where(x > 0, r, 0)

    def in_checkpoint(x):
        r, masked = checkpoint(both, x, use_reentrant=True)
        return protect((r.cos() + masked).sum())

    in_checkpoint(x := tensor([0, 4]).requires_grad_()).backward()
    assert x.grad[0].isnan()


def hessian(f, x):
    return torch.autograd.functional.hessian(f, torch.as_tensor(x, dtype=torch.float64))


@pytest.mark.sweep(4)
@pytest.mark.parametrize("case", smooth.cases(40), ids=lambda it: it.name)
def test_rule_3(case):
    f = protect(lambda x: case.f(torch, x))
    found = gradient(f, case.point)
    smooth.assert_true_or_not_finite(found, case.gradient)
    assert found.isfinite().all() or not case.is_norm
    smooth.assert_true_or_not_finite(hessian(f, case.point), case.hessian)


@pytest.mark.parametrize(
    "f", [lambda x: x.norm() ** 2, lambda x: torch.hypot(*x) ** 2, lambda x: (x**4).sum().sqrt()]
)
def test_a_second_derivative_through_a_norm_at_zero_is_not_finite(f):
    assert not hessian(protect(f), [0, 0]).diagonal().isfinite().any()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x**4).sum().sqrt(),
        lambda x: torch.cdist(x[None], tensor([[0]])).square().sum(),
        lambda x: (x + 0j).abs().square().sum(),
    ],
)
def test_hvp_invents_no_second_derivative(f):
    try:
        torch.autograd.functional.hvp(f, tensor([0]), tensor([1]))
    except NotImplementedError:
        pytest.skip("this PyTorch has no second derivative of cdist")
    assert torch.autograd.functional.hvp(protect(f), tensor([0]), tensor([1]))[1].isnan().all()


def test_hvp_and_jvp_are_cured():
    f, x, expected = CURED["pairs"]
    v = tensor([[1, 2], [0, 0]])
    found = torch.autograd.functional.hvp(protect(f), tensor(x), v)[1]
    assert_close(found, (hessian(protect(f), x) * v).sum((2, 3)))
    found = torch.autograd.functional.jvp(protect(f), tensor(x), v)[1]
    assert_close(found, (tensor(expected) * v).sum())


def test_a_zero_pivot_that_is_masked_out():
    f = protect(lambda x: torch.linalg.cholesky_ex(x.view(2, 1, 1)).L[1].sum())
    assert_close(gradient(f, [0, 4]), tensor([0, 0.25]))


@pytest.mark.parametrize("order", [1.5, 2.5])
def test_an_unprotected_gradient_through_a_p_norm_gets_no_invented_derivative(order):
    def f(x):
        return torch.autograd.grad(x.norm(order) ** 2, x, create_graph=True)[0].sum()

    assert gradient(lambda x: protect(f(x)), [0]).isnan().all()


@pytest.mark.parametrize("measure", [distances, lambda x: (x[:, None] - x).norm(dim=-1)])
@pytest.mark.parametrize(
    "energy",
    [lambda r, m: torch.where(m, 1 / r, 0), lambda r, m: m * (-r).exp(), lambda r, m: r[m] ** 3],
)
def test_the_hessian_of_a_pair_potential(measure, energy):
    def by_hand(x):
        return energy(((x[:, None] - x).square().sum(-1) + ~others(x)).sqrt(), others(x)).sum()

    x = torch.randn(3, 2)
    assert_close(
        hessian(protect(lambda x: energy(measure(x), others(x)).sum()), x), hessian(by_hand, x)
    )


def test_a_gradient_that_was_taken_without_protect_may_be_protected():
    def loss(x, guard=protect):
        r = (x[:, None] - x + (guard is not protect) * ~others(x)[..., None]).norm(dim=-1)
        (force,) = torch.autograd.grad((others(x) * r.exp()).sum(), x, create_graph=True)
        return guard(force.square().sum())

    assert_close(gradient(loss, PAIR), gradient(lambda x: loss(x, lambda it: it), PAIR))

    def used(x):
        return protect(torch.autograd.grad(x.norm() ** 2, x, create_graph=True)[0].sum())

    assert gradient(used, [0, 0]).isnan().all()

    def tied(x, bound):
        return protect(torch.autograd.grad(bound(x.norm()) ** 2, x, create_graph=True)[0].sum())

    for bound in torch.relu, lambda r: r.clamp(min=0):
        assert gradient(lambda x, bound=bound: tied(x, bound), [0, 0]).isnan().all()


class Attention(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x)[0]


LAYERS = {
    "mlp": lambda: nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 4), nn.Softmax(-1)),
    "convolution": lambda: nn.Sequential(nn.Conv1d(6, 4, 3, padding=1, groups=2), nn.SiLU()),
    "transposed": lambda: nn.Sequential(
        nn.ConvTranspose1d(6, 2, 3, 2), nn.PReLU(), nn.MaxPool1d(2)
    ),
    "layer norm": lambda: nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.RMSNorm(4)),
    "group norm": lambda: nn.Sequential(nn.Linear(4, 4), nn.GroupNorm(2, 6)),
    "instance norm": lambda: nn.Sequential(nn.Linear(4, 4), nn.InstanceNorm1d(6, affine=True)),
    "batch norm": lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(6).eval()),
    "attention": lambda: Attention(4, 2, batch_first=True),
    "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True),
    "lstm": lambda: nn.LSTM(4, 4, 2, batch_first=True, bidirectional=True),
    "gru": lambda: nn.GRU(4, 4, batch_first=True),
}


def parameter_gradients(model, x, guard=protect, call=None):
    model.zero_grad()
    y = (call or model)(x)
    guard((y[0] if isinstance(y, tuple) else y)[1:].sin().sum()).backward()
    return [it.grad.clone() for it in model.parameters()]


def spoiled(x, value=nan):
    return torch.cat([torch.full_like(x[:1], value), x[1:]])


@pytest.mark.sweep(2)
@pytest.mark.parametrize("value", [nan, inf])
@pytest.mark.parametrize("name", LAYERS)
def test_a_masked_sample_changes_no_gradient(name, value):
    model, x = LAYERS[name](), torch.randn(3, 6, 4)
    expected = parameter_gradients(model, x, lambda it: it)
    plain = parameter_gradients(model, spoiled(x, value), lambda it: it)
    assert not all(it.isfinite().all() for it in plain)
    assert_close(parameter_gradients(model, spoiled(x, value)), expected)
    assert_close(parameter_gradients(model, x), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", LAYERS)
def test_a_sample_that_is_used_keeps_its_nan(name):
    model = LAYERS[name]()
    y = protect(model)(spoiled(torch.randn(3, 6, 4)))
    y = y[0] if isinstance(y, tuple) else y
    y.backward(torch.rand_like(y))
    assert next(model.parameters()).grad.isnan().any()


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint(is_reentrant):
    model, x, calls = LAYERS["transformer"](), torch.randn(3, 6, 4), []

    def call(x):
        return checkpoint(model, x.requires_grad_(), use_reentrant=is_reentrant)

    expected = parameter_gradients(model, x)
    model.register_forward_pre_hook(lambda *_: calls.append(0))
    assert_close(parameter_gradients(model, spoiled(x), call=call), expected)
    assert len(calls) == 2


def test_a_checkpoint_is_recomputed_without_guards_and_its_roots_are_found():
    def f(x):
        return torch.where(x > 0, x.sqrt(), 0).sum() + (x * 0 * inf).nan_to_num(3).detach() @ x

    found = gradient(lambda x: protect(checkpoint(f, x, use_reentrant=False)), [0, 4])
    assert_close(found, tensor([3, 3.25]))


def test_a_loss_that_is_not_finite_gets_pytorchs_gradient():
    def f(x):
        return torch.where(x > 0, x.log() * x, 0).sum() + inf

    assert gradient(protect(f), [-1, 1])[0].isnan()
    assert gradient(lambda x: protect(lambda: x.sqrt()[1:])().sum() + nan, [-1, 1])[0].isnan()


def test_a_nan_loss_that_drops_its_cotangent_is_seen_from_other_passes():
    x, w = tensor([[2, 3], [nan, nan]]), tensor([1, 1]).requires_grad_()
    f = protect(lambda w: x @ w)
    checkpoint(f, w, use_reentrant=True).abs().mean().backward()
    assert w.grad.isnan().all()
    assert torch.autograd.functional.jvp(lambda w: f(w).abs().mean(), w, w)[1].isnan()


def test_a_nan_loss_is_seen_past_a_detach():
    def gradient_of(loss):
        w = tensor([1, 1]).requires_grad_()
        y = protect(tensor([[2, 3], [nan, nan]]) @ w)
        loss(detached := y.detach().requires_grad_()).backward()
        y.backward(detached.grad)
        return w.grad

    assert gradient_of(lambda y: y.abs().mean()).isnan().all()
    assert_close(gradient_of(lambda y: y[0]), tensor([2, 3]))


@pytest.mark.parametrize("by_grad", [False, True])
def test_and_where_the_graph_is_rebuilt_in_chunks_on_another_thread(by_grad):
    x, y = tensor([[2, 3], [1, 1], [nan, nan], [0, 1]]), tensor([0, 0, 0, 0]).requires_grad_()

    def gradient_of(loss):
        w = tensor([1, 1]).requires_grad_()
        y.data = protect(x @ w).detach()
        if y.grad is not None:
            y.grad.zero_()
        given = torch.autograd.grad(loss(y), y)[0] if by_grad else loss(y).backward() or y.grad
        with ThreadPoolExecutor(1) as pool:
            for it in slice(2), slice(2, 4):
                pool.submit(lambda it=it: protect(x[it] @ w).backward(given[it])).result()
        return w.grad

    assert gradient_of(lambda y: y.abs().mean()).isnan().all()
    assert_close(gradient_of(lambda y: y[0]), tensor([2, 3]))


def test_but_not_in_the_pass_of_another_batch_or_chunk():
    x, w = tensor([[2, 3], [nan, nan]]), tensor([1, 1]).requires_grad_()

    def cached(y, *losses):
        detached = y.detach().requires_grad_()
        for loss in losses:
            loss(detached).backward()
        return detached.grad

    early, late, shared = (protect(x @ w) for _ in range(3))
    early.backward(cached(early, torch.sum))
    assert_close(torch.autograd.grad(late, w, cached(late, lambda y: y[0]))[0], tensor([2, 3]))
    both = cached(shared, lambda y: y.abs().sum(), lambda y: y[0])
    assert torch.autograd.grad(shared, w, both)[0].isnan().all()

    w.grad, pair, single = None, protect(x @ w), protect(x[1:] @ w)
    single.backward(tensor([0]))
    pair.backward(tensor([1, 0]))
    assert_close(w.grad, tensor([2, 3]))


def test_a_grad_scaler_steps_over_masked_nans_and_skips_an_overflow():
    model, x = LAYERS["mlp"](), torch.randn(8, 4)

    def step(x, scale):
        trained = copy.deepcopy(model)
        optimizer = torch.optim.SGD(trained.parameters(), 1)
        scaler = torch.amp.GradScaler("cpu", init_scale=scale)
        with torch.autocast("cpu", torch.float16):
            loss = protect(trained(x)[1:].float().sin().sum())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return trained[0].weight, scaler.get_scale()

    assert_close(step(spoiled(x), 8.0), step(x, 8.0))
    assert not torch.equal(step(x, 8.0)[0], model[0].weight)
    assert_close(step(spoiled(x), 2.0**30), (model[0].weight, 2.0**29))


def test_hooks_see_each_gradient_once_and_cured():
    x, seen = tensor([-1, 4]).requires_grad_(), []
    y = x * 1
    y.register_hook(seen.append)
    x.register_post_accumulate_grad_hook(lambda it: seen.append(it.grad))
    protect(y.sqrt()[1]).backward()
    assert_close(seen, [tensor([0, 0.25])] * 2)


def test_a_custom_function_keeps_its_gradient_and_runs_once():
    calls = []

    class Log(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.log()

        @staticmethod
        def backward(ctx, cotangent):
            calls.append(0)
            return cotangent / ctx.saved_tensors[0]

    found = gradient(protect(lambda x: Log.apply(x)[1]), [0, 2])
    assert_close((found, len(calls)), (tensor([nan, 0.5]), 1), equal_nan=True)


def test_a_sparse_gradient():
    table = nn.Embedding(3, 1, sparse=True, _weight=tensor([[-1], [4], [9]]))
    protect(table(torch.tensor([0, 1])).sqrt()[1, 0]).backward()
    assert_close(table.weight.grad.to_dense(), tensor([[0], [0.25], [0]]))


def test_other_graphs_and_later_passes_are_left_alone():
    x = tensor([-1, 4]).requires_grad_()
    y = x.sqrt()
    for _ in range(2):
        assert torch.autograd.grad(protect(y[1].sum()), x, retain_graph=True)[0][0] == 0
    assert torch.autograd.grad(y[1], x)[0][0].isnan()
    with pytest.raises(RuntimeError, match="second time"):
        protect(y[1].sum()).backward()


def test_an_error_in_a_guarded_node_leaves_no_guard_behind():
    x = tensor([nan, 4]).requires_grad_()
    y = x.tanh()
    loss = protect(y[1])
    y.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    assert not torch._C._len_torch_dispatch_stack()


def test_a_graph_is_freed_without_the_collector():
    gc.disable()
    try:
        x = tensor([0, 4]).requires_grad_()
        protect(x.sqrt()[1]).backward(retain_graph=True)
        reference, x = weakref.ref(x), None
        assert reference() is None
    finally:
        gc.enable()


def test_a_protected_module_is_the_same_module_to_a_trainer():
    model = nn.Linear(2, 1)
    protected = protect(model)
    assert isinstance(protected, nn.Linear)
    assert list(protected.state_dict()) == ["weight", "bias"]
    assert list(inspect.signature(protected.forward).parameters) == ["input"]
    assert model.eval().training is protected.training is False
    copies = copy.deepcopy(protected), pickle.loads(pickle.dumps(protected))
    for it in protected, protect(protected), protect(nn.LazyLinear(1)), *copies, model:
        for _ in range(2):
            it.zero_grad()
            it(torch.tensor([[2, 3], [nan, nan]]))[0].sum().backward()
        assert (it.weight.grad.tolist() == [[2, 3]]) == (it is not model)


def is_cured(model):
    model.zero_grad()
    model(torch.tensor([[2, 3], [nan, nan]]))[0].sum().backward()
    return all(it.grad.isfinite().all() for it in model.parameters())


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_protected_method_is_copied_with_its_module(copied):
    model = nn.Linear(2, 1, bias=False)
    model.forward = protect(model.forward)
    other = copied(model)
    nn.init.zeros_(other.weight)
    assert other(torch.ones(2)) == 0 != model(torch.ones(2))
    assert is_cured(other)


def test_a_protected_module_may_change_its_class():
    model, x = nn.Linear(2, 1), torch.ones(2)
    expected, protected = model(x), protect(model)
    nn.utils.parametrizations.weight_norm(protected)
    assert_close([model(x), protected(x)], [expected] * 2)
    assert is_cured(protected)
    assert is_cured(copy.deepcopy(protected))
    nn.utils.parametrize.remove_parametrizations(protected := protect(model), "weight")
    assert_close([model(x), protected(x)], [expected] * 2)
    assert (is_cured(protected), is_cured(model)) == (True, False)


def test_a_protected_graph_module_is_copied():
    assert is_cured(copy.deepcopy(protect(torch.fx.symbolic_trace(nn.Linear(2, 1)))))


def test_results_are_found_within_containers_and_objects():
    @dataclasses.dataclass(slots=True)
    class Result:
        parts: dict

    f = protect(lambda x: Result({"it": [torch.distributions.Normal(x.sqrt(), 1, False)]}))
    assert_close(gradient(lambda x: f(x).parts["it"][0].mean[1], [-1, 4]), tensor([0, 0.25]))


def test_a_result_may_be_written_to():
    f = protect(lambda x: x.sqrt().clone()[1:])
    assert_close(gradient(lambda x: f(x).mul_(2).sum(), [-1, 4]), tensor([0, 0.5]))


def test_a_tensor_with_no_graph_is_returned():
    assert protect(x := torch.ones(1)) is x


@pytest.mark.parametrize("target", [1.5, None, [torch.ones(1)], nn.Linear])
def test_what_cannot_be_protected_is_refused(target):
    with pytest.raises(TypeError, match="a tensor, a function or a module, not"):
        protect(target)


def test_causal_attention_over_padding_that_only_the_queries_have():
    q, k, v = torch.randn(3, 1, 2, 4, 8)

    def f(k, q):
        return functional.scaled_dot_product_attention(q, k.float(), v, is_causal=True)[
            :, :, :3
        ].sum()

    padded = q.index_fill(2, torch.tensor(3), nan)
    assert_close(gradient(protect(lambda k: f(k, padded)), k), gradient(lambda k: f(k, q), k))
