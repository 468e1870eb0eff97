"""The Playground circle: decision regions and loss curves for each L2 strength."""

import math
from pathlib import Path

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from fitless.analysis.results import mask_diverged, read_result
from fitless.core.text import format_measurement, format_number
from fitless.reporting.figures import plotting
from fitless.reporting.text import labels
from fitless.storage.files import OutputPaths
from fitless.training.metadata import LossType


def _draw_decision_regions(ax: Axes, result: xr.Dataset, loss_type: LossType) -> None:
    first_replicate = result.isel(seed=0)
    grid_size = math.isqrt(len(result.grid))
    x, y = result.x_grid.values.T.reshape(2, grid_size, grid_size)
    fit = mask_diverged(first_replicate, "fit").values.reshape(grid_size, grid_size)
    if loss_type == LossType.LOG_LOSS:
        fit = 2 * fit - 1  # map probabilities to [-1, 1], the range of tanh
    class_colors = [plotting.ORANGE, ax.get_facecolor(), plotting.BLUE]
    colormap = LinearSegmentedColormap.from_list("sides", class_colors)
    extent = (x.min(), x.max(), y.min(), y.max())
    ax.imshow(fit, colormap, vmin=-1, vmax=1, origin="lower", extent=extent, alpha=0.4)
    if fit.min() < 0 < fit.max():
        ax.contour(
            x,
            y,
            fit,
            [0],
            colors=plotting.TEXT_COLOR,
            linewidths=plotting.make_line_style()["linewidth"],
        )
    for label, color, marker in ((1, plotting.BLUE, "o"), (0, plotting.ORANGE, "^")):
        point_x, point_y = first_replicate.x_train.values[first_replicate.y_train.values == label].T
        marker_style = plotting.make_marker_style(
            1.3, marker, markeredgewidth=0.4, markeredgecolor=plotting.TEXT_COLOR
        )
        ax.plot(point_x, point_y, color=color, **marker_style)
    ax.set_axis_off()


def run(out: OutputPaths, baseline: Path, l2: Path, style: str) -> None:
    (baseline_result, metadata), (l2_result, _) = read_result(baseline), read_result(l2)
    candidates = {0.0: baseline_result} | {
        strength: l2_result.sel(strength=strength) for strength in l2_result.strength.values
    }
    figure = plotting.create_figure(style, 22 + min(48 / len(candidates), 16))
    region_axes, loss_axes = figure.subplots(
        2, len(candidates), sharey="row", height_ratios=[1.15, 1]
    )
    for (strength, result), region_ax, loss_ax in zip(
        candidates.items(), region_axes, loss_axes, strict=True
    ):
        _draw_decision_regions(region_ax, result, metadata.loss)
        region_ax.set_title(f"λ = {format_number(strength)}", loc="center")
        final_losses = []
        for split in ("test", "train"):
            loss = mask_diverged(result, f"{split}_loss")
            color, name = plotting.SPLIT_COLORS[split], plotting.SPLIT_NAMES[split]
            plotting.plot_with_band(loss_ax, result.epoch, loss, color, name, use_median=False)
            final_losses.append(f"{name} {format_measurement(float(loss[0, -1]), digits=2)}")
        loss_ax.set_title("\n".join(final_losses), loc="center", size="small")
        loss_ax.set(xlabel="epoch", xlim=(0, float(result.epoch.max())))
    loss_axes[0].set(ylabel=labels.get_loss_name(metadata), ylim=(0, None))
    band_note = plotting.describe_bands(
        len(baseline_result.seed), "replicates", "the first replicate"
    )
    plotting.add_shared_legend(figure, loss_axes, band_note)
    caption = (
        "Above: the first replicate's training points and decision regions for each L2 penalty λ. "
        f"Below: its losses during training, under their final values. {band_note}"
    )
    plotting.save_figure(
        figure, out, "The Playground circle", caption, [baseline_result, l2_result]
    )
