"""Infer each column's type and role from its values and the options, never from its name."""

import re
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fitless.core.errors import UserError
from fitless.tabular import dates
from fitless.tabular.cells import NotANumberError, RawTable, normalize_name
from fitless.tabular.limits import MAX_CLASSES, MIN_ROWS
from fitless.tabular.metadata import (
    ColumnMetadata,
    ColumnType,
    SkippedRows,
    SkipReason,
    TableMetadata,
)
from fitless.tabular.number_parsing import NUMBER_LIKE, NUMERIC_SENTINEL
from fitless.tabular.outliers import find_outliers, reject_outliers
from fitless.tabular.quoting import LIST_OPTIONS, quote_text
from fitless.tabular.source import TableOptions

#: An input column of text with at most this many distinct numbers is categorical: 0, 1, 2, 3+.
MAX_NUMERIC_LABELS = 10
#: The same limit for the target, where it also applies to a column of numbers only.
MAX_NUMERIC_CLASSES = 2
#: Unique, zero-padded digit strings of at least this length are identifiers, not measurements.
MIN_IDENTIFIER_LENGTH = 5


@dataclass
class TypedTable:
    """The parsed columns of the rows that have a target."""

    #: Every candidate input, used or not: float64 or str columns, with NaN where missing.
    columns: pd.DataFrame
    target: np.ndarray  # float64 values, or class indices
    #: The column that `group` names.
    group_labels: pd.Series | None
    metadata: TableMetadata
    #: The columns that an option keeps as inputs, whatever they contain.
    included: Set[str] = frozenset()

    @property
    def inputs(self) -> pd.DataFrame:
        return self.columns[self.metadata.inputs]


@dataclass
class ColumnOptions:
    """The options that name columns, resolved to the file's spelling of those names."""

    target: str
    group: str | None
    excluded: set[str]
    #: The columns in `include`, `categorical` or `numeric`, which are never dropped automatically.
    included: set[str]
    #: The types that `categorical`, `numeric` and `task` set.
    declared_types: dict[str, ColumnType]


def infer_types(table: RawTable, table_options: TableOptions) -> TypedTable:
    """Parse the target and the inputs, and drop unusable columns and rows without a target."""
    options = _resolve_options(table, table_options)
    y, classes = _parse_target(table, options)
    has_target = y.notna()
    types, values = {}, {options.target: y[has_target]}
    for name in table.columns:
        if name == options.target:
            types[name] = ColumnType.TARGET
        elif name == options.group and name not in options.included - options.excluded:
            types[name] = ColumnType.GROUP
        elif name in options.excluded:
            types[name] = ColumnType.EXCLUDED
        else:
            types[name], column = _parse_input(table, name, options, has_target)
            values[name] = column[has_target]
    input_names = _select_inputs(types, table_options)
    numeric_names = [name for name in values if types[name] == ColumnType.NUMBER]
    if not classes:
        numeric_names.append(options.target)
    _check_outliers(table, {name: values[name] for name in numeric_names})

    metadata = TableMetadata(
        file=Path(table_options.table or "").name,
        sheet=table.sheet,
        separator=table.delimiter,
        decimal=table.decimal_mark,
        rows=has_target.sum(),
        target=options.target,
        classes=classes,
        class_counts=y.value_counts()[classes].tolist() if classes else [],
        inputs=input_names,
        columns=[_summarize_column(table, name, types[name], values.get(name)) for name in types],
        left_out=table.group_skipped_rows() + _group_missing_targets(table, options, has_target),
        lists=table_options.model_dump(include=set(LIST_OPTIONS), exclude_defaults=True),
    )
    y = y[has_target]
    return TypedTable(
        columns=pd.DataFrame(values).drop(columns=options.target).reset_index(drop=True),
        target=pd.Index(classes).get_indexer(y) if classes else y.to_numpy(),
        group_labels=table.parse_labels(options.group)[has_target] if options.group else None,
        metadata=metadata,
        included=options.included,
    )


def _resolve_options(table: RawTable, options: TableOptions) -> ColumnOptions:
    target = table.resolve_column(options.target or "", "target")
    group = table.resolve_column(options.group, "group") if options.group else None
    excluded, included, categorical, numeric = (
        {table.resolve_column(name, key) for name in getattr(options, key)}
        for key in ("exclude", "include", "categorical", "numeric")
    )
    if target in excluded or target == group:
        raise UserError(f"{quote_text(target)} is the target; remove it from exclude= and group=")
    if conflicts := sorted((excluded & included) | (categorical & numeric)):
        name = conflicts[0]
        keys = (
            "exclude= and include=" if name in excluded & included else "categorical= and numeric="
        )
        raise UserError(f"{quote_text(name)} is in both {keys}, which conflict; remove it from one")
    for key in ("missing", "not_missing"):
        for entry in getattr(options, key):
            # An entry like `ratng:98` has a misspelled column name, unless some cell equals it.
            match = re.fullmatch(r"([^\W\d][^:]*):-?[\d.]+", entry)
            if match and not any(entry in texts for texts in table.columns.values()):
                table.resolve_column(match[1], key)

    types = dict.fromkeys(categorical, ColumnType.CATEGORY)
    types |= dict.fromkeys(numeric, ColumnType.NUMBER)
    if options.task:
        types[target] = ColumnType.NUMBER if options.task == "regression" else ColumnType.CATEGORY
    return ColumnOptions(target, group, excluded, included | categorical | numeric, types)


