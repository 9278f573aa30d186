"""A loss on a gradient: what the inner pass did not differentiate keeps the first-order rules."""

import nonan
import pytest

torch = pytest.importorskip("torch")

from protect.test_torch_protect import CURED, NOT_INVENTED, path, tensor  # noqa: E402, F401
from torch import func  # noqa: E402
from torch.testing import assert_close  # noqa: E402

protect = nonan.torch.protect


def by_autograd(f, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(f(x), x, create_graph=True)[0]


#: Each gives the gradient of a function at a point, and protects it.
INNER = {
    "autograd": lambda f, x: by_autograd(protect(f), x),
    "func": lambda f, x: func.grad(protect(f))(x),
    "jacfwd": lambda f, x: func.jacfwd(protect(f))(x),
}
NORMS = {
    "squares": lambda g: (g**2).sum(1).sqrt(),
    "products": lambda g: (g * g).sum(1) ** 0.5,
    "clamped": lambda g: g.square().sum(1).clamp(min=0).sqrt(),
}


def gradient(loss, w):
    w = tensor(w).requires_grad_()
    return torch.autograd.grad(loss(w), w)[0]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("inner", INNER)
def test_a_gradient_penalty_with_a_sample_that_is_switched_off(inner, norm):
    def loss(w, norm):
        slopes = INNER[inner](lambda x: (x * w).relu().sum(), tensor([[-1], [2]]))
        return (norm(slopes) - 1).square().mean()

    assert gradient(protect(lambda w: loss(w, NORMS[norm])), [3]).tolist() == [2]


def through_a_slope(inner, f, w):
    """It equals `w`, and passes it to `f` as a gradient."""
    return f(INNER[inner](lambda x: (x * x * w).sum() / 2, torch.ones_like(w.detach())))


@pytest.mark.parametrize("name", CURED)
@pytest.mark.parametrize("inner", INNER)
@pytest.mark.sweep(3)
def test_it_cures_after_a_gradient(inner, name):
    f, w, expected = CURED[name]
    assert_close(gradient(protect(lambda w: through_a_slope(inner, f, w)), w), tensor(expected))


@pytest.mark.parametrize("name", NOT_INVENTED)
@pytest.mark.parametrize("inner", INNER)
@pytest.mark.sweep(3)
def test_it_invents_no_derivative_after_a_gradient(inner, name):
    f, w = NOT_INVENTED[name]
    assert not gradient(protect(lambda w: through_a_slope(inner, f, w)), w).isfinite().all()


@pytest.mark.parametrize("name", NOT_INVENTED)
@pytest.mark.parametrize("inner", INNER)
@pytest.mark.sweep(3)
def test_nor_in_a_parameter_of_the_function_that_is_differentiated(inner, name):
    f, w = NOT_INVENTED[name]

    def loss(w):
        return INNER[inner](lambda x: (x + f(w)).square().sum() / 2 + x.sum(), tensor([1])).sum()

    assert not gradient(protect(loss), w).isfinite().all()


@pytest.mark.parametrize("inner", INNER)
def test_a_flat_step_within_a_gradient_makes_no_norm(inner):
    def loss(w):
        return INNER[inner](lambda x: (x**4).sum() / 4, w * 1).pow(1 / 3).sum()

    assert gradient(protect(loss), [0]).isnan().all()


@pytest.mark.parametrize("inner", ["autograd", "func"])
def test_pytorchs_own_norm_of_a_zero_parameter_stays_finite(inner):
    def loss(w):
        return INNER[inner](lambda x: (x * x * (w.norm() + w[0])).sum(), tensor([1])).sum()

    assert gradient(protect(loss), [0, 0]).tolist() == [2, 0]


def between_two(v):
    def flux(x):
        return (func.grad(lambda x: (x * x).sum() / 2)(x) * v).sum()

    return func.grad(flux)(torch.ones_like(v.detach()))


def between_two_passes(v):
    x = torch.ones_like(v).requires_grad_()
    (slope,) = torch.autograd.grad((x * x).sum() / 2, x, create_graph=True)
    return torch.autograd.grad((slope * v).sum(), x, create_graph=True)[0]


#: Each gives back the vector that enters its derivative.
ENTRIES = {
    "cotangent": lambda v: func.vjp(lambda x: x * x / 2, torch.ones_like(v))[1](v)[0],
    "tangent": lambda v: func.jvp(protect(lambda x: x * x / 2), (torch.ones_like(v),), (v,))[1],
    "by two passes": lambda v: torch.autograd.functional.jvp(
        lambda x: x * x / 2, torch.ones_like(v), v, create_graph=True
    )[1],
    "between two": between_two,
    "between two passes": between_two_passes,
}


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_patch_keeps_its_nan_wherever_it_enters_a_derivative(entry):
    def loss(w):
        return ENTRIES[entry](torch.where((r := w.norm()) > 0, w / r, 0) * r.sin()).sum()

    assert gradient(protect(loss), [0, 0]).isnan().all()
