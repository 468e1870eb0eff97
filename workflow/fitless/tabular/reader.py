"""Read a file into a `RawTable`, skipping titles, extra header rows, totals and footers."""

import re
from collections import Counter
from pathlib import Path

import numpy as np

from fitless.core.errors import UserError
from fitless.tabular import delimited, limits, total_rows
from fitless.tabular.cells import SINGLE_COLUMN, WORKBOOK, RawRow, RawTable, normalize_name
from fitless.tabular.limits import SNIFF_ROWS
from fitless.tabular.metadata import SkipReason, TableMetadata
from fitless.tabular.number_parsing import NUMERIC_SENTINEL, is_number
from fitless.tabular.quoting import quote_list
from fitless.tabular.source import ReaderOptions
lazy from fitless.tabular import workbook

TOTAL_LABEL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)
#: Survey tools export up to two extra header rows.
MAX_EXTRA_HEADERS = 2
#: Extra header rows are detected only above this many data rows, which show the column types.
MIN_DATA_ROWS = 10


def read_table(
    path: Path,
    known_column: str,
    options: ReaderOptions,
    training_metadata: TableMetadata | None = None,
) -> RawTable:
    """The header is line `options.header_row` (from 1), or else the row that has `known_column`.

    For prediction, `training_metadata` describes the file that the model was trained on.
    """
    limits.read_head(path)  # validates the format and the size
    sheet, delimiter, all_rows = _read_rows(path, known_column, options)
    rows = [row for row in all_rows if any(row.cells)]
    if not rows:
        problem = f"has no line {options.header_row}" if options.header_row else "is empty"
        raise UserError(f"{path.name} {problem}; it needs a header row and data rows")
    start = 0 if options.header_row else _find_header(rows[:SNIFF_ROWS], known_column, options)
    header = rows[start]
    skipped_lines = {row.line: SkipReason.TITLE for row in rows[:start]}
    skipped_lines |= _find_non_data_lines(header, rows[start + 1 :], options.keep_totals)
    rows = [row for row in rows[start + 1 :] if row.line not in skipped_lines]
    if not rows:
        raise UserError(f"{path.name} has no rows below the header on line {header.line}")
    if len(rows) > limits.MAX_ROWS or len(header.cells) > limits.MAX_COLUMNS:
        limit = f"{limits.MAX_ROWS:,} rows or {limits.MAX_COLUMNS:,} columns"
        raise UserError(f"{path.name} exceeds the limit of {limit}; save fewer")
    for line, cells in all_rows:
        # Trailing blank lines are not reported as empty rows, but a trailing `,,` is.
        if line > header.line and not any(cells) and (line < rows[-1].line or len(cells) > 1):
            skipped_lines[line] = SkipReason.EMPTY

    table = RawTable(
        columns=_build_columns(header, rows, delimiter, options),
        lines=np.array([row.line for row in rows]),
        header_line=header.line,
        delimiter=delimiter,
        sheet=sheet,
        options=options,
        default_decimal_mark=_get_default_decimal_mark(delimiter, training_metadata),
        skipped_lines=skipped_lines,
    )
    table = table.drop_rows(_find_extra_headers(table), SkipReason.EXTRA_HEADER)
    if options.keep_totals:
        return table
    return table.drop_rows(total_rows.find_total_rows(table), SkipReason.TOTALS)


def _read_rows(
    path: Path, known_column: str, options: ReaderOptions
) -> tuple[str | None, str, list[RawRow]]:
    """Return the sheet's name, the delimiter and the rows."""
    if path.suffix.lower() == ".xlsx":
        sheet, rows = workbook.read_rows(path, known_column, options)
        return sheet, WORKBOOK, rows
    if options.sheet:
        option = options.format_option("sheet", options.sheet)
        raise UserError(f"{path.name} is not a workbook; remove {option}")
    return None, *delimited.read_rows(path, options)


def _get_default_decimal_mark(delimiter: str, training: TableMetadata | None) -> str | None:
    """Return the decimal mark that `delimiter` and the `training` file imply, if any."""
    implied_mark = "." if delimiter == "," else None
    if training is None or training.decimal is None:
        return implied_mark
    training_delimiter = training.separator
    if training_delimiter is None:  # releases up to 0.2.0 did not record it
        training_delimiter = "," if training.decimal == "." else ";"
    if delimiter in (training_delimiter, SINGLE_COLUMN):
        return training.decimal
    return implied_mark if implied_mark == training.decimal else None


