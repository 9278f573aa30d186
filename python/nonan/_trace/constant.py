"""Arrays that cannot change, so that what is learnt about them stays true."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nonan._array.operands import PLAIN_ARRAYS, as_array
from nonan._ir.dtypes import DType
from nonan._ir.graph import Zeros
from nonan._nonan import fingerprint, make_room

_EXAMINED_AT_ONCE = 1 << 16


class Constant(np.ndarray[Any, DType]):
    """What `constant` returns. Its views and copies have this class too, but are not constants."""

    #: What has been worked out about the values; None unless they are constant.
    facts: dict[object, Any] | None = None
    #: Of its bytes when it was made. `ufunc.at` and other libraries ignore that it is read-only.
    fingerprint = 0

    def __array_wrap__(
        self, array: NDArray[Any], context: Any = None, return_scalar: bool = False, /
    ) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __reduce_ex__(self, protocol: Any, /) -> Any:
        plain = self.view(np.ndarray)
        return plain.__reduce_ex__(protocol) if self.facts is None else (constant, (plain,))

    def __repr__(self) -> str:
        plain = repr(self.view(np.ndarray))
        return plain if self.facts is None else f"nonan.constant({plain})"


PLAIN_ARRAYS.add(Constant)


def constant(array: ArrayLike, /) -> NDArray[Any]:
    """Return an immutable copy of `array`, which fused formulas treat as a constant.

    Where it is the guarded operand of a function, a formula drops the guard if the constant has no
    zero, and the whole function if it has nothing else. It is examined once, and uploaded to a GPU
    once. No result changes.

    Parameters
    ----------
    array : array_like
        Numbers or booleans.

    Returns
    -------
    ndarray
        Read-only, and usable as any other array.

    See Also
    --------
    fuse

    Examples
    --------
    >>> import numpy as np, nonan
    >>> scale = nonan.constant([2.0, 4.0])
    >>> rescale = nonan.fuse(lambda x: nonan.div_no_nan(x, scale))
    >>> rescale(np.ones(2))
    array([0.5 , 0.25])
    >>> "the guard is dropped" in rescale.explain(np.ones(2))
    True
    """
    values = np.asarray(as_array(array))
    if is_constant(array):
        return array  # type: ignore[return-value]
    if values.dtype.kind not in "biufc" and values.dtype.name != "bfloat16":
        raise TypeError(f"a constant holds numbers or booleans, not {values.dtype}")
    make_room()
    # NumPy refuses to make an array over bytes writable again.
    frozen = Constant(values.shape, values.dtype, values.tobytes())
    frozen.facts, frozen.fingerprint = {}, _fingerprint(frozen)
    return frozen


constant.__module__ = "nonan"


def _fingerprint(frozen: Constant) -> int:
    return fingerprint(np.frombuffer(frozen.base, np.uint8))  # type: ignore[arg-type]


def is_constant(value: object) -> bool:
    return type(value) is Constant and value.facts is not None


def remembered(array: Any, question: object, answer: Callable[[], Any]) -> Any:
    """`answer()`, worked out only once if `array` is a constant."""
    if not is_constant(array):
        return answer()
    if _fingerprint(array) != array.fingerprint:
        raise ValueError(
            "a nonan.constant has been written to; make a new one with "
            "nonan.constant(np.array(it)), or use a plain array"
        )
    # NumPy lets even a read-only array be given another shape or dtype.
    key = question, array.shape, array.dtype
    if key not in array.facts:
        array.facts[key] = answer()
    return array.facts[key]


def zeros_after(array: Constant, casts: tuple[DType, ...]) -> Zeros:
    """Where the constant is zero once it has been cast to each of these dtypes in turn."""

    def examine() -> Zeros:
        flat, nonzero = array.view(np.ndarray).reshape(-1), 0
        for start in range(0, flat.size, _EXAMINED_AT_ONCE):
            part = flat[start : start + _EXAMINED_AT_ONCE]
            with np.errstate(all="ignore"):
                for dtype in casts:
                    part = (part if dtype.kind in "bc" else part.real).astype(dtype)
                nonzero += int(np.count_nonzero(part != 0))
        if nonzero == 0:
            return Zeros.EVERYWHERE
        return Zeros.NOWHERE if nonzero == flat.size else Zeros.IN_PLACES

    zeros: Zeros = remembered(array, casts, examine)
    return zeros
