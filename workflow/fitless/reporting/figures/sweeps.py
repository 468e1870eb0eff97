"""One panel per method: its errors against its hyperparameter, or a heat map of its grid."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from fitless.analysis import results
from fitless.analysis.axes import list_tuned_dims
from fitless.analysis.comparison_file import read_comparison
from fitless.analysis.records import Comparison, MethodRecord
from fitless.core.enums import MetricType
from fitless.core.text import wrap_text
from fitless.reporting import slices
from fitless.reporting.figures import heat_maps, plotting
from fitless.reporting.text import labels
from fitless.storage.files import OutputPaths

MAX_COLUMNS, MAX_HEAT_MAP_COLUMNS = 5, 2
#: In multiples of the font size.
HEAT_MAP_HEIGHT = 21
#: The approximate number of tick label characters that fit across the figure.
TICK_LABEL_CHARACTERS = 80


class SweepPanel(NamedTuple):
    method: MethodRecord
    result: xr.Dataset


def _set_spaced_ticks(ax: Axes, tick_labels: list[str], character_limit: int) -> None:
    """Label as many evenly spaced ticks as fit into `character_limit` characters."""
    tick_count = max(2, character_limit // (max(map(len, tick_labels)) + 2))
    indices = np.unique(np.linspace(0, len(tick_labels) - 1, tick_count).round().astype(int))
    ax.set_xticks(indices, [tick_labels[index] for index in indices], size="small")


def _plot_errors(ax: Axes, comparison: Comparison, panel: SweepPanel, character_limit: int) -> None:
    method, metric, hyperparameter = panel.method, comparison.measures[0], panel.method.tuned[0]
    plotted_dims = list_tuned_dims(panel.result.dims)[:1]
    result = slices.select_best_setting(panel.result, method, keep_dims=plotted_dims)
    scale = 100 if metric == MetricType.ERROR else 1
    exponent = 0.5 if metric == MetricType.LOSS and comparison.rooted else 1
    indices = np.arange(len(hyperparameter.grid))
    for split in ("train", "validation"):
        errors = scale * results.mask_diverged(result, f"final_{split}_{metric}") ** exponent
        color, name = plotting.SPLIT_COLORS[split], plotting.SPLIT_NAMES[split]
        plotting.plot_with_band(ax, indices, errors, color, name, marker=".")
    best_index = list(hyperparameter.grid).index(hyperparameter.best)
    ring_style = plotting.make_marker_style(3, markeredgewidth=1, fillstyle="none")
    ax.plot(
        best_index,
        np.median(errors[best_index]),
        color=plotting.BLUE,
        label="selected",
        **ring_style,
    )
    if method.reference:
        baseline_errors = comparison.rows[method.reference].scores[metric]["validation"].each
        label = "baseline (validation)"
        ax.axhline(
            scale * np.median(baseline_errors),
            color=plotting.ORANGE,
            label=label,
            **plotting.make_line_style(),
        )
    if metric == MetricType.LOSS:
        plotting.draw_noise_floor(ax, comparison.facts.noise_floor)

    tick_labels = list(map(labels.format_value, hyperparameter.grid))
    if isinstance(hyperparameter.best, str):  # categorical values each need a label
        ax.set_xticks(
            indices, [wrap_text(label, 16) for label in tick_labels], size="small", rotation=90
        )
    else:
        _set_spaced_ticks(ax, tick_labels, character_limit)
    ax.set(
        xlim=(-0.6, len(indices) - 0.4),
        xlabel=wrap_text(hyperparameter.symbol.replace("_", " "), character_limit),
    )


def _plot_fit(ax: Axes, panel: SweepPanel, baseline_panel: SweepPanel) -> None:
    """Plot the first replicate's fit for the method and the baseline, each at its best setting."""
    baseline_replicate, method_replicate = (
        slices.select_best_setting(source.result, source.method).isel(seed=0)
        for source in (baseline_panel, panel)
    )
    grid = np.ravel(baseline_replicate.x_grid)
    plotting.plot_ground_truth(ax, baseline_replicate, marker_scale=0.7)
    ax.plot(
        grid,
        results.mask_diverged(baseline_replicate, "fit"),
        color=plotting.ORANGE,
        **plotting.make_line_style(0.5),
    )
    ax.plot(
        grid,
        results.mask_diverged(method_replicate, "fit"),
        color=plotting.BLUE,
        label="selected fit",
    )
    ax.set_axis_off()


def _count_rows(panels: list[SweepPanel], max_columns: int) -> int:
    return math.ceil(len(panels) / max_columns)


def _get_line_panels_height(panels: list[SweepPanel], has_fits: bool) -> int:
    """Return the height in multiples of the font size, including the legend."""
    row_height = 18 if has_fits else 15
    if any(isinstance(panel.method.tuned[0].best, str) for panel in panels):
        row_height += 5
    return 6 + _count_rows(panels, MAX_COLUMNS) * row_height if panels else 0


