"""`nonan.torch.protect` under `torch.func`, and in forward mode."""

import nonan
import pytest
from protect import chains, smooth

torch = pytest.importorskip("torch")

from protect import torch_roots  # noqa: E402
from protect.test_torch_protect import (  # noqa: E402
    CURED,
    LAYERS,
    NOT_INVENTED,
    distances,
    masked_softmax,
    mixture,
    others,
    path,  # noqa: F401
    spoiled,
    tensor,
)
from protect.torch_modes import BY_COLUMNS, FIRST, SECOND, by_duals, with_and_without  # noqa: E402
from torch import func, nan  # noqa: E402
from torch.testing import assert_close  # noqa: E402

protect = nonan.torch.protect


@pytest.mark.parametrize("name", CURED)
@pytest.mark.parametrize("transform", FIRST)
@pytest.mark.sweep(2)
def test_it_cures(transform, name):
    f, x, expected = CURED[name]
    assert_close(FIRST[transform](protect(f))(tensor(x)), tensor(expected))


@pytest.mark.parametrize("name", NOT_INVENTED)
@pytest.mark.parametrize("transform", FIRST)
@pytest.mark.sweep(3)
def test_it_invents_no_derivative(transform, name):
    f, x = NOT_INVENTED[name]
    plain, found = (FIRST[transform](it)(tensor(x)) for it in (f, protect(f)))
    # In forward mode PyTorch has a convention of its own for some of these.
    assert found.isfinite().all() == plain.isfinite().all()


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    "case", list(map(smooth.case, [*range(10), 42, 46])), ids=lambda it: it.name
)
def test_rule_3(case):
    f, x = protect(lambda x: case.f(torch, x)), tensor(case.point)
    found = func.jacfwd(f)(x)
    smooth.assert_true_or_not_finite(found, case.gradient)
    assert found.isfinite().all() or not case.is_norm
    for transform in SECOND.values():
        smooth.assert_true_or_not_finite(transform(f)(x), case.hessian)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("case", list(map(torch_roots.case, range(12))), ids=str)
def test_rule_3_at_poles_cusps_and_ties(case):
    x = tensor(case.point)
    for transform in func.grad, func.jacfwd, *SECOND.values():
        assert not case.wrong(transform(protect(case.f))(x), transform(case.f)(x))


@pytest.mark.sweep(3)
@pytest.mark.parametrize("case", list(map(chains.case, range(9))), ids=str)
def test_rule_3_with_a_second_variable_after_a_pole(case):
    f, x = case.function(torch_roots.OF_CHAINS), tensor(chains.POINT)
    for name, found, plain in with_and_without(SECOND | BY_COLUMNS, f, x):
        assert not case.wrong(found, plain), name


#: Each is `r` from 0 upwards, and PyTorch gives it the slope 0 at 0.
TIES = {
    "clamp": lambda r: r.clamp(0, 1),
    "in place": lambda r: (r + 1).clamp_(min=1) - 1,
    "softshrink": lambda r: torch.nn.functional.softshrink(r + 0.5),
}


@pytest.mark.parametrize("tie", TIES)
@pytest.mark.parametrize("step", [torch.cos, torch.exp, torch.square])
def test_a_tie_after_a_root_discards_nothing_from_the_gradient_of_a_tangent(step, tie):
    f = protect(lambda x: step(TIES[tie]((x * x).sqrt())).sum())
    assert func.jacrev(func.jacfwd(f))(tensor([0.0])).isnan().all()


#: Each is `t * y`, or its arctangent, by way of a pole and a step that flattens it.
THROUGH_POLES = {
    "exp": lambda t, y: (t.log() + y.log()).exp(),
    "cumsum": lambda t, y: torch.stack([t, y]).log().cumsum(0).exp()[1],
    "logaddexp": lambda t, y: torch.logaddexp(0 * y, t.log() + y.log()).expm1(),
    "sigmoid": lambda t, y: (t.log() + y.log()).sigmoid() * (1 + t * y),
    "atan": lambda t, y: torch.pi / 2 - (1 / y / t).atan(),
    "quotient": lambda t, y: y / (1 / t),
}


@pytest.mark.parametrize("name", THROUGH_POLES)
@pytest.mark.parametrize("transform", SECOND)
def test_no_mixed_partial_is_invented_after_a_pole(transform, name):
    found = SECOND[transform](protect(lambda x: THROUGH_POLES[name](*x)))(tensor([0, 0.5]))
    for it in found[0, 1], found[1, 0]:
        assert not it.isfinite() or it.item() == pytest.approx(1)


