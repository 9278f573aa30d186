"""A user's program, which `test_typing.py` both type-checks and runs."""

from typing import Any, assert_type

import nonan
import nonan.gpu
import numpy as np
from numpy.typing import NDArray


def on_arrays(x: NDArray[np.float32], mask: NDArray[np.bool], z: NDArray[np.complex64]) -> None:
    singles = [
        assert_type(nonan.mul_no_nan(x, mask), NDArray[np.float32]),
        assert_type(nonan.div_no_nan(x, x), NDArray[np.float32]),
        assert_type(nonan.div_or(x, x, 1), NDArray[np.float32]),
        assert_type(nonan.reciprocal_no_nan(x), NDArray[np.float32]),
        assert_type(nonan.complex_abs(z), NDArray[np.float32]),
        assert_type(nonan.xlogy([1, 2], 3, out=x, where=mask), NDArray[np.float32]),
    ]
    assert all(result.dtype == np.float32 for result in singles)
    assert assert_type(nonan.complex_div(z, z), NDArray[np.complex64]).dtype == np.complex64
    assert assert_type(nonan.xdivy([1, 2], x), NDArray[Any]).dtype == np.float64
    assert assert_type(nonan.xdivy(x, x, dtype=float), NDArray[Any]).dtype == np.float64


def on_scalars() -> None:
    assert isinstance(assert_type(nonan.div_no_nan(1, 0), np.number[Any]), np.number)
    assert isinstance(assert_type(nonan.complex_abs(3 + 4j), np.floating[Any]), np.floating)


def as_ufuncs() -> None:
    ufuncs: list[np.ufunc] = [nonan.div_or, nonan.complex_abs, np.add]
    assert [ufunc.nin for ufunc in ufuncs] == [3, 1, 2]
    assert nonan.div_no_nan.reduce([8, 2]) == 4


@nonan.fuse
def share(part: NDArray[np.float32], whole: NDArray[np.float32]) -> NDArray[np.float32]:
    return nonan.div_no_nan(part, whole)


def with_fusion(x: NDArray[np.float32]) -> None:
    assert assert_type(share(x, whole=x), NDArray[np.float32]).dtype == np.float32
    assert "div_no_nan" in assert_type(share.explain(x, x), str)
    assert nonan.weighted_mean(x, nonan.constant([1, 0]), axis=0) == 1


def with_statistics(x: NDArray[np.float32], mask: NDArray[np.bool]) -> None:
    assert isinstance(assert_type(nonan.weighted_mean(x, mask), np.float32), np.float32)
    assert isinstance(assert_type(nonan.weighted_var([1, 2], ddof=1), np.inexact[Any]), np.inexact)
    singles = [
        assert_type(nonan.weighted_mean(x, mask, axis=0, keepdims=True), NDArray[np.float32]),
        assert_type(nonan.weighted_sum(x, window=nonan.Window(2)), NDArray[np.float32]),
        assert_type(nonan.softmax(x, mask), NDArray[np.float32]),
    ]
    assert all(result.dtype == np.float32 for result in singles)
    assert assert_type(nonan.weighted_sum([1, 2], by=[0, 1]), NDArray[Any]).shape == (2,)


def with_settings() -> None:
    nonan.set_num_threads(assert_type(nonan.get_num_threads(), int))


def on_the_gpu(x: nonan.gpu.Array) -> None:
    assert_type(nonan.div_no_nan(x, 2.0), nonan.gpu.Array)
    assert_type(nonan.complex_abs(x), nonan.gpu.Array)
    assert_type(nonan.weighted_mean(x, [1, 0]), nonan.gpu.Array)


def with_mistakes(x: NDArray[np.float32]) -> None:
    """In strict mode, an ignore that silences nothing is itself an error."""
    nonan.div_no_nan(x)  # type: ignore[call-overload]
    nonan.div_or(x, x, fill=0)  # type: ignore[call-overload]
    nonan.xlogy(x, None)  # type: ignore[call-overload]
    nonan.xlogy(x, x, casting="lossy")  # type: ignore[call-overload]
    nonan.weighted_mean(x, skip_na=True)  # type: ignore[call-overload]
    nonan.torch.softmax(x, dim=0)  # type: ignore[call-arg]
    nonan.jax.xlogy(x)  # type: ignore[call-arg]
    nonan.jax.protect(share)(x)  # type: ignore[call-arg]
    nonan.torch.sofmax(x)  # type: ignore[attr-defined]
    share(x)  # type: ignore[call-arg]
    nonan.set_num_threads("2")  # type: ignore[arg-type]
    nonan.div_no_nann(x, x)  # type: ignore[attr-defined]


if __name__ == "__main__":
    on_arrays(np.ones(2, np.float32), np.ones(2, bool), np.ones(2, np.complex64))
    on_scalars()
    as_ufuncs()
    with_fusion(np.ones(2, np.float32))
    with_statistics(np.ones(2, np.float32), np.ones(2, bool))
    with_settings()
