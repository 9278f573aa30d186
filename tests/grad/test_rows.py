"""The derivatives of groups, windows, covariances and matrix products."""

from functools import partial

import nonan
import numpy as np
import pytest
import scipy.sparse
from grad.support import (
    CPU_HOSTS,
    check_everywhere,
    check_two_orders,
    enable_x64,
    gradients_of,
    on_numpy,
    to_scalar,
    uniform,
)
from nonan import Window
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from stats.test_frameworks import in_jax, in_torch

CODES = np.array([0, 3, 0, -1, 3, 0, 3])
WINDOWED = pytest.mark.parametrize("name", ["weighted_sum", "weighted_mean", "logsumexp"])
each_host = pytest.mark.parametrize("host", CPU_HOSTS.values(), ids=CPU_HOSTS)
each_framework = pytest.mark.parametrize("framework", [in_torch, in_jax])


def finite(function, **options):
    def values(*operands):
        value = function(*operands, **options)
        return np.where(np.isfinite(value), value, 0)

    return values


def operands(count, shape=(2, 7), dtype=float):
    rng = np.random.default_rng(0)
    return [uniform(rng, shape, dtype) for _ in range(count - 1)] + [uniform(rng, shape)]


@pytest.mark.sweep(6)
@pytest.mark.parametrize(
    ("name", "count", "options"),
    [
        ("weighted_sum", 2, {}),
        ("weighted_mean", 2, {"skipna": True}),
        ("weighted_var", 2, {"ddof": 1}),
        ("weighted_std", 2, {"ddof": 1, "reliability": True}),
        ("weighted_std", 1, {"ddof": 1, "fill": 2}),
        ("weighted_cov", 3, {"ddof": 0.5}),
        ("weighted_corr", 3, {}),
        ("logsumexp", 2, {}),
        ("softmax", 1, {}),
        ("log_softmax", 2, {}),
        ("normalize", 1, {}),
        ("normalize", 1, {"ord": inf}),
    ],
)
def test_groups_at_ordinary_points(name, count, options):
    function = finite(getattr(nonan, name), axis=1, by=CODES, **options)
    check_two_orders(function, *operands(count))


@pytest.mark.sweep(4)
@pytest.mark.parametrize("name", ["weighted_cov", "weighted_corr"])
@pytest.mark.parametrize("dtype", [float, complex])
def test_pairs_along_axes(name, dtype):
    options = {"ddof": 1, "reliability": True} if name == "weighted_cov" else {}
    check_two_orders(partial(getattr(nonan, name), axis=1, **options), *operands(3, (2, 4), dtype))


@pytest.mark.sweep(4)
@WINDOWED
@pytest.mark.parametrize("window", [Window(4, center=True, min_count=3), Window(halflife=2)])
@pytest.mark.parametrize("count", [1, 2])
def test_windows_at_ordinary_points(name, window, count):
    check_two_orders(finite(getattr(nonan, name), axis=1, window=window), *operands(count))


@each_framework
@WINDOWED
def test_windows_of_every_size_in_the_ops_of_a_framework(framework, name):
    rng, function = np.random.default_rng(0), getattr(nonan, name)
    x, w = rng.normal(size=(23, 2)), rng.integers(3, size=(23, 1)) * 1.0
    x[[3, 9, 15], 0], x[5, 1] = (nan, inf, 1e300), -inf
    windows = [*range(1, 8), 12, 99, Window(), Window(6, center=True), Window(11, halflife=0.7)]

    def each(x, w):
        return np.stack([function(x, w, axis=0, window=it) for it in windows])

    assert_allclose(framework(each, x, w), each(x, w), 1e-13, 1e-15)


@each_framework
@pytest.mark.slow
def test_the_identities_hold_there_too(framework):
    x, w = np.full(9, 0.1, "f4"), np.linspace(1, 2, 9, dtype="f4")
    for split in ({"window": 5}, {"window": Window(halflife=2)}, {"by": np.arange(9) % 2}):
        assert_array_equal(framework(nonan.weighted_mean, x, w, **split), x[0])
        assert_allclose(framework(nonan.weighted_mean, x * 0 + 3e38, **split), 3e38)
    assert_array_equal(framework(nonan.weighted_var, x, w, by=np.arange(9) % 2), 0)
    signed = np.array([1.0, -1, 2, 0])
    assert_allclose(
        framework(nonan.weighted_mean, np.arange(4.0), signed, window=2, fill=7), [0, 7, 3, 2]
    )
    gap = np.array([4, *[nan] * 3000])
    assert_array_equal(
        framework(nonan.weighted_mean, gap, window=Window(halflife=1), skipna=True), 4
    )


@each_host
def test_a_cumulative_logsumexp_survives_its_empty_start(host):
    def body(x):
        return nonan.logsumexp(x, window=Window())[2:].sum()

    assert_allclose(gradients_of(host, body, [-inf, -inf, 0, 0])[0], [0, 0, 1.5, 0.5], 1e-15)


