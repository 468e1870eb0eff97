"""Double descent in trained networks: error against width, and against epochs."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from fitless.analysis.axes import LEARNING_RATE_DIM
from fitless.analysis.results import get_final_values, mask_diverged, read_result
from fitless.reporting import slices
from fitless.reporting.figures import plotting
from fitless.reporting.text import labels
from fitless.storage.files import OutputPaths


class WidthSweep(NamedTuple):
    """One method at one strength, trained at every width."""

    label: str
    result: xr.Dataset
    color: Any


def _plot_error_column(
    axes: list[Axes], width_sweeps: list[WidthSweep], x_name: str, **indexers: Any
) -> None:
    """Plot test and training error against `x_name`, and mark where the latter first reaches 0."""
    for label, result, color in width_sweeps:
        selected = result.isel(indexers)
        for ax, split in zip(axes, ("test", "train"), strict=True):
            error = 100 * mask_diverged(selected, f"{split}_error")
            marker = "o" if x_name == "width" else ""
            plotting.plot_with_band(ax, selected[x_name], error, color, label, marker=marker)
        zero_error_x = selected[x_name].values[error.median("seed", skipna=False).values == 0]
        if len(zero_error_x):
            for ax in axes:
                label = f"training error first 0 at {x_name} {zero_error_x[0]:,.0f}"
                line_style = plotting.make_line_style(color=color, linestyle="--")
                ax.axvline(zero_error_x[0], label=label, **line_style)
    for ax in axes:
        plotting.set_log_axis(ax, "x")
    axes[1].set_xlabel(x_name)


def _compute_median_errors(width_sweep: WidthSweep) -> np.ndarray:
    """Return the median final test error rate at each width."""
    return get_final_values(width_sweep.result, "test_error").median("seed", skipna=False).values


def describe_double_descent(
    widths: np.ndarray, errors: np.ndarray, regularized_errors: dict[str, np.ndarray]
) -> str:
    """State whether the baseline's `errors` descend twice, and the other errors at their peak."""
    if np.isnan(errors).any():
        return "Networks diverged, so the test error rate is undefined at some widths."

    def format_point(index: Any) -> str:
        return f"{errors[index]:.1%} at width {widths[index]:,}"

    peak = int(np.argmax(errors - np.minimum.accumulate(errors)))  # the end of the largest increase
    first_dip = int(np.argmin(errors[: peak + 1]))
    second_dip = peak + int(np.argmin(errors[peak:]))
    if 0 < first_dip < peak < second_dip:
        text = (
            f"The test error rate descends twice: it falls to {format_point(first_dip)}, rises to "
            f"{format_point(peak)}, and falls again to {format_point(second_dip)}."
        )
    else:
        peak = int(np.argmax(errors))
        text = (
            f"The test error rate lies between {format_point(np.argmin(errors))} and "
            f"{format_point(peak)}."
        )
    for label, method_errors in regularized_errors.items():
        if np.isfinite(method_errors[peak]):
            text += f" With {label} it is {method_errors[peak]:.1%} at width {widths[peak]:,}."
    return text


def run(out: OutputPaths, baseline: Path, sweeps: list[Path], style: str) -> None:
    all_learning_rates, metadata = read_result(baseline)
    baseline_result = slices.select_best_learning_rate(all_learning_rates)
    regularized = {}
    for result, sweep_metadata in map(read_result, sweeps):
        assert sweep_metadata.sweep
        for point in sweep_metadata.sweep.points:
            coordinates = dict(zip(sweep_metadata.sweep.axes, point, strict=True))
            setting = ", ".join(
                labels.format_assignment(result[dim].long_name, value)
                for dim, value in coordinates.items()
            )
            label = f"{labels.to_midsentence_case(sweep_metadata.method.title)} ({setting})"
            regularized[label] = slices.select_best_learning_rate(result.sel(coordinates))
    baseline_label = labels.to_midsentence_case(metadata.method.title)
    width_sweeps = [WidthSweep(baseline_label, baseline_result, plotting.ORANGE)]
    for label, color in zip(
        regularized, plotting.get_sequential_colors(len(regularized)), strict=False
    ):
        width_sweeps.append(WidthSweep(label, regularized[label], color))

    figure = plotting.create_figure(style, 38)
    axes = figure.subplots(2, 2, sharex="col")
    _plot_error_column(list(axes[:, 0]), width_sweeps, "width", step=-1)
    # Skip the first epochs: the drop from chance level would compress the rest of the y axis.
    late_indices = np.flatnonzero(
        baseline_result.epoch.values >= min(baseline_result.epoch.values[-1] / 25, 20)
    )
    _plot_error_column(list(axes[:, 1]), width_sweeps, "epoch", width=-1, step=late_indices)
    axes[0, 0].set(
        title=f"a) After {float(baseline_result.epoch[-1]):,.0f} epochs",
        ylabel="test error rate, %",
    )
    axes[0, 1].set(title=f"b) At width {int(baseline_result.width[-1])}")
    axes[1, 0].set(ylabel="training error rate, %")
    band_note = plotting.describe_bands(
        len(baseline_result.seed), f"{labels.get_replicate_noun(metadata)}s"
    )
    plotting.add_shared_legend(figure, list(axes.flat), band_note)
    caption = (
        "The test error rate (above) and the training error rate (below): a) against the width of "
        f"the hidden layers, and b) for the widest network during training. {band_note}"
    )
    if LEARNING_RATE_DIM in all_learning_rates.dims:
        caption += " Each line is at its best learning rate on validation."
    regularized_errors = {
        width_sweep.label: _compute_median_errors(width_sweep) for width_sweep in width_sweeps[1:]
    }
    finding = describe_double_descent(
        baseline_result.width.values, _compute_median_errors(width_sweeps[0]), regularized_errors
    )
    replicates = labels.format_replicate_count(metadata, len(baseline_result.seed))
    finding += f" These are medians of {replicates}, without a significance test."
    results = [width_sweep.result for width_sweep in width_sweeps]
    plotting.save_figure(figure, out, "Error against width and epochs", caption, results, finding)
