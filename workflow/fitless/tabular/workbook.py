"""Parse one sheet of an Excel workbook into rows of cells."""

import re
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries

from fitless.core.errors import UserError
from fitless.tabular import limits
from fitless.tabular.cells import NumericCell, RawRow, normalize_name
from fitless.tabular.quoting import quote_list, quote_text
from fitless.tabular.source import ReaderOptions

MERGED_RANGE = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")


def read_rows(path: Path, known_column: str, options: ReaderOptions) -> tuple[str, list[RawRow]]:
    """Return the sheet's name, and its rows from `options.header_row` on, including blank ones."""
    try:
        # Read-only mode needs far less memory, but does not report merged cells.
        reader = ExcelReader(path, read_only=True, data_only=True, keep_links=False)
        with closing(reader.archive), warnings.catch_warnings(action="ignore"):
            reader.read()
            sheet = _select_sheet(reader.wb.worksheets, known_column, options)
            rows = list(_iter_rows(sheet))
            xml_paths = {entry.name: link.target for entry, link in reader.parser.find_sheets()}
            merged_ranges = MERGED_RANGE.findall(reader.archive.read(xml_paths[sheet.title]))
    except UserError:
        raise
    except Exception as error:  # openpyxl propagates whatever its parsers raise
        raise limits.make_read_error(path, error) from None

    width = max((len(row.cells) for row in rows), default=0)
    for row in rows:
        if row.cells:
            row.cells.extend([""] * (width - len(row.cells)))
    for cell_range in merged_ranges:
        _fill_merged_range(rows, cell_range.decode())
    return sheet.title, rows[(options.header_row or 1) - 1 :]


def _select_sheet(sheets: list[Any], known_column: str, options: ReaderOptions) -> Any:
    """Return `options.sheet`, or else the visible sheet with `known_column` in its leading rows."""
    if options.sheet:
        for sheet in sheets:
            if sheet.title.strip().casefold() == options.sheet.strip().casefold():
                return sheet
        titles = quote_list([sheet.title for sheet in sheets])
        raise UserError(f"No sheet is named {quote_text(options.sheet)}; the workbook has {titles}")

    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    heads = [
        [row for row in islice(_iter_rows(sheet), limits.SNIFF_ROWS) if row.cells]
        for sheet in visible
    ]
    nonempty = [sheet for sheet, head in zip(visible, heads, strict=True) if head]
    if len(nonempty) <= 1:
        return (nonempty or visible)[0]
    matching = [
        sheet
        for sheet, head in zip(visible, heads, strict=True)
        if any(normalize_name(known_column) in map(normalize_name, row.cells) for row in head)
    ]
    if len(matching) == 1:
        return matching[0]
    choices = [sheet.title for sheet in matching or nonempty]
    raise UserError(
        f"{'Each' if matching else 'None'} of the sheets {quote_list(choices)} has a column "
        f"{quote_text(known_column)}; select one, as with "
        f"{options.format_option('sheet', choices[0])}"
    )


def _iter_rows(sheet: Any) -> Iterator[RawRow]:
    """Yield every row, without its trailing empty cells."""
    sheet.reset_dimensions()  # some programs write incorrect dimensions
    for line, cells in enumerate(sheet.iter_rows(), 1):
        texts = [_convert_cell(cell) for cell in cells]
        while texts and not texts[-1]:
            texts.pop()
        yield RawRow(line, texts)


def _convert_cell(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":  # an error, such as #DIV/0!
        return ""
    if cell.data_type == "n":
        return NumericCell(int(value) if value % 1 == 0 else value)
    return unicodedata.normalize("NFC", str(value).strip())


def _fill_merged_range(rows: list[RawRow], cell_range: str) -> None:
    """Copy a merged cell's value to all its rows.

    It is not copied across columns, since a merged title would then look like a header.
    """
    column, first_line, _, last_line = range_boundaries(cell_range)
    merged_rows = rows[first_line - 1 : last_line]
    if merged_rows and column <= len(merged_rows[0].cells):
        for row in merged_rows[1:]:
            if row.cells:
                row.cells[column - 1] = merged_rows[0].cells[column - 1]
