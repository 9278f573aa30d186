"""The options `by=` and `window=`, from what a caller wrote to the parameters of a node."""

import datetime
import math
import numbers
import operator
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nonan._compile.series import RENUMBERING
from nonan._ir.gathers import check_groups
from nonan._ir.shapes import Mismatch, Shape
from nonan._ir.windows import Extent

Duration: TypeAlias = str | datetime.timedelta | np.timedelta64

_DURATIONS = (str, datetime.timedelta, np.timedelta64)
#: Beyond so many results, codes that leave nearly every group empty are taken for a mistake.
_MANY_RESULTS = 2**27
_MOST_GROUPS = 2**32 - 2


def is_duration(value: object) -> bool:
    return isinstance(value, _DURATIONS) or hasattr(value, "freqstr")


def is_integer(value: object) -> bool:
    # PyTorch 2.8 compiles the making of a window, and cannot follow a union of types.
    return isinstance(value, numbers.Integral) and not isinstance(value, (bool, np.timedelta64))


@dataclass(frozen=True)
class Window:
    """A moving window, for the ``window=`` of a statistic.

    Parameters
    ----------
    size : int or duration, optional
        The element and the ``size - 1`` before it, cut off at the ends of the array. By default it
        is everything so far. On a sorted time index it may be a duration, such as ``"5min"``.
    halflife : float or duration, optional
        Multiplies each weight by ``2 ** (-age / halflife)``, as pandas' ``ewm(adjust=True)`` does.
    center : bool, optional
        Put the element in the middle of its window, as pandas does.
    min_count : int, optional
        A window in which fewer elements remain gives NaN.

    Examples
    --------
    >>> import nonan
    >>> nonan.weighted_sum([1, 2, 3, 4], window=nonan.Window())
    array([ 1.,  3.,  6., 10.])
    >>> nonan.weighted_mean([1, 2, 3, 4], window=nonan.Window(3, center=True, min_count=3))
    array([nan,  2.,  3., nan])
    """

    # Pickles name the class by this module, so it must never change.
    __module__ = "nonan"

    size: int | Duration | None = None
    _: KW_ONLY
    halflife: float | Duration | None = None
    center: bool = False
    min_count: int = 0

    def __post_init__(self) -> None:
        size, halflife, min_count = self.size, self.halflife, self.min_count
        if not (size is None or is_duration(size) or is_integer(size)):
            raise TypeError(
                f"the size of a window must be a whole number or a duration, not {size!r}"
            )
        if is_integer(size) and size < 1:  # type: ignore[operator]
            raise ValueError(f"the size of a window must be at least 1, not {size}")
        if not (halflife is None or is_duration(halflife)):
            if not isinstance(halflife, numbers.Real) or isinstance(halflife, bool):
                raise TypeError(f"a halflife must be a number or a duration, not {halflife!r}")
            if not 0 < float(halflife) < math.inf:
                raise ValueError(f"a halflife must be above 0 and finite, not {halflife}")
        if not is_integer(min_count) or min_count < 0:
            raise ValueError(f"min_count must be a whole number from 0 up, not {min_count!r}")
        if is_integer(size) and min_count > size:  # type: ignore[operator]
            raise ValueError(f"min_count={min_count} is more than a window of {size} can hold")
        if self.center and (size is None or halflife is not None):
            raise ValueError("center=True needs a window with a size, and with no halflife")

    @property
    def _needs_times(self) -> bool:
        return is_duration(self.size) or is_duration(self.halflife)

    def _extent(self, size: Fraction | None = None, halflife: Fraction | None = None) -> Extent:
        """These are its durations, in the unit of the times."""
        before = after = None
        if size is not None:
            # As in pandas, it includes its end but not its start.
            reach = size / 2 if self.center else size
            before, after = math.ceil(reach) - 1, math.floor(reach) if self.center else None
        elif self.size is not None:
            count = operator.index(self.size)  # type: ignore[arg-type]
            after = (count - 1) // 2 if self.center else None
            before = count - 1 - (after or 0)
        before, after = (it and min(it, 2**63 - 1) for it in (before, after))
        given: Any = self.halflife if halflife is None else halflife
        decay = None if given is None else min(float(given), 2.0**200)
        min_count = min(int(self.min_count), 2**62)
        return Extent(before, after, decay, min_count, size is not None, halflife is not None)


