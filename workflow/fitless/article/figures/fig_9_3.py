"""Figure 9.3: double descent with random cosine features."""

from pathlib import Path

import xarray as xr

from fitless.analysis.results import load_dataset
from fitless.core.text import format_measurement, format_number
from fitless.datasets.metadata import DatasetMetadata
from fitless.reporting.figures import plotting
from fitless.storage.files import OutputPaths

Y_LABEL = "validation mean squared error"


def _describe_medians(medians: xr.DataArray) -> str:
    """State the ends and the maximum, since the shape depends on the sample and the settings."""

    def format_point(index: int) -> str:
        return f"{format_measurement(float(medians[index]))} at N = {int(medians.units[index]):,}"

    peak_index = int(medians.values.argmax())
    return (
        f"With λ = {format_number(float(medians.penalty))}, the median starts at {format_point(0)} "
        f"and ends at {format_point(-1)}. Its maximum is {format_point(peak_index)}."
    )


def run(out: OutputPaths, descent: Path, style: str) -> None:
    result = load_dataset(descent)
    metadata = DatasetMetadata.model_validate(result.attrs)
    figure = plotting.create_figure(style, 28)
    log_ax, linear_ax = figure.subplots(1, 2)
    colors = iter(plotting.get_sequential_colors(int((result.penalty > 0).sum())))
    for penalty in result.penalty.values:
        color = next(colors) if penalty else plotting.ORANGE
        label = (
            f"L2 penalty, λ = {format_number(penalty)}" if penalty else "no penalty (minimum norm)"
        )
        loss = result.validation_loss.sel(penalty=penalty)
        plotting.plot_with_band(log_ax, result.units, loss, color, label, dim="draw")
        linear_ax.plot(result.units, loss.median("draw"), "o-", color=color)

    train_size = metadata.epoch_size
    for ax in (log_ax, linear_ax):
        line_style = plotting.make_line_style(color=plotting.TEXT_COLOR, linestyle=":")
        ax.axvline(train_size - 1, label=f"N + 1 = {train_size:,}", **line_style)
        plotting.draw_noise_floor(ax, metadata.noise_floor)
        plotting.set_log_axis(ax, "x", tick_count=6)
        ax.set_xlabel("hidden units N")
    plotting.set_log_axis(log_ax, "y")
    log_ax.set(title="a) Logarithmic scale", ylabel=Y_LABEL)
    end_loss = float(result.validation_loss.isel(units=[0, -1]).median("draw").max())
    linear_ax.set(title="b) Linear scale, clipped", ylabel=Y_LABEL, ylim=(0, 1.5 * end_loss))

    band_note = plotting.describe_bands(len(result.draw), "random hidden layers")
    plotting.add_shared_legend(figure, [log_ax], band_note)
    caption = (
        f"Only the output weights over N random cosine units are fitted to the {train_size:,} "
        "points, after subtracting the true curve's mean. a) The validation error against N. At "
        f"N + 1 = {train_size:,} there are as many weights as points. {band_note} b) The same "
        "medians on a linear scale. "
        f"{_describe_medians(result.validation_loss.isel(penalty=0).median('draw'))}"
    )
    plotting.save_figure(figure, out, "Figure 9.3. Double descent", caption)
