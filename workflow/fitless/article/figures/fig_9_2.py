"""Figure 9.2: early stopping in the network, and on a quadratic loss."""

from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from fitless.analysis.records import ResultMetadata
from fitless.analysis.results import find_argmin, mask_diverged, read_result
from fitless.core.text import format_measurement, format_number
from fitless.exact.equations import compute_descent_shrinkage, compute_penalty_shrinkage
from fitless.reporting.figures import plotting
from fitless.reporting.text import labels
from fitless.storage.files import OutputPaths

MAX_EXTRA_NETWORKS = 9


def _plot_learning_curves(ax: Axes, result: xr.Dataset, metadata: ResultMetadata) -> None:
    """Plot the first network's losses, and the validation losses of others as thin lines.

    A quantile band would hide the slow increase of the first network's validation loss.
    """
    validation = mask_diverged(result, "validation_loss")
    train = mask_diverged(result, "train_loss")
    ax.plot(result.step, validation[0], color=plotting.PURPLE, label="validation", zorder=3)
    ax.plot(result.step, train[0], color=plotting.TEXT_COLOR, label="training", zorder=3)
    best, last = validation[0, int(find_argmin(validation[0], "step"))], validation[0, -1]
    markers = {"best": (best, plotting.GREEN, 2.4), "last": (last, plotting.ORANGE, 1.6)}
    for name, (point, color, scale) in markers.items():
        label = f"{name}: {format_measurement(float(point))}, step {int(point.step):,}"
        marker_style = plotting.make_marker_style(scale, color=color, zorder=4)
        ax.plot(point.step, point, label=label, **marker_style)
    after_best = validation[0].where(result.step >= best.step)
    ax.fill_between(result.step, best, after_best, color=plotting.ORANGE, alpha=0.35, linewidth=0)
    plotting.draw_noise_floor(ax, metadata.noise_floor)
    plotting.set_log_axis(ax, "x", tick_count=6)
    plotting.set_log_axis(ax, "y")
    ax.set_ylim(ax.get_ylim())  # only the first network determines the limits
    extra_style = plotting.make_line_style(0.25, color=plotting.PURPLE, alpha=0.3)
    for curve in validation[1 : MAX_EXTRA_NETWORKS + 1]:
        ax.plot(result.step, curve, label="validation, other networks", **extra_style)
    loss_name = labels.get_loss_name(metadata)
    ax.set(title="a) Training without a penalty", xlabel="step", ylabel=loss_name)


def run(
    out: OutputPaths, baseline: Path, style: str, penalty: float, learning_rate: float, steps: int
) -> None:
    result, metadata = read_result(baseline)
    figure = plotting.create_figure(style, 29)
    learning_ax, shrinkage_ax = figure.subplots(1, 2)
    _plot_learning_curves(learning_ax, result, metadata)

    # Above a curvature of 1/α gradient descent overshoots, and equation 9.5 can exceed 1.
    max_curvature = min(200 * penalty, 1 / learning_rate)
    curvature = np.geomspace(max_curvature / 1e4, max_curvature, 200)
    descent = compute_descent_shrinkage(curvature, learning_rate, steps)
    label = f"{steps:,} steps, α = {format_number(learning_rate)}"
    shrinkage_ax.plot(curvature, descent, color=plotting.GREEN, label=label)
    shrinkage = compute_penalty_shrinkage(curvature, penalty)
    label = f"L2 penalty, λ = {format_number(penalty)}"
    shrinkage_ax.plot(curvature, shrinkage, "--", color=plotting.BLUE, label=label)
    shrinkage_ax.set(
        title="b) A quadratic loss", xlabel="curvature h", ylabel="fraction of the minimizer"
    )
    plotting.set_log_axis(shrinkage_ax, "x", tick_count=6)
    plotting.add_shared_legend(figure, [learning_ax, shrinkage_ax])
    caption = (
        "a) The errors of one unregularized network during training, with its best recorded step "
        "and its last. Any later excess over the best validation error is shaded. The best step "
        "depends on the initial weights and the sample. b) The fraction of a quadratic loss's "
        "minimizer, along a direction of curvature h, that is reached by gradient descent with "
        "learning rate α (equation 9.5) and under an L2 penalty (equation 9.6)."
    )
    plotting.save_figure(figure, out, "Figure 9.2. Early stopping", caption, [result])
