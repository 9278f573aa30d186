"""The losses from logits, `norm`, and the small rest beside a dominant logit."""

import gmpy2
import nonan
import numpy as np
import pytest
from nonan import softmax_cross_entropy as loss
from nonan import softmax_kl_div as divergence
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from stats import exact
from stats.exact import spread, ulps, with_zeros

each_dtype = pytest.mark.parametrize("dtype", ["f4", "f8"])
LN2 = np.log(2)


def logits_and_mask(dtype, shape=(60, 7)):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape) * rng.choice([0.01, 1, 10, 60], (shape[0], 1))
    mask = rng.random(shape) > 0.2
    mask[:, 0] = True
    return rng, (x + rng.choice([0, 100], (shape[0], 1))).astype(dtype), mask


def exact_logs(x, w):
    with gmpy2.context(precision=1500):
        _, logs = exact.log_terms(x, w)
        total = exact.log_total(logs)
        return [it - total for it in logs]


def gap_of(x, mask):
    return np.ptp(np.sort(x[mask].astype(float))[-2:])


@each_dtype
def test_log_softmax_and_labels_keep_the_small_rest(host, dtype):
    rng, x, mask = logits_and_mask(dtype)
    labels = np.where(rng.random(len(x)) < 0.5, 0, np.where(mask, x, -inf).argmax(1))
    x[~mask] = nan
    results = host(nonan.log_softmax, x, mask), host(loss, x, labels, mask)
    for row, kept, label, logs, value in zip(x, mask, labels, *results, strict=True):
        expected, bound = exact_logs(row, kept), 8 + gap_of(row, kept)
        assert all(ulps(logs[it], expected[it]) < bound for it in np.flatnonzero(kept))
        assert ulps(value, -expected[label]) < bound
    assert (
        ulps(host(nonan.logsumexp, np.array([0, -45], dtype))[()], gmpy2.log1p(gmpy2.exp(-45))) < 4
    )


@each_dtype
@pytest.mark.parametrize("is_mask", [False, True])
def test_soft_targets(host, dtype, is_mask):
    rng, x, mask = logits_and_mask(dtype)
    target = (with_zeros(rng, rng.random(x.shape)) * mask).astype(dtype)
    w = mask if is_mask else (mask * rng.uniform(0.1, 3, x.shape)).astype(dtype)
    x[~mask] = inf
    for row, t, weights, value in zip(x, target, w, host(loss, x, target, w), strict=True):
        pairs = zip(exact.rationals(t), exact_logs(row, weights), strict=True)
        expected = -sum(share * log for share, log in pairs if share)
        floor = 0 if is_mask else np.finfo(dtype).eps
        assert exact.error(value, expected) <= 8 * (exact.ulp(expected, dtype) + floor)


@each_dtype
@pytest.mark.parametrize("distance", [1e-4, 0.1, 1, 100])
def test_a_divergence_keeps_its_digits(host, dtype, distance):
    rng, x, mask = logits_and_mask(dtype)
    x -= x.max(1, keepdims=True).round()
    y = (x + distance * rng.normal(size=x.shape)).astype(dtype)
    x[~mask] = nan
    for *rows, kept, value in zip(x, y, mask, host(divergence, x, y, mask), strict=True):
        with gmpy2.context(precision=1500):
            own, other = (exact_logs(it, kept) for it in rows)
            expected = sum(
                gmpy2.exp(own[it]) * (own[it] - other[it]) for it in np.flatnonzero(kept)
            )
        # The rounding of a logit's distance from the greatest counts as it does in a softmax.
        reach = max(np.ptp(it[kept]) for it in rows)
        assert value >= 0
        # Between dask's chunks it is an error in the distance itself.
        shift = sum(gmpy2.exp(own[it]) * abs(own[it] - other[it]) for it in np.flatnonzero(kept))
        between = (4 + reach) * float(np.finfo(dtype).eps) * shift * host.splits_rows
        bound = (64 + 2 * reach) * exact.ulp(expected, dtype) + between
        assert exact.error(value, expected) < bound, rows


