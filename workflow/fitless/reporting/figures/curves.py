"""A study that varies a numeric key: each method's test error and error ratio against it."""

from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from fitless.analysis.axes import BASELINE
from fitless.analysis.comparison_file import read_comparison
from fitless.analysis.formulas import compute_map_penalty
from fitless.analysis.records import Comparison, GroupType, MethodRecord
from fitless.core.enums import MetricType
from fitless.core.text import format_number, wrap_text
from fitless.reporting.figures import plotting
from fitless.reporting.text import labels, ranking
from fitless.reporting.text.ranking import RankingTable
from fitless.storage.files import OutputPaths

#: The standard deviation of the prior on the weights, for the MAP prediction of λ.
PRIOR_SD = 1


def _get_levels(records: list[MethodRecord]) -> list[float]:
    return [float(record.level) for record in records]


def _group_by_method(comparison: Comparison) -> dict[str, list[MethodRecord]]:
    """Return each method's records, in increasing order of level."""
    methods: dict[str, list[MethodRecord]] = {}
    for record in sorted(comparison.rows.values(), key=lambda record: float(record.level)):
        methods.setdefault(record.result, []).append(record)
    return methods


def _group_by_baseline(comparison: Comparison) -> dict[str, list[RankingTable]]:
    """Return the tables of each ratio panel. Tables of levels are used only if no others exist."""
    tables = ranking.build_tables(comparison, comparison.measures[0])
    method_tables = [table for table in tables if table.group.question != GroupType.LEVELS]
    panels: dict[str, list[RankingTable]] = {}
    for table in method_tables or tables:
        describe = labels.get_method_phrase if method_tables else labels.describe_method_and_level
        panels.setdefault(describe(comparison, table.baseline.record), []).append(table)
    return panels


def _plot_errors(ax: Axes, comparison: Comparison, colors: dict[str, str]) -> None:
    metric, methods = comparison.measures[0], _group_by_method(comparison)
    scale = 100 if metric == MetricType.ERROR else 1
    for result_name, records in methods.items():
        x, color = _get_levels(records), colors[result_name]
        errors = scale * np.array([record.scores[metric]["test"].each for record in records])
        label = wrap_text(labels.get_method_title(comparison, records[0]), 24)
        ax.plot(x, errors, color=color, alpha=0.3, **plotting.make_marker_style(0.7))
        ax.plot(x, np.median(errors, axis=1), "o-", color=color, label=label)
    ax.set_title("a) Test error")
    ax.set_ylabel(wrap_text(labels.get_axis_label(comparison, metric), 30))
    if metric != MetricType.ERROR:
        plotting.draw_noise_floor(
            ax, comparison.facts.noise_floor if metric == MetricType.LOSS else 0
        )
        plotting.set_log_axis(ax, "y")
    elif len(methods) == 1:
        records = methods[BASELINE]
        train_errors = [100 * np.median(record.scores[metric]["train"].each) for record in records]
        ax.plot(
            _get_levels(records),
            train_errors,
            ":",
            color=plotting.TEXT_COLOR,
            label="on the training set",
        )


def _plot_ratios(ax: Axes, tables: list[RankingTable], colors: dict[str, str]) -> None:
    contrasts = [
        (row.record, row.contrast) for table in tables for row in table.rows if row.contrast
    ]
    result_names = list(dict.fromkeys(record.result for record, _ in contrasts))
    limits = ranking.compute_axis_limits([contrast.ratio for _, contrast in contrasts])
    for record, contrast in contrasts:
        slot = result_names.index(record.result) - (len(result_names) - 1) / 2
        offset = slot * plotting.make_line_style(2)["linewidth"]
        transform = offset_copy(ax.transData, ax.get_figure(root=True), offset, units="points")
        x, color = float(record.level), colors[record.result]
        plotting.draw_interval_bar(
            ax, "y", x, contrast.ratio, limits, c=color, alpha=0.5, transform=transform
        )
        ax.plot(
            x,
            contrast.ratio.estimate,
            color=color,
            transform=transform,
            **plotting.make_marker_style(1.4),
        )
    plotting.set_ratio_axis(ax, "y", limits, tick_count=6)


