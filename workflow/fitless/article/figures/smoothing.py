"""Label smoothing over training: margin, log loss, calibration and accuracy for each ε."""

from pathlib import Path

from fitless.analysis.results import mask_diverged, read_result
from fitless.core.text import format_number
from fitless.exact.equations import compute_smoothed_margin
from fitless.reporting.figures import plotting
from fitless.storage.files import OutputPaths

#: For each plotted variable, the title and the y label of its panel.
PANELS = {
    "train_margin": ("a) Margin, training set", "logit margin"),
    "test_loss": ("b) Log loss, test set", "log loss"),
    "test_calibration": ("c) Calibration, test set", "calibration error"),
    "test_accuracy": ("d) Accuracy, test set", "accuracy"),
}


def run(out: OutputPaths, baseline: Path, smoothed: Path, style: str) -> None:
    (baseline_result, metadata), (smoothed_result, _) = read_result(baseline), read_result(smoothed)
    for result in (baseline_result, smoothed_result):
        result["test_accuracy"] = 1 - result.test_error
    strengths = smoothed_result.strength.values
    candidates = [(0.0, baseline_result, plotting.ORANGE)] + [
        (strength, smoothed_result.sel(strength=strength), color)
        for strength, color in zip(
            strengths, plotting.get_sequential_colors(len(strengths)), strict=True
        )
    ]
    figure = plotting.create_figure(style, 36)
    axes = figure.subplots(2, 2, sharex=True).ravel()
    for ax, (variable, (title, y_label)) in zip(axes, PANELS.items(), strict=True):
        for strength, result, color in candidates:
            values, label = mask_diverged(result, variable), f"ε = {format_number(strength)}"
            plotting.plot_with_band(ax, result.step, values, color, label)
        ax.set(title=title, ylabel=y_label)
        plotting.set_log_axis(ax, "x", tick_count=6)
    for ax in axes[2:]:
        ax.set_xlabel("step")
    for strength, _, color in candidates[1:]:
        margin = compute_smoothed_margin(metadata.classes, strength)
        axes[0].axhline(margin, color=color, linestyle=":", **plotting.make_line_style())
    band_note = plotting.describe_bands(len(baseline_result.seed), "replicates")
    plotting.add_shared_legend(figure, axes, band_note, column_count=6)
    caption = (
        "Training with one-hot targets (ε = 0) and with smoothed targets. a) The mean margin of "
        "the correct class's logit over the largest other logit. Dotted: the margin that minimizes "
        "the smoothed loss. b) Log loss and c) expected calibration error, both without "
        f"temperature scaling. d) Accuracy. {band_note}"
    )
    plotting.save_figure(
        figure, out, "Label smoothing", caption, [baseline_result, smoothed_result]
    )