def test_a_divergence_with_weights(host):
    rng, x, mask = logits_and_mask("f8")
    y, w = x + rng.normal(size=x.shape), mask * 10 ** rng.uniform(-3, 3, x.shape)
    expected = divergence(x + np.log(w), y + np.log(w))
    assert_allclose(host(divergence, x, y, w), expected, 1e-9, 1e-14)


SPECIAL_LABELS = [
    ([0, 0, -inf], 0, LN2),
    ([0, 0, -inf], 2, inf),
    ([inf, inf, 1e38], 1, LN2),
    ([inf, 0, 0], 1, inf),
    ([inf, np.finfo("f4").max, 0], 0, 0),
    ([-inf, -inf, -inf], 1, inf),
    ([0, nan, 0], 0, nan),
    ([0, nan, inf], -100, 0),
    ([0, -1e30, -inf], 1, 1e30),
]
SPECIAL_PAIRS = [
    ([0, 1, -inf], [110, 0, -inf], 79.83424),
    ([0, 0, -inf], [0, 0, 0], np.log(1.5)),
    ([0, 0, -200], [0, 0, -inf], inf),
    ([0, 0, 0], [-inf, -inf, -inf], inf),
    ([-inf, -inf, -inf], [0, nan, 0], 0),
    ([inf, 0, 0], [inf, inf, 0], LN2),
    ([0, 0, -inf], [0, 0, nan], nan),
    ([nan, 0, 0], [0, 0, 0], nan),
    ([3, 1, 2], [1003, 1001, 1002], 0),
    ([0, -200, -200], [-200, 0, -200], 200),
]


def check_special_rows(host):
    x, labels, expected = map(np.array, zip(*SPECIAL_LABELS, strict=True))
    assert_allclose(host(loss, x.astype("f4"), labels, ignore_index=-100), expected, 1e-6)
    assert_allclose(host(loss, x, labels[:, None] == np.arange(3)), expected, 1e-12)
    integers = np.array([[0, 1, 0], [0, 0, 0], [1, 0, 1], [0, 2, 0], [1, -1, 1]])
    assert_allclose(host(loss, np.zeros((5, 3)), integers), [np.log(3), 0, nan, nan, nan], 1e-12)
    assert host(loss, np.zeros(3), np.array(1), np.array([True, False, True])) == inf
    x, y, expected = map(np.float32, zip(*SPECIAL_PAIRS, strict=True))
    assert_allclose(host(divergence, x, y), expected, 1e-6, 1e-12)
    assert_allclose(host(divergence, *np.float16([[0, 1, -inf], [20, 0, -inf]])), 14.04, 1e-3)


def test_special_rows(host):
    check_special_rows(host)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i8", "u8"])
def test_labels_along_any_axis_keep_the_dtype_of_the_logits(host, dtype):
    x = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("f4")
    labels = np.array([[3, 0, 1], [2, 2, 0]], dtype)
    expected = -np.take_along_axis(nonan.log_softmax(x, axis=1), labels[:, None].astype(int), 1)
    for given in labels, labels[:, None]:
        found = host(loss, x, given, axis=1, ignore_index=-100)
        assert_allclose(found, expected[:, 0], 1e-6, strict=True)


@pytest.mark.parametrize("label", [-1, -100, 3, 2**32])
def test_a_label_out_of_range_raises(host, label):
    with pytest.raises(IndexError, match=f"label {label} is out of range for 3 classes"):
        host(loss, np.zeros((2, 3)), [0, label], ignore_index=7)
    assert_allclose(host(loss, np.zeros((2, 3)), [0, label], ignore_index=label), [np.log(3), 0])