@each_host
@pytest.mark.parametrize("name", ["weighted_sum", "weighted_mean", "logsumexp"])
@pytest.mark.parametrize("split", [{"by": CODES}, {"window": 2}, {"window": Window(halflife=1)}])
def test_a_removed_nan_changes_no_gradient(host, name, split):
    x, w = np.arange(7.0), np.array([0, 1, 2, 1, 0, 0, 3.0])
    body = to_scalar(finite(getattr(nonan, name), **split))
    of_x, of_w = gradients_of(host, body, np.where(w == 0, [nan, 0, 0, 0, inf, nan, 0], x), w)
    clean = gradients_of(on_numpy, body, x, w)
    assert_allclose(of_x, clean[0], 1e-13, 1e-15)
    assert_allclose(of_w, np.where(w == 0, 0, clean[1]), 1e-13, 1e-14)


@each_host
def test_a_segment_softmax_survives_an_empty_group(host):
    def body(scores, messages):
        shares = nonan.softmax(scores, axis=0, by=[0, 0, 2, 2], groups=4)
        return nonan.weighted_sum(messages, shares, axis=0, by=[0, 0, 2, 2], groups=4).sum()

    of_scores, of_messages = gradients_of(host, body, [-inf, -inf, 0, 0], [nan, inf, 1, 3])
    assert_allclose([of_scores, of_messages], [[0, 0, -0.5, 0.5], [0, 0, 0.5, 0.5]])


@pytest.mark.sweep(4)
@pytest.mark.parametrize("function", [nonan.matmul, lambda a, b: a @ b], ids=["matmul", "@"])
@pytest.mark.parametrize("shapes", [[(2, 1, 2, 3), (2, 3, 2)], [(3,), (3, 2)]])
@pytest.mark.parametrize("dtype", [float, complex])
def test_products_at_ordinary_points(function, shapes, dtype):
    rng = np.random.default_rng(0)
    check_two_orders(function, uniform(rng, shapes[0], dtype), uniform(rng, shapes[1]))


def test_a_sparse_product_has_gradients():
    sparse = scipy.sparse.csr_array([[0, 2.0, 1], [0, 0, 0]])
    check_two_orders(lambda x: nonan.matmul(sparse, x) ** 2, *operands(1, (3, 2)))


def test_a_zero_factor_can_learn_but_not_from_nan(host):
    a, b = np.array([[0.0, 0, 1]]), np.array([[2, nan], [3, 4], [5, 6]])
    of_a, of_b = gradients_of(host, lambda a, b: nonan.matmul(a, b).sum(), a, b)
    assert_array_equal(of_a, [[2, 7, 11]])
    assert_array_equal(of_b, [[0, 0], [0, 0], [1, 1]])


def test_attention_survives_nan_in_its_padding(host):
    def body(q, k, v, mask):
        shares = nonan.softmax(q @ k.mT, mask[..., None, :])
        return np.where(mask[..., None], nonan.matmul(shares, v), 0).sum()

    given, mask = operands(3, (2, 3, 2)), np.array([[True, True, False], [True, False, False]])
    padded = [np.where(mask[..., None], it, nan) for it in given]
    pairs = zip(
        gradients_of(host, body, *padded, mask),
        gradients_of(on_numpy, body, *given, mask),
        strict=True,
    )
    for got, expected in pairs:
        assert_allclose(got, expected, 1e-13, 1e-15)


def test_a_product_of_roots_invents_no_slope():
    slope = nonan.grad(lambda x: np.sqrt(x) @ np.sqrt(x))(np.array([0.0, 4]))
    assert (slope[0] == 1 or not np.isfinite(slope[0])) and slope[1] == 1
    masked = nonan.grad(lambda x: np.cos(np.sqrt(x) @ np.array([0.0, 1])))(np.array([0.0, 4]))
    assert masked[0] == 0
    flat = nonan.grad(lambda x: np.cos(nonan.weighted_sum(np.sqrt(x), by=[0, 1])).sum())
    assert not np.isfinite(flat(np.array([0.0, 4]))[0])


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", ["covariance_matrix", "correlation_matrix"])
def test_matrices_of_columns_with_gaps(name):
    x, w = operands(1, (7, 3))[0], operands(1, (7,))[0]
    is_gap = np.arange(21).reshape(7, 3) % 8 == 0

    def function(x, w):
        return getattr(nonan, name)(np.where(is_gap, nan, x), w, skipna=True)

    check_everywhere(to_scalar(function), [x, w])
    w[2] = 0
    spoiled = np.where(w[:, None] == 0, nan, x)
    got, expected = (nonan.grad(to_scalar(getattr(nonan, name)))(it, w) for it in (spoiled, x))
    assert_allclose(got, expected, 1e-12, 1e-14)


def test_the_windows_of_a_variance_say_that_they_have_no_gradient():
    with pytest.raises(TypeError, match="no derivative for weighted_var with window="):
        nonan.grad(lambda x: nonan.weighted_var(x, window=2).sum())(np.ones(3))
    with pytest.raises(TypeError, match="no window= in PyTorch or JAX"):
        in_torch(nonan.weighted_var, np.ones(3), window=2)