def test_nor_by_the_gradient_of_a_tangent_that_does_not_move_the_pole():
    f = protect(lambda x: (x[0] * x[1]).log().exp())
    found = func.grad(lambda x: func.jvp(f, (x,), (tensor([0, 1]),))[1])(tensor([0, 0.5]))
    assert found[0].isnan()


@pytest.mark.parametrize("transform", ["forward over reverse", "reverse over forward"])
def test_a_loss_that_is_not_finite_keeps_pytorchs_own_hessian(transform):
    def f(x):
        return x.reciprocal().sum()

    found, own = (SECOND[transform](it)(tensor([0, 2])) for it in (protect(f), f))
    assert found[1, 1] == 0.25
    assert found.isfinite().equal(own.isfinite())


KINKS = {
    "minimum": lambda x, norm: torch.minimum(norm(x), x[0]),
    "bounds": lambda x, norm: x[0].clamp(-norm(x), norm(x)),
    "amax": lambda x, norm: torch.stack([norm(x), x[0], x[1]]).amax(),
    "hinge": lambda x, norm: (norm(x) - x[0]).relu() + x[1],
    "beside": lambda x, norm: norm(x) - 2 * x[0].relu() + x[1].abs(),
    "box": lambda x, norm: norm(x.relu()) + x.amax().clamp(max=0),
}


@pytest.mark.parametrize("name", KINKS)
@pytest.mark.parametrize("transform", [func.grad, func.jacfwd])
def test_at_a_kink_a_written_norm_is_as_pytorchs_own(transform, name):
    found = transform(protect(lambda x: KINKS[name](x, lambda it: (it * it).sum().sqrt())))
    own = func.grad(lambda x: KINKS[name](x, torch.linalg.vector_norm))
    assert_close(found(tensor([0, 0])), own(tensor([0, 0])))


@pytest.mark.parametrize("factor", [torch.ones_like, torch.positive])
def test_the_sign_of_a_root_keeps_pytorchs_own_curvature(factor):
    f = protect(lambda x: factor(x) * (x * x).sqrt().sgn())
    assert func.grad(func.grad(f))(tensor(0)) == 0


def test_a_mask_discards_a_pole_from_the_gradient_of_a_dual():
    doses, x = tensor([0, 2]), tensor([1, 2]).requires_grad_()
    f = protect(lambda x: torch.where(doses > 0, (doses / x[0]).log() * x[1], 0).sum())
    assert torch.autograd.grad(by_duals(f)(x)[0], x)[0].tolist() == [2, -1]


@pytest.mark.parametrize("transform", SECOND)
def test_the_advice_for_a_dose_of_zero(transform):
    def f(x, dose):
        return torch.where(dose > 0, (-x[0] / (x[1] * dose)).exp(), 0).sum()

    found = SECOND[transform](protect(f))(tensor([1, 2]), tensor([0, 2]))
    assert_close(found, func.hessian(f)(tensor([1, 2]), tensor([2])))


def test_a_bound_without_a_tie_still_discards_from_it():
    f = protect(lambda x: (x * x).sqrt().clamp(min=1).square().sum())
    assert_close(func.jacrev(func.jacfwd(f))(tensor([0, 2])), tensor([[0, 0], [0, 2]]))


@pytest.mark.parametrize("transform", FIRST)
@pytest.mark.parametrize("step", [torch.positive, torch.abs])
def test_a_pole_spoils_only_its_own_entry(step, transform):
    found = FIRST[transform](protect(lambda x: mixture(step(x))))(tensor([0, 2]))
    assert_close(found, tensor([nan, 0.5]), equal_nan=True)


@pytest.mark.parametrize("transform", SECOND)
@pytest.mark.parametrize("zero", [lambda x: x * tensor([0, 1]), torch.relu, masked_softmax])
def test_a_true_zero_before_a_pole_changes_no_hessian(zero, transform):
    found = SECOND[transform](protect(lambda x: (zero(x).log() + x).logsumexp(0) ** 2))
    expected = func.hessian(lambda x: (zero(x)[1].log() + x[1]) ** 2)
    assert_close(found(tensor([-1, 2])), expected(tensor([-1, 2])))


