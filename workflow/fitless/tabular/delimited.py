"""Parse a delimited text file into rows of cells."""

import csv
import gzip
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fitless.core.errors import UserError
from fitless.tabular import limits
from fitless.tabular.cells import DEFAULT_SENTINELS, SINGLE_COLUMN, RawRow
from fitless.tabular.limits import SNIFF_ROWS
from fitless.tabular.number_parsing import is_number
from fitless.tabular.quoting import quote_text
from fitless.tabular.source import ReaderOptions

#: In order of precedence for ties, since the later characters are more common inside values.
DELIMITERS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}


def read_rows(path: Path, options: ReaderOptions) -> tuple[str, list[RawRow]]:
    """Return the delimiter, and the rows from `options.header_row` on, including blank ones."""
    lines, first_line = _read_lines(path, options), options.header_row or 1
    if options.separator:
        delimiter = (DELIMITERS | {"\\t": "\t"}).get(options.separator, options.separator)
    else:  # SINGLE_COLUMN is selected if no delimiter splits the rows
        candidates = [SINGLE_COLUMN, *DELIMITERS.values()]
        delimiter = max(candidates, key=lambda char: _score_delimiter(lines, first_line, char))
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise UserError(
            f"{quote_text(delimiter)} is not a valid delimiter; set "
            f"{options.format_option('separator')} to one character, or to tab"
        )
    rows = list(_parse_rows(lines, first_line, delimiter))
    last_lines = [row.line - 1 for row in rows[1:]] + [len(lines)]
    for row, last_line in zip(rows, last_lines, strict=False):
        if last_line > row.line:
            _validate_multiline_row(row, lines[row.line - 1 : last_line], delimiter)
    _insert_index_header(rows, lines)
    return delimiter, rows


def _read_lines(path: Path, options: ReaderOptions) -> list[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    hint = " or ".join(options.format_option("encoding", name) for name in ("cp1252", "utf-16"))
    try:
        with opener(path, "rt", encoding=options.encoding) as file:
            text = file.read(limits.MAX_MEGABYTES * 10**6)
            is_truncated = bool(file.read(1))
    except LookupError:
        raise UserError(f"Unknown encoding {quote_text(options.encoding)}; try {hint}") from None
    except UnicodeError:
        raise UserError(
            f"Cannot decode {path.name} as {options.encoding} text; set its encoding, such as "
            f"{hint} ({limits.FORMATS_HINT})"
        ) from None
    except limits.READ_ERRORS as error:
        raise limits.make_read_error(path, error) from None
    if is_truncated:  # an archive can understate its size, and so pass `limits.read_head`
        raise limits.make_size_error(path)
    text = unicodedata.normalize("NFC", text.removeprefix("\ufeff").replace("\0", ""))
    return io.StringIO(text).readlines()


def _score_delimiter(lines: list[str], first_line: int, delimiter: str) -> int:
    """Count the leading rows that have the most frequent cell count. Return 0 if that is 1."""
    width_counts: Counter[int] = Counter()
    nonblank_rows = (row for row in _parse_rows(lines, first_line, delimiter) if any(row.cells))
    with suppress(UserError):
        width_counts.update(len(row.cells) for row in islice(nonblank_rows, SNIFF_ROWS))
    count, width = max(((count, width) for width, count in width_counts.items()), default=(0, 0))
    return count if width > 1 else 0


def _parse_rows(lines: list[str], first_line: int, delimiter: str) -> Iterator[RawRow]:
    """Yield the rows with their cells stripped. The delimiter " " matches any whitespace."""
    first_text = lines[first_line - 1] if first_line <= len(lines) else ""
    quote = "'" if re.fullmatch(r"\s*'[^\"]*'\s*", first_text) else '"'
    # An unclosed quote is detected by its consuming the blank line that is appended here.
    texts: Iterator[str] = iter([*lines[first_line - 1 :], "\n"])
    if delimiter == " ":
        texts = (text.replace("\t", " ").strip() + "\n" for text in texts)
    reader = csv.reader(texts, delimiter=delimiter, quotechar=quote, skipinitialspace=True)
    line = first_line
    try:
        for record in reader:
            last_line = first_line + reader.line_num - 1
            if last_line <= len(lines):
                yield RawRow(line, list(map(str.strip, record)))
            elif record:
                raise csv.Error
            line = last_line + 1
    except csv.Error:
        raise UserError(f"Line {line} opens a quote that is never closed; fix the line") from None


def _validate_multiline_row(row: RawRow, lines: list[str], delimiter: str) -> None:
    """Reject a `row` whose `lines` are data rows themselves, which indicates a stray quote."""
    numeric_indices = [index for index, cell in enumerate(row.cells) if is_number(cell)]

    def is_data_row(line: str) -> bool:
        fields = line.split() if delimiter == " " else line.split(delimiter)
        if len(fields) != len(row.cells):
            return False
        cells = [fields[index].strip().strip('"') for index in numeric_indices]
        values = [cell for cell in cells if cell not in DEFAULT_SENTINELS]
        return not numeric_indices or (bool(values) and all(map(is_number, values)))

    if sum(map(is_data_row, lines)) > 1:
        raise UserError(
            f"Line {row.line} opens a quote that joins the rows up to line "
            f"{row.line + len(lines) - 1} into one cell; remove the quotation mark"
        )


def _insert_index_header(rows: list[RawRow], lines: list[str]) -> None:
    """Insert the header cell that R's `write.table` omits above its quoted row numbers."""
    head = [row for row in rows[:SNIFF_ROWS] if any(row.cells)]
    if len(head) < 2 or len(head[1].cells) != len(head[0].cells) + 1 or not head[1].cells[-1]:
        return
    if all(re.match(r'"\d+"', lines[row.line - 1]) for row in head[1:]):
        head[0].cells.insert(0, "")