def _parse_column(
    table: RawTable, name: str, options: ColumnOptions
) -> tuple[ColumnType, pd.Series]:
    """Parse a column as numbers, or else as labels. Text among mostly numbers is an error."""
    declared_type, is_target = options.declared_types.get(name), name == options.target
    if declared_type == ColumnType.CATEGORY:
        return declared_type, table.parse_labels(name)
    distinct = set(table.columns[name]) - table.get_sentinels(name)
    has_leading_zero = any(text[0] == "0" and text[1:].isdigit() for text in distinct)
    if not declared_type and has_leading_zero and all(map(str.isalnum, distinct)):
        return ColumnType.CODE, table.parse_labels(name)

    if is_target:
        categorical_option, numeric_option = "task=classification", "task=regression"
    else:
        categorical_option = table.options.format_option("categorical", name)
        numeric_option = table.options.format_option("numeric", name)
    try:
        numbers = pd.Series(table.parse_numbers(name))
    except NotANumberError as error:
        max_labels = MAX_NUMERIC_CLASSES if is_target else MAX_NUMERIC_LABELS
        if declared_type or _is_mostly_numeric(distinct, max_labels):
            hint = f"{categorical_option} reads the column as categories"
            if not is_target:
                hint = f"{table.options.format_option('exclude', name)} drops it, and {hint}"
            raise UserError(f"{error} ({hint})") from None
        return ColumnType.CATEGORY, table.parse_labels(name)
    if not declared_type and (cell := _find_multiple_choice_cell(table, name, distinct)):
        raise UserError(
            f"{table.describe_cell(name, cell)} could be a decimal number or a list of two "
            f"choices; set {numeric_option} or {categorical_option}"
        )
    return ColumnType.NUMBER, numbers


def _is_mostly_numeric(distinct: set[str], max_labels: int) -> bool:
    """Whether the `distinct` cells are numbers with some invalid entries, rather than labels."""
    texts = [text for text in distinct if not NUMBER_LIKE.fullmatch(text)]
    number_count = len(distinct) - len(texts)
    texts = [text for text in texts if not NUMERIC_SENTINEL.fullmatch(text)]
    # Many texts with digits indicate identifiers, such as ticket numbers. A few indicate typos.
    code_count = sum(bool(re.search(r"\d", text)) for text in texts)
    return number_count > max(max_labels, len(texts)) and code_count <= max(5, number_count / 10)


def _find_multiple_choice_cell(table: RawTable, name: str, distinct: set[str]) -> str | None:
    """Return a cell like `1,2` that could be a survey's multiple-choice answer, if there is one.

    Every cell with a comma must be an ascending pair, and no other column may have decimal commas.
    """
    pairs = sorted(text for text in distinct if "," in text)
    if not pairs or len(pairs) == len(distinct) or table.options.decimal:
        return None
    if any("," in marks for other, marks in table.decimal_marks_by_column.items() if other != name):
        return None
    for pair in pairs:
        match = re.fullmatch(r"(\d\d?),(\d\d?)", pair)
        if not match or int(match[1]) >= int(match[2]):
            return None
    return pairs[0]


