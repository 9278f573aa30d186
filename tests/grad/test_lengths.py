"""One graph serves every length, in PyTorch's compiler and exporter and in JAX's."""

import math
from contextlib import nullcontext

import nonan
import numpy as np
import pytest
from nonan._nonan import Cache
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
pytest.importorskip("jax.export")

VOCABULARY = 6


def operands(batch, length):
    """Logits, labels and a mask."""
    rng = np.random.default_rng(length)
    labels = rng.integers(0, VOCABULARY, (batch, length), "int32")
    return rng.random((batch, length, VOCABULARY), "float32"), labels, labels > 0


def next_token(x, labels, mask):
    scores = nonan.log_softmax(x[:, :-1].reshape(-1, x.shape[-1]))
    picked = np.take_along_axis(scores, labels[:, 1:].reshape(-1, 1), axis=1)
    return -nonan.weighted_mean(picked[:, 0], mask[:, 1:].ravel())


def losses(x, labels, mask):
    tokens = nonan.softmax_cross_entropy(x[:, :-1], labels[:, 1:], ignore_index=0)
    return tokens.mean() + nonan.softmax_kl_div(x, x * labels[..., None]).mean()


def counts(x, labels, mask):
    by_length = x.sum() / x.shape[0] + (x * x).sum() / x.size + x.max() * np.shape(x)[1]
    masked = np.where(mask[..., None], x, np.nan) ** 2
    spread = nonan.weighted_var(masked, mask[..., None], ddof=1) + nonan.weighted_std(x, axis=1)
    return by_length + x.mean(1).sum() + spread.mean() + (x.shape[1] * x[0, 0]).sum()


