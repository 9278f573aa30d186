"""`nonan.torch`."""

import contextlib
import pickle
import tracemalloc
from functools import partial

import ml_dtypes
import nonan
import numpy as np
import pytest
from grad.support import from_tensor, to_tensor, uniform
from nonan._stats import STATISTICS
from nonan.testing import assert_same_bits
from ops_table import OPS
from processes import run_python

torch = pytest.importorskip("torch")
fuse = nonan.torch.fuse


def masked_error(pred, target, mask):
    return nonan.weighted_mean((pred - target) ** 2, mask)


def operands(device="cpu"):
    pred = torch.zeros(3, device=device, requires_grad=True)
    target = torch.tensor([-1, torch.nan, -2], device=device)
    return pred, target, target == target


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.complex128])
def test_cpu_tensors_get_the_contracts_bits(dtype):
    def body(x, y):
        return nonan.weighted_mean(nonan.xlogy(x, y) / y.conj(), x, axis=0)

    rng = np.random.default_rng(0)
    x, y = uniform(rng, (70_001, 3), dtype), uniform(rng, (3, 70_001), dtype)
    found = fuse(body)(to_tensor(x).conj(), to_tensor(y).T)
    assert_same_bits(from_tensor(found), nonan.fuse(body)(x.conj(), y.T))


def test_and_are_not_copied():
    pred = torch.ones(2**22, requires_grad=True)
    tracemalloc.start()
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        fuse(masked_error)(pred, pred.detach(), pred.detach()).backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pred.nbytes <= peak < 1.5 * pred.nbytes
    assert max(it.cpu_memory_usage for it in profile.events()) < pred.nbytes


