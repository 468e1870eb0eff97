"""The style setup and the drawing helpers that all figures share.

Sizes are relative to the style's font size and line width, so that no figure depends on the style.
"""

import logging
from collections.abc import Sequence
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import seaborn as sns
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import get_named_colors_mapping
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from fitless.analysis.intervals import Interval
from fitless.core.errors import UserError
from fitless.core.text import format_number, format_percent_change
from fitless.reporting.figures import fonts
from fitless.storage.files import OutputPaths, write_text

STYLE_DIRECTORY = Path(__file__).parent
STYLES = {
    "paper": STYLE_DIRECTORY / "paper.mplstyle",
    "slides": STYLE_DIRECTORY / "slides.mplstyle",
}
#: The minimum figure width, in multiples of the font size. Labels overlap in a narrower figure.
MIN_WIDTH = 53
# Indices into the colour cycle, which a custom style may replace.
BLUE, ORANGE, GREEN, VERMILION, PURPLE = "C0", "C1", "C2", "C3", "C4"
GRAY, TEXT_COLOR = "0.55", "text"
#: The colours of a comparison's methods, starting with the baseline.
METHOD_COLORS = [ORANGE, BLUE, GREEN, PURPLE, VERMILION, "C5", "C6"]
SPLIT_COLORS = {"train": TEXT_COLOR, "validation": PURPLE, "test": PURPLE}
SPLIT_NAMES = {"train": "training", "validation": "validation", "test": "test"}
BAND_QUANTILES = (0.1, 0.9)
#: The output formats. Timestamps are omitted, so that builds are byte-identical.
SAVEFIG_METADATA: dict[str, Any] = {
    "png": None,
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}
#: These override any style: a column named $x$ is not parsed as math, and SVG ids are reproducible.
FIXED_RC_PARAMS: Any = {"text.parse_math": False, "text.usetex": False, "svg.hashsalt": "fitless"}


def _apply_style(path: Path) -> None:
    """Load a style file. Raise `UserError` for an invalid line, which matplotlib only logs."""
    log_buffer = BufferingHandler(1000)
    logging.getLogger("matplotlib").addHandler(log_buffer)
    mpl.style.use(path)
    logging.getLogger("matplotlib").removeHandler(log_buffer)
    for record in log_buffer.buffer:
        problem = record.getMessage().strip().splitlines()[0]
        raise UserError(f"style: {path} is invalid: {problem}. Correct or remove that line.")


def create_figure(style: str, height: float) -> Figure:
    """Reset rcParams to `style` and return an empty figure.

    `style` is a key of `STYLES` or a file path. `height` is in multiples of the font size.
    """
    mpl.rcdefaults()  # ignore any matplotlibrc on this machine
    sns.set_style("ticks")
    sns.set_palette([*sns.color_palette("colorblind")[:4], "#9c4a97", "#56b4e9", "#ca9161"])
    _apply_style(STYLES["paper"])
    _apply_style(STYLES.get(style, Path(style)))
    mpl.rcParams.update(FIXED_RC_PARAMS)
    get_named_colors_mapping()[TEXT_COLOR] = mpl.rcParams["text.color"]
    em = mpl.rcParams["font.size"] / 72
    width = max(mpl.rcParams["figure.figsize"][0], MIN_WIDTH * em)
    return Figure(figsize=(width, height * em), layout="constrained")


def apply_layout(figure: Figure) -> None:
    """Run the layout engine once and remove it, as it would draw each saved format twice."""
    if (dpi := mpl.rcParams["savefig.dpi"]) != "figure":
        figure.set_dpi(dpi)  # text extents depend on the resolution
    engine = figure.get_layout_engine()
    assert engine
    engine.execute(figure)
    with mpl.rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)