class Split(NamedTuple):
    """How a call splits the reduced axes: into groups, or into windows."""

    #: A key, until a container's adapter has made integer codes of it.
    by: Any = None
    groups: Any = None
    #: An `Extent` once its durations are known, and then `times` has the time of each element.
    window: Window | Extent | None = None
    times: NDArray[np.int64] | None = None

    @classmethod
    def of(cls, name: str, by: Any, groups: Any, window: Any) -> "Split":
        if by is not None and window is not None:
            raise TypeError(
                f"{name} takes by= or window=, not both; call it with window= on each group, as "
                "pandas' groupby(...).apply or polars' over does"
            )
        if by is None and groups is not None:
            raise TypeError(f"groups= of {name} is the number of groups; their codes go in by=")
        is_ready = window is None or isinstance(window, Window | Extent)
        return cls(by, groups, window if is_ready else Window(window))

    @property
    def key(self) -> Any:
        """The array that goes with the operands, or None."""
        return self.times if self.by is None else self.by

    def with_key(self, key: Any) -> "Split":
        return self._replace(times=key) if self.by is None else self._replace(by=key)

    def extent(self, name: str) -> Extent:
        assert self.window is not None
        if isinstance(self.window, Extent):
            return self.window
        if self.window._needs_times:
            raise TypeError(
                f"a duration as the window of {name} needs a time index, which only pandas and "
                "xarray objects have; pass pd.Series(x, index=times) or a number of elements, and "
                "in polars use frame.rolling(...).agg(...)"
            )
        return self.window._extent()


def check_codes(name: str, codes: Any, shape: Shape, axes: tuple[int, ...]) -> None:
    if codes.dtype.kind not in "iu":
        advice = "pass by.astype(int)" if codes.dtype.kind == "b" else RENUMBERING
        raise TypeError(f"by= of {name} takes integer codes, not {codes.dtype}; {advice}")
    wanted = tuple(shape[it] for it in axes)
    if not axes or tuple(codes.shape) != wanted:
        fitting = [f"axis={at}" for at, n in enumerate(shape) if (n,) == codes.shape]
        advice = f"; to group along one axis, pass {' or '.join(fitting)}" * bool(fitting)
        raise Mismatch(
            f"by= of {name} needs a code for each element of the reduced axes, which have the "
            f"shape {wanted}, but it has the shape {tuple(codes.shape)}{advice}",
            zip(wanted, codes.shape, strict=False),
        )


def count_of_groups(name: str, groups: Any, greatest: int | None, size: int, codes: int) -> int:
    """`greatest` is the greatest of so many codes, for operands of this size, if it can be seen."""
    if groups is None and greatest is None:
        raise TypeError(
            f"{name} cannot see the codes of by= here, where they are lazy, traced or computed in "
            "the formula; pass the number of groups as groups="
        )
    if groups is None:
        assert greatest is not None
        count = greatest + 1
        if count > 16 * codes and count * (size // max(codes, 1)) > _MANY_RESULTS:
            raise ValueError(
                f"by= of {name} has the code {greatest}, which would make that many groups of "
                f"{codes} elements; {RENUMBERING}"
            )
        return count
    if not getattr(groups, "shape", True) and "int" in str(groups.dtype):
        groups = operator.index(groups)  # An array or a tensor, as from `codes.max() + 1`.
    if not is_integer(groups) or not 0 <= groups <= _MOST_GROUPS:
        raise ValueError(
            f"groups= of {name} must be a whole number from 0 to {_MOST_GROUPS}, not {groups!r}"
        )
    if greatest is not None:
        check_groups(np.array(greatest), groups)
    return int(groups)
