"""Fused functions and the reductions with other libraries' arrays, and in pickles."""

import pickle

import nonan
import numpy as np
import pytest
from fuse.support import hard_values
from nonan.testing import assert_same_bits
from processes import run_python

cloudpickle, da, pd, pl, xr = map(
    pytest.importorskip, ["cloudpickle", "dask.array", "pandas", "polars", "xarray"]
)

X = np.array([1.0, 2.0, 0.0])
PUBLIC = ["fuse", "constant", "weighted_sum", "weighted_mean", "cross_entropy", "normalize"]
PUBLIC += ["weighted_var", "weighted_std", "logsumexp", "softmax", "log_softmax"]


@nonan.fuse
def masked_mean(loss, w):
    return nonan.div_no_nan(nonan.mul_no_nan(loss, w).sum(axis=-1), w.sum(axis=-1))


class Tagged(np.ndarray):
    pass


CONTAINERS = [
    np.ma.array(X, mask=[0, 1, 0]),
    pd.Series(X),
    pd.DataFrame({"a": X}),
    pd.array([1, None, 3], "Float64"),
    pl.Series(X),
    pl.DataFrame({"a": X}),
    xr.DataArray(X),
    xr.Dataset({"a": ("n", X)}),
    X.view(Tagged),
]


@pytest.mark.parametrize("container", CONTAINERS, ids=lambda it: type(it).__name__)
def test_containers_are_refused_by_name(container):
    as_arguments = [
        lambda: masked_mean(container, X),
        lambda: masked_mean(X, w=container),
        lambda: masked_mean([container], X),
        lambda: nonan.weighted_mean(X, container),
        lambda: nonan.weighted_mean(da.from_array(X), container),
        lambda: nonan.normalize(container),
    ]
    labelled = pd.Series | pd.DataFrame | xr.DataArray | xr.Dataset
    has_adapter = isinstance(container, np.ma.MaskedArray | labelled)
    if isinstance(container, pl.Series):  # Some of the statistics take it.
        del as_arguments[3:5]
    for call in [
        *(() if has_adapter else as_arguments),
        lambda: nonan.fuse(lambda x: masked_mean(container, x))(X),
        lambda: nonan.normalize([container]),
        lambda: nonan.fuse(lambda x: x * container)(X),
        lambda: nonan.fuse(lambda x: x * [[1, 2, 3], container])(X),
        lambda: nonan.constant(container),
    ]:
        with pytest.raises(TypeError, match=f"does not take a .*{type(container).__name__}"):
            call()


