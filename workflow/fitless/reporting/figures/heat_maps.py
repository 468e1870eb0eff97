"""A heat map of the validation error over the first two axes of a sweep's grid."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from fitless.analysis import results
from fitless.analysis.method_scores import get_mean_pseudocount
from fitless.analysis.records import Comparison, MethodRecord
from fitless.core.enums import MetricType, Sampling
from fitless.core.text import wrap_text
from fitless.reporting import slices
from fitless.reporting.figures import plotting
from fitless.reporting.text import labels

#: A grid with a longer axis has no room for a number in each cell.
MAX_ANNOTATED_CELLS = 6


def get_mean_name(comparison: Comparison) -> str:
    """Name the average over replicates by which hyperparameters are selected."""
    return "mean" if comparison.facts.sampling is Sampling.SPLITS else "geometric mean"


def _average_validation_errors(comparison: Comparison, result: xr.Dataset) -> np.ndarray:
    """Return NaN for a candidate with a diverged network."""
    metric = comparison.measures[0]
    errors = results.mask_diverged(result, f"final_validation_{metric}").transpose(..., "seed")
    if comparison.facts.sampling is Sampling.SPLITS:
        means = errors.values.mean(-1)
    else:
        pseudocount = get_mean_pseudocount(metric, comparison.facts)
        with np.errstate(divide="ignore"):
            means = np.exp(np.log(errors.values + pseudocount).mean(-1)) - pseudocount
    return means.clip(min=0) ** (0.5 if metric == MetricType.LOSS and comparison.rooted else 1)


def plot_heat_map(
    ax: Axes, comparison: Comparison, method: MethodRecord, result: xr.Dataset
) -> None:
    """Plot the first axis horizontally. Any axis after the second is at its selected value."""
    (x_dim, x_axis), (y_dim, y_axis), *others = slices.map_tuned_dims(result, method).items()
    plane = slices.select_best_setting(result, method, keep_dims=[x_dim, y_dim])
    means, metric = _average_validation_errors(comparison, plane).T, comparison.measures[0]

    # Colouring by rank keeps one failed candidate from compressing the range of the others.
    ranks = np.searchsorted(np.sort(means, axis=None), means) / max(
        int(np.isfinite(means).sum()) - 1, 1
    )
    shades = np.where(np.isnan(means), np.nan, ranks)
    ax.pcolormesh(shades, cmap="crest", vmin=0, vmax=1)
    for (y, x), mean in np.ndenumerate(means) if max(means.shape) <= MAX_ANNOTATED_CELLS else []:
        text = "diverged" if np.isnan(mean) else labels.format_score(mean, metric)
        color = "white" if shades[y, x] > 0.4 else "black"
        ax.text(x + 0.5, y + 0.5, text, color=color, size="x-small", ha="center", va="center")

    x, y = (list(axis.grid).index(axis.best) for axis in (x_axis, y_axis))
    style = plotting.make_line_style(1.5)
    ax.add_patch(
        Rectangle(
            (x, y), 1, 1, fill=False, edgecolor=plotting.ORANGE, clip_on=False, zorder=3, **style
        )
    )
    for axis, tuned in [(ax.xaxis, x_axis), (ax.yaxis, y_axis)]:
        tick_labels = [wrap_text(labels.format_value(value), 12) for value in tuned.grid]
        axis.set_ticks(np.arange(len(tick_labels)) + 0.5, tick_labels, size="small")
        axis.set_label_text(tuned.symbol.replace("_", " "))
    if sum(len(label.get_text()) + 1 for label in ax.get_xticklabels()) > 30:
        ax.tick_params("x", labelrotation=90)
    title = [labels.get_method_title(comparison, method)]
    title += [labels.format_assignment(tuned.symbol, tuned.best) for _, tuned in others]
    ax.set_title(wrap_text(", ".join(title), 40), size="small", loc="center")
