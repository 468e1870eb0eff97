"""Detect totals and subtotals arithmetically, whatever the language of their labels."""

import math
from collections import Counter
from contextlib import suppress

import numpy as np

from fitless.core.errors import UserError
from fitless.tabular.cells import RawTable
from fitless.tabular.number_parsing import is_number

#: With fewer values, one of them too often equals the sum of others by chance.
MIN_VALUE_COUNT = 11
#: A total is often computed before its terms are rounded.
RELATIVE_TOLERANCE = 1e-3


def find_total_rows(table: RawTable) -> list[int]:
    """Return the indices of rows that, in some column, sum the rows above or below them."""
    column_counts: Counter[int] = Counter()
    for name in table.columns:
        with suppress(UserError):
            values = np.nan_to_num(table.parse_numbers(name))
            if np.count_nonzero(values) >= MIN_VALUE_COUNT:
                leading = [len(values) - 1 - row for row in _find_trailing_totals(values[::-1])]
                column_counts.update({*_find_trailing_totals(values), *leading})
    # A row with a number in every cell has no label, so one matching column is not enough.
    return [
        row
        for row, column_count in sorted(column_counts.items())
        if column_count >= min(2, len(table.columns))
        or not all(is_number(texts[row]) for texts in table.columns.values())
    ]


def _ends_in_doubling(values: np.ndarray) -> bool:
    """Whether the last values are all near the sum of their predecessors, as in 1, 2, 4, 8."""
    return bool(np.allclose(values[-3:], np.cumsum(values)[-4:-1], rtol=0.1, atol=0))


def _find_trailing_totals(values: np.ndarray) -> list[int]:
    """Return the totals' indices, if `values` consists of blocks that each end in their total."""
    last_index = len(values) - 1
    if _ends_in_doubling(values):
        return []
    if np.abs(values).argmax() == last_index and _is_close(values[:-1].sum(), values[-1]):
        return [last_index]
    # Short blocks give false positives with mixed signs, or with few levels: 1, 2, 3, 1, 2, 3, …
    if values.min() < 0 or len(np.unique(values)) < MIN_VALUE_COUNT:
        return []
    # A value equal to the previous one is either a block's second term or a one-term subtotal.
    return _find_subtotals(values, min_terms=2) or _find_subtotals(values, min_terms=1)


def _find_subtotals(values: np.ndarray, min_terms: int) -> list[int]:
    last_index, maximum = len(values) - 1, values.max()
    totals: list[int] = []
    block_sum, term_count = 0.0, 0
    for row, value in enumerate(values.tolist()):
        is_subtotal = term_count >= min_terms and _is_close(block_sum, value)
        is_grand_total = (
            row == last_index and len(totals) > 1 and _is_close(values[totals].sum(), value)
        )
        if is_subtotal or is_grand_total:
            totals.append(row)
            block_sum, term_count = 0.0, 0
        elif value:
            block_sum, term_count = block_sum + value, term_count + 1
        if block_sum > 2 * maximum:  # no value can be this block's subtotal
            return []
    is_complete = bool(totals) and totals[-1] == last_index
    # If every row is duplicated, every second value looks like a one-term subtotal.
    are_duplicates = 5 * len(totals) > 2 * np.count_nonzero(values)
    return totals if is_complete and not are_duplicates else []


def _is_close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=RELATIVE_TOLERANCE)
