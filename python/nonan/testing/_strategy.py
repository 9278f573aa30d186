"""The hypothesis strategy: hard values, in shapes that broadcast, in odd memory layouts."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nonan.testing._values import FAMILIES, generate

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

_FLOATING = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")


def _spaced(array: NDArray[Any], step: int) -> NDArray[Any]:
    if array.ndim == 0:
        return array
    view = np.zeros((*array.shape[:-1], array.shape[-1] * abs(step)), array.dtype)[..., ::step]
    view[...] = array
    return view


def _unaligned(array: NDArray[Any]) -> NDArray[Any]:
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def _byte_swapped(array: NDArray[Any]) -> NDArray[Any]:
    # Only NumPy's own dtypes have a reliable swapped form.
    return array.astype(array.dtype.newbyteorder()) if array.dtype.isbuiltin == 1 else array


LAYOUTS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "packed": lambda array: array,
    "every second": lambda array: _spaced(array, 2),
    "every third": lambda array: _spaced(array, 3),
    "reversed": lambda array: _spaced(array, -1),
    "transposed": lambda array: array.copy(order="F"),
    "unaligned": _unaligned,
    "byte-swapped": _byte_swapped,
}


def operands(dtype: DTypeLike, count: int = 2) -> "SearchStrategy[tuple[NDArray[Any], ...]]":
    """Return a hypothesis strategy for `count` arrays of `dtype` that broadcast together.

    The values include zeros, infinities, NaN, subnormals, raw bit patterns, pairs that cancel and
    pairs whose product or quotient is near a tie. The arrays may be empty, 0-d, strided, reversed,
    unaligned or byte-swapped. Their broadcast has at most 80 elements.

    Examples
    --------
    >>> import numpy as np, nonan
    >>> from hypothesis import given
    >>> from nonan.testing import assert_same_bits, operands
    >>> @given(operands(np.float32))
    ... def test_kernel(arrays):
    ...     pairs = np.broadcast(*arrays)
    ...     expected = np.array([nonan.oracle.xdivy(x, y) for x, y in pairs], np.float32)
    ...     assert_same_bits(nonan.xdivy(*arrays), expected.reshape(pairs.shape))
    >>> test_kernel()
    """
    try:
        from hypothesis import strategies as st
    except ImportError as error:
        message = "nonan.testing.operands needs hypothesis, which is in nonan's 'testing' extra"
        raise ImportError(message) from error

    native = np.dtype(dtype).newbyteorder("=")
    if native.kind not in "biu" and native.type.__name__ not in _FLOATING:
        raise TypeError(f"nonan does not compute with {native}")
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    shapes = st.one_of(
        st.tuples(st.integers(0, 80)),
        st.tuples(st.integers(1, 4), st.integers(1, 20)),
        st.lists(st.integers(0, 4), max_size=3).map(tuple),
    )

    @st.composite
    def arrays(draw: "DrawFn") -> tuple[NDArray[Any], ...]:
        shape = draw(shapes)
        family = draw(st.sampled_from(FAMILIES))
        rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
        drawn = []
        for values in generate(family, rng, native, math.prod(shape), count):
            array = values.reshape(shape)
            if array.size and draw(st.integers(0, 3)) == 3:
                kept = [slice(None) if draw(st.booleans()) else slice(1) for _ in shape]
                array = array[(*kept, ...)]
                array = array[(0,) * draw(st.integers(0, array.ndim)) + (...,)]
            drawn.append(LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](array))
        return tuple(drawn)

    return arrays()