def _find_l2_records(comparison: Comparison) -> list[MethodRecord]:
    """Return the L2 sweep's records if its best λ has a MAP prediction, and otherwise none.

    The prediction requires a known noise variance and a varied `data.train_size`.
    """
    metadata = comparison.facts
    if not (metadata.vary and metadata.vary.key == "data.train_size" and metadata.noise_floor):
        return []
    for records in _group_by_method(comparison).values():
        swept = labels.get_swept_hyperparameter(records[0])
        if swept and swept.name == "l2" and not records[0].method.fixed:
            return records
    return []


def _plot_best_penalty(ax: Axes, records: list[MethodRecord], noise_floor: float) -> None:
    sizes = _get_levels(records)
    ax.plot(
        sizes,
        [record.tuned[0].best for record in records],
        "o-",
        color=plotting.GREEN,
        label="best λ",
    )
    predicted = [compute_map_penalty(noise_floor**0.5, PRIOR_SD, int(size)) for size in sizes]
    ax.plot(sizes, predicted, "--", color=plotting.TEXT_COLOR, label="MAP prediction")
    plotting.set_log_axis(ax, "y")


def run(out: OutputPaths, comparison: Path, style: str) -> None:
    comparison_record = read_comparison(comparison)
    metadata = comparison_record.facts
    methods = _group_by_method(comparison_record)
    panels = _group_by_baseline(comparison_record)
    colors = dict(zip(methods, cycle(plotting.METHOD_COLORS)))
    l2_records = _find_l2_records(comparison_record)
    key_label = labels.describe_varied_key(metadata)
    panel_count = 1 + len(panels) + (1 if l2_records else 0)
    figure = plotting.create_figure(style, 28)
    axes = figure.subplots(1, panel_count, sharex=True)

    _plot_errors(axes[0], comparison_record, colors)
    metric_name = labels.get_metric_name(comparison_record, comparison_record.measures[0])
    caption = [
        f"a) The test {metric_name} against the {key_label}, "
        f"with a dot for each {labels.get_replicate_noun(metadata)}."
    ]
    letters = iter("bcdefg")
    for ax, (baseline_phrase, tables) in zip(axes[1:], panels.items(), strict=False):
        letter = next(letters)
        _plot_ratios(ax, tables, colors)
        ax.set_title(wrap_text(f"{letter}) Against {baseline_phrase}", 80 // panel_count))
        ax.set_ylabel(wrap_text(f"change in test {metric_name}", 34))
        qualifier = f" at the same {key_label}" if tables[0].group.level else ""
        caption.append(f"{letter}) Its change against {baseline_phrase}{qualifier}.")
    caption.append("Bars are confidence intervals, and one that excludes zero is significant.")
    if l2_records:
        letter = next(letters)
        _plot_best_penalty(axes[-1], l2_records, metadata.noise_floor)
        axes[-1].set_title(f"{letter}) Best λ")
        caption.append(
            f"{letter}) The λ that is best on validation, beside the MAP prediction σ²/(I σφ²) for "
            f"I points and a prior standard deviation σφ of {PRIOR_SD}."
        )
    for record in methods[BASELINE]:
        if metadata.vary and record.level in metadata.vary.also:
            level = labels.describe_level(metadata, record.level)
            caption.append(
                f"With {level}: {labels.format_configuration(comparison_record, record)}."
            )
    if diverged_count := sum(record.diverged > 0 for record in comparison_record.rows.values()):
        caption.append(f"Lines omit {diverged_count} points, where networks diverged.")

    levels = _get_levels(methods[BASELINE])
    if levels[0] > 0 and levels[-1] >= 8 * levels[0]:
        axes[0].set_xscale("log")
        axes[0].minorticks_off()
    ticks = levels[:: 1 + len(levels) // 6]
    axes[0].set_xticks(ticks, [format_number(level) for level in ticks])
    for ax in axes:
        ax.set_xlabel(key_label)
    note = f"Dots: {labels.describe_replicates(comparison_record)}. Lines: medians."
    plotting.add_shared_legend(figure, axes, note, column_count=5 if len(methods) < 3 else 3)
    plotting.save_figure(figure, out, f"Test error against {key_label}", " ".join(caption))
