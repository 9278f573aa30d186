"""Matches the labels of a statistic's two operands, in pandas and in xarray."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nonan._stats.request import Spec

Places = NDArray[np.intp]

_SHOWN = 5


def places_in(own: Any, wanted: Any, taker: str) -> Places | None:
    """Where an index has each wanted label, or -1. None if the two are the same."""
    if own is wanted or own.equals(wanted):
        return None
    wanted = _in_levels_of(own, wanted, taker)
    if own.equals(wanted):
        return None
    if not own.is_unique:
        raise ValueError(f"{taker} cannot align labels that repeat; give all the same index")
    # pandas aligns by this join. `get_indexer` would also find a number inside an interval.
    joined, left, right = wanted.join(own, how="outer", return_indexers=True)
    left, right = (np.arange(len(joined)) if it is None else it for it in (left, right))
    places = np.full(len(wanted), -1, np.intp)
    places[left[left >= 0]] = right[left >= 0]
    return places


def _in_levels_of(own: Any, wanted: Any, taker: str) -> Any:
    """The wanted labels, as an operand with the index `own` would write them."""
    if max(own.nlevels, wanted.nlevels) == 1 or own.names == wanted.names:
        return wanted
    if None not in own.names and set(own.names) <= set(wanted.names):
        levels = [wanted.get_level_values(name) for name in own.names]
        return pd.MultiIndex.from_arrays(levels) if own.nlevels > 1 else levels[0]
    if own.nlevels != wanted.nlevels or (set(own.names) & set(wanted.names)) - {None}:
        raise ValueError(
            f"{taker} cannot align the levels {list(own.names)} with {list(wanted.names)}; "
            "give the operands the same index, as their .align does"
        )
    return wanted.set_names(own.names)


def check_absent(
    spec: Spec,
    pair: tuple[int, int],
    first: Any,
    second: Any,
    places: Places,
    reindexing: Callable[[str, str], str],
) -> None:
    """Raises ValueError if the second operand lacks labels of the first, unless they are skipped.

    `pair` has their positions among the operands. `reindexing` writes how to give the operand of
    one name the labels of another, with zeros.
    """
    is_absent = places < 0
    if not is_absent.any():
        return
    name, absent = spec.name, first[is_absent].unique()
    shown = ", ".join(map(repr, absent[:_SHOWN].tolist()))
    shown += f" and {len(absent) - _SHOWN} more" if len(absent) > _SHOWN else ""
    shown += f" of {first.name!r}" if first.name is not None else ""
    x, w = (spec.statistic.operand_names[it] for it in pair)
    if spec.statistic.pairs_classes:
        raise ValueError(f"an operand of {name} lacks {shown}; give all of them the same labels")
    if _differ_by_rounding(absent, second):
        raise ValueError(
            f"the labels of the operands of {name} differ by rounding ({first.dtype} beside "
            f"{second.dtype}), so that {w} lacks {shown}; give both the same labels"
        )
    if is_absent.all():
        raise ValueError(f"the operands of {name} share no label: {w} lacks {shown}")
    if not spec.params["skipna"]:
        # A zero removes an element only as a weight.
        can_be_zero = w == spec.statistic.operand_names[-1]
        ways = [f"to count {w} as 0 there, pass {reindexing(w, x)}"] if can_be_zero else []
        if spec.statistic.takes_skipna:
            ways.append("skipna=True" if ways else "to leave them out, pass skipna=True")
        raise ValueError(f"{name} has labels in {x} that {w} lacks: {shown}; {', or '.join(ways)}")


def check_same_classes(name: str, own: Any, wanted: Any) -> None:
    """Dropping a class of one distribution would change the shares of its others."""
    if len(own) != len(wanted):
        shown = own.symmetric_difference(wanted, sort=False)[:_SHOWN].tolist()
        raise ValueError(f"only one operand of {name} has the classes {shown}; give both the same")


def _differ_by_rounding(absent: Any, labels: Any) -> bool:
    """Round numbers match in spite of it, so that skipping the others would leave just a few."""
    dtypes = [getattr(it.dtype, "numpy_dtype", it.dtype) for it in (absent, labels)]
    if not all(isinstance(it, np.dtype) and it.kind == "f" for it in dtypes):
        return False
    # Labels that are further apart than their rounding are not taken for each other.
    sought, known = absent.to_numpy(float), np.sort(labels.dropna().to_numpy(float))
    if not len(known):
        return False
    after = np.searchsorted(known, sought).clip(max=len(known) - 1)
    with np.errstate(invalid="ignore"):
        distances = np.minimum(abs(known[after] - sought), abs(known[after - 1] - sought))
        spacing = np.diff(known).min(initial=np.inf)
    rounding = 2 * np.finfo(np.float32).eps * abs(known[np.isfinite(known)]).max(initial=0)
    return bool((distances < min(rounding, spacing / 100)).any())