def views(x, labels, mask):
    joined = np.concatenate([x[:, ::-1], x[:, -1:], x[:, ::2]], axis=1)
    tail = np.broadcast_to(x[:, -1, None], x.shape)[:, x.shape[1] // 2 :]
    padded = np.pad(x, ((0, 0), (1, 2), (0, 0)))
    steps = (joined[:, 1:] * joined[:, :-1]).mean()
    return steps + (tail**2).sum() + (padded[:, 3:] * x).sum()


def vocabulary_as_a_number(x, labels, mask):
    return (x.reshape(-1, 6) * labels.reshape(-1, 1)).mean()


BODIES = next_token, losses, counts, views, vocabulary_as_a_number


def check(function, body, batch, length):
    arrays = operands(batch, length)
    x, *others = map(torch.from_numpy, arrays)
    value = function(x.requires_grad_(), *others)
    found = value.detach(), torch.autograd.grad(value, x)[0]
    for it, expected in zip(found, nonan.value_and_grad(body)(*arrays), strict=True):
        assert_allclose(it, expected, 1e-4, 1e-6)


@pytest.fixture
def compile():
    """Its `graphs` are those that were compiled."""

    def backend(graph, inputs):
        compiled.graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def compiled(function, **options):
        return torch.compile(function, backend=backend, **{"fullgraph": True, **options})

    torch.compiler.reset()
    compiled.graphs = []
    return compiled


@pytest.mark.sweep(5)
@pytest.mark.parametrize("body", BODIES)
def test_one_graph_serves_twenty_lengths(body, compile, path):
    compiled = compile(nonan.torch.fuse(body), dynamic=True)
    # At first `x[:, :-1]` is as long as the batch; later `x` is, and as the vocabulary.
    for length in 8, *range(5, 24):
        check(compiled, body, 7 if length < 15 else 3, length)
    assert len(compile.graphs) == 1


@pytest.mark.parametrize("body", [next_token, losses])
def test_automatic_and_marked_dynamic_lengths(body, compile):
    automatic = compile(nonan.torch.fuse(body))
    for length in range(5, 17):
        check(automatic, body, 6, length)
    assert len(compile.graphs) == 2

    def marked(*tensors):
        for it in tensors:
            torch._dynamo.mark_dynamic(it, 1)
        return compiled(*tensors)

    torch.compiler.reset()
    compiled = compile(nonan.torch.fuse(counts))
    for length in 6, 4, 9:
        check(marked, counts, 6, length)
    assert len(compile.graphs) == 3


@pytest.mark.parametrize(
    ("body", "graphs"),
    [
        (lambda x, *_: x.sum() if x.shape[1] > 9 else x.mean(), 2),
        (lambda x, *_: (x[:, :9] ** 2).sum(), 2),
        (lambda x, *_: (x[:, : x.shape[1] // 4 * 4] ** 2).sum(), None),
        (lambda x, *_: x[:, : x.shape[1] % 8 + 1, 4].sum() + x[:, 4:].sum(), None),
        (lambda x, labels, _: x.take(labels[0, :1] + 100, axis=1, mode="wrap").sum(), 4),
        (lambda x, *_: x.sum() / len(x[0]), 4),
        (lambda x, *_: x.sum() * math.log(x.shape[1]), 4),
        (lambda x, *_: sum(x[:, it].sum() * it for it in range(x.shape[1])), 4),
        (lambda x, *_: (x[0, :, 0] * np.arange(int(x.shape[1]), dtype="float32")).sum(), 4),
        (lambda x, *_: (np.pad(x, ((0, 0), (0, 2), (0, 0)), "reflect") ** 2).sum(), 4),
    ],
)
@pytest.mark.sweep(5)
def test_a_length_that_is_used_as_a_number_is_never_stale(body, graphs, compile):
    compiled = compile(nonan.torch.fuse(body), dynamic=True)
    for length in 12, 8, 11, 7:
        check(compiled, body, 3, length)
    assert graphs in (None, len(compile.graphs))


def test_lengths_that_do_not_match_are_named_as_they_are(compile):
    compiled = compile(nonan.torch.fuse(np.add), dynamic=True, fullgraph=False)
    message = r"shapes \(5,\) \(7,\)"
    warns = pytest.warns(UserWarning, match=message)
    with (
        nullcontext() if torch.__version__ < "2.9" else warns,
        pytest.raises(ValueError, match=message),
    ):
        compiled(torch.ones(5), torch.ones(7))


class Module(torch.nn.Module):
    def __init__(self, body):
        super().__init__()
        self.loss = nonan.torch.fuse(body)

    def forward(self, x, labels, mask):
        return self.loss(x, labels, mask)


@pytest.mark.parametrize("body", [next_token, losses, counts])
@pytest.mark.sweep(2)
def test_an_exported_program_serves_every_length_and_keeps_the_rules(body, path, tmp_path):
    dims = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", min=3)}
    example = tuple(map(torch.from_numpy, operands(6, 6)))
    program = torch.export.export(Module(body), example, dynamic_shapes=[dims] * 3)
    torch.export.save(program, tmp_path / "loss.pt2")
    loaded = torch.export.load(tmp_path / "loss.pt2").module()
    for shape in (6, 6), (1, 3), (4, 9), (9, 4), (5, 6):
        check(loaded, body, *shape)


def test_so_does_one_that_was_exported_on_another_device():
    def body(x, labels, mask):
        return nonan.weighted_mean(np.sqrt(x[..., 0] - x[..., 1]), x[..., 0] > x[..., 1])

    example = tuple(torch.from_numpy(it).to("meta") for it in operands(2, 5))
    program = torch.export.export(Module(body), example)
    check(program.module(), body, 2, 5)


def test_an_exported_program_takes_no_elements(path):
    def body(x, labels, mask):
        return (np.take_along_axis(x[:, 1:], labels[:, 1:, None], 2) ** 2).sum()

    dims = {0: torch.export.Dim("batch")}
    example = tuple(map(torch.from_numpy, operands(4, 5)))
    check(
        torch.export.export(Module(body), example, dynamic_shapes=[dims] * 3).module(), body, 0, 5
    )


@pytest.mark.sweep(3)
@pytest.mark.parametrize("body", BODIES)
def test_jax_exports_symbolic_shapes(body):
    batch, length = jax.export.symbolic_shape("b, t + 2")
    forms = [
        jax.ShapeDtypeStruct((batch, length, *it.shape[2:]), it.dtype) for it in operands(1, 1)
    ]
    exported = jax.export.export(jax.jit(jax.value_and_grad(nonan.jax.fuse(body))))(*forms)
    for shape in (6, 7), (1, 4):
        arrays = operands(*shape)
        for it, expected in zip(
            exported.call(*arrays), nonan.value_and_grad(body)(*arrays), strict=True
        ):
            assert_allclose(it, expected, 1e-4, 1e-6)


def test_jax_maps_over_a_symbolic_batch_and_refuses_a_branch():
    form = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, t"), "float32")
    rows = jax.jit(jax.vmap(jax.grad(nonan.jax.fuse(lambda x: (x * x).mean()))))
    assert (
        jax.export.export(rows)(form).call(np.ones((3, 4), "float32")).tolist() == [[0.5] * 4] * 3
    )
    for body in lambda x: x if x.shape[0] > 5 else -x, lambda x: x / len(x):
        with pytest.raises(jax._src.core.InconclusiveDimensionOperation):
            jax.export.export(jax.jit(nonan.jax.fuse(body)))(form)


@pytest.mark.parametrize("body", [*BODIES, lambda x, *_: (x[:, 5:] * x[:, :-5]).mean()])
@pytest.mark.sweep(3)
def test_eager_calls_at_lengths_that_coincide(body, path):
    for shape in (5, 8), (4, 9), (9, 7), (7, 7), (6, 7), (7, 6), (5, 10), (1, 6):
        check(nonan.torch.fuse(body), body, *shape)


def test_a_new_length_derives_nothing_in_an_eager_call(path):
    def body(x, labels, mask):
        return nonan.weighted_mean(x[:, 1:, 0] ** 2, mask[:, 1:]) + x.mean()

    fused = nonan.torch.fuse(body)
    for length in 10, 11:
        check(fused, body, 4, length)
    before = Cache.nbytes()
    for length in range(12, 20):
        check(fused, body, 4, length)
    assert Cache.nbytes() == before
