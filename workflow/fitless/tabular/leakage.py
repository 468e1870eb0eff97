"""Find the input columns that determine the target on their own, which suggests target leakage."""

import numpy as np
import pandas as pd

from fitless.tabular.quoting import quote_list, quote_text
from fitless.tabular.type_inference import TypedTable

#: A lookup table from a column's values to the target counts if they have this many rows each.
MIN_ROWS_PER_VALUE = 5
#: A numeric target is determined by a column with at least this rank correlation.
MIN_RANK_CORRELATION = 0.9999


def _determines_target(column: pd.Series, target: np.ndarray, class_count: int) -> bool:
    codes, values = pd.factorize(column, sort=True, use_na_sentinel=False)
    order = np.argsort(codes, kind="stable")
    target_changes = np.diff(target[order]) != 0
    is_function = not (target_changes & (np.diff(codes[order]) == 0)).any()
    if is_function and MIN_ROWS_PER_VALUE * len(values) <= len(target):
        return True
    if column.dtype != float or column.count() < len(target) / 2 or column.nunique() < 2:
        return False
    if class_count:  # thresholds separate the classes
        return is_function and target_changes.sum() < class_count
    return abs(column.rank().corr(pd.Series(target).where(column.notna()).rank())) >= (
        MIN_RANK_CORRELATION
    )


def describe_leakage(table: TypedTable) -> list[str]:
    """Return a notice if any column determines the target, unless it is the only input."""
    metadata = table.metadata
    names = [
        name
        for name, column in table.inputs.items()
        if _determines_target(column, table.target, len(metadata.classes))
    ]
    if not names or len(metadata.inputs) == 1:
        return []
    subject = "Each of the columns" if names[1:] else "The column"
    return [
        f"{subject} {quote_list(names, 5)} determines {quote_text(metadata.target)} on its own. "
        "If it is unknown at prediction time, that is target leakage: set "
        f"{metadata.format_option('exclude', names[0])}"
    ]
