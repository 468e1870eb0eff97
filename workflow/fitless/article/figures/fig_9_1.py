"""Figure 9.1: a fit with and without an L2 penalty, and the errors against λ."""

from pathlib import Path

import numpy as np

from fitless.analysis.results import find_argmin, get_final_values, mask_diverged, read_result
from fitless.core.text import format_measurement, format_number
from fitless.reporting.figures import plotting
from fitless.reporting.text import labels
from fitless.storage.files import OutputPaths


def run(out: OutputPaths, baseline: Path, l2: Path, style: str) -> None:
    (baseline_result, metadata), (l2_result, _) = read_result(baseline), read_result(l2)
    figure = plotting.create_figure(style, 29)
    fit_ax, error_ax = figure.subplots(1, 2)
    strengths = l2_result.strength.values
    validation_loss = get_final_values(l2_result, "validation_loss")
    best_index = int(find_argmin(validation_loss.isel(seed=0), "strength"))
    best_label = f"λ = {format_number(strengths[best_index])}"
    lowest_error = float(validation_loss[best_index, 0])

    grid = np.ravel(baseline_result.x_grid)
    best_fit = mask_diverged(l2_result, "fit")[best_index]
    baseline_fit = mask_diverged(baseline_result, "fit")
    plotting.plot_ground_truth(fit_ax, baseline_result)
    plotting.plot_with_band(fit_ax, grid, baseline_fit, plotting.ORANGE, "λ = 0", use_median=False)
    plotting.plot_with_band(fit_ax, grid, best_fit, plotting.BLUE, best_label, use_median=False)
    fit_ax.set(title="a) Fitted curves", xlabel="input x", ylabel="output y")

    # A logarithmic axis has no 0, so λ = 0 is drawn at an offset left of the smallest strength.
    zero_position = strengths[0] / max(strengths[-1] / strengths[0], 100) ** 0.25
    for split in ("validation", "train"):
        color, split_name = plotting.SPLIT_COLORS[split], plotting.SPLIT_NAMES[split]
        loss = get_final_values(l2_result, f"{split}_loss")
        plotting.plot_with_band(
            error_ax, strengths, loss, color, split_name, use_median=False, marker="o"
        )
        loss = get_final_values(baseline_result, f"{split}_loss").expand_dims("strength")
        plotting.plot_with_band(
            error_ax, [zero_position], loss, color, use_median=False, marker="D"
        )
    label = f"best λ > 0, error {format_measurement(lowest_error)}"
    best_style = plotting.make_marker_style(2.2, color=plotting.BLUE, label=label)
    error_ax.plot(strengths[best_index], lowest_error, **best_style)
    plotting.draw_noise_floor(error_ax, metadata.noise_floor)
    plotting.set_log_axis(error_ax, "x", tick_count=7)
    plotting.set_log_axis(error_ax, "y")
    ticks = [
        tick
        for tick in error_ax.get_xticks()
        if 0.999 * strengths[0] <= tick <= 1.001 * strengths[-1]
    ]
    ticks = ticks[:: 1 + len(ticks) // 4] or [strengths[0]]
    error_ax.set_xticks([zero_position, *ticks], ["0", *map(format_number, ticks)])
    title = f"b) Error after {int(baseline_result.step[-1]):,} steps"
    error_ax.set(title=title, xlabel="L2 penalty λ", ylabel=labels.get_loss_name(metadata))

    band_note = plotting.describe_bands(len(baseline_result.seed), "networks", "the first network")
    plotting.add_shared_legend(figure, [fit_ax, error_ax], band_note)
    baseline_error = float(get_final_values(baseline_result, "validation_loss")[0])
    caption = (
        f"a) A network fitted to {baseline_result.y_train.size:,} points without a penalty, and "
        "with the λ > 0 that has the lowest validation error. b) Its errors against λ. The "
        f"validation error is {format_measurement(baseline_error)} at λ = 0, and "
        f"{format_measurement(lowest_error)} at {best_label}. {band_note} Only the initial weights "
        "differ between networks, so another sample may have another best λ."
    )
    plotting.save_figure(
        figure, out, "Figure 9.1. An L2 penalty", caption, [baseline_result, l2_result]
    )