def _parse_target(table: RawTable, options: ColumnOptions) -> tuple[pd.Series, list[str]]:
    """Return the target's values and its sorted class labels, which are [] for regression."""
    name = options.target
    column_type, column = _parse_column(table, name, options)
    row_count, distinct_count = column.count(), column.nunique()
    if row_count < MIN_ROWS:
        raise UserError(
            f"Only {row_count} rows have a value for the target {quote_text(name)}; at least "
            f"{MIN_ROWS} are required"
        )
    if distinct_count < 2:
        raise UserError(
            f"The target {quote_text(name)} has only one value; set target= to a column that varies"
        )
    is_numeric = column_type == ColumnType.NUMBER
    if is_numeric and (name in options.declared_types or distinct_count > MAX_NUMERIC_CLASSES):
        return column, []
    if distinct_count > min(MAX_CLASSES, row_count // 2):
        raise UserError(
            f"The target {quote_text(name)} has {distinct_count:,} classes in {row_count:,} rows, "
            f"but the limit is {MAX_CLASSES} classes, with at least two rows each on average; set "
            "task=regression or another target="
        )
    if is_numeric and table.detect_unit(name):  # each class is labelled by its first spelling
        column = table.parse_labels(name).where(column.notna()).groupby(column).transform("first")
    elif is_numeric:
        column = column.map("{:.15g}".format, na_action="ignore").astype("str")
    classes = pd.Series(sorted(column.dropna().unique()))
    numeric_order = pd.to_numeric(classes, errors="coerce").sort_values(kind="stable").index
    return column, classes[numeric_order].tolist()


def _parse_input(
    table: RawTable, name: str, options: ColumnOptions, has_target: pd.Series
) -> tuple[ColumnType, pd.Series]:
    """Parse a candidate input. If it cannot generalize to new rows, its type gives the reason."""
    column_type, column = _parse_column(table, name, options)
    if name in options.included:
        return column_type, column
    counts = column[has_target].value_counts(dropna=False)
    if len(counts) < 2:
        column_type = ColumnType.CONSTANT if column[has_target].count() else ColumnType.EMPTY
    elif column_type == ColumnType.NUMBER:
        column_type = ColumnType.COUNTER if _is_row_counter(column) else column_type
    elif dates.is_date_column(column):
        column_type = ColumnType.DATE
    # The fraction of rows with a unique value estimates how often a new row's value will be unseen.
    elif 2 * (counts == 1).sum() > counts.sum():
        _reject_ambiguous_identifiers(table, name, column_type, column.dropna())
        column_type = ColumnType.UNIQUE
    return column_type, column


def _is_row_counter(column: pd.Series) -> bool:
    differences = column.diff()[1:]
    is_monotonic = (differences >= 1).all() or (differences <= -1).all()
    is_dense = differences.abs().mean() <= 1.1  # a few rows may have been deleted
    return is_monotonic and is_dense and column.min() in (0, 1) and not (differences % 1).any()


def _reject_ambiguous_identifiers(
    table: RawTable, name: str, column_type: ColumnType, labels: pd.Series
) -> None:
    """Reject unique text without letters, such as 028 or 14:31, since it may be a measurement.

    Sorted `labels` and long codes are accepted as row identifiers.
    """
    has_no_letters = ~labels.map(lambda text: any(map(str.isalpha, text))).astype(bool)
    if has_no_letters.mean() < 0.9 or labels.is_monotonic_increasing:
        return
    if column_type == ColumnType.CODE:
        if labels[labels.str.startswith("0")].str.len().min() >= MIN_IDENTIFIER_LENGTH:
            return
        example_row = labels[labels.str.startswith("0")].index[0]
        hint = f"set {table.options.format_option('numeric', name)}"
    else:
        example_row = labels[has_no_letters].index[0]
        hint = "write it as a plain number"
    raise UserError(
        f"{table.describe_cell(name, table.columns[name][example_row])} is ambiguous; {hint} if "
        f"it is a measurement, or set {table.options.format_option('exclude', name)} if it is an "
        "identifier"
    )


def _select_inputs(types: dict[str, ColumnType], options: TableOptions) -> list[str]:
    """Return the input columns' names. If there are none, make a row counter numeric in `types`."""
    if inputs := [name for name in types if types[name].is_input]:
        return inputs
    if counters := [name for name in types if types[name] == ColumnType.COUNTER]:
        types[counters[-1]] = ColumnType.NUMBER  # it must be the intended input, such as a dose
        return counters[-1:]
    problem = f"No input column is left to predict {quote_text(options.target or '')}"
    if date_columns := [name for name in types if types[name] == ColumnType.DATE]:
        raise UserError(
            f"{problem}: the dates in {quote_text(date_columns[0])} are not used as inputs; add "
            "columns that are known at prediction time, such as the month as a number or an "
            "earlier row's value"
        )
    hint = "add input columns to the file"
    if unique_columns := [name for name in types if types[name] == ColumnType.UNIQUE]:
        hint = f"{options.format_option('include', unique_columns[0])} keeps one"
    raise UserError(f"{problem}; {hint}")


def _check_outliers(table: RawTable, columns: dict[str, pd.Series]) -> None:
    results = {name: find_outliers(column.to_numpy()) for name, column in columns.items()}
    reject_outliers(table, {name: outliers for name, outliers in results.items() if outliers})


def _group_missing_targets(
    table: RawTable, options: ColumnOptions, has_target: pd.Series
) -> list[SkippedRows]:
    """Group the rows without a target by the sentinel value in their target cell."""
    sentinels = table.columns[options.target][~has_target]
    return [
        SkippedRows.from_lines(SkipReason.MISSING_TARGET, lines.tolist(), sentinel)
        for sentinel, lines in pd.Series(table.lines)[~has_target].groupby(sentinels)
    ]


def _summarize_column(
    table: RawTable, name: str, column_type: ColumnType, values: pd.Series | None
) -> ColumnMetadata:
    if values is None:
        return ColumnMetadata(name=name, kind=column_type)
    counts, missing_count = values.value_counts(), values.isna().sum()
    column = ColumnMetadata(name=name, kind=column_type, distinct=len(counts), gaps=missing_count)
    if values.dtype == float and len(counts):
        column.low, column.high = float(values.min()), float(values.max())
        column.unit = table.detect_unit(name)
        column.whole = bool((counts.index % 1 == 0).all())
    elif len(counts):
        labels = pd.Series(counts.index[:1000])
        normalized = labels.map(lambda label: normalize_name(label).rstrip("."))
        column.commonest = labels[:5].tolist()
        column.alike = sorted(labels[normalized.duplicated(keep=False)], key=normalize_name)[:2]
    return column