@pytest.mark.parametrize("container", CONTAINERS, ids=lambda it: type(it).__name__)
def test_a_container_on_the_left_does_not_swallow_a_traced_value(container):
    for operate in (lambda x: container * x), (lambda x: nonan.div_no_nan(container, x)):
        # polars raises an error of its own before it asks us.
        with pytest.raises((TypeError, ValueError)):
            nonan.fuse(operate)(X)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_tensors_are_plain_values(library, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    x = pytest.importorskip(library).asarray(np.float32([1, 3]))
    assert_same_bits(nonan.fuse(lambda x: x / x.sum())(x), np.float32([0.25, 0.75]))
    assert nonan.weighted_mean(x, x) == 2.5


def test_apply_ufunc_keeps_labels_and_laziness():
    loss = xr.DataArray([[1, np.nan], [2, 4]], {"batch": ["a", "b"]}, ("batch", "time"))
    for data in loss, loss.chunk(batch=1):
        got = xr.apply_ufunc(
            masked_mean, data, data.notnull(), input_core_dims=[["time"]] * 2, dask="parallelized"
        )
        assert (got.chunks is None) == (data is loss)
        xr.testing.assert_identical(got, xr.DataArray([1.0, 3], {"batch": ["a", "b"]}))


def test_map_blocks():
    x, w = (it.reshape(-1, 5) for it in hard_values("float32", 100))
    lazy = [da.from_array(it, (7, 5)) for it in (x, w)]
    assert_same_bits(da.map_blocks(masked_mean, *lazy, drop_axis=1).compute(), masked_mean(x, w))


@pytest.mark.parametrize("name", PUBLIC)
def test_our_functions_are_pickled_by_their_public_names(name):
    stored = f"cnonan\n{name}\n.".encode()
    assert pickle.loads(stored) is getattr(nonan, name)
    for module in pickle, cloudpickle:
        assert module.dumps(getattr(nonan, name), 2).startswith(b"\x80\x02" + stored[:-1])


def test_fused_functions_are_pickled_with_public_names_only():
    assert pickle.loads(pickle.dumps(masked_mean)) is masked_mean
    scale = nonan.constant([2.0])
    for module, function in [
        (pickle, nonan.fuse(np.negative)),
        (cloudpickle, nonan.fuse(lambda x: nonan.div_no_nan(x, scale))),
    ]:
        stored = module.dumps(function)
        assert b"nonan._" not in stored
        assert pickle.loads(stored).explain(X) == function.explain(X)


def test_a_scripts_function_is_pickled_by_name_and_cloudpickled_by_value():
    stored = run_python("""
        import cloudpickle, pickle, nonan
        @nonan.fuse
        def twice(x):
            return x * 2
        assert pickle.loads(pickle.dumps(twice))([1]) == 2
        print(cloudpickle.dumps(twice).hex())
    """)
    assert_same_bits(pickle.loads(bytes.fromhex(stored))(X), X * 2)


def test_importing_loads_nothing_optional():
    loaded = run_python("""
        import sys, nonan
        nonan.weighted_mean([1], [1])
        print(*{"nonan.gpu", "dask", "ml_dtypes", "pandas", "scipy", "numpy.ma"} & set(sys.modules))
    """)
    assert not loaded


@pytest.mark.parametrize(
    "body",
    [
        lambda a: np.minimum(1 / a, 5),
        lambda a: np.maximum(np.log(a), -5) + np.arccos(a / 2),
        lambda a: np.sqrt(a) > 1,
        lambda a: 3 // a + 3 % a,
        lambda a: np.minimum(a**-1.5, 5) + np.arctanh(a / 4),
        lambda a: nonan.mul_no_nan(np.log10(a), a),
        lambda a: np.arccosh(a) * 0 + np.log2(a),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_what_np_ma_masks_outside_a_domain_is_masked(body, dtype):
    a = np.ma.array([0, -1, 2, 4, 1, 0.5, 3], mask=[0, 0, 0, 0, 0, 0, 1], dtype=dtype)
    with np.errstate(all="ignore"):
        got, expected = nonan.fuse(body)(a), body(a)
    np.testing.assert_array_equal(got.mask, expected.mask)
    np.testing.assert_allclose(got.compressed(), expected.compressed(), 1e-6)


@pytest.mark.parametrize(
    "body",
    [
        *(lambda a, n=n: a**n for n in (2, 3, 0.5, -1, 2.0)),
        *(lambda a, n=n: np.power(a, n) for n in (3, -1.0)),
        lambda a: 10**a,
        np.reciprocal,
        np.square,
    ],
)
def test_the_operator_for_powers_masks_what_is_not_finite_and_the_ufuncs_do_not(body):
    a = np.ma.array([3, np.nan, np.inf, 0, 400])
    with np.errstate(all="ignore"):
        got, expected = nonan.fuse(body)(a), body(a)
    np.testing.assert_array_equal(got.mask, np.ma.getmaskarray(expected))


def test_but_not_in_a_branch_that_is_not_taken_or_in_a_plain_array():
    a, plain = np.ma.array([0.0, 2, 0, 5], mask=[0, 0, 0, 1]), np.array([1.0, 0, 1, 1])
    assert nonan.fuse(lambda a: np.where(a == 0, 0, 1 / a))(a).tolist() == [0, 0.5, 0, None]
    assert nonan.fuse(lambda a: np.where(a < 1, 1 / a, 7))(a).tolist() == [None, 7, None, None]
    assert nonan.fuse(lambda a, b: a + 1 / b)(a, plain).tolist() == [1, np.inf, 1, None]