@pytest.mark.parametrize("transform", SECOND)
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.norm().relu() ** 2,
        lambda x: x.norm().clamp(min=0) ** 2,
        lambda x: (x * x).sum().sqrt().relu() ** 2,
        lambda x: (x * x).sum().maximum(tensor(0)).sqrt() ** 2,
        lambda x: (x * x).sum().relu().sqrt() ** 2,
    ],
)
def test_a_tie_invents_no_second_derivative(f, transform):
    plain, found = (SECOND[transform](it)(tensor([0, 0])).diagonal() for it in (f, protect(f)))
    assert found.isfinite().tolist() == plain.isfinite().tolist()


@pytest.mark.parametrize("transform", [func.jacfwd, by_duals])
def test_forward_mode_allows_for_what_came_before_the_protected_function(transform):
    cube_root = protect(lambda x: x ** (1 / 3))
    for f in lambda x: protect(torch.cos)(x.sqrt()).sum(), lambda x: cube_root(x**3).sum():
        assert transform(f)(tensor([0])).isnan().all()


@pytest.mark.parametrize("transform", SECOND)
def test_a_flat_step_beside_a_root_proves_nothing(transform):
    square = SECOND[transform](protect(lambda x: (x**4).sqrt().sum()))(tensor([0]))
    smooth.assert_true_or_not_finite(square, tensor([[2]]).numpy())
    # Near 0 this is x ** 2, and the tangent of `acos` does not depend on its result.
    angle = SECOND[transform](protect(lambda x: (x.cos().acos() ** 2).sum()))(tensor([0]))
    smooth.assert_true_or_not_finite(angle, tensor([[2]]).numpy())
    product = SECOND[transform](protect(lambda x: (r := x[0].sqrt()) * (x[1] * r)))(tensor([0, 0]))
    smooth.assert_true_or_not_finite(product, tensor([[0, 1], [1, 0]]).numpy())


@pytest.mark.parametrize("transform", SECOND)
@pytest.mark.parametrize("profile", [torch.square, torch.cos, lambda r: r, lambda r: r.exp() - r])
@pytest.mark.parametrize(
    "norm", [torch.linalg.vector_norm, torch.std, lambda x: x.norm(1.5), lambda x: torch.hypot(*x)]
)
def test_no_second_derivative_is_invented_for_pytorchs_norms(norm, profile, transform):
    def f(x):
        return profile(norm(x))

    plain, found = (SECOND[transform](it)(tensor([0, 0])).diagonal() for it in (f, protect(f)))
    assert_close(found.nan_to_num(9, 9, 9), plain.nan_to_num(9, 9, 9))


@pytest.mark.parametrize("transform", SECOND)
def test_a_factor_that_passes_through_zero_discards_no_curvature(transform):
    f = protect(lambda x: (x * (x * x).sum().sqrt()).sum())
    assert not SECOND[transform](f)(tensor([0])).isfinite().any()


@pytest.mark.parametrize("case", smooth.factor_cases(14), ids=lambda it: it.name)
@pytest.mark.sweep(3)
def test_rule_3_beside_a_factor_that_jumps_or_passes_through_zero(case):
    f, x = protect(lambda x: case.f(torch, x)), tensor(case.point)
    for transform in func.grad, func.jacfwd:
        smooth.assert_true_or_not_finite(transform(f)(x), case.gradient)
    for transform in SECOND.values():
        smooth.assert_true_or_not_finite(transform(f)(x), case.hessian)


@pytest.mark.parametrize("transform", SECOND)
def test_a_varying_zero_times_a_norm(transform):
    f, x = protect(lambda x: x[0] * (x[1] * x[1]).sqrt()), tensor([0, 0])
    assert func.grad(f)(x).tolist() == [0, 0]
    # It has no mixed partial. The only number that it may get is that of the rule for norms.
    smooth.assert_true_or_not_finite(SECOND[transform](f)(x), torch.zeros(2, 2).numpy())
    square = SECOND[transform](protect(lambda x: (x.abs() * (x * x).sqrt()).sum()))(tensor([0]))
    smooth.assert_true_or_not_finite(square, tensor([[2]]).numpy())


@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("product", [torch.mul, torch.dot])
def test_a_mixed_partial_in_two_arguments(product, outer, inner):
    f, zero = protect(lambda x, w: product(w, x.sqrt().cos()).sum()), tensor([0])
    assert inner(f)(zero, zero) == 0
    smooth.assert_true_or_not_finite(outer(inner(f), 1)(zero, zero), tensor([[-0.5]]).numpy())