def test_one_row_one_class_and_no_rows():
    assert loss([0, 0], 1) == LN2
    assert_array_equal(loss(np.ones((3, 1)), [0, 0, 0]), 0)
    assert loss(np.ones((0, 4)), np.zeros(0, int)).shape == (0,)
    assert_array_equal(loss(np.ones((2, 0)), [-1, -1], ignore_index=-1), [0, 0])
    assert_array_equal(divergence(np.ones((2, 0)), np.ones((2, 0))), [0, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: loss(x, np.ones(3)), "convert class labels to integers"),
        (lambda x: loss(x, np.ones(3, bool)), "convert class labels to integers"),
        (lambda x: loss(x, np.ones((3, 1))), "cannot pair"),
        (lambda x: loss(x, np.ones(4, int)), r"labels of shape \(4,\)"),
        (lambda x: loss(x, 1), "has 0 axes"),
        (lambda x: loss(x, x, ignore_index=0), "for integer class labels"),
        (lambda x: loss(x, [0, 0, 0], ignore_index=0.5), "must be an integer"),
        (lambda x: loss(x, [0, 0, 0], -1), "third argument"),
        (lambda x: loss(x + 0j, [0, 0, 0]), "complex"),
        (lambda x: divergence(x, x[:, :1]), "cannot pair"),
        (lambda x: divergence(x, x, 1), "third argument"),
        (lambda x: nonan.norm(x, ord=None), "ord of norm"),
        (lambda x: nonan.fuse(np.linalg.norm)(x, 2), "ord=2 over 2 axes"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(np.ones((3, 3)))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("ord", [1, 2, inf])
def test_norm(host, dtype, ord):
    rng, part = np.random.default_rng(0), np.finfo(dtype).dtype
    x = with_zeros(rng, spread(rng, part, (60, 6), signed=True)).view(dtype)
    found = host(nonan.norm, x, ord=ord)
    assert found.dtype == part
    for value, row in zip(found, x, strict=True):
        sizes = [gmpy2.hypot(it.real, it.imag) for it in row.tolist()]
        squares = sum(it * it for it in sizes)
        assert ulps(value, {1: sum(sizes), 2: gmpy2.sqrt(squares), inf: max(sizes)}[ord]) < 4
    special = np.array([[0, -0.0], [inf, 1], [nan, 1]], dtype)
    assert_array_equal(host(nonan.norm, special, ord=ord), [0, inf, nan])
    assert_array_equal(host(nonan.norm, np.ones((2, 0), dtype), ord=ord), [0, 0])


@pytest.mark.parametrize(
    "function",
    [
        np.linalg.norm,
        np.linalg.vector_norm,
        lambda x: np.linalg.norm(x, "fro", keepdims=True),
        lambda x: np.linalg.norm(x, 1, 0),
        lambda x: np.linalg.norm(x[0], inf),
        lambda x: np.linalg.vector_norm(x, axis=(0, 1), ord=1, keepdims=True),
    ],
)
def test_numpys_norm_in_a_formula(function):
    x = np.arange(-3, 3).reshape(2, 3)
    assert_allclose(nonan.fuse(function)(x), function(x), 1e-15, strict=True)
    assert_allclose(nonan.fuse(function)(x * 1e200), function(x) * 1e200, 1e-15)


X = np.array([[0.0, 1, 2], [2, 0, -1]])


def test_masked_classes_are_removed_and_a_masked_label_stays_masked():
    x = np.ma.array(X, mask=[[0, 0, 1], [0, 0, 0]])
    found = loss(x, np.ma.array([0, 99], mask=[0, 1]))
    assert found.tolist() == [loss(X[0, :2], 0), None]
    assert divergence(x, X[::-1])[0] == divergence(X[0, :2], X[1, :2])
    assert loss(x, np.full((2, 3), 0.5))[0] == loss(X[0, :2], [0.5, 0.5])
    assert nonan.norm(x)[0] == 1


def test_pandas():
    pd = pytest.importorskip("pandas")
    x = pd.DataFrame(X, ["a", "b"], ["u", "v", "w"])
    expected = pd.Series(loss(X, [2, 0]), x.index)
    for labels in pd.Series({"b": 0, "a": 2}), [2, 0]:
        pd.testing.assert_series_equal(loss(x, labels), expected)
    pd.testing.assert_series_equal(loss(x.T, pd.Series({"b": 0, "a": 2}), axis="index"), expected)
    assert loss(x, pd.Series({"a": 2, "b": None}, dtype="Int64")).tolist() == [expected["a"], pd.NA]
    assert loss(x.loc["a"], 2) == expected["a"]
    assert divergence(x, x[["w", "u", "v"]]).tolist() == [0, 0]
    assert divergence(x, x.loc["a"][::-1])["a"] == 0
    assert nonan.norm(x)["b"] == 5**0.5
    for first, second in (x, x[["u", "v"]]), (x[["u", "v"]], x):
        with pytest.raises(ValueError, match="'w'"):
            divergence(first, second)
    with pytest.raises(ValueError, match="'b'"):
        loss(x, pd.Series({"a": 2}))
    logits, target = x.set_axis([1, 2, 3], axis=1), pd.Series({"a": 3, "b": 1})
    with pytest.raises(ValueError, match="a position or") as refusal:
        loss(logits, target)
    advised = eval(str(refusal.value).rpartition(" pass ")[2])
    pd.testing.assert_series_equal(loss(logits, advised), expected)


def test_integers_that_are_not_one_hot_give_nan_in_any_container():
    pd, xr = pytest.importorskip("pandas"), pytest.importorskip("xarray")
    target, expected = [[0, 0, 1], [2, 0, 1]], [loss(X[0], 2), nan]
    assert_allclose(loss(X, target), expected)
    for container in np.ma.array, pd.DataFrame, xr.DataArray:
        assert_allclose(loss(container(X), container(target)), expected)
    x, y = (xr.Dataset({"it": (("row", "kind"), it)}) for it in (X, target))
    assert_allclose(loss(x, y, dim="kind")["it"], expected)
    assert np.isfinite(loss(X, np.multiply(target, 1.0))).all()


def test_xarray():
    xr = pytest.importorskip("xarray")
    x = xr.DataArray(X, {"row": ["a", "b"], "kind": ["u", "v", "w"]})
    labels, expected = xr.DataArray([0, 2], {"row": ["b", "a"]}), loss(X, [2, 0])
    w = xr.DataArray([True] * 3, {"kind": ["w", "v", "u"]})
    for found in (
        loss(x, labels),
        loss(x.T, labels, w, dim="kind"),
        loss(x.T, np.array([2, 0]), dim="kind"),
        loss(x.chunk(1), labels, w).compute(),
        loss(x.to_dataset(name="it"), labels, dim="kind")["it"],
        nonan.fuse(loss)(x, labels),
    ):
        xr.testing.assert_allclose(found, xr.DataArray(expected, {"row": ["a", "b"]}))
    assert divergence(x, x.T[::-1], w, dim="kind").values.tolist() == [0, 0]
    assert nonan.norm(x, dim="kind").sel(row="b") == 5**0.5
    with pytest.raises(ValueError, match="'w'"):
        divergence(x[:, :2], x)


def test_labels_are_not_taken_for_probabilities_along_the_wrong_dimension():
    xr = pytest.importorskip("xarray")
    logits = xr.DataArray([[1.0, 2], [0, 5], [3, 1]], dims=["class", "sample"])
    labels = xr.DataArray([2, 1], dims="sample")
    with pytest.raises(ValueError, match="for class labels pass dim='class'"):
        nonan.softmax_cross_entropy(logits, labels)
    found = nonan.softmax_cross_entropy(logits, labels, dim="class")
    np.testing.assert_allclose(found, [0.169846, 0.065884], 1e-5)
