"""summary.csv, which has one line for each method of each comparison."""

from typing import Any

import pandas as pd

from fitless.analysis.axes import LEARNING_RATE_KEY
from fitless.analysis.comparison_file import METRIC_PREFIXES, get_verdict
from fitless.analysis.intervals import Interval
from fitless.analysis.records import Comparison, MethodRecord
from fitless.core.enums import MetricType
from fitless.core.text import escape_spreadsheet_cell
from fitless.reporting.text import labels, ranking

#: Programs may read columns by index, so append new ones at the end.
COLUMNS = """
    method technique changes typical cost task selected strength
    train train_low train_high validation validation_low validation_high test test_low test_high
    test_error test_error_low test_error_high difference difference_low difference_high
    verdict seeds diverged reference ratio ratio_low ratio_high wins
    error_ratio error_ratio_low error_ratio_high error_wins error_verdict sampling
    leading recommended learning_rate ties evidence more_draws
    error_ties error_evidence error_more_draws
    test_metric test_metric_low test_metric_high metric_ratio metric_ratio_low metric_ratio_high
    metric_wins metric_verdict metric_ties metric_evidence metric_more_draws
"""


def format_csv(comparisons: list[Comparison]) -> str:
    rows: dict[str, dict[str, Any]] = {}
    for comparison in comparisons:
        study = comparison.facts.study
        unique_keys = {key: f"{study}/{key}" if key in rows else key for key in comparison.rows}
        for key, record in comparison.rows.items():
            cells = {"method": unique_keys[key], "reference": unique_keys.get(record.reference, "")}
            rows[unique_keys[key]] = cells | _build_cells(comparison, record)
    frame = pd.DataFrame(rows.values(), columns=COLUMNS.split())
    frame = frame.map(lambda cell: escape_spreadsheet_cell(cell) if isinstance(cell, str) else cell)
    return frame.to_csv(index=False, float_format="%.8g", lineterminator="\n")


def _build_cells(comparison: Comparison, record: MethodRecord) -> dict[str, Any]:
    metadata, swept = comparison.facts, labels.get_swept_hyperparameter(record)
    loss_name = labels.get_metric_name(comparison, MetricType.LOSS)
    cells = {
        "technique": _format_title(comparison, record),
        "changes": record.method.changes,
        "typical": record.method.typical,
        "cost": record.method.cost,
        "task": f"{labels.describe_task(metadata)}: {loss_name}",
        "selected": labels.format_hyperparameters(record, mark_edges=True),
        "strength": swept.best if swept else None,
        "learning_rate": next((t.best for t in record.tuned if t.name == LEARNING_RATE_KEY), None),
        "seeds": len(comparison.draws),
        "diverged": record.diverged,
        "sampling": metadata.sampling,
        "leading": comparison.measures[0],
        "recommended": int(record.key in ranking.get_recommended_keys(comparison)),
    }
    for split, scores in record.scores[MetricType.LOSS].items():
        cells |= _build_interval_cells(split, scores.mean)
    if MetricType.LOSS in record.contrasts:
        cells |= _build_interval_cells("difference", record.contrasts[MetricType.LOSS].difference)
    for metric in comparison.measures:
        if metric != MetricType.LOSS:
            cells |= _build_interval_cells(f"test_{metric}", record.scores[metric]["test"].mean)
        for name, cell in _build_verdict_cells(record, metric).items():
            cells[METRIC_PREFIXES[metric] + name] = cell
    return cells


def _format_title(comparison: Comparison, record: MethodRecord) -> str:
    title, vary = labels.get_method_title(comparison, record), comparison.facts.vary
    if not vary:
        return title
    level = f"{vary.dimension} = {record.level}"
    return f"{title} at {level}" if labels.has_several_methods(comparison) else level


def _build_interval_cells(name: str, interval: Interval) -> dict[str, float]:
    return {name: interval.estimate, f"{name}_low": interval.low, f"{name}_high": interval.high}


def _build_verdict_cells(record: MethodRecord, metric: MetricType) -> dict[str, Any]:
    cells: dict[str, Any] = {"verdict": get_verdict(record, metric)}
    if contrast := record.contrasts.get(metric):
        cells |= _build_interval_cells("ratio", contrast.ratio)
        cells |= contrast.model_dump(include={"wins", "ties", "evidence", "more_draws"})
    return cells
