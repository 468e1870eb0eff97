"""Detect and reject extreme outliers, which are probably sentinel values, totals or typos."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np

from fitless.core.errors import UserError
from fitless.tabular.cells import RawTable, parse_numeric_sentinels
from fitless.tabular.quoting import format_line_numbers, quote_text

#: The maximum number of distinct outliers in each tail.
MAX_OUTLIERS_PER_TAIL = 5
#: The distance from the inliers that makes an outlier, in multiples of the inliers' range. It is
#: smaller for values that look like sentinels: nines such as -999, and repeated values.
NINES_THRESHOLD, REPEATED_THRESHOLD, DEFAULT_THRESHOLD = 1, 3, 6
#: Multiplies the threshold in the long tail of a skewed column, such as prices or counts.
LONG_TAIL_FACTOR = 10
#: Fewer distinct values say little about a column's range: doses, for one, are far apart by design.
MIN_LEVELS = 10


class ValueCounts(NamedTuple):
    """A sorted subset of a column's distinct values, and the number of rows with each."""

    values: np.ndarray
    counts: np.ndarray

    @property
    def are_nines(self) -> bool:
        """Whether the values look like -999, or like 97, 98 and 99."""
        texts = list(map(_format_value, self.values))
        has_pure_nines = any(re.fullmatch(r"-?99+(\.9+)?", text) for text in texts)
        return has_pure_nines and all(re.fullmatch(r"-?9+[5-9](\.9+)?", text) for text in texts)

    @property
    def has_repeats(self) -> bool:
        return bool(self.counts.max() > 1)


class Outliers(NamedTuple):
    values: list[float]
    inlier_min: float
    inlier_max: float
    #: True for nines and repeated values. Totals and typos occur only once.
    could_be_sentinels: bool


def find_outliers(column: np.ndarray) -> Outliers | None:
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)

    def select_values(indices: slice | np.ndarray) -> ValueCounts:
        return ValueCounts(values[indices], counts[indices])

    # Both tails are tested together, largest first, so that no outlier masks another.
    tail_sizes = sorted(product(range(MAX_OUTLIERS_PER_TAIL + 1), repeat=2), key=sum, reverse=True)
    for lower_size, upper_size in tail_sizes[:-1]:
        upper_start = len(values) - upper_size
        if upper_start - lower_size < max(2, lower_size + upper_size):
            continue
        lower = select_values(slice(lower_size))
        inliers = select_values(slice(lower_size, upper_start))
        upper = select_values(slice(upper_start, None))
        if lower_size and not (_is_distant(lower, inliers) or _is_negative_code(lower, inliers)):
            continue
        if upper_size and not _is_distant(upper, inliers):
            continue
        tails = select_values(np.r_[:lower_size, upper_start : len(values)])
        could_be_sentinels = tails.are_nines or tails.has_repeats
        return Outliers(
            tails.values.tolist(), inliers.values[0], inliers.values[-1], could_be_sentinels
        )
    return None


def _is_distant(tail: ValueCounts, inliers: ValueCounts) -> bool:
    """Whether the distance from `tail` to `inliers` exceeds the threshold that applies to it."""
    low, high = inliers.values[[0, -1]]
    nearest_inlier = high if tail.values[0] > high else low
    distance = np.abs(tail.values - nearest_inlier).min() / (high - low)
    # Zero is never an outlier: it is a valid amount of sales or of rain.
    if distance <= NINES_THRESHOLD or not tail.values.any():
        return False
    if tail.are_nines:
        return True
    has_few_levels = len(inliers.values) < MIN_LEVELS
    if has_few_levels and 2 * tail.counts.sum() >= inliers.counts.sum():  # it is another level
        return False
    threshold = REPEATED_THRESHOLD if tail.has_repeats and not has_few_levels else DEFAULT_THRESHOLD
    # Weighted by rows, a column with many zeros is skewed. That raises the threshold only for
    # values that occur once.
    median = np.median(
        inliers.values if tail.has_repeats else np.repeat(inliers.values, inliers.counts)
    )
    if abs(nearest_inlier - median) > 0.75 * (high - low):
        threshold *= LONG_TAIL_FACTOR
    return bool(distance > threshold)


def _is_negative_code(tail: ValueCounts, inliers: ValueCounts) -> bool:
    """Whether `tail` is a negative sentinel in a non-negative column, like -200 in 2 to 1,500."""
    if not tail.values[-1] < 0 <= inliers.values[0]:
        return False
    if tail.are_nines:
        return True
    if len(inliers.values) < MIN_LEVELS or not tail.has_repeats or (tail.values % 1).any():
        return False
    first_decile_width = inliers.values[max(3, len(inliers.values) // 10)] - inliers.values[0]
    return bool(inliers.values[0] - tail.values[-1] > first_decile_width)


def _format_value(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def reject_outliers(table: RawTable, outliers_by_column: Mapping[str, Outliers]) -> None:
    """Raise one `UserError` for all the outliers that `not_missing` does not declare valid."""
    rejected = {}
    for name, outliers in outliers_by_column.items():
        declared_valid = table.select_option_values(table.options.not_missing, name)
        valid_values = parse_numeric_sentinels(declared_valid)
        if values := [value for value in outliers.values if value not in valid_values]:
            rejected[name] = values
    if not rejected:
        return
    name, *other_columns = rejected
    outliers = outliers_by_column[name]
    texts = {column: list(map(_format_value, values)) for column, values in rejected.items()}
    lines = table.lines[np.isin(table.parse_numbers(name), rejected[name])].tolist()
    problem = (
        f"Column {quote_text(name)} has the {'outliers' if texts[name][1:] else 'outlier'} "
        f"{' and '.join(texts[name])} ({format_line_numbers(lines[:5], len(lines))}), while its "
        f"other values lie between {outliers.inlier_min:g} and {outliers.inlier_max:g}"
    )
    if other_columns:
        problem += f", and there are outliers in {', '.join(map(quote_text, other_columns))} too"
    entries = _build_option_entries(table, texts)
    hint = (
        f"set {table.options.format_option('missing', *entries)} for sentinel values that mean "
        f"missing, or {table.options.format_option('not_missing', *entries)} for valid values"
    )
    if not outliers.could_be_sentinels:
        hint = f"delete rows that are totals, or {hint}"
    raise UserError(f"{problem}; {hint}")


def _build_option_entries(table: RawTable, values_by_column: dict[str, list[str]]) -> list[str]:
    """Return entries for `missing`: `column:value` if other columns contain the value too."""
    entries = []
    for value in dict.fromkeys(value for values in values_by_column.values() for value in values):
        columns = [name for name, values in values_by_column.items() if value in values]
        if any(
            _contains_value(table, name, value) for name in table.columns if name not in columns
        ):
            entries += [f"{name}:{value}" for name in columns]
        else:
            entries.append(value)
    return entries


def _contains_value(table: RawTable, column: str, value: str) -> bool:
    with suppress(UserError):
        return float(value) in table.parse_numbers(column)
    return value in table.columns[column]
