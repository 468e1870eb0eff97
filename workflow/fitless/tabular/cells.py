"""A table of strings. Columns are parsed on demand, so an unused one never raises an error."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from fitless.core.errors import UserError
from fitless.tabular import number_parsing
from fitless.tabular.metadata import SkippedRows, SkipReason
from fitless.tabular.number_parsing import NUMBER_PATTERNS, NUMERIC_SENTINEL
from fitless.tabular.quoting import quote_list, quote_text
from fitless.tabular.source import ReaderOptions

#: The cell values that mean a missing value in any column, unless `not_missing` lists them.
DEFAULT_SENTINELS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}
)
#: The decimal mark is detected from this many cells of the leading rows.
SNIFF_CELLS = 20_000
#: The values of `RawTable.delimiter` for files that have no delimiter.
WORKBOOK, SINGLE_COLUMN = "", "\0"


class RawRow(NamedTuple):
    line: int
    cells: list[str]


class NumericCell(str):
    """A workbook's numeric cell, in Python's syntax. No decimal mark or unit applies to it."""

    __slots__ = ()


class NotANumberError(UserError):
    """A cell cannot be parsed as a number. An ambiguous number raises a plain `UserError`."""


def normalize_name(name: str) -> str:
    """Return `name` without whitespace, underscores or case, for tolerant matching."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def parse_numeric_sentinels(sentinels: set[str]) -> list[float]:
    """Return the numeric `sentinels` as floats, so that `-999` also matches `-999.0`."""
    return [float(text) for text in sentinels if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?", text)]


def _find_invalid_cells(cells: np.ndarray, marks: Sequence[str], unit: str) -> np.ndarray:
    """Return the `cells` that lack `unit`, or fail to parse with the best of `marks`."""
    texts = number_parsing.strip_unit(cells.tolist(), unit) if unit else cells
    lacks_unit = np.array([unit not in text for text in cells])
    masks = [
        lacks_unit | np.array([not NUMBER_PATTERNS[mark].fullmatch(text) for text in texts])
        for mark in marks
    ]
    invalid_cells = cells[min(masks, key=np.count_nonzero)]
    return invalid_cells if invalid_cells.size else cells


@dataclass
class RawTable:
    """A file's data rows, by column, with the line numbers that error messages need."""

    columns: dict[str, np.ndarray]  # object arrays of stripped strings
    lines: np.ndarray  # each row's line number in the file
    header_line: int
    delimiter: str
    sheet: str | None
    options: ReaderOptions
    #: The decimal mark for 1.234 or 1,234, if no cell of the file determines it.
    default_decimal_mark: str | None
    #: The reason for each line number that is not a data row.
    skipped_lines: dict[int, SkipReason]
    _number_cache: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    def drop_rows(self, rows: Sequence[int], reason: SkipReason) -> Self:
        """Return a table without the row indices `rows`, which it records as skipped."""
        if not rows:
            return self
        return replace(
            self,
            columns={name: np.delete(texts, rows) for name, texts in self.columns.items()},
            lines=np.delete(self.lines, rows),
            skipped_lines=self.skipped_lines | {int(self.lines[row]): reason for row in rows},
        )

    def group_skipped_rows(self) -> list[SkippedRows]:
        lines_by_reason = defaultdict(list)
        for line, reason in sorted(self.skipped_lines.items()):
            lines_by_reason[reason].append(line)
        return [SkippedRows.from_lines(reason, lines) for reason, lines in lines_by_reason.items()]

    def _match_columns(self, name: str) -> list[str]:
        """Return the column `name`, or else those that differ from it in case, spaces or `_`."""
        if name in self.columns:
            return [name]
        return [column for column in self.columns if normalize_name(column) == normalize_name(name)]

    def resolve_column(self, name: str, key: str | None = None) -> str:
        """Return the file's spelling of the column `name`, which is a value of the option `key`."""
        matches = self._match_columns(name)
        if len(matches) == 1:
            return matches[0]
        requested = f"{quote_text(name)} (in {key}=)" if key else quote_text(name)
        if matches:
            spellings = " or ".join(map(quote_text, matches))
            raise UserError(f"The column name {requested} is ambiguous; spell it {spellings}")
        layout_option = self.options.format_option("sheet" if self.sheet else "separator")
        raise UserError(
            f"No column is named {requested}; the header on line {self.header_line} has "
            f"{quote_list([*self.columns])} (if these are not the columns, set "
            f"{self.options.format_option('header_row')} or {layout_option})"
        )

    def select_option_values(self, entries: Sequence[str], column: str) -> set[str]:
        """Return the values among `entries` (`missing` or `not_missing`) that apply to `column`."""
        values = {entry.strip() for entry in entries}
        for entry in entries:
            for colon in re.finditer(":", entry):  # column names and values may contain colons too
                if column in self._columns_by_prefix[entry[: colon.start()]]:
                    values.add(entry[colon.end() :].strip())
        return values

    @cached_property
    def _columns_by_prefix(self) -> dict[str, list[str]]:
        """The columns that each possible prefix of a `column:value` entry matches."""
        entries = self.options.missing + self.options.not_missing
        names = {entry[: colon.start()] for entry in entries for colon in re.finditer(":", entry)}
        return {name: self._match_columns(name) for name in names}

    def get_sentinels(self, column: str) -> set[str]:
        """Return the cell values that mean a missing value in `column`."""
        sentinels = self.select_option_values(self.options.missing, column) | DEFAULT_SENTINELS
        return (sentinels - self.select_option_values(self.options.not_missing, column)) | {""}

    def parse_labels(self, column: str) -> pd.Series:
        """Return strings, with NaN where missing. `2.0` becomes `2`, since programs save either."""
        codes, texts = pd.factorize(self.columns[column])
        labels = pd.Series(texts, dtype="str")
        labels = labels.mask(labels.isin(self.get_sentinels(column)))
        labels = labels.str.replace(r"^(-?\d+)[.,]00?$", r"\1", regex=True)
        return labels.take(codes).reset_index(drop=True)

    def detect_unit(self, column: str) -> str:
        """Return the unit that all of the column's text cells have, or the empty string."""
        texts = self.columns[column]
        distinct = pd.unique(texts[~self._mask_numeric_cells(texts)])
        return number_parsing.find_common_unit(distinct[self._mask_present(column, distinct)])

    def parse_numbers(self, column: str) -> np.ndarray:
        """Return finite floats, with NaN where missing. A unit is stripped, so `12%` is 12."""
        if column not in self._number_cache:
            texts = self.columns[column]
            is_numeric = self._mask_numeric_cells(texts)
            numbers = np.empty(len(texts))
            numbers[is_numeric] = texts[is_numeric].astype(float)
            numbers[~is_numeric] = self._parse_text_cells(
                column, texts[~is_numeric], allow_unit=not is_numeric.any()
            )
            numbers[np.isin(numbers, parse_numeric_sentinels(self.get_sentinels(column)))] = np.nan
            self._number_cache[column] = numbers
        return self._number_cache[column]

    def _mask_numeric_cells(self, texts: np.ndarray) -> np.ndarray:
        if self.delimiter != WORKBOOK:
            return np.zeros(len(texts), bool)
        return np.array([isinstance(text, NumericCell) for text in texts], bool)

    def _mask_present(self, column: str, texts: np.ndarray) -> np.ndarray:
        """Return True for each of `texts` that is not a missing value in a numeric `column`."""
        sentinels = self.get_sentinels(column)
        is_present = [
            # `isdigit` is a fast path that avoids the regular expression.
            text not in sentinels and (text[-1].isdigit() or not NUMERIC_SENTINEL.fullmatch(text))
            for text in texts
        ]
        return np.array(is_present, bool)

    def _parse_text_cells(self, column: str, cells: np.ndarray, allow_unit: bool) -> np.ndarray:
        """Parse the distinct `cells` with each candidate decimal mark, and keep one result."""
        codes, distinct = pd.factorize(cells)
        is_present = self._mask_present(column, distinct)
        raw_texts = distinct[is_present]
        unit = number_parsing.find_common_unit(raw_texts) if allow_unit else ""
        texts = number_parsing.strip_unit(raw_texts, unit) if unit else raw_texts

        marks = [self.options.decimal] if self.options.decimal else list(NUMBER_PATTERNS)
        attempts = {mark: number_parsing.parse_numbers(texts, mark) for mark in marks}
        values_by_mark = {mark: values for mark, values in attempts.items() if values is not None}
        if not values_by_mark:
            unit = number_parsing.find_most_frequent_unit(raw_texts) if allow_unit else ""
            raise self._make_parse_error(column, _find_invalid_cells(raw_texts, marks, unit), unit)
        values, *alternatives = values_by_mark.values()
        if alternatives and (values != alternatives[0]).any():
            ambiguous_cell = raw_texts[values != alternatives[0]][0]
            mark = self._resolve_decimal_mark(column, ambiguous_cell, texts, bool(unit))
            values = values_by_mark[mark]
        if np.isinf(values).any():
            raise self._make_parse_error(column, raw_texts[np.isinf(values)], unit)
        numbers = np.full(len(distinct), np.nan)
        numbers[is_present] = values
        return numbers[codes]

    @cached_property
    def decimal_marks_by_column(self) -> dict[str, set[str]]:
        """For each column, the decimal marks of its unambiguous cells, such as `0,5`."""
        row_count, marks_by_column = max(1, SNIFF_CELLS // len(self.columns)), {}
        for name, texts in self.columns.items():
            sample = {text for text in texts[:row_count] if not isinstance(text, NumericCell)}
            possible_marks = (
                [mark for mark, pattern in NUMBER_PATTERNS.items() if pattern.fullmatch(text)]
                for text in sample
            )
            marks_by_column[name] = {marks[0] for marks in possible_marks if len(marks) == 1}
        return marks_by_column

    @property
    def decimal_mark(self) -> str | None:
        """The option `decimal`, or else the only mark that unambiguous cells have, or else None."""
        if self.options.decimal:
            return self.options.decimal
        marks = set().union(*self.decimal_marks_by_column.values())
        return marks.pop() if len(marks) == 1 else None

    def _resolve_decimal_mark(
        self, column: str, ambiguous_cell: str, texts: Sequence[str], has_unit: bool
    ) -> str:
        """Return the decimal mark of a column whose only marks are in cells like 1,234 or 1.234."""
        mark = self.decimal_mark or self.default_decimal_mark
        # Whatever the other columns use, 1.741 may mean 1741 in a column that also has 817, or
        # that has a unit, since it was formatted for display.
        has_hundreds = any(re.fullmatch(r"[-+−]?\d{3}", text) for text in texts)
        if mark and not ((has_hundreds or has_unit) and any(mark in text for text in texts)):
            return mark
        used_mark, other_mark = (".", ",") if any("." in text for text in texts) else (",", ".")
        raise UserError(
            f"{self.describe_cell(column, ambiguous_cell)} is ambiguous; set "
            f"{self.options.format_option('decimal', used_mark)} if it has a decimal mark, or "
            f"{self.options.format_option('decimal', other_mark)} if it has a thousands separator"
        )

    def _make_parse_error(
        self, column: str, invalid_cells: np.ndarray, unit: str
    ) -> NotANumberError:
        text = invalid_cells[0]
        if unit not in text and re.search(r"\d", text):
            hint = f"give every cell of the column the same unit, {quote_text(unit)}"
        elif number_parsing.is_number(text) and not re.search("[eE]", text):
            mark = "." if NUMBER_PATTERNS["."].fullmatch(text) else ","
            option = self.options.format_option("decimal", mark)
            hint = f"use one decimal mark throughout; this cell needs {option}"
        elif re.search(r"\d", text) or len(text) > 40:
            hint = "write it like -1.5"
        else:
            words = [
                cell for cell in invalid_cells if len(cell) <= 40 and not re.search(r"\d", cell)
            ]
            option = self.options.format_option("missing", *words[:10])
            hint = f"set {option} if it denotes a missing value"
        return NotANumberError(f"{self.describe_cell(column, text)} is not a number; {hint}")

    def describe_cell(self, column: str, text: str) -> str:
        """Return the line, value and column of the first cell equal to `text`, for a message."""
        line = self.lines[list(self.columns[column]).index(text)]
        return f"Line {line}: {quote_text(text[:40])} in column {quote_text(column)}"