@pytest.mark.parametrize(
    "weights",
    [
        lambda x: others(x) * x[:, 0] * x[:, 1],
        lambda x: torch.where(others(x), x @ x.T, 0)[None],
        lambda x: (x @ x.T).masked_fill(~others(x), 0).transpose(-1, -2),
        lambda x: (others(x)[..., None] * x).tanh()[..., :1].sum(-1),
        lambda x: (others(x) * x[:, 0]).flatten()[torch.arange(9)].view(3, 3),
        lambda x: (x @ x.T).triu(1),
        lambda x: (x @ x.T - 100 * ~others(x)).clamp(min=0),
    ],
)
@pytest.mark.parametrize(
    ("transform", "product"),
    [
        *((it, torch.mul) for it in SECOND),
        *((it, lambda a, b: a.flatten() @ b.flatten()) for it in SECOND if it.endswith("reverse")),
    ],
)
@pytest.mark.sweep(3)
def test_a_mask_within_a_factor_that_varies_still_discards(product, weights, transform):
    def energy(x, offset=0):
        r = ((x[:, None] - x).square().sum(-1) + offset).sqrt()
        return product(weights(x), (-r).exp()).sum()

    x = torch.randn(3, 2, dtype=torch.float64)
    assert_close(SECOND[transform](protect(energy))(x), func.hessian(energy)(x, ~others(x)))


#: Each takes the vectors between atoms, their lengths, and features of the atoms.
MESSAGES = {
    "unit vector": lambda d, r, h: d / r,
    "reciprocal": lambda d, r, h: d * (1 / r),
    "logarithm": lambda d, r, h: h * r.log(),
    "product": lambda d, r, h: h * r,
    "sinc": lambda d, r, h: h * r.sin() / r,
    "activation": lambda d, r, h: (r + h).tanh(),
    "softmax": lambda d, r, h: (d / r + h).softmax(-1),
    "einsum": lambda d, r, h: torch.einsum("ijd,jd->ij", d / r, h)[..., None],
    "linear": lambda d, r, h: torch.nn.functional.linear(d / r, h.T @ h, h[0]),
    "addmm": lambda d, r, h: h[0].addmm((d / r).view(9, 2), h[1:], alpha=2).view(3, 3, 2),
    "projection": lambda d, r, h: ((d / r) @ h[0])[..., None],
}


@pytest.mark.parametrize("name", MESSAGES)
@pytest.mark.parametrize("transform", ["forward over reverse", "reverse over reverse"])
@pytest.mark.parametrize("norm", [lambda d: (d * d).sum(-1).sqrt(), lambda d: d.norm(dim=-1)])
@pytest.mark.sweep(3)
def test_a_masked_message_discards_its_root_from_a_hessian(norm, transform, name):
    def energy(x, offset=0):
        d = x[:, None] - x + offset
        messages = MESSAGES[name](d, norm(d)[..., None], x)
        return torch.where(others(x)[..., None], messages, 0).sum(1).square().sum()

    x = torch.randn(3, 2, dtype=torch.float64)
    expected = func.hessian(energy)(x, ~others(x)[..., None])
    assert_close(SECOND[transform](protect(energy))(x), expected)


@pytest.mark.parametrize(
    "product",
    [
        torch.mul,
        torch.matmul,
        torch.linalg.cross,
        lambda h, w: w[0] / (1 + h),
        lambda h, w: torch.ormqr(w + 1, w[0], h)[1],
    ],
)
def test_a_weight_that_is_zero_learns_from_forces_beside_a_masked_root(product):
    def loss(w, offset):
        def energy(x):
            h = (((x[:, None] - x).square().sum(-1) + offset).sqrt() * x[:, 0]).exp()
            return product(torch.where(others(x), h, 0).tanh(), w).sum()

        return (func.grad(protect(energy))(x) - 1).square().sum()

    x, w = torch.randn(3, 2, dtype=torch.float64), torch.zeros(3, 3, dtype=torch.float64)
    assert_close(func.grad(loss)(w, 0), func.grad(loss)(w, ~others(x)))


def test_attention_that_is_masked_discards_a_root_from_a_hessian():
    def energy(x, offset=0):
        r = ((x[:, None] - x).square().sum(-1) + offset).sqrt()
        return ((x @ x.T + others(x).log()).softmax(-1) * (-r).exp()).sum()

    x = torch.randn(3, 2, dtype=torch.float64)
    assert_close(func.hessian(protect(energy))(x), func.hessian(energy)(x, ~others(x)))


