"""Bias and variance against λ, over replicates with independent datasets."""

from pathlib import Path

import numpy as np

from fitless.analysis.results import mask_diverged, read_result
from fitless.article.bias_variance import decompose_error
from fitless.core.text import format_measurement, format_number
from fitless.reporting.figures import plotting
from fitless.reporting.text import labels
from fitless.storage.files import OutputPaths

MAX_PLOTTED_FITS = 40


def run(out: OutputPaths, baseline: Path, l2: Path, style: str) -> None:
    (baseline_result, metadata), (l2_result, _) = read_result(baseline), read_result(l2)
    strength_labels = ["0", *map(format_number, l2_result.strength.values)]
    fits = np.concatenate(
        [mask_diverged(baseline_result, "fit").values[None], mask_diverged(l2_result, "fit").values]
    )
    bias, variance = decompose_error(fits, baseline_result.true_grid.values)
    best_index = int(np.nan_to_num(bias + variance, nan=np.inf).argmin())

    figure = plotting.create_figure(style, 30)
    plotted_indices = sorted({0, best_index, len(strength_labels) - 1})
    axes = figure.subplot_mosaic(
        [[str(index), "components"] for index in plotted_indices], width_ratios=[2, 3]
    )
    grid = np.ravel(baseline_result.x_grid)
    y_limits = float(baseline_result.y_train.min()), float(baseline_result.y_train.max())
    for index in plotted_indices:
        ax, color = axes[str(index)], plotting.BLUE if index else plotting.ORANGE
        curves = fits[index, :MAX_PLOTTED_FITS].T
        ax.plot(grid, curves, color=color, alpha=0.4, **plotting.make_line_style(0.3))
        true_style = plotting.make_line_style(color=plotting.TEXT_COLOR)
        ax.plot(grid, baseline_result.true_grid, label="true curve", **true_style)
        ax.set(xlim=grid[[0, -1]], ylim=y_limits, xticks=[], yticks=[])
        ax.set_ylabel(f"λ = {strength_labels[index]}")
    axes["0"].set_title("a) Fitted curves, y against x")

    ax, indices = axes["components"], np.arange(len(strength_labels))
    components = {
        "squared bias": (bias, plotting.GREEN, "s"),
        "variance": (variance, plotting.PURPLE, "^"),
        "sum": (bias + variance, plotting.TEXT_COLOR, "o"),
    }
    for label, (values, color, marker) in components.items():
        ax.plot(indices[1:], values[1:], color=color, marker=marker, label=label)
        ax.plot(0, values[0], color=color, marker=marker)
    ticks = [0, *indices[1 :: 1 + len(strength_labels) // 6]]
    ax.set_xticks(ticks, [strength_labels[index] for index in ticks])
    ax.set(
        title="b) Error against the true curve", xlabel="L2 penalty λ", ylabel="mean squared error"
    )
    plotting.set_log_axis(ax, "y")
    plotting.add_shared_legend(figure, list(axes.values()))
    replicates = labels.format_replicate_count(metadata, len(baseline_result.seed))
    caption = (
        f"a) Up to {MAX_PLOTTED_FITS} fitted curves for each λ. b) Over {replicates}: the squared "
        "bias is the squared error of the mean fit, and the variance is that of the fits around "
        f"their mean. The sum is lowest at λ = {strength_labels[best_index]}, with a variance of "
        f"{format_measurement(variance[best_index])} and a squared bias of "
        f"{format_measurement(bias[best_index])}. Both are means, and so sensitive to outliers."
    )
    plotting.save_figure(figure, out, "Bias and variance", caption, [baseline_result, l2_result])
