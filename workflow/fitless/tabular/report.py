"""A table's report: the general one, plus the recommended model and how the file was read."""

import math
from pathlib import Path

import numpy as np

from fitless.analysis.comparison_file import read_comparison
from fitless.analysis.intervals import Verdict
from fitless.analysis.records import Comparison, GroupType, MethodRecord
from fitless.core.enums import MetricType, ResultType
from fitless.core.text import TableRows, format_count
from fitless.reporting.text import alerts, findings, labels
from fitless.reporting.text.experiment_setup import Snippet
from fitless.reporting.text.report import Report, assemble_report
from fitless.tabular import file_summary
from fitless.tabular.metadata import TableMetadata
from fitless.tabular.quoting import quote_list, quote_text
from fitless.tabular.terminal import format_predict_command

#: Target leakage is suspected if the linear model's error is below this fraction of the constant's.
LEAKAGE_ERROR_RATIO = 0.1
#: Its suspects are the columns that cover this fraction of the total feature importance.
IMPORTANCE_COVERAGE = 0.95
#: An alert names each class with a lower recall.
MIN_RECALL = 0.25
MODEL_DESCRIPTIONS = {
    (ResultType.CONSTANT, False): "the mean of the target",
    (ResultType.CONSTANT, True): "the frequencies of the classes",
    (ResultType.LINEAR, False): "ridge regression",
    (ResultType.LINEAR, True): "logistic regression with an L2 penalty",
}
DEFAULT_NEXT_STEP = Snippet(
    "Check in the table “Columns” of index.html that each input is known at prediction time."
)


def _get_test_mean(record: MethodRecord, metric: MetricType) -> float:
    return record.scores[metric]["test"].mean.estimate


def _check_leakage(comparison: Comparison, table: TableMetadata) -> list[str]:
    if any("target leakage" in notice for notice in comparison.facts.notices):
        return []
    metric = MetricType.ERROR if table.classes else MetricType.LOSS
    linear, constant = (_get_test_mean(comparison.rows[k], metric) for k in ("linear", "constant"))
    if not linear < LEAKAGE_ERROR_RATIO * constant:
        return []
    cumulative = np.cumsum(list(comparison.reliance.values()))
    names = list(comparison.reliance)[: np.searchsorted(cumulative, IMPORTANCE_COVERAGE) + 1]
    return [
        f"Possible target leakage: the linear model has under {LEAKAGE_ERROR_RATIO:.0%} of the "
        f"constant's error, mostly from {quote_list(names, limit=5)}. Exclude any column that is "
        f"unknown at prediction time, as in {table.format_option('exclude', names[0])}"
    ]


def _check_recalls(table: TableMetadata, model: MethodRecord) -> list[str]:
    entries = [
        f"{recall:.0%} for {quote_text(label)} ({format_count(count, 'row')})"
        for label, count, recall in zip(
            table.classes, table.class_counts, model.recalls, strict=True
        )
        if recall < MIN_RECALL and model.kind != ResultType.CONSTANT
    ]
    return [f"The recommended model has a low recall: {', '.join(entries)}."] if entries else []


def _build_error_statistics(comparison: Comparison, table: TableMetadata) -> dict[str, str]:
    """Return the mean test errors of the recommended model, beside the constant's."""
    records = [comparison.rows[key] for key in dict.fromkeys([comparison.recommended, "constant"])]
    statistics = {}
    for metric in comparison.measures:
        unit = table.target_unit if comparison.rooted and metric == MetricType.LOSS else ""
        statistics[f"Test {labels.get_metric_name(comparison, metric)}"] = ", ".join(
            f"{labels.format_score(_get_test_mean(record, metric), metric)} {unit}".strip()
            + f" for {labels.get_method_phrase(comparison, record)}"
            for record in records
        )
    return statistics


def _build_tables(comparison: Comparison, table: TableMetadata) -> dict[str, TableRows]:
    """Feature importance is noise unless the linear model beats the constant significantly."""
    constant_contrast = comparison.rows["constant"].contrasts[comparison.measures[0]]
    columns = []
    for column in table.columns:
        name, (description, options) = column.name, file_summary.describe_column(column, table)
        cells = {"Column": name, "Read as": description}
        if constant_contrast.verdict == Verdict.WORSE:
            importance = f"{comparison.reliance[name]:.0%}" if name in comparison.reliance else ""
            cells["Importance in the linear model"] = importance
        columns.append(cells | {"Options": options})
    recalls = comparison.rows[comparison.recommended].recalls
    classes = [
        {
            "Class": label,
            "Rows": f"{count:,}",
            "Recall (fraction predicted correctly)": "" if math.isnan(recall) else f"{recall:.0%}",
        }
        for label, count, recall in zip(table.classes, table.class_counts, recalls, strict=True)
    ]
    tables = {"The recommended model, by class": classes, "Columns": columns}
    return {heading: rows for heading, rows in tables.items() if rows}


def build_report(path: Path) -> Report:
    """Build the report of the comparison.nc at `path`. One page may mix tables and other data."""
    comparison = read_comparison(path)
    if not comparison.facts.table:
        return assemble_report(comparison, path)
    table = TableMetadata.model_validate(comparison.facts.table)
    del comparison.facts.data["table"]  # a shared report must not disclose the file's directory
    report = assemble_report(comparison, path)
    file_notes = {"File": " ".join(file_summary.build_notes(table))}
    if comparison.lists[0].question != GroupType.MODEL_FAMILIES:
        return report._replace(statistics=report.statistics | file_notes)

    model = comparison.rows[comparison.recommended]
    report.findings.append(findings.describe_effect(comparison, comparison.rows["best"]))
    if description := MODEL_DESCRIPTIONS.get((model.kind, bool(table.classes))):
        del report.setup["Training"]
        report = report._replace(setup=report.setup | {"Model": description}, usage=[])
    tested = comparison.rows[comparison.recommendations[0].tested]
    return report._replace(
        alerts=alerts.build_alerts(comparison, [tested])
        + _check_leakage(comparison, table)
        + _check_recalls(table, model),
        statistics=report.statistics | _build_error_statistics(comparison, table) | file_notes,
        next_step=report.next_step or DEFAULT_NEXT_STEP,
        commands=[
            Snippet("To predict new rows:", format_predict_command(path.with_name("model.nc")))
        ],
        expanded_tables=_build_tables(comparison, table),
    )
