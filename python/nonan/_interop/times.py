"""Windows whose size or halflife is a duration, on the time index of pandas or xarray."""

from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from nonan._stats.options import Split, Window, is_duration

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def _nanoseconds(duration: Any, what: str) -> int:
    try:
        is_offset = isinstance(duration, str) or hasattr(duration, "freqstr")
        length = _of_offset(duration) if is_offset else _of_timedelta(pd.Timedelta(duration))
    except (ValueError, TypeError):
        raise ValueError(
            f"the {what} of a window must be a duration of a fixed length, such as '5min' or "
            f"'30D', not {duration!r}"
        ) from None
    if length <= 0:
        raise ValueError(f"the {what} of a window must be above 0, not {duration!r}")
    return length


def _of_offset(duration: Any) -> int:
    try:
        return int(pd.tseries.frequencies.to_offset(duration).nanos)
    except ValueError:
        # A number alone would be taken for nanoseconds.
        if not any(map(str.isalpha, str(duration))):
            raise
        return _of_timedelta(pd.Timedelta(duration))


def _of_timedelta(duration: Any) -> int:
    if duration is pd.NaT:
        raise ValueError
    return int(duration.asm8.astype(np.int64)) * _NANOSECONDS[duration.unit]


def _ticks(index: Any, name: str) -> Any:
    if type(index).__name__ == "CFTimeIndex" and len(index):
        index = pd.to_timedelta(index - index[0])
    elif isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elif isinstance(getattr(index, "dtype", None), pd.ArrowDtype) and index.dtype.kind in "mM":
        index = (pd.DatetimeIndex if index.dtype.kind == "M" else pd.TimedeltaIndex)(index)
    if not isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        raise TypeError(
            f"a duration as the window of {name} needs an index of times, not "
            f"{'none' if index is None else f'a {type(index).__name__}'}; make the times the "
            "index, or pass a number of elements"
        )
    if index.hasnans:
        raise ValueError(f"the time index of {name} has NaT; leave those elements out first")
    if not index.is_monotonic_increasing:
        raise ValueError(
            f"the time index of {name} is not sorted; call sort_index() in pandas, or sortby in "
            "xarray, first"
        )
    return index


def on_index(split: Split, index: Any, name: str) -> Split:
    """With the window's durations in the unit of this index, and its times."""
    window = split.window
    if not (isinstance(window, Window) and window._needs_times):
        return split
    index = _ticks(index, name)
    size, halflife = (
        Fraction(_nanoseconds(it, what), _NANOSECONDS[index.unit]) if is_duration(it) else None
        for what, it in (("size", window.size), ("halflife", window.halflife))
    )
    return split._replace(window=window._extent(size, halflife), times=index.asi8)