def test_pytorch_sees_its_codes_unless_it_compiles(path):
    torch = pytest.importorskip("torch")
    x, codes = torch.arange(4.0), torch.tensor([0, 2, 2, -1])
    assert nonan.torch.weighted_mean(x, by=codes).tolist() == [0, 0, 1.5]
    batch = torch.vmap(lambda x, by: nonan.torch.weighted_sum(x, by=by, groups=3))
    assert batch(torch.stack([x, x]), torch.stack([codes, codes.flip(0)])).tolist() == [
        [0, 0, 3],
        [3, 0, 3],
    ]
    with pytest.raises((ValueError, IndexError)):
        nonan.torch.weighted_sum(x, by=codes, groups=2)
    with pytest.raises(TypeError, match="groups="):
        nonan.torch.softmax(x.to("meta"), by=codes.to("meta"))


@pytest.mark.slow
def test_one_compiled_graph_serves_any_number_of_edges_and_nodes(path):
    torch = pytest.importorskip("torch")
    torch.compiler.reset()

    def layer(nodes, scores, codes):
        shares = nonan.torch.softmax(scores, by=codes, groups=nodes.shape[0])
        totals = nonan.torch.weighted_sum(scores, shares, by=codes, groups=nodes.shape[0])
        smooth = nonan.torch.weighted_mean(totals, window=Window(3, center=True))
        return nonan.torch.matmul(smooth, nodes)

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(recompile_limit=2, fail_on_recompile_limit_hit=True):
        for count, edges in [(6, 17), (9, 30), (14, 11), (21, 40)]:
            given = (
                torch.rand(count),
                torch.rand(edges, requires_grad=True),
                torch.randint(count, (edges,)),
            )
            got, expected = (torch.autograd.grad(it(*given), given[1]) for it in (compiled, layer))
            torch.testing.assert_close(got, expected)


def test_jax_needs_the_number_of_groups_and_shows_a_code_beyond_it():
    jax = pytest.importorskip("jax")
    x, codes = jax.numpy.arange(3.0), jax.numpy.array([0, 2, 2])
    assert nonan.jax.weighted_mean(x, by=codes).tolist() == [0, 0, 1.5]
    with pytest.raises(TypeError, match="groups="):
        jax.jit(lambda by: nonan.jax.weighted_mean(x, by=by))(codes)
    with pytest.raises(ValueError, match="the code 2, but groups=2"):
        nonan.jax.weighted_mean(x, by=codes, groups=2)
    assert np.isnan(jax.jit(lambda by: nonan.jax.softmax(x, by=by, groups=2))(codes)).all()
    with enable_x64(False):
        batch = jax.vmap(lambda by: nonan.jax.weighted_var(x, by=by, groups=3))
        assert batch(jax.numpy.stack([codes, codes[::-1]])).tolist() == [[0, 0, 0.25]] * 2


def test_jax_keeps_the_digits_of_a_large_group_in_float32():
    jax = pytest.importorskip("jax")
    codes, noise = np.arange(400_000) % 4 - 1, np.random.default_rng(0).random((400_000, 2), "f4")
    with enable_x64(False):
        x = jax.numpy.full(400_000, 1000.1)
        assert_array_equal(nonan.jax.weighted_mean(x, by=codes), np.float32([1000.1] * 3))
        got = nonan.jax.weighted_sum(x[:, None] + noise, axis=0, by=codes, groups=4)
    assert_allclose(
        got, nonan.weighted_sum(np.float32(1000.1) + noise, axis=0, by=codes, groups=4), 3e-6
    )


def test_the_codes_and_the_values_of_an_exported_program_share_a_symbol():
    torch = pytest.importorskip("torch")

    class Shares(torch.nn.Module):
        def forward(self, scores, codes):
            return nonan.torch.softmax(scores, by=codes, groups=3)

    example, edges = (torch.zeros(20), torch.arange(20) % 3), {0: torch.export.Dim("edges")}
    program = torch.export.export(Shares(), example, dynamic_shapes=(edges, edges)).module()
    codes = torch.tensor([0, 0, 2, 2, 2, 2, 1])
    expected = nonan.torch.softmax(torch.zeros(7), by=codes, groups=codes.max() + 1)
    assert (
        program(torch.zeros(7), codes).tolist() == expected.tolist() == [0.5] * 2 + [0.25] * 4 + [1]
    )


@pytest.mark.parametrize("rows", [{"by": np.array([0, 1])}, {"window": 1}], ids=str)
def test_a_logarithm_of_a_sum_that_overflowed_has_no_plausible_slope(rows):
    slopes = nonan.grad(lambda x: np.log(nonan.weighted_sum(x, x, **rows)).sum())
    np.testing.assert_array_equal(slopes(np.float32([3e19, 4])), [np.nan, 0.5])
