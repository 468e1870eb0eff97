"""The summary as LaTeX tables that fit one column of a two-column paper."""

import re

import numpy as np

from fitless.analysis.intervals import Verdict
from fitless.core.enums import MetricType
from fitless.core.text import escape_latex
from fitless.reporting.text import labels, notes
from fitless.reporting.text.ranking import (
    RECOMMENDED_MARK,
    SIGNIFICANT_VERDICTS,
    RankingRow,
    RankingTable,
)
from fitless.reporting.text.report import Report, build_method_table

PREAMBLE = "% Needs \\usepackage{booktabs,tabularx}.\n"
WRAPPING_COLUMN = r">{\raggedright\arraybackslash}X"
HEADINGS = ["Method", r"Mean $\pm$ s.d.", r"Change, \%"]
LABEL_SUFFIXES = {MetricType.LOSS: "", MetricType.ERROR: "-errors", MetricType.METRIC: "-metric"}


def _format_rows(rows: list[list[str]]) -> str:
    return " \\addlinespace[2pt]\n".join(" & ".join(row) + r" \\" for row in rows)


def _format_table(
    caption: str, label: str, column_spec: str, blocks: list[str], environment: str = "table"
) -> str:
    """`blocks` are the header and then groups of rows. A midrule separates them."""
    lines = [
        rf"\begin{{{environment}}}",
        rf"\caption{{{escape_latex(caption)}}}",
        rf"\label{{tab:{re.sub('[^a-z0-9]+', '-', label)}}}",
        r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\begin{{tabularx}}{{\linewidth}}{{@{{}}{column_spec}@{{}}}}",
        r"\toprule",
        "\n\\midrule\n".join(blocks),
        r"\bottomrule",
        r"\end{tabularx}",
    ]
    return "\n".join([*lines, rf"\end{{{environment}}}", ""])


def _format_cells(row: RankingRow, metric: MetricType) -> list[str]:
    """The hyperparameters and the interval take a second line, which keeps the table narrow."""
    name = escape_latex(f"{row.name} {row.mark}" if row.mark == RECOMMENDED_MARK else row.name)
    if row.hyperparameters:
        name += (
            rf"\newline{{\scriptsize {escape_latex(row.hyperparameters).replace(' = ', '~=~')}}}"
        )
    errors, mean = row.record.scores[metric]["test"].each, escape_latex(row.means["test"])
    if len(errors) > 1 and not row.record.diverged:
        value = float(np.std(errors, ddof=1))
        deviation = labels.format_score(value, metric)
        if decimals := re.fullmatch(r"[\d,]+\.?(\d*)", mean):  # use the mean's precision
            deviation = f"{value:,.{len(decimals[1])}f}"
        mean += rf" $\pm$ {escape_latex(deviation)}"
    change, bounds = (escape_latex(text.replace("%", "")) for text in (row.change, row.bounds))
    if row.verdict in SIGNIFICANT_VERDICTS:
        change = rf"\textbf{{\boldmath {change}}}"
    if row.verdict == Verdict.NO_EFFECT:
        change = "no effect"
    elif bounds:
        change = (
            rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{change}\\\scriptsize {bounds}\end{{tabular}}"
        )
    elif not row.contrast:
        change = "diverged" if row.record.diverged else "--"
    return [name, mean, change]


def _format_ranking(table: RankingTable) -> str:
    heading = escape_latex(table.heading)
    heading_cell = (
        rf"\multicolumn{{{len(HEADINGS)}}}{{@{{}}p{{\linewidth}}@{{}}}}{{\emph{{{heading}}}}}"
    )
    return _format_rows([[heading_cell], *(_format_cells(row, table.metric) for row in table.rows)])


def format_result_tables(reports: list[Report]) -> str:
    """Return one LaTeX table for each report and metric, below the alerts as comments."""
    latex_tables = []
    for report in reports:
        comparison, replicates = report.comparison, labels.describe_replicates(report.comparison)
        for metric, tables in report.rankings.items():
            caption = [
                f"{report.subject}: {tables[0].metric_name}, as mean and standard deviation over "
                f"{replicates}.",
                notes.explain_changes(comparison),
                "Bold: significant.",
            ]
            if any(row.mark == RECOMMENDED_MARK for table in tables for row in table.rows):
                caption.append(f"{RECOMMENDED_MARK}: selected on validation.")
            if any(labels.EDGE_MARK in row.hyperparameters for t in tables for row in t.rows):
                caption.append(notes.EDGE_LEGEND)
            caption += notes.describe_divergences(comparison)
            label = f"summary-{report.study}{LABEL_SUFFIXES[metric]}"
            blocks = [_format_rows([HEADINGS]), *map(_format_ranking, tables)]
            column_spec = f"{WRAPPING_COLUMN}rr"
            latex_tables.append(_format_table(" ".join(caption), label, column_spec, blocks))
    comments = [f"% {' '.join(alert.split())}\n" for report in reports for alert in report.alerts]
    return "".join(comments) + PREAMBLE + "\n".join(latex_tables)


def format_method_table(reports: list[Report]) -> str:
    """Return one LaTeX table that describes each distinct method of `reports`."""
    rows_by_title = {
        row["Method"]: row for report in reports for row in build_method_table(report.comparison)
    }
    rows = list(rows_by_title.values())
    header, body = list(rows[0]), [list(map(escape_latex, row.values())) for row in rows]
    blocks = [_format_rows([header]), _format_rows(body)]
    caption = "What each method changes and costs."
    relative_widths = (0.8, 1.5, 0.9, 0.8)
    column_spec = "".join(rf">{{\hsize={w}\hsize}}{WRAPPING_COLUMN}" for w in relative_widths)
    label = f"techniques-{reports[0].study}"
    return PREAMBLE + _format_table(caption, label, column_spec, blocks, environment="table*")
