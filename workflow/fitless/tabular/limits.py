"""Supported file formats, size limits and a size estimate. The Snakefile needs this to be fast."""

import gzip
import math
import os
import re
import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from fitless.core.errors import UserError

MAX_MEGABYTES = 200
MAX_ROWS = 1_000_000
MAX_COLUMNS = 2_000
MAX_CATEGORIES = 64
MAX_CLASSES = 100
MIN_ROWS = 20
MIN_GROUPS = 5
#: The limit on rows times encoded inputs. A job holds one such array for each of its replicates.
MAX_CELLS = 50_000_000
HEAD_BYTES = 250_000
#: The delimiter, header and sheet are detected from this many leading rows, which bounds the cost.
SNIFF_ROWS = 200
#: Matches the first byte of each cell that is not a plain number.
TEXT_CELL = rb'(?<![^,;|"\s])(?!-?(?!0\d)[\d.]+(?:[eE][-+]?\d+)?(?![^,;|"\s]))[^,;|"\s]'

FORMATS_HINT = "the supported formats are delimited text (such as .csv), .csv.gz and .xlsx"
UNSUPPORTED_SUFFIX = re.compile(
    r"\.(arff|parquet|pq|feather|np[yz]|xls[bm]?|ods|jsonl?|pkl|h5|mat|sav|dta|rds|zip|bz2|xz)"
)
#: The exceptions that reading a corrupt archive raises.
READ_ERRORS = (OSError, EOFError, zlib.error, BadZipFile)


def make_read_error(path: Path, cause: Exception) -> UserError:
    return UserError(f"Cannot read {path} ({cause}); {FORMATS_HINT}")


def make_size_error(path: Path) -> UserError:
    return UserError(
        f"{path.name} exceeds the limit of {MAX_MEGABYTES} MB uncompressed; save fewer rows"
    )


def read_head(path: Path) -> tuple[bytes, int]:
    """Return the first `HEAD_BYTES` of the uncompressed content, and its total size in bytes.

    Raises `UserError` if the file is missing, unsupported, corrupt or too large.
    """
    suffix = path.suffix.lower()
    if not path.is_file():
        raise UserError(f"There is no file {path.absolute()}; check the table's path")
    if UNSUPPORTED_SUFFIX.fullmatch(suffix):
        raise UserError(f"Cannot read {path.name}: {FORMATS_HINT}; save it as one of them")
    try:
        with path.open("rb") as file:
            if suffix == ".xlsx":
                archive = ZipFile(file)
                sheets = [member for member in archive.filelist if "/sheet" in member.filename]
                largest = max(sheets or archive.filelist, key=lambda member: member.file_size)
                head, size = archive.open(largest).read(HEAD_BYTES), largest.file_size
            elif suffix == ".gz":
                head = gzip.GzipFile(fileobj=file).read(HEAD_BYTES)
                # The last four bytes hold the uncompressed size.
                compressed_size = file.seek(-4, os.SEEK_END)
                size = max(int.from_bytes(file.read(), "little"), compressed_size)
            else:
                head, size = file.read(HEAD_BYTES), path.stat().st_size
    except (*READ_ERRORS, ValueError) as error:
        raise make_read_error(path, error) from None
    if len(head) < HEAD_BYTES:
        return head, len(head)
    if size > MAX_MEGABYTES * 1e6:
        raise make_size_error(path)
    return head, size


def estimate_shape(path: Path, categorical_count: int) -> tuple[int, int]:
    """Overestimate the numbers of rows and of encoded inputs from the head of the file.

    `categorical_count` is the number of columns in the option `categorical`.
    """
    head, size = read_head(path)
    if path.suffix.lower() == ".xlsx":
        lines = head.split(b"</row>")
        cell_pattern, text_pattern = rb"<c ", rb' t="[^n]'
    else:
        lines = head.replace(b"\0", b"").splitlines()
        cell_pattern, text_pattern = rb"[,;|\t]| +|$", TEXT_CELL
    row_count = len(lines)
    if size > len(head):  # with a margin, since later lines may be shorter
        row_count = math.ceil(1.25 * row_count * size / len(head))
    row_count = min(max(row_count, 1), MAX_ROWS)
    data_lines = lines[1:][-50:]  # the first lines may be titles and headers
    cell_count = max((len(re.findall(cell_pattern, line)) for line in data_lines), default=0)
    text_count = max((len(re.findall(text_pattern, line)) for line in data_lines), default=0)
    input_count = 2 * cell_count + MAX_CATEGORIES * (text_count + categorical_count)
    return row_count, min(max(input_count, 1), math.ceil(MAX_CELLS / row_count))