def _find_header(rows: list[RawRow], known_column: str, options: ReaderOptions) -> int:
    """Return the index of the first row with `known_column`, or else of the first dense row.

    A dense row has at least 75% of the median row's nonempty cells. Dense rows are searched first.
    """
    # The first cell always counts, because R and pandas leave it empty in the header.
    cell_counts = [1 + sum(map(bool, row.cells[1:])) for row in rows]
    median_count = sorted(cell_counts)[len(rows) // 2]
    dense = [index for index, count in enumerate(cell_counts) if count >= 0.75 * median_count]
    sparse = [index for index, count in enumerate(cell_counts) if count > 1 and index not in dense]
    name = normalize_name(known_column)
    match_index = next(
        (index for index in dense + sparse if name in map(normalize_name, rows[index].cells)), None
    )
    header_index = dense[0] if match_index is None else match_index

    line, cells = rows[header_index]
    is_numeric = [list(map(is_number, row.cells)) for row in rows[header_index : header_index + 2]]
    resembles_next_row = any(is_numeric[0]) and is_numeric[0] == is_numeric[-1]
    if all(is_numeric[0]) or (match_index is None and resembles_next_row):
        raise UserError(
            f"The file seems to have no header row, as line {line} contains "
            f"{quote_list(cells, 8)}; add one, or set "
            f"{options.format_option('header_row', str(line))} if these are the column names"
        )
    return header_index


def _find_non_data_lines(
    header: RawRow, rows: list[RawRow], keep_totals: bool
) -> dict[int, SkipReason]:
    """Find repeated headers, as in concatenated files, and trailing footers and labelled totals."""
    reasons: dict[int, SkipReason] = {}
    if len(header.cells) == 1:
        return reasons
    if not all(map(is_number, header.cells)):
        reasons = {row.line: SkipReason.EXTRA_HEADER for row in rows if row.cells == header.cells}
    first_cell_counts = Counter(row.cells[0] for row in rows)
    for line, (first_cell, *other_cells) in reversed(rows[1:]):
        if is_number(first_cell) or first_cell_counts[first_cell] > 1:
            break
        if TOTAL_LABEL.fullmatch(first_cell) and not keep_totals:
            reasons[line] = SkipReason.TOTALS
        elif not any(other_cells):
            reasons[line] = SkipReason.FOOTER
        else:
            break
    return reasons


def _find_extra_headers(table: RawTable) -> list[int]:
    """Return the indices of leading rows that have no number and at least two atypical cells."""
    if len(table.lines) < MAX_EXTRA_HEADERS + MIN_DATA_ROWS:
        return []
    rows = []
    for row in range(MAX_EXTRA_HEADERS):
        if any(is_number(texts[row]) for texts in table.columns.values()):
            break
        atypical_cells = [
            texts[row] for name, texts in table.columns.items() if _is_atypical(table, name, row)
        ]
        # A data row may have one rare label, or several missing values.
        if len(atypical_cells) < 2 or not any(atypical_cells):
            break
        rows.append(row)
    return rows


def _is_atypical(table: RawTable, column: str, row: int) -> bool:
    """Whether a cell is text above numbers, or a unique label above labels that repeat."""
    text, cells_below = table.columns[column][row], table.columns[column][MAX_EXTRA_HEADERS:]
    sentinels = table.get_sentinels(column)
    if text in cells_below or NUMERIC_SENTINEL.fullmatch(text) or (text and text in sentinels):
        return False
    values = [cell for cell in cells_below[:SNIFF_ROWS] if cell not in sentinels]
    return all(map(is_number, values)) or 4 * len(set(values)) <= len(values)


def _build_columns(
    header: RawRow, rows: list[RawRow], delimiter: str, options: ReaderOptions
) -> dict[str, np.ndarray]:
    """Transpose `rows` into uniquely named columns. Unnamed, empty columns are dropped."""
    width = len(header.cells)
    named_width = max(position for position, name in enumerate(header.cells, 1) if name)
    # Rows may differ only in trailing empty cells, or values could shift between columns.
    for line, cells in (row for row in rows if len(row.cells) != width):
        if len(cells) < named_width or any(cells[width:]):
            raise UserError(
                f"Line {line} has {len(cells)} cells with the delimiter {delimiter!r}, but the "
                f"header on line {header.line} has {named_width}; fix the line, or set "
                f"{options.format_option('separator')} or {options.format_option('header_row')}"
            )
        cells[:] = (cells + [""] * width)[:width]
    columns: dict[str, np.ndarray] = {}
    grid = np.array([row.cells for row in rows], dtype=object)
    for position, (header_cell, values) in enumerate(zip(header.cells, grid.T, strict=True), 1):
        name = base_name = " ".join(header_cell.split()) or f"unnamed {position}"
        occurrence = 1
        while name in columns:
            occurrence += 1
            name = f"{base_name} ({occurrence})"
        if header_cell or any(values):
            columns[name] = values
    return columns
