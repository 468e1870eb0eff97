"""A comparison's ranked methods: each replicate's test error, and its ratio to the baseline's."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from fitless.analysis.comparison_file import read_comparison
from fitless.analysis.intervals import Verdict
from fitless.analysis.records import Comparison
from fitless.core.enums import MetricType, ResultType
from fitless.core.text import wrap_text
from fitless.reporting.figures import plotting
from fitless.reporting.text import labels, notes, ranking
from fitless.reporting.text.ranking import RankingRow, RankingTable
from fitless.storage.files import OutputPaths

#: Each verdict has a colour and a marker shape, so that neither alone must distinguish them.
VERDICT_STYLES = {
    Verdict.BETTER: (plotting.BLUE, "o"),
    Verdict.NO_DIFFERENCE: (plotting.GRAY, "s"),
    Verdict.WORSE: (plotting.VERMILION, "^"),
}


def _get_test_errors(row: RankingRow, metric: MetricType) -> np.ndarray:
    return np.array(row.record.scores[metric]["test"].each)


def _plot_replicates(ax: Axes, values: np.ndarray, row_index: int, color: str) -> None:
    # Offsets are evenly spaced, since random jitter would differ between builds.
    offsets = np.linspace(-0.25, 0.25, len(values)) * (len(values) > 1)
    ax.plot(
        values, row_index + offsets, color=color, alpha=0.45, **plotting.make_marker_style(0.75)
    )


def _plot_errors(ax: Axes, table: RankingTable, noise_floor: float) -> None:
    is_error_rate = table.metric == MetricType.ERROR
    for row_index, row in enumerate(table.rows):
        errors = _get_test_errors(row, table.metric)
        color = plotting.ORANGE if row is table.baseline else plotting.TEXT_COLOR
        _plot_replicates(ax, 100 * errors if is_error_rate else errors, row_index, color)
    if table.metric == MetricType.LOSS:
        plotting.draw_noise_floor(ax, noise_floor, vertical=True)


def _plot_ratios(ax: Axes, table: RankingTable, keys: list[str], tick_count: int) -> None:
    """Plot the ratio to the baseline, with its interval, for the methods in `keys`."""
    rows = list(map(table.get_row, keys))
    baseline_errors = _get_test_errors(table.baseline, table.metric)
    contrasts, replicate_ratios = {}, {}
    for row_index, row in enumerate(rows):
        if row.contrast:
            with np.errstate(divide="ignore", invalid="ignore"):
                ratios = _get_test_errors(row, table.metric) / baseline_errors
            contrasts[row_index] = row.contrast
            replicate_ratios[row_index] = ratios[np.isfinite(ratios) & (ratios > 0)]
    all_ratios = [ratio for ratios in replicate_ratios.values() for ratio in ratios]
    limits = ranking.compute_axis_limits(
        [contrast.ratio for contrast in contrasts.values()], all_ratios
    )
    for row_index, contrast in contrasts.items():
        color, marker = VERDICT_STYLES.get(contrast.verdict, VERDICT_STYLES[Verdict.NO_DIFFERENCE])
        label = ranking.VERDICT_LABELS.get(contrast.verdict, contrast.verdict)
        _plot_replicates(ax, replicate_ratios[row_index], row_index, color)
        plotting.draw_interval_bar(ax, "x", row_index, contrast.ratio, limits, color=color)
        ax.plot(
            contrast.ratio.estimate,
            row_index,
            color=color,
            label=label,
            **plotting.make_marker_style(1.6, marker),
        )
    plotting.set_ratio_axis(ax, "x", limits, tick_count)
    summary_axis = ax.secondary_yaxis("right")
    texts = [
        row.verdict_label.replace(" diverged", "\ndiverged")
        if row.record.diverged
        else f"{row.change}\n{row.wins}".strip()
        for row in rows
    ]
    summary_axis.set_yticks(range(len(rows)), texts, size="small")
    summary_axis.tick_params(length=0, pad=6)
    summary_axis.spines[:].set_visible(False)


def _format_row_label(row: RankingRow) -> str:
    name = f"{row.mark} {row.name}".strip()
    hyperparameters = row.hyperparameters.replace(" = ", "\N{NBSP}=\N{NBSP}")
    return "\n".join(wrap_text(text, 36) for text in (name, hyperparameters) if text)


def _omit_poor_constant(table: RankingTable) -> RankingTable:
    """A significantly worse constant prediction would compress the axes of the other methods."""
    omitted = ResultType.CONSTANT, Verdict.WORSE
    return table._replace(rows=[r for r in table.rows if (r.record.kind, r.verdict) != omitted])


def _plot_table(axes: list[Axes], comparison: Comparison, table: RankingTable) -> None:
    """Plot one table's errors by the primary metric, and its ratios by each selected metric."""
    (error_ax, *ratio_axes), rows = axes, table.rows
    keys = [row.record.key for row in rows]
    _plot_errors(error_ax, table, comparison.facts.noise_floor)
    error_ax.set_yticks(range(len(rows)), list(map(_format_row_label, rows)), size="small")
    error_ax.set_ylim(len(rows) - 0.5, -0.5)
    for ax, metric in zip(ratio_axes, comparison.measures, strict=False):
        metric_table = ranking.build_table(comparison, table.group, metric)
        _plot_ratios(ax, metric_table, keys, tick_count=4 if len(ratio_axes) == 1 else 3)
    ratio_axes[0].set_xlabel(
        wrap_text(labels.to_midsentence_case(table.heading), 64 // len(ratio_axes)), size="small"
    )
    for ax in axes:
        ax.grid(axis="y", alpha=0.3, **plotting.make_line_style(0.3))
        ax.tick_params(axis="y", length=0)
        ax.tick_params(axis="x", labelsize="small")


def run(out: OutputPaths, comparison: Path, style: str) -> None:
    comparison_record = read_comparison(comparison)
    primary_metric, *secondary_metrics = metrics = comparison_record.measures[:2]  # only two fit
    tables = [*map(_omit_poor_constant, ranking.build_tables(comparison_record, primary_metric))]
    replicates = labels.describe_replicates(comparison_record)
    note = f"Dots: {replicates}. Bars: the change and its confidence interval."
    heights = []
    for table in tables:
        line_counts = [len(_format_row_label(row).splitlines()) for row in table.rows]
        heights.append((0.3 + max(2, *line_counts)) * len(table.rows))
    title = wrap_text(labels.describe_task(comparison_record.facts), 80)
    figure = plotting.create_figure(style, 9 + title.count("\n") + sum(heights) + 5 * len(tables))
    axes = figure.subplots(
        len(tables), 1 + len(metrics), sharey="row", squeeze=False, height_ratios=heights
    )
    for axes_row, table in zip(axes, tables, strict=True):
        _plot_table(list(axes_row), comparison_record, table)
    for ax in axes[1:, 0]:
        ax.sharex(axes[0, 0])
    axes[0, 0].autoscale(axis="x")
    if primary_metric == MetricType.ERROR:
        axes[0, 0].locator_params(axis="x", nbins=3)
    else:
        plotting.set_log_axis(axes[0, 0], "x", tick_count=4 if secondary_metrics else 5)
    panel_titles = [f"a) Test {labels.get_axis_label(comparison_record, primary_metric)}"]
    for letter, metric in zip("bc", metrics, strict=False):
        metric_name = labels.get_metric_name(comparison_record, metric)
        panel_titles.append(f"{letter}) Change in test {metric_name}")
    for ax, panel_title in zip(axes[0], panel_titles, strict=True):
        ax.set_title(wrap_text(panel_title, 72 // len(panel_titles)), size="small")
    figure.suptitle(title, size="medium")
    plotting.add_shared_legend(figure, list(axes.flat), note)

    caption = (
        f"{'. '.join(panel_titles)}. {note} A change is relative to the baseline that the axis "
        "names, and is significant if its bar excludes zero; an arrowhead ends a clipped bar. On "
        f"the right: the change, and the wins (ties). {notes.MARK_LEGEND} {notes.EDGE_LEGEND}"
    )
    heading = "The alternatives compared" if comparison_record.facts.vary else "The methods, ranked"
    plotting.save_figure(figure, out, heading, caption)
