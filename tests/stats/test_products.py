"""Matrix products against their terms written out."""

import ml_dtypes
import nonan
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from nonan.testing import assert_same_bits
from numpy import inf, nan
from numpy.testing import assert_array_equal
from stats.test_frameworks import in_jax, in_torch

SHAPES = [
    [(4,), (4,)],
    [(3, 4), (4,)],
    [(4,), (2, 4, 3)],
    [(5, 3), (3, 6)],
    [(2, 1, 3, 4), (3, 4, 2)],
    [(2, 90), (90, 1)],
    [(2, 0), (0, 3)],
    [(0, 2), (2, 3)],
]


def operand(rng, shape, dtype):
    """Small integers, whose sums are exact in any order."""

    def part():
        rate = rng.choice([0, 0.05, 0.3])
        return np.where(
            rng.random(shape) < rate,
            rng.choice([nan, inf, inf, -inf], shape),
            rng.integers(-2, 3, shape),
        )

    values = nonan.complex_from_parts(part(), part()) if np.dtype(dtype).kind == "c" else part()
    return np.where(rng.random(shape) < rng.choice([0, 0.6]), 0, values).astype(dtype)


def written_out(a, b, skipna=False):
    x, y = (
        (a[None] if a.ndim == 1 else a)[..., None],
        (b[:, None] if b.ndim == 1 else b)[..., None, :, :],
    )
    terms = x * y
    if terms.dtype.kind == "c":
        x, y = x.astype(terms.dtype), y.astype(terms.dtype)
        terms = nonan.complex_from_parts(
            x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real
        )
    is_dropped = (x == 0) | (y == 0) | (skipna & (np.isnan(x) | np.isnan(y)))
    return np.where(is_dropped, 0, terms).sum(-2, terms.dtype).reshape((a @ b).shape)


def assert_same_terms(got, expected):
    """BLAS's complex products make NaN of both parts where either is not finite."""
    assert (np.shape(got), got.dtype) == (expected.shape, expected.dtype)
    if got.dtype.kind == "c":
        got, expected = (np.where(np.isfinite(it), it, nan) for it in (got, expected))
    assert_array_equal(got, expected)


def test_a_zero_wins_and_nothing_else_is_hidden():
    assert nonan.matmul([0.5, 0.5, 0], [2, 4, nan]) == 3
    assert nonan.matmul([1, 0], [-inf, nan]) == -inf
    assert np.isnan(nonan.matmul([1, 1], [-inf, inf]))
    assert type(nonan.matmul([1.0], [2])) is np.float64


@pytest.mark.parametrize("shapes", SHAPES)
@given(st.integers(0, 2**32), st.sampled_from(["f2", "f4", "f8", "c16"]), st.booleans())
def test_a_product_is_the_sum_of_its_terms(shapes, seed, dtype, skipna):
    rng = np.random.default_rng(seed)
    a, b = operand(rng, shapes[0], dtype), operand(rng, shapes[1], rng.choice([dtype, "f4"]))
    assert_same_terms(nonan.matmul(a, b, skipna=skipna), written_out(a, b, skipna))


def check_products(host, dtype):
    rng = np.random.default_rng(0)
    for shapes in SHAPES:
        for _ in range(2):
            a, b = (operand(rng, it, dtype) for it in shapes)
            assert_same_terms(host(nonan.matmul, a, b), written_out(a, b))
    a, b = np.array([[0, nan, 1], [2, 0, 0]], dtype), np.array([inf, 1, 3], dtype)
    assert_same_terms(host(nonan.matmul, a, b, skipna=True), written_out(a, b, True))


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_on_every_back_end(host, dtype):
    check_products(host, dtype)


@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize("framework", [in_torch, in_jax])
def test_and_in_the_ops_of_a_framework(framework, dtype):
    check_products(framework, dtype)


def test_a_large_product_in_pytorch_looks_before_it_counts(monkeypatch):
    replayer = pytest.importorskip("nonan.torch._replayer")
    monkeypatch.setattr(replayer, "_WORTH_A_WAIT", 0)
    check_products(in_torch, "f4")


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", ">f8", ml_dtypes.bfloat16])
def test_the_dtypes_are_numpys(host, dtype):
    a = np.random.default_rng(0).integers(12, size=(4, 4)).astype(dtype)
    assert_array_equal(host(nonan.matmul, a, a), a @ a, strict=True)


