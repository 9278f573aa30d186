"""Where PyTorch's formula for a derivative holds only at one point, the next one keeps its NaN."""

import nonan
import pytest

torch = pytest.importorskip("torch")

from protect.test_torch_protect import path, tensor  # noqa: E402, F401
from protect.torch_modes import BY_COLUMNS, FIRST, SECOND, by_duals  # noqa: E402
from torch import func, linalg  # noqa: E402
from torch.autograd import functional  # noqa: E402
from torch.testing import assert_close  # noqa: E402

protect = nonan.torch.protect

HESSIANS = SECOND | {it: BY_COLUMNS[it] for it in ("hvp", "vhp")}


def square(x):
    return x.reshape(2, 2)


def symmetric(x):
    return square(x) + square(x).T


def squared_by_eigh(x):
    values, vectors = linalg.eigh(symmetric(x))
    return (vectors * values**2 @ vectors.T).sum()


def off_rotation(x):
    """The distance of a matrix of positive determinant from the nearest rotation, squared."""
    return x.square().sum() - 2 * torch.hypot(x[0] + x[3], x[1] - x[2]) + 2


#: A function, another with the same derivatives and no singular point there, and the point.
CASES = {
    "sinc": (lambda x: x.sinc().sum(), lambda x: -(torch.pi * x).square().sum() / 6, [0]),
    "copysign": (lambda x: x.copysign(tensor(1)).square().sum(), lambda x: x @ x, [0]),
    "cumprod": (
        lambda x: x.cumprod(0).sum(),
        lambda x: x[0] * (1 + x[1] * (1 + x[2])),
        [0.8, 0, 0.5],
    ),
    "logcumsumexp": (
        lambda x: x[0] * x[1:].logcumsumexp(0).sum(),
        lambda x: x[0] * x[1:].exp().cumsum(0).log().sum(),
        [0, 1, 2],
    ),
    "svdvals": (lambda x: linalg.svdvals(square(x)).square().sum(), lambda x: x @ x, [1, 0, 0, 1]),
    "flat after svdvals": (
        lambda x: (linalg.svdvals(square(x)) - 1).square().sum(),
        off_rotation,
        [1, 0, 0, 1],
    ),
    "eigh": (squared_by_eigh, lambda x: (symmetric(x) @ symmetric(x)).sum(), [1, 0, 0, 1]),
    "a root after a tie": (
        lambda x: (x @ x).maximum(tensor(0)).sqrt().square(),
        lambda x: x @ x,
        [0],
    ),
    "a root times a zero": (
        lambda x: x[0] * x[1].sqrt().cos(),
        lambda x: x[0] * (1 - x[1] / 2),
        [0, 0],
    ),
}


def assert_nothing_invented(transform, f, x, expected):
    found, own = transform(protect(f))(x), transform(f)(x)
    is_cured = found.isfinite() & ~own.isfinite()
    assert_close(found[is_cured], expected[is_cured])
    assert_close(found[own.isfinite()], own[own.isfinite()])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("transform", HESSIANS)
@pytest.mark.sweep(2)
def test_no_curvature_is_invented(transform, name):
    f, smooth, x = CASES[name]
    assert_nothing_invented(HESSIANS[transform], f, tensor(x), func.hessian(smooth)(tensor(x)))


@pytest.mark.parametrize("name", CASES)
def test_nor_if_only_the_penalty_on_a_gradient_is_protected(name):
    f, smooth, point = CASES[name]
    for at, expected in enumerate(func.hessian(smooth)(tensor(point))):
        x = tensor(point).requires_grad_()
        penalty = torch.autograd.grad(f(x), x, create_graph=True)[0][at] * 1
        (own,) = torch.autograd.grad(penalty, x, retain_graph=True)
        (found,) = torch.autograd.grad(protect(penalty), x)
        is_cured = found.isfinite() & ~own.isfinite()
        assert_close(found[is_cured], expected[is_cured])


@pytest.mark.parametrize("transform", FIRST)
def test_the_logarithm_of_the_identity_is_not_flat(transform):
    def f(x):
        values, vectors = linalg.eigh(symmetric(x) / 2)
        return (vectors * values.log() @ vectors.T)[0, 1]

    assert_nothing_invented(FIRST[transform], f, tensor([1, 0, 0, 1]), tensor([0, 0.5, 0.5, 0]))


def test_a_pole_within_ormqr_is_not_taken_for_a_mask():
    def f(tau):
        return torch.ormqr(tensor([[1, 0], [0.5, 1]]), tau, tensor([[1, 2], [3, 4]])).square().sum()

    assert_nothing_invented(func.grad, f, tensor([1, 1]), tensor([2.5, 8.25]))


@pytest.mark.parametrize("name", ["logcumsumexp", "eigh"])
def test_nor_is_a_slope_by_way_of_a_zero_cotangent(name):
    f, smooth, x = CASES[name]
    assert_nothing_invented(
        BY_COLUMNS["functional.jvp"], f, tensor(x), func.grad(smooth)(tensor(x))
    )


def test_a_singular_matrix_is_no_flat_step_for_det():
    x = tensor([0, 0, 0, 0])
    expected = func.hessian(lambda x: x[0] * x[3] - x[1] * x[2])(x)
    assert_nothing_invented(HESSIANS["hvp"], lambda x: square(x).det(), x, expected)


@pytest.mark.parametrize("transform", ["reverse over reverse", "forward over reverse"])
def test_a_padded_matrix_that_is_masked_changes_no_hessian(transform):
    def f(x):
        values, vectors = linalg.eigh(x + x.mT)
        return (vectors * values.exp()[:, None] @ vectors.mT)[:1].log().sum()

    x = tensor([[[2, 1], [1, 3]], [[0, 0], [0, 0]]])
    found = SECOND[transform](protect(f))(x)
    assert_close(found[:1, :, :, :1], func.hessian(f)(x[:1]))
    assert not found[1].any()


def test_a_sinc_that_is_masked_at_zero_changes_no_hessian():
    def f(x):
        return torch.where(x > 0, x.sqrt().sinc(), 0).sum()

    found = functional.hessian(protect(f), tensor([0, 2]))
    assert_close(found, torch.block_diag(tensor(0), functional.hessian(f, tensor([2]))))


def test_forward_mode_takes_a_singular_matrix_as_pytorch_does():
    x = tensor([[[2, 1], [0, 3]], [[0, 0], [0, 0]]])
    assert by_duals(protect(lambda x: x.det()[0]))(x)[0].tolist() == [[3, 0], [-1, 2]]


@pytest.mark.parametrize("transform", HESSIANS)
@pytest.mark.parametrize("base", [torch.positive, lambda t: t + t.log().exp()])
@pytest.mark.parametrize("exponent", [0.5, 1])
def test_the_mixed_partial_of_a_power_of_zero_is_not_made_finite(exponent, base, transform):
    def f(x):
        return base(x[0]) ** x[1]

    found, own = (HESSIANS[transform](it)(tensor([0, exponent])) for it in (protect(f), f))
    for at in (0, 1), (1, 0):
        assert found[at].isfinite() == own[at].isfinite()


def test_a_slope_by_two_passes_through_the_logarithm_of_a_norm():
    f = protect(lambda x: x[:1].norm().log().exp().relu().square() + x[1])
    assert BY_COLUMNS["functional.jvp"](f)(tensor([0, 0.5])).tolist() == [0, 1]
