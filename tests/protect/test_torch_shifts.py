"""A backward pass must tell `r + (r == 0)` from `r + 1`, or else keep the NaN."""

import nonan
import pytest

torch = pytest.importorskip("torch")

from protect.torch_sweep import as_on_a_gpu  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

protect = nonan.torch.protect

WEIGHT = torch.tensor(0.7, requires_grad=True)
MATRIX = torch.tensor([[0.5, -1], [2, 0.25]], requires_grad=True)
SOME_ZERO = [[0, 0], [3, 4]], [[0, 0], [0.3, 0.4], [1, 2]], [[0, 0], [0.5, 0]]
ALL_ZERO = [[0, 0], [0, 0]]


@pytest.fixture(autouse=True, params=["cpu", "gpu"])
def path(request):
    with as_on_a_gpu(request.param == "gpu"):
        yield


def squares(x):
    return (x * x).sum(-1, keepdim=True)


def unit(x):
    return x / (squares(x).sqrt() + 1e-8)


def squash(x):
    s = squares(x)
    return s / (1 + s) * (x / (s.sqrt() + 1e-8))


def first_row(f, rows, *, is_recomputed=False):
    def loss(x):
        return f(x, squares(x).sqrt()).sum()

    x = torch.tensor(rows, dtype=torch.float32, requires_grad=True)
    result = checkpoint(loss, x, use_reentrant=False) if is_recomputed else loss(x)
    return torch.autograd.grad(protect(result), x)[0][0]


#: If `e` is a mask of the zeros, each has a slope at zero that the branch taken there lacks.
SLOPED = {
    "rotation": lambda x, r, e: x / (r + e) * r.sin(),
    "mask first": lambda x, r, e: x * r / (e - r),
    "scaled norm": lambda x, r, e: x * r / (r / 2 + e),
    "scaled sum": lambda x, r, e: x * r / (2 * (r + e)),
    "weight": lambda x, r, e: x * r / (WEIGHT * r + e),
    "polynomial": lambda x, r, e: x * r / (r + e + r * r),
    "cube": lambda x, r, e: x * r**3 / (r * r * r + e),
    "sinh": lambda x, r, e: x * r / (r.sinh() + e),
    "cosine": lambda x, r, e: x * r * r / (1 - r.cos() + e),
    "logarithm": lambda x, r, e: x * r / ((1 + r).log() + e),
    "clamp": lambda x, r, e: x * r / (r + e).clamp(max=9),
    "expanded": lambda x, r, e: x * r / (r + e).expand_as(x),
    "indexed": lambda x, r, e: x * r / (r[:, 0] + e[:, 0])[:, None],
    "two quotients": lambda x, r, e: x * r * r / (r + e) / (r + e),
    "two factors": lambda x, r, e: x * r * r / ((r + e) * (r + e)),
    "squared inverse": lambda x, r, e: x * r**2 * (1 / (r + e)) ** 2,
    "beside a plain shift": lambda x, r, e: x * r / ((1 + r) * (r + e)),
    "other squares": lambda x, r, e: x * r / (squares(x) + e).sqrt(),
    "other norm": lambda x, r, e: x * r / (x.norm(dim=-1, keepdim=True) + e),
    "layer": lambda x, r, e: x / (r + e) @ MATRIX * r,
    "flat in one use": lambda x, r, e: (u := x / (r + e)) * r * r + u * r,
    "bound": lambda x, r, e: x * r / torch.maximum(r, e.float()),
    "lower bound": lambda x, r, e: x * r / r.clamp(min=e.float()),
    "blend": lambda x, r, e: x * r / torch.lerp(r, torch.ones_like(r), e.float()),
    "addcmul": lambda x, r, e: x * r / torch.addcmul(r, e.float(), torch.ones_like(r)),
    "weighted mask": lambda x, r, e: x * r / (r + e * WEIGHT),
    "factor with a shift": lambda x, r, e: x / (r + e) * (1 - 1 / (1 + r)),
}


@pytest.mark.parametrize("size", [1, 1e-8])
@pytest.mark.parametrize("name", SLOPED)
def test_a_mask_of_any_size_is_a_patch(name, size):
    def f(x, r):
        return SLOPED[name](x, r, size * (r == 0))

    for rows in *SOME_ZERO, ALL_ZERO:
        assert first_row(f, rows).isnan().all()
    assert first_row(f, SOME_ZERO[1], is_recomputed=True).isnan().all()


#: Each is flat at zero.
FLAT = {
    "product of unit vectors": lambda x, _: unit(x) * unit(x),
    "squash": lambda x, r: x * r**2 / ((1 + r**2) * (r + 1e-8)),
    "two squashes": lambda x, _: squash(squash(x) @ MATRIX),
    "factor twice": lambda x, r: x / (r + 1e-8) * r * r,
    "square over a patch": lambda x, r: x * r * r / (r + (r == 0)),
    "epsilon that shows": lambda x, r: x * r.sin() / (r + 1e-3),
    "scaled norm": lambda x, r: x * r / (1 + 2 * r),
    "scaled sum": lambda x, r: x * r / (2 * (1 + r)),
    "weight": lambda x, r: x * r / (1 + WEIGHT * r),
    "polynomial": lambda x, r: x * r / (1 + r + r * r),
    "difference": lambda x, r: x * r / (1 - r * r / 100),
    "logistic": lambda x, r: x * r / (1 + (-r).exp()),
    "cosine": lambda x, r: x * r / (2 + r.cos()),
    "another term": lambda x, r: x * r / (1 + r + WEIGHT),
    "indexed": lambda x, r: x * r / (1 + r[:, 0])[:, None],
    "two quotients": lambda x, r: x * r / (1 + r) / (2 + r),
    "other squares": lambda x, r: x * r * (squares(x) + 1e-3).rsqrt(),
    "constant bound": lambda x, r: x * r / torch.maximum(r, torch.tensor(1e-3)),
    "other length": lambda x, r: x * r / (x.abs().sum(-1, keepdim=True) + 1),
}


