"""`nonan.torch.protect` in whole programs: training, DDP, the compiler, and waits for a device."""

import copy
from functools import partial

import nonan
import pytest

torch = pytest.importorskip("torch")

from protect import torch_training  # noqa: E402
from protect.test_torch_protect import (  # noqa: E402
    CURED,
    LAYERS,
    NOT_INVENTED,
    gradient,
    huber,
    modulus,
    parameter_gradients,
    signed,
    spoiled,
    tensor,
)
from protect.torch_sweep import as_on_a_gpu  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

protect = nonan.torch.protect


@pytest.mark.parametrize("is_on_gpu", [False, True])
@pytest.mark.parametrize("name", ["force_field", "rnn", "hidden_markov_model"])
def test_training_reaches_the_weights_of_a_run_on_cleaned_data(name, is_on_gpu):
    with as_on_a_gpu(is_on_gpu):
        assert torch_training.check(getattr(torch_training, name), 8) < 1e-9


def test_ddp_reduces_the_cured_gradients():
    model, x, seen = LAYERS["transformer"](), torch.randn(3, 6, 4), []

    def reduce(_, bucket):
        seen.append(bucket.buffer().isfinite().all())
        (future := torch.futures.Future()).set_result(bucket.buffer())
        return future

    # This group has one process and opens no socket.
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        parallel = torch.nn.parallel.DistributedDataParallel(protect(copy.deepcopy(model)))
        parallel.register_comm_hook(None, reduce)
        for _ in range(2):
            found = parameter_gradients(parallel, spoiled(x), lambda it: it)
    finally:
        torch.distributed.destroy_process_group()
    assert seen == [True, True]
    assert_close(found, parameter_gradients(model, x))


class Waits(TorchDispatchMode):
    """Counts the ops whose result the host reads, or whose shape depends on the values."""

    count = 0

    def __torch_dispatch__(self, op, _, args=(), kwargs=None):
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        self.count += bool(tags.intersection(op.tags))
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("is_reentrant", [None, False, True])
@pytest.mark.parametrize("name", ["convolution", "batch norm", "transformer"])
def test_off_the_cpu_the_host_waits_once_in_a_pass(name, is_reentrant, monkeypatch):
    model, x, lists = LAYERS[name](), torch.randn(3, 6, 4), []
    monkeypatch.setattr(
        torch.Tensor, "tolist", lambda it, own=torch.Tensor.tolist: lists.append(0) or own(it)
    )

    def waits(x, is_on_gpu):
        x = x.clone().requires_grad_()
        y = model(x) if is_reentrant is None else checkpoint(model, x, use_reentrant=is_reentrant)
        loss = protect(y.relu().sqrt()[1:].sum()) + protect(y[1:].sin().sum())
        lists.clear()
        with as_on_a_gpu(is_on_gpu), Waits() as mode:
            loss.backward()
        assert x.grad.isfinite().all()
        return mode.count + len(lists)

    assert waits(x, True) == waits(spoiled(x), True) == 1 < waits(x, False)


@pytest.mark.parametrize("name", ["mlp", "convolution", "transformer"])
def test_a_device_with_no_values_is_never_read(name):
    model = LAYERS[name]().to("meta")
    assert all(it.is_meta for it in parameter_gradients(model, torch.ones(3, 6, 4, device="meta")))


@pytest.fixture
def compiled(monkeypatch):
    """Compiles with the guards traced, but without Inductor's slow C++. `verify` has that."""
    backend = torch._dynamo.lookup_backend("aot_eager")
    monkeypatch.setattr("nonan.torch._internals.inductor", lambda *given: backend(*given[:2]))
    yield lambda f, **options: protect(torch.compile(f, backend="nonan", **options))
    torch.compiler.reset()


@pytest.mark.parametrize(
    "name", ["where", "logsumexp", "pairs", "tie", "in place", "pole after a mask"]
)
@pytest.mark.sweep(2)
def test_a_compiled_region_is_cured(name, compiled):
    f, x, expected = CURED[name]
    assert_close(gradient(compiled(f, fullgraph=True), x), tensor(expected))


@pytest.mark.parametrize("name", ["signed norm", "sign in a dot", "ceil"])
def test_a_compiled_region_sees_a_jump(name, compiled):
    f, x = NOT_INVENTED[name]
    assert gradient(compiled(f, fullgraph=True), x)[0].isnan()


def masked(x, y):
    return torch.where(x > 0, x.sqrt(), 0) * y


def with_sign(x, r):
    return x.sign() * r


