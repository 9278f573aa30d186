"""The keys that pandas' `groupby` takes, as codes."""

from typing import Any

import pandas as pd


def grouping(operand: Any, by: Any, name: str) -> tuple[Any, Any, list[Any]]:
    """The codes, their labels, and the columns of a frame that are keys and so no values."""
    try:
        grouped = operand.groupby(by, observed=True)
    except KeyError as error:
        raise KeyError(
            f"{name} found no column or index level {error.args[0]!r} to group by; beside a "
            f"Series pass the column itself, as in by=frame[{error.args[0]!r}]"
        ) from None
    # `ngroup` would sort the codes of a category, and reorder those of a time that is not sorted.
    grouper = grouped._grouper
    columns = list(grouped.exclusions) if isinstance(operand, pd.DataFrame) else []
    return grouper.codes_info, grouper.result_index, columns