def save_figure(
    figure: Figure,
    out: OutputPaths,
    title: str,
    caption: str,
    results: Sequence[xr.Dataset] = (),
    finding: str = "",
) -> None:
    """Write `figure` in each format, and a text file of the title, any finding and the caption.

    If networks in `results` diverged, the figure and the caption state how many.
    """
    if diverged_count := sum(int(result.diverged.sum()) for result in results):
        network_count = sum(result.diverged.size for result in results)
        note = f"{diverged_count} of {network_count} networks diverged; "
        note += "lines and bands with one are blank."
        figure.suptitle(f"{figure.get_suptitle()}\n{note}".strip(), color=VERMILION, size="medium")
        caption += f" {note}"
    fonts.add_fallback_fonts(figure)
    apply_layout(figure)
    for file_format, metadata in SAVEFIG_METADATA.items():
        figure.savefig(out[file_format], format=file_format, metadata=metadata)
    paragraphs = [" ".join(text.split()) for text in (title, finding, caption) if text]
    write_text(out["caption"], "\n\n".join(paragraphs) + "\n")


def make_line_style(width_scale: float = 0.6, **overrides: Any) -> dict[str, Any]:
    """Return `plot` keywords for a line of `width_scale` times the style's line width."""
    return {"linewidth": width_scale * mpl.rcParams["lines.linewidth"]} | overrides


def make_marker_style(scale: float = 1, marker: str = "o", **overrides: Any) -> dict[str, Any]:
    """Return `plot` keywords for unconnected markers of `scale` times the style's size."""
    size = scale * mpl.rcParams["lines.markersize"]
    return {"linestyle": "", "marker": marker, "markersize": size, "markeredgewidth": 0} | overrides


def get_sequential_colors(count: int) -> list[Any]:
    """Return `count` blues from light to dark, for increasing strengths."""
    return list(sns.color_palette("crest", count)) if count > 1 else [BLUE]


def set_log_axis(ax: Axes, axis_name: str, tick_count: int = 7) -> None:
    """Make the "x" or "y" axis logarithmic. Call it after plotting: ticks depend on the limits."""
    axis = getattr(ax, f"{axis_name}axis")
    if not np.isfinite(axis.get_minpos()):  # the axis has no positive data
        return
    getattr(ax, f"set_{axis_name}scale")("log")
    low, high = sorted(axis.get_view_interval())
    if high < 4 * low:
        axis.set_major_locator(MaxNLocator(tick_count - 2))
    else:
        decades = np.log10(high / low)
        subs = next((s for s in ((1, 2, 5), (1, 3)) if len(s) * decades <= tick_count), (1,))
        axis.set_major_locator(LogLocator(subs=subs, numticks=tick_count if len(subs) == 1 else 99))
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_number(value)))
    axis.set_minor_locator(NullLocator())


def _round_ratio(ratio: float) -> float:
    """Round to one significant digit: of `ratio - 1` near 1, and of the factor otherwise."""
    if ratio >= 9.5:
        return float(f"{ratio:.1g}")
    if ratio < 0.075:
        return 1 / float(f"{1 / ratio:.1g}")
    return 1 + float(f"{ratio - 1:.1g}")


def _format_ratio_tick(ratio: float) -> str:
    if ratio >= 10:
        return f"×{format_number(ratio)}"
    if ratio < 0.095:
        return f"÷{format_number(1 / ratio)}"
    return format_percent_change(ratio).replace(".0%", "%")


def compute_ratio_ticks(low: float, high: float, tick_count: int) -> dict[float, str]:
    """Return about `tick_count` round, log-spaced ratios in [`low`, `high`], with their labels."""
    step, ticks = np.log(high / low) / tick_count, [1.0]
    for direction in (-1, 1):
        previous = 1.0
        for multiple in range(1, tick_count + 1):
            ratio = _round_ratio(float(np.exp(direction * multiple * step)))
            is_far_enough = previous == 1 or abs(np.log(ratio / previous)) >= 0.9 * step
            if low <= ratio <= high and is_far_enough:
                ticks.append(ratio)
                previous = ratio
    return {ratio: _format_ratio_tick(ratio) for ratio in sorted(ticks)}


def set_ratio_axis(ax: Axes, axis_name: str, limits: tuple[float, float], tick_count: int) -> None:
    """Make an axis of ratios logarithmic, label it as relative change, and draw a line at 1."""
    ax.set(**{f"{axis_name}scale": "log", f"{axis_name}lim": limits})
    labels = compute_ratio_ticks(*limits, tick_count)
    axis = getattr(ax, f"{axis_name}axis")
    axis.set_ticks(list(labels), list(labels.values()))
    axis.set_minor_locator(NullLocator())
    draw_line = ax.axvline if axis_name == "x" else ax.axhline
    draw_line(1, color=ORANGE, zorder=0, **make_line_style())


