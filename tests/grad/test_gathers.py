"""The derivatives of indexing and joining, against PyTorch's and JAX's own."""

import io
import itertools
import tracemalloc
from functools import cache, partial

import nonan
import numpy as np
import pytest
from fuse import indexing
from fuse.indexing import BODIES, I, X, assert_same, numbered
from fuse.support import new_plans
from grad.support import CPU_HOSTS, enable_x64
from nonan._autodiff.transforms import vjp
from nonan._compile import gathers
from nonan._ir.graph import Node
from nonan._ir.ops import INPUT
from nonan._trace.interpreter import make_graph
from nonan._trace.pytorch_readings import check_arrays

jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")


def loss_of(body):
    """Whole numbers throughout, so that every order of summation gives the same."""

    def loss(x, *others):
        y = body(x, *others)
        return (y * y * y * numbered(y.shape)).sum()

    return loss


def jitted(function):
    """XLA's optimiser would take most of the time of these tests."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def every_loss(xp, i, *copies):
    """Each body has a copy of its own, so that one compilation gives every gradient."""
    pairs = zip(BODIES.values(), copies, strict=True)
    return sum(loss_of(partial(body, xp))(x, i) for body, x in pairs)


EVERY_COPY, ARGUMENTS = tuple(range(1, len(BODIES) + 1)), [I, *(X.copy() for _ in BODIES)]
OURS, JAXS = partial(every_loss, np), partial(every_loss, jax.numpy)


@cache
def in_jax(loss):
    with enable_x64(True):
        return jitted(jax.value_and_grad(loss, EVERY_COPY))(*ARGUMENTS)


def test_functions(host):
    is_jax = host is CPU_HOSTS["jax"]
    value, gradients = in_jax(nonan.jax.fuse(OURS)) if is_jax else host(OURS, ARGUMENTS, EVERY_COPY)
    assert float(value) == float(in_jax(JAXS)[0])
    for name, got, expected in zip(BODIES, gradients, in_jax(JAXS)[1], strict=True):
        np.testing.assert_array_equal(got, expected, name)


def has_two_readings(ndim, key):
    try:
        check_arrays(ndim, key)
    except TypeError:
        return True
    return False


@pytest.mark.parametrize("name", ["numpy", "replay"])
def test_random_keys(name):
    for seed in range(40):
        shape, key = indexing.random_key(np.random.default_rng(seed))
        if name == "replay" and has_two_readings(len(shape), key):
            # After a leading array, both libraries put the arrays' axes first.
            shape, key = (1, *shape), (np.array([0]), *key)
        body, arrays = indexing.with_arrays_as_arguments(key)
        if name == "replay":  # To PyTorch an index of bytes is a mask.
            arrays = [it.astype("int16") if it.dtype == "uint8" else it for it in arrays]
        x, expected = numbered(shape), np.zeros(shape)
        np.add.at(expected, key, 3 * x[key] ** 2 * numbered(x[key].shape))
        assert_same(CPU_HOSTS[name](loss_of(body), [x, *arrays], (0,))[1][0], expected)


def mixed(xp, x, i):
    return xp.concatenate([x[i[0]][:, i[1]], xp.take_along_axis(x, i, 1), xp.ones((1, 3))])


def mixed_in_torch(x, i):
    y = torch.cat([x[i[0]][:, i[1]], x.gather(1, i % 5), torch.ones(1, 3)])
    return (y**3 * torch.tensor(numbered(y.shape))).sum()


MIXED = loss_of(partial(mixed, np))
TENSORS = torch.tensor(X), torch.tensor(I)


def test_second_derivatives(host):
    def slope(x, i):
        return (nonan.grad(MIXED)(x, i) * X).sum()

    hessian = torch.func.hessian(mixed_in_torch)(*TENSORS).numpy()
    assert_same(host(slope, [X, I], (0,))[1][0], np.tensordot(hessian, X))


def batches(axes):
    whole = np.stack([X, X[::-1], 2 * X]), np.stack([I, I[::-1], I // 2])
    return [it[0] if axis is None else it for it, axis in zip(whole, axes, strict=True)]


def over_batches(function, axes):
    return torch.vmap(function, axes)(*map(torch.tensor, batches(axes))).numpy()


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_vmap_of_gradients_and_hessians(path, axes):
    for derive in torch.func.grad, torch.func.hessian:
        expected = over_batches(derive(mixed_in_torch), axes)
        assert_same(over_batches(derive(nonan.torch.fuse(MIXED)), axes), expected)


@pytest.mark.parametrize("axes", [(0, None), (None, 0)])
def test_vmap_in_jax(axes):
    with enable_x64(True):
        got = jitted(jax.vmap(jax.grad(nonan.jax.fuse(MIXED)), axes))(*batches(axes))
    assert_same(np.asarray(got), over_batches(torch.func.grad(mixed_in_torch), axes))


def test_batched_cotangents():
    hessian = partial(torch.autograd.functional.hessian, inputs=TENSORS[0], vectorize=True)
    got, expected = (
        hessian(lambda x, it=it: it(x, TENSORS[1]))
        for it in (nonan.torch.fuse(MIXED), mixed_in_torch)
    )
    assert torch.equal(got, expected)


def test_compile_and_export():
    class Model(torch.nn.Module):
        def forward(self, x, i):
            return fused(x, i)

    fused, saved = nonan.torch.fuse(MIXED), io.BytesIO()
    torch.export.save(torch.export.export(Model(), TENSORS), saved)
    compiled = torch.compile(Model(), fullgraph=True, backend="aot_eager")
    for model in torch.export.load(saved).module(), compiled:
        x, i = TENSORS[0].clone().requires_grad_(), TENSORS[1].flip(0)
        model(x, i).backward()
        assert torch.equal(x.grad, torch.func.grad(mixed_in_torch)(TENSORS[0], i))


def test_an_embedding_and_a_token_loss(host):
    def loss(table, scale, tokens, targets):
        scores = nonan.log_softmax(table[tokens] * scale)
        chosen = np.take_along_axis(scores, targets[..., None], -1)[..., 0]
        return -nonan.weighted_mean(chosen, targets >= 0)

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=it) for it in ((500, 40), 40)]
    arrays += [rng.zipf(1.5, (16, 128)) % 500, rng.integers(-1, 40, (16, 128))]
    table, scale, tokens, targets = (
        torch.tensor(it, requires_grad=it.dtype == float) for it in arrays
    )
    scores = torch.nn.functional.embedding(tokens, table) * scale
    expected = torch.nn.functional.cross_entropy(scores.mT, targets, ignore_index=-1)
    expected.backward()
    value, gradients = host(loss, arrays, (0, 1))
    for got, wanted in zip((value, *gradients), (expected, table.grad, scale.grad), strict=True):
        np.testing.assert_allclose(got, wanted.detach().numpy(), rtol=1e-11, atol=1e-15)


def picked(x, i, w):
    return (x[i] * w).sum().real


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_repeated_indices_are_added_wide(host, dtype):
    w = np.array([2.0**24, *[1] * 1000, -(2.0**24)], dtype)
    gradient = host(picked, [np.ones(2, dtype), np.ones(len(w), int), w], (0,))[1][0]
    assert_same(gradient, np.array([0, 1000], dtype))


def test_a_few_indices_of_a_large_array_are_added_wide_too():
    x, w = np.ones((1000, 2), "float32"), np.float32([[2**24], [5], [1], [1], [-(2**24)]])
    expected = np.zeros_like(x)
    expected[[7, 999]] = [[2], [5]]
    assert_same(nonan.grad(picked)(x, [7, -1, 7, 7, 7], w), expected)


def test_the_gradient_of_many_gathers_holds_few_arrays():
    x, indices = np.ones(10**5), np.arange(500).reshape(50, 10)
    gradient = nonan.grad(lambda x, indices: sum((x[it] ** 2).sum() for it in indices))
    assert_same(gradient(x, indices), 2.0 * (np.arange(len(x)) < 500))
    tracemalloc.start()
    try:
        gradient(x, indices)
        assert tracemalloc.get_traced_memory()[1] < 4 * x.nbytes
    finally:
        tracemalloc.stop()


def test_a_million_terms_have_the_same_bits_on_any_threads():
    rng = np.random.default_rng(0)
    arrays = np.ones(1000), rng.integers(-1000, 1000, 10**6), rng.normal(size=10**6)
    for threads in 1, 3:
        nonan.set_num_threads(threads)
        assert_same(nonan.grad(picked)(*arrays), np.bincount(arrays[1] % 1000, arrays[2]))


def test_what_is_not_taken_gets_zero_whatever_it_is(host):
    arrays = [np.array([4.0, np.nan, 0, -1]), np.array([0, 0])]
    gradient = host(lambda x, i: np.sqrt(x)[i].sum(), arrays, (0,))[1][0]
    assert_same(gradient, np.array([0.5, 0, 0, 0]))


def test_a_gradient_alone_checks_its_indices(gpu):
    for place in np.asarray, nonan.gpu.asarray:
        with pytest.raises(IndexError, match="index 4 is out of bounds"):
            nonan.grad(lambda x, i: x[i].sum())(place(X), place(I + 1))


@pytest.mark.parametrize(
    ("shape", "take"),
    [
        ((3, 0), lambda x, i: x[i]),
        ((0, 3, 2), lambda x, i: x[:, i]),
        ((3, 0, 3), lambda x, i: x[i, :, i]),
    ],
)
def test_an_index_into_an_empty_array_is_checked(shape, take, host):
    x, inside, outside = np.ones(shape), np.array([2, -3]), np.array([0, 5])
    assert_same(nonan.fuse(take)(x, inside), take(x, inside))
    assert_same(host(lambda *it: take(*it).sum(), [x, inside], (0,))[1][0], x)
    calls = [nonan.fuse(take), nonan.grad(lambda *it: take(*it).sum())]
    if host is CPU_HOSTS["jax"]:
        calls = [nonan.jax.fuse(take)]
    elif host is not CPU_HOSTS["numpy"]:
        calls = [lambda *given: host(lambda *it: take(*it).sum(), given, (0,))]
    for call in calls:
        with pytest.raises(IndexError, match="index 5 is out of bounds"):
            call(x, outside)


def test_pytorch_raises_for_an_index_out_of_range(path):
    for index in torch.tensor([4]), torch.tensor([-5]), torch.tensor(np.uint64([2**64 - 1])):
        with pytest.raises(IndexError):
            nonan.torch.fuse(lambda x, i: x[i])(TENSORS[0], index)


@pytest.mark.parametrize(
    "index", [np.int8([1, 4]), np.int32([1, -5]), np.uint32([1, 2**32 - 1]), np.array([1, 2**32])]
)
def test_jax_raises_where_it_can_and_else_gives_nan(index):
    x, lookup = np.arange(4.0), nonan.jax.fuse(lambda x, i: x[i])
    with enable_x64(index.itemsize == 8):
        with pytest.raises(IndexError, match=f"index {index[1]} is out of bounds"):
            lookup(x, index)
        np.testing.assert_array_equal(jax.jit(lookup)(x, index), [1, np.nan])
        gradient = jax.jit(jax.grad(lambda x, i: lookup(x, i).sum()))(x, index)
        np.testing.assert_array_equal(gradient, [0, 1, 0, 0])
        with pytest.raises(IndexError):
            jax.jit(nonan.jax.fuse(lambda x: x[index]))(x)


def test_a_closed_over_table_joins_the_formula_in_pytorch_and_is_refused_in_jax():
    table = TENSORS[0].clone().requires_grad_()
    nonan.torch.fuse(lambda i: table[i].sum() + table[1:, i[0, 0]].sum())(TENSORS[1]).backward()
    expected = torch.func.grad(lambda x: x[TENSORS[1]].sum() + x[1:, 3].sum())(TENSORS[0])
    assert torch.equal(table.grad, expected)
    # JAX 0.7 fails in its own parsing of the index.
    is_old = jax.__version_info__ < (0, 8)
    with pytest.raises(ValueError) if is_old else pytest.raises(TypeError, match="as an argument"):
        nonan.jax.fuse(lambda i: jax.numpy.ones(4)[i])(I)


def test_joining_follows_the_promotion_of_the_framework():
    def body(x, i):
        return np.concatenate([x, i], 1), np.stack([x.sum(), 1.5]), np.pad(x, 1)

    for it in nonan.torch.fuse(body)(TENSORS[0].float(), TENSORS[1]):
        assert it.dtype == torch.float32
    for it in nonan.jax.fuse(body)(X, I):
        assert it.dtype == np.float32


def test_the_gradient_of_a_gather_serves_other_lengths():
    with new_plans() as made:
        for n in range(10, 20):
            i, w = np.random.default_rng(n).integers(0, n, 3 * n), numbered(3 * n)
            assert_same(nonan.grad(picked)(np.ones(n), i, w), np.bincount(i, w, n))
        assert len(made) == 1


def test_the_parts_of_a_concatenation_move_with_their_lengths():
    gradient = nonan.grad(lambda x, y, w: (np.concatenate([x, y]) * w).sum(), (0, 1))
    for m, n in (5, 7), (6, 7), (5, 8), (7, 5), (6, 6), (7, 7):
        w = numbered(m + n)
        for got, expected in zip(gradient(np.ones(m), np.ones(n), w), (w[:m], w[m:]), strict=True):
            assert_same(got, expected)


def test_the_gradient_of_many_parts_is_linear_in_their_number():
    parts = [Node(INPUT, X.dtype, (2,))] * 200
    graph = make_graph(lambda *them: [np.concatenate(them) ** 2], parts)
    backward = vjp(graph, tuple(range(200)), (0,))
    assert sum(len(it.args) for it in backward.nodes) < 3 * 200


def test_bytes_as_an_index_have_two_readings_in_pytorch():
    x, i = torch.tensor([10.0, 20, 30]), torch.tensor([1, 0, 1], dtype=torch.uint8)
    for body in lambda x, i: x[i], lambda x, i: x[None][:, i]:
        with pytest.raises(TypeError, match="is a mask in PyTorch"):
            nonan.torch.fuse(body)(x, i)
    assert nonan.torch.fuse(lambda x, i: np.take(x, i, 0))(x, i).tolist() == [20, 10, 20]
    assert nonan.torch.fuse(lambda x, i: np.where(i, x, 0))(x, i).tolist() == [10, 0, 30]


def test_an_index_that_jax_would_wrap_around_is_refused():
    jax = pytest.importorskip("jax")
    with enable_x64(False):
        x, gather = jax.numpy.array([10.0, 20, 30]), nonan.jax.fuse(lambda x, i: x[i])
        assert gather(x, np.array([1])).tolist() == [20]
        with pytest.raises(OverflowError, match="wrap these integers"):
            gather(x, np.array([2**32 + 1]))


def test_an_index_gives_pytorchs_result_or_is_refused_where_numpys_differs():
    x = np.arange(16.0).reshape(2, 2, 2, 2)
    items = 1, slice(None), None, ..., [1, 0], np.array([[0, 1], [1, 1]])
    refused = 0
    for key in (it for count in (2, 3, 4) for it in itertools.product(items, repeat=count)):
        try:
            by_numpy = x[key].tolist()
        except IndexError:
            continue
        by_pytorch = torch.tensor(x)[key].tolist()
        fused = nonan.torch.fuse(lambda x, key=key: x[key])
        if by_numpy == by_pytorch:
            assert fused(torch.tensor(x)).tolist() == by_pytorch, key
        else:
            refused += 1
            with pytest.raises(TypeError, match="order the axes"):
                fused(torch.tensor(x))
    assert refused


def test_the_advice_for_an_index_with_two_readings_gives_pytorchs():
    x, i = torch.arange(8.0).reshape(2, 2, 2), torch.tensor([1, 0])
    with pytest.raises(TypeError, match=r"x\[0\]\[:, i\]"):
        nonan.torch.fuse(lambda x, i: x[0, :, i])(x, i)
    assert nonan.torch.fuse(lambda x, i: x[0][:, i])(x, i).equal(x[0, :, i])

    lists = [[0, 1], [1, 0]]
    with pytest.raises(TypeError, match="list of lists"):
        nonan.torch.fuse(lambda x: x[lists])(x)
    assert nonan.torch.fuse(lambda x: x[tuple(lists)])(x).equal(x[tuple(lists)])
    assert nonan.torch.fuse(lambda x: x[np.array(lists)])(x).equal(x[torch.tensor(lists)])


SMALL_GATHERS = {
    "rows": lambda x, k, at: x[k[at % 5 : at % 5 + 1 + at % 3]],
    "one index": lambda x, k, at: x[k[at % 7]],
    "columns": lambda x, k, at: x[:, [at % 4, -1]],
    "pairs": lambda x, k, at: x[k[:2], [at % 4]],
    "outer pairs": lambda x, k, at: x[k[:2, None], [[0, at % 4, 1]]],
    "along an axis": lambda x, k, at: np.take_along_axis(x, k[None, at % 3 : at % 3 + 4], 0),
    "mixed dtypes": lambda x, k, at: x[np.array([at, 3], "iu"[at % 2] + "8")],
}


@pytest.mark.parametrize("name", SMALL_GATHERS)
def test_the_gradient_of_a_loop_of_gathers(name):
    def loss(x, k):
        return sum((SMALL_GATHERS[name](x, k, at) ** 3).sum() * at for at in range(40))

    gradient = nonan.grad(loss)
    curvature = nonan.grad(lambda x, k: gradient(x, k).sum())
    for rows in 60, 41, 40, 400:
        x, k = numbered((rows, 4)), np.array([3, -1, 3, 0, 17, 39, 5])
        counts = np.zeros(x.size)
        for at in range(40):
            np.add.at(counts, SMALL_GATHERS[name](np.arange(x.size).reshape(x.shape), k, at), at)
        assert_same(gradient(x, k), 3 * x**2 * counts.reshape(x.shape))
        assert_same(curvature(x, k), 6 * x * counts.reshape(x.shape))


def test_a_loop_of_small_gathers_makes_one_whole_array_for_its_gradient(monkeypatch):
    made, scatter_add = [], gathers.scatter_add
    monkeypatch.setattr(gathers, "scatter_add", lambda *it: made.append(it[0]) or scatter_add(*it))
    gradient = nonan.grad(lambda x, k: sum((x[k[at : at + 1]] ** 2).sum() for at in range(300)))
    x = numbered((100, 50))
    assert_same(gradient(x, np.arange(300) % 100), 6 * x)
    assert made == [x.shape]