def test_forward_mode_reads_no_tangent_that_has_no_memory():
    def f(x):
        return (others(x) * x).T.flatten() @ (x[:, None] * x).flatten()

    x = tensor([1, 2, 3])
    assert_close(func.jacfwd(func.jacfwd(protect(f)))(x), func.hessian(f)(x))


@pytest.mark.parametrize("transform", [func.jacfwd, by_duals])
def test_nor_does_it_read_that_of_a_constant_factor(transform):
    w, x = tensor([1, 2, 3]), tensor([1, 0.5, 2])
    assert transform(protect(lambda x: (x * x) @ w))(x).tolist() == [2, 2, 12]
    slope = func.jacfwd(lambda x: (x * x) @ w)
    assert not nonan.torch.diagnose(lambda x: slope(x).sum(), x.requires_grad_())


def test_a_loss_on_forces_with_masked_weights():
    def loss(w, offset):
        def energy(x):
            return (others(x) * w * ((x[:, None] - x).square().sum(-1) + offset).sqrt()).sum()

        return func.grad(protect(energy))(x).square().sum()

    x, w = torch.randn(3, 2, dtype=torch.float64), torch.randn(3, dtype=torch.float64)
    assert_close(func.grad(loss)(w, 0), func.grad(loss)(w, ~others(x)))


@pytest.mark.parametrize("transform", FIRST)
def test_a_jump_changes_no_gradient_that_was_finite(transform):
    def f(x):
        return (x.sign() * (x.abs() + x.norm() + (1 + x * x).sqrt())).sum()

    assert_close(FIRST[transform](protect(f))(tensor([0, 0])), FIRST[transform](f)(tensor([0, 0])))


@pytest.mark.parametrize("transform", [func.jacfwd, *SECOND.values()])
def test_a_hidden_markov_model_with_a_masked_softmax(transform):
    emissions, w = torch.randn(2, 3, 3, dtype=torch.float64)
    banned = tensor([[1, 1, 0], [0, 1, 1], [0, 0, 1]]) == 0

    def likelihood(w, never):
        moves, state = w.masked_fill(banned, never).softmax(-1).log(), tensor([0, never, never])
        for it in emissions:
            state = (state[:, None] + moves).logsumexp(0) + it
        return state.logsumexp(0)

    expected = transform(lambda w: likelihood(w, -100))(w)
    assert_close(transform(protect(lambda w: likelihood(w, -torch.inf)))(w), expected)


@pytest.mark.parametrize("transform", SECOND)
def test_the_hessian_of_a_power_whose_zero_base_is_masked(transform):
    t, x = tensor([0, 1, 2]), tensor([1.5, 2])
    f = protect(lambda x: torch.where(t > 0, (t / x[1]) ** x[0], 0).sum())
    assert_close(SECOND[transform](f)(x), func.hessian(lambda x: ((t[1:] / x[1]) ** x[0]).sum())(x))


def test_a_vectorized_hessian():
    f, x, _ = CURED["pairs"]
    found = torch.autograd.functional.hessian(protect(f), tensor(x), vectorize=True)
    assert_close(found, func.hessian(protect(f))(tensor(x)))


@pytest.mark.parametrize("transform", SECOND)
def test_the_hessian_of_a_pair_potential(transform):
    def energy(r):
        return torch.where(others(r), 1 / r, 0).sum() + (others(r) * r.sin()).sum()

    def by_hand(x):
        return energy(((x[:, None] - x).square().sum(-1) + ~others(x)).sqrt())

    x = torch.randn(3, 2, dtype=torch.float64)
    found = SECOND[transform](protect(lambda x: energy(distances(x))))(x)
    assert_close(found, func.hessian(by_hand)(x))


@pytest.mark.parametrize("transform", SECOND)
def test_a_masked_sample_changes_no_hessian(transform):
    def loss(x):
        return lambda w: torch.nn.functional.gelu((x @ w).tanh() @ w.T)[1:].logsumexp(1).sum()

    x, w = torch.randn(3, 2, dtype=torch.float64), torch.randn(2, 2, dtype=torch.float64)
    assert_close(SECOND[transform](protect(loss(spoiled(x))))(w), func.hessian(loss(x))(w))


