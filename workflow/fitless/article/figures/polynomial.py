"""The course page's figures: polynomial fits above their weights, by degree or by penalty."""

from pathlib import Path
from typing import Literal

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from fitless.analysis.results import find_argmin, load_dataset
from fitless.core.text import format_measurement, format_number
from fitless.reporting.figures import plotting
from fitless.storage.files import OutputPaths

#: The lower limit of the logarithmic axis of weight magnitudes.
MIN_BAR_WEIGHT = 0.01


def _plot_weights(ax: Axes, fit: xr.Dataset, row_count: int, max_weight: float) -> None:
    weights = fit.weight.values[: int(fit.degree) + 1]
    color = plotting.BLUE if fit.penalty else plotting.ORANGE
    ax.barh(np.arange(len(weights)), np.abs(weights), color=color, alpha=0.45, height=0.8)
    for power, weight in enumerate(weights):
        transform = ax.get_yaxis_transform()
        ax.text(
            0.03,
            power,
            format_measurement(weight),
            va="center_baseline",
            size="small",
            transform=transform,
        )
    ax.set_yticks(
        range(row_count), ["b", *(f"w{power}" for power in range(1, row_count))], size="small"
    )
    ax.set(xscale="log", xlim=(MIN_BAR_WEIGHT, 1.5 * max_weight), ylim=(row_count - 0.4, -0.6))
    plotting.set_log_axis(ax, "x", tick_count=3)
    ax.tick_params(axis="y", length=0)


def run(out: OutputPaths, fits: Path, style: str, vary: Literal["degree", "penalty"]) -> None:
    result = load_dataset(fits)
    train_size = len(result.x_train)
    interpolating_degree = min(train_size - 1, int(result.degree.max()))
    if vary == "degree":
        degrees = np.unique(
            np.minimum(
                [1, 3, max(2 * interpolating_degree // 3, 1), interpolating_degree],
                interpolating_degree,
            )
        )
        selected_fits = [result.isel(penalty=0).sel(degree=degree) for degree in degrees]
        title, subject = "Polynomial fits by degree", "Polynomials of degree M"
    else:
        swept = result.sel(degree=interpolating_degree)
        best_index = int(find_argmin(swept.validation_loss, "penalty"))
        last_index = len(swept.penalty) - 1
        selected_fits = [
            swept.isel(penalty=index)
            for index in np.unique([0, best_index // 2, best_index, last_index])
        ]
        title = "Polynomial fits by L2 penalty"
        subject = (
            f"A polynomial of degree {interpolating_degree}, with λ times half its squared weights "
            "added to the loss (the bias b is not penalized),"
        )

    figure = plotting.create_figure(style, 21 + 1.1 * interpolating_degree)
    fit_axes, weight_axes = figure.subplots(
        2,
        len(selected_fits),
        sharey="row",
        squeeze=False,
        height_ratios=[12, interpolating_degree + 2],
    )
    max_weights = [float(abs(fit.weight).max()) for fit in selected_fits]
    for fit, fit_ax, weight_ax in zip(selected_fits, fit_axes, weight_axes, strict=True):
        plotting.plot_ground_truth(fit_ax, result, marker_scale=1)
        fit_ax.plot(result.x_grid, fit.fit, color=plotting.BLUE if fit.penalty else plotting.ORANGE)
        fit_ax.set_title(
            f"M = {int(fit.degree)}, λ = {format_number(float(fit.penalty))}\n"
            f"training {format_measurement(float(fit.train_loss), digits=2)}\n"
            f"validation {format_measurement(float(fit.validation_loss), digits=2)}"
        )
        fit_ax.set_xticks([0, 0.5, 1], ["0", "x", "1"])
        _plot_weights(weight_ax, fit, interpolating_degree + 1, max(1, *max_weights))
    fit_axes[0].set_ylabel("y")
    figure.supxlabel("magnitude of each coefficient, on a logarithmic scale", size="medium")
    caption = (
        f"{subject} fitted to {train_size} noisy points of a sine. Above: the fits, with their "
        "mean squared errors. Below: their coefficients. The largest magnitude is "
        f"{format_measurement(max_weights[0])} in the first column and "
        f"{format_measurement(max_weights[-1])} in the last."
    )
    plotting.save_figure(figure, out, title, caption)
