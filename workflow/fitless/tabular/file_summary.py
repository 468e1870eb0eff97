"""Describe how a table's file was read: which rows were used, and how each column was parsed."""

from fitless.core.text import format_count, join_words
from fitless.tabular.limits import MAX_CATEGORIES, MIN_GROUPS
from fitless.tabular.metadata import (
    ColumnMetadata,
    ColumnType,
    SkippedRows,
    SkipReason,
    TableMetadata,
)
from fitless.tabular.quoting import format_line_numbers, quote_list, quote_text

#: A column of non-integers with at most this many distinct values could be categorical.
MAX_CATEGORICAL_LEVELS = 20
DROP_REASONS = {
    ColumnType.EMPTY: "it is empty",
    ColumnType.CONSTANT: "it is constant",
    ColumnType.COUNTER: "it is a row index",
    ColumnType.UNIQUE: "its text is different in most rows",
    ColumnType.DATE: "it holds dates",
}
SKIP_REASONS = {
    SkipReason.TITLE: "above the header",
    SkipReason.EXTRA_HEADER: "an extra header row",
    SkipReason.EMPTY: "empty",
    SkipReason.TOTALS: "a row of totals",
    SkipReason.FOOTER: "a footer",
}


def build_notes(metadata: TableMetadata) -> list[str]:
    """Return sentences on the skipped rows and the dropped columns."""
    sentences = [_describe_rows(metadata)]
    dropped = [column for column in metadata.columns if column.kind in DROP_REASONS]
    if dropped:
        names = join_words(
            f"{quote_text(column.name)} ({DROP_REASONS[column.kind]})" for column in dropped
        )
        sentences.append(f"Did not use the {'columns' if dropped[1:] else 'column'} {names}.")
    return sentences


def _describe_rows(metadata: TableMetadata) -> str:
    text = f"Used {format_count(metadata.rows, 'row')} of {metadata.file}"
    if metadata.sheet:
        text += f" (sheet {quote_text(metadata.sheet)})"
    if metadata.left_out:
        skipped = join_words(describe_skipped_rows(rows, metadata) for rows in metadata.left_out)
        text += f", and left out {skipped}"
    text += "."
    if any(skipped.reason == SkipReason.TOTALS for skipped in metadata.left_out):
        text += " With keep_totals=true, rows of totals are used as data."
    if metadata.copies:
        text += f" Duplicate rows ({metadata.copies:,}) stay in the same split as their originals."
    return text


def describe_skipped_rows(skipped: SkippedRows, metadata: TableMetadata) -> str:
    lines = format_line_numbers(skipped.lines, skipped.count)
    if skipped.reason != SkipReason.MISSING_TARGET:
        return f"{lines} ({SKIP_REASONS[skipped.reason]})"
    details = [lines] if skipped.lines else []
    if skipped.marker and metadata.classes:
        option = metadata.format_option("not_missing", skipped.marker)
        details.append(f"{option} makes that a class")
    sentinel = quote_text(skipped.marker) if skipped.marker else "empty"
    text = f"{format_count(skipped.count, 'row')} whose target is {sentinel}"
    return f"{text} ({'; '.join(details)})" if details else text


def describe_column(column: ColumnMetadata, metadata: TableMetadata) -> tuple[str, str]:
    """Return how `column` was read, and the pasteable options that would change that."""
    include_option = metadata.format_option("include", column.name)
    if column.kind == ColumnType.EXCLUDED:
        return "excluded", "remove it from exclude="
    if column.kind == ColumnType.GROUP:
        return f"not an input: it makes {metadata.groups:,} groups of rows", include_option
    if column.kind in DROP_REASONS and column.name == metadata.ordered_by:
        description = f"not an input: its dates make {metadata.groups} time blocks"
        return description, "time_series=false"
    if column.kind in DROP_REASONS:
        return f"not used: {DROP_REASONS[column.kind]}", include_option
    if column.kind == ColumnType.TARGET:
        return f"the target: {_describe_values(column)}", _suggest_target_option(column, metadata)
    keys = _suggest_input_options(column, metadata)
    options = " or ".join(metadata.format_option(key, column.name) for key in keys)
    return _describe_values(column), options


def _can_be_categorical(column: ColumnMetadata) -> bool:
    return column.whole or column.distinct <= MAX_CATEGORICAL_LEVELS


def _suggest_target_option(target: ColumnMetadata, metadata: TableMetadata) -> str:
    if metadata.classes:
        return "task=regression, if they are numbers"
    if _can_be_categorical(target):
        return "task=classification"
    return "target=, to name another"


def _suggest_input_options(column: ColumnMetadata, metadata: TableMetadata) -> list[str]:
    """Return the config keys that could plausibly apply to an input column."""
    keys = []
    if column.kind == ColumnType.CODE:
        keys.append("numeric")
    elif column.kind == ColumnType.NUMBER and _can_be_categorical(column):
        keys.append("categorical")
    keys.append("exclude")
    is_continuous = column.kind == ColumnType.NUMBER and not column.whole
    if not is_continuous and MIN_GROUPS <= column.distinct <= metadata.rows / 2:
        keys.append("group")
    return keys


def _describe_values(column: ColumnMetadata) -> str:
    text = _describe_labels(column) if column.low is None else _describe_numbers(column)
    if column.gaps:
        text += f"; {format_count(column.gaps, 'missing value')}"
    return text


def _describe_numbers(column: ColumnMetadata) -> str:
    noun, digits = ("integers", 15) if column.whole else ("numbers", 7)
    low, high = (f"{bound:.{digits}g} {column.unit}".strip() for bound in (column.low, column.high))
    return f"{noun} from {low} to {high} ({column.distinct:,} distinct)"


def _describe_labels(column: ColumnMetadata) -> str:
    noun = {ColumnType.TARGET: "classes", ColumnType.CODE: "codes"}.get(column.kind, "categories")
    examples = quote_list(column.commonest)
    if column.distinct > len(column.commonest):
        examples += ", …"
    text = f"{column.distinct:,} {noun} ({examples})"
    if column.distinct > MAX_CATEGORIES and column.kind != ColumnType.TARGET:
        text += f", of which the {MAX_CATEGORIES} most frequent are encoded"
    if column.alike:
        text += f"; {join_words(map(quote_text, column.alike))} count as different"
    return text