@pytest.mark.parametrize("activation", [torch.nn.functional.silu, torch.nn.functional.mish])
def test_the_hessian_of_an_activation_after_a_masked_root(activation):
    f = protect(lambda x: torch.where(x > 0, activation(x.sqrt()), 0).sum())
    expected = func.hessian(lambda x: activation(x[1].sqrt()))(tensor([0, 4]))
    assert_close(func.hessian(f)(tensor([0, 4])), expected)


@pytest.mark.parametrize("transform", [func.jacfwd, by_duals])
def test_forward_mode_hides_no_nan_loss(transform):
    x = tensor([[2, 3], [nan, nan]])
    for f in lambda w: (x @ w).abs().mean(), lambda w: (x @ w * tensor([1, 0])).sum():
        assert transform(protect(f))(tensor([1, 1])).isfinite().tolist() == [False, False]
    assert transform(protect(lambda w: w.sum() + nan))(tensor([1, 1])).tolist() == [1, 1]


def test_forward_mode_changes_no_value():
    value, _ = func.jvp(
        protect(lambda x: x * tensor([nan, 1]) / x), (tensor([0, 0]),), (tensor([0, 0]),)
    )
    assert value.isnan().all()


def test_a_function_that_differentiates_is_protected_within():
    f, x, expected = CURED["where"]
    assert_close(protect(func.grad(f))(tensor(x)), tensor(expected))


def test_each_sample_of_vmap_is_its_own_loss():
    def f(x, offset):
        return torch.where(x > 0, x.sqrt(), 0).sum() + offset

    found = func.vmap(func.grad(protect(f)))(tensor([[-1, 4], [-1, 4]]), tensor([0, nan]))
    assert_close(found, tensor([[0, 0.25], [nan, 0.25]]), equal_nan=True)


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr Node")
def test_linearize():
    f, x, expected = CURED["zero weight"]
    assert func.linearize(protect(f), tensor(x))[1](tensor([1, 1])) == sum(expected)


def test_functional_call():
    model, x = LAYERS["layer norm"](), torch.randn(3, 4)

    def gradients(model, x):
        given = dict(model.named_parameters())
        return func.grad(lambda it: func.functional_call(model, it, x)[1:].sin().sum())(given)

    assert_close(gradients(protect(model), spoiled(x)), gradients(model, x))


@pytest.mark.parametrize("exponent", [0.5, torch.tensor(0.5)])
def test_a_flat_step_before_a_root_does_not_hide_its_infinite_curvature(exponent):
    curvature = torch.func.grad(torch.func.grad(protect(lambda x: (abs(x) ** 3) ** exponent)))
    assert not curvature(torch.tensor(0.0)).isfinite()
    assert curvature(torch.tensor(4.0)).item() == pytest.approx(0.375)


@pytest.mark.parametrize("transform", FIRST)
def test_a_negative_power_of_infinity_is_flat_in_its_exponent(transform):
    def survival(p, times):
        return ((1 + times / p[0]) ** -p[1]).sum()

    p, times = tensor([0.5, 2]), tensor([1, torch.inf])
    found = FIRST[transform](protect(lambda p: survival(p, times)))(p)
    assert_close(found, func.grad(survival)(p, times[:1]))


@pytest.mark.parametrize("transform", ["grad", "vmap", "batched"])
def test_a_power_of_zero_is_flat_in_its_exponent_before_a_root(transform):
    def pooled(p, x):
        return (((x * p[0]).relu() ** p[1]).mean(1) ** (1 / p[1])).sum()

    p, x = tensor([0.7, 3]), tensor([[-1, -2], [-1, 2]])
    assert_close(FIRST[transform](protect(lambda p: pooled(p, x)))(p), func.grad(pooled)(p, x[1:]))


@pytest.mark.parametrize("transform", SECOND)
def test_the_advice_for_an_infinite_time(transform):
    def f(p, t):
        return torch.where(t < torch.inf, (1 + t / p[0]) ** -p[1], 0).sum()

    found = SECOND[transform](protect(f))(tensor([0.7, 3]), tensor([2, torch.inf]))
    assert_close(found, func.hessian(f)(tensor([0.7, 3]), tensor([2])))


@pytest.mark.parametrize("transform", FIRST)
@pytest.mark.parametrize("base", [lambda x: x, lambda x: x**3, lambda x: x - x.sin()])
def test_a_power_of_a_zero_that_moves_is_not_flat_before_a_root(base, transform):
    f = protect(lambda x: (base(x) ** (1 + x)).pow(1 / 3).sum())
    assert not FIRST[transform](f)(tensor([0])).isfinite().any()