def _draw_line_panels(
    figure: SubFigure, comparison: Comparison, panels: list[SweepPanel], baseline_panel: SweepPanel
) -> str:
    """Draw the sweeps that have one axis, and return their caption."""
    metric, has_fits = comparison.measures[0], "true_grid" in baseline_panel.result
    height_ratios = [0.7, 1] if has_fits else [1]
    row_count = _count_rows(panels, MAX_COLUMNS)
    column_count = math.ceil(len(panels) / row_count)
    axes = figure.subplots(
        row_count * len(height_ratios),
        column_count,
        squeeze=False,
        height_ratios=height_ratios * row_count,
    )
    panel_axes = (
        axes.reshape(row_count, len(height_ratios), column_count)
        .transpose(0, 2, 1)
        .reshape(-1, len(height_ratios))
    )
    for ax in panel_axes[len(panels) :].flat:
        ax.set_axis_off()

    first_ax = panel_axes[0, -1]
    for index, panel in enumerate(panels):
        top_ax, error_ax = panel_axes[index, 0], panel_axes[index, -1]
        title = wrap_text(labels.get_method_title(comparison, panel.method), 90 // column_count)
        top_ax.set_title(title, size="small", loc="center")
        if has_fits:
            _plot_fit(top_ax, panel, baseline_panel)
        _plot_errors(error_ax, comparison, panel, TICK_LABEL_CHARACTERS // column_count)
        if index:
            error_ax.sharey(first_ax)
        is_leftmost = index % column_count == 0
        error_ax.tick_params(labelleft=is_leftmost, labelsize="small")
        if is_leftmost:
            label = labels.get_axis_label(comparison, metric)
            error_ax.set_ylabel(wrap_text(label, 18), size="small")
    first_ax.autoscale(axis="y")
    if has_fits:
        plotting.set_log_axis(first_ax, "y", tick_count=5)
    replicate_noun = labels.get_replicate_noun(comparison.facts)
    band_note = plotting.describe_bands(len(comparison.draws), f"{replicate_noun}s")
    plotting.add_shared_legend(figure, list(panel_axes[: len(panels)].flat), band_note)

    caption = (
        f"The {labels.get_metric_name(comparison, metric)} on the training and validation sets, "
        "for each method and hyperparameter value. "
        f"{band_note} A ring marks the selected value."
    )
    if baseline_panel.method.tuned:
        caption += " The first panel tunes the learning rate, and each other is at its best one."
    if has_fits:
        caption += (
            f" Above each: the first {replicate_noun}'s points, and its fit at the selected value."
        )
    return caption


def _draw_heat_maps(figure: SubFigure, comparison: Comparison, panels: list[SweepPanel]) -> str:
    """Draw the sweeps that have several axes, and return their caption."""
    row_count = _count_rows(panels, MAX_HEAT_MAP_COLUMNS)
    column_count = min(len(panels), MAX_HEAT_MAP_COLUMNS)
    for index, panel in enumerate(panels, 1):
        ax = figure.add_subplot(row_count, column_count, index, box_aspect=0.7)
        heat_maps.plot_heat_map(ax, comparison, panel.method, panel.result)
    mean_name, replicates = (
        heat_maps.get_mean_name(comparison),
        labels.describe_replicates(comparison),
    )
    figure.supxlabel(
        f"Validation, {mean_name} of {replicates}. Lighter is lower; outlined: selected.",
        size="small",
    )
    metric_name = labels.get_metric_name(comparison, comparison.measures[0])
    return (
        f"Heat maps: the validation {metric_name} of each pair of values, as the {mean_name} of "
        f"{replicates}. Colours show the rank, lighter for lower. Outlined: the selected pair."
    )


def run(out: OutputPaths, comparison: Path, baseline: Path, sweeps: list[Path], style: str) -> None:
    record = read_comparison(comparison)
    line_panels: list[SweepPanel] = []
    grid_panels: list[SweepPanel] = []
    baseline_result, baseline_metadata = results.read_result(baseline)
    baseline_panel = SweepPanel(record.rows[baseline_metadata.name], baseline_result)
    if baseline_panel.method.tuned:  # the baseline's learning rate was tuned
        line_panels.append(baseline_panel)
    for result, metadata in map(results.read_result, sweeps):
        panels = grid_panels if metadata.sweep and metadata.sweep.crossed else line_panels
        panels.append(SweepPanel(record.rows[metadata.name], result))

    metric_name = labels.get_metric_name(record, record.measures[0])
    heading = wrap_text(f"{labels.describe_task(record.facts)}: {metric_name}", 80)
    line_height = _get_line_panels_height(line_panels, "true_grid" in baseline_result)
    grid_height = HEAT_MAP_HEIGHT * _count_rows(grid_panels, MAX_HEAT_MAP_COLUMNS)
    heights = [height for height in (line_height, grid_height) if height]
    figure = plotting.create_figure(style, 2 + heading.count("\n") + sum(heights))
    figure.suptitle(heading, size="medium")
    subfigures = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    captions = [f"{labels.describe_task(record.facts)}."]
    if line_panels:
        captions.append(_draw_line_panels(subfigures[0], record, line_panels, baseline_panel))
    if grid_panels:
        captions.append(_draw_heat_maps(subfigures[-1], record, grid_panels))
    plotted_results = [panel.result for panel in line_panels + grid_panels]
    plotting.save_figure(
        figure, out, "Hyperparameter sweeps of the networks", " ".join(captions), plotted_results
    )