def draw_interval_bar(
    ax: Axes,
    axis_name: str,
    position: float,
    ratio: Interval,
    limits: tuple[float, float],
    **style: Any,
) -> None:
    """Draw the interval of `ratio` along `axis_name`, at `position` on the other axis.

    An end outside `limits` is clipped and gets an arrowhead.
    """

    def plot_values(values: list[float], **overrides: Any) -> None:
        positions = [position] * len(values)
        points = (values, positions) if axis_name == "x" else (positions, values)
        ax.plot(*points, **style, **overrides)

    low, high = limits
    low_arrow, high_arrow = "<>" if axis_name == "x" else "v^"
    plot_values(np.clip([ratio.low, ratio.high], low, high).tolist(), solid_capstyle="butt")
    if ratio.low < low:
        plot_values([low], clip_on=False, **make_marker_style(1.7, low_arrow))
    if ratio.high > high:
        plot_values([high], clip_on=False, **make_marker_style(1.7, high_arrow))


def plot_with_band(
    ax: Axes,
    x: Any,
    values: xr.DataArray,
    color: Any,
    label: str | None = None,
    *,
    use_median: bool = True,
    dim: str = "seed",
    **line_style: Any,
) -> None:
    """Plot the median of `values` over `dim`, with a band between `BAND_QUANTILES`.

    If `use_median` is false, the line is the first entry along `dim`.
    """
    samples = values.transpose(dim, ...).values
    low, high = np.quantile(samples, BAND_QUANTILES, axis=0)
    if len(low) == 1:
        ax.vlines(x, low, high, color=color, alpha=0.25, **make_line_style(4))
    ax.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
    y = np.median(samples, axis=0) if use_median else samples[0]
    ax.plot(x, y, c=color, label=label, **line_style)


def describe_bands(count: int, plural_noun: str, line_description: str = "medians") -> str:
    """Return the caption sentence for `plot_with_band` over `count` replicates."""
    if count == 1:
        return "Lines: a single replicate."
    coverage = BAND_QUANTILES[1] - BAND_QUANTILES[0]
    return f"Lines: {line_description}. Bands: central {coverage:.0%} of {count} {plural_noun}."


def add_shared_legend(
    figure: Figure | SubFigure, axes: Sequence[Axes], note: str = "", column_count: int = 4
) -> None:
    """Add one legend for all `axes` below the figure, where it overlaps no data.

    It has `column_count` columns, or as many as fit the figure's width.
    """
    handles = {
        handle.get_label(): handle for ax in axes for handle in ax.get_legend_handles_labels()[0]
    }
    for count in range(column_count, 0, -1):
        legend = figure.legend(
            handles=list(handles.values()), loc="outside lower center", ncols=count, title=note
        )
        if count == 1 or legend.get_window_extent().width < 0.98 * figure.bbox.width:
            return
        legend.remove()


def draw_noise_floor(ax: Axes, noise_floor: float, vertical: bool = False) -> None:
    if noise_floor:
        draw_line = ax.axvline if vertical else ax.axhline
        label = f"noise floor, {noise_floor:.3g}"
        draw_line(noise_floor, color=GRAY, linestyle="--", label=label, **make_line_style())


def plot_ground_truth(ax: Axes, result: xr.Dataset, marker_scale: float = 1.2) -> None:
    """Plot the true curve and the training points, and fix the limits to clip an extreme fit."""
    x, y, grid = np.ravel(result.x_train), result.y_train.values, np.ravel(result.x_grid)
    line_style = make_line_style(1.5, alpha=0.6)
    marker_style = make_marker_style(marker_scale * min(1, 30 / y.size) ** 0.25, zorder=5)
    ax.plot(grid, result.true_grid, color=GRAY, label="true curve", **line_style)
    ax.plot(x, y, color=TEXT_COLOR, clip_on=False, label="training points", **marker_style)
    ax.margins(y=0.15)
    ax.set(xlim=(grid[0], grid[-1]), ylim=ax.get_ylim())