@pytest.mark.parametrize("name", [*OPS, *STATISTICS])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.sweep(8)
def test_gradcheck(name, dtype, path):
    count = OPS[name].arity if name in OPS else 1 if name in ("norm", "normalize") else 2
    real = "entr", "rel_entr", "kl_div", "complex_from_parts", "logsumexp", "log_softmax"
    dtypes = [dtype, "float64" if name in ("weighted_var", "weighted_std") else dtype, dtype]
    rng, function = np.random.default_rng(0), getattr(nonan.torch, name)
    arrays = [uniform(rng, it, kind) for it, kind in zip([(2, 2), (1, 2), ()], dtypes, strict=True)]
    tensors = [to_tensor(it).requires_grad_() for it in arrays[:count]]
    if (name in real or name.startswith("softmax")) and dtype != "float64":
        with pytest.raises(TypeError, match=r"[cC]omplex"):
            function(*tensors)
        return
    assert torch.autograd.gradcheck(function, tensors, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, tensors, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
def test_opcheck(dtype):
    calls = []

    class Spy(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            calls.extend([args] * (op is torch.ops.nonan.formula.default))
            return op(*args, **kwargs or {})

    x = torch.rand(3, 4, dtype=dtype).T.requires_grad_()
    with Spy():
        loss, _ = fuse(lambda x, w: (abs(nonan.weighted_mean(x[1:] ** 3, w)), x * 2))(
            x, x.real[0] > 0
        )
        loss.backward()
    assert len(calls) == 2
    for tensors, text in calls:
        tensors = [it.detach().requires_grad_(it.dtype == dtype) for it in tensors]
        torch.library.opcheck(torch.ops.nonan.formula.default, (tensors, text))


def test_on_meta():
    pred, *others = operands("meta")
    loss = fuse(lambda x, *it: masked_error(x[::-1] * np.float32([1, 2, 3]), *it))
    value = loss(pred, others[0], others[1] & torch.tensor(True))
    value.backward()
    assert [(it.device.type, it.shape) for it in (value, pred.grad)] == [
        ("meta", ()),
        ("meta", (3,)),
    ]
    assert nonan.torch.xlogy(pred, torch.tensor(2.0)).is_meta
    with pytest.raises(RuntimeError, match="one device, not on cpu and meta"):
        nonan.torch.xlogy(pred, torch.ones(3))


def test_each_result_has_memory_of_its_own(path):
    x = torch.ones(3, requires_grad=True)
    results = fuse(lambda x: (x, x[:], x + 0, x + 0, x.imag))(x)
    for result in results:
        result += 1
    assert [it.tolist() for it in (x, *results)] == [[1] * 3, *[[2] * 3] * 4, [1] * 3]
    sum(results).sum().backward()
    assert x.grad.tolist() == [4] * 3


def test_a_softmax_is_kept_for_the_backward_pass(path):
    def body(x, mask):
        return nonan.softmax(nonan.softmax(x, mask) * 3, axis=0)[1] * x[0]

    x, mask = torch.rand(2, 3, dtype=torch.float64, requires_grad=True), torch.arange(3) > 0
    result = fuse(body)(x, mask)
    saved = result.grad_fn.saved_tensors
    assert_same_bits(from_tensor(saved[3]), from_tensor(nonan.torch.softmax(x, mask)))
    assert torch.autograd.gradcheck(fuse(body), (x, mask), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(fuse(body), (x, mask), check_fwd_over_rev=True)


def test_autocast(path):
    net, (_, target, mask) = torch.nn.Linear(2, 1), operands()
    with torch.autocast("cpu"):
        pred = net(torch.ones(3, 2))[:, 0]
        loss = fuse(masked_error)(pred, target, mask)
        assert nonan.torch.softmax(pred, mask).dtype == pred.dtype == torch.bfloat16
    loss.backward()
    assert loss.dtype == torch.float32
    assert net.bias.grad.item() == pytest.approx(2 * pred[0].item() + 3, 0.02)


@contextlib.contextmanager
def fake_cuda(autocast=False):
    """Its tensors have no memory, so it needs no GPU."""
    torch.set_autocast_enabled("cuda", autocast)
    try:
        with torch._subclasses.FakeTensorMode():
            yield partial(torch.ones, device="cuda")
    finally:
        torch.set_autocast_enabled("cuda", False)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("is_on", [False, True])
def test_autocast_gives_the_precision_of_pytorchs_own(device, is_on):
    functional, nt = torch.nn.functional, nonan.torch
    pairs = [
        (nt.log_softmax, lambda x: x.log_softmax(-1)),
        (nt.softmax, lambda x: x.softmax(-1)),
        (nt.logsumexp, lambda x: x.logsumexp(-1)),
        (nt.weighted_sum, torch.sum),
        (lambda x: nt.xlogy(x, x), torch.log),
        (lambda x: nt.kl_div(x, x), lambda x: functional.kl_div(x, x, reduction="none")),
        (lambda x: nt.cross_entropy(x, x), lambda x: functional.kl_div(x, x, reduction="sum")),
        (lambda x: nt.softmax_kl_div(x, x), lambda x: functional.kl_div(x, x, reduction="sum")),
        (lambda x: nt.softmax_cross_entropy(x, x), lambda x: functional.cross_entropy(x, x)),
        (
            lambda x: nt.softmax_cross_entropy(x, x.argmax(1)),
            lambda x: functional.cross_entropy(x, x.argmax(1)),
        ),
        (fuse(lambda x: nonan.weighted_sum(x, (x > 0).astype("int32"))), torch.sum),
        (fuse(lambda x: x.sum(0) * x[0]), lambda x: x.sum(0) * x.select(0, 0)),
        (fuse(lambda x: np.exp(x) + x), lambda x: x.exp() + x),
        (fuse(lambda x: x**2), lambda x: x**2),
        (fuse(lambda x: np.tanh(x * 2).mean()), lambda x: (x * 2).tanh().mean()),
    ]
    with fake_cuda(is_on) if device == "cuda" else torch.autocast("cpu", enabled=is_on):
        x = torch.ones(4, 5, dtype=torch.bfloat16, device=device)
        assert [ours(x).dtype for ours, _ in pairs] == [theirs(x).dtype for _, theirs in pairs]


def test_and_its_cast_is_part_of_the_formula():
    p, q = (torch.rand(5).bfloat16().requires_grad_() for _ in range(2))
    with torch.autocast("cpu"):
        value = nonan.torch.kl_div(p, q)
    assert torch.equal(value, nonan.torch.kl_div(p.float(), q.float()))
    assert [it.dtype for it in value.grad_fn.saved_tensors] == [torch.bfloat16] * 2


def ops_of(function):
    names = []

    class Spy(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            if not op.is_view:
                names.append((op.overloadpacket.__name__, result.numel()))
            return result

    with Spy():
        function()
    return names


def test_the_replay_copies_and_repeats_nothing_needlessly():
    x, w = torch.ones(4, 5, device="meta", requires_grad=True), torch.ones(5, device="meta")
    loss = fuse(lambda x, w: nonan.weighted_sum(x.reshape(5, 4).T * 3, w) + (x / 2).mean())
    names = {name for name, _ in ops_of(lambda: torch.autograd.grad(loss(x, w), x))}
    assert names.isdisjoint({"_to_copy", "lift_fresh", "copy_"})
    assert ops_of(lambda: fuse(lambda x: np.exp(x).reshape(-1))(x)) == [("exp", 20)]
    spread = fuse(lambda x, w: np.exp(np.broadcast_to(w, x.shape)) * x)
    assert ops_of(lambda: spread(x, w)) == [("exp", 5), ("mul", 20)]


def test_a_constant_is_sent_to_the_device_once(monkeypatch):
    x, weights = torch.ones(2, device="meta", requires_grad=True), np.float32([3, 7.25])
    loss, sent, send = fuse(lambda x, s: (x * weights * s + [1.5, 2]).sum()), [], torch.tensor
    scale = torch.tensor(2.0)
    with torch.inference_mode():
        loss(x, scale)
    monkeypatch.setattr(torch, "tensor", lambda *it, **kw: sent.append(it) or send(*it, **kw))
    monkeypatch.setattr(torch.Tensor, "to", None)
    loss(x, scale).backward()
    assert not sent
    weights[0] = 4
    loss(x, scale)
    assert len(sent) == 1


def test_a_list_beside_a_float64_tensor_is_float64(path):
    x = torch.ones(2, dtype=torch.float64)
    results = [
        nonan.torch.mul_no_nan([0.1, 0.7], x),
        fuse(lambda x: x * [0.1, 0.7])(x),
        fuse(lambda w, x: (w[None] * 2 * x)[0] / 2)([0.1, 0.7], x),
        nonan.torch.mul_no_nan(x + 0j, [0.1 + 0j, 0.7]).real,
    ]
    assert [it.tolist() for it in results] == [[0.1, 0.7]] * 4
    assert nonan.torch.mul_no_nan([0.1, 0.7], x.float()).dtype == torch.float32


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool])
def test_an_operand_can_still_be_resized(dtype):
    x = torch.ones(4, dtype=dtype)
    nonan.torch.xlogy(x, x)
    assert x.resize_(8).shape == (8,)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage has been freed"):
        nonan.torch.xlogy(x, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gradients_with_no_memory_of_the_usual_kind(dtype, path):
    x = torch.full((3, 2), 2, dtype=dtype, requires_grad=True)
    torch.sgn(nonan.torch.xlogy(x, x)).sum().backward()
    assert x.grad.tolist() == [[0, 0]] * 3
    table = nonan.torch.mul_no_nan(x, x)
    torch.nn.functional.embedding(torch.tensor([0, 0, 2]), table, sparse=True).sum().backward()
    assert x.grad.tolist() == [[8, 8], [0, 0], [4, 4]]


def test_distributed_tensors(tmp_path):
    from torch.distributed import fsdp, tensor

    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (1,))
        pred, *others = (
            tensor.distribute_tensor(it.detach(), mesh, [tensor.Shard(0)]) for it in operands()
        )
        unused = torch.zeros_like(pred, requires_grad=True)
        loss = fuse(lambda x, _, *it: masked_error(x * np.float32([1, 1, 1]), *it))
        value = loss(pred.requires_grad_(), unused, *others)
        value.backward()
        found = [it.full_tensor().tolist() for it in (value, pred.grad, unused.grad)]
        assert found == [2.5, [1, 0, 2], [0, 0, 0]]
        module = Scaled()
        module.shift = torch.nn.Parameter(torch.zeros(3))
        fsdp.fully_shard(module, mesh=mesh)
        for _ in range(2):
            module(*operands()).backward()
        assert module.shift.grad.full_tensor().tolist() == [2, 0, 4]
    finally:
        torch.distributed.destroy_process_group()


def test_inference_mode_inside_is_refused_where_it_would_be_ignored():
    x, top = torch.tensor([1.0, 2], requires_grad=True), torch.inference_mode()(np.max)
    scaled = fuse(lambda x: (x / top(x)).sum())
    with pytest.raises(TypeError, match="gradient"):
        scaled(x)
    assert torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
    assert fuse(lambda x: x.sum() * top([1, 2]))(x) == 6
    with torch.inference_mode():
        assert scaled(x) == 1.5


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.zeros(()))

    @fuse
    def forward(self, pred, target, mask):
        return masked_error(self.shift + pred, target, mask)


def test_a_modules_parameters_get_their_gradients(path):
    module = pickle.loads(pickle.dumps(Scaled()))
    module(*operands()).backward()
    assert module.shift.grad == 3
    with torch.inference_mode():
        assert module(*operands()) == 2.5


@pytest.fixture
def compile():
    torch.compiler.reset()
    return partial(torch.compile, fullgraph=True, backend="aot_eager")


def test_compiled_by_the_default_backend(compile):
    loss = fuse(masked_error)

    def step(pred, target, mask):
        return loss(pred.sin(), target, mask) * 2 + nonan.torch.xlogy(pred, pred).sum()

    pred, *others = operands()
    compile(step, backend="inductor")(pred, *others).backward()
    assert pred.grad.tolist() == [2, 0, 4]


def test_compiled_with_changing_shapes_and_numbers(compile, path):
    compiled = compile(fuse(lambda x, scale, axis: (x * scale).sum(axis) / len(x)))
    for length, scale in (2, 1.0), (4, 2.0), (8, 8.0), (8, 3):
        x = torch.ones(length, requires_grad=True)
        (value := compiled(x, scale, axis=0)).backward()
        assert (value, x.grad[0]) == (scale, scale / length)


def test_the_compiler_tells_one_fused_function_from_another(compile):
    call = compile(lambda function, x: function(x))
    for scale in 2, 3:
        fused = fuse(lambda x, scale=scale: x * scale)
        assert call(fused, torch.ones(())) == compile(fused)(torch.ones(())) == scale


SCALE = 1


def test_it_notices_a_new_value_of_a_number(compile, monkeypatch):
    module, scale, x = torch.nn.Module(), 1.0, torch.ones(())
    module.scale = 1.0
    compiled = compile(fuse(lambda module, x: x * scale * SCALE * module.scale))
    assert compiled(module, x) == 1
    scale = 2.0
    assert compiled(module, x) == 2
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert compiled(module, x) == 6
    module.scale = 5.0
    assert compiled(module, x) == 30


class Tempered(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 1.0

    def scaled(self, x):
        return (lambda: x * self.scale * SCALE)()


def test_and_by_way_of_a_method_a_keyword_or_an_inner_function(compile, monkeypatch):
    module, x = Tempered(), torch.ones(())
    method, plain = compile(fuse(module.scaled)), compile(fuse(partial(Tempered.scaled)))
    for module.scale, scale in (1.0, 1), (2.0, 1), (2.0, 3):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert method(x) == plain(self=module, x=x) == module.scale * scale


def test_compiled_with_parameters(compile, path):
    module = Scaled()
    compiled = compile(module)
    for shift in 0, 1:
        module.shift.data.fill_(shift)
        module.zero_grad()
        compiled(*operands()).backward()
        assert module.shift.grad == 3 + 2 * shift


@pytest.mark.parametrize(
    "use",
    [
        lambda x, w: [(x * w).sum()],
        lambda x, w: [(x * w.exp()).sum()],
        lambda x, w: [x.sum(), w * 3],
        lambda x, w: [x.sum(), w, w, w],
    ],
)
def test_the_compiler_loses_no_gradient_of_what_is_closed_over(use, compile):
    module = Scaled()
    closing_over = fuse(lambda x: use(x, module.shift))
    value = compile(closing_over)(torch.ones(3))
    assert torch.autograd.grad(sum(value), module.shift) == (3,)


@pytest.mark.slow
def test_an_exported_program_runs_in_another_process(tmp_path):
    torch.export.save(torch.export.export(Scaled(), operands()), path := tmp_path / "loss.pt2")
    code = f"""
        import torch, nonan.torch
        module = torch.export.load({str(path)!r}).module()
        module(torch.zeros(3), torch.tensor([torch.nan, 1, 1]), torch.arange(3) > 0).backward()
        print(module.shift.grad.item())
    """
    assert run_python(code) == "-2.0"


def test_no_grad_inside_is_refused_where_it_would_be_ignored():
    steps, x = torch.zeros(()), torch.tensor([1.0, 2], requires_grad=True)

    @fuse
    def scaled(x, stops):
        with torch.no_grad():
            steps.add_(1)
            top = x.max() if stops else 2
        return (x / top).sum()

    with pytest.raises(TypeError, match=r"nonan\.stop_gradient\(x\)"):
        scaled(x, True)
    assert torch.is_grad_enabled()
    advised = fuse(lambda x: (x / nonan.stop_gradient(x.max())).sum())(x)
    for value in advised, scaled(x, False):
        assert torch.autograd.grad(value, x)[0].tolist() == [0.5, 0.5]
    with torch.no_grad():
        assert scaled(x, True) == 1.5


def test_a_closed_over_tangent_is_kept_or_refused():
    forward_ad, x = torch.autograd.forward_ad, torch.ones(())
    with forward_ad.dual_level():
        w = forward_ad.make_dual(x * 4, x)
        assert forward_ad.unpack_dual(fuse(lambda x: x * w)(x)).tangent == 1
        with pytest.raises(TypeError, match="pass them as arguments"):
            fuse(lambda x: x * np.sqrt(w))(x)


def test_batched_cotangents():
    pred, *others = operands()
    loss = partial(fuse(masked_error), target=others[0], mask=others[1])
    assert torch.autograd.functional.jacobian(loss, pred, vectorize=True).tolist() == [1, 0, 2]
    found = torch.autograd.functional.hessian(loss, pred, vectorize=True)
    assert found.tolist() == np.diag([1, 0, 1]).tolist()
    steps = fuse(lambda x: x.T[1:] - x[:-1])
    found = torch.autograd.functional.jacobian(steps, pred, vectorize=True)
    assert found.tolist() == [[-1, 1, 0], [0, -1, 1]]


def test_a_write_to_an_operand_is_noticed():
    x, scale = torch.ones(2, requires_grad=True), torch.ones(2)
    with pytest.raises(ValueError, match="written to"):
        fuse(lambda x: (x * scale, scale.add_(1)))(x)
    value = nonan.torch.weighted_sum(x, scale)
    scale += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.backward()


def test_tensors_that_are_refused():
    with pytest.raises(TypeError, match=r"sparse tensor; pass it\.to_dense"):
        nonan.torch.entr(torch.eye(2).to_sparse())
    with pytest.raises(TypeError, match="float8_e5m2"):
        nonan.torch.entr(torch.ones(2, dtype=torch.float8_e5m2))


@pytest.mark.parametrize("function", [nonan.weighted_mean, nonan.fuse(abs), nonan.grad(np.sum)])
def test_a_plain_function_points_here(function):
    with pytest.raises(RuntimeError, match=r"nonan\.torch.*detach"):
        function(operands()[0])
    assert np.isfinite(function(operands()[0].detach())).all()


def test_logits_and_class_labels_are_refused_with_advice_that_works():
    p, q = torch.tensor([[2.0, 1, 0], [0, 1, 4], [1, 1, 1]]), torch.tensor([0, 2, 1])
    with pytest.raises(TypeError, match="for logits p and class labels q") as raised:
        nonan.torch.cross_entropy(p, q)
    advice = str(raised.value).partition("write ")[2].partition(", and for")[0]
    got = eval(advice, {**vars(nonan.torch), "np": np, "p": p, "q": q})
    torch.testing.assert_close(got, torch.nn.functional.cross_entropy(p, q, reduction="none"))


@pytest.mark.parametrize(
    ("body", "as_pytorch", "as_numpy"),
    [
        (lambda x: x.max(-1)[0], "x.max(-1)", "np.max(x, -1)[0]"),
        (lambda x: x.min(0)[0], "x.min(0)", "np.min(x, 0)[0]"),
        (lambda x: x.transpose(0, 1), "x.swapaxes(0, 1)", "x.transpose((0, 1))"),
    ],
)
def test_methods_with_two_readings_are_refused(body, as_pytorch, as_numpy):
    x = torch.tensor([[1.0, 5], [3, 2]])
    for _ in range(2):
        with pytest.raises(TypeError, match=r"PyTorch.* write"):
            fuse(body)(x)
    assert torch.equal(fuse(eval(f"lambda x: {as_pytorch}"))(x), body(x))
    assert fuse(eval(f"lambda x: {as_numpy}"))(x).tolist() == body(x.numpy()).tolist()