def through_unit(x):
    return torch.where((r := modulus(x)) > 0, x / r, 0) * r


class StraightSign(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.sign())
    backward = staticmethod(lambda _, cotangent: cotangent)


#: Each is at a root's zero, on the other side of a region's edge from a jump. With the slope at 0.
ACROSS = {
    "after": (lambda region, x: x.sign() * region(modulus)(x), torch.nan),
    "passed in": (lambda region, x: region(lambda s, x: s * modulus(x))(x.sign(), x), torch.nan),
    "as a zero": (lambda region, x: region(lambda s, x: s * x.sqrt())(x.sign(), x), torch.nan),
    "two regions": (
        lambda region, x: region(lambda s, x: s * modulus(x))(region(torch.sign)(x), x),
        torch.nan,
    ),
    "hidden": (
        lambda region, x: region(lambda s, x: s * modulus(x))(StraightSign.apply(x), x),
        torch.nan,
    ),
    "root passed in": (lambda region, x: region(with_sign)(x, modulus(x)), torch.nan),
    "root passed through": (lambda region, x: x.sign() * region(torch.sin)(modulus(x)), torch.nan),
    "choice after": (lambda region, x: signed(x, region(modulus)(x)), torch.nan),
    "choice inside": (lambda region, x: region(signed)(x, modulus(x)), torch.nan),
    "choice in another": (lambda region, x: region(signed)(x, region(modulus)(x)), torch.nan),
    "sign in another": (lambda region, x: region(with_sign)(x, region(modulus)(x)), torch.nan),
    "choice after self-distances": (
        lambda region, x: huber(2 + region(lambda x: modulus(x[:, None] - x))(x)),
        0,
    ),
    "patch inside": (lambda region, x: region(through_unit)(x), torch.nan),
    "choice with no kink": (lambda region, x: region(huber)(modulus(x)), 0),
    "masked": (lambda region, x: region(masked)(x, x.ceil()), 0),
    "added": (lambda region, x: x.sign() + region(modulus)(x), 0),
    "no jump": (lambda region, x: region(modulus)(region(torch.sin)(x)), 0),
    "a remainder": (lambda region, x: region(modulus)(region(lambda x: x - x.round())(x)), 0),
}


@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor")  # Dynamo reads it
@pytest.mark.parametrize("name", ACROSS)
@pytest.mark.parametrize("kind", ["compiled", "checkpoint"])
@pytest.mark.sweep(3)
def test_a_jump_is_seen_across_the_edge_of_a_region(kind, name, compiled):
    def region(f):
        return compiled(f) if kind == "compiled" else partial(checkpoint, f, use_reentrant=True)

    f, expected = ACROSS[name]
    x = tensor([0]).requires_grad_()
    protect(lambda x: f(region, x).sum())(x).backward()
    assert_close(x.grad, tensor([expected]), equal_nan=True)


@pytest.mark.parametrize("f", [with_sign, signed])
def test_a_jump_is_seen_in_a_checkpoint_within_another(f):
    inner = partial(checkpoint, f, use_reentrant=True)
    x = tensor([0]).requires_grad_()
    protect(checkpoint(inner, x, modulus(x), use_reentrant=True).sum()).backward()
    assert x.grad.isnan()


@pytest.mark.parametrize("kind", ["compiled", "checkpoint"])
@pytest.mark.parametrize("has_sign", [False, True])
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor")
def test_a_region_keeps_its_masks_after_another_and_before_a_jump(kind, has_sign, compiled):
    is_pair = torch.eye(3) == 0

    def layer(h, atoms, padding):
        r = ((atoms[:, None] - atoms).square().sum(-1) + padding).sqrt()
        return (r.exp() * (r.cos() * is_pair) * h).sum(1)

    def gradient_of(layer, wrap, padding):
        atoms = tensor([[0, 0], [0.3, 0.4], [1, 0]]).requires_grad_()
        y = layer(layer(atoms[:, 0] + 1, atoms, padding), atoms, padding)
        wrap((y.sign() * y.abs().log1p() if has_sign else y).sum()).backward()
        return atoms.grad

    region = partial(checkpoint, layer, use_reentrant=True)
    found = gradient_of(compiled(layer) if kind == "compiled" else region, protect, torch.zeros(3))
    assert_close(found, gradient_of(layer, lambda it: it, torch.eye(3)))


def test_a_gradient_that_is_taken_within_a_compiled_region(compiled):
    f, x, expected = CURED["where"]
    assert_close(compiled(torch.func.grad(f), fullgraph=True)(tensor(x)), tensor(expected))


