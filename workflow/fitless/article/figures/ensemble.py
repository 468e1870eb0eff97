"""Ensemble error against size, beside the prediction of equation 9.7."""

from pathlib import Path

import xarray as xr
from matplotlib.axes import Axes

from fitless.analysis.results import read_result
from fitless.reporting.figures import plotting
from fitless.storage.files import OutputPaths


def _plot_by_size(ax: Axes, values: xr.DataArray) -> None:
    """Plot each ensemble's error and the mean. n networks form n // size disjoint ensembles."""
    sizes = values["size"].values
    errors_by_size = [values.sel(size=size).values[: len(values.group) // size] for size in sizes]
    point_style = plotting.make_marker_style(0.8, color=plotting.BLUE, alpha=0.3)
    for size, errors in zip(sizes, errors_by_size, strict=True):
        ax.plot([size] * len(errors), errors, label="one ensemble", **point_style)
    means = [errors.mean() for errors in errors_by_size]
    ax.plot(sizes, means, "o-", color=plotting.BLUE, label="mean")
    ax.set(xlabel="ensemble size M", ylabel="mean squared error")
    ax.locator_params(axis="x", integer=True)


def run(out: OutputPaths, ensemble: Path, style: str) -> None:
    result, metadata = read_result(ensemble)
    figure = plotting.create_figure(style, 27)
    test_ax, deviation_ax = figure.subplots(1, 2)
    _plot_by_size(test_ax, result.test_by_size)
    plotting.draw_noise_floor(test_ax, metadata.noise_floor)
    test_ax.set_title("a) Error on the test set")

    _plot_by_size(deviation_ax, result.deviation_by_size)
    label = f"equation 9.7, ρ = {float(result.overall_correlation):.2f}"
    deviation_ax.plot(
        result["size"], result.predicted_deviation, "--", color=plotting.TEXT_COLOR, label=label
    )
    deviation_ax.set_title("b) Error against the true curve")
    for ax in (test_ax, deviation_ax):
        ax.set_ylim(bottom=0)
    plotting.add_shared_legend(figure, [test_ax, deviation_ax])
    caption = (
        f"Ensembles that average M of {len(result.group)} networks, all trained on one sample. "
        "a) Their test error. b) Their error against the true curve, and the prediction of "
        "equation 9.7 from the mean correlation ρ between the networks' residuals."
    )
    plotting.save_figure(figure, out, "Ensembles", caption, [result])
