"""Random labelled operands, and random bodies to run on them."""

import re
import warnings

import nonan
import numpy as np
import pytest

pd, xr = map(pytest.importorskip, ["pandas", "xarray"])

#: Their sums and products are exact, so that the order of a sum is no matter.
VALUES = [-2, -1, 0, 0, 1, 2, 3, 4]
LENGTHS = {"time": 3, "lat": 3, "lon": 4}
_PANDAS_DTYPES = ["float64"] * 5 + ["float32", "int64", "int32", "bool", "Float64", "Float32"]
_PANDAS_DTYPES += ["Int64", "boolean", "double[pyarrow]", "int64[pyarrow]", "bool[pyarrow]"]


def pick(rng, items):
    return items[rng.integers(len(items))]


def random_xarray(rng, *, chunks=False, whole=False, values=VALUES):
    """With some of the dimensions in any order, some of their labels, and gaps."""
    dims = [str(it) for it in rng.permutation(list(LENGTHS))[: rng.integers(1, 4)]]
    labels = {dim: np.arange(LENGTHS[dim]) * 10 for dim in dims}
    for dim in dims:
        if rng.random() < 0.3:
            labels[dim] = rng.permutation(labels[dim])[0 if whole else rng.integers(2) :]
    dtype = np.dtype(pick(rng, ["f8", "f8", "f8", "f4", "i8", "i4", "?"]))
    data = rng.choice(values, [len(it) for it in labels.values()]).astype(dtype)
    if dtype.kind == "f":
        data[rng.random(data.shape) < pick(rng, [0, 0.2, 0.8])] = np.nan
    coords = {dim: it for dim, it in labels.items() if len(it) < LENGTHS[dim] or rng.random() < 0.8}
    coords |= {"height": rng.integers(2)} if rng.random() < 0.2 else {}
    attrs = pick(rng, [{}, {"units": "K"}, {"units": "m", "source": "model"}])
    array = xr.DataArray(data, coords, dims, pick(rng, [None, "a", "b"]), attrs)
    return array.chunk({dim: rng.integers(2, 4) for dim in dims}) if chunks else array


def random_pandas(rng, count, *, values=VALUES, kinds="biuf"):
    """Series and frames that mostly, but not always, share their labels and their dtype."""
    dtypes = [it for it in _PANDAS_DTYPES if pd.api.types.pandas_dtype(it).kind in kinds]
    usual, are_frames = pick(rng, dtypes), rng.random() < 0.5

    def labels(names):
        names = list(names)
        return names if rng.random() < 0.75 else list(rng.permutation(names)[rng.integers(2) :])

    def column(index):
        dtype = pd.api.types.pandas_dtype(usual if rng.random() < 0.8 else pick(rng, dtypes))
        drawn = rng.choice(values, len(index))
        series = pd.Series(drawn > 0 if dtype.kind == "b" else drawn, index).astype(dtype)
        may_lack = dtype.kind == "f" or not isinstance(dtype, np.dtype)
        return series.mask(rng.random(len(index)) < 0.2) if may_lack else series

    def operand():
        if are_frames and rng.random() < 0.8:
            index = labels("abcde")
            return pd.DataFrame({name: column(index) for name in labels("uvw")})
        return column(labels("uvw" if are_frames else "abcde")).rename(pick(rng, [None, "n"]))

    return [operand() for _ in range(count)]