def test_a_compiled_region_invents_no_derivative(compiled):
    def both(x):
        return (r := x.sqrt()), torch.where(x > 0, r, 0)

    for name in "rsqrt with a constant", "cusp", "log", "flat":
        f, x = NOT_INVENTED[name]
        assert gradient(compiled(f), x).isnan().all()
    assert gradient(lambda x: sum(compiled(both)(x)).cos().sum(), x).isnan().all()


def test_a_compiled_loss_that_is_not_finite_gets_pytorchs_gradient(compiled):
    f = compiled(lambda x, offset: x.sqrt()[1] + offset)
    assert_close(gradient(lambda x: f(x, tensor(0)), [-1, 4]), tensor([0, 0.25]))
    assert gradient(lambda x: f(x, tensor(torch.inf)), [-1, 4])[0].isnan()


def test_a_nan_loss_outside_a_compiled_region_gets_pytorchs_gradient(compiled):
    x = tensor([[2, 3], [torch.nan, torch.nan]])
    f = compiled(lambda w: x @ w)
    assert gradient(lambda w: f(w).abs().mean(), [1, 1]).isnan().all()
    assert_close(gradient(lambda w: f(w).abs()[0], [1, 1]), tensor([2, 3]))


def test_forward_mode_within_a_compiled_region_is_not_left_in_silence(compiled):
    f, x = compiled(lambda x: torch.func.jvp(torch.sin, (x,), (x,))[1]), tensor([1])
    with pytest.warns(RuntimeWarning, match="forward mode within"):
        f(x)


def test_a_gradient_within_another_backends_region_is_not_left_in_silence(compiled):
    f, x, _ = CURED["index"]
    with pytest.warns(RuntimeWarning, match='backend="nonan"'):
        protect(torch.compile(torch.func.grad(f), backend="aot_eager"))(tensor(x))
    torch.compiler.reset()
    with pytest.warns(RuntimeWarning, match='backend="nonan"'):
        torch.compile(protect(torch.func.grad(f)), backend="aot_eager")(tensor(x))


def test_a_region_past_the_limit_on_recompiling_is_not_left_in_silence(compiled):
    f, x, _ = CURED["index"]

    def gradient_of(x):
        return torch.func.grad(f)(x)

    torch.compile(gradient_of, backend="aot_eager")(tensor(x))
    with torch._dynamo.config.patch(recompile_limit=1):
        for it in torch.sin, gradient_of:
            with pytest.warns(RuntimeWarning, match='backend="nonan"'):
                torch.compile(protect(it), backend="aot_eager")(tensor(x))


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacfwd])
def test_a_region_that_was_compiled_earlier_is_not_left_in_silence(transform, compiled):
    f, x, _ = CURED["index"]
    region = torch.compile(transform(f), backend="aot_eager")
    region(tensor(x))
    with pytest.warns(RuntimeWarning, match='backend="nonan"'):
        protect(lambda x: region(x) + 1)(tensor(x))


@pytest.mark.parametrize(
    "record",
    [
        torch.fx.symbolic_trace,
        lambda it: torch.export.export(it, (torch.ones(2),)),
        lambda it: torch.export.export(it, (torch.ones(2),), strict=True),
    ],
)
def test_a_recorded_program_is_not_left_in_silence(record):
    with pytest.warns(RuntimeWarning, match="protect the module that is returned"):
        record(protect(torch.nn.Linear(2, 1)))


# PyTorch's compiler reads it, and means to hide the warning.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
def test_a_compiled_model_with_a_graph_break(compiled):
    model, x = LAYERS["layer norm"](), torch.randn(3, 6, 4)

    def broken(x):
        return model[2](torch.compiler.disable(model[1])(model[0](x)))

    found = parameter_gradients(model, spoiled(x), lambda it: it, compiled(broken))
    assert_close(found, parameter_gradients(model, x))


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_region_that_another_backend_compiled_is_not_left_in_silence(is_inside, compiled):
    f, x, _ = CURED["index"]
    if is_inside:
        f = torch.compile(protect(f), backend="aot_eager")
    else:
        f = protect(torch.compile(f, backend="aot_eager"))
    with pytest.warns(RuntimeWarning, match='backend="nonan"'):
        assert gradient(f, x)[0].isnan()


def test_a_compiled_root_may_be_divided_by_a_number(compiled):
    f = compiled(lambda x: torch.where(x > 0, x.sqrt() / 2, 0).sum(), fullgraph=True)
    assert gradient(f, [0, 4]).tolist() == [0, 0.125]