def test_clean_operands_give_the_bits_of_numpy():
    a, b = np.random.default_rng(0).normal(size=(2, 70, 70))
    assert_same_bits(nonan.matmul(a, b.T), a @ b.T)
    assert_same_bits(
        nonan.fuse(lambda a, b: (a + 1) @ b[0] + a[1] @ b)(a, b), (a + 1) @ b[0] + a[1] @ b
    )


def test_the_operator_has_the_values_of_numpy(host):
    def product(a, b):
        return a @ b

    a, b = np.array([[1.0, 0]]), np.array([[2, 3], [4, nan]])
    assert_array_equal(host(product, a, b), [[2, nan]])
    assert_array_equal(nonan.fuse(lambda b: a @ b)(b), [[2, nan]])


def test_the_gpu_stores_no_terms(gpu):
    from nonan.gpu import _storage

    sizes, allocate = [], _storage.allocate
    a = nonan.gpu.asarray(np.ones((96, 96), "c8"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            _storage,
            "allocate",
            lambda it, *rest, **options: (
                sizes.append(np.prod(it.shape)),
                allocate(it, *rest, **options),
            )[1],
        )
        assert_array_equal(nonan.matmul(a, a).numpy(), 96)
    assert 0 < max(sizes) <= 16 * a.size


def test_a_sparse_regridding_skips_nan():
    pairs, x = (
        scipy.sparse.csr_array(np.kron(np.eye(3), [0.5, 0.5])),
        np.array([2, 4, nan, 8, nan, nan]),
    )
    got = nonan.div_or(nonan.matmul(pairs, x, skipna=True), pairs @ (x == x), nan)
    assert_array_equal(got, [3, 8, nan])


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "coo_array", "lil_array", "dia_array"])
@given(
    st.integers(0, 2**32), st.sampled_from([(), (3,), (2, 3)]), st.booleans(), st.sampled_from("dD")
)
def test_a_sparse_operand_has_the_same_terms(kind, seed, rest, skipna, dtype):
    rng = np.random.default_rng(seed)
    a, b = operand(rng, (4, 5), dtype), operand(rng, (*rest[:-1], 5, *rest[-1:]), "d")
    entries = scipy.sparse.coo_array(np.where(rng.random(a.shape) < 0.3, 1, a))
    entries.data = a[entries.coords]  # Some zeros are stored.
    sparse, turned = getattr(scipy.sparse, kind)(entries), b.mT if b.ndim > 1 else b
    calls = [(nonan.matmul, sparse, b), (nonan.matmul, turned, sparse.T)]
    expected = written_out(a, b, skipna), written_out(turned, a.T, skipna)
    for (function, *operands), wanted in zip(calls, expected, strict=True):
        assert_same_terms(function(*operands, skipna=skipna), wanted)
    if dtype == "d":
        assert_same_terms(
            nonan.fuse(lambda b: nonan.matmul(sparse, b, skipna=skipna))(b), expected[0]
        )
        assert_same_terms(
            nonan.fuse(lambda b: nonan.matmul(b, sparse.T, skipna=skipna))(turned), expected[1]
        )


@pytest.mark.parametrize(
    ("a", "b", "error", "match"),
    [
        (np.ones((2, 3)), np.ones((2, 3)), ValueError, "inner lengths 3 and 2"),
        (2, np.ones(3), ValueError, "at least one axis"),
        (np.ones((2, 1, 1)), np.ones((3, 1, 1)), ValueError, "broadcast"),
        (["a"], ["b"], TypeError, "dtype str"),
        (scipy.sparse.eye_array(2), scipy.sparse.eye_array(2), TypeError, "one sparse matrix"),
        (scipy.sparse.eye_array(2), np.ones(3), ValueError, "inner lengths"),
    ],
)
def test_bad_input_is_refused(a, b, error, match):
    with pytest.raises(error, match=match):
        nonan.matmul(a, b)
