"""The summary job: write the reports of comparisons as CSV, Markdown, LaTeX, text and HTML."""

import textwrap
from pathlib import Path

from fitless.core.text import escape_markdown, format_markdown_table, format_text_table, wrap_text
from fitless.reporting.page import document
from fitless.reporting.text import csv_export, labels, latex, notes, ranking
from fitless.reporting.text.experiment_setup import Snippet
from fitless.reporting.text.ranking import RECOMMENDED_MARK, TIED_MARK, RankingRow, RankingTable
from fitless.reporting.text.report import Report, ReportBuilder, build_report
from fitless.storage.files import OutputPaths, write_text

TERMINAL_WIDTH = 100
#: If all tables together are longer, the terminal shows only the main and the recommending ones.
MAX_TERMINAL_TABLE_LINES = 16
TO_ASCII = str.maketrans({"−": "-", RECOMMENDED_MARK: "*", TIED_MARK: "+", "“": '"', "”": '"'})


def run(
    out: OutputPaths,
    comparisons: list[Path],
    build_report: ReportBuilder = build_report,
) -> None:
    reports = [build_report(path) for path in comparisons]
    blocks = [block for report in reports for block in _build_markdown_blocks(report)]
    write_text(out["csv"], csv_export.format_csv([report.comparison for report in reports]))
    write_text(
        out["md"],
        "\n".join(["# Summary\n", _format_bullets(_list_items(notes.DEFINITIONS)), *blocks]),
    )
    write_text(out["tex"], latex.format_result_tables(reports))
    write_text(out["techniques"], latex.format_method_table(reports))
    write_text(out["answer"], format_terminal_summary(reports))
    document.write_page(
        out["html"], document.STUDY_TEMPLATE, "Summary", reports=reports, figures=[]
    )


def _list_items(items: dict[str, str]) -> list[str]:
    return [f"{label}: {text}" for label, text in items.items()]


def _list_next_steps(report: Report) -> list[Snippet]:
    step = report.next_step
    return [Snippet(f"Next: {step.description}", step.code)] if step else []


def _build_markdown_blocks(report: Report) -> list[str]:
    blocks = [
        f"## {escape_markdown(report.subject)}\n",
        *(f"> {escape_markdown(alert)}\n" for alert in report.alerts),
        *(f"**{escape_markdown(finding)}**\n" for finding in report.findings),
        _format_bullets(_list_items(report.statistics | report.setup)),
        *map(_format_markdown_snippet, _list_next_steps(report) + report.commands),
    ]
    for tables in report.rankings.values():
        for table in tables:
            blocks += [f"{escape_markdown(table.caption)}:\n", _format_markdown_ranking(table)]
    blocks += [_format_bullets(report.notes), *map(_format_markdown_snippet, report.usage)]
    for heading, rows in (report.expanded_tables | report.details).items():
        blocks += [f"### {heading}\n", format_markdown_table(rows)]
    return blocks


def _format_markdown_snippet(snippet: Snippet) -> str:
    code = f"\n{textwrap.indent(snippet.code, '    ')}\n" if snippet.code else ""
    return f"{escape_markdown(snippet.description)}\n{code}"


def _format_bullets(sentences: list[str]) -> str:
    return "".join(f"- {escape_markdown(sentence)}\n" for sentence in sentences)


def _format_result_cells(row: RankingRow) -> dict[str, str]:
    change = f"{row.change} {row.bounds}"
    return {"Change": change, "Wins (ties)": row.wins, "Verdict": row.verdict_label}


def _format_markdown_ranking(table: RankingTable) -> str:
    return format_markdown_table(
        [
            {"Method": f"{row.mark} {row.name}", "Hyperparameters": row.hyperparameters}
            | {labels.SPLIT_LABELS[split]: mean for split, mean in row.means.items()}
            | _format_result_cells(row)
            for row in table.rows
        ]
    )


def _format_terminal_ranking(table: RankingTable) -> str:
    rows = [
        {"Method": f"{row.mark or ' '} {row.name}", "Test": row.means["test"]}
        | _format_result_cells(row)
        for row in table.rows
    ]
    return _wrap_paragraphs([f"{table.caption}:"]) + format_text_table(rows)


def format_terminal_summary(reports: list[Report]) -> str:
    """Show the first report, with its findings last, and only the alerts of the others."""
    report, *others = reports
    comparison, tables = report.comparison, report.primary_tables
    if sum(len(table.rows) + 4 for table in tables) > MAX_TERMINAL_TABLE_LINES:
        tables = [
            table
            for table in tables
            if table.group in ranking.get_main_groups(comparison)
            or any(row.mark == RECOMMENDED_MARK for row in table.alternatives)
        ]
    heading = f"{report.subject} ({report.study}): {labels.describe_replicates(comparison)}"
    legend = [". ".join(_list_items(notes.DEFINITIONS)) + "."]
    if comparison.recommendations:
        legend.append(notes.MARK_LEGEND)
    answer = [f"{other.subject}: {alert}" for other in others for alert in other.alerts]
    answer += [*notes.describe_divergences(comparison), *report.alerts, *report.findings]
    text = _wrap_paragraphs([heading]) + "\n".join(map(_format_terminal_ranking, tables))
    text += (
        f"{_wrap_paragraphs(legend)}\n{_wrap_paragraphs(answer + _list_items(report.statistics))}"
    )
    for description, code in _list_next_steps(report):
        text += _wrap_paragraphs([description]) + (f"  {code}\n" if code else "")
    return text.translate(TO_ASCII)


def _wrap_paragraphs(paragraphs: list[str]) -> str:
    return "".join(wrap_text(paragraph, TERMINAL_WIDTH) + "\n" for paragraph in paragraphs)
