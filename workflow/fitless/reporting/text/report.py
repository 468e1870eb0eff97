"""The content of one comparison's report, independent of the output format."""

import math
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ImportString

from fitless.analysis.comparison_file import read_comparison
from fitless.analysis.intervals import TINY
from fitless.analysis.records import Comparison, MethodRecord
from fitless.core.enums import MetricType
from fitless.core.text import TableRows, format_percent_change
from fitless.reporting.text import alerts, experiment_setup, findings, labels, notes, ranking
from fitless.reporting.text.experiment_setup import Snippet
from fitless.reporting.text.next_steps import suggest_next_step
from fitless.training.metadata import LossType


class Report(NamedTuple):
    """The fields are in the order of a page. The terminal shows those up to `next_step`."""

    comparison: Comparison
    subject: str
    alerts: list[str]
    findings: list[str]
    #: Further results, by label.
    statistics: dict[str, str]
    next_step: Snippet | None
    commands: list[Snippet]
    #: The model, data and training to which the findings apply, by label.
    setup: dict[str, str]
    #: One table per group, by metric. The primary metric comes first.
    rankings: dict[MetricType, list[ranking.RankingTable]]
    notes: list[str]
    usage: list[Snippet]
    #: Further tables by heading: those that a page shows expanded, and those that it collapses.
    expanded_tables: dict[str, TableRows]
    details: dict[str, TableRows]

    @property
    def study(self) -> str:
        return self.comparison.facts.study

    @property
    def primary_tables(self) -> list[ranking.RankingTable]:
        return self.rankings[self.comparison.measures[0]]


#: A function like `build_report`. A job receives it by name, as in `package.module:function`.
ReportBuilder = ImportString[Callable[[Path], Report]]


def build_method_table(comparison: Comparison) -> TableRows:
    records = comparison.rows.values()
    descriptions = {record.method.title: record.method for record in records if not record.winner}
    return [
        {
            "Method": description.title,
            "What it changes": description.changes,
            "Typical value": description.typical,
            "Extra cost": description.cost,
        }
        for description in descriptions.values()
    ]


def _build_diagnostics_row(comparison: Comparison, record: MethodRecord) -> dict[str, str]:
    cells = {
        "Method": labels.capitalize_first(labels.describe_method_and_level(comparison, record))
    }
    cells["Selected by the replicates"] = ", ".join(
        f"{labels.format_assignment(tuned.symbol, value)} ({count}×)"
        for tuned in record.tuned
        for value, count in Counter(tuned.chosen).most_common()
    )
    if curves := record.learning:
        losses = np.maximum(curves.validation, TINY)
        cells["Median validation loss"] = curves.course
        cells["Its minimum, at step"] = f"{curves.steps[losses.argmin()]:,}"
        cells["Its rise after that"] = format_percent_change(losses[-1] / losses.min())
    if record.sparsity is not None:
        cells["Weights near zero"] = f"{record.sparsity:.1%}"
    if comparison.facts.positions and comparison.facts.loss is LossType.LOG_LOSS:
        log_loss = record.scores[MetricType.LOSS]["test"].mean.estimate
        if log_loss < math.log(sys.float_info.max):  # False for the NaN of a diverged method
            cells["Test perplexity"] = f"{math.exp(log_loss):.4g}"
    return {heading: cell for heading, cell in cells.items() if cell}


def _build_diagnostics_table(comparison: Comparison) -> TableRows:
    """Omit the columns that no method has."""
    rows = [_build_diagnostics_row(comparison, record) for record in comparison.rows.values()]
    empty_row = {heading: "" for row in rows for heading in row}
    return [empty_row | row for row in rows if len(row) > 1]


def assemble_report(comparison: Comparison, path: Path) -> Report:
    """`path` is the comparison.nc that stores `comparison`."""
    details = {
        "Diagnostics": _build_diagnostics_table(comparison),
        "What each method does": build_method_table(comparison),
        "Configuration": experiment_setup.build_settings_table(comparison),
    }
    return Report(
        comparison=comparison,
        subject=labels.describe_task(comparison.facts),
        alerts=alerts.build_alerts(comparison, alerts.list_controls(comparison)),
        findings=findings.list_findings(comparison),
        statistics=findings.build_statistics(comparison),
        next_step=suggest_next_step(comparison),
        commands=[],
        setup=experiment_setup.describe_setup(comparison),
        rankings={m: ranking.build_tables(comparison, m) for m in comparison.measures},
        notes=notes.build_notes(comparison),
        usage=experiment_setup.build_usage_snippets(comparison, path),
        expanded_tables={},
        details={heading: rows for heading, rows in details.items() if rows},
    )


def build_report(path: Path) -> Report:
    return assemble_report(read_comparison(path), path)
