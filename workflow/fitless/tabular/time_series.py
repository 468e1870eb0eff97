"""Find a table's time column, and divide a time series into time blocks."""

import numpy as np
import pandas as pd

from fitless.core.errors import UserError
from fitless.datasets import autocorrelation, splitting
from fitless.datasets.time_series import TimeSeries
from fitless.tabular.encoding import TableEncoder, compute_max_width
from fitless.tabular.limits import MIN_GROUPS
from fitless.tabular.metadata import ColumnType
from fitless.tabular.quoting import quote_text
from fitless.tabular.type_inference import TypedTable

#: Years, day numbers and Unix times are large, and vary little relative to their distant origin.
MIN_TIMESTAMP, MAX_TIMESTAMP_RATIO = 1000, 1.5


def _find_time_column(table: TypedTable) -> tuple[str | None, np.ndarray | None]:
    """Return the first sorted column of dates or timestamps, and each row's rank in it.

    Dates are not parsed, but ranked by their first rows, so their format does not matter.
    """
    for column in table.metadata.columns:
        is_timestamp = (
            column.kind == ColumnType.NUMBER
            and column.low is not None
            and column.high is not None
            and MIN_TIMESTAMP <= column.low <= column.high <= MAX_TIMESTAMP_RATIO * column.low
        )
        if column.distinct < MIN_GROUPS or not (is_timestamp or column.kind == ColumnType.DATE):
            continue
        values = table.columns[column.name].ffill().bfill()
        codes = pd.factorize(values, sort=is_timestamp)[0]
        if autocorrelation.is_sorted(codes):
            return column.name, codes
    return None, None


def _has_correlated_residuals(
    table: TypedTable, rows: np.ndarray, time_column: str | None, time_codes: np.ndarray | None
) -> bool:
    """Test `rows` of `table`. The time column is no input here, since it would absorb a trend."""
    rows = rows[: autocorrelation.MAX_ROWS]
    inputs = table.inputs.drop(columns=[time_column], errors="ignore").iloc[rows]
    encoder = TableEncoder.fit_columns(inputs)
    features = encoder.encode_rows(inputs, max(compute_max_width(inputs), 1))
    labels = [
        pd.factorize(column.iloc[rows])[0]
        for name, column in table.columns.items()
        if name != time_column and column.dtype != float
    ]
    return autocorrelation.is_time_series(
        features,
        table.target[rows],
        bool(table.metadata.classes),
        labels,
        None if time_codes is None else time_codes[rows],
    )


def _record_time_column(table: TypedTable, name: str) -> None:
    """Drop timestamps from the inputs like dates, unless they are included or the only input."""
    metadata = table.metadata
    metadata.ordered_by = name
    column = metadata.get_column(name)
    if column and name in metadata.inputs and name not in table.included and metadata.inputs[1:]:
        column.kind = ColumnType.DATE
        metadata.inputs.remove(name)


def detect_time_series(
    table: TypedTable, duplicate_ids: np.ndarray, is_time_series: bool | None
) -> TimeSeries | None:
    """`is_time_series` is the option `time_series`. This updates the metadata of `table`."""
    if table.group_labels is not None and is_time_series:
        raise UserError("group= and time_series=true conflict; remove one of them")
    if table.group_labels is not None or is_time_series is False:
        return None
    time_column, time_codes = _find_time_column(table)
    first_rows = np.unique(duplicate_ids, return_index=True)[1]
    if is_time_series:
        cause = "time_series is true"
    elif _has_correlated_residuals(table, np.sort(first_rows), time_column, time_codes):
        cause = autocorrelation.CAUSE
    else:
        return None
    if time_column is None or time_codes is None:
        # A duplicate stays in the block of its first occurrence.
        ranks = splitting.encode_by_first_occurrence(duplicate_ids)
        return TimeSeries(splitting.assign_time_blocks(ranks), cause)
    _record_time_column(table, time_column)
    cause += f", and the rows are sorted by {quote_text(time_column)}"
    return TimeSeries(splitting.assign_time_blocks(time_codes), cause)