@pytest.mark.parametrize("name", FLAT)
def test_a_shift_that_hides_no_slope_is_cured(name):
    assert first_row(FLAT[name], SOME_ZERO[0]).tolist() == [0, 0]
    assert first_row(FLAT[name], SOME_ZERO[1], is_recomputed=True).tolist() == [0, 0]


def test_a_zero_vector_among_cosines_has_the_slope_of_its_epsilon():
    found = first_row(lambda x, _: unit(x) @ unit(x).T, SOME_ZERO[0])
    torch.testing.assert_close(found, torch.tensor([1.2e8, 1.6e8]))


def test_the_limit_of_a_ratio_keeps_its_slope_beside_another_function_of_the_norm():
    found = first_row(lambda x, r: x * r.sigmoid() * torch.where(r > 0, r.sin() / r, 1), ALL_ZERO)
    assert found.tolist() == [0.5, 0.5]


def test_a_complex_norm():
    z = torch.tensor([[0, 0], [1j, 2]], requires_grad=True)
    r = (z * z.conj()).sum(-1, keepdim=True).sqrt()
    protect((z / (r + (r == 0)) * r).real.sum()).backward()
    assert z.grad[0].isnan().all()
    torch.testing.assert_close(z.grad[1], torch.ones(2) + 0j)


def padded_graph_network(length):
    x = torch.tensor([[1.0, 0], [0, 1], [0, 0], [0, 0]]) @ MATRIX
    is_real = torch.tensor([1, 1, 0, 0])
    for _ in range(2):
        r = length(d := x[:, None] - x)
        messages = d / (r + 1e-8) * torch.nn.functional.silu(r * WEIGHT)
        x = x + (messages * (is_real[:, None] * is_real)[..., None]).sum(1)
    return x[:2].square().sum()


def normalised_weights_with_dead_rows(length):
    x = torch.ones(1, 2)
    for scale in 1, 2:
        w = MATRIX - torch.tensor([[0.5, -1], [scale, 0]])
        x = (x @ (WEIGHT * w / (length(w) + 1e-8)).T).tanh()
    return x.sum()


@pytest.mark.parametrize("model", [padded_graph_network, normalised_weights_with_dead_rows])
def test_layers_with_an_epsilon_have_the_gradients_of_pytorchs_own_norm(model):
    found = torch.autograd.grad(protect(model(lambda x: squares(x).sqrt())), (MATRIX, WEIGHT))
    own = torch.autograd.grad(model(lambda x: x.norm(dim=-1, keepdim=True)), (MATRIX, WEIGHT))
    torch.testing.assert_close(found, own)


@pytest.mark.parametrize(
    "length",
    [lambda x: (x[:, None] - x).norm(dim=-1), lambda x: torch.cdist(x, x)],
    ids=["norm", "cdist"],
)
def test_layers_that_mask_two_padded_atoms_at_one_point(length):
    def loss(x):
        is_real = torch.arange(len(x)) < 2
        pairs = (is_real[:, None] & is_real).fill_diagonal_(False)[..., None]
        for _ in range(2):
            r = length(x)[..., None]
            x = x + torch.where(pairs, (x[:, None] - x) / r * (-r).exp(), 0).sum(1)
        return x[:2].square().sum()

    def of_two(x):
        for _ in range(2):
            r = (d := x - x.flip(0)).norm(dim=-1, keepdim=True)
            x = x + d / r * (-r).exp()
        return x.square().sum()

    found = torch.autograd.grad(protect(loss(torch.cat([MATRIX, torch.zeros(2, 2)]))), MATRIX)
    torch.testing.assert_close(found, torch.autograd.grad(of_two(MATRIX), MATRIX))


def test_a_loss_on_forces_follows_a_mask_on_the_filter_of_a_direction():
    def loss(diagonal):
        x = torch.tensor([[0.0, 1], [1, 0], [2, 2]], requires_grad=True)
        is_self = torch.eye(3)[..., None]
        r = (squares(d := x[:, None] - x) + diagonal * is_self).sqrt()
        energy = ((-WEIGHT * r).exp() * (1 - is_self) * (d / (r + 1e-8))).sum(1).square().sum()
        return torch.autograd.grad(energy, x, create_graph=True)[0].square().sum()

    found, clean = (torch.autograd.grad(it, WEIGHT) for it in (protect(loss)(0), loss(1)))
    torch.testing.assert_close(found, clean)


def test_a_factor_without_a_root_has_the_gradient_of_a_second_where():
    def f(x, r):
        return squares(x) * torch.where(r > 0, x / squares(x), 0)

    def mended(x):
        return (squares(x) * torch.where((s := squares(x)) > 0, x / s.where(s > 0, 1), 0)).sum()

    expected = torch.func.grad(mended)(torch.tensor(SOME_ZERO[0]).float())[0]
    torch.testing.assert_close(first_row(f, SOME_ZERO[0]), expected)