_SHARED = """
    A + B; A - B; A * B; A / B; A / N; N - A; A * N; A ** 2; -A; abs(A); A > B; A == B; A <= N
    (A > 0) & (B > 0); (A > 0) | B; ~(A > N); A // 2; A % 3; np.maximum(A, B); np.square(A)
    np.isnan(A); np.sign(A); A.astype(float); A.astype(np.float32); A.clip(0, 2); A.fillna(N)
    A.where(B > 0); A.where(A > 0, N); A.isnull(); A.T; A.copy(); A.round(); A * np.float32(2)
    nonan.div_no_nan(A, B); nonan.mul_no_nan(A, B); nonan.xdivy(A, N); nonan.div_or(A, B, N)
    A - A.max(); A.sum() + B; A.mean() * B; nonan.weighted_sum(A) + B; nonan.normalize(A)
"""
XARRAY_STEPS = f"""{_SHARED}
    A.sum(D); A.mean(D); A.max(D); A.min(D); A.sum(D, skipna=False); A.sum(D, min_count=1)
    A.mean(axis=0); A.sum(axis=-1); A.max(axis=0, keepdims=True); A.count(D); A.any(D); A.std(D)
    A[1:]; A[::-1]; A[0]; A[1:] - A[:-1]; A.isel({{D: [1, 0]}}); A.sel({{D: 10}}); A.diff(D)
    A.shift({{D: 1}}); A.cumsum(D); A.transpose(D, ...); A.rename("c"); A.broadcast_like(B)
    xr.where(A > 0, A, B); xr.zeros_like(A); A.weighted(B.fillna(0)).mean(D); A * A[D]; np.sum(A)
    nonan.weighted_mean(A, B, dim=D, skipna=True); nonan.weighted_var(A, dim=D); A.expand_dims("z")
    A.to_dataset(name="p").assign(q=B); A.assign_attrs(note=1); A.dot(B); A.groupby(A[D] > 0).sum()
"""
PANDAS_STEPS = f"""{_SHARED}
    ~A; A & B; A | B; A ^ B; A ** B; A // B; A % B; A.abs(); A.add(B, fill_value=0); A + True
    A.sum(); A.mean(axis=0); A[1:]; A.iloc[::-1]; A[1:] - A[:-1]; A.shift(1); A.cumsum(); A["u"]
    A.u * A.v; A.assign(u=A["v"] * 2); np.where(A > 0, A, N); np.add(A, B); A * A.to_numpy()
    np.floor_divide(A, N); A[A > 0]; A.astype("int64"); A.astype("Float64")
    A.astype("Float64") + pd.NA; A.compare(A.shift(1))
    A * 2**40; nonan.weighted_mean(A, axis=0, skipna=True); A * np.int64(3); A / np.float64(3); +A
"""


def random_body(rng, steps, operands):
    """Source text. A step at which the library itself raises is left out, unless it is the last."""
    templates = [it.strip() for it in re.split("[;\n]", steps) if it.strip()]
    values = {f"v{at}": it for at, it in enumerate(operands)}
    lines = [f"def body({', '.join(values)}):"]
    for remaining in reversed(range(rng.integers(1, 9))):
        names = [*values][-3:] * 2 + [*values]
        choices = {"A": names, "B": names, "N": ["0", "2", "0.5"], "D": list(map(repr, LENGTHS))}
        drawn = {letter: pick(rng, it) for letter, it in choices.items()}
        step = re.sub(r"\b[ABND]\b", lambda it, drawn=drawn: drawn[it[0]], pick(rng, templates))
        value = outcome(lambda step=step: eval(step, {**_LIBRARIES, **values}))
        if isinstance(value, xr.DataArray) and not _is_sound(value):
            continue
        if not isinstance(value, Exception) or (not remaining and rng.random() < 0.3):
            lines.append(f"    v{len(values)} = {step}")
            values[f"v{len(values)}"] = value
    kept = [it for it in [*values][:-1] if rng.random() < 0.25]
    return "\n".join([*lines, f"    return [{', '.join([*kept, [*values][-1]])}]"])


_LIBRARIES = {"np": np, "pd": pd, "xr": xr, "nonan": nonan}


def _is_sound(array):
    """xarray hands out some that it cannot itself compute, or that hold `NotImplemented`."""
    is_computed = isinstance(outcome(lambda: array.to_dataset(name="x").compute()), xr.Dataset)
    return is_computed and (array.ndim or array.dtype != object)


def outcome(call):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            return call()
        except Exception as error:
            return error


def assert_as_the_body(source, operands, assert_same):
    """The fused function gives what the body does, and changes no operand."""
    exec(source, names := dict(_LIBRARIES))
    before = [it.copy(deep=True) for it in operands]
    got, expected = (
        outcome(lambda it=it: it(*operands)) for it in (nonan.fuse(names["body"]), names["body"])
    )
    try:
        if isinstance(got, Exception) and not isinstance(expected, Exception):
            raise got
        assert isinstance(got, Exception) == isinstance(expected, Exception)
        results = [] if isinstance(got, Exception) else list(zip(got, expected, strict=True))
        for ours, theirs in [*results, *zip(operands, before, strict=True)]:
            assert type(ours) is type(theirs)
            assert_same(ours, theirs)
    except Exception as error:
        error.add_note(source)
        raise


def checked_call(assert_same, body, *operands):
    """What the fused function gives, which must be what the body does."""
    got, expected = nonan.fuse(body)(*operands), body(*operands)
    assert type(got) is type(expected)
    assert_same(got, expected)
    return got


def assert_close(got, expected):
    """Sums may be rounded otherwise, in float32 too, and a later step may widen the difference."""
    assert np.asarray(got).dtype == np.asarray(expected).dtype
    if np.asarray(got).dtype == object:
        assert repr(got) == repr(expected)
    elif np.asarray(got).dtype.kind in "fc":
        np.testing.assert_allclose(got, expected, 1e-5, 1e-5)
    else:
        np.testing.assert_array_equal(got, expected)
