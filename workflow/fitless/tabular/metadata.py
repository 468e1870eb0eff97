"""The record of how a table's file was read. Datasets and models store it as the attribute `table`.

The field names and enum values are part of the file format.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Self

from pydantic import model_validator

from fitless.core.fields import Record
from fitless.tabular import quoting

#: Every file derived from a dataset copies its metadata, so the lists of line numbers are capped.
MAX_STORED_LINES = 50


class ColumnType(StrEnum):
    """A column's role, the type of an input column, or the reason why a column is unused."""

    TARGET = "target"
    GROUP = "group"
    EXCLUDED = "excluded"

    NUMBER = "number"
    CATEGORY = "category"
    #: Digit strings with leading zeros, which are treated as categorical.
    CODE = "code"

    EMPTY = "empty"
    CONSTANT = "constant"
    #: A row index: 1, 2, 3, …
    COUNTER = "counter"
    #: Text that is unique in most rows, such as an identifier.
    UNIQUE = "unique"
    DATE = "date"

    @property
    def is_input(self) -> bool:
        return self in (ColumnType.NUMBER, ColumnType.CATEGORY, ColumnType.CODE)


class SkipReason(StrEnum):
    """Why a line of the file is not used as a data row."""

    TITLE = "title"
    #: A repeated header, or a further header row, such as one of units.
    EXTRA_HEADER = "names"
    EMPTY = "empty"
    TOTALS = "totals"
    FOOTER = "footer"
    MISSING_TARGET = "no target"


class ColumnMetadata(Record):
    name: str
    kind: ColumnType
    #: The numbers of distinct values and of missing values.
    distinct: int = 0
    gaps: int = 0
    #: For a numeric column: its minimum, maximum and unit, and whether all values are integers.
    low: float | None = None
    high: float | None = None
    unit: str = ""
    whole: bool = False
    #: For a categorical column: the five most frequent labels, and two that differ only in case,
    #: spacing or a final period.
    commonest: list[str] = []
    alike: list[str] = []


class SkippedRows(Record):
    """The rows that were skipped for one reason."""

    reason: SkipReason
    count: int
    #: The first `MAX_STORED_LINES` line numbers.
    lines: list[int] = []
    #: For `MISSING_TARGET`: the sentinel value in the target's cell.
    marker: str = ""

    @classmethod
    def from_lines(cls, reason: SkipReason, lines: Sequence[int], sentinel: str = "") -> Self:
        stored_lines = sorted(lines)[:MAX_STORED_LINES]
        return cls(reason=reason, count=len(lines), lines=stored_lines, marker=sentinel)


class TableMetadata(Record):
    """Release 0.1.0 stored only the fields that have no default."""

    file: str
    #: The decimal mark, if it was configured or could be detected.
    decimal: str | None
    #: The number of rows that are used.
    rows: int
    target: str
    #: The class labels. Empty for regression.
    classes: list[str]
    #: The names of the input columns.
    inputs: list[str]

    sheet: str | None = None
    #: The delimiter. Empty for a workbook.
    separator: str | None = None
    class_counts: list[int] = []
    columns: list[ColumnMetadata] = []
    left_out: list[SkippedRows] = []
    #: The number of rows that duplicate an earlier row.
    copies: int = 0
    #: The number of groups, which no split divides. An ungrouped row counts as one group.
    groups: int = 0
    #: For a time series: the date column whose time blocks are the groups.
    ordered_by: str | None = None
    #: The list-valued options that the file was read with.
    lists: dict[str, list[str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_2(cls, stored: Any) -> Any:
        if not isinstance(stored, dict) or "skipped" not in stored:
            return stored
        skipped = [SkippedRows.from_lines(reason, [line]) for line, reason in stored["skipped"]]
        skipped += [
            SkippedRows(reason=SkipReason.MISSING_TARGET, count=count, marker=sentinel)
            for sentinel, count in stored["without_target"].items()
        ]
        return stored | {"left_out": skipped}

    def get_column(self, name: str) -> ColumnMetadata | None:
        return next((column for column in self.columns if column.name == name), None)

    @property
    def target_unit(self) -> str:
        """A unit such as `kg` or `€`, or the empty string."""
        target = self.get_column(self.target)
        return target.unit if target else ""

    def format_option(self, key: str, value: str) -> str:
        """Return a pasteable option that appends `value` to the current value of a list `key`."""
        return quoting.format_option(key, *self.lists.get(key, []), value)
